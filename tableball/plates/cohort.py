"""Some of a plate's groups, as a small model of their own that is quick to evaluate.

Arrays here have two batch axes: the outer points, and then the nodes of a group's rule.
"""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

import numpy as np
from scipy import sparse

from tableball import supports
from tableball.blocks.contract import Block, ClosedForm
from tableball.blocks.kinds import BLOCKS
from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr.abruptness import has_kinks
from tableball.expr.kernels import Array, flatten, linear, selection
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate
from tableball.expr.restriction import Restriction
from tableball.expr.terms import Term
from tableball.expr.tiles import TILE_CELLS
from tableball.plates.groups import Groups
from tableball.plates.separable import SeparableRows

ROWS_TOGETHER = 8_000  # in one cohort, so that a tile holds all of them at a point's nodes
TILES_PER_BLOCK_CALL = 4  # since a block takes so much longer to call than an expression
MAX_COHORTS = 64  # of one dimension, since each takes a pass over all the rows to build


class Cohort:
    """Groups that have equally many dimensions, and are integrated together.

    Parameters
    ----------
    groups : Groups
    members : ndarray
        Which of them, in order.

    Attributes
    ----------
    places : dict
        For each of the plate's variables, the flat positions of the members' elements.
    smaller : dict
        The variable that holds just those.
    blocks : list of Block
        Of the smaller variables that are not integrated.
    terms : list of Term
        All of them, whether or not a block takes them.
    queries : list of Expr
        The members' elements of the groups' queries, which lie at `query_places` in those.
    query_members : ndarray
        Which member each of these belongs to.
    width, cost
        As for a block, at one node of one point.
    """

    def __init__(self, groups: Groups, members: Array) -> None:
        self.members, self.dimensions = members, int(groups.dimensions[members[0]])
        self._ranks = np.full(groups.count, -1)
        self._ranks[members] = np.arange(len(members))
        self.places = {v: self._own(labels) for v, labels in groups.of_elements.items()}
        self.restrict = Restriction(self.places)
        self.smaller = self.restrict.smaller
        self.member_of = {
            small: self._ranks[groups.of_elements[v][self.places[v]]]
            for v, small in self.smaller.items()
        }
        self.axis_of = {
            self.smaller[v]: groups.slots[v][self.places[v]]
            for v in groups.integrated
            if v in self.smaller
        }
        self._logs = {v: (a.log(v), a.log_complement(v), a.complement(v)) for v in self.axis_of}
        self._element_adders: dict[tuple[Variable, ...], sparse.csr_array] = {}
        self._take_terms(groups)
        self.query_places = self._own(groups.of_queries)
        self.query_members = self._ranks[groups.of_queries[self.query_places]]
        self.queries = [self.restrict(x, self.query_places) for x in groups.queries]

        self.has_kinks = has_kinks([*self._summands, *self.queries[:1]])
        own = frozenset(self.member_of)
        pairs = zip(self._summands, self._adders, strict=True)
        self._quick = [SeparableRows.of(rows, adder, own) for rows, adder in pairs]
        self._inputs = [
            x
            for rows, quick in zip(self._summands, self._quick, strict=True)
            for x in (quick.inputs if quick else [rows])
        ]
        self._fixed = _fixed_parts([*self._inputs, *self.queries], own)
        moving = [x.size for x in ancestry(self._inputs) if not own.isdisjoint(x.variables)]
        self.width = max([*moving, len(members), *(block.width for block in self.blocks)])
        self.cost = sum(moving) + sum(each.cost for each in [*self.blocks, *self._quick] if each)

    def _own(self, labels: Array) -> Array:
        return np.flatnonzero(self._ranks[labels] >= 0)

    def _take_terms(self, groups: Groups) -> None:
        """Build the blocks, and the matrices that add the other rows up by member."""
        self.terms: list[Term] = []
        self._summands: list[Expr] = []
        self._adders: list[sparse.csr_array] = []
        taken: dict[type[ClosedForm], list[Term]] = {kind: [] for kind in BLOCKS}
        for rows, labels in zip(groups.rows, groups.of_rows, strict=True):
            if not (own := self._own(labels)).size:
                continue
            weight, statistic, base = rows.term
            index = rows.places[own]
            if isinstance(base, Variable) and base.simplex:
                index = index.reshape(self.smaller[base].shape)
            term = Term(self.restrict(weight, index), statistic, self.restrict(base, index))
            self.terms.append(term)
            if rows.kind is not None:
                taken[rows.kind].append(term)
                continue
            adder = selection(self._ranks[labels[own]], len(self.members)).T
            is_plain = statistic == 1 and not term.weight.variables
            self._summands.append(term.base if is_plain else term.value())
            self._adders.append((adder * term.weight.data if is_plain else adder).tocsr())

        states = {self.smaller[v]: own for v, own in groups.states.items() if v in self.smaller}
        self.blocks: list[Block] = []
        for kind, terms in taken.items():
            if variables := [
                s for v, s in self.smaller.items() if groups.eliminated.get(v) is kind
            ]:
                self.blocks += kind.build(variables, terms, states)
        if not all(v in self.member_of for block in self.blocks for v in block.variables):
            raise NoExactSolution("a group has a long sum of discrete variables")

    def given(self, point: PointDict, count: int) -> PointDict:
        """Return what depends on the outer variables alone, with the same value at every node."""
        known = point | dict(zip(self._fixed, evaluate(self._fixed, point), strict=True))
        return {key: np.broadcast_to(x, (*key.shape, count))[..., None] for key, x in known.items()}

    def at(self, given: PointDict, u: Array) -> tuple[PointDict, Array | float]:
        """Add the values at some free coordinates, by member, axis, point and node.

        Return that point, and the log Jacobian of each member.
        """
        point = dict(given)
        log_jacobian: Array | float = 0.0
        for variable, axes in self.axis_of.items():
            own, (low, high, *_) = u[self.member_of[variable], axes], variable.range
            if variable.unbounded:
                point[variable] = own
                continue
            mapped = supports.between(low, high).from_free(own)
            point[variable] = mapped.value
            log_jacobian = log_jacobian + self._by_member([variable], mapped.log_jacobian)
            # Near a bound the value rounds, but these logs do not.
            log, log_complement, complement = self._logs[variable]
            if low == 0 and mapped.log_above_low is not None:
                point[log] = mapped.log_above_low
            if high == 1 and mapped.log_below_high is not None:
                point[log_complement] = mapped.log_below_high
                point[complement] = np.exp(mapped.log_below_high)
        return point, log_jacobian

    def _by_member(self, variables: Sequence[Variable], values: Array) -> Array:
        """Add up a row for each element of some variables, to give a row for each member."""
        if (key := tuple(variables)) not in self._element_adders:
            members = np.concatenate([self.member_of[variable] for variable in variables])
            self._element_adders[key] = selection(members, len(self.members)).T.tocsr()
        return linear(2, self._element_adders[key], values)

    def tiles(self, given: PointDict, u: Array) -> Iterator[tuple[slice, PointDict, Array]]:
        """Cut the points into pieces that are small enough to stay in the processor's cache."""
        count, nodes = u.shape[-2:]
        step = ceil(
            TILE_CELLS * (TILES_PER_BLOCK_CALL if self.blocks else 1) / (self.width * nodes)
        )
        for start in range(0, count, step):
            some = slice(start, start + step)
            yield some, of_points(given, some), u[..., some, :]

    def log_density(self, given: PointDict, u: Array) -> Array:
        """Return each member's log density, with its own blocks integrated out."""
        logs = np.empty((len(self.members), *u.shape[-2:]))
        for some, own_given, own_u in self.tiles(given, u):
            point, total = self.at(own_given, own_u)
            total = total + self._of_plain_rows(point)
            for block in self.blocks:
                shares = on_one_axis(block.log_mass_shares, point, own_u.shape[-2:])
                total = total + self._by_member(block.variables, shares)
            logs[:, some] = total
        logs[logs == np.inf] = np.nan  # it has overflowed, so it is unknown
        return logs

    def _of_plain_rows(self, point: PointDict) -> Array | float:
        """Add up, by member, the rows that no block takes."""
        total: Array | float = 0.0
        values = iter(evaluate(self._inputs, point, 2))
        for rows, adder, quick in zip(self._summands, self._adders, self._quick, strict=True):
            own = (
                quick.total(next(values), next(values)) if quick else linear(2, adder, next(values))
            )
            if quick and not np.isfinite(own).all():
                own = linear(2, adder, evaluate([rows], point, 2)[0])
            total = total + own
        return total

    def block_for(self, expr: Expr) -> Block | None:
        """Return the block of an expression's variables, if those that have one share it."""
        found = [block for block in self.blocks if not expr.variables.isdisjoint(block.variables)]
        return found[0] if len(found) == 1 else None

    def evaluate(self, exprs: Sequence[Expr], given: PointDict, u: Array) -> list[Array]:
        """Return some expressions of the integrated variables, each by element, point and node."""
        values = evaluate(exprs, self.at(given, u)[0], 2)
        return [np.broadcast_to(flatten(x, 2), (x[..., 0, 0].size, *u.shape[-2:])) for x in values]


def of_points(given: PointDict, which: slice | Array) -> PointDict:
    """Keep some of the outer points."""
    return {key: x[..., which, :] for key, x in given.items()}


def on_one_axis(
    function: Callable[[PointDict], Array], point: PointDict, batch: tuple[int, ...]
) -> Array:
    """Call a block's method, which takes one batch axis, at the nodes of some points."""
    flat = {
        key: np.broadcast_to(x, key.shape + batch).reshape(*key.shape, -1)
        for key, x in point.items()
    }
    result = function(flat)
    result = np.broadcast_to(result, (*result.shape[:-1], batch[0] * batch[1]))
    return result.reshape(*result.shape[:-1], *batch)


def _fixed_parts(exprs: Sequence[Expr], own: frozenset[Variable]) -> list[Expr]:
    """List the largest subexpressions that involve the outer variables, and no others."""
    mixed = (step for step in ancestry(exprs) if not own.isdisjoint(step.variables))
    args = [*exprs, *(arg for step in mixed for arg in step.args)]
    return list(dict.fromkeys(x for x in args if x.variables and own.isdisjoint(x.variables)))


def cohorts_of(groups: Groups, chosen: Array, most_members: float = np.inf) -> list[Array]:
    """Share some groups out into the members of a few cohorts."""
    cohorts = []
    for dimensions in np.unique(groups.dimensions[chosen]):
        alike = chosen[groups.dimensions[chosen] == dimensions]
        by_rows = min(ceil(groups.sizes[alike].sum() / ROWS_TOGETHER), MAX_COHORTS)
        count = max(by_rows, ceil(len(alike) / most_members), 1)
        cohorts += np.array_split(alike, min(count, len(alike)))
    return cohorts
