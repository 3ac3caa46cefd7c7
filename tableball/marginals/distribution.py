"""The queries that every marginal distribution answers, whichever method found it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import special

from tableball import limits
from tableball.errors import NoExactSolution, NotConverged
from tableball.expr.kernels import Array
from tableball.marginals import adaptive_gauss
from tableball.marginals.mode import highest_point
from tableball.marginals.shortest_interval import shortest_interval

LEAST_TRUSTED_TAIL = 1e-12  # further out, a density may be only what the nodes happened to reach
# An expectation is an integral over normal scores. Beyond these there is 1e-10 of the mass.
SCORES, SCORE_STEP = np.linspace(-6.5, 6.5, 53, retstep=True)
NEGLIGIBLE_SCORE = 5.5  # beyond which there is 4e-8 of the mass, so a value may be unknown
TRAPEZOID_TOLERANCE = limits.FINE_TOLERANCE / 10  # between the rule and one with twice its step

type ElementFunction = Callable[[Array, Array], Array]
"""Takes a flat array of element numbers and, in step with it, a flat array of points."""


class Distribution(ABC):
    """The marginal distribution of each element of an expression.

    Each query takes a flat array of element numbers and, in step with it, a flat array of points.
    The distribution of a scalar has only element 0.

    Attributes
    ----------
    discrete : bool
    error : float
        The estimated error of a probability, where it is the same for every element.
    """

    discrete = False
    error = 0.0

    @abstractmethod
    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return P(X > x) if `upper`, and otherwise P(X ≤ x)."""

    @abstractmethod
    def density(self, elements: Array, x: Array) -> Array:
        """Return the density or, if discrete, the probability."""

    @abstractmethod
    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles, for q strictly between 0 and 1."""

    def accuracy(self, elements: Array) -> Array:
        """Return the estimated error of each element's probabilities."""
        return np.full(len(elements), self.error)

    def moments(self, elements: Array) -> Array:
        """Return three rows: the means, the variances, and the estimated errors of the means.

        Moments can depend on tails that lie beyond where a cdf is accurate. So a distribution that
        is known only by its cdf refuses, and its rule finds them by an integral of their own.
        """
        raise NoExactSolution("its moments cannot be read from its cdf")

    def support(self, elements: Array) -> Array:
        """Return two rows: bounds below and above, outside which there is no mass."""
        return np.tile([[-np.inf], [np.inf]], len(elements))

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density, or NaN so far out in a tail that it cannot be trusted."""
        tail = np.minimum(self.tail(elements, x, False), self.tail(elements, x, True))
        with np.errstate(divide="ignore"):
            return np.where(tail < LEAST_TRUSTED_TAIL, np.nan, np.log(self.density(elements, x)))

    def mode(self, elements: Array) -> Array:
        """Return the points at which the densities are highest."""
        errors, bounds = self.accuracy(elements), self.support(elements)
        return highest_point(self.ppf, self.density, elements, errors, bounds)

    def shortest(self, elements: Array, prob: Array) -> Array:
        """Return two rows: the ends of the shortest intervals with these probabilities."""
        return shortest_interval(self._quantiles_or_bounds, elements, prob)

    def _quantiles_or_bounds(self, elements: Array, q: Array) -> Array:
        x, inside = np.empty(len(q)), (q > 0) & (q < 1)
        if inside.any():
            x[inside] = self.ppf(elements[inside], q[inside])
        if not inside.all():
            low, high = self.support(elements[~inside])
            x[~inside] = np.where(q[~inside] > 0, high, low)
        if np.isnan(x).any():
            raise NotConverged("a quantile could not be found within the range of floating point")
        return x

    def entropy(self, elements: Array) -> Array:
        """Return the entropies, in nats."""
        return -self.expected(lambda each, x: np.log(self.density(each, x)), elements)

    def expected(self, function: ElementFunction, elements: Array) -> Array:
        """Return the mean of a slowly growing function of a continuous element, such as a log.

        It is the integral of function(ppf(Φ(z))) against the standard normal density of z.
        """

        def integrand(each: Array, z: Array) -> Array:
            with np.errstate(all="ignore"):
                values = function(each, self.ppf(each, special.ndtr(z)))
            known = np.isfinite(values)
            if not known[np.abs(z) < NEGLIGIBLE_SCORE].all():
                raise NotConverged("a density is not known where there is mass")
            return np.where(known, values, 0.0) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)

        # The trapezoid rule needs one call, and is enough unless the integrand is rough.
        each, z = (x.ravel() for x in np.broadcast_arrays(elements, SCORES[:, None]))
        terms = SCORE_STEP * integrand(each, z).reshape(len(SCORES), -1)
        even, odd = terms[::2].sum(axis=0), terms[1::2].sum(axis=0)
        means, is_rough = even + odd, np.abs(even - odd) >= TRAPEZOID_TOLERANCE
        if (rough := elements[is_rough]).size:
            means[is_rough] = adaptive_gauss.integrals(
                lambda which, z: integrand(rough[which], z),
                len(rough),
                SCORES[0],
                SCORES[-1],
                limits.FINE_TOLERANCE,
            )
        return means


def only_element(points: Array) -> Array:
    """Return the element numbers with which to ask a scalar's distribution about these points."""
    return np.zeros(len(points), np.intp)


def both_tails(scalar: Distribution, x: Array) -> tuple[Array, Array]:
    """Return P(X ≤ x) and P(X > x) for a scalar."""
    return scalar.tail(only_element(x), x, False), scalar.tail(only_element(x), x, True)
