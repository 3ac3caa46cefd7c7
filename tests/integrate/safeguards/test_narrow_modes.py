"""Narrow modes that lie far apart are all found."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import BruteForce, rule

LEVELS = np.array([0, 1, 900, 3, 4, 5, 6, 7, 8, 9.0])


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (
            lambda: pm.Mixture(
                "x", [0.999, 0.001], [pm.Gamma.dist(2, 1), pm.Gamma.dist(mu=500, sigma=0.5)]
            ),
            2.498,
        ),
        (lambda: pm.Mixture("x", [0.5, 0.5], pm.Beta.dist([1, 3e5], [1, 7e5])), 0.4),
        (
            lambda: pm.Mixture(
                "x",
                [0.5, 0.5],
                [pm.MvNormal.dist(m, s * np.eye(2)) for m, s in (([0, 0], 1), ([30, -17], 0.01))],
            ),
            [15, -8.5],
        ),
        (
            lambda: pm.Logistic("x", pt.constant(LEVELS)[pm.Categorical("z", [0.1] * 10)], 0.01),
            LEVELS.mean(),
        ),
        (
            lambda: pm.StudentT(
                "x", 30, mu=pt.constant(LEVELS)[pm.Categorical("z", [0.1] * 10)], sigma=0.1
            ),
            LEVELS.mean(),
        ),
    ],
)
def test_a_narrow_component_of_a_prior(prior, mean):
    with pm.Model() as model:
        prior()
    np.testing.assert_allclose(tb.solve(model)["x"].mean(), mean, rtol=1e-6)


def test_a_narrow_line_in_a_spectrum():
    with pm.Model() as model:
        pm.Normal("y", 5 * pt.exp(-((pm.Uniform("x", 0, 1000) - 617) ** 2) / 0.02), observed=5.0)
    BruteForce(model, x=rule(0, 616, 618, 1000)).assert_matches(tb.solve(model))


def test_a_mode_for_each_way_to_choose_the_outliers():
    with pm.Model() as model:
        b = pm.Normal("b", 0, 1e3, shape=2)
        pm.StudentT(
            "y",
            4,
            mu=b[0] + b[1] * np.array([0, 0, 1, 1]),
            sigma=0.1,
            observed=[-500, 300, 100, 700],
        )
    modes = np.array([(left, right - left) for left in (-500, 300) for right in (100, 700)])
    weights = special.softmax(stats.norm.logpdf(modes, 0, 1e3).sum(axis=1))
    np.testing.assert_allclose(tb.solve(model)["b"].mean(), weights @ modes, atol=1e-3)
