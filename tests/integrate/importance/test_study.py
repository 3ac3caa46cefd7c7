"""A quick part of benchmarks/importance_errors.py, and checks of its truths and its verdict."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import importance_errors as study
from benchmarks.importance_models import FAMILIES, log_normal
from benchmarks.importance_truths import PROBABILITIES, independent_effects, nested_effects

MODELS = dict.fromkeys(FAMILIES, 2) | {"multimodal": 12, "hidden mode": 12, "latent field": 1}
TRUTH_ERROR = 5e-4  # in sds, where the errors that the study judges are ten times that or more


@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_models_of_each_family_are_within_their_stated_errors(family):
    outcomes = [study.run(family, index) for index in range(MODELS[family])]
    report = "\n".join(map(str, outcomes))
    assert study.is_honest(outcomes), report
    # Refusing is the right answer to two modes.
    assert study.answered(outcomes) or family == "hidden mode", report


def assert_summarises(summary, distribution):
    found = [summary.mean, summary.sd, *summary.quantiles]
    expected = [distribution.mean(), distribution.std(), *distribution.ppf(PROBABILITIES)]
    assert found == pytest.approx(expected, abs=TRUTH_ERROR * distribution.std())


def test_the_truth_for_a_difference_of_gumbels_is_logistic():
    def log_density(u):
        return stats.gumbel_r.logpdf(u, loc=[[3.0], [1.0]]) - 1

    truth = independent_effects(log_density, np.array([[2.0, -2.0], [0.0, -1.0]]))
    assert truth.log_evidence == pytest.approx(-2)
    assert_summarises(truth.summaries["b", 0], stats.logistic(4, 2))
    assert_summarises(truth.summaries["b", 1], stats.gumbel_l(-1))


def test_the_truth_for_normals_with_an_inverse_gamma_variance_is_students_t():
    prior = stats.invgamma(4, scale=4)
    truth = nested_effects(
        lambda h: prior.logpdf(np.exp(h)) + h,
        lambda variance, z: log_normal(z + np.zeros((2, 1))),
        lambda variance: np.sqrt(variance) * np.array([[0.6, -0.8]]),
        np.exp,
    )
    assert truth.log_evidence == pytest.approx(0, abs=1e-6)
    assert_summarises(truth.summaries["shared", 0], prior)
    assert_summarises(truth.summaries["b", 0], stats.t(8))


@pytest.mark.parametrize(
    ("gaps", "honest"),
    [([5.0], True), ([5.0, -5.0], False), ([10.0], False), ([np.nan], False)],
)
def test_the_verdict_allows_one_near_miss_in_a_hundred_and_no_far_one(gaps, honest):
    outcomes = [study.Outcome("", "importance") for _ in range(100)]
    for outcome, gap in zip(outcomes, gaps, strict=False):
        outcome.record("the mean", gap, error=1.0)
    assert study.is_honest(outcomes) is honest


def test_the_verdict_fails_on_wrong_draws():
    assert not study.is_honest([study.Outcome("", "importance", draws=[6.0])])
