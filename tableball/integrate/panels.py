"""Cover lines with Chebyshev panels, halving them until a density is resolved on each."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from tableball.errors import NotConverged
from tableball.expr.kernels import Array, bisect, logsumexp
from tableball.integrate.safeguards.far_ends import LEVEL
from tableball.integrate.target import IMPOSSIBLE, Axis, Diverges

DEGREE = 16
# The ends are nodes too, so a jump cannot hide between a panel's last node and its edge.
NODES = chebyshev.chebpts2(DEGREE + 1)
DEPTH = 37.0  # mass below exp(-DEPTH) of the whole is lost in rounding
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE)).T
# Panels are laid in t = arcsinh(u), slightly off centre because densities often misbehave at 0.
_EDGES = np.array([-28, -14, -8, -5, -3, -1.8, -0.9, 0, 0.9, 1.8, 3, 5, 8, 14, 28]) + 0.0137


def _weights(nodes: Array) -> Array:
    series = np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1))
    return chebyshev.chebint(series, lbnd=-1).sum(axis=0)  # each polynomial is 1 at the right end


WEIGHTS, COARSE_WEIGHTS = _weights(NODES), _weights(NODES[::2])

type LineDensity = Callable[[Array, Array], Array]
"""The log density at each pair of a line's number and a coordinate u."""


class Panels(NamedTuple):
    """Panels sorted by line and position, with the log density of t at their nodes."""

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
    def joined(cls, *parts: "Panels") -> "Panels":
        """Return several sets of panels as one."""
        panels = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return panels.only(np.lexsort((panels.centre, panels.line)))

    def only(self, which: Array) -> "Panels":
        """Return some of the panels."""
        return Panels(*(field[which] for field in self))

    def halved(self, density: LineDensity) -> "Panels":
        """Return two panels for each, cut in the middle or at an edge of the support."""
        before, after = self.centre.copy(), self.centre.copy()
        possible, known = self.logs > IMPOSSIBLE, self.known
        beside = np.where(
            np.diff(possible, axis=1), np.maximum(known[:, 1:], known[:, :-1]), -np.inf
        )
        edged = np.flatnonzero(beside.max(axis=1) > known.max(axis=1) - DEPTH)
        if edged.size:  # finding it point by point is far cheaper than panel by panel
            gap, t = beside[edged].argmax(axis=1), self.t
            rising = possible[edged, gap + 1]

            def is_past(t: Array) -> Array:
                return (density(self.line[edged], np.sinh(t)) > IMPOSSIBLE) == rising

            edge = bisect(is_past, t[edged, gap], t[edged, gap + 1])
            margin = 4 * np.spacing(np.abs(self.centre[edged]) + self.half[edged])
            inside = np.abs(edge - self.centre[edged]) < self.half[edged] - 2 * margin
            before[edged[inside]] = (edge - margin)[inside]
            after[edged[inside]] = (edge + margin)[inside]
        left = np.column_stack([self.centre - self.half, after]).ravel()
        right = np.column_stack([before, self.centre + self.half]).ravel()
        return Panels.evaluated(
            density, np.repeat(self.line, 2), (left + right) / 2, (right - left) / 2
        )

    @property
    def t(self) -> Array:
        """The nodes."""
        return self.centre[:, None] + self.half[:, None] * NODES

    @property
    def divisible(self) -> Array:
        """Whether floats can tell apart the nodes of each panel's halves."""
        return self.half > 1e-15 * np.abs(self.centre) + 1e-40

    @property
    def known(self) -> Array:
        """The log density, taken as -inf where it is unknown or stands for a breach."""
        return np.where(self.logs > IMPOSSIBLE, self.logs, -np.inf)

    def shares(self, log_mass: Array) -> tuple[Array, Array]:
        """Return each panel's mass, and the error of its interpolant, as shares of these masses."""
        values = np.exp(self.known - log_mass[:, None]) * self.half[:, None]
        return values @ WEIGHTS, np.abs(values @ _TO_SERIES[:, -2:]).sum(axis=1)

    def log_masses(self, lines: int) -> Array:
        """Return the log of each line's integral."""
        each = logsumexp(self.known + np.log(WEIGHTS), axis=1) + np.log(self.half)
        totals = np.full(lines, -np.inf)
        np.logaddexp.at(totals, self.line, each)
        return totals


def resolve(
    density: LineDensity,
    lines: int,
    axis: Axis,
    marks: Array,
    tolerance: float,
    best: float = np.inf,
) -> tuple[Panels, Array]:
    """Resolve the density along each of several lines.

    Parameters
    ----------
    density : callable
    lines : int
    axis : Axis
        The coordinate that runs along the lines.
    marks : ndarray
        Positions at which to have a node from the start.
    tolerance : float
        The share of a line's mass by which one panel's interpolant may be off.
    best : float
        If not +inf, the lines are slices of one integral, and this is the most massive so far.
        A slice far below the best then gets only the accuracy that it needs.

    Returns
    -------
    Panels
    ndarray
        Each line's relative error.
    """
    low, high = np.arcsinh(axis.limits)
    edges = np.unique(np.clip(np.r_[low, _EDGES, np.arcsinh(marks), high], low, high))
    centres, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    line = np.repeat(np.arange(lines), len(centres))
    active = Panels.evaluated(density, line, np.tile(centres, lines), np.tile(halves, lines))
    finished, errors = [], np.zeros(lines)
    with np.errstate(all="ignore"):
        while len(active.line):
            masses = np.maximum(active.log_masses(lines), IMPOSSIBLE)
            best = max(best, masses.max())
            deficits = np.zeros(lines) if best == np.inf else np.maximum(best - masses - 5, 0)
            split, error = _verdict(active, masses[active.line], deficits[active.line], tolerance)
            splits, error = (np.bincount(active.line, x, lines) for x in (split, error))
            # Noise from rounding does not go away, however many panels it is spread over.
            most = np.where(error > 30 * tolerance, 5000, 200)
            busy = ((splits > 0) & (splits < most))[active.line]
            errors[active.line] = error[active.line]
            finished.append(active.only(~busy))
            if not busy.any():
                break
            active = Panels.joined(
                active.only(busy & ~split), active.only(busy & split).halved(density)
            )
        panels = Panels.joined(*finished)
        masses = panels.log_masses(lines)
        _check_cliffs(panels, masses if best == np.inf else np.maximum(masses, best), axis)
        errors += _left_out(panels, masses)
    return panels, errors


def _left_out(panels: Panels, masses: Array) -> Array:
    """Return each line's share in the slivers that are skipped at the edges of its support."""
    gaps = np.diff(panels.centre) - panels.half[1:] - panels.half[:-1]
    ends = np.stack([panels.known[1:, 0], panels.known[:-1, -1]])
    edge = (np.diff(panels.line) == 0) & (np.isinf(ends).sum(axis=0) == 1)
    line = panels.line[1:][edge]
    return np.bincount(
        line, gaps[edge] * np.exp(ends.max(axis=0)[edge] - masses[line]), len(masses)
    )


def _verdict(panels: Panels, mass: Array, deficit: Array, tolerance: float) -> tuple[Array, Array]:
    """Return which panels to halve, and each one's error as a share of its line's mass."""
    share, error = panels.shares(mass)
    # The root holds light panels to a tighter share, which keeps the tails' probabilities accurate.
    allowed = tolerance * np.sqrt(share + 1e-8) * np.exp(deficit) + 1e-15 * np.abs(mass)
    top = np.fmax.reduce(panels.logs, axis=1)
    peak = _peak_bounds(panels)
    slack = np.where(mass > IMPOSSIBLE, 1 + 0.1 * deficit + 1e-13 * np.abs(mass), 0)
    hidden = (peak > top + slack) & (peak + np.log(panels.half) > mass - DEPTH + deficit / 2)
    return ((error > allowed) | hidden) & panels.divisible, error


def _peak_bounds(panels: Panels) -> Array:
    """Return how high the log density might rise between the nodes of each panel.

    A mode far narrower than the nodes' spacing still shows in logs, as a node that stands above its
    neighbours. Extending the slope from each side across the other gap bounds a concave peak.
    """
    logs, gaps = panels.logs, panels.half[:, None] * np.diff(NODES)
    rises = np.diff(logs, axis=1)
    # The fall from a possible point to an impossible one says nothing of the slope.
    rises[(logs[:, 1:] > IMPOSSIBLE) != (logs[:, :-1] > IMPOSSIBLE)] *= 1e-305
    rises = np.clip(rises, -1e300, 1e300)
    rises[np.isinf(logs[:, 1:]) | np.isinf(logs[:, :-1])] = 0
    rises, gaps = rises.ravel(), gaps.ravel()
    before = np.flatnonzero((rises[:-1] >= 0) & (rises[1:] <= 0))
    left, right = before // DEGREE, (before + 1) // DEGREE
    ratio = gaps[before + 1] / gaps[before]
    heights = logs[:, 1:].ravel()[before]
    heights += 2 * np.maximum(rises[before] * ratio, -rises[before + 1] / ratio)
    parted = (left != right) & ((logs[left, -1] > IMPOSSIBLE) != (logs[right, 0] > IMPOSSIBLE))
    heights[parted | (panels.line[left] != panels.line[right])] = -np.inf
    bounds = np.full(len(logs), -np.inf)
    for side in (left, right):
        np.fmax.at(bounds, side, heights)
    return bounds


def _check_cliffs(panels: Panels, masses: Array, axis: Axis) -> None:
    """Refuse if the density still matters where it stops being known."""
    t, logs = panels.t.ravel(), panels.logs.ravel()
    line, remoteness = np.repeat(panels.line, len(NODES)), axis.remoteness(np.sinh(t))
    # So far out, a zero is an overflow and not the end of the support.
    unknown = np.isnan(logs) | ((remoteness > 200) & ~(logs > IMPOSSIBLE))
    ends = np.diff(line) != 0
    cliffs = np.r_[unknown[1:] | ends, True] | np.r_[True, unknown[:-1] | ends]
    cliffs = np.flatnonzero(cliffs & (logs > IMPOSSIBLE) & (logs > masses[line] - 18))
    for cliff in cliffs[np.argsort(-logs[cliffs])][:4]:
        same = (line == line[cliff]) & (logs > IMPOSSIBLE)
        # The mass in each e-fold: t counts those of a plain axis, and u those of a log.
        heights = logs if axis.infinite_ends is None else logs - np.log(np.cosh(t))
        inner = np.flatnonzero(same)[np.abs(t[same] - 0.9 * t[cliff]).argmin()]
        fall, way = heights[inner] - heights[cliff], remoteness[cliff] - remoteness[inner]
        if remoteness[cliff] > 20 and way > 0 and fall < -LEVEL * way:
            raise Diverges(axis)
    if len(cliffs):
        far = remoteness[cliffs[0]] > 200
        reason = "falls off too slowly" if far else "is NaN right beside where it is large"
        raise NotConverged(f"along {axis.name}, the density {reason}")


class Curves:
    """The distribution of u along each line, from the panels' interpolants."""

    def __init__(self, panels: Panels, lines: int) -> None:
        self.panels = panels
        values = np.exp(panels.known - panels.log_masses(lines)[panels.line, None])
        self.series = (values * panels.half[:, None]) @ _TO_SERIES
        self.shares = values @ WEIGHTS * panels.half
        self.before = np.cumsum(self.shares) - self.shares

    @cached_property
    def integrals(self) -> Array:
        """The series for the mass between a panel's left edge and a point in it."""
        return chebyshev.chebint(self.series, lbnd=-1, axis=1)

    def _locate(self, u: Array) -> tuple[Array, Array]:
        t, panels = np.arcsinh(u), self.panels
        index = np.minimum(np.searchsorted(panels.centre + panels.half, t), len(panels.half) - 1)
        return index, np.clip((t - panels.centre[index]) / panels.half[index], -1, 1)

    def _within(self, series: Array, index: Array, x: Array) -> Array:
        return chebyshev.chebval(x, np.moveaxis(series[index], -1, 0), tensor=False)

    def tails(self, u: Array) -> tuple[Array, Array]:
        """Return the mass below and above each point of a single line."""
        index, x = self._locate(u)
        inside = np.clip(self._within(self.integrals, index, x), 0, self.shares[index])
        after = np.r_[np.cumsum(self.shares[:0:-1])[::-1], 0.0]
        return self.before[index] + inside, after[index] + (self.shares[index] - inside)

    def density(self, u: Array) -> Array:
        """Return the density at points of a single line."""
        index, x = self._locate(u)
        values = self._within(self.series, index, x) / (self.panels.half[index] * np.hypot(1, u))
        return np.where(np.isfinite(u), np.maximum(values, 0), 0.0)

    def ppf(self, q: Array, line: Array | int = 0) -> Array:
        """Return the point with this share of its line's mass below it."""
        first, last = (np.searchsorted(self.panels.line, line, side) for side in ("left", "right"))
        target = self.before[first] + q
        index = np.clip(np.searchsorted(self.before, target) - 1, first, last - 1)
        wanted = target - self.before[index]
        density, mass = (np.moveaxis(s[index], -1, 0).copy() for s in (self.series, self.integrals))
        x, low, high = np.zeros(q.shape), np.full(q.shape, -1.0), np.ones(q.shape)
        for _ in range(60):  # Newton's method, or bisection where that leaves the bracket
            excess = chebyshev.chebval(x, mass, tensor=False) - wanted
            unsettled = (np.abs(excess) > 1e-13 * self.shares[index]) & (high - low > 1e-12)
            if not unsettled.any():
                break
            low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
            with np.errstate(all="ignore"):
                step = x - excess / chebyshev.chebval(x, density, tensor=False)
            x = np.where(
                unsettled, np.where((step > low) & (step < high), step, (low + high) / 2), x
            )
        return np.sinh(self.panels.centre[index] + self.panels.half[index] * x)
