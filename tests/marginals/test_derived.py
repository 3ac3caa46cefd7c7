import tracemalloc

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import tableball as tb
from tests.oracles import BruteForce, assert_distribution, assert_moments, draws_of, positive, rule


def normal(name, mean=0.0, sd=1.0, **options):
    """A variable whose posterior is this normal."""
    x = pm.Flat(name, **options)
    pm.Normal(f"{name}_seen", x, sd, observed=np.broadcast_to(mean, options.get("shape", ())))
    return x


def dirichlet_pair():
    p = pm.Dirichlet("p", [2, 3, 4])
    return p[0] + p[1]


FUNCTIONS = {
    "exp": (
        lambda: pt.exp(normal("x", [0.5, 1], 0.7, shape=2)),
        stats.lognorm(0.7, scale=np.exp([0.5, 1])),
    ),
    "falling": (lambda: 1 / pm.Gamma("x", 5, 2), stats.invgamma(5, scale=2)),
    "square": (lambda: normal("x", 1.0) ** 2, stats.ncx2(1, 1)),
    "abs": (lambda: pt.abs(normal("x", 0.4)), stats.foldnorm(0.4)),
    "odds": (lambda: (lambda p: p / (1 - p))(pm.Beta("p", 3, 6)), stats.betaprime(3, 6)),
    "of a sum": (lambda: pt.exp(normal("x", shape=9).mean()), stats.lognorm(1 / 3)),
    "of a leaf": (lambda: pt.log(pm.Weibull("x", 1, 1)), stats.gumbel_l()),
    "ratio": (lambda: pm.Gamma("a", 4, 1) / pm.Gamma("b", 7, 1), stats.betaprime(4, 7)),
    "sum of two": (lambda: pm.Gamma("x", [2, 3], 1).sum(), stats.gamma(5)),
    "sum of three": (lambda: pm.Gamma("x", [2, 3, 4], 1).sum(), stats.gamma(9)),
    "shares": (dirichlet_pair, stats.beta(5, 4)),
    "correlated": (
        lambda: (lambda x: pt.exp(x) * pt.exp(pm.Normal("z", x)))(pm.Normal("x", 0, 0.25)),
        stats.lognorm(np.sqrt(1.25)),
    ),
    "across parts": (lambda: normal("a", 1.0, 3) - normal("b", 3.0, 4), stats.norm(-2, 5)),
    "count": (lambda: pm.Bernoulli("z", 0.3, shape=200).sum(), stats.binom(200, 0.3)),
    "count of scalars": (
        lambda: sum(pm.Bernoulli(f"z{i}", 0.3) for i in range(40)),
        stats.binom(40, 0.3),
    ),
    "dependent count": (
        lambda: pm.Bernoulli("z", pm.Beta("p", 2, 3), shape=30).sum(),
        stats.betabinom(30, 2, 3),
    ),
    "event": (
        lambda: normal("x", [0.0, 1], shape=2) > 0.5,
        stats.bernoulli(stats.norm.sf([0.5, -0.5])),
    ),
}


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_deterministic(kind):
    build, truth = FUNCTIONS[kind]
    with pm.Model() as model:
        pm.Deterministic("d", build())
    assert_distribution(tb.solve(model)["d"], truth, 1e-4 if kind == "sum of three" else 1e-6)


def test_a_ratio_with_no_variance():
    with pm.Model() as model:
        pm.Deterministic("ratio", pm.Gamma("a", 3, 1) / pm.Gamma("b", 1.5, 1))
    ratio = tb.solve(model)["ratio"]
    assert ratio.mean() == pytest.approx(6, rel=1e-5)
    assert ratio.std() == np.inf


def test_a_clipped_variable_has_an_atom():
    with pm.Model() as model:
        pm.Deterministic("d", pt.maximum(normal("x"), 0))
    d = tb.solve(model)["d"]
    assert_moments(d, 1 / np.sqrt(2 * np.pi), np.sqrt(0.5 - 1 / (2 * np.pi)))
    np.testing.assert_allclose(
        [d.cdf(-1e-9), d.between(0, 0), d.cdf(1)], [0, 0.5, stats.norm.cdf(1)], atol=1e-9
    )


def test_a_spike_and_slab_effect_has_an_atom():
    with pm.Model() as model:
        pm.Normal(
            "y",
            pm.Deterministic("effect", pm.Bernoulli("on", 0.5) * pm.Normal("size")),
            observed=1.0,
        )
    off = special.softmax(stats.norm.logpdf(1, 0, [1, np.sqrt(2)]))[0]
    effect = tb.solve(model)["effect"]
    assert effect.between(0, 0) == pytest.approx(off)
    assert effect.mean() == pytest.approx((1 - off) / 2)


def test_functions_of_a_logistic_regression():
    x = np.array([-1.0, 0, 1, 2])
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        p = pm.Deterministic("p", pm.math.invlogit(a + b * x))
        pm.Binomial("y", 5, p, observed=[0, 2, 3, 5])
    posterior, truth = (
        tb.solve(model),
        BruteForce(model, a=rule(-6, 0, 6, panels=3), b=rule(-6, 1, 8, panels=3)),
    )
    points = truth.points
    assert_moments(
        posterior["p"],
        *truth.moments(special.expit(points["a"][:, None] + points["b"][:, None] * x)),
    )
    assert posterior["p"].cdf(0.5)[1] == pytest.approx(truth.expect(points["a"] < 0), abs=1e-6)
    both = posterior.prob((a < 0) & (b > 1), random_seed=0)
    assert abs(both.value - truth.expect((points["a"] < 0) & (points["b"] > 1))) < 4 * both.error


def test_exp_of_an_effect_under_an_unknown_scale():
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, pm.Uniform("scale", 0.2, 1))
        pm.Normal("y", effect, observed=1.0)
        pm.Deterministic("ratio", pt.exp(effect))
    posterior, truth = (
        tb.solve(model),
        BruteForce(model, scale=rule(0.2, 1, panels=2), effect=rule(-7, 0, 9)),
    )
    assert_moments(posterior["ratio"], *truth.moments(np.exp(truth.points["effect"])))
    assert posterior["ratio"].cdf(1) == pytest.approx(
        truth.expect(truth.points["effect"] < 0), abs=1e-6
    )


CHILDREN = {
    "counts": (
        lambda x: pm.Poisson("child", x * np.arange(1, 7)),
        stats.nbinom(7, 3 / (3 + np.arange(1, 7))),
    ),
    "waits": (
        lambda x: pm.Exponential("child", x * np.arange(1, 7)),
        stats.lomax(7, scale=3 / np.arange(1, 7)),
    ),
    "normal": (
        lambda x: pm.Normal("child", 1, tau=x, shape=3),
        stats.t(14, np.ones(3), np.sqrt(3 / 7)),
    ),
    "grandchild": (
        lambda x: pm.Binomial("child", pm.Poisson("n", x), 0.5),
        stats.nbinom(7, 3 / 3.5),
    ),
}


@pytest.mark.parametrize("kind", CHILDREN)
def test_unobserved_child(kind):
    build, truth = CHILDREN[kind]
    with pm.Model() as model:
        x = pm.Gamma("x", 2, 1)
        pm.Poisson("y", x, observed=[2, 3])
        build(x)
    posterior = tb.solve(model)
    assert posterior.numerical_error == 0
    assert_distribution(posterior["child"], truth)
    draws = draws_of(posterior, 20_000)["child"]
    np.testing.assert_array_less(
        np.abs(draws.mean(axis=0) - truth.mean()), 4.5 * truth.std() / np.sqrt(20_000)
    )


def test_a_wrapped_leaf_is_drawn_given_its_parent():
    with pm.Model() as model:
        low = pm.Normal("low", pm.Data("centre", 5.0))
        pm.Truncated("leaf", pm.Logistic.dist(low), lower=low)
    posterior = tb.solve(model)
    pm.set_data({"centre": -5.0}, model=model)
    draws = draws_of(posterior, 500)
    assert stats.kstest(draws["leaf"] - draws["low"], stats.halflogistic.cdf).pvalue > 1e-4
    assert draws["low"].mean() > 4


@pytest.fixture(scope="module")
def trial():
    with pm.Model() as model:
        for arm, hits in (("a", 12), ("b", 19)):
            pm.Binomial(f"hits_{arm}", 100, pm.Beta(arm, 1, 1), observed=hits)
        pm.Deterministic("many", pt.prod(pm.Gamma("x", 2, 2, shape=6)))
    return model, tb.solve(model)


def test_probability_that_one_rate_beats_another(trial):
    model, posterior = trial
    truth = integrate.quad(lambda p: stats.beta.pdf(p, 13, 89) * stats.beta.sf(p, 20, 82), 0, 1)[0]
    estimate = posterior.prob(model["b"] > model["a"])
    assert estimate.method == "quadrature"
    assert abs(estimate.value - truth) <= estimate.error <= 1e-6


def test_exact_events_and_expectations(trial):
    model, posterior = trial
    a = model["a"]
    within = posterior.prob((a > 0.1) & (a < 0.2))
    assert (within.method, within.error) == ("exact", 0)
    assert within.value == pytest.approx(np.diff(stats.beta.cdf([0.1, 0.2], 13, 89))[0])
    assert posterior.prob(a > 0.7).value == pytest.approx(
        stats.beta.sf(0.7, 13, 89), rel=1e-9, abs=0
    )
    total = posterior.expect(model["x"].sum() + 2 * a)
    assert (total.method, total.value) == ("exact", pytest.approx(6 + 26 / 102))


def test_draws_are_the_last_resort(trial):
    model, posterior = trial
    with pytest.raises(tb.NoExactSolution, match=r"many.*expect"):
        posterior["many"]
    estimate = posterior.expect(model["many"], random_seed=1)
    assert estimate.method == "draws"
    assert abs(estimate.value - 1) < 4 * estimate.error
    assert estimate.error == pytest.approx(np.sqrt((1.5**6 - 1) / 100_000), rel=0.2)
    assert posterior.expect(model["many"], random_seed=1) == estimate
    assert posterior.prob(model["many"] > 1e9, draws=1000, random_seed=1).error > 0


def test_bad_questions(trial):
    model, posterior = trial
    with pytest.raises(TypeError, match="true or false"):
        posterior.prob(model["a"])
    with pytest.raises(TypeError, match=r"pt\.eq"):
        posterior.prob(model["a"] == 1)
    with pytest.raises(KeyError, match="hits_a"):
        posterior["hits_a"]
    with pytest.raises(tb.NoExactSolution, match="not a variable of the model"):
        posterior.expect(pm.Normal.dist())


def test_entropy_of_an_integrated_variable():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("x"), observed=[0.5, 1.5, -1.0])
    x, log_weights = positive(-4, 3)
    truth = BruteForce(model, x=(x, log_weights))
    entropy = special.entr(truth.weights).sum() + truth.expect(log_weights)
    assert tb.solve(model)["x"].entropy() == pytest.approx(entropy, abs=1e-6)


def test_moments_of_a_long_deterministic_need_little_memory():
    x = np.linspace(-2, 2, 2000)
    with pm.Model() as model:
        b = pm.Logistic("b", shape=3)
        pm.Potential("tilt", -pt.cosh(b).sum())
        pm.Deterministic("curve", pt.exp(b[0] + b[1] * x / 4))
    posterior = tb.solve(model)
    tracemalloc.start()
    mean = posterior["curve"].mean()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    grid = np.linspace(-6, 6, 601)
    weights = stats.logistic.pdf(grid) * np.exp(-np.cosh(grid))
    generating = np.exp(np.outer(np.r_[1, x / 4], grid)) @ weights / weights.sum()
    np.testing.assert_allclose(mean, generating[0] * generating[1:], rtol=1e-4)
    assert peak < 100e6 < 16 * x.size * len(posterior.solution.parts[0].measure.nodes(1).state)
