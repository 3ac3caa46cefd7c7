"""Restrictions and fingerprints of expressions, against evaluating those whole."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from tableball.expr.elements import MAX_ELEMENTWISE_STEPS
from tableball.expr.fingerprints import fingerprints, mixed
from tableball.expr.nodes import evaluate, footprint
from tableball.expr.restriction import Restriction
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot

ROWS = 12
# Few values, so that some rows are alike in all of them and others in all but one.
DATA = np.random.default_rng(0).integers(1, 3, (ROWS, 2)).astype(float)
INDEX = np.random.default_rng(1).integers(ROWS, size=20)


def recurrence(x, shared):
    for _ in range(MAX_ELEMENTWISE_STEPS // 2 + 1):
        x = pt.sin(x) + shared[0]
    return x


# Functions of a matrix with a row for each group, and of a vector that the groups share.
EXPRESSIONS = {
    "pointwise": lambda x, shared: pt.exp(x * DATA) + shared,
    "index": lambda x, shared: pt.tanh(x[INDEX, 0] * shared[1]) + DATA[INDEX, 0],
    "concatenation": lambda x, shared: pt.concatenate([shared, pt.sin(x[::-1, 1]), DATA[:, 0]]),
    "sum": lambda x, shared: (pt.sin(x + shared) * DATA).sum(axis=1),
    "logsumexp": lambda x, shared: pt.logsumexp((x * DATA + shared).T, axis=0),
    "design matrix": lambda x, shared: (np.eye(ROWS) * DATA[:, 0])[INDEX] @ pt.exp(x[:, 0]),
    "scatter": lambda x, shared: pt.zeros(ROWS + 1)[INDEX].inc(pt.cos(x[INDEX, 1])),
    "product": lambda x, shared: (x * DATA) @ pt.outer(shared, pt.exp(shared)),
    "running sum": lambda x, shared: pt.cumsum(pt.exp(x * DATA), axis=1),
    "recurrence": recurrence,
}


def expressions(name):
    with pm.Model() as model:
        x, shared = pm.Normal("x", shape=(ROWS, 2)), pm.Normal("shared", shape=2)
    reading = read(Snapshot.of(model))
    return map(reading.expression, (x, shared, EXPRESSIONS[name](x, shared)))


def values_of(expr, point):
    [values] = evaluate([expr], point)
    return values.reshape(expr.size, -1)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_restriction_needs_only_the_elements_that_move_it(name):
    (x, shared, expr), rng = expressions(name), np.random.default_rng(0)
    start, others = rng.normal(size=(x.size, 1)), {shared: rng.normal(size=(2, 1))}
    nudged = np.hstack([start, start + np.eye(x.size)]).reshape(*x.shape, -1)
    whole = values_of(expr, {x: nudged} | others)
    for _ in range(5):
        index = rng.integers(expr.size, size=(2, 2))
        rows = whole[index.ravel()]
        kept = np.flatnonzero((rows[:, 1:] != rows[:, :1]).any(axis=0))
        if name == "recurrence":  # which forgets its start, to within rounding
            kept = np.unique(index)
        restrict = Restriction({x: kept})
        picked = restrict(expr, index)
        point = dict.fromkeys(restrict.smaller.values(), start[kept]) | others
        assert picked.shape == index.shape
        np.testing.assert_allclose(values_of(picked, point), rows[:, :1], 1e-12)
        assert x not in picked.variables


@pytest.mark.parametrize("name", ["pointwise", "index", "sum", "design matrix", "product"])
def test_one_element_costs_a_fraction_of_the_whole(name):
    x, _, expr = expressions(name)
    picked = Restriction({x: np.arange(x.size)})(expr, np.array([3]))
    assert footprint([picked])[0] <= x.size
    assert footprint([picked])[1] - x.size < footprint([expr])[1] / 3


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_elements_with_one_fingerprint_are_one_function(name):
    (x, shared, expr), rng = expressions(name), np.random.default_rng(0)
    alike = np.broadcast_to(rng.normal(size=(2, 3)), (*x.shape, 3))
    values = values_of(expr, {x: alike, shared: rng.normal(size=(2, 3))})
    [hashes] = fingerprints([expr], {x: np.broadcast_to(mixed(np.arange(2)), x.shape)})
    same_hash = hashes.reshape(-1, 1) == hashes.ravel()
    same_values = np.isclose(values[:, None], values, 1e-12, 0).all(axis=-1)
    assert same_values[same_hash].all()
    if name not in ("product", "running sum", "recurrence"):
        assert same_hash[same_values].all()


def test_a_hash_depends_on_every_number_and_on_their_order():
    first, second = np.indices((300, 300))
    assert len(np.unique(mixed(first, second))) == first.size
