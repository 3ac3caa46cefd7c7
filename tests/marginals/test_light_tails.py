"""Moments that the priors alone guarantee, and near misses in which they are lost."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb
from tableball.marginals.light_tails import has_light_tails


def walk(start):
    return pm.GaussianRandomWalk("x", init_dist=start, steps=5)


def is_light(build):
    with pm.Model() as model:
        pm.Deterministic("f", build())
    posterior = tb.solve(model)
    return has_light_tails(posterior.solution.factors, posterior.reading.value_of("f"))


@pytest.mark.parametrize(
    "build",
    [
        lambda: pt.exp(pm.Normal("a") + 3 * pm.HalfNormal("b")),
        lambda: pm.Gamma("a", 2, 1) ** 3 * pm.Laplace("b", 0, 1),
        lambda: pm.Normal("x", pm.Normal("mu"), pm.Exponential("tau")) ** 2,
        lambda: pt.exp(pm.Normal("x", 0, pm.Uniform("tau", 0, 2))),
        lambda: pm.math.sigmoid(pm.Cauchy("x", 0, 1)),
        lambda: pt.exp(walk(pm.Normal.dist())),
        lambda: pt.exp(pm.MvNormal("x", np.zeros(3), np.eye(3) + 1)),
        lambda: pt.exp(pm.ZeroSumNormal("x", shape=4)),
        lambda: pm.Gamma("x", 2, [1, 2, 3]),
    ],
)
def test_light_tails_are_recognised(build):
    assert is_light(build)


def undone_prior():
    x = pm.Normal("x")
    pm.Potential("undo", pt.minimum(x**2 / 2, 1e3))
    return x


@pytest.mark.parametrize(
    "build",
    [
        lambda: pt.exp(pm.Exponential("x")),
        lambda: pt.exp(pm.Normal("a") * pm.Normal("b")),
        lambda: pt.exp(pm.Normal("x", 0, pm.HalfNormal("tau"))),
        lambda: pm.Normal("x", 0, pm.HalfCauchy("tau", 1)),
        lambda: pm.Normal("x", 0, tau=pm.Gamma("precision", 0.1, 1)),
        lambda: pm.Exponential("x", pm.Exponential("rate")),
        lambda: 1 / pm.Exponential("x"),
        lambda: pm.StudentT("x", nu=2),
        lambda: pm.InverseGamma("x", 1, 1),
        lambda: walk(pm.Cauchy.dist(0, 1)),
        undone_prior,
    ],
)
def test_an_expression_with_no_variance_is_never_called_light(build):
    assert not is_light(build)


def test_a_series_keeps_the_heavy_tail_of_its_start():
    with pm.Model() as model:
        pm.AR("x", rho=[0.5], init_dist=pm.StudentT.dist(1.5), steps=5)
    assert not np.isfinite(tb.solve(model).summary()["sd"]).any()


def test_the_mean_of_a_walk_claims_no_error_if_its_start_has_an_unknown_tail():
    with pm.Model() as model:
        x = walk(pm.StudentT.dist(pm.Gamma("nu", 6, 0.2)))
    assert tb.solve(model).expect(x[-1], random_seed=1).error == np.inf


@pytest.mark.parametrize(
    ("location", "scale", "has_moments"),
    [
        (lambda: pm.StudentT("mu", 1.5) / 32, lambda: 1, False),
        (lambda: 0, lambda: 1 + pm.HalfCauchy("tau", 1e-4), False),
        (lambda: pm.StudentT("mu", 10), lambda: pm.HalfStudentT("tau", 10), True),
    ],
)
def test_a_prediction_inherits_the_tails_of_its_parents(location, scale, has_moments):
    with pm.Model() as model:
        top = pm.Deterministic("top", pm.Normal("x", location(), scale(), shape=6).max())
    posterior = tb.solve(model)
    assert np.isfinite(posterior.summary("top").loc["top", "sd"]) == has_moments
    assert np.isfinite(posterior.expect(top, random_seed=1).error) == has_moments
