"""Bucket elimination (Dechter 1999, "Bucket elimination: A unifying framework for reasoning").

Each vertex has a *bucket*, and each table goes in the bucket of the first of its vertices to be
summed out. The vertices of all the tables in a bucket are its *clique*. The forward pass takes the
buckets in order: it multiplies one's tables, sums out its vertex, and puts the resulting *message*
in a later bucket, its parent. Going backwards from there gives marginals, or joint draws.

Tables are given as logs. After the axes of their vertices come one for the members of a stack, and
one for the batch. With one member and one point, the pass is in plain probabilities if it can be.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from math import log, prod
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.blocks.tables.ordering import MAX_NEIGHBOURS, Scope, best_order
from tableball.blocks.tables.products import (
    BucketProduct,
    multiplied,
    sum_out,
    sum_out_by_sides,
    summed,
)
from tableball.blocks.tables.scaling import MAX_SPAN, centred, exponentiated
from tableball.expr.kernels import Array

# A bucket is dealt to two sides if it has this many cells, and they need at most this share.
LARGE_BUCKET, MAX_SIDES_SHARE = 30_000, 1 / 2
# The temporaries of work on one bucket, in copies of its product and of its message.
PRODUCT_COPIES, MESSAGE_COPIES = 2, 3
VERTEX_CELLS = 500  # the room that one vertex's sets, tuples and array headers take
WHOLE_AXIS = slice(None)

type Products = dict[int, BucketProduct]
"""What the forward pass leaves for going backwards, by vertex."""


class CliqueBelief(NamedTuple):
    """Joint probabilities that between them cover the scope of every table in a bucket."""

    clique: Scope
    tables: list[Array]  # one for each side


class BucketTree:
    """The buckets of a graph in their order of elimination, and the passes over them.

    It holds no values, and no pass changes it.

    Parameters
    ----------
    sizes : sequence of int
        Each vertex's number of states.
    scopes : sequence of tuple
        The vertices of each table, in the order of its axes. Every vertex must be in one.

    Attributes
    ----------
    cells : int
        The joint states of all the cliques, which measure the work.
    kept_cells, working_cells : int
        For each member and each point: the memory in all the products, and the most besides in
        waiting messages and in the work on one bucket.
    """

    def __init__(self, sizes: Sequence[int], scopes: Sequence[Scope]) -> None:
        self.sizes, self.scopes = sizes, scopes
        memory.check(VERTEX_CELLS * len(sizes), f"a graph of {len(sizes):,} discrete elements")
        neighbours = best_order(sizes, scopes)
        self.order = list(neighbours)
        self._rank = {vertex: place for place, vertex in enumerate(self.order)}.__getitem__
        # Axes are kept in the order of elimination, so the one to sum out is always the first.
        self._cliques = {v: (v, *sorted(neighbours[v], key=self._rank)) for v in self.order}
        self._ranked_scopes = [tuple(sorted(scope, key=self._rank)) for scope in scopes]
        self._children: dict[int, list[int]] = {vertex: [] for vertex in self.order}
        for vertex, clique in self._cliques.items():
            if len(clique) > 1:
                self._children[clique[1]].append(vertex)

        clique_cells = {v: self._joint_states(clique) for v, clique in self._cliques.items()}
        self.cells = sum(clique_cells.values())
        if (most := max(map(len, neighbours.values()))) > MAX_NEIGHBOURS:
            # The order was cut short, so it must be over budget even if vertices have one state.
            self.cells += 2**most
        self._sides, sides_cells = self._choose_sides(clique_cells)
        self.kept_cells, self.working_cells = self._forecast_memory(clique_cells, sides_cells)

    def bucket_of(self, scope: Scope) -> int:
        """Return the vertex whose bucket holds a table."""
        return min(scope, key=self._rank)

    def forward(self, tables: Sequence[Array], keep: bool) -> tuple[Array, Products]:
        """Return the log of each member's mass and, if asked, each bucket's product."""
        tables = [*map(self._in_bucket, tables, self._ranked_scopes, self.scopes)]
        is_single = all(table.shape[-2:] == (1, 1) for table in tables)
        found = self._forward_scaled(tables, keep) if is_single else None
        return found or self._forward_in_logs(tables, keep)

    def _forward_scaled(self, logs: list[Array], keep: bool) -> tuple[Array, Products] | None:
        """Go forward in plain probabilities, or return None if that could underflow."""
        if (found := exponentiated(logs)) is None:
            return None
        buckets, all_spans = self._by_bucket(found[0]), self._by_bucket(found[1])
        log_scale, masses, products = 0.0, [], {}
        for vertex, clique in self._cliques.items():
            tables, spans = buckets.pop(vertex), all_spans.pop(vertex)
            if sum(spans) > MAX_SPAN:
                for i, table in enumerate(tables):
                    tables[i], spans[i], own_scale = centred(table)
                    log_scale += own_scale
                if sum(spans) > MAX_SPAN:
                    return None
            product = multiplied(tables, self._sides.get(vertex))
            if keep:
                products[vertex] = product
            if later := clique[1:]:
                buckets[later[0]].append(self._on_clique(product.totals, later))
                all_spans[later[0]].append(sum(spans) + log(self.sizes[vertex]))
            else:
                masses.append(product.totals)
            del product
        return log_scale + np.log(masses).sum(axis=0), products

    def _forward_in_logs(self, tables: list[Array], keep: bool) -> tuple[Array, Products]:
        buckets = self._by_bucket(tables)
        log_mass, products = np.zeros((1, 1)), {}
        with ExitStack() as reservations:
            for vertex, clique in self._cliques.items():
                message, product = self._sum_out(vertex, buckets.pop(vertex), reservations)
                if keep:
                    products[vertex] = product
                del product  # or else it would be held while the next is made
                if later := clique[1:]:
                    buckets[later[0]].append(self._on_clique(message, later))
                else:
                    log_mass = log_mass + message
        return log_mass, products

    def beliefs(self, products: Products, of_tables: bool = True) -> Iterator[CliqueBelief]:
        """Yield each bucket's joint probabilities, last first. Only one is held at a time.

        With `of_tables`, they cover the scope of every table in the bucket. Without it, they are
        only sure to cover the bucket's own vertex, which is quicker.
        """
        from_parents: dict[int, Array] = {}  # the joint probabilities of a clique's later vertices
        for vertex in reversed(self.order):
            wanted = (0, 1) if of_tables or vertex not in self._sides else self._fed_sides(vertex)
            tables = products[vertex].joint(from_parents.pop(vertex, 1.0), wanted)
            belief = CliqueBelief(self._cliques[vertex], tables)
            for child in self._children[vertex]:
                from_parents[child] = self._ranked_marginal(belief, self._cliques[child][1:])
            yield belief
            tables.clear()

    def marginal(self, belief: CliqueBelief, scope: Scope) -> Array:
        """Return the joint probabilities for a table in this bucket, with axes in its order."""
        ranked = sorted(scope, key=self._rank)
        return self._ranked_marginal(belief, ranked).transpose(*map(ranked.index, scope), -2, -1)

    def draw(self, products: Products, members: int, count: int, rng: np.random.Generator) -> Array:
        """Return states by vertex, member and draw. Each vertex is drawn given the later ones."""
        states = np.zeros((len(self.sizes), members, count), dtype=np.int32)
        for vertex in reversed(self.order):
            later = states[list(self._cliques[vertex][1:])]
            states[vertex] = products[vertex].draw(later, rng.random((members, count)))
        return states

    def _sum_out(
        self, vertex: int, tables: list[Array], reservations: ExitStack
    ) -> tuple[Array, BucketProduct]:
        """Return a bucket's message and product, reserving any memory that was not forecast."""
        if vertex in self._sides:
            sides = [[tables[i] for i in side] for side in self._sides[vertex]]
            if (by_sides := sum_out_by_sides(sides)) is not None:
                return by_sides
            whole = prod(np.broadcast_shapes(*(table.shape for table in tables)))
            room = memory.reserve((1 + PRODUCT_COPIES) * whole, "a table of wide range")
            reservations.enter_context(room)
        return sum_out(tables)

    def _fed_sides(self, vertex: int) -> list[int]:
        """Return the sides of a bucket that take a message, or else any one."""
        sides = self._sides[vertex]
        first_message = sum(map(len, sides)) - len(self._children[vertex])
        return [i for i, side in enumerate(sides) if max(side) >= first_message] or [1]

    def _by_bucket[T](self, of_tables: Iterable[T]) -> dict[int, list[T]]:
        buckets: dict[int, list[T]] = {vertex: [] for vertex in self.order}
        for ranked, item in zip(self._ranked_scopes, of_tables, strict=True):
            buckets[ranked[0]].append(item)
        return buckets

    def _in_bucket(self, table: Array, ranked: Scope, scope: Scope) -> Array:
        """Give a table the axes of its bucket's clique."""
        if ranked != scope:
            table = table.transpose(*map(scope.index, ranked), -2, -1)
        return self._on_clique(table, ranked)

    def _on_clique(self, table: Array, ranked: Sequence[int]) -> Array:
        """Give a table whose axes are in order an axis of length 1 for the rest of its clique."""
        clique = self._cliques[ranked[0]]
        if len(clique) == len(ranked):
            return table
        return table[*[WHOLE_AXIS if v in ranked else None for v in clique]]

    def _ranked_marginal(self, belief: CliqueBelief, ranked: Sequence[int]) -> Array:
        """Return the joint probabilities of vertices that share a table and are listed in order."""
        clique, (table, *other_side) = belief
        if other_side and any(table.shape[clique.index(v)] < self.sizes[v] for v in ranked):
            [table] = other_side
        return summed(table, [axis for axis, v in enumerate(clique) if v not in ranked])

    def _joint_states(self, vertices: Iterable[int]) -> int:
        return prod([self.sizes[vertex] for vertex in vertices])

    def _choose_sides(
        self, clique_cells: dict[int, int]
    ) -> tuple[dict[int, list[list[int]]], dict[int, int]]:
        """Return the two sides of each bucket that gains by them, and the cells in both."""
        large: dict[int, list[Scope]] = {
            vertex: [] for vertex, cells in clique_cells.items() if cells >= LARGE_BUCKET
        }
        if not large:
            return {}, {}
        for scope in self._ranked_scopes:
            if scope[0] in large:
                large[scope[0]].append(scope)
        chosen, chosen_cells = {}, {}
        for vertex, scopes in large.items():
            # Messages follow the tables, as they do in the forward pass.
            messages = [self._cliques[child][1:] for child in self._children[vertex]]
            sides, cells = self._deal(scopes + messages)
            if cells <= MAX_SIDES_SHARE * clique_cells[vertex]:
                chosen[vertex], chosen_cells[vertex] = sides, cells
        return chosen, chosen_cells

    def _deal(self, scopes: list[Scope]) -> tuple[list[list[int]], int]:
        """Deal tables, largest first, to the side that grows least. Return those, and the cells."""

        def cells(side: list[int]) -> int:
            return self._joint_states({v for i in side for v in scopes[i]}) if side else 0

        sides: list[list[int]] = [[], []]
        for i in sorted(range(len(scopes)), key=lambda i: -cells([i])):
            grows_least = min(sides, key=lambda side: cells([*side, i]) - cells(side))
            grows_least.append(i)
        return sides, sum(map(cells, sides))

    def _forecast_memory(
        self, clique_cells: dict[int, int], sides_cells: dict[int, int]
    ) -> tuple[int, int]:
        """Follow the memory through a forward pass, and return the kept and the working cells."""
        kept = waiting = working = 0
        messages = {}
        for vertex, whole in clique_cells.items():
            product = sides_cells.get(vertex, whole)
            message = messages[vertex] = whole // self.sizes[vertex]
            kept += product + message  # the totals are as large as the message
            working = max(working, waiting + PRODUCT_COPIES * product + MESSAGE_COPIES * message)
            waiting += message - sum(map(messages.pop, self._children[vertex]))
        return kept, working
