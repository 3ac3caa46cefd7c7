"""Mass far from the mode is allowed only where the proposal reaches it."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from numpy.polynomial import hermite_e
from scipy import special, stats

import tableball as tb
from tableball.integrate.importance.far_mass import check_far_mass, check_tails_reached
from tableball.integrate.importance.proposal import Proposal
from tableball.integrate.safeguards.newton import Modes
from tableball.integrate.target import Axis, Target

TOLERANCE, TRIALS = 0.01, 12


def test_a_long_tail_is_refused_unless_the_proposal_reaches_it():
    """The density is normal, but for an exponential tail on the left with a scale of 4 sds."""
    target = Target(lambda u: np.where(u[0] > -0.25, -(u[0] ** 2) / 2, u[0] / 4), [Axis("u")])
    mode = Modes(np.zeros((1, 1)), np.zeros(1), np.ones((1, 1, 1)), np.ones(1, bool), np.ones(1))
    normal = Proposal.normal(np.zeros(1), np.eye(1), 1)
    long_tailed = replace(normal, root=np.full((1, 1), 4.0), left=np.full((1, 1), 2.0))

    check_far_mass(target, mode, TOLERANCE)
    check_tails_reached(target, mode, TOLERANCE, long_tailed)
    with pytest.raises(tb.NoExactSolution, match="tail along u is too heavy"):
        check_tails_reached(target, mode, TOLERANCE, normal)


def spread_on_a_grid(successes):
    """Return values of the spread and their probabilities, by Gauss-Hermite rules on a grid."""
    scores, weights = hermite_e.hermegauss(40)
    means, spreads = np.linspace(-1.5, 1.5, 121), (np.arange(1500) + 0.5) / 1000
    chances = special.expit(means[:, None, None] + spreads[:, None] * scores)
    logs = stats.norm.logpdf(means)[:, None] + stats.halfnorm.logpdf(spreads)
    for count, groups in zip(*np.unique(successes, return_counts=True), strict=True):
        logs += groups * np.log(chances**count * (1 - chances) ** (TRIALS - count) @ weights)
    return spreads, special.softmax(logs).sum(axis=0)


def test_a_spread_that_may_just_be_zero_is_sampled():
    """Its log has a narrow mode, and an exponential tail that holds mass at 32 sds."""
    successes = np.repeat(np.arange(1, 12), [1, 2, 4, 7, 9, 11, 9, 7, 4, 2, 1])
    spreads, chances = spread_on_a_grid(successes)
    with pm.Model():
        effects = pm.Normal("effects", pm.Normal("mu"), pm.HalfNormal("tau"), shape=len(successes))
        pm.Binomial("y", TRIALS, logit_p=effects, observed=successes)
        draws = tb.sample(route="importance", random_seed=0).posterior["tau"].values

    assert (
        stats.kstest(draws.ravel(), lambda x: np.interp(x, spreads, chances.cumsum())).pvalue > 1e-3
    )
