"""`predict` makes the observed variables unknown again, at new inputs."""

import pickle

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import tableball as tb

X = np.array([-1.0, -0.5, 0.0, 0.5, 1.0, 2.0])
Y = np.array([0.2, 0.1, 1.3, 1.1, 2.4, 2.9])
COUNTS = np.array([0, 1, 1, 3, 2, 5])
NEW = np.array([-2.0, 0.3, 1.5])
SLOPES = np.linspace(-6, 6, 24_001)[:, None]


def line(x=X, y=Y):
    with pm.Model(coords={"row": np.arange(len(x))}) as model:
        mean = pm.Deterministic("mean", pm.Normal("b") * pm.Data("x", x, dims="row"), dims="row")
        pm.Normal("y", mean, 0.5, observed=y, dims="row")
    return model


def by_formula(new):
    precision = 1 + X @ X / 0.25
    return stats.norm(X @ Y / 0.25 / precision * new, np.sqrt(0.25 + new**2 / precision))


@pytest.mark.parametrize("new", [NEW, NEW[:1], X[::-1]])
def test_a_line(new):
    post = tb.solve(line())
    predictive = post.predict({"x": new})
    assert_allclose(predictive["y"].interval(0.9), by_formula(new).interval(0.9))
    assert_allclose(predictive["mean"].mean(), by_formula(new).mean())
    assert predictive.log_evidence == pytest.approx(post.log_evidence)


def test_the_old_inputs_are_the_default():
    assert_allclose(tb.solve(line()).predict()["y"].std(), by_formula(X).std())


def test_draws_are_joint_and_labelled():
    predictive = tb.solve(line()).predict({"x": NEW}, coords={"row": list("abc")})
    draws = predictive.sample(2_000, random_seed=0)["posterior"]
    noise = draws["y"].sel(row="a") - NEW[0] * draws["b"]
    assert stats.kstest(noise.values.ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-3


def test_after_an_update_and_a_pickle():
    post = tb.solve(line(X[:4], Y[:4])).update({"x": X[4:], "y": Y[4:]})
    predictive = pickle.loads(pickle.dumps(post.predict({"x": NEW})))
    assert_allclose(predictive["y"].std(), by_formula(NEW).std())
    assert_allclose(predictive.predict({"x": X})["y"].mean(), by_formula(X).mean())


def test_an_event_on_an_observed_variable_points_to_predict():
    model = line()
    post, event = tb.solve(model), model["y"][2] > 2
    with pytest.raises(ValueError, match=r"predict\(\)"):
        post.prob(event)
    assert float(post.predict({"x": NEW}).prob(event)) == pytest.approx(by_formula(NEW).sf(2)[2])


def test_rows_with_no_inputs_follow_coords():
    with pm.Model(coords={"day": range(6)}):
        pm.Binomial("y", pm.Data("n", 5), pm.Beta("p", 1, 1), observed=COUNTS, dims="day")
        post = tb.solve()
    assert post.predict()["y"].mean().shape == (6,)
    later = post.predict({"n": 20}, coords={"day": [7, 8]})["y"]
    assert_allclose(later.cdf(6), np.full(2, stats.betabinom.cdf(6, 20, 13, 19)), atol=1e-6)


FAMILIES = {
    "Poisson": (
        lambda eta: pm.Poisson("y", pm.math.exp(eta), observed=COUNTS),
        lambda eta: stats.poisson.logpmf(COUNTS, np.exp(eta)),
        lambda eta: stats.poisson.cdf(1, np.exp(eta)),
    ),
    "Binomial": (
        lambda eta: pm.Binomial("y", 5, logit_p=eta, observed=COUNTS),
        lambda eta: stats.binom.logpmf(COUNTS, 5, special.expit(eta)),
        lambda eta: stats.binom.cdf(1, 5, special.expit(eta)),
    ),
    "StudentT": (
        lambda eta: pm.StudentT("y", 5, mu=eta, sigma=1, observed=Y),
        lambda eta: stats.t.logpdf(Y, 5, eta),
        lambda eta: stats.t.cdf(1, 5, eta),
    ),
    "Mixture": (
        lambda eta: pm.Mixture(
            "y", [0.3, 0.7], [pm.Normal.dist(eta, 2), pm.Normal.dist(eta, 1)], observed=Y
        ),
        lambda eta: np.log(0.3 * stats.norm.pdf(Y, eta, 2) + 0.7 * stats.norm.pdf(Y, eta)),
        lambda eta: 0.3 * stats.norm.cdf(1, eta, 2) + 0.7 * stats.norm.cdf(1, eta),
    ),
    "Truncated": (
        lambda eta: pm.Truncated("y", pm.Logistic.dist(eta, 1), lower=0, observed=Y),
        lambda eta: stats.logistic.logpdf(Y, eta) - stats.logistic.logsf(0, eta),
        lambda eta: 1 - stats.logistic.sf(1, eta) / stats.logistic.sf(0, eta),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_other_families_against_a_grid(family):
    observe, log_likelihood, cdf = FAMILIES[family]
    with pm.Model():
        observe(pm.Normal("b") * pm.Data("x", X))
        predictive = tb.solve().predict({"x": NEW})
    weights = special.softmax(log_likelihood(SLOPES * X).sum(1) - SLOPES[:, 0] ** 2 / 2)
    assert_allclose(predictive["y"].cdf(1), weights @ cdf(SLOPES * NEW), atol=1e-5)


@pytest.mark.parametrize("family", ["Poisson", "Binomial"])
def test_a_new_count_in_an_old_group(family):
    observe, log_likelihood, cdf = FAMILIES[family]
    with pm.Model():
        effects = pm.Normal("effect", pm.Normal("mu"), 0.5, shape=6)
        observe(effects[pm.Data("group", np.arange(6))])
        predictive = tb.solve().predict({"group": [5, 0, 5]})
    grid = SLOPES[::40]
    priors = stats.norm.pdf(grid.T, grid, 0.5)  # by mu and effect
    likelihoods = np.exp(log_likelihood(grid))
    masses = priors @ likelihoods
    of_mu = special.softmax(np.log(masses).sum(1) - grid[:, 0] ** 2 / 2)
    truth = of_mu @ (priors @ (likelihoods * cdf(grid)) / masses)
    assert "in each of 6 groups" in predictive.explain()
    assert_allclose(predictive["y"].cdf(1), truth[[5, 0, 5]], atol=1e-6)


def test_one_outcome_feeds_the_next():
    with pm.Model():
        first = pm.Normal("first", pm.Normal("b") * pm.Data("x", X), 0.5, observed=Y)
        pm.Normal("second", 2 * first, 1, observed=X)
        predictive = tb.solve().predict({"x": NEW})
    assert_allclose(predictive["second"].var(), 1 + 4 * by_formula(NEW).var())


def test_the_importance_route():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    with pm.Model():  # each row has an independent effect, which the dense matrix hides
        eta = pm.Data("design", rotation) @ pm.Normal("b", shape=6)
        pm.Binomial("y", 5, logit_p=eta, observed=COUNTS)
        predictive = tb.solve(tolerance=0.02).predict({"design": rotation[:2]})["y"]
    chances = special.expit(SLOPES)
    weights = special.softmax(stats.binom.logpmf(COUNTS[:2], 5, chances) - SLOPES**2 / 2, axis=0)
    assert predictive.route == "importance"
    assert_allclose(predictive.mean(), (5 * chances * weights).sum(0), atol=0.08)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"z": NEW},), "is not a pm.Data"),
        (({"y": NEW},), "call update"),
        (({"x": [[1.0]]},), "have shape"),
        (({"x": [np.inf]},), "must be finite"),
        (({"x": NEW}, {"row": [1, 2]}), "length 2 in coords, but 3 in x"),
        (({"x": NEW}, {"rows": [1, 2]}), "the dims are"),
        ((None, {"row": [1, 2]}), "Give x for the new rows"),
    ],
)
def test_bad_input_says_what_to_write(arguments, message):
    with pytest.raises(ValueError, match=message):
        tb.solve(line()).predict(*arguments)


@pytest.mark.parametrize("new", [NEW, NEW[:1]])
def test_new_rows_are_not_mixed_with_old_ones(new):
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X) + pm.Data("w", X), observed=Y)
        post = tb.solve()
    with pytest.raises(ValueError, match="Give w for the new rows"):
        post.predict({"x": new})


def test_centring_on_the_new_rows_is_refused():
    with pm.Model():
        x = pm.Data("x", X)
        pm.Normal("y", pm.Normal("b") * (x - x.mean()), observed=Y)
        post = tb.solve()
    with pytest.raises(tb.NoExactSolution, match="computed across its rows"):
        post.predict({"x": NEW})


def test_new_labels_do_not_inherit_old_effects():
    with pm.Model(coords={"school": range(6)}):
        pm.Normal("y", pm.Normal("effect", dims="school"), observed=Y, dims="school")
        post = tb.solve()
    with pytest.raises(tb.NoExactSolution, match="unobserved copy of effect"):
        post.predict(coords={"school": range(6, 12)})


def test_inputs_that_would_cut_the_posterior_are_refused():
    with pm.Model():
        pm.Poisson("y", 3 + pm.Uniform("b", 0, 2) * pm.Data("x", X), observed=COUNTS)
        post = tb.solve()
    with pytest.raises(tb.NoExactSolution, match="out of range"):
        post.predict({"x": [-3.0]})
