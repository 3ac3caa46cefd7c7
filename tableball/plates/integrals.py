"""Integrate a cohort's groups at a batch of outer points, on rules that grow until they suffice."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tableball import effort
from tableball.blocks.contract import States
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, at_points, evaluate
from tableball.plates.cliffs import at_cliffs
from tableball.plates.cohort import Cohort, of_points
from tableball.plates.frames import Frames, LogDensity, fitted
from tableball.plates.grid import Errors, Grid, Rule
from tableball.plates.hidden_modes import HiddenModes

# The first rule. Its coarser half, with a node in each sd, is good to 1e-7 for a normal.
FIRST_STEP = 0.5
SOLID_STEP = 0.75  # in three dimensions, where that takes a third of the nodes
CONCAVE_BEND, CONCAVE_REACH = 5.0, 6.0  # out to 7.5 sds
# Any other density is scanned, with each node 28% further out than the last.
SCAN_BEND = 2.0
SCAN_REACH = {0: 0.0, 1: 32.0, 2: 18.0, 3: 10.0}  # by dimensions: 9 million, 8,000 and 150 sds
REACH_GROWTH, LONG_REACH = 1.35, 10.0  # past that reach, a line doubles instead
CLIFF_REACH_UNIT = 12.0  # so that points whose cliffs are about as sharp share one rule
FARTHEST_SCORE = 1e30  # a tail that has not fallen off by here is taken not to
TRUNCATION_SHARE = 0.01  # of the error allowed. Unlike the roughness, it is not overstated
LEVEL_TRUNCATION = 0.03  # with a larger share of its mass beyond the rule, a density is still level
PRIOR_SPAN = 8.0  # in prior sds. A level tail is followed this far
UNRESOLVED = 1e3  # the error of an integral that may have missed a mode
FAR_BETTER_NATS = 5.0  # a node that is so much higher than the centre starts another climb
# To lay out and judge a grid: the operations for each node, and the steps in Python.
GRID_OPERATIONS, GRID_STEPS = 8, 80
CELLS_AT_ONCE = 2**19  # of groups times points times nodes, or of what is given at those points

type Starts = Mapping[Variable, tuple[Expr, Expr]]
"""The location and the scale of some variables' priors, where those depend on outer variables."""


class Refinement(NamedTuple):
    """How far to refine a rule."""

    allowed: Array | float  # the error at each point
    most_nodes: float
    halvings: int = 0  # of the first rule's step, however small its error


class Fitted(NamedTuple):
    """What is given at some points, and the frames of the priors and of the modes."""

    given: PointDict
    prior: Frames
    frames: Frames


class Needs(NamedTuple):
    """What is wrong with a rule, by point."""

    is_rough: Array
    is_cut: Array
    reach: Array  # the least that holds every node that matters
    error: Array


class Settled(NamedTuple):
    """A judge's result at some of the points, by their numbers, with the error at each."""

    points: Array
    result: list[Array]
    error: Array
    rule: Rule


type Judge = Callable[[Grid], tuple[list[Array], Errors]]
"""Returns some arrays that have the points on their second axis, and their errors."""


class Integrals:
    """The integrals of one cohort.

    Parameters
    ----------
    cohort : Cohort
    starts : mapping
    states : mapping
    is_log_concave : bool
        If not, the groups are searched for other modes.
    """

    def __init__(
        self, cohort: Cohort, starts: Starts, states: States, is_log_concave: bool
    ) -> None:
        self.cohort = cohort
        self._starts = {
            cohort.smaller[v]: [cohort.restrict(x, cohort.places[v]) for x in pair]
            for v, pair in starts.items()
            if v in cohort.smaller
        }
        self.first_rule = first_rule(cohort.dimensions, is_log_concave)
        # A map to a free coordinate could bend a density that is concave in a bounded variable.
        is_free = all(variable.unbounded for variable in cohort.axis_of)
        self.is_concave_line = is_log_concave and is_free and cohort.dimensions == 1
        # Across a kink, chords along several axes may not make a tangent.
        is_smooth = is_log_concave and is_free and cohort.dimensions > 1 and not cohort.has_kinks
        self.has_tangents = self.is_concave_line or is_smooth
        is_safe = is_log_concave or not cohort.dimensions
        self._hidden_modes = None if is_safe else HiddenModes(cohort, states)

    def settled(
        self,
        point: PointDict,
        count: int,
        judge: Judge,
        refinement: Refinement,
    ) -> Iterator[Settled]:
        """Yield what a judge makes of the grids at `count` points, once it finds them fine enough.

        A point whose rule cannot grow any more is yielded too, with its larger error.
        """
        allowed = np.broadcast_to(refinement.allowed, count)
        for points in self.pieces(np.arange(count), self.first_rule.size):
            own_refinement = refinement._replace(allowed=allowed[points])
            for found in self._refined(at_points(point, points), judge, own_refinement):
                yield found._replace(points=points[found.points])

    def fitted(self, point: PointDict, count: int) -> Fitted:
        """Return the frames at some points, with what was found on the way."""
        given, prior = self.cohort.given(point, count), self._prior_frames(point, count)
        start = prior._replace(basis=np.minimum(prior.basis, 1))
        frames = fitted(self.density(given), start, self._hidden_modes is None)
        if self._hidden_modes is not None:
            frames = self._at_best_modes(given, frames)
        return Fitted(given, prior, frames)

    def pieces(self, points: Array, nodes: int) -> list[Array]:
        """Cut some points into as many as can be held at once, with so many nodes in each group."""
        cells = max(len(self.cohort.members) * nodes, self.cohort.given_cells)
        step = max(1, CELLS_AT_ONCE // cells)
        return np.split(points, range(step, len(points), step))

    def _prior_frames(self, point: PointDict, count: int) -> Frames:
        """Return frames with the prior's location and scale, where those are known."""
        cohort = self.cohort
        centre = np.zeros((len(cohort.members), count, cohort.dimensions))
        widths = np.ones(centre.shape)
        for variable, pair in self._starts.items():
            location, scale = evaluate(pair, point)
            own = cohort.member_of[variable], slice(None), cohort.axis_of[variable]
            centre[own], widths[own] = location, scale
        return Frames(centre, widths[..., None] * np.eye(cohort.dimensions))

    def density(self, given: PointDict) -> LogDensity:
        """Return the members' log density at any of some points."""
        return lambda some, u: self.cohort.log_density(of_points(given, some), u)

    def grid(self, given: PointDict, frames: Frames, rule: Rule) -> Grid:
        """Evaluate a rule in some frames."""
        effort.spend(GRID_OPERATIONS * frames.centre[..., :1].size * rule.size, GRID_STEPS)
        scores, log_volumes = rule.scores(rule.ticks[rule.indices])
        u = frames.at(scores)
        log_terms = self.cohort.log_density(given, u)
        log_terms += log_volumes
        log_terms += frames.log_volume[..., None]
        return Grid(rule, frames, given, u, log_terms)

    def _at_best_modes(self, given: PointDict, frames: Frames) -> Frames:
        """Climb again from the best node of a scan, in groups where that is far the better."""
        grid = self.grid(given, frames, self.first_rule._replace(step=2 * FIRST_STEP))
        logs = np.fmax(grid.log_terms, -np.inf)
        is_better = logs.max(axis=-1) > logs[..., grid.rule.size // 2] + FAR_BETTER_NATS
        if not is_better.any():
            return frames
        best = np.take_along_axis(grid.u, logs.argmax(axis=-1)[:, None, :, None], axis=-1)
        centre = np.where(is_better[..., None], best[..., 0].swapaxes(1, 2), frames.centre)
        return fitted(self.density(given), frames._replace(centre=centre))

    def _refined(self, point: PointDict, judge: Judge, refinement: Refinement) -> Iterator[Settled]:
        """Yield results on rules that are lengthened, moved to a cliff or halved, as they need."""
        allowed = np.asarray(refinement.allowed)
        given, prior, frames = self.fitted(point, len(allowed))
        first = self.first_rule._replace(step=self.first_rule.step / 2**refinement.halvings)
        waiting = {first: np.arange(len(allowed))}
        may_have_cliff = np.full(len(allowed), self.cohort.dimensions == 1)
        while waiting:
            # The smallest goes first, so that more points can gather for each of the larger.
            rule = min(waiting, key=lambda each: each.size)
            rule, gathered = self._with_longer(rule, waiting)
            for points in self.pieces(gathered, rule.size):
                grid = self.grid(of_points(given, points), frames.of(points), rule)
                result, errors = judge(grid)
                needs = self.needs(grid, errors, allowed[points])
                next_rules = []
                is_level = self._are_level(grid)
                is_asked = needs.is_rough | (needs.is_cut & is_level.any(axis=0))
                if (is_asked := is_asked & may_have_cliff[points]).any():
                    may_have_cliff[points[is_asked]] = False
                    next_rules = self._moved_to_cliffs(grid, is_asked, points, frames, prior)
                is_done = np.ones(len(points), bool)
                for alike, larger in next_rules + _grown_rules(rule, needs, first, refinement):
                    if (some := points[alike & is_done]).size:
                        waiting[larger] = np.r_[waiting.get(larger, some[:0]), some]
                        is_done &= ~alike
                if is_done.any():
                    kept = [x[:, is_done] for x in result]
                    yield Settled(points[is_done], kept, needs.error[is_done], rule)

    def _with_longer(self, rule: Rule, waiting: dict[Rule, Array]) -> tuple[Rule, Array]:
        """Take a rule's points, and join them to a longer rule's while that saves time."""
        points = waiting.pop(rule)
        for longer in sorted(waiting, key=lambda each: each.size):
            if longer._replace(reach=rule.reach) == rule:
                extra = (longer.size - rule.size) * len(points) * self.cohort.cost
                if extra > GRID_STEPS * effort.STEP_OPERATIONS:
                    break
                rule, points = longer, np.r_[points, waiting.pop(longer)]
        return rule, points

    def _are_level(self, grid: Grid) -> Array:
        """Mark, by member and point, the log-concave densities that have hardly begun to fall."""
        return (grid.errors.truncation > LEVEL_TRUNCATION) & (self._hidden_modes is None)

    def _moved_to_cliffs(
        self, grid: Grid, is_asked: Array, points: Array, frames: Frames, prior: Frames
    ) -> list[tuple[Array, Rule]]:
        """Move the frames at some of a grid's points, and return the rules that those then need."""
        # A Laplace prior has its kink at its location.
        locations, scales = prior.centre[:, points, 0], prior.basis[:, points, 0, 0]
        kinks = locations if self.cohort.has_kinks else None
        # Where the data leave a tail level, it is likely to go on until the prior ends it.
        spans = np.abs(locations - grid.frames.centre[..., 0]) + PRIOR_SPAN * scales
        spans = np.where(self._are_level(grid), spans, 0.0)
        moved, farthest = at_cliffs(self.density(grid.given), grid, is_asked, kinks, spans)
        is_moved = is_asked & (farthest > 0) & (farthest < FARTHEST_SCORE)
        for old, new in zip(frames, moved, strict=True):
            old[:, points[is_moved]] = new[:, is_moved]
        reach = SCAN_BEND * np.arcsinh(np.where(is_moved, farthest, 0.0) / SCAN_BEND)
        reach = CLIFF_REACH_UNIT * np.ceil(reach / CLIFF_REACH_UNIT)
        lengths = np.unique(reach[is_moved]).tolist()
        return [(reach == own, grid.rule._replace(reach=own, bend=SCAN_BEND)) for own in lengths]

    def needs(self, grid: Grid, errors: Errors, allowed: Array) -> Needs:
        """Weigh a judge's errors, for all the groups together, against what is allowed."""
        # The groups' errors may well cancel in the total, but each group's matters too.
        roughness = np.maximum(
            np.abs(errors.roughness.sum(axis=0)), np.abs(errors.roughness).max(axis=0)
        )
        truncation, reach = errors.truncation.sum(axis=0), errors.reach
        if self._hidden_modes is not None:
            suspects = self._hidden_modes.suspects(grid)
            distances = np.abs(grid.rule.ticks[grid.rule.indices]).max(axis=0)
            roughness = np.where(suspects.any(axis=1), UNRESOLVED, roughness)
            reach = np.maximum(reach, (suspects * distances).max(axis=1))
        can_improve = np.isfinite(grid.log_mass).all(axis=0)
        is_cut = (truncation > TRUNCATION_SHARE * allowed) & (grid.rule.farthest < FARTHEST_SCORE)
        # A sum that is cut short looks rough too.
        is_rough = (roughness > allowed) & ~(is_cut & (truncation > roughness))
        return Needs(is_rough & can_improve, is_cut & can_improve, reach, roughness + truncation)


def first_rule(dimensions: int, is_log_concave: bool) -> Rule:
    """Return the rule that is tried first."""
    if is_log_concave:
        step = SOLID_STEP if dimensions > 2 else FIRST_STEP
        return Rule(dimensions, step, CONCAVE_REACH, CONCAVE_BEND)
    return Rule(dimensions, FIRST_STEP, SCAN_REACH[dimensions], SCAN_BEND)


def _grown_rules(
    rule: Rule, needs: Needs, first: Rule, refinement: Refinement
) -> list[tuple[Array, Rule]]:
    """Return the finer or longer rules that can be afforded, each with the points that need it."""
    found = []
    for is_rough, is_cut in ((True, True), (True, False), (False, True)):
        if not (alike := (needs.is_rough == is_rough) & (needs.is_cut == is_cut)).any():
            continue
        if is_cut:
            larger = _longer(rule)
        else:  # it sheds its empty ends
            needed = float(np.ceil(needs.reach[alike].max() + 2 * rule.step))
            larger = rule._replace(reach=min(rule.reach, needed))
        if is_rough:
            larger = larger._replace(step=rule.step / 2)
        # A longer line is always worth having: its cost is only the log of its length.
        is_cheap = rule.dimensions == 1 and larger.step == first.step
        if is_cheap or larger.size <= refinement.most_nodes:
            found.append((alike, larger))
    return found


def _longer(rule: Rule) -> Rule:
    if rule.reach <= LONG_REACH:
        return rule._replace(reach=rule.reach * REACH_GROWTH)
    # The steps must grow faster, to get much further.
    longest = float(SCAN_BEND * np.arcsinh(FARTHEST_SCORE / SCAN_BEND)) + rule.step
    growth = 2 if rule.dimensions == 1 else REACH_GROWTH
    return rule._replace(reach=min(rule.reach * growth, longest), bend=SCAN_BEND)
