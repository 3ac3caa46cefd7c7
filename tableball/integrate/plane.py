"""Integrate over a plane by iterated integration: an integral, along one axis, of slices.

Both the outer integral and each slice use adaptive Clenshaw-Curtis quadrature (`panels.adaptive`).
That copes with jumps, kinks, poles and thin curved ridges, at the price of many points.
"""

from functools import partial
from math import prod

import numpy as np

from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.contract import Integrator, Rule, Survey, check_converged
from tableball.integrate.features import Breaks
from tableball.integrate.line import LINE_POINTS
from tableball.integrate.panels.adaptive import Resolved, resolve
from tableball.integrate.panels.chebyshev import NODES, ROUNDING_DEPTH, Panels
from tableball.integrate.panels.distribution import PanelDistribution
from tableball.integrate.panels.slices import SLICE_PANEL_TOLERANCE, in_batches, in_plane, on_slices
from tableball.integrate.safeguards.candidates import (
    RELEVANT_NATS,
    line_scan_candidates,
    whole_scan_candidates,
)
from tableball.integrate.safeguards.modes import ModeSearch
from tableball.integrate.target import Target, is_possible

FEWEST_PASSES = 4  # over the plane: each of the two orders lays its panels, and then halves them
PLANE_RULE_DEPTH = ROUNDING_DEPTH + 10  # nats. Nodes past the depth are kept so far, as a fringe
NOISE_DEPTH = 1e25  # nats. So far down, a slice's mass is noise from a search that could not finish


class PlaneIntegral(Integrator):
    """An integral in two dimensions, done in both orders so that each checks the other.

    The difference between the orders counts as error. That catches mass which the slices in one
    direction pass by, but not mass which those in both directions do.
    """

    dimensions = range(2, 3)
    search = "end to end"
    copes_with_jumps = True
    depth = ROUNDING_DEPTH

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points in a line of lines, in each of the two orders."""
        return 2 * LINE_POINTS**2

    def __init__(self, target: Target, survey: Survey) -> None:
        assert survey.modes is not None
        work = target.afresh()
        breakpoints = _breakpoints(work, survey.modes)
        points = FEWEST_PASSES * prod(len(NODES) * (len(each) + 2) for each in breakpoints)
        if points > target.budget:
            raise NotConverged(f"it has so many modes that it needs over {points:,} points")
        self._target = target
        self._orders = [
            _Order(work, outer_axis, breakpoints, survey.breaks) for outer_axis in range(2)
        ]
        self.log_mass = self._orders[0].log_mass
        self.error = max(_disagreement(*self._orders), *(order.error for order in self._orders))
        check_converged(target, self.log_mass, self.error)
        self._rules: dict[int, Rule] = {}

    def curve(self, axis: int) -> PanelDistribution:
        """Return the marginal distribution of an axis, from the order that has it outermost."""
        return PanelDistribution(self._orders[axis].outer_panels)

    def rule(self, level: int) -> Rule:
        """Return the nodes of one order of integration. There is nothing finer than these two."""
        if level > 1:
            raise NotConverged("the two orders of integration do not agree")
        if level not in self._rules:
            self._rules[level] = self._orders[level].rule(self._target.afresh())
        return self._rules[level]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws: the first coordinate, and then the second given it."""

        def second_given(first: Array) -> Array:
            slices = self._orders[0].slices(self._target.afresh(), first)
            return PanelDistribution(slices, len(first)).draw_on_each_line(rng)

        first = self.curve(0).draw(count, rng)
        return np.stack([first, in_batches(second_given, first)])


class _Order:
    """The iterated integral with one of the two axes outermost."""

    def __init__(
        self, target: Target, outer_axis: int, breakpoints: list[Array], breaks: Breaks
    ) -> None:
        self._outer_axis, self._breakpoints, self._breaks = outer_axis, breakpoints, breaks
        self._heaviest = -np.inf  # the largest log mass of a slice, which is fixed once this ends
        self.outer_panels, [error] = self._resolve_outer(target)
        self.log_mass, self.error = float(self.outer_panels.log_masses(1)[0]), float(error)

    def _resolve_outer(self, target: Target) -> Resolved:
        def log_marginal(line: Array, positions: Array) -> Array:
            return in_batches(partial(self._log_masses_of_slices, target), positions)

        axis, breakpoints = target.axes[self._outer_axis], self._breakpoints[self._outer_axis]
        breaks = self._breaks.get(self._outer_axis)
        return resolve(log_marginal, 1, axis, breakpoints, SLICE_PANEL_TOLERANCE, breaks=breaks)

    def slices(self, target: Target, positions: Array, heaviest: float | None = None) -> Panels:
        """Return panels on the slices at these positions along the outer axis."""
        density, inner_axis = on_slices(target, self._outer_axis, positions), 1 - self._outer_axis
        axis, breakpoints = target.axes[inner_axis], self._breakpoints[inner_axis]
        lines, breaks = len(positions), self._breaks.get(inner_axis)
        panels, _ = resolve(
            density, lines, axis, breakpoints, SLICE_PANEL_TOLERANCE, heaviest, breaks
        )
        return panels

    def _log_masses_of_slices(self, target: Target, positions: Array) -> Array:
        """Return the integrand of the outer integral, which may hold penalties too."""
        panels, lines = self.slices(target, positions, self._heaviest), len(positions)
        log_masses = panels.log_masses(lines)
        self._heaviest = np.fmax.reduce(log_masses, initial=self._heaviest)
        # An empty slice passes on its mildest penalty, which leads the outer search to the support.
        highest = np.full(lines, -np.inf)
        np.fmax.at(highest, panels.line, np.fmax.reduce(panels.logs, axis=1))
        log_masses = np.where(log_masses == -np.inf, highest, log_masses)
        # Noise has peaks without end, and chasing them would spend the budget for nothing.
        is_noise = is_possible(log_masses) & (log_masses < self._heaviest - NOISE_DEPTH)
        return np.where(is_noise, -np.inf, log_masses)

    def rule(self, target: Target) -> Rule:
        """Return the nodes on all the slices that matter, which are resolved again for this."""
        positions, log_masses = self.outer_panels.weighted_nodes()
        matters = log_masses > self.log_mass - PLANE_RULE_DEPTH
        positions, log_shares = positions[matters], log_masses[matters] - self.log_mass
        panels = self.slices(target, positions, self._heaviest)
        inner, log_weights = panels.weighted_nodes()
        with np.errstate(invalid="ignore"):  # scale each slice to its share of the whole
            log_weights += (log_shares - panels.log_masses(len(positions)))[panels.line, None]
        kept = log_weights > -PLANE_RULE_DEPTH
        outer = np.broadcast_to(positions[panels.line, None], inner.shape)
        nodes, log_weights = in_plane(self._outer_axis, outer[kept], inner[kept]), log_weights[kept]
        return Rule.normalised(nodes, log_weights, fringe=log_weights < -ROUNDING_DEPTH)


def _disagreement(first: _Order, second: _Order) -> float:
    """Return the difference in log mass between the two orders, which is 0 if neither found any."""
    return 0.0 if first.log_mass == second.log_mass else abs(first.log_mass - second.log_mass)


def _breakpoints(target: Target, search: ModeSearch) -> list[Array]:
    """Return, for each axis, where its panels must have a node in order to see every peak."""
    peaks = search.modes.only(search.modes.height >= search.modes.height[0] - RELEVANT_NATS)
    best, widths = peaks.place[0], np.minimum(peaks.widths[0], 1)
    places = [[coordinates] for coordinates in peaks.place[peaks.converged].T]
    for summits in (
        whole_scan_candidates(target, best),
        line_scan_candidates(target, best[:, None], widths),
    ):
        relevant = summits.height > summits.height.max(initial=-np.inf) - RELEVANT_NATS
        for axis in range(2):
            was_scanned = summits.width[:, axis] > 0
            places[axis].append(summits.place[relevant & was_scanned, axis])
    return [np.unique(np.concatenate(each)) for each in places]
