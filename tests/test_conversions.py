"""A posterior converts to each form, and finds the probability of rare events."""

import tracemalloc

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import tableball as tb
from models import cats_and_dogs, diagnosis, price_lottery, pump_failures
from tableball.forms import CannotAnswer, Point

Y = np.array([0.3, -1.2, 0.8, 2.0, -0.4, 0.1, 1.1, -0.7])


def with_unknown_scale():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", 1)
        pm.Normal("y", 0, scale, observed=Y)
        pm.Normal("new", 0, scale, shape=6)
    return model


def over_the_scale(function, start=0.0):
    def weighed(f, low):
        def integrand(s):
            return f(s) * stats.halfnorm.pdf(s) * stats.norm(0, s).pdf(Y).prod()

        return integrate.quad(integrand, low, 15, epsabs=0, epsrel=1e-9)[0]

    return weighed(function, start) / weighed(lambda s: 1, 0)


def regression(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, (rows, 6))
    y = x.sum(axis=1) + rng.normal(size=rows)
    with pm.Model(coords={"slope": list("abcdef")}) as model:
        pm.Normal("y", x @ pm.Normal("b", dims="slope"), 1, observed=y)
    cov = np.linalg.inv(np.eye(6) + x.T @ x)
    return model, cov @ x.T @ y, cov


def test_a_conjugate_posterior_converts_exactly():
    post, truth = tb.solve(price_lottery.model()), stats.beta(2, 11)
    for form in (post.to_parametric(), post.to_table(edges=[1 / 12, 1 / 10])):
        chance = form.prob(p=slice(1 / 12, 1 / 10))
        assert (chance.value, chance.method) == (pytest.approx(0.0769886068), "exact")
    assert post.to_point()["p"] == pytest.approx(truth.median())
    assert stats.kstest(post.to_sampler().run(random_seed=0)["p"], truth.cdf).pvalue > 1e-4


def test_a_gaussian_posterior_keeps_its_covariance():
    model, mean, cov = regression(30)
    normal = tb.solve(model).to_parametric()
    assert normal.names == tuple(f"b[{slope}]" for slope in "abcdef")
    assert_allclose(normal.moments()[0], mean, rtol=1e-9)
    assert_allclose(normal.moments()[1], cov, rtol=1e-8)
    assert normal.prob({"b[a]": slice(1, None)}).method == "exact"


def test_labels_survive_in_all_but_the_normal():
    post = tb.solve(diagnosis.model())
    assert post.to_table().prob(disease="glaucoma").value == pytest.approx(0.015 / 0.285)
    assert post.to_point() == Point(disease="migraine")
    assert set(post.to_sampler().run(random_seed=0)["disease"]) == set(diagnosis.DISEASES)
    with pytest.raises(CannotAnswer, match="A Table holds labels"):
        post.to_parametric()


def test_a_joint_table_keeps_dependence():
    with pm.Model() as model:
        wet = pm.Bernoulli("wet", 0.3)
        pm.Poisson("slips", 1 + 4 * wet)
    table = tb.solve(model).to_table()
    assert table.prob(wet=1, slips=2).value == pytest.approx(0.3 * stats.poisson(5).pmf(2))


def test_what_has_no_exact_form_says_so():
    post = tb.solve(cats_and_dogs.model())
    chance = post.to_table(edges=[-1.25, -1, -0.25, 0], random_seed=0).prob(
        x=slice(-1.25, -0.25), y=slice(-1, 0)
    )
    assert (chance.method, chance.kept) == ("draws", 100_000)
    assert abs(chance.value - 0.2045112) < 4 * chance.error

    normal = post.to_parametric(random_seed=0)
    assert normal.prob(x=slice(0, 1)).method == "approximation"
    assert_allclose(normal.moments()[1], [[1.155, 0.5525], [0.5525, 0.855]], atol=0.02)
    assert_allclose(post.to_parametric("x").moments()[1], [[1.155]])


def test_a_table_by_quadrature_states_its_error():
    chance = (
        tb.solve(with_unknown_scale()).to_table("new[2]", [0, 1]).prob({"new[2]": slice(1, None)})
    )
    assert abs(chance.value - over_the_scale(lambda s: stats.norm.sf(1 / s))) < chance.error < 1e-5


def test_a_large_table_is_refused_before_anything_is_drawn():
    post = tb.solve(regression(30)[0])
    tracemalloc.start()
    with pytest.raises(CannotAnswer, match="15,625,000,000 cells"):
        post.to_table()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize(("name", "message"), [("c", "not a free"), ("b[z]", "no element")])
def test_unknown_names(name, message):
    with pytest.raises(KeyError, match=message):
        tb.solve(regression(30)[0]).to_sampler(name)


def conjugate():
    model = pump_failures.model()
    return model, sum(model.free_RVs) > 11.5, stats.gamma(21, scale=0.2).sf(11.5)


def gaussian_on_many_rows():
    model, mean, cov = regression(20_000)
    whitened = np.linalg.inv(np.linalg.cholesky(cov)) @ (model["b"] - mean)
    return model, (whitened**2).sum() > 45, stats.chi2(6).sf(45)


def bounded():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1, shape=8)
        pm.Bernoulli("y", p, observed=np.ones(8))
    return model, p.prod() < np.exp(-16), stats.gamma(8, scale=0.5).sf(16)


def simplex():
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.full(8, 2.0))
    return model, shares[:5].sum() > 0.98, stats.beta(10, 6).sf(0.98)


def discrete_leaves():
    with pm.Model() as model:
        total = pm.Poisson("k", 3, shape=12).sum() + pm.Normal("z", shape=6).sum()
    counts = np.arange(300)
    return model, total > 72, stats.poisson(36).pmf(counts) @ stats.norm.sf((72 - counts) / 6**0.5)


def integrated_with_leaves():
    model = with_unknown_scale()
    return (
        model,
        (model["new"] ** 2).sum() > 230,
        over_the_scale(lambda s: stats.chi2(6).sf(230 / s**2)),
    )


def beyond_the_quadrature():
    model = with_unknown_scale()
    return model, model["scale"] > 8, over_the_scale(lambda s: 1, start=8)


def long_tailed():
    with pm.Model() as model:
        x = pm.Cauchy("x", 0, 1)
    return model, x > 1e12, stats.cauchy.sf(1e12)


def two_conditions_in_different_units():
    with pm.Model() as model:
        x, y = pm.Normal("x", 0, 1e-3), pm.Exponential("y", 1e-3)
    return model, (x < -3.5e-3) & (y > 8e3), stats.norm.cdf(-3.5) * np.exp(-8)


def normal_plus_a_square():
    with pm.Model() as model:
        total = pm.Normal("x", 0, 0.5, shape=4).sum() + 0.2 * pm.Normal("w") ** 2
    w = np.linspace(-12, 12, 4001)
    return model, total > 8, np.trapezoid(stats.norm.pdf(w) * stats.norm.sf(8 - 0.2 * w**2), w)


@pytest.mark.parametrize(
    "case", [conjugate, gaussian_on_many_rows, simplex, discrete_leaves, normal_plus_a_square]
)
def test_rare_events_are_guided(case):
    model, event, truth = case()
    chance = tb.solve(model).prob(event, random_seed=0)
    assert truth < 1e-6
    assert (chance.method, chance.reliable) == ("guided", True)
    assert abs(chance.value - truth) < 4 * chance.error < truth


def through_a_rare_state():
    with pm.Model() as model:
        total = pm.Normal("x") + 50 * pm.Bernoulli("z", 1e-13)
    return model, total > 8, 1e-13 + stats.norm.sf(8)


@pytest.mark.parametrize(
    "case",
    [beyond_the_quadrature, long_tailed, two_conditions_in_different_units, through_a_rare_state],
)
def test_rare_events_in_few_dimensions_are_integrated(case):
    model, event, truth = case()
    chance = tb.solve(model).prob(event, random_seed=0)
    assert chance.value == pytest.approx(truth, rel=1e-5, abs=0)
    assert chance.error < truth / 10


def hiding(build, truth):
    """Most of the event lies where no near miss points."""

    def case():
        with pm.Model() as model:
            return model, build(pm.Normal("x", 0, 0.5, shape=4)), truth

    return case


def near_certain_zeros():
    return pm.Bernoulli("z", 1e-10, shape=30) @ np.linspace(20, 30, 30)


HIDING = {
    "state": hiding(lambda x: x.sum() + pm.Gamma("g", 2, 99) + near_certain_zeros() > 7.5, 3e-9),
    "component": hiding(
        lambda x: (x**2).sum() + pm.NormalMixture("m", [1 - 1e-9, 1e-9], [0, 99], 0.1) > 17, 1e-9
    ),
    "other side": hiding(
        lambda x: abs(x.sum() + 1 - pm.LogNormal("e", -9, 2, shape=5).sum()) > 8.5,
        5 * stats.norm.sf((np.log(9.5) + 9) / 2),
    ),
    "largest": hiding(
        lambda x: (x * [2, 2, 2, 36] - [0, 0, 0, 100]).max() > 7, stats.norm.sf(107 / 18)
    ),
    "any of three": hiding(
        lambda x: pm.LogNormal("a", shape=3).sum() > 2e4, 3 * stats.norm.sf(np.log(2e4))
    ),
}


@pytest.mark.parametrize(
    "case",
    [bounded, integrated_with_leaves, *(pytest.param(x, id=name) for name, x in HIDING.items())],
)
def test_an_event_that_may_have_a_hidden_part_keeps_a_bound_that_covers_it(case):
    model, event, truth = case()
    chance = tb.solve(model).prob(event, draws=20_000, random_seed=0)
    low, high = chance.interval(0.9999)
    assert chance.method != "guided"
    assert low <= truth <= high


def test_common_events_are_counted():
    model = pump_failures.model()
    chance = tb.solve(model).prob(sum(model.free_RVs) > 6, random_seed=0)
    assert (chance.method, chance.kept, chance.hits) == (
        "draws",
        100_000,
        round(chance.value * 1e5),
    )
    assert abs(chance.value - stats.gamma(21, scale=0.2).sf(6)) < 4 * chance.error


def censored():
    return pm.Censored("x", pm.Normal.dist(), lower=None, upper=5, shape=6).sum() > 14


def impossible():
    x = pm.Normal("x", shape=6)
    return x.sum() ** 2 > 7 * (x**2).sum()


def either():
    return (pm.Normal("x") > 6) | (pm.Cauchy("y", 0, 1) > 1e8)


@pytest.mark.parametrize("build", [censored, impossible, either])
def test_what_cannot_be_guided_has_too_few_hits(build):
    with pm.Model() as model:
        event = build()
    chance = tb.solve(model).prob(event, draws=10_000, random_seed=0)
    assert str(chance).startswith("too few hits: between 0 and 0.0003")


def test_the_mean_of_a_rare_payoff_is_not_a_confident_zero():
    with pm.Model() as model:
        product = pm.Gamma("a", 2, 1) * pm.Gamma("b", 3, 1)
    posterior = tb.solve(model)
    chance = integrate.quad(
        lambda a: stats.gamma.pdf(a, 2) * stats.gamma.sf(3000 / a, 3), 1, 300, epsabs=0
    )[0]
    event = product > 3000
    for payoff in (1000 * event, pm.math.switch(event, 1000.0, 0.0)):
        mean = posterior.expect(payoff, random_seed=0)
        assert abs(mean.value - 1000 * chance) <= mean.error
