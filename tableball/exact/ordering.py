"""Choose the order in which discrete nodes are eliminated."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import inf, prod

type Scope = tuple[int, ...]

WIDEST = 30  # no table of more nodes could be held, and counting its fill is slow


def eliminations(sizes: Sequence[int], scopes: Sequence[Scope]) -> Iterator[tuple[int, set[int]]]:
    """Yield each node and its neighbours at the time, those that add least fill first."""
    graph: list[set[int]] = [set() for _ in sizes]
    for scope in scopes:
        for node in scope:
            graph[node].update(scope)
    for node, around in enumerate(graph):
        around.discard(node)

    def score(node: int) -> tuple[float, float, int]:
        around = graph[node]
        if len(around) > WIDEST:
            return inf, len(around), node
        fill = sum([sizes[a] * sizes[b] for a, b in combinations(around, 2) if b not in graph[a]])
        return fill, sizes[node] * prod(map(sizes.__getitem__, around)), node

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
        changed = set(around)
        for other in around:
            graph[other].discard(node)
            for new in around - graph[other] - {other} if fill else ():
                changed |= graph[other] & graph[new] - {node}
                graph[other].add(new)
        for other in changed:
            scores[other] = score(other)
            heapq.heappush(queue, scores[other])
