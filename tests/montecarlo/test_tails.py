"""A mean of draws has a finite error only where that error covers the truth."""

import numpy as np
import pytest
from scipy import stats

from tableball.forms import Draws
from tableball.montecarlo.tails import has_heavy_tail

RUNS = 100


@pytest.mark.parametrize("size", [300, 10_000])
@pytest.mark.parametrize(
    "truth",
    [stats.pareto(1.1), stats.betaprime(9.1, 1.3), stats.lognorm(3), stats.zipf(2.2)],
    ids=lambda truth: truth.dist.name,
)
def test_a_heavy_tail_does_not_get_an_error_that_misses(truth, size):
    runs = truth.rvs((RUNS, size), random_state=0)
    naive = np.abs(runs.mean(axis=1) - truth.mean()) > 4 * stats.sem(runs, axis=1)
    means = [Draws({"x": -x}).expect("x") for x in runs]
    assert naive.sum() > 5
    assert sum(abs(mean.value + truth.mean()) > 4 * mean.error for mean in means) <= 4


def test_a_mean_that_does_not_exist_has_no_interval():
    mean = Draws({"x": stats.cauchy.rvs(size=10_000, random_state=0)}).expect("x")
    assert mean.interval() == (-np.inf, np.inf)


@pytest.mark.parametrize("size", [1000, 10_000])
@pytest.mark.parametrize(
    "truth",
    [stats.norm(1e9), stats.expon(), stats.t(8), stats.poisson(0.3), stats.beta(0.1, 0.1)],
    ids=lambda truth: truth.dist.name,
)
def test_a_light_tail_keeps_its_error(truth, size):
    assert has_heavy_tail(truth.rvs((RUNS, size), random_state=0)).sum() <= 2


def test_a_far_mode_is_trusted_once_many_draws_have_seen_it():
    draws = np.random.default_rng(0).normal(size=(2, 10_000))
    draws[0, :2] += 1e6
    draws[1, :150] += 1e6
    assert has_heavy_tail(draws).tolist() == [True, False]


def test_draws_that_show_no_tail():
    assert has_heavy_tail([1.0, 2.0, 3.0])
    assert has_heavy_tail(np.r_[np.arange(100), np.inf])
    assert not has_heavy_tail(np.full(100, 0.1))
