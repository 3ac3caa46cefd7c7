"""Some of a plate's groups, as a small model of their own that is quick to evaluate.

Arrays here have two batch axes: the outer points, and then the nodes of a group's rule.
"""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball import effort, supports
from tableball.blocks.contract import Block, ClosedForm
from tableball.blocks.kinds import BLOCKS
from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr.abruptness import has_kinks
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, flatten, linear
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate
from tableball.expr.restriction import Restriction
from tableball.expr.terms import Term
from tableball.expr.tiles import TILE_CELLS
from tableball.plates.groups import Groups, Rows
from tableball.plates.separable import LINKS, Adder, SeparableRows, are_mirrors

ROWS_TOGETHER = 8_000  # in one cohort, so that a tile holds all of them at a point's nodes
TILES_PER_BLOCK_CALL = 4  # since a block takes so much longer to call than an expression
TILE_SHARE = 0.25  # of the usual tile, for the log density, which holds several arrays at once
TILE_OPERATIONS = 6  # to place one node, and to add up its terms
TILE_STEPS = 5  # in Python, for each tile
MAX_COHORTS = 64  # of one dimension, since each takes a pass over all the rows to build


class _Summand(NamedTuple):
    """Some rows that no block takes."""

    rows: Expr
    adder: Adder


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
    given_cells : int
        Of what depends on the outer variables alone, at one point.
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
        summands = self._take_terms(groups)
        self.query_places = self._own(groups.of_queries)
        self.query_members = self._ranks[groups.of_queries[self.query_places]]
        self.queries = [self.restrict(x, self.query_places) for x in groups.queries]

        self.has_kinks = has_kinks([*(each.rows for each in summands.values()), *self.queries[:1]])
        # Separable rows keep the summands that they replace, to fall back on if they overflow.
        self._quick = [
            (quick, [summands.pop(number) for number in numbers])
            for quick, numbers in self._quick_forms(groups, list(summands))
        ]
        self._plain = list(summands.values())
        self._inputs = [each.rows for each in self._plain]
        self._inputs += [x for quick, _ in self._quick for x in quick.inputs]
        own = frozenset(self.member_of)
        self._fixed = _fixed_parts([*self._inputs, *self.queries], own)
        self.given_cells = sum(x.size for x in self._fixed)
        moving = [x.size for x in ancestry(self._inputs) if not own.isdisjoint(x.variables)]
        widths = [each.width for each in self.blocks] + [quick.width for quick, _ in self._quick]
        self.width = max([*moving, len(members), *widths])
        self.cost = sum(moving) + sum(block.cost for block in self.blocks)
        self.cost += sum(quick.cost for quick, _ in self._quick)

    def _own(self, labels: Array) -> Array:
        return np.flatnonzero(self._ranks[labels] >= 0)

    def _take_terms(self, groups: Groups) -> dict[int, _Summand]:
        """Build the blocks, and return the other rows by the numbers of their terms."""
        self.terms: list[Term] = []
        summands = {}
        taken: dict[type[ClosedForm], list[Term]] = {kind: [] for kind in BLOCKS}
        for number, (rows, labels) in enumerate(zip(groups.rows, groups.of_rows, strict=True)):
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
            if _is_plain(rows):
                summands[number] = _Summand(term.base, Adder((adder * term.weight.data).tocsr()))
            else:
                summands[number] = _Summand(term.value(), Adder(adder.tocsr()))

        states = {self.smaller[v]: own for v, own in groups.states.items() if v in self.smaller}
        self.blocks: list[Block] = []
        for kind, terms in taken.items():
            if variables := [
                s for v, s in self.smaller.items() if groups.eliminated.get(v) is kind
            ]:
                self.blocks += kind.build(variables, terms, states)
        if not all(v in self.member_of for block in self.blocks for v in block.variables):
            raise NoExactSolution("a group has a long sum of discrete variables")
        return summands

    def _quick_forms(
        self, groups: Groups, numbers: Sequence[int]
    ) -> Iterator[tuple[SeparableRows, list[int]]]:
        """Yield the terms that are separable, with their numbers. Mirror images go in pairs."""
        links = [k for k in numbers if groups.rows[k].term.base.op in LINKS]
        waiting = [k for k in links if _is_plain(groups.rows[k])]
        while waiting:
            first = waiting.pop(0)
            base = groups.rows[first].term.base
            mirrors = [k for k in waiting if are_mirrors(base, groups.rows[k].term.base)]
            if mirrors and (quick := self._quick_form(groups, [first, mirrors[0]])):
                waiting.remove(mirrors[0])
                yield quick, [first, mirrors[0]]
            elif quick := self._quick_form(groups, [first]):
                yield quick, [first]

    def _quick_form(self, groups: Groups, numbers: Sequence[int]) -> SeparableRows | None:
        """Return one term as separable rows, or else softplus(x) together with softplus(-x)."""
        base, adders = groups.rows[numbers[0]].term.base, []
        for number in numbers:
            rows, labels = groups.rows[number], groups.of_rows[number]
            own = self._own(labels)
            weights, places = rows.term.weight.data.ravel(), rows.places[own]
            entries = weights[places], (self._ranks[labels[own]], places)
            adders.append(sparse.csr_array(entries, (len(self.members), base.size)))
        used = np.unique(np.concatenate([adder.indices for adder in adders])).astype(np.intp)
        adder, *mirrored = (adder[:, used] for adder in adders)
        variables = frozenset(self.member_of)
        return SeparableRows.of(self.restrict(base, used), adder, variables, *mirrored)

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
        for some in _slices(count, step):
            yield some, of_points(given, some), u[..., some, :]

    def log_density(self, given: PointDict, u: Array) -> Array:
        """Return each member's log density, with its own blocks integrated out.

        NumPy is quickest if the axis that is innermost in memory is long. In `u` that is either the
        nodes or, if those are few, the points. The tiles and the result follow the same layout.
        """
        count, nodes = u.shape[-2:]
        nodes_are_innermost = nodes > 1 and u.strides[-1] <= u.strides[-2]
        if nodes_are_innermost:
            logs = np.empty((len(self.members), count, nodes))
            for some, own, own_u in self.tiles(given, u):
                logs[:, some] = self._in_tile(own, own_u)
        else:
            cells = TILE_CELLS * (TILES_PER_BLOCK_CALL if self.blocks else TILE_SHARE)
            points_each = ceil(count / ceil(count * self.width / cells))
            nodes_each = ceil(cells / (self.width * points_each))
            logs = np.empty((nodes, len(self.members), count)).transpose(1, 2, 0)
            for some in _slices(count, points_each):
                own = {key: np.ascontiguousarray(x[..., some, :].mT) for key, x in given.items()}
                for few in _slices(nodes, nodes_each):
                    logs[:, some, few] = self._in_tile(own, u[..., some, few].mT).mT
        logs[logs == np.inf] = np.nan  # it has overflowed, so it is unknown
        return logs

    def _in_tile(self, given: PointDict, u: Array) -> Array:
        point, log_jacobian = self.at(given, u)
        total = np.zeros((len(self.members), *u.shape[-2:]))
        total += log_jacobian
        values = iter(evaluate(self._inputs, point, 2))
        for _, adder in self._plain:
            total += adder(next(values))
        for quick, summands in self._quick:
            own = quick.total(*(next(values) for _ in quick.inputs))
            if np.isfinite(own).all():
                total += own
            else:
                total += sum(adder(evaluate([rows], point, 2)[0]) for rows, adder in summands)
        for block in self.blocks:
            shares = on_one_axis(block.log_mass_shares, point, u.shape[-2:])
            total += self._by_member(block.variables, shares)
        effort.spend(TILE_OPERATIONS * total.size, TILE_STEPS)
        return total

    def block_for(self, expr: Expr) -> Block | None:
        """Return the block of an expression's variables, if those that have one share it."""
        found = [block for block in self.blocks if not expr.variables.isdisjoint(block.variables)]
        return found[0] if len(found) == 1 else None

    def evaluate(self, exprs: Sequence[Expr], given: PointDict, u: Array) -> list[Array]:
        """Return some expressions of the integrated variables, each by element, point and node."""
        values = evaluate(exprs, self.at(given, u)[0], 2)
        return [np.broadcast_to(flatten(x, 2), (x[..., 0, 0].size, *u.shape[-2:])) for x in values]


def _is_plain(rows: Rows) -> bool:
    """Say whether a term is only its base, times constant weights."""
    return rows.term.statistic == 1 and not rows.term.weight.variables


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def of_points(given: PointDict, which: slice | Array) -> PointDict:
    """Keep some of the outer points."""
    if isinstance(which, slice):
        return {key: x[..., which, :] for key, x in given.items()}
    if all(x.shape[-2] == len(which) for x in given.values()) and (np.diff(which) == 1).all():
        return given
    return {key: x.take(which, axis=-2) for key, x in given.items()}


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
