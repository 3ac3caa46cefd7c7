import arviz as az
import numpy as np
import pytest
from scipy import optimize, stats

from benchmarks.check_models import autoregressive
from tableball.checking.evidence import Mixing, autocorrelation_time, deviance


@pytest.mark.parametrize("rho", [0.5, 0.9, 0.99])
def test_autocorrelation_time_agrees_with_arviz(rho):
    series = np.moveaxis(autoregressive(np.random.default_rng(0), rho, 1000, 5), -1, 0)
    expected = [az.ess(each, method="mean") for each in series]
    np.testing.assert_allclose(4000 / autocorrelation_time(series), expected, rtol=0.02)


def test_deviance_of_independent_draws_is_the_g_statistic():
    expected = stats.power_divergence([30, 170], [20, 180], lambda_="log-likelihood").statistic
    assert deviance(0.15, 0.1, 200) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("sampled", "exact", "time"), [(0.3, 0.1, 19), (0.001, 0.02, 3)])
def test_deviance_is_the_legendre_transform_of_the_tilted_chain(sampled, exact, time):
    memory = (time - 1) / (time + 1)
    transition = memory * np.eye(2) + (1 - memory) * np.array([1 - exact, exact])

    def loss(tilt):
        growth = np.linalg.eigvals(transition * [1, np.exp(tilt)]).real.max()
        return np.log(growth) - tilt * sampled

    rate = -optimize.minimize_scalar(loss, bounds=(-10, 10), method="bounded").fun
    assert deviance(sampled, exact, 1000, time) == pytest.approx(2000 * rate, rel=1e-6)


def test_a_counted_reference_gives_the_two_sample_score():
    mixing = Mixing(chains=4, size=40_000, location_time=1, spread_time=1, moves=40_000)
    table = [[20_400, 19_600], [5_000, 5_000]]
    expected = np.sqrt(stats.chi2_contingency(table, correction=False).statistic)
    assert mixing.gap(0.51, 0.5, 1.0, exact_size=10_000) == pytest.approx(expected, rel=0.01)
