"""The dims and coords of an expression that the model has not named."""

from typing import Any

from pytensor.tensor.elemwise import Elemwise

from tableball.expr.kernels import Array
from tableball.expr.nodes import Shape
from tableball.graph.reading import Reading
from tableball.graph.snapshot import Snapshot

UNNAMED = "expression"


def is_named(snapshot: Snapshot, graph: Any) -> bool:
    """Say whether a graph has the name of a free variable or a Deterministic."""
    return graph.name in snapshot.free or graph.name in snapshot.deterministics


def inherited_coords(reading: Reading, graph: Any, shape: Shape) -> dict[str, Array]:
    """Give an elementwise function the coords of its variables of that shape, if they agree."""
    snapshot, found, seen, waiting = reading.snapshot, {}, set(), [graph]
    while waiting:
        if (step := waiting.pop()) in seen:
            continue
        seen.add(step)
        if is_named(snapshot, step) and step.name in snapshot.dims:
            if reading.value_of(step.name).shape == shape:
                found[tuple(snapshot.dims[step.name])] = step.name
        elif step.owner and isinstance(step.owner.op, Elemwise):
            waiting += step.owner.inputs
    return snapshot.coords_of(found.popitem()[1] if len(found) == 1 else UNNAMED, shape)
