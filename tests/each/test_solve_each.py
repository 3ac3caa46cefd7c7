"""What `solve_each` takes and gives, held to formulas."""

import os

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import tableball as tb

NAN = np.nan
SOLD = np.array([[1, 1, 0, 1], [0, NAN, 0, NAN], [NAN] * 4, [1, 0, 0, 0], [NAN, 1, 1, NAN]])
HITS, MISSES = (SOLD == 1).sum(axis=1), (SOLD == 0).sum(axis=1)
STORES = xr.Dataset({"sold": (("store", "visit"), SOLD)}, {"store": list("abcde")})
TRUTH = stats.beta(1 + HITS, 1 + MISSES)


@pytest.fixture(scope="module")
def coin():
    with pm.Model() as model:
        pm.Bernoulli("sold", pm.Beta("p", 1, 1), observed=[1, 1, 1])
    return model


def slope_model(x=None):
    with pm.Model() as model:
        x = pm.Data("x", np.ones(3)) if x is None else x
        pm.Normal("y", pm.Normal("b") * x, 1, observed=np.zeros(3))
    return model


def rows(**arrays):
    return xr.Dataset({name: (("set", "row"), np.array(x)) for name, x in arrays.items()})


def test_each_data_set_replaces_the_models_own_and_padding_counts_for_nothing(coin):
    with az.rc_context({"stats.ci_prob": 0.9}):
        result = tb.solve_each(coin, STORES, "store")
    assert result["summary"].values.tolist() == ["mean", "sd", "eti90_lb", "eti90_ub"]
    assert result["store"].values.tolist() == list("abcde")
    expected = np.column_stack([TRUTH.mean(), TRUTH.std(), *TRUTH.interval(0.9)])
    np.testing.assert_allclose(result["p"], expected)
    evidence = special.betaln(1 + HITS, 1 + MISSES)
    np.testing.assert_allclose(result["log_evidence"], evidence, atol=1e-12)
    assert (result["route"] == "exact").all()
    assert tb.solve(coin)["p"].mean() == pytest.approx(0.8)


def test_ragged_regressions_are_students_t():
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(5, 12)), [12, 7, 7, 12, 9]
    y = np.where(np.arange(12) < np.c_[counts], x + rng.normal(size=x.shape), NAN)
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * pm.Data("x", x[0, :5])
        pm.Normal("y", mean, pm.math.exp(pm.Flat("s")), observed=pm.Data("seen", y[0, :5]))
    result = tb.solve_each(model, rows(x=x + 0 * y, y=y).transpose(), "set")
    for k, n in enumerate(counts):
        fit = stats.linregress(x[k, :n], y[k, :n])
        t = stats.t(n - 2, fit.slope, fit.stderr)
        expected = [t.mean(), t.std(), *t.interval(az.rcParams["stats.ci_prob"])]
        np.testing.assert_allclose(result["b"][k], expected, atol=1e-6 * t.std())
    assert result["log_evidence"].isnull().all()


def test_a_bad_data_set_has_nans_and_a_reason():
    x = [[1, 2, 3], [1, NAN, 3], [1, 2, 3], [1, 2, 3]]
    y = [[1, 2, 3], [1, 2, 3], [1, np.inf, 3], [2, 4, 6]]
    result = tb.solve_each(slope_model(), rows(x=x, y=y), "set")
    np.testing.assert_allclose(result["b"].sel(summary="mean"), [14 / 15, NAN, NAN, 28 / 15])
    assert "x has a missing value" in result["route"].values[1]
    assert "observed as inf" in result["route"].values[2]


def test_a_variable_without_the_dim_is_shared():
    data = rows(y=[[1, 2, 3], [1, NAN, 3]]).assign(x=("row", [1, 2, 3]))
    result = tb.solve_each(slope_model(), data, "set")
    np.testing.assert_allclose(result["b"].sel(summary="mean"), [14 / 15, 10 / 11])


def test_one_row_is_not_broadcast_against_a_covariate_that_cannot_be_shortened():
    data = rows(y=[[1, 2, 3], [1, NAN, NAN], [2, NAN, NAN]])
    result = tb.solve_each(slope_model(np.arange(1.0, 4)), data, "set")
    np.testing.assert_allclose(result["b"].sel(summary="mean"), [14 / 15, NAN, NAN])


def test_a_variable_with_an_element_for_each_row_keeps_its_labels():
    with pm.Model(coords={"arm": ["a", "b", "c"]}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Binomial("k", pm.Data("n", [1, 1, 1], dims="arm"), rate, observed=[0, 0, 0], dims="arm")
    k = (("test", "arm"), [[3, 2, 1], [NAN, 5, 4], [1, NAN, 1]])
    data = xr.Dataset({"k": k, "n": ("arm", [8, 8, 8])}, {"arm": ["c", "b", "a"]})
    result = tb.solve_each(model, data, "test")
    means = result["rate"].sel(summary="mean", arm=["a", "b", "c"])
    np.testing.assert_allclose(means, [[0.2, 0.3, 0.4], [0.5, 0.6, NAN], [NAN] * 3])
    assert "padding must come last" in result["route"].values[2]


def test_a_discrete_variable_is_summarised():
    with pm.Model() as model:
        pm.Normal("y", 2 * pm.Bernoulli("z", 0.5), 1, observed=[0.0])
    y = np.array([[0.5, 1.0], [2.0, 1.5], [0.0, -1.0]])
    result = tb.solve_each(model, rows(y=y), "set")
    expected = special.expit((2 * y - 2).sum(axis=1))
    np.testing.assert_allclose(result["z"].sel(summary="mean"), expected)


def test_a_tolerance_opens_the_importance_route():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 5)), rng.integers(0, 2, 30)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=5), observed=y)
    assert "no closed form" in tb.solve_each(model, rows(y=[y]), "set")["route"].item()
    result = tb.solve_each(model, rows(y=[y]), "set", tolerance=0.05)
    assert result["route"].item() == "importance"
    np.testing.assert_allclose(result["b"][0], tb.solve(model, tolerance=0.05).summary())


def test_a_query_adds_figures_and_its_failure_costs_one_row(coin):
    def query(post):
        if post["p"].mean() < 0.3:
            raise ZeroDivisionError("too low")
        return {"high": post.prob(coin["p"] > 0.5), "ends": post["p"].ppf([0.1, 0.9])}

    result = tb.solve_each(coin, STORES, "store", query=query)
    assert result["route"].values[1] == "ZeroDivisionError: too low"
    np.testing.assert_allclose(result["high"], np.where(TRUTH.mean() < 0.3, NAN, TRUTH.sf(0.5)))
    assert result["ends"][0, 1] == pytest.approx(TRUTH.ppf(0.9)[0])


def test_no_data_sets_give_no_rows(coin):
    assert tb.solve_each(coin, STORES.isel(store=[]), "store")["p"].shape == (0, 4)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ({"y": [[1.0]]}, {}, TypeError, "must be an xarray.Dataset"),
        (rows(x=[[1]], y=[[1]]), {"dim": "shop"}, ValueError, "one of the data's dims"),
        (rows(x=[[1]], z=[[1]]), {}, ValueError, "'z' is not a pm.Data"),
        (rows(y=[[1, 2, 3]]), {}, ValueError, "x holds rows of y"),
        (rows(x=[["a"]], y=[[1]]), {}, ValueError, "must be numbers"),
        (rows(y=[[1]]).assign(x=("set", [1])), {}, ValueError, "x has 1 axes"),
        (rows(y=[[1, 2]]).assign(x=("other", [1, 2, 3])), {}, ValueError, "do not fit"),
        (rows(x=[[1]], y=[[1]]), {"query": "b"}, TypeError, "must be a function"),
        (rows(x=[[1]], y=[[1]]), {"query": lambda post: post["b"]}, TypeError, "is a Marginal"),
        (rows(x=[[1]], y=[[1]]), {"query": lambda _: {"route": 1}}, ValueError, "another name"),
    ],
)
def test_bad_input_says_what_to_write(data, options, error, message):
    with pytest.raises(error, match=message):
        tb.solve_each(slope_model(), data, **{"dim": "set", **options})


def test_dask_backed_data_are_not_touched_until_the_result_is_computed(coin):
    dask = pytest.importorskip("dask")

    def no_scheduler(*_, **__):
        raise AssertionError("something was computed")

    options = {"dim": "store", "query": lambda post: post["p"].median()}
    with dask.config.set(scheduler=no_scheduler):
        lazy = tb.solve_each(coin, STORES.chunk(store=2, visit=3), **options)
    assert all(lazy[name].chunks[0] == (2, 2, 1) for name in lazy)
    xr.testing.assert_allclose(lazy.compute(), tb.solve_each(coin, STORES, **options))
    np.testing.assert_allclose(lazy["query"], TRUTH.median())


def test_it_runs_on_the_current_cluster(coin):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # a free port, for its health checks
    )
    with cluster, distributed.Client(cluster) as client:
        [worker] = client.run(os.getpid).values()
        lazy = tb.solve_each(coin, STORES.chunk(store=2), "store", query=lambda _: os.getpid())
        result = lazy.compute()
    assert worker != os.getpid()
    assert (result["query"] == worker).all()
    np.testing.assert_allclose(result["p"].sel(summary="mean"), TRUTH.mean())


def test_a_query_may_have_a_figure_for_each_row():
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("b") * pm.Data("x", [1.0]))
        pm.Normal("y", mean, 1, observed=[0.0])
    data = rows(x=[[1, 2, 3], [1, 2, 3]], y=[[1, 2, NAN], [1, 2, 3]])
    result = tb.solve_each(model, data, "set", query=lambda post: post["mean"].mean())
    np.testing.assert_allclose(result["query"], [[5 / 6, 10 / 6, NAN], np.r_[1:4] * 14 / 15])


def test_a_bambi_model_takes_other_responses():
    bambi = pytest.importorskip("bambi")
    rng = np.random.default_rng(0)
    x, y = rng.normal(50, 8, 12), rng.normal(size=(3, 12))
    priors = dict.fromkeys(["Intercept", "x"], bambi.Prior("Flat"))
    model = bambi.Model("y ~ x", pd.DataFrame({"x": x, "y": y[0]}), priors=priors)
    means = tb.solve_each(model, rows(y=y), "set").sel(summary="mean")
    np.testing.assert_allclose([means["x"], means["Intercept"]], np.polyfit(x, y.T, 1))
    with pytest.raises(ValueError, match="To vary a covariate"):
        tb.solve_each(model, rows(x=y, y=y), "set")


@pytest.mark.parametrize("hold", [np.array, lambda values: pm.Data("shapes", values)])
def test_rows_that_have_priors_of_their_own_cannot_be_dropped(hold):
    with pm.Model(coords={"g": list("abc")}) as model:
        rate = pm.Gamma("rate", hold([1.0, 10, 100]), 1, dims="g")
        pm.Poisson("k", rate, observed=[0, 1, 1], dims="g")
    result = tb.solve_each(model, rows(k=[[1, 2, 4], [1, NAN, NAN], [1, 2, NAN]]), "set")
    means = result["rate"].sel(summary="mean")
    np.testing.assert_allclose(means, [[1, 6, 52], [NAN] * 3, [NAN] * 3])
    assert all("a prior for each row" in route for route in result["route"].values[1:])
    with pytest.raises(ValueError, match="do not fit"):
        tb.solve_each(model, rows(k=[[1]]), "set")


@pytest.mark.parametrize(
    ("terms", "x"),
    [
        (lambda y: (y[:-1], y[1:]), [1, 2]),
        (lambda y: (pt.arange(y.shape[0]), y), [0, 1, 2]),
        (lambda y: (pt.ones_like(y).cumsum(), y), [1, 2, 3]),
        (lambda y: (pt.arange(200.0)[: y.shape[0]], y), [0, 1, 2]),
        (lambda y: (y[::-1], y), [4, 2, 1]),
    ],
)
def test_a_gap_in_a_series_is_not_closed(terms, x):
    with pm.Model() as model:
        covariate, seen = terms(pm.Data("series", np.ones(4)))
        pm.Normal("y", pm.Normal("b") * covariate, 1, observed=seen)
    result = tb.solve_each(model, rows(series=[[1, 2, 4, NAN], [1, 2, NAN, 8]]), "set")
    expected = np.dot(x, [1, 2, 4][-len(x) :]) / (1 + np.dot(x, x))
    np.testing.assert_allclose(result["b"].sel(summary="mean"), [expected, NAN])
    assert "padding must come last" in result["route"].values[1]


def test_a_gap_in_a_regression_is_closed():
    with pm.Model() as model:
        x, group = pm.Data("x", np.ones((3, 2))), pm.Data("group", [0, 1, 0])
        b = pm.Normal("b", shape=5)
        mean = b[:2][group] + (x - x.mean(axis=0)) @ b[2:4] + b[4] * x[:, 0] ** 2
        pm.Normal("y", mean, 1, observed=np.zeros(3))
    x, y = np.random.default_rng(0).normal(size=(4, 2)), np.array([1, NAN, 2, 4])
    data = rows(y=[y], group=[[0, 0, 1, 1]]).assign(x=(("row", "column"), x))
    x, y = x[[0, 2, 3]], y[[0, 2, 3]]
    design = np.c_[np.eye(2)[[0, 1, 1]], x - x.mean(axis=0), x[:, 0] ** 2]
    expected = np.linalg.solve(np.eye(5) + design.T @ design, design.T @ y)
    means = tb.solve_each(model, data, "set")["b"].sel(summary="mean")
    np.testing.assert_allclose(means, [expected])


def test_labels_are_matched_whatever_their_dim_is_called():
    with pm.Model(coords={"g": list("abc")}) as model:
        pm.Poisson("k", pm.Gamma("rate", [1, 10, 100], 1, dims="g"), observed=[0] * 3, dims="g")
    data = rows(k=[[4, 2, 1]])
    result = tb.solve_each(model, data.assign_coords(row=list("cba")), "set")
    np.testing.assert_allclose(result["rate"].sel(summary="mean", g=list("abc")), [[1, 6, 52]])
    with pytest.raises(ValueError, match="c is in another place"):
        tb.solve_each(model, data.assign_coords(row=list("cbd")), "set")


@pytest.mark.filterwarnings("error")
def test_an_infinite_count_has_a_reason_and_no_warning(coin):
    assert "whole numbers" in tb.solve_each(coin, rows(sold=[[1, np.inf]]), "set")["route"].item()
