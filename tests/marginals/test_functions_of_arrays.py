"""Functions of a conjugate array that the likelihood also takes, such as its complement."""

import numpy as np
import pymc as pm
from scipy import special, stats

import tableball as tb

SALES = np.array([2, 5, 7])
TRUTH = stats.beta(1 + SALES, 10 - SALES)


def test_the_complement_log_and_odds_of_a_beta_array():
    with pm.Model():
        rate = pm.Beta("rate", 1, 1, shape=3)
        pm.Binomial("sales", 9, rate, observed=SALES)
        post = tb.solve()
    np.testing.assert_allclose(post[1 - rate].mean(), 1 - TRUTH.mean(), atol=1e-7)
    np.testing.assert_allclose(post[1 - rate].ppf(0.2), 1 - TRUTH.ppf(0.8), atol=1e-7)
    log_mean = special.digamma(1 + SALES) - special.digamma(11)
    np.testing.assert_allclose(post[pm.math.log(rate)].mean(), log_mean, atol=1e-6)
    np.testing.assert_allclose(post[rate / (1 - rate)].mean(), (1 + SALES) / (9 - SALES), rtol=1e-5)
