"""Seeded hierarchies with one effect in each group, against nested rules. The data are invented."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.plates import nested
from tests.plates.nested import Nested, by_group, crossed, even

GROUPS = 7
X, LOG_WEIGHTS = nested.line()
MU, LOG_TAU = stats.norm(0, 0.4), stats.norm(-0.3, 0.3)


def rate(eta):
    return np.exp(np.clip(eta, -300, 300))


# For each likelihood: PyMC's spelling, SciPy's, and a datum that is as low as can be.
LIKELIHOODS = {
    "binomial": (
        lambda eta, y: pm.Binomial("y", 6, logit_p=eta, observed=y),
        lambda eta: stats.binom(6, special.expit(eta)),
        0,
    ),
    "poisson": (
        lambda eta, y: pm.Poisson("y", 2 * pt.exp(eta), observed=y),
        lambda eta: stats.poisson(2 * rate(eta)),
        0,
    ),
    "probit": (
        lambda eta, y: pm.Bernoulli("y", pm.math.invprobit(eta), observed=y),
        lambda eta: stats.bernoulli(special.ndtr(eta)),
        0,
    ),
    "negative binomial": (
        lambda eta, y: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=3, observed=y),
        lambda eta: stats.nbinom(3, 3 / (3 + rate(eta))),
        0,
    ),
    "gamma": (
        lambda eta, y: pm.Gamma("y", 2, pt.exp(-eta), observed=y),
        lambda eta: stats.gamma(2, scale=rate(eta)),
        0.05,
    ),
    "student": (
        lambda eta, y: pm.StudentT("y", nu=5, mu=eta, sigma=1, observed=y),
        lambda eta: stats.t(5, eta),
        -4.0,
    ),
    "logit": (
        lambda eta, y: pm.Bernoulli("y", pm.math.sigmoid(eta), observed=y),
        lambda eta: stats.bernoulli(special.expit(eta)),
        0,
    ),
}
EFFECTS = {
    "normal": (pm.Normal, stats.norm),
    "student": (lambda name, m, s, **shape: pm.StudentT(name, 6, mu=m, sigma=s, **shape), stats.t),
    "logistic": (pm.Logistic, stats.logistic),
}
SPELLINGS = ["index", "broadcast", "design matrix", "scalars"]


class Hierarchy:
    """The seed cycles through the choices, whose numbers are coprime, and draws the data."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.likelihood = list(LIKELIHOODS)[seed % 7]
        self.effects, self.spelling = list(EFFECTS)[seed % 3], SPELLINGS[seed % 4]
        self.is_centred, self.has_mean = seed % 5 < 3, seed % 5 in (0, 3)
        # Ragged groups, of which the last is empty, unless they must fill a matrix.
        sizes = np.r_[2, 2, rng.integers(1, 5, GROUPS - 3), 0]
        self.group = np.repeat(np.arange(GROUPS), 2 if self.spelling == "broadcast" else sizes)
        self.offset = rng.normal(0, 0.5, len(self.group))
        _, family, lowest = LIKELIHOODS[self.likelihood]
        self.y = family(rng.normal(0, 0.8, GROUPS)[self.group] + self.offset).rvs(random_state=rng)
        self.y[self.group == 2] = lowest
        self.y[2:4], self.offset[2:4] = self.y[1::-1], self.offset[1::-1]  # a duplicate group
        if self.spelling != "broadcast":
            order = rng.permutation(len(self.y))
            self.group, self.offset, self.y = self.group[order], self.offset[order], self.y[order]

    def __repr__(self):
        centring = "centred" if self.is_centred else "not centred"
        return f"{self.likelihood}, {self.effects} effects, {centring}, {self.spelling}"

    def _vector(self, name, location, scale):
        family, _ = EFFECTS[self.effects]
        if self.spelling == "scalars":
            return pt.stack([family(f"{name}{i}", location, scale) for i in range(GROUPS)])
        return family(name, location, scale, shape=GROUPS)

    def model(self):
        with pm.Model() as model:
            mu = pm.Normal("mu", *MU.args) if self.has_mean else 0.0
            tau = pm.LogNormal("tau", *LOG_TAU.args)
            x = (
                self._vector("x", mu, tau)
                if self.is_centred
                else mu + tau * self._vector("z", 0, 1)
            )
            pm.Deterministic("effect", x)
            pm.Deterministic("chance", pm.math.sigmoid(x))
            observe, *_ = LIKELIHOODS[self.likelihood]
            if self.spelling == "broadcast":
                observe(x[:, None] + self.offset.reshape(-1, 2), self.y.reshape(-1, 2))
            elif self.spelling == "design matrix":
                observe(np.eye(GROUPS)[self.group] @ x + self.offset, self.y)
            else:
                observe(x[self.group] + self.offset, self.y)
        return model

    def truth(self):
        """Return the posterior, and the values of the shared variables at its outer nodes."""
        means = even(MU, 51) if self.has_mean else ([0.0], [0.0])
        mu, log_tau, outer = crossed(means, even(LOG_TAU, 35))
        shape = (6,) if self.effects == "student" else ()
        prior = EFFECTS[self.effects][1].logpdf(X, *shape, mu[:, None], np.exp(log_tau)[:, None])
        family = LIKELIHOODS[self.likelihood][1](X + self.offset[:, None])
        log_density = family.logpmf if hasattr(family, "logpmf") else family.logpdf
        likelihood = by_group(np.fmax(log_density(self.y[:, None]), -1e6), self.group, GROUPS)
        shared = {"tau": np.exp(log_tau)} | ({"mu": mu} if self.has_mean else {})
        return Nested(outer, prior + LOG_WEIGHTS, likelihood), shared


@pytest.mark.parametrize("case", [Hierarchy(seed) for seed in range(7)], ids=repr)
def test_a_hierarchy_matches_nested_rules(case):
    posterior, (truth, shared) = tb.solve(case.model()), case.truth()
    grouped = {"effect": X, "chance": special.expit(X)}
    nested.assert_matches(posterior, truth, shared, grouped, 1e-4 if case.has_mean else 1e-6)
    nested.assert_cdf(posterior["effect"], truth, X)
    nested.assert_draws(posterior, truth, shared, {"effect": X})
