import logging
import pickle

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model.transform.optimization import freeze_model
from scipy import stats

import tableball as tb
from tests.oracles import assert_distribution

QUICK = {"draws": 300, "tune": 300, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


@pytest.fixture
def regression():
    rng = np.random.default_rng(0)
    with pm.Model(coords={"row": range(20), "term": ["a", "b"]}) as model:
        x = pm.Data("x", rng.normal(size=(20, 2)), dims=("row", "term"))
        mu = pm.Deterministic("mu", x @ pm.Normal("beta", dims="term"), dims="row")
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=rng.normal(size=20), dims="row")
    return model


def test_the_result_is_laid_out_like_pymcs(regression):
    ours, theirs = tb.sample(model=regression, **QUICK), pm.sample(model=regression, **QUICK)
    assert ours.attrs["route"] == ours["posterior"].attrs["route"] == "exact"
    for group in ("posterior", "observed_data", "constant_data"):
        assert set(ours[group].data_vars) == set(theirs[group].data_vars)
        for name, array in theirs[group].data_vars.items():
            assert (ours[group][name].dims, ours[group][name].dtype) == (array.dims, array.dtype)
            assert ours[group][name].coords.equals(array.coords)


def log_evidence_of(x, y):
    """The regression's: y is normal given sigma, which is integrated on a grid."""
    sigmas = np.linspace(0.1, 4, 80)
    covariances = x @ x.T + sigmas[:, None, None] ** 2 * np.eye(len(y))
    likelihoods = [stats.multivariate_normal.pdf(y, cov=cov) for cov in covariances]
    return np.log(np.trapezoid(stats.halfnorm.pdf(sigmas) * likelihoods, sigmas))


def test_the_result_works_with_arviz_and_pymc(regression, tmp_path):
    idata = tb.sample(model=regression, random_seed=0, idata_kwargs={"log_likelihood": True})
    assert list(az.summary(idata, var_names="beta").index) == ["beta[a]", "beta[b]"]
    x, y = idata["constant_data"]["x"].values, idata["observed_data"]["y"].values
    left_out = [log_evidence_of(np.delete(x, i, axis=0), np.delete(y, i)) for i in range(len(y))]
    exact_loo = log_evidence_of(x, y) - np.array(left_out)
    np.testing.assert_allclose(az.loo(idata, pointwise=True).elpd_i, exact_loo, rtol=0.03)
    pm.sample_posterior_predictive(idata, regression, extend_inferencedata=True, progressbar=False)
    idata.to_netcdf(tmp_path / "run.nc")
    again = az.from_netcdf(tmp_path / "run.nc")
    assert again["posterior_predictive"]["y"].shape == (4, 1000, 20)
    assert again["posterior"].equals(idata["posterior"])


def test_seeds_and_options(regression):
    first, second, third = (
        tb.sample(10, model=regression, random_seed=s)["posterior"] for s in (1, 1, 2)
    )
    assert first.equals(second)
    assert not first.equals(third)
    assert list(tb.sample(model=regression, var_names=["sigma"])["posterior"].data_vars) == [
        "sigma"
    ]
    with pytest.raises(ValueError, match="draws must be at least 1"):
        tb.sample(0, model=regression)


def test_nothing_outside_changes_and_no_compiler_runs(regression, monkeypatch):
    monkeypatch.setattr(pytensor.compile.maker.FunctionMaker, "__init__", pytest.fail)
    state, config = pickle.dumps(np.random.get_state()), str(pytensor.config)  # noqa: NPY002
    graph = pytensor.dprint(regression.basic_RVs, file="str")
    tb.sample(model=regression)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    assert (str(pytensor.config), pytensor.dprint(regression.basic_RVs, file="str")) == (
        config,
        graph,
    )


def test_a_posterior_is_a_snapshot(regression):
    posterior, expected = tb.solve(regression), tb.solve(regression).summary()
    pm.set_data({"x": np.ones((20, 2))}, model=regression)
    for copy in (posterior, cloudpickle.loads(cloudpickle.dumps(posterior))):
        assert np.allclose(copy.summary(), expected)
        assert copy.expect(regression["mu"][0]).value == pytest.approx(expected["mean"]["mu[0]"])


def test_a_long_chain_pickles():
    with pm.Model() as model:
        x = 0.0
        for t in range(300):
            x = pm.Normal(f"x{t}", x)
        pm.Normal("y", x, observed=301.0)
    copy = cloudpickle.loads(cloudpickle.dumps(tb.solve(model)))
    assert copy["x99"].mean() == pytest.approx(100)


def test_marginals_broadcast_as_scipy_does():
    with pm.Model() as model:
        pm.Gamma("x", [[1, 2, 3], [4, 5, 6]], 2)
    x, truth = tb.solve(model)["x"], stats.gamma([[1, 2, 3], [4, 5, 6]], scale=0.5)
    assert_distribution(x, truth, 1e-12)
    for query, argument in [
        ("cdf", [-1, np.inf, np.nan]),
        ("ppf", [0, 1, 2]),
        ("pdf", [[0.5], [1]]),
        ("interval", 0.9),
    ]:
        np.testing.assert_allclose(getattr(x, query)(argument), getattr(truth, query)(argument))
    np.testing.assert_allclose(x.entropy(), truth.entropy())
    np.testing.assert_allclose(x.between(40, 41), truth.sf(40) - truth.sf(41))
    with pytest.raises(TypeError, match="use pdf"):
        x.pmf(1)


def unsolvable():
    """Too many dimensions for quadrature, with a periodic term that rules out the next route."""
    x = pm.Normal("x", shape=5, initval=np.zeros(5))
    pm.Normal("y", x + 0.01 * pt.sin(x.sum()), observed=np.full(5, 3.0))


def test_mcmc_takes_over_and_says_why(caplog):
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        unsolvable()
        idata = tb.sample(**QUICK | {"draws": 20})
    assert idata.attrs["route"] == "mcmc"
    assert "periodic" in idata.attrs["route_details"]
    assert "No exact route" in caplog.text
    assert "number of samples is too small" in caplog.text


def test_mcmc_honours_the_power():
    with pm.Model() as model:
        unsolvable()
    weights = np.array([0, 0.5, 1, 2, 5])
    idata = tb.sample(model=model, power={"y": weights}, **QUICK)
    assert idata.attrs["route"] == "mcmc"
    error = idata["posterior"]["x"].mean(["chain", "draw"]) - 3 * weights / (1 + weights)
    assert (np.abs(error) < 5 * az.mcse(idata)["x"]).all()
    assert "y" in idata["observed_data"]
    assert not model.potentials


def test_mcmc_tempers_a_frozen_model_that_has_been_used():
    with pm.Model() as model:
        pm.Normal("y", pt.sinh(pt.arcsinh(pm.Normal("x", shape=5))), observed=np.full(5, 3.0))
    frozen = freeze_model(model)
    pm.sample(model=frozen, **QUICK)
    means = tb.sample(model=frozen, power=0.1, route="mcmc", **QUICK)["posterior"]["x"].mean()
    assert means == pytest.approx(0.3 / 1.1, abs=0.15)


def test_a_frozen_chain_is_reported():
    with pm.Model():
        unsolvable()
        pm.Bernoulli("copy", pm.Bernoulli("coin", 0.5))
        with pytest.warns(UserWarning, match=r"never moved: coin in chains \[0, 1\]"):
            tb.sample(**QUICK)


def test_impossible_data_are_not_sampled():
    with pm.Model():
        pm.Binomial("y", 3, pm.Beta("p", 1, 1), observed=4)
        with pytest.raises(tb.NoPosterior):
            tb.sample()


def test_slips_are_named(regression):
    with pytest.raises(TypeError, match="model=model"):
        tb.sample(regression)
    with pytest.warns(UserWarning, match="drawz"):
        tb.sample(model=regression, drawz=10, target_accept=0.9)
    with pm.Model():
        namesake = pm.Beta("sigma", 1, 1)
    with pytest.raises(tb.NoExactSolution, match="not a variable of the model"):
        tb.solve(regression).prob(namesake > 0.5)
