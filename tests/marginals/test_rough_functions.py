"""Marginals with jumps, narrow bumps or values that the nodes do not reach."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb


def test_functions_with_jumps():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Deterministic("gap", pt.switch(x > 0, x + 1, x))
        pm.Normal(
            "y",
            pm.Deterministic("effect", pm.Normal("size") * pm.Bernoulli("on", 0.5)),
            observed=1.0,
        )
        pm.Deterministic("remainder", pm.DiscreteUniform("k", 0, 9) % 3)
    posterior = tb.solve(model)
    np.testing.assert_allclose(posterior["gap"].pdf([-1, 0.5, 2]), stats.norm.pdf([-1, np.inf, 1]))
    assert posterior["remainder"].interval(1) == (0, 2)
    with pytest.raises(tb.NoExactSolution, match="no entropy"):
        posterior["effect"].entropy()


def test_an_expression_with_its_own_steps_and_bumps():
    with pm.Model() as model:
        x, y = pm.Normal("x"), pm.Normal("y")
        pm.Deterministic("bump", pt.exp(-((x - 0.503) ** 2) / 2e-8))
    posterior = tb.solve(model)
    window = posterior.expect(x * ((x > 0.5) & (x < 0.51)))
    assert (window.method, window.value) == (
        "quadrature",
        pytest.approx(-np.diff(stats.norm.pdf([0.5, 0.51]))[0]),
    )
    assert posterior["bump"].mean() == pytest.approx(1e-4 * np.exp(-(0.503**2) / 2), rel=1e-5)
    assert posterior["bump"].sf(np.exp(-0.5)) == pytest.approx(
        2e-4 * stats.norm.pdf(0.503), rel=1e-5
    )
    band = posterior.expect(x * (abs(x - y - 0.3) < 0.01), random_seed=0)
    assert abs(band.value - 0.15 * 0.02 * stats.norm.pdf(0.3, 0, np.sqrt(2))) < 4 * band.error


def test_values_beyond_floating_point_are_refused():
    with pm.Model() as model:
        pm.Deterministic("log", pt.log(pm.Gamma("x", 0.001, 0.001)))
        pm.Weibull("sharp", 60, 1e6)
    posterior = tb.solve(model)
    for question in (posterior["log"].mean, posterior["log"].median, lambda: posterior["sharp"]):
        with pytest.raises(tb.NoExactSolution):
            question()


def test_density_outside_the_bulk():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfCauchy("s", 1), observed=[1.0, 2, 3])
    assert tb.solve(model)["s"].pdf([-1, 0, 0.05]) == pytest.approx(0)


def test_an_excess_that_no_node_sees_is_not_called_zero():
    with pm.Model() as model:
        pm.Deterministic("excess", pt.maximum(pm.Normal("a") * pm.Normal("b") - 500, 0))
    with pytest.raises(tb.NoExactSolution, match="constant at every node"):
        tb.solve(model)["excess"].mean()
