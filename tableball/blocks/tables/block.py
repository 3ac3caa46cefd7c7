"""Eliminate discrete variables as tables.

Each element of a variable is a node. Parts of the graph that are alike, such as the members of a
plate, are stacked and eliminated together.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import AbstractContextManager
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np

from tableball import memory
from tableball.blocks.contract import Block, Outcomes, Split, States, describe_states
from tableball.blocks.tables.buckets import WEIGHT_COPIES, Conditional
from tableball.blocks.tables.running_sums import LONG, with_running_sums
from tableball.blocks.tables.stacks import Plate, arrange
from tableball.blocks.tables.tabulation import Tabulation, check_size, tables_for
from tableball.expr import algebra as a
from tableball.expr.incidence import starts_of
from tableball.expr.kernels import Array, add_logs, linear, selection
from tableball.expr.nodes import Expr, PointDict, Variable, batch_of, constant
from tableball.expr.terms import Term, expand
from tableball.factors import Factor

MEMBERS_AT_ONCE = 2_000  # of a plate, so that their tables stay near the processor
LAYOUT_CELLS = 12  # of indices, to arrange one node, or one row of a table on one axis
# Copies of the nodes' probabilities: as they are gathered, put in order and added over batches.
MARGINAL_COPIES = 5
QUERY_COPIES = 4  # of the query's table: its values, their chances, and the two stacked
WIDTHS = 8  # a batch is sized as if its peak were this many arrays of the block's width


class Pass(NamedTuple):
    """The log mass and, if they were kept, the conditionals of each plate."""

    log_mass: Array
    conditionals: list[dict[int, Conditional]]

    @property
    def nbytes(self) -> int:
        """The bytes that it holds."""
        return memory.CELL * sum(c.cells for plate in self.conditionals for c in plate.values())


class _Values(dict[int, Array]):
    """Tables, by the number of their tabulation."""

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.values())


class Tables(Block):
    """Discrete variables, with the terms of the log density that involve them.

    Parameters
    ----------
    states : mapping
        The values that each variable's elements may take.
    terms : sequence of Expr
    query : Expr, optional
        An expression for `outcomes` to give the distribution of.
    """

    method = "table"

    def __init__(self, states: States, terms: Sequence[Expr], query: Expr | None = None) -> None:
        self._given = states, terms
        states, exprs = with_running_sums(states, [*terms, *([] if query is None else [query])])
        self.states, self.variables = states, list(states)
        self._terms = len(exprs) - (query is not None)
        self.starts, count = starts_of(self.variables)
        self._name = tables_for(self.variables)
        memory.check(LAYOUT_CELLS * (count + sum(expr.size for expr in exprs)), self._name)
        owners = np.repeat(np.arange(len(states)), [variable.size for variable in states])
        self._sizes = np.array([*map(len, states.values())])[owners]
        check_size(self._sizes.sum(dtype=float), self.variables)
        self.tabulations = [Tabulation(expr, states, self.starts, count) for expr in exprs]
        scopes = [tabulation.nodes for tabulation in self.tabulations]
        self._layout = count + sum(nodes.size for nodes in scopes)
        with memory.reserve(LAYOUT_CELLS * self._layout, self._name):
            self.plates, self._loose, self.member_of = arrange(scopes, self._sizes, owners)
        cells = sum(len(plate.nodes) * sum(plate.buckets.cells) for plate in self.plates)
        check_size(cells, self.variables)
        self._peak = self._forecast()
        memory.check(self._peak, self._name)
        self.width = max([cells, self._peak // WIDTHS, *(t.width for t in self.tabulations)])
        self.cost = 12 * cells + sum(t.cost for t in self.tabulations if not t.fixed)
        self._fixed = all(t.fixed for t in self.tabulations[: self._terms])

    @classmethod
    def suits(cls, variable: Variable) -> bool:
        """Take discrete variables."""
        return variable.discrete

    @classmethod
    def split(cls, log_density: Expr, variables: Set[Variable], factor: Factor) -> Split:
        """Take every term that involves the variables, since any function can be tabulated."""
        all_scalar = all(v.size == 1 and v in variables for v in log_density.variables)
        is_small = all_scalar and log_density.size == 1 and len(variables) <= LONG
        # Then it is one node's table in a network. A Potential is more often a sum of smaller ones.
        if is_small and factor.kind != "potential":
            return Split([Term(constant(1.0), 1.0, a.total(log_density))], [])
        split = Split([], [])
        for term in expand(log_density, variables, nonlinear=False):
            if variables.isdisjoint(term.base.variables):
                split.rest.append(term.value())
            else:
                split.taken.append(term)
        return split

    @classmethod
    def build(
        cls, variables: Sequence[Variable], terms: Sequence[Term], states: States
    ) -> list[Self]:
        """Return one block for them all."""
        return [cls({v: states[v] for v in variables}, [term.value() for term in terms])]

    def describe(self, variable: Variable, given: str) -> str:
        """Say how many states the variable has."""
        return describe_states(variable, self.states[variable]) + given

    def outcomes(self, expr: Expr) -> Outcomes:
        """Lay the tables out again, with the expression as one more."""
        asked = Tables(*self._given, expr)
        return Outcomes(asked._joint, asked._query_is_independent, asked.width, asked.cost)

    def _query_is_independent(self) -> bool:
        """Say whether no two elements of the query lie in one connected part of the graph."""
        nodes = self.tabulations[-1].nodes.max(axis=1)
        nodes = nodes[nodes >= 0]
        return len(np.unique(self.member_of[nodes])) == len(nodes)

    def _forecast(self) -> int:
        """Return the most cells that are held at once, for each point of a batch."""
        tables = sum(t.cells for t in self.tabulations)
        filling = max((t.working for t in self.tabulations), default=0)
        kept = passing = placed = 0
        for nodes, placements, buckets in self.plates:
            kept += len(nodes) * buckets.forecast.kept
            passing = max(passing, len(nodes) * buckets.forecast.passing)
            for _, scope, _, members in placements:
                if members is not None:  # its rows are copied, and summed for each member
                    states = prod(buckets.sizes[node] for node in scope)
                    placed += len(nodes) * states
                    filling = max(filling, len(members) * states)
        answers = MARGINAL_COPIES * int(self._sizes.sum())
        if self._terms < len(self.tabulations):
            answers = QUERY_COPIES * self.tabulations[-1].cells + self.tabulations[-1].working
        return 2 * self._layout + kept + passing + max(tables + placed + filling, answers)

    def _room(self, point: PointDict, extra: int = 0) -> AbstractContextManager[None]:
        return memory.reserve(self._peak * batch_of(point) + extra, self._name)

    def _room_to_use(self, found: Pass, point: PointDict) -> AbstractContextManager[None]:
        """Reserve for a backward pass, with any buckets that turned out larger than forecast."""
        if memory.is_slight(memory.CELL * self._peak):
            return self._room(point)
        forecast = sum(len(plate.nodes) * plate.buckets.forecast.kept for plate in self.plates)
        excess = max(0, found.nbytes // memory.CELL - forecast * len(found.log_mass))
        return self._room(point, (1 + WEIGHT_COPIES) * excess)

    def _forward(self, values: list[Array], keep: bool) -> Pass:
        masses = [values[p.source][p.key].sum(axis=0) for p in self._loose]
        conditionals = []
        for plate in self.plates:
            count, tables = len(plate.nodes), []
            for source, _, key, members in plate.placements:
                table = values[source][key]
                if members is not None:
                    table = linear(table.ndim - 1, selection(members, count).T, table)
                tables.append(table.transpose(*range(1, table.ndim - 1), 0, -1))
            bare = plate.buckets.scopes[len(tables) :]
            tables += [np.zeros((plate.buckets.sizes[node], count, 1)) for (node,) in bare]
            if keep or count <= MEMBERS_AT_ONCE:
                mass, kept = plate.buckets.forward(tables, keep)
                masses.append(mass)
                conditionals.append(kept)
                continue
            for start in range(0, count, MEMBERS_AT_ONCE):
                some = [table[..., start : start + MEMBERS_AT_ONCE, :] for table in tables]
                masses.append(plate.buckets.forward(some, keep)[0])
        return Pass(add_logs(*masses), conditionals)

    @memory.kept
    def _fixed_values(self) -> _Values:
        return _Values({i: t({}) for i, t in enumerate(self.tabulations) if t.fixed})

    def _values(self, point: PointDict) -> list[Array]:
        known = {} if self._fixed else self._fixed_values  # one pass has no need to keep them
        terms, queries = self.tabulations[: self._terms], self.tabulations[self._terms :]
        values = [known[i] if i in known else term(point) for i, term in enumerate(terms)]
        return values + [np.zeros((t.expr.size, *t.shape, 1)) for t in queries]

    def _eliminate(self, point: PointDict, keep: bool) -> Pass:
        with self._room(point), np.errstate(all="ignore"):
            values = self._values(point)
            found = self._forward(values, keep)
            if np.isfinite(found.log_mass).all():
                return found
            if all(table.max(initial=0.0) < np.inf for table in values):
                return found
            del found
            # An undefined entry is harmless only in a state that something else rules out.
            with memory.reserve(sum(table.size for table in values), self._name):
                other = self._forward(_defined(values, 0.0), keep=False).log_mass
                log_mass, conditionals = self._forward(_defined(values, -np.inf), keep)
            harmless = np.isclose(log_mass, other, rtol=1e-13, atol=1e-12)
        return Pass(np.where(harmless, log_mass, np.nan), conditionals)

    @memory.kept
    def _only_pass(self) -> Pass:
        return self._eliminate({}, keep=True)

    @cached_property
    def _only_mass(self) -> Array:
        return self._only_pass.log_mass

    def _pass(self, point: PointDict) -> Pass:
        return self._only_pass if self._fixed else self._eliminate(point, keep=True)

    def log_mass(self, point: PointDict) -> Array:
        """Return the log of the sum over all the states."""
        return self._only_mass if self._fixed else self._eliminate(point, keep=False).log_mass

    def probabilities(self, point: PointDict, weights: Array) -> Array:
        """Return every node's probabilities end to end, averaged over the batch with weights."""
        found, whole = self._pass(point), weights.sum(keepdims=True)
        with self._room_to_use(found, {} if self._fixed else point):
            offsets, result = np.cumsum(self._sizes) - self._sizes, np.empty(self._sizes.sum())
            for (nodes, _, buckets), kept in zip(self.plates, found.conditionals, strict=True):
                rows = []
                for belief in buckets.beliefs(kept):
                    table = buckets.marginal(belief, belief.clique[:1])
                    rows.append(table @ (weights if table.shape[-1] > 1 else whole))
                ordered = nodes.T[buckets.order[::-1]]
                sizes = self._sizes[ordered[:, 0]]
                shifts = offsets[ordered] - (np.cumsum(sizes) - sizes)[:, None]
                places = np.repeat(shifts, sizes, axis=0)
                places += np.arange(len(places))[:, None]
                result[places] = np.concatenate(rows)
        return result

    def _joint(self, point: PointDict) -> Array:
        """Return the query's values and their probabilities, by element, state and batch."""
        found, batch = self._pass(point), batch_of(point)
        with self._room_to_use(found, point):
            values = self.tabulations[-1](point)
            chances = np.zeros((*values.shape[:-1], batch))
            for placement in self._loose:
                if placement.source == self._terms:
                    chances[placement.key] = 1.0
            for plate, conditionals in zip(self.plates, found.conditionals, strict=True):
                self._fill_in(chances, plate, conditionals)
            both = np.stack(np.broadcast_arrays(values, chances))
        return both.reshape(2, len(values), -1, batch)

    def _fill_in(self, chances: Array, plate: Plate, conditionals: dict[int, Conditional]) -> None:
        """Write the probabilities of the query's rows that lie in one plate."""
        wanted = defaultdict(list)
        for placement in plate.placements:
            if placement.source == self._terms:
                wanted[plate.buckets.bucket_of(placement.scope)].append(placement)
        for belief in plate.buckets.beliefs(conditionals):
            for _, scope, (rows, *axes), members in wanted[belief.clique[0]]:
                table = np.moveaxis(plate.buckets.marginal(belief, scope), -2, 0)
                chances[:, *axes][rows] = table if members is None else table[members]

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one joint draw for each point."""
        found = self._pass(point)
        with self._room_to_use(found, {} if self._fixed else point):
            drawn = np.empty((len(self.member_of), count))
            for plate, conditionals in zip(self.plates, found.conditionals, strict=True):
                members = len(plate.nodes)
                drawn[plate.nodes.T] = plate.buckets.draw(conditionals, members, count, rng)
        return {
            v: drawn[start : start + v.size].reshape(*v.shape, count) + self.states[v].start
            for v, start in self.starts.items()
        }


def _defined(values: list[Array], stand_in: float) -> list[Array]:
    """Return the tables with a stand-in for each entry that is NaN or +inf."""
    return [np.where(table < np.inf, table, stand_in) for table in values]
