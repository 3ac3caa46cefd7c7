"""Many small integrals at once, each by the trapezoid rule with its step halved until it settles.

The rule converges exponentially for a smooth integrand that dies away at both ends (Trefethen and
Weideman 2014). `Spans` moves an interval's ends to infinity, so that a pole there dies away too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.expr.kernels import Array

LEFT_OUT = 1e-14  # the mass in each tail beyond where an integral stops
MAX_HALVINGS = 6
NODE_CELLS = 10  # that SciPy holds for each value that it returns

EPS, TINY = np.finfo(float).eps, np.finfo(float).tiny


class Spans(NamedTuple):
    """A column of intervals, each with a free coordinate: a log odds, a log, or the value."""

    low: Array
    high: Array

    def of(self, rows: Array) -> "Spans":
        """Return some of the intervals."""
        return Spans(self.low[rows], self.high[rows])

    def to_free(self, x: Array) -> Array:
        """Return the coordinate, of the nearest point inside if `x` is on an end or beyond."""
        with np.errstate(all="ignore"):
            above = np.log(np.maximum(x - self.low, TINY + EPS * np.abs(self.low)))
            below = np.log(np.maximum(self.high - x, TINY + EPS * np.abs(self.high)))
            has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
            logs = np.where(has_low, above, 0) - np.where(has_high, below, 0)
        return np.where(has_low | has_high, logs, x)

    def from_free(self, u: Array) -> tuple[Array, Array]:
        """Return the points, and the derivative of each by its coordinate."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        with np.errstate(all="ignore"):
            odds, length = np.exp(u), self.high - self.low
            above, below = length / (1 + 1 / odds), length / (1 + odds)
            between = np.where(u < 0, self.low + above, self.high - below)
            cases = [has_low & has_high, has_low, has_high]
            return (
                np.select(cases, [between, self.low + odds, self.high - 1 / odds], u),
                np.select(cases, [above * below / length, odds, 1 / odds], 1.0),
            )


def halving_trapezoid(
    integrand: Callable[[Array, Array], Array],
    rows: int,
    steps: int,
    is_settled: Callable[[Array, Array, Array], Array],
    width: int = 1,
) -> tuple[Array, Array]:
    """Integrate from 0 to 1. Return the integrals, and how far the last halving moved them.

    Parameters
    ----------
    integrand : callable
        Takes some row numbers and the nodes. Returns values by figure, row and node.
    rows : int
    steps : int
        Of the first rule, which only checks the second.
    is_settled : callable
        Takes some row numbers, their integrals and their changes, and marks the rows that are done.
    width : int
        How many values the integrand computes for each row and node.
    """

    def mean_at(nodes: Array, weights: Array, some: Array) -> Array:
        with np.errstate(all="ignore"):
            cells = NODE_CELLS * width * len(nodes)
            return memory.in_pieces(lambda few: integrand(few, nodes) @ weights, cells, some)

    active = np.arange(rows)
    first_weights = np.r_[0.5, np.ones(steps - 1), 0.5] / steps
    total = mean_at(np.linspace(0, 1, steps + 1), first_weights, active)
    change = np.full(total.shape, np.inf)
    for count in steps * 2 ** np.arange(MAX_HALVINGS):
        between = mean_at((np.arange(count) + 0.5) / count, np.full(count, 1 / count), active)
        with np.errstate(invalid="ignore"):
            change[:, active] = np.abs(between - total[:, active]) / 2
            total[:, active] = (total[:, active] + between) / 2
        active = active[~is_settled(active, total[:, active], change[:, active])]
        if not active.size:
            break
    return total, change


def ask(
    query: Callable[..., Array], elements: Array, x: Array | float, *options: Array | bool
) -> Array:
    """Put a distribution's query to elements and points that broadcast together."""
    each, points, *spread = np.broadcast_arrays(elements, x, *options)
    flags = [o if np.ndim(o) == 0 else s.ravel() for o, s in zip(options, spread, strict=True)]
    return query(each.ravel(), points.ravel(), *flags).reshape(each.shape)
