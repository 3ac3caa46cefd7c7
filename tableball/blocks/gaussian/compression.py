"""Replace many rows by few that have the same sum of squares, so that no later step sees the data.

If A = QR then |A·x|² = |R·x|² for every x, and R has no more rows than columns. It is a square
root of the sufficient statistic AᵀA, and is found without the loss of digits in forming that.
"""

import numpy as np

from tableball import memory
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR
from tableball.blocks.gaussian.sparse_qr.ordering import GAUSSIAN_MATRICES
from tableball.blocks.gaussian.sparse_qr.symbolic import QR_COPIES, analyse
from tableball.expr.kernels import Array
from tableball.expr.rows import Rows

LEAST_COMPRESSION = 2  # rows for each column; with fewer, the saving does not repay the work
# Dense QR is the quicker for a matrix with so few columns, or with this share of its cells filled.
FEW_COLUMNS, DENSE_FILL = 32, 1 / 4
ROWS_AT_ONCE = 2_000  # in dense QR, so that a tall matrix is never copied whole


def compressed(form: Rows) -> Rows:
    """Return about as many rows as columns, with the same sum of squares."""
    height, width = form.matrix.shape
    if not width or height < LEAST_COMPRESSION * width:
        return form
    if width <= FEW_COLUMNS or form.filled > DENSE_FILL * height * width:
        return _by_dense_qr(form)
    rows, columns, values = form.cells()
    return Rows(NumericQR(analyse(rows, columns, width), values[:, None]).matrix(), form.keys)


def compressed_by_set(form: Rows, sets: Array) -> tuple[Rows, Array]:
    """Compress the rows of each set apart from the others. Return them, and the set of each."""
    rows, columns, values = form.cells()
    # A column that several sets use, such as the constant's, becomes one column for each.
    pairs, columns = np.unique(sets[rows] * len(form.keys) + columns, return_inverse=True)
    if not len(pairs) or len(sets) < LEAST_COMPRESSION * len(pairs):
        return form, sets
    column_sets, old_columns = np.divmod(pairs, len(form.keys))
    qr = NumericQR(analyse(rows, columns, len(pairs), column_sets), values[:, None])
    return Rows(qr.matrix(), form.keys[old_columns]), column_sets


def _by_dense_qr(form: Rows) -> Rows:
    """Factorise some rows at a time, each lot stacked under the triangle of those before it."""
    height, width = form.matrix.shape
    cells = (width + min(height, ROWS_AT_ONCE)) * width
    memory.make_room((1 + QR_COPIES) * cells, GAUSSIAN_MATRICES)
    triangle = np.empty((0, width))
    for start in range(0, height, ROWS_AT_ONCE):
        rows = form.matrix[start : start + ROWS_AT_ONCE]
        triangle = np.linalg.qr(np.vstack([triangle, rows if form.dense else rows.toarray()]), "r")
    return Rows(triangle, form.keys)
