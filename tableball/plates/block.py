"""The plate block: one small integral for each group, given the outer variables.

Each is done by a rule round its own mode, as for a mixed model's likelihood (Pinheiro and Bates
1995, "Approximations to the log-likelihood function in the nonlinear mixed-effects model"), though
the rule is the trapezoid and not Gauss's. Groups with the same data are integrated once.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial

import numpy as np

from tableball import limits, supports
from tableball.blocks.contract import Block, Outcomes, describe_states
from tableball.blocks.folds import Folds, LogRatios
from tableball.errors import NoExactSolution, NotConverged
from tableball.expr import threads
from tableball.expr.arrays import systematic_sample
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, at_points, batch_of, in_order
from tableball.plates.cohort import Cohort, cohorts_of
from tableball.plates.drawing import drawn_from, judged_for_draws
from tableball.plates.grid import Errors, Grid
from tableball.plates.groups import MAX_GROUP_DIMENSIONS, NO_GROUP, Groups
from tableball.plates.integrals import UNRESOLVED, Integrals, Refinement, Settled, Starts
from tableball.plates.leaving_out import plate_ratios
from tableball.plates.like_points import MEASURED_SHARE, exact_draws, settled_alike
from tableball.plates.outcomes import outcomes_in

FRAME_NODES = 10  # about what finding a frame costs, for each dimension
STEP_OPERATIONS, NODE_OPERATIONS = 2, 15  # for an element of a term, and to weigh a node
GUESSED_SHARE = 0.6  # of a cohort's usual cost, which is left if its frames can be guessed
SCANS = 4  # a group that may have other modes takes about so many times the nodes of its first rule
SEARCHED_GROUPS = 150  # that stand for all the others in a search for modes
# At first a rule may grow to so many operations for a point, and any by a small factor.
# That bounds the cost of the far points that a search tries, which need no accuracy.
POINT_OPERATIONS, LEAST_GROWTH = 1e5, 3
SCANNED_GROWTH = 8  # on top of that, as a line that has missed a mode is of no use at all
SAFER_GROWTH = 4  # of that bound, each time that it proves too low where there is mass
SAFER_FORMS = 2  # each of which repeats the whole outer integral
DRAWN_GROWTH = 8  # on top of it for draws, since a cdf needs closer nodes than a total
# With more identical groups than this for each node of a rule, they are drawn from one shared table
# and not by rejection.
COPIES_PER_NODE = 1.5
MOST_TRUNCATION = 0.1  # of a group's mass that may lie beyond its rule, or the total is unknown
# Of a log-concave group's mass. With more on one node, its frame has missed a far narrower peak.
MOST_ON_ONE_NODE = 0.999
MEASURED_POINTS = 24  # at which the error is measured against finer rules


class Plate(Block):
    """Variables whose elements fall into many small groups.

    Parameters
    ----------
    groups : Groups
    starts : mapping
        Where the search for each group's mode begins.
    tolerance : float
    points : float
        About how often it will be evaluated.
    """

    method = "as a plate"

    def __init__(self, groups: Groups, starts: Starts, tolerance: float, points: float) -> None:
        self._groups, self._starts, self.tolerance = groups, starts, tolerance
        self.variables, self.states = groups.variables, groups.states
        self._is_trusting = not groups.has_kinks
        self._prepare(np.bincount(groups.representatives, minlength=groups.count))
        affordable = max(POINT_OPERATIONS, limits.QUICK_OPERATIONS / points)
        self._growth = max(LEAST_GROWTH, affordable / self._fitted_cost)
        self._forms_left = SAFER_FORMS

    def _prepare(self, copies: Array) -> None:
        """Prepare to integrate some groups, each of which counts so many times."""
        members = cohorts_of(self._groups, np.flatnonzero(copies))
        self._copies, self._distinct = copies, [self.integrals_of(self._groups, m) for m in members]
        self.width = 1  # it takes a few points at a time, however many it is given
        costs = [_usual_cost(each, self._groups.is_log_concave) for each in self._distinct]
        shares = [GUESSED_SHARE if each.is_concave_line else 1.0 for each in self._distinct]
        self._fitted_cost, self.cost = sum(costs), float(np.dot(costs, shares))

    def rougher(self) -> Block:
        """Return the plate of a systematic sample of the groups, weighted to stand for them all.

        A group's chance of being in it is in proportion to its rows.
        """
        if np.count_nonzero(self._copies) < 2 * SEARCHED_GROUPS:
            return self
        rows = self._copies * self._groups.sizes
        expected = SEARCHED_GROUPS * rows / rows.sum()
        taken = np.diff(np.floor(np.cumsum(expected) + 1 / 2), prepend=0) > 0
        copies = np.zeros(len(rows))
        copies[taken] = self._copies[taken] / np.minimum(expected[taken], 1)
        rougher = copy(self)
        rougher._prepare(copies)
        return rougher

    def integrals_of(self, groups: Groups, members: Array) -> Integrals:
        """Return the integrals of some groups, which may have been merged for a query."""
        return Integrals(
            Cohort(groups, members), self._starts, self.states, self._groups.is_log_concave
        )

    def refinement(self, integrals: Integrals, allowed: Array | float) -> Refinement:
        """Return the usual bound on a cohort's rules."""
        is_scanned = integrals.cohort.dimensions == 1 and not self._groups.is_log_concave
        growth = self._growth * (SCANNED_GROWTH if is_scanned else 1)
        return Refinement(allowed, growth * integrals.first_rule.size)

    def groups_for(self, queries: Sequence[Expr]) -> Groups | None:
        """Return the groups, merged as some expressions need, unless any would be too large."""
        groups = self._groups.with_queries(queries)
        labels = groups.of_queries
        is_small = groups.dimensions[labels].max() <= MAX_GROUP_DIMENSIONS
        return groups if is_small and (labels != NO_GROUP).all() else None

    def expected(self, errors: Errors) -> Errors:
        """Return the errors by which to refine the rules.

        At first they are those of a smooth density. `mean_error` then finds whether that was right.
        """
        return errors.squared() if self._is_trusting else errors

    def _totals(self, point: PointDict, may_guess: bool = False) -> Array:
        """Return the log mass stacked on a bound on its error, which is usually far too high."""
        with np.errstate(all="ignore"):
            each = threads.spread(partial(self._of_cohort, point, may_guess), self._distinct)
            return np.sum(each, axis=0)

    def _of_cohort(self, point: PointDict, may_guess: bool, integrals: Integrals) -> Array:
        count, copies = batch_of(point), self._copies[integrals.cohort.members]

        def judge(grid: Grid) -> tuple[list[Array], Errors]:
            roughness, truncation, reach = self.expected(grid.errors)
            gap = np.abs(copies @ grid.errors.roughness)
            total = copies @ grid.log_mass
            if self._groups.is_log_concave:
                total[_has_missed_a_peak(grid)] = np.nan
            totals = np.stack([total, gap, truncation.max(axis=0)])
            return [totals], Errors(
                copies[:, None] * roughness, copies[:, None] * truncation, reach
            )

        both, is_left = np.empty((2, count)), np.ones(count, bool)

        def keep(points: Array, settled: Settled) -> None:
            [(total, gap, cut)], error = settled.result, settled.error
            is_known = (error < UNRESOLVED) & (cut <= MOST_TRUNCATION)
            both[:, points] = np.where(is_known, total, np.nan), np.maximum(gap, error)
            is_left[points] = False

        refinement = self.refinement(
            integrals, copies.sum() / self._groups.count * self.tolerance / 2
        )
        if may_guess and self._guesses_in(integrals):
            for settled in settled_alike(integrals, point, count, judge, refinement):
                keep(settled.points, settled)
        if (left := np.flatnonzero(is_left)).size:
            for settled in integrals.settled(at_points(point, left), len(left), judge, refinement):
                keep(left[settled.points], settled)
        return both

    def _guesses_in(self, integrals: Integrals) -> bool:
        """Say whether a cohort's log mass may come from a small rule, in a large batch."""
        return integrals.is_concave_line and self._is_trusting

    def log_mass(self, point: PointDict) -> Array:
        """Return the sum of the groups' log integrals, or NaN where one may be far off."""
        return self._totals(point, may_guess=True)[0]

    def mean_error(self, point: PointDict, weights: Array) -> float:
        """Return the error of `log_mass`, averaged over some weighted points."""
        may_have_guessed = len(weights) > 1 and any(map(self._guesses_in, self._distinct))
        of_small_rules = MEASURED_SHARE * self.tolerance / 2 if may_have_guessed else 0.0
        return of_small_rules + self._usual_error(point, weights, self.tolerance - of_small_rules)

    def _usual_error(self, point: PointDict, weights: Array, allowed: float) -> float:
        """Return the mean error of the usual rules.

        If the bound is too high, the error is measured against finer rules, at a sample of the
        points that follows their shares of that bound.
        """
        log_mass, bounds = self._totals(point)
        shares = weights * np.fmin(bounds, UNRESOLVED)
        if (bound := float(shares.sum())) <= allowed or not self._is_trusting:
            return bound
        some, counts = systematic_sample(shares, MEASURED_POINTS)
        finer, finer_bounds = self.safer()._totals(at_points(point, some))
        ratios = (np.abs(log_mass[some] - finer) + finer_bounds) / bounds[some]
        return bound * float(np.where(np.isfinite(ratios), ratios, 1.0) @ counts) / MEASURED_POINTS

    def rounding_error(self, point: PointDict) -> float:
        """Return the rounding of the groups' own blocks, with each group at its mode."""
        error = 0.0
        for integrals in (each for each in self._distinct if each.cohort.blocks):
            cohort = integrals.cohort
            given, _, frames = integrals.fitted(point, 1)
            at_modes, _ = cohort.at(given, frames.at(np.zeros((cohort.dimensions, 1))))
            modes = {key: x[..., 0] for key, x in at_modes.items()}  # which is the only node
            copies = self._copies[cohort.members].max()  # identical groups round alike
            error += copies * sum(block.rounding_error(modes) for block in cohort.blocks)
        return float(error)

    def log_ratios(self, folds: Folds) -> LogRatios | None:
        """Return the changes in mass, from the nodes of the folds' own groups."""
        return plate_ratios(folds, self._groups, self.integrals_of, self.tolerance)

    def safer(self) -> "Plate":
        """Return the plate with room for larger rules, which are refined by the bound alone."""
        if not self._forms_left:
            return self
        safer = copy(self)
        safer._growth, safer._forms_left = self._growth * SAFER_GROWTH, self._forms_left - 1
        safer._is_trusting = False
        return safer

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one joint draw for each point."""
        groups = self._groups
        u = np.empty((groups.count, groups.dimensions.max(), count))
        for integrals in (each for each in self._distinct if each.cohort.dimensions):
            self._draw_coordinates(u, integrals, point, rng)
        drawn: PointDict = {}
        for variable in groups.integrated:
            free = u[groups.of_elements[variable], groups.slots[variable]]
            values = supports.between(*variable.range[:2]).from_free(free).value
            drawn[variable] = values.reshape(*variable.shape, count)
        for block in self._whole_blocks:
            drawn |= block.draw(point | drawn, count, rng)
        return drawn

    def _draw_coordinates(
        self, u: Array, integrals: Integrals, point: PointDict, rng: np.random.Generator
    ) -> None:
        """Fill in the draws, by group, axis and point, of all the groups that a cohort serves."""
        cohort, count = integrals.cohort, u.shape[-1]
        served = np.flatnonzero(np.isin(self._groups.representatives, cohort.members))
        members = np.searchsorted(cohort.members, self._groups.representatives[served])
        distinct = batch_of(point)  # which is 1 if there is no outer variable
        is_left = np.ones(distinct, bool)
        copies = np.bincount(members)
        has_few_copies = copies.max() <= COPIES_PER_NODE * integrals.first_rule.size
        if integrals.has_tangents and distinct == count and has_few_copies:
            rows = served[np.argsort(members, kind="stable"), None]
            for points, drawn in exact_draws(integrals, point, count, copies, rng):
                is_left[points] = False
                for axis, values in enumerate(drawn):
                    u[rows, axis, points] = values
        if not (left := np.flatnonzero(is_left)).size:
            return

        allowed = max(self.tolerance, limits.COARSE_TOLERANCE)
        refinement = self.refinement(integrals, allowed)
        refinement = refinement._replace(most_nodes=DRAWN_GROWTH * refinement.most_nodes)
        judge = partial(judged_for_draws, cohort.has_kinks or not self._is_trusting)
        total_error = 0.0
        settled = integrals.settled(at_points(point, left), len(left), judge, refinement)
        for points, judged, errors, rule in settled:
            total_error += np.fmin(errors, 1).sum()
            columns = left[points] if distinct == count else np.arange(count)
            grids = members[:, None] * len(points) + np.arange(len(columns)) % len(points)
            drawn = drawn_from(rule, judged, grids.ravel(), rng)
            for axis, values in enumerate(drawn):
                u[served[:, None], axis, columns] = values.reshape(grids.shape)
        # A few rough points do no harm, since each spoils only one draw, and only slightly.
        if total_error > allowed * distinct + (distinct > 1):
            raise NotConverged("the groups of a plate cannot be drawn from accurately")

    @cached_property
    def _whole_blocks(self) -> list[Block]:
        """The groups' own blocks, on the plate's own variables."""
        groups, blocks = self._groups, list[Block]()
        for kind in dict.fromkeys(groups.eliminated.values()):
            variables = [v for v in groups.eliminated if groups.eliminated[v] is kind]
            terms = [rows.picked for rows in groups.rows if rows.kind is kind]
            blocks += kind.build(in_order(variables), terms, self.states)
        return blocks

    def describe(self, variable: Variable, given: str) -> str:
        """Say how many groups there are, and why no mode of one should have been missed."""
        groups = self._groups
        each = f"in each of {groups.count:,} groups{given}"
        if variable.discrete:
            return f"{describe_states(variable, self.states[variable])} {each}"
        if variable in groups.eliminated:
            return f"{groups.eliminated[variable].method} {each}"
        most = int(groups.dimensions.max())
        grounds = "log-concave" if groups.is_log_concave else "scanned for other modes"
        return f"quadrature in {most} dimension{'s' * (most > 1)} ({grounds}) {each}"

    def least_accurate(self, point: PointDict) -> str:
        """Name an element of the group whose integral is the worst at one point."""
        errors = np.zeros(self._groups.count)

        def judge(grid: Grid) -> tuple[list[Array], Errors]:
            return [np.abs(grid.errors.roughness) + grid.errors.truncation], grid.errors

        for integrals in self._distinct:
            [settled] = integrals.settled(
                point, 1, judge, self.refinement(integrals, self.tolerance)
            )
            errors[integrals.cohort.members] = settled.result[0][:, 0]
        worst = np.where(np.isnan(errors), np.inf, errors).argmax()
        variable = next(v for v in self.variables if worst in self._groups.of_elements[v])
        place = np.unravel_index(
            (self._groups.of_elements[variable] == worst).argmax(), variable.shape
        )
        return variable.name + (str(list(map(int, place))) if place else "")

    def probabilities(self, point: PointDict, weights: Array) -> Array:
        """Return the probabilities of the discrete variables, averaged over the points."""
        found = []
        for variable, states in self.states.items():
            values, chances = self._outcomes_of_variables[variable].at(point)
            table = np.zeros((variable.size, len(states)))
            columns = (values[..., 0] - states.start).astype(np.intp)
            np.add.at(table, (np.arange(variable.size)[:, None], columns), chances @ weights)
            found.append(table.ravel())
        return np.concatenate(found)

    @cached_property
    def _outcomes_of_variables(self) -> dict[Variable, Outcomes]:
        return {variable: self.outcomes(variable) for variable in self.states}

    def outcomes(self, expr: Expr) -> Outcomes:
        """Return the distribution of each element of an expression of the discrete variables."""
        if (groups := self.groups_for([expr])) is None:
            raise NoExactSolution("it involves too many groups of a plate at once")
        pieces = [self.integrals_of(groups, own) for own in cohorts_of(groups, groups.queried)]
        return outcomes_in(pieces, partial(self.refinement, allowed=self.tolerance), expr.size)


def _has_missed_a_peak(grid: Grid) -> Array:
    """Mark the points at which all of some group's mass is on one node, so its sum says nothing.

    A non-centred effect's peak narrows as its spread grows. Far out, such sums would stand still,
    and so deny the spread a mean.
    """
    is_missed = np.abs(grid.errors.roughness) > MOST_ON_ONE_NODE
    is_missed[is_missed] = grid.weights[is_missed].max(axis=-1) > MOST_ON_ONE_NODE
    return is_missed.any(axis=0)


def _usual_cost(integrals: Integrals, is_log_concave: bool) -> float:
    cohort = integrals.cohort
    nodes = integrals.first_rule.size + FRAME_NODES * cohort.dimensions**2
    return (
        nodes
        * (1 if is_log_concave else SCANS)
        * (STEP_OPERATIONS * cohort.cost + NODE_OPERATIONS * len(cohort.members))
    )
