"""Choosing a route and a tolerance, and the progress bar."""

import numpy as np
import pymc as pm
import pytest

import tableball as tb
from tableball import progress
from tests.sampled_models import probit, probit_draws

BRIEF = {"draws": 20, "tune": 20, "chains": 1, "cores": 1, "progressbar": False, "quiet": True}


def one_rate():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=7)
    return model


@pytest.mark.parametrize("route", ["exact", "importance", "mcmc"])
def test_a_route_can_be_insisted_on(route):
    idata = tb.sample(model=one_rate(), route=route, random_seed=0, **BRIEF)
    assert idata.attrs["route"] == idata["posterior"].attrs["route"] == route


def test_draws_by_importance_sampling_are_right_and_never_repeat():
    idata = tb.sample(model=probit(), random_seed=0)
    b, truth = idata["posterior"]["b"].values, probit_draws((100_000,), np.random.default_rng(0))
    assert idata.attrs["route"] == "importance"
    assert len(np.unique(b[..., 0])) == 4000
    assert not idata["sample_stats"]["diverging"].any()
    np.testing.assert_allclose(b.mean(axis=(0, 1)), truth.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(b.std(axis=(0, 1)), truth.std(axis=0), rtol=0.05)


def test_a_route_that_is_insisted_on_and_fails_raises():
    with pytest.raises(tb.NoExactSolution, match="dimensions"):
        tb.sample(model=probit(), route="exact")
    with pm.Model() as coin:
        pm.Normal("y", pm.Bernoulli("heads", 0.5), observed=1)
    with pytest.raises(tb.NoExactSolution, match="continuous variable"):
        tb.sample(model=coin, route="importance")


def test_a_route_must_be_known_and_agree_with_the_other_options():
    with pytest.raises(ValueError, match="route must be one of"):
        tb.sample(model=one_rate(), route="nuts")
    with pytest.raises(ValueError, match="asks for MCMC"):
        tb.sample(model=one_rate(), route="importance", nuts_sampler="pymc")


@pytest.mark.parametrize("tolerance", [0, -0.01, 1, np.nan, np.inf, "0.01", True, [0.01]])
def test_a_bad_tolerance_is_refused_even_where_it_would_not_be_used(tolerance):
    error = ValueError if type(tolerance) in (int, float) else TypeError
    for call in (tb.solve, tb.plan, lambda model, **options: tb.power_path([1], model, **options)):
        with pytest.raises(error, match="tolerance"):
            call(one_rate(), tolerance=tolerance)


@pytest.mark.parametrize(
    ("patience", "options", "shown"),
    [
        (0, {}, True),
        (0, {"progressbar": False}, False),
        (0, {"quiet": True}, False),
        (np.inf, {}, False),
    ],
)
def test_long_work_shows_a_bar_unless_told_not_to(patience, options, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setenv("FORCE_COLOR", "1")  # Rich draws a passing bar only on a terminal
    monkeypatch.setenv("TERM", "xterm")
    tb.sample(model=probit(), **options)
    tb.solve(probit(), tolerance=0.02, progressbar=not options)
    output = capsys.readouterr()
    assert ("Importance sampling" in output.err) == ("Drawing" in output.err) == shown
    assert not output.out
