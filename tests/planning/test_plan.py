import dataclasses

import numpy as np
import pymc as pm
import pytest

import tableball as tb
from tableball.integrate.measure import Measure
from tableball.planning.planner import Planner

Y = np.array([1.2, -0.3, 0.8, 2.1])


@pytest.fixture
def hierarchy():
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", 2)
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), tau, shape=2)
        pm.Normal("y", theta[[0, 1, 0, 1]], 1, observed=Y)
        pm.Binomial("k", 10, pm.Beta("p", 1, 1), observed=3)
        pm.Normal("new", theta[0], 1)
    return model


def test_a_plan_prints_every_role_and_evaluates_no_density(hierarchy, monkeypatch):
    monkeypatch.setattr(Measure, "map", pytest.fail)
    plan = tb.plan(hierarchy)
    words = " ".join(str(plan).split())
    assert "tau (1) integrated, since tau, mu, theta have no closed form together" in words
    assert "theta (2) eliminated: linear-Gaussian" in words
    assert "p (1) eliminated: conjugate" in words
    assert "new (1) drawn from its parents" in words
    assert plan.refusal is None


def test_a_plan_cannot_be_changed_and_no_query_changes_it(hierarchy):
    posterior = tb.solve(hierarchy)
    plan = posterior.plan
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.parts = ()
    with pytest.raises(TypeError):
        plan.parts[0].roles.eliminated[None] = None
    posterior.summary(), posterior.sample(10)
    assert str(posterior.plan) == str(tb.plan(hierarchy))


def test_the_forecast_is_near_the_work_done(hierarchy, monkeypatch):
    points, by_state = [], Measure.by_state
    monkeypatch.setattr(
        Measure, "by_state", lambda self, u: points.append(u.shape[1]) or by_state(self, u)
    )
    tb.solve(hierarchy)
    assert 1 / 3 < sum(points) / tb.plan(hierarchy).parts[0].roles.points < 3


def test_an_update_keeps_the_roles_without_a_search(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 5), pm.HalfNormal("sigma"), observed=Y)
    first, candidates = tb.solve(model), Planner._candidates

    def only_for_constants(self, states):
        assert not self._continuous
        return candidates(self, states)

    monkeypatch.setattr(Planner, "_candidates", only_for_constants)
    second = first.update({"y": Y + 1})
    assert second.plan.parts[0].roles.eliminated is first.plan.parts[0].roles.eliminated


def too_many_dimensions():
    x = np.random.default_rng(0).normal(size=(20, 9))
    pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=9), observed=np.ones(20))


def too_many_states():
    included = pm.Bernoulli("z", 0.5, shape=40)
    pm.Normal("y", (included * pm.Normal("b", shape=40)).sum(), observed=1.0)


def too_large_a_table():
    z = pm.DiscreteUniform("z", 0, 99, shape=6)
    pm.Normal("y", pm.math.sin(z.prod()), observed=0.0)


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (too_many_dimensions, "no route"),
        (too_many_states, "over budget"),
        (too_large_a_table, "over budget"),
    ],
)
def test_a_plan_foresees_the_refusal_and_its_kind(build, kind):
    with pm.Model():
        build()
        plan = tb.plan()
        with pytest.raises(tb.NoExactSolution) as raised:
            tb.solve()
    assert plan.refusal.kind == raised.value.kind == kind
    assert plan.refusal.reason in str(raised.value)
    assert f"{kind}, since" in str(plan)
    assert plan.operations == np.inf
