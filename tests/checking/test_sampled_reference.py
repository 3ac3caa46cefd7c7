"""`check` and `assert_matches`, where the truth is known only to a standard error."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import tableball as tb
from tableball.checking import references
from tests.sampled_models import ALONG_AN_AXIS, ROTATION, SIZE, SKEW, probit, probit_draws

SD = ALONG_AN_AXIS.std()


@pytest.fixture(scope="module")
def posterior():
    return tb.solve(probit(), tolerance=0.01)


def draws(seed=0, length=1000):
    return probit_draws((4, length), np.random.default_rng(seed))


def test_a_model_with_no_exact_route_is_sampled():
    report = tb.check({"b": draws()}, probit())
    assert report.verdict == "pass"
    assert "importance sampling" in report.subject
    assert list(report.table.columns[1:3]) == ["reference", "sampled"]


def test_a_model_with_an_exact_route_keeps_it_though_sampling_is_quicker():
    x = np.random.default_rng(0).normal(size=(40, 4))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=4), observed=np.arange(40) % 2)
    assert tb.plan(model, tolerance=0.01).route == "importance"
    assert references.solve_exactly_if_possible(model, 0.01).route == "exact"


def shifted(b):
    b[..., 2] += 0.2 * SD
    return b


def with_a_stray(b):
    b[1, 5] += 12
    return b


def with_tied_signs(b):
    b[..., 1] = np.take_along_axis(np.sort(b[..., 1]), b[..., 0].argsort().argsort(), axis=1)
    return b


@pytest.mark.parametrize("fault", [shifted, with_a_stray, with_tied_signs, lambda b: 1.15 * b])
def test_faults_are_caught(posterior, fault):
    assert tb.check({"b": fault(draws())}, posterior).verdict == "fail"


@pytest.mark.parametrize("seed", range(3))
def test_a_run_that_is_more_precise_than_its_reference_passes(seed):
    rough = tb.solve(probit(), tolerance=0.1, random_seed=seed)
    report = tb.check({"b": draws(seed, 20_000)}, rough)
    assert report.verdict == "pass"
    assert (report.table["detectable"] > 0.1).all()


def test_a_longer_run_gets_a_finer_reference():
    notes = [tb.check({"b": draws(length=n)}, probit()).notes[-1] for n in (1000, 10_000)]
    coarse, fine = (float(note.split(", ")[1].removesuffix(" sd")) for note in notes)
    assert fine <= 0.0032 < coarse <= 0.01


def test_a_sampled_posterior_matches_its_closed_form_and_no_other(posterior):
    tb.testing.assert_matches(posterior, {"z": stats.skewnorm(np.full(SIZE, SKEW))})
    with pytest.raises(AssertionError, match="importance sampling"):
        tb.testing.assert_matches(posterior, {"z": stats.skewnorm(np.full(SIZE, SKEW), 0.2 * SD)})


def test_two_sampled_posteriors_match_unless_their_models_differ(posterior):
    tb.testing.assert_matches(tb.solve(probit(), tolerance=0.01, random_seed=1), probit())
    with probit() as tilted:
        pm.Potential("tilt", 0.2 / SD * (ROTATION.T @ tilted["z"])[0])
    with pytest.raises(AssertionError, match=r"b\[0\]: the mean should be"):
        tb.testing.assert_matches(posterior, tilted)
