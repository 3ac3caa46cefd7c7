"""Probabilities for many elements at once, each element's in a sorted row that can be refined."""

from collections.abc import Callable

import numpy as np

from tableball.errors import BudgetExceeded
from tableball.expr.kernels import Array

ELEMENTS_AT_ONCE = 1_000  # with a few hundred points each
MAX_POINTS = 2_000_000


class QuantileScan:
    """Some figures at a growing set of points between 0 and 1.

    Parameters
    ----------
    figures_at : callable
        Takes rows and points in step, and returns a row of values for each figure.
    rows : int
    first : ndarray
        The sorted points that each row starts with, or a row of them for each.

    Attributes
    ----------
    row, q, figures : ndarray
        In step along their last axis, by row and then by point. A *cell* lies between two points.
    """

    def __init__(
        self, figures_at: Callable[[Array, Array], Array], rows: int, first: Array
    ) -> None:
        self._figures_at = figures_at
        self.row = np.repeat(np.arange(rows), first.shape[-1])
        self.q = np.broadcast_to(first, (rows, first.shape[-1])).ravel()
        self.figures = figures_at(self.row, self.q)

    @property
    def starts(self) -> Array:
        """The place of each row's first point."""
        return np.flatnonzero(np.diff(self.row, prepend=-1))

    @property
    def is_cell(self) -> Array:
        """For each point but the last, whether the next is in the same row."""
        return np.diff(self.row) == 0

    def least(self, values: Array) -> Array:
        """Return the place of each row's least value."""
        return np.lexsort((values, self.row))[self.starts]

    def halve(self, cells: Array) -> bool:
        """Put a point in the middle of each marked cell, and say whether there were any."""
        middles = (self.q[:-1] + self.q[1:]) / 2
        has_room = (self.q[:-1] < middles) & (middles < self.q[1:])  # floats are coarse near 1
        before = np.flatnonzero(cells & self.is_cell & has_room)
        if not before.size:
            return False
        if len(self.q) + len(before) > MAX_POINTS:
            raise BudgetExceeded(f"a search of it needs over {MAX_POINTS:,} quantiles")
        row, q = self.row[before], middles[before]
        self.figures = np.insert(self.figures, before + 1, self._figures_at(row, q), axis=1)
        self.row, self.q = np.insert(self.row, before + 1, row), np.insert(self.q, before + 1, q)
        return True


def beside(points: Array) -> Array:
    """Mark the cells on both sides of the marked points."""
    return points[:-1] | points[1:]
