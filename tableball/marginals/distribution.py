"""The queries that every form of distribution answers, and forms built from other forms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import integrate, special
from scipy.optimize import elementwise

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array


class Distribution(ABC):
    """The marginal distributions of some elements.

    Each query takes a flat array of element numbers and, in step with it, a flat array of points.
    """

    discrete = False

    def accuracy(self, elements: Array) -> Array:
        """Return the estimated error of each element's probabilities."""
        return np.zeros(len(elements))

    @abstractmethod
    def moments(self, elements: Array) -> Array:
        """Return three rows: the means, the variances, and the estimated errors of the means."""

    @abstractmethod
    def support(self, elements: Array) -> Array:
        """Return two rows: bounds below and above."""

    @abstractmethod
    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return P(X > x) if `upper`, and otherwise P(X ≤ x)."""

    @abstractmethod
    def density(self, elements: Array, x: Array) -> Array:
        """Return the density or, if discrete, the probability."""

    def middle(self, elements: Array) -> Array:
        """Return two rows: points on each side of the bulk, to start a search from."""
        raise NotImplementedError

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles, for q strictly between 0 and 1."""
        result = np.empty(len(q))
        for upper in (False, True):  # each half from its own tail, where the digits are
            if (mine := (q > 0.5) == upper).any():
                result[mine] = self._invert(
                    elements[mine], 1 - q[mine] if upper else q[mine], upper
                )
        return result

    def _invert(self, elements: Array, share: Array, upper: bool) -> Array:
        def excess(x: Array, elements: Array, share: Array) -> Array:
            return self.tail(elements.astype(np.intp), x, upper) / share - 1

        left, right = self.middle(elements)
        right = np.maximum(right, left + 1e-12 * np.abs(left) + 1e-300)
        with np.errstate(all="ignore"):
            found = elementwise.bracket_root(excess, left, right, factor=4, args=(elements, share))
            roots = elementwise.find_root(
                excess, found.bracket, args=(elements, share), tolerances={"fatol": 1e-12}
            )
        return np.clip(roots.x, *self.support(elements))

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density, or NaN so far out in a tail that it cannot be trusted."""
        tail = np.minimum(self.tail(elements, x, False), self.tail(elements, x, True))
        with np.errstate(divide="ignore"):
            return np.where(tail < 1e-12, np.nan, np.log(self.density(elements, x)))

    def expected(self, function: Callable[[Array, Array], Array], elements: Array) -> Array:
        """Return the mean of a slowly growing function of an element and its value."""

        def at(scores: Array) -> Array:
            each, z = (x.ravel() for x in np.broadcast_arrays(elements, scores))
            with np.errstate(all="ignore"):
                values = function(each, self.ppf(each, special.ndtr(z)))
            if not np.isfinite(values[np.abs(z) < 5.5]).all():
                raise NoExactSolution("a density is not known where there is mass")
            weighted = np.where(np.isfinite(values), values, 0.0) * np.exp(-(z**2) / 2)
            return weighted.reshape(len(scores), -1) / np.sqrt(2 * np.pi)

        # The trapezoid rule needs one call, and settles unless the quantiles all but jump.
        evenly = at(np.linspace(-6.5, 6.5, 53)[:, None]) / 4
        if np.abs(evenly[::2].sum(axis=0) - evenly[1::2].sum(axis=0)).max() < 1e-7:
            return evenly.sum(axis=0)
        found = integrate.cubature(at, [-6.5], [6.5], atol=1e-6, max_subdivisions=100)
        if found.status != "converged":
            raise NoExactSolution("the integral of its log density does not converge")
        return np.asarray(found.estimate)

    def entropy(self, elements: Array) -> Array:
        """Return the entropies, in nats."""
        return -self.expected(lambda each, x: np.log(self.density(each, x)), elements)


class Assembled(Distribution):
    """Elements drawn from other laws, each of which is built only when it is asked for.

    Parameters
    ----------
    build : callable
        Returns the law with a given number.
    sources, places : ndarray
        For each element, the number of its law and its place in that law.
    discrete : bool
    """

    def __init__(
        self, build: Callable[[int], Distribution], sources: Array, places: Array, discrete: bool
    ) -> None:
        self._law, self._sources, self._places = cache(build), sources, places
        self.discrete = discrete

    def _ask(
        self, query: str, rows: tuple[int, ...], elements: Array, *points: Array, **options: Any
    ) -> Array:
        result, sources = np.empty((*rows, len(elements))), self._sources[elements]
        order = np.argsort(sources, kind="stable")
        for mine in np.split(order, np.flatnonzero(np.diff(sources[order])) + 1):
            if mine.size:
                answer = getattr(self._law(int(sources[mine[0]])), query)
                result[..., mine] = answer(
                    self._places[elements[mine]], *(x[mine] for x in points), **options
                )
        return result

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return self._ask("accuracy", (), elements)

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        return self._ask("moments", (3,), elements)

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return self._ask("support", (2,), elements)

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        return self._ask("tail", (), elements, x, upper=upper)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self._ask("density", (), elements, x)

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density."""
        return self._ask("log_density", (), elements, x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self._ask("ppf", (), elements, q)

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return self._ask("entropy", (), elements)


class WithoutMeans(Assembled):
    """A law, some of whose elements are known to have no mean."""

    def __init__(self, law: Distribution, lost: Array) -> None:
        places = np.arange(len(lost))
        super().__init__(lambda _: law, np.zeros_like(places), places, law.discrete)
        self._lost = lost

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        found = np.tile([[np.nan], [np.inf], [0.0]], len(elements))
        kept = ~self._lost[elements]
        found[:, kept] = super().moments(elements[kept])
        return found


def selected(law: Distribution, places: Array) -> Distribution:
    """Return some of a law's elements, renumbered."""
    return Assembled(lambda _: law, np.zeros(places.size, np.intp), places.ravel(), law.discrete)


def one_by_one(build: Callable[[int], Distribution], size: int, discrete: bool) -> Distribution:
    """Return a law whose elements each have a law of their own."""
    return Assembled(build, np.arange(size), np.zeros(size, np.intp), discrete)
