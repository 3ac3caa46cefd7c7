"""A prediction has no moment that an exp among its parameters lacks."""

import numpy as np
import pymc as pm
import pytest

import tableball as tb


@pytest.mark.parametrize("family", [pm.Poisson, pm.Normal])
def test_the_exp_of_a_students_t_leaves_a_prediction_no_mean(family):
    with pm.Model():
        family("new", pm.math.exp(pm.StudentT("t", nu=30, mu=0, sigma=0.3)))
        posterior = tb.solve()
    with pytest.raises(tb.NoExactSolution, match="too heavy"):
        posterior["new"].mean()
    assert posterior["new"].median() == pytest.approx(1, abs=0.05)
    assert not np.isfinite(posterior.summary().loc["new", "mean"])


def test_it_keeps_the_moments_that_the_data_give_the_exp():
    with pm.Model():
        rate = pm.math.exp(pm.Flat("log_rate"))
        pm.Poisson("y", rate, observed=[3, 5])
        pm.Poisson("new", rate)
        new = tb.solve()["new"]
    assert (new.mean(), new.var()) == pytest.approx((4, 4 + 2))  # the rate is Gamma(8, 2)


def test_a_count_with_a_long_tail_is_left_to_draws():
    with pm.Model():
        count = pm.NegativeBinomial("count", mu=pm.Pareto("mean", 1.5, 1), alpha=3)
        estimate = tb.solve().expect(count, random_seed=0)
    assert estimate.value == pytest.approx(3, rel=0.3)
    assert estimate.error == np.inf
