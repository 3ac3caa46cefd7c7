"""Checking draws of a random matrix, which the solver knows only by its ingredients."""

import numpy as np
import pymc as pm
import pytest

import tableball as tb

Y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 2]], 12)
COVARIANCES = {
    "LKJCholeskyCov": lambda: {
        "chol": pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
    },
    "LKJCorr": lambda: {"chol": pm.LogNormal("s") * pm.LKJCorr("x", n=2, eta=2)},
    "Wishart": lambda: {"cov": pm.Wishart("x", nu=5, V=np.eye(2))},
}


@pytest.mark.parametrize("family", COVARIANCES)
def test_exact_draws_pass_until_one_matrix_is_impossible(family):
    with pm.Model() as model:
        pm.MvNormal("y", 0, **COVARIANCES[family](), observed=Y)
    posterior = tb.solve(model)
    draws = posterior.sample(500, chains=2, random_seed=1)
    assert str(tb.check(draws, posterior)).startswith("PASS")
    draws.posterior["x"].values[0, 3] *= -1
    assert str(tb.check(draws, posterior)).startswith("FAIL")


def test_the_diagonal_of_a_correlation_matrix_may_be_rounded_but_not_wrong():
    with pm.Model() as model:
        pm.MvNormal("y", 0, **COVARIANCES["LKJCholeskyCov"](), observed=Y)
    posterior = tb.solve(model)
    draws = posterior.sample(500, chains=2, random_seed=1)
    for diagonal, verdict in [(np.nextafter(1, 2), "PASS"), (0.9, "FAIL")]:
        draws.posterior["x_corr"].values[0, :, 1, 1] = diagonal
        assert str(tb.check(draws, posterior, var_names=["x", "x_corr"])).startswith(verdict)
