"""Find the connected components of the graph, and stack those that are alike.

The labels of a mixture are a thousand components of one vertex each. Components that are made of
the same variables become the *members* of a *stack*, which is ordered once and eliminated in one
vectorised pass. Within a stack, a vertex goes by its place in its own member. Members need not
have the same tables: one that lacks a table of the others gets a table of zeros.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tableball import memory
from tableball.blocks.tables.buckets import WHOLE_AXIS, BucketTree
from tableball.blocks.tables.ordering import Scope
from tableball.blocks.tables.tabulation import NO_VERTEX
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, linear

NO_STACK = -1
WHOLE_TABLE = (WHOLE_AXIS,)


class Placement(NamedTuple):
    """Rows of one tabulation that have the same scope, each in its own member of a stack."""

    source: int  # the number of the tabulation
    scope: Scope
    key: tuple[Array | slice | int, ...]  # picks the rows, and drops the axes that they ignore
    members: Array | None  # of each row, unless there is one row for each member in turn


class Stack(NamedTuple):
    """Connected components that are alike."""

    vertices: Array  # by member, and by place in the member
    placements: list[Placement]
    tree: BucketTree  # its scopes are the placements', and then each vertex that is in none

    @property
    def member_count(self) -> int:
        """How many members it has."""
        return len(self.vertices)

    def tables(self, tabulated: Sequence[Array]) -> list[Array]:
        """Return a table for each scope of the tree, from the values of the tabulations."""
        tables = []
        for source, _, key, members in self.placements:
            rows = tabulated[source][key]
            if members is not None:  # add up each member's rows, of which it may have any number
                rows = linear(rows.ndim - 1, selection(members, self.member_count).T, rows)
            tables.append(rows.transpose(_members_last(rows.ndim)))
        for (vertex,) in self.tree.scopes[len(self.placements) :]:
            tables.append(np.zeros((self.tree.sizes[vertex], self.member_count, 1)))
        return tables


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Where each row of each tabulation goes. It depends on their scopes, not their values."""

    stacks: list[Stack]
    constants: list[Placement]  # the rows that depend on no vertex
    components: Array  # the number of each vertex's connected component


class _Rows(NamedTuple):
    """The rows of all the tabulations that have one number of axes, to be worked on together."""

    sources: Array
    numbers: Array  # within their sources
    vertices: Array  # by row and axis


class _Addresses(NamedTuple):
    """Where each vertex is. A last, extra entry serves for `NO_VERTEX`."""

    stack: Array
    member: Array
    place: Array


@memory.interned
def arrange(sizes: Array, owners: Array, *scopes: Array) -> Arrangement:
    """Stack the components of a graph, put its tables in their places, and order each stack.

    Parameters
    ----------
    sizes, owners : ndarray
        Each vertex's number of states, and the number of its variable.
    *scopes : ndarray
        For each tabulation, the vertex of each row on each axis, or `NO_VERTEX`.
    """
    if len(sizes) == owners[-1] + 1 and all(len(rows) == 1 for rows in scopes):
        return _arrange_scalars(sizes, [rows.tolist()[0] for rows in scopes])
    joined = list(_joined(scopes))
    components = _components([rows.vertices for rows in joined], len(sizes))
    alike = list(_alike(components, owners))
    addresses = _addresses(alike, len(sizes))
    counts = {NO_STACK: 0} | dict(enumerate(map(len, alike)))
    placements: dict[int, list[Placement]] = defaultdict(list)
    for rows in joined:
        for stack, placement in _placements(rows, addresses, counts):
            placements[stack].append(placement)
    stacks = [_stack(vertices, placements[number], sizes) for number, vertices in enumerate(alike)]
    return Arrangement(stacks, placements[NO_STACK], components)


@cache
def _members_last(ndim: int) -> tuple[int, ...]:
    """Return the order of axes that moves the first to just before the batch."""
    return *range(1, ndim - 1), 0, -1


def _arrange_scalars(sizes: Array, rows: list[list[int]]) -> Arrangement:
    """Give each component a stack of its own, as none are alike if every variable is a scalar."""
    groups = [[vertex] for vertex in range(len(sizes))]  # union-find, merging the smaller list
    for row in rows:
        hub = max(row)
        for vertex in row:
            if vertex != NO_VERTEX and groups[vertex] is not groups[hub]:
                small, large = sorted([groups[vertex], groups[hub]], key=len)
                large += small
                for moved in small:
                    groups[moved] = large
    members = [sorted(group) for vertex, group in enumerate(groups) if group[0] == vertex]
    stack_of = {v: number for number, own in enumerate(members) for v in own}
    place_of = {v: place for own in members for place, v in enumerate(own)}
    placements: dict[int, list[Placement]] = defaultdict(list)
    for source, row in enumerate(rows):
        scope = tuple([place_of[vertex] for vertex in row if vertex != NO_VERTEX])
        key: tuple[slice | int, ...] = WHOLE_TABLE
        if len(scope) < len(row):
            key += tuple([0 if vertex == NO_VERTEX else WHOLE_AXIS for vertex in row])
        placements[stack_of.get(max(row), NO_STACK)].append(Placement(source, scope, key, None))
    stacks = [_stack(np.array([own]), placements[n], sizes) for n, own in enumerate(members)]
    components = np.array([stack_of[vertex] for vertex in range(len(sizes))])
    return Arrangement(stacks, placements[NO_STACK], components)


def _joined(scopes: Sequence[Array]) -> Iterator[_Rows]:
    by_axes = defaultdict(list)
    for source, vertices in enumerate(scopes):
        by_axes[vertices.shape[1]].append(source)
    for sources in by_axes.values():
        heights = [len(scopes[source]) for source in sources]
        first_rows = np.cumsum(heights) - heights
        yield _Rows(
            sources=np.repeat(sources, heights),
            numbers=np.arange(sum(heights)) - np.repeat(first_rows, heights),
            vertices=np.concatenate([scopes[source] for source in sources]),
        )


def _components(scopes: list[Array], count: int) -> Array:
    """Return each vertex's connected component. It is enough to join a row's vertices to one."""
    pairs = [np.empty((2, 0), np.intp)]
    for vertices in scopes:
        hubs = np.repeat(vertices.max(axis=1), vertices.shape[1])
        pairs.append(np.stack([vertices.ravel(), hubs]))
    edges = np.hstack(pairs)
    edges = edges[:, (edges[0] != NO_VERTEX) & (edges[0] != edges[1])]
    graph = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _alike(components: Array, owners: Array) -> Iterator[Array]:
    """Yield the vertices of components that are made of the same variables, a row for each."""
    by_component = np.argsort(components, kind="stable")
    lengths = np.bincount(components)[components[by_component]]
    for length in np.unique(lengths):
        vertices = by_component[lengths == length].reshape(-1, length)
        order, bounds = _runs(owners[vertices])
        yield from (vertices[order[start:stop]] for start, stop in pairwise(bounds))


def _addresses(alike: list[Array], count: int) -> _Addresses:
    stack, member = np.full((2, count + 1), NO_STACK)
    place = np.full(count + 1, NO_VERTEX)
    for number, vertices in enumerate(alike):
        stack[vertices] = number
        member[vertices], place[vertices] = np.indices(vertices.shape)
    return _Addresses(stack, member, place)


def _placements(
    rows: _Rows, addresses: _Addresses, counts: dict[int, int]
) -> Iterator[tuple[int, Placement]]:
    """Group the rows by source, stack and scope. Yield each group, with its stack's number."""
    any_vertex = rows.vertices.max(axis=1)  # all those of a row are in one member
    places, stacks = addresses.place[rows.vertices], addresses.stack[any_vertex]
    labels = np.column_stack([places, stacks, rows.sources])
    order, bounds = _runs(labels)
    numbers, members = rows.numbers[order], addresses.member[any_vertex[order]]
    groups = labels[order[bounds[:-1]]].tolist()
    for (start, stop), (*axes, stack, source) in zip(pairwise(bounds), groups, strict=True):
        scope = tuple([place for place in axes if place != NO_VERTEX])
        axis_keys = [0 if place == NO_VERTEX else WHOLE_AXIS for place in axes]
        key = (_as_slice(numbers[start:stop]), *axis_keys)
        own = members[start:stop]
        in_turn = _is_each_in_turn(own, counts[stack])
        yield stack, Placement(source, scope, key, None if in_turn else own)


def _as_slice(rising: Array) -> Array | slice:
    """Return an index as a slice if it has no gaps, since that spares a copy."""
    first, stop = rising[0], rising[-1] + 1
    return slice(first, stop) if stop - first == len(rising) else rising


def _is_each_in_turn(members: Array, count: int) -> bool:
    return len(members) == count and (count == 1 or (members == np.arange(count)).all())


def _stack(vertices: Array, placements: list[Placement], sizes: Array) -> Stack:
    scopes = [placement.scope for placement in placements]
    in_no_table = set(range(vertices.shape[1])).difference(*scopes)
    scopes += [(place,) for place in sorted(in_no_table)]
    return Stack(vertices, placements, BucketTree(sizes[vertices[0]].tolist(), scopes))


def _runs(labels: Array) -> tuple[Array, list[int]]:
    """Return a stable order that brings equal rows together, and the bounds of each run of them."""
    order = np.lexsort(labels.T) if len(labels) > 1 else np.zeros(1, np.intp)
    changes = np.flatnonzero(np.diff(labels[order], axis=0).any(axis=1)) + 1
    return order, [0, *changes.tolist(), len(labels)]
