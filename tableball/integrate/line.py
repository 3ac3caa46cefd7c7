"""Integrate in one dimension, by adaptive Clenshaw-Curtis quadrature on Chebyshev panels.

The panels cover the whole axis, and cope with jumps, kinks, poles and heavy tails. The method is
in `panels.adaptive`. Draws come from the panels' polynomials.
"""

import numpy as np

from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey, check_converged
from tableball.integrate.panels.adaptive import resolve
from tableball.integrate.panels.chebyshev import ROUNDING_DEPTH, LineDensity, Panels
from tableball.integrate.panels.distribution import PanelDistribution
from tableball.integrate.safeguards.candidates import panel_edges
from tableball.integrate.target import Target, unknown_as_zero

LINE_POINTS = 400  # that an ordinary density takes
LINE_PANEL_TOLERANCE = 1e-8  # for each panel, so that a hundred of them meet the tolerance together
FINEST_LINE_LEVEL = 8  # each level doubles the nodes, and what 128 times as many miss is not smooth


class LineIntegral(Integrator):
    """An integral in one dimension."""

    dimensions = range(1, 2)
    search = "end to end"
    copes_with_jumps = True
    depth = ROUNDING_DEPTH

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points that an ordinary density takes."""
        return LINE_POINTS

    def __init__(self, target: Target, survey: Survey) -> None:
        self._target = target
        work = target.afresh()
        breakpoints = np.r_[panel_edges(work), target.hints, _highest_seeds(work)]
        density, breaks = _on_one_line(work), survey.breaks.get(0)
        self._panels, [error] = resolve(
            density, 1, target.axes[0], breakpoints, LINE_PANEL_TOLERANCE, breaks=breaks
        )
        self.log_mass, self.error = float(self._panels.log_masses(1)[0]), float(error)
        check_converged(target, self.log_mass, self.error)
        self._levels = {0: self._panels, 1: self._panels}

    def curve(self, axis: int) -> PanelDistribution:
        """Return the distribution of the axis."""
        return PanelDistribution(self._panels)

    def rule(self, level: int) -> Rule:
        """Return the panels' nodes. Level 0 has every second one, and level 2 halves the panels."""
        if level > FINEST_LINE_LEVEL:
            raise NotConverged("finer rules do not agree")
        panels = self._panels_at(level)
        nodes, log_masses = panels.weighted_nodes(coarse=level == 0)
        on_fringe = self._is_negligible(panels) | np.isnan(panels.logs).any(axis=1)
        fringe = np.repeat(on_fringe, nodes.shape[1])
        return Rule.normalised(nodes.reshape(1, -1), log_masses.ravel(), fringe)

    def _panels_at(self, level: int) -> Panels:
        if level not in self._levels:
            coarser, density = self._panels_at(level - 1), _on_one_line(self._target.afresh())
            self._levels[level] = coarser.split(~self._is_negligible(coarser), density)
        return self._levels[level]

    def _is_negligible(self, panels: Panels) -> Array:
        _, log_masses = panels.weighted_nodes()
        return logsumexp(log_masses, axis=1) < self.log_mass - ROUNDING_DEPTH

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        return self.curve(0).draw(count, rng)[None]

    def draw_from_sum(
        self, log_term: LineDensity, terms: int, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """Draw a term and a panel together, and then a place in that panel.

        This evaluates every term at the nodes and not at the draws. It applies if the nodes are
        the fewer, and if the panels that resolve the sum resolve every term too.
        """
        heavy = self._panels.only(~self._is_negligible(self._panels))
        if heavy.logs.size > count:
            return None
        term, panel = np.indices((terms, len(heavy.line))).reshape(2, -1)
        panels = Panels.evaluated(log_term, term, heavy.centre[panel], heavy.half[panel])
        shares, errors = panels.shares(np.full(len(term), self.log_mass))
        if not errors.sum() <= self._target.tolerance:
            return None
        chosen = panels.only(rng.choice(len(term), count, p=shares / shares.sum()))
        one_to_a_line = chosen._replace(line=np.arange(count))
        return PanelDistribution(one_to_a_line, count).draw_on_each_line(rng)[None], chosen.line


def _on_one_line(target: Target) -> LineDensity:
    return lambda line, u: target(u[None])


def _highest_seeds(target: Target) -> Array:
    """Return those of the target's seeds at which it is higher than at the seeds on each side."""
    if target.seeds is None or not target.seeds.size:
        return np.empty(0)
    seeds = np.unique(target.seeds)
    heights = unknown_as_zero(target(seeds[None]))
    before, after = np.r_[-np.inf, heights[:-1]], np.r_[heights[1:], -np.inf]
    return seeds[(heights > before) & (heights >= after)]
