"""What every kind of block must do. A new kind needs one row in `ROWS`."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import tableball as tb
from tableball.blocks.kinds import BLOCKS
from tableball.expr import layout
from tableball.expr.nodes import evaluate
from tests.oracles import log_joint, positive, rule, states

DRAWS = 20_000
THETA = np.array([0.6, 1.7])  # the values of the outer variable at which a block is tried


def pairs(one):
    """Return the product of a rule with itself, for a vector of two elements."""
    nodes, log_weights = one
    index = np.indices((len(nodes),) * 2).reshape(2, -1).T
    return nodes[index], log_weights[index].sum(axis=1)


def rate(theta):
    pm.Poisson("y", pm.Gamma("x", 2, theta, shape=2) * np.array([1, 3]), observed=[4, 2])


def slopes(theta):
    x = pm.Normal("x", 0, theta, shape=2)
    pm.Normal("y", x[0] + x[1] * np.array([0.5, 1, 2]), 0.8, observed=[0.3, 1.1, 1.9])


def chain(theta):
    x = pm.Categorical("x", [0.2, 0.5, 0.3], shape=2)
    pm.Normal("y", x[0] - 2 * x[1], pt.sqrt(theta), observed=-0.5)


# For each kind: a model in which it takes `x`, given `theta`, and a rule for brute force over `x`.
ROWS = {
    "conjugate": (rate, pairs(positive(-8, 4, panels=8))),
    "linear-Gaussian": (slopes, pairs(rule(-9, 9, panels=12))),
    "table": (chain, states(range(3), size=2)),
}


class Case:
    """A row's block, and the truth at each value of theta."""

    def __init__(self, method):
        build, (self.nodes, log_weights) = ROWS[method]
        with pm.Model() as model:
            build(pm.LogNormal("theta"))
        [self.plan] = (part for part in tb.plan(model).parts if part.outer)
        [self.block], [theta] = self.plan.collapse.blocks, self.plan.outer
        [self.x], self.point = self.block.variables, {theta: THETA}
        density = log_joint(model, vectorised=True)
        values = ({"x": self.nodes, "theta": np.full(len(self.nodes), t)} for t in THETA)
        logs = np.array([density(each) + log_weights for each in values])
        self.log_mass, self.weights = special.logsumexp(logs, 1), special.softmax(logs, 1)
        self.mean = (self.weights @ self.nodes).T
        gaps = self.nodes[..., None] - self.mean
        self.covariance = np.einsum("tn,nit,njt->ijt", self.weights, gaps, gaps)
        self.sd = np.sqrt(np.einsum("iit->it", self.covariance))


@pytest.fixture(scope="module", params=ROWS)
def case(request):
    found = Case(request.param)
    assert found.block.method == request.param
    return found


def test_every_kind_has_a_row():
    assert [kind.method for kind in BLOCKS] == list(ROWS)


def test_log_mass(case):
    [rest] = evaluate([case.plan.collapse.rest], case.point)
    for block in (case.block, case.block.safer()):
        np.testing.assert_allclose(rest + block.log_mass(case.point), case.log_mass, atol=1e-9)


def test_the_shares_add_up_to_the_log_mass(case):
    shares = case.block.log_mass_shares(case.point)
    assert shares.shape == (case.x.size, len(THETA))
    np.testing.assert_allclose(shares.sum(axis=0), case.block.log_mass(case.point), atol=1e-12)


def test_draws(case):
    [theta] = case.point
    for i, value in enumerate(THETA):
        point = {theta: np.full(DRAWS, value)}
        x = case.block.draw(point, DRAWS, np.random.default_rng(i))[case.x]
        z = (x - case.mean[:, [i]]) / case.sd[:, [i]]
        products, truth = z[:, None] * z, case.covariance[..., i] / np.outer(*[case.sd[:, i]] * 2)
        assert np.abs(z.mean(axis=1)).max() < 4 / np.sqrt(DRAWS)
        assert (np.abs(products.mean(-1) - truth) < 4 * products.std(-1) / np.sqrt(DRAWS)).all()


def test_marginals_and_covariances(case):
    if case.x.discrete:
        values, chances = case.block.outcomes(case.x).at(case.point)
        np.testing.assert_allclose((values * chances).sum(axis=1), case.mean)
        product = case.block.outcomes(layout.reduce("prod", case.x)).at(case.point).prod(axis=0)
        covariance = product.sum(axis=(0, 1)) - case.mean.prod(axis=0)
        np.testing.assert_allclose(covariance, case.covariance[0, 1])
        shares = np.array([0.25, 0.75])
        chances = case.block.probabilities(case.point, shares).reshape(2, -1)
        np.testing.assert_allclose(chances @ case.block.states[case.x], case.mean @ shares)
    else:
        family, arguments, *_ = case.block.conditional(case.x)
        mean, variance = family.stats(*arguments(case.point))
        np.testing.assert_allclose([mean, np.sqrt(variance)], [case.mean, case.sd], atol=1e-8)
        covariance = case.block.covariance(case.x)(case.point)
        np.testing.assert_allclose(covariance, case.covariance, atol=1e-8)


def test_a_quantile_map_gives_the_joint_distribution(case):
    quantiles = case.block.quantile_map([layout.gather(case.x, i) for i in range(2)])
    if case.x.discrete:
        assert quantiles is None
        return
    scores, log_weights = pairs(rule(-9, 9, panels=3) if quantiles.normal_scores else rule(-30, 30))
    logs = -(scores**2) / 2 if quantiles.normal_scores else -2 * np.log(np.cosh(scores / 2))
    weights, [theta] = special.softmax(log_weights + logs.sum(axis=1)), case.point
    x = quantiles.values({theta: np.full(len(weights), THETA[0])}, scores.T)
    np.testing.assert_allclose(x @ weights, case.mean[:, 0], atol=1e-6)
    covariance = np.cov(x, aweights=weights, bias=True)
    np.testing.assert_allclose(covariance, case.covariance[..., 0], atol=1e-6)


def test_absorbed_terms_keep_their_sum(case):
    dealt = (case.plan.dealt(factor) for factor in case.plan.factors)
    terms = [term for each in dealt for taken in each.taken.values() for term in taken]
    point = case.point | {case.x: case.nodes[[1, -2]].T.astype(float)}

    def total(exprs):
        return sum(evaluate([layout.reduce("sum", expr) for expr in exprs], point))

    np.testing.assert_allclose(total(case.block.absorb(terms)), total(t.value() for t in terms))


def test_it_says_what_it_is_given(case):
    assert case.block.describe(case.x, " given theta").endswith(" given theta")
