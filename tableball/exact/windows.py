"""Choose the finite window of values over which an unbounded count is summed."""

from math import inf, isfinite

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Variable, evaluate
from tableball.factors import Factor

MAX_VALUES = 2**24
# The most that the outer quarter of a window may add to the variance, as a share of it.
NEGLIGIBLE = 1e-13


def first_window(variable: Variable, prior: Factor) -> range:
    """Return all of a bounded variable's values, or a window that holds the prior's mass."""
    low, high, *_ = variable.range
    if high < low:
        return range(int(low), int(low) + 1)  # its density rules this out too, and is named for it
    if isfinite(high - low):
        if high - low > 2**62:
            raise NoExactSolution(f"{variable.name} takes {high - low:.0e} values")
        return range(int(low), int(high) + 1)
    start = int(low) if low > -inf else int(high) - 31 if high < inf else -16
    window = range(start, start + 32)
    # The posterior may have a second mode wherever the prior has mass, however deep the gap.
    if prior.draw and prior.variables == {variable} and prior.log_density.shape == variable.shape:
        while len(window) * variable.size < 2**17:
            values = np.broadcast_to(np.array(window, dtype=float), (*variable.shape, len(window)))
            chances = np.exp(flatten(evaluate([prior.log_density], {variable: values})[0], 1))
            if (np.nansum(chances, axis=1) > 1 - 1e-9).all():
                break
            window = widened(variable, window, None)[0]
    return window


def widened(variable: Variable, window: range, chances: Array | None) -> tuple[range, float]:
    """Return the window, doubled on each open side where mass is left, and how much is there.

    With no probabilities to go by, every open side is doubled.
    """
    shares, rising = np.ones(2), np.zeros(2, dtype=bool)
    if chances is not None:
        values, quarter = np.arange(len(window)), len(window) // 4
        spread = chances * (1 + (values - (chances @ values)[:, None]) ** 2)
        spread /= spread.sum(axis=1, keepdims=True)
        shares = np.array(
            [side.sum(axis=1).max() for side in (spread[:, :quarter], spread[:, -quarter:])]
        )
        rising = (chances[:, [0, -1]] > chances[:, [1, -2]]).any(axis=0)
    open_sides = np.isinf(variable.range[:2])
    below, above = (open_sides & ((shares > NEGLIGIBLE) | rising)).tolist()
    wider = range(window.start - below * len(window), window.stop + above * len(window))
    if len(wider) * variable.size > MAX_VALUES and wider != window:
        raise NoExactSolution(
            f"{variable.name} is unbounded, and its posterior is not confined to the first "
            f"{len(window):,} values; the budget is {MAX_VALUES:,} over all its elements"
        )
    return wider, float(shares @ open_sides)
