"""Quantiles of continuous distributions, by one root finder.

It is Chandrupatla's (1997) bracketing method, as `scipy.optimize.elementwise.find_root` has it,
which solves for all the points at once.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import elementwise

from tableball.expr.kernels import Array

RELATIVE_MISS = 1e-12  # of a probability, which is a little above the rounding of a long sum
GROWTH = 4  # of a bracket at each step. SciPy's 2 takes too many steps to reach a heavy tail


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
        Whether the bracket is only a guess, to be widened until it holds the point.
    """

    def miss(x: Array, wanted: Array, *others: Array) -> Array:
        return tail(x, *others) / wanted - 1

    given = (probability, *args)
    with np.errstate(all="ignore"):
        if widen:
            bracket = elementwise.bracket_root(miss, *bracket, factor=GROWTH, args=given).bracket
        found = elementwise.find_root(
            miss, bracket, args=given, tolerances={"fatol": RELATIVE_MISS}
        )
    (low, high), (miss_low, miss_high) = found.bracket, np.abs(found.f_bracket)
    if widen:  # there is no end to fall back on
        return found.x
    return np.where(np.isfinite(found.x), found.x, np.where(miss_low <= miss_high, low, high))
