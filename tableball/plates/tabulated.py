"""Distributions that are known at the nodes along one line of a group's rule.

Each is held as its values and their normal scores, Φ⁻¹(cdf). For a nearly normal density one is
nearly linear in the other, so a cubic through four nodes is accurate. Beyond the last node the
tail is taken to be normal, so a probability there is small enough, but has no correct digits.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from tableball import supports
from tableball.expr.kernels import Array

LEAST_LOG_SHARE = -700.0  # of a line's heaviest node, so that no mass underflows
MAX_OVERSHOOT = 0.5  # in nats, of the log density between two nodes over the higher of them
BEYOND_FLOATS = 750.0  # the free coordinate of a value that has rounded onto a bound
STENCIL = np.arange(4)
# Halving the step cuts the error of a table by about 16 if all is smooth, and by 4 at a kink.
SMOOTH_GAIN, KINKED_GAIN = 12, 4


def normal_scores(log_terms: Array) -> Array:
    """Return Φ⁻¹(cdf) at evenly spaced nodes on the last axis, by Simpson's rule on each gap."""
    logs = np.fmax(log_terms - np.fmax.reduce(log_terms, -1, keepdims=True), LEAST_LOG_SHARE)
    before, after = logs[..., :-1], logs[..., 1:]
    middles = (before + after) / 2
    middles[..., 1:-1] += (middles[..., 1:-1] - (logs[..., :-3] + logs[..., 3:]) / 2) / 8
    middles = np.minimum(middles, np.maximum(before, after) + MAX_OVERSHOOT)
    terms = np.exp(logs)
    gaps = (terms[..., :-1] + 4 * np.exp(middles) + terms[..., 1:]) / 6
    # What lies beyond an end is about its own term, and has been checked to be slight.
    masses = np.concatenate([terms[..., :1], gaps, terms[..., -1:]], axis=-1)
    below = np.cumsum(masses, axis=-1)
    above = np.cumsum(masses[..., :0:-1], axis=-1)[..., ::-1]
    nearer = np.minimum(below[..., :-1], above) / below[..., -1:]
    return np.copysign(special.ndtri(nearer), below[..., :-1] - above)


def interpolation_error(values: Array, log_terms: Array, scores: Array, has_kinks: bool) -> Array:
    """Estimate the error of each line's cdf, from how far every second node misses the others."""
    coarse_values, coarse_scores = values[..., ::2], normal_scores(log_terms[..., ::2])
    count = coarse_values.shape[-1] - 3
    xs, zs = ([x[..., k : k + count] for k in STENCIL] for x in (coarse_values, coarse_scores))
    between = np.s_[..., 3:-3:2]
    guesses, _ = cubic(xs, zs, values[between])
    guesses = np.clip(np.where(np.isnan(guesses), zs[1], guesses), zs[1], zs[2])
    nearer = np.minimum(np.abs(guesses), np.abs(scores[between]))
    misses = np.abs(guesses - scores[between]) * np.exp(-(nearer**2) / 2) / np.sqrt(2 * np.pi)
    return misses.max(axis=-1) / (KINKED_GAIN if has_kinks else SMOOTH_GAIN)


def cubic(xs: Sequence[Array] | Array, ys: Sequence[Array], x: Array) -> tuple[Array, Array]:
    """Return the value and the slope of the cubic through four points, in Newton's form."""
    differences = list(ys)
    for order in (1, 2, 3):
        for k in range(3, order - 1, -1):
            differences[k] = (differences[k] - differences[k - 1]) / (xs[k] - xs[k - order])
    value, slope = differences[3], np.zeros(1)
    for k in (2, 1, 0):
        value, slope = differences[k] + (x - xs[k]) * value, value + (x - xs[k]) * slope
    return value, slope


def read_table(xs: Array, ys: Array, x: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    """Return one table at a value of the other, and the slope. Beyond the ends it is linear."""
    x, low = np.broadcast_arrays(x, start)
    for power in reversed(range(int((stop - start).max()).bit_length())):  # a binary search
        further = np.minimum(low + 2**power, stop - 2)
        low = low + (further - low) * (xs[further] <= x)
    first = np.clip(low - 1, start, stop - len(STENCIL))
    value, slope = cubic([xs[k:][first] for k in STENCIL], [ys[k:][first] for k in STENCIL], x)
    left, right, bottom, top = xs[low], xs[low + 1], ys[low], ys[low + 1]
    is_curve = (value >= bottom) & (value <= top) & (slope >= 0) & (x >= left) & (x <= right)
    if is_curve.all():
        return value, slope
    chord = (top - bottom) / (right - left)
    on_chord = bottom + chord * (x - left)
    on_chord = np.where(np.isnan(on_chord), np.where(x >= right, top, bottom), on_chord)
    return np.where(is_curve, value, on_chord), np.where(is_curve, slope, chord)


class Tabulated:
    """A family with SciPy's methods. A member's arguments are where its nodes start and stop.

    Parameters
    ----------
    free, scores : ndarray
        The nodes of all the members, end to end. Each member's rise.
    support : Support
        Whose free coordinate the values are given in. It must rise with them.
    bounds : tuple of float
    """

    def __init__(
        self, free: Array, scores: Array, support: supports.Support, bounds: tuple[float, float]
    ) -> None:
        self._free, self._scores, self._support, self._bounds = free, scores, support, bounds
        self.nbytes = free.nbytes + scores.nbytes

    def _score(self, x: Array, start: Array, stop: Array) -> tuple[Array, Array, Array]:
        """Return the normal score, its slope in the free coordinate, and that coordinate."""
        low, high = self._bounds
        free = self._support.to_free(np.clip(x, low, high))
        score, slope = read_table(self._free, self._scores, free, start, stop)
        return np.select([x <= low, x >= high], [-np.inf, np.inf], score), slope, free

    def cdf(self, x: Array, start: Array, stop: Array) -> Array:
        """Return P(X ≤ x)."""
        return special.ndtr(self._score(x, start, stop)[0])

    def sf(self, x: Array, start: Array, stop: Array) -> Array:
        """Return P(X > x)."""
        return special.ndtr(-self._score(x, start, stop)[0])

    def pdf(self, x: Array, start: Array, stop: Array) -> Array:
        """Return the density, leaving atoms out."""
        score, slope, free = self._score(x, start, stop)
        log_jacobian = self._support.from_free(free).log_jacobian
        density = slope * np.exp(-(score**2) / 2 - log_jacobian) / np.sqrt(2 * np.pi)
        return np.where(np.isfinite(density), density, 0.0)

    def ppf(self, q: Array, start: Array, stop: Array) -> Array:
        """Return quantiles, which invert `cdf` only to the accuracy of the table."""
        free, _ = read_table(self._scores, self._free, special.ndtri(q), start, stop)
        return self._support.from_free(free).value

    def support(self, start: Array, stop: Array) -> tuple[Array, Array]:
        """Return the bounds."""
        return np.full(start.shape, self._bounds[0]), np.full(start.shape, self._bounds[1])
