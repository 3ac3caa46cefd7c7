"""Families of seeded models that have too many dimensions for quadrature, and known posteriors.

Each generator takes a random generator, declares a model in the enclosing `pm.Model`, and returns
a function that computes its `Truth`. Most models are regressions on a few distinct rows of
predictors, as a designed experiment has. The prior makes those rows' linear predictors independent,
which the truth uses. The solver sees only a dense design matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks.importance_truths import (
    PROBABILITIES,
    Summary,
    Truth,
    independent_effects,
    nested_effects,
)

CHECKED = 5  # so many coefficients are compared with the truth
CENSORED_AT = 2.0
CUTPOINTS = np.array([-1.0, 0.0, 1.5])
DEGREES_OF_FREEDOM = 4


def log_normal(x, sd=1.0):
    """Return the log density of a centred normal."""
    return -((x / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))


def log_student(x, nu, scale=1.0):
    """Return the log density of a centred Student's t."""
    constant = -special.betaln(nu / 2, 1 / 2) - np.log(scale * np.sqrt(nu))
    return constant - (nu + 1) / 2 * np.log1p((x / scale) ** 2 / nu)


def log_negative_binomial(y, eta, alpha):
    """Return the log probability of a count whose mean is ``exp(eta)``."""
    odds = eta - np.log(alpha)
    ways = -np.log(y + alpha) - special.betaln(y + 1, alpha)
    return ways + y * odds - (y + alpha) * np.logaddexp(0, odds)


def log_weibull(y, eta, shape):
    """Return the log likelihood of a survival time, which may be censored."""
    log_hazard = shape * (np.log(y) - eta)
    return np.where(y < CENSORED_AT, np.log(shape / y) + log_hazard, 0) - np.exp(log_hazard)


def log_ordinal(y, eta, _):
    """Return the log probability of a grade, under proportional odds."""
    cuts = np.r_[-np.inf, CUTPOINTS, np.inf]
    low, high = cuts[y], cuts[y + 1]
    return (
        special.log_expit(high - eta) + special.log_expit(eta - low) + np.log1p(-np.exp(low - high))
    )


@dataclass(frozen=True)
class Likelihood:
    """A response to a linear predictor `eta` and a positive parameter `a`, which some ignore."""

    simulate: Callable
    declare: Callable
    log_density: Callable

    def total(self, y, eta, a=1.0):
        """Sum over each effect's observations. `eta` has axes for effects, rows and nodes."""
        return self.log_density(y[..., None], eta, a).sum(axis=1)


LOGISTIC = Likelihood(
    lambda rng, eta: (rng.logistic(eta) > 0).astype(int),
    lambda y, eta, a: pm.Bernoulli("y", logit_p=eta, observed=y),
    lambda y, eta, a: special.log_expit((2 * y - 1) * eta),
)
PROBIT = Likelihood(
    lambda rng, eta: (rng.normal(eta) > 0).astype(int),
    lambda y, eta, a: pm.Bernoulli("y", pm.math.invprobit(eta), observed=y),
    lambda y, eta, a: special.log_ndtr((2 * y - 1) * eta),
)
POISSON = Likelihood(
    lambda rng, eta: rng.poisson(np.exp(eta)),
    lambda y, eta, a: pm.Poisson("y", pm.math.exp(eta), observed=y),
    lambda y, eta, a: y * eta - np.exp(eta) - special.gammaln(y + 1),
)
ORDINAL = Likelihood(
    lambda rng, eta: np.digitize(rng.logistic(eta), CUTPOINTS),
    lambda y, eta, a: pm.OrderedLogistic("y", eta, CUTPOINTS, compute_p=False, observed=y),
    log_ordinal,
)
NEGATIVE_BINOMIAL = Likelihood(
    lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, eta.shape)),
    lambda y, eta, a: pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=a, observed=y),
    log_negative_binomial,
)
WEIBULL = Likelihood(
    lambda rng, eta: np.minimum(np.exp(eta) * rng.weibull(1.5, eta.shape), CENSORED_AT),
    lambda y, eta, a: pm.Censored(
        "y", pm.Weibull.dist(a, pm.math.exp(eta)), lower=None, upper=CENSORED_AT, observed=y
    ),
    log_weibull,
)
STUDENT = Likelihood(
    lambda rng, eta: eta + rng.standard_t(DEGREES_OF_FREEDOM, eta.shape),
    lambda y, eta, a: pm.StudentT("y", nu=DEGREES_OF_FREEDOM, mu=eta, sigma=a, observed=y),
    lambda y, eta, a: log_student(y - eta, DEGREES_OF_FREEDOM, a),
)


def pick(rng, *options):
    """Return one of the options, at random."""
    return options[rng.integers(len(options))]


def rotation(rng, size):
    """Return a random orthogonal matrix."""
    return stats.ortho_group.rvs(size, random_state=rng)


def observe(likelihood, y, design, b, a=1.0, offset=0.0):
    """Declare a regression in which row i of `y` holds the responses to row i of `design`."""
    predictors = np.repeat(design, y.shape[1], axis=0)
    likelihood.declare(y.ravel(), predictors @ b + offset, a)


def simulate(rng, likelihood, size, rows, spread=1.0):
    """Return some rows of responses for each of `size` random effects."""
    return likelihood.simulate(rng, np.repeat(rng.normal(0, spread, (size, 1)), rows, axis=1))


def coefficients(rng, size, sd):
    """Declare coefficients, and return them with a design that makes independent N(0, sd) of them.

    The predictors are standardised, or on very different scales, or nearly collinear under
    Zellner's g-prior.
    """
    design = rotation(rng, size)
    kind = pick(rng, "standardised", "unscaled", "collinear")
    if kind == "collinear":
        design = design * np.geomspace(1, 0.01, size) @ rotation(rng, size)
        covariance = sd**2 * np.linalg.inv(design.T @ design)
        return pm.MvNormal("b", np.zeros(size), (covariance + covariance.T) / 2), design
    units = 10 ** rng.uniform(-3, 3, size) if kind == "unscaled" else np.ones(size)
    return pm.Normal("b", 0, sd / units), design * units


def regression_on(rng, likelihood, y, sd):
    """Declare a regression with normal priors and nothing else unknown."""
    b, design = coefficients(rng, len(y), sd)
    observe(likelihood, y, design, b)
    return partial(
        independent_effects,
        lambda u: log_normal(u, sd) + likelihood.total(y, u[..., None, :]),
        np.linalg.inv(design)[:CHECKED],
    )


def regression(rng):
    """Make a generalised linear model with 5 to 40 coefficients."""
    likelihood = pick(rng, LOGISTIC, PROBIT, POISSON, ORDINAL, NEGATIVE_BINOMIAL, WEIBULL)
    y = simulate(rng, likelihood, pick(rng, 5, 6, 8, 12, 20, 40), rows=pick(rng, 4, 8))
    return regression_on(rng, likelihood, y, sd=pick(rng, 1.0, 2.5))


def skewed(rng):
    """Make a regression with wide priors and so few rows that it has separation or no counts."""
    likelihood = pick(rng, LOGISTIC, PROBIT, POISSON, WEIBULL)
    y = simulate(rng, likelihood, rng.integers(5, 9), rows=pick(rng, 2, 3, 5))
    return regression_on(rng, likelihood, y, sd=pick(rng, 3.0, 5.0, 10.0))


def heavy_tailed(rng):
    """Make a random walk with Student's t steps, whose data often bound a step on one side."""
    size, nu = rng.integers(5, 8), pick(rng, 4, 5, 7)
    likelihood = pick(rng, LOGISTIC, POISSON, STUDENT)
    y = simulate(rng, likelihood, size, rows=pick(rng, 1, 2, 4))
    differences = np.eye(size) - np.eye(size, k=-1)
    first, later = pm.StudentT.dist(nu), pm.StudentT.dist(nu)
    b = pm.RandomWalk("b", init_dist=first, innovation_dist=later, steps=size - 1)
    observe(likelihood, y, differences, b)
    return partial(
        independent_effects,
        lambda u: log_student(u, nu) + likelihood.total(y, u[..., None, :]),
        np.linalg.inv(differences)[:CHECKED],
    )


def multimodal(rng):
    """Make a robust regression in which one or two groups of rows fall into two clusters."""
    size = rng.integers(5, 9)
    y = simulate(rng, STUDENT, size, rows=6)
    split = pick(rng, 1, 2)
    y[:split, : pick(rng, 2, 3)] += rng.uniform(4, 16, (split, 1))
    return regression_on(rng, STUDENT, y, sd=pick(rng, 3.0, 10.0))


def hidden_mode(rng):
    """Make a regression in which one effect may have been recorded with a known, large offset.

    That gives a second mode, which may be narrow, far from the first, and light or heavy.
    """
    size, sd = rng.integers(5, 9), 3.0
    y = simulate(rng, POISSON, size, rows=4)
    b, design = coefficients(rng, size, sd)
    observe(POISSON, y[1:], design[1:], b)
    share, shift = rng.uniform(0.05, 0.5), rng.uniform(2, 7)
    reading, noise = rng.normal(), pick(rng, 0.1, 0.3, 1.0)
    centres = design[0] @ b + np.array([0, shift])
    pm.NormalMixture("reading", [1 - share, share], centres, noise, observed=reading)

    def log_density(u):
        u = np.broadcast_to(u, (size, u.shape[-1]))
        usual = np.log1p(-share) + log_normal(reading - u[0], noise)
        shifted = np.log(share) + log_normal(reading - u[0] - shift, noise)
        rest = POISSON.total(y[1:], u[1:, None])
        return log_normal(u, sd) + np.vstack([np.logaddexp(usual, shifted), rest])

    return partial(independent_effects, log_density, np.linalg.inv(design)[:CHECKED])


def positive_parameter(rng, priors):
    """Declare the shared parameter with one of these priors. Return the density of its log too."""
    declare, distribution = {
        "half-normal": (partial(pm.HalfNormal, sigma=1), stats.halfnorm()),
        "half-Cauchy": (partial(pm.HalfCauchy, beta=1), stats.halfcauchy()),
        "exponential": (partial(pm.Exponential, lam=1), stats.expon()),
        "gamma": (partial(pm.Gamma, alpha=3, beta=2), stats.gamma(3, scale=1 / 2)),
        "log-normal": (partial(pm.LogNormal, mu=0, sigma=0.75), stats.lognorm(0.75)),
    }[pick(rng, *priors)]
    return declare("shared"), lambda h: distribution.logpdf(np.exp(h)) + h


def dispersion(rng):
    """Make a negative binomial, survival or robust regression with an unknown shape or scale."""
    likelihood = pick(rng, NEGATIVE_BINOMIAL, WEIBULL, STUDENT)
    size, sd = rng.integers(5, 9), 1.5
    y = simulate(rng, likelihood, size, rows=5, spread=0.7)
    a, log_prior = positive_parameter(rng, ("gamma", "log-normal"))
    b, design = coefficients(rng, size, sd)
    observe(likelihood, y, design, b, a)
    loadings = np.linalg.inv(design)[:CHECKED]
    return partial(
        nested_effects,
        log_prior,
        lambda a, u: log_normal(u, sd) + likelihood.total(y, u[..., None, :], a),
        lambda a: loadings,
        np.exp,
    )


def covariate(rng):
    """Make a regression on a factor, and on a covariate that differs in every row."""
    likelihood = pick(rng, LOGISTIC, POISSON)
    size, sd = rng.integers(5, 9), 2.0
    x = rng.normal(rng.normal(size=(size, 1)), 1, (size, 5))
    y = likelihood.simulate(rng, rng.normal(size=(size, 1)) + x / 2)
    b, design = coefficients(rng, size, sd)
    observe(likelihood, y, design, b, offset=pm.Normal("shared") * x.ravel())
    loadings = np.linalg.inv(design)[:CHECKED]

    def log_density(slope, u):
        return log_normal(u, sd) + likelihood.total(y, u[..., None, :] + slope * x[..., None])

    return partial(nested_effects, log_normal, log_density, lambda _: loadings, lambda h: h)


def many_scales(rng):
    """Make a normal mean, which can be eliminated, under a regression for the log of the sd."""
    size, sd = rng.integers(5, 9), 0.7
    y = rng.normal(rng.normal(), rng.lognormal(0, sd, (size, 1)), (size, 3))
    b, design = coefficients(rng, size, sd)
    noise = pm.math.exp(np.repeat(design, y.shape[1], axis=0) @ b)
    pm.Normal("y", pm.Normal("shared"), noise, observed=y.ravel())
    loadings = np.linalg.inv(design)[:CHECKED]

    def log_density(mean, u):
        squares = np.sum((y - mean) ** 2, axis=1, keepdims=True)
        return log_normal(u, sd) + y.shape[1] * (log_normal(0) - u) - squares * np.exp(-2 * u) / 2

    return partial(nested_effects, log_normal, log_density, lambda _: loadings, lambda h: h)


def field_under(rng, likelihood, y, priors, root):
    """Declare a Gaussian field with covariance ``shared**2 * root @ root.T``, centred or not."""
    size = len(y)
    scale, log_prior = positive_parameter(rng, priors)
    if pick(rng, "centred", "non-centred") == "centred":
        b = pm.MvNormal("b", np.zeros(size), chol=scale * root)
    else:
        b = pm.Deterministic("b", scale * (root @ pm.Normal("z", shape=size)))
    design = rotation(rng, size) @ np.linalg.inv(root)
    observe(likelihood, y, design, b)
    loadings = np.linalg.inv(design)[:CHECKED]
    return partial(
        nested_effects,
        log_prior,
        lambda scale, z: log_normal(z) + likelihood.total(y, scale * z[..., None, :]),
        lambda scale: scale * loadings,
        np.exp,
    )


def funnel(rng):
    """Make a few exchangeable effects whose data say little, so that their scale may be near 0."""
    likelihood = pick(rng, LOGISTIC, POISSON, STUDENT)
    y = simulate(rng, likelihood, rng.integers(5, 10), pick(rng, 1, 3), pick(rng, 0.1, 1.0))
    return field_under(rng, likelihood, y, ("half-normal", "exponential"), np.eye(len(y)))


def latent_field(rng):
    """Make a Gaussian process with an exponential kernel and an unknown amplitude."""
    likelihood = pick(rng, LOGISTIC, POISSON)
    size = pick(rng, 10, 15, 25)
    y = simulate(rng, likelihood, size, rows=3 if likelihood is LOGISTIC else 1)
    places = rng.uniform(0, 5, size)
    root = np.linalg.cholesky(np.exp(-np.abs(places[:, None] - places)))
    return field_under(rng, likelihood, y, ("half-normal", "gamma", "log-normal"), root)


def linear(rng):
    """Make a conjugate linear regression on correlated, unscaled predictors and few rows.

    Its normal errors are spelled as skew-normal with no skew, so that nothing can be eliminated.
    """
    size = pick(rng, 5, 8, 12, 20)
    rows, shape, rate, sd = size + pick(rng, 5, 15, 50), 2.0, 2.0, 3.0
    units = 10 ** rng.uniform(-2, 2, size)
    x = (rng.normal(size=(rows, size)) + pick(rng, 0, 3) * rng.normal(size=(rows, 1))) * units
    y = rng.normal(x @ (rng.normal(size=size) / units))
    variance = pm.InverseGamma("shared", shape, rate)
    b = pm.Normal("b", 0, pm.math.sqrt(variance) * sd / units)
    pm.SkewNormal("y", mu=x @ b, sigma=pm.math.sqrt(variance), alpha=0, observed=y)

    def truth(fineness=None):
        covariance = np.linalg.inv(x.T @ x + np.diag(units / sd) ** 2)
        centre = covariance @ x.T @ y
        new_shape, new_rate = shape + rows / 2, rate + y @ (y - x @ centre) / 2
        scales = np.sqrt(np.diag(covariance) * new_rate / new_shape)
        marginals = {("b", j): stats.t(2 * new_shape, centre[j], scales[j]) for j in range(CHECKED)}
        marginals["shared", 0] = stats.invgamma(new_shape, scale=new_rate)
        spread = np.eye(rows) + (x * (sd / units) ** 2) @ x.T
        data = stats.multivariate_t(np.zeros(rows), spread * rate / shape, df=2 * shape)
        summaries = {
            k: Summary(m.mean(), m.std(), m.ppf(PROBABILITIES)) for k, m in marginals.items()
        }
        return Truth(data.logpdf(y), summaries)

    return truth


# Each family, and how many models the study takes from it. Those with two modes are quick and
# mostly refused, and a mode is seldom missed, so it takes many of them to measure how often.
FAMILIES = {
    "regression": (regression, 60),
    "covariate": (covariate, 20),
    "dispersion": (dispersion, 25),
    "linear": (linear, 30),
    "many scales": (many_scales, 15),
    "skewed": (skewed, 50),
    "heavy-tailed": (heavy_tailed, 40),
    "multimodal": (multimodal, 180),
    "hidden mode": (hidden_mode, 100),
    "funnel": (funnel, 30),
    "latent field": (latent_field, 15),
}
