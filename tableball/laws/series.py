"""Recover a smooth density from the weighted values of a function on a lattice.

A lattice integrates exp(i·k·x) well until k nears the lattice's own frequency. The cosine series of
the density is therefore kept up to the point at which its coefficients stop falling.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from tableball.expr.kernels import Array
from tableball.laws.mapped import invert

MAX_TERMS = 600
NEGLIGIBLE = 1e-11
_WINDOW = 6  # a coefficient may be small by chance, so their size is judged over this many


class _Piece:
    """The series for the sorted values round one mode, on a scale with no finite end."""

    def __init__(self, values: Array, weights: Array, plain: bool, low: float, high: float) -> None:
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
        self.roughness, kept = np.inf, 0
        while len(terms) < min(MAX_TERMS, 1.5 * kept + 30) and self.roughness > NEGLIGIBLE:
            waves *= turn
            terms.append(waves.sum())
            if (size := np.abs(terms[-_WINDOW:]).max()) < self.roughness:
                self.roughness, kept = size, max(1, len(terms) - _WINDOW // 2)
            elif plain and size > 10 * self.roughness:
                break
        self._terms, self._orders = np.real(terms[:kept]), np.arange(1, kept + 1)

    def _gaps(self, x: Array) -> list[tuple[int, Array]]:
        return [(sign, np.maximum(sign * (x - end), 1e-300)) for sign, end in self._ends]

    def _opened(self, x: Array) -> Array:
        return np.sum([sign * np.log(gap) for sign, gap in self._gaps(x)] or [x], axis=0)

    def _angle(self, x: Array) -> Array:
        drawn_in = np.arcsinh((self._opened(np.clip(x, *self.span)) - self._centre) / self._width)
        return np.pi * (drawn_in - self._start) / self._length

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


def _sorted(values: Array, weights: Array) -> tuple[Array, Array]:
    order = np.argsort(values)
    return values[order], weights[order]


def _best_piece(values: Array, weights: Array, plain: bool, low: float, high: float) -> _Piece:
    cumulative = np.cumsum(weights) / weights.sum()
    kept = slice(
        np.searchsorted(cumulative, NEGLIGIBLE), np.searchsorted(cumulative, 1 - NEGLIGIBLE) + 1
    )
    best = _Piece(values[kept], weights[kept], plain, low, high)
    # A bound that the caller does not know of shows as values that crowd up to it.
    margin = 1e-12 * np.ptp(values[np.searchsorted(cumulative, [0.25, 0.75])])
    for ends in ((values[0] - margin, high), (low, values[-1] + margin)):
        if best.roughness > 1e-6:
            other = _Piece(values[kept], weights[kept], plain, *ends)
            best = min(best, other, key=lambda piece: piece.roughness)
    return best


class Series:
    """A curve fitted to values between `low` and `high`, with their weights, for each mode.

    The values are `plain` if they are those of an integrated variable itself. Round one mode its
    density has no ripples, so coefficients that fall and then rise again are the lattice's.

    Attributes
    ----------
    roughness : float
        The size of the first coefficients left out, which exceeds the error of the cdf.
    grid : ndarray
        Sorted points that span the mass.
    """

    def __init__(
        self, modes: Sequence[tuple[Array, Array]], plain: bool, low: float, high: float
    ) -> None:
        modes = [_sorted(*mode) for mode in modes if mode[1].sum() > NEGLIGIBLE]
        with np.errstate(all="ignore"):
            self._pieces = [_best_piece(*mode, plain, low, high) for mode in modes]
        self._mass = sum(piece.mass for piece in self._pieces)
        self.roughness = sum(piece.mass * piece.roughness for piece in self._pieces)
        shares = special.ndtr(np.linspace(-7, 7, 29))
        self.grid = np.unique(
            [
                x[np.searchsorted(np.cumsum(w), shares * w.sum()).clip(max=len(x) - 1)]
                for x, w in modes
            ]
        )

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
