"""`compare` must be told what a Potential is, and then gives the right evidence."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import tableball as tb


def lifetime(cut=False):
    """One unit failed at time 2, and the mean life is 1 / rate."""
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1)
        pm.Exponential("failed", rate, observed=2.0)
        if cut:
            pm.Potential("cut", pt.switch(rate < 1, 0, -np.inf))
    return model


def evidence(model, **options):
    return tb.compare({"a": model, "b": model}, **options).loc["a", "log_evidence"]


def test_a_constraint_on_a_parameter_is_part_of_the_prior():
    assert_allclose(
        evidence(lifetime(cut=True)), np.log(special.gammainc(2, 3) / 9 / -np.expm1(-1))
    )


def test_a_constraint_that_may_be_a_censored_observation_must_be_declared():
    with lifetime() as model:
        pm.Potential("cut", pt.switch(pm.Exponential("next", model["rate"]) > 5, 0, -np.inf))
    with pytest.raises(ValueError, match=r'potentials=\{"cut": "prior"\} or "likelihood"'):
        evidence(model)
    assert_allclose(evidence(model, potentials="likelihood"), np.log(1 / 8**2))


def test_a_constraint_as_data_and_as_prior():
    mass = special.gammainc(2, 3) / 9  # of rate × exp(-3 rate), up to 1
    assert_allclose(evidence(lifetime(cut=True), potentials="likelihood"), np.log(mass))
    assert_allclose(evidence(lifetime(cut=True), potentials="prior"), np.log(mass / -np.expm1(-1)))


def test_each_potential_has_its_own_role():
    with pm.Model() as written_out:
        p = pm.Uniform("p")
        pm.Potential("shape", 2 * pt.log(p) + 5)
        pm.Potential("data", pm.logp(pm.Binomial.dist(10, p), 7))
    with pm.Model() as usual:
        pm.Binomial("y", 10, pm.Beta("p", 3, 1), observed=7)
    models = {"written out": written_out, "usual": usual}
    table = tb.compare(models, potentials={"shape": "prior", "data": "likelihood"})
    assert_allclose(table["log_evidence"], stats.betabinom(10, 3, 1).logpmf(7))


def test_the_support_of_a_likelihood_is_not_renormalised():
    with pm.Model() as model:
        pm.Potential("y", pm.logp(pm.Uniform.dist(0, pm.Pareto("top", 2, 1)), 3.0))
    assert_allclose(evidence(model, potentials="likelihood"), np.log(2 / 3 / 3**3))


def test_a_potential_can_make_a_flat_prior_proper():
    def build(log_prior):
        with pm.Model() as model:
            mu = pm.Flat("mu")
            pm.Potential("belief", log_prior(mu))
            pm.Normal("y", mu, observed=[1.0])
        return model

    proper = build(lambda mu: -(mu**2) / 6)
    assert_allclose(evidence(proper, potentials="prior"), stats.norm(0, 2).logpdf(1))
    updated = pickle.loads(pickle.dumps(tb.solve(proper).update({"y": [2.0]})))
    both = stats.multivariate_normal(cov=3 + np.eye(2)).logpdf([1, 2])
    assert_allclose(evidence(updated, potentials="prior"), both)
    with pytest.raises(ValueError, match="improper prior on mu"):
        evidence(proper, potentials="likelihood")
    with pytest.raises(ValueError, match="improper prior"):
        evidence(build(lambda mu: pt.switch(mu > 0, 0, -np.inf)), potentials="prior")


def test_a_prior_does_not_pay_for_parameters_that_are_invalid():
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Uniform("p", -1, 1))
        pm.Bernoulli("y", 0.2 + 0.6 * z, observed=1)
    assert_allclose(evidence(model), np.log(0.5))


def test_data_are_compared_wherever_they_can_be_seen():
    with pm.Model() as hidden:
        pm.Potential("data", -pm.Exponential("rate", 1))
    with pm.Model() as none:
        pm.Exponential("rate", 1)
    with pytest.raises(ValueError, match="some and none observe different data"):
        tb.compare({"hidden": hidden, "some": lifetime(), "none": none}, potentials="likelihood")


@pytest.mark.parametrize(
    ("given", "message"),
    [("data", "not 'data'"), ({"cut": True}, "not True"), ({"cute": "prior"}, "names 'cute'")],
)
def test_slips_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        evidence(lifetime(cut=True), potentials=given)


def test_compare_follows_the_data_through_updates():
    def solved(data, **options):
        with pm.Model():
            pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=data)
            return tb.solve(**options)

    updated = solved([0, 1]).update({"y": [1, 1]})
    np.testing.assert_allclose(
        tb.compare({"a": updated, "b": solved([1, 1, 1, 0])})["posterior"], 0.5
    )
    with pytest.raises(ValueError, match="different data"):
        tb.compare({"a": updated, "b": solved([0, 1])})
    with pytest.raises(ValueError, match="tempered"):
        tb.compare({"a": solved([0, 1], power=0.1), "b": solved([0, 1])})
