"""Finite mixtures of one SciPy family. A closed form is a mixture with one component."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tableball import effort, memory
from tableball.blocks.gaussian.normal import NORMAL
from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.marginals.distribution import SCORES, Distribution
from tableball.quantiles import solve_quantiles

SEARCH_WIDTH = 8  # a search for one quantile holds about 80 numbers, or ten arrays this wide
FAR_TAIL = 1e-3  # below which one minus the cdf has too few digits. SciPy's sf can be far slower
BRACKET_COMPONENTS = 6  # whose own quantiles give the first bracket for the mixture's
BRACKET_MARGIN = 0.01  # in log odds, so that the bracket has some width where those agree
MAX_BRACKET_LOG_ODDS = 30.0  # beyond which a probability would round to one
LEAST_BRACKET = 1e-12  # as a share of its ends, for components that are atoms

# The operations for one value of a cdf. Most other families need a continued fraction.
NORMAL_COST, OTHER_COST = 12, 150
AVERAGE_STEPS = 15  # in Python, for each call
CDFS_FOR_AN_INTERVAL = 30  # for each element, to check the mixture and then to find the two ends


def _cost_of_cdf(family: Any) -> int:
    return NORMAL_COST if family is NORMAL else OTHER_COST


def cost_of_quantiles(family: Any, components: int) -> float:
    """Forecast the operations to find an interval for elements with so many components in all."""
    return CDFS_FOR_AN_INTERVAL * _cost_of_cdf(family) * components


class Components(NamedTuple):
    """The components of a mixture for each element.

    Attributes
    ----------
    family
        With the methods of a SciPy distribution that is not frozen.
    arguments : sequence of ndarray
        The family's shapes, location and scale, each by element and component.
    weights : ndarray
        They add up to one. There is one row for all the elements, or a row for each.
    error : float
        Of a probability, if the mixture stands in for an integral.
    """

    family: Any
    arguments: Sequence[Array]
    weights: Array
    error: float = 0.0

    @property
    def nbytes(self) -> int:
        """The bytes that it holds."""
        arrays = [*self.arguments, self.weights]
        return sum(array.nbytes for array in arrays) + getattr(self.family, "nbytes", 0)

    @property
    def size(self) -> int:
        """How many components each element has."""
        return self.weights.shape[-1]

    def average(self, elements: Array, values: Array) -> Array:
        """Return the mean of values that have a row for each of these elements."""
        if self.weights.ndim == 1:
            return values @ self.weights
        return np.vecdot(values, self.weights[elements])

    def of(self, elements: Array) -> list[Array]:
        """Return the arguments of all the components of these elements."""
        return [argument[elements] for argument in self.arguments]

    def of_typical(self, elements: Array, count: int) -> list[Array]:
        """Return the arguments of a systematic sample of the components."""
        below = np.cumsum(self.weights[elements] if self.weights.ndim > 1 else self.weights, -1)
        sample = np.stack([(below < share).sum(axis=-1) for share in midpoints(count)], axis=-1)
        return [argument[elements[:, None], sample] for argument in self.arguments]


def midpoints(count: int) -> Array:
    """Return the middles of so many equal pieces of the unit interval."""
    return (np.arange(count) + 0.5) / count


class Mixture(Distribution):
    """A weighted average of distributions from one family.

    Parameters
    ----------
    components : Components or callable
        Given a function that finds them, they are found when first needed, and may be dropped when
        memory is short.
    moments : callable, optional
        Returns the moments of all the elements, if the mixture only stands in for an integral. Its
        components may then be good for the cdf, and yet miss a tail that matters to a moment.
    """

    def __init__(
        self,
        components: Components | Callable[[], Components],
        moments: Callable[[], Array] | None = None,
    ) -> None:
        self._find_moments = moments
        if callable(components):
            self._find_components = components
        else:
            vars(self)["components"] = components

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._find_moments is None:  # the components are all that there is to know
            return Mixture, (self.components,)
        return super().__reduce__()

    @memory.kept
    def components(self) -> Components:
        """Return the components."""
        return self._find_components()

    @property
    def _is_closed_form(self) -> bool:
        return self.components.weights.shape == (1,)

    def _closed_form(self, method: str, elements: Array, *points: Array) -> Array:
        family, arguments, *_ = self.components
        return getattr(family, method)(*points, *(argument[elements, 0] for argument in arguments))

    def _by_rows(self, query: Callable[[Components, Array], Array], elements: Array) -> Array:
        """Answer a query that copies its elements' rows, a few rows at a time."""
        components = self.components
        return memory.in_pieces(partial(query, components), components.size, elements)

    def _average(self, method: str, elements: Array, x: Array) -> Array:
        components = self.components
        function = getattr(components.family, method)
        if not self._is_closed_form:  # which is never much dearer than drawing from it
            effort.spend(_cost_of_cdf(components.family) * components.size * len(x), AVERAGE_STEPS)

        def average(elements: Array, x: Array) -> Array:
            return components.average(elements, function(x[:, None], *components.of(elements)))

        with np.errstate(all="ignore"):
            return memory.in_pieces(average, 2 * components.size, elements, x)

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return np.full(len(elements), self.components.error)

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        if self._find_moments is not None:
            return self._find_moments()[:, elements]
        return self._by_rows(_moments, elements)

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return self._by_rows(_support, elements)

    def tail(self, elements: Array, x: Array, upper: bool | Array) -> Array:
        """Return the probability on one side, which may differ from point to point."""
        below = np.minimum(self._average("cdf", elements, x), 1)
        probability = np.where(upper, 1 - below, below)
        if (far := upper & (probability < FAR_TAIL)).any():
            probability[far] = self._average("sf", elements[far], x[far])
        return probability

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self._average("pdf", elements, x)

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density."""
        if self._is_closed_form:
            return self._closed_form("logpdf", elements, x)
        return super().log_density(elements, x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        solve = partial(self._closed_form, "ppf") if self._is_closed_form else self._solve
        return memory.in_pieces(solve, SEARCH_WIDTH, elements, q)

    def _solve(self, elements: Array, q: Array) -> Array:
        """Find each quantile from its nearer tail, where the probability keeps its digits."""

        def tail(x: Array, elements: Array, upper: Array) -> Array:
            return self.tail(elements.astype(np.intp), x, upper.astype(bool))

        nearer, upper = np.minimum(q, 1 - q), q > 1 - q
        bracket = _first_bracket(self.components, elements, q)
        x = solve_quantiles(tail, nearer, bracket, (elements, upper), widen=True)
        return np.clip(x, *self.support(elements))

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        if self._is_closed_form:
            return self._closed_form("entropy", elements)
        if self._by_rows(_has_atom, elements).any():
            raise NoExactSolution("it takes some exact values, so it has no entropy")
        return memory.in_pieces(super().entropy, len(SCORES) * SEARCH_WIDTH, elements)


def _first_bracket(components: Components, elements: Array, q: Array) -> tuple[Array, Array]:
    """Guess a bracket from a few components, since the quantile lies between those of them all."""
    log_odds = np.clip(special.logit(q), -MAX_BRACKET_LOG_ODDS, MAX_BRACKET_LOG_ODDS)
    margins = np.resize([-BRACKET_MARGIN, BRACKET_MARGIN], BRACKET_COMPONENTS)
    probabilities = special.expit(log_odds[:, None] + margins)
    with np.errstate(all="ignore"):
        own = components.family.ppf(
            probabilities, *components.of_typical(elements, BRACKET_COMPONENTS)
        )
    own = np.where(np.isfinite(own), own, 0.0)  # any guess will do, since it is widened
    low, high = own.min(axis=1), own.max(axis=1)
    return low, np.maximum(high, low + LEAST_BRACKET * np.abs(low) + np.finfo(float).tiny)


def _moments(components: Components, elements: Array) -> Array:
    """Apply the laws of total expectation and total variance."""
    means, variances = components.family.stats(*components.of(elements))
    mean = components.average(elements, means)
    with np.errstate(invalid="ignore"):
        var = components.average(elements, variances + (means - mean[:, None]) ** 2)
    return np.stack([mean, np.where(np.isinf(mean), np.inf, var), np.zeros(len(mean))])


def _support(components: Components, elements: Array) -> Array:
    low, high = components.family.support(*components.of(elements))
    return np.stack([low.min(axis=1), high.max(axis=1)])


def _has_atom(components: Components, elements: Array) -> Array:
    low, high = components.family.support(*components.of(elements))
    return (low == high).any(axis=1)
