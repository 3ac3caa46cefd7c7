import numpy as np
import pytest
from scipy import optimize, stats

from tableball.integrate.panels.adaptive import resolve
from tableball.integrate.panels.distribution import PanelDistribution
from tableball.integrate.target import Axis

TRUTHS = [stats.norm(3, 0.1), stats.cauchy(), stats.expon(2), stats.laplace(-1)]
SHARES = np.array([1e-9, 1e-3, 0.3, 0.5, 0.9, 1 - 1e-6])


def distribution_of(*truths):
    def density(line, u):
        return np.choose(line, [truth.logpdf(u) for truth in truths])

    panels, _ = resolve(density, len(truths), Axis("u"), np.empty(0), 1e-8)
    return PanelDistribution(panels, len(truths))


def slow_ppf(distribution, share):
    def miss(t):
        return distribution.tails(np.sinh([t]))[0][0] - share

    return np.sinh(optimize.brentq(miss, -30, 30, xtol=1e-14))


@pytest.mark.parametrize("truth", TRUTHS, ids=lambda truth: truth.dist.name)
def test_against_the_closed_form_and_one_root_at_a_time(truth):
    found, u = distribution_of(truth), truth.ppf(SHARES)
    np.testing.assert_allclose(found.tails(u), [SHARES, 1 - SHARES], rtol=1e-3)
    np.testing.assert_allclose(found.tails(u), [SHARES, 1 - SHARES], rtol=0, atol=1e-8)
    np.testing.assert_allclose(found.density(u), truth.pdf(u), rtol=1e-5, atol=1e-8)
    slow = [slow_ppf(found, share) for share in SHARES]
    np.testing.assert_allclose(found.ppf(SHARES), slow, rtol=1e-8, atol=1e-10)


def test_each_line_has_its_own_quantiles():
    found = distribution_of(*TRUTHS).ppf(np.full(len(TRUTHS), 0.3), np.arange(len(TRUTHS)))
    np.testing.assert_allclose(found, [truth.ppf(0.3) for truth in TRUTHS], atol=1e-7)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_quantiles_keep_their_shape(shape):
    found = distribution_of(stats.norm(3)).ppf(np.full(shape, 0.5))
    np.testing.assert_allclose(found, np.full(shape, 3.0), strict=True)


def test_the_extreme_quantiles_are_in_order():
    found = distribution_of(stats.uniform(2)).ppf(np.array([0, 1e-300, 0.5, 1 - 1e-16, 1]))
    assert (np.diff(found) >= 0).all()
    np.testing.assert_allclose(found[1:4], [2, 2.5, 3])


@pytest.mark.parametrize("truth", TRUTHS, ids=lambda truth: truth.dist.name)
def test_draws_follow_the_closed_form(truth):
    draws = distribution_of(truth).draw(200_000, np.random.default_rng(0))
    assert len(np.unique(draws)) == 200_000
    assert stats.kstest(draws, truth.cdf).pvalue > 1e-3
    counts = np.histogram(truth.cdf(draws), 2000, (0, 1))[0]
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("count", [0, 1, 7])
def test_there_are_as_many_draws_as_were_asked_for(count):
    assert distribution_of(stats.norm()).draw(count, np.random.default_rng(0)).shape == (count,)
