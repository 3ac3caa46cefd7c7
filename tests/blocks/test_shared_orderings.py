"""Blocks that have one sparsity pattern are ordered once, and still give their own answers."""

import gc

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb
from tableball.blocks.gaussian.sparse_qr import symbolic
from tableball.blocks.tables import buckets

Y = np.random.default_rng(0).normal(size=37)


def hierarchy(power=1.0):
    x = pm.Normal("x", pm.Normal("mean"), shape=len(Y))
    pm.Normal("y", x, power**-0.5, observed=Y)


def chain(power=1.0):
    x = pm.Bernoulli("x", 0.4, shape=len(Y))
    pm.Potential("sticky", 0.7 * pt.eq(x[1:], x[:-1]))
    pm.Normal("y", x, power**-0.5, observed=Y)


@pytest.fixture
def orderings(monkeypatch):
    """List the orderings of either kind, as they are made."""
    gc.collect()  # so that no earlier test's blocks are still there to share with
    made = []

    def counted(function):
        return lambda *arguments: made.append(function) or function(*arguments)

    monkeypatch.setattr(symbolic, "_Analysis", counted(symbolic._Analysis))
    monkeypatch.setattr(buckets, "best_order", counted(buckets.best_order))
    return made


@pytest.mark.parametrize("build", [hierarchy, chain])
def test_a_path_orders_its_posteriors_once_and_its_prior_once(build, orderings):
    powers = [0.1, 0.3, 0.5, 0.7, 1.0]
    with pm.Model():
        build()
        path = tb.power_path(powers, of="y", var_names="x")
    assert 1 <= len(orderings) <= 2
    for power in powers[::2]:
        gc.collect()
        with pm.Model():
            build(power)
            expected = tb.solve()["x"].mean()
        np.testing.assert_allclose(path["mean"]["x"].sel(power=power), expected, atol=1e-10)


@pytest.mark.parametrize("build", [hierarchy, chain])
def test_an_ordering_lasts_only_as_long_as_a_posterior_that_uses_it(build, orderings):
    with pm.Model() as model:
        build()
    posteriors = [tb.solve(model), tb.solve(model)]
    assert len(orderings) == 1
    posteriors.clear()
    gc.collect()
    tb.solve(model)
    assert len(orderings) == 2
