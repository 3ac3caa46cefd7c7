"""The means, variances and covariances of expressions that are affine in the Gaussian variables."""

from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from tableball import memory
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR
from tableball.blocks.gaussian.sparse_qr.ordering import GAUSSIAN_MATRICES
from tableball.blocks.gaussian.sparse_qr.symbolic import ENTRY_CELLS
from tableball.blocks.gaussian.sparse_qr.variances import Coefficients, variances
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace
from tableball.expr.kernels import Array, linear, selection
from tableball.expr.nodes import Expr, PointDict, Variable, batch_of, evaluate
from tableball.expr.ranges import Range
from tableball.expr.rows import Rows

# For each coefficient that is kept: two indices, and three each for its value and for `row_sums`.
COEFFICIENT_CELLS = 8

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
    """

    def __init__(self, expr: Expr, space: AffineSpace, factorise: Factoriser) -> None:
        self._space, self._factorise = space, factorise
        form, count = space.form(expr), max(expr.size, 1)
        coefficients_each = max(1, ceil(form.filled / count))
        step = max(1, memory.cells_at_once() // coefficients_each)
        self._chunks = [
            _Chunk(space, Rows(form.matrix[start : start + step], form.keys))
            for start in range(0, count, step)
        ]
        self._width = coefficients_each * min(step, expr.size)

    def moments(self, point: PointDict) -> Array:
        """Return the means stacked on the variances, each by element and point."""

        def at(some: Array) -> Array:
            piece = {v: x[..., some] if x.shape[-1] > 1 else x for v, x in point.items()}
            qr = self._factorise(piece)
            means = qr.solve(np.zeros((self._space.size, 1)))
            return np.hstack([chunk.moments(qr, means, piece) for chunk in self._chunks])

        # The caller's batch allows for the elements, but not for their coefficients.
        return memory.in_pieces(at, self._width, np.arange(batch_of(point)))


class JointMoments:
    """The mean and the covariance matrix of an affine expression's elements.

    It needs only variances, by the polarisation identity: in standard units, the variance of the
    sum of two elements is 2 + 2 × their correlation.
    """

    def __init__(self, expr: Expr, space: AffineSpace, factorise: Factoriser) -> None:
        self._size = expr.size
        self._pairs = first, second = np.triu_indices(expr.size, 1)
        self._units = Variable("units", (expr.size,), Range(0.0))  # given, like an outer variable
        standardised = a.div(layout.reshape(expr, (expr.size,)), self._units)
        sums = a.add(layout.gather(standardised, first), layout.gather(standardised, second))
        self._elements = LinearCombinations(expr, space, factorise)
        self._sums = LinearCombinations(sums, space, factorise)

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
