"""Moments whose existence is settled far from any typical draw."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb
from tableball.marginals.moment_existence import orders_around

YEARS = np.arange(30)
COUNTS = np.where(YEARS < 15, 5, 1)


@pytest.mark.parametrize("prior", [pm.DiscreteUniform, pm.Uniform])
@pytest.mark.parametrize(("last", "has_mean"), [(30, False), (25, True)])
def test_a_switch_past_the_last_row_leaves_a_ratio_of_rates_no_mean(prior, last, has_mean):
    """With no rows the late rate is still exponential, and the mean of its inverse is infinite."""
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1, shape=2)
        is_early = prior("switch", 0, last) > YEARS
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


@pytest.mark.parametrize("pairs", [1, 3])
def test_a_mean_that_is_lost_only_when_rates_grow_together(pairs):
    """Given y, the mean of exp(xy) is infinite once y passes the rate of x's gamma, which is 21."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=6)
        pm.Poisson("y", 20 * rate, observed=[3, 4, 5, 6, 2, 7])
    products = rate[:pairs] @ rate[3 : 3 + pairs]
    assert tb.solve(model).expect(pt.exp(products), random_seed=0).value == np.inf


@pytest.mark.parametrize("sign", [1, -1])
def test_a_mean_that_is_lost_only_where_a_product_has_the_other_sign(sign):
    """A product of six outgrows a normal's square, and is positive somewhere with either sign."""
    with pm.Model() as model:
        x = pm.Normal("x", 0.5, 0.05, shape=6)
    assert tb.solve(model).expect(pt.exp(sign * x.prod()), random_seed=0).value == np.inf


def test_a_product_that_the_density_outweighs_keeps_its_mean():
    """For standard normals, the mean of exp(cxy) is 1 / sqrt(1 - c²)."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=6)
    estimate = tb.solve(model).expect(pt.exp(0.1 * x[:3] @ x[3:]), random_seed=0)
    assert abs(estimate.value - (1 - 0.1**2) ** -1.5) < 4 * estimate.error < 0.01


def test_a_student_s_t_keeps_its_digits_as_it_becomes_normal():
    """So the likelihood levels off, and leaves the degrees of freedom their prior's heavy tail."""
    y = np.random.default_rng(0).standard_t(2, 20)
    with pm.Model() as model:
        pm.StudentT("y", nu=1e14, sigma=1, observed=y)
    assert tb.solve(model).log_evidence == pytest.approx(stats.norm.logpdf(y).sum(), abs=1e-6)


def test_the_spread_of_non_centred_effects_keeps_its_moments():
    """Its prior falls as 1 / tau², and each of the two groups with events adds a power."""
    counts = np.array([0, 0, 0, 2, 0, 0, 5, 0])
    with pm.Model() as model:
        effects = pm.HalfCauchy("tau", 1) * pm.Normal("z", shape=len(counts))
        pm.Poisson("y", pt.exp(effects), observed=counts)

    tau, u = np.exp(np.arange(-5, 20, 0.05)), np.arange(-30, 6, 0.005)
    priors = stats.norm.pdf(u, 0, tau[:, None]) * 0.005
    each = priors @ stats.poisson.pmf(counts, np.exp(u)[:, None])
    each += np.outer(1 - priors.sum(axis=1) - stats.norm.sf(u[-1] / tau), counts == 0)
    weights = each.prod(axis=1) * stats.halfcauchy.pdf(tau) * tau
    mean, square = (np.average(tau**k, weights=weights) for k in (1, 2))
    marginal = tb.solve(model)["tau"]
    assert marginal.mean() == pytest.approx(mean, rel=0.01)
    assert marginal.std() == pytest.approx(np.sqrt(square - mean**2), rel=0.01)
