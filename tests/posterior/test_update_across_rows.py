"""An update is refused if a computation across rows would make it differ from one solve."""

import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb


def test_one_lucky_batch_does_not_excuse_the_next():
    with pm.Model() as model:
        x = pm.Data("x", [0.0, 0, 1, 2])
        pm.Normal("y", pm.Normal("b") * (x - x.min()), observed=[0.0, 0, 1, 2])
    posterior = tb.solve(model).update({"x": [0, 1, 2], "y": [0, 1, 2]})
    with pytest.raises(tb.NoExactSolution, match="across rows"):
        posterior.update({"x": [3, 4], "y": [3, 4]})


@pytest.mark.parametrize("observed", [lambda y: y[1:], pt.diff, pt.mean])
def test_an_update_of_observations_that_span_rows_is_refused(observed):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=observed(pm.Data("series", [1.0, 2, 4])))
    with pytest.raises(tb.NoExactSolution, match="across rows"):
        tb.solve(model).update({"series": [8.0, 9, 11]})
