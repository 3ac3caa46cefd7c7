"""New data mean what the old did, row by row and label by label, or they are refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import tableball as tb

X = np.arange(1.0, 7)
Y = np.array([0.2, 0.1, 1.3, 1.1, 2.4, 2.9])
ARMS = {"arm": list("abc")}


def regression(feature, sigma=1.0):
    with pm.Model(coords={"row": range(6)}):
        x = pm.Data("x", X, dims="row")
        pm.Normal("y", pm.Normal("b") * feature(x), sigma, observed=Y, dims="row")
        return tb.solve()


def slope(feature):
    return feature @ Y / (1 + feature @ feature)


@pytest.mark.parametrize(
    "feature", [lambda x: x / x.max(), lambda x: x - x.min(), lambda x: x - x[0], pm.math.cumsum]
)
def test_figures_across_rows_are_not_computed_afresh(feature):
    post = regression(feature)
    for new in ([2.0, 5.0], X + 100):
        with pytest.raises(tb.NoExactSolution, match="across its rows"):
            post.predict({"x": new})


def test_constant_covariates_do_not_hide_centring():
    with pytest.raises(tb.NoExactSolution, match="across its rows"):
        regression(lambda x: x - x.mean(), np.ones(6)).predict({"x": X + 100})


def test_constant_covariates_belong_to_the_old_rows():
    post = regression(lambda x: x * X, np.ones(6))
    assert_allclose(post.predict({"x": X + 9})["y"].mean(), slope(X * X) * (X + 9) * X)
    with pytest.raises(tb.NoExactSolution, match="tied to its old rows"):
        post.predict({"x": X + 9}, {"row": range(6, 12)})


@pytest.mark.parametrize(
    ("mediator", "message"),
    [(lambda m, _: m - m.mean(), "across its rows"), (lambda _, held: held, "old observations")],
)
def test_mediators(mediator, message):
    with pm.Model():
        held = pm.Data("held", Y)
        m = pm.Normal("m", pm.Normal("b") * pm.Data("x", X), observed=held)
        pm.Normal("y", pm.Normal("c") * mediator(m, held), observed=Y)
        post = tb.solve()
    for new in ([20.0, 21.0], X + 10):
        with pytest.raises(tb.NoExactSolution, match=message):
            post.predict({"x": new})


def test_loo_refuses_a_value_that_feeds_another_likelihood():
    with pm.Model():
        m = pm.Normal("m", pm.Normal("a"), observed=X)
        pm.Normal("y", m, observed=Y)
        post = tb.solve()
    with pytest.raises(tb.NoExactSolution, match="m feeds y"):
        post.loo("m")
    assert_allclose(post.loo("y").elpd_i, stats.norm.logpdf(Y, X))


def test_group_indices():
    with pm.Model(coords={"row": range(6)}):
        effect = pm.Normal("effect", shape=3)[pm.Data("g", [0, 0, 1, 1, 2, 2], dims="row")]
        pm.Normal("y", effect + pm.Data("x", X, dims="row"), observed=Y, dims="row")
        post = tb.solve()
    assert_allclose(post.predict({"g": [2], "x": [1]})["y"].mean(), 1 + (Y - X)[4:].sum() / 3)
    for group in (3, -1):
        with pytest.raises(ValueError, match="unobserved copy"):
            post.predict({"g": [group], "x": [1]})
    with pytest.raises(ValueError, match="unseen category"):
        post.update({"g": [-1], "x": [1], "y": [0]})
    with pytest.raises(ValueError, match="Give g for the new rows"):
        post.predict({"x": X}, {"row": range(6, 12)})
    with pytest.raises(ValueError, match="with floats"):
        post.predict({"g": [0.5], "x": [1]})


def test_a_negative_exposure_is_named():
    with pm.Model():
        pm.Poisson("k", pm.Gamma("rate", 1, 1) * pm.Data("exposure", X), observed=X)
        post = tb.solve()
    with pytest.raises(tb.NoExactSolution, match="Check exposure"):
        post.predict({"exposure": [-1.0]})


def test_a_bambi_model_points_to_its_own_predict():
    bmb = pytest.importorskip("bambi")
    priors = {"sigma": 1.0}
    post = tb.solve(bmb.Model("y ~ x", pd.DataFrame({"x": X, "y": Y}), priors=priors))
    with pytest.raises(ValueError, match=r"model\.predict"):
        post.predict({"x": [1.0]})


def test_update_aligns_columns():
    with pm.Model(coords={"day": [0, 1], **ARMS}):
        rate = pm.Beta("r", 1, 1, dims="arm")
        pm.Bernoulli("s", rate, observed=[[1, 0, 0], [1, 1, 0]], dims=("day", "arm"))
        post = tb.solve()
    frame = pd.DataFrame({"c": [0], "a": [1], "b": [1]})
    array = xr.DataArray(frame, dims=("day", "arm"))
    unrelated = pd.DataFrame({"u": [1], "v": [1], "w": [0]})
    for new in (frame, frame.iloc[0], array, array.T, unrelated):
        assert_allclose(post.update({"s": new})["r"].mean(), [0.8, 0.6, 0.2])
    with pytest.raises(ValueError, match="labels of 'arm'"):
        post.update({"s": frame.T})


def test_rows_are_aligned_together_or_not_at_all():
    with pm.Model(coords=ARMS):
        n = pm.Data("n", [8, 8, 8], dims="arm")
        pm.Binomial("s", n, pm.Beta("r", 1, 1, dims="arm"), observed=[0, 1, 2], dims="arm")
        post = tb.solve()
    n = pd.Series({"c": 30, "a": 10, "b": 20})
    assert_allclose(post.predict({"n": n})["s"].mean(), [1, 4, 9], rtol=1e-5)
    for coords in (ARMS, {"arm": list("bca")}):
        later = post.update({"n": n, "s": n // 10}, coords)
        assert_allclose(later["r"].mean(), [2 / 20, 4 / 30, 6 / 40])
    with pytest.raises(ValueError, match="no such labels"):
        post.update({"n": n, "s": [3, 1, 2]}, ARMS)


def test_loo_groups_follow_their_dim_and_labels():
    y = np.arange(9.0).reshape(3, 3) / 4
    with pm.Model(coords={"day": range(3), **ARMS}):
        pm.Normal("y", pm.Normal("a"), observed=y, dims=("day", "arm"))
        post = tb.solve()

    def evidence(values):
        return stats.multivariate_normal(cov=np.eye(values.size) + 1).logpdf(values.ravel())

    groups = xr.DataArray(list("zxy"), {"arm": list("cab")})
    truth = [evidence(y) - evidence(np.delete(y, arm, 1)) for arm in range(3)]
    assert_allclose(post.loo(groups=groups).elpd_i, truth)


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_covariate_of_each_group_is_not_centred_afresh(is_centred):
    group, old = np.arange(6) // 2, np.array([1.0, 2, 6])
    with pm.Model():
        size = pm.Data("size", old)
        feature = size - size.mean() if is_centred else size - old.mean()
        pm.Normal("y", pm.Normal("b") * feature[pm.Data("group", group)], observed=Y)
        post = tb.solve()
    if is_centred:
        with pytest.raises(tb.NoExactSolution, match="across the rows of size"):
            post.predict({"size": old + 10})
    else:
        centred = (old - old.mean())[group]
        assert_allclose(
            post.predict({"size": old + 10})["y"].mean(), slope(centred) * (centred + 10)
        )
