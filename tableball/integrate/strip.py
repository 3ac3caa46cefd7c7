"""Integrate over a plane that has many modes along one axis, and is smooth across it.

That is the shape of a weak cycle: a peak at every side lobe of the period, each with much the same
noise. Panels run along the rough axis, and one trapezoid rule serves every slice across it.
"""

from functools import cached_property, partial

import numpy as np

from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey
from tableball.integrate.line import LINE_POINTS, LINES_AT_ONCE, LineIntegral
from tableball.integrate.panels import DEPTH, Curves, LineDensity, Panels, resolve
from tableball.integrate.safeguards.modes import ModeSearch
from tableball.integrate.safeguards.summits import RELEVANT, panel_edges
from tableball.integrate.target import Target

REACH = 150.0  # sds on each side, which is enough for the log of a height that may be zero
NEAR = 15.0  # sds. A mode that is further to the side falls between the stretched steps
STRETCH = 6.0  # steps are even out to this many sds, and then grow
STEPS = (0.5, 0.25)  # in sds. A rule is checked against every second one of its nodes
EDGES = np.array([-REACH, -30, -7, -3, 0, 3, 7, 30, REACH])  # in sds, of the first panels across
POINTS_ACROSS = 100  # about, at the first of those steps
MAX_HALVINGS = 6
SLICES = 16  # through the highest modes, which are searched from end to end


class StripIntegral(Integrator):
    """An integral in two dimensions, of which only one axis moves any feature."""

    dimensions = range(2, 3)
    search = "end to end"
    depth = DEPTH

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points in a line of slices, if just one axis is rough."""
        return LINE_POINTS * POINTS_ACROSS if len(survey.rough_axes) == 1 else np.inf

    def __init__(self, target: Target, survey: Survey) -> None:
        search, [rough] = survey.modes, survey.rough_axes
        assert search is not None
        self.target, self._rough, self._smooth = target, rough, 1 - rough
        best = search.peaks.only(search.peaks.settled)
        if not best.height.size:
            raise NotConverged("it has no smooth mode")
        self._centre, self._width = best.place[0, self._smooth], best.widths[0, self._smooth]
        self._check_reach(search)
        self._rules: dict[int, Rule] = {}
        # A lesser mode leaves more noise, and so is seen best at its own place across.
        relevant = best.place[best.height > best.height[0] - 2 * RELEVANT]
        edges = panel_edges(
            target, relevant[np.abs(relevant[:, 1 - rough] - self._centre).argmax()], rough
        ).tolist()
        for step in STEPS:
            self._step = step
            self._line = LineIntegral(
                Target(self._summed, [target.axes[rough]], hints=edges), Survey(1)
            )
            self.log_mass, self.error = self._line.log_mass, self._line.error + self._error_across()
            if self.error <= target.tolerance:
                return
        raise NotConverged(f"it is not smooth along {target.axes[self._smooth].name}")

    def _check_reach(self, search: ModeSearch) -> None:
        """Refuse if there is a mode to the side, as where an amplitude may have either sign."""
        peaks = search.peaks.only(search.peaks.height > search.peaks.height[0] - RELEVANT)
        if np.abs(peaks.place[:, self._smooth] - self._centre).max() > NEAR * self._width:
            raise NotConverged("it has modes along both axes")
        along, target = peaks.place[:SLICES, self._rough], self.target.afresh()
        density = partial(self._on_slices, target, along)
        marks = self._centre + self._width * EDGES
        whole, _ = resolve(density, len(along), target.axes[self._smooth], marks, 1e-7)
        masses = whole.log_masses(len(along))
        within = logsumexp(self._logs(along, STEPS[-1]), axis=1)
        if not np.abs(logsumexp(masses) - logsumexp(within)) < target.tolerance:
            raise NotConverged("it has modes along both axes")

    def _across(self, step: float) -> tuple[Array, Array]:
        """Return the nodes of the trapezoid rule, and the logs of their weights."""
        count = int(STRETCH * np.arcsinh(REACH / STRETCH) / step)
        t = np.arange(-count, count + 1) * step / STRETCH
        return self._centre + self._width * STRETCH * np.sinh(t), np.log(
            self._width * step * np.cosh(t)
        )

    def _points(self, along: Array, across: Array) -> Array:
        pair = np.broadcast_arrays(along, across)
        return np.reshape(pair if self._rough == 0 else pair[::-1], (2, -1))

    def _logs(self, along: Array, step: float) -> Array:
        """Return the log of the mass at each node, a row for each slice."""
        across, log_weights = self._across(step)
        logs = self.target(self._points(along[:, None], across)).reshape(len(along), -1)
        return np.fmax(logs, -np.inf) + log_weights

    def _summed(self, u: Array) -> Array:
        return logsumexp(self._logs(u[0], self._step), axis=1)

    def _error_across(self) -> float:
        """Return the share of the mass at the rule's ends, or on which its two halves differ."""
        line = self._line.rule(0)
        heavy = line.log_weights > -DEPTH
        logs = self._logs(line.nodes[0, heavy], self._step)
        shares = np.exp(logs - logsumexp(logs, axis=1)[:, None])
        gaps = np.abs(shares[:, ::2].sum(axis=1) - shares[:, 1::2].sum(axis=1))
        # What lies at the ends is weighed as it would be in a variance.
        ends = REACH**2 * (shares[:, 0] + shares[:, -1])
        return float(np.exp(line.log_weights[heavy]) @ (gaps + ends))

    def rule(self, level: int) -> Rule:
        """Return a rule, finer at each level."""
        if level not in self._rules:
            self.target.used = 0
            line, step = self._line.rule(level), self._step * 2 ** ((1 - level) / 2)
            logs = self._logs(line.nodes[0], step)
            with np.errstate(invalid="ignore"):
                logs += line.log_weights[:, None] - logsumexp(logs, axis=1)[:, None]
            fringe = line.fringe[:, None] | (np.arange(logs.shape[1]) % (logs.shape[1] - 1) == 0)
            kept = logs.ravel() > -2 * DEPTH
            nodes = self._points(line.nodes[0, :, None], self._across(step)[0])[:, kept]
            modes = np.zeros(kept.sum(), np.intp)
            self._rules[level] = Rule(nodes, logs.ravel()[kept], fringe.ravel()[kept], modes)
        return self._rules[level]

    def curve(self, axis: int) -> Curves:
        """Return the marginal distribution of an axis."""
        return self._line.curve(0) if axis == self._rough else self._curve_across

    @cached_property
    def _curve_across(self) -> Curves:
        line, target = self._line.rule(1), self.target.afresh()
        heavy = line.log_weights > -DEPTH / 1.5
        along = line.nodes[0, heavy]
        log_weights = line.log_weights[heavy] - self._summed(along[None])

        def density(_: Array, u: Array) -> Array:
            logs = target(self._points(along, u[:, None])).reshape(len(u), -1)
            return logsumexp(np.fmax(logs, -np.inf) + log_weights, axis=1)

        return Curves(self._resolved_across(density, 1), 1)

    def _resolved_across(self, density: LineDensity, lines: int) -> Panels:
        """Cover each line across with panels, on the span that is known to hold the mass."""
        edges = np.arcsinh(self._centre + self._width * EDGES)
        centres, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        line = np.repeat(np.arange(lines), len(centres))
        panels = Panels.evaluated(density, line, np.tile(centres, lines), np.tile(halves, lines))
        with np.errstate(all="ignore"):
            for _ in range(MAX_HALVINGS):
                rough = panels.shares(panels.log_masses(lines)[panels.line])[1] > 1e-7
                if not rough.any():
                    return panels
                panels = Panels.joined(panels.only(~rough), panels.only(rough).halved(density))
        raise NotConverged(f"it is not smooth along {self.target.axes[self._smooth].name}")

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws: along the rough axis, then across given that."""
        along, across = self._line.draw(count, rng)[0], []
        for some in np.array_split(along, -(-count // LINES_AT_ONCE)):
            density = partial(self._on_slices, self.target.afresh(), some)
            slices = Curves(self._resolved_across(density, len(some)), len(some))
            across.append(slices.ppf(rng.random(len(some)), np.arange(len(some))))
        return self._points(along, np.concatenate(across))

    def _on_slices(self, target: Target, along: Array, line: Array, u: Array) -> Array:
        return target(self._points(along[line], u))
