"""The marginal posterior of one variable, with SciPy's method names."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from arviz_base import rcParams
from numpy.typing import ArrayLike

from tableball.errors import NoExactSolution, NotConverged, reworded
from tableball.expr.kernels import Array
from tableball.expr.layout import gather, positions
from tableball.expr.nodes import Expr
from tableball.expr.ranges import Range
from tableball.marginals.by_element import ByElement
from tableball.marginals.distribution import Distribution
from tableball.marginals.quantile_scan import ELEMENTS_AT_ONCE
from tableball.marginals.summary import as_html, marginal_html

LABELS_SHOWN = 20  # in a message, past which their list is cut short


class refusing(AbstractContextManager[None]):
    """Say which variable a refusal concerns, and what to use instead."""

    def __init__(self, name: str, route: str) -> None:
        self._name, self._route = name, route

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        if isinstance(failure, NoExactSolution):
            what = "exact marginal" if self._route == "exact" else "marginal"
            raise reworded(
                failure,
                f"no {what} for {self._name}: {failure}. Use Posterior.expect or Posterior.sample",
            ) from None


def signed_mean(mean: Array, var: Array, bounds: Range) -> Array:
    """Make a mean that does not exist infinite, where only one tail can be to blame."""
    return np.where(np.isnan(mean) & np.isinf(var), missing_mean(bounds), mean)


def missing_mean(bounds: Range) -> float:
    """Return what stands for a mean that does not exist: NaN, unless one tail is bounded."""
    if bounds.low > -np.inf:
        return np.inf
    return -np.inf if bounds.high < np.inf else np.nan


def _pieces(places: Array) -> list[Array]:
    """Cut some places into pieces that are small enough to search together."""
    return [places[i : i + ELEMENTS_AT_ONCE] for i in range(0, len(places), ELEMENTS_AT_ONCE)]


class Origin(NamedTuple):
    """What a marginal is of, and how its posterior would show that in a notebook."""

    expr: Expr
    html: Callable[["Marginal", Expr], str]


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
        origin: Origin | None = None,
    ) -> None:
        self._origin = origin
        self.name, self.labels, self.discrete = name, labels, distribution.discrete
        self.coords, self.dims = dict(coords), tuple(coords)
        self.shape = tuple(len(values) for values in coords.values())
        self.distribution, self.bounds, self.route = distribution, bounds, route

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_origin": None}  # so that it is pickled without its whole posterior

    def __repr__(self) -> str:
        kind = "discrete" if self.discrete else "continuous"
        return f"<Marginal {self.name}: {kind}, shape {self.shape}>"

    def _repr_html_(self) -> str:
        details = f", shape {self.shape}" if self.shape else ""
        origin = self._origin
        body = marginal_html(self) if origin is None else origin.html(self, origin.expr)
        if self.route == "exact":
            return as_html(f"Exact marginal of {self.name}", details, body)
        return as_html(f"Marginal of {self.name}, by importance sampling", details, body)

    def sel(self, **labels: Any) -> "Marginal":
        """Return the marginal of some elements, chosen by their coords as in xarray.

        Parameters
        ----------
        **labels
            For each dim, a label, a list or a slice of them. One label drops its dim.
        """
        places = xr.DataArray(positions(self.shape), self.coords, self.dims)
        for dim, wanted in labels.items():
            if dim not in self.dims:
                raise KeyError(f"{self.name} has no dim {dim!r}; its dims are {self.dims}")
            try:
                places = places.sel({dim: list(wanted) if isinstance(wanted, tuple) else wanted})
            except (KeyError, ValueError, TypeError):
                known = np.array2string(self.coords[dim], separator=", ", threshold=LABELS_SHOWN)
                raise KeyError(f"{wanted!r} is not among the labels of {dim}: {known}") from None
        dropped = [str(places[dim].item()) for dim in self.dims if dim not in places.dims]
        return Marginal(
            f"{self.name}[{', '.join(dropped)}]" if dropped else self.name,
            ByElement.selecting(self.distribution, places.values),
            self.bounds,
            {str(dim): places[dim].values for dim in places.dims},
            self.labels,
            self.route,
            self._origin and self._origin._replace(expr=gather(self._origin.expr, places.values)),
        )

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
        if len(asked := points[known]):
            with refusing(self.name, self.route):
                result[known] = query(elements[known], asked)
        return result[()]

    @cached_property
    def _moments(self) -> Array:
        return self._each(self.distribution.moments)

    def mean_and_var(self) -> tuple[Array, Array]:
        """Return `mean` and `var`, but with NaN for any variance that `var` would refuse."""
        mean, var, _ = self._moments
        mean = signed_mean(mean, var, self.bounds)
        return mean[()], np.where(np.isnan(mean), np.nan, var)[()]

    def mean(self) -> Array:
        """Return the mean, which is inf or NaN if it does not exist."""
        return self.mean_and_var()[0]

    def var(self) -> Array:
        """Return the variance, which is inf or NaN if it does not exist."""
        mean, var = self.mean_and_var()
        if (np.isfinite(mean) & np.isnan(var)).any():
            with refusing(self.name, self.route):
                raise NotConverged("its variance lies too far out in its tails to be found")
        return var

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
        prob = self._probability_of_each(confidence)
        low, high = self.ppf([(1 - prob) / 2, (1 + prob) / 2])
        return low, high

    def hdi(self, prob: ArrayLike | None = None) -> tuple[Array, Array]:
        """Return the ends of the shortest interval that holds this probability.

        With one mode, that is the region of highest density. With several, it is still one
        interval, as for `az.hdi`. For a discrete variable, it holds at least `prob`.

        Parameters
        ----------
        prob : float or array_like, optional
            By default, ArviZ's ``rcParams["stats.ci_prob"]``.
        """
        prob = self._probability_of_each(rcParams["stats.ci_prob"] if prob is None else prob)
        if not (prob > 0).all():
            raise ValueError("an hdi needs a probability above 0. For the highest point, use mode")
        elements, probs = np.broadcast_to(positions(self.shape), prob.shape).ravel(), prob.ravel()
        ends, is_whole = np.empty((2, prob.size)), probs == 1
        with refusing(self.name, self.route):
            for some in _pieces(np.flatnonzero(is_whole)):
                ends[:, some] = self.distribution.support(elements[some])
            for some in _pieces(np.flatnonzero(~is_whole)):
                ends[:, some] = self.distribution.shortest(elements[some], probs[some])
        low, high = ends.reshape(2, *prob.shape)
        return low, high

    def mode(self) -> Array:
        """Return the point of highest density, or the most probable value.

        It may be a bound. Of values that are equally probable, it is the least. A density with no
        one highest point, such as a flat one, raises `NoExactSolution`.
        """

        def modes(elements: Array) -> Array:
            return np.concatenate([[], *map(self.distribution.mode, _pieces(elements))])

        return self._each(modes)[()]

    def _probability_of_each(self, prob: ArrayLike) -> Array:
        """Check an interval's probability, and broadcast it against the variable's shape."""
        prob = np.asarray(prob, dtype=float)
        if ((prob < 0) | (prob > 1)).any():
            raise ValueError(f"an interval's probability lies between 0 and 1, not at {prob}")
        return np.broadcast_to(prob, np.broadcast_shapes(prob.shape, self.shape))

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
