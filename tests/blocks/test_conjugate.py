import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import (
    BruteForce,
    assert_distribution,
    assert_moments,
    positive,
    rule,
    states,
    unit,
)

REALS, TIMES, COUNTS = [0.3, -1.2, 2.0, 0.7], [0.3, 1.2, 2.0, 0.7], [1, 4, 2, 3]
PRIORS = {
    "Beta": (lambda: pm.Beta("x", 2.5, 3), unit()),
    "Uniform": (lambda: pm.Uniform("x"), unit()),
    "Gamma": (lambda: pm.Gamma("x", 5, 2), positive()),
    "Exponential": (lambda: pm.Exponential("x", 0.7), positive()),
    "InverseGamma": (lambda: pm.InverseGamma("x", 5, 2), positive()),
    "HalfFlat": (lambda: pm.HalfFlat("x"), positive(high=30)),
    "Normal": (lambda: pm.Normal("x", 1, 2), rule(-10, 10)),
    "Flat": (lambda: pm.Flat("x"), rule(-10, 10)),
    "Pareto": (lambda: pm.Pareto("x", 3, 0.5), (2 + positive()[0], positive()[1])),
}
# The prior, the posterior's family, the likelihood, its parameters, and the data.
PAIRS = [
    ("Beta", "Beta", pm.Bernoulli, lambda x: {"p": x}, [1, 0, 1]),
    ("Beta", "Beta", pm.Binomial, lambda x: {"n": 5, "p": x}, COUNTS),
    ("Beta", "Beta", pm.Binomial, lambda x: {"n": 5, "p": 1 - x}, COUNTS),
    ("Beta", "Beta", pm.NegativeBinomial, lambda x: {"n": 2.5, "p": x}, COUNTS),
    ("Beta", "Beta", pm.Geometric, lambda x: {"p": x}, COUNTS),
    ("Uniform", "Beta", pm.Bernoulli, lambda x: {"p": pt.switch([1, 0, 1], x, 1 - x)}, [1, 1, 0]),
    ("Uniform", "Beta", pm.Bernoulli, lambda x: {"p": pt.switch([1, 0, 1], x, 0.3)}, [1, 1, 0]),
    ("Gamma", "Gamma", pm.Poisson, lambda x: {"mu": x * TIMES}, COUNTS),
    ("Gamma", "Gamma", pm.Poisson, lambda x: {"mu": x * [0, 1, 2]}, [0, 3, 1]),
    ("Exponential", "Gamma", pm.Poisson, lambda x: {"mu": x / 3}, COUNTS),
    ("Gamma", "Gamma", pm.Normal, lambda x: {"mu": 0.2, "tau": 3 * x}, REALS),
    ("Gamma", "Gamma", pm.Normal, lambda x: {"sigma": 1 / pt.sqrt(x)}, REALS),
    ("Gamma", "Gamma", pm.LogNormal, lambda x: {"mu": 0.2, "tau": x}, TIMES),
    ("Gamma", "Gamma", pm.Gamma, lambda x: {"alpha": 2, "beta": 3 * x}, TIMES),
    ("Gamma", "Gamma", pm.Exponential, lambda x: {"lam": x * TIMES}, TIMES),
    ("Gamma", "Gamma", pm.Laplace, lambda x: {"mu": 0.1, "b": 1 / x}, REALS),
    ("Gamma", "Gamma", pm.InverseGamma, lambda x: {"alpha": 2, "beta": 3 * x}, TIMES),
    ("Gamma", "Gamma", pm.Weibull, lambda x: {"alpha": 1.7, "beta": x ** (-1 / 1.7)}, TIMES),
    ("Gamma", "Gamma", pm.Pareto, lambda x: {"alpha": x, "m": 0.2}, TIMES),
    ("InverseGamma", "InverseGamma", pm.Normal, lambda x: {"sigma": pt.sqrt(2 * x)}, REALS),
    ("InverseGamma", "InverseGamma", pm.Normal, lambda x: {"tau": 1 / x}, REALS),
    ("InverseGamma", "InverseGamma", pm.LogNormal, lambda x: {"sigma": x**0.5}, TIMES),
    ("InverseGamma", "InverseGamma", pm.Gamma, lambda x: {"alpha": 2, "beta": 1 / x}, TIMES),
    ("InverseGamma", "InverseGamma", pm.Exponential, lambda x: {"scale": 2 * x}, TIMES),
    ("InverseGamma", "InverseGamma", pm.Laplace, lambda x: {"mu": 0.1, "b": x}, REALS),
    ("InverseGamma", "InverseGamma", pm.InverseGamma, lambda x: {"alpha": 2, "beta": 1 / x}, TIMES),
    ("HalfFlat", "InversePowerGamma", pm.Normal, lambda x: {"sigma": 2 * x}, REALS),
    ("HalfFlat", "InversePowerGamma", pm.LogNormal, lambda x: {"sigma": x}, TIMES),
    ("HalfFlat", "PowerGamma", pm.Normal, lambda x: {"sigma": 1 / x}, REALS),
    ("Pareto", "Pareto", pm.Uniform, lambda x: {"lower": 0, "upper": x}, TIMES),
    ("Normal", "Normal", pm.Normal, lambda x: {"mu": 2 * x - 1, "sigma": 3}, REALS),
    ("Normal", "Normal", pm.LogNormal, lambda x: {"mu": x}, TIMES),
    ("Flat", "Normal", pm.Normal, lambda x: {"mu": x}, REALS),
]


@pytest.mark.parametrize(("prior", "family", "likelihood", "parameters", "data"), PAIRS)
def test_pair(prior, family, likelihood, parameters, data):
    build, grid = PRIORS[prior]
    with pm.Model() as model:
        likelihood("y", **parameters(build()), observed=data)
    posterior = tb.solve(model)
    assert posterior.explain().startswith(f"x: {family}(")
    assert posterior.numerical_error == 0
    BruteForce(model, x=grid).assert_matches(posterior, 1e-9)


NEAR_MISSES = [
    ("Beta", pm.Binomial, lambda x: {"n": 5, "p": x**2}, COUNTS),
    ("Beta", pm.Binomial, lambda x: {"n": 5, "p": 0.9 * x}, COUNTS),
    ("Beta", pm.Binomial, lambda x: {"n": 5, "p": x * (1 - x)}, COUNTS),
    ("Beta", pm.Poisson, lambda x: {"mu": x}, COUNTS),
    ("Gamma", pm.Poisson, lambda x: {"mu": x + 1}, COUNTS),
    ("Gamma", pm.Poisson, lambda x: {"mu": pt.sqrt(x)}, COUNTS),
    ("Gamma", pm.Normal, lambda x: {"sigma": x}, REALS),
    ("Gamma", pm.Normal, lambda x: {"mu": x, "tau": x}, REALS),
    ("Gamma", pm.Gamma, lambda x: {"alpha": x, "beta": 1}, TIMES),
    ("Normal", pm.Normal, lambda x: {"mu": x + pt.exp(x)}, REALS),
    ("Normal", pm.Normal, lambda x: {"mu": x * x}, REALS),
    ("Normal", pm.Normal, lambda x: {"mu": pt.abs(x)}, REALS),
    ("Normal", pm.Normal, lambda x: {"mu": pt.switch(x > 0, x, 2 * x)}, REALS),
    ("Normal", pm.Normal, lambda x: {"mu": x, "sigma": pt.exp(x / 4)}, REALS),
]


@pytest.mark.parametrize(("prior", "likelihood", "parameters", "data"), NEAR_MISSES)
def test_near_miss_goes_to_quadrature(prior, likelihood, parameters, data):
    build, grid = PRIORS[prior]
    with pm.Model() as model:
        likelihood("y", **parameters(build()), observed=data)
    posterior = tb.solve(model)
    assert "quadrature" in posterior.explain()
    BruteForce(model, x=rule(-10, 0, 10, panels=30) if prior == "Normal" else grid).assert_matches(
        posterior
    )


def test_a_gamma_used_as_a_probability_is_cut_at_one():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Gamma("x", 2, 1), observed=[1, 1])
    BruteForce(model, x=rule(0, 1)).assert_matches(tb.solve(model))


def test_dirichlet_rows_indexed_by_data():
    counts = np.array([[2, 0, 1], [0, 0, 4]])
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.full((2, 3), 0.5))
        pm.Categorical("next", p[[0, 1, 1, 0]], observed=[2, 0, 2, 2])
        pm.Multinomial("counts", counts.sum(1), p, observed=counts)
    posterior = tb.solve(model)
    first = 0.5 + np.array([[0, 0, 2], [1, 0, 1]])
    alpha = first + counts
    assert_distribution(
        posterior["p"], stats.beta(alpha, alpha.sum(1, keepdims=True) - alpha), 1e-10
    )
    sequences = (0.5 * 1.5) / (1.5 * 2.5) * (0.5 * 0.5) / (1.5 * 2.5)
    expected = (
        np.log(sequences) + stats.dirichlet_multinomial.logpmf(counts, first, counts.sum(1)).sum()
    )
    assert posterior.log_evidence == pytest.approx(expected, abs=1e-12)


def test_several_likelihoods_and_repeated_indices():
    with pm.Model() as model:
        rate = pm.Gamma("rate", [1, 2, 3], 2)
        pm.Poisson("counts", rate[[0, -1, 0]] * [1, 2, 3], observed=[4, 1, 2])
        pm.Exponential("waits", rate[:2], observed=[[0.5, 1], [1.5, 2]])
    truth = stats.gamma([1 + 6 + 2, 2 + 2, 3 + 1], scale=1 / np.array([2 + 4 + 2, 2 + 3, 2 + 2]))
    assert_distribution(tb.solve(model)["rate"], truth, 1e-10)


@pytest.mark.parametrize(
    "pick", [lambda z, a, b: pt.switch(z, a, b), lambda z, a, b: pt.stack([b, a])[z]]
)
def test_conjugate_given_a_discrete_variable(pick):
    with pm.Model() as model:
        z, a, b = pm.Bernoulli("z", 0.3), pm.Beta("a", 2, 5), pm.Beta("b", 4, 2)
        pm.Binomial("y", 10, pick(z, a, b), observed=6)
    posterior = tb.solve(model)
    assert posterior.numerical_error == 0
    BruteForce(
        model, z=states([0, 1]), a=rule(0, 1, panels=1), b=rule(0, 1, panels=1)
    ).assert_matches(posterior, 1e-10)


def test_many_rates_under_a_heavy_tailed_hyperprior():
    rng = np.random.default_rng(1)
    trials = rng.integers(10, 50, 40)
    hits = rng.binomial(trials, rng.beta(2, 10, 40))
    with pm.Model() as model:
        mean, strength = pm.Uniform("mean"), pm.Pareto("strength", 1.5, 1)
        rate = pm.Beta("rate", mean * strength, (1 - mean) * strength, shape=40)
        pm.Binomial("hits", trials, rate, observed=hits)
    (m, m_logs), (s, s_logs) = rule(0.03, 0.5), positive(0, 12, 12)
    a, b = (np.outer(share, s)[..., None] for share in (m, 1 - m))
    logs = (
        stats.betabinom.logpmf(hits, trials, a, b).sum(-1)
        + stats.pareto.logpdf(s, 1.5)
        + s_logs
        + m_logs[:, None]
    )
    weights, rates = special.softmax(logs), stats.beta(a + hits, b + trials - hits)
    means = np.tensordot(weights, rates.mean())
    posterior = tb.solve(model)
    assert_moments(
        posterior["rate"],
        means,
        np.sqrt(np.tensordot(weights, rates.var() + (rates.mean() - means) ** 2)),
    )
    np.testing.assert_allclose(
        posterior["rate"].cdf(0.15), np.tensordot(weights, rates.cdf(0.15)), atol=1e-6
    )
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-6)
    # However unlikely, the rates may all be equal, so the prior's tail survives.
    assert posterior["strength"].mean() < np.inf


def test_evidence_keeps_its_digits_at_a_billion_trials():
    with pm.Model() as model:
        pm.Binomial("y", 2_000_000_000, pm.Beta("p", 1, 1), observed=123_456_789)
    assert tb.solve(model).log_evidence == pytest.approx(-np.log(2_000_000_001), abs=5e-7)


def test_moments_that_do_not_exist():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfFlat("sigma"), observed=[1.0, -2.0, 0.5])
    sigma = tb.solve(model)["sigma"]
    assert sigma.mean() == pytest.approx(np.sqrt(5.25 / 2 * np.pi))
    assert sigma.std() == np.inf


def test_far_quantiles_of_a_beta_with_a_pole():
    with pm.Model() as model:
        pm.Binomial("y", 2, pm.Beta("p", 0.5, 1), observed=0)
    q = np.array([1e-14, 1e-11, 1e-9])  # near 0, the cdf of Beta(1/2, 3) is 15/8 √p
    np.testing.assert_allclose(tb.solve(model)["p"].ppf(q), (8 / 15 * q) ** 2, rtol=1e-9)
