"""Everyday regressions on one small set of data, each as a function of its linear predictor."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import tableball as tb

ROWS = 120
_rng = np.random.default_rng(0)
DESIGN, EXPOSURE = _rng.normal(size=(ROWS, 5)), _rng.uniform(1, 2, ROWS)
BINARY, COUNTS = _rng.integers(2, size=ROWS), _rng.integers(4, size=ROWS)
TIMES, TALLIES = _rng.exponential(size=ROWS), _rng.multinomial(5, [0.25] * 4, ROWS)


def dispersion():
    return pm.HalfNormal("dispersion")


def cutpoints():
    return pm.Normal("cutpoints", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)


def binary(p):
    pm.Bernoulli("y", p, observed=BINARY)


def censored(dist):
    pm.Censored("y", dist, None, EXPOSURE, observed=np.minimum(TIMES, EXPOSURE))


def softmax(eta):
    return pm.math.softmax(eta[:, None] * np.arange(4) + pm.Normal("levels", shape=4), axis=1)


def cumulative(eta):
    sums = pt.sigmoid(cutpoints() - eta[:, None])
    parts = [sums[:, 0, None], sums[:, 1:] - sums[:, :-1], (1 - sums[:, -1])[:, None]]
    pm.Categorical("y", pt.concatenate(parts, axis=-1), observed=COUNTS)


def gamma(eta):
    shape = dispersion()
    pm.Gamma("y", shape, shape / pt.exp(eta), observed=TIMES)


# Each row's log density is a concave function of that row's predictor alone.
POINTWISE = {
    "logit": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=BINARY),
    "probit": lambda eta: binary(pm.math.invprobit(eta)),
    "probit by logcdf": lambda eta: binary(pt.exp(pm.logcdf(pm.Normal.dist(), eta))),
    "cloglog": lambda eta: binary(1 - pt.exp(-pt.exp(eta))),
    "poisson": lambda eta: pm.Poisson("y", EXPOSURE * pt.exp(eta), observed=COUNTS),
    "negative binomial": lambda eta: pm.NegativeBinomial(
        "y", mu=pt.exp(eta), alpha=dispersion(), observed=COUNTS
    ),
    "known dispersion": lambda eta: pm.NegativeBinomial(
        "y", mu=pt.exp(eta), alpha=2, observed=COUNTS
    ),
    "gamma": gamma,
    "gamma by moments": lambda eta: pm.Gamma(
        "y", mu=pt.exp(eta), sigma=pt.exp(eta) * dispersion(), observed=TIMES
    ),
    "exponential": lambda eta: censored(pm.Exponential.dist(pt.exp(eta))),
    "weibull": lambda eta: censored(pm.Weibull.dist(dispersion(), pt.exp(eta))),
    "tobit": lambda eta: censored(pm.Normal.dist(eta, dispersion())),
}
CONCAVE = POINTWISE | {
    "ordered logit": lambda eta: pm.OrderedLogistic("y", eta, cutpoints(), observed=COUNTS),
    "cumulative": cumulative,
    "ordered probit": lambda eta: pm.OrderedProbit("y", eta, cutpoints(), observed=COUNTS),
    "scaled probit": lambda eta: pm.OrderedProbit(
        "y", eta, cutpoints(), sigma=dispersion(), observed=COUNTS
    ),
    "categorical": lambda eta: pm.Categorical("y", softmax(eta), observed=COUNTS),
    "multinomial": lambda eta: pm.Multinomial("y", 5, softmax(eta), observed=TALLIES),
}
REGRESSIONS = CONCAVE | {
    "student": lambda eta: pm.StudentT("y", nu=4, mu=eta, sigma=dispersion(), observed=TIMES),
}


def planned(likelihood):
    """Return a regression's model, its plan, and the factor of its data."""
    with pm.Model() as model:
        likelihood(pm.Normal("intercept") + DESIGN @ pm.Normal("slopes", shape=5))
    [plan] = [part for part in tb.plan(model).parts if part.outer]
    [factor] = [factor for factor in plan.factors if factor.name == "y"]
    return model, plan, factor
