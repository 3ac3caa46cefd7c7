"""LKJ and Wishart priors, held to PyMC's own density on its unconstrained space."""

import pickle

import numpy as np
import pymc as pm
import pytest
from pymc.distributions.transforms import CholeskyCovTransform
from scipy import special, stats

import tableball as tb
from tableball.checking.model_density import ModelDensity
from tableball.expr.algebra import joint
from tableball.expr.nodes import ancestry, evaluate
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot
from tests.oracles import MODE, assert_distribution, assert_moments, draws_of

V = np.array([[2.0, 0.5, -0.3], [0.5, 1.0, 0.2], [-0.3, 0.2, 1.5]])
Y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 2]], 12)
STEP = 1e-6  # of a central difference


def lkj_cov(n=2, eta=2.0, sd_dist=None, **options):
    sd_dist = pm.Exponential.dist(1.0) if sd_dist is None else sd_dist
    return pm.LKJCholeskyCov("x", n=n, eta=eta, sd_dist=sd_dist, **options)


def wishart_given(scale_chol, n):
    """PyMC's own transform would read n from the random scale, and then it finds no density."""
    return pm.Wishart("w", nu=4, scale_chol=scale_chol, default_transform=CholeskyCovTransform(n))


def model_of(build):
    with pm.Model(coords={"entry": ["aa", "ba", "bb"]}) as model:
        build()
    return model


PRIORS = {
    "cov 1": lambda: lkj_cov(1),
    "cov 2": lambda: lkj_cov(2, 0.4, pm.HalfCauchy.dist([1.0, 3.0]), dims="entry"),
    "cov 3": lambda: lkj_cov(3, 1, pm.Normal.dist(0.5), compute_corr=False),
    "cov 4": lambda: lkj_cov(4, pm.Gamma("eta", 2, 1), pm.HalfNormal.dist(pm.LogNormal("s"))),
    "corr 2": lambda: pm.LKJCorr("x", n=2, eta=0.5),
    "corr 3, stacked": lambda: pm.LKJCorr("x", n=3, eta=pm.Gamma("eta", 2, 1), size=2),
    "corr 4": lambda: pm.LKJCorr("x", n=4, eta=3),
    "Wishart 1": lambda: pm.Wishart("x", nu=2, V=[[3.0]]),
    "Wishart 2, stacked": lambda: pm.Wishart("x", nu=2, V=[V[:2, :2], V[1:, 1:]]),
    "Wishart 3": lambda: wishart_given(pm.LogNormal("s") * V, n=3),
    "Wishart of an LKJ": lambda: wishart_given(lkj_cov()[0], n=2),
}


def unconstrained(model):
    """Return a size, and a function from so many coordinates to PyMC's log density and values."""
    shapes = [model.eval_rv_shapes()[v.name] for v in model.value_vars]
    ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
    named = [*model.free_RVs, *model.deterministics]
    outputs = [model.logp(), *model.replace_rvs_by_values(named)]
    function = pm.compile(model.value_vars, outputs, mode=MODE)

    def at(points):
        rows = [
            function(*(x.reshape(s) for x, s in zip(np.split(u, ends[1:-1]), shapes, strict=True)))
            for u in points
        ]
        logp, *values = (np.stack(column, axis=-1) for column in zip(*rows, strict=True))
        return logp, {v.name: value for v, value in zip(named, values, strict=True)}

    return ends[-1], at


@pytest.mark.parametrize("name", PRIORS)
def test_the_ingredients_have_pymcs_density_and_give_its_values(name):
    model = model_of(PRIORS[name])
    size, at = unconstrained(model)
    reading = read(Snapshot.of(model))
    steps = STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    for u in np.random.default_rng(1).normal(size=(2, size)):
        logp, values = at(u + steps)
        point = reading.point(values)
        ingredients = np.vstack([x.reshape(-1, len(steps)) for x in point.values()])
        jacobian = (ingredients[:, 1 : size + 1] - ingredients[:, size + 1 :]) / (2 * STEP)
        [ours] = evaluate([joint(prior.log_density for prior in reading.priors)], point)
        assert ours[0] + np.linalg.slogdet(jacobian)[1] == pytest.approx(logp[0], abs=1e-6)
        for key, expected in values.items():
            [found] = evaluate([reading.value_of(key)], point)
            np.testing.assert_allclose(found[..., 0], expected[..., 0], atol=1e-10)


def test_a_posterior_matches_a_grid_over_pymcs_density():
    with pm.Model() as model:
        factor = pm.LKJCorr("x", n=2, eta=0.7)
        pm.MvNormal("y", 0, chol=pm.HalfNormal("s", 2) * factor, observed=Y)
    z, log_s = (x.ravel() for x in np.meshgrid(np.arange(-2, 3, 0.15), np.arange(-0.8, 2, 0.1)))
    logp, values = unconstrained(model)[1](np.column_stack([np.sinh(z), log_s]))
    log_masses = logp + np.log(np.cosh(z) * 0.15 * 0.1)
    posterior, weights = tb.solve(model), special.softmax(log_masses)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(log_masses), abs=1e-5)
    for name, value in values.items():
        np.testing.assert_allclose(posterior[name].mean(), value @ weights, atol=1e-5)


def test_a_wishart_precision_matches_its_conjugate_posterior():
    nu, scale = 4, V[:2, :2]
    posterior = tb.solve(
        model_of(lambda: pm.MvNormal("y", 0, tau=pm.Wishart("x", nu=nu, V=scale), observed=Y))
    )
    truth = stats.wishart(nu + len(Y), np.linalg.inv(np.linalg.inv(scale) + Y.T @ Y))
    assert_moments(posterior["x"], truth.mean(), np.sqrt(truth.var()), 1e-4)
    x = np.eye(2)  # Bayes' rule gives the evidence at any one value
    log_joint = stats.wishart(nu, scale).logpdf(x) + stats.norm.logpdf(Y).sum()
    assert posterior.log_evidence == pytest.approx(log_joint - truth.logpdf(x), abs=1e-4)
    first = stats.chi2(truth.df, scale=truth.scale[0, 0])
    assert posterior["x"].cdf(3.0)[0, 0] == pytest.approx(first.cdf(3.0), abs=1e-4)


def test_every_correlation_has_the_same_prior():
    n, eta = 3, 1.5
    posterior = tb.solve(model_of(lambda: lkj_cov(n, eta)))
    truth = stats.beta(eta - 1 + n / 2, eta - 1 + n / 2, loc=-1, scale=2)
    assert posterior.log_evidence == 0
    assert_distribution(posterior["x_stds"], stats.expon(scale=np.ones(n)))
    assert_moments(posterior["x_corr"], np.eye(n), truth.std() * (1 - np.eye(n)), 1e-4)
    drawn = draws_of(posterior, 2000)["x_corr"]
    assert stats.kstest(drawn[:, 2, 1], truth.cdf).pvalue > 0.001


def test_draws_of_a_wishart_follow_its_prior():
    drawn = draws_of(tb.solve(model_of(lambda: pm.Wishart("x", nu=4, V=V))), 2000)["x"]
    direction = np.array([1.0, -2.0, 0.5])
    ratios = drawn @ direction @ direction / (direction @ V @ direction)
    assert stats.kstest(ratios, stats.chi2(4).cdf).pvalue > 0.001


def test_an_unobserved_wishart_has_exact_moments():
    posterior = tb.solve(model_of(lambda: pm.Wishart("x", nu=4, V=V[:2, :2])))
    truth = stats.wishart(4, V[:2, :2])
    assert_moments(posterior["x"], truth.mean(), np.sqrt(truth.var()), 1e-4)


def varying_effects(centred, rows=Y):
    with pm.Model() as model:
        chol, _, _ = lkj_cov(sd_dist=pm.LogNormal.dist(0, 0.5))
        if centred:
            effects = pm.MvNormal("effects", 0, chol=chol, shape=(4, 2))
        else:
            effects = pm.Deterministic("effects", pm.Normal("z", shape=(4, 2)) @ chol.T)
        group = pm.Data("group", np.arange(len(rows)) % 4)
        pm.Normal("y", effects[group], 0.7, observed=pm.Data("rows", rows))
    return model


@pytest.fixture(scope="module")
def centred():
    return tb.solve(varying_effects(centred=True))


def assert_same(posterior, other):
    assert posterior.log_evidence == pytest.approx(other.log_evidence, abs=1e-4)
    for name in ["x", "x_corr", "x_stds", "effects"]:
        assert_moments(posterior[name], other[name].mean(), other[name].std(), 1e-4)


def test_both_spellings_of_varying_effects_agree(centred):
    assert_same(tb.solve(varying_effects(centred=False)), centred)
    assert "rescaled correlation [1, 0] of x" in centred.explain()


def test_an_update_survives_pickling(centred):
    earlier = pickle.loads(pickle.dumps(tb.solve(varying_effects(True, Y[:8]))))
    updated = earlier.update({"group": np.arange(4), "rows": Y[8:]})
    assert_same(updated, centred)
    assert updated["x_corr"].cdf(1)[0, 0] == 1


def test_a_factor_that_is_given_is_not_factorised_again():
    reading = read(
        Snapshot.of(model_of(lambda: pm.MvNormal("y", 0, chol=lkj_cov()[0], observed=Y)))
    )
    [likelihood] = reading.likelihoods
    assert "cholesky" not in {step.op for step in ancestry([likelihood.log_density])}
    sds, share = (prior.variable for prior in reading.priors)
    point = {sds: np.array([[1e-9], [2.0]]), share: np.array([1e-20])}
    first = stats.norm.logpdf(Y[:, 0], 0, 1e-9)
    second = stats.norm.logpdf(Y[:, 1], -2e9 * Y[:, 0], 4e-10)
    np.testing.assert_allclose(evaluate([likelihood.log_density], point)[0][:, 0], first + second)


@pytest.mark.parametrize("entries", [[[1, 0.5], [0, 1]], [[-1, 0], [0.5, 1]]])
def test_a_root_that_is_no_cholesky_factor_is_factorised(entries):
    root = np.array(entries)
    model = model_of(lambda: pm.MvNormal("y", 0, chol=pm.LogNormal("s") * root, observed=Y))
    reading = read(Snapshot.of(model))
    [found] = evaluate([reading.likelihoods[0].log_density], reading.point({"s": np.ones(1)}))
    np.testing.assert_allclose(found[:, 0], stats.multivariate_normal(cov=root @ root.T).logpdf(Y))


def test_the_mass_of_sd_dist_below_zero_is_lost_until_compare_renormalises():
    def observed_under(sd_dist):
        chol = lkj_cov(sd_dist=sd_dist)[0]
        pm.MvNormal("y", 0, chol=chol, observed=Y)

    alone = tb.solve(model_of(lambda: lkj_cov(sd_dist=pm.Normal.dist())))
    assert alone.log_evidence == pytest.approx(np.log(1 / 4), abs=1e-6)
    models = {
        "cut": model_of(lambda: observed_under(pm.Normal.dist())),
        "folded": model_of(lambda: observed_under(pm.HalfNormal.dist())),
    }
    np.testing.assert_allclose(tb.compare(models)["posterior"], 0.5, atol=1e-4)


def test_an_unobserved_wishart_rules_out_invalid_parameters():
    with pm.Model() as model:
        nu, sign = pm.DiscreteUniform("nu", 0, 3), pm.DiscreteUniform("sign", -1, 1)
        pm.Wishart("x", nu=nu, scale_chol=sign * np.eye(2))
    posterior = tb.solve(model)
    np.testing.assert_allclose(posterior["nu"].pmf(range(4)), [0, 0, 0.5, 0.5], atol=1e-12)
    assert posterior["sign"].pmf(1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "place", "change"),
    [
        ("cov 2", (2,), lambda x: -x),
        ("corr 2", (1, 1), lambda x: -x),
        ("corr 2", (1, 1), lambda x: x + 0.1),
        ("Wishart 2, stacked", (1, 0, 1), lambda x: x + 0.1),
        ("Wishart 2, stacked", (0, 1, 1), lambda x: -x),
    ],
)
def test_a_matrix_of_the_wrong_kind_is_impossible(name, place, change):
    posterior = tb.solve(model_of(PRIORS[name]))
    drawn = draws_of(posterior, 3)["x"].copy()
    drawn[1, *place] = change(drawn[1, *place])
    assert ModelDensity(posterior, ["x"]).impossible({"x": drawn}).tolist() == [False, True, False]


def test_a_deterministic_is_not_taken_for_pymcs_by_its_name():
    with pm.Model() as model:
        _, _, sds = lkj_cov(store_in_trace=False)
        pm.Deterministic("x_stds", 2 * sds)
    drawn = draws_of(tb.solve(model), 3)
    np.testing.assert_allclose(drawn["x_stds"][:, 0], 2 * drawn["x"][:, 0])


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: lkj_cov(eta=pm.Normal("eta")), "eta may not be positive"),
        (lambda: lkj_cov(sd_dist=pm.Poisson.dist(3)), "sd_dist must have a density"),
        (lambda: lkj_cov(sd_dist=pm.Dirichlet.dist([1, 1])), "sd_dist must have a density"),
        (lambda: lkj_cov(size=3, compute_corr=False), "a stack"),
        (lambda: pm.Wishart("x", nu=[3, 4, 5], V=V), "nu is a single number"),
        (lambda: pm.LKJCorr("x", n=2, eta=2, default_transform=None), "default transform"),
    ],
)
def test_refusals(build, reason):
    with pytest.raises(tb.NoExactSolution, match=f"x cannot be read.*{reason}"):
        tb.solve(model_of(build))
