"""The integral of exp(-|A·x + c|² / 2) over x, as a whole or for each independent set."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball import memory
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR
from tableball.blocks.gaussian.sparse_qr.ordering import GAUSSIAN_MATRICES
from tableball.blocks.gaussian.sparse_qr.symbolic import ENTRY_CELLS, SymbolicQR, analyse
from tableball.expr.affine import AffineSpace
from tableball.expr.kernels import Array, linear, selection
from tableball.expr.nodes import PointDict, evaluate, footprint
from tableball.expr.rows import Rows

# A diagonal entry of R this small beside its column is rounding: the rows leave that unknown free.
SINGULAR = 1e-11
# The residuals are what is left of the constants, and have this share of them as rounding error.
UNIT_ROUNDOFF = 1e-16
MAX_RESIDUAL_ERROR = 1e-3  # relative to 1 + their length; past it, the log mass is unknown
GAUSSIAN_PEAK_WIDTHS = 4  # a batch is sized as if its peak were this many arrays of `width` cells


class Partition(NamedTuple):
    """The number of each unknown's set, and of each row's. A row holds only its own set's."""

    of_unknowns: Array
    of_rows: Array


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
        self._pattern, self._size = (rows, columns), space.size
        one_set = Partition(np.zeros(space.size, np.intp), np.zeros(form.matrix.shape[0], np.intp))
        self._sets, of_rows = partition or one_set
        self._count = int(self._sets.max(initial=0)) + 1
        symbolic = self._symbolic
        self._residual_sets = symbolic.sets_of_residuals(of_rows[rows], self._sets)

        # The matrix that adds up the entries of each column, with a constant's column for each set.
        columns = np.where(columns < space.size, columns, space.size + of_rows[rows])
        self._column_sums = Rows.of(
            columns, np.arange(len(rows)), np.ones(len(rows)), space.size + self._count, rows
        ).matrix
        if self._count > 1:  # the zeros of a dense matrix would spread a NaN to the other sets
            self._column_sums = sparse.csr_array(self._column_sums)

        entries_width, entries_cost = footprint([self._entries])
        self._peak = symbolic.peak + 2 * entries_width  # the entries, and their squares
        memory.check(self._peak + symbolic.nbytes / memory.CELL, GAUSSIAN_MATRICES)
        self.width = max(entries_width, symbolic.width, self._peak // GAUSSIAN_PEAK_WIDTHS)
        self.cost = entries_cost + symbolic.cost

    def factorise(self, point: PointDict) -> NumericQR:
        """Return the QR factorisation at each point."""
        return self._factorise_entries(*evaluate([self._entries], point))

    def log_masses(self, point: PointDict) -> Array:
        """Return the log of the integral, by set and point. It is +inf if that is improper.

        It is NaN where the residuals are lost in the rounding of far larger constants.
        """
        [entries] = evaluate([self._entries], point)
        qr = self._factorise_entries(entries)
        diagonal = np.abs(qr.diagonal)
        log_volumes = self._by_set(np.log(2 * np.pi) / 2 - np.log(diagonal), self._sets)
        residual_squares = self._by_set(qr.residuals**2, self._residual_sets)
        log_masses = log_volumes - residual_squares / 2

        column_lengths = np.sqrt(linear(1, self._column_sums, entries**2))
        of_unknowns, of_constants = column_lengths[: self._size], column_lengths[self._size :]
        allowed_error = MAX_RESIDUAL_ERROR * (1 + np.sqrt(residual_squares))
        log_masses = np.where(UNIT_ROUNDOFF * of_constants > allowed_error, np.nan, log_masses)
        free_unknowns = self._by_set(diagonal <= SINGULAR * of_unknowns, self._sets)
        return np.where(free_unknowns > 0, np.inf, log_masses)

    def _by_set(self, values: Array, sets: Array) -> Array:
        """Add up the rows of each set."""
        if self._count == 1:
            return values.sum(axis=0, keepdims=True)
        return linear(1, selection(sets, self._count).T, values)

    @memory.kept
    def _symbolic(self) -> SymbolicQR:
        return analyse(*self._pattern, self._size, self._sets)

    def _factorise_entries(self, entries: Array) -> NumericQR:
        symbolic, batch = self._symbolic, entries.shape[1]
        memory.make_room(self._peak * batch + symbolic.nbytes / memory.CELL, GAUSSIAN_MATRICES)
        return NumericQR(symbolic, entries)
