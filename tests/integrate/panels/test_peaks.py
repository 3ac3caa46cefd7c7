"""A single line, which is cut round its peak, against closed forms and against plain halving."""

import numpy as np
import pytest
from scipy import special

from tableball.integrate.panels.adaptive import resolve
from tableball.integrate.target import Axis


def resolved(log_density, lines):
    calls = []

    def density(line, u):
        calls.append(len(u))
        return log_density(u)

    with np.errstate(all="ignore"):
        panels, errors = resolve(density, lines, Axis("u"), np.empty(0), 1e-8)
    return panels.log_masses(lines)[0], errors[0], len(calls)


@pytest.mark.parametrize("shape", [300, 1e4, 1e6])
@pytest.mark.parametrize("peak", [-3.0, 0.0137, 0.5, 1.04, 2.9])  # two are at first edges
def test_the_log_of_a_gamma_takes_fewer_rounds(shape, peak):
    def log_density(u):
        return shape * (u - peak - np.expm1(u - peak))

    log_mass, error, calls = resolved(log_density, lines=1)
    exact = special.gammaln(shape) - shape * np.log(shape) + shape
    assert abs(log_mass - exact) < error + 1e-8 < 1e-6
    assert calls < resolved(log_density, lines=2)[2]


@pytest.mark.parametrize("gap", [3, 8, 12, 30, 300])
@pytest.mark.parametrize("weight", [1e-4, 1, 1e4])
def test_a_second_peak_beside_the_first_is_kept(gap, weight):
    def log_density(u):
        z = (u - 0.5) / 1e-3
        return np.logaddexp(-(z**2) / 2, np.log(weight) - (z - gap) ** 2 / 2)

    log_mass, _, _ = resolved(log_density, lines=1)
    assert log_mass == pytest.approx(np.log((1 + weight) * 1e-3 * np.sqrt(2 * np.pi)), abs=1e-7)
