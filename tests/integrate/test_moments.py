"""Moments that depend on places where the density's own nodes say too little."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import assert_moments, rule


def test_a_variance_notices_a_far_mode_that_is_too_light_for_the_nodes():
    with pm.Model() as model:
        x = pm.NormalMixture("x", [1 - 1e-15, 1e-15], [0, 1e6], [1, 1])
        pm.Logistic("y", pm.Logistic("z") + 1e-12 * x, 1, observed=0.0)
    assert tb.solve(model)["x"].var() == pytest.approx(1 + 1e-15 * 1e6**2, abs=1e-6)


def test_nodes_that_round_onto_a_bound_are_skipped_if_they_do_not_matter():
    with pm.Model() as model:
        p = pm.Uniform("p", 10, 20)
        pm.Logistic("y", p, 1, observed=13.0)
        pm.Deterministic("log_excess", pt.log(p - 10))
    logs, log_weights = rule(-40, 0, np.log(10))
    weights = special.softmax(log_weights + logs + stats.logistic.logpdf(3, np.exp(logs)))
    mean = weights @ logs
    assert_moments(tb.solve(model)["log_excess"], mean, np.sqrt(weights @ (logs - mean) ** 2))


def test_a_small_jump_is_not_passed_because_two_rules_agree_by_chance():
    for place, height in product(np.linspace(-1, 1, 8), [1e-4, 3e-4, 1e-3]):
        with pm.Model() as model:
            x = pm.Normal("x")
            pm.Deterministic("stepped", x + height * (x > place))
        truth = height * stats.norm.sf(place)
        assert tb.solve(model)["stepped"].mean() == pytest.approx(truth, abs=1e-6)
