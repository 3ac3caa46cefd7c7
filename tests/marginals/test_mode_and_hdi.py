"""Modes and shortest intervals, against formulas and brute force."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb


def prior(make):
    with pm.Model():
        x = make()
        return tb.solve()[x]


def brute_hdi(cdf, low, high, prob):
    x = np.linspace(low, high, 400_001)
    below = cdf(x)
    fits = below + prob <= below[-1]
    ends = np.interp(below[fits] + prob, below, x)
    best = (ends - x[fits]).argmin()
    return x[fits][best], ends[best]


def normal_mixture(weights, means, sds):
    z = pm.Categorical("z", weights)
    return pm.Normal("x", pt.constant(means)[z], pt.constant(sds)[z])


def test_skewed_monotone_and_unbounded_densities():
    a, b = np.array([3, 1, 40, 0.5, 1.05, 3e4]), np.array([39, 20, 1, 3, 10, 1e6])
    x = prior(lambda: pm.Beta("x", a, b))
    assert x.mode() == pytest.approx([2 / 40, 0, 1, 0, 0.05 / 9.05, 29_999 / 1_029_998], abs=1e-7)
    expected = [brute_hdi(stats.beta(*each).cdf, 0, 1, 0.9) for each in zip(a, b, strict=True)]
    assert np.transpose(x.hdi(0.9)) == pytest.approx(np.array(expected), abs=1e-5)
    assert x.hdi(0.9)[0][1] == 0
    assert x.hdi([[0.5], [1]])[1].shape == (2, 6)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, 0.5), (0.3, 0.9)])
def test_a_flat_top_or_two_poles_have_no_mode(a, b):
    with pytest.raises(tb.NoExactSolution, match="no one highest point"):
        prior(lambda: pm.Beta("x", a, b)).mode()


@pytest.mark.parametrize(
    ("weights", "means", "sds", "prob"),
    [
        ([0.7, 0.3], [0.0, 8.0], [1.0, 0.3], 0.9),
        ([0.49, 0.51], [0.0, 50.0], [0.5, 1.0], 0.505),  # only a narrow window avoids the gap
        ([0.998, 0.002], [0.0, 1.234], [1.0, 1e-4], 0.5),  # a spike between the first quantiles
    ],
)
def test_two_peaks(weights, means, sds, prob):
    x, parts = prior(lambda: normal_mixture(weights, means, sds)), stats.norm(means, sds)
    assert x.mode() == pytest.approx(means[np.argmax(np.divide(weights, sds))], abs=1e-5)
    expected = brute_hdi(lambda x: parts.cdf(x[:, None]) @ weights, -6, means[1] + 6, prob)
    assert x.hdi(prob) == pytest.approx(expected, abs=1e-3)


def test_twin_peaks_and_atoms_have_no_mode():
    with pytest.raises(tb.NoExactSolution, match="no one highest point"):
        prior(lambda: normal_mixture([0.5, 0.5], [-3.0, 3.0], [1.0, 1.0])).mode()
    clipped = prior(lambda: pt.maximum(pm.Normal("x"), 0))
    with pytest.raises(tb.NoExactSolution, match="exact values"):
        clipped.mode()
    assert clipped.hdi(0.9) == pytest.approx((0, stats.norm.ppf(0.9)), abs=1e-5)


def test_discrete():
    p = np.array([0.3, 0.02, 0.03, 0.25, 0.28, 0.12])
    z = prior(lambda: pm.Categorical("z", p))
    assert z.mode() == 0
    assert np.transpose(z.hdi([0.2, 0.35, 0.6, 0.99])).tolist() == [[0, 0], [3, 4], [3, 5], [0, 5]]
    assert prior(lambda: pm.Poisson("n", [0.5, 3, 7.5])).mode().tolist() == [0, 2, 7]


def test_by_quadrature_in_one_and_two_dimensions():
    assert prior(lambda: pm.LogNormal("x", 0, 0.8)).mode() == pytest.approx(np.exp(-0.64), abs=1e-4)
    cut = prior(lambda: pm.TruncatedNormal("x", 0, 1, lower=1))
    assert cut.mode() == 1
    assert cut.hdi(0.9) == pytest.approx((1, stats.truncnorm.ppf(0.9, 1, np.inf)), abs=1e-5)
    ratio = prior(lambda: pm.Gamma("x", 5, 1) / pm.Gamma("y", 8, 1))
    assert ratio.mode() == pytest.approx(4 / 9, abs=1e-3)
    expected = brute_hdi(stats.betaprime(5, 8).cdf, 0, 20, 0.9)
    assert ratio.hdi(0.9) == pytest.approx(expected, abs=1e-3)


def test_on_the_importance_route():
    with pm.Model():
        b = pm.Normal("b", shape=6)
        pm.Bernoulli("y", logit_p=b.sum(), observed=1)
        post = tb.solve(tolerance=0.01)
    assert post.route == "importance"
    # The data say nothing of a contrast, which is still a standard normal.
    z = (b[0] - b[1]) / np.sqrt(2)
    skewed, truth = post[pt.exp(z / 2)], stats.lognorm(0.5)
    assert skewed.mode() == pytest.approx(np.exp(-0.25), abs=0.1 * truth.std())
    assert skewed.hdi(0.9) == pytest.approx(brute_hdi(truth.cdf, 0, 20, 0.9), abs=0.1 * truth.std())
    assert post[abs(z)].mode() == 0
    # The second peaks at 0.73, but is only 3% higher there than at zero.
    for unclear in (z + 4 * pt.sign(b[2] - b[3]), abs(z + 1.1)):
        with pytest.raises(tb.NoExactSolution, match="no one highest point"):
            post[unclear].mode()


def test_a_probability_out_of_range_is_an_error():
    x = prior(lambda: pm.Normal("x"))
    with pytest.raises(ValueError, match="between 0 and 1"):
        x.hdi(90)
    with pytest.raises(ValueError, match="use mode"):
        x.hdi(0)


def test_a_density_that_rises_to_its_upper_bound_has_its_mode_there():
    assert prior(lambda: pm.TruncatedNormal("x", 3, 1, lower=0, upper=2)).mode() == pytest.approx(2)
    with pm.Model():
        pm.Normal("y", pm.Uniform("x", 0, 2), 1, observed=3.0)
        assert tb.solve()["x"].mode() == pytest.approx(2)


def test_a_density_that_cannot_be_found_has_no_mode():
    with pytest.raises(tb.NoExactSolution, match="too rough"):
        prior(lambda: pt.maximum(pm.Uniform("a"), pm.Uniform("b"))).mode()
