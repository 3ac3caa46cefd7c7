"""Distributions on finitely many values."""

from functools import cached_property

import numpy as np
from scipy import special

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.laws.law import Law


class Atoms(Law):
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
        values = np.broadcast_to(values, chances.shape)
        likeliest = np.take_along_axis(values, chances.argmax(axis=1)[:, None], axis=1)
        values = np.where(chances > 0, values, likeliest)  # an impossible state may have no value
        order = np.argsort(values, axis=1)
        values, chances = (np.take_along_axis(x, order, axis=1) for x in (values, chances))
        fresh = np.c_[np.zeros(len(values), bool), values[:, 1:] != values[:, :-1]]
        places = np.arange(len(values))[:, None], np.cumsum(fresh, axis=1)
        distinct = np.repeat(values[:, -1:], places[1].max() + 1, axis=1)
        merged = np.zeros(distinct.shape)
        distinct[places] = values
        np.add.at(merged, places, chances)
        return cls(distinct, merged, error)

    @cached_property
    def _below(self) -> Array:
        return _running(self.chances)

    @cached_property
    def _above(self) -> Array:
        return _running(self.chances[:, ::-1])[:, ::-1]

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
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
        return np.where(self.open_ends, [-np.inf, np.inf], self.values[elements][:, [0, -1]]).T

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
        return special.entr(self.chances[elements]).sum(axis=1)


def _running(chances: Array) -> Array:
    return np.minimum(np.cumulative_sum(chances, axis=1, include_initial=True), 1.0)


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
