"""Densities on which lattices would agree on a wrong answer, or be refined in vain."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import tableball as tb
from tableball.errors import NotConverged
from tableball.integrate.lattice.integral import LatticeIntegral
from tableball.integrate.measure import Measure
from tableball.integrate.target import Axis
from tests.oracles import assert_moments


def on_a_lattice(log_density, dimensions):
    measure = Measure(lambda u, state: log_density(u), [Axis("x")] * dimensions)
    return LatticeIntegral(measure.target, measure.survey)


def normal(u):
    return stats.norm.logpdf(u).sum(axis=0)


def test_a_component_with_no_smooth_mode_is_not_left_out():
    with pm.Model() as model:
        parts = [pm.Normal.dist(), pm.Uniform.dist(30, 40)]
        x = pm.Mixture("x", [0.5, 0.5], parts, default_transform=None)
        pm.Logistic("y", 1e-9 * x + pm.Logistic("z"), observed=0.0)
    assert_moments(tb.solve(model)["x"], 17.5, np.sqrt(17.5**2 + (1 + 100 / 12) / 2))


def test_a_mode_on_a_kink_is_not_taken_to_be_as_light_as_it_looks():
    """It holds a twentieth of the variance."""

    def log_density(u):
        far = stats.laplace.logpdf(u, 40).sum(axis=0)
        return np.logaddexp(normal(u), np.log(3e-5) + far)

    with pytest.raises(NotConverged):
        on_a_lattice(log_density, 3)


def test_a_density_that_is_nan_where_it_still_matters_is_refused():
    with pytest.raises(NotConverged, match="right beside where it is large"):
        on_a_lattice(lambda u: np.where(u[0] > 3.9, np.nan, normal(u)), 3)


def test_a_jump_is_refused_before_the_costly_lattices():
    points = []

    def log_density(u):
        points.append(u.shape[1])
        return normal(u) + (u[0] > 0.7)

    with pytest.raises(NotConverged, match="too rough"):
        on_a_lattice(log_density, 3)
    assert sum(points) < 200_000
