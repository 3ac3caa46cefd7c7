"""The windows of unbounded counts, against sums over far more values than could matter."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import assert_moments


def assert_matches_long_sum(model, log_density, low=0, high=5000):
    n = np.arange(low, high, dtype=float)
    chances = special.softmax(log_density(n))
    mean = chances @ n
    assert_moments(tb.solve(model)["n"], mean, np.sqrt(chances @ (n - mean) ** 2))


@pytest.mark.parametrize("seen", [0, 20, 400])
def test_the_window_follows_data_that_pull_a_count_out_of_its_prior(seen):
    with pm.Model() as model:
        pm.Poisson("y", pm.Poisson("n", 3) + 1, observed=seen)
    assert_matches_long_sum(
        model, lambda n: stats.poisson.logpmf(n, 3) + stats.poisson.logpmf(seen, n + 1)
    )


def test_the_window_follows_a_slow_tail_that_the_data_leave():
    with pm.Model() as model:
        pm.Potential("tilt", 0.68 * pm.Geometric("n", 0.5))
    assert_matches_long_sum(model, lambda n: (np.log(0.5) + 0.68) * n, low=1)


def test_a_density_that_is_rising_at_the_edge_is_followed_however_low_it_is():
    def attraction(n):
        return -5 * n + 0.1 * n**2 - 3e-4 * n**3

    with pm.Model() as model:
        n = pm.Poisson("n", 1)
        pm.Potential("attraction", pt.gammaln(n + 1.0) + attraction(n))
    assert_matches_long_sum(model, attraction)


def test_the_window_reaches_the_top_of_a_mixtures_component():
    y = np.array([[600], [610], [605]])
    with pm.Model() as model:
        components = [pm.Poisson.dist(pm.Geometric("n", 0.3)), pm.Geometric.dist(0.2)]
        pm.Mixture("y", [0.9, 0.1], components, observed=y[:, 0])

    def log_density(n):
        signal = np.log(0.9) + stats.poisson.logpmf(y, n)
        noise = np.log(0.1) + stats.geom.logpmf(y, 0.2)
        return stats.geom.logpmf(n, 0.3) + np.logaddexp(signal, noise).sum(axis=0)

    assert_matches_long_sum(model, log_density, low=1)


def test_the_window_reaches_the_second_zero_of_a_curved_residual():
    def harvest(n):
        return n * (2e5 - n) / 2e5

    with pm.Model() as model:
        pm.Normal("y", harvest(pm.Geometric("n", 1e-5)), 2, observed=10.0)
    assert_matches_long_sum(
        model,
        lambda n: stats.geom.logpmf(n, 1e-5) + stats.norm.logpdf(10, harvest(n), 2),
        low=1,
        high=300_000,
    )


def test_a_density_that_repeats_beyond_the_largest_window_is_refused():
    with pm.Model() as model:
        angle = 2 * np.pi * (pm.Geometric("n", 2e-5) - 100) / 3e5
        pm.Potential("season", 2000 * pt.cos(angle))
    with pytest.raises(tb.NoExactSolution, match="may have modes beyond"):
        tb.solve(model)
