"""A discrete variable that indexes a Gaussian array, within its bounds or past them."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import tableball as tb

MEANS, Y = np.arange(6.0), np.array([2.0, 0.1])


def indexed(low, high):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", low, high)
        pm.Normal("y", pm.Normal("m", MEANS, 1)[k], 1, observed=Y)
    return model


def test_a_negative_index_counts_from_the_end():
    states = np.arange(-2, 3)
    logs = [stats.multivariate_normal([m, m], np.eye(2) + 1).logpdf(Y) for m in MEANS[states]]
    np.testing.assert_allclose(tb.solve(indexed(-2, 2))["k"].pmf(states), special.softmax(logs))


def test_an_index_past_the_end_is_refused():
    with pytest.raises(tb.NoExactSolution):
        tb.solve(indexed(0, len(MEANS)))
