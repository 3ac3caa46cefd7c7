"""Small PyMC models for the study of `tb.check`, and ways to draw from them without tableball.

Each generator takes a random generator, and returns draws by name and their reference.
"""

from functools import cache

import numpy as np
import pymc as pm
from scipy import optimize, signal, special, stats

import tableball as tb

CHAINS = 4
BURN_IN = 200


def autoregressive(rng, rho, draws, variables=1, chains=CHAINS):
    """Return stationary standard normal AR(1) chains, shaped (chain, draw, variable)."""
    noise = rng.standard_normal((chains, variables, draws))
    noise[..., 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise).swapaxes(1, 2)


@cache
def _logistic(dimensions):
    rng = np.random.default_rng(dimensions)
    x = np.c_[np.ones(60), rng.normal(size=(60, dimensions - 1))]
    y = rng.random(60) < special.expit(x @ np.linspace(-0.6, 0.6, dimensions))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 2, shape=dimensions), observed=y)
    signed = x.T * (2 * y - 1)

    def log_density(b):
        return special.log_expit(b @ signed).sum(axis=-1) - np.vecdot(b, b) / 8

    mode = optimize.minimize(lambda b: -log_density(b), np.zeros(dimensions)).x
    p = special.expit(x @ mode)
    covariance = np.linalg.inv((x.T * p * (1 - p)) @ x + np.eye(dimensions) / 4)
    return tb.solve(model), log_density, mode, covariance


def logistic(rng, dimensions, walk, draws=1000):
    """Run Metropolis on a regression that needs quadrature, by a walk or by independent jumps."""
    posterior, log_density, mode, covariance = _logistic(dimensions)
    shape = (BURN_IN + draws, CHAINS, dimensions)
    wide = stats.multivariate_t(mode, covariance, df=8)
    proposals = wide.rvs(shape[:2], random_state=rng).reshape(shape)
    slack = rng.exponential(size=shape[:2])
    if walk:  # at the scale that is best for a normal
        proposals = (proposals - mode) * 2.4 / np.sqrt(dimensions)
    else:
        weights = log_density(proposals) - wide.logpdf(proposals).reshape(shape[:2])
    values, b, height = np.empty(shape), np.tile(mode, (CHAINS, 1)), np.full(CHAINS, -np.inf)
    for i in range(len(values)):
        proposal = b + proposals[i] if walk else proposals[i]
        new = log_density(proposal) if walk else weights[i]
        accept = height - new < slack[i]
        values[i] = b = np.where(accept[:, None], proposal, b)
        height = np.where(accept, new, height)
    return {"b": values[BURN_IN:].swapaxes(0, 1)}, posterior


def stray(rng, dimensions):
    """Move one draw of the regression ten sds out."""
    draws, posterior = logistic(rng, dimensions, walk=False)
    draws["b"][1, 7, 0] += 10 * draws["b"][..., 0].std() + np.ptp(draws["b"][..., 0]) / 2
    return draws, posterior


@cache
def _constrained(size):
    with pm.Model() as model:
        level = pm.Normal("level")
        pm.Normal("total", pm.Normal("x", shape=size).sum() - level, 0.5, observed=0)
    row = np.r_[np.ones(size), -1]
    return tb.solve(model), np.linalg.inv(np.eye(size + 1) + 4 * np.outer(row, row))


def constrained(rng, rho, draws, size, lost, reference="model"):
    """Draw normals whose sum is held close to a level, or else only their margins.

    The reference is the "model", its "subset" without the level, or a multivariate normal.
    """
    posterior, covariance = _constrained(size)
    root = np.diag(np.sqrt(np.diag(covariance))) if lost else np.linalg.cholesky(covariance)
    values = autoregressive(rng, rho, draws, size + 1) @ root.T
    if reference == "model":
        return {"x": values[..., :-1], "level": values[..., -1]}, posterior
    if reference == "subset":
        return {"x": values[..., :-1]}, posterior
    return {"x": values}, stats.multivariate_normal(cov=covariance)


@cache
def _parity(size):
    with pm.Model() as model:
        odd = pm.Bernoulli("bits", 0.5, shape=size).sum() % 2
        pm.Bernoulli("reading", 0.1 + 0.8 * odd, observed=0)
    return tb.solve(model)


def parity(rng, rho, draws, size, lost):
    """Draw fair bits whose sum is even nine times in ten, or else half of the time."""
    z = autoregressive(rng, rho, draws, size)
    bits = (z > 0).astype(int)
    if not lost:
        bits[..., 0] = (bits[..., 1:].sum(axis=-1) + (special.ndtr(z[..., 0]) < 0.1)) % 2
    return {"bits": bits}, _parity(size)
