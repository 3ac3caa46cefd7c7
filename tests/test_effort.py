"""The meter of work, and how `sample` uses it to give way to MCMC."""

from math import inf

import numpy as np
import pymc as pm
import pytest
from pymc.exceptions import SamplingError

import tableball as tb
from tableball import effort
from tableball.errors import attempt
from tableball.planning import mcmc_cost
from tableball.planning.part_plan import PartPlan


def ring():
    """Two variables on a thin ring, which quadrature takes seconds to follow."""
    with pm.Model() as model:
        u, v = pm.Normal("u", 0.3), pm.Normal("v")
        pm.Normal("y", u**2 + v**2, 0.01, observed=3.0)
    return model


def regression(rows=50):
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=x + noise > 0)
    return model


@pytest.fixture
def mcmc_calls(monkeypatch):
    """Stand in for MCMC with the prior, and list the calls."""
    calls = []

    def prior(model, powers, **options):
        calls.append(options)
        idata = pm.to_inference_data(prior={}, model=model)
        idata["posterior"] = tb.sample(2, model=regression(), route="exact")["posterior"]
        return idata

    monkeypatch.setattr("tableball.inference.sample_by_mcmc", prior)
    return calls


def spent_on(model, **options):
    with effort.limited_to(inf) as meter:
        tb.sample(model=model, random_seed=1, **options)
    return meter.spent


def test_a_limit_passes_through_the_fallbacks_and_an_outer_limit_still_holds():
    with pytest.raises(effort.OutOfEffort), effort.limited_to(1e6), effort.limited_to(inf):
        attempt(effort.spend, 2e6)
    effort.spend(2e6)  # no limit is left behind


def test_the_count_grows_with_the_rows_and_does_not_depend_on_the_threads():
    model = regression(20_000)
    assert spent_on(model, cores=1) == spent_on(model, cores=2) > 3 * spent_on(regression())


def test_a_doubtful_route_is_given_up_within_the_margin(mcmc_calls):
    with effort.limited_to(inf) as meter:
        idata = tb.sample(model=ring())
    assert (idata.attrs["route"], len(mcmc_calls)) == ("mcmc", 1)
    assert 'route="exact"' in idata.attrs["route_details"]
    assert meter.spent < 2.5 * mcmc_cost.MARGIN_OPERATIONS


def test_a_route_that_is_forecast_to_lose_is_not_started(mcmc_calls):
    x = np.random.default_rng(0).normal(size=(400, 140))
    with pm.Model() as model:
        scales = pm.HalfCauchy("scales", 1, shape=140)
        pm.Normal("y", x @ pm.Normal("b", 0, scales), 1, observed=x[:, 0])
    assert spent_on(model) < mcmc_cost.MARGIN_OPERATIONS / 5
    assert len(mcmc_calls) == 1


@pytest.fixture
def no_margin(monkeypatch):
    monkeypatch.setattr("tableball.independent_draws.limit_on_success", lambda _: 0)


@pytest.mark.usefixtures("no_margin")
@pytest.mark.parametrize("route", ["exact", "importance"])
def test_a_route_that_is_insisted_on_has_no_limit(route):
    assert tb.sample(model=regression(), route=route).attrs["route"] == route


@pytest.mark.usefixtures("no_margin")
def test_the_slow_route_is_taken_after_all_if_mcmc_cannot_start(monkeypatch):
    calls = []

    def cannot_start(*args, **options):
        calls.append(options)
        raise SamplingError("Initial evaluation of model at starting point failed!")

    monkeypatch.setattr("tableball.inference.sample_by_mcmc", cannot_start)
    assert tb.sample(model=regression()).attrs["route"] == "exact"
    assert len(calls) == 1


def test_a_dear_deterministic_is_no_reason_for_mcmc(monkeypatch):
    monkeypatch.setattr("tableball.independent_draws.limit_on_success", lambda _: 1e6)
    with pm.Model():
        pm.Deterministic("curve", pm.Beta("p", 2, 3) ** np.arange(2000))
        assert tb.sample().attrs["route"] == "exact"


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        (lambda a, scale, x: a + scale * pm.Normal("z", shape=len(x)), True),
        (lambda a, scale, x: a * pm.math.sin(scale * x), False),
        (lambda a, scale, x: a * pm.math.maximum(x - scale, 0), False),
        (lambda a, scale, x: scale * a**2 * x, False),
    ],
    ids=["hierarchy", "cycle", "knot", "square"],
)
def test_which_models_have_one_mode_given_their_scales(mean, expected):
    x = np.linspace(0, 3, 12)
    with pm.Model():
        pm.Normal("y", mean(pm.Normal("a"), pm.HalfNormal("scale"), x), 1, observed=x)
        assert PartPlan.of(tb.plan().model_factors).has_one_mode_given_scales is expected


def grouped_logistic(groups):
    rng = np.random.default_rng(1)
    group, x = np.repeat(np.arange(groups), 8), rng.normal(size=(8 * groups, 3))
    y = x.sum(axis=1) / 2 + rng.normal(0, 0.7, groups)[group] + rng.logistic(size=len(x)) > 0
    with pm.Model() as model:
        effects = pm.HalfNormal("spread") * pm.Normal("z", shape=groups)
        logits = pm.Normal("a") + x @ pm.Normal("b", shape=3) + effects[group]
        pm.Bernoulli("y", logit_p=logits, observed=y)
    return model


def test_a_slight_skew_is_fitted_before_it_can_waste_proposals(monkeypatch):
    with pm.Model() as model:
        rate = pm.HalfNormal("rate", 10, shape=2)
        pm.Poisson("y", rate + rate[::-1] / 100, observed=[15, 15])

    def spent():
        return spent_on(model, draws=100_000, route="importance")

    fitted = spent()
    monkeypatch.setattr("tableball.integrate.importance.sampler.FIT_OPERATIONS", inf)
    assert fitted < 0.75 * spent()


@pytest.mark.parametrize(("draws_are_dearer", "route"), [(False, "importance"), (True, "mcmc")])
def test_after_a_solve_only_the_cost_of_the_draws_decides(
    draws_are_dearer, route, monkeypatch, mcmc_calls
):
    model = grouped_logistic(20)
    solving = spent_on(model, draws=1, chains=1)
    drawing = spent_on(model, draws=20_000) - solving
    # The limit is enough for the solve, but not for the draws as well.
    rival = drawing / 10 if draws_are_dearer else 2 * drawing
    monkeypatch.setattr("tableball.independent_draws.mcmc_operations", lambda *_: rival)
    monkeypatch.setattr("tableball.independent_draws.limit_on_success", lambda _: drawing / 2)
    monkeypatch.setattr("tableball.planning.routes.is_affordable", lambda *_: True)
    with effort.limited_to(inf) as meter:
        assert tb.sample(20_000, model=model, random_seed=1).attrs["route"] == route
    assert (meter.spent < drawing / 3) == draws_are_dearer  # those were never started


def test_a_long_field_is_tried_in_case_its_data_make_it_nearly_normal():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(3 + rng.normal(0, 0.1, 150).cumsum()))
    with pm.Model():
        start, step = pm.Normal.dist(3, 2), pm.HalfNormal("step", 0.3)
        walk = pm.GaussianRandomWalk("walk", sigma=step, init_dist=start, shape=150)
        pm.Poisson("y", pm.math.exp(walk), observed=counts)
        assert tb.sample(random_seed=1).attrs["route"] == "importance"
