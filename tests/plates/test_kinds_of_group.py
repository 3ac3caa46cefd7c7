"""Groups with bounds, several dimensions, or blocks of their own. The data are invented."""

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests import oracles
from tests.plates import nested
from tests.plates.nested import OUTER, SHARED, TAU, Nested, binomial, crossed, even, spread

COUNTS = np.array([[3, 1, 4], [0, 0, 0], [2, 5, 6], [3, 1, 4], [1, 2, 0]])
GROUPS = len(COUNTS)
COPIES = 8  # of groups that share nothing, so that they are too many to be cut into pieces
FIRST, SECOND, THIRD = COUNTS.T[..., None]


def test_lognormal_effects():
    with pm.Model():
        x = pm.LogNormal("x", 0, spread(), shape=GROUPS)
        pm.Poisson("y", 0.5 + x, observed=COUNTS[:, 0])
        posterior = tb.solve()
    log_x, inner = nested.line(farthest=32)
    x = np.exp(log_x)
    truth = Nested(
        OUTER, stats.norm.logpdf(log_x, 0, TAU) + inner, stats.poisson.logpmf(FIRST, 0.5 + x)
    )
    nested.assert_matches(posterior, truth, SHARED, {"x": x})
    nested.assert_cdf(posterior["x"], truth, x, np.exp(nested.THRESHOLDS))
    nested.assert_draws(posterior, truth, SHARED, {"x": x})


def test_beta_effects_that_pile_up_at_a_bound():
    with pm.Model():
        x = pm.Beta("every", 0.4, 2, shape=(COPIES, GROUPS))
        pm.Deterministic("x", x[-1])
        pm.Binomial("y", 6, 0.05 + 0.9 * x, observed=np.tile(COUNTS[:, 2], (COPIES, 1)))
        posterior = tb.solve()
    log_odds, inner = nested.line(farthest=512)
    x = special.expit(log_odds)
    prior = 0.4 * special.log_expit(log_odds) + 2 * special.log_expit(-log_odds)
    likelihood = stats.binom.logpmf(THIRD, 6, 0.05 + 0.9 * x)
    truth = Nested(0.0, prior - special.betaln(0.4, 2) + inner, likelihood, COPIES)
    nested.assert_matches(posterior, truth, {}, {"x": x})
    nested.assert_cdf(posterior["x"], truth, x, special.expit(nested.THRESHOLDS))
    nested.assert_draws(posterior, truth, {}, {"x": x})


def test_laplace_effects_are_right_or_refused():
    with pm.Model() as model:
        x = pm.Laplace("every", 0, 0.7, shape=(COPIES, GROUPS))
        pm.Deterministic("x", x[-1])
        pm.Binomial("y", 6, logit_p=x, observed=np.tile(COUNTS[:, 0], (COPIES, 1)))
    x, inner = nested.line()
    truth = Nested(0.0, stats.laplace.logpdf(x, 0, 0.7) + inner, binomial(FIRST, x), COPIES)
    with suppress(tb.NoExactSolution):
        nested.assert_matches(tb.solve(model), truth, {}, {"x": x})


def test_an_intercept_and_a_slope_in_each_group():
    times = np.array([-0.5, 0.5, 1.5])
    with pm.Model():
        start, slope = (
            pm.Normal("start", 0, spread(), shape=GROUPS),
            pm.Normal("slope", shape=GROUPS),
        )
        end = pm.Deterministic("end", start + 2 * slope)
        pm.Binomial("y", 6, logit_p=start[:, None] + slope[:, None] * times, observed=COUNTS)
        posterior = tb.solve()
    # In the coordinates (end, slope), so that the cdf of a sum ends on the edge of a panel.
    end, slope, inner = crossed(nested.line(farthest=16), even(stats.norm(), 71))
    start = end - 2 * slope
    likelihood = sum(binomial(COUNTS[:, [k]], start + slope * times[k]) for k in range(3))
    truth = Nested(OUTER, stats.norm.logpdf(start, 0, TAU) + inner, likelihood)
    assert "quadrature in 2 dimensions" in posterior.explain()
    nested.assert_matches(posterior, truth, SHARED, {"end": end}, 1e-4)
    nested.assert_cdf(posterior["end"], truth, end)
    nested.assert_draws(posterior, truth, SHARED, {"start": start, "slope": slope, "end": end})


def test_three_dimensions_in_each_of_many_separate_groups():
    mixing = np.array([[1, 0.5, 0], [0, 1, -0.5], [0.5, 0.5, 0.5]])
    with pm.Model():
        b = pm.Normal("b", 0, 0.7, shape=(COPIES * GROUPS, 3))
        pm.Deterministic("total", b[:GROUPS].sum(axis=1))
        pm.Deterministic("last", b[-GROUPS:, 2])
        pm.Binomial("y", 6, logit_p=b @ mixing, observed=np.tile(COUNTS, (COPIES, 1)))
        posterior = tb.solve()
    *b, inner = crossed(*[even(stats.norm(0, 0.7), 35)] * 3)
    truth = Nested(0.0, inner, binomial(COUNTS[..., None], mixing.T @ b).sum(axis=1), COPIES)
    grouped = {"total": sum(b), "last": b[2]}
    assert "quadrature in 3 dimensions" in posterior.explain()
    nested.assert_matches(posterior, truth, {}, grouped, 1e-4)
    nested.assert_draws(posterior, truth, {}, grouped)


def test_a_conjugate_variable_in_each_group():
    with pm.Model():
        x = pm.Normal("x", 0, spread(), shape=GROUPS)
        rate = pm.Gamma("rate", 3, pt.exp(-x))
        pm.Poisson("y", rate[:, None], observed=COUNTS)
        posterior = tb.solve()
    x, log_rate, inner = crossed(nested.SHORT_LINE, oracles.rule(-20, -4, 0, 4, panels=4))
    rate = np.exp(log_rate)
    inner = inner + stats.gamma.logpdf(rate, 3, scale=np.exp(x)) + log_rate
    likelihood = stats.poisson.logpmf(COUNTS[..., None], rate).sum(axis=1)
    truth = Nested(OUTER, stats.norm.logpdf(x, 0, TAU) + inner, likelihood)
    assert "rate: conjugate in each" in posterior.explain()
    nested.assert_matches(posterior, truth, SHARED, {"x": x, "rate": rate})
    nested.assert_cdf(posterior["rate"], truth, rate, [1.0])
    nested.assert_draws(posterior, truth, SHARED, {"x": x, "rate": rate})


def test_a_gaussian_variable_in_each_group():
    readings = COUNTS - 2 + np.array([0.3, -0.4, 0.1])
    with pm.Model():
        noise = pm.LogNormal("noise", 0, spread() / 2, shape=GROUPS)
        level = pm.Normal("level", 0, 2, shape=GROUPS)
        pm.Normal("y", level[:, None], noise[:, None], observed=readings)
        posterior = tb.solve()
    log_noise, level, inner = crossed(
        oracles.rule(-4, 4, panels=12), oracles.rule(-12, -3, -1, 12, panels=5)
    )
    noise, inner = np.exp(log_noise), inner + stats.norm.logpdf(level, 0, 2)
    likelihood = stats.norm.logpdf(readings[..., None], level, noise).sum(axis=1)
    truth = Nested(OUTER, stats.norm.logpdf(log_noise, 0, TAU / 2) + inner, likelihood)
    assert "level: linear-Gaussian in each" in posterior.explain()
    nested.assert_matches(posterior, truth, SHARED, {"noise": noise, "level": level})
    nested.assert_cdf(posterior["level"], truth, level, [-1.0])
    nested.assert_draws(posterior, truth, SHARED, {"noise": noise, "level": level})


def test_a_discrete_variable_in_each_group():
    with pm.Model():
        x = pm.Normal("x", 0, spread(), shape=GROUPS)
        kind = pm.Categorical("kind", [0.5, 0.3, 0.2], shape=GROUPS)
        pm.Binomial("y", 6, logit_p=(x + kind - 1)[:, None], observed=COUNTS)
        posterior = tb.solve()
    x, kind, inner = crossed(nested.line(farthest=32), (np.arange(3), np.log([0.5, 0.3, 0.2])))
    likelihood = binomial(COUNTS[..., None], x + kind - 1).sum(axis=1)
    truth = Nested(OUTER, stats.norm.logpdf(x, 0, TAU) + inner, likelihood)
    nested.assert_matches(posterior, truth, SHARED, {"x": x})
    for state in range(3):
        expected = truth.of_groups(kind == state)
        np.testing.assert_allclose(posterior["kind"].pmf(state), expected, 0, 1e-6)
    nested.assert_cdf(posterior["x"], truth, x)
    nested.assert_draws(posterior, truth, SHARED, {"x": x, "kind": kind})


@pytest.mark.parametrize(
    ("scale", "hits"),
    [(1e-4, [3, 3, 2, 4, 3]), (1.0, [3, 3, 3, 3, 3]), (30.0, [0, 6, 0, 3, 6])],
    ids=["tiny", "piled up at zero", "wide"],
)
@pytest.mark.parametrize("is_centred", [True, False])
def test_a_spread_near_zero_or_very_wide(scale, hits, is_centred):
    with pm.Model():
        tau = pm.HalfNormal("tau", scale)
        x = pm.Normal("raw", 0, tau if is_centred else 1, shape=5) * (1 if is_centred else tau)
        pm.Binomial("y", 6, logit_p=pm.Deterministic("x", x), observed=hits)
        posterior = tb.solve()
    tau, outer = oracles.positive(np.log(scale) - 24, np.log(scale) + 2.5, panels=20)
    x, inner = nested.line(nearest=2.0**-50)
    prior = stats.norm.logpdf(x, 0, tau[:, None]) + inner
    outer = outer + stats.halfnorm.logpdf(tau, scale=scale)
    truth = Nested(outer, prior, binomial(np.c_[hits], x))
    nested.assert_matches(posterior, truth, {"tau": tau}, {"x": x})
    nested.assert_cdf(posterior["x"], truth, x, [-0.25, 2.0**-14, 1])
