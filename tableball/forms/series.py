"""Recover a smooth density from the weighted values of a function on a lattice.

A lattice integrates cos(k·x) well until k nears the lattice's own frequency. The cosine series of
the density is therefore kept up to the point at which its coefficients stop falling.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.expr.kernels import Array
from tableball.forms.mapped import invert

MAX_TERMS = 400
_WINDOW = 8  # coefficients oscillate, so their size is judged over this many


class Scale(NamedTuple):
    """A rising map that may make a density smoother, and its slope."""

    forward: Callable[[Array], Array]
    slope: Callable[[Array], Array]


def _opened(low: float, high: float) -> Scale:
    """Return the map that sends whichever ends are finite to infinity."""
    ends = [(sign, end) for sign, end in ((1, low), (-1, high)) if np.isfinite(end)]
    if not ends:
        return Scale(lambda x: x, np.ones_like)
    return Scale(
        lambda x: sum(sign * np.log(np.maximum(sign * (x - end), 1e-300)) for sign, end in ends),
        lambda x: sum(1 / np.maximum(sign * (x - end), 1e-300) for sign, end in ends),
    )


class _Piece:
    """The series for one cluster of sorted values."""

    def __init__(self, values: Array, weights: Array, scale: Scale) -> None:
        self.scale, self.mass, self.ends = scale, weights.sum(), values[[0, -1]]
        opened, shares = scale.forward(values), weights / self.mass
        low, self.centre, high = opened[
            np.searchsorted(np.cumsum(shares), special.ndtr([-1, 0, 1]))
        ]
        self.width = 2 * (high - low) + 1e-300
        first, last = np.arcsinh((opened[[0, -1]] - self.centre) / self.width)
        self.start, self.length = first, last - first + 1e-300
        cosine = np.cos(self._angle(values))
        previous, current, terms = np.ones(len(values)), cosine, []
        self.roughness, kept = np.inf, 0
        while len(terms) < min(MAX_TERMS, 2 * kept + 40) and self.roughness > 1e-11:
            terms.append(current @ shares)
            previous, current = current, 2 * cosine * current - previous
            if len(terms) >= _WINDOW and (size := np.abs(terms[-_WINDOW:]).max()) < self.roughness:
                self.roughness, kept = size, len(terms) - _WINDOW // 2
        self.terms, self.orders = np.array(terms[:kept]), np.arange(1, kept + 1)

    def _angle(self, x: Array) -> Array:
        drawn_in = np.arcsinh(
            (self.scale.forward(np.clip(x, *self.ends)) - self.centre) / self.width
        )
        return np.pi * (drawn_in - self.start) / self.length

    def cdf(self, x: Array) -> Array:
        angle = self._angle(x)
        waves = np.sin(angle[:, None] * self.orders) @ (self.terms / self.orders)
        return self.mass * np.clip((angle + 2 * waves) / np.pi, 0, 1)

    def density(self, x: Array) -> Array:
        waves = 1 + 2 * np.cos(self._angle(x)[:, None] * self.orders) @ self.terms
        slope = self.scale.slope(x) / np.hypot(self.width, self.scale.forward(x) - self.centre)
        inside = (x > self.ends[0]) & (x < self.ends[1])
        return np.where(inside, self.mass * np.maximum(waves, 0) * slope / self.length, 0.0)


class Series:
    """A curve fitted to weighted values that lie between `low` and `high`."""

    def __init__(self, values: Array, weights: Array, low: float, high: float) -> None:
        order = np.argsort(values)
        values, weights = values[order], weights[order]
        cumulative = np.cumsum(weights)
        kept = (cumulative > 1e-13) & (cumulative - weights < cumulative[-1] - 1e-13)
        values, weights = values[kept], weights[kept] / weights[kept].sum()
        self.grid = values[
            np.minimum(
                np.searchsorted(np.cumsum(weights), special.ndtr(np.linspace(-8, 8, 65))),
                len(values) - 1,
            )
        ]
        self._pieces = []
        with np.errstate(all="ignore"):
            for some in np.split(np.arange(len(values)), _gaps(values, weights)):
                # A bound that the caller does not know of shows as values that crowd up to it.
                first, last = values[some[[0, -1]]]
                margin = 1e-9 * np.diff(np.quantile(values[some], [0.25, 0.75]))[0]
                ends = dict.fromkeys([(low, high), (first - margin, high), (low, last + margin)])
                pieces: list[_Piece] = []
                for pair in ends:
                    if not pieces or pieces[0].roughness > 1e-7:
                        pieces.append(_Piece(values[some], weights[some], _opened(*pair)))
                self._pieces.append(min(pieces, key=lambda piece: piece.roughness))

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point."""
        below = np.minimum(sum(piece.cdf(u) for piece in self._pieces), 1.0)
        return below, 1 - below

    def density(self, u: Array) -> Array:
        """Return the density."""
        with np.errstate(all="ignore"):
            return np.sum([piece.density(u) for piece in self._pieces], axis=0)

    def ppf(self, q: Array) -> Array:
        """Return quantiles."""
        return invert(lambda x: self.tails(x)[0], np.unique(self.grid), q)


def _gaps(values: Array, weights: Array) -> Array:
    """Return where far-apart modes part: wide, empty stretches with real mass on each side."""
    cumulative = np.cumsum(weights)[:-1]
    quiet = np.maximum(weights[1:], weights[:-1]) < 1e-9
    between = (cumulative > 1e-6) & (cumulative < 1 - 1e-6)
    wide = np.diff(values) > 0.02 * np.ptp(values[1:][between] if between.any() else values)
    cuts = np.flatnonzero(quiet & between & wide)
    return cuts[np.diff(cumulative[cuts], prepend=0) > 1e-7] + 1
