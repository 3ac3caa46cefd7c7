"""Choose the order in which discrete nodes are eliminated."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from math import inf, prod

type Scope = tuple[int, ...]

WIDEST = 30  # no table of more nodes could be held


def eliminations(sizes: Sequence[int], scopes: Sequence[Scope]) -> Iterator[tuple[int, set[int]]]:
    """Yield each node and its neighbours at the time, those that add least fill first."""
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
        return fills[node], sizes[node] * prod(map(sizes.__getitem__, graph[node])), node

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
