"""Means and variances from weighted points, where the tails allow them."""

import numpy as np

from tableball import limits
from tableball.expr.kernels import Array
from tableball.integrate.importance.sobol import standard_error
from tableball.montecarlo.tails import pareto_k

# Pareto's k says nothing of a tail's size. So it counts only if the largest term is more than this
# many tolerances of the sum: enough for a variance's root to move by one tolerance.
NOTICEABLE_TOLERANCES = 2.0


@np.errstate(over="ignore", invalid="ignore")
def weighted_moments(
    means: Array,
    weights: Array,
    tolerance: float,
    bounded: bool = False,
    variances: Array | None = None,
) -> Array:
    """Return three rows: each element's mean, its variance, and the standard error of the mean.

    `means` has a row for each element. It holds the values at the points or, with `variances`,
    the means given each point. A figure is NaN if Pareto's k for its own terms is too high.
    """
    found = np.empty((3, len(means)))
    for i, row in enumerate(means):
        mean = row @ weights
        gaps = row - mean
        residuals = gaps * weights
        squares = residuals * gaps + (0.0 if variances is None else variances[i] * weights)
        var, error = squares.sum(), float(standard_error(residuals))
        if not bounded and _rests_on_its_tail(squares, tolerance):
            var, error = np.nan, np.inf
            if _rests_on_its_tail(np.abs(residuals), tolerance):
                mean = np.nan
        found[:, i] = mean, var, error
    return found


def _rests_on_its_tail(terms: Array, tolerance: float) -> bool:
    """Say whether a sum of positive terms may well be missing others that are larger still."""
    if not np.isfinite(terms).all():
        return True
    if terms.max() <= NOTICEABLE_TOLERANCES * tolerance * terms.sum():
        return False
    return not pareto_k(terms / terms.max()) <= limits.MAX_PARETO_K
