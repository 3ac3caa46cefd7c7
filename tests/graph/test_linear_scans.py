"""A scan that is linear in its state is read as one operation, with the values of the loop."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb
from tableball.expr.nodes import Variable, ancestry, evaluate
from tableball.expr.ranges import ANYTHING
from tableball.graph.translate import Translator

DATA = np.r_[0.0, np.random.default_rng(0).normal(size=39)]

STEPS = {
    "garch": (True, lambda y, last, p: p[0] + y**2 + p[1] * last),
    "smoothing": (True, lambda y, last, p: last + p[0] * (y - last)),
    "quotient": (True, lambda y, last, p: (1 - last * y) / (2 + p[0] ** 2) - p[1]),
    "switched slope": (True, lambda y, last, p: pt.switch(y > 0, p[0], p[1]) * last + y),
    "fixed slope": (False, lambda y, last, p: p[0] * y + 0.5 * last),
    "square": (False, lambda y, last, p: p[0] * y - 0.01 * last * last),
    "reciprocal": (False, lambda y, last, p: y + p[0] / (3 + pt.abs(last))),
    "lookup": (False, lambda y, last, p: p[(y > 0).astype("int64")] * last + y),
}


@pytest.mark.parametrize("name", STEPS)
def test_it_has_the_values_of_pytensor(name):
    is_linear, step = STEPS[name]
    p, unknown = pt.vector(shape=(2,)), Variable("p", (2,), ANYTHING)
    states = pytensor.scan(
        step, [pt.as_tensor(DATA)], [p.sum()], [p], n_steps=30, return_updates=False
    )
    expr = Translator({}, {p: unknown})(states)
    assert any(x.op == "recurrence" for x in ancestry([expr])) == is_linear
    values = np.array([[0.3, -0.8], [0.6, 0.2]])
    expected = [states.eval({p: column}, mode="FAST_COMPILE") for column in values.T]
    np.testing.assert_allclose(evaluate([expr], {unknown: values})[0].T, expected)


def test_a_variable_that_the_offsets_are_linear_in_keeps_its_closed_form():
    with pm.Model() as model:
        level, weight = pm.Normal("level"), pm.Uniform("weight", -1, 1)
        shocks = pytensor.scan(
            lambda gap, last, weight: gap - weight * last,
            [DATA - level],
            [pt.zeros(())],
            [weight],
            return_updates=False,
        )
        pm.Normal("y", DATA - shocks, 1, observed=DATA)
    post = tb.solve(model)
    assert "linear-Gaussian" in str(tb.plan(model))

    levels, weights = np.meshgrid(np.linspace(-2, 2, 401), np.linspace(-1, 1, 801))
    logs, shock = stats.norm.logpdf(levels), 0.0
    for y in DATA:
        shock = y - levels - weights * shock
        logs -= shock**2 / 2
    chances = np.exp(logs) / np.exp(logs).sum()
    assert post["level"].mean() == pytest.approx((chances * levels).sum(), abs=1e-5)
    assert post["weight"].mean() == pytest.approx((chances * weights).sum(), abs=1e-5)
