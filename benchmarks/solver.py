"""Time tb.sample against a warm pm.sample with nutpie, on a model of each kind that is solved."""

import logging
from functools import partial
from statistics import geometric_mean

import arviz as az
import numpy as np
import pymc as pm

import tableball as tb
from benchmarks._timing import describe_machine, median_seconds

SETTINGS = {"draws": 1000, "chains": 4, "random_seed": 1, "progressbar": False}
rng = np.random.default_rng(0)
X = rng.normal(size=(500, 8))
GROUP = rng.integers(40, size=500)
Y = X @ np.linspace(-1, 1, 8) + rng.normal(size=40)[GROUP] + rng.normal(size=500)


def regression():
    """Fit eight coefficients and the noise to 500 rows."""
    pm.Normal("y", X @ pm.Normal("b", 0, 5, shape=8), pm.HalfNormal("sigma", 5), observed=Y)


def varying_intercepts():
    """Add 40 group effects of unknown spread."""
    effects = pm.Normal("effects", pm.Normal("mu"), pm.HalfNormal("tau"), shape=40)
    mean = effects[GROUP] + X @ pm.Normal("b", 0, 5, shape=8)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=Y)


def pooled_rates():
    """Pool 100 binomial rates."""
    mean, strength = pm.Beta("mean", 1, 1), pm.Gamma("strength", 2, 0.1)
    rates = pm.Beta("rates", mean * strength, (1 - mean) * strength, shape=100)
    pm.Binomial("y", 30, rates, observed=rng.binomial(30, rng.beta(3, 9, 100)))


def local_level():
    """Smooth 200 steps of a noisy random walk."""
    start = pm.Normal.dist(0, 5)
    level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("step"), init_dist=start, shape=200)
    pm.Normal("y", level, pm.HalfNormal("sigma"), observed=X[:200, 0].cumsum() / 3 + X[:200, 1])


def switch_point():
    """Find where the rate of 100 counts changes."""
    late = np.arange(100) >= pm.DiscreteUniform("change", 0, 99)
    rate = pm.math.switch(late, pm.Exponential("after", 1), pm.Exponential("before", 1))
    pm.Poisson("y", rate, observed=rng.poisson(np.repeat([3, 1], 50)))


def logistic():
    """Fit two coefficients to 500 binary outcomes."""
    pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * X[:, 0], observed=Y > 0)


def robust_regression():
    """Fit a line with Student-t noise, which leaves four dimensions with no closed form."""
    mean, nu = pm.Normal("a") + pm.Normal("b") * X[:, 0], pm.Gamma("nu", 2, 0.1)
    pm.StudentT("y", nu, mu=mean, sigma=pm.HalfNormal("sigma", 5), observed=Y)


def gaussian_process():
    """Learn three hyperparameters from 50 points."""
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 4, 3))
    y = np.sin(2 * X[:50, 0]) + X[:50, 1] / 4
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X[:50, :1], y, pm.HalfNormal("sigma"))


def wide_logistic():
    """Fit an intercept and eight slopes to 500 binary outcomes."""
    pm.Bernoulli("y", logit_p=pm.Normal("a") + X @ pm.Normal("b", shape=8), observed=Y > 0)


def hierarchical_logistic():
    """Add 40 group effects of unknown spread, as a latent field."""
    effects = pm.Normal("effects", pm.Normal("mu"), pm.HalfNormal("tau"), shape=40)
    pm.Bernoulli("y", logit_p=effects[GROUP] + X @ pm.Normal("b", shape=8), observed=Y > 0)


def least_ess(idata):
    """Return the bulk effective sample size of the element that has the least."""
    ess = az.ess(idata["posterior"].to_dataset())
    return min(float(values.min()) for values in ess.values())


def compare():
    """Return the route, and then each sampler's seconds and effective draws, on this model."""
    runs = {}

    def run(sample):
        runs[sample] = sample(cores=2, **SETTINGS)

    seconds = median_seconds(partial(run, pm.sample), partial(run, tb.sample), rounds=3)
    draws = [least_ess(runs[sample]) for sample in (pm.sample, tb.sample)]
    return runs[tb.sample].attrs["route"], seconds, draws


def main():
    """Print both times, their ratio, and the effective draws a second, for every model."""
    logging.disable(logging.ERROR)
    print(describe_machine("pymc", "nutpie"))
    print("| model | route | pm.sample | tb.sample | ratio | its ESS/s | our ESS/s |")
    ratios = []
    for build in (
        *(regression, varying_intercepts, pooled_rates, local_level),
        *(switch_point, logistic, robust_regression, gaussian_process),
        *(wide_logistic, hierarchical_logistic),
    ):
        with pm.Model():
            build()
            route, (peer, ours), (peer_ess, our_ess) = compare()
        ratios.append(peer / ours)
        times = f"{peer:.2f} s | {ours:.3f} s | {ratios[-1]:.1f}×"
        rates = f"{peer_ess / peer:,.0f} | {our_ess / ours:,.0f}"
        print(f"| {build.__name__} | {route} | {times} | {rates} |")
    print(f"geometric mean {geometric_mean(ratios):.1f}×")


if __name__ == "__main__":
    main()
