"""Integrals along a line, and over a plane as an integral of lines.

These cope with jumps, kinks, poles and thin curved ridges, at the price of many points.
"""

import numpy as np

from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey
from tableball.integrate.panels import (
    COARSE_WEIGHTS,
    DEPTH,
    NODES,
    WEIGHTS,
    Curves,
    LineDensity,
    Panels,
    resolve,
)
from tableball.integrate.safeguards.modes import ModeSearch
from tableball.integrate.safeguards.summits import (
    RELEVANT,
    panel_edges,
    summits_of_lines,
    summits_of_whole,
)
from tableball.integrate.target import BREACH, NoMass, Target

LINE_POINTS = 400  # that an ordinary density takes
MAX_LEVEL = 8
LINES_AT_ONCE = 1000


def _rule(nodes: Array, log_weights: Array, fringe: Array) -> Rule:
    log_weights = log_weights - logsumexp(log_weights)
    kept = log_weights > -700
    return Rule(nodes[:, kept], log_weights[kept], fringe[kept], np.zeros(kept.sum(), np.intp))


def _weighted(panels: Panels, coarse: bool = False) -> tuple[Array, Array]:
    """Return the nodes, and the log of the mass at each, panel by panel."""
    step, weights = (2, COARSE_WEIGHTS) if coarse else (1, WEIGHTS)
    log_masses = panels.known[:, ::step] + np.log(weights * panels.half[:, None])
    return np.sinh(panels.t[:, ::step]), log_masses


def _checked(target: Target, log_mass: float, error: float) -> tuple[float, float]:
    if log_mass == -np.inf:
        raise NoMass("the density was zero or undefined at every point tried")
    if not error <= target.tolerance:
        raise NotConverged(f"the error stays at {error:.0e}, above {target.tolerance:.0e}")
    return float(log_mass), float(error)


def _seeds(target: Target) -> Array:
    """Return those of a single axis's seeds that are higher than the ones beside them."""
    if target.seeds is None or not target.seeds.size:
        return np.empty(0)
    seeds = np.unique(target.seeds)
    heights = np.pad(np.fmax(target(seeds[None]), -np.inf), 1, constant_values=-np.inf)
    return seeds[(heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])]


class LineIntegral(Integrator):
    """An integral in one dimension."""

    dimensions = range(1, 2)
    search = "end to end"
    depth = DEPTH

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points that an ordinary density takes."""
        return LINE_POINTS

    def __init__(self, target: Target, survey: Survey) -> None:
        self.target = target
        marks = np.r_[panel_edges(target), target.hints, _seeds(target)]
        panels, [error] = resolve(self._density, 1, target.axes[0], marks, 1e-8)
        self.log_mass, self.error = _checked(target, panels.log_masses(1)[0], error)
        self._levels = [panels, panels]

    def _density(self, _: Array, u: Array) -> Array:
        return self.target(u[None])

    def curve(self, axis: int) -> Curves:
        """Return the marginal distribution of the axis."""
        return Curves(self._levels[1], 1)

    def rule(self, level: int) -> Rule:
        """Return a rule, finer at each level."""
        if level > MAX_LEVEL:
            raise NotConverged("finer rules do not agree")
        while len(self._levels) <= level:
            panels, self.target.used = self._levels[-1], 0
            light = self._light(panels)
            halves = panels.only(~light).halved(self._density)
            self._levels.append(Panels.joined(panels.only(light), halves))
        panels = self._levels[level]
        nodes, log_masses = _weighted(panels, coarse=level == 0)
        fringe = np.repeat(self._light(panels) | np.isnan(panels.logs).any(axis=1), nodes.shape[1])
        return _rule(nodes.reshape(1, -1), log_masses.ravel(), fringe)

    def _light(self, panels: Panels) -> Array:
        return logsumexp(_weighted(panels)[1], axis=1) < self.log_mass - DEPTH

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        return self.curve(0).ppf(rng.random(count))[None]

    def draw_from_sum(
        self, log_term: LineDensity, terms: int, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """Return draws, and the line of each, if this density is a sum over lines.

        That takes few evaluations, but only if the panels for the sum resolve every line too.
        """
        heavy = self._levels[1].only(~self._light(self._levels[1]))
        if heavy.logs.size > count:
            return None
        line, place = np.indices((terms, len(heavy.line))).reshape(2, -1)
        panels = Panels.evaluated(log_term, line, heavy.centre[place], heavy.half[place])
        shares, errors = panels.shares(np.full(len(line), self.log_mass))
        if not errors.sum() <= self.target.tolerance:
            return None
        drawn = panels.only(rng.choice(len(line), count, p=shares / shares.sum()))
        each = np.arange(count)
        u = Curves(drawn._replace(line=each), count).ppf(rng.random(count), each)
        return u[None], drawn.line


def _landmarks(target: Target, search: ModeSearch) -> list[Array]:
    """Return, for each axis of a plane, where its panels must have a node to see every peak."""
    peaks = search.peaks.only(search.peaks.height >= search.peaks.height[0] - RELEVANT)
    marks = [[*axis] for axis in peaks.place[peaks.settled].T]
    for summits in (
        summits_of_whole(target, peaks.place[0]),
        summits_of_lines(target, peaks.place[:1].T, np.minimum(peaks.widths[0], 1)),
    ):
        relevant = summits.height > summits.height.max(initial=-np.inf) - RELEVANT
        for axis in range(2):
            marks[axis] += [*summits.place[relevant & (summits.width[:, axis] > 0), axis]]
    return [np.unique(each) for each in marks]


class PlaneIntegral(Integrator):
    """An integral in two dimensions, done in both orders so that each checks the other."""

    dimensions = range(2, 3)
    search = "end to end"
    depth = DEPTH

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points in a line of lines, in each of the two orders."""
        return 2 * LINE_POINTS**2

    def __init__(self, target: Target, survey: Survey) -> None:
        assert survey.modes is not None
        self.target = target
        self._best = [-np.inf, -np.inf]
        self._marks = _landmarks(target, survey.modes)
        # Each mark adds a panel, and each order of integration covers the plane at least twice.
        points = 4 * np.prod([len(NODES) * (len(marks) + 2) for marks in self._marks], dtype=float)
        if points > target.budget:
            raise NotConverged(f"it has so many modes that it needs over {points:,.0f} points")
        self._rules: dict[int, Rule] = {}
        self._outer, errors = zip(*map(self._resolve_across, range(2)), strict=True)
        first, second = (panels.log_masses(1)[0] for panels in self._outer)
        gap = 0.0 if first == second else abs(first - second)
        self.log_mass, self.error = _checked(target, first, max(gap, *np.concatenate(errors)))

    def _resolve_across(self, outer: int) -> tuple[Panels, Array]:
        def density(_: Array, u: Array) -> Array:
            chunks = np.array_split(u, -(-len(u) // LINES_AT_ONCE))
            return np.concatenate([self._slice_masses(outer, chunk) for chunk in chunks])

        return resolve(density, 1, self.target.axes[outer], self._marks[outer], 1e-7)

    def _slice_masses(self, outer: int, positions: Array) -> Array:
        panels = self._slices(self.target, outer, positions, self._best[outer])
        masses = panels.log_masses(len(positions))
        # A peak too narrow for floats leaves the mass of its slice unknown.
        too_narrow = panels.only(~panels.divisible).log_masses(len(positions)) > masses - 10
        masses[too_narrow] = np.nan
        self._best[outer] = np.fmax.reduce(masses, initial=self._best[outer])
        # An empty slice passes on its smallest breach, which guides the search across slices too.
        nearest = np.full(len(positions), -np.inf)
        np.fmax.at(nearest, panels.line, np.fmax.reduce(panels.logs, axis=1))
        masses = np.where(masses == -np.inf, nearest, masses)
        # So far down, what is left is the noise of a search that could not finish.
        return np.where(
            (masses < self._best[outer] - 1e25) & (masses > 1e-19 * BREACH), -np.inf, masses
        )

    def _slices(self, target: Target, outer: int, positions: Array, best: float) -> Panels:
        def density(line: Array, u: Array) -> Array:
            return target(np.stack([positions[line], u][:: 1 - 2 * outer]))

        inner = 1 - outer
        return resolve(density, len(positions), target.axes[inner], self._marks[inner], 1e-7, best)[
            0
        ]

    def curve(self, axis: int) -> Curves:
        """Return the marginal distribution of an axis."""
        return Curves(self._outer[axis], 1)

    def rule(self, level: int) -> Rule:
        """Return the nodes of one order of integration. There is nothing finer than these two."""
        if level > 1:
            raise NotConverged("the two orders of integration do not agree")
        if level not in self._rules:
            across, target = self._outer[level], self.target.afresh()
            positions, log_masses = (x.ravel() for x in _weighted(across))
            kept = log_masses > self.log_mass - DEPTH - 10
            positions, log_masses = positions[kept], log_masses[kept] - self.log_mass
            panels = self._slices(target, level, positions, self._best[level])
            along, shares = _weighted(panels)
            with np.errstate(invalid="ignore"):
                shares += (log_masses - panels.log_masses(len(positions)))[panels.line, None]
            kept = shares > -DEPTH - 10
            nodes = [np.broadcast_to(positions[panels.line, None], along.shape)[kept], along[kept]]
            nodes_in_order = np.stack(nodes[:: 1 - 2 * level])
            self._rules[level] = _rule(nodes_in_order, shares[kept], shares[kept] < -DEPTH)
        return self._rules[level]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws: the first coordinate, then the second given it."""
        first = self.curve(0).ppf(rng.random(count))
        second = []
        for chunk in np.array_split(first, -(-count // LINES_AT_ONCE)):
            slices = Curves(self._slices(self.target.afresh(), 0, chunk, np.inf), len(chunk))
            second.append(slices.ppf(rng.random(len(chunk)), np.arange(len(chunk))))
        return np.stack([first, np.concatenate(second)])
