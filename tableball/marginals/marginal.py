"""The marginal posterior of one variable, with SciPy's method names."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from tableball.errors import NoExactSolution, NotConverged, reworded
from tableball.expr.kernels import Array
from tableball.expr.layout import positions
from tableball.expr.ranges import Range
from tableball.marginals.distribution import Distribution
from tableball.marginals.summary import as_html


@contextmanager
def refusing(name: str, route: str) -> Iterator[None]:
    """Say which variable a refusal concerns, and what to use instead."""
    try:
        yield
    except NoExactSolution as refusal:
        what = "exact marginal" if route == "exact" else "marginal"
        raise reworded(
            refusal,
            f"no {what} for {name}: {refusal}. Use Posterior.expect or Posterior.sample",
        ) from None


def signed_mean(mean: Array, var: Array, bounds: Range) -> Array:
    """Make a mean that does not exist infinite, where only one tail can be to blame."""
    return np.where(np.isnan(mean) & np.isinf(var), missing_mean(bounds), mean)


def missing_mean(bounds: Range) -> float:
    """Return what stands for a mean that does not exist: NaN, unless one tail is bounded."""
    if bounds.low > -np.inf:
        return np.inf
    return -np.inf if bounds.high < np.inf else np.nan


class Marginal:
    """The marginal posterior of each element of a variable.

    Arguments broadcast against the variable's shape, as they do for a frozen SciPy distribution.
    A query raises `NoExactSolution` if it cannot be answered to the stated accuracy.

    Attributes
    ----------
    name : str
    shape : tuple of int
    dims : tuple of str
    coords : dict
        The labels along each of `dims`.
    labels : tuple or None
        The names of a Categorical's states.
    discrete : bool
    route : {"exact", "importance"}
        The second if it rests on any variable that was found by importance sampling.
    distribution, bounds
        The solver's result and the variable's range. Their types may change between releases.
    """

    def __init__(
        self,
        name: str,
        distribution: Distribution,
        bounds: Range,
        coords: Mapping[str, Array],
        labels: tuple[object, ...] | None = None,
        route: str = "exact",
    ) -> None:
        self.name, self.labels, self.discrete = name, labels, distribution.discrete
        self.coords, self.dims = dict(coords), tuple(coords)
        self.shape = tuple(len(values) for values in coords.values())
        self.distribution, self.bounds, self.route = distribution, bounds, route

    def __repr__(self) -> str:
        kind = "discrete" if self.discrete else "continuous"
        return f"<Marginal {self.name}: {kind}, shape {self.shape}>"

    def _repr_html_(self) -> str:
        details = f", shape {self.shape}" if self.shape else ""
        if self.route == "exact":
            return as_html(f"Exact marginal of {self.name}", details, [self])
        return as_html(f"Marginal of {self.name}, by importance sampling", details, [self])

    def _each(self, query: Callable[[Array], Array]) -> Array:
        """Ask about every element, and give the answer the variable's shape."""
        with refusing(self.name, self.route):
            result = query(np.arange(prod(self.shape)))
        return result.reshape(result.shape[:-1] + self.shape)

    def _at(self, query: Callable[[Array, Array], Array], x: ArrayLike) -> Array:
        """Ask at points that broadcast against the variable's shape."""
        points = np.asarray(x, dtype=float)
        if self.shape:
            elements, points = np.broadcast_arrays(positions(self.shape), points)
        else:
            elements = np.zeros(points.shape, np.intp)
        result, known = points.copy(), ~np.isnan(points)  # NaN stays NaN
        if known.any():
            with refusing(self.name, self.route):
                result[known] = query(elements[known], points[known])
        return result[()]

    @cached_property
    def _moments(self) -> Array:
        return self._each(self.distribution.moments)

    def mean(self) -> Array:
        """Return the mean, which is inf or NaN if it does not exist."""
        mean, var, _ = self._moments
        return signed_mean(mean, var, self.bounds)[()]

    def var(self) -> Array:
        """Return the variance, which is inf or NaN if it does not exist."""
        mean, var, _ = self._moments
        if (np.isfinite(mean) & np.isnan(var)).any():
            with refusing(self.name, self.route):
                raise NotConverged("its variance lies too far out in its tails to be found")
        return np.where(np.isnan(self.mean()), np.nan, var)[()]

    def std(self) -> Array:
        """Return the standard deviation."""
        return np.sqrt(self.var())

    def support(self) -> tuple[Array, Array]:
        """Return bounds outside which there is no mass."""
        low, high = self._each(self.distribution.support)
        return low, high

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X ≤ x)."""
        return self._at(lambda elements, x: self.distribution.tail(elements, x, False), x)

    def sf(self, x: ArrayLike) -> Array:
        """Return P(X > x)."""
        return self._at(lambda elements, x: self.distribution.tail(elements, x, True), x)

    def between(self, lo: ArrayLike, hi: ArrayLike) -> Array:
        """Return P(lo ≤ X ≤ hi), ends included."""
        before = np.nextafter(np.asarray(lo, dtype=float), -np.inf)
        below = np.where(before == -np.inf, 0.0, self.cdf(before))
        # Take the difference in the nearer tail, where a small probability keeps its digits.
        mass = np.where(below < 1 / 2, self.cdf(hi) - below, self.sf(before) - self.sf(hi))
        return np.maximum(mass, 0)[()]

    def ppf(self, q: ArrayLike) -> Array:
        """Return the least x at which `cdf` reaches q, or NaN if q is not a probability."""
        q = np.asarray(q, dtype=float)
        inside = self._at(self._quantiles, np.where((q > 0) & (q < 1), q, np.nan))
        if not ((q == 0) | (q == 1)).any():
            return inside
        return np.select([q == 0, q == 1], self.support(), inside)[()]

    def _quantiles(self, elements: Array, q: Array) -> Array:
        x = self.distribution.ppf(elements, q)
        if np.isnan(x).any():
            raise NotConverged("a quantile could not be found within the range of floating point")
        return x

    def median(self) -> Array:
        """Return the median."""
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike) -> tuple[Array, Array]:
        """Return the ends of the equal-tailed interval that holds this probability."""
        confidence = np.asarray(confidence, dtype=float)
        if ((confidence < 0) | (confidence > 1)).any():
            raise ValueError(f"an interval's probability lies between 0 and 1, not at {confidence}")
        ends = np.broadcast_to(confidence, np.broadcast_shapes(confidence.shape, self.shape))
        low, high = self.ppf([(1 - ends) / 2, (1 + ends) / 2])
        return low, high

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density of a continuous variable."""
        if self.discrete:
            raise TypeError(f"{self.name} is discrete: use pmf")
        return self._at(self.distribution.density, x)

    def pmf(self, k: ArrayLike) -> Array:
        """Return the probability of each value of a discrete variable, or of each label."""
        if not self.discrete:
            raise TypeError(f"{self.name} is continuous: use pdf")
        if np.asarray(k).dtype.kind in "UO":
            if unknown := set(np.ravel(k).tolist()).difference(self.labels or ()):
                raise KeyError(
                    f"{self.name} has no state {unknown.pop()!r}; its labels are {self.labels}"
                )
            k = np.vectorize((self.labels or ()).index)(k)
        return self._at(self.distribution.density, k)

    def entropy(self) -> Array:
        """Return the entropy in nats: differential for a continuous variable."""
        return self._each(self.distribution.entropy)[()]
