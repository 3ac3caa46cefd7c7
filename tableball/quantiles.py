"""Quantiles of continuous distributions, by one root finder.

It is Chandrupatla's (1997) bracketing method, as `scipy.optimize.elementwise.find_root` has it,
which solves for all the points at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from tableball import effort
from tableball.expr.kernels import Array

RELATIVE_MISS = 1e-12  # of a probability, which is a little above the rounding of a long sum
WIDENING = 4  # of a bracket at each step. SciPy's 2 takes too many steps to reach a heavy tail
SOLVER_STEPS = 60  # in Python, that the root finder takes between two calls
MAX_GRID_POINTS = 200  # at which a cdf is tabulated for brackets. More cost more than they save


def solve_quantiles(
    tail: Callable[..., Array],
    probability: Array,
    bracket: tuple[Array, Array],
    args: Sequence[Array] = (),
    widen: bool = False,
) -> Array:
    """Return the points at which a monotone tail probability takes these positive values.

    Parameters
    ----------
    tail : callable
        Takes points and then `args`. It is called on only those that are not yet settled.
    probability : ndarray
    bracket : tuple of ndarray
        The points lie between these ends. One that does not is put at the nearer end.
    args : sequence of ndarray
        In step with the probabilities. They reach `tail` as floats.
    widen : bool
        Whether the bracket is only a guess, to be widened until it holds the point. The result is
        NaN if none does.
    """

    def miss(x: Array, wanted: Array, *others: Array) -> Array:
        effort.spend(0, SOLVER_STEPS)
        return tail(x, *others) / wanted - 1

    def solve(bracket: tuple[Array, Array], given: Sequence[Array]) -> Any:
        return elementwise.find_root(
            miss, bracket, args=tuple(given), tolerances={"fatol": RELATIVE_MISS}
        )

    with np.errstate(all="ignore"):
        found = solve(bracket, (probability, *args))
        x, missed = np.array(found.x), ~np.isfinite(found.x)
        if widen and missed.any():
            each = np.broadcast_arrays(*bracket, probability, *args)
            low, high, *given = (array[missed] for array in each)
            wider = elementwise.bracket_root(miss, low, high, factor=WIDENING, args=tuple(given))
            x[missed] = solve(wider.bracket, given).x
    if widen:
        return x
    (low, high), (miss_low, miss_high) = found.bracket, np.abs(found.f_bracket)
    return np.where(missed, np.where(miss_low <= miss_high, low, high), x)


def quantiles_on_grid(tail: Callable[[Array, Array], Array], grid: Array, q: Array) -> Array:
    """Return a scalar's quantiles, each from its nearer tail, where the digits are.

    Parameters
    ----------
    tail : callable
        Takes points and, for each, whether to return P(X > x) and not P(X ≤ x).
    grid : ndarray
        Sorted points that span the mass. A quantile beyond them is put at the nearer end.
    q : ndarray
        Strictly between 0 and 1.
    """
    first = np.zeros(len(q), np.intp)
    return quantiles_on_grids(lambda _, x, upper: tail(x, upper), grid[None], first, q)


def quantiles_on_grids(
    tail: Callable[[Array, Array, Array], Array], grids: Array, elements: Array, q: Array
) -> Array:
    """Do the same for elements that each have a row of `grids`. `tail` takes their numbers too."""
    used, row = np.unique(elements, return_inverse=True)
    kept = np.unique(np.linspace(0, grids.shape[1] - 1, MAX_GRID_POINTS).astype(int))
    grids = grids[used[:, None], kept]
    cdf = tail(np.repeat(used, len(kept)), grids.ravel(), np.zeros(grids.size, dtype=bool))
    cdf = np.maximum.accumulate(cdf.reshape(grids.shape), axis=1)
    after = np.clip(count_below(cdf, row, q), 1, len(kept) - 1)

    def of_floats(x: Array, elements: Array, upper: Array) -> Array:
        return tail(elements.astype(np.intp), x, upper.astype(bool))

    nearer, upper = np.minimum(q, 1 - q), q > 1 - q
    bracket = grids[row, after - 1], grids[row, after]
    return solve_quantiles(of_floats, nearer, bracket, (elements, upper))


def count_below(table: Array, rows: Array, x: Array) -> Array:
    """Count the entries below each point in its own sorted row, by binary search."""
    if len(table) == 1:
        return table[0].searchsorted(x)
    low, high = np.zeros(len(x), np.intp), np.full(len(x), table.shape[1])
    for _ in range(table.shape[1].bit_length()):
        middle = (low + high) // 2
        beyond = (low < high) & (table[rows, np.minimum(middle, table.shape[1] - 1)] < x)
        low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)
    return low
