"""Choose the order in which vertices are summed out, by weighted min-fill.

Summing out a vertex leaves a table over its neighbours, which so become neighbours of each other.
The new edges are its *fill*, and each weighs the product of the numbers of states at its ends. The
vertex with the lightest fill goes next (Koller and Friedman 2009, "Probabilistic Graphical Models",
section 9.4.3). Finding the best order is NP-hard, so if this one's tables are large, randomised
restarts look for smaller ones.
"""

import heapq
from collections.abc import Iterable, Sequence
from itertools import combinations
from math import inf
from random import Random

type Scope = tuple[int, ...]
type Order = dict[int, set[int]]
"""Each vertex's neighbours when it is summed out, with the vertices in that order."""

MAX_NEIGHBOURS = 30  # no table over more vertices could be held
# Between these counts of cells, an order is dear enough to improve on, and not beyond hope.
DEAR_CELLS, HOPELESS_CELLS = 5e7, 1e11
MAX_RESTARTS = 32
# A restart is allowed for each so many cells a vertex. Ordering a vertex takes a fifth of the time
# that summing these does, so the restarts add at most a fifth to the time.
RESTART_CELLS = 20_000
NOISE_RANGE = (1, 2)  # of the random factor on each vertex's fill, in a restart


def best_order(sizes: Sequence[int], scopes: Sequence[Scope]) -> Order:
    """Return an order for vertices with these numbers of states, and tables with these scopes.

    It is the same every time. It is cut short at a vertex with over `MAX_NEIGHBOURS` neighbours,
    since it is then past any budget, and the rest are listed with none.
    """
    best = _min_fill(sizes, scopes, scales=[1] * len(sizes))
    cells = _total_cells(sizes, best)
    if not DEAR_CELLS < cells < HOPELESS_CELLS:
        return best
    rng = Random(0)
    for _ in range(min(MAX_RESTARTS, cells // (RESTART_CELLS * len(sizes)))):
        # The fill for each state that is removed is as good a guide, and errs in other places.
        scales = [rng.uniform(*NOISE_RANGE) / size for size in sizes]
        other = _min_fill(sizes, scopes, scales)
        best = min(best, other, key=lambda order: _total_cells(sizes, order))
    return best


def _total_cells(sizes: Sequence[int], order: Order) -> int:
    if max(map(len, order.values())) > MAX_NEIGHBOURS:
        return int(HOPELESS_CELLS)
    return sum(_bucket_cells(sizes, vertex, neighbours) for vertex, neighbours in order.items())


def _bucket_cells(sizes: Sequence[int], vertex: int, neighbours: Iterable[int]) -> int:
    cells = sizes[vertex]
    for other in neighbours:
        cells *= sizes[other]
    return cells


type _Score = tuple[float, int, int]
"""A vertex's fill, the cells of its bucket and its number. The least goes next."""


def _min_fill(sizes: Sequence[int], scopes: Sequence[Scope], scales: Sequence[float]) -> Order:
    """Take the vertices greedily, by their fills times these scales."""
    graph = _Graph(sizes)
    for scope in scopes:
        graph.connect(scope)

    def score(vertex: int) -> _Score:
        neighbours = graph.neighbours[vertex]
        if len(neighbours) > MAX_NEIGHBOURS:
            return inf, len(neighbours), vertex
        fill = scales[vertex] * graph.fills[vertex]
        return fill, _bucket_cells(sizes, vertex, neighbours), vertex

    queue = [*map(score, range(len(sizes)))]
    current = dict(enumerate(queue))  # a changed score is queued again, and the old one is skipped
    heapq.heapify(queue)
    order: Order = {}
    while queue:
        least = heapq.heappop(queue)
        fill, _, vertex = least
        if current.get(vertex) is not least:
            continue
        del current[vertex]
        order[vertex] = graph.neighbours[vertex]
        if fill == inf:
            return order | {other: set() for other in current}
        for changed in graph.eliminate(vertex):
            current[changed] = new = score(changed)
            heapq.heappush(queue, new)
    return order


class _Graph:
    """An undirected graph that keeps each vertex's fill up to date as it changes."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self.neighbours: list[set[int]] = [set() for _ in sizes]
        self.fills = [0] * len(sizes)
        self._states_around = [0] * len(sizes)  # the sum of the sizes of a vertex's neighbours

    def connect(self, vertices: Iterable[int]) -> set[int]:
        """Join every pair of these, and return the vertices whose fill held a new edge."""
        sizes, neighbours, fills = self._sizes, self.neighbours, self.fills
        lightened: set[int] = set()
        for a, b in combinations(vertices, 2):
            if b in neighbours[a]:
                continue
            common, common_states = neighbours[a] & neighbours[b], 0
            for other in common:
                fills[other] -= sizes[a] * sizes[b]
                common_states += sizes[other]
            for end, newcomer in ((a, b), (b, a)):
                # The newcomer lacks an edge to each neighbour of this end but the common ones.
                fills[end] += sizes[newcomer] * (self._states_around[end] - common_states)
                self._states_around[end] += sizes[newcomer]
                neighbours[end].add(newcomer)
            lightened |= common
        return lightened

    def eliminate(self, vertex: int) -> set[int]:
        """Join a vertex's neighbours and remove it. Return the others whose scores have changed."""
        sizes, states_around = self._sizes, self._states_around
        changed = neighbours = self.neighbours[vertex]
        if self.fills[vertex]:
            changed = neighbours | (self.connect(neighbours) - {vertex})
        for other in neighbours:
            self.neighbours[other].discard(vertex)
            states_around[other] -= sizes[vertex]
            # Its fill loses the edges from the vertex to the neighbours that they do not share.
            common_states = states_around[vertex] - sizes[other]
            self.fills[other] -= sizes[vertex] * (states_around[other] - common_states)
        return changed
