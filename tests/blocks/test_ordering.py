"""The order of elimination against a min-fill that recomputes everything, and all orders."""

from itertools import combinations, permutations
from math import prod

import numpy as np
import pytest

from tableball import limits
from tableball.blocks.tables import ordering
from tableball.blocks.tables.buckets import BucketTree


def random_graph(seed, count, tables, most_states=5):
    rng = np.random.default_rng(seed)
    scopes = [rng.choice(count, rng.integers(1, 4), replace=False) for _ in range(tables)]
    return rng.integers(2, most_states, count).tolist(), [tuple(s.tolist()) for s in scopes]


def edges_of(scopes):
    return {frozenset(pair) for scope in scopes for pair in combinations(scope, 2)}


def around(vertex, edges):
    return {other for edge in edges if vertex in edge for other in edge} - {vertex}


def without(vertex, edges):
    return {edge for edge in edges if vertex not in edge} | edges_of([around(vertex, edges)])


def plain_min_fill(sizes, scopes):
    edges, order = edges_of(scopes), {}

    def score(vertex):
        neighbours = around(vertex, edges)
        fill = sum(sizes[a] * sizes[b] for a, b in edges_of([neighbours]) - edges)
        return fill, prod(sizes[v] for v in {vertex} | neighbours), vertex

    while left := set(range(len(sizes))) - order.keys():
        vertex = min(left, key=score)
        order[vertex], edges = around(vertex, edges), without(vertex, edges)
    return order


def cells(sizes, scopes, order):
    edges, total = edges_of(scopes), 0
    for vertex in order:
        total += prod(sizes[v] for v in {vertex} | around(vertex, edges))
        edges = without(vertex, edges)
    return total


@pytest.mark.parametrize("seed", range(20))
def test_it_is_weighted_min_fill(seed):
    sizes, scopes = random_graph(seed, count=20, tables=10 + seed)
    assert [*ordering.best_order(sizes, scopes).items()] == [*plain_min_fill(sizes, scopes).items()]


@pytest.mark.parametrize("seed", range(10))
def test_a_tiny_graph_gets_nearly_the_best_of_all_orders(seed):
    sizes, scopes = random_graph(seed, count=6, tables=7)
    every = [cells(sizes, scopes, order) for order in permutations(range(6))]
    assert cells(sizes, scopes, ordering.best_order(sizes, scopes)) <= 1.25 * min(every)


def test_a_tree_gets_no_fill():
    rng = np.random.default_rng(0)
    scopes = [(child, int(rng.integers(child))) for child in range(1, 300)]
    order = ordering.best_order(rng.integers(2, 9, 300).tolist(), scopes)
    assert max(map(len, order.values())) == 1


def test_restarts_find_an_order_with_smaller_tables(monkeypatch):
    rng = np.random.default_rng(0)
    sizes = rng.integers(2, 12, 50).tolist()
    scopes = [link for link in combinations(range(50), 2) if rng.random() < 0.1]
    improved = ordering.best_order(sizes, scopes)
    assert sorted(improved) == list(range(50))
    assert list(improved) == list(ordering.best_order(sizes, scopes))
    monkeypatch.setattr(ordering, "MAX_RESTARTS", 0)
    assert cells(sizes, scopes, improved) < cells(sizes, scopes, ordering.best_order(sizes, scopes))


def test_an_order_that_is_cut_short_is_over_budget_even_with_one_state_each():
    count = ordering.MAX_NEIGHBOURS + 2
    assert BucketTree([1] * count, [tuple(range(count))]).cells > limits.MAX_TABLE_CELLS
