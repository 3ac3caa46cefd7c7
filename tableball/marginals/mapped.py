"""The distribution of a function of one variable."""

from collections.abc import Callable
from functools import cached_property, reduce
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array, bisect
from tableball.marginals.distribution import Distribution

MAX_TURNS = 200


class Curve(Protocol):
    """The distribution of one continuous scalar."""

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point."""

    def density(self, u: Array) -> Array:
        """Return the density."""

    def ppf(self, q: Array) -> Array:
        """Return quantiles."""


class ElementCurve:
    """The first element of a law, as a curve."""

    def __init__(self, law: Distribution) -> None:
        self.law = law

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point."""
        first = np.zeros(len(u), np.intp)
        return self.law.tail(first, u, False), self.law.tail(first, u, True)

    def density(self, u: Array) -> Array:
        """Return the density."""
        return self.law.density(np.zeros(len(u), np.intp), u)

    def ppf(self, q: Array) -> Array:
        """Return quantiles."""
        return self.law.ppf(np.zeros(len(q), np.intp), q)


class Mapped(Curve):
    """A curve taken through a function that may turn, jump or stand still.

    It may do so in a very short stretch, but only round a zero of one of the `residuals`.
    """

    def __init__(
        self, curve: Curve, function: Callable[[Array], Array], *residuals: Callable[[Array], Array]
    ) -> None:
        self.curve, self.function, self._residuals = curve, function, residuals

    def _grid(self) -> Array:
        knots = np.unique(self.curve.ppf(special.ndtr(np.linspace(-8, 8, 65))))
        if not np.isfinite(self.function(self.curve.ppf(np.array([1e-7, 1 - 1e-7])))).all():
            raise NoExactSolution("it is NaN, or beyond floating point, for values that have mass")
        grid = np.interp(np.arange(32 * len(knots) - 31) / 32, np.arange(len(knots)), knots)
        return reduce(_dense_at_zeros, self._residuals, grid)

    @cached_property
    def _stretches(self) -> list[tuple[Array, Array, int]]:
        """The stretches on which the function is monotone: points, rising values, and direction."""
        grid = self._grid()
        values = self.function(grid)
        if np.isnan(values).any():
            raise NoExactSolution("it is NaN for some values that have mass")
        with np.errstate(invalid="ignore"):
            moving = np.flatnonzero(np.abs(np.diff(values)) > 1e-14 * np.abs(values[1:]))
        signs = np.sign(np.diff(values)[moving]) if moving.size else np.ones(1)
        turns = np.flatnonzero(np.diff(signs))
        if len(turns) > MAX_TURNS:
            raise NoExactSolution("it rises and falls too often")
        cuts = moving[turns] + 1
        if turns.size:
            bracket = grid[cuts - 1], grid[cuts], grid[moving[turns + 1] + 1]
            with np.errstate(invalid="ignore"):  # SciPy divides 0 by 0 on a level top
                tops = elementwise.find_minimum(
                    lambda u, sign: -sign * self.function(u),
                    bracket,
                    args=(signs[turns],),
                    tolerances={"xrtol": 1e-13},
                )
            grid[cuts] = np.where(np.isfinite(tops.x), tops.x, grid[cuts])
            values[cuts] = self.function(grid[cuts])
        directions = signs[np.r_[0, turns + 1]].astype(int)
        spans = (slice(start, stop + 1) for start, stop in pairwise([0, *cuts, len(grid) - 1]))
        return [(grid[s][::d], values[s][::d], d) for s, d in zip(spans, directions, strict=True)]

    def _crossing(self, grid: Array, values: Array, x: Array) -> Array:
        after = np.clip(np.searchsorted(values, x, side="right"), 1, len(grid) - 1)
        return bisect(lambda u: self.function(u) > x, grid[after - 1], grid[after])

    def _between(self, a: Array, b: Array) -> Array:
        (below_a, above_a), (below_b, above_b) = self.curve.tails(a), self.curve.tails(b)
        return np.abs(np.where(below_a + below_b < 1, below_b - below_a, above_a - above_b))

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point."""
        below, above = np.zeros((2, len(u)))
        for grid, values, _ in self._stretches:
            crossing = self._crossing(grid, values, u)
            below += np.where(u < values[0], 0, self._between(grid[:1], crossing))
            above += np.where(u >= values[-1], 0, self._between(crossing, grid[-1:]))
        return below, above

    def density(self, u: Array) -> Array:
        """Return the density."""
        total = np.zeros(len(u))
        for grid, values, _ in self._stretches:
            if not (inside := (u > values[0]) & (u < values[-1])).any():
                continue
            crossing = self._crossing(grid, values, u[inside])
            after = np.clip(np.searchsorted(values, u[inside]), 1, len(grid) - 1)
            step = np.abs(grid[after] - grid[after - 1]) / 4
            step = np.minimum(step, np.abs(crossing[:, None] - grid[[0, -1]]).min(axis=1) / 4)
            far, near = (
                self.function(crossing + k * step) - self.function(crossing - k * step)
                for k in (2, 1)
            )
            with np.errstate(all="ignore"):
                each = self.curve.density(crossing) / np.abs((8 * near - far) / (12 * step))
            miss = np.abs(self.function(crossing) - u[inside])
            jumped = miss > 1e-6 * np.abs(near) + 1e-14 * np.abs(u[inside])
            total[inside] += np.where(jumped, 0.0, each)
        return total

    def ppf(self, q: Array) -> Array:
        """Return quantiles."""
        if len(self._stretches) == 1:
            return self.function(
                self.curve.ppf(q if self._stretches[0][2] > 0 else 1 - np.maximum(q, 2e-16))
            )
        values = np.concatenate([values for _, values, _ in self._stretches])
        return invert(lambda x: self.tails(x)[0], np.unique(values[np.isfinite(values)]), q)


def _dense_at_zeros(grid: Array, residual: Callable[[Array], Array]) -> Array:
    signs = residual(grid) > 0
    if not (at := np.flatnonzero(np.diff(signs))).size:
        return grid
    zeros = bisect(lambda u: (residual(u) > 0) == signs[at + 1], grid[at], grid[at + 1])
    near = np.geomspace(1e-9, 1, 30)[:, None] * np.diff(grid)[at]
    return np.union1d(grid, np.clip([zeros - near, zeros + near], grid[0], grid[-1]))


def invert(cdf: Callable[[Array], Array], grid: Array, q: Array) -> Array:
    """Return quantiles, given a sorted grid that spans the mass."""
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, 200).astype(int))]
    after = np.clip(np.searchsorted(np.maximum.accumulate(cdf(grid)), q), 1, len(grid) - 1)
    found = elementwise.find_root(
        lambda x, q: cdf(x) - q,
        (grid[after - 1], grid[after]),
        args=(q,),
        tolerances={"fatol": 1e-14},
    )
    return np.where(np.isfinite(found.x), found.x, np.where(q < 0.5, grid[after - 1], grid[after]))
