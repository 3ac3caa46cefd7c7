"""The integral of exp(-|A·x + c|² / 2) over x, as a whole or for each independent set.

Where a scale nears zero, some rows are far larger than the rest, and what matters is left over when
they cancel. That looks just like an unknown that the rows leave free, or like data that are fitted
exactly. Such a point is *doubtful*. It is factorised again with row exchanges, and once more with
each number nudged by a little more than its rounding. If the two agree, then the rows do settle the
result (Vignes 1993, "A stochastic arithmetic for reliable scientific computation").
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR
from tableball.blocks.gaussian.sparse_qr.ordering import GAUSSIAN_MATRICES
from tableball.blocks.gaussian.sparse_qr.symbolic import ENTRY_CELLS, SymbolicQR, analyse
from tableball.expr.affine import AffineSpace
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, linear
from tableball.expr.nodes import Expr, PointDict, at_points, evaluate, footprint
from tableball.expr.rows import Rows

# A diagonal entry of R this small beside its column is rounding: the rows leave that unknown free.
SINGULAR = 1e-11
# The residuals are what is left of the constants, and have this share of them as rounding error.
UNIT_ROUNDOFF = 1e-16
RESIDUAL_ROUNDOFFS = 20  # in a stated error, since whitening and each reflection round again
MAX_RESIDUAL_ERROR = 1e-3  # relative to 1 + their length; past it, the log mass is unknown
DOUBTFUL = 1e-9  # a diagonal entry or a residual this small beside its column has few digits left
# If an even smaller share is left, floats cannot hold the differences between the unknowns, so no
# query could use the point.
HOPELESS = 1e-16
MAX_EXCHANGED_COLUMNS = 48  # in a front. With more, a second factorisation would be too slow
NUDGE = 1e-14  # as a share of the length of its column, which bounds a number's rounding
NUDGED_UNIT = np.sqrt(2)  # scales the nudged copy, so that the two share no rounding error
MAX_NUDGED_CHANGE = 1e-3  # in the log volume, and in the residuals relative to 1 + their length
GAUSSIAN_PEAK_WIDTHS = 4  # a batch is sized as if its peak were this many arrays of `width` cells


class Partition(NamedTuple):
    """The number of each unknown's set, and of each row's. A row holds only its own set's."""

    of_unknowns: Array
    of_rows: Array


class _Fit(NamedTuple):
    """What a factorisation says of each set, by set and point."""

    log_volumes: Array
    residual_lengths: Array

    @property
    def log_masses(self) -> Array:
        return self.log_volumes - self.residual_lengths**2 / 2


class LeastSquares:
    """Rows that are each standard normal, with coefficients that depend on the outer variables.

    Parameters
    ----------
    space : AffineSpace
    form : Rows
    partition : Partition, optional
        Sets whose rows are never mixed, numbered from 0. By default there is one.

    Attributes
    ----------
    width, cost
        As for a block.
    """

    def __init__(self, space: AffineSpace, form: Rows, partition: Partition | None = None) -> None:
        memory.make_room(ENTRY_CELLS * form.filled, GAUSSIAN_MATRICES)
        rows, columns, self._entries = space.entries(form)
        self._space, self._form = space, form
        self._pattern, self._size = (rows, columns), space.size
        one_set = Partition(np.zeros(space.size, np.intp), np.zeros(form.matrix.shape[0], np.intp))
        self._sets, of_rows = partition or one_set
        self._count = int(self._sets.max(initial=0)) + 1
        symbolic = self._symbolic
        self._may_exchange = symbolic.most_reflections <= MAX_EXCHANGED_COLUMNS
        self._residual_sets = symbolic.sets_of_residuals(of_rows[rows], self._sets)

        # The matrix that adds up the entries of each column, with a constant's column for each set.
        columns = np.where(columns < space.size, columns, space.size + of_rows[rows])
        self._column_sums = selection(columns, space.size + self._count).T

        entries_width, entries_cost = footprint([self._entries])
        self._peak = symbolic.peak + 2 * entries_width  # the entries, and their squares
        memory.check(self._peak + symbolic.nbytes / memory.CELL, GAUSSIAN_MATRICES)
        self.width = max(entries_width, symbolic.width, self._peak // GAUSSIAN_PEAK_WIDTHS)
        self.cost = entries_cost + symbolic.cost

    def factorise(self, point: PointDict) -> NumericQR:
        """Return the QR factorisation at each point."""
        [entries] = evaluate([self._entries], point)
        qr = self._factorise_entries(entries)
        doubtful = self._doubtful(qr, self._column_lengths(entries))
        if doubtful.size:
            qr.put(doubtful, self._factorise_entries(entries[:, doubtful], exchange_rows=True))
        return qr

    def log_masses(self, point: PointDict) -> Array:
        """Return the log of the integral, by set and point. It is +inf if that is improper.

        It is NaN where the residuals are lost in the rounding of far larger constants.
        """
        [entries] = evaluate([self._entries], point)
        qr, lengths = self._factorise_entries(entries), self._column_lengths(entries)
        fit, (of_unknowns, of_constants) = self._fit(qr), np.split(lengths, [self._size])
        allowed_error = MAX_RESIDUAL_ERROR * (1 + fit.residual_lengths)
        log_masses = np.where(UNIT_ROUNDOFF * of_constants > allowed_error, np.nan, fit.log_masses)
        free_unknowns = self._by_set(np.abs(qr.diagonal) <= SINGULAR * of_unknowns, self._sets)
        log_masses = np.where(free_unknowns > 0, np.inf, log_masses)
        if (doubtful := self._doubtful(qr, lengths)).size:
            settled = self._if_settled(entries[:, doubtful], at_points(point, doubtful))
            log_masses[:, doubtful] = np.where(np.isnan(settled), log_masses[:, doubtful], settled)
        return log_masses

    def residual_rounding(self, point: PointDict) -> float:
        """Return the likely error of the residuals, as a length, at the worst of the points."""
        [entries] = evaluate([self._entries], point)
        constants = entries[self._pattern[1] == self._size]
        return RESIDUAL_ROUNDOFFS * UNIT_ROUNDOFF * float(np.linalg.norm(constants, axis=0).max())

    def _fit(self, qr: NumericQR) -> _Fit:
        log_volumes = np.log(2 * np.pi) / 2 - np.log(np.abs(qr.diagonal))
        residual_squares = self._by_set(qr.residuals**2, self._residual_sets)
        return _Fit(self._by_set(log_volumes, self._sets), np.sqrt(residual_squares))

    def _column_lengths(self, entries: Array) -> Array:
        """Return the length of each unknown's column, and then of each set's constant column."""
        return np.sqrt(linear(1, self._column_sums, entries**2))

    def _least_left_over(self, qr: NumericQR, column_lengths: Array) -> Array:
        """Return, for each point, the least share of any column that did not cancel."""
        residual_lengths = np.sqrt(self._by_set(qr.residuals**2, self._residual_sets))
        left_over = np.vstack([np.abs(qr.diagonal), 1 + residual_lengths])
        return np.fmin.reduce(left_over / (column_lengths + np.finfo(float).tiny))

    def _doubtful(self, qr: NumericQR, column_lengths: Array) -> Array:
        """Return the points at which rows have cancelled so far that exchanging them may help."""
        with np.errstate(all="ignore"):
            shares = self._least_left_over(qr, column_lengths)
        return np.flatnonzero((shares < DOUBTFUL) & self._may_exchange)

    def _if_settled(self, entries: Array, point: PointDict) -> Array:
        """Return the log masses with row exchanges, or NaN where a nudge changes them."""
        [nudged] = evaluate([self._nudged_entries], point)
        both = np.hstack([entries, NUDGED_UNIT * np.broadcast_to(nudged, entries.shape)])
        qr, count = self._factorise_entries(both, exchange_rows=True), entries.shape[1]
        qr.diagonal[:, count:] /= NUDGED_UNIT
        qr.residuals[:, count:] /= NUDGED_UNIT
        fit, other = map(_Fit._make, np.split(np.array(self._fit(qr)), 2, axis=-1))
        change = np.abs(fit.residual_lengths - other.residual_lengths) / (1 + fit.residual_lengths)
        change += np.abs(fit.log_volumes - other.log_volumes)
        shares = self._least_left_over(qr, self._column_lengths(both))[:count]
        return np.where((change <= MAX_NUDGED_CHANGE) & (shares > HOPELESS), fit.log_masses, np.nan)

    @cached_property
    def _nudged_entries(self) -> Expr:
        """The entries, with each number moved at random, but in the same way every time."""
        rows, columns, numbers = self._form.cells()
        lengths = np.sqrt(np.bincount(columns, numbers**2))[columns]
        numbers = numbers + NUDGE * lengths * np.random.default_rng(0).normal(size=len(numbers))
        form = Rows.of(rows, columns, numbers, self._form.matrix.shape[0], self._form.keys)
        return self._space.entries(form)[2]

    def _by_set(self, values: Array, sets: Array) -> Array:
        """Add up the rows of each set."""
        if self._count == 1:
            return values.sum(axis=0, keepdims=True)
        return linear(1, selection(sets, self._count).T, values)

    @memory.kept
    def _symbolic(self) -> SymbolicQR:
        return analyse(*self._pattern, self._size, self._sets)

    def _factorise_entries(self, entries: Array, exchange_rows: bool = False) -> NumericQR:
        symbolic, batch = self._symbolic, entries.shape[1]
        memory.make_room(self._peak * batch + symbolic.nbytes / memory.CELL, GAUSSIAN_MATRICES)
        return NumericQR(symbolic, entries, exchange_rows)
