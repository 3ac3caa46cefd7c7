"""The polynomial that stands in for a costly density, on products of log gammas."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from tableball.integrate.importance import response_surface as surfaces
from tableball.integrate.importance.response_surface import COSTLY, response_surface
from tableball.integrate.safeguards.newton import climb
from tableball.integrate.target import Axis, Target

TOLERANCE = 0.01
MIXING = np.array([[1.0, 0.6], [0.0, 2.0]])


def fitted(log_density, cost=COSTLY):
    target = Target(lambda u: log_density(MIXING @ u).sum(axis=0), [Axis("a"), Axis("b")], cost)
    mode = climb(target, np.zeros((1, 2)))
    return target, *response_surface(target, mode, TOLERANCE, np.random.default_rng(0))


def log_gamma(shape):
    return stats.loggamma(shape, -np.log(shape))


@pytest.mark.parametrize("shape", [150, 3000])
def test_the_stated_bias_covers_that_of_the_mass_and_the_quantiles(shape):
    truth = log_gamma(shape)
    _, stand_in, bias = fitted(truth.logpdf)
    assert 0 < bias < TOLERANCE
    assert stand_in.cost < COSTLY / 100
    x, step = np.linspace(*truth.ppf([1e-12, 1 - 1e-12]), 301, retstep=True)
    points = np.linalg.solve(MIXING, np.reshape(np.meshgrid(x, x), (2, -1)))
    masses = np.exp(stand_in(points)).reshape(len(x), -1).sum(axis=0) * step**2
    assert abs(np.log(masses.sum())) < bias
    # To first order, a quantile moves by the change in the cdf over the density.
    change = np.cumsum(masses / masses.sum() - truth.pdf(x) * step)
    inside = (truth.cdf(x) > 0.05) & (truth.cdf(x) < 0.95)
    assert (np.abs(change / truth.pdf(x))[inside] < bias * truth.std()).all()


@pytest.mark.parametrize(
    ("log_density", "cost"),
    [
        (log_gamma(3000).logpdf, COSTLY / 2),
        (log_gamma(8).logpdf, COSTLY),
        (lambda x: np.logaddexp(-(x**2) / 2, -11 - (x / 100) ** 2), COSTLY),
        (lambda x: np.where(x > -2, -(x**2) / 2, -np.inf), COSTLY),
        (lambda x: -(x**2) / 2 + 0.02 * np.cos(6 * x) * np.tanh(x) ** 4, COSTLY),
    ],
    ids=["cheap", "skewed", "far mass", "cut off", "rippled"],
)
def test_any_other_density_is_kept(log_density, cost):
    target, kept, bias = fitted(log_density, cost)
    assert (kept, bias) == (target, 0)


def test_the_error_is_that_of_fitting_again_without_each_point():
    scores = surfaces.TRIAL_WIDTH * np.random.default_rng(0).normal(size=(2, 40))
    excess = 0.1 * np.sin(scores).prod(axis=0)
    heights = excess - (scores**2).sum(axis=0) / 2
    weights = special.softmax(heights - stats.norm.logpdf(scores, 0, surfaces.TRIAL_WIDTH).sum(0))
    powers = [pair for pair in product(range(4), repeat=2) if sum(pair) <= 3]
    design = np.prod(scores.T[:, None] ** powers, axis=-1)
    misses = []
    for left_out in range(40):
        roots = np.sqrt(weights) * (np.arange(40) != left_out)
        coefficients, *_ = np.linalg.lstsq(design * roots[:, None], excess * roots)
        misses.append(excess[left_out] - design[left_out] @ coefficients)
    expected = np.sqrt(np.square(misses) @ weights)
    assert surfaces._Surface(scores, heights, 3).error == pytest.approx(expected)
