"""Matrices whose columns are named by keys, held dense or sparse as their contents suggest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tableball.expr.kernels import Array

# SciPy takes as long to make a sparse matrix as NumPy takes to fill this many cells.
ALWAYS_DENSE_CELLS = 20_000
SPARSE_ENTRY_CELLS = 3  # an entry of a sparse matrix takes a value, a row and a column


def _is_best_dense(height: int, width: int, entries: int) -> bool:
    return height * width <= max(ALWAYS_DENSE_CELLS, SPARSE_ENTRY_CELLS * entries)


class Rows(NamedTuple):
    """A matrix, and the key of each column. Columns with one key add up."""

    matrix: Any
    keys: Array

    @classmethod
    def of(cls, rows: Array, columns: Array, values: Array, height: int, keys: Array) -> "Rows":
        """Return the matrix with these entries. Entries in one place add up."""
        if _is_best_dense(height, len(keys), len(values)):
            cells = np.bincount(rows * len(keys) + columns, values, height * len(keys))
            return cls(cells.reshape(height, len(keys)).astype(float, copy=False), keys)
        return cls(sparse.csr_array((values, (rows, columns)), shape=(height, len(keys))), keys)

    @classmethod
    def identity(cls, keys: Array) -> "Rows":
        """Return a row for each key."""
        places = np.arange(len(keys))
        return cls.of(places, places, np.ones(len(keys)), len(keys), keys)

    @property
    def dense(self) -> bool:
        """Whether the matrix is a NumPy array."""
        return isinstance(self.matrix, np.ndarray)

    @property
    def filled(self) -> int:
        """How many entries are not zero."""
        return int(np.count_nonzero(self.matrix) if self.dense else self.matrix.nnz)

    def to_array(self) -> Array:
        """Return the matrix as a NumPy array."""
        return self.matrix if self.dense else self.matrix.toarray()

    def cells(self) -> tuple[Array, Array, Array]:
        """Return the row, column and value of each entry, by row."""
        if self.dense:
            rows, columns = np.nonzero(self.matrix)
            return rows, columns, self.matrix[rows, columns]
        cells = self.matrix.tocoo()
        kept = cells.data != 0
        return cells.row[kept].astype(np.int64), cells.col[kept].astype(np.int64), cells.data[kept]

    def times(self, numbers: Array) -> "Rows":
        """Multiply each row by a number. A zero wipes its row, whatever that held."""
        if (numbers == 1).all():
            return self
        if self.dense:
            product = self.matrix * numbers[:, None]
            product[numbers == 0] = 0.0
            return Rows(product, self.keys)
        rows, columns, values = self.cells()
        kept = numbers[rows] != 0
        return Rows.of(
            rows[kept], columns[kept], (values * numbers[rows])[kept], len(numbers), self.keys
        )

    def _for_height(self, height: int) -> Any:
        """Return the matrix in the form that suits a result with this many rows like its own."""
        expected = height * self.filled // max(self.matrix.shape[0], 1)
        if _is_best_dense(height, len(self.keys), expected):
            return self.matrix
        return sparse.csr_array(self.matrix)

    def gathered(self, index: Array) -> "Rows":
        """Pick rows."""
        index = index.ravel()
        if len(index) == self.matrix.shape[0] and (index == np.arange(len(index))).all():
            return self
        return Rows(self._for_height(len(index))[index], self.keys)._trimmed()

    def mapped(self, matrix: Any) -> "Rows":
        """Multiply on the left by another matrix."""
        if isinstance(matrix, np.ndarray):
            square = self.dense and len(self.matrix) == len(self.keys)
            if square and np.array_equal(self.matrix, np.eye(len(self.keys))):
                return Rows(matrix, self.keys)  # spares a copy of a design matrix
            return Rows(matrix @ self.matrix, self.keys)._trimmed()
        product = matrix @ self._for_height(matrix.shape[0])
        return Rows(product.tocsr() if sparse.issparse(product) else product, self.keys)._trimmed()

    def _trimmed(self) -> "Rows":
        """Drop the columns that have no entry."""
        if self.dense:
            used = self.matrix.any(axis=0)
        else:
            used = np.bincount(self.matrix.indices, minlength=len(self.keys)) > 0
        return self if used.all() else Rows(self.matrix[:, used], self.keys[used])

    def plus(self, other: "Rows", sign: float = 1.0) -> "Rows":
        """Add or subtract as many other rows."""
        return assembled([(self, 0, 1.0), (other, 0, sign)], self.matrix.shape[0])


def stacked(parts: Sequence[Rows]) -> Rows:
    """Put the rows of several matrices one under another."""
    if len(parts) == 1:
        return parts[0]
    *starts, height = np.cumsum([0] + [part.matrix.shape[0] for part in parts]).tolist()
    return assembled([(p, start, 1.0) for p, start in zip(parts, starts, strict=True)], height)


def assembled(parts: Sequence[tuple[Rows, int, float]], height: int) -> Rows:
    """Add up matrices, each with its first row and its sign, matching columns by key."""
    keys = np.unique(np.concatenate([part.keys for part, _, _ in parts]))
    cells = sum(part.matrix.size for part, _, _ in parts)
    if _is_best_dense(height, len(keys), cells) and all(_is_plain(part) for part, _, _ in parts):
        return _assembled_dense(parts, height, keys)
    pieces = []
    for part, start, sign in parts:
        rows, columns, values = part.cells()
        pieces.append((rows + start, np.searchsorted(keys, part.keys)[columns], sign * values))
    rows, columns, values = map(np.concatenate, zip(*pieces, strict=True))
    return Rows.of(rows, columns, values, height, keys)


def _is_plain(part: Rows) -> bool:
    """Say whether a matrix is dense, and has no two columns with one key."""
    return part.dense and len(set(part.keys.tolist())) == len(part.keys)


def _assembled_dense(parts: Sequence[tuple[Rows, int, float]], height: int, keys: Array) -> Rows:
    total = np.zeros((height, len(keys)))
    for (matrix, own_keys), start, sign in parts:
        rows, columns = slice(start, start + len(matrix)), np.searchsorted(keys, own_keys)
        is_run = len(columns) and (np.diff(columns) == 1).all()
        # A slice is several times quicker than a list of columns.
        place = rows, slice(columns[0], columns[-1] + 1) if is_run else columns
        if sign > 0:
            total[place] += matrix
        else:
            total[place] -= matrix
    return Rows(total, keys)
