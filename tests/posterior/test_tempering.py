from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions import transforms
from scipy import integrate, special, stats

import tableball as tb
from tableball.planning.planner import Planner
from tests.oracles import BruteForce, assert_distribution, positive, rule

Y = np.array([0.5, 2.0, -1.0, 1.5])


@pytest.fixture
def coin():
    with pm.Model() as model:
        p = pm.Beta("p", 2, 2)
        pm.Bernoulli("tosses", p, observed=[1, 1, 0, 1])
        pm.Geometric("wait", p, observed=3)
    return model


@pytest.mark.parametrize(
    ("power", "a", "b"),
    [
        (0, 2, 2),
        (0.5, 4, 3.5),
        (3, 14, 11),
        ({"wait": 0}, 5, 3),
        ({"tosses": [0, 0.5, 2, 1], "wait": 2}, 5.5, 8),
    ],
)
def test_powers(coin, power, a, b):
    posterior = tb.solve(coin, power=power)
    assert_distribution(posterior["p"], stats.beta(a, b), 1e-12)
    assert posterior.log_evidence == pytest.approx(special.betaln(a, b) - special.betaln(2, 2))


def test_tempering_comes_before_elimination():
    def build(likelihood):
        with pm.Model() as model:
            likelihood(pm.Normal("mu"), pm.Gamma("sigma", 5, 4))
        return model

    tempered = build(
        lambda mu, sigma: pm.Potential("y", 0.3 * pm.logp(pm.Normal.dist(mu, sigma), Y))
    )
    plain = build(lambda mu, sigma: pm.Normal("y", mu, sigma, observed=Y))
    BruteForce(tempered, mu=rule(-7, 7), sigma=positive(-4, 3, 8)).assert_matches(
        tb.solve(plain, power=0.3)
    )


def test_a_zero_in_a_likelihood_lasts_until_power_zero():
    with pm.Model() as model:
        pm.Bernoulli("y", pt.constant([0.0, 0.5])[pm.Bernoulli("z", 0.5)], observed=1)
        pm.Binomial("impossible", 3, pm.Beta("p", 1, 1), observed=[1, 7])
    assert tb.solve(model, power={"y": 1e-9, "impossible": [1, 0]})["z"].mean() == 1
    assert tb.solve(model, power=0)["z"].mean() == 0.5


@pytest.mark.parametrize(
    "constraint",
    [
        lambda x: pt.switch(x > 0, -x, -np.inf),
        lambda x: pt.log(x > 0) - x,
        lambda x: pt.log((x > 0) * pt.exp(-x)),
    ],
)
def test_a_constraint_stays_at_every_power(constraint):
    with pm.Model() as model:
        pm.Potential("positive", constraint(pm.Normal("x")))
    assert_distribution(tb.solve(model, power=0)["x"], stats.halfnorm())
    assert_distribution(tb.solve(model, power=2)["x"], stats.truncnorm(2, np.inf, -2))


def test_power_zero_under_a_flat_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), observed=Y)
    with pytest.raises(tb.NoPosterior, match="mu"):
        tb.solve(model, power=0)
    with pytest.raises(tb.NoPosterior, match="at power 0"):
        tb.power_path([0, 1], model)
    path = tb.power_path([1, 4], model)
    np.testing.assert_allclose(path["sd"]["mu"], [0.5, 0.25])
    assert path["log_normaliser"].isnull().all()
    assert path["kl_divergence"]["mu"].isnull().all()


@pytest.mark.parametrize(
    ("power", "cause"),
    [
        (-1, "at least 0"),
        (np.nan, "finite"),
        ({"p": 1}, "'p'"),
        ({"tosses": [1, 2]}, "shape"),
        ([1, 2], "mapping"),
    ],
)
def test_bad_powers(coin, power, cause):
    with pytest.raises(ValueError, match=cause):
        tb.solve(coin, power=power)


def divergence(q, p, low, high):
    return integrate.quad(lambda x: special.rel_entr(q(x), p(x)), low, high, limit=200)[0]


def test_power_path(coin, tmp_path):
    t = np.array([0, 0.5, 1, 20])
    path, truth = tb.power_path(t, coin), stats.beta(2 + 4 * t, 2 + 3 * t)
    np.testing.assert_allclose(path["mean"]["p"], truth.mean())
    np.testing.assert_allclose(path["entropy"]["p"], truth.entropy())
    np.testing.assert_allclose(path["density"]["p"].T, truth.pdf(path["grid"]["p"].T))
    np.testing.assert_allclose(
        path["log_normaliser"], special.betaln(*truth.args) - special.betaln(2, 2), atol=1e-12
    )
    expected = [
        divergence(stats.beta(a, b).pdf, stats.beta(2, 2).pdf, 0, 1)
        for a, b in zip(*truth.args, strict=True)
    ]
    np.testing.assert_allclose(path["kl_divergence"]["p"], expected, atol=1e-6)
    path.to_netcdf(tmp_path / "path.nc")
    assert xr.load_datatree(tmp_path / "path.nc").identical(path)


def test_data_path_plans_once(monkeypatch):
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        mu = pm.Normal("mu", 0, 2, dims="side")
        pm.Normal("y", mu[[0, 1, 0, 1]], pm.HalfNormal("sigma"), observed=Y)
    searches, greedy = [], Planner._greedy
    monkeypatch.setattr(
        Planner,
        "_greedy",
        lambda self, *args: searches.append(len(self._continuous)) or greedy(self, *args),
    )
    path = tb.data_path([2, 3, 4], model)
    assert searches.count(2) == 1
    for rows in (2, 4):
        alone = tb.solve(model, power={"y": np.arange(4) < rows})
        assert path["log_normaliser"].sel(rows=rows) == pytest.approx(alone.log_evidence)
        mean, sd, entropy = alone["mu"].mean()[1], alone["mu"].std()[1], alone["mu"].entropy()[1]
        expected = -entropy + np.log(2 * np.sqrt(2 * np.pi)) + (mean**2 + sd**2) / 8
        assert path["kl_divergence"]["mu"].sel(rows=rows, side="right") == pytest.approx(
            expected, abs=1e-6
        )
    with pytest.raises(ValueError, match="up to 4"):
        tb.data_path([5], model)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("kind", ["cells", "vector", "whole rows"])
def test_data_path_counts_rows_that_have_gaps(kind):
    data = np.array([[1, np.nan, 2], [3, 4, 5], [np.nan] * 3, [2, 0, 7]])
    data = {"cells": data, "vector": data[:, 1], "whole rows": data[1:]}[kind]
    with pm.Model() as model:
        mu = pm.Normal("mu")
        if kind == "whole rows":
            pm.MvNormal("y", mu * np.ones(3), np.eye(3), observed=data)
        else:
            pm.Normal("y", mu, observed=data)
    rows = range(len(data) + 1)
    expected = [np.nansum(data[:n]) / (1 + np.isfinite(data[:n]).sum()) for n in rows]
    path = tb.data_path(rows, model, var_names="mu")
    np.testing.assert_allclose(path["mean"]["mu"], expected, atol=1e-12)
    with pytest.raises(ValueError, match=f"up to {len(data)},"):
        tb.data_path([len(data) + 1], model)


def test_mixture_path_keeps_shares_and_elements_apart():
    with pm.Model() as model:
        pm.Binomial("y", 9, pm.Beta("p", 2, 2, shape=2), observed=[1, 6])
    prior = stats.beta(2, 2).pdf
    path = tb.mixture_path([0.8, 0, 0.1], model)
    for (i, t), (j, y) in product(enumerate([0.8, 0, 0.1]), enumerate([1, 6])):
        after = stats.beta(2 + y, 11 - y).pdf
        expected = divergence(lambda x, t=t, q=after: (1 - t) * prior(x) + t * q(x), prior, 0, 1)
        assert path["kl_divergence"]["p"][i, j] == pytest.approx(expected, abs=1e-6)


def test_divergence_far_out_in_the_priors_tail():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=200.0)
    assert tb.power_path(1, model)["kl_divergence"]["x"] == pytest.approx(
        (0.5 + 100**2 - 1 + np.log(2)) / 2
    )


def test_mixture_path_with_a_narrow_posterior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), 0.01, observed=1.0)
    prior, posterior = stats.norm(), stats.norm(1e4 / 10_001, 10_001**-0.5)
    path = tb.mixture_path([0, 0.3, 1], model).sel(share=0.3)
    x, log_weights = rule(-10, 0.9, 1.1, 10)
    density, weights = 0.7 * prior.pdf(x) + 0.3 * posterior.pdf(x), np.exp(log_weights)
    assert path["entropy"]["x"] == pytest.approx(weights @ special.entr(density), abs=1e-6)
    assert path["kl_divergence"]["x"] == pytest.approx(
        weights @ special.rel_entr(density, prior.pdf(x)), abs=1e-6
    )
    assert path["sd"]["x"] ** 2 + path["mean"]["x"] ** 2 == pytest.approx(
        weights @ (density * x**2)
    )


def test_paths_of_a_count():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 5), 0.5, observed=4)
    k = np.arange(60)
    prior, posterior = stats.poisson.pmf(k, 5), stats.poisson.pmf(k - 4, 2.5)
    assert tb.power_path([0, 1], model)["kl_divergence"]["n"][1] == pytest.approx(
        stats.entropy(posterior, prior)
    )
    assert tb.mixture_path(0.5, model)["entropy"]["n"] == pytest.approx(
        stats.entropy(prior + posterior)
    )


def tosses(p, data=(1, 1, 1, 0)):
    with pm.Model() as model:
        pm.Bernoulli("y", p(), observed=data)
    return model


def test_compare():
    models = {"fair": tosses(lambda: 0.5), "any": tb.solve(tosses(lambda: pm.Beta("p", 1, 1)))}
    table = tb.compare(models, prior={"any": 3, "fair": 1})
    assert list(table.index) == ["any", "fair"]
    np.testing.assert_allclose(table["bayes_factor"], [16 / 20, 1])
    np.testing.assert_allclose(table["posterior"], np.array([3 / 20, 1 / 16]) / (3 / 20 + 1 / 16))


def test_compare_renormalises_a_restricted_prior():
    restricted = tosses(
        lambda: pm.Beta("p", 1, 1, default_transform=transforms.Interval(0.5, 1), initval=0.7)
    )
    table = tb.compare({"restricted": restricted, "plain": tosses(lambda: pm.Uniform("p", 0.5, 1))})
    np.testing.assert_allclose(table["posterior"], 0.5)


def test_compare_refuses():
    fair = tosses(lambda: 0.5)
    with pytest.raises(ValueError, match="flat has an improper prior on x"):
        tb.compare({"fair": fair, "flat": tosses(lambda: pt.sigmoid(pm.Flat("x")))})
    with pytest.raises(ValueError, match="different data"):
        tb.compare({"fair": fair, "other": tosses(lambda: 0.5, [1, 0])})
    with pytest.raises(ValueError, match="each of"):
        tb.compare({"fair": fair, "again": fair}, prior={"fair": 1})


def test_a_summary_gives_labelled_states_a_probability_and_no_mean():
    with pm.Model(coords={"door": ["red", "blue"]}) as model:
        z = pm.Categorical("z", pm.Data("p", [0.5, 0.5], dims="door"))
        pm.Bernoulli("y", pt.constant([0.2, 0.6])[z], observed=1)
        pm.Normal("x", 3)
    table = tb.solve(model).summary()
    assert table["probability"].dropna().to_dict() == pytest.approx(
        {"z = red": 0.25, "z = blue": 0.75}
    )
    assert table[["mean", "sd"]].dropna(how="all").T.to_dict("list") == {"x": [3, 1]}
    assert list(tb.solve(model).summary("z")) == ["probability"]


def test_a_notebook_shows_names_as_text():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("<b>p", 1, 1), observed=1)
    posterior = tb.solve(model)
    for html in (posterior._repr_html_(), posterior["<b>p"]._repr_html_()):
        assert "&lt;b&gt;p" in html
        assert "<b>p" not in html
        assert "0.6667" in html


def test_a_paths_grid_holds_two_narrow_modes():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 10) ** 2, 0.1, observed=100.0)
    path = tb.power_path(1, model)
    assert np.trapezoid(path["density"]["x"][0], path["grid"]["x"][0]) == pytest.approx(1, abs=0.01)
