"""Events."""

import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import tableball as tb


def test_an_event_that_is_more_than_a_comparison():
    with pm.Model() as model:
        x = pm.Normal("x", 5, 2)
    estimate = tb.solve(model).prob((x > 0) & pt.eq(pt.floor(x), 4), random_seed=0)
    assert abs(estimate.value - (0.5 - stats.norm.cdf(-0.5))) < 4 * estimate.error
