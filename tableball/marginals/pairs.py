"""The difference or the ratio of two independent quantities, for many pairs at once.

Both come down to P(X ≤ slope × Y + offset), which is a convolution: the integral of one's density
times the other's cdf. The narrower gives the density, so that the integrand has no steep part. The
integral stops where the other leaves its support, so that it has no kink.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution
from tableball.marginals.mixture import Mixture
from tableball.marginals.trapezoid import LEFT_OUT, TINY, Spans, ask, halving_trapezoid
from tableball.quantiles import solve_quantiles

FIRST_STEPS = 20  # for two normals, this rule is already within the tolerance
LANDMARKS = np.array([LEFT_OUT, special.ndtr(-1), 0.5, special.ndtr(1), 1 - LEFT_OUT])
BRACKET_SDS = 0.03  # to each side of the guess at a quantile
POLE_REACH = 100  # in the free coordinate: about how far a pole that is cut off may go on adding

# E[X^-n] from the arguments of each family, or inf. Their locations are all zero.
INVERSE_MOMENTS: dict[str, Callable[..., Array]] = {
    "beta": lambda n, a, b: _rising(a, -n) / special.poch(a + b, -n),
    "gamma": lambda n, a, _, scale: _rising(a, -n) / scale**n,
    "invgamma": lambda n, a, _, scale: _rising(a, n) / scale**n,
    "gengamma": lambda n, a, power, _, scale: _rising(a, -n / power) / scale**n,
    "pareto": lambda n, index, _, scale: index / (index + n) / scale**n,
}


def _rising(shape: Array, step: Array | int) -> Array:
    return np.where(shape + step > 0, special.poch(shape, step), np.nan)


def can_pair(family: Any) -> bool:
    """Say whether a family is one of those, all on positive values, that a pair can be made of."""
    return getattr(family, "name", None) in INVERSE_MOMENTS


class Pairs(Distribution):
    """X - slope × Y or, with no slope, X / Y. Each of X and Y is a closed form for each element."""

    error = limits.FINE_TOLERANCE

    def __init__(self, first: Mixture, second: Mixture, slope: Array | None) -> None:
        self._sides, self._is_ratio = (first, second), slope is None
        self._size = len(first.components.arguments[0])
        self._slope = np.ones(self._size) if slope is None else slope

    @cached_property
    def _landmarks(self) -> Array:
        """Quantiles, by side, landmark and element."""
        every = np.arange(self._size)
        return np.stack([ask(side.ppf, every, LANDMARKS[:, None]) for side in self._sides])

    def _terms(self, elements: Array, values: Array) -> Array:
        """Return values of the two sides on the scale where the pair is their plain difference."""
        if self._is_ratio:
            return np.log(np.maximum(values, TINY))
        return np.stack([values[0], self._slope[elements] * values[1]])

    def _middle_and_widths(self, elements: Array) -> tuple[Array, Array]:
        """Return the difference of the terms' medians, and about the sd of each term."""
        _, low, median, high, _ = self._terms(elements, self._landmarks[..., elements]).swapaxes(
            0, 1
        )
        return median[0] - median[1], (high - low) / 2

    def _value(self, difference: Array) -> Array:
        return np.exp(difference) if self._is_ratio else difference

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        x, y = self._sides[0].support(elements), self._sides[1].support(elements)[::-1]
        with np.errstate(divide="ignore"):
            return x / y if self._is_ratio else x - self._slope[elements] * y

    def moments(self, elements: Array) -> Array:
        """Return the means and variances, in closed form."""
        (mean, var, exact), (other_mean, other_var, _) = (x.moments(elements) for x in self._sides)
        with np.errstate(all="ignore"):
            if not self._is_ratio:
                slope = self._slope[elements]
                return np.stack([mean - slope * other_mean, var + slope**2 * other_var, exact])
            family, arguments, *_ = self._sides[1].components
            own = [argument[elements, 0] for argument in arguments]
            once, twice = (INVERSE_MOMENTS[family.name](n, *own) for n in (1, 2))
            found = np.stack([mean * once, var * twice + mean**2 * (twice - once**2), exact])
        return np.where(np.isnan(found), np.inf, found)

    def tails(self, elements: Array, x: Array) -> Array:
        """Return three rows: the probabilities below and above, and their error."""
        low, high = self.support(elements)
        upper = x > self._value(self._middle_and_widths(elements)[0])  # about the smaller side
        smaller, error = self._integral(elements, x, upper)
        smaller = np.where((low < x) & (x < high), np.clip(smaller, TINY, 1), 0.0)
        return np.stack([*np.where(upper, [1 - smaller, smaller], [smaller, 1 - smaller]), error])

    def tail(self, elements: Array, x: Array, upper: bool | Array) -> Array:
        """Return the probability on one side, which may differ from point to point."""
        below, above, error = self.tails(elements, x)
        _check(error <= self.error)
        return np.where(upper, above, below)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        density, error = self._integral(elements, x, None)
        middle, widths = self._middle_and_widths(elements)
        spread = np.hypot(*widths) * (np.exp(middle) if self._is_ratio else 1)
        _check(error <= limits.COARSE_TOLERANCE * (density + 1 / spread))
        return density

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles.

        The first guess adds the two sides' own distances from their medians in squares, as in the
        method of variance estimates recovery (Zou and Donner 2008).
        """

        def tail(difference: Array, elements: Array, upper: Array) -> Array:
            return self.tail(elements.astype(np.intp), self._value(difference), upper.astype(bool))

        first, second = self._sides
        inner = np.clip(q, LEFT_OUT, 1 - LEFT_OUT)
        own = np.stack([first.ppf(elements, inner), second.ppf(elements, 1 - inner)])
        medians = self._landmarks[:, len(LANDMARKS) // 2, elements]
        distances = self._terms(elements, own) - self._terms(elements, medians)
        middle, widths = self._middle_and_widths(elements)
        guess = middle + np.sign(q - 1 / 2) * np.hypot(*distances)
        margin = BRACKET_SDS * np.hypot(*widths)
        nearer, upper = np.minimum(q, 1 - q), q > 1 - q
        bracket = guess - margin, guess + margin
        found = solve_quantiles(tail, nearer, bracket, (elements, upper), widen=True)
        return np.clip(self._value(found), *self.support(elements))

    def _integral(self, elements: Array, x: Array, upper: Array | None) -> Array:
        """Return a tail or, with no side given, the density, stacked on its error."""
        low, high = self.support(elements)
        inside, found = (low < x) & (x < high), np.zeros((2, len(x)))
        narrower = self._middle_and_widths(elements)[1].argmin(axis=0)
        for carrier in (0, 1):
            if (own := inside & (narrower == carrier)).any():
                side = None if upper is None else upper[own] == bool(carrier)
                found[:, own] = self._convolved(carrier, elements[own], x[own], side)
        return np.where(np.isfinite(found).all(axis=0), found, [[0.0], [1.0]])

    @np.errstate(all="ignore")
    def _convolved(self, carrier: int, elements: Array, x: Array, upper: Array | None) -> Array:
        """Average the other side's tail or density over the side whose number is `carrier`."""
        own, other = self._sides[carrier], self._sides[1 - carrier]
        slope, offset = (x, np.zeros(len(x))) if self._is_ratio else (self._slope[elements], x)
        if carrier == 0:  # solve for Y in terms of X
            slope, offset = 1 / slope, -offset / slope
        (low, high), limits_of_other = own.support(elements), other.support(elements)
        start, stop = (limits_of_other - offset) / slope
        spans = Spans(np.maximum(low, start)[:, None], np.minimum(high, stop)[:, None])
        first, last = spans.to_free(self._landmarks[carrier][[0, -1]][:, elements, None])

        def integrand(rows: Array, nodes: Array) -> Array:
            length, each = last[rows] - first[rows], elements[rows, None]
            value, stretch = spans.of(rows).from_free(first[rows] + length * nodes)
            mass = np.nan_to_num(ask(own.density, each, value) * stretch * length, posinf=0)
            matched = slope[rows, None] * value + offset[rows, None]
            if upper is not None:
                return np.stack([mass * ask(other.tail, each, matched, upper[rows, None]), mass])
            # How fast the matching value of the other side moves with x.
            rate = (
                matched / x[rows, None] if self._is_ratio else 1.0 if carrier else slope[rows, None]
            )
            height = np.nan_to_num(ask(other.density, each, matched), posinf=0)
            return np.stack([mass * height * rate, mass])

        def is_settled(rows: Array, total: Array, change: Array) -> Array:
            return (change <= limits.FINE_TOLERANCE * total + LEFT_OUT).all(axis=0)

        (found, mass), (change, _) = halving_trapezoid(integrand, len(x), FIRST_STEPS, is_settled)
        if upper is None:
            ends = integrand(np.arange(len(x)), np.array([0.0, 1.0]))[0].sum(axis=1)
            cut_off = POLE_REACH * np.where(ends > 0, ends / (last - first)[:, 0], 0)
            return np.stack([found, change + cut_off])
        # Before the span the other side is surely above, and after it surely below. Any of the
        # carrier's mass that is still not accounted for was lost to rounding.
        before, after = own.tail(elements, start, False), own.tail(elements, stop, True)
        lost = np.abs(before + mass + after - 1)
        return np.stack([found + np.where(upper, before, after), change + lost + 2 * LEFT_OUT])


def _check(is_accurate: Array) -> None:
    if not is_accurate.all():
        raise NotConverged("too much of its mass lies within rounding of a bound")
