"""Differences, ratios and comparisons of many pairs at once, against formulas and SciPy's quad."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import tableball as tb

# Ordinary arms, no sales, widths far apart, poles at both ends, and no failures.
A = np.array([[31, 45], [1, 3], [3e4, 2], [0.5, 0.5], [20, 9]])
B = np.array([[970, 950], [50, 60], [1e6, 30], [0.5, 4], [1, 1]])


def solved(make):
    with pm.Model():
        x = make()
        return x, tb.solve()


def over_second(function, y):
    """Average a function over one distribution, on the scale of its probabilities."""
    edges = [1e-6, 1e-4, 1e-2, 0.5, 1 - 1e-2, 1 - 1e-4, 1 - 1e-6]
    return integrate.quad(lambda q: function(y.ppf(q)), 0, 1, points=edges, limit=200)[0]


@pytest.fixture(scope="module")
def betas():
    return solved(lambda: pm.Beta("x", A, B))


@pytest.mark.parametrize("form", ["difference", "ratio"])
def test_quantiles_of_betas(betas, form):
    x, post = betas
    marginal = post[x[:, 0] - x[:, 1] if form == "difference" else x[:, 0] / x[:, 1]]
    for a, b, t in zip(A, B, marginal.ppf(0.93), strict=True):
        first, second = stats.beta(a[0], b[0]), stats.beta(a[1], b[1])
        slope, offset = (1, t) if form == "difference" else (t, 0)
        below = over_second(lambda y: first.cdf(slope * y + offset), second)  # noqa: B023
        assert below == pytest.approx(0.93, abs=1e-6)


def test_a_ratio_of_gammas_is_beta_prime_however_it_is_spelled():
    shapes = np.array([[5, 8], [0.7, 3], [400, 2.5], [2, 1.5], [2, 0.9]])
    x, post = solved(lambda: pm.Gamma("x", shapes, [1, 3]))
    a, b, truth = x[:, 0], x[:, 1], stats.betaprime(*shapes.T, scale=3)
    ratio, q = post[a / b], np.array([[1e-6], [0.3], [0.999]])
    assert ratio.ppf(q) == pytest.approx(truth.ppf(q), rel=1e-6)
    assert ratio.pdf(truth.ppf(q)) == pytest.approx(truth.pdf(truth.ppf(q)), rel=1e-6)
    assert ratio.mean() == pytest.approx(truth.mean())
    assert ratio.var() == pytest.approx(truth.var())
    assert ratio.entropy()[0] == pytest.approx(
        over_second(
            lambda t: -stats.betaprime.logpdf(t, 5, 8, scale=3), stats.betaprime(5, 8, scale=3)
        )
    )
    assert post[100 * (a - b) / b].cdf(50) == pytest.approx(truth.cdf(1.5))
    assert post[1 - a / b].ppf(0.1) == pytest.approx(1 - truth.ppf(0.9))
    assert post.prob(a > 1.1 * b).value == pytest.approx(truth.sf(1.1))
    assert post.prob(1 - a / b > 0.3).value == pytest.approx(truth.cdf(0.7))


def test_a_difference_of_exponentials_is_laplace():
    x, post = solved(lambda: pm.Exponential("x", [[1], [5]], shape=(2, 2)))
    gap, truth, t = post[x[:, 1] - x[:, 0]], stats.laplace(0, [1, 0.2]), [[-2], [0], [0.1]]
    assert gap.cdf(t) == pytest.approx(truth.cdf(t), rel=1e-6)
    assert gap.pdf(t) == pytest.approx(truth.pdf(t), rel=1e-6)
    assert gap.std() == pytest.approx(truth.std())
    assert (gap.sf(100) > 0).all()


@pytest.mark.parametrize(
    ("make", "one", "other"),
    [
        (pm.InverseGamma, stats.invgamma(4, scale=2), stats.invgamma(3, scale=1)),
        (pm.Pareto, stats.pareto(4, scale=2), stats.pareto(3, scale=1)),
        (pm.Weibull, stats.weibull_min(4, scale=2), stats.weibull_min(3, scale=1)),
    ],
)
def test_separate_variables_of_other_families(make, one, other):
    (x, y), post = solved(lambda: (make("x", 4, 2, shape=2), make("y", 3, 1, shape=2)))
    assert post[x / y].mean() == pytest.approx(one.mean() * other.expect(lambda y: 1 / y))
    expected = over_second(lambda y: one.sf(y + 0.5), other)
    assert post.prob(x - y > 0.5).value == pytest.approx(expected, abs=1e-6)


def test_dependent_elements_are_not_taken_for_independent():
    p, post = solved(lambda: pm.Dirichlet("p", [[2, 3, 4], [5, 1, 1]]))
    assert post[p[:, 0] - p[:, 1]].var()[0] == pytest.approx((2 * 7 + 3 * 6 + 2 * 2 * 3) / 810)
    x, post = solved(lambda: pm.Gamma("x", [5, 8], 1))
    assert post[x / x[0]].mean() == pytest.approx([1, 8 / 4], abs=1e-5)


def test_thresholds_and_normal_arms(betas):
    x, post = betas
    above = post.prob(x > 0.03)
    assert above.method == "exact"
    assert above.value == pytest.approx(stats.beta.sf(0.03, A, B))
    x, post = solved(lambda: pm.Normal("x", [[0, 1], [2, 0]], 1))
    assert post.prob(x[:, 1] > x[:, 0]).value == pytest.approx(stats.norm.cdf([1, -2], 0, 2**0.5))
