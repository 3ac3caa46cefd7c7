"""Stacks give what a model that is built on each data set gives, or else leave it alone."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import tableball as tb
from tableball.each import job, stacks

SETS, ROWS = 4, 9


def line(x, y):
    mean = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * pm.Data("x", x)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 1), observed=y)


def flat_line(x, y):
    mean = pm.Flat("a") + pm.Flat("b") * pm.Data("x", x)
    pm.Normal("y", mean, pm.math.exp(pm.Flat("log_sigma")), observed=y)


def centred_line(x, y):
    x = pm.Data("x", x)
    mean = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * (x - x.mean()) / x.std()
    pm.Normal("y", mean, 1.5, observed=y)


def counts(x, y):
    rate = pm.math.exp(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * pm.Data("x", x))
    pm.Poisson("y", rate, observed=y)


def exposures(x, y):
    pm.Poisson("y", pm.Gamma("rate", 2, 1) * pm.math.exp(pm.Data("x", x)), observed=y)


def studies(x, y):
    effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=ROWS)
    pm.Normal("y", effect, 1 + pm.Data("x", x) ** 2, observed=y)


def separate_rates(x, y):
    rate = pm.LogNormal("rate", pm.Data("x", x)[:2], 1, shape=2)
    pm.Poisson("y", rate[np.arange(ROWS) % 2], observed=y)


def data_in_a_prior(x, y):
    x = pm.Data("x", x)
    mean = pm.Normal("mean", x[0], 2)
    pm.Potential("pull", -((mean - x[1]) ** 2))
    pm.Normal("y", mean, 1, observed=y)


def built(build, x, y):
    with pm.Model() as model:
        build(x, y)
    return model


def dataset(x, y):
    return xr.Dataset({"x": (("set", "row"), x), "y": (("set", "row"), y)})


def ordinary():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(SETS, ROWS))
    return x, rng.poisson(np.exp(1 + x / 2)).astype(float)


def assert_agrees(result, model, sds=1e-5):
    post = tb.solve(model)
    assert result["route"] == "exact"
    for name in post.var_names:
        expected = post.summary(name).to_numpy()
        gaps = result[name].to_numpy().reshape(expected.shape) - expected
        assert (np.abs(gaps) <= sds * expected[:, 1:2]).all(), name
    evidence = np.nan if post.log_evidence is None else post.log_evidence
    np.testing.assert_allclose(result["log_evidence"], evidence, atol=1e-6, rtol=0)


@pytest.fixture
def solved_alone(monkeypatch):
    calls, solved = [], job.solved
    monkeypatch.setattr(job, "solved", lambda *args: calls.append(args) or solved(*args))
    return calls


@pytest.mark.parametrize(
    "build",
    [line, flat_line, centred_line, counts, exposures, studies, separate_rates, data_in_a_prior],
)
def test_a_stack_agrees_with_the_model_built_on_one_data_set(build, solved_alone):
    x, y = ordinary()
    result = tb.solve_each(built(build, x[0], y[0]), dataset(x, y), "set")
    assert not solved_alone
    assert_agrees(
        result.isel(set=-1), built(build, x[-1], y[-1]), 1e-4 if build is counts else 1e-5
    )


def test_data_sets_that_are_far_from_the_prior_agree():
    """With a large offset, the noise has two modes: it explains the offset, or the mean does."""
    x, y = ordinary()
    y = np.array([[1e-3], [1], [1e5], [0.1]]) * y + np.array([[0], [60], [0], [90]])
    result = tb.solve_each(built(line, x[0], y[0]), dataset(x, y), "set")
    for k in range(SETS):
        assert_agrees(result.isel(set=k), built(line, x[k], y[k]))


def test_improper_data_sets_are_left_to_a_solve_of_their_own(solved_alone):
    x, y = ordinary()
    x[1], y[2] = 2.0, 0.0  # the slope is free in one, and the noise falls to zero in the other
    result = tb.solve_each(built(flat_line, x[0], y[0]), dataset(x, y), "set")
    assert (result["route"] == "exact").values.tolist() == [True, False, False, True]
    assert result["b"][1:3].isnull().all()
    assert len(solved_alone) == 2


def test_a_variance_that_does_not_exist_is_not_given_as_finite():
    """With four rows, the slope is a Student's t with two degrees of freedom."""
    x, y = (values[:2, :4] for values in ordinary())
    result = tb.solve_each(built(flat_line, x[0], y[0]), dataset(x, y), "set")
    assert not np.isfinite(result["b"].sel(summary="sd")).any()


def test_one_impossible_count_does_not_unstack_the_others(solved_alone):
    x, y = (np.tile(values, (5, 1)) for values in ordinary())
    y[3, 0] = -1
    result = tb.solve_each(built(exposures, x[0], y[0]), dataset(x, y), "set")
    assert np.flatnonzero(result["route"] != "exact").tolist() == [3]
    assert len(solved_alone) == 1


def test_a_data_set_that_makes_a_stack_raise_is_found_by_bisection(monkeypatch, solved_alone):
    x, y = (np.tile(values, (4, 1)) for values in ordinary())
    y[5, 0], solve = 99, stacks.Stack.solve

    def fragile(self, data_sets, ci_prob):
        if (data_sets["y"] == 99).any():
            raise FloatingPointError
        return solve(self, data_sets, ci_prob)

    monkeypatch.setattr(stacks.Stack, "solve", fragile)
    result = tb.solve_each(built(exposures, x[0], y[0]), dataset(x, y), "set")
    means = (2 + y.sum(axis=1)) / (1 + np.exp(x).sum(axis=1))
    np.testing.assert_allclose(result["rate"].sel(summary="mean"), means)
    assert 1 <= len(solved_alone) <= stacks.LEAST_STACK


def test_an_index_that_is_out_of_range_is_not_passed_over(solved_alone):
    def levels(x, y):
        pm.Normal("y", pm.Normal("level", shape=2)[pm.Data("x", x)], 1, observed=y)

    x, y = np.array([[0, 1, 1], [0, 2, 1], [0, 0, -1]]), np.ones((3, 3))
    result = tb.solve_each(built(levels, x[0], y[0]), dataset(x, y), "set")
    means = [[1 / 2, 2 / 3], [np.nan, np.nan], [2 / 3, 1 / 2]]
    np.testing.assert_allclose(result["level"].sel(summary="mean"), means)
    assert "out of bounds" in result["route"].values[1]
    assert len(solved_alone) == 1
