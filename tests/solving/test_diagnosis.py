"""A failure of the method must not be blamed on the model, since then MCMC is not tried."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb
from tableball.errors import NotConverged
from tableball.integrate.line import LineIntegral


@pytest.mark.parametrize("shape", [1e-4, 1e-5, 1e-6])
def test_a_very_vague_proper_prior_is_not_called_improper(shape):
    with pm.Model():
        pm.Poisson("y", pm.Gamma("x", shape, shape) + 1, observed=[1, 2, 0])
        with pytest.raises(tb.NoExactSolution, match="too slowly"):
            tb.solve()


def test_a_nan_that_a_switch_masks_is_not_blamed(monkeypatch):
    def give_up(*_):
        raise NotConverged("it is too rough")

    monkeypatch.setattr(LineIntegral, "__init__", give_up)
    z = np.array([0.5, np.nan, 2.0])
    with pm.Model():
        x = pm.Laplace("x", 0, 1)
        pm.Normal("y", pt.switch(np.isnan(z), x, x * z), observed=np.zeros(3))
        with pytest.raises(tb.NoExactSolution, match="too rough"):
            tb.solve()
