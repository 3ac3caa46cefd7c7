"""The last resort for a function of two dimensions: one whole integration for each probability.

P(f ≤ x) is the mass of the density where f ≤ x, as a share of all its mass. That needs no
smoothness of f, and so it copes with atoms and kinks, but it gives no density.
"""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from tableball import allowance
from tableball.errors import BudgetExceeded, NoExactSolution
from tableball.expr.kernels import Array
from tableball.integrate.measure import Function, Measure
from tableball.integrate.target import NoMass, penalised
from tableball.marginals.distribution import Distribution, only_element
from tableball.quantiles import quantiles_on_grid

BRACKET_PROBABILITIES = special.ndtr([-8, -2, 0, 2, 8])  # few, since each costs an integration


class NumericalCdf(Distribution):
    """The distribution of a scalar function under a measure."""

    def __init__(self, measure: Measure, function: Function) -> None:
        self._measure, self._function = measure, function
        self._probability = cache(self._integrate)
        self.error = measure.target.tolerance

    def _integrate(self, x: float, upper: bool) -> float:
        """Return P(f > x) if `upper`, and otherwise P(f ≤ x)."""
        if np.isinf(x):  # this is asked only of the smaller tail
            return 0.0

        def log_density(u: Array, state: Array) -> Array:
            values = self._function(u, state)[0]
            outside = values <= x if upper else values > x
            inside = self._measure.log_density(u, state)
            return np.where(outside, penalised(np.abs(values - x)), inside)

        restricted = replace(self._measure, log_density=log_density)
        try:
            integral = restricted.integrated_robustly(self._measure.survey)
        except NoMass:
            return 0.0
        return float(np.exp(integral.log_mass - self._measure.log_mass))

    @cached_property
    def _on_nodes(self) -> Array:
        nodes = self._measure.nodes(1)
        return self._measure.map(self._function, nodes.u, nodes.state)[0]

    @cached_property
    def _rough_quantiles(self) -> Array:
        weights = self._measure.nodes(1).weights
        return np.quantile(
            self._on_nodes, BRACKET_PROBABILITIES, weights=weights, method="inverted_cdf"
        )

    def tail(self, elements: Array, x: Array, upper: bool | Array) -> Array:
        """Return the probability on one side, which may differ from point to point."""
        # Neighbouring floats share one integration, unless an atom lies on the upper one.
        following = np.nextafter(x, np.inf)
        x = np.where(np.isin(following, x) & ~np.isin(following, self._on_nodes), following, x)
        # Integrate the smaller side, so that a small probability keeps its digits.
        upper_is_smaller = x >= self._rough_quantiles[len(BRACKET_PROBABILITIES) // 2]
        smaller = np.array([*map(self._probability, x, upper_is_smaller)])
        return np.where(upper_is_smaller == upper, smaller, 1 - smaller)

    def density(self, elements: Array, x: Array) -> Array:
        """Refuse, since the density is not smooth enough to be read off."""
        raise NoExactSolution("its density is too rough to find, though its cdf is not")

    def mode(self, elements: Array) -> Array:
        """Refuse as `density` does, before any quantile is sought."""
        return self.density(elements, elements)

    def shortest(self, elements: Array, prob: Array) -> Array:
        """Refuse, since the search needs hundreds of quantiles."""
        raise BudgetExceeded("each of its probabilities is a whole integration, too slow to search")

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        # Each step of each search is a whole integration, so no allowance is enough.
        allowance.foresee(np.inf)
        grid = np.unique(self._rough_quantiles)
        return quantiles_on_grid(lambda x, upper: self.tail(only_element(x), x, upper), grid, q)
