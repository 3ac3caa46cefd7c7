"""Choose the order in which discrete nodes are eliminated."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from math import inf, prod
from random import Random

type Scope = tuple[int, ...]

WIDEST = 30  # no table of more nodes could be held
# Between these counts of cells, an order is dear enough to improve on, and not beyond hope.
DEAR, HOPELESS = 5e7, 1e11
MAX_RESTARTS = 32
CELLS_PER_NODE = 20_000  # ordering a node takes a fifth of the time that summing these does


def best_order(sizes: Sequence[int], scopes: Sequence[Scope]) -> dict[int, set[int]]:
    """Return each node's neighbours when it is eliminated, with the nodes in that order.

    This is weighted min-fill. If its tables are large, randomised restarts look for smaller ones.
    """

    def cells(order: dict[int, set[int]]) -> int:
        if max(map(len, order.values())) > WIDEST:
            return int(HOPELESS)
        return sum(sizes[v] * prod(map(sizes.__getitem__, order[v])) for v in order)

    best = dict(_eliminations(sizes, scopes, [1] * len(sizes)))
    if not DEAR < (least := cells(best)) < HOPELESS:
        return best
    rng = Random(0)  # the same order every time
    for _ in range(min(MAX_RESTARTS, least // (CELLS_PER_NODE * len(sizes)))):
        # Fill for each state that is removed is as good a guide, and errs in other places.
        order = dict(_eliminations(sizes, scopes, [rng.uniform(1, 2) / size for size in sizes]))
        best = min(best, order, key=cells)
    return best


def _eliminations(
    sizes: Sequence[int], scopes: Sequence[Scope], scales: Sequence[float]
) -> Iterator[tuple[int, set[int]]]:
    """Yield each node and its neighbours at the time, those whose scaled fill is least first."""
    graph: list[set[int]] = [set() for _ in sizes]
    # For each node: the cells in the links that its neighbours lack, and their states in all.
    fills, states = [0] * len(sizes), [0] * len(sizes)

    def link(nodes: Iterable[int]) -> set[int]:
        """Join every pair, and return the other nodes that this spares some fill."""
        spared: set[int] = set()
        for a, b in combinations(nodes, 2):
            if b not in graph[a]:
                common, shared = graph[a] & graph[b], 0
                for other in common:
                    fills[other] -= sizes[a] * sizes[b]
                    shared += sizes[other]
                for one, two in ((a, b), (b, a)):
                    fills[one] += sizes[two] * (states[one] - shared)
                    states[one] += sizes[two]
                    graph[one].add(two)
                spared |= common
        return spared

    def score(node: int) -> tuple[float, float, int]:
        if len(graph[node]) > WIDEST:
            return inf, len(graph[node]), node
        cells = sizes[node] * prod(map(sizes.__getitem__, graph[node]))
        return scales[node] * fills[node], cells, node

    for scope in scopes:
        link(scope)
    queue = [*map(score, range(len(sizes)))]
    scores = dict(enumerate(queue))
    heapq.heapify(queue)
    while queue:
        fill, _, node = entry = heapq.heappop(queue)
        if scores.get(node) is not entry:
            continue
        del scores[node]
        around = graph[node]
        yield node, around
        if fill == inf:  # already past any budget, so the rest of the order does not matter
            yield from ((other, set()) for other in scores)
            return
        changed = around | link(around) - {node} if fill else around
        for other in around:
            graph[other].discard(node)
            states[other] -= sizes[node]
            fills[other] -= sizes[node] * (states[other] - states[node] + sizes[other])
        for other in changed:
            scores[other] = score(other)
            heapq.heappush(queue, scores[other])
