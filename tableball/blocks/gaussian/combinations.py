"""The means, variances and covariances of expressions that are affine in the Gaussian variables."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from tableball import effort, memory
from tableball.blocks.gaussian.coefficients import by_symbol
from tableball.blocks.gaussian.eigenbasis import Eigenbasis
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR
from tableball.blocks.gaussian.sparse_qr.ordering import GAUSSIAN_MATRICES
from tableball.blocks.gaussian.sparse_qr.symbolic import ENTRY_CELLS
from tableball.blocks.gaussian.sparse_qr.variances import Coefficients, variances
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, linear
from tableball.expr.nodes import Expr, PointDict, Variable, batch_of, evaluate
from tableball.expr.ranges import Range
from tableball.expr.rows import Rows

# For each coefficient that is kept: two indices, and three each for its value and for `row_sums`.
COEFFICIENT_CELLS = 8
PRODUCT_COST = 0.05  # operations for each multiplication in a product of dense matrices

type Factoriser = Callable[[PointDict], NumericQR]


class LinearCombinations:
    """The elements of an affine expression, as linear combinations of the unknowns.

    Parameters
    ----------
    expr : Expr
    space : AffineSpace
        Of the unknowns.
    factorise : callable
        Returns the QR factorisation of their rows, at a batch of points.
    basis : Eigenbasis, optional
        The basis of those rows, if they have been diagonalised.
    """

    def __init__(
        self, expr: Expr, space: AffineSpace, factorise: Factoriser, basis: Eigenbasis | None = None
    ) -> None:
        self._space, self._factorise = space, factorise
        form, count = space.form(expr), max(expr.size, 1)
        chunk: Callable[[Rows], _Chunk | _EigenChunk] = partial(_Chunk, space)
        # For each element: the coefficients at one point, and the cells that its chunk keeps.
        each = kept = max(1, ceil(form.filled / count))
        if basis is not None:
            symbols = _symbols_in_each_row(form, space, basis, each)
            if symbols.max(initial=0) == 1:
                chunk, kept = partial(_EigenChunk, space, basis), space.size
                each = len(basis.border) * ceil(len(basis.unknowns) / count)
            elif symbols.any():
                chunk = partial(_plain_chunk, space, basis)
                each = kept = each + ceil(symbols.mean()) * len(basis.unknowns)
        pieces = _pieces(form, kept)
        self._chunks = [chunk(piece) for piece in pieces]
        self._width = each * pieces[0].matrix.shape[0]

    def moments(self, point: PointDict) -> Array:
        """Return the means stacked on the variances, each by element and point."""

        def at(some: Array) -> Array:
            piece = {v: x[..., some] if x.shape[-1] > 1 else x for v, x in point.items()}
            qr = self._factorise(piece)
            means = qr.solve(np.zeros((self._space.size, 1)))
            return np.hstack([chunk.moments(qr, means, piece) for chunk in self._chunks])

        # The caller's batch allows for the elements, but not for their coefficients.
        return memory.in_pieces(at, self._width, np.arange(batch_of(point)))


def _pieces(form: Rows, cells_in_row: int) -> list[Rows]:
    """Cut a form into runs of rows that are few enough to be worked on together."""
    step = max(1, memory.cells_at_once() // cells_in_row)
    starts = range(0, max(form.matrix.shape[0], 1), step)
    return [Rows(form.matrix[start : start + step], form.keys) for start in starts]


def _symbols_in_each_row(form: Rows, space: AffineSpace, basis: Eigenbasis, filled: int) -> Array:
    """Count the symbols that multiply a basis's unknowns, in rows with so many coefficients."""
    counts = []
    for piece in _pieces(form, filled):
        rows = by_symbol(piece, space, basis.unknowns).rows
        counts.append(np.bincount(rows, minlength=piece.matrix.shape[0]))
    return np.concatenate(counts)


class JointMoments:
    """The mean and the covariance matrix of an affine expression's elements.

    It needs only variances, by the polarisation identity: in standard units, the variance of the
    sum of two elements is 2 + 2 × their correlation.
    """

    def __init__(self, expr: Expr, combinations: Callable[[Expr], LinearCombinations]) -> None:
        self._size = expr.size
        self._pairs = first, second = np.triu_indices(expr.size, 1)
        self._units = Variable("units", (expr.size,), Range(0.0))  # given, like an outer variable
        standardised = a.div(layout.reshape(expr, (expr.size,)), self._units)
        sums = a.add(layout.gather(standardised, first), layout.gather(standardised, second))
        self._elements, self._sums = combinations(expr), combinations(sums)

    def __call__(self, point: PointDict) -> tuple[Array, Array]:
        """Return the means and the covariances, with the points on the last axis."""
        means, own_variances = self._elements.moments(point)
        sds = np.sqrt(own_variances)
        correlation = np.repeat(np.eye(self._size)[..., None], sds.shape[-1], axis=-1)
        if self._size > 1:
            first, second = self._pairs
            _, of_sums = self._sums.moments(point | {self._units: np.where(sds > 0, sds, 1.0)})
            correlation[first, second] = correlation[second, first] = of_sums / 2 - 1
        return means, correlation * sds * sds[:, None]


class _SparseForm(NamedTuple):
    """The coefficients of some combinations, with their values as an expression."""

    rows: Array
    unknowns: Array
    values: Expr
    row_sums: Any  # the matrix that adds up each row's entries

    @property
    def nbytes(self) -> int:
        return COEFFICIENT_CELLS * self.rows.nbytes


class _Chunk:
    """Linear combinations that are few enough to be worked on together."""

    def __init__(self, space: AffineSpace, form: Rows) -> None:
        self._space, self._form, self._count = space, form, form.matrix.shape[0]

    @memory.kept
    def _sparse_form(self) -> _SparseForm:
        memory.make_room(ENTRY_CELLS * self._form.filled, GAUSSIAN_MATRICES)
        rows, unknowns, values = self._space.entries(self._form)
        return _SparseForm(rows, unknowns, values, selection(rows, self._count).T)

    def moments(self, qr: NumericQR, means: Array, point: PointDict) -> Array:
        """Return their means stacked on their variances, given the means of the unknowns."""
        form = self._sparse_form
        [values] = evaluate([form.values], point)
        own_variances = variances(qr, Coefficients(form.rows, form.unknowns, values), self._count)
        own_means = linear(1, form.row_sums, values * means[form.unknowns])
        both = np.stack([own_means, own_variances])
        return np.broadcast_to(both, (2, self._count, batch_of(point)))


def _plain_chunk(space: AffineSpace, basis: Eigenbasis, form: Rows) -> _Chunk:
    """Return combinations with all their coefficients on the new unknowns written out."""
    matrix, rows, symbols, border = by_symbol(form, space, basis.unknowns)
    keys, columns = np.unique(space.keys(symbols[:, None], basis.unknowns), return_inverse=True)
    rows, values = np.repeat(rows, len(basis.unknowns)), (matrix @ basis.to_plain).ravel()
    own = Rows.of(rows, columns.ravel(), values, form.matrix.shape[0], keys)
    return _Chunk(space, own.plus(border))


class _EigenChunk:
    """Combinations that each have one symbol on the new unknowns, found by matrix products.

    Those unknowns are independent given the border. By the law of total variance, what is left is
    the variance of a combination of the border alone.
    """

    def __init__(self, space: AffineSpace, basis: Eigenbasis, form: Rows) -> None:
        self._basis, self._count = basis, form.matrix.shape[0]
        matrix, rows, own_symbols, border = by_symbol(form, space, basis.unknowns)
        self._on_plain = selection(rows, self._count).T @ matrix
        symbols = np.zeros(self._count, np.int64)
        symbols[rows] = own_symbols
        self._symbols = space.values(symbols)
        self._border = np.setdiff1d(np.arange(space.size + 1), basis.unknowns)
        self._column_sums = (self._border[:, None] == basis.border).astype(float)
        rows, unknowns, self._on_border = space.entries(border)
        self._places = rows, np.searchsorted(self._border, unknowns)

    @memory.kept
    def _on_new(self) -> Array:
        return self._on_plain @ self._basis.to_plain

    def moments(self, qr: NumericQR, means: Array, point: PointDict) -> Array:
        """Return their means stacked on their variances, given the means of the unknowns."""
        given_variances, slopes = self._basis.given_border(point)
        symbols, on_border = evaluate([self._symbols, self._on_border], point)
        slopes = np.tensordot(self._on_new, self._column_sums @ slopes, 1)
        effort.spend(PRODUCT_COST * slopes.size * len(given_variances))
        shape = (self._count, len(self._border), batch_of(point))
        values = np.broadcast_to(symbols[:, None] * slopes, shape).copy()
        values[self._places] += on_border
        rows, columns = np.indices(shape[:2]).reshape(2, -1)
        coefficients = Coefficients(rows, self._border[columns], values.reshape(-1, shape[-1]))
        own_variances = variances(qr, coefficients, self._count)
        own_variances += symbols**2 * (self._on_new**2 @ given_variances)
        return np.stack([(values * means[self._border]).sum(axis=1), own_variances])
