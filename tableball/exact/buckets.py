"""Variable elimination on tables of logs, each with two trailing axes: a plate and a batch."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import inf, prod

import numpy as np

from tableball.expr.kernels import Array

type Scope = tuple[int, ...]


class Buckets:
    """An elimination order for a graph of discrete nodes, and the passes that use it.

    Parameters
    ----------
    sizes : sequence of int
        Each node's number of states.
    scopes : sequence of tuple
        The nodes of each table, in the order of its axes.
    """

    def __init__(self, sizes: Sequence[int], scopes: Sequence[Scope]) -> None:
        self.sizes, self.scopes = sizes, scopes
        neighbours = dict(_eliminations(sizes, scopes))
        self.order = list(neighbours)
        self._rank = {node: place for place, node in enumerate(self.order)}
        # Axes are kept in the order of elimination, so the one to sum out is always the first.
        self.cliques = {
            v: (v, *sorted(neighbours[v], key=self._rank.__getitem__)) for v in self.order
        }
        self.cells = [prod(sizes[node] for node in clique) for clique in self.cliques.values()]

    def _aligned(self, table: Array, scope: Scope) -> tuple[int, Array]:
        """Return the bucket that a table goes in, and the table with that bucket's axes."""
        axes = sorted(range(len(scope)), key=lambda axis: self._rank[scope[axis]])
        bucket, lengths = scope[axes[0]], dict(zip(scope, table.shape, strict=False))
        shape = [lengths.get(node, 1) for node in self.cliques[bucket]]
        return bucket, table.transpose(*axes, -2, -1).reshape(*shape, *table.shape[-2:])

    def forward(self, tables: Sequence[Array], keep: bool) -> tuple[Array, dict[int, Array]]:
        """Return the log of the total mass and, if asked, each node's law given the later ones."""
        contents: dict[int, list[Array]] = {node: [] for node in self.order}
        for table, scope in zip(tables, self.scopes, strict=True):
            bucket, aligned = self._aligned(table, scope)
            contents[bucket].append(aligned)
        log_mass, conditionals = np.zeros(1), {}
        for node, clique in self.cliques.items():
            first, *rest = sorted(contents.pop(node), key=np.size)
            logs = sum(rest, first)
            top = np.maximum(logs.max(axis=0), -1e300)
            scaled = logs - top
            totals = np.exp(scaled, out=scaled).sum(axis=0)
            if keep:
                conditionals[node] = np.divide(scaled, np.maximum(totals, 1.0), out=scaled)
            message = np.log(totals) + top
            if len(clique) == 1:
                log_mass = log_mass + message.sum(axis=0)
            else:
                bucket, aligned = self._aligned(message, clique[1:])
                contents[bucket].append(aligned)
        return log_mass, conditionals

    def beliefs(self, conditionals: dict[int, Array]) -> dict[int, Array]:
        """Return the joint probabilities of each node's clique."""
        beliefs: dict[int, Array] = {}
        for node in reversed(self.order):
            later = self.cliques[node][1:]
            conditional = conditionals.pop(node)
            beliefs[node] = conditional * self.marginal(beliefs, later) if later else conditional
        return beliefs

    def marginal(self, beliefs: dict[int, Array], scope: Scope) -> Array:
        """Return the joint probabilities of nodes that share a table, with axes in their order."""
        bucket = min(scope, key=self._rank.__getitem__)
        clique = self.cliques[bucket]
        others = tuple(axis for axis, node in enumerate(clique) if node not in scope)
        kept = [node for node in clique if node in scope]
        return _summed(beliefs[bucket], others).transpose(*map(kept.index, scope), -2, -1)

    def draw(
        self, conditionals: dict[int, Array], plate: int, count: int, rng: np.random.Generator
    ) -> Array:
        """Return states with axes for the node, the plate and the draw."""
        states = np.empty((len(self.sizes), plate, count), dtype=np.intp)
        for node in reversed(self.order):
            cumulative = np.cumsum(conditionals[node], axis=0)
            given = (
                *states[list(self.cliques[node][1:])],
                *np.indices(cumulative.shape[-2:], sparse=True),
            )
            target = rng.random((plate, count)) * cumulative[(-1, *given)]
            low, high = (
                np.zeros((plate, count), np.intp),
                np.full((plate, count), len(cumulative) - 1),
            )
            for _ in range((len(cumulative) - 1).bit_length()):  # a binary search in every column
                middle = (low + high) // 2
                beyond = cumulative[(middle, *given)] <= target
                low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)
            states[node] = high
        return states


def _summed(table: Array, axes: tuple[int, ...]) -> Array:
    if table.size < 10_000:
        return table.sum(axis=axes)
    for removed, axis in enumerate(axes):  # several times faster than all at once
        table = table.sum(axis=axis - removed)
    return table


def _eliminations(sizes: Sequence[int], scopes: Sequence[Scope]) -> Iterator[tuple[int, set[int]]]:
    """Yield each node and its neighbours at the time, those that add least fill first."""
    graph: list[set[int]] = [set() for _ in sizes]
    for scope in scopes:
        for node in scope:
            graph[node].update(other for other in scope if other != node)

    def score(node: int) -> tuple[float, float]:
        around = graph[node]
        if len(around) > 30:  # no table that wide could be held, and counting its fill is slow
            return inf, len(around)
        fill = sum(sizes[a] * sizes[b] for a, b in combinations(around, 2) if b not in graph[a])
        return fill, sizes[node] * prod(sizes[other] for other in around)

    scores = {node: score(node) for node in range(len(sizes))}
    queue = [(value, node) for node, value in scores.items()]
    heapq.heapify(queue)
    while queue:
        value, node = heapq.heappop(queue)
        if scores.get(node) != value:
            continue
        del scores[node]
        around = graph[node]
        yield node, around
        if value[0] == inf:  # already past any budget, so the rest of the order does not matter
            yield from ((other, set()) for other in scores)
            return
        changed = set(around)
        for other in around:
            graph[other].discard(node)
            for new in around - graph[other] - {other}:
                changed |= graph[other] & graph[new] - {node}
                graph[other].add(new)
        for other in changed:
            scores[other] = score(other)
            heapq.heappush(queue, (scores[other], other))
