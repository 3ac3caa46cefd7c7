"""Variable elimination on tables of logs, each with two trailing axes: a plate and a batch."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.blocks.tables.ordering import WIDEST, Scope, best_order
from tableball.expr.kernels import Array

LARGE = 30_000  # cells, from which a bucket may be quicker as a product of two matrices
# The least log of an entry in such a matrix, at which a product of two is still a normal float.
FAINTEST = -300.0
# The temporaries of work on one bucket, in copies of its weights and of its message.
WEIGHT_COPIES, MESSAGE_COPIES = 2, 3
NODE_CELLS = 500  # the room that one node's sets, tuples and array headers take


class Conditional(NamedTuple):
    """A node's law given the later ones: the product of one or two arrays, over its totals."""

    weights: list[Array]
    totals: Array

    @property
    def cells(self) -> int:
        """How many it holds."""
        return sum(weights.size for weights in self.weights) + self.totals.size


class Belief(NamedTuple):
    """Joint probabilities that between them cover every table in the bucket of a clique."""

    clique: Scope
    tables: list[Array]


class Forecast(NamedTuple):
    """The cells that a pass takes, for each member of the plate and each point of the batch."""

    kept: int  # in the conditionals
    passing: int  # at most, in messages on their way and in the work on one bucket


class Buckets:
    """An elimination order for a graph of discrete nodes, and the passes that use it.

    Parameters
    ----------
    sizes : sequence of int
        Each node's number of states.
    scopes : sequence of tuple
        The nodes of each table, in the order of its axes.

    Attributes
    ----------
    cells : list of int
        The joint states of each bucket's clique, which measure the work.
    forecast : Forecast
        The memory.
    """

    def __init__(self, sizes: Sequence[int], scopes: Sequence[Scope]) -> None:
        self.sizes, self.scopes = sizes, scopes
        memory.check(NODE_CELLS * len(sizes), f"a graph of {len(sizes):,} discrete elements")
        neighbours = best_order(sizes, scopes)
        self.order = list(neighbours)
        self._rank = {node: place for place, node in enumerate(self.order)}.__getitem__
        # Axes are kept in the order of elimination, so the one to sum out is always the first.
        self.cliques = {v: (v, *sorted(neighbours[v], key=self._rank)) for v in self.order}
        self.cells = [*map(self._states, self.cliques.values())]
        if (widest := max(map(len, neighbours.values()))) > WIDEST:
            # The order stops there, so it must be over budget even if its nodes have one state.
            self.cells.append(2**widest)
        self._children: dict[int, list[int]] = {node: [] for node in self.order}
        for node, clique in self.cliques.items():
            if len(clique) > 1:
                self._children[clique[1]].append(node)
        self._sides: dict[int, list[list[int]]] = {}  # of the buckets that are taken as products
        self.forecast = self._plan()

    def _states(self, nodes: Iterable[int]) -> int:
        return prod(map(self.sizes.__getitem__, nodes))

    def _plan(self) -> Forecast:
        """Choose the buckets to take as products, and follow the memory through a pass."""
        given: dict[int, list[Scope]] = {node: [] for node in self.order}
        for scope in self.scopes if max(self.cells) >= LARGE else ():
            given[self.bucket_of(scope)].append(scope)
        kept = waiting = passing = 0
        messages = {}
        for node, weights in zip(self.order, self.cells, strict=False):
            messages[node] = message = weights // self.sizes[node]
            if weights >= LARGE:
                held = given[node] + [self.cliques[child][1:] for child in self._children[node]]
                sides, cells = self._split(held)
                if cells <= weights / 2:
                    self._sides[node], weights = sides, cells
            kept += weights + message
            passing = max(passing, waiting + WEIGHT_COPIES * weights + MESSAGE_COPIES * message)
            waiting += message - sum(map(messages.pop, self._children[node]))
        return Forecast(kept, passing)

    def _split(self, scopes: list[Scope]) -> tuple[list[list[int]], int]:
        """Deal a bucket's tables to two small sides. Return their numbers, and the cells in all."""

        def cells(side: list[int]) -> int:
            return self._states({node for i in side for node in scopes[i]}) if side else 0

        sides: list[list[int]] = [[], []]
        for i in sorted(range(len(scopes)), key=lambda i: -cells([i])):
            min(sides, key=lambda side: cells([*side, i]) - cells(side)).append(i)
        return sides, sum(map(cells, sides))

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
        with ExitStack() as unforeseen:
            for node, clique in self.cliques.items():
                held, product = contents.pop(node), None
                if node in self._sides:
                    product = _as_product([[held[i] for i in side] for side in self._sides[node]])
                    if product is None:
                        whole = prod(np.broadcast_shapes(*(table.shape for table in held)))
                        room = memory.reserve((1 + WEIGHT_COPIES) * whole, "a table of wide range")
                        unforeseen.enter_context(room)
                message, conditional = product or _as_whole(held)
                if keep:
                    conditionals[node] = conditional
                if later := clique[1:]:
                    contents[later[0]].append(self._spread(message, later))
                else:
                    log_mass = log_mass + message.sum(axis=0)
        return log_mass, conditionals

    def beliefs(self, conditionals: dict[int, Conditional]) -> Iterator[Belief]:
        """Yield the joint probabilities within each bucket, holding only one bucket at a time."""
        separators: dict[int, Array] = {}
        for node in reversed(self.order):
            weights, totals = conditionals[node]
            share = separators.pop(node, 1.0) / np.maximum(totals, 1e-300)
            if len(weights) == 1:
                tables = [weights[0] * share]
            else:
                tables = [
                    own * _contracted(other, share[None], own.shape[:-2])
                    for own, other in (weights, weights[::-1])
                ]
            belief = Belief(self.cliques[node], tables)
            for child in self._children[node]:
                separators[child] = self._ordered(belief, self.cliques[child][1:])
            yield belief
            tables.clear()

    def _ordered(self, belief: Belief, scope: Sequence[int]) -> Array:
        """Return the joint probabilities of nodes that share a table and are listed in order."""
        clique, (table, *others) = belief
        if others and any(table.shape[clique.index(node)] < self.sizes[node] for node in scope):
            [table] = others
        return _summed(table, [axis for axis, node in enumerate(clique) if node not in scope])

    def bucket_of(self, scope: Scope) -> int:
        """Return the node whose bucket holds a table."""
        return min(scope, key=self._rank)

    def marginal(self, belief: Belief, scope: Scope) -> Array:
        """Return the joint probabilities of a table in this bucket, with axes in its order."""
        ranked = sorted(scope, key=self._rank)
        return self._ordered(belief, ranked).transpose(*map(ranked.index, scope), -2, -1)

    def draw(
        self, conditionals: dict[int, Conditional], plate: int, count: int, rng: np.random.Generator
    ) -> Array:
        """Return states with axes for the node, the plate and the draw."""
        states = np.zeros((len(self.sizes), plate, count), dtype=np.int32)
        for node in reversed(self.order):
            weights, totals = conditionals[node]
            later, shares = states[list(self.cliques[node][1:])], rng.random((plate, count))
            if len(weights) == 1 or self.sizes[node] * totals.size <= memory.cells_at_once():
                states[node] = _inverted(reduce(np.multiply, weights), later, shares)
                continue
            # The product is too large to form, so form only the columns that these draws need.
            step = max(1, memory.cells_at_once() // (self.sizes[node] * plate))
            for start in range(0, count, step):
                some = np.arange(start, min(start + step, count))
                given = (*later[..., some], np.arange(plate)[:, None], some)
                left, right = (
                    np.broadcast_to(side, (len(side), *totals.shape[:-1], count))[:, *given]
                    for side in weights
                )
                states[node][:, some] = _inverted(left * right, (), shares[:, some])
        return states


def _inverted(weights: Array, later: Iterable[Array], shares: Array) -> Array:
    """Return the states at which these shares of the weight are reached, given the later nodes."""
    cumulative = np.cumsum(weights, axis=0)
    given, last = (*later, *np.indices(cumulative.shape[-2:], sparse=True)), len(cumulative) - 1
    target = shares * cumulative[(last, *given)]
    state = np.zeros((), np.int32)
    for bit in reversed(range(last.bit_length())):  # a binary search in every column
        trial = np.minimum(state + 2**bit, last)
        state = np.where(cumulative[(trial - 1, *given)] <= target, trial, state)
    return state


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


def _as_product(sides: list[list[Array]]) -> tuple[Array, Conditional] | None:
    """Do the same with a smaller table for each of two sides, unless that could underflow."""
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
