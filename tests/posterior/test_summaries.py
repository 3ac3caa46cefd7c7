"""A summary has every row, states the error of what it estimates, and invents no moment."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import tableball as tb
from tableball import allowance, limits
from tableball.errors import NotConverged, Refusal, attempt
from tableball.posterior.summaries import budget, table

FIGURES = ["mean", "sd", "eti90_lb", "eti90_ub"]
ERRORS = ["mcse_mean", "mcse_sd", "mcse_eti", "mcse_eti"]


def figures_of(distribution):
    return np.transpose([distribution.mean(), distribution.std(), *distribution.interval(0.9)])


def scores(rows, truth):
    """Return how many of its own standard errors each figure is from the truth."""
    return (rows[FIGURES].to_numpy(float) - truth) / rows[ERRORS].to_numpy(float)


@pytest.fixture
def only_draws(monkeypatch):
    """Leave no marginal to a summary, so that its estimates can be held against known answers."""

    def refuse(*_):
        raise NotConverged("as a test")

    monkeypatch.setattr(table, "marginal_of", refuse)


def bioassay():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
        dose = np.array([-0.86, -0.3, -0.05, 0.73])
        pm.Binomial("y", 5, logit_p=a + b * dose, observed=[0, 1, 3, 5])
        pm.Deterministic("ld50", -a / b)
    return model


def test_a_table_of_exact_figures_has_no_further_columns():
    with pm.Model() as model:
        pm.Gamma("x", [2, 5], 1)
    found = tb.solve(model).summary(ci_prob=0.9)
    assert list(found) == FIGURES
    assert_allclose(found, figures_of(stats.gamma([2, 5])))


def test_a_variable_with_no_marginal_comes_from_draws():
    with pm.Model() as model:
        pm.Deterministic("total", pm.Exponential("x", 1, shape=7).sum())
    found = tb.solve(model).summary(ci_prob=0.9)
    assert found["method"].tolist() == ["exact"] * 7 + ["draws"]
    assert not found[ERRORS][:7].any(axis=None)
    assert np.abs(scores(found[7:], figures_of(stats.gamma(7)))).max() < 4
    assert found.loc["total", "mcse_mean"] < 0.01 * np.sqrt(7)


def test_the_errors_are_as_large_as_they_say(only_draws):
    shapes = np.linspace(1, 30, 300)
    with pm.Model() as model:
        pm.Gamma("x", shapes, 1)
    found = scores(tb.solve(model).summary(ci_prob=0.9), figures_of(stats.gamma(shapes)))
    spreads = np.sqrt((found**2).mean(axis=0))
    assert_allclose(spreads[[0, 1, 3]], 1, atol=0.2)
    assert spreads[2] < 1  # the error is that of the upper end, which is the worse


def test_on_the_importance_route_the_errors_include_the_posteriors_own(only_draws):
    with pm.Model() as model:
        pm.Potential("tilt", -pt.exp(x := pm.Flat("x", shape=6)).sum() + 4 * x.sum())
    posterior = tb.solve(model, tolerance=0.03)
    found = posterior.summary(ci_prob=0.9)
    assert np.abs(scores(found, figures_of(stats.loggamma(4)))).max() < 4
    assert (found["mcse_mean"] > posterior.numerical_error * found["sd"]).all()


def test_labelled_states_are_counted(only_draws):
    with pm.Model(coords={"door": ["red", "blue", "shut"]}) as model:
        pm.Categorical("z", pm.Data("p", [0.3, 0.7, 0.0], dims="door"))
    found = tb.solve(model).summary()
    assert list(found.index) == ["z = red", "z = blue", "z = shut"]
    assert (np.abs(found["probability"] - [0.3, 0.7, 0]) < 4 * found["mcse_mean"]).all()


def test_a_ratio_has_an_interval_and_no_mean():
    row = tb.solve(bioassay()).summary(ci_prob=0.9).loc["ld50"]
    assert np.isnan(row["mean"])
    assert "no mean" in row["method"]
    a, b = np.meshgrid(np.linspace(-6, 9, 900), np.linspace(-10, 50, 900))
    chances = special.expit(a[..., None] + b[..., None] * [-0.86, -0.3, -0.05, 0.73])
    weights = stats.binom.pmf([0, 1, 3, 5], 5, chances).prod(-1) * np.exp(-(a**2 + b**2) / 200)
    ends = np.quantile(-a / b, [0.05, 0.95], weights=weights, method="inverted_cdf")
    assert_allclose(row[FIGURES[2:]].to_numpy(float), ends, atol=4 * row["mcse_eti"] + 1e-3)


def far_pole():
    pm.Deterministic("x", 1 / pm.Normal("z", 8, 1))


def many_far_poles():
    pm.Deterministic("x", 1 / (pm.Normal("z") - np.linspace(8, 12, 50)))


def exp_of_a_t():
    mu = pm.Flat("mu")
    pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=np.linspace(-1, 1, 200))
    pm.Deterministic("x", pt.exp(mu))


def shapes_of_pooled_rates():
    shapes, rng = pm.HalfFlat("x", shape=2), np.random.default_rng(0)
    pm.Potential("prior", -2.5 * pt.log(shapes.sum()))
    rate = pm.Beta("rate", shapes[0], shapes[1], shape=60)
    pm.Binomial("y", 25, rate, observed=rng.binomial(25, rng.beta(2, 6, 60)))


def unknown_degrees_of_freedom():
    pm.StudentT("x", nu=pm.Gamma("nu", 30, 1))


def mixture_with_such_a_component():
    pm.Mixture("x", [0.5, 0.5], [pm.Normal.dist(), pm.StudentT.dist(nu=pm.Gamma("nu", 30, 1))])


@pytest.mark.parametrize(
    "build",
    [
        far_pole,
        many_far_poles,
        exp_of_a_t,
        shapes_of_pooled_rates,
        unknown_degrees_of_freedom,
        mixture_with_such_a_component,
    ],
)
def test_draws_that_look_tame_do_not_give_a_mean_that_does_not_exist(only_draws, build):
    with pm.Model() as model:
        build()
    found = tb.solve(model).summary("x", ci_prob=0.9)
    assert not np.isfinite(found[["mean", "sd"]]).any(axis=None)
    assert found["method"].str.contains("no mean|may not exist").all()
    assert np.isfinite(found[FIGURES[2:]]).all(axis=None)


def test_a_prediction_with_known_degrees_of_freedom_has_its_moments(only_draws):
    with pm.Model() as model:
        pm.StudentT("x", nu=6, mu=pm.Normal("mu", 1), sigma=pm.HalfNormal("sigma"))
    row = tb.solve(model).summary("x").loc["x"]
    assert abs(row["mean"] - 1) < 4 * row["mcse_mean"]
    assert abs(row["sd"] - np.sqrt(1 + 6 / 4)) < 4 * row["mcse_sd"]


def test_a_censored_prediction_has_its_moments():
    with pm.Model() as model:
        pm.Censored("x", pm.Normal.dist(pm.Normal("mu", 0, 0.6), 0.8), lower=0, upper=None)
    row = tb.solve(model).summary().loc["x"]
    assert abs(row["mean"] - stats.norm.pdf(0)) < 4 * row["mcse_mean"]


def test_a_mean_with_no_sd_has_no_standard_error(only_draws):
    with pm.Model() as model:
        pm.Potential("t", pm.logp(pm.StudentT.dist(1.9), pm.Flat("x")))
    row = tb.solve(model).summary().loc["x"]
    assert (row["sd"], row["mcse_mean"], row["method"]) == (np.inf, np.inf, "draws; no sd exists")


def test_what_is_undefined_or_never_seen_is_not_given_as_sure(only_draws):
    with pm.Model() as model:
        z = pm.Normal("z")
        pm.Deterministic("root", pt.sqrt(z + 3))
        pm.Deterministic("excess", pt.stack([pt.maximum(z - 7, 0), 2.0]))
    found = tb.solve(model).summary(ci_prob=0.9)
    assert found.loc["root", FIGURES].isna().all()
    assert "undefined" in found.loc["root", "method"]
    assert found["mcse_mean"][-2:].tolist() == [np.inf, 0]


def test_a_variable_that_cannot_be_drawn_keeps_its_rows_and_warns(only_draws, monkeypatch):
    def refuse(*_):
        raise NotConverged("the cause")

    monkeypatch.setattr(table.Draws, "of", refuse)
    with pytest.warns(UserWarning, match="cannot be drawn: the cause") as caught:
        found = tb.solve(bioassay()).summary("a")
    assert caught[0].filename == __file__
    assert found["method"].to_dict() == {"a": "cannot be drawn: the cause"}


def test_earlier_queries_change_neither_the_work_that_is_counted_nor_the_table(monkeypatch):
    with pm.Model() as model:
        mu, tau = pm.Uniform("mu", 0, 30), pm.HalfNormal("tau", 10)
        pm.Normal("y", pm.Normal("effect", mu, tau, shape=2), 12, observed=[25, 5])
        pm.Normal("new", mu, 3)
    spent, attempt = [], budget.Budget.attempt

    def recorded(self, work, *least):
        def counted():
            try:
                return work()
            finally:
                spent.append(allowance.spent())

        return attempt(self, counted, *least)

    monkeypatch.setattr(budget.Budget, "attempt", recorded)
    posterior = tb.solve(model)
    first, count = posterior.summary(), len(spent)
    posterior["new"].mean(), posterior["tau"].median(), posterior.sample(10)
    posterior.solution.parts[0].measure.nodes(5)
    assert_frame_equal(posterior.summary(), first)
    assert spent[:count] == spent[count:]


def test_rows_that_are_too_many_to_find_one_by_one_come_from_draws(monkeypatch):
    monkeypatch.setattr(limits, "SUMMARY_OPERATIONS", 1e7)
    shift = np.linspace(0, 3, 200)
    with pm.Model() as model:
        pm.Deterministic("square", (pm.Normal("z") + shift) ** 2)
    found = tb.solve(model).summary("square", ci_prob=0.9)
    assert (found["method"] == "draws").all()
    assert np.abs(scores(found, figures_of(stats.ncx2(1, shift**2)))).max() < 4


def test_a_notebook_shows_a_dear_marginal_from_draws():
    marginal = tb.solve(bioassay())["ld50"]
    html = marginal._repr_html_()
    assert "<svg" in html
    assert "draws for the interval" in html


def test_a_marginal_is_shown_after_sel_and_after_pickling():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        pm.Beta("p", [1, 2], 1, dims="arm")
    marginal = tb.solve(model)["p"]
    assert "0.6667" in (one := marginal.sel(arm="b")._repr_html_())
    assert "0.2887" not in one
    assert pickle.loads(pickle.dumps(marginal))._repr_html_() == marginal._repr_html_()


def test_a_marginal_gives_no_mean_either_where_its_tail_is_lost_in_rounding():
    with pm.Model() as model:
        shapes_of_pooled_rates()
    mean = attempt(tb.solve(model)["x"].mean)
    assert isinstance(mean, Refusal) or np.isinf(mean).all()
