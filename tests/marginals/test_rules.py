"""Each rule answers its own kind of expression, and no query changes another's answer."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb
from tableball.blocks.contract import Block
from tableball.blocks.gaussian.normal import NORMAL
from tableball.blocks.kinds import BLOCKS
from tableball.marginals import leaves, rules
from tableball.marginals.rules import RULES, Marginals
from tableball.solving import solution

SLOPES = np.linspace(-1, 1, 40)


def student():
    return pm.Normal("x", 1, tau=pm.Gamma("precision", 4, 4))


def skew_normals():
    """Too many to be cut into pieces. A success on a probit skews each by its slope."""
    x = pm.Normal("x", shape=SLOPES.size)
    pm.Bernoulli("y", pm.math.invprobit(SLOPES * x), observed=np.ones(SLOPES.size))
    return x


def greatest_of_two():
    x = pm.Exponential("x", [1, 3])
    return pt.eq(x, x.max())


def gamma_ratios():
    return pm.Gamma("x", [2, 3], 1) / pm.Gamma("y", 4, 1)


# For each rule: an expression, a point for each of its elements, and the cdf there.
ROWS = {
    rules.constant: (lambda: pt.constant([1.0, 3.0]), [2, 2], [1, 0]),
    rules.selection: (
        lambda: pm.Gamma("x", [2, 3, 4], 1)[[2, 0]],
        [1, 1],
        stats.gamma.cdf(1, [4, 2]),
    ),
    rules.concatenation: (
        lambda: pt.stack([pm.Beta("p", 2, 3), pm.Gamma("x", 2, 1)]),
        [0.5, 1],
        [stats.beta.cdf(0.5, 2, 3), stats.gamma.cdf(1, 2)],
    ),
    rules.greatest_element: (greatest_of_two, [0, 0], [1 / 4, 3 / 4]),
    rules.function_of_a_plate: (skew_normals, SLOPES, stats.skewnorm.cdf(SLOPES, SLOPES)),
    rules.unobserved_count: (
        lambda: pm.Bernoulli("again", pm.math.invprobit(skew_normals())),
        np.zeros(SLOPES.size),
        1 / 2 - np.arcsin(SLOPES / np.sqrt(2 + 2 * SLOPES**2)) / np.pi,  # an orthant probability
    ),
    rules.separable_leaf: (
        lambda: pm.Logistic("x", np.arange(6), 1),
        np.ones(6),
        stats.logistic.cdf(1, np.arange(6)),
    ),
    rules.function_of_discrete_variables: (
        lambda: pm.Binomial("j", 3, 0.4) + pm.Binomial("k", 5, 0.4),
        [3],
        stats.binom.cdf(3, 8, 0.4),
    ),
    rules.rao_blackwellised_mixture: (student, [2.5], stats.t.cdf(1.5, 8)),
    rules.comparison: (lambda: gamma_ratios() > 1, [0, 0], stats.betaprime.cdf(1, [2, 3], 4)),
    rules.independent_pairs: (gamma_ratios, [1, 2], stats.betaprime.cdf([1, 2], [2, 3], 4)),
    rules.step_function: (lambda: student() > 2, [0], stats.t.cdf(1, 8)),
    rules.continuous_function: (lambda: (student() - 1) ** 2, [2], stats.f.cdf(2, 1, 8)),
}


@pytest.mark.parametrize(
    "rule",
    [rule for rule in RULES if rule is not rules.weighted_draws],
    ids=lambda rule: rule.__name__,
)
def test_a_rule_is_the_first_to_answer_its_example(rule):
    build, x, truth = ROWS[rule]
    with pm.Model() as model:
        pm.Normal("unrelated")
        quantity = build()
    posterior = tb.solve(model)
    marginals, expr = Marginals(posterior.solution), posterior.reading.expression(quantity)
    assert all(earlier(marginals, expr) is None for earlier in RULES[: RULES.index(rule)])
    cdf = rule(marginals, expr).tail(np.arange(len(x)), np.array(x, dtype=float), False)
    np.testing.assert_allclose(cdf, truth, atol=1e-6)


def test_weighted_draws_answer_only_on_the_importance_route():
    with pm.Model():
        x = pm.Logistic("x", 0, 1, shape=5)
        pm.Bernoulli("y", logit_p=x.sum(), observed=1)
        apart = pm.Beta("apart", 2, 3)
        posterior = tb.solve(tolerance=0.02)
    marginals, read = Marginals(posterior.solution), posterior.reading.expression
    assert rules.weighted_draws(marginals, read(apart)) is None
    # By symmetry, the data do not bear on the difference of two elements.
    cdf = rules.weighted_draws(marginals, read(x[0] - x[1])).tail(
        np.zeros(1, int), np.zeros(1), False
    )
    np.testing.assert_allclose(cdf, 0.5, atol=0.02)


def test_a_leaf_that_fails_whole_is_solved_by_element(monkeypatch):
    with pm.Model() as model:
        pm.Poisson("counts", [2.0, 5.0])
    posterior = tb.solve(model)
    solve_part = solution.solve_by_any_route

    def only_scalars(routes, *hints):
        if any(factor.variable.size > 1 for factor in routes[0].factors):
            raise tb.NoExactSolution("it is too large")
        return solve_part(routes, *hints)

    monkeypatch.setattr(solution, "solve_by_any_route", only_scalars)
    assert leaves.would_be_eliminated(posterior.solution, *posterior.solution.leaves)
    np.testing.assert_allclose(posterior["counts"].pmf(3), stats.poisson.pmf(3, [2, 5]))


def test_a_block_needs_only_a_conditional_with_a_scipy_family(monkeypatch):
    for kind in BLOCKS:

        def conditional(block, expr, own=kind.conditional):
            found = own(block, expr)
            if found is not None and found.family is NORMAL:
                return found._replace(family=stats.norm, independent=expr.size == 1)
            return found

        monkeypatch.setattr(kind, "conditional", conditional)
        for optional in ("covariance", "quantile_map"):
            monkeypatch.setattr(kind, optional, getattr(Block, optional))
    with pm.Model() as model:
        x = student()
        pm.Deterministic("square", (x - 1) ** 2)
    posterior, truth = tb.solve(model), stats.t(8, 1)
    marginal = posterior["x"]
    np.testing.assert_allclose(
        [marginal.std(), marginal.ppf(0.9), marginal.pdf(0), marginal.entropy()],
        [truth.std(), truth.ppf(0.9), truth.pdf(0), truth.entropy()],
        rtol=1e-5,
    )
    assert posterior["square"].mean() == pytest.approx(truth.var(), rel=1e-5)
    assert posterior.prob(x > 2).value == pytest.approx(truth.sf(2), abs=1e-6)


def test_queries_give_the_same_bits_in_any_order():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        effects = pm.Normal("effects", 0, scale, shape=3)
        pm.Normal("y", effects, observed=[1.0, -0.5, 2.0])
        pm.Deterministic("ratio", pt.exp(effects[0] / 4))
        rate = pm.Gamma("rate", 3, 1)
        pm.Poisson("seen", rate, observed=[2, 4])
        pm.Poisson("next", rate * np.arange(1, 3))
        rain = pm.Bernoulli("rain", 0.3)
        wet = pm.Bernoulli("wet", 0.1 + 0.8 * rain)
        pm.Bernoulli("report", 0.2 + 0.5 * rain, observed=1)
        slip = pm.Bernoulli("slip", 0.05 + 0.3 * wet)
        pm.Bernoulli("late", 0.1 + 0.2 * wet + 0.3 * rain)

    def with_error(estimate):
        return [estimate.value, estimate.error]

    queries = [
        lambda p: p["effects"].std(),
        lambda p: p["effects"].ppf(0.1),
        lambda p: p["scale"].cdf([0.5, 2]),
        lambda p: p["scale"].mean(),
        lambda p: p["ratio"].median(),
        lambda p: p["next"].pmf(3),
        lambda p: p["rate"].interval(0.9),
        lambda p: p["rain"].mean(),
        lambda p: p["slip"].mean(),
        lambda p: p["late"].pmf(1),
        lambda p: with_error(p.prob(slip > wet)),
        lambda p: with_error(p.prob(effects[1] > 0)),
        lambda p: with_error(p.expect(rate * scale)),
        lambda p: with_error(p.expect(rate * wet * effects.prod(), draws=500, random_seed=1)),
        lambda p: p.sample(20, chains=1, random_seed=2)["posterior"]["effects"],
        lambda p: p.sample(20, chains=1, random_seed=3)["posterior"]["slip"],
    ]

    def answers(order):
        posterior = tb.solve(model)
        return {k: np.asarray(queries[k](posterior)).tobytes() for k in order}

    forwards, rng = np.arange(len(queries)), np.random.default_rng(0)
    expected = answers(forwards)
    for order in (forwards[::-1], rng.permutation(forwards), rng.permutation(forwards)):
        assert answers(order) == expected
