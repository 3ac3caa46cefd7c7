"""Another run as the reference."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import tableball as tb
from benchmarks.check_models import autoregressive


def normal(seed, draws=1000, rho=0.0):
    return autoregressive(np.random.default_rng(seed), rho, draws)[..., 0]


DRAWS, RUN = normal(0), normal(1, 2500)


def test_a_run_may_come_in_any_form_that_draws_do(tmp_path):
    tree = az.from_dict({"posterior": {"x": RUN}})
    tree.to_netcdf(tmp_path / "run.nc")
    expected = tb.check({"x": DRAWS}, {"x": RUN})
    assert expected.passed
    assert expected.table.loc["x", "reference"] == pytest.approx(RUN.mean())
    for run in (tree, tree["posterior"].to_dataset(), tmp_path / "run.nc"):
        assert tb.check({"x": DRAWS}, run).table.equals(expected.table)


def test_a_run_is_worth_its_effective_draws():
    """An AR(1) chain at ρ = 0.9 is worth one draw in 19."""
    [judgement] = tb.check({"x": DRAWS}, {"x": normal(1, 5000, 0.9)}).judgements
    assert judgement.element.exact_size == pytest.approx(20_000 / 19, rel=0.25)


def test_a_run_is_never_called_exact():
    report = tb.check({"x": DRAWS + 0.3}, {"x": RUN})
    figure = tb.plot_check(report)
    assert figure.axes[1].get_xlabel() == "reference CDF"
    plt.close(figure)
    assert report.verdict == "fail"
    assert "a trusted run of 4 × 2,500" in str(report)
    assert "exact" not in str(report)


def diverging(count):
    flags = np.arange(RUN.size).reshape(RUN.shape) < count
    return az.from_dict({"posterior": {"x": RUN, "y": RUN}, "sample_stats": {"diverging": flags}})


SCATTERED = RUN.reshape(500, 20) + np.random.default_rng(2).normal(0, 0.6, (500, 1))


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"x": RUN, "y": RUN + np.arange(4)[:, None]}, "draws of y are effective"),
        ({"x": SCATTERED, "y": SCATTERED}, "R-hat of x"),
        (diverging(50), "50 of its draws diverged"),
    ],
)
def test_an_unconverged_run_can_neither_pass_nor_fail_any_variable(run, words, shift):
    report = tb.check({"x": DRAWS + shift, "y": DRAWS}, run)
    assert set(report.table["verdict"]) == {"inconclusive"}
    assert words in str(report)


def test_draws_that_are_not_finite_fail_against_any_run():
    assert tb.check({"x": DRAWS * np.nan}, diverging(50)).verdict == "fail"


def test_states_may_be_stored_as_floats_or_bools():
    assert tb.check({"x": DRAWS > 1}, {"x": (RUN > 1).astype(float)}).passed
    report = tb.check({"x": DRAWS > 0.7}, {"x": (RUN > 1).astype(float)})
    assert (report.verdict, report.table.loc["x", "statistic"][:2]) == ("fail", "P(")


def test_a_run_that_never_moves_convicts_nothing():
    constant = {"x": np.full(RUN.shape, 2.5)}
    assert "frozen or rightly constant" in str(tb.check({"x": 0 * DRAWS + 2.5}, constant))
    assert tb.check({"x": 0 * DRAWS + 2.5}, constant).passed
    assert tb.check({"x": DRAWS}, constant).verdict == "inconclusive"


def test_a_constant_element_beside_others_passes():
    draws, run = ({"x": np.stack([each, np.ones_like(each)], -1)} for each in (DRAWS, RUN))
    assert tb.check(draws, run).passed


def test_the_shared_variables_are_checked_and_the_rest_are_listed():
    draws, run = {"x": DRAWS, "ours": DRAWS}, {"x": RUN, "theirs": RUN}
    report = tb.check(draws, run)
    assert report.passed
    assert "Not checked: ours, theirs." in str(report)
    with pytest.raises(ValueError, match="missing from the draws"):
        tb.check(draws, run, var_names=["x", "theirs"])
    with pytest.raises(ValueError, match="no variable 'ours'"):
        tb.check(draws, run, var_names=["ours"])


def test_elements_are_matched_by_label():
    def labelled(first, second, arms):
        values = np.stack([first, second], -1)
        return xr.Dataset({"x": (("chain", "draw", "arm"), values)}, {"arm": list(arms)})

    run = labelled(RUN, normal(2, 2500) + 5, "ab")
    assert tb.check(labelled(normal(3) + 5, DRAWS, "ba"), run).passed
    assert tb.check(labelled(normal(3) + 5, DRAWS, "ab"), run).verdict == "fail"


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"y": RUN}, "No name in common"),
        ({"x": RUN[0]}, r"in the trusted run must be shaped.*draws\[None\]"),
        ({"x": RUN * np.nan}, "not all finite"),
        ({"x": RUN[..., None]}, "has shape"),
        (az.from_dict({"prior": {"x": RUN}}), "no posterior group in the trusted run"),
    ],
)
def test_a_bad_run_is_an_error_that_says_so(run, words):
    with pytest.raises(ValueError, match=words):
        tb.check({"x": DRAWS}, run)


def test_assert_matches_holds_draws_or_a_posterior_against_a_run():
    with pm.Model() as model:
        pm.Normal("x")
    for result in ({"x": DRAWS}, tb.solve(model)):
        tb.testing.assert_matches(result, {"x": RUN})
        tb.testing.assert_matches(result, {"x": RUN + 0.2}, tolerance=0.3)
        with pytest.raises(AssertionError, match="too low"):
            tb.testing.assert_matches(result, {"x": RUN + 0.2})
