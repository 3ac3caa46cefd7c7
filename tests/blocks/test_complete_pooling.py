"""Conjugate priors with huge shapes, against products that are written out factor by factor."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import tableball as tb
from tableball.expr.nodes import evaluate

COUNTS, TRIALS = np.array([0, 3, 7, 12]), 12
STRENGTHS = np.geomspace(1e-9, 1e30, 40)


def rising(x, count):
    return np.log(x[:, None] + np.arange(count)).sum(axis=1)


def beta(strength):
    rate = pm.Beta("rate", 0.3 * strength, 0.7 * strength, shape=4)
    pm.Binomial("y", TRIALS, rate, observed=COUNTS)


def dirichlet(strength):
    shares = pm.Dirichlet("shares", strength * np.tile([0.3, 0.7], (4, 1)))
    pm.Multinomial("y", TRIALS, shares, observed=np.c_[COUNTS, TRIALS - COUNTS])


def gamma(strength):
    pm.Poisson("y", pm.Gamma("rate", strength, strength / 5, shape=4), observed=COUNTS)


def beta_binomial(k, s=STRENGTHS):
    ways = np.log(special.comb(TRIALS, k))
    return ways + rising(0.3 * s, k) + rising(0.7 * s, TRIALS - k) - rising(s, TRIALS)


def negative_binomial(k, s=STRENGTHS):
    return rising(s, k) - special.gammaln(k + 1) - s * np.log1p(5 / s) - k * np.log1p(s / 5)


@pytest.mark.parametrize(
    ("build", "formula"),
    [(beta, beta_binomial), (dirichlet, beta_binomial), (gamma, negative_binomial)],
)
def test_the_collapsed_density_keeps_its_digits(build, formula):
    with pm.Model():
        build(pm.LogNormal("strength", 0, 10))
        [plan] = tb.plan().parts
    point, [block] = {plan.outer[0]: STRENGTHS}, plan.collapse.blocks
    with np.errstate(all="ignore"):
        found = evaluate([plan.collapse.rest], point)[0] + block.log_mass(point)
    expected = stats.lognorm(10).logpdf(STRENGTHS) + sum(map(formula, COUNTS))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
