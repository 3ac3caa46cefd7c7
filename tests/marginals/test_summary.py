"""What a summary shows of a marginal's own figures."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import tableball as tb
from tableball.marginals.summary import summary_of


@pytest.fixture(scope="module")
def posterior():
    with pm.Model() as model:
        pm.Deterministic("wait", 1 / pm.Gamma("rate", 2.001, 1))
    return tb.solve(model)


def test_only_the_figure_that_is_refused_is_nan(posterior):
    truth = stats.invgamma(2.001)
    [row] = summary_of([posterior["wait"]], 0.9).to_numpy()
    np.testing.assert_allclose(row, [truth.mean(), np.nan, *truth.interval(0.9)], rtol=1e-6)
    with pytest.raises(tb.NoExactSolution) as refusal:
        posterior["wait"].std()
    assert refusal.value.kind == "not converged"
