"""Recover a smooth density from the weighted values of a function at evenly spaced nodes.

This is the COS (Fourier-cosine) expansion of Fang and Oosterlee (2008), "A novel pricing method
for European options based on Fourier-cosine series expansions". The values are mapped to an angle
t between 0 and π, whose density is (1 + 2 Σ a_k cos kt) / π with a_k = E[cos kt].

Evenly spaced nodes integrate cos kt well until k nears their own frequency. The series is therefore
kept up to where its coefficients stop falling: what rises after that is aliasing. Where a tail is
as small as the series' error, it is continued by an exponential decay in the angle.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball import effort, limits, supports
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution, only_element
from tableball.quantiles import quantiles_on_grid

MAX_COEFFICIENTS = 600
NEGLIGIBLE_MASS = 1e-11  # of a mode or a far end that is left out, and the size of a last term
WINDOW = 6  # a coefficient may be small by chance, so their size is judged over this many
# Past the best place to stop so far, a better one is sought for half as far again, and a bit more.
LOOK_AHEAD_FACTOR, LOOK_AHEAD_TERMS = 1.5, 30
ALIASING_RISE = 10.0  # of the coefficients over their least, which shows that aliasing has begun
# A term of order k adds at most 1 / k of its size to a cdf, and a series has at least this many.
FEWEST_TERMS = 10
# The operations for each value: to sort it and find its angle, and then for each term.
ANGLE_COST, TERM_COST = 100, 2
ANGLE_STEPS = 200  # in Python, to fit a series and to tabulate it

LEAST_TAIL_MASS = 100 * NEGLIGIBLE_MASS  # that the series can show, since it leaves far ends out
MAX_TAIL_SHARE = 0.2  # of the tolerance, that may lie in a tail that is only continued
DECAY_SPAN = 30.0  # the decay of a tail is measured from where it is this many times heavier
LEAST_DECAY = 1e-3  # in nats over that span, so that even a level tail falls
TABULATED_ANGLES = np.linspace(0, np.pi, 2049)  # several to each wave of the last term

BOUND_GAIN = 10.0  # by which a guessed bound must shrink the error, to be believed
BOUND_MARGIN = 1e-12  # in interquartile ranges, between a guessed bound and the outermost value
ON_BOUND = 750.0  # the size of the free coordinate on a bound: past the log of the least float
LEAST_WIDTH = 1e-300  # of a scale, so that a constant does not divide by zero
GRID_PROBABILITIES = special.ndtr(np.linspace(-7, 7, 29))  # they span the mass that is kept


class Settings(NamedTuple):
    """What is known of the values before a series is fitted.

    Attributes
    ----------
    low, high : float
        Bounds on the values.
    aligned : bool
        Whether they depend on one axis alone. Aliasing then comes in sharp peaks with troughs
        between, and the series must stop before the first peak.
    tolerance : float
        Of the cdf.
    """

    low: float
    high: float
    aligned: bool
    tolerance: float


class _AngleScale:
    """An increasing map from values to angles, which takes some sorted values onto [0, π].

    Values go to their free coordinate, and an arcsinh then draws in heavy tails.
    """

    def __init__(self, values: Array, weights: Array, low: float, high: float) -> None:
        self._low, self._high, self._support = low, high, supports.between(low, high)
        # Under an upper bound alone, the free coordinate falls as the value rises.
        self._direction = -1 if np.isinf(low) and np.isfinite(high) else 1
        free = self._free(values)
        one_sd_apart = np.searchsorted(np.cumsum(weights), special.ndtr([-1, 0, 1]))
        left, self._centre, right = free[one_sd_apart]
        self._width = 2 * (right - left) + LEAST_WIDTH
        self._start, stop = self._drawn_in(free[[0, -1]])
        self._length = stop - self._start + LEAST_WIDTH

    def _free(self, x: Array) -> Array:
        free = self._direction * self._support.to_free(np.clip(x, self._low, self._high))
        return np.where(np.isinf(free) & np.isfinite(x), np.copysign(ON_BOUND, free), free)

    def _drawn_in(self, free: Array) -> Array:
        return np.arcsinh((free - self._centre) / self._width)

    def angle(self, x: Array) -> Array:
        """Return the angles of some values."""
        return np.pi * (self._drawn_in(self._free(x)) - self._start) / self._length

    def slope(self, x: Array) -> Array:
        """Return the derivative of the angle, which is zero outside the bounds."""
        free = self._free(x)
        free_slope = np.exp(-self._support.from_free(self._direction * free).log_jacobian)
        slope = free_slope / np.hypot(self._width, free - self._centre) * np.pi / self._length
        return np.where((self._low < x) & (x < self._high), slope, 0.0)


def cosine_coefficients(angles: Array, weights: Array, aligned: bool) -> tuple[Array, float]:
    """Return E[cos kt] from k = 1 to where they are least, and the size of those around there."""
    effort.spend(ANGLE_COST * len(angles), ANGLE_STEPS)
    rotation = np.exp(1j * angles)
    waves = weights.astype(complex)
    terms: list[complex] = []
    least, kept = np.inf, 0
    while least > NEGLIGIBLE_MASS:
        if len(terms) >= min(MAX_COEFFICIENTS, LOOK_AHEAD_FACTOR * kept + LOOK_AHEAD_TERMS):
            break
        effort.spend(TERM_COST * len(waves))
        waves *= rotation
        terms.append(waves.sum())
        size = max(map(abs, terms[-WINDOW:]))
        if size < least:
            least, kept = size, max(1, len(terms) - WINDOW // 2)
        elif aligned and size > ALIASING_RISE * least:
            break
    return np.real(terms[:kept]), least


class _Tail(NamedTuple):
    """Beyond an angle, some mass that falls exponentially with the angle."""

    angle: float
    mass: float
    rate: float

    def beyond(self, angle: Array) -> Array:
        """Return the mass that lies further out than each angle."""
        return self.mass * np.exp(np.minimum(self.rate * (angle - self.angle), 0))


def _continued_tail(angles: Array, beyond: Array, trusted_mass: float) -> _Tail:
    """Fit a decay to the mass beyond some angles, which run from one end towards the other.

    This guarantees a tail that is positive and falls steadily, where the series would only ripple
    round zero. It is right to within `trusted_mass`, and has no relative accuracy.
    """
    outer_half = beyond[: np.argmax(beyond >= 1 / 2)]

    def first_always_above(level: float) -> int:
        return int(np.flatnonzero(outer_half <= level).max(initial=-1)) + 1

    start = first_always_above(trusted_mass)
    inner = max(first_always_above(DECAY_SPAN * trusted_mass), start + 1)
    fall = max(np.log(beyond[inner] / beyond[start]), LEAST_DECAY)
    return _Tail(angles[start], beyond[start], fall / (angles[inner] - angles[start]))


class _Expansion:
    """The series for the sorted values round one mode. The attributes are as in `CosineSeries`."""

    def __init__(self, values: Array, weights: Array, settings: Settings) -> None:
        self.mass = weights.sum()
        weights = weights / self.mass
        self._scale = _AngleScale(values, weights, settings.low, settings.high)
        self._coefficients, self.omitted_size = cosine_coefficients(
            self._scale.angle(values), weights, settings.aligned
        )
        self._orders = np.arange(1, len(self._coefficients) + 1)
        self.cut_short = len(self._coefficients) > MAX_COEFFICIENTS - WINDOW
        most = MAX_TAIL_SHARE * settings.tolerance
        self.tail_mass = float(np.clip(self.omitted_size, LEAST_TAIL_MASS, most))

    def _series_cdf(self, angle: Array) -> Array:
        waves = np.sin(angle[:, None] * self._orders) @ (self._coefficients / self._orders)
        return (angle + 2 * waves) / np.pi

    @cached_property
    def _tabulated(self) -> tuple[_Tail, _Tail, Array]:
        """The two tails, and at each tabulated angle the highest that the cdf has been."""
        below = self._series_cdf(TABULATED_ANGLES)
        lower = _continued_tail(TABULATED_ANGLES, below, self.tail_mass)
        upper = _continued_tail(TABULATED_ANGLES[::-1], 1 - below[::-1], self.tail_mass)
        trusted = lower.angle <= TABULATED_ANGLES
        return lower, upper, np.maximum.accumulate(np.where(trusted, below, 0))

    def tail(self, x: Array, upper: bool | Array) -> Array:
        """Return the mass on one side of each point.

        The cdf is held to the highest that it has been at a tabulated angle. This guarantees that
        a ripple cannot turn it back, except by the little that it moves between two such angles.
        """
        angle, (lower_tail, upper_tail, highest) = self._scale.angle(x), self._tabulated
        within = np.clip(angle, lower_tail.angle, upper_tail.angle)
        floor = highest[np.searchsorted(TABULATED_ANGLES, within, side="right") - 1]
        below = np.maximum(self._series_cdf(within), floor)
        below = np.clip(below, lower_tail.mass, 1 - upper_tail.mass)
        below = np.where(angle < lower_tail.angle, lower_tail.beyond(angle), below)
        is_high = angle > upper_tail.angle
        above = np.where(is_high, upper_tail.beyond(angle), 1 - below)
        below = np.where(is_high, 1 - above, below)
        return self.mass * np.where(upper, above, below)

    def density(self, x: Array) -> Array:
        """Return this mode's part of the density."""
        angle, (lower, upper, _) = self._scale.angle(x), self._tabulated
        within = np.clip(angle, 0, np.pi)
        of_angle = (1 + 2 * np.cos(within[:, None] * self._orders) @ self._coefficients) / np.pi
        for tail, outside in ((lower, angle < lower.angle), (upper, angle > upper.angle)):
            of_angle = np.where(outside, abs(tail.rate) * tail.beyond(angle), of_angle)
        return np.where(of_angle > 0, self.mass * of_angle * self._scale.slope(x), 0.0)


def _best_expansion(values: Array, weights: Array, settings: Settings) -> _Expansion:
    """Expand sorted values. If that is rough, try a bound at each end, which they may crowd."""
    cumulative = np.cumsum(weights) / weights.sum()
    first, last = np.searchsorted(cumulative, [NEGLIGIBLE_MASS, 1 - NEGLIGIBLE_MASS])
    bulk = values[first : last + 1], weights[first : last + 1]
    best = _Expansion(*bulk, settings)
    quartiles = values[np.searchsorted(cumulative, [1 / 4, 3 / 4])]
    margin = BOUND_MARGIN * np.ptp(quartiles)
    guesses = settings._replace(low=values[0] - margin), settings._replace(high=values[-1] + margin)
    for guess in guesses:
        if best.omitted_size > limits.FINE_TOLERANCE:
            bounded = _Expansion(*bulk, guess)
            if bounded.omitted_size < best.omitted_size / BOUND_GAIN:
                best = bounded
    return best


class CosineSeries(Distribution):
    """The distribution of a scalar, fitted to its values and their weights round each mode.

    Attributes
    ----------
    omitted_size : float
        The size of the first coefficients that are left out.
    cut_short : bool
        Whether the coefficients were still falling at the last term allowed.
    tail_mass : float
        The mass in a tail that is only continued, by which a probability there may be off.
    grid : ndarray
        Sorted points that span the mass.
    """

    def __init__(self, modes: Iterable[tuple[Array, Array]], settings: Settings) -> None:
        self._expansions, quantiles = [], []
        for values, weights in modes:
            if weights.sum() > NEGLIGIBLE_MASS:
                order = np.argsort(values)
                values, weights = values[order], weights[order]
                with np.errstate(all="ignore"):
                    self._expansions.append(_best_expansion(values, weights, settings))
                levels = GRID_PROBABILITIES * weights.sum()
                quantiles.append(np.interp(levels, np.cumsum(weights), values))
        self._mass = sum(each.mass for each in self._expansions)
        self.omitted_size = sum(each.mass * each.omitted_size for each in self._expansions)
        self.cut_short = any(each.cut_short for each in self._expansions)
        self.tail_mass = max(each.tail_mass for each in self._expansions)
        self.grid = np.unique(quantiles)

    @property
    def truncation_error(self) -> float:
        """About how much the terms that are left out would add to the cdf."""
        return self.omitted_size / FEWEST_TERMS

    def tail(self, elements: Array, x: Array, upper: bool | Array) -> Array:
        """Return the probability on one side, which may differ from point to point."""
        with np.errstate(all="ignore"):
            return np.sum([each.tail(x, upper) for each in self._expansions], axis=0) / self._mass

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        with np.errstate(all="ignore"):
            return np.sum([each.density(x) for each in self._expansions], axis=0) / self._mass

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return quantiles_on_grid(
            lambda x, upper: self.tail(only_element(x), x, upper), self.grid, q
        )


def series_gap(coarse: CosineSeries, fine: CosineSeries) -> float:
    """Return the change in the cdf, or the truncation error if that is larger.

    Two series that stop at the same term agree, whatever both leave out. Counting what is left out
    guarantees that it is small too, as far as the first coefficients that are omitted can show.
    """
    x = np.r_[fine.grid, (fine.grid[:-1] + fine.grid[1:]) / 2]
    before, after = (series.tail(only_element(x), x, False) for series in (coarse, fine))
    return max(float(np.abs(before - after).max()), fine.truncation_error)
