"""Take observations out of a Gaussian block, with no new factorisation.

A fold's standardised residuals are normal, with a mean m and a covariance H, which is its block of
the hat matrix. A change c to its power multiplies the mass by

    det(I + c·H)^(-1/2) · exp(-c · mᵀ (I + c·H)⁻¹ m / 2)

and by what its density is at zero residuals, to the power c. For c = -1 these are the deletion
formulas of Cook and Weisberg (1982), "Residuals and influence in regression".
"""

from collections.abc import Callable, Set

import numpy as np

from tableball.blocks.folds import CHANGES, Folds, LogRatios
from tableball.blocks.gaussian.combinations import LinearCombinations
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import POINTWISE, Array
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, constant, evaluate, replace
from tableball.expr.terms import expand

LEAST_PIVOT = 1e-7  # of I - H. A smaller one has lost over half of its digits in the subtraction
LARGEST_FOLD = 24  # rows. The pairs of a larger one cost more than solving again without it


def downdates(
    folds: Folds, variables: Set[Variable], combinations: Callable[[Expr], LinearCombinations]
) -> LogRatios | None:
    """Return the log ratios, if each observation is the square of one residual."""
    sizes, split = np.bincount(folds.labels), _residuals_and_peaks(folds.log_densities, variables)
    if split is None or sizes.max() > LARGEST_FOLD:
        return None
    residuals, peaks = split[0], Folds(split[1], folds.labels).totals
    order, starts = np.argsort(folds.labels, kind="stable"), np.cumsum(sizes) - sizes
    alike = []
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        rows = order[np.arange(size)[:, None] + starts[members]]
        first, second = np.triu_indices(size, 1)
        sums = a.add(layout.gather(residuals, rows[first]), layout.gather(residuals, rows[second]))
        both = layout.concat([layout.gather(residuals, rows), *([sums] if size > 1 else [])])
        alike.append((members, size, combinations(both)))

    def log_ratios(point: PointDict) -> Array:
        parts = [_of_one_size(own.moments(point), size, len(some)) for some, size, own in alike]
        back = np.argsort(np.concatenate([members for members, *_ in alike]))
        return np.concatenate(parts, axis=1)[:, back] + CHANGES * evaluate([peaks], point)[0]

    return log_ratios


def _residuals_and_peaks(rows: Expr, variables: Set[Variable]) -> tuple[Expr, Expr] | None:
    """Return r and p such that each log density is p - r² / 2, with p free of the variables."""
    squares = [t for t in expand(rows, variables) if not variables.isdisjoint(t.base.variables)]
    if len(squares) != 1 or squares[0].base.shape != rows.shape:
        return None
    [(weight, _, base)] = squares
    above = (x for x in ancestry([rows], {base}) if not variables.isdisjoint(x.variables))
    if not all(x is base or x.op in POINTWISE for x in above):  # or the rows may be reordered
        return None
    [peaks] = replace([rows], {base: constant(np.zeros(base.shape))})
    return a.mul(a.power(a.mul(-2.0, weight), 0.5), base), peaks


def _of_one_size(moments: Array, size: int, count: int) -> Array:
    """Apply the formula, given the moments of the folds' residuals and of their pairs' sums."""
    means, variances = moments.reshape(2, -1, count, moments.shape[-1])
    first, second = np.triu_indices(size, 1)
    matrix = np.empty((size, size, len(CHANGES), *means.shape[1:]))
    covariances = (variances[size:] - variances[first] - variances[second]) / 2
    matrix[first, second] = matrix[second, first] = CHANGES * covariances[:, None]
    matrix[range(size), range(size)] = 1 + CHANGES * variances[:size, None]
    # Gaussian elimination, for all the folds and points at once. The matrix is positive definite.
    means, total = means[:size, None], np.zeros(1)
    for _ in range(size):
        pivot = np.where(matrix[0, 0] > LEAST_PIVOT, matrix[0, 0], np.nan)
        total = total - (np.log(pivot) + CHANGES * means[0] ** 2 / pivot) / 2
        multipliers = matrix[1:, 0] / pivot
        means = means[1:] - multipliers * means[0]
        matrix = matrix[1:, 1:] - multipliers[:, None] * matrix[0, 1:]
    return total
