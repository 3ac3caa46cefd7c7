"""The cdfs of many elements at once, and of mixtures that have ripples, against plain grids."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import tableball as tb
from tableball.marginals import continuous_functions, rao_blackwell
from tableball.marginals.cosine_series import CosineSeries, Settings

X = np.r_[0.0, np.linspace(-2, 2, 39)]  # one row is the intercept alone
Y = np.random.default_rng(0).random(40) < special.expit(X)


def midpoints(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


@pytest.fixture(scope="module")
def logistic():
    with pm.Model() as model:
        p = pm.Deterministic("p", pm.math.sigmoid(pm.Normal("a") + pm.Normal("b") * X))
        pm.Bernoulli("y", p, observed=Y)
    return model


def test_the_rows_of_a_regression_are_found_together(logistic, monkeypatch):
    monkeypatch.delattr(continuous_functions._ScalarFunction, "distribution")
    marginal = tb.solve(logistic)["p"]
    low, _ = marginal.interval(0.9)
    b = midpoints(-2, 5, 100)[:, None]
    scores, weights = np.polynomial.legendre.leggauss(60)

    def mass_below(tops):  # of a, given each b
        a = -5 + (tops + 5) * (scores + 1) / 2
        logs = special.log_expit((a[..., None] + b[..., None] * X) * (2 * Y - 1)).sum(axis=-1)
        return (np.exp(logs - (a**2 + b**2) / 2) * weights * (tops + 5)).sum()

    for row in (0, 1, 25, 39):
        share = mass_below(special.logit(low[row]) - b * X[row]) / mass_below(3.0 + 0 * b)
        assert share == pytest.approx(0.05, abs=1e-6)
    assert_allclose(marginal.cdf(low), 0.05, atol=1e-9)
    slope = (marginal.cdf(low + 1e-5) - marginal.cdf(low - 1e-5)) / 2e-5
    assert_allclose(marginal.pdf(low), slope, rtol=1e-4)


def test_a_constant_row_is_left_to_be_found_alone(logistic):
    posterior = tb.solve(logistic)
    low, high = posterior[(logistic["a"] + logistic["b"]) * X[:10]].interval(0.9)
    assert (low[0], high[0]) == (0, 0)
    assert_allclose(low[1:] / X[1:10], low[1] / X[1], rtol=1e-5)


def test_the_exp_of_normal_elements_is_lognormal():
    centres = np.linspace(-1, 1, 20)
    with pm.Model() as model:
        pm.Deterministic("size", pt.exp(pm.Normal("x", centres, 0.5)))
    marginal, truth = tb.solve(model)["size"], stats.lognorm(0.5, scale=np.exp(centres))
    for method, at in [
        ("ppf", 0.1),
        ("cdf", 1.5),
        ("sf", 9),
        ("pdf", 0.7),
        ("cdf", -1),
        ("pdf", 0),
    ]:
        assert_allclose(getattr(marginal, method)(at), getattr(truth, method)(at), rtol=1e-9)


def test_only_the_rows_that_crowd_a_bound_are_given_one():
    u, v = (x.ravel() for x in np.meshgrid(*[np.arange(-8, 8, 0.12)] * 2))
    z, weights = 0.6 * u + 0.8 * v, np.exp(-(u**2 + v**2) / 2)
    rows = np.stack([z, 3 + np.exp(4 * z), -np.exp(4 * z)])
    series = CosineSeries([(rows, weights / weights.sum())], Settings(-np.inf, np.inf, False, 1e-6))
    found = series.tail(np.arange(3), np.array([0.5, 3 + np.exp(2), -np.exp(-2)]), False)
    assert_allclose(found, special.ndtr(0.5), atol=1e-4)


def test_effects_whose_spread_may_be_zero_have_intervals():
    y = np.array([25.0, 5, -2])
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Uniform("mu", 0, 30), pm.Uniform("tau", 0, 30), shape=3)
        pm.Normal("y", effect, 12, observed=y)
    mu, tau = midpoints(0, 30, 1500), midpoints(0, 30, 300)[:, None]
    weights = stats.norm.pdf(y[:, None, None], mu, np.hypot(12, tau)).prod(axis=0)
    share = tau**2 / (tau**2 + 144)
    for end, wanted in zip(tb.solve(model)["effect"].interval(0.5), [0.25, 0.75], strict=True):
        below = stats.norm.cdf(end[0], mu + share * (y[0] - mu), 12 * np.sqrt(share))
        assert np.average(below, weights=weights) == pytest.approx(wanted, abs=1e-4)


def test_components_that_are_far_narrower_than_the_nodes_gaps_give_a_series(monkeypatch):
    with pm.Model() as model:
        total = pm.Logistic("a") + pm.Logistic("b")
        pm.Normal("y", pm.Normal("x", total, 1e-3), 1, observed=1.0)
    used, as_series = [], rao_blackwell._as_series
    monkeypatch.setattr(rao_blackwell, "_as_series", lambda *x: used.append(1) or as_series(*x))
    edges = np.linspace(-9, 9, 9001)
    s = (edges[1:] + edges[:-1]) / 2
    density = (s / np.tanh(s / 2) - 2) / np.sinh(s / 2) ** 2 * stats.norm.pdf(1, s)
    truth = np.cumsum(density) / density.sum()
    assert_allclose(tb.solve(model)["x"].cdf(edges[1:][::500]), truth[::500], atol=1e-4)
    assert used


@pytest.mark.parametrize("by_index", [False, True])
def test_the_rate_of_a_switch_point_model_is_a_mixture_of_gammas(by_index):
    y, years = np.array([4, 5, 3, 4, 1, 3, 0, 1, 0, 1, 2, 0]), np.arange(12)
    with pm.Model():
        is_late = years >= pm.DiscreteUniform("when", 0, 12)
        if by_index:
            rate = pm.Exponential("rates", 1, shape=2)[is_late.astype(int)]
        else:
            rate = pt.switch(is_late, pm.Exponential("late", 1), pm.Exponential("early", 1))
        pm.Poisson("y", rate, observed=y)
        posterior = tb.solve()
    late = years >= np.arange(13)[:, None]
    shapes, rates = 1 + np.stack([~late @ y, late @ y]), 1 + np.stack([~late, late]).sum(axis=2)
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    shape, scale = (np.where(late, x[1, :, None], x[0, :, None]) for x in (shapes, 1 / rates))
    estimate = posterior.expect(rate)
    assert estimate.method == "exact"
    assert_allclose(estimate.value, weights @ (shape * scale))
    assert_allclose(posterior[rate].cdf(2), weights @ stats.gamma.cdf(2, shape, scale=scale))


def test_predicted_counts_are_averaged_over_the_nodes(monkeypatch):
    x, y = np.array([-1.0, 0, 1, 2]), np.array([1, 3, 8, 30])
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("a") + pm.Normal("b") * x), observed=y)
    predicted = tb.solve(model).predict()
    monkeypatch.delattr(type(predicted.solution), "part_with")
    a, b = midpoints(-2, 4, 200)[:, None, None], midpoints(-1, 3, 200)[:, None]
    means = np.exp(a + b * x)
    weights = stats.poisson.pmf(y, means).prod(axis=-1) * np.exp(-(a**2 + b**2) / 2)[..., 0]
    for found, given in [
        (predicted["y"].mean(), means),
        (predicted["y"].pmf(4), stats.poisson.pmf(4, means)),
    ]:
        assert_allclose(found, np.average(given, (0, 1), weights), rtol=1e-6, atol=1e-9)


def test_the_mean_of_an_array_that_is_dear_element_by_element_comes_from_draws():
    shift = np.linspace(0, 1, 300)
    with pm.Model():
        x, y, z = (pm.Gamma(name, 3, 1) for name in "xyz")
        estimate = tb.solve().expect((x + shift) * y * z, draws=2000, random_seed=0)
    assert estimate.method == "draws"
    assert (np.abs(estimate.value - 9 * (3 + shift)) < 4 * estimate.error).all()
