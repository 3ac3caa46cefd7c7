"""Every way to ask for a marginal must agree with the model's own draws, or refuse."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb
from tableball.errors import Refusal, attempt
from tests.oracles import draws_of

DRAWS = 20_000
LEAVES = {
    "normal": lambda x, shape: pm.Normal("leaf", x, 1, shape=shape),
    "logistic": lambda x, shape: pm.Logistic("leaf", x, 1, shape=shape),
    "censored": lambda x, shape: pm.Censored("leaf", pm.Normal.dist(x, 1), 0, None, shape=shape),
    "hurdle": lambda x, shape: pm.HurdleGamma("leaf", pt.sigmoid(x), 2, 1, shape=shape),
    "binomial": lambda x, shape: pm.Binomial("leaf", 3, logit_p=x, shape=shape),
}
HAS_ATOMS = {"censored", "hurdle"}


@pytest.mark.parametrize(
    ("kind", "shape", "switched"), [*product(LEAVES, [(), (2,)], [False, True])]
)
def test_a_prediction(kind, shape, switched):
    with pm.Model():
        x = pm.Normal("x", 0, 1)
        pm.Normal("y", x + (pm.Bernoulli("k", 0.5) if switched else 0), 1, observed=0.3)
        LEAVES[kind](x, shape)
        posterior = tb.solve()
    figures = attempt(lambda: (posterior["leaf"].mean(), posterior["leaf"].cdf(0)))
    if isinstance(figures, Refusal):
        assert kind in HAS_ATOMS
        return
    draws = draws_of(posterior, DRAWS)["leaf"]
    for figure, values in zip(figures, [draws, draws <= 0], strict=True):
        assert (np.abs(figure - values.mean(0)) < 4.5 * values.std(0) / np.sqrt(DRAWS)).all()


def test_a_narrow_bump_counts_in_every_discrete_state():
    with pm.Model():
        x = pm.Normal("x", 0, 1)
        pm.Normal("y", x + pm.Bernoulli("k", 0.5), 1, observed=0.3)
        estimate = tb.solve().expect(pt.exp(-(((x - 0.2) / 1e-3) ** 2)), random_seed=0)
    residuals = 0.3 - np.arange(2)
    joint = stats.norm.pdf(0.2) * stats.norm.pdf(residuals - 0.2).sum()
    truth = 1e-3 * np.sqrt(np.pi) * joint / stats.norm.pdf(residuals, 0, np.sqrt(2)).sum()
    assert abs(estimate.value - truth) < min(4 * estimate.error + 1e-8, 0.3 * truth)


def test_a_vector_of_counts_and_reals_has_no_one_density():
    with pm.Model():
        pm.Deterministic("both", pt.stack([pm.Bernoulli("k", 0.3), pm.Normal("x")]))
        both = tb.solve()["both"]
    np.testing.assert_allclose(both.cdf(0), [0.7, 0.5])
    with pytest.raises(tb.NoExactSolution, match="no density"):
        both.pdf(1)
