"""A posterior survives plain pickle, and so can be sent to another process."""

import multiprocessing
import pickle
from operator import methodcaller

import numpy as np
import pymc as pm
import pytest
from pymc.distributions import transforms

import tableball as tb


def updated():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("x", 2, 1), observed=[3, 4])
        return tb.solve().update({"y": [5]}).update({"y": [1, 2]}), 17 / 6


def transformed():
    with pm.Model():
        pm.Uniform("x", default_transform=transforms.Interval(bounds_fn=lambda *_: (0.5, 1.0)))
        return tb.solve(), 0.75


def with_lambdas():
    with pm.Model():
        x = pm.CustomDist("x", 0.0, dist=lambda mu, size: pm.Normal.dist(mu, size=size))
        pm.CustomDist("y", x, logp=lambda y, mu: -((y - mu) ** 2) / 2, observed=[1.0, 2.0])
        return tb.solve().update({"y": [5.0]}), 2.0


def deep():
    with pm.Model():
        mean = pm.Normal("x")
        for _ in range(400):
            mean = mean + 0.01
        pm.Normal("y", pm.Deterministic("mean", mean), observed=[5.0])
        return tb.solve().update({"y": [9.0]}), 2.0


CASES = [updated, transformed, with_lambdas, deep]


@pytest.mark.parametrize("case", CASES)
def test_a_copy_and_its_copy_give_the_same_answers(case):
    posterior, mean = case()
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(posterior))))
    assert copy["x"].mean() == pytest.approx(mean)
    assert copy.log_predictive == pytest.approx(posterior.log_predictive)
    assert np.allclose(copy.summary(), posterior.summary())


def test_a_copy_can_be_updated():
    copy = pickle.loads(pickle.dumps(updated()[0]))
    assert copy.update({"y": [4]})["x"].mean() == pytest.approx(3)


def test_a_fresh_process_can_use_it():
    posteriors, means = zip(*(case() for case in CASES), strict=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        estimates = pool.map_async(methodcaller("expect", "x"), posteriors).get(timeout=300)
    assert [estimate.value for estimate in estimates] == pytest.approx(means)
