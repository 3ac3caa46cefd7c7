"""Eliminate discrete variables as tables.

Each element of a variable is a node. Parts of the graph that are alike, such as the members of a
plate, are stacked and eliminated together.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tableball.exact.buckets import Beliefs, Conditional
from tableball.exact.plates import Plate, arrange
from tableball.exact.running_sums import States, with_running_sums
from tableball.exact.tabulation import Tabulation, check_size
from tableball.expr.incidence import starts_of
from tableball.expr.kernels import Array, add_logs, linear, selection
from tableball.expr.nodes import Expr, Point

MEMBERS_AT_ONCE = 2_000  # of a plate, so that their tables stay near the processor

type Pass = tuple[Array, list[dict[int, Conditional]]]
"""The log mass and, if they were kept, the conditionals of each plate."""


class Tables:
    """Discrete variables, with the terms of the log density that involve them.

    Parameters
    ----------
    states : mapping
        The values that each variable's elements may take.
    terms : sequence of Expr
    query : Expr, optional
        An expression for `joint` to give the distribution of.
    """

    def __init__(self, states: States, terms: Sequence[Expr], query: Expr | None = None) -> None:
        self._given = states, terms
        states, exprs = with_running_sums(states, [*terms, *([] if query is None else [query])])
        self.states, self.variables = states, list(states)
        self._terms = len(exprs) - (query is not None)
        self.starts, count = starts_of(self.variables)
        owners = np.repeat(np.arange(len(states)), [variable.size for variable in states])
        self._sizes = np.array([*map(len, states.values())])[owners]
        check_size(self._sizes.sum(dtype=float), self.variables)
        self.tabulations = [Tabulation(expr, states, self.starts, count) for expr in exprs]
        scopes = [tabulation.nodes for tabulation in self.tabulations]
        self.plates, self._loose, self.member_of = arrange(scopes, self._sizes, owners)
        cells = sum(len(plate.nodes) * sum(plate.buckets.cells) for plate in self.plates)
        check_size(cells, self.variables)
        self.width = max([cells, *(t.width for t in self.tabulations)])
        self.cost = 12 * cells + sum(t.cost for t in self.tabulations if not t.fixed)
        self._fixed = all(t.fixed for t in self.tabulations[: self._terms])

    def asking(self, query: Expr) -> "Tables":
        """Return the same tables, laid out so that `joint` gives the law of this expression."""
        return Tables(*self._given, query)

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
        return add_logs(*masses), conditionals

    def _eliminate(self, point: Point, keep: bool) -> Pass:
        values = [tabulation(point) for tabulation in self.tabulations[: self._terms]]
        values += [np.zeros((t.expr.size, *t.shape, 1)) for t in self.tabulations[self._terms :]]
        with np.errstate(all="ignore"):
            found = self._forward(values, keep)
            if (found[0] < np.inf).all() and (found[0] > -np.inf).all():
                return found
            if all(table.max(initial=0.0) < np.inf for table in values):
                return found
            # An undefined entry is harmless only in a state that something else rules out.
            (log_mass, conditionals), (other, _) = (
                self._forward([np.where(t < np.inf, t, unknown) for t in values], keep)
                for unknown in (-np.inf, 0.0)
            )
            harmless = np.isclose(log_mass, other, rtol=1e-13, atol=1e-12)
        return np.where(harmless, log_mass, np.nan), conditionals

    @cached_property
    def _only_pass(self) -> Pass:
        return self._eliminate({}, keep=True)

    def _pass(self, point: Point, keep: bool = True) -> Pass:
        return self._only_pass if self._fixed else self._eliminate(point, keep)

    def log_mass(self, point: Point) -> Array:
        """Return the log of the sum over all the states."""
        return self._pass(point, keep=False)[0]

    def _beliefs(self, point: Point) -> Iterator[tuple[Plate, Beliefs]]:
        for plate, conditionals in zip(self.plates, self._pass(point)[1], strict=True):
            yield plate, plate.buckets.beliefs(conditionals)

    def marginals(self, point: Point, weights: Array) -> Array:
        """Return every node's probabilities end to end, averaged over the batch with weights."""
        offsets, result = np.cumsum(self._sizes) - self._sizes, np.empty(self._sizes.sum())
        whole = weights.sum(keepdims=True)
        for plate, beliefs in self._beliefs(point):
            sizes = plate.buckets.sizes
            tables = (plate.buckets.marginal(beliefs, (node,)) for node in range(len(sizes)))
            rows = [table @ (weights if table.shape[-1] > 1 else whole) for table in tables]
            states = np.arange(sum(sizes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            places = np.repeat(offsets[plate.nodes.T], sizes, axis=0) + states[:, None]
            result[places] = np.concatenate(rows)
        return result

    def joint(self, point: Point) -> Array:
        """Return the query's values and their probabilities, by element, state and batch."""
        values = self.tabulations[-1](point)
        batch = max([1, *(value.shape[-1] for value in point.values())])
        chances = np.zeros((*values.shape[:-1], batch))
        for placement in self._loose:
            if placement.source == self._terms:
                chances[placement.key] = 1.0
        for plate, beliefs in self._beliefs(point):
            for source, scope, (rows, *axes), members in plate.placements:
                if source == self._terms:
                    table = np.moveaxis(plate.buckets.marginal(beliefs, scope), -2, 0)
                    chances[:, *axes][rows] = table if members is None else table[members]
        return np.stack(np.broadcast_arrays(values, chances)).reshape(2, len(values), -1, batch)

    def draw(self, point: Point, count: int, rng: np.random.Generator) -> Point:
        """Return one joint draw for each point."""
        drawn = np.empty((len(self.member_of), count))
        for plate, conditionals in zip(self.plates, self._pass(point)[1], strict=True):
            drawn[plate.nodes.T] = plate.buckets.draw(conditionals, len(plate.nodes), count, rng)
        return {
            v: drawn[start : start + v.size].reshape(*v.shape, count) + self.states[v].start
            for v, start in self.starts.items()
        }
