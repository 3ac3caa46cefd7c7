"""Check that each predicted row has the same parameters, whichever rows stand beside it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from pytensor.tensor.elemwise import CAReduce

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.graph.batches import SAME_DENSITY, Given
from tableball.graph.parameters import parameters_of, read_by, values_behind
from tableball.graph.snapshot import Snapshot

_CANCELLING = 1e-13  # the rounding left where terms cancel, as a share of the largest figure

type Figures = Callable[[Given, int], list[Array]]
"""Computes a model's figures from values for the holders of its rows, and the number of rows."""


def telling_graphs(snapshot: Snapshot, rv: Any) -> list[Any]:
    """Return an outcome's parameters, and the figures of data alone that enter them.

    A coefficient that happens to be zero hides a change in the first, but not in the second.
    """
    read = read_by(snapshot, rv)
    random = {*snapshot.transforms, *snapshot.observations}
    unknown = {x for x in read if not random.isdisjoint(values_behind([x], random))}
    entering = [x for y in unknown - random for x in y.owner.inputs if x not in unknown]
    floats = [x for x in entering if "float" in getattr(x, "dtype", "")]
    return [*parameters_of(snapshot, rv), *floats]


def same_when_joined(
    figures: Figures, old: Given, new: Given, axes: dict[Any, int], counts: tuple[int, int]
) -> bool:
    """Say whether old rows and further ones have the same figures together as apart."""
    joined = {v: np.concatenate([old[v], new[v]], axis) for v, axis in axes.items()}
    trials = figures(old, counts[0]), figures(new, counts[1]), figures(joined, sum(counts))
    for before, after, both in zip(*trials, strict=True):
        grown = np.flatnonzero(np.not_equal(before.shape, both.shape))
        if grown.size:
            if not _same(both, np.concatenate([before, after], grown[0])):
                return False
        elif not (_same(both, before) and _same(both, after)):
            return False
    return True


def same_when_mixed(
    figures: Figures, old: Given, new: Given, axes: dict[Any, int], count: int
) -> bool:
    """Say whether a row's figures stay the same when just some of the rows take new values."""
    ends = figures(old, count), figures(new, count)
    for chosen in _halves(count):
        mixed = {v: _mix(chosen, old[v], new[v], axis) for v, axis in axes.items()}
        for before, after, between in zip(*ends, figures(mixed, count), strict=True):
            if not (_same(between, before) and _same(between, after)) and not any(
                _same(between, _mix(chosen, before, after, axis))
                for axis, length in enumerate(before.shape)
                if length == count
            ):
                return False
    return True


def _halves(count: int) -> Iterator[Array]:
    """Choose rows by each bit of their number, so that each is once chosen without each other."""
    for bit in range((count - 1).bit_length()):
        chosen = (np.arange(count) >> bit) % 2 == 1
        yield from (chosen, ~chosen)


def _mix(chosen: Array, old: Array, new: Array, axis: int) -> Array:
    return np.where(chosen.reshape(-1, *[1] * (old.ndim - axis - 1)), new, old)


def _same(a: Array, b: Array) -> bool:
    if a.shape != b.shape:
        return False
    rounding = _CANCELLING * np.abs(a[np.isfinite(a)]).max(initial=0)
    return bool(np.allclose(a, b, SAME_DENSITY, rounding, equal_nan=True))


def check_not_pooled(snapshot: Snapshot, rv: Any, changed: Iterable[Any]) -> None:
    """Refuse new values for containers along another dim, if a figure is taken across their rows.

    A covariate of each group that is centred on its mean would otherwise be centred afresh.
    """
    random = {*snapshot.transforms, *snapshot.observations}
    for x in read_by(snapshot, rv):
        op = x.owner.op if x.owner else None
        if not (isinstance(op, CAReduce) and (op.axis is None or 0 in op.axis)):
            continue
        behind = set(values_behind([x], random))
        pooled = [container.name for container in changed if container.ndim and container in behind]
        if pooled and random.isdisjoint(behind):
            raise NoExactSolution(
                f"the parameters of {rv.name} use a figure that is computed across the rows of "
                f"{pooled[0]}, so they would mean something else at its new values. Compute such "
                "figures in NumPy"
            )
