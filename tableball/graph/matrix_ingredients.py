"""Go from values of a random matrix back to its ingredients, by inverting `matrices`.

Values have one batch axis, last. Each function also takes the values of the earlier variables, as
a `factors.Extract` does, and gives NaN for a matrix that its distribution cannot produce.
"""

import numpy as np

from tableball.expr import layout
from tableball.expr.kernels import Array, batch_first, cholesky, matrix_function, solve_lower
from tableball.expr.nodes import Expr, PointDict, evaluate
from tableball.graph.triangular import below_diagonal

# How far a matrix may be from symmetric or triangular, or its rows from unit length, as a share
# of its scale. It may have been stored in single precision.
MATRIX_TOLERANCE = 1e-5


def row_lengths_of_packed(n: int, packed: Array, earlier: PointDict) -> Array:
    """Return the standard deviations of a packed Cholesky factor."""
    return np.linalg.norm(_unpacked(n, packed), axis=-2)


def share_of_packed(n: int, row: int, column: int, packed: Array, earlier: PointDict) -> Array:
    """Return (1 + r) / 2 for one partial correlation r of a packed Cholesky factor."""
    return _share(_unpacked(n, packed), row, column)


def share_of_unit_factor(row: int, column: int, factor: Array, earlier: PointDict) -> Array:
    """Return (1 + r) / 2 for one partial correlation r of a correlation matrix's factor."""
    rows, columns = below_diagonal(factor.shape[-2])
    unit_rows = np.abs(np.linalg.norm(factor, axis=-2) - 1) <= MATRIX_TOLERANCE
    zero_above = np.abs(factor[..., columns, rows, :]) <= MATRIX_TOLERANCE
    possible = (unit_rows & (_diagonal(factor) >= 0)).all(axis=-2) & zero_above.all(axis=-2)
    return np.where(possible, _share(factor, row, column), np.nan)


def _unpacked(n: int, packed: Array) -> Array:
    factor = np.zeros((n, n, packed.shape[-1]))
    factor[np.tril_indices(n)] = packed
    return np.where((_diagonal(factor) >= 0).all(axis=0), factor, np.nan)


def _diagonal(matrix: Array) -> Array:
    places = np.arange(matrix.shape[-2])
    return matrix[..., places, places, :]


def _share(factor: Array, row: int, column: int) -> Array:
    """Divide an entry by the length of its row from there on, and rescale that to (0, 1)."""
    length_left = np.linalg.norm(factor[..., row, column : row + 1, :], axis=-2)
    with np.errstate(invalid="ignore"):
        partial_correlation = factor[..., row, column, :] / length_left
    # A correlation may round to ±1, where a density is often not finite.
    gap = np.finfo(float).epsneg
    return np.clip((1 + partial_correlation) / 2, gap, 1 - gap)


def chi_squares_of(scale: Expr, wishart: Array, earlier: PointDict) -> Array:
    """Return the squares of the diagonal of Bartlett's factor."""
    return _diagonal(_bartlett_factor(scale, wishart, earlier)) ** 2


def normals_of(scale: Expr, wishart: Array, earlier: PointDict) -> Array:
    """Return the entries below the diagonal of Bartlett's factor."""
    rows, columns = below_diagonal(scale.shape[-1])
    return _bartlett_factor(scale, wishart, earlier)[..., rows, columns, :]


def _bartlett_factor(scale: Expr, wishart: Array, earlier: PointDict) -> Array:
    """Return the lower triangular A for which the matrix is S·A·Aᵀ·Sᵀ."""
    [scales] = evaluate([layout.broadcast(scale, wishart.shape[:-1])], earlier)
    sds = np.sqrt(np.abs(_diagonal(wishart)))
    allowed = MATRIX_TOLERANCE * sds[..., :, None, :] * sds[..., None, :, :]
    symmetric = np.abs(wishart - wishart.swapaxes(-2, -3)) <= allowed
    factor = batch_first(cholesky, 1, wishart)
    with np.errstate(all="ignore"):
        bartlett = matrix_function(solve_lower, 1, *np.broadcast_arrays(scales, factor))
    return np.where(symmetric.all(axis=(-2, -3), keepdims=True), bartlett, np.nan)
