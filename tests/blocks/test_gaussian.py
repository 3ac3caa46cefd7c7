import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats

import tableball as tb
from tests.oracles import assert_distribution, assert_moments, draws_of, gaussian, positive, rule

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(12, 3)), rng.normal(size=12)
ROW, COLUMN = rng.integers(4, size=12), rng.integers(3, size=12)
COV = 0.6 ** np.abs(np.subtract.outer(range(12), range(12)))


def coefficients():
    return pm.Normal("b", 0.5, 2, shape=3)


def by_scan():
    shocks, start = pm.Normal("shocks", shape=12), pm.Normal("start")
    return pytensor.scan(lambda e, x: 0.8 * x + e, [shocks], [start], return_updates=False)


def nested():
    top = pm.Normal("top", pm.Flat("root"), 1, shape=2)
    return pm.Normal("low", top[[0, 0, 1, 1]], 0.5)[ROW]


MEANS = {
    "matmul": lambda: X @ coefficients(),
    "transposed": lambda: pt.dot(coefficients(), X.T),
    "row sums": lambda: (X * coefficients()).sum(-1),
    "einsum": lambda: pt.einsum("ij,j->i", X, coefficients()),
    "scalars": lambda: sum(pm.Flat(f"b{j}") * X[:, j] for j in range(3)) / 2 - 1,
    "centred": lambda: X @ (lambda b: b - b.mean())(coefficients()),
    "set and add": lambda: pt.inc_subtensor(
        pt.zeros(12)[2:5].set(coefficients())[[0, 0, 3]], pm.Normal("c")
    ),
    "switch": lambda: pt.switch(X[:, 0] > 0, pm.Normal("c"), 1 - X @ coefficients()),
    "matrix": lambda: (X[:4] @ pm.Normal("w", shape=(3, 3))).ravel(),
    "crossed": lambda: pm.Normal("r", shape=4)[ROW] + 0.5 * pm.Normal("c", shape=3)[COLUMN],
    "nested": nested,
    "cumsum": lambda: pm.Normal("steps", shape=12).cumsum(),
    "long cumsum": lambda: (pm.Normal("drift") + 0.3 * pm.Normal("steps", shape=24)).cumsum()[::2],
    "cumsum from a start": lambda: pt.concatenate(
        [pm.Normal("start", 0, 3, shape=1), pm.Normal("steps", shape=23) * np.linspace(1, 2, 23)]
    ).cumsum()[1::2],
    "cumsum in columns": lambda: pm.Normal("steps", 0.1, shape=(18, 2)).cumsum(0)[::3].ravel(),
    "random walk": lambda: pm.GaussianRandomWalk(
        "x", 0.1, 0.5, init_dist=pm.Normal.dist(0, 3), steps=11
    ),
    "AR": lambda: pm.AR(
        "x", [0.2, 0.5, -0.3], constant=True, init_dist=pm.Normal.dist(0, 2), shape=12
    ),
    "scan": by_scan,
    "MvNormal": lambda: pm.MvNormal("x", pm.Normal("m") * np.ones(12), COV),
    "MvNormal precision": lambda: X @ pm.MvNormal("x", np.ones(3), tau=COV[:3, :3]),
    "MvNormal rows": lambda: pm.MvNormal("x", np.ones(3), chol=np.tri(3), shape=(4, 3))[
        ROW, COLUMN
    ],
    "latent GP": lambda: pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, 1.0)).prior("f", X[:, :1]),
}


@pytest.mark.parametrize("spelling", MEANS)
def test_linear_gaussian(spelling):
    with pm.Model() as model:
        pm.Normal("y", MEANS[spelling](), np.linspace(0.5, 1, 12), observed=Y)
    posterior = tb.solve(model)
    shapes = {name: posterior[name].shape for name in posterior.var_names}
    log_mass, mean, covariance = gaussian(model, shapes)
    assert posterior.numerical_error == 0
    for query, expected in (("mean", mean), ("var", np.diag(covariance))):
        found = np.concatenate([np.ravel(getattr(posterior[name], query)()) for name in shapes])
        np.testing.assert_allclose(found, expected, atol=1e-9)
    flat = any(isinstance(rv.owner.op, pm.Flat) for rv in model.free_RVs)
    assert posterior.log_evidence == (None if flat else pytest.approx(log_mass, abs=1e-8))
    draws = draws_of(posterior, 5000)
    joint = np.hstack([draws[name].reshape(5000, -1) for name in shapes])
    distances = ((joint - mean) @ np.linalg.inv(covariance) * (joint - mean)).sum(axis=1)
    assert stats.kstest(distances, stats.chi2(len(mean)).cdf).pvalue > 1e-4


def over_scales(grid, log_prior, prior_covariance, design, noise, y):
    """Mix the textbook formulas over a grid of one scale."""
    logs, means, variances = [], [], []
    for scale in grid[0]:
        prior = prior_covariance(scale)
        marginal = design @ prior @ design.T + noise(scale)
        gain = np.linalg.solve(marginal, design @ prior).T
        logs.append(
            -(y @ np.linalg.solve(marginal, y) + np.linalg.slogdet(2 * np.pi * marginal)[1]) / 2
        )
        means.append(gain @ y)
        variances.append(np.diag(prior - gain @ design @ prior))
    logs = np.array(logs) + grid[1] + log_prior(grid[0])
    weights = special.softmax(logs)
    mean = weights @ means
    return special.logsumexp(logs), mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


GROUPS = np.repeat(np.arange(50), 3)
WALK = np.minimum.outer(np.arange(50), np.arange(50))
SCALED = {
    "centred groups": (
        lambda s: pm.Normal("x", pm.Normal("m", 0, 2), s, shape=50),
        lambda s: 4 + s**2 * np.eye(50),
    ),
    "non-centred groups": (
        lambda s: pm.Deterministic("x", pm.Normal("m", 0, 2) + s * pm.Normal("z", shape=50)),
        lambda s: 4 + s**2 * np.eye(50),
    ),
    "zero sum": (
        lambda s: pm.ZeroSumNormal("x", s, shape=50),
        lambda s: s**2 * (np.eye(50) - 1 / 50),
    ),
    "zero sum on two axes": (
        lambda s: pm.Deterministic(
            "x", pm.ZeroSumNormal("z", s, n_zerosum_axes=2, shape=(5, 10)).ravel()
        ),
        lambda s: s**2 * np.kron(np.eye(5) - 1 / 5, np.eye(10) - 1 / 10),
    ),
    "random walk": (
        lambda s: pm.GaussianRandomWalk("x", sigma=s, init_dist=pm.Normal.dist(0, 2), shape=50),
        lambda s: 4 + s**2 * WALK,
    ),
    "MvNormal": (
        lambda s: pm.MvNormal("x", np.zeros(50), s**2 * (1 + WALK)),
        lambda s: s**2 * (1 + WALK),
    ),
    "latent GP": (
        lambda s: pm.gp.Latent(cov_func=s**2 * pm.gp.cov.Exponential(1, 2.0)).prior(
            "x", np.arange(50.0)[:, None]
        ),
        lambda s: s**2 * linalg.toeplitz(np.exp(-np.arange(50) / 4)) + 1e-6 * np.eye(50),
    ),
}


@pytest.mark.parametrize("kind", SCALED)
def test_unknown_scale_that_may_be_zero(kind):
    build, covariance = SCALED[kind]
    y = np.random.default_rng(1).normal(size=150)
    with pm.Model() as model:
        pm.Normal("y", build(pm.HalfNormal("s"))[GROUPS], 1, observed=y)
    grid = rule(0, 0.1, 1.5, panels=4)
    log_evidence, mean, sd = over_scales(
        grid, stats.halfnorm.logpdf, covariance, np.eye(50)[GROUPS], lambda _: np.eye(150), y
    )
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-6)
    assert_moments(posterior["x"], mean, sd)


def test_large_crossed_effects_with_unknown_noise():
    local = np.random.default_rng(2)
    first, second, y = (
        local.integers(60, size=300),
        local.integers(15, size=300),
        local.normal(size=300),
    )
    with pm.Model() as model:
        x = pm.Normal("x", 0, 0.5, shape=75)
        pm.Normal("y", x[first] + x[60 + second], pm.HalfNormal("s"), observed=y)
    design = np.eye(75)[first] + np.eye(75)[60 + second]
    log_evidence, mean, sd = over_scales(
        rule(0.6, 1.5, panels=4),
        stats.halfnorm.logpdf,
        lambda _: np.eye(75) / 4,
        design,
        lambda s: s**2 * np.eye(300),
        y,
    )
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-6)
    assert_moments(posterior["x"], mean, sd)


def test_normal_inverse_gamma_regression_gives_student_t():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 3, 2)
        pm.Normal(
            "y",
            X @ pm.Normal("b", 0, 2 * pt.sqrt(variance), shape=3),
            pt.sqrt(variance),
            observed=Y,
        )
    covariance = np.linalg.inv(X.T @ X + np.eye(3) / 4)
    mean = covariance @ X.T @ Y
    shape, scale = 3 + 6, 2 + Y @ (Y - X @ mean) / 2
    posterior = tb.solve(model)
    assert_distribution(posterior["variance"], stats.invgamma(shape, scale=scale), 1e-8)
    truth = stats.t(2 * shape, mean, np.sqrt(scale / shape * np.diag(covariance)))
    assert_distribution(posterior["b"], truth, 1e-8)
    np.testing.assert_allclose(posterior["b"].entropy(), truth.entropy(), atol=1e-6)
    evidence = stats.multivariate_t.logpdf(Y, shape=2 / 3 * (np.eye(12) + 4 * X @ X.T), df=6)
    assert posterior.log_evidence == pytest.approx(evidence, abs=1e-8)


@pytest.mark.parametrize("rows", [3, 4, 5])
def test_student_t_moments_exist_only_with_enough_rows(rows):
    y = Y[:rows]
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
    mu, freedom = tb.solve(model)["mu"], rows - 2
    truth = stats.t(freedom, y.mean(), np.sqrt(y.var() / freedom))
    np.testing.assert_allclose(mu.cdf(truth.ppf([0.01, 0.7])), [0.01, 0.7], atol=1e-6)
    np.testing.assert_allclose(mu.mean(), y.mean() if freedom > 1 else np.nan, atol=1e-6)
    np.testing.assert_allclose(mu.std(), truth.std(), rtol=1e-6)


def test_marginal_gp_with_unknown_length():
    t = np.linspace(0, 5, 12)[:, None]
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 3, 2)))
        gp.marginal_likelihood("y", t, Y, 0.7, jitter=0.0)
    length, logs = positive(-10, 4)
    logs = logs + stats.gamma.logpdf(length, 3, scale=0.5)
    logs += [
        stats.multivariate_normal.logpdf(
            Y, cov=np.exp(-((t - t.T) ** 2) / (2 * s**2)) + 0.49 * np.eye(12)
        )
        for s in length
    ]
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-7)
    assert posterior["length"].mean() == pytest.approx(special.softmax(logs) @ length, abs=1e-7)


def test_observed_ar_is_a_regression():
    with pm.Model() as model:
        pm.AR("y", pm.Normal("rho", shape=2), 0.8, init_dist=pm.Normal.dist(), observed=Y)
    log_mass, mean, covariance = gaussian(model, {"rho": (2,)})
    posterior = tb.solve(model)
    assert_distribution(posterior["rho"], stats.norm(mean, np.sqrt(np.diag(covariance))), 1e-10)
    assert posterior.log_evidence == pytest.approx(log_mass, abs=1e-10)


def test_a_quadratic_in_calendar_years_keeps_its_digits():
    years = np.arange(2000.0, 2012.0)
    with pm.Model() as model:
        b = pm.Flat("b", shape=3)
        pm.Normal("y", b[0] + b[1] * years + b[2] * years**2, 1, observed=Y)
        pm.Deterministic("next", b[0] + b[1] * 2012 + b[2] * 2012**2)
    centred = np.vander(years - 2012, 3)
    covariance = np.linalg.inv(centred.T @ centred)
    assert_moments(
        tb.solve(model)["next"], (covariance @ centred.T @ Y)[-1], np.sqrt(covariance[-1, -1]), 1e-7
    )


def test_a_slope_tied_tightly_to_an_integrated_intercept_is_not_a_comb():
    x = 100 + X[:, 0]
    with pm.Model() as model:
        intercept = pm.TruncatedNormal(
            "a", 0, 50, lower=-1e4
        )  # normal to rounding, but not conjugate
        pm.Normal("y", intercept + pm.Normal("b", 0, 5) * x, 1, observed=Y)
    design = np.c_[np.ones(12), x]
    covariance = np.linalg.inv(design.T @ design + np.diag([1 / 2500, 1 / 25]))
    assert_distribution(
        tb.solve(model)["b"], stats.norm((covariance @ design.T @ Y)[1], np.sqrt(covariance[1, 1]))
    )


def test_a_long_walk_by_cumsum_equals_the_random_walk():
    y = np.random.default_rng(1).normal(size=(2, 400))
    y = y[0].cumsum() / 3 + y[1]
    with pm.Model() as by_cumsum:
        step = pm.HalfNormal("step")
        level = pm.Deterministic("level", (step * pm.Normal("z", shape=400)).cumsum())
        pm.Normal("y", level, 1, observed=y)
    with pm.Model() as built_in:
        step = pm.HalfNormal("step")
        start = pm.Normal.dist(0, step)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=start, shape=400)
        pm.Normal("y", level, 1, observed=y)
    posterior, twin = tb.solve(by_cumsum), tb.solve(built_in)
    assert posterior.log_evidence == pytest.approx(twin.log_evidence, abs=1e-6)
    assert_moments(posterior["level"], twin["level"].mean(), twin["level"].std())
    [block] = posterior.solution.parts[0].collapse.blocks
    assert block.width < 50 * 400  # a dense block would hold 400 × 400


def test_a_walk_by_cumsum_takes_updates():
    def solved(finals):
        with pm.Model():
            level = pm.Normal("z", shape=30).cumsum()
            pm.Normal("path", level, 1, observed=np.sin(np.arange(30)))
            pm.Normal("final", level[-1], 1, observed=finals)
            return tb.solve()

    updated, at_once = solved(Y[:5]).update({"final": Y[5:]}), solved(Y)
    assert_moments(updated["z"], at_once["z"].mean(), at_once["z"].std(), 1e-9)


def test_a_design_too_tall_to_take_at_once():
    rng = np.random.default_rng(3)
    design, sd = rng.normal(size=(45_001, 3)), rng.uniform(0.5, 2, 45_001)
    y = 1 - design @ [1, 2, 3] + design[:, 0] ** 2 + sd * rng.normal(size=45_001)
    with pm.Model() as model:
        mean = pm.Flat("a") - (design @ pm.Flat("b", shape=3) - design[:, 0] ** 2)
        pm.Normal("y", mean, sd, observed=y)
    weighted = np.c_[np.ones(len(y)), -design] / sd[:, None]
    best = linalg.lstsq(weighted, (y - design[:, 0] ** 2) / sd)[0]
    spread = np.sqrt(np.diag(linalg.inv(weighted.T @ weighted)))
    posterior = tb.solve(model)
    assert_moments(posterior["a"], best[0], spread[0], 1e-9)
    assert_moments(posterior["b"], best[1:], spread[1:], 1e-9)


def test_a_walk_by_cumsum_whose_steps_may_vanish():
    y = 5 + np.random.default_rng(1).normal(size=20)
    with pm.Model() as model:
        scales = pt.concatenate([[10.0], pm.Gamma("step", 0.5, 1) * np.ones(19)])
        pm.Normal("y", pm.Normal("z", 0, scales).cumsum(), 1, observed=y)
    steps, log_weights = positive(-50, 5)
    shared = np.minimum.outer(range(20), range(20))
    logs = [
        stats.multivariate_normal(cov=100 + s**2 * shared + np.eye(20)).logpdf(y) for s in steps
    ]
    expected = special.logsumexp(logs + log_weights + stats.gamma(0.5).logpdf(steps))
    assert tb.solve(model).log_evidence == pytest.approx(expected, abs=1e-6)
