"""Moments that are lost where no single element's line through a typical draw goes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb
from tableball.marginals.moment_existence import orders_around

YEARS = np.arange(30)
COUNTS = np.where(YEARS < 15, 5, 1)


@pytest.mark.parametrize(("last", "has_mean"), [(30, False), (25, True)])
def test_a_switch_past_the_last_row_leaves_a_ratio_of_rates_no_mean(last, has_mean):
    """With no rows the late rate is still exponential, and the mean of its inverse is infinite."""
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1, shape=2)
        is_early = pm.DiscreteUniform("switch", 0, last) > YEARS
        pm.Poisson("y", pt.switch(is_early, rate[0], rate[1]), observed=COUNTS)
        pm.Deterministic("ratio", rate[0] / rate[1])
    row = tb.solve(model).summary(["ratio"]).loc["ratio"]
    assert np.isfinite(row["mean"]) == has_mean


@pytest.mark.parametrize(("nu", "has_variance"), [(2, False), (2.5, True)])
def test_a_multivariate_t_is_as_heavy_as_its_marginals(nu, has_variance):
    """Given the other four, an element has four more degrees of freedom."""
    with pm.Model() as model:
        pm.MvStudentT("x", nu=nu, mu=np.zeros(5), scale=np.eye(5))
    post = tb.solve(model)
    solution, x = post.solution, post.reading.value_of("x")
    orders = orders_around(solution.factors, x, solution.typical_point)
    assert orders.tolist() == [1 + has_variance] * 5
