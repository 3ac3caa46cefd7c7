"""A distribution whose elements come from other distributions, each built when first needed."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Self

import numpy as np

from tableball import allowance
from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution
from tableball.marginals.mode import onto_bounds

_BY_DENSITY = ("density", "log_density", "entropy", "mode")


class ByElement(Distribution):
    """Sends each query on to the distribution that holds the element.

    Parameters
    ----------
    build : callable
        Returns the distribution with a given number. It is called at most once for each.
    numbers, places : ndarray
        For each element, the number of its distribution and its place in that one.
    discrete : bool
    moments, support : callable, optional
        These take element numbers and answer those two queries, with no distribution built.
    """

    def __init__(
        self,
        build: Callable[[int], Distribution],
        numbers: Array,
        places: Array,
        discrete: bool,
        moments: Callable[[Array], Array] | None = None,
        support: Callable[[Array], Array] | None = None,
    ) -> None:
        self._built, self._numbers, self._places = cache(build), numbers, places
        self.discrete, self._moments, self._support = discrete, moments, support

    @classmethod
    def selecting(cls, distribution: Distribution, places: Array) -> Self:
        """Return some of a distribution's elements, renumbered."""
        numbers = np.zeros(places.size, np.intp)
        return cls(lambda _: distribution, numbers, places.ravel(), distribution.discrete)

    @classmethod
    def of_scalars(
        cls, build: Callable[[int], Distribution], size: int, discrete: bool, **direct: Any
    ) -> Self:
        """Return elements that each have a distribution of their own."""
        return cls(build, np.arange(size), np.zeros(size, np.intp), discrete, **direct)

    @classmethod
    def deferred(cls, build: Callable[[], Distribution], size: int, **direct: Any) -> Self:
        """Return one continuous distribution, which is not built until a query needs it."""
        return cls(lambda _: build(), np.zeros(size, np.intp), np.arange(size), False, **direct)

    def _groups(self, elements: Array) -> Iterator[tuple[Distribution, Array]]:
        """Yield each distribution that is needed, and the positions in the query that it has."""
        numbers = self._numbers[elements]
        order = np.argsort(numbers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        for positions in allowance.paced(groups):
            if positions.size:
                yield self._built(int(numbers[positions[0]])), positions

    def _ask(
        self,
        query: str,
        elements: Array,
        *points: Array,
        rows: tuple[int, ...] = (),
        **options: Any,
    ) -> Array:
        result = np.empty((*rows, len(elements)))
        for distribution, positions in self._groups(elements):
            if query in _BY_DENSITY and distribution.discrete != self.discrete:
                raise NoExactSolution("some of its elements are discrete, and so have no density")
            places, own = self._places[elements[positions]], [x[positions] for x in points]
            result[..., positions] = getattr(distribution, query)(places, *own, **options)
        return result

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return self._ask("accuracy", elements)

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        if self._moments is not None:
            return self._moments(elements)
        return self._ask("moments", elements, rows=(3,))

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        if self._support is not None:
            return self._support(elements)
        return self._ask("support", elements, rows=(2,))

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side, which is exactly 0 or 1 past a known bound."""
        probability = self._ask("tail", elements, x, upper=upper)
        if self._support is None:
            return probability
        low, high = self._support(elements)
        probability[x < low] = 1.0 if upper else 0.0
        probability[x >= high] = 0.0 if upper else 1.0
        return np.clip(probability, 0, 1)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self._ask("density", elements, x)

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density."""
        return self._ask("log_density", elements, x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self._ask("ppf", elements, q)

    def mode(self, elements: Array) -> Array:
        """Return the modes."""
        return self._bounded(elements, self._ask("mode", elements))

    def shortest(self, elements: Array, prob: Array) -> Array:
        """Return the ends of the shortest intervals."""
        return self._bounded(elements, self._ask("shortest", elements, prob, rows=(2,)))

    def _bounded(self, elements: Array, x: Array) -> Array:
        """Put a point on a bound that is known only here, if nothing but a far tail is between."""
        if self._support is None or self.discrete:
            return x
        low, high = (np.broadcast_to(bound, x.shape).ravel() for bound in self._support(elements))
        each = np.broadcast_to(elements, x.shape).ravel()
        return onto_bounds(self.ppf, each, x.ravel(), np.stack([low, high])).reshape(x.shape)

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return self._ask("entropy", elements)
