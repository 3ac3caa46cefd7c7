"""Far modes that only the form of a density points to."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb
from tableball.errors import Refusal, attempt


@pytest.mark.parametrize(("other_zero", "slope"), [(90, 0.19), (-400, 1.0), (700, -0.05)])
def test_each_zero_of_a_curved_residual_makes_a_mode(other_zero, slope):
    with pm.Model():
        x, z = pm.Normal("x", 0, 1000), pm.Logistic("z", 0, 1000)
        pm.Normal("y", pt.stack([x * (x - other_zero), z + slope * x]), 1e-3, observed=[0, 0])
        posterior = tb.solve()
    # The residual is as steep at one zero as at the other, so the prior decides between them.
    zeros = np.array([0, other_zero])
    masses = stats.norm.pdf(zeros, 0, 1000) * stats.logistic.pdf(slope * zeros, 0, 1000)
    assert posterior["x"].mean() == pytest.approx(masses @ zeros / masses.sum(), rel=1e-5)


@pytest.mark.parametrize("threshold", [5e4, 1e6, 1e7])
def test_a_large_sum_of_long_tailed_terms_is_not_put_down_to_just_one(threshold):
    with pm.Model() as model:
        x = pm.LogNormal("x", shape=3)
        pm.Potential("large", pt.switch(x.sum() > threshold, 0, -np.inf))
    outcome = attempt(tb.solve, model)
    three_ways = np.log(3) + stats.norm.logsf(np.log(threshold))
    assert isinstance(outcome, Refusal) or abs(outcome.log_evidence - three_ways) < 0.01
