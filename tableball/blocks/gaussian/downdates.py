"""Take observations out of a Gaussian block, with no new factorisation.

A fold's standardised residuals are normal, with a mean m and a covariance H, which is its block of
the hat matrix. A change c to its power multiplies the mass by

    det(I + c·H)^(-1/2) · exp(-c · mᵀ (I + c·H)⁻¹ m / 2)

and by what its density is at zero residuals, to the power c. For c = -1 these are the deletion
formulas of Cook and Weisberg (1982), "Residuals and influence in regression".
"""

from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np

from tableball.blocks.folds import CHANGES, Folds, LogRatios
from tableball.blocks.gaussian.combinations import LinearCombinations
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.incidence import incidence
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, constant, evaluate, replace
from tableball.expr.ranges import Range
from tableball.expr.terms import expand

LEAST_PIVOT = 1e-7  # of I - H. A smaller one has lost over half of its digits in the subtraction
LARGEST_FOLD = 24  # residuals. The pairs of more would cost more than solving again


class _Squares(NamedTuple):
    """Log densities, each of which is its peak less half the sum of its own squared residuals."""

    residuals: Expr
    owners: Array  # the observation of each residual
    peaks: Expr  # free of the block's variables


def downdates(
    folds: Folds, variables: Set[Variable], combinations: Callable[[Expr], LinearCombinations]
) -> LogRatios | None:
    """Return the log ratios, if each observation has a few squared residuals of its own."""
    if (squares := _as_squares(folds.log_densities, variables)) is None:
        return None
    labels = folds.labels[squares.owners]
    sizes = np.bincount(labels, minlength=folds.count)
    if sizes.min() == 0 or sizes.max() > LARGEST_FOLD:
        return None
    residuals, peaks = squares.residuals, Folds(squares.peaks, folds.labels).totals
    order, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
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


def _as_squares(rows: Expr, variables: Set[Variable]) -> _Squares | None:
    """Write log densities in that way, if no two of them share a residual."""
    squares = [t for t in expand(rows, variables) if not variables.isdisjoint(t.base.variables)]
    if len(squares) != 1:
        return None
    [(weight, _, base)] = squares
    stand_in = Variable("residuals", base.shape, Range())
    [marked] = replace([rows], {base: stand_in})
    if not variables.isdisjoint(marked.variables):
        return None
    users = incidence(marked, {stand_in: 0}, base.size).tocsc()
    if (np.diff(users.indptr) != 1).any():
        return None
    [peaks] = replace([rows], {base: constant(np.zeros(base.shape))})
    return _Squares(a.mul(a.power(a.mul(-2.0, weight), 0.5), base), users.indices, peaks)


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
