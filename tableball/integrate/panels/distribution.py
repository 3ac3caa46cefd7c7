"""The distribution whose density is the panels' piecewise polynomial.

Its cdf is the polynomials' exact integral. Inverting that gives quantiles, and so draws (Olver and
Townsend 2013, "Fast inverse transform sampling in one and two dimensions"). Many draws from one
line are quicker by rejection, under a step function.
"""

from functools import cached_property
from math import ceil

import numpy as np
from numpy.polynomial import chebyshev

from tableball.expr.kernels import Array
from tableball.integrate.panels.chebyshev import DEGREE, TO_SERIES, WEIGHTS, Panels
from tableball.quantiles import solve_quantiles

# The cdf is tabulated at these places in a panel, so that each quantile starts in a tight bracket.
BRACKET_ENDS = np.linspace(-1, 1, 65)
_SERIES_TO_TABLE = chebyshev.chebvander(BRACKET_ENDS, DEGREE + 1).T
CELL_WIDTH = BRACKET_ENDS[1] - BRACKET_ENDS[0]
# The greatest second derivative of each Chebyshev polynomial, by the Markov brothers' inequality.
_CURVATURES = np.arange(DEGREE + 1) ** 2 * (np.arange(DEGREE + 1) ** 2 - 1) / 3
SPARE_PROPOSALS = 1.03  # times the number expected, so that one round is nearly always enough


def _evaluate(series: Array, panel: Array, x: Array) -> Array:
    """Return, for each place x in [-1, 1], the value of its own panel's Chebyshev series."""
    return chebyshev.chebval(x, series.T.take(panel, axis=1), tensor=False)


class PanelDistribution:
    """The normalised distribution of u along each of some lines."""

    def __init__(self, panels: Panels, lines: int = 1) -> None:
        self._panels = panels
        values = np.exp(panels.plain_logs - panels.log_masses(lines)[panels.line, None])
        self._density_series = (values * panels.half[:, None]) @ TO_SERIES
        self._shares = values @ WEIGHTS * panels.half
        self._before = np.cumsum(self._shares) - self._shares  # counting the earlier lines too

    @cached_property
    def _mass_series(self) -> Array:
        """For each panel, the series for the mass between its left edge and a place in it."""
        return chebyshev.chebint(self._density_series, lbnd=-1, axis=1)

    def _locate(self, u: Array) -> tuple[Array, Array]:
        """Return the panel of each point of a single line, and its place there in [-1, 1]."""
        t, centre, half = np.arcsinh(u), self._panels.centre, self._panels.half
        panel = np.minimum(np.searchsorted(centre + half, t), len(half) - 1)
        return panel, np.clip((t - centre[panel]) / half[panel], -1, 1)

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point of a single line."""
        panel, x = self._locate(u)
        share = self._shares[panel]
        below = np.clip(_evaluate(self._mass_series, panel, x), 0, share)
        # Summing from the right keeps the digits of a small upper tail.
        from_here_on = np.cumsum(self._shares[::-1])[::-1]
        after = np.r_[from_here_on[1:], 0.0]
        return self._before[panel] + below, after[panel] + (share - below)

    def density(self, u: Array) -> Array:
        """Return the density at points of a single line."""
        panel, x = self._locate(u)
        du_by_dx = self._panels.half[panel] * np.hypot(1, u)
        values = _evaluate(self._density_series, panel, x) / du_by_dx
        return np.where(np.isfinite(u), np.maximum(values, 0), 0.0)

    def ppf(self, q: Array, line: Array | int = 0) -> Array:
        """Return the points that have these shares of their lines' mass below them."""
        first = np.searchsorted(self._panels.line, line, side="left")
        last = np.searchsorted(self._panels.line, line, side="right") - 1
        cumulative = self._before[first] + q
        panel = np.clip(np.searchsorted(self._before, cumulative) - 1, first, last)
        x = self._place_of(np.ravel(cumulative - self._before[panel]), panel.ravel())
        return np.sinh(self._panels.centre[panel] + self._panels.half[panel] * x.reshape(q.shape))

    def _place_of(self, mass: Array, panel: Array) -> Array:
        """Return the place in each of these panels that has so much of the mass to its left."""
        used, row = np.unique(panel, return_inverse=True)
        series = self._mass_series[used]
        reached = (series @ _SERIES_TO_TABLE)[row, 1:] >= mass[:, None]
        reached[:, -1] = True  # whatever rounding says
        start = reached.argmax(axis=1)

        # The series is only as accurate as a share of its panel's whole mass. Adding that mass to
        # both sides asks the root finder for no more, and keeps its probabilities positive.
        def raised_mass(x: Array, row: Array, whole: Array) -> Array:
            return whole + _evaluate(series, row.astype(np.intp), x)

        whole = self._shares[panel]
        bracket = BRACKET_ENDS[start], BRACKET_ENDS[start + 1]
        return solve_quantiles(raised_mass, whole + mass, bracket, args=(row, whole))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws from a single line."""
        series = self._density_series
        at_ends = series @ _SERIES_TO_TABLE[:-1]
        # In a cell, a curve rises above its chord by at most its curvature times width² / 8.
        bulge = np.abs(series) @ _CURVATURES * CELL_WIDTH**2 / 8
        ceilings = np.maximum(np.maximum(at_ends[:, :-1], at_ends[:, 1:]) + bulge[:, None], 0)
        cells, total = np.arange(ceilings.size), ceilings.sum()
        found: list[Array] = []
        while (missing := count - sum(map(len, found))) > 0 or not found:
            size = ceil(missing * total * CELL_WIDTH * SPARE_PROPOSALS)
            # To count the proposals in each cell is quicker than to search for each one's cell.
            chosen = np.repeat(cells, rng.multinomial(size, ceilings.ravel() / total))
            where, height = rng.random((2, size))
            panel, cell = np.divmod(chosen, ceilings.shape[1])
            x = BRACKET_ENDS[cell] + CELL_WIDTH * where
            is_under = height * ceilings[panel, cell] < _evaluate(series, panel, x)
            found.append((self._panels.centre[panel] + self._panels.half[panel] * x)[is_under])
        return np.sinh(rng.permutation(np.concatenate(found))[:count])

    def draw_on_each_line(self, rng: np.random.Generator) -> Array:
        """Return one draw from every line."""
        lines = self._panels.line[-1] + 1
        return self.ppf(rng.random(lines), np.arange(lines))
