import numpy as np
import pymc as pm
import pytest

import tableball as tb
from tableball.errors import NotConverged
from tableball.integrate.panels.adaptive import resolve
from tableball.integrate.panels.chebyshev import Panels
from tableball.integrate.panels.checks import peak_bounds
from tableball.integrate.target import Axis, Diverges


@pytest.mark.parametrize("power", [1, 2, 4])
def test_a_concave_peak_is_below_its_bound_wherever_it_lies(power):
    places, edges = np.linspace(-0.6, 0.6, 201), np.array([-1, 0.1, 0.3, 1])

    def density(line, u):  # of t, it peaks at 0
        return -(np.abs((np.arcsinh(u) - places[line]) / 1e-3) ** power) - np.log(np.hypot(1, u))

    panels = Panels.between(density, len(places), edges)
    holds_peak = np.abs(places[panels.line] - panels.centre) < panels.half
    assert (peak_bounds(panels)[holds_peak] >= 0).all()


@pytest.mark.parametrize(
    ("log_density", "failure", "reason"),
    [
        (lambda u: np.where(u > 3, np.nan, -(u**2) / 2), NotConverged, "is NaN right beside"),
        (lambda u: -1.01 * np.log(np.hypot(1, u)), NotConverged, "falls off too slowly"),
        (lambda u: -np.log(np.hypot(1, u)), Diverges, "u"),
    ],
)
def test_a_density_that_is_cut_off_while_it_matters(log_density, failure, reason):
    with pytest.raises(failure, match=reason):
        resolve(lambda line, u: log_density(u), 1, Axis("u"), np.empty(0), 1e-8)


def test_a_support_only_some_thousand_floats_wide_is_refused():
    with pm.Model() as model:
        square = pm.Normal("x", 1, 10) ** 2
        pm.Uniform("y", square - 1e-10, square + 1e-10, observed=50.0)
    with pytest.raises(tb.NoExactSolution, match="the error stays"):
        tb.solve(model)
