"""The panels against QUADPACK, which is told where the trouble is."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate

from tableball.integrate.panels.adaptive import resolve
from tableball.integrate.panels.chebyshev import COARSE_WEIGHTS, NODES, WEIGHTS
from tableball.integrate.target import Axis, penalised

# Each log density, and points that cut its support into smooth pieces.
DENSITIES = {
    "normal": (lambda u: -(u**2) / 2, [-40, 0, 40]),
    "kink": (lambda u: -np.abs(u - 0.3), [-80, 0.3, 80]),
    "jump": (lambda u: -(u**2) / 2 + (u > 0.7), [-40, 0.7, 40]),
    "edge": (lambda u: np.where(u > 0.7, -u, -np.inf), [0.7, 80]),
    "heavy tails": (lambda u: -np.log1p(u**2), [-np.inf, 0, np.inf]),
    "narrow and far": (lambda u: -(((u - 321) / 1e-3) ** 2) / 2, [320.96, 321, 321.04]),
    "narrow support": (
        lambda u: np.where(np.abs(u - 5) < 1e-4, u, penalised(np.abs(u - 5))),
        [5 - 1e-4, 5 + 1e-4],
    ),
}


def slow_log_mass(log_density, cuts):
    pieces = [
        integrate.quad(lambda u: np.exp(log_density(u)), low, high, epsabs=0, epsrel=1e-11)[0]
        for low, high in pairwise(cuts)
    ]
    return np.log(sum(pieces))


def resolved(density, lines=1, heaviest=None):
    return resolve(density, lines, Axis("u"), np.empty(0), 1e-8, heaviest)


@pytest.mark.parametrize(("nodes", "weights"), [(NODES, WEIGHTS), (NODES[::2], COARSE_WEIGHTS)])
def test_the_weights_integrate_polynomials_exactly(nodes, weights):
    powers = np.arange(len(nodes))
    exact = np.where(powers % 2, 0, 2 / (powers + 1))
    np.testing.assert_allclose(nodes ** powers[:, None] @ weights, exact, atol=1e-14)


@pytest.mark.parametrize(("log_density", "cuts"), DENSITIES.values(), ids=DENSITIES)
def test_the_mass_and_its_error(log_density, cuts):
    panels, [error] = resolved(lambda line, u: log_density(u))
    assert error < 1e-6
    assert abs(panels.log_masses(1)[0] - slow_log_mass(log_density, cuts)) < error + 1e-10


def test_lines_that_are_resolved_together_are_as_if_alone():
    functions = [log_density for log_density, _ in DENSITIES.values()]
    together, _ = resolved(
        lambda line, u: np.choose(line, [f(u) for f in functions]), len(functions)
    )
    for number, function in enumerate(functions):
        # As a pair, since a single line is also cut round its peak.
        pair, _ = resolved(lambda line, u, function=function: function(u), lines=2)
        alone = pair.only(pair.line == 0)
        np.testing.assert_array_equal(together.centre[together.line == number], alone.centre)


def test_a_light_slice_gets_fewer_panels():
    panels, _ = resolved(lambda line, u: -np.abs(u - 0.3) - 20 * line, 2, heaviest=-np.inf)
    heavy, light = np.bincount(panels.line)
    assert light < heavy
    assert np.exp(panels.log_masses(2)) == pytest.approx([2, 2 * np.exp(-20)], abs=1e-8)
