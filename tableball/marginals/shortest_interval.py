"""The shortest interval that holds a given probability, by branch and bound.

An interval with probability p runs from the quantile at some q to that at q + p. Quantiles only
rise, so for q between a and b its length is at least ppf(a + p) - ppf(b). Cells of q are halved
until that bound rules them out, which needs no assumption on the number of modes.
"""

from collections.abc import Callable

import numpy as np

from tableball.expr.kernels import Array
from tableball.marginals.quantile_scan import QuantileScan, beside

FIRST_SHARES = np.linspace(0, 1, 9)  # of the mass outside the interval, that lie below it
LENGTH_TOLERANCE = 1e-3  # an interval elsewhere that is shorter by less than this may be missed
FINEST_SHARE = 1e-7  # nearer than this to the least length, lengths differ only by rounding


def shortest_interval(
    quantiles: Callable[[Array, Array], Array], elements: Array, prob: Array
) -> Array:
    """Return two rows: the ends for each element. `quantiles` must take 0 and 1 too."""

    def ends(row: Array, share: Array) -> Array:
        outside = 1 - prob[row]
        q = np.r_[share * outside, 1 - (1 - share) * outside]
        return quantiles(np.tile(elements[row], 2), q).reshape(2, -1)

    scan = QuantileScan(ends, len(elements), FIRST_SHARES)
    while True:
        low, high = scan.figures
        lengths = high - low
        best = scan.least(lengths)
        is_best = np.isin(np.arange(len(lengths)), best)
        to_beat = (1 - LENGTH_TOLERANCE) * lengths[best][scan.row[1:]]
        with np.errstate(invalid="ignore"):
            may_be_shorter = np.maximum(high[:-1] - low[1:], 0) < to_beat
        if not scan.halve((may_be_shorter | beside(is_best)) & (np.diff(scan.q) > FINEST_SHARE)):
            return scan.figures[:, best]
