"""Recurrences that are written as a matrix times their shocks, against the dense formulas."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import tableball as tb
from tableball.expr.nodes import evaluate
from tests.oracles import assert_moments, draws_of, positive

SIZE, STARTS = 120, 3
TIMES = np.arange(SIZE)
Y = np.sin(TIMES / 2) + np.random.default_rng(0).normal(size=SIZE)


def filtered(*coefficients, size=SIZE):
    """Return the matrix from shocks to states, where these weights on the states give a shock."""
    return np.linalg.inv(sum(c * np.eye(size, k=-lag) for lag, c in enumerate(coefficients)))


def by_scan(shocks):
    return pytensor.scan(
        lambda e, x: 0.9 * x + e, [shocks], [pt.zeros((), float)], return_updates=False
    )


SEASON = filtered(*np.ones(7))
SMOOTH = np.exp(-(np.subtract.outer(TIMES, TIMES) ** 2) / 20)
BANDED = {
    "season": SEASON,
    "AR(1)": np.tril(linalg.toeplitz(0.7**TIMES)),
    "AR(2) with rounding above its diagonal": filtered(1, -1.6, 0.8),
    "seasonal AR": filtered(1, -0.5, 0, 0, -0.8, 0.4),
    "smooth trend": 0.03 * (np.tri(SIZE) @ np.tri(SIZE)),
    "backwards": filtered(1, -0.9).T,
    "known scales": filtered(1, -0.9) * np.linspace(0.1, 3, SIZE),
    "Cholesky factor": np.linalg.cholesky(linalg.toeplitz(0.8**TIMES)),
    "gaps in the data": SEASON[TIMES % 17 != 9],
    "repeated rows": SEASON[np.r_[TIMES, TIMES[::3]]],
    "two series": np.kron(filtered(1, -0.9, size=SIZE // 2), np.eye(2)),
}
NOT_BANDED = {
    "moving average": np.tri(SIZE) - np.tri(SIZE, k=-5) + np.eye(SIZE),
    "smooth kernel": np.linalg.cholesky(SMOOTH + 1e-6 * np.eye(SIZE)),
    "nearly a recurrence": filtered(1, -0.9) + 1e-9 * np.tril(np.cos(np.outer(TIMES, TIMES))),
    "regression": np.random.default_rng(1).normal(size=(SIZE, SIZE)),
}
SPELLINGS = {
    "two cumsums": (lambda e: e.cumsum().cumsum() / 30, filtered(1, -2, 1) / 30),
    "solve": (
        lambda e: pt.linalg.solve_triangular(np.linalg.inv(SEASON).round(), e, lower=True),
        SEASON,
    ),
    "columns": (
        lambda e: (filtered(1, 1, 1, size=SIZE // 2) @ e.reshape((-1, 2))).ravel(),
        np.kron(filtered(1, 1, 1, size=SIZE // 2), np.eye(2)),
    ),
}


def observations(count):
    return np.resize(Y, count)


def model_of(states_of, count, scale=pm.HalfNormal):
    """A few starting values have a known scale, and the other shocks an unknown one."""
    with pm.Model() as model:
        starts, z = pm.Normal("starts", shape=STARTS), pm.Normal("z", shape=SIZE - STARTS)
        x = pm.Deterministic("x", states_of(pt.concatenate([starts, scale("s") * z])))
        pm.Normal("y", x, 1, observed=observations(count))
    return model


def dense(matrix, scale):
    """Return the log evidence, and the mean and covariance of the starts and z, by the SVD."""
    design, y = (
        matrix * np.r_[np.ones(STARTS), np.full(SIZE - STARTS, scale)],
        observations(len(matrix)),
    )
    left, values, right = np.linalg.svd(np.r_[design, np.eye(SIZE)], full_matrices=False)
    mean = right.T @ (y @ left[: len(y)] / values)
    squares = ((y - design @ mean) ** 2).sum() + mean @ mean
    log_evidence = -(squares + len(y) * np.log(2 * np.pi)) / 2 - np.log(values).sum()
    return log_evidence, mean, right.T / values**2 @ right


def check_block(states_of, matrix):
    """Compare the block with the formulas at several scales, and return it."""
    [plan] = tb.plan(model_of(states_of, len(matrix))).parts
    [block], [s] = plan.collapse.blocks, plan.outer
    scales = np.array([1e-100, 1e-12, 1e-3, 0.5, 4.0])
    point, z = {s: scales}, next(v for v in block.variables if v.name == "z")
    [rest] = evaluate([plan.collapse.rest], point)
    found = rest - stats.halfnorm.logpdf(scales) + block.log_mass(point)
    means, sds = block.conditional(z).arguments(point)
    for k, scale in enumerate(scales):
        log_evidence, mean, covariance = dense(matrix, scale)
        assert_allclose(found[k], log_evidence, rtol=0, atol=1e-9)
        assert_allclose(means[:, k], mean[STARTS:], rtol=0, atol=1e-9)
        assert_allclose(sds[:, k], np.sqrt(np.diag(covariance))[STARTS:], rtol=1e-9)
    return block


@pytest.mark.parametrize("name", BANDED)
def test_a_matrix_with_a_banded_inverse(name):
    block = check_block(lambda shocks: BANDED[name] @ shocks, BANDED[name])
    assert block.cost < block.safer().cost / 2


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings(name):
    block = check_block(*SPELLINGS[name])
    assert block.cost < block.safer().cost / 2


@pytest.mark.parametrize("name", NOT_BANDED)
def test_any_other_matrix_is_left_as_it_is(name):
    block = check_block(lambda shocks: NOT_BANDED[name] @ shocks, NOT_BANDED[name])
    assert block.safer() is block


def test_an_ill_conditioned_recurrence_is_left_as_it_is():
    """Its states are so much larger than its shocks that they would not give them back."""
    matrix = np.linalg.matrix_power(np.tri(SIZE), 5)
    with pm.Model() as model:
        pm.Normal("y", 1e-9 * (matrix @ pm.Normal("z", shape=SIZE)), 1, observed=Y)
    design = 1e-9 * matrix
    expected = design.T @ np.linalg.solve(design @ design.T + np.eye(SIZE), Y)
    assert_allclose(tb.solve(model)["z"].mean(), expected, rtol=0, atol=1e-11)


def test_a_loop_with_two_variables_for_its_shocks():
    with pm.Model() as model:
        early, late = pm.Normal("early", shape=SIZE // 2), pm.Normal("late", shape=SIZE // 2)
        x = pm.Deterministic("x", by_scan(pt.concatenate([0.5 * early, 2 * late])))
        pm.Normal("y", x, 1, observed=Y)
    design = filtered(1, -0.9) * np.repeat([0.5, 2], SIZE // 2)
    prior = design @ design.T
    gain = np.linalg.solve(prior + np.eye(SIZE), prior)
    posterior = tb.solve(model)
    assert_moments(posterior["x"], gain @ Y, np.sqrt(np.diag(gain)), 1e-9)
    [block] = posterior.solution.parts[0].collapse.blocks
    assert block.cost < block.safer().cost / 2


def test_marginals_and_draws_under_a_scale_that_may_vanish():
    model = model_of(lambda shocks: SEASON @ shocks, SIZE, lambda name: pm.Gamma(name, 0.5, 5))
    scales, log_weights = positive(-50, 2)
    logs, means, variances = [], [], []
    for scale in scales:
        log_evidence, mean, covariance = dense(SEASON, scale)
        design = SEASON * np.r_[np.ones(STARTS), np.full(SIZE - STARTS, scale)]
        logs.append(log_evidence)
        means.append(design @ mean)
        variances.append((design @ covariance * design).sum(axis=1))
    logs = logs + log_weights + stats.gamma.logpdf(scales, 0.5, scale=1 / 5)
    weights = special.softmax(logs)
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-6)
    assert_moments(posterior["x"], mean, sd)
    draws = draws_of(posterior, 4000)["x"]
    squares = ((draws - mean) / sd) ** 2
    assert (np.abs(draws.mean(axis=0) - mean) < 5 * sd / np.sqrt(4000)).all()
    assert (np.abs(squares.mean(axis=0) - 1) < 5 * squares.std(axis=0) / np.sqrt(4000)).all()


def test_centred_shocks_that_may_vanish_beside_their_starts():
    """In the states their rows are singular to rounding, so this needs the safer block."""
    with pm.Model() as model:
        scales = pt.concatenate([np.ones(STARTS), pm.Gamma("s", 0.5, 5) * np.ones(SIZE - STARTS)])
        pm.Normal("y", SEASON @ pm.Normal("shocks", 0, scales), 1, observed=Y)
    scales, log_weights = positive(-50, 2)
    logs = log_weights + [dense(SEASON, scale)[0] for scale in scales]
    expected = special.logsumexp(logs + stats.gamma.logpdf(scales, 0.5, scale=1 / 5))
    assert tb.solve(model).log_evidence == pytest.approx(expected, abs=1e-6)


def test_a_recurrence_takes_updates_and_stays_banded():
    batches = np.random.default_rng(2).normal(size=(3, 4, SIZE))
    with pm.Model():
        x = pm.Deterministic("x", SEASON @ pm.Normal("z", shape=SIZE))
        pm.Normal("y", x, 2, observed=batches[0])
        posterior = tb.solve()
    for batch in batches[1:]:
        posterior = posterior.update({"y": batch})
    covariance = np.linalg.inv(np.eye(SIZE) + 12 / 4 * SEASON.T @ SEASON)
    mean = covariance @ SEASON.T @ batches.sum(axis=(0, 1)) / 4
    assert_moments(posterior["z"], mean, np.sqrt(np.diag(covariance)), 1e-9)
    [block] = posterior.solution.parts[0].collapse.blocks
    assert block.cost < block.safer().cost / 2
