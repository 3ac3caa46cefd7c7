"""The window of an unbounded count reaches its far modes and its tail, or the solver refuses."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb


@pytest.mark.parametrize(
    "count",
    [
        lambda: pm.Poisson("n", 5000.0 * pm.Bernoulli("z", 0.5)),
        lambda: pm.ZeroInflatedPoisson("n", pm.Beta("w", 2, 2), 5000.0),
        lambda: pm.Poisson("n", pt.switch(pm.Normal("x") > 0, 5000.0, 0.0)),
    ],
)
def test_a_far_mode_that_the_parents_switch_on(count):
    with pm.Model() as model:
        pm.Binomial("y", count(), 1e-4, observed=0)
    assert tb.solve(model)["n"].sf(100) == pytest.approx(special.expit(-0.5), abs=1e-6)


def test_a_far_mode_beyond_the_budget_is_refused():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 1e9 * pm.Bernoulli("z", 0.5)), 1e-9, observed=0)
    with pytest.raises(tb.NoExactSolution, match="n is unbounded"):
        tb.solve(model)


def test_a_far_mode_that_a_mixture_likelihood_makes():
    with pm.Model() as model:
        pm.NormalMixture(
            "y", [0.99, 0.01], pt.stack([pm.Poisson("n", 3), 0.0]), [1, 5], observed=300.0
        )
    n = np.arange(1000)
    logs = np.logaddexp(
        np.log(0.99) + stats.norm.logpdf(300, n), np.log(0.01) + stats.norm.logpdf(300, 0, 5)
    )
    assert tb.solve(model)["n"].mean() == pytest.approx(
        special.softmax(logs + stats.poisson.logpmf(n, 3)) @ n
    )


def test_a_moment_that_lives_in_the_tail_of_a_count_is_refused():
    with pm.Model() as model:
        k = pm.Geometric("k", 0.5)
        pm.Deterministic("prize", 2.0**k)
        pm.Deterministic("square", k**2)
    posterior = tb.solve(model)
    assert posterior["prize"].cdf(4) == pytest.approx(0.75)
    assert posterior["square"].mean() == pytest.approx(6)
    with pytest.raises(tb.NoExactSolution, match="far tail"):
        posterior["prize"].mean()


def test_an_impossible_count_under_an_unbounded_parent():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 3), 0.5, observed=-1)
    with pytest.raises(tb.NoPosterior, match="y has probability zero"):
        tb.solve(model)
