"""Models that look like plates and are not, and groups that could mislead a rule."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests import oracles
from tests.plates import nested
from tests.plates.nested import OUTER, SHARED, TAU, Nested, binomial, crossed, spread

HITS = np.array([2, 2, 5, 0, 2, 3])
X, INNER = nested.line(farthest=64)
PRIOR = stats.norm.logpdf(X, 0, TAU) + INNER


def effects():
    return pm.Normal("x", 0, spread(), shape=len(HITS))


def test_two_groups_that_share_one_row_are_one_group():
    with pm.Model():
        x = effects()
        pm.Binomial("y", 6, logit_p=pt.concatenate([x, x[:1] - x[4:5]]), observed=[*HITS, 6])
        posterior = tb.solve()
    # With no row of its own, a group's second effect integrates to one.
    own, other, inner = crossed(*[nested.SHORT_LINE] * 2)
    likelihood = binomial(HITS[[0, 1, 2, 3, 5], None], own)
    likelihood[0] += binomial(HITS[4], other) + binomial(6, own - other)
    prior = stats.norm.logpdf(own, 0, TAU) + stats.norm.logpdf(other, 0, TAU) + inner
    truth = Nested(OUTER, prior, likelihood)
    nested.assert_matches(posterior, truth, SHARED, {}, 1e-4)
    means = np.insert(truth.of_groups(own), 4, truth.of_groups(other)[0])
    np.testing.assert_allclose(posterior["x"].mean(), means, atol=1e-5)
    draws = oracles.draws_of(posterior, nested.DRAWS)["x"]
    nested.assert_mean(draws[:, 0] * draws[:, 4], truth.of_groups(own * other)[0])


LINKS = {
    "potential on a sum": lambda x: pm.Potential("link", -(x.sum() ** 2)),
    "slight potential on a sum": lambda x: pm.Potential("link", -1e-9 * x.sum() ** 2),
    "neighbours": lambda x: pm.Potential("link", -((x[1:] - x[:-1]) ** 2)),
    "products of neighbours": lambda x: pm.Potential("link", 0.1 * pt.tanh(x[1:]) * x[:-1]),
    "a reading of the largest": lambda x: pm.Normal("link", x.max(), observed=1),
    "shares": lambda x: pm.Multinomial("link", 14, pm.math.softmax(x), observed=HITS),
}


@pytest.mark.parametrize("link", LINKS)
def test_linked_groups_make_no_plate(link):
    with pm.Model():
        x = effects()
        pm.Binomial("y", 6, logit_p=x, observed=HITS)
        LINKS[link](x)
        with pytest.raises(tb.NoExactSolution, match=r"x \(6\)"):
            tb.solve()


def test_a_prior_that_links_neighbours_makes_no_plate():
    with pm.Model():
        sigma, start = pm.HalfNormal("tau"), pm.Normal.dist()
        x = pm.GaussianRandomWalk("x", sigma=sigma, init_dist=start, shape=len(HITS))
        pm.Binomial("y", 6, logit_p=x, observed=HITS)
        with pytest.raises(tb.NoExactSolution, match=r"x \(6\)"):
            tb.solve()


def test_a_potential_that_is_a_sum_over_groups_links_nothing():
    with pm.Model():
        x = effects()
        pm.Potential("y", (HITS * x - 6 * pt.softplus(x)).sum())
        posterior = tb.solve()
    truth = Nested(OUTER, PRIOR, HITS[:, None] * X - 6 * np.logaddexp(0, X))
    nested.assert_matches(posterior, truth, SHARED, {"x": X})


@pytest.mark.parametrize("place", ["offset", "slope", "trials", "prior", "pairing", "shared"])
def test_groups_that_differ_in_one_number_are_not_taken_for_copies(place):
    def numbers(name, usual, odd):
        every = np.tile(usual, (6, 1))
        every[4] = odd if name == place else usual
        return every

    offset, slope = numbers("offset", [0.0, 1], [0, 1.01]), numbers("slope", [1.0, 1], [1, 1.01])
    trials, hits = numbers("trials", [6, 6], [6, 7]), numbers("pairing", [1, 4], [4, 1])
    centre, pull = numbers("prior", [0.0], [0.01]), numbers("shared", [0.0], [0.01])
    with pm.Model():
        tau = spread()
        x = pm.Normal("x", centre + pull * tau, tau)
        pm.Binomial("y", trials, logit_p=offset + slope * x, observed=hits)
        posterior = tb.solve()
    effect = X + (centre + pull * TAU.T)[..., None]
    chances = special.expit(offset[..., None, None] + slope[..., None, None] * effect[:, None])
    likelihood = stats.binom.logpmf(hits[..., None, None], trials[..., None, None], chances)
    truth = Nested(OUTER, PRIOR, likelihood.sum(axis=1))
    nested.assert_matches(posterior, truth, SHARED, {})
    means = (truth.given_outer(X) + centre + pull * TAU.T) @ truth.weights
    np.testing.assert_allclose(posterior["x"].mean().ravel(), means, atol=1e-6)


IMPROPER = {
    "no successes": lambda x: pm.Binomial("y", 6, logit_p=x, observed=np.arange(40) % 6),
    "no rows": lambda x: pm.Binomial("y", 6, logit_p=x[:-1], observed=np.full(39, 3)),
    "levels off": lambda x: pm.Binomial("y", 60, 0.1 + 0.8 * pt.sigmoid(x), observed=[30] * 40),
    "slow tail": lambda x: pm.Potential("y", -pt.log1p(x**2) / 2),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_group_gets_no_answer(name):
    with pm.Model():
        IMPROPER[name](pm.Flat("x", shape=40))
        with pytest.raises((tb.NoExactSolution, tb.NoPosterior)):
            tb.solve()
