"""Running totals and running triangles, against the same rows taken one by one."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import tableball as tb
from tableball.expr import thresholds

N = 60
rng = np.random.default_rng(0)
T = rng.permutation(np.arange(N) // 2)  # out of order, and with ties
Y, COUNTS = rng.normal(T > 17, 1), rng.poisson(1 + 2 * (T > 17))
SEEN = rng.permutation(N)[:40]


def levels(condition):
    def build(when):
        m = pm.Normal("m", shape=2)
        pm.Normal("y", pt.switch(condition(when), m[0], m[1]), 0.9, observed=Y)

    return build


def bend(hinge):
    def build(when):
        m = pm.Normal("m", shape=3)
        pm.Normal("y", m[0] + m[1] * T / 30 + m[2] * hinge(when), 1 + T / 30, observed=Y)

    return build


def two_noises(when):
    m, late = pm.Normal("m", shape=2), when < T
    noise = pt.switch(late, 0.5, pm.HalfNormal("s"))
    pm.Normal("y", m[late.astype(int)], noise, observed=Y)


def rates(pick, seen=slice(None)):
    def build(when):
        pm.Poisson("y", pick(pm.Exponential("m", 1, shape=2), when)[seen], observed=COUNTS[seen])

    return build


def log_rate(when):
    pm.Poisson("y", pt.exp(pt.switch(when < T, pm.Normal("m"), 0)), observed=COUNTS)


def sum_of_squares(when):
    pm.Normal("y", pt.switch(when < T, 1, 0), tau=pm.Gamma("m", 2, 2), observed=Y)


QUICK = {
    "<": levels(lambda when: when < T),
    "<=": levels(lambda when: when <= T),
    ">": levels(lambda when: when > T),
    ">=": levels(lambda when: when >= T),
    "difference": levels(lambda when: T - when >= 0),
    "other difference": levels(lambda when: pt.gt(0, T - when)),
    "halved": levels(lambda when: when / 2 + 5 >= T),
    "maximum": bend(lambda when: pt.maximum(T - when, 0) / 10),
    "minimum": bend(lambda when: pt.minimum(when, T)),
    "abs": bend(lambda when: abs(when - T)),
    "product": bend(lambda when: (when < T) * (T - when)),
    "two noises": two_noises,
    "rates": rates(lambda m, when: pt.switch(when >= T, m[0], m[1])),
    "indexed rates": rates(lambda m, when: m[(when < T).astype(int)]),
    "some rows": rates(lambda m, when: pt.switch(when >= T, m[0], m[1]), SEEN),
    "log rate": log_rate,
}
NEAR_MISSES = {
    "window": levels(lambda when: (when < T) & (when + 5 > T)),
    "ties apart": bend(lambda when: 1.0 * (when < T) + (when <= T)),
    "other cuts": bend(lambda when: 1.0 * (when < T) + (when < T[::-1])),
    "reversed": bend(lambda when: 1.0 * (when < T) + (when < T)[::-1]),
    "running": bend(lambda when: (when < T).cumsum() / 30),
    "centred": bend(lambda when: (when < T) - (when < T).mean()),
    "curved": bend(lambda when: pt.sqrt(pt.maximum(T - when, 0))),
    "conjugate precision": sum_of_squares,
}


@pytest.mark.parametrize("name", QUICK | NEAR_MISSES)
def test_rows_taken_one_by_one_agree(name, monkeypatch):
    def figures():
        with pm.Model():
            (QUICK | NEAR_MISSES)[name](pm.DiscreteUniform("when", -1, 31))
            post = tb.solve()
        found = [post.log_evidence, post["m"].mean(), post["m"].std(), post["when"].pmf(T)]
        return np.hstack(found), post.solution.parts[0].collapse.cost

    quick, cost = figures()
    monkeypatch.setattr(thresholds, "FEWEST_SWITCHED_ROWS", 10**6)
    plain, plain_cost = figures()
    np.testing.assert_allclose(quick, plain, atol=1e-7)
    assert name in NEAR_MISSES or cost < plain_cost


def test_a_long_switch_point_against_its_formula():
    t = np.arange(3000)
    y = 1e6 + np.random.default_rng(1).normal(0.2 * (t < 1800))
    with pm.Model() as model:
        level, when = pm.Normal("level", 1e6, 2, shape=2), pm.DiscreteUniform("when", 0, 2999)
        pm.Normal("y", pt.switch(when >= t, level[0], level[1]), 1, observed=y)
    totals, logs = np.cumsum(y - 1e6), 0
    for total, rows in ((totals, t + 1), (totals[-1] - totals, 2999 - t)):
        logs += (total**2 / (rows + 1 / 4) - np.log(rows + 1 / 4)) / 2
    np.testing.assert_allclose(tb.solve(model)["when"].pmf(t), special.softmax(logs), atol=1e-8)
    assert tb.plan(model).parts[0].collapse.cost < 1000


def test_levels_that_fit_exactly_leave_no_posterior():
    with pm.Model():
        m, when = pm.Normal("m", shape=2), pm.DiscreteUniform("when", 16, 18)
        mean = pt.switch(when < T, m[0], m[1])
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=np.where(T > 17, 0.1, 0.7))
        with pytest.raises((tb.NoPosterior, tb.NoExactSolution)):
            tb.solve()


def test_a_knot_at_the_last_row_leaves_a_flat_slope_free():
    t = np.arange(40.0)
    y = np.maximum(t - 17, 0) + np.random.default_rng(0).normal(size=len(t))
    with pm.Model() as model:
        hinge = pt.maximum(t - pm.DiscreteUniform("knot", 0, 39), 0)
        pm.Normal("y", pm.Flat("level") + pm.Flat("slope") * hinge, 1, observed=y)
    with pytest.raises(tb.NoPosterior, match="improper"):
        tb.solve(model)
