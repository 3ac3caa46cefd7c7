"""The pieces of the importance sampler, each against a plain twin."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from tableball.integrate.importance.adaptation import without_tail
from tableball.integrate.importance.moments import weighted_moments
from tableball.integrate.importance.proposal import Proposal
from tableball.integrate.importance.quasi_newton import ascend
from tableball.integrate.importance.rejection import cap_for, draw_under_cap
from tableball.integrate.importance.scores import Scores
from tableball.integrate.importance.sobol import REPLICATES, SobolReplicates, standard_error
from tableball.integrate.importance.weights import (
    NOTICEABLE_RATIO,
    Sample,
    tail_refusal,
    worst_error,
)
from tableball.integrate.target import Axis, Target

ROOT = np.array([[1.5, 0, 0], [0.5, 0.8, 0], [-0.3, 0.2, 1.2]])
PROPOSAL = Proposal(
    np.array([0.2, -0.1, 0.0]),
    ROOT,
    2,
    np.array([[2.4], [0.85], [1.0]]),
    np.array([[0.7], [1.5], [1.2]]),
    (Scores(np.array([[0.8], [-0.6]]), 0.5), Scores(np.array([[1.2]]), 0.7)),
)


def test_a_proposal_has_the_density_that_it_states():
    points, log_density = PROPOSAL.at(SobolReplicates(5, np.random.default_rng(0)).next(2**16))
    target = stats.multivariate_normal([0.3, 0, -0.2], ROOT @ ROOT.T / 2)
    ratios = np.exp(target.logpdf(points.T) - log_density)
    assert ratios.mean() == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(points @ ratios / len(ratios), target.mean, atol=5e-3)
    np.testing.assert_allclose(PROPOSAL.log_density(points), log_density, rtol=1e-7)


def test_a_rewound_stream_repeats_its_points():
    stream = SobolReplicates(3, np.random.default_rng(0))
    first = np.hstack([stream.next(256), stream.next(256)])
    stream.rewind()
    np.testing.assert_array_equal(stream.next(512), first)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("far_share", [0.0, 0.1])
def test_a_refit_mends_a_narrow_proposal_but_not_a_second_mode(far_share, seed):
    place = np.array([[4], [-4]])

    def log_target(x):
        near = stats.norm.logpdf(x, 0, 1.6).sum(axis=0)
        far = stats.norm.logpdf(x, place, 0.5).sum(axis=0)
        return special.logsumexp([near, far], b=[[1], [far_share]], axis=0)

    narrow = Proposal.normal(np.zeros(2), np.eye(2), 2)
    points, log_proposal = narrow.at(SobolReplicates(4, np.random.default_rng(seed)).next(2**17))
    sample = Sample(points, log_target(points) - log_proposal)
    assert sample.weights.max() * len(sample) > NOTICEABLE_RATIO
    assert np.linalg.norm(points - place, axis=0).min() < 1  # so the sample has found it
    assert (without_tail(narrow, sample, log_proposal, log_target) is None) == (far_share > 0)


def test_the_replicates_give_the_error_that_seeds_show():
    means, errors = [], []
    for seed in range(200):
        values = np.exp(SobolReplicates(4, np.random.default_rng(seed)).next(512).prod(axis=0))
        means.append(values.mean())
        errors.append(standard_error((values - values.mean()) / len(values)))
    truth = sum(1 / special.factorial(k) / (k + 1) ** 4 for k in range(20))
    assert np.sqrt(
        np.mean((np.array(means) - truth) ** 2) / np.mean(np.square(errors))
    ) == pytest.approx(1, abs=0.2)


def test_the_worst_error_of_independent_normals_is_that_of_a_tail_quantile():
    count = 2**14
    values = np.random.default_rng(0).normal(3, 2, (10, count))
    by_formula = np.sqrt(0.05 * 0.95 / count) / stats.norm.pdf(stats.norm.ppf(0.05))
    assert worst_error(values, np.full(count, 1 / count)) == pytest.approx(by_formula, rel=0.2)


@pytest.mark.parametrize(("k", "refused"), [(0.3, False), (1.0, True)])
def test_a_heavy_tail_of_ratios_is_refused(k, refused):
    log_ratios = k * np.random.default_rng(0).exponential(size=20_000)
    assert (tail_refusal(log_ratios) is not None) == refused


def test_a_moment_that_rests_on_its_tail_is_not_given():
    rng, count = np.random.default_rng(0), 4096 * REPLICATES
    values = np.array([rng.standard_t(freedom, count) for freedom in (30, 1.9, 0.8)])
    mean, var, _ = weighted_moments(values, np.full(count, 1 / count), 0.01)
    assert np.isnan(mean).tolist() == [False, False, True]
    assert np.isnan(var).tolist() == [False, True, True]


def test_draws_under_a_cap_follow_the_target():
    rng, target = np.random.default_rng(0), stats.gamma(3)

    def propose(count):
        x = rng.normal(3, 3, count)
        return Sample(x[None], target.logpdf(x) - stats.norm.logpdf(x, 3, 3))

    known = propose(4096)
    cap = cap_for(known, known.points, 0.002)
    [draws] = draw_under_cap(propose, known, cap, 50_000, np.inf, rng, lambda *_: None)
    assert len(np.unique(draws)) == 50_000
    assert stats.kstest(draws, target.cdf).pvalue > 0.001


def test_bfgs_finds_the_mode_of_an_unscaled_regression():
    rng = np.random.default_rng(0)
    units = np.geomspace(1e-3, 1e3, 8)
    x = rng.normal(size=(200, 8)) + 2
    signs = np.where(rng.random(200) < 0.5, 1, -1)

    def log_density(b):
        return special.log_expit(signs[:, None] * (x * units @ b)).sum(axis=0)

    best = optimize.minimize(lambda b: -log_density(b[:, None] / units[:, None])[0], np.zeros(8))
    starts = rng.normal(size=(4, 8)) / units / 10
    places, _ = ascend(Target(log_density, [Axis("b")] * 8), starts, np.eye(8))
    np.testing.assert_allclose(log_density(places.T), -best.fun, atol=0.2)
