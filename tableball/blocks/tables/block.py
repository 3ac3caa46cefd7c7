"""Eliminate discrete variables as one block, by summing over tables of their terms."""

from collections.abc import Sequence, Set
from functools import cached_property
from typing import Self

import numpy as np

from tableball import memory
from tableball.blocks.contract import ClosedForm, Outcomes, Split, States, describe_states
from tableball.blocks.folds import CHANGES, Folds, LogRatios
from tableball.blocks.independent_sets import independent_sets
from tableball.blocks.tables.buckets import Products
from tableball.blocks.tables.factor_graph import FactorGraph
from tableball.blocks.tables.products import of_first_axis
from tableball.blocks.tables.query import TableQuery
from tableball.blocks.tables.stacks import Stack
from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr.kernels import Array, logsumexp
from tableball.expr.nodes import Expr, PointDict, Variable, batch_of, constant
from tableball.expr.summands import LONG
from tableball.expr.terms import Term, expand
from tableball.factors import Factor

ONE = constant(1.0)
FAINT = 1e-200  # a smaller probability may have underflowed on its way through the buckets
NEGLIGIBLE = 1e-10  # in nats, that such probabilities may add to a mass


class Tables(ClosedForm):
    """Discrete variables, with the terms of the log density that involve them.

    Its `variables` include any running totals that stand in for long sums.

    Parameters
    ----------
    states : mapping
        The values that each variable's elements may take.
    terms : sequence of Expr
    """

    method = "table"
    takes_any_term = True

    def __init__(self, states: States, terms: Sequence[Expr]) -> None:
        self._given_states, self._terms = states, terms
        self._graph = graph = FactorGraph(states, terms)
        self.states, self.variables = graph.states, list(graph.states)
        self.width, self.cost = graph.width, graph.cost

    @classmethod
    def suits(cls, variable: Variable) -> bool:
        """Take discrete variables."""
        return variable.discrete

    @classmethod
    def split(cls, log_density: Expr, variables: Set[Variable], factor: Factor) -> Split:
        """Take every term that involves the variables, since any function can be tabulated."""
        own = log_density.variables
        is_small = log_density.size == 1 and len(variables) <= LONG and own <= variables
        # That is one conditional probability table of a network, and is quickest left whole.
        # A Potential is more often a sum of smaller tables.
        if is_small and factor.kind != "potential" and all(v.size == 1 for v in own):
            return Split([Term(ONE, 1.0, a.total(log_density))], [])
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
        values = [t.base if t.weight is ONE and t.statistic == 1 else t.value() for t in terms]
        return [cls({v: states[v] for v in variables}, values)]

    def log_mass(self, point: PointDict) -> Array:
        """Return the log of the sum over all the states."""
        return self._graph.log_mass(point)

    def log_mass_shares(self, point: PointDict) -> Array:
        """Return the log mass of each independent set in its first element's row."""
        if self._joins_independent_sets:
            raise NoExactSolution("one table spans several independent groups")
        return self._graph.log_mass_shares(point)

    @cached_property
    def _joins_independent_sets(self) -> bool:
        """Whether a table or a running total takes in an element whose coefficient is zero."""
        sets = independent_sets(list(self._given_states), self._terms).of_elements
        components = self._graph.arrangement.components[: len(sets)]
        return len(np.unique(components)) < len(np.unique(sets))

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one joint draw for each point."""
        with self._graph.eliminated(point) as stacks:
            by_vertex = np.empty((len(self._graph.sizes), count))
            for stack, products in stacks:
                by_vertex[stack.vertices.T] = stack.tree.draw(
                    products, stack.member_count, count, rng
                )
        draws: PointDict = {}
        for variable, start in self._graph.starts.items():
            own = by_vertex[start : start + variable.size].reshape(*variable.shape, count)
            draws[variable] = own + self.states[variable].start
        return draws

    def describe(self, variable: Variable, given: str) -> str:
        """Say how many states the variable has."""
        return describe_states(variable, self.states[variable]) + given

    def probabilities(self, point: PointDict, weights: Array) -> Array:
        """Return all the probabilities end to end, averaged over the points with weights."""
        sizes = self._graph.sizes
        with self._graph.eliminated(point) as stacks:
            offsets, result = np.cumsum(sizes) - sizes, np.empty(sizes.sum())
            for stack, products in stacks:
                result[_places(stack, offsets)] = _marginals(stack, products, weights)
        return result

    def outcomes(self, expr: Expr) -> Outcomes:
        """Return the distribution of each element of an expression of the variables."""
        query = TableQuery(self._given_states, self._terms, expr)
        return Outcomes(query.outcomes, query.is_independent, query.graph.width, query.graph.cost)

    def log_ratios(self, folds: Folds) -> LogRatios:
        """Return the changes in mass, from the distribution of each fold's own log density."""
        outcomes = self.outcomes(folds.totals)

        def at(point: PointDict) -> Array:
            values, chances = outcomes.at(point)
            logs = CHANGES[..., None] * values
            found = logsumexp(np.where(chances > 0, np.log(chances) + logs, -np.inf), axis=2)
            # A state that the fold alone rules out would come back, with a mass that is unknown.
            at_most = logsumexp(np.log(np.maximum(chances, FAINT)) + logs, axis=2)
            return np.where(at_most - found < NEGLIGIBLE, found, np.nan)

        return lambda point: memory.in_pieces(
            lambda some: at({v: x[..., some] if x.shape[-1] > 1 else x for v, x in point.items()}),
            outcomes.width,
            np.arange(batch_of(point)),
        )


def _marginals(stack: Stack, products: Products, weights: Array) -> Array:
    """Return a row for each state of each vertex, last vertex first, and a column per member."""
    rows, total_weight = [], float(weights.sum())
    shares = weights / (total_weight or 1.0)
    for _, (table, *_) in stack.tree.beliefs(products, of_tables=False):
        by_point = of_first_axis(table)
        varies = by_point.shape[-1] > 1
        rows.append(by_point @ shares if varies else by_point[..., 0])
    found = np.concatenate(rows)
    found *= total_weight
    return found


def _places(stack: Stack, offsets: Array) -> Array:
    """Return where each of `_marginals` goes, given where each vertex's first state does."""
    last_first = stack.tree.order[::-1]
    sizes = np.take(stack.tree.sizes, last_first)
    first_rows = np.cumsum(sizes) - sizes
    shifts = offsets[stack.vertices.T[last_first]] - first_rows[:, None]
    places = np.repeat(shifts, sizes, axis=0)
    places += np.arange(len(places))[:, None]
    return places
