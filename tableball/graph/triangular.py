"""Cholesky factors as expressions: build them from their entries, and recognise them again.

Every matrix here may be one of a stack, whose axes come first. The entries below a diagonal are
always listed column by column.
"""

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.elements import Elements
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, constant, node

# A factor is recognised entry by entry, so one with more entries than this is factorised afresh.
MAX_INSPECTED_ENTRIES = 1024


def below_diagonal(n: int) -> tuple[Array, Array]:
    """Return the rows and the columns of the entries below the diagonal of an n × n matrix."""
    columns, rows = np.triu_indices(n, 1)
    return rows, columns


def diagonal_of(matrix: Expr) -> Expr:
    """Return the entries on the diagonal."""
    return layout.move(matrix, lambda array: array.diagonal(axis1=-2, axis2=-1))


def from_entries(diagonal: Expr, below: Expr, symmetric: bool = False) -> Expr:
    """Return the lower triangular matrix, or the symmetric one, that has these entries."""
    n = diagonal.shape[-1]
    rows, columns = below_diagonal(n)
    place_of_zero = diagonal.size + below.size
    places = np.full((*diagonal.shape, n), place_of_zero)
    places[..., range(n), range(n)] = layout.positions(diagonal.shape)
    places[..., rows, columns] = diagonal.size + layout.positions(below.shape)
    if symmetric:
        places[..., columns, rows] = places[..., rows, columns]
    return layout.gather(layout.concat([diagonal, below, constant([0.0])]), places)


def cholesky(matrix: Expr) -> Expr:
    """Return the lower Cholesky factor, with no factorisation if the matrix is written as L·Lᵀ.

    PyMC's MvNormal multiplies out the factor that it is given, and factorises the product. That
    loses half the digits of a correlation near ±1, and fails where the rest round away.
    """
    product = matrix.args[0] if matrix.op == "gather" else matrix
    if product.op == "matmul" and (product is matrix or _picks_whole_matrices(matrix)):
        left, right = product.args
        if right is a.transpose(left) and _is_cholesky_factor(left):
            return left if product is matrix else layout.gather(left, matrix.data)
    return node("cholesky", [matrix], matrix.shape)


def _picks_whole_matrices(gather: Expr) -> bool:
    """Say whether a gather only picks or repeats the matrices of a stack, as broadcasting does."""
    shape = gather.args[0].shape[-2:]
    if gather.shape[-2:] != shape:
        return False
    within = layout.positions(shape)
    starts = gather.data[..., :1, :1]
    return bool((starts % within.size == 0).all() and (gather.data == starts + within).all())


def _is_cholesky_factor(matrix: Expr) -> bool:
    """Say whether a matrix is sure to be lower triangular, with a positive diagonal."""
    n = matrix.shape[-1]
    if matrix.shape[-2] != n or matrix.size > MAX_INSPECTED_ENTRIES:
        return False
    if matrix.op == "matmul":
        return all(map(_is_cholesky_factor, matrix.args))
    entry, places = Elements(lambda _: False), layout.positions(matrix.shape)
    rows, columns = below_diagonal(n)
    on_diagonal = (entry(matrix, place).range for place in places[..., range(n), range(n)].flat)
    above = (entry(matrix, place).range for place in places[..., columns, rows].flat)
    return all(x.positive for x in on_diagonal) and all(x.low == x.high == 0 for x in above)
