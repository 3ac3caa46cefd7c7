"""Distributions on finitely many values."""

from collections.abc import Callable

import numpy as np
from scipy import special

from tableball import memory
from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution

SORTING_COPIES = 10  # of an array of values, to sort them and add up the chances of equal ones
ROW_COPIES = 5  # of one row, to find its moments


class Atoms(Distribution):
    """For each element, a row of increasing values and a row of their probabilities.

    Attributes
    ----------
    faint : float
        If values were cut off, the probability of those nearest the cut.
    open_ends : tuple of bool
        Whether values may go on below, and above, those listed.
    """

    discrete = True
    faint = 0.0
    open_ends = (False, False)

    def __init__(self, values: Array, chances: Array, error: float = 0.0) -> None:
        self.chances = chances / chances.sum(axis=1, keepdims=True)
        whole = values.shape == chances.shape
        self.values, self.error = values if whole else np.broadcast_to(values, chances.shape), error

    @classmethod
    def certain(cls, values: Array) -> "Atoms":
        """Return elements that each have one value."""
        return cls(values.reshape(-1, 1), np.ones((values.size, 1)))

    @classmethod
    def collected(cls, values: Array, chances: Array, error: float = 0.0) -> "Atoms":
        """Return the law for rows of values in any order, and perhaps repeated."""
        return cls(*merged(values, chances), error)

    @property
    def nbytes(self) -> int:
        """The bytes that it holds, at most, beside its running totals."""
        return 2 * self.chances.nbytes

    def _running(self, chances: Array) -> Array:
        with memory.reserve(4 * chances.size, "a distribution function"):
            totals = np.cumulative_sum(chances, axis=1, include_initial=True)
        return np.minimum(totals, 1.0, out=totals)

    @memory.kept
    def _below(self) -> Array:
        return self._running(self.chances)

    @memory.kept
    def _above(self) -> Array:
        return self._running(self.chances[:, ::-1])[:, ::-1]

    def _by_rows(self, query: Callable[[Array], Array], elements: Array) -> Array:
        """Answer a query that copies its elements' rows, a few rows at a time."""
        length = self.chances.shape[1]
        with memory.reserve(2 * self.chances.size + ROW_COPIES * length, "a discrete marginal"):
            return memory.in_pieces(query, length, elements)

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        return self._by_rows(self._moments, elements)

    def _moments(self, elements: Array) -> Array:
        values, chances = self.values[elements], self.chances[elements]
        origin = values[np.arange(len(values)), chances.argmax(axis=1)]
        with np.errstate(invalid="ignore"):
            mean = origin + np.vecdot(values - origin[:, None], chances)
            squares = (values - mean[:, None]) ** 2 * chances
        var = squares.sum(axis=1)
        if self.faint:
            far = squares.sum(axis=1, where=chances <= self.faint)
            if not (far <= 1e-9 * var + 1e-20).all():
                raise NoExactSolution("its moments depend on the far tail of an unbounded count")
        scale = np.maximum(np.sqrt(var), np.minimum(np.ptp(values, axis=1), 1))
        return np.stack([mean, var, self.error * scale])

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return np.full(len(elements), self.error)

    def support(self, elements: Array) -> Array:
        """Return the least and greatest values."""
        ends = self.values[elements[:, None], [0, -1]]
        return np.where(self.open_ends, [-np.inf, np.inf], ends).T

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        count = _count_below(self.values, elements, np.nextafter(x, np.inf))
        count[x == np.inf] = self.values.shape[1]
        return (self._above if upper else self._below)[elements, count]

    def density(self, elements: Array, x: Array) -> Array:
        """Return the probability of each value."""
        place = (
            elements,
            np.minimum(_count_below(self.values, elements, x), self.values.shape[1] - 1),
        )
        return np.where(self.values[place] == x, self.chances[place], 0.0)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return the least value at which the distribution function reaches q."""
        return self.values[elements, _count_below(self._below[:, 1:-1], elements, q * (1 - 1e-14))]

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return self._by_rows(lambda some: special.entr(self.chances[some]).sum(axis=1), elements)


def merged(values: Array, chances: Array) -> tuple[Array, Array]:
    """Sort each row of values, and add up the chances of those that are equal."""
    with memory.reserve(SORTING_COPIES * chances.size, f"sorting {chances.size:,} values"):
        values = np.broadcast_to(values, chances.shape)
        likeliest = np.take_along_axis(values, chances.argmax(axis=1)[:, None], axis=1)
        values = np.where(chances > 0, values, likeliest)  # an impossible state may have no value
        order = np.argsort(values, axis=1)
        values, chances = (np.take_along_axis(x, order, axis=1) for x in (values, chances))
        fresh = np.c_[np.zeros(len(values), bool), values[:, 1:] != values[:, :-1]]
        places = np.arange(len(values))[:, None], np.cumsum(fresh, axis=1)
        distinct = np.repeat(values[:, -1:], places[1].max() + 1, axis=1)
        totals = np.zeros(distinct.shape)
        distinct[places] = values
        np.add.at(totals, places, chances)
    return distinct, totals


def _count_below(table: Array, rows: Array, x: Array) -> Array:
    """Search each point in its own sorted row."""
    if len(table) == 1:
        return np.searchsorted(table[0], x)
    low, high = np.zeros(len(x), np.intp), np.full(len(x), table.shape[1])
    for _ in range(table.shape[1].bit_length()):
        middle = (low + high) // 2
        beyond = (low < high) & (table[rows, np.minimum(middle, table.shape[1] - 1)] < x)
        low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)
    return low
