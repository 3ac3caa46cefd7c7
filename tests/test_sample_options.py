"""Each option of `pm.sample` means the same to `tb.sample`."""

import logging
import tracemalloc

import arviz as az
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from numpy.testing import assert_allclose
from pymc.step_methods.arraystep import ArrayStep
from scipy import stats

import tableball as tb
from tableball.errors import DivergesFarOut
from tableball.solving import drawing

Y = np.array([1.0, 2.0, 0.5])
# Interpreted graphs sample these small models in less time than a compiler would take.
PLAIN = {"mode": "FAST_COMPILE"}
QUICK = {"draws": 400, "tune": 200, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
BRIEF = QUICK | {"draws": 20, "tune": 20, "compile_kwargs": PLAIN}


@pytest.fixture
def model():
    with pm.Model(coords={"row": list("abc")}) as model:
        mu = pm.Normal("mu", pm.Data("centre", 0.0))
        pm.Deterministic("gaps", Y - mu)
        pm.Normal("y", mu, observed=pm.Data("seen", Y, dims="row"), dims="row")
    return model


class Stuck(pm.Metropolis):
    def astep(self, q0):
        return q0, super().astep(q0)[1]


def test_a_broken_step_is_used_and_so_is_caught(model):
    with model, pytest.warns(UserWarning, match="never moved"):
        idata = tb.sample(step=Stuck(compile_kwargs=PLAIN), **BRIEF)
    assert idata.attrs["route_details"].startswith("step was given")
    assert (idata["posterior"]["mu"] == 0).all()


def test_what_only_chains_have_comes_from_chains(model):
    seen = []
    tb.sample(model=model, callback=lambda trace, draw: seen.append(draw), **BRIEF)
    assert len(seen) == 80
    assert "warmup_posterior" in tb.sample(model=model, discard_tuned_samples=False, **BRIEF)
    assert "tree_depth" in tb.sample(model=model, nuts_sampler="pymc", **BRIEF)["sample_stats"]
    assert tb.sample(model=model, target_accept=0.99, step=None, **BRIEF).attrs["route"] == "exact"


@pytest.mark.parametrize("method", [pm.Metropolis, pm.Slice, pm.NUTS, pm.DEMetropolisZ])
def test_a_step_follows_the_power(method):
    with pm.Model():
        rate = pm.Gamma("rate", 2, 1, initval=1.0)
        pm.Poisson("y", rate, observed=40)
        idata = tb.sample(step=[method([rate], compile_kwargs=PLAIN)], power=0.1, **QUICK)
    error = idata["posterior"]["rate"].mean() - (2 + 4) / (1 + 0.1)
    assert abs(error) < 4 * az.mcse(idata)["rate"] < 2


def test_a_compound_step_follows_the_power_and_keeps_its_settings():
    with pm.Model():
        pm.Normal("y", [pm.Normal("a"), pm.Normal("b")], observed=[30.0, -30.0])
        step = pm.Metropolis(scaling=2.0, tune_interval=10**6, compile_kwargs=PLAIN)
        idata = tb.sample(step=step, power=0.05, **QUICK)
    assert idata["posterior"]["b"].mean() == pytest.approx(-1.5 / 1.05, abs=0.3)
    assert (idata["sample_stats"]["scaling"] == 2).all()


def test_mcmc_tempers_a_model_with_named_dims():
    with pm.Model(coords={"row": [1, 2]}):
        seen = pmd.Data("seen", np.array([30.0, -30.0]), dims="row")
        pmd.Normal("y", pmd.Normal("x", dims="row"), observed=seen, dims="row")
        idata = tb.sample(nuts_sampler="pymc", power=0.05, compile_kwargs=PLAIN, **QUICK)
    assert_allclose(idata["posterior"]["x"].mean(["chain", "draw"]), [10 / 7, -10 / 7], atol=0.2)


def test_a_step_that_may_not_see_the_power_is_refused(model):
    class Gibbs(ArrayStep):
        def __init__(self, variables):
            super().__init__(variables, [])

        def astep(self, q):
            return q, []

    with model, pytest.raises(ValueError, match="power cannot be applied"):
        tb.sample(step=Gibbs(model.value_vars), power=0.5)


@pytest.mark.parametrize("sampler", [None, "pymc"])
def test_the_groups_are_the_same_on_both_routes(model, sampler):
    extras = {"log_likelihood": True, "dims": {"gaps": ["row"]}, "coords": {"row": [7, 8, 9]}}
    options = {"power": 0.5, "var_names": ["gaps"], "idata_kwargs": extras}
    idata = tb.sample(model=model, nuts_sampler=sampler, **options, **BRIEF)
    gaps = idata["posterior"]["gaps"]
    assert list(idata["posterior"].data_vars) == ["gaps"]
    assert list(idata["constant_data"].data_vars) == ["centre"]
    assert_allclose(idata["log_likelihood"]["y"], stats.norm.logpdf(gaps))
    assert_allclose(idata["observed_data"]["y"], Y)
    for array in (gaps, idata["log_likelihood"]["y"], idata["observed_data"]["y"]):
        assert (array.dims[-1], array["row"].values.tolist()) == ("row", [7, 8, 9])


def test_a_single_observation_has_no_dims_and_no_draw_diverges():
    with pm.Model():
        pm.Poisson("y", pm.Exponential("rate", 1), observed=3)
        idata = tb.sample(5)
    assert idata["observed_data"]["y"].dims == ()
    assert idata["sample_stats"]["diverging"].values.tolist() == [[False] * 5] * 4


@pytest.mark.parametrize("sampler", [None, "pymc"])
def test_quiet(model, caplog, capfd, sampler):
    with caplog.at_level(logging.INFO, "pymc"):
        tb.sample(model=model, nuts_sampler=sampler, **BRIEF)
    assert caplog.text + "".join(capfd.readouterr()) == ""


def test_memory_is_little_more_than_the_result(monkeypatch):
    monkeypatch.setattr(drawing, "CELLS_AT_ONCE", 50_000)
    x = np.linspace(0, 1, 5000)
    with pm.Model() as model:
        slope = pm.Normal("slope")
        pm.Normal("effects", slope, shape=1000)
        pm.Deterministic("line", slope * x)
        pm.Deterministic("top", pm.math.sin(slope * x).max())
    posterior = tb.solve(model)
    tracemalloc.start()
    draws = posterior.sample(1000, 1, 0, var_names=["slope", "top"])["posterior"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6  # the effects alone would take 8 MB
    assert_allclose(draws["top"][0], np.sin(np.outer(draws["slope"], x)).max(axis=1), atol=1e-12)
    assert draws["slope"].equals(posterior.sample(1000, 1, 0, var_names="slope").posterior["slope"])
    assert stats.kstest(draws["slope"][0], stats.norm.cdf).pvalue > 1e-4


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail


def test_a_divergent_corner_is_warned_of_and_sampled(model, monkeypatch):
    monkeypatch.setattr("tableball.independent_draws.read", raising(DivergesFarOut("bound nu")))
    with pytest.warns(UserWarning, match="bound nu") as caught:
        assert tb.sample(model=model, **BRIEF).attrs["route"] == "mcmc"
    assert [w.filename for w in caught if "bound nu" in str(w.message)] == [__file__]
    with pytest.raises(DivergesFarOut):
        tb.sample(model=model, route="exact", **BRIEF)


@pytest.mark.parametrize("error", [tb.NoExactSolution("too odd"), IndexError("too odd")])
def test_a_failure_while_drawing_falls_back(model, monkeypatch, error):
    monkeypatch.setattr(drawing, "evaluate", raising(error))
    idata = tb.sample(model=model, **BRIEF)
    assert idata.attrs["route"] == "mcmc"
    assert "too odd" in idata.attrs["route_details"]


def test_a_deterministic_that_cannot_be_read_matters_only_if_it_is_kept():
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("odd", pm.math.abs(pm.math.exp(1j * x) + 1))
        idata = tb.sample(**BRIEF)
        assert tb.sample(var_names="x", **BRIEF).attrs["route"] == "exact"
    draws = idata["posterior"]
    assert_allclose(draws["odd"], np.abs(np.exp(1j * draws["x"]) + 1))
