"""Numeric factorisation: compute the triangular factor R for a batch of values, and solve with it.

Each front is made triangular by Householder reflections (Golub and Van Loan, "Matrix
Computations", chapter 5). The orthogonal factor Q is never formed, since the constant's column is
reflected along with the rest.

A reflection can drown a small row in the rounding of a far larger one. Bringing the largest entry
of each column to the top first prevents that, at about twice the cost (Powell and Reid 1969, "On
applying Householder transformations to linear least squares problems").
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball import effort
from tableball.blocks.gaussian.sparse_qr.symbolic import ZERO_SLOT, SymbolicQR
from tableball.expr.kernels import Array, matrix_function, solve_lower

# LAPACK takes a microsecond for each matrix, however small. Reflecting a whole stack with NumPy is
# quicker if the matrices have no more cells than this, and are enough to repay NumPy's overheads.
MAX_STACKED_CELLS = 400
MATRICES_TO_START, MATRICES_PER_REFLECTION = 100, 10
STEPS_PER_FRONT = 10  # in Python, for each stack of fronts
LONG_ROW_CELLS = 2_000  # in a stack. Such rows are reflected one at a time, to stay in the cache


class PivotRows(NamedTuple):
    """The rows of R that come from one stack of fronts."""

    unknowns: Array  # by front and column, pivots first
    values: Array  # by front, pivot, column and member of the batch

    @property
    def pivots(self) -> int:
        """How many each front has. If it is more than one, this is the only front of its round."""
        return self.values.shape[1]


class NumericQR:
    """The factor R of each matrix in a batch.

    Parameters
    ----------
    symbolic : SymbolicQR
    values : ndarray
        By entry of the pattern, and member of the batch.
    exchange_rows : bool
        Whether to bring the largest entries to the top. It is slow if the fronts are wide.

    Attributes
    ----------
    rounds : list of list of PivotRows
    diagonal : ndarray
        Of R, by unknown and member of the batch. Its signs are arbitrary.
    residuals : ndarray
        By row that is left over, and member of the batch. Their squares add up to the least sum.
    """

    def __init__(self, symbolic: SymbolicQR, values: Array, exchange_rows: bool = False) -> None:
        self.size, self.batch = symbolic.size, values.shape[1]
        fronts = sum(map(len, symbolic.rounds))
        effort.spend(symbolic.cost * self.batch, STEPS_PER_FRONT * fronts)
        self.diagonal = np.empty((self.size, self.batch))
        self.rounds: list[list[PivotRows]] = []
        store = np.empty((symbolic.store_size, self.batch))
        filled = 1 + len(values)
        store[ZERO_SLOT], store[1:filled] = 0.0, values
        for round_ in symbolic.rounds:
            self.rounds.append([])
            for slots, depths, unknowns, pivots, contribution in round_:
                matrices = store.take(slots, axis=0)
                triangles = (
                    _exchanging(matrices) if exchange_rows else _triangularise(matrices, depths)
                )
                triangles = triangles.transpose(2, 0, 1, 3)  # by front, row, column and batch
                added = len(contribution[0])
                store[filled : filled + added] = triangles[contribution]
                filled += added
                self.diagonal[unknowns[:, :pivots]] = triangles[:, range(pivots), range(pivots)]
                pivot_rows = np.ascontiguousarray(triangles[:, :pivots])
                for row in range(1, pivots):
                    pivot_rows[:, row, :row] = 0.0
                self.rounds[-1].append(PivotRows(unknowns, pivot_rows))
        self.residuals = store[symbolic.residual_slots]

    def put(self, members: Array, other: "NumericQR") -> None:
        """Replace some members of the batch by those of another, which has the same pattern."""
        self.diagonal[:, members], self.residuals[:, members] = other.diagonal, other.residuals
        for own, theirs in zip(chain(*self.rounds), chain(*other.rounds), strict=True):
            own.values[..., members] = theirs.values

    def solve(self, noise: Array) -> Array:
        """Solve R·x + c = noise by back substitution. Return x, with a last row of ones.

        Noise of zero gives the least-squares solution, and standard normal noise gives a draw.
        """
        x = np.ones((self.size + 1, max(self.batch, noise.shape[1])))
        for round_ in reversed(self.rounds):
            for rows in round_:
                unknowns, values, pivots = rows.unknowns, rows.values, rows.pivots
                later = x[unknowns[:, pivots:]]
                known = np.einsum("fpc...,fc...->fp...", values[:, :, pivots:], later)
                right = noise[unknowns[:, :pivots]] - known
                if pivots == 1:
                    x[unknowns[:, 0]] = right[:, 0] / values[:, 0, 0]
                else:
                    x[unknowns[0, :pivots]] = _back_substitute(values[0, :, :pivots], right[0])
        return x

    def matrix(self) -> sparse.csr_array:
        """Return R for the first member of the batch, without the constant's column.

        Its rows and columns are numbered as the unknowns are, and not in the order of elimination.
        """
        pieces = []
        for round_ in self.rounds:
            for rows in round_:
                row_numbers = rows.unknowns[:, : rows.pivots, None]
                column_numbers = rows.unknowns[:, None, :]
                spread = np.broadcast_arrays(rows.values[..., 0], row_numbers, column_numbers)
                pieces.append([array.ravel() for array in spread])
        values, *places = map(np.concatenate, zip(*pieces, strict=True))
        matrix = sparse.csr_array((values, places), shape=(self.size, self.size + 1))[:, :-1]
        matrix.eliminate_zeros()
        return matrix


def forward_substitute(lower: Array, right: Array) -> Array:
    """Solve lower triangular systems. Both arrays are by row, column and member of the batch."""
    columns = right.reshape(len(right), -1, lower.shape[-1])  # one matrix may serve the whole batch
    return matrix_function(solve_lower, 1, lower, columns).reshape(right.shape)


def _back_substitute(upper: Array, right: Array) -> Array:
    """Solve for one vector in each member of the batch. Read backwards, the matrix is lower."""
    return forward_substitute(upper[::-1, ::-1], right[::-1, None])[::-1, 0]


def _triangularise(matrices: Array, depths: list[int]) -> Array:
    """Return the R factors of matrices that have axes for the row, column, front and batch.

    What is below their diagonals means nothing. To clear it all would add a third to the time.
    """
    height, width, count, batch = matrices.shape
    rank = min(height, width)
    are_many = count * batch >= MATRICES_TO_START + MATRICES_PER_REFLECTION * rank
    if height * width > MAX_STACKED_CELLS or not are_many:
        transposed, _ = np.linalg.qr(matrices.transpose(2, 3, 0, 1), mode="raw")
        return transposed.transpose(3, 2, 0, 1)[:rank]
    for j, depth in enumerate(depths[: height - 1]):
        if depth > j + 1:  # or else there are only zeros below the diagonal already
            _reflect(matrices[j:depth, j], matrices[j:depth, j + 1 :])
    return matrices[:rank]


def _exchanging(matrices: Array) -> Array:
    """Return the R factors, with the largest entry of each column on top as it is cleared."""
    height, width, count, batch = matrices.shape
    flat, each = matrices.reshape(height, width, count * batch), np.arange(count * batch)
    for j in range(min(height - 1, width)):
        largest = j + np.abs(flat[j:, j]).argmax(axis=0)
        flat[j], flat[largest, :, each] = flat[largest, :, each].T, flat[j].T.copy()
        _reflect(flat[j:, j], flat[j:, j + 1 :])
    return flat.reshape(matrices.shape)[: min(height, width)]


def _reflect(column: Array, rest: Array) -> None:
    """Apply, in place, the Householder reflection that clears a column below its first entry."""
    # With this sign for the length, nothing cancels in the Householder vector.
    length = np.copysign(np.sqrt(np.einsum("i...,i...->...", column, column)), column[0])
    vector = column  # it is built in the column's own memory
    vector[0] += length
    half_square_norm = length * vector[0]
    half_square_norm[length == 0] = 1.0  # a column of zeros changes nothing
    projections = np.einsum("i...,ij...->j...", vector, rest)
    projections /= half_square_norm
    if projections.size < LONG_ROW_CELLS:
        rest -= vector[:, None] * projections
    else:
        for row, component in zip(rest, vector, strict=True):
            row -= component * projections
    column[0], column[1:] = -length, 0.0
