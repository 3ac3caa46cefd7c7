"""The plate block: one small integral for each group, given the outer variables.

Each is done by adaptive quadrature, as for a mixed model's likelihood (Pinheiro and Bates 1995,
"Approximations to the log-likelihood function in the nonlinear mixed-effects model"). Groups with
the same data are integrated once.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial

import numpy as np

from tableball import limits, supports
from tableball.blocks.contract import Block, Outcomes, describe_states
from tableball.errors import NoExactSolution
from tableball.expr import threads
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, batch_of, in_order
from tableball.plates.cohort import Cohort, cohorts_of
from tableball.plates.drawing import drawn_from, judged_for_draws
from tableball.plates.grid import Errors, Grid
from tableball.plates.groups import MAX_GROUP_DIMENSIONS, NO_GROUP, Groups
from tableball.plates.integrals import Effort, Integrals, Starts
from tableball.plates.outcomes import outcomes_in

FRAME_NODES = 10  # about what finding a frame costs, for each dimension
STEP_OPERATIONS, NODE_OPERATIONS = 2, 15  # for an element of a term, and to weigh a node
SEARCHED_GROUPS = 150  # that stand for all the others in a search for modes
# At first a rule may grow to so many operations for a point, and any by a small factor.
# That bounds the cost of the far points that a search tries, which need no accuracy.
QUICK_OPERATIONS, LEAST_GROWTH = 1e5, 3
SAFER_GROWTH = 4  # of that bound, each time that it proves too low where there is mass
SAFER_FORMS = 3


class Plate(Block):
    """Variables whose elements fall into many small groups.

    Parameters
    ----------
    groups : Groups
    starts : mapping
        Where the search for each group's mode begins.
    tolerance : float
    """

    method = "plate"

    def __init__(self, groups: Groups, starts: Starts, tolerance: float) -> None:
        self._groups, self._starts, self.tolerance = groups, starts, tolerance
        self.variables, self.states = groups.variables, groups.states
        self._count(np.bincount(groups.representatives, minlength=groups.count))
        self._growth, self._forms_left = (
            max(LEAST_GROWTH, QUICK_OPERATIONS / self.cost),
            SAFER_FORMS,
        )

    def _count(self, copies: Array) -> None:
        """Prepare to integrate some groups, each of which counts so many times."""
        members = cohorts_of(self._groups, np.flatnonzero(copies))
        self._copies, self._distinct = copies, [self.integrals_of(self._groups, m) for m in members]
        self.width = 1  # it takes a few points at a time, however many it is given
        self.cost = sum(map(_first_cost, self._distinct))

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
        rougher._count(copies)
        return rougher

    def integrals_of(self, groups: Groups, members: Array) -> Integrals:
        """Return the integrals of some groups, which may have been merged for a query."""
        return Integrals(
            Cohort(groups, members), self._starts, self.states, self._groups.is_log_concave
        )

    def effort(self, integrals: Integrals, allowed: Array | float) -> Effort:
        """Return the usual bound on a cohort's rules."""
        return Effort(allowed, self._growth * integrals.first_rule.size)

    def groups_for(self, queries: Sequence[Expr]) -> Groups | None:
        """Return the groups, merged as some expressions need, unless any would be too large."""
        groups = self._groups.with_queries(queries)
        labels = groups.of_queries
        is_small = groups.dimensions[labels].max() <= MAX_GROUP_DIMENSIONS
        return groups if is_small and (labels != NO_GROUP).all() else None

    def _totals(self, point: PointDict) -> Array:
        """Return the log mass stacked on its error."""
        count = batch_of(point)

        def of_cohort(integrals: Integrals) -> Array:
            copies = self._copies[integrals.cohort.members, None]

            def judge(grid: Grid) -> tuple[list[Array], Errors]:
                roughness, truncation, reach = grid.errors
                total = (copies * grid.log_mass).sum(axis=0, keepdims=True)
                return [total], Errors(copies * roughness, copies * truncation, reach)

            share = copies.sum() / self._groups.count
            effort = self.effort(integrals, share * self.tolerance / 2)
            both = np.empty((2, count))
            for points, [total], error, _ in integrals.settled(point, count, judge, effort):
                both[:, points] = total[0], error
            return both

        with np.errstate(all="ignore"):
            return np.sum(threads.spread(of_cohort, self._distinct), axis=0)

    def log_mass(self, point: PointDict) -> Array:
        """Return the sum of the groups' log integrals."""
        return self._totals(point)[0]

    def errors(self, point: PointDict) -> Array:
        """Return the estimated error of `log_mass`."""
        return self._totals(point)[1]

    def safer(self) -> Block:
        """Return the plate with room for larger rules."""
        if not self._forms_left:
            return self
        safer = copy(self)
        safer._growth, safer._forms_left = self._growth * SAFER_GROWTH, self._forms_left - 1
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
        effort = self.effort(integrals, max(self.tolerance, limits.COARSE_TOLERANCE))
        effort = effort._replace(most_nodes=2**cohort.dimensions * effort.most_nodes)
        distinct = batch_of(point)  # which is 1 if there is no outer variable
        for points, judged, _, rule in integrals.settled(point, distinct, judged_for_draws, effort):
            columns = points if distinct == count else np.arange(count)
            grids = members[:, None] * len(points) + np.arange(len(columns)) % len(points)
            drawn = drawn_from(rule, judged, grids.ravel(), rng)
            for axis, values in enumerate(drawn):
                u[served[:, None], axis, columns] = values.reshape(grids.shape)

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
        grounds = "log-concave" if self._groups.is_log_concave else "scanned for other modes"
        return f"quadrature in {most} dimension{'s' * (most > 1)} {each}, {grounds}"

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
        return outcomes_in(pieces, partial(self.effort, allowed=self.tolerance), expr.size)


def _first_cost(integrals: Integrals) -> float:
    cohort = integrals.cohort
    nodes = integrals.first_rule.size + FRAME_NODES * cohort.dimensions**2
    return nodes * (STEP_OPERATIONS * cohort.cost + NODE_OPERATIONS * len(cohort.members))
