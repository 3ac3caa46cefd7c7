"""Variable elimination on tables of logs, each with two trailing axes: a plate and a batch."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from tableball.exact.ordering import WIDEST, Scope, eliminations
from tableball.expr.kernels import Array

LARGE = 30_000  # cells, from which a bucket may be quicker as a product of two matrices
# The least log of an entry in such a matrix, at which a product of two is still a normal float.
FAINTEST = -300.0


class Conditional(NamedTuple):
    """A node's law given the later ones: the product of one or two arrays, over its totals."""

    weights: list[Array]
    totals: Array


type Beliefs = dict[int, list[Array]]
"""For each node, joint probabilities that between them cover every table in its bucket."""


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
        neighbours = dict(eliminations(sizes, scopes))
        self.order = list(neighbours)
        self._rank = {node: place for place, node in enumerate(self.order)}.__getitem__
        # Axes are kept in the order of elimination, so the one to sum out is always the first.
        self.cliques = {v: (v, *sorted(neighbours[v], key=self._rank)) for v in self.order}
        self.cells = [prod(map(sizes.__getitem__, clique)) for clique in self.cliques.values()]
        if (widest := max(map(len, neighbours.values()))) > WIDEST:
            # The order stops there, so it must be over budget even if its nodes have one state.
            self.cells.append(2**widest)

    def _spread(self, table: Array, scope: Sequence[int]) -> Array:
        """Give a table whose axes are in order a further axis for the rest of its bucket."""
        shape = [self.sizes[node] if node in scope else 1 for node in self.cliques[scope[0]]]
        return table.reshape(*shape, *table.shape[-2:])

    def forward(self, tables: Sequence[Array], keep: bool) -> tuple[Array, dict[int, Conditional]]:
        """Return the log of the total mass and, if asked, each node's law given the later ones."""
        contents: dict[int, list[Array]] = {node: [] for node in self.order}
        for table, scope in zip(tables, self.scopes, strict=True):
            ranked = sorted(scope, key=self._rank)
            table = table.transpose(*map(scope.index, ranked), -2, -1)
            contents[ranked[0]].append(self._spread(table, ranked))
        log_mass, conditionals = np.zeros(1), {}
        for (node, clique), cells in zip(self.cliques.items(), self.cells, strict=True):
            held = contents.pop(node)
            product = _as_product(held) if cells >= LARGE else None
            message, conditional = product or _as_whole(held)
            if keep:
                conditionals[node] = conditional
            if later := clique[1:]:
                contents[later[0]].append(self._spread(message, later))
            else:
                log_mass = log_mass + message.sum(axis=0)
        return log_mass, conditionals

    def beliefs(self, conditionals: dict[int, Conditional]) -> Beliefs:
        """Return the joint probabilities within each node's bucket."""
        beliefs: Beliefs = {}
        for node in reversed(self.order):
            later, (weights, totals) = self.cliques[node][1:], conditionals[node]
            share = (self._ordered(beliefs, later) if later else 1.0) / np.maximum(totals, 1e-300)
            if len(weights) == 1:
                beliefs[node] = [weights[0] * share]
            else:
                beliefs[node] = [
                    own * _contracted(other, share[None], own.shape[:-2])
                    for own, other in (weights, weights[::-1])
                ]
        return beliefs

    def _ordered(self, beliefs: Beliefs, scope: Sequence[int]) -> Array:
        """Return the joint probabilities of nodes that share a table and are listed in order."""
        clique, (table, *others) = self.cliques[scope[0]], beliefs[scope[0]]
        if others and any(table.shape[clique.index(node)] < self.sizes[node] for node in scope):
            [table] = others
        return _summed(table, [axis for axis, node in enumerate(clique) if node not in scope])

    def marginal(self, beliefs: Beliefs, scope: Scope) -> Array:
        """Return the joint probabilities of nodes that share a table, with axes in their order."""
        ranked = sorted(scope, key=self._rank)
        return self._ordered(beliefs, ranked).transpose(*map(ranked.index, scope), -2, -1)

    def draw(
        self, conditionals: dict[int, Conditional], plate: int, count: int, rng: np.random.Generator
    ) -> Array:
        """Return states with axes for the node, the plate and the draw."""
        states = np.zeros((len(self.sizes), plate, count), dtype=np.int32)
        for node in reversed(self.order):
            cumulative = np.cumsum(reduce(np.multiply, conditionals[node].weights), axis=0)
            later = states[list(self.cliques[node][1:])]
            given = (*later, *np.indices(cumulative.shape[-2:], sparse=True))
            target, last = rng.random((plate, count)), len(cumulative) - 1
            target *= cumulative[(last, *given)]
            state = np.zeros((), np.int32)
            for bit in reversed(range(last.bit_length())):  # a binary search in every column
                trial = np.minimum(state + 2**bit, last)
                state = np.where(cumulative[(trial - 1, *given)] <= target, trial, state)
            states[node] = state
        return states


def _levelled(tables: list[Array]) -> tuple[Array, Array]:
    """Add up tables of logs. Return the sum less its top along the first axis, and that top."""
    logs = reduce(partial(np.add, order="C"), sorted(tables, key=lambda table: table.size))
    top = np.maximum.reduce(logs, initial=-1e300)
    return np.subtract(logs, top, out=logs if len(tables) > 1 else None), top


def _as_whole(tables: list[Array]) -> tuple[Array, Conditional]:
    """Sum out the first axis, by way of one table for the whole bucket."""
    logs, top = _levelled(tables)
    totals = np.add.reduce(np.exp(logs, out=logs))
    return np.log(totals) + top, Conditional([logs], totals)


def _as_product(tables: list[Array]) -> tuple[Array, Conditional] | None:
    """Do the same with two smaller tables, or return None if that is no gain or could underflow."""

    def cells(some: list[Array]) -> int:
        return prod(map(max, zip(*(table.shape for table in some), strict=True))) if some else 0

    sides: list[list[Array]] = [[], []]
    for table in sorted(tables, key=lambda table: -table.size):
        min(sides, key=lambda side: cells([*side, table]) - cells(side)).append(table)
    if sum(map(cells, sides)) > cells(tables) / 2:
        return None
    levelled, tops = zip(*map(_levelled, sides), strict=True)
    if any(((logs < FAINTEST) & (logs > -np.inf)).any() for logs in levelled):
        return None
    left, right = (np.exp(logs, out=logs) for logs in levelled)
    totals = _contracted(left, right, (1, *map(max, left.shape[1:-2], right.shape[1:-2])))[0]
    return np.log(totals) + tops[0] + tops[1], Conditional([left, right], totals)


def _contracted(left: Array, right: Array, shape: Sequence[int]) -> Array:
    """Multiply two tables and sum down to a shape, without forming their product."""
    axes = list(range(left.ndim))
    kept = [axis for axis, length in enumerate(shape) if length > 1] + axes[-2:]
    result = np.einsum(left, axes, right, axes, kept, optimize=True)
    return np.expand_dims(result, tuple(axis for axis in axes if axis not in kept))


def _summed(table: Array, axes: list[int]) -> Array:
    if table.size < 2_000:
        return np.add.reduce(table, tuple(axes))
    for removed, axis in enumerate(axes):  # several times faster than all at once
        table = np.add.reduce(table, axis - removed)
    return table
