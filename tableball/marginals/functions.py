"""The distribution of a function of a few continuous dimensions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from tableball.errors import NoExactSolution, NotConverged
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, ancestry
from tableball.expr.ranges import Range
from tableball.integrate.measure import Function, Measure, Nodes
from tableball.integrate.moments import moments
from tableball.integrate.target import NoMass, penalised
from tableball.marginals.distribution import Distribution
from tableball.marginals.growth import growth_of
from tableball.marginals.lifting import Lifted, abrupt_in
from tableball.marginals.mapped import Curve, Mapped, invert
from tableball.marginals.series import Search, Series
from tableball.solving.part import Part

# A term of order k adds at most 1 / k of its size to a cdf, and a series has at least this many.
FEWEST_TERMS = 10


class Scalar(Distribution):
    """One continuous element, whose moments and whose curve are each found when first needed."""

    def __init__(
        self,
        find_moments: Callable[[], Array],
        find_curve: Callable[[], tuple[Curve, float]],
        bounds: Range,
    ) -> None:
        self._find_moments, self._find_curve, self._bounds = find_moments, find_curve, bounds

    @cached_property
    def _moments(self) -> Array:
        return self._find_moments()

    @cached_property
    def _found(self) -> tuple[Curve, float]:
        return self._find_curve()

    @property
    def _curve(self) -> Curve:
        return self._found[0]

    def accuracy(self, elements: Array) -> Array:
        """Return the error of the probabilities."""
        return np.full(len(elements), self._found[1])

    def moments(self, elements: Array) -> Array:
        """Return the mean, variance and error."""
        return self._moments[:, elements]

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return np.repeat([[self._bounds.low], [self._bounds.high]], len(elements), axis=1)

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        below, beyond = x < self._bounds.low, x >= self._bounds.high
        inside = np.clip(self._curve.tails(x)[upper], 0, 1)
        return np.where(below | beyond, below == upper, inside)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self._curve.density(x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self._curve.ppf(q)


def moments_of(part: Part, expr: Expr, lift: Lifted) -> Array:
    """Return the means, variances and errors of an expression's elements, on a lifted measure."""
    function = lift.function

    def conditional(u: Array, state: Array) -> Array:
        values = function(u, state)
        return np.stack([np.where(np.isfinite(values), values, np.nan), np.zeros(values.shape)])

    growth = growth_of(part, expr, lift)
    found = moments(lift.measure, conditional, expr.size, bool(abrupt_in(part, expr)), growth)
    if (np.isnan(found.var) & ~np.isfinite(found.mean)).any():
        raise NoExactSolution("it is NaN, or beyond floating point, for values that have mass")
    return np.stack(found)


def curve_of(lift: Lifted, axis: int | None) -> tuple[Curve, float]:
    """Return the distribution of a scalar function, perhaps of one axis alone, and its error."""
    measure, function, bounds = lift.measure, lift.function, lift.expr.range

    def along_axis(u: Array) -> Array:
        everywhere = np.tile(u, (len(measure.axes), 1))
        return measure.map(function, everywhere, np.zeros(len(u), np.intp))[0]

    integral = measure.integral
    if integral.evenly_spaced:
        try:
            _check_no_atom(lift)
            search = Search(bounds.low, bounds.high, axis is not None, measure.target.tolerance)
            return _series(measure, function, search)
        except NotConverged:
            if len(measure.axes) > 2:
                raise
        if axis is not None:
            integral = measure.integrated_robustly(measure.survey)
    if axis is not None and (curve := integral.curve(axis)) is not None:
        return Mapped(curve, along_axis), integral.error
    return Sliced(measure, function), measure.target.tolerance


def _check_no_atom(lift: Lifted) -> None:
    """Refuse a series for a function that is flat where there is mass, as max(x, 0) is."""
    if any(step.op in ("maximum", "minimum", "max", "min") for step in ancestry([lift.expr])):
        nodes = lift.measure.nodes(1)
        values = lift.measure.map(lift.function, nodes.u, nodes.state)[0]
        _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
        if nodes.weights[counts[which] > 1].sum() > lift.measure.target.tolerance / 10:
            raise NotConverged("it takes some exact values")


def _series(measure: Measure, function: Function, search: Search) -> tuple[Series, float]:
    def at(nodes: Nodes) -> Series:
        values = measure.map(function, nodes.u, nodes.state)[0]
        known = np.isfinite(values)
        if nodes.weights[~known].sum() > 1e-12:
            raise NoExactSolution("it is NaN or infinite for some values that have mass")
        members = (known & (nodes.mode == mode) for mode in range(nodes.mode.max() + 1))
        series = Series([(values[own], nodes.weights[own]) for own in members], search)
        if series.cut_short and series.roughness > FEWEST_TERMS * search.tolerance:
            raise NotConverged("its density is too sharp for the length of its tails")
        return series

    def gap(first: Series, second: Series) -> float:
        points = np.r_[second.grid, np.convolve(second.grid, [0.5, 0.5], "valid")]
        change = float(np.abs(first.tails(points)[0] - second.tails(points)[0]).max())
        # Two series that stop at the same term agree, whatever both leave out.
        return max(change, second.roughness / FEWEST_TERMS)

    series, error = measure.refine(at, gap)
    return series, error + series.tail_error


class Sliced:
    """The last resort: one whole integration for each point of the distribution function."""

    def __init__(self, measure: Measure, function: Function) -> None:
        self._measure, self._function = measure, function
        self._share = cache(self._integrate)

    def _integrate(self, x: float, sign: int) -> float:
        def log_density(u: Array, state: Array) -> Array:
            excess = sign * (self._function(u, state)[0] - x)
            outside = excess > 0 if sign > 0 else excess >= 0
            return np.where(outside, penalised(excess), self._measure.log_density(u, state))

        piece = replace(self._measure, log_density=log_density)
        with suppress(NoMass):
            integral = piece.integrated_robustly(self._measure.survey)
            return float(np.exp(integral.log_mass - self._measure.log_mass))
        return 0.0

    @cached_property
    def _values(self) -> Array:
        return self._measure.map(self._function, *self._measure.nodes(1)[:2])[0]

    @cached_property
    def _grid(self) -> Array:
        shares, weights = special.ndtr([-8, -2, 0, 2, 8]), self._measure.nodes(1).weights
        return np.quantile(self._values, shares, weights=weights, method="inverted_cdf")

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point."""
        # Neighbouring floats have the same answer, unless an atom lies on the upper one.
        following = np.nextafter(u, np.inf)
        u = np.where(np.isin(following, u) & ~np.isin(following, self._values), following, u)
        signs = np.where(u < self._grid[2], 1, -1)  # integrate the smaller side, for its digits
        small = np.array(
            [
                self._share(x, sign) if np.isfinite(x) else 0.0
                for x, sign in zip(u, signs, strict=True)
            ]
        )
        return np.where(signs > 0, small, 1 - small), np.where(signs > 0, 1 - small, small)

    def density(self, u: Array) -> Array:
        """Refuse, since the density is not smooth enough to be read off."""
        raise NoExactSolution("its density is too rough to find, though its cdf is not")

    def ppf(self, q: Array) -> Array:
        """Return quantiles."""
        return invert(lambda x: self.tails(x)[0], np.unique(self._grid), q)
