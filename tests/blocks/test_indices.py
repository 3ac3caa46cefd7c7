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


@pytest.mark.parametrize("last", [2, 3])
def test_an_event_on_an_index_past_the_end_is_refused(last):
    with pm.Model():
        k = pm.DiscreteUniform("k", -1, last)
        event = pm.math.constant(MEANS[:3])[k] > 0.5
        post = tb.solve()
    if last < 3:
        np.testing.assert_allclose(post.prob(event).value, 3 / 4)
    else:
        with pytest.raises(tb.NoExactSolution, match="past the end"):
            post.prob(event)
