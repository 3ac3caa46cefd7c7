"""Events, and the summary of a whole posterior."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb
from tableball.errors import BudgetExceeded, NotConverged


def test_an_event_that_is_more_than_a_comparison():
    with pm.Model() as model:
        x = pm.Normal("x", 5, 2)
    estimate = tb.solve(model).prob((x > 0) & pt.eq(pt.floor(x), 4), random_seed=0)
    assert abs(estimate.value - (0.5 - stats.norm.cdf(-0.5))) < 4 * estimate.error


@pytest.fixture
def refusing_b(monkeypatch):
    """Return a function that solves a model, whose marginal of b then raises a given refusal."""
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pm.Normal("a", 1, 2)
        pm.Normal("b", dims="side")
        pm.Normal("c", 3, 4)
    marginal_of = tb.Posterior.__getitem__

    def solve(refusal):
        def get(posterior, name):
            if name == "b":
                raise refusal("the cause")
            return marginal_of(posterior, name)

        monkeypatch.setattr(tb.Posterior, "__getitem__", get)
        return tb.solve(model)

    return solve


@pytest.mark.filterwarnings("error")
def test_a_summary_leaves_out_a_variable_with_no_route(refusing_b):
    assert list(refusing_b(tb.NoExactSolution).summary().index) == ["a", "c"]


@pytest.mark.parametrize("refusal", [BudgetExceeded, NotConverged])
def test_a_summary_shows_a_route_that_failed(refusing_b, refusal):
    posterior = refusing_b(refusal)
    with pytest.warns(UserWarning, match=f"b is NaN .{refusal.kind}.: the cause") as caught:
        table = posterior.summary()
    assert caught[0].filename == __file__
    assert list(table.index) == ["a", "b[left]", "b[right]", "c"]
    np.testing.assert_allclose(table["mean"], [1, np.nan, np.nan, 3])
    np.testing.assert_allclose(table["sd"], [2, np.nan, np.nan, 4])
    assert list(posterior.summary("~b").index) == ["a", "c"]
    with pytest.raises(refusal):
        posterior.summary("b")
