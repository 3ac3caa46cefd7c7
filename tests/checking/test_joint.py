"""Faults that no marginal shows, and few pairs."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import tableball as tb

SIZE = (4, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(1763)


def failures(report):
    assert report.verdict == "fail", report
    return list(report.table.index[report.table["verdict"] == "fail"])


def centred(values):
    return values - values.mean(axis=-1, keepdims=True)


def test_a_lost_constraint_fails_and_names_its_factor(rng):
    weights = np.resize([1, -1], 30)
    with pm.Model() as model:
        pm.Normal("balance", pm.Normal("x", shape=30) @ weights, 0.5, observed=0)
    covariance = np.linalg.inv(np.eye(30) + 4 * np.outer(weights, weights))
    draws = rng.multivariate_normal(np.zeros(30), covariance, SIZE)
    assert tb.check({"x": draws}, model).passed
    assert "log density of balance" in failures(tb.check({"x": rng.permuted(draws, axis=1)}, model))


def test_a_constraint_among_deterministics_is_a_principal_component(rng):
    with pm.Model() as model:
        x = pm.Normal("x", shape=40)
        pm.Deterministic("gap", x - x.mean())
    draws = centred(rng.normal(size=(*SIZE, 40)))
    assert tb.check({"gap": draws.round(5)}, model, var_names=["gap"]).passed
    [name, *_] = failures(tb.check({"gap": rng.permuted(draws, axis=1)}, model, var_names=["gap"]))
    assert name.startswith("principal component 40 (gap[")


@pytest.mark.parametrize("exact", [False, True])
def test_a_lost_constraint_of_a_multivariate_normal_fails(rng, exact):
    covariance = np.eye(50) - 1 / (50 if exact else 51)
    reference = {"x": stats.multivariate_normal(cov=covariance, allow_singular=True)}
    draws = rng.multivariate_normal(np.zeros(50), covariance, SIZE)
    assert tb.check({"x": draws.astype(np.float32)}, reference).passed
    assert tb.check({"x": rng.permuted(draws, axis=1)}, reference).verdict == "fail"


def test_a_lost_common_scale_of_a_multivariate_t_fails(rng):
    reference = stats.multivariate_t(np.zeros(30), df=30)
    assert tb.check({"x": reference.rvs(SIZE, rng)}, {"x": reference}).passed
    report = tb.check({"x": rng.standard_t(30, (*SIZE, 30))}, {"x": reference})
    assert failures(report) == ["squared Mahalanobis distance of x"]


def test_one_draw_whose_sum_is_not_zero_fails(rng):
    with pm.Model() as model:
        pm.ZeroSumNormal("x", shape=12)
    draws = centred(rng.normal(size=(*SIZE, 12)))
    assert tb.check({"x": draws.astype(np.float32)}, model).passed
    draws[2, 5] += 0.01
    assert "such as draw 5 of chain 2" in str(tb.check({"x": draws}, model))


@pytest.mark.parametrize("size", [3, 7])
def test_a_lost_parity_fails_even_if_a_parent_is_left_out(rng, size):
    with pm.Model() as model:
        odd = pm.Bernoulli("bits", 0.5, shape=size).sum() % 2
        flip = pm.Bernoulli("flip", 0.1)
        pm.Bernoulli("reading", pm.math.switch(pm.math.eq(odd, flip), 0.9, 0.1), observed=1)
    bits = rng.integers(2, size=(*SIZE, size))
    assert tb.check({"bits": bits}, model, var_names=["bits"]).verdict == "fail"
    bits[..., 0] = (bits[..., 1:].sum(axis=-1) + (rng.random(SIZE) < 0.18)) % 2
    assert tb.check({"bits": bits}, model, var_names=["bits"]).passed


def test_a_parity_that_should_not_be_there_fails(rng):
    draws = rng.normal(size=(*SIZE, 8))
    draws[..., 6] = np.copysign(draws[..., 6], draws[..., 1] * draws[..., 4])
    report = tb.check({"x": draws}, {"x": stats.multivariate_normal(np.zeros(8))})
    assert failures(report) == ["x[1] & x[4] & x[6]"]


def test_one_lost_constraint_among_many_fails_and_names_its_term(rng):
    with pm.Model() as model:
        pm.Normal("sums", pm.Normal("x", shape=(60, 10)).sum(axis=1), 2.5, observed=np.zeros(60))
    covariance = np.linalg.inv(np.eye(10) + 1 / 2.5**2)
    draws = rng.multivariate_normal(np.zeros(10), covariance, (*SIZE, 60))
    draws[:, :, 17] = rng.permuted(draws[:, :, 17], axis=1)
    draws[:, :, 17] -= 0.1 * draws[:, :, 17].mean(axis=-1, keepdims=True)
    assert failures(tb.check({"x": draws}, model)) == ["log density of sums[17]"]


def test_chains_that_each_keep_their_parity_do_not_pass(rng):
    with pm.Model() as model:
        pm.Potential("even", -2.0 * (pm.Bernoulli("bits", 0.5, shape=6).sum() % 2))
    bits = rng.integers(2, size=(*SIZE, 6))
    bits[..., 0] = (bits[..., 1:].sum(axis=-1) + np.array([[0], [0], [0], [1]])) % 2
    report = tb.check({"bits": bits}, model)
    assert report.verdict == "inconclusive"
    assert "log density of even" in str(report)


def test_an_impossible_combination_shows_in_a_subset(rng):
    with pm.Model() as model:
        pm.Uniform("low", 0, pm.Beta("high", 2, 1))
        pm.Normal("other")
    low, high = np.sort(rng.random((2, *SIZE)), axis=0)
    assert tb.check({"low": low, "high": high}, model, var_names=["low", "high"]).passed
    low[1, 3], high[1, 3] = 0.6, 0.5
    report = tb.check({"low": low, "high": high}, model, var_names=["low", "high"])
    assert "such as draw 3 of chain 1" in str(report)


def test_underflow_at_a_pole_is_no_fault_in_the_log_density(rng):
    with pm.Model() as model:
        pm.Gamma("rate", 0.002, 1, shape=2)
        pm.Beta("p", 0.03, 0.03)
    draws = {"rate": rng.gamma(0.002, size=(*SIZE, 2)), "p": rng.beta(0.03, 0.03, SIZE)}
    tb.testing.assert_matches(draws, model)
    tb.testing.assert_matches({k: v.astype(np.float32) for k, v in draws.items()}, model)


def test_the_report_says_what_was_not_checked(rng):
    wide = {"x": rng.normal(size=(2, 200, 501))}
    assert "gives only marginals" in str(tb.check(wide, {"x": stats.norm(np.zeros(501))}))
    with pm.Model() as model:
        pm.Normal("x", shape=501)
        pm.Normal("z", pm.Normal("hidden", 0, 0.6), 0.8)
    assert "span blocks of 500" in str(tb.check(wide, model, var_names=["x"]))
    report = tb.check({"z": rng.normal(size=SIZE)}, model, var_names=["z"])
    assert report.passed
    assert "only variables that were left out would show it" in str(report)


def test_a_density_that_is_constant_can_be_checked(rng):
    with pm.Model() as model:
        pm.Uniform("x", shape=3)
    assert tb.check({"x": rng.random((*SIZE, 3))}, model).passed
