"""Vectors whose elements are separate problems, or play different roles."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball import limits
from tableball.expr.nodes import evaluate
from tableball.planning.pieces import Cut
from tests.oracles import assert_moments, draws_of, rule

TRIALS = np.array([10, 25, 8, 40, 12, 30])
SUCCESSES = np.array([3, 20, 0, 22, 12, 9])
CENTRES = np.linspace(-1, 1, 6)
GRID, LOG_WEIGHTS = rule(-15, 15, panels=30)


def on_grid(log_density):
    """Return each row's log mass and its weights on the grid."""
    logs = log_density + LOG_WEIGHTS
    return special.logsumexp(logs, axis=-1), special.softmax(logs, axis=-1)


def moments(weights, values):
    mean = (weights * values).sum(axis=-1)
    return mean, np.sqrt((weights * (values - mean[..., None]) ** 2).sum(axis=-1))


def rates_truth(*batches, power=1.0):
    logs = stats.norm.logpdf(GRID, CENTRES[:, None], 1.5)
    for batch in batches:
        logs = logs + power * stats.binom.logpmf(
            batch[:, None], TRIALS[:, None], special.expit(GRID)
        )
    return on_grid(logs)


@pytest.fixture(scope="module")
def rates():
    with pm.Model() as model:
        a = pm.Normal("a", CENTRES, 1.5)
        p = pm.Deterministic("p", pm.math.sigmoid(a))[pm.Data("group", np.arange(6))]
        pm.Binomial("k", pm.Data("n", TRIALS), p, observed=SUCCESSES)
        pm.Normal("one_more", a[4], 2)
        pm.Normal("each_again", a, 0.5)
    return model


def test_separate_problems_are_solved_apart(rates):
    posterior, (log_masses, weights) = tb.solve(rates), rates_truth(SUCCESSES)
    assert posterior.log_evidence == pytest.approx(log_masses.sum(), abs=1e-8)
    assert_moments(posterior["a"], *moments(weights, GRID))
    assert_moments(posterior["p"], *moments(weights, special.expit(GRID)))
    assert "a[5]: quadrature in 1 dimension" in posterior.explain()


def test_queries_across_pieces_and_leaves(rates):
    posterior, (_, weights) = tb.solve(rates), rates_truth(SUCCESSES)
    mean, sd = moments(weights, GRID)
    assert_moments(posterior["one_more"], mean[4], np.hypot(sd[4], 2))
    assert_moments(posterior["each_again"], mean, np.hypot(sd, 0.5))
    total = posterior.expect(rates["a"].sum(), random_seed=0)
    assert abs(total.value - mean.sum()) < 4 * total.error + 1e-6
    product = posterior.expect(rates["a"][0] * rates["a"][3])
    assert product.value == pytest.approx(mean[0] * mean[3], abs=1e-6)
    tail = posterior.prob(rates["a"][1] > 1.0)  # a panel of the grid ends there
    assert tail.value == pytest.approx(weights[1, GRID > 1].sum(), abs=1e-6)


def test_draws_put_the_vector_together_and_pass_a_check(rates):
    posterior, (_, weights) = tb.solve(rates), rates_truth(SUCCESSES)
    draws, (mean, sd) = draws_of(posterior, 4000), moments(weights, GRID)
    np.testing.assert_array_less(np.abs(draws["a"].mean(axis=0) - mean), 4 * sd / np.sqrt(4000))
    np.testing.assert_allclose(draws["p"], special.expit(draws["a"]))
    assert np.std(draws["one_more"] - draws["a"][:, 4]) == pytest.approx(2, rel=0.05)
    assert tb.check(posterior.sample(random_seed=1), posterior, var_names=["a"]).passed


def test_updates_powers_and_pickles(rates):
    more = np.array([5, 11, 2, 30, 9, 9])
    updated = tb.solve(rates).update(
        {"k": more[::-1], "n": TRIALS[::-1], "group": np.arange(6)[::-1]}
    )
    log_masses, weights = rates_truth(SUCCESSES, more)
    for posterior in (updated, pickle.loads(pickle.dumps(updated))):
        assert posterior.log_evidence == pytest.approx(log_masses.sum(), abs=1e-8)
        assert_moments(posterior["a"], *moments(weights, GRID))
    path = tb.power_path([0.5, 1], rates, var_names="a")
    mean, _ = moments(rates_truth(SUCCESSES, power=0.5)[1], GRID)
    np.testing.assert_allclose(path["mean"]["a"].sel(power=0.5), mean, atol=1e-6)


def test_ragged_groups_of_a_matrix_with_a_scale_each():
    rng = np.random.default_rng(0)
    cell = rng.integers(5, size=40)  # the sixth cell has no rows
    y = rng.normal(cell, 1 + cell / 4)
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 3, shape=(2, 3)), pm.LogNormal("sigma", 0, 0.5, shape=6)
        pm.Normal("y", mu.ravel()[cell], sigma[cell], observed=y)
    scales, weights, total = np.exp(GRID / 4), [], 0.0
    for own in (y[cell == i] for i in range(6)):
        logs = stats.norm.logpdf(GRID / 4, 0, 0.5) - np.log(4)
        if own.size:
            covariances = 9 + scales[:, None, None] ** 2 * np.eye(len(own))
            logs += [stats.multivariate_normal.logpdf(own, cov=cov) for cov in covariances]
        log_mass, own_weights = on_grid(logs)
        total, weights = total + log_mass, [*weights, own_weights]
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(total, abs=1e-7)
    assert_moments(posterior["sigma"], *moments(np.array(weights), scales))
    assert posterior["mu"].std()[1, 2] == pytest.approx(3)


def test_one_element_that_is_not_linear_leaves_the_rest_gaussian():
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=(30, 7)), np.linspace(0, 1, 30)
    y = x @ rng.normal(size=7) + np.exp(0.8 * t) + rng.normal(0, 0.5, 30)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 1, shape=8)
        pm.Normal("y", pt.exp(b[0] * t) + x @ b[1:], 0.5, observed=y)
    grid, log_weights = rule(-4, 4, panels=20)
    covariance, residuals = x @ x.T + 0.25 * np.eye(30), y - np.exp(grid[:, None] * t)
    logs = stats.multivariate_normal.logpdf(residuals, cov=covariance) + stats.norm.logpdf(grid)
    weights = special.softmax(logs + log_weights)
    slopes = weights @ residuals @ np.linalg.solve(covariance, x)
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs + log_weights), abs=1e-7)
    np.testing.assert_allclose(posterior["b"].mean(), [weights @ grid, *slopes], atol=1e-7)
    assert "b[1 2 3 4 ...] (7)  eliminated: linear-Gaussian" in str(posterior.plan)


def test_a_piece_keeps_the_far_component_of_its_prior():
    with pm.Model() as model:
        a = pm.Laplace("a", 0, 1, shape=5)
        pm.StudentT("y", nu=4, mu=a, sigma=1, observed=np.zeros(5))
        near_or_far = pt.stack([a[0], a[0] + 500])
        pm.NormalMixture("child", w=[0.7, 0.3], mu=near_or_far, sigma=[1, 1])
    assert tb.solve(model)["child"].mean() == pytest.approx(150, abs=1e-3)


@pytest.mark.usefixtures("no_plates")
@pytest.mark.parametrize("link", ["shared parent", "neighbours", "sum", "ordered", "too many"])
def test_elements_that_are_not_separate_are_refused_by_their_own_name(link):
    size = limits.MAX_PIECES + 1 if link == "too many" else 6
    options = {"transform": pm.distributions.transforms.ordered} if link == "ordered" else {}
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("m") if link == "shared parent" else 0, shape=size, **options)
        pm.Bernoulli("y", logit_p=a, observed=np.ones(size))
        if link == "neighbours":
            pm.Normal("step", a[1:] - a[:-1], observed=np.zeros(size - 1))
        if link == "sum":
            pm.Normal("total", a.sum(), observed=0.0)
    with pytest.raises(tb.NoExactSolution, match=rf"a \({size}\)"):
        tb.solve(model)


@pytest.mark.parametrize("seed", range(4))
def test_random_pairs_of_elements_agree_with_the_same_model_in_scalars(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.permutation(6).reshape(2, 3)[:, rng.integers(3, size=12)]
    x, y, centres = rng.normal(size=12), rng.poisson(2, 12), rng.normal(size=6)

    with pm.Model() as as_vector:
        b = pm.Logistic("b", centres, 0.5)
        pm.Poisson("y", pt.exp(b[first] + x * b[second]), observed=y)
    with pm.Model() as as_scalars:
        b = [pm.Logistic(f"b{i}", centres[i], 0.5) for i in range(6)]
        for row in range(12):
            pm.Poisson(f"y{row}", pt.exp(b[first[row]] + x[row] * b[second[row]]), observed=y[row])
    cut, apart = tb.solve(as_vector), tb.solve(as_scalars)
    assert cut.log_evidence == pytest.approx(apart.log_evidence, abs=1e-6)
    each = [apart[f"b{i}"] for i in range(6)]
    assert_moments(cut["b"], [m.mean() for m in each], [m.std() for m in each], 1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_any_cut_keeps_every_density_and_expression(seed):
    rng = np.random.default_rng(seed)
    index = rng.integers(6, size=9)
    with pm.Model():
        a, s = pm.Gumbel("a", CENTRES.reshape(2, 3), 1), pm.Weibull("s", 2, 1, shape=3)
        child = pm.Laplace("child", a[1], s)
        pm.Normal("rows", pt.concatenate([a[0], child, s]) + a.ravel()[index], observed=index)
        pm.Logistic("broadcast", a, s, observed=rng.normal(size=(4, 2, 3)))
        pm.Potential("whole", -((a @ s) ** 2).sum() + pt.log(s[0] + pt.exp(a[0, 1])))
        factors = tb.plan().model_factors
    variables = [factor.variable for factor in factors if factor.variable]
    cut = Cut({v: rng.integers(3, size=v.size) for v in variables[:2]})
    in_pieces = cut.factors(factors)
    point = {f.variable: rng.random((*f.variable.shape, 5)) for f in in_pieces if f.variable}
    whole = {v: cut.with_vectors(point)[v] for v in variables}

    def total(factors, point):
        logs = evaluate([factor.log_density for factor in factors], point)
        return sum(each.reshape(-1, 5).sum(axis=0) for each in logs)

    np.testing.assert_allclose(total(in_pieces, point), total(factors, whole))
    np.testing.assert_allclose(total(map(cut.undo, in_pieces), whole), total(factors, whole))
    for expr in (factor.log_density for factor in factors):
        np.testing.assert_allclose(evaluate([cut.apply(expr)], point), evaluate([expr], whole))
