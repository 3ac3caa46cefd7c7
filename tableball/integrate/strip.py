"""Integrate over a plane that has many modes along one axis, and is smooth across it.

That is the shape of a weak cycle: a peak at every side lobe of the period, each with much the same
noise. The method is iterated integration. Adaptive Clenshaw-Curtis panels run *along* the rough
axis. *Across* it, one sinh-stretched trapezoid rule serves every slice (Trefethen and Weideman
2014, "The exponentially convergent trapezoidal rule"), which takes far fewer points than panels.

A knot or a change point gives that shape too, with a panel between each two rows of data. Its many
slices are nearly alike, so a narrow strip is tried first, on which they are interpolated.

Distances across are in standard deviations of the highest mode.
"""

from functools import cached_property, partial

import numpy as np
from scipy import special

from tableball.errors import NotConverged, Refusal, attempt
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey
from tableball.integrate.line import LINE_POINTS, LineIntegral
from tableball.integrate.panels.adaptive import resolve
from tableball.integrate.panels.chebyshev import ROUNDING_DEPTH, LineDensity, Panels
from tableball.integrate.panels.distribution import PanelDistribution
from tableball.integrate.panels.slices import (
    SLICE_PANEL_TOLERANCE,
    in_batches,
    in_plane,
    on_slices,
    on_smooth_slices,
)
from tableball.integrate.safeguards.candidates import RELEVANT_NATS, panel_edges
from tableball.integrate.safeguards.newton import Modes
from tableball.integrate.target import Target, is_possible, unknown_as_zero

HALF_WIDTH = 150.0  # of the strip, which is enough for the log of a height that may be zero
NARROW_HALF_WIDTH = 14.0  # which is enough for the log of a scale that has ten rows of data
EVEN_WIDTH = 6.0  # the steps across are even out to this distance, and then grow
STEPS_ACROSS = (0.5, 0.25)  # that are tried in turn
POINTS_ACROSS = 100  # about, at the first of those steps
FURTHEST_MODE = 15.0  # one that is further to the side could fall between the grown steps
SLICES_SEARCHED = 16  # from end to end, through the highest modes

# Marginals and draws need panels across too. These are their first edges.
EDGES_ACROSS = np.array([-HALF_WIDTH, -30, -7, -3, 0, 3, 7, 30, HALF_WIDTH])
MAX_HALVINGS = 6  # of those panels. A slice that needs more is not smooth
MARGINAL_DEPTH = ROUNDING_DEPTH / 1.5  # nats (2e-11). Lighter slices are left out of the marginal
STRIP_RULE_DEPTH = 2 * ROUNDING_DEPTH  # nats, to which nodes are kept for the sake of moments


class StripIntegral(Integrator):
    """An integral in two dimensions, of which just one is rough."""

    dimensions = range(2, 3)
    search = "end to end"
    depth = ROUNDING_DEPTH

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points in a line of slices, if just one axis is rough."""
        return LINE_POINTS * POINTS_ACROSS if len(survey.rough_axes) == 1 else np.inf

    def __init__(self, target: Target, survey: Survey) -> None:
        assert survey.modes is not None
        [self._rough] = survey.rough_axes
        self._target, self._smooth = target, 1 - self._rough
        modes = survey.modes.modes
        if survey.is_broken and is_possible(modes.height[0]):  # a climb seldom converges on a jump
            self._centre, self._width = self._middle_of_slice(modes.place[0])
        elif (modes := modes.only(modes.converged)).height.size:
            self._centre, self._width = modes.place[0, self._smooth], modes.widths[0, self._smooth]
        else:
            raise NotConverged("it has no smooth mode")
        peaks = survey.modes.modes
        peaks = peaks.only(peaks.height > peaks.height[0] - RELEVANT_NATS)
        aside = np.abs(peaks.place[:, self._smooth] - self._centre).max() / self._width
        if aside > FURTHEST_MODE:  # even one too light to move the mass may move a variance
            raise NotConverged("it has modes along both axes")
        self._rules: dict[int, Rule] = {}
        breakpoints = self._breakpoints(modes.place, modes.height)
        breaks = survey.breaks.get(self._rough)
        along = Survey(1, breaks={} if breaks is None else {0: breaks})
        if survey.is_broken and aside < NARROW_HALF_WIDTH / 2:
            narrow = attempt(self._integrate, NARROW_HALF_WIDTH, peaks, breakpoints, along)
            if not isinstance(narrow, Refusal):
                return
        self._integrate(HALF_WIDTH, peaks, breakpoints, along)

    def _integrate(
        self, half_width: float, peaks: Modes, breakpoints: list[float], along: Survey
    ) -> None:
        """Set the mass and the error, on a strip of this width."""
        self._half_width = half_width
        self._check_nothing_beside(peaks)
        for step in STEPS_ACROSS:
            self._step = step
            self._line = LineIntegral(self._marginal_target(breakpoints), along)
            self.log_mass, self.error = self._line.log_mass, self._line.error + self._error_across()
            if self.error <= self._target.tolerance:
                return
        raise self._not_smooth()

    def _middle_of_slice(self, place: Array) -> tuple[float, float]:
        """Return the median and the spread of the slice through a point."""
        density = on_slices(self._target.afresh(), self._rough, place[[self._rough]])
        axis, breakpoints = self._target.axes[self._smooth], place[[self._smooth]]
        panels, _ = resolve(density, 1, axis, breakpoints, SLICE_PANEL_TOLERANCE)
        low, middle, high = PanelDistribution(panels).ppf(special.ndtr([-1.0, 0.0, 1.0]))
        return middle, (high - low) / 2

    def _not_smooth(self) -> NotConverged:
        return NotConverged(f"it is not smooth along {self._target.axes[self._smooth].name}")

    def _check_nothing_beside(self, peaks: Modes) -> None:
        """Refuse if the slices through the highest modes have mass that the rule across misses.

        Among many side lobes, the search for modes stops early and may not have seen it. The other
        slices are not searched.
        """
        along = peaks.place[:SLICES_SEARCHED, self._rough]
        density = on_slices(self._target.afresh(), self._rough, along)
        axis, breakpoints = self._target.axes[self._smooth], self._first_edges_across
        panels, _ = resolve(density, len(along), axis, breakpoints, SLICE_PANEL_TOLERANCE)
        end_to_end = logsumexp(panels.log_masses(len(along)))
        in_strip = logsumexp(self._log_masses(along, STEPS_ACROSS[-1]))
        if not np.abs(end_to_end - in_strip) < self._target.tolerance:
            raise NotConverged("it has modes along both axes")

    def _breakpoints(self, places: Array, heights: Array) -> list[float]:
        """Return edges for the panels along, from a scan through the mode furthest to the side.

        A lesser mode leaves more noise, and so is seen best at its own place across.
        """
        places = places[heights > heights[0] - 2 * RELEVANT_NATS]
        furthest = places[np.abs(places[:, self._smooth] - self._centre).argmax()]
        return panel_edges(self._target.afresh(), furthest, self._rough).tolist()

    def _rule_across(self, step: float) -> tuple[Array, Array]:
        """Return the nodes of the trapezoid rule, and the logs of their weights."""
        each_side = int(EVEN_WIDTH * np.arcsinh(self._half_width / EVEN_WIDTH) / step)
        t = np.arange(-each_side, each_side + 1) * step / EVEN_WIDTH
        nodes = self._centre + self._width * EVEN_WIDTH * np.sinh(t)
        return nodes, np.log(self._width * step * np.cosh(t))

    def _log_masses(self, along: Array, step: float) -> Array:
        """Return the log of the mass at each node across, a row for each slice."""
        across, log_weights = self._rule_across(step)
        return _on_grid(self._slices(self._target, along), len(along), across) + log_weights

    def _slices(self, target: Target, along: Array) -> LineDensity:
        """Return the log density on the slices at these places along, within the strip."""
        if self._half_width > NARROW_HALF_WIDTH:
            return on_slices(target, self._rough, along)
        return on_smooth_slices(target, self._rough, along, self._first_edges_across[[0, -1]])

    def _log_marginal(self, u: Array) -> Array:
        return logsumexp(self._log_masses(u[0], self._step), axis=1)

    def _marginal_target(self, breakpoints: list[float]) -> Target:
        """Return the density along the rough axis, with the other integrated out."""
        axes, terms = [self._target.axes[self._rough]], len(self._rule_across(self._step)[0])
        return Target(self._log_marginal, axes, self._target.cost, hints=breakpoints, terms=terms)

    def _error_across(self) -> float:
        """Return the error of the rule across, averaged over the slices.

        It is the difference between the odd and the even nodes, plus what lies at the two ends.
        """
        line = self._line.rule(0)
        heavy = line.log_weights > -ROUNDING_DEPTH
        logs = self._log_masses(line.nodes[0, heavy], self._step)
        shares = np.exp(logs - logsumexp(logs, axis=1)[:, None])
        differences = np.abs(shares[:, ::2].sum(axis=1) - shares[:, 1::2].sum(axis=1))
        ends = HALF_WIDTH**2 * (shares[:, 0] + shares[:, -1])  # as they would weigh in a variance
        return float(np.exp(line.log_weights[heavy]) @ (differences + ends))

    def rule(self, level: int) -> Rule:
        """Return the rule along times the rule across, whose step halves every second level."""
        if level not in self._rules:
            line, step = self._line.rule(level), self._step * 2 ** ((1 - level) / 2)
            along, (across, _) = line.nodes[0], self._rule_across(step)
            logs = self._log_masses(along, step)
            with np.errstate(invalid="ignore"):  # scale each slice to its share of the whole
                logs += line.log_weights[:, None] - logsumexp(logs, axis=1)[:, None]
            fringe = np.repeat(line.fringe[:, None], len(across), axis=1)
            fringe[:, [0, -1]] = True
            kept = logs > -STRIP_RULE_DEPTH
            nodes = in_plane(self._rough, along[:, None], across)[:, kept.ravel()]
            self._rules[level] = Rule.normalised(nodes, logs[kept], fringe[kept])
        return self._rules[level]

    def curve(self, axis: int) -> PanelDistribution:
        """Return the marginal distribution of an axis."""
        return self._line.curve(0) if axis == self._rough else self._curve_across

    @cached_property
    def _curve_across(self) -> PanelDistribution:
        """The marginal of the smooth axis, as a mixture of the slices."""
        line, work = self._line.rule(1), self._target.afresh()
        heavy = line.log_weights > -MARGINAL_DEPTH
        along = line.nodes[0, heavy]
        log_weights = line.log_weights[heavy] - self._log_marginal(along[None])
        slices = self._slices(work, along)

        def log_mixture(line: Array, u: Array) -> Array:
            return logsumexp(_on_grid(slices, len(along), u).T + log_weights, axis=1)

        return self._distribution_across(log_mixture, 1)

    @property
    def _first_edges_across(self) -> Array:
        edges = np.unique(np.clip(EDGES_ACROSS, -self._half_width, self._half_width))
        return self._centre + self._width * edges

    def _distribution_across(self, density: LineDensity, lines: int) -> PanelDistribution:
        """Cover some lines across with panels, within the strip alone, as that holds the mass."""
        panels = Panels.between(density, lines, np.arcsinh(self._first_edges_across))
        with np.errstate(all="ignore"):
            for _ in range(MAX_HALVINGS):
                _, errors = panels.shares(panels.log_masses(lines)[panels.line])
                unresolved = errors > SLICE_PANEL_TOLERANCE
                if not unresolved.any():
                    return PanelDistribution(panels, lines)
                panels = panels.split(unresolved, density)
        raise self._not_smooth()

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws: along the rough axis, and then across given that."""
        [along] = self._line.draw(count, rng)
        return in_plane(self._rough, along, in_batches(partial(self._draw_across, rng), along))

    def _draw_across(self, rng: np.random.Generator, along: Array) -> Array:
        density = self._slices(self._target.afresh(), along)
        return self._distribution_across(density, len(along)).draw_on_each_line(rng)


def _on_grid(slices: LineDensity, count: int, across: Array) -> Array:
    """Return the log density at the same places on each of some slices, a row for each."""

    def on_some(lines: Array) -> Array:
        logs = slices(np.repeat(lines, len(across)), np.tile(across, len(lines)))
        return unknown_as_zero(logs).reshape(len(lines), -1)

    return in_batches(on_some, np.arange(count))
