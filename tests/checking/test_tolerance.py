"""What a tolerance excuses, and what it does not."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import tableball as tb

Z = np.random.default_rng(0).normal(size=(4, 2500, 2))
X, NORMAL = Z[..., 0], {"x": stats.norm(10, 3)}


@pytest.mark.parametrize(
    ("shift", "stretch", "fault"),
    [(0.1, 1.1, ""), (-0.1, 0.9, ""), (-0.25, 1, "too low"), (0, 0.75, "too narrow")],
)
def test_the_tolerance_is_in_sds_and_in_shares_of_the_spread(shift, stretch, fault):
    draws = {"x": 10 + 3 * (shift + stretch * X)}
    assert tb.check(draws, NORMAL).verdict == "fail"
    report = tb.check(draws, NORMAL, tolerance=0.15)
    assert report.verdict == ("fail" if fault else "pass")
    assert fault in report.table.loc["x", "message"]
    assert "0.15 sd, or a spread by 15%" in str(report)


def test_what_is_detectable_grows_by_the_tolerance():
    strict, lenient = (tb.check({"x": 10 + 3 * X}, NORMAL, t).table["detectable"] for t in (0, 0.2))
    assert lenient["x"] == pytest.approx(strict["x"] + 0.2)


def test_the_right_mean_and_sd_do_not_excuse_the_wrong_shape():
    two_modes = np.sign(X) * 0.96 + 0.28 * Z[..., 1]
    assert tb.check({"x": 10 + 3 * two_modes}, NORMAL, tolerance=0.15).verdict == "fail"


def test_impossible_and_wild_draws_still_fail():
    assert tb.check({"x": np.abs(X) - 0.01}, {"x": stats.halfnorm()}, 0.2).verdict == "fail"
    wild = np.where(X.max() == X, 1e4, 10 + 3 * X)
    assert tb.check({"x": wild}, NORMAL, 0.2).verdict == "fail"


@pytest.mark.parametrize(("correlation", "verdict"), [(0.1, "pass"), (0.45, "fail")])
def test_a_mean_field_approximation_fails_only_if_it_loses_much_dependence(correlation, verdict):
    """Its sds are too small by the factor √(1 − ρ²), which is within the tolerance for both."""
    with pm.Model() as model:
        pm.MvNormal("x", 0, [[1, correlation], [correlation, 1]])
    assert tb.check({"x": 0.1 + Z * np.sqrt(1 - correlation**2)}, model, 0.15).verdict == verdict


def test_a_normal_approximates_a_slightly_skewed_posterior():
    truth = stats.beta(30, 90)
    draws = {"x": truth.mean() + truth.std() * X}
    assert tb.check(draws, {"x": truth}).verdict == "fail"
    tb.testing.assert_matches(draws, {"x": truth}, tolerance=0.1)


def test_assert_matches_grants_a_posterior_the_tolerance():
    with pm.Model() as model:
        pm.Normal("x", 10.3, 3)
    tb.testing.assert_matches(tb.solve(model), NORMAL, tolerance=0.11)
    with pytest.raises(AssertionError, match="the mean should be 10 "):
        tb.testing.assert_matches(tb.solve(model), NORMAL, tolerance=0.09)


@pytest.mark.parametrize("tolerance", [-0.1, np.nan, np.inf, ["x"], "0.1", True])
def test_a_bad_tolerance_is_an_error_that_gives_an_example(tolerance):
    with pytest.raises((TypeError, ValueError), match=r"such as 0\.1"):
        tb.check({"x": X}, NORMAL, tolerance)
