"""Panels: intervals on which a density is interpolated at Chebyshev points.

Integrating the interpolant is the rule of Clenshaw and Curtis (1960, "A method for numerical
integration on an automatic computer"), and its last Chebyshev coefficients estimate its error
(Trefethen 2013, "Approximation Theory and Approximation Practice").

Panels are laid in t = arcsinh(u), so that a few of them reach from 1 to 1e100. They may cover many
numbered *lines* at once, such as the parallel slices of a plane.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from tableball.expr.arrays import BISECTIONS
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.target import is_possible

DEGREE = 16  # of the interpolant. It is even, so that every second node makes a coarser rule
# On [-1, 1]. The ends are nodes too, so no jump can hide between a panel's last node and its edge.
NODES = chebyshev.chebpts2(DEGREE + 1)
# Values at the nodes, times this matrix, are the coefficients of their interpolant.
TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE)).T

ROUNDING_DEPTH = 37.0  # a mass this many nats below the whole is lost in the rounding of their sum
SEARCHED_AT_ONCE = 64  # points, in a search for an edge. So few cost little more than one
EDGE_MARGIN = 4  # floats, left out on each side of the support's edge so that no node rounds across
MAX_GAP_SHARE = 1e-8  # of a panel, which may be left out at a break
NARROWEST_SHARE = 1e-15  # of a panel's distance from 0, below which floats cannot part its nodes
NARROWEST_AT_ZERO = 1e-40  # floats go on far longer there, but the halving must stop somewhere

type LineDensity = Callable[[Array, Array], Array]
"""Takes the numbers of lines and a coordinate u on each, and returns the log density there."""


def _clenshaw_curtis_weights(nodes: Array) -> Array:
    """Return the integral over [-1, 1] of the polynomial that is 1 at each node alone."""
    series = np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1))
    antiderivatives = chebyshev.chebint(series, lbnd=-1)
    return antiderivatives.sum(axis=0)  # their values at 1, where every Chebyshev polynomial is 1


WEIGHTS = _clenshaw_curtis_weights(NODES)
COARSE_WEIGHTS = _clenshaw_curtis_weights(NODES[::2])


class Panels(NamedTuple):
    """Panels, sorted by line and then by position.

    Attributes
    ----------
    line : ndarray of int
        The line that each is on.
    centre, half : ndarray
        The middle of each in t, and half its width.
    logs : ndarray
        The log density of t at the nodes, a row for each panel. It may hold penalties and NaN.
    """

    line: Array
    centre: Array
    half: Array
    logs: Array

    @classmethod
    def evaluated(cls, density: LineDensity, line: Array, centre: Array, half: Array) -> "Panels":
        """Return panels with the density filled in."""
        t = centre[:, None] + half[:, None] * NODES
        logs = density(np.repeat(line, len(NODES)), np.sinh(t).ravel()).reshape(t.shape)
        return cls(line, centre, half, logs + np.log(np.cosh(t)))

    @classmethod
    def between(cls, density: LineDensity, lines: int, edges: Array) -> "Panels":
        """Return the panels between some sorted values of t, the same on every line."""
        centres, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        line = np.repeat(np.arange(lines), len(centres))
        return cls.evaluated(density, line, np.tile(centres, lines), np.tile(halves, lines))

    @classmethod
    def joined(cls, *parts: "Panels") -> "Panels":
        """Return several sets of panels as one."""
        panels = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return panels.only(np.lexsort((panels.centre, panels.line)))

    def only(self, which: Array) -> "Panels":
        """Return some of the panels."""
        return Panels(*(field[which] for field in self))

    @property
    def t(self) -> Array:
        """The nodes, a row for each panel."""
        return self.centre[:, None] + self.half[:, None] * NODES

    @property
    def divisible(self) -> Array:
        """Whether floats can tell apart the nodes of each panel's halves."""
        return self.half > NARROWEST_SHARE * np.abs(self.centre) + NARROWEST_AT_ZERO

    @property
    def plain_logs(self) -> Array:
        """The log density as it is integrated, with -inf in place of penalties and NaN."""
        return np.where(is_possible(self.logs), self.logs, -np.inf)

    def weighted_nodes(self, coarse: bool = False) -> tuple[Array, Array]:
        """Return the nodes in u and the log of the mass at each, a row for each panel."""
        stride, weights = (2, COARSE_WEIGHTS) if coarse else (1, WEIGHTS)
        log_masses = self.plain_logs[:, ::stride] + np.log(weights * self.half[:, None])
        return np.sinh(self.t[:, ::stride]), log_masses

    def shares(self, log_mass: Array) -> tuple[Array, Array]:
        """Return each panel's mass, and the error of its interpolant, as shares of these masses."""
        values = np.exp(self.plain_logs - log_mass[:, None]) * self.half[:, None]
        last_two = values @ TO_SERIES[:, -2:]  # one alone may vanish by symmetry
        return values @ WEIGHTS, np.abs(last_two).sum(axis=1)

    def log_masses(self, lines: int) -> Array:
        """Return the log of each line's integral."""
        each = logsumexp(self.plain_logs + np.log(WEIGHTS), axis=1) + np.log(self.half)
        totals = np.full(lines, -np.inf)
        np.logaddexp.at(totals, self.line, each)
        return totals

    def split(self, which: Array, density: LineDensity, breaks: Array | None = None) -> "Panels":
        """Return these panels with some of them cut in two."""
        return Panels.joined(self.only(~which), self.only(which)._halves(density, breaks))

    def _halves(self, density: LineDensity, breaks: Array | None) -> "Panels":
        """Return two panels for each, cut at an edge of the support, a break or the middle."""
        first_ends, second_starts = self._at_breaks(breaks)
        which, edge = self._edges_of_support(density)
        centre, half = self.centre[which], self.half[which]
        margin = EDGE_MARGIN * np.spacing(np.abs(centre) + half)
        inside = np.abs(edge - centre) < half - 2 * margin
        first_ends[which[inside]] = (edge - margin)[inside]
        second_starts[which[inside]] = (edge + margin)[inside]
        left = np.column_stack([self.centre - self.half, second_starts]).ravel()
        right = np.column_stack([first_ends, self.centre + self.half]).ravel()
        line = np.repeat(self.line, 2)
        return Panels.evaluated(density, line, (left + right) / 2, (right - left) / 2)

    def _at_breaks(self, breaks: Array | None) -> tuple[Array, Array]:
        """Return the two sides of the break nearest to each panel's middle, or else that middle."""
        if breaks is None:
            return self.centre.copy(), self.centre.copy()
        starts, ends = np.arcsinh(breaks)
        nearest = np.searchsorted((starts[1:] + starts[:-1]) / 2, self.centre)
        margin = EDGE_MARGIN * np.spacing(np.abs(self.centre) + self.half)
        before, after = starts[nearest] - margin, ends[nearest] + margin
        inside = (before > self.centre - self.half) & (after < self.centre + self.half)
        inside &= after - before < MAX_GAP_SHARE * self.half
        return np.where(inside, before, self.centre), np.where(inside, after, self.centre)

    def _edges_of_support(self, density: LineDensity) -> tuple[Array, Array]:
        """Return the panels in which the density jumps to zero, and the t of the highest jump.

        A search finds it for a point or a few a step, where halving the panel would take 34.
        """
        possible, logs = is_possible(self.logs), self.plain_logs
        crosses = possible[:, 1:] != possible[:, :-1]
        jumps = np.where(crosses, np.maximum(logs[:, 1:], logs[:, :-1]), -np.inf)
        which = np.flatnonzero(jumps.max(axis=1) > logs.max(axis=1) - ROUNDING_DEPTH)
        if not which.size:
            return which, np.empty(0)
        node, t = jumps[which].argmax(axis=1), self.t
        possible_after = possible[which, node + 1]

        def is_past(t: Array) -> Array:
            lines = np.broadcast_to(self.line[which], t.shape).ravel()
            return (
                is_possible(density(lines, np.sinh(t).ravel())).reshape(t.shape) == possible_after
            )

        return which, _first_past(is_past, t[which, node], t[which, node + 1])


def _first_past(is_past: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Do what `bisect` does, but cut a few brackets into many sections, and so in fewer calls."""
    sections, each = max(2, SEARCHED_AT_ONCE // len(low)), np.arange(len(low))
    for _ in range(int(BISECTIONS / np.log2(sections)) + 1):
        if (np.nextafter(low, high) == high).all():
            break
        ends = np.linspace(low, high, sections + 1)
        first = np.vstack([is_past(ends[1:-1]), np.ones(len(low), dtype=bool)]).argmax(axis=0)
        low, high = ends[first, each], ends[first + 1, each]
    return (low + high) / 2
