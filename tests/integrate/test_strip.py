"""What the strip must refuse. It is the only integrator here, so that no other steps in."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb
from tableball.integrate import integrators
from tableball.integrate.strip import StripIntegral


@pytest.fixture(autouse=True)
def only_the_strip(monkeypatch):
    monkeypatch.setattr(integrators, "INTEGRATORS", [StripIntegral])
    monkeypatch.setattr(StripIntegral, "forecast", lambda survey: 1000)


def weak_cycle(days, level):
    t = np.arange(float(days))
    wave = 0.1 * pt.cos(2 * np.pi * t / pm.Uniform("period", 2.5, 60))
    pm.Normal("y", level + wave, 1, observed=np.random.default_rng(0).normal(size=days))


def test_a_far_mode_too_light_for_the_mass_but_not_for_the_variance():
    with pm.Model() as model:
        b = pm.Normal("b", 0, 165)
        weak_cycle(50, level=b * (b + 1000) / 1000)
    with pytest.raises(tb.NoExactSolution, match="modes along both axes"):
        tb.solve(model)


def test_a_far_mode_that_the_search_misses_among_the_side_lobes():
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2000)
        weak_cycle(300, level=b * (b + 1000) / 1000)
    with pytest.raises(tb.NoExactSolution, match="modes along both axes"):
        tb.solve(model)


def test_a_density_too_skewed_across_for_the_steps():
    with pm.Model() as model:
        weak_cycle(20, level=1e-6 * pm.Gamma("b", 0.3, 1) ** 2)
    with pytest.raises(tb.NoExactSolution, match="not smooth along b"):
        tb.solve(model)
