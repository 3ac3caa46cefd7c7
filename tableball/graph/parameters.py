"""What the parameters of an observed variable are, and what they read."""

from collections.abc import Iterable
from typing import Any

from pytensor.graph.traversal import walk
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from tableball.graph.reading import Reading
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator, is_numeric, is_random

NEW_GROUP = (
    "An index must pick an element that the model has. For a new group, add an unobserved copy "
    "of its effect, and of the outcome, to the model"
)


def own_parameters(rv: Any) -> list[tuple[Any, int]]:
    """Return a distribution's parameters, each with how many axes one value of it has."""
    op = rv.owner.op
    if getattr(op, "ndims_params", None) is None:  # a wrapper, such as Truncated, of scalars
        return [(x, 0) for x in rv.owner.inputs if is_numeric(x)][1:]  # after the size
    return list(zip(op.dist_params(rv.owner), op.ndims_params, strict=True))


def is_component(snapshot: Snapshot, x: Any) -> bool:
    """Say whether this is a distribution that the model does not name, as in a mixture."""
    is_named = x in snapshot.transforms or x in snapshot.observations
    return bool(x.owner and is_random(x.owner) and not is_named)


def parameters_of(snapshot: Snapshot, rv: Any) -> list[Any]:
    """Return the parameters of a distribution and of its components."""
    found = []
    for x, _ in own_parameters(rv):
        found += parameters_of(snapshot, x) if is_component(snapshot, x) else [x]
    return found


def values_behind(graphs: Iterable[Any], stop: Iterable[Any] = ()) -> list[Any]:
    """List what these graphs read the values of, and not just the shapes, as far as `stop`."""
    ends = set(stop)

    def inputs(x: Any) -> list[Any]:
        is_end = x in ends or not x.owner or isinstance(x.owner.op, Shape | Shape_i)
        return [] if is_end else list(x.owner.inputs)

    return list(walk(graphs, inputs))


def read_by(snapshot: Snapshot, rv: Any) -> list[Any]:
    """List what a distribution's parameters read, as far as the model's variables."""
    return values_behind(
        parameters_of(snapshot, rv), [*snapshot.transforms, *snapshot.observations]
    )


def check_indices(first: Reading, translate: Translator, rv: Any) -> None:
    """Raise if new data make an index negative, which would silently count from the end."""
    for x in first.snapshot.behind(*rv.owner.inputs):
        if x.owner and isinstance(x.owner.op, Subtensor | AdvancedSubtensor):
            for index in filter(is_numeric, x.owner.inputs[1:]):
                old, new = first.translate(index), translate(index)
                if not new.variables and (new.data < 0).any() and not (old.data < 0).any():
                    raise ValueError(
                        f"the new data for {rv.name} give the index {new.data.min():g}, which "
                        f"pandas uses for an unseen category. {NEW_GROUP}"
                    )
