"""The marginal of one free coordinate, which some integrators find as they go."""

from tableball.expr.kernels import Array
from tableball.integrate.contract import PanelDistribution
from tableball.marginals.distribution import Distribution


class AxisMarginal(Distribution):
    """The distribution of an axis, from the interpolant that an integrator fitted along it."""

    def __init__(self, curve: PanelDistribution, error: float) -> None:
        self._curve, self.error = curve, error

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        below, above = self._curve.tails(x)
        return above if upper else below

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self._curve.density(x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self._curve.ppf(q)
