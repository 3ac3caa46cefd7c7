"""An expression of a plate's variables, shared out among cohorts of the groups that it involves."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tableball import effort, limits, supports
from tableball.blocks.contract import Conditional
from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr.kernels import Array
from tableball.expr.layout import ranks_within
from tableball.expr.nodes import Expr, PointDict, constant
from tableball.integrate.importance.measure import PROBABILITY_PER_SD
from tableball.integrate.measure import Nodes
from tableball.marginals.moment_existence import log_magnitude
from tableball.plates.cohort import cohorts_of, on_one_axis
from tableball.plates.grid import Errors, Grid
from tableball.plates.groups import Groups
from tableball.plates.integrals import Integrals, Judge, Refinement, Settled, first_rule
from tableball.solving.part import Part

TABLE_SHARE = 0.1  # of the memory budget, for the tables of the elements that are done together
TABLE_BYTES = 64  # for each node of the first rule: two floats, on a rule that has grown fourfold
SAMPLED_POINTS = 2**11  # about the most that an average over weighted points takes
NODE_COST = 50  # operations for each element at each node, to judge a grid
GRID_STEPS = 200  # in Python, for each grid
INNER_SHARE = 0.25  # of a query's tolerance, for the rules of the groups
# A query's rules may grow by this factor for each dimension, even where the plate's own may not.
LEAST_GROWTH = {0: 1, 1: 32, 2: 32, 3: 10}


VALUE, LOG_SIZE, FREE = range(3)  # the places of the `queries_for` an expression


def queries_for(expr: Expr) -> list[Expr]:
    """Return an expression, the log of its size, and its free coordinate."""
    low, high = bounds_of(expr)
    if expr.op in ("exp", "sigmoid"):
        free = expr.args[0]
    elif low == -np.inf:
        free = expr
    else:
        log_below_high = a.log(a.sub(high, expr)) if high < np.inf else constant(0.0)
        free = a.sub(a.log(a.sub(expr, low)), log_below_high)
    return [expr, log_magnitude(expr), free]


def bounds_of(expr: Expr) -> tuple[float, float]:
    """Return bounds whose free coordinate rises with the value, and undoes an exp or a sigmoid."""
    if expr.op in ("exp", "sigmoid"):
        return 0.0, np.inf if expr.op == "exp" else 1.0
    low, high, *_ = expr.range
    return (low, high) if low > -np.inf else (-np.inf, np.inf)


class Chunk:
    """The elements that one cohort holds.

    Attributes
    ----------
    conditional : Conditional or None
        Their distribution given a node, if they involve a variable that is not integrated.
    """

    def __init__(self, query: "PlateQuery", members: Array) -> None:
        self.query = query
        self.integrals: Integrals = query.plate.integrals_of(query.groups, members)
        self.cohort = cohort = self.integrals.cohort
        self.size, self.bounds = len(cohort.query_places), bounds_of(query.expr)
        self.support = supports.between(*self.bounds)
        self.conditional: Conditional | None = None
        own = cohort.queries[0]
        if not own.variables & cohort.member_of.keys() <= cohort.axis_of.keys():
            block = cohort.block_for(own)
            self.conditional = None if block is None else block.conditional(own)
            if self.conditional is None:
                raise NoExactSolution("it has no closed form within its group")

    def on_grid(self, grid: Grid, number: int) -> Array:
        """Return one of the `queries_for` the expression, by element, point and node."""
        exprs, tiles = [self.cohort.queries[number]], self.cohort.tiles(grid.given, grid.u)
        return np.hstack([self.cohort.evaluate(exprs, given, u)[0] for _, given, u in tiles])

    def arguments(self, grid: Grid) -> Array:
        """Return the conditional family's arguments, by argument, element, point and node."""
        assert self.conditional is not None
        pieces = [
            on_one_axis(self.conditional.arguments, self.cohort.at(given, u)[0], u.shape[-2:])
            for _, given, u in self.cohort.tiles(grid.given, grid.u)
        ]
        return np.concatenate(pieces, axis=2)

    def settled(
        self, point: PointDict, count: int, judge: Judge, allowed: Array | float, halvings: int = 0
    ) -> Iterator[Settled]:
        """Yield what a judge makes of the grids, as `Integrals.settled` does."""
        usual = self.query.plate.refinement(self.integrals, allowed).most_nodes
        least = LEAST_GROWTH[self.cohort.dimensions] * self.integrals.first_rule.size
        refinement = Refinement(allowed, max(usual, least), halvings)

        def counted(grid: Grid) -> tuple[list[Array], Errors]:
            effort.spend(NODE_COST * grid.log_terms[0].size * self.size, GRID_STEPS)
            return judge(grid)

        return self.integrals.settled(point, count, counted, refinement)

    def at_nodes(self, nodes: Nodes, judge: Judge, halvings: int = 0) -> Iterator[Settled]:
        """Do the same at outer nodes, of which the lighter are allowed the larger errors."""
        weights = nodes.weights / nodes.weights.sum()
        allowed = INNER_SHARE * self.query.tolerance * (1 + 1 / (len(weights) * weights)) / 2
        point = self.query.part.point(nodes.u, nodes.state)
        return self.settled(point, len(weights), judge, np.minimum(allowed, 1), halvings)


class PlateQuery:
    """An expression, each of whose elements involves a few dimensions of one plate.

    Elements that are the same function of groups with the same data are computed once.

    Attributes
    ----------
    numbers, places : ndarray
        For each element, the chunk that has its distribution, and its place there.
    tolerance : float
        Of a probability.
    """

    def __init__(self, part: Part, expr: Expr, groups: Groups) -> None:
        assert part.plate is not None
        self.part, self.plate, self.expr, self.groups = part, part.plate, expr, groups
        dimensions = int(groups.dimensions[groups.queried].max())
        if part.sampled is not None:
            self.tolerance = PROBABILITY_PER_SD * part.sampled.sampling.tolerance
        else:  # any further dimension multiplies the cost of all the groups
            is_plain = groups.inner_dimensions + len(part.measure.axes) <= 1
            self.tolerance = limits.FINE_TOLERANCE if is_plain else limits.COARSE_TOLERANCE

        outer_nodes = SAMPLED_POINTS if part.sampled else len(part.measure.nodes(1).state)
        inner_nodes = first_rule(dimensions, groups.is_log_concave).size
        elements_each = np.bincount(groups.of_queries).max()
        bytes_each = TABLE_BYTES * elements_each * outer_nodes * inner_nodes
        most_members = max(1, TABLE_SHARE * limits.MEMORY_BYTES / bytes_each)
        distinct = np.unique(groups.representatives[groups.queried])
        self._members = cohorts_of(groups, distinct, most_members)
        self._chunks: dict[int, Chunk] = {}

        chunk_of = np.full(groups.count, -1)
        for number, members in enumerate(self._members):
            chunk_of[members] = number
        numbers = chunk_of[groups.of_queries]
        sources = _same_elements(groups)
        self.numbers, self.places = numbers[sources], ranks_within(numbers)[sources]

    def chunk(self, number: int) -> Chunk:
        """Return a chunk, which is built when it is first needed."""
        if number not in self._chunks:
            self._chunks[number] = Chunk(self, self._members[number])
        return self._chunks[number]

    @cached_property
    def chunks(self) -> list[Chunk]:
        """All the chunks."""
        return [self.chunk(number) for number in range(len(self._members))]

    @cached_property
    def rows(self) -> Array:
        """Each element's row, if those of all the chunks are laid end to end."""
        starts = np.cumsum([0, *(chunk.size for chunk in self.chunks)])
        return starts[self.numbers] + self.places


def _same_elements(groups: Groups) -> Array:
    """Return, for each element of a query, its counterpart in the representative of its group."""
    labels = groups.of_queries
    by_group = np.argsort(labels, kind="stable")
    firsts = np.searchsorted(labels[by_group], groups.representatives[labels])
    return by_group[firsts + ranks_within(labels)]
