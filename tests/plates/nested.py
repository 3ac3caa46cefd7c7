"""A hierarchy's posterior by brute force: a fixed rule for each group inside one for the rest."""

import numpy as np
import pymc as pm
from scipy import special, stats

from tests.oracles import draws_of, rule

THRESHOLDS = np.array([-1.0, -0.25, 0.5])  # panels end here, so the cdf is as good as the mass
ORACLE_ERROR = 1e-8
DRAWS, MOST_ERRORS = 1000, 4.5  # standard errors, which one figure in 150,000 exceeds


def line(nearest=0.25, farthest=1e5):
    """Return a rule whose panels shrink towards zero and grow along the tails."""
    near = np.geomspace(nearest, 0.25, 1 + round(np.log2(0.25 / nearest)))
    far = np.geomspace(4, farthest, 1 + round(np.log2(farthest / 4)))
    edges = np.unique(np.r_[0, near, np.arange(0.5, 4, 0.5), far])
    return rule(*np.unique(np.r_[-edges, edges]), panels=1)


def even(prior, count, reach=7.0):
    """Return the trapezoid rule for a normal prior, whose density is in the log weights."""
    nodes, step = np.linspace(-reach, reach, count, retstep=True)
    nodes = prior.mean() + prior.std() * nodes
    return nodes, prior.logpdf(nodes) + np.log(step * prior.std())


# The spread that most of the tests' groups share, at the outer nodes.
LOG_TAU, OUTER = even(stats.norm(-0.3, 0.25), 29)
TAU = np.exp(LOG_TAU)[:, None]
SHARED = {"tau": TAU[:, 0]}
SHORT_LINE = rule(-16, -4, -2, 0, 2, 4, 16, panels=2)  # for a product of two


def spread():
    return pm.LogNormal("tau", -0.3, 0.25)


def binomial(hits, log_odds):
    """Return the log chance of so many in six, with a floor so that zero times it is zero."""
    return np.fmax(stats.binom.logpmf(hits, 6, special.expit(log_odds)), -1e6)


def crossed(*rules):
    """Return the nodes along each axis of a product of rules, and then the log weights."""
    nodes, log_weights = (np.meshgrid(*own, indexing="ij") for own in zip(*rules, strict=True))
    return *(x.ravel() for x in nodes), sum(log_weights).ravel()


def by_group(log_likelihoods, group, count):
    """Add up the rows, which lie on the first axis."""
    return np.tensordot(np.arange(count)[:, None] == group, log_likelihoods, 1)


class Nested:
    """The posterior, from log weights that include those of the rules.

    `outer` is by outer node, and `prior` by outer node and inner node. `likelihood` is by group,
    outer node (unless it does not depend on that) and inner node. Each group counts `copies` times.
    """

    def __init__(self, outer, prior, likelihood, copies=1):
        likelihood = likelihood.reshape(len(likelihood), -1, likelihood.shape[-1])
        tops = likelihood.max(axis=(1, 2), keepdims=True)
        self._likelihood, self._prior = np.exp(likelihood - tops), np.exp(np.atleast_2d(prior))
        self._masses = np.maximum(self._sums(1.0), 1e-300)
        logs = outer + copies * (np.log(self._masses).sum(axis=0) + tops.sum())
        self.log_evidence, self.weights = special.logsumexp(logs), special.softmax(logs)

    def _sums(self, values):
        if self._likelihood.shape[1] == 1:
            return self._likelihood[:, 0] @ (self._prior * values).T
        return np.vecdot(self._likelihood, self._prior * values)

    def given_outer(self, values):
        """Return the mean of some values at the inner nodes, by group and outer node."""
        return self._sums(values) / self._masses

    def of_groups(self, values):
        return self.given_outer(values) @ self.weights

    def of_shared(self, values):
        return self.weights @ values


def assert_moments(posterior, name, expect, values, tolerance=1e-6):
    """Hold the mean and the sd to the tolerance, and to the error that is stated for them."""
    marginal, mean = posterior[name], expect(values)
    sd = np.sqrt(expect(values**2) - mean**2)
    stated = marginal.distribution.moments(np.arange(np.size(marginal.mean())))[2]
    allowed = np.minimum(tolerance * sd, stated + (posterior.numerical_error + ORACLE_ERROR) * sd)
    np.testing.assert_array_less(np.abs(marginal.mean().ravel() - mean), allowed)
    np.testing.assert_array_less(np.abs(marginal.std().ravel() - sd), allowed)


def assert_cdf(marginal, truth, values, thresholds=THRESHOLDS):
    for threshold in thresholds:
        missed = np.abs(marginal.cdf(threshold).ravel() - truth.of_groups(values <= threshold))
        stated = marginal.distribution.accuracy(np.arange(missed.size))
        np.testing.assert_array_less(missed, np.minimum(stated + ORACLE_ERROR, 1e-4))


def assert_matches(posterior, truth, shared, grouped, tolerance=1e-6):
    """Compare the evidence, and the moments of the variables whose values are given by name."""
    assert "in a plate" in str(posterior.plan)
    assert posterior.route == "exact"
    missed = abs(posterior.log_evidence - truth.log_evidence)
    assert missed < min(posterior.log_evidence_error + ORACLE_ERROR, tolerance)
    for name, values in shared.items():
        assert_moments(posterior, name, truth.of_shared, values, tolerance)
    for name, values in grouped.items():
        assert_moments(posterior, name, truth.of_groups, values, tolerance)


def assert_mean(draws, expected):
    allowed = MOST_ERRORS * draws.std(axis=0) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - expected), allowed)


def assert_draws(posterior, truth, shared, grouped):
    """Compare bounded functions of joint draws: in a group, across two, and with what is shared."""
    draws = draws_of(posterior, DRAWS)
    for name, values in grouped.items():
        drawn, values = np.arctan(draws[name].reshape(DRAWS, -1)), np.arctan(values)
        given = truth.given_outer(values)
        assert_mean(drawn, given @ truth.weights)
        assert_mean(drawn**2, truth.of_groups(values**2))
        assert_mean(drawn[:, 1:] * drawn[:, :-1], (given[1:] * given[:-1]) @ truth.weights)
        for other, nodes in shared.items():
            centre = truth.of_shared(nodes)
            expected = truth.given_outer(values**2) @ (truth.weights * (nodes - centre))
            assert_mean(drawn**2 * (draws[other][:, None] - centre), expected)
    return draws
