"""The best arm, against sums on a grid, formulas and independent draws."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball.marginals import given_outer


def on_grid(arms, x):
    """Return the chances and the losses of independent arms, by the midpoint rule on some edges."""
    below = arms.cdf(x[:, None])
    middle = (below[1:] + below[:-1]) / 2 + 1e-300
    wins = np.diff(below, axis=0) * np.exp(np.log(middle).sum(1, keepdims=True) - np.log(middle))
    return wins.sum(0), (x[1:] + x[:-1]) / 2 @ wins.sum(1) - arms.mean()


def of_prior(make):
    with pm.Model():
        x = make()
        return x, tb.solve()


def assert_agrees_with_draws(best, draws):
    top = draws.max(axis=1, keepdims=True)
    for name, values in (("probability", draws == top), ("expected_loss", top - draws)):
        error = np.hypot(best[f"{name}_error"], values.std(axis=0) / np.sqrt(len(draws)))
        assert (np.abs(best[name] - values.mean(axis=0)) <= 4 * error).all()


@pytest.mark.parametrize(
    ("make", "truth", "a", "b"),
    [
        (pm.Beta, stats.beta, [1501, 1581, 1561], [48_501, 48_421, 48_441]),
        (pm.Beta, stats.beta, [1, 3e4, 0.5], [10, 1e6, 20]),  # widths far apart, and a pole
        (pm.Gamma, lambda a, b: stats.gamma(a, scale=1 / np.array(b)), [3, 50, 1], [10, 200, 5]),
        (pm.Pareto, lambda a, b: stats.pareto(a, scale=b), [9, 12, 20], [0.1, 0.11, 0.12]),
        (pm.Normal, stats.norm, [0.4, 0.5, 0.45], [0.05, 0.001, 0.03]),
        (pm.LogNormal, lambda a, b: stats.lognorm(b, scale=np.exp(a)), [-1, -1.2], [0.1, 0.3]),
    ],
)
def test_independent_arms(make, truth, a, b):
    x, post = of_prior(lambda: make("x", a, b))
    best, event = post.best("x"), post.prob(pt.eq(x, x.max()))
    chances, losses = on_grid(truth(a, b), np.r_[0, np.geomspace(1e-4, 10, 200_000)])
    assert best.attrs["method"] == event.method == "quadrature"
    assert best["probability"].values == pytest.approx(chances, abs=1e-6)
    assert best["expected_loss"].values == pytest.approx(losses, abs=1e-6)
    assert event.value == pytest.approx(chances, abs=1e-6)


def test_the_least_of_exponentials_along_either_dim():
    rates = np.array([[1.0, 2, 5], [3, 3, 1]])
    with pm.Model(coords={"site": ["n", "s"], "arm": ["a", "b", "c"]}):
        x = pm.Exponential("x", rates, dims=("site", "arm"))
        post = tb.solve()
    for axis, dim in enumerate(["site", "arm"]):
        best, total = post.best(-x, dim), rates.sum(axis, keepdims=True)
        assert best["probability"].dims == ("site", "arm")
        assert (np.abs(best["probability"] - rates / total) <= best["probability_error"]).all()
        miss = np.abs(best["expected_loss"] - (1 / rates - 1 / total))
        assert (miss <= best["expected_loss_error"]).all()
        assert best["expected_loss_error"].max() < 1e-6
        assert post.prob(pt.eq(x, x.min(axis, keepdims=True))).value == pytest.approx(rates / total)


def test_the_greatest_of_another_row_is_no_contest():
    x, post = of_prior(lambda: pm.Normal("x", shape=(2, 5)))
    chance = post.prob(x[0, 0] >= x.max(1)[1], random_seed=0)
    assert chance.value == pytest.approx(1 / 6, abs=4 * chance.error)


def test_arms_that_are_independent_only_given_a_shared_rate():
    counts = np.array([3, 6, 5])
    with pm.Model():
        x = pm.Gamma("x", 2, pm.LogNormal("shared", 0, 1), shape=3)
        pm.Poisson("y", x, observed=counts)
        post = tb.solve()
    # Given the shared rate, all three have one scale. It leaves the chances as they are.
    shared = np.geomspace(1e-4, 100, 4000)
    logs = stats.nbinom.logpmf(counts[:, None], 2, shared / (1 + shared)).sum(0)
    scale = special.softmax(logs + stats.norm.logpdf(np.log(shared))) @ (1 / (1 + shared))
    chances, losses = on_grid(stats.gamma(2 + counts), np.linspace(0, 60, 60_000))
    best = post.best("x")
    assert best.attrs["method"] == "quadrature"
    assert best["probability"].values == pytest.approx(chances, abs=1e-6)
    assert best["expected_loss"].values == pytest.approx(scale * losses, abs=1e-6)
    assert post.prob(x[1:] > x[0]).value == pytest.approx(stats.beta.sf(0.5, [8, 7], 5), abs=1e-6)


def test_a_large_hierarchy_is_left_to_draws_and_refuses_a_query_on_every_ratio(monkeypatch):
    monkeypatch.setattr(given_outer, "MAX_INTEGRALS", 1000)
    counts = np.tile([3, 5], (120, 1))
    with pm.Model():
        x = pm.Gamma("x", 2, pm.LogNormal("shared", 0, 1), shape=counts.shape)
        pm.Poisson("y", x, observed=counts)
        post = tb.solve()
    better = post.prob(x[:, 1] > x[:, 0], draws=2000, random_seed=0)
    assert better.method == "draws"
    assert better.value.mean() == pytest.approx(stats.beta.sf(0.5, 7, 5), abs=0.004)
    with pytest.raises(tb.NoExactSolution, match="sel can pick a few"):
        post[x[:, 1] / x[:, 0]].mean()


def test_log_odds_round_a_shared_mean():
    sales = np.array([3, 9, 9, 0, 12])
    with pm.Model():
        x = pm.Normal("x", pm.Normal("mu", -2, 1), 0.5, shape=5)
        pm.Binomial("y", 60, logit_p=x, observed=sales)
        post = tb.solve()
    grid, mu = np.linspace(-8, 3, 4000)[:, None, None], np.linspace(-5, 1, 80)[:, None]
    joint = stats.norm.pdf(grid, mu, 0.5) * stats.binom.pmf(sales, 60, special.expit(grid))
    weights = stats.norm.pdf(mu[:, 0], -2, 1) * joint.sum(0).prod(1)
    weights, given = weights / weights.sum(), joint / joint.sum(0)
    below = given.cumsum(0) - given / 2 + 1e-300
    wins = weights @ (given / below * below.prod(2, keepdims=True))
    losses = grid.ravel() @ (wins.sum(1, keepdims=True) - weights @ given)
    best = post.best("x")
    assert best.attrs["method"] == "quadrature"
    assert (np.abs(best["probability"] - wins.sum(0)) < best["probability_error"]).all()
    assert (np.abs(best["expected_loss"] - losses) < best["expected_loss_error"]).all()
    assert best["probability_error"].max() < 1e-3


def test_two_correlated_normals_by_their_difference():
    _, post = of_prior(lambda: pm.MvNormal("x", [0.3, 0], cov=np.array([[1, 1.2], [1.2, 2]])))
    best, gap = post.best("x"), stats.norm(0.3, np.sqrt(0.6))
    assert best["probability"].values == pytest.approx([gap.sf(0), gap.cdf(0)])
    assert best["expected_loss"][1] == pytest.approx(gap.expect(lb=0))


def shares():
    pm.Multinomial("y", 6, pm.Dirichlet("x", np.ones(3)), observed=[1, 2, 3])


COV = np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])
ORDERED = {"transform": pm.distributions.transforms.ordered}


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (lambda: pm.MvNormal("x", np.zeros(3), COV), stats.multivariate_normal(cov=COV).rvs),
        (shares, stats.dirichlet([2, 3, 4]).rvs),
        (
            lambda: pm.Poisson("x", [1, 2]),
            lambda size, random_state: stats.poisson([1, 2]).rvs((size, 2), random_state),
        ),
        (
            lambda: pm.Normal("x", shape=2, **ORDERED),
            lambda size, random_state: np.sort(stats.norm().rvs((size, 2), random_state)),
        ),
    ],
)
def test_dependent_or_discrete_arms_fall_back_on_draws(make, draw):
    best = of_prior(make)[1].best("x", random_seed=0)
    assert best.attrs["method"] == "draws"
    assert_agrees_with_draws(best, draw(size=100_000, random_state=1))


def test_on_the_importance_route():
    with pm.Model():
        b = pm.Normal("b", [0, 0.5, 1, 0, 0, 0])
        pm.Bernoulli("y", logit_p=b.sum(), observed=1)
        post = tb.solve(tolerance=0.01)
    best = post.best(b[:3], random_seed=0)
    assert best.attrs["method"] == "importance"
    # The data move all the elements alike, so their differences are as in the prior.
    assert_agrees_with_draws(best, np.random.default_rng(1).normal([0, 0.5, 1], 1, (400_000, 3)))


def test_a_loss_under_heavy_tails_has_no_error_bar():
    best = of_prior(lambda: pm.Pareto("x", [1.1, 3], 1))[1].best("x")
    assert best["probability"].values == pytest.approx([3 / 4.1, 1.1 / 4.1], abs=1e-6)
    assert np.isinf(best["expected_loss_error"]).all()


def test_bad_arguments_say_what_to_write():
    x, post = of_prior(lambda: pm.Normal("x", shape=(2, 1)))
    with pytest.raises(KeyError, match="x_dim_0"):
        post.best("x", "arm")
    with pytest.raises(ValueError, match="fewer than two"):
        post.best("x", "x_dim_1")
    with pytest.raises(ValueError, match=r"pt\.stack"):
        post.best(x.sum())


def test_the_least_of_shares_that_may_be_smaller_than_any_float():
    alpha, beta = np.array([0.01, 0.01, 1.01]), np.array([10.0, 20.0, 29.0])
    p, post = of_prior(lambda: pm.Beta("p", alpha, beta))
    rng, shape = np.random.default_rng(0), (400_000, 3)
    # The log of a Gamma(a) is that of a Gamma(a + 1), less an exponential over a.
    log_odds = np.log(rng.gamma(alpha + 1, size=shape) / rng.gamma(beta, size=shape))
    log_odds -= rng.exponential(size=shape) / alpha
    shares = np.bincount(log_odds.argmin(axis=1)) / len(log_odds)
    np.testing.assert_allclose(post.best(-p)["probability"], shares, atol=0.02)
    assert post["p"].pdf(1e-309)[0] == pytest.approx(np.exp(stats.beta.logpdf(1e-309, 0.01, 10)))
