"""Recover a smooth density from the weighted values of a function on a lattice.

A lattice integrates exp(i·k·x) well until k nears the lattice's own frequency. The cosine series of
the density is therefore kept up to the point at which its coefficients stop falling. What rises
after that is the lattice's own pattern, unless another lattice shows the same: then it is a ripple.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.ndimage import minimum_filter1d

from tableball.expr.kernels import Array
from tableball.laws.mapped import invert

type Weighted = tuple[Array, Array]

MAX_TERMS = 600
NEGLIGIBLE = 1e-11
_WINDOW = 6  # a coefficient may be small by chance, so their size is judged over this many
_BINS = 2**14


class Search(NamedTuple):
    """Where to look for the end of a series."""

    low: float  # bounds on the values
    high: float
    hasty: bool  # whether to stop at the first dip, as suits values that lie along the lattice
    after: int = 0  # the number of terms that are known to matter


class _Piece:
    """The series for the sorted values round one mode, on a scale with no finite end."""

    def __init__(self, values: Array, weights: Array, search: Search) -> None:
        low, high, hasty, after = search
        self.mass, self.span = weights.sum(), values[[0, -1]]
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
        self.roughness, kept = np.inf, after
        while len(terms) < min(MAX_TERMS, 1.5 * kept + 30) and self.roughness > NEGLIGIBLE:
            waves *= turn
            terms.append(waves.sum())
            if len(terms) < after:
                continue
            if (size := max(map(abs, terms[-_WINDOW:]))) < self.roughness:
                self.roughness, kept = size, max(1, len(terms) - _WINDOW // 2)
            elif hasty and size > 10 * self.roughness:
                break
        self._terms, self._orders = np.real(terms[:kept]), np.arange(1, kept + 1)

    def _gaps(self, x: Array) -> list[tuple[int, Array]]:
        return [(sign, np.maximum(sign * (x - end), 1e-300)) for sign, end in self._ends]

    def _opened(self, x: Array) -> Array:
        return np.sum([sign * np.log(gap) for sign, gap in self._gaps(x)] or [x], axis=0)

    def _angle(self, x: Array) -> Array:
        drawn_in = np.arcsinh((self._opened(np.clip(x, *self.span)) - self._centre) / self._width)
        return np.pi * (drawn_in - self._start) / self._length

    def _spectrum(self, values: Array, weights: Array) -> Array:
        """Return many coefficients at once, to a few digits, by sharing values between bins."""
        whole, part = np.divmod(self._angle(values) * _BINS / np.pi, 1)
        bins = np.clip(whole, 0, _BINS).astype(np.intp)
        binned = np.bincount(np.r_[bins, bins + 1], np.r_[weights * (1 - part), weights * part])
        return np.fft.rfft(binned, 2 * _BINS)[: 2 * MAX_TERMS]

    def ripples(self, own: Weighted, other: Weighted) -> Array:
        """Return, by order, what the terms left out add to the cdf, where two lattices agree."""
        first, second = self._spectrum(*own), self._spectrum(*other)
        gaps, orders = np.abs(first - second), np.arange(len(first))
        # Once the lattices' own patterns have risen, a rough match may be chance, and later any.
        noise = np.cumsum(gaps) / self.mass
        slack = np.select([noise < 0.1, noise < 60], [0.7, 0.1])
        alike = minimum_filter1d(gaps < slack * np.abs(first), _WINDOW)
        return np.where(alike & (orders > len(self._terms)), np.abs(first) / (1 + orders), 0.0)

    def cdf(self, x: Array) -> Array:
        angle = self._angle(x)
        waves = np.sin(angle[:, None] * self._orders) @ (self._terms / self._orders)
        return self.mass * np.clip((angle + 2 * waves) / np.pi, 0, 1)

    def density(self, x: Array) -> Array:
        waves = 1 + 2 * np.cos(self._angle(x)[:, None] * self._orders) @ self._terms
        slope = sum(1 / gap for _, gap in self._gaps(x)) if self._ends else 1.0
        slope = slope / np.hypot(self._width, self._opened(x) - self._centre)
        inside = (x > self.span[0]) & (x < self.span[1])
        return np.where(inside, self.mass * np.maximum(waves, 0) * slope / self._length, 0.0)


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
            best = min(best, other, key=lambda piece: piece.roughness)
    return best


class Series:
    """A curve fitted to values and their weights, for each of some numbered modes.

    Attributes
    ----------
    roughness : float
        The size of the first coefficients left out, which exceeds the error of the cdf.
    grid : ndarray
        Sorted points that span the mass.
    """

    def __init__(self, modes: Mapping[int, Weighted], search: Search) -> None:
        self._modes = {k: _sorted(*mode) for k, mode in modes.items() if mode[1].sum() > NEGLIGIBLE}
        with np.errstate(all="ignore"):
            self._pieces = [_best_piece(*mode, search) for mode in self._modes.values()]
        self._mass = sum(piece.mass for piece in self._pieces)
        self.roughness = sum(piece.mass * piece.roughness for piece in self._pieces)
        shares = special.ndtr(np.linspace(-7, 7, 29))
        self.grid = np.unique(
            [np.interp(shares * w.sum(), np.cumsum(w), x) for x, w in self._modes.values()]
        )

    def terms_needed(self, other: "Series", tolerance: float) -> int:
        """Return how many terms reach past the ripples that both show, or 0 if there are none."""
        missed = np.zeros(2 * MAX_TERMS)
        for (k, mode), piece in zip(self._modes.items(), self._pieces, strict=True):
            with np.errstate(all="ignore"):
                missed += piece.ripples(mode, other._modes[k]) if k in other._modes else 0.0
        beyond = np.cumsum(missed[::-1])
        return int((beyond > tolerance / 10).sum()) + _WINDOW if beyond[-1] > tolerance else 0

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point."""
        below = np.sum([piece.cdf(u) for piece in self._pieces], axis=0) / self._mass
        return below, 1 - below

    def density(self, u: Array) -> Array:
        """Return the density."""
        with np.errstate(all="ignore"):
            return np.sum([piece.density(u) for piece in self._pieces], axis=0) / self._mass

    def ppf(self, q: Array) -> Array:
        """Return quantiles."""
        return invert(lambda x: self.tails(x)[0], self.grid, q)
