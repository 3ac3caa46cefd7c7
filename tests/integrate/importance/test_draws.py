"""The shortcuts that are taken when only draws are wanted."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import tableball as tb

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def assert_near(draws, post, name):
    for row, mean, sd in zip(
        draws.posterior[name].values.reshape(4000, -1).T,
        post[name].mean(),
        post[name].std(),
        strict=True,
    ):
        assert abs(row.mean() - mean) < 4 * sd / np.sqrt(4000)
        assert row.std() == pytest.approx(sd, rel=0.06)


def curved_regression(sign_is_free):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 300))
    y = 1 + 2 * x[0] + np.exp(0.3 * x[1]) + 0.5 * x[2] + rng.logistic(0, 0.3, 300)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2, shape=4)
        slope = b[1] ** 2 if sign_is_free else pm.math.exp(b[1])
        mu = b[0] + slope * x[0] + pm.math.exp(b[2] * x[1]) + b[3] * x[2]
        pm.Logistic("y", mu, 0.3, observed=y)
    return model


def test_sampling_stands_in_for_a_slow_lattice_only_with_one_mode(monkeypatch):
    monkeypatch.setattr("tableball.planning.mcmc_cost.COMPILE_OPERATIONS", 1e12)
    one = tb.sample(model=curved_regression(False), random_seed=0)
    assert one.attrs["route"] == "importance"
    assert_near(one, tb.solve(curved_regression(False)), "b")
    two = tb.sample(model=curved_regression(True), random_seed=0)
    assert two.attrs["route"] == "exact"
    assert 0.2 < (two.posterior["b"][..., 1] > 0).mean() < 0.8


@pytest.mark.parametrize("rare_rows", [600, 6])  # a polynomial fits the first, and not the second
def test_draws_from_a_regression_with_many_rows_match_quadrature(rare_rows):
    rng = np.random.default_rng(1)
    x = np.c_[np.ones(2000), rng.normal(size=2000), np.arange(2000) < rare_rows]
    y = rng.random(2000) < special.expit(x @ [0.3, 1.0, 2.0])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 5, shape=3), observed=y)
    assert_near(tb.sample(model=model, route="importance", random_seed=0), tb.solve(model), "b")


def test_a_field_that_would_waste_its_proposals_gives_way_to_a_plate():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(500, 8)), rng.integers(40, size=500)
    y = x @ np.linspace(-1, 1, 8) + rng.normal(size=40)[group] + rng.normal(size=500)
    with pm.Model():
        effects = pm.Normal("effects", pm.Normal("mu"), pm.HalfNormal("tau"), shape=40)
        pm.Bernoulli("y", logit_p=effects[group] + x @ pm.Normal("b", shape=8), observed=y > 0)
        draws, post = tb.sample(random_seed=0), tb.solve(tolerance=0.02)
    assert "as a plate" in draws.attrs["route_details"]
    assert "as a plate" not in post.explain()  # so that two routes are compared
    assert_near(draws, post, "b")
