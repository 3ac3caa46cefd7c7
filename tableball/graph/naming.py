"""The dims and coords of an expression that the model has not named."""

from typing import Any

from pytensor.tensor.elemwise import DimShuffle, Elemwise

from tableball.expr.kernels import Array
from tableball.expr.nodes import Shape
from tableball.graph.reading import Reading
from tableball.graph.snapshot import Snapshot

UNNAMED = "expression"


def is_named(snapshot: Snapshot, graph: Any) -> bool:
    """Say whether a graph is a free variable or a Deterministic, with its axes in that order."""
    return _has_name(snapshot, graph) and _other_order(snapshot, graph) is None


def _has_name(snapshot: Snapshot, graph: Any) -> bool:
    return graph.name in snapshot.free or graph.name in snapshot.deterministics


def _other_order(snapshot: Snapshot, graph: Any) -> tuple[int, ...] | None:
    """Return the axes of its namesake that a Bambi backend's variable has, if they are moved."""
    ours = snapshot.graph_of(graph.name)
    for old, meaning in snapshot.meanings.items():
        is_transpose = meaning.owner and isinstance(meaning.owner.op, DimShuffle)
        if old.name == graph.name and graph is not ours and is_transpose:
            return tuple(meaning.owner.op.new_order) if meaning.owner.inputs[0] is ours else None
    return None


def inherited_coords(reading: Reading, graph: Any, shape: Shape) -> dict[str, Array]:
    """Give an elementwise function the coords of its variables of that shape, if they agree."""
    snapshot, found, seen, waiting = reading.snapshot, {}, set(), [graph]
    while waiting:
        if (step := waiting.pop()) in seen:
            continue
        seen.add(step)
        if _has_name(snapshot, step) and step.name in snapshot.dims:
            own = list(snapshot.coords_of(step.name, reading.value_of(step.name).shape).items())
            coords = dict(own[axis] for axis in _other_order(snapshot, step) or range(len(own)))
            if tuple(map(len, coords.values())) == shape:
                found[tuple(coords)] = coords
        elif step.owner and isinstance(step.owner.op, Elemwise):
            waiting += step.owner.inputs
    return found.popitem()[1] if len(found) == 1 else snapshot.coords_of(UNNAMED, shape)
