"""A schedule gives what evaluating each node afresh would, and writes over nothing still in use."""

import gc
import weakref

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Variable, evaluate, node
from tableball.expr.ranges import ANYTHING

X, Y = Variable("x", (3,), ANYTHING), Variable("y", (), ANYTHING)


def test_large_batches_leave_inputs_outputs_and_views_alone():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3, 5000)), rng.normal(size=1)
    square = a.power(X, 2)
    shifted = a.add(square, Y)
    same = node("map", [shifted], (3,), lambda values: values)  # it returns its argument
    small = a.exp(Y)
    last = a.mul(small, a.sub(a.exp(shifted), same))
    point = {X: x.copy(), Y: y.copy()}
    for _ in range(2):
        found = evaluate([square, last], point)
        np.testing.assert_array_equal(found[0], x**2)
        np.testing.assert_allclose(found[1], np.exp(y) * (np.exp(x**2 + y) - x**2 - y))
    np.testing.assert_array_equal(point[X], x)


def test_one_expression_serves_other_batches_and_other_given_nodes():
    inner = a.exp(Y)
    outer = a.add(inner, layout.take(X, 0))
    point = {X: np.ones((3, 1)), Y: np.zeros(1)}
    assert evaluate([outer], point)[0] == 2
    assert evaluate([outer], point | {inner: np.array([5.0])})[0] == 6
    assert evaluate([outer], point)[0] == 2
    assert evaluate([outer], {X: np.ones((3, 2, 1)), Y: np.zeros((1, 4))}, 2)[0].shape == (2, 4)


def test_an_evaluated_expression_is_freed_without_the_collector():
    gc.disable()
    try:
        expr = a.add(a.exp(Y), 0.125)
        evaluate([expr], {Y: np.zeros(1)})
        alive = weakref.ref(expr)
        del expr
        assert alive() is None
    finally:
        gc.enable()
