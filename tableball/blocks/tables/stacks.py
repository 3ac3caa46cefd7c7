"""Find the connected parts of a graph of discrete nodes, and stack those that are alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tableball.blocks.tables.buckets import Buckets
from tableball.blocks.tables.ordering import Scope
from tableball.expr.kernels import Array


class Placement(NamedTuple):
    """Rows of a tabulation that have the same scope in their members of a plate."""

    source: int
    scope: Scope
    key: tuple[Array | slice | int, ...]  # picks the rows, and drops the axes that they ignore
    members: Array | None  # of each row, unless there is one row for each member in turn


class Plate(NamedTuple):
    """Connected parts of the graph that are alike. `nodes` has a row for each."""

    nodes: Array
    placements: list[Placement]
    buckets: Buckets


class Arrangement(NamedTuple):
    """The plates, the rows that depend on no node at all, and the number of each node's part."""

    plates: list[Plate]
    loose: list[Placement]
    parts: Array


def arrange(scopes: Sequence[Array], sizes: Array, owners: Array) -> Arrangement:
    """Put the rows of some tabulations in their places.

    Parameters
    ----------
    scopes : sequence of ndarray
        For each tabulation, the node of each row on each axis, or -1.
    sizes, owners : ndarray
        Each node's number of states, and the number of its variable.
    """
    sheets = list(_sheets(scopes))
    parts = _components([nodes for *_, nodes in sheets], len(sizes))
    stacks = list(_alike(parts, owners))
    plate_of, member, local = np.full((3, len(sizes) + 1), -1)
    for index, nodes in enumerate(stacks):
        plate_of[nodes], (member[nodes], local[nodes]) = index, np.indices(nodes.shape)
    counts = [len(nodes) for nodes in stacks] + [0]
    placements: list[list[Placement]] = [[] for _ in counts]  # the last are the loose ones
    for sources, rows, nodes in sheets:
        some = nodes.max(axis=1)
        keys = np.column_stack([local[nodes], plate_of[some], sources])
        order, ends = _runs(keys)
        rows, members = rows[order], member[some[order]]
        firsts = keys[order[ends[:-1]]].tolist()
        for (start, stop), (*axes, plate, source) in zip(pairwise(ends), firsts, strict=True):
            run = slice(rows[start], rows[stop - 1] + 1)
            picked = run if run.stop - run.start == stop - start else rows[start:stop]
            key = (picked, *[slice(None) if node >= 0 else 0 for node in axes])
            own, count = members[start:stop], counts[plate]
            in_turn = len(own) == count and (count == 1 or (own == np.arange(count)).all())
            scope = tuple([node for node in axes if node >= 0])
            placements[plate].append(Placement(source, scope, key, None if in_turn else own))
    plates = []
    for nodes, placed in zip(stacks, placements, strict=False):
        used = [placement.scope for placement in placed]
        bare = [(node,) for node in sorted(set(range(nodes.shape[1])).difference(*used))]
        plates.append(Plate(nodes, placed, Buckets(sizes[nodes[0]].tolist(), used + bare)))
    return Arrangement(plates, placements[-1], parts)


def _sheets(scopes: Sequence[Array]) -> Iterator[tuple[Array, Array, Array]]:
    """Join the tabulations that have as many axes. Yield each row's source, number and nodes."""
    by_axes = defaultdict(list)
    for source, nodes in enumerate(scopes):
        by_axes[nodes.shape[1]].append(source)
    for sources in by_axes.values():
        heights = [len(scopes[source]) for source in sources]
        rows = np.arange(sum(heights)) - np.repeat(np.cumsum(heights) - heights, heights)
        yield np.repeat(sources, heights), rows, np.concatenate([scopes[s] for s in sources])


def _components(scopes: list[Array], count: int) -> Array:
    ends = np.hstack(
        [np.empty((2, 0), np.intp)]
        + [np.stack([s.ravel(), np.repeat(s.max(axis=1), s.shape[1])]) for s in scopes]
    )
    ends = ends[:, (ends[0] >= 0) & (ends[0] != ends[1])]
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _alike(parts: Array, owners: Array) -> Iterator[Array]:
    """Yield stacks of connected parts that are made of the same variables, a row for each part."""
    by_part = np.argsort(parts, kind="stable")
    lengths = np.bincount(parts)[parts[by_part]]
    for length in np.unique(lengths):
        nodes = by_part[lengths == length].reshape(-1, length)
        order, ends = _runs(owners[nodes])
        yield from (nodes[order[start:stop]] for start, stop in pairwise(ends))


def _runs(keys: Array) -> tuple[Array, list[int]]:
    """Return an order that brings equal rows together, and where each run starts and ends."""
    order = np.lexsort(keys.T) if len(keys) > 1 else np.zeros(1, np.intp)
    changes = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
    return order, [0, *changes.tolist(), len(keys)]
