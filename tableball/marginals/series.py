"""Recover a smooth density from the weighted values of a function on a lattice.

A lattice integrates exp(i·k·x) well until k nears the lattice's own frequency. The cosine series of
the density is therefore kept up to the point at which its coefficients stop falling. What rises
after that is the lattice's own pattern. Where the tails are as small as the series' error, they are
continued by a smooth decay, so that the cdf never turns back and never reaches 0 or 1.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.expr.kernels import Array
from tableball.marginals.mapped import invert

type Weighted = tuple[Array, Array]

MAX_TERMS = 600
NEGLIGIBLE = 1e-11
_WINDOW = 6  # a coefficient may be small by chance, so their size is judged over this many
_ANGLES = np.linspace(0, np.pi, 2049)  # several to each wave of the last term
SMALLEST_TAIL = 100 * NEGLIGIBLE  # that the series can show, since it leaves the least values out
BOUND_GAIN = 10.0  # by which a bound must smooth the series, to be believed
DECAY_SPAN = 30.0  # the decay of a tail is measured from where it is this many times heavier


class Search(NamedTuple):
    """Where to look for the end of a series."""

    low: float  # bounds on the values
    high: float
    hasty: bool  # whether to stop at the first dip, as suits values that lie along the lattice
    tolerance: float  # of the cdf


class _Tail(NamedTuple):
    """Beyond an angle, a share of the mass that falls exponentially with the angle."""

    angle: float
    share: float
    rate: float

    def beyond(self, angle: Array) -> Array:
        """Return the share that lies further out than each angle."""
        return self.share * np.exp(np.minimum(self.rate * (angle - self.angle), 0))


class _Piece:
    """The series for the sorted values round one mode, on a scale with no finite end."""

    def __init__(self, values: Array, weights: Array, search: Search) -> None:
        low, high, hasty, tolerance = search
        self.mass = weights.sum()
        self._ends = [(sign, end) for sign, end in ((1, low), (-1, high)) if np.isfinite(end)]
        opened, shares = self._opened(values), weights / self.mass
        left, self._centre, right = opened[
            np.searchsorted(np.cumsum(shares), special.ndtr([-1, 0, 1]))
        ]
        self._width = 2 * (right - left) + 1e-300
        self._start, last = np.arcsinh((opened[[0, -1]] - self._centre) / self._width)
        self._length = last - self._start + 1e-300
        turn = np.exp(1j * self._angle(values))
        waves = shares.astype(complex)
        terms: list[complex] = []
        self.roughness, kept = np.inf, 0
        while len(terms) < min(MAX_TERMS, 1.5 * kept + 30) and self.roughness > NEGLIGIBLE:
            waves *= turn
            terms.append(waves.sum())
            if (size := max(map(abs, terms[-_WINDOW:]))) < self.roughness:
                self.roughness, kept = size, max(1, len(terms) - _WINDOW // 2)
            elif hasty and size > 10 * self.roughness:
                break
        self._terms, self._orders = np.real(terms[:kept]), np.arange(1, kept + 1)
        self.cut_short = kept > MAX_TERMS - _WINDOW
        self.tail_share = float(np.clip(self.roughness, SMALLEST_TAIL, tolerance / 5))

    def _gaps(self, x: Array) -> list[tuple[int, Array]]:
        return [(sign, np.maximum(sign * (x - end), 1e-300)) for sign, end in self._ends]

    def _opened(self, x: Array) -> Array:
        return np.sum([sign * np.log(gap) for sign, gap in self._gaps(x)] or [x], axis=0)

    def _angle(self, x: Array) -> Array:
        drawn_in = np.arcsinh((self._opened(x) - self._centre) / self._width)
        return np.pi * (drawn_in - self._start) / self._length

    def _series(self, angle: Array) -> Array:
        waves = np.sin(angle[:, None] * self._orders) @ (self._terms / self._orders)
        return (angle + 2 * waves) / np.pi

    @cached_property
    def _table(self) -> tuple[_Tail, _Tail, Array]:
        """Return the two tails, and at each tabulated angle the highest that the cdf has been."""
        below = self._series(_ANGLES)
        tails = []
        for angles, beyond in ((_ANGLES, below), (_ANGLES[::-1], 1 - below[::-1])):
            # Going outwards from the middle, the series is trusted until it first gets this low.
            last, earlier = (
                np.flatnonzero(beyond[: np.argmax(beyond >= 0.5)] <= level).max(initial=-1) + 1
                for level in (self.tail_share, DECAY_SPAN * self.tail_share)
            )
            earlier = max(earlier, last + 1)
            fall = max(np.log(beyond[earlier] / beyond[last]), 1e-3)
            tails.append(_Tail(angles[last], beyond[last], fall / (angles[earlier] - angles[last])))
        inside = tails[0].angle <= _ANGLES
        return tails[0], tails[1], np.maximum.accumulate(np.where(inside, below, 0))

    def tails(self, x: Array) -> Array:
        """Return the mass below and above each point."""
        angle, (lower, upper, highest) = self._angle(x), self._table
        within = np.clip(angle, lower.angle, upper.angle)
        floor = highest[np.searchsorted(_ANGLES, within, side="right") - 1]
        below = np.clip(np.maximum(self._series(within), floor), lower.share, 1 - upper.share)
        below = np.where(angle < lower.angle, lower.beyond(angle), below)
        above = np.where(angle > upper.angle, upper.beyond(angle), 1 - below)
        return self.mass * np.array([np.where(angle > upper.angle, 1 - above, below), above])

    def density(self, x: Array) -> Array:
        angle, (lower, upper, _) = self._angle(x), self._table
        within = np.clip(angle, 0, np.pi)
        waves = (1 + 2 * np.cos(within[:, None] * self._orders) @ self._terms) / np.pi
        for tail, outside in ((lower, angle < lower.angle), (upper, angle > upper.angle)):
            waves = np.where(outside, abs(tail.rate) * tail.beyond(angle), waves)
        slope = sum(1 / gap for _, gap in self._gaps(x)) if self._ends else 1.0
        slope = slope / np.hypot(self._width, self._opened(x) - self._centre)
        inside = np.all([gap > 1e-300 for _, gap in self._gaps(x)] + [np.isfinite(x)], axis=0)
        return np.where(inside, self.mass * np.maximum(waves, 0) * slope * np.pi / self._length, 0)


def _sorted(values: Array, weights: Array) -> Weighted:
    order = np.argsort(values)
    return values[order], weights[order]


def _best_piece(values: Array, weights: Array, search: Search) -> _Piece:
    cumulative = np.cumsum(weights) / weights.sum()
    kept = slice(
        np.searchsorted(cumulative, NEGLIGIBLE), np.searchsorted(cumulative, 1 - NEGLIGIBLE) + 1
    )
    best = _Piece(values[kept], weights[kept], search)
    # A bound that the caller does not know of shows as values that crowd up to it.
    margin = 1e-12 * np.ptp(values[np.searchsorted(cumulative, [0.25, 0.75])])
    for bounded in (
        search._replace(low=values[0] - margin),
        search._replace(high=values[-1] + margin),
    ):
        if best.roughness > 1e-6:
            other = _Piece(values[kept], weights[kept], bounded)
            best = other if other.roughness < best.roughness / BOUND_GAIN else best
    return best


class Series:
    """A curve fitted to values and their weights, for each of some modes.

    Attributes
    ----------
    roughness : float
        The size of the first coefficients left out, which exceeds the error of the cdf.
    cut_short : bool
        Whether the coefficients were still falling at the last term allowed.
    tail_error : float
        The mass in a tail that is only continued, by which a probability there may be off.
    grid : ndarray
        Sorted points that span the mass.
    """

    def __init__(self, modes: Iterable[Weighted], search: Search) -> None:
        kept = [_sorted(*mode) for mode in modes if mode[1].sum() > NEGLIGIBLE]
        with np.errstate(all="ignore"):
            self._pieces = [_best_piece(*mode, search) for mode in kept]
        self._mass = sum(piece.mass for piece in self._pieces)
        self.roughness = sum(piece.mass * piece.roughness for piece in self._pieces)
        self.cut_short = any(piece.cut_short for piece in self._pieces)
        self.tail_error = max(piece.tail_share for piece in self._pieces)
        shares = special.ndtr(np.linspace(-7, 7, 29))
        self.grid = np.unique([np.interp(shares * w.sum(), np.cumsum(w), x) for x, w in kept])

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point."""
        with np.errstate(all="ignore"):
            below, above = np.sum([piece.tails(u) for piece in self._pieces], axis=0) / self._mass
        return below, above

    def density(self, u: Array) -> Array:
        """Return the density."""
        with np.errstate(all="ignore"):
            return np.sum([piece.density(u) for piece in self._pieces], axis=0) / self._mass

    def ppf(self, q: Array) -> Array:
        """Return quantiles."""
        return invert(lambda x: self.tails(x)[0], self.grid, q)
