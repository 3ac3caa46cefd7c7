"""The cosine series, beside its plain formula and distributions that are known."""

import numpy as np
import pytest
from scipy import stats

from tableball.marginals.cosine_series import CosineSeries, Settings, cosine_coefficients

Q = np.array([1e-4, 0.02, 0.3, 0.5, 0.9, 0.9999])
FIRST = np.zeros(len(Q), int)


def normal_lattice(step=0.12):
    """Two standard normals, on a grid that is turned so that neither lies along it."""
    u, v = (x.ravel() for x in np.meshgrid(*[np.arange(-8, 8, step)] * 2))
    weights = np.exp(-(u**2 + v**2) / 2)
    return 0.6 * u + 0.8 * v, 0.8 * u - 0.6 * v, weights / weights.sum()


def fitted(modes, low=-np.inf, high=np.inf):
    return CosineSeries(modes, Settings(low, high, aligned=False, tolerance=1e-6))


def slow_coefficients(angles, weights, count):
    return [
        sum(w * np.cos(k * t) for t, w in zip(angles, weights, strict=True))
        for k in range(1, count + 1)
    ]


def test_the_recurrence_gives_the_mean_of_each_cosine():
    angles = np.linspace(0, np.pi, 200)
    weights = stats.norm.pdf(angles, 1.4, 0.2) * angles[1]
    [found], [omitted] = cosine_coefficients(angles[None], weights[None], aligned=False)
    np.testing.assert_allclose(found, slow_coefficients(angles, weights, len(found)), atol=1e-14)
    k = np.arange(1, len(found) + 2)
    truth = np.cos(1.4 * k) * np.exp(-((0.2 * k) ** 2) / 2)
    np.testing.assert_allclose(found, truth[:-1], atol=1e-10)
    assert abs(truth[-1]) < omitted < 1e-10


def test_the_series_stops_before_the_nodes_own_frequency():
    angles = np.linspace(0, np.pi, 21)  # order 40 cannot be told from order 0
    weights = stats.norm.pdf(angles, 1.4, 0.25) * angles[1]
    [found], _ = cosine_coefficients(angles[None], weights[None], aligned=True)
    assert 15 < len(found) <= 21
    assert abs(slow_coefficients(angles, weights, 40)[-1]) == pytest.approx(1)


CASES = {
    "the real line": (lambda x, y: x + 2 * y, stats.norm(0, np.sqrt(5))),
    "a lower bound": (lambda x, y: np.exp(x), stats.lognorm(1)),
    "an upper bound": (lambda x, y: np.log(stats.norm.cdf(x)), stats.weibull_max(1)),
    "two bounds": (lambda x, y: stats.beta.ppf(stats.norm.cdf(x), 3, 5), stats.beta(3, 5)),
    "heavy tails": (lambda x, y: stats.t.ppf(stats.norm.cdf(x.clip(-8, 8)), 3), stats.t(3)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_known_distribution_is_recovered(case):
    function, truth = CASES[case]
    x, y, weights = normal_lattice()
    series, points = fitted([(function(x, y), weights)], *truth.support()), truth.ppf(Q)
    np.testing.assert_allclose(series.tail(FIRST, points, False), Q, atol=1e-7)
    np.testing.assert_allclose(series.tail(FIRST, points, True), 1 - Q, atol=1e-7)
    np.testing.assert_allclose(series.density(FIRST, points), truth.pdf(points), rtol=1e-3)
    np.testing.assert_allclose(truth.cdf(series.ppf(FIRST, Q)), Q, atol=1e-7)
    assert series.density(FIRST[:2], np.add(truth.support(), [-1, 1])).tolist() == [0, 0]


def test_modes_far_apart_each_have_a_series():
    x, _, weights = normal_lattice()
    series = fitted([(x, 0.3 * weights), (1e4 + x / 100, 0.7 * weights)])
    found = series.tail(FIRST[:3], np.array([1, 500, 1e4 - 0.01]), False)
    truth = [0.3 * stats.norm.cdf(1), 0.3, 0.3 + 0.7 * stats.norm.cdf(-1)]
    np.testing.assert_allclose(found, truth, atol=1e-7)
