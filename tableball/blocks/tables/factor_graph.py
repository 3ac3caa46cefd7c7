"""Discrete variables and their terms, laid out as tables and summed within the memory budget."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.blocks.contract import States
from tableball.blocks.tables.buckets import PRODUCT_COPIES, Products
from tableball.blocks.tables.running_sums import with_running_sums
from tableball.blocks.tables.stacks import Stack, arrange
from tableball.blocks.tables.tabulation import Tabulation, check_size, tables_for
from tableball.expr.incidence import starts_of
from tableball.expr.kernels import Array, add_logs, sum_rows
from tableball.expr.nodes import Expr, PointDict, batch_of

MEMBERS_AT_ONCE = 2_000  # of a stack, so that their tables stay in the processor's cache
CLIQUE_CELL_COST = 12  # operations for each cell of a clique, most of them for its exponential
# Cells of indices for one vertex, or one row on one axis: as they are arranged, and afterwards.
ARRANGING_CELLS, ARRANGED_CELLS = 12, 2
# Copies of the vertices' probabilities: as they are gathered, put in order and added over batches.
MARGINAL_COPIES = 5
QUERY_COPIES = 4  # of the query's table: its values, their probabilities, and the two stacked
TABLES_PEAK_WIDTHS = 8  # a batch is sized as if its peak were this many arrays of `width` cells
# Two log masses that are this close differ only by rounding.
SAME_MASS_RTOL, SAME_MASS_ATOL = 1e-13, 1e-12


class _ForwardPass(NamedTuple):
    """The log mass and, if they were kept, the products of each stack."""

    log_mass: Array
    products: list[Products]

    @property
    def nbytes(self) -> int:
        return memory.CELL * sum(p.cells for stack in self.products for p in stack.values())


class _Tabulated(dict[int, Array]):
    """The values of some tabulations, by their numbers."""

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.values())


class FactorGraph:
    """A graph whose vertices are discrete elements, and whose tables are terms of a log density.

    It is refused here, before any table is filled, if it is forecast to be past a budget.

    Parameters
    ----------
    states : mapping
        The values that each variable's elements may take.
    terms : sequence of Expr
    query : Expr, optional
        It is laid out after the terms, as tables of zeros. That changes no probability, but brings
        the vertices of each of its elements into one bucket, where their joint distribution is.

    Attributes
    ----------
    states : mapping
        With those of any running totals added.
    starts : mapping
        The number of each variable's first vertex.
    sizes : ndarray
        Each vertex's number of states.
    terms, queries : list of Tabulation
    arrangement : Arrangement
    width, cost
        As for a block.
    """

    def __init__(self, states: States, terms: Sequence[Expr], query: Expr | None = None) -> None:
        queries = [] if query is None else [query]
        self.states, exprs = with_running_sums(states, [*terms, *queries])
        variables = list(self.states)
        self._name = tables_for(variables)
        self.starts, count = starts_of(variables)
        memory.check(ARRANGING_CELLS * (count + sum(expr.size for expr in exprs)), self._name)
        owners = np.repeat(np.arange(len(variables)), [variable.size for variable in variables])
        self.sizes = np.array([*map(len, self.states.values())])[owners]
        check_size(self.sizes.sum(dtype=float), variables)

        tabulations = [Tabulation(expr, self.states, self.starts, count) for expr in exprs]
        first_query = len(tabulations) - len(queries)
        self.terms, self.queries = tabulations[:first_query], tabulations[first_query:]
        self._fixed = all(term.fixed for term in self.terms)

        scopes = [tabulation.vertices for tabulation in tabulations]
        indices = count + sum(vertices.size for vertices in scopes)
        with memory.reserve(ARRANGING_CELLS * indices, self._name):
            self.arrangement = arrange(self.sizes, owners, *scopes)
        stacks = self.arrangement.stacks
        cells = sum(stack.member_count * stack.tree.cells for stack in stacks)
        check_size(cells, variables)

        self._kept_cells = sum(stack.member_count * stack.tree.kept_cells for stack in stacks)
        working = max(
            (stack.member_count * stack.tree.working_cells for stack in stacks), default=0
        )
        # The tables are let go before the answers are made.
        at_the_ends = max(self._cells_in_tables(), self._cells_in_answers())
        self._peak = ARRANGED_CELLS * indices + self._kept_cells + working + at_the_ends
        memory.check(self._peak, self._name)
        self.width = max(cells, self._peak // TABLES_PEAK_WIDTHS, *(t.width for t in tabulations))
        self.cost = CLIQUE_CELL_COST * cells + sum(t.cost for t in tabulations if not t.fixed)

    def log_mass(self, point: PointDict) -> Array:
        """Return the log of the sum over all the states."""
        return self._fixed_log_mass if self._fixed else self._eliminate(point, keep=False).log_mass

    def log_mass_shares(self, point: PointDict) -> Array:
        """Return a row for each vertex. Each component's log mass is in that of its first."""
        return self._eliminate(point, keep=False, by_vertex=True).log_mass

    @contextmanager
    def eliminated(self, point: PointDict) -> Iterator[list[tuple[Stack, Products]]]:
        """Give each stack with the products of its forward pass, and hold room to go backwards."""
        forward = self._fixed_pass if self._fixed else self._eliminate(point, keep=True)
        batch = 1 if self._fixed and not self.queries else batch_of(point)
        with memory.reserve(self._peak * batch + self._cells_past_forecast(forward), self._name):
            yield list(zip(self.arrangement.stacks, forward.products, strict=True))

    def _cells_in_tables(self) -> int:
        """Return the most that is held for one point as the tables are filled and placed."""
        tabulations = self.terms + self.queries
        held = sum(tabulation.cells for tabulation in tabulations)
        working = max((tabulation.working_cells for tabulation in tabulations), default=0)
        for stack in self.arrangement.stacks:
            for _, scope, _, members in stack.placements:
                if members is not None:  # its rows are copied, and added up for each member
                    joint_states = prod(stack.tree.sizes[vertex] for vertex in scope)
                    held += stack.member_count * joint_states
                    working = max(working, len(members) * joint_states)
        return held + working

    def _cells_in_answers(self) -> int:
        """Return the most that is held for one point in the results of going backwards."""
        if self.queries:
            return sum(QUERY_COPIES * query.cells + query.working_cells for query in self.queries)
        return MARGINAL_COPIES * int(self.sizes.sum())

    def _cells_past_forecast(self, forward: _ForwardPass) -> int:
        """Return the further room for buckets that were planned as two sides, but built whole."""
        if memory.is_slight(memory.CELL * self._peak):
            return 0
        excess = forward.nbytes // memory.CELL - self._kept_cells * len(forward.log_mass)
        return (1 + PRODUCT_COPIES) * max(0, excess)

    @memory.kept
    def _fixed_pass(self) -> _ForwardPass:
        """Run the only pass that is needed, if no term depends on the outer variables."""
        return self._eliminate({}, keep=True)

    @cached_property
    def _fixed_log_mass(self) -> Array:
        """Its log mass, which stays when its products are dropped to make room."""
        return self._fixed_pass.log_mass

    @memory.kept
    def _fixed_terms(self) -> _Tabulated:
        return _Tabulated({i: term({}) for i, term in enumerate(self.terms) if term.fixed})

    def _tabulate(self, point: PointDict) -> list[Array]:
        known = {} if self._fixed else self._fixed_terms  # a single pass has no need to keep them
        terms = [known[i] if i in known else term(point) for i, term in enumerate(self.terms)]
        return terms + [np.zeros((query.expr.size, *query.shape, 1)) for query in self.queries]

    def _eliminate(self, point: PointDict, keep: bool, by_vertex: bool = False) -> _ForwardPass:
        with memory.reserve(self._peak * batch_of(point), self._name), np.errstate(all="ignore"):
            tabulated = self._tabulate(point)
            forward = self._forward(tabulated, keep, by_vertex)
            if np.isfinite(forward.log_mass).all() or all(map(_is_defined, tabulated)):
                return forward
            del forward
            return self._forward_with_undefined(tabulated, keep, by_vertex)

    def _forward_with_undefined(
        self, tabulated: list[Array], keep: bool, by_vertex: bool
    ) -> _ForwardPass:
        """Eliminate tables with entries of NaN or +inf, which are harmless in impossible states.

        If something else rules their states out, the mass is the same whether they are taken as
        probabilities of one or of zero. Otherwise it is NaN.
        """
        with memory.reserve(sum(values.size for values in tabulated), self._name):
            as_certain = self._forward(_with_stand_in(tabulated, 0.0), False, by_vertex).log_mass
            log_mass, products = self._forward(_with_stand_in(tabulated, -np.inf), keep, by_vertex)
        harmless = np.isclose(log_mass, as_certain, rtol=SAME_MASS_RTOL, atol=SAME_MASS_ATOL)
        return _ForwardPass(np.where(harmless, log_mass, np.nan), products)

    def _forward(self, tabulated: list[Array], keep: bool, by_vertex: bool) -> _ForwardPass:
        constants = self.arrangement.constants
        of_constants = [sum_rows(tabulated[rows.source][rows.key]) for rows in constants]
        of_members, products = [], []
        for stack in self.arrangement.stacks:
            log_masses, own_products = _forward_stack(stack, stack.tables(tabulated), keep)
            of_members.append(log_masses)
            products.append(own_products)
        if by_vertex:
            return _ForwardPass(self._by_vertex(of_constants, of_members), products)
        of_stacks = [sum_rows(log_masses) for log_masses in of_members]
        return _ForwardPass(add_logs(*of_constants, *of_stacks), products)

    def _by_vertex(self, of_constants: list[Array], of_members: list[Array]) -> Array:
        """Give each member's log mass to its first vertex, and any constants to vertex 0."""
        batch = max(log_masses.shape[-1] for log_masses in of_constants + of_members)
        shares = np.zeros((len(self.sizes), batch))
        for stack, log_masses in zip(self.arrangement.stacks, of_members, strict=True):
            shares[stack.vertices[:, 0]] = log_masses
        shares[0] = add_logs(shares[0], *of_constants)
        return shares


def _forward_stack(stack: Stack, tables: list[Array], keep: bool) -> tuple[Array, Products]:
    """Return the log mass of each member and, if asked, the products."""
    if keep or stack.member_count <= MEMBERS_AT_ONCE:
        return stack.tree.forward(tables, keep)
    log_masses = []
    for start in range(0, stack.member_count, MEMBERS_AT_ONCE):
        some = [table[..., start : start + MEMBERS_AT_ONCE, :] for table in tables]
        log_masses.append(stack.tree.forward(some, keep=False)[0])
    return np.concatenate(log_masses), {}


def _is_defined(values: Array) -> bool:
    """Say whether no entry is NaN or +inf."""
    return values.max(initial=0.0) < np.inf


def _with_stand_in(tabulated: list[Array], stand_in: float) -> list[Array]:
    """Return the values with a stand-in for each entry that is NaN or +inf."""
    return [np.where(values < np.inf, values, stand_in) for values in tabulated]
