"""On the importance route, the odds of a group with no failures get no mean."""

import numpy as np
import pymc as pm
import pytest

import tableball as tb

GROUP = np.repeat(np.arange(12), 4)
DESIGN = np.random.default_rng(0).normal(size=(len(GROUP), 4))


def odds(successes, is_centred):
    with pm.Model():
        tau = pm.HalfCauchy("tau", 1)
        u = pm.Normal("u", 0, tau, shape=12) if is_centred else tau * pm.Normal("z", shape=12)
        pm.Deterministic("odds", pm.math.exp(u))
        eta = DESIGN @ pm.Normal("b", 0, 0.3, shape=4) + u[GROUP]
        pm.Binomial("y", 5, logit_p=eta, observed=successes)
        return tb.solve(tolerance=0.05)["odds"]


@pytest.mark.parametrize("is_centred", [True, False])
def test_only_odds_that_the_data_bound_have_a_mean(is_centred):
    """Given tau, an unbounded group's mean is about exp(tau² / 2), and tau's tail is a power."""
    successes = 1 + GROUP % 3
    assert np.isfinite(odds(successes, is_centred).mean()).all()

    unbounded = odds(np.where(GROUP == 0, 5, successes), is_centred)
    with pytest.raises(tb.NoExactSolution, match="rare values of a spread"):
        unbounded.mean()
    assert np.isfinite(unbounded.median()).all()
