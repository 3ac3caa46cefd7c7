"""Distributions on finitely many values, held as sorted tables."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from tableball import memory
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution
from tableball.marginals.mode import TIE, check_no_dip
from tableball.quantiles import count_below

SORTING_COPIES = 10  # of an array of values, to sort them and add up the probabilities of ties
TOTALLING_COPIES = 4  # of the probabilities, beside the values, to make their running totals
ROW_COPIES = 5  # of one row, to find its moments
MAX_EDGE_SHARE = 1e-9  # of a variance, that may come from next to where a count was cut off
NEGLIGIBLE_VARIANCE = 1e-20  # which is what rounding leaves in that of a constant
MODE_ERRORS = 5  # times the error and the root of a probability: 2.5 standard errors of a share
TOTAL_ROUNDING = 1e-14  # by which a running total may fall short of a probability that it equals


class Atoms(NamedTuple):
    """For each element, a row of increasing values and a row of their probabilities.

    Attributes
    ----------
    values, probabilities : ndarray
    error : float
        Of a probability.
    open_ends : tuple of bool
        Whether values may go on below, and above, those listed.
    edge_probability : float
        If an unbounded count was cut off, the largest probability near the cut.
    has_no_mean : ndarray, optional
        Marks the elements that are infinite in a state that is possible, but too rare to be listed.
    """

    values: Array
    probabilities: Array
    error: float = 0.0
    open_ends: tuple[bool, ...] = (False, False)
    edge_probability: float = 0.0
    has_no_mean: Array | None = None

    @classmethod
    def normalised(cls, values: Array, weights: Array, error: float = 0.0) -> Self:
        """Return the atoms for increasing values, one row of which may serve every element."""
        if values.shape != weights.shape:
            values = np.broadcast_to(values, weights.shape)
        return cls(values, weights / np.add.reduce(weights, 1, keepdims=True), error)

    @property
    def nbytes(self) -> int:
        """The bytes that it holds, at most."""
        return 2 * self.probabilities.nbytes


class Discrete(Distribution):
    """A distribution on finitely many values.

    Parameters
    ----------
    atoms : Atoms or callable
        Given a function that finds them, they may be dropped when memory is short.
    """

    discrete = True

    def __init__(self, atoms: Atoms | Callable[[], Atoms]) -> None:
        if callable(atoms):
            self._find_atoms = atoms
        else:
            vars(self)["atoms"] = atoms

    def __reduce__(self) -> tuple[Any, ...]:
        return Discrete, (self.atoms,)  # which can be pickled, as the means to find them cannot

    @memory.kept
    def atoms(self) -> Atoms:
        """Return the values and their probabilities."""
        return self._find_atoms()

    @memory.kept
    def _mass_below(self) -> Array:
        return _running_totals(self.atoms.probabilities)

    @memory.kept
    def _mass_above(self) -> Array:
        return _running_totals(self.atoms.probabilities[:, ::-1])[:, ::-1]

    def _by_rows(self, query: Callable[[Atoms, Array], Array], elements: Array) -> Array:
        """Answer a query that copies its elements' rows, a few rows at a time."""
        atoms = self.atoms
        length = atoms.values.shape[1]
        with memory.reserve(2 * atoms.values.size + ROW_COPIES * length, "a discrete marginal"):
            return memory.in_pieces(lambda some: query(atoms, some), length, elements)

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return np.full(len(elements), self.atoms.error)

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        has_no_mean = self.atoms.has_no_mean
        if has_no_mean is None:
            return self._by_rows(_moments, elements)
        found = np.tile([[np.nan], [np.inf], [0.0]], len(elements))
        has_mean = ~has_no_mean[elements]
        found[:, has_mean] = self._by_rows(_moments, elements[has_mean])
        return found

    def support(self, elements: Array) -> Array:
        """Return the least and greatest values."""
        atoms = self.atoms
        ends = atoms.values[elements[:, None], [0, -1]]
        return np.where(atoms.open_ends, [-np.inf, np.inf], ends).T

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        values = self.atoms.values
        count = count_below(values, elements, np.nextafter(x, np.inf))
        count[x == np.inf] = values.shape[1]
        return (self._mass_above if upper else self._mass_below)[elements, count]

    def density(self, elements: Array, x: Array) -> Array:
        """Return the probability of each value."""
        values, probabilities, *_ = self.atoms
        column = count_below(values[:, :-1], elements, x)
        return probabilities[elements, column] * (values[elements, column] == x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return the least value at which the cdf reaches q."""
        column = count_below(self._mass_below[:, 1:-1], elements, q * (1 - TOTAL_ROUNDING))
        return self.atoms.values[elements, column]

    def mode(self, elements: Array) -> Array:
        """Return the most probable values: of several that tie, the least."""
        return self._by_rows(_modes, elements)

    def shortest(self, elements: Array, prob: Array) -> Array:
        """Return the shortest intervals that hold at least so much: of several, the fullest."""
        return np.transpose([*map(self._shortest, elements, prob)])

    def _shortest(self, element: int, prob: float) -> Array:
        values, below = self.atoms.values[element], self._mass_below[element]
        ends = np.searchsorted(below, below[:-1] + prob - TOTAL_ROUNDING)
        ends = np.maximum(ends, np.arange(len(values)) + 1)
        ends[0] = min(ends[0], len(values))  # the whole holds everything, whatever rounding says
        first = np.flatnonzero(ends <= len(values))
        last = ends[first] - 1
        best = np.lexsort((below[first] - below[last + 1], values[last] - values[first]))[0]
        return values[[first[best], last[best]]]

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return self._by_rows(_entropies, elements)


def _running_totals(probabilities: Array) -> Array:
    with memory.reserve(TOTALLING_COPIES * probabilities.size, "a distribution function"):
        totals = np.cumulative_sum(probabilities, axis=1, include_initial=True)
    return np.minimum(totals, 1.0, out=totals)


def _modes(atoms: Atoms, elements: Array) -> Array:
    probabilities = atoms.probabilities[elements]
    if atoms.error:  # which must not be what decides between two peaks
        for row in probabilities:
            doubt = MODE_ERRORS * atoms.error * np.sqrt(row)
            check_no_dip(row - doubt, row + doubt)
    is_top = probabilities >= (1 - TIE) * probabilities.max(axis=1, keepdims=True)
    return atoms.values[elements, is_top.argmax(axis=1)]


def _entropies(atoms: Atoms, elements: Array) -> Array:
    return special.entr(atoms.probabilities[elements]).sum(axis=1)


def _moments(atoms: Atoms, elements: Array) -> Array:
    values, probabilities = atoms.values[elements], atoms.probabilities[elements]
    # Distances from the mode keep their digits, and a constant comes out exactly.
    mode = values[np.arange(len(values)), probabilities.argmax(axis=1)]
    with np.errstate(invalid="ignore"):
        mean = mode + np.vecdot(values - mode[:, None], probabilities)
        squares = (values - mean[:, None]) ** 2 * probabilities
    var = squares.sum(axis=1)
    if atoms.edge_probability:
        _check_count_tail(var, squares.sum(axis=1, where=probabilities <= atoms.edge_probability))
    # An error in a probability moves a mean by a step between values, even if there is no spread.
    scale = np.maximum(np.sqrt(var), np.minimum(np.ptp(values, axis=1), 1))
    return np.stack([mean, var, atoms.error * scale])


def _check_count_tail(var: Array, from_edges: Array) -> None:
    """Refuse moments to which values as rare as those at a count's cut-off still add.

    This guarantees that a variance has died out inside the window of values that were summed. It
    says nothing of a function that starts to grow only beyond the window.
    """
    if not (from_edges <= MAX_EDGE_SHARE * var + NEGLIGIBLE_VARIANCE).all():
        raise NotConverged("its moments depend on the far tail of an unbounded count")


def merge_ties(values: Array, weights: Array) -> tuple[Array, Array]:
    """Sort each row of values, and add up the weights of those that are equal.

    A row with fewer distinct values than another is filled out with its last, at no weight.
    """
    with memory.reserve(SORTING_COPIES * weights.size, f"sorting {weights.size:,} values"):
        values = np.broadcast_to(values, weights.shape)
        mode = np.take_along_axis(values, weights.argmax(axis=1)[:, None], axis=1)
        values = np.where(weights > 0, values, mode)  # an impossible state may have no value
        order = np.argsort(values, axis=1)
        values, weights = (np.take_along_axis(x, order, axis=1) for x in (values, weights))
        is_new = np.c_[np.zeros(len(values), bool), values[:, 1:] != values[:, :-1]]
        rows, columns = np.arange(len(values))[:, None], np.cumsum(is_new, axis=1)
        distinct = np.repeat(values[:, -1:], columns.max() + 1, axis=1)
        totals = np.zeros(distinct.shape)
        distinct[rows, columns] = values
        np.add.at(totals, (rows, columns), weights)
    return distinct, totals
