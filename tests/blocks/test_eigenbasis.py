"""Fixed matrices under two scales, against dense linear algebra and against the plain route."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball.blocks.gaussian import eigenbasis
from tableball.expr import covariances
from tableball.expr.nodes import ancestry

N = 34
rng = np.random.default_rng(0)
GENES, X, Y = rng.normal(size=(N, 40)), rng.normal(size=(N, 2)), rng.normal(size=N)
K = GENES @ GENES.T / 40
ROOT = np.linalg.cholesky(K)
NOISE = rng.uniform(0.5, 2, N)
SCALES = np.array([[0.3, 1.0], [1.0, 0.5], [2.0, 1e-3], [1e-6, 1.2]])  # genetic, and of the noise


def scales():
    """Return two scales that take a few values together, so that the posterior is a plain sum."""
    logs = pt.as_tensor(np.log(SCALES))[pm.DiscreteUniform("which", 0, len(SCALES) - 1)]
    return pt.exp(logs[0]), pt.exp(logs[1])


def merit(spelling, s):
    match spelling:
        case "times":
            return pm.Deterministic("u", s * pm.MvNormal("z", np.zeros(N), K))
        case "root":
            return pm.Deterministic("u", s * (ROOT @ pm.Normal("z", shape=N)))
    given = {"cov": s**2 * K, "chol": s * ROOT, "tau": np.linalg.inv(K) / s**2}
    return pm.MvNormal("u", np.zeros(N), **{spelling: given[spelling]})


def by_formula(design, y, noise):
    """Return the log evidence, and the mean and covariance of the merits and fixed effects."""
    logs, means, seconds = [], [], []
    for s, t in SCALES:
        prior = np.eye(N + 2)
        prior[:N, :N] = s**2 * K
        covariance = design @ prior @ design.T + t**2 * np.diag(noise**2)
        gain = np.linalg.solve(covariance, design @ prior).T
        logs.append(stats.multivariate_normal(cov=covariance).logpdf(y) - np.log(len(SCALES)))
        means.append(gain @ y)
        seconds.append(prior - gain @ design @ prior + np.outer(means[-1], means[-1]))
    weights = special.softmax(logs)
    mean = weights @ means
    return special.logsumexp(logs), mean, np.tensordot(weights, seconds, 1) - np.outer(mean, mean)


def blocks_of(model):
    return [block for part in tb.plan(model).parts for block in part.collapse.blocks]


def is_diagonalised(model):
    return any(getattr(block, "_basis", None) for block in blocks_of(model))


def factorises(model):
    factors = [factor for part in tb.plan(model).parts for factor in part.factors]
    return any(step.op == "cholesky" for step in ancestry(f.factorised for f in factors))


@pytest.mark.parametrize(
    ("spelling", "seen"),
    [
        *((spelling, np.arange(N)) for spelling in ("times", "root", "cov", "chol", "tau")),
        ("cov", np.arange(0, N, 2)),
        ("times", rng.integers(N, size=70)),
    ],
)
def test_a_pedigree(spelling, seen):
    y = Y[seen] + np.random.default_rng(1).normal(size=len(seen))
    with pm.Model() as model:
        s, t = scales()
        u, b = merit(spelling, s), pm.Normal("b", shape=2)
        pm.Normal("y", u[seen] + X[seen] @ b, t * NOISE[seen], observed=y)
        pm.Deterministic("fitted", u + X @ b)
        pm.Deterministic("two_symbols", s * u[0] + u[1] - s * u[0] + b[0])
    assert is_diagonalised(model)
    post, fitted = tb.solve(model), np.c_[np.eye(N), X]
    evidence, mean, covariance = by_formula(fitted[seen], y, NOISE[seen])
    assert post.log_evidence == pytest.approx(evidence, abs=1e-7)
    every = np.eye(N + 2)
    rows = {"u": every[:N], "b": every[N:], "fitted": fitted, "two_symbols": every[[1]] + every[N]}
    for name, matrix in rows.items():
        np.testing.assert_allclose(post[name].mean(), matrix @ mean, atol=1e-7)
        np.testing.assert_allclose(post[name].var(), np.diag(matrix @ covariance @ matrix.T), 1e-7)
    draws = post.sample(random_seed=0).posterior["fitted"].values.reshape(-1, N)
    sds = np.sqrt(np.diag(fitted @ covariance @ fitted.T))
    np.testing.assert_allclose((draws.mean(axis=0) - fitted @ mean) / sds, 0, atol=0.08)
    np.testing.assert_allclose(draws.std(axis=0) / sds, 1, atol=0.1)


def test_an_observed_covariance_of_two_matrices():
    with pm.Model() as model:
        s, t = scales()
        covariance = s**2 * K + pt.diag((t**2) * NOISE**2)
        pm.MvNormal("y", X @ pm.Normal("b", shape=2), covariance, observed=Y)
    assert not factorises(model)
    post, (evidence, mean, _) = tb.solve(model), by_formula(np.c_[np.eye(N), X], Y, NOISE)
    assert post.log_evidence == pytest.approx(evidence, abs=1e-7)
    np.testing.assert_allclose(post["b"].mean(), mean[N:], atol=1e-7)


def observed(covariance, y=Y):
    return lambda s, t: pm.MvNormal("y", pm.Normal("m") * np.ones(N), covariance(s, t), observed=y)


def ridge(design, prior=lambda s: pm.Normal("m", 0, s, shape=14), noise=lambda s, t: t):
    return lambda s, t: pm.Normal("y", design @ prior(s), noise(s, t), observed=Y)


def with_root_as_well(s, t):
    covariance = s**2 * K + t**2 * np.eye(N)
    pm.MvNormal("y", pm.Normal("m") * pt.linalg.cholesky(covariance)[:, 0], covariance, observed=Y)


EYE, DESIGN = np.eye(N), GENES[:, :14]
NEAR_MISSES = {
    "jitter": observed(lambda s, t: s**2 * K + t**2 * EYE + 0.1 * EYE),
    "three matrices": observed(lambda s, t: s**2 * K + t**2 * EYE + np.diag(NOISE)),
    "singular": observed(lambda s, t: s**2 * (X @ X.T) + t**2 * EYE),
    "indefinite": observed(lambda s, t: s**2 * (K - EYE) + t**2 * EYE),
    "lopsided": observed(lambda s, t: s**2 * (K + np.triu(K, 1)) + t**2 * EYE),
    "graded": observed(lambda s, t: s**2 * np.diag(np.geomspace(1e-9, 1e9, N)) + t**2 * K),
    "rows": observed(lambda s, t: s**2 * K + t**2 * EYE, np.array([Y, Y[::-1], -Y])),
    "root used too": with_root_as_well,
    "ridge": ridge(DESIGN),
    "collinear ridge": ridge(np.c_[DESIGN[:, :7], DESIGN[:, :7]]),
    "graded ridge": ridge(DESIGN * np.geomspace(1e-9, 1e9, 14)),
    "flat prior": ridge(DESIGN, lambda s: pm.Flat("m", shape=14)),
    "two noises": ridge(DESIGN, noise=lambda s, t: pt.where(Y > 0, t, s + t)),
    "wide ridge": ridge(GENES, lambda s: pm.Normal("m", pm.Normal("c"), s, shape=40)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_the_plain_route_agrees(name, monkeypatch):
    def figures():
        with pm.Model():
            NEAR_MISSES[name](*scales())
            post = tb.solve()
        return post.log_evidence, post["m"].mean(), post["m"].std()

    evidence, mean, sd = figures()
    monkeypatch.setattr(eigenbasis, "FEWEST_DIAGONALISED", 10**6)
    monkeypatch.setattr(covariances, "FEWEST_ROWS", 10**6)
    plain_evidence, plain_mean, plain_sd = figures()
    assert evidence == pytest.approx(plain_evidence, abs=1e-7)
    np.testing.assert_allclose((mean - plain_mean) / plain_sd, 0, atol=1e-7)
    np.testing.assert_allclose(sd, plain_sd, 1e-7)


def with_kernel(kernel, y):
    with pm.Model() as model:
        s, t = pm.HalfCauchy("s", 1), pm.HalfCauchy("t", 1)
        pm.MvNormal("y", np.zeros(len(y)), s**2 * kernel + t**2 * np.eye(len(y)), observed=y)
    return model


def test_the_scale_of_one_shared_effect_has_no_variance():
    """Its prior falls as 1 / s², and with a rank of one the likelihood falls only as 1 / s."""
    marginal = tb.solve(with_kernel(np.ones((12, 12)), Y[:12]))["s"]
    assert np.isfinite(marginal.mean())
    assert marginal.std() == np.inf


def test_a_low_rank_is_exact_however_slight_the_noise():
    rank, s, t = 5, 1.0, 1e-7
    basis, values = np.linalg.qr(GENES)[0], np.r_[np.arange(1.0, rank + 1), np.zeros(N - rank)]
    sds = np.sqrt(s**2 * values + t**2)
    with pm.Model() as model:
        noise = t * pm.DiscreteUniform("multiple", 1, 2)
        covariance = s**2 * (basis * values) @ basis.T + noise**2 * np.eye(N)
        pm.MvNormal("y", np.zeros(N), covariance, observed=basis @ (sds * Y))
    logs = [stats.norm.logpdf(sds * Y, 0, np.sqrt(values + (k * t) ** 2)).sum() for k in (1, 2)]
    assert tb.solve(model).log_evidence == pytest.approx(special.logsumexp(logs, b=0.5), abs=1e-6)


def test_rows_that_are_entered_twice_leave_no_posterior():
    x = np.repeat(np.arange(8.0), 2)
    with pytest.raises((tb.NoPosterior, tb.NoExactSolution)):
        tb.solve(with_kernel(np.exp(-np.abs(x[:, None] - x)), np.sin(x)))


def test_noise_that_is_finer_than_a_smooth_kernel_s_rounding_is_refused():
    x = np.linspace(0, 3, 12)
    with pytest.raises(tb.NoExactSolution):
        tb.solve(with_kernel(np.exp(-((x[:, None] - x) ** 2) / 9), np.sin(x)))
