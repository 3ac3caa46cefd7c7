"""Leave-one-out gives each fold's true density given the others."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import tableball as tb

ROWS = 12
X = np.linspace(-1.5, 1.5, ROWS)
GROUP = np.arange(ROWS) % 4
NOISY = 1 + X + np.random.default_rng(0).normal(size=ROWS)
COUNTS = np.array([3, 0, 5, 2, 4, 1, 7, 2, 3, 1, 6, 4])
LABELS = np.array(list("cabbacddcaee"))


def regression():
    mean = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * X
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=NOISY)


def far_from_zero():
    pm.Normal("y", pm.Flat("a") + pm.Flat("b") * X, 0.01, observed=1e6 + 0.01 * NOISY)


def hierarchy():
    effect = pm.Normal("z", shape=4) * pm.HalfNormal("tau", 1)
    pm.LogNormal("y", effect[GROUP], 1 + X**2, observed=np.exp(NOISY))


def beta_binomial():
    pm.Binomial("y", 9, pm.Beta("p", 2, 3, shape=4)[GROUP], observed=COUNTS)


def gamma_poisson():
    rate = pm.Gamma("rate", 2, pm.LogNormal("scale", 0, 0.5), shape=4)
    pm.Poisson("y", rate[GROUP] * (2 + X), observed=COUNTS)


def dirichlet():
    pm.Categorical("y", pm.Dirichlet("p", np.ones((4, 3)))[GROUP], observed=COUNTS % 3)


def multinomial():
    rows = np.column_stack([COUNTS, 9 - COUNTS, np.ones(ROWS, int)])
    pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=rows)


def tables():
    kind = pm.Bernoulli("kind", 0.3, shape=ROWS)
    pm.Normal("y", 2 * kind, pm.LogNormal("sigma", 0, 0.3), observed=NOISY)


def logistic():
    pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * X, observed=NOISY > 1)


def plate():
    effect = pm.Normal("effect", pm.Normal("mu"), 0.7, shape=6)
    pm.Binomial("y", 9, logit_p=effect[np.arange(ROWS) % 6], observed=COUNTS)


def multivariate():
    mean = pm.Normal("a", 0, 3, shape=2) + pm.Normal("b") * X[:, None]
    cov = pm.LogNormal("scale", 0, 0.5) * np.array([[1, 0.6], [0.6, 2]])
    pm.MvNormal("y", mean, cov, observed=np.column_stack([NOISY, COUNTS]))


def zero_inflated():
    rate = pt.exp(pm.Normal("a", 1, 0.3))
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 9, 3), rate, observed=COUNTS)


def ordinal():
    cuts = pm.Normal("cuts", [-1, 1], 0.4, transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", X, cuts, observed=COUNTS % 3, compute_p=False)


def model_of(build):
    with pm.Model() as model:
        build()
    return model


def log_mass(model, power, tolerance=None):
    return tb.solve(model, power={"y": power}, tolerance=tolerance).solution.log_mass


@pytest.mark.parametrize("groups", [None, LABELS], ids=["rows", "groups"])
@pytest.mark.parametrize(
    "build",
    [
        *(regression, far_from_zero, hierarchy, beta_binomial, gamma_poisson),
        *(dirichlet, multinomial, tables, logistic, plate, multivariate, ordinal),
    ],
)
def test_each_block_agrees_with_solving_again(build, groups):
    model = model_of(build)
    post = tb.solve(model)
    loo, labels = post.loo(groups=groups), np.arange(ROWS) if groups is None else groups
    reweighted = np.flatnonzero(~loo.solved_again.values)
    assert len(reweighted) >= 2
    for fold in reweighted[[0, -1]]:
        truth = post.solution.log_mass - log_mass(model, labels != np.unique(labels)[fold])
        assert loo.elpd_i[fold] == pytest.approx(truth, abs=2e-6)


def test_a_mixture_has_no_wall_that_makes_every_row_be_solved_again():
    test_each_block_agrees_with_solving_again(zero_inflated, None)


@pytest.mark.parametrize("build", [regression, gamma_poisson, tables, plate])
def test_the_effective_number_of_parameters(build):
    model = model_of(build)
    post = tb.solve(model)
    twice = [log_mass(model, 1.0 + (label == LABELS)) for label in np.unique(LABELS)]
    loo = post.loo(groups=LABELS)
    assert loo.p + loo.elpd == pytest.approx(sum(twice) - 5 * post.log_evidence, abs=1e-3)


def test_a_coin_by_formula():
    tosses = np.array([[1, 1, 0], [1, 0, 1]])
    with pm.Model(coords={"day": ["mon", "tue"], "toss": [1, 2, 3]}):
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=tosses, dims=("day", "toss"))
        post = tb.solve()
    loo = post.loo()
    expected = np.log(np.where(tosses, 4 / 7, 2 / 7))
    assert_allclose(loo.elpd_i.sel(day="tue"), expected[1])
    assert_allclose([loo.elpd, loo.se], [expected.sum(), np.sqrt(6 * expected.var())])
    by_day = post.loo(groups=["z", "a"])
    assert by_day.elpd_i.group.values.tolist() == ["a", "z"]
    assert_allclose(by_day.elpd_i, special.betaln(5, 3) - special.betaln(3, 2))


def on_a_grid(grid, log_prior, rows):
    joint = log_prior + rows.sum(0)
    others = [log_prior + np.delete(rows, i, 0).sum(0) for i in range(len(rows))]
    return special.logsumexp(joint) - special.logsumexp(others, axis=1)


def test_mass_behind_a_wall_comes_back():
    y, grid = np.array([1.0, 2.0, 4.0]), np.linspace(0, 60, 600_001)[1:] - 5e-5
    with pm.Model():
        pm.Uniform("y", 0, pm.LogNormal("top", 1, 0.5), observed=y)
        loo = tb.solve().loo()
    rows = stats.uniform.logpdf(y[:, None], 0, grid)
    truth = on_a_grid(grid, stats.lognorm.logpdf(grid, 0.5, scale=np.e), rows)
    assert_allclose(loo.elpd_i, truth, atol=1e-5)


def test_a_mode_that_one_row_ruled_out_comes_back():
    sds, grid = np.r_[np.full(30, 0.05), 0.08], np.linspace(-3, 3, 60_001)
    is_signed = np.arange(31) == 30
    y = np.where(is_signed, 2.0, 4.0)
    with pm.Model():
        x = pm.Normal("x", 0, 3)
        pm.Normal("y", pt.where(is_signed, x, x**2), sds, observed=y)
        loo = tb.solve().loo()
    means = np.where(is_signed[:, None], grid, grid**2)
    rows = stats.norm.logpdf(y[:, None], means, sds[:, None])
    assert_allclose(loo.elpd_i, on_a_grid(grid, stats.norm.logpdf(grid, 0, 3), rows), atol=1e-5)
    assert loo.solved_again[-1]


def test_a_state_that_one_row_ruled_out_comes_back():
    chances = np.array([[0.0, 0.5], [0.5, 0.9]])
    with pm.Model():
        state = pm.Bernoulli("state", 0.5)
        pm.Bernoulli("y", pt.as_tensor(chances)[:, state], observed=[1, 1])
        loo = tb.solve().loo()
    assert_allclose(np.exp(loo.elpd_i), [0.45 / 1.4, 0.9])


def test_an_outlier_is_solved_again():
    y, grid = np.r_[np.zeros(8), 30.0], np.linspace(-9, 6, 150_001)
    with pm.Model():
        pm.Normal("y", 0, pt.exp(pm.Normal("log_sigma", 0, 0.5)), observed=y)
        loo = tb.solve().loo()
    rows = stats.norm.logpdf(y[:, None], 0, np.exp(grid))
    assert_allclose(loo.elpd_i, on_a_grid(grid, stats.norm.logpdf(grid, 0, 0.5), rows), atol=1e-5)


def test_a_tempered_row_is_scored_at_full_power():
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 0])
        loo = tb.solve(power=0.5).loo()
    assert_allclose(np.exp(loo.elpd_i), [1.5 / 3, 1.5 / 3, 1 / 3])


def test_the_importance_route_is_within_its_errors():
    rng = np.random.default_rng(1)
    design, trials = np.kron(np.eye(6), np.ones((5, 1))), 4
    y, grid = rng.binomial(trials, 0.4, 30), np.linspace(-8, 8, 2_001)
    with pm.Model():  # the effects are independent, which the dense matrix hides
        rotation = np.linalg.qr(rng.normal(size=(6, 6)))[0]
        pm.Binomial("y", trials, logit_p=design @ rotation @ pm.Normal("b", shape=6), observed=y)
        loo = tb.solve(tolerance=0.02).loo()
    rows = stats.binom.logpmf(y[:, None], trials, special.expit(grid)).reshape(6, 5, -1)
    truth = np.concatenate([on_a_grid(grid, stats.norm.logpdf(grid), own) for own in rows])
    assert loo.route == "importance"
    assert "exact" not in repr(loo)
    assert (loo.error_i <= 0.03).all()
    assert (np.abs(loo.elpd_i - truth) < 4 * loo.error_i).all()


def test_a_sampled_effect_for_each_row_is_integrated_after_all():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 5)) / 2, rng.poisson(np.exp(3 + rng.normal(size=20)))
    with pm.Model() as model:
        eta = 3 + x @ pm.Normal("b", 0, 0.3, shape=5) + pm.Normal("effect", shape=20)
        pm.Poisson("y", pt.exp(eta), observed=y)
    post = tb.solve(model, tolerance=0.03)
    loo = post.loo()
    assert post.plan.parts[0].plate is None
    for row in (0, 3):  # reweighting the sampled effect of the second is far off, and looks sure
        truth = post.log_evidence - log_mass(model, np.arange(20) != row, 0.03)
        assert not loo.solved_again[row]
        assert loo.elpd_i[row] == pytest.approx(truth, abs=0.04)


def test_it_goes_into_compare():
    with pm.Model() as flat:
        pm.Normal("y", pm.Normal("a", 0, 3), 5, observed=NOISY)
    results = {"flat": tb.solve(flat).loo(), "line": tb.solve(model_of(regression)).loo()}
    assert az.compare(results).index.tolist() == ["line", "flat"]


def test_a_row_that_the_others_cannot_predict_is_named():
    with pm.Model():
        pm.Normal("y", pm.Flat("mu", shape=2)[[0, 0, 1]], 1, observed=[0.0, 1.0, 2.0])
        post = tb.solve()
    with pytest.raises(tb.NoPosterior, match=r"cannot predict y\[y_dim_0=2\]"):
        post.loo()


def test_bad_input_says_what_to_write():
    with pm.Model():
        p = pm.Beta("p", 1, 1)
        pm.Bernoulli("y", p, observed=[1, 0])
        pm.Bernoulli("z", p, observed=[1])
        post = tb.solve()
    assert_allclose(np.exp(post.loo("z").elpd), 0.5)
    with pytest.raises(ValueError, match=r"one of the observed variables, \['y', 'z'\]"):
        post.loo()
    with pytest.raises(ValueError, match="a label for each observation"):
        post.loo("y", groups=[1, 2, 3])
    with pytest.raises(ValueError, match="missing labels"):
        post.loo("y", groups=[1, np.nan])
    with pytest.raises(ValueError, match="solved with all the data"):
        post.update({"y": [1]}).loo("y")
