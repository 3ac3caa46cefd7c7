"""Priors with atoms, certainties or a neighbourhood structure mean what they do in PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import tableball as tb
from tests.oracles import draws_of


@pytest.mark.parametrize(
    ("with_atom", "chance_of_zero"),
    [
        (lambda: pm.Censored("x", pm.Normal.dist(), 0, None), 0.5),
        (
            lambda: pm.CustomDist(
                "x", dist=lambda size: pt.floor(pm.Exponential.dist(1, size=size))
            ),
            1 - np.exp(-1),
        ),
        (lambda: pm.HurdleGamma("x", 0.3, 2, 1), 0.7),
        (lambda: pm.Mixture("x", [0.4, 0.6], [pm.DiracDelta.dist(0.0), pm.Normal.dist(3)]), 0.4),
        (
            lambda: pm.CustomDist(
                "x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, np.inf)
            ),
            0.5,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*discrete and continuous")
def test_a_free_variable_with_an_atom_is_drawn_but_never_integrated(with_atom, chance_of_zero):
    with pm.Model() as model:
        x = with_atom()
        posterior = tb.solve()
        pm.Normal("y", x, observed=1.0)
    assert (draws_of(posterior, 1000)["x"] == 0).mean() == pytest.approx(chance_of_zero, abs=0.07)
    for question in (lambda: posterior["x"], lambda: tb.solve(model)):
        with pytest.raises(tb.NoExactSolution, match="exact values"):
            question()


def test_probabilities_of_exactly_zero_and_one():
    with pm.Model() as model:
        z = pm.Bernoulli("z", [0, 0.5, 1])
        pm.Normal("y", z + pm.Dirichlet("whole", [2.0]), observed=[1.2, 1.3, 1.4])
        pm.Bernoulli("copy", z[:2] * pm.Bernoulli("works", 1.0), shape=2)
    posterior = tb.solve(model)
    np.testing.assert_allclose(posterior["z"].mean(), [0, special.expit(-0.2), 1])
    np.testing.assert_allclose(posterior["copy"].mean(), [0, special.expit(-0.2)])
    assert posterior["whole"].mean() == 1


def test_a_conditional_autoregression():
    neighbours, y = np.eye(3, k=1) + np.eye(3, k=-1), np.array([1.0, 0, 2])
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("x", np.zeros(3), neighbours, 0.5, 2.0), observed=y)
    precision = 2 * (np.diag(neighbours.sum(1)) - 0.5 * neighbours) + np.eye(3)
    np.testing.assert_allclose(
        tb.solve(model)["x"].mean(), np.linalg.solve(precision, y), atol=1e-4
    )
