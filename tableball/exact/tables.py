"""Eliminate discrete variables as tables.

Each element of a variable is a node. Parts of the graph that are alike, such as the members of a
plate, are stacked and eliminated together.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tableball.exact.buckets import Buckets, Scope
from tableball.exact.running_sums import States, with_running_sums
from tableball.exact.tabulation import Tabulation, check_size
from tableball.expr.incidence import starts_of
from tableball.expr.kernels import Array, add_logs, linear, selection
from tableball.expr.nodes import Expr, Point


class Placement(NamedTuple):
    """Rows of a tabulation that have the same scope in their members of a plate."""

    source: int
    rows: Array
    members: Array
    nodes: Array  # for each axis of the tabulation, the node within the member, or -1

    @property
    def scope(self) -> Scope:
        """The nodes that the rows depend on."""
        return tuple(node for node in self.nodes.tolist() if node >= 0)

    @property
    def key(self) -> tuple[Array | slice | int, ...]:
        """The index that picks these rows, and drops the axes that they do not depend on."""
        return (slice(None), *(slice(None) if node >= 0 else 0 for node in self.nodes.tolist()))


class Plate(NamedTuple):
    """Connected parts of the graph that are alike. `nodes` has a row for each."""

    nodes: Array
    placements: list[Placement]
    buckets: Buckets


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
        self.states, self.variables, self._terms = (
            states,
            list(states),
            len(exprs) - (query is not None),
        )
        self.starts, count = starts_of(self.variables)
        sizes = np.repeat([len(states[v]) for v in states], [v.size for v in states])
        check_size(sizes.sum(dtype=float), self.variables)
        self.tabulations = [Tabulation(expr, states, self.starts, count) for expr in exprs]
        self._loose: list[Placement] = []  # rows that depend on no node at all
        self.member_of, self.plates = self._arrange(sizes)
        cells = sum(len(plate.nodes) * sum(plate.buckets.cells) for plate in self.plates)
        check_size(cells, self.variables)
        self.width = max([cells, *(t.width for t in self.tabulations)])
        self.cost = 12 * cells + sum(t.cost for t in self.tabulations if not t.fixed)

    def asking(self, query: Expr) -> "Tables":
        """Return the same tables, laid out so that `joint` gives the law of this expression."""
        return Tables(*self._given, query)

    def _arrange(self, sizes: Array) -> tuple[Array, list[Plate]]:
        """Find the connected parts, stack those that are alike, and put each row in its place."""
        labels = _components([t.nodes for t in self.tabulations], len(sizes))
        owners = np.repeat(np.arange(len(self.variables)), [v.size for v in self.variables])
        stacks = list(_alike(labels, owners))
        plate_of, member, local = np.full((3, len(sizes) + 1), -1)
        for index, nodes in enumerate(stacks):
            plate_of[nodes], (member[nodes], local[nodes]) = index, np.indices(nodes.shape)
        placements: list[list[Placement]] = [[] for _ in stacks]
        for source, tabulation in enumerate(self.tabulations):
            some = tabulation.nodes.max(axis=1)
            keys = np.column_stack([plate_of[some], local[tabulation.nodes]])
            for rows in _groups(keys):
                plate, nodes = keys[rows[0], 0], keys[rows[0], 1:]
                home = self._loose if plate < 0 else placements[plate]
                home.append(Placement(source, rows, member[some[rows]], nodes))
        plates = []
        for nodes, placed in zip(stacks, placements, strict=True):
            scopes = [p.scope for p in placed]
            bare = sorted(set(range(nodes.shape[1])).difference(*scopes))
            buckets = Buckets(sizes[nodes[0]].tolist(), scopes + [(node,) for node in bare])
            plates.append(Plate(nodes, placed, buckets))
        return labels, plates

    def _values(self, point: Point, unknown: float = -np.inf) -> tuple[list[Array], bool]:
        """Return each term's table, with `unknown` where it is undefined, and whether any was."""
        values = [tabulation(point) for tabulation in self.tabulations[: self._terms]]
        gaps = [not table.max(initial=0.0) < np.inf for table in values]
        values = [
            np.where(t < np.inf, t, unknown) if gap else t
            for t, gap in zip(values, gaps, strict=True)
        ]
        values += [np.zeros((t.expr.size, *t.shape, 1)) for t in self.tabulations[self._terms :]]
        return values, any(gaps)

    def _forward(
        self, plate: Plate, values: list[Array], keep: bool
    ) -> tuple[Array, dict[int, Array]]:
        count, tables = len(plate.nodes), []
        for placement in plate.placements:
            table = values[placement.source]
            table = (table if len(placement.rows) == len(table) else table[placement.rows])[
                placement.key
            ]
            if len(table) != count or (count > 1 and (placement.members != np.arange(count)).any()):
                summed = linear(table.ndim - 1, selection(placement.members, count).T, table)
                table = summed.reshape(count, *table.shape[1:])
            tables.append(table.transpose(*range(1, table.ndim - 1), 0, -1))
        bare = plate.buckets.scopes[len(tables) :]
        tables += [np.zeros((plate.buckets.sizes[node], count, 1)) for (node,) in bare]
        with np.errstate(all="ignore"):
            return plate.buckets.forward(tables, keep)

    def log_mass(self, point: Point) -> Array:
        """Return the log of the sum over all the states."""

        def total(values: list[Array]) -> Array:
            loose = [values[p.source][p.rows][p.key].sum(axis=0) for p in self._loose]
            return add_logs(
                *loose, *(self._forward(plate, values, False)[0] for plate in self.plates)
            )

        values, gaps = self._values(point)
        log_mass = total(values)
        if gaps:  # an undefined entry is harmless only in a state that something else rules out
            other = total(self._values(point, unknown=0.0)[0])
            log_mass = np.where(
                np.isclose(log_mass, other, rtol=1e-13, atol=1e-12), log_mass, np.nan
            )
        return log_mass

    def _beliefs(self, point: Point) -> Iterator[tuple[Plate, dict[int, Array]]]:
        values = self._values(point)[0]
        for plate in self.plates:
            yield plate, plate.buckets.beliefs(self._forward(plate, values, True)[1])

    def marginals(self, point: Point, weights: Array) -> Array:
        """Return every node's probabilities end to end, averaged over the batch with weights."""
        sizes = np.repeat([len(s) for s in self.states.values()], [v.size for v in self.states])
        offsets, result = np.cumsum(sizes) - sizes, np.empty(sizes.sum())
        for plate, beliefs in self._beliefs(point):
            for node, size in enumerate(plate.buckets.sizes):
                table = plate.buckets.marginal(beliefs, (node,))
                shares = weights if table.shape[-1] > 1 else weights.sum(keepdims=True)
                result[offsets[plate.nodes[:, node]] + np.arange(size)[:, None]] = table @ shares
        return result

    def joint(self, point: Point) -> Array:
        """Return the query's values and their probabilities, by element, state and batch."""
        source, values = self._terms, self.tabulations[-1](point)
        batch = max([1, *(value.shape[-1] for value in point.values())])
        chances = np.zeros((*values.shape[:-1], batch))
        for placement in (p for p in self._loose if p.source == source):
            chances[(placement.rows, *placement.key[1:])] = 1.0
        for plate, beliefs in self._beliefs(point):
            for placement in (p for p in plate.placements if p.source == source):
                table = np.moveaxis(plate.buckets.marginal(beliefs, placement.scope), -2, 0)
                chances[placement.key][placement.rows] = table[placement.members]
        return np.stack(np.broadcast_arrays(values, chances)).reshape(2, len(values), -1, batch)

    def draw(self, point: Point, count: int, rng: np.random.Generator) -> Point:
        """Return one joint draw for each point."""
        values, drawn = self._values(point)[0], np.empty((len(self.member_of), count))
        for plate in self.plates:
            conditionals = self._forward(plate, values, True)[1]
            drawn[plate.nodes.T] = plate.buckets.draw(conditionals, len(plate.nodes), count, rng)
        return {
            v: drawn[start : start + v.size].reshape(*v.shape, count) + self.states[v].start
            for v, start in self.starts.items()
        }


def _components(scopes: list[Array], count: int) -> Array:
    ends = np.hstack(
        [np.empty((2, 0), np.intp)]
        + [np.stack([s.ravel(), np.repeat(s.max(axis=1), s.shape[1])]) for s in scopes]
    )
    ends = ends[:, ends[0] >= 0]
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _alike(labels: Array, owners: Array) -> Iterator[Array]:
    """Yield stacks of connected parts that are made of the same variables, a row for each part."""
    order = np.argsort(labels, kind="stable")
    lengths = np.bincount(labels)[labels[order]]
    for length in np.unique(lengths):
        nodes = order[lengths == length].reshape(-1, length)
        for rows in _groups(owners[nodes]):
            yield nodes[rows]


def _groups(keys: Array) -> list[Array]:
    """Return the indices of each set of equal rows."""
    if len(keys) == 1:
        return [np.zeros(1, dtype=np.intp)]
    order = np.lexsort(keys.T)
    return np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)
