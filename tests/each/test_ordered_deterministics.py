"""A gap in the rows is not closed if a Deterministic reads their order."""

import numpy as np
import pymc as pm
import xarray as xr

import tableball as tb


def test_a_query_never_sees_a_closed_gap():
    with pm.Model() as model:
        y = pm.Data("yo", np.zeros(3))
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=y)
        pm.Deterministic("second", y[1] + mu)
    data = xr.Dataset({"yo": (("set", "row"), [[1, 2, np.nan], [1, np.nan, 2]])})
    result = tb.solve_each(model, data, "set", query=lambda post: {"at": post["second"].mean()})
    np.testing.assert_allclose(result["at"], [2 + 3 / 3, np.nan])
