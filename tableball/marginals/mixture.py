"""Weighted mixtures of one SciPy family. A closed form is a mixture of one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tableball import memory
from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution

FEW = 24  # components, which are enough for a first guess at a quantile
SEARCH_WIDTH = 8  # a search for one quantile holds about 80 numbers, or ten arrays this wide
ENTROPY_POINTS = 53  # quantiles of each element that an entropy asks for at once


class Mixture(Distribution):
    """A mixture for each element, all with the same weights.

    Parameters
    ----------
    family : scipy.stats.rv_continuous
    arguments : sequence of ndarray
        The family's shapes, location and scale, with a row for each element and a column for each
        component.
    weights : ndarray
    """

    def __init__(self, family: Any, arguments: Sequence[Array], weights: Array) -> None:
        self.family, self.arguments, self.weights = family, arguments, weights / weights.sum()

    @property
    def nbytes(self) -> int:
        """The bytes that it holds."""
        return sum(argument.nbytes for argument in self.arguments)

    def _by_rows(self, query: Callable[[Array], Array], elements: Array) -> Array:
        """Answer a query that copies its elements' rows, a few rows at a time."""
        return memory.in_pieces(query, len(self.weights), elements)

    def _of(self, elements: Array, components: Any = slice(None)) -> list[Array]:
        rows = elements[:, None] if isinstance(components, np.ndarray) else elements
        return [argument[rows, components] for argument in self.arguments]

    def _average(self, function: Any, elements: Array, x: Array) -> Array:
        result, step = np.empty(len(x)), max(1, memory.cells_at_once() // (2 * len(self.weights)))
        with np.errstate(all="ignore"):
            for start in range(0, len(x), step):
                some = slice(start, start + step)
                result[some] = function(x[some, None], *self._of(elements[some])) @ self.weights
        return result

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        return self._by_rows(self._moments, elements)

    def _moments(self, elements: Array) -> Array:
        means, variances = self.family.stats(*self._of(elements))
        mean = means @ self.weights
        with np.errstate(invalid="ignore"):
            var = (variances + (means - mean[:, None]) ** 2) @ self.weights
        return np.stack([mean, np.where(np.isinf(mean), np.inf, var), np.zeros(len(mean))])

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return self._by_rows(self._support, elements)

    def _support(self, elements: Array) -> Array:
        low, high = self.family.support(*self._of(elements))
        return np.stack([low.min(axis=1), high.max(axis=1)])

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        result = np.minimum(self._average(self.family.cdf, elements, x), 1)
        if upper:  # SciPy's sf can be ten times slower, so it serves only the far tail
            result = 1 - result
            if (far := result < 1e-3).any():
                result[far] = self._average(self.family.sf, elements[far], x[far])
        return result

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self._average(self.family.pdf, elements, x)

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density."""
        if len(self.weights) > 1:
            return super().log_density(elements, x)
        return self.family.logpdf(x, *self._of(elements, 0))

    def _typical(self, count: int) -> Array:
        return np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count)

    def landmarks(self, elements: Array, count: int) -> Array:
        """Return, in rows, a quantile from each of several typical components."""
        shares = np.roll((np.arange(count) + 0.5) / count, count // 3)
        return self.family.ppf(shares, *self._of(elements, self._typical(count))).T

    def middle(self, elements: Array) -> Array:
        """Return points on each side of the bulk."""
        return np.sort(self.landmarks(elements, 4), axis=0)[[0, -1]]

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return memory.in_pieces(self._ppf, SEARCH_WIDTH, elements, q)

    def _ppf(self, elements: Array, q: Array) -> Array:
        if len(self.weights) > 1:
            return super().ppf(elements, q)
        return self.family.ppf(q, *self._of(elements, 0))

    def _invert(self, elements: Array, share: Array, upper: bool) -> Array:
        """Start from a few typical components, and take Newton's steps where they converge."""
        if len(self.weights) < 10 * FEW:
            return super()._invert(elements, share, upper)
        typical = self._typical(FEW)
        few = Mixture(self.family, self._of(elements, typical), np.ones(FEW))
        active = np.arange(len(share))
        x = few._invert(active, share, upper)
        last = np.zeros(len(share))
        for _ in range(6):
            at = elements[active], x[active]
            with np.errstate(all="ignore"):
                miss = self.tail(*at, upper) / share[active] - 1
                step = np.where(np.abs(miss) < 1e-12, 0, miss * share[active] / self.density(*at))
                x[active] += step if upper else -step
            # Where the steps shrink so fast, the one just taken leaves a miss below 1e-11.
            settled = (np.abs(miss) < 1e-7) & (np.abs(step) <= last / 100)
            active, last = active[~settled], np.abs(step[~settled])
            if not active.size:
                return x
        x[active] = super()._invert(elements[active], share[active], upper)
        return x

    def _has_atoms(self, elements: Array) -> Array:
        return (np.subtract(*self.family.support(*self._of(elements))) == 0).any(axis=1)

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        if len(self.weights) > 1:
            if self._by_rows(self._has_atoms, elements).any():
                raise NoExactSolution("it takes some exact values, so it has no entropy")
            return memory.in_pieces(super().entropy, ENTROPY_POINTS * SEARCH_WIDTH, elements)
        return self.family.entropy(*self._of(elements, 0))
