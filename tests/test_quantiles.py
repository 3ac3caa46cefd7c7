"""The one quantile solver, against SciPy's closed forms."""

import numpy as np
import pytest
from scipy import stats

from tableball.quantiles import quantiles_on_grid, solve_quantiles

SMALL = np.array([1e-100, 1e-12, 1e-3, 0.2, 0.4])


@pytest.mark.parametrize("truth", [stats.norm(1e3, 2), stats.cauchy(), stats.gamma(0.5)])
def test_a_poor_bracket_is_widened_into_either_tail(truth):
    guess = np.full(len(SMALL), 5.0), np.full(len(SMALL), 6.0)
    for tail, quantile in ((truth.cdf, truth.ppf), (truth.sf, truth.isf)):
        found = solve_quantiles(tail, SMALL, guess, widen=True)
        np.testing.assert_allclose(found, quantile(SMALL), rtol=1e-10)


def test_arguments_stay_in_step_when_only_some_brackets_are_widened():
    centres, q = np.array([0.0, 50, 0.2, -7]), np.array([0.4, 0.1, 0.6, 0.3])
    found = solve_quantiles(stats.norm.cdf, q, (-np.ones(4), np.ones(4)), (centres,), widen=True)
    np.testing.assert_allclose(found, stats.norm.ppf(q, centres), atol=1e-10)


def test_a_point_outside_a_firm_bracket_is_put_at_the_nearer_end():
    found = solve_quantiles(stats.norm.cdf, np.array([0.01, 0.6, 0.99]), (-np.ones(3), np.ones(3)))
    np.testing.assert_allclose(found, [-1, stats.norm.ppf(0.6), 1])


def test_a_probability_that_is_never_reached_gives_nan():
    bracket = np.zeros(1), np.ones(1)
    found = solve_quantiles(lambda x: stats.norm.cdf(x) / 2, np.array([0.7]), bracket, widen=True)
    assert np.isnan(found).all()


def test_a_grid_gives_each_quantile_from_its_nearer_tail():
    def tail(x, upper):
        return np.where(upper, stats.logistic.sf(x), stats.logistic.cdf(x))

    q = np.array([1e-14, 0.3, 0.5, 0.9, 1 - 1e-14])
    found = quantiles_on_grid(tail, np.linspace(-40, 40, 999), q)
    np.testing.assert_allclose(found, stats.logistic.ppf(q), atol=1e-10)


def test_quantiles_within_an_atom_are_the_atom():
    def tail(x, upper):  # of max(z, 1)
        return np.where(upper, stats.norm.sf(x), stats.norm.cdf(x))

    found = quantiles_on_grid(tail, np.linspace(1, 8, 9), np.array([0.1, 0.7, 0.9]))
    np.testing.assert_allclose(found, [1, 1, stats.norm.ppf(0.9)])
