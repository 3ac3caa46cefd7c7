"""What `check` accepts, what it refuses, and how its report reads."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import tableball as tb

DRAWS = np.random.default_rng(0).normal(size=(4, 500))
NORMAL = stats.norm()


def test_every_container_of_draws_gives_the_same_table(tmp_path):
    tree = az.from_dict({"posterior": {"x": DRAWS}})
    tree.to_netcdf(path := tmp_path / "run.nc")
    expected = tb.check({"x": DRAWS}, {"x": NORMAL}).table
    dataset = tree["posterior"].to_dataset()
    for source in (tree, tree["posterior"], dataset.transpose("draw", "chain"), path, str(path)):
        assert tb.check(source, {"x": NORMAL}).table.equals(expected)


@pytest.mark.parametrize(
    ("draws", "reference", "error", "words"),
    [
        ({"y": DRAWS}, {"x": NORMAL}, ValueError, "No name in common"),
        ({"x": DRAWS}, {"x": NORMAL, "y": NORMAL}, ValueError, r"\['y'\], missing"),
        ({"x": DRAWS}, {}, ValueError, "no variable to check"),
        ({"x": DRAWS}, {"x": stats.norm([0, 0])}, ValueError, r"shape \(\), but .* \(2,\)"),
        ({"x": DRAWS[..., None]}, {"x": NORMAL}, ValueError, r"shape \(1,\)"),
        ({"x": DRAWS[0]}, {"x": NORMAL}, ValueError, r"\(chain, draw, ...\).*draws\[None\]"),
        ({"x": DRAWS[:2].T}, {"x": stats.norm([0, 0])}, ValueError, r"one chain.*draws\[None\]"),
        ({"x": xr.DataArray(DRAWS[0], dims="draw")}, {"x": NORMAL}, ValueError, "expand_dims"),
        ({"x": DRAWS[:, :0]}, {"x": NORMAL}, ValueError, "no draws"),
        ({"x": DRAWS, "y": DRAWS[:2]}, {"x": NORMAL, "y": NORMAL}, ValueError, "same numbers"),
        ({"x": DRAWS.astype(str)}, {"x": NORMAL}, TypeError, "real numbers"),
        ({"x": DRAWS}, {"x": stats.norm(0, -1)}, ValueError, "invalid parameters"),
        ({"x": DRAWS}, {"x": 0.5}, TypeError, "frozen SciPy distribution"),
        ({"x": DRAWS}, NORMAL, TypeError, "must be a pm.Model"),
        (DRAWS, {"x": NORMAL}, TypeError, "must be a DataTree"),
        (az.from_dict({"prior": {"x": DRAWS}}), {"x": NORMAL}, ValueError, "no posterior group"),
        ("absent.nc", {"x": NORMAL}, FileNotFoundError, "absent.nc"),
        (__file__, {"x": NORMAL}, ValueError, "not a netCDF-4 file"),
    ],
)
def test_bad_input_is_an_error_that_says_so(draws, reference, error, words):
    with pytest.raises(error, match=words):
        tb.check(draws, reference)


def test_var_names_selects_and_the_rest_is_listed():
    draws, reference = {"x": DRAWS, "y": DRAWS + 1}, {"x": NORMAL, "y": NORMAL}
    report = tb.check(draws, reference, var_names=["x"])
    assert report.passed
    assert "Not checked: y." in str(report)
    with pytest.raises(ValueError, match="no variable 'z'"):
        tb.check(draws, reference, var_names=["z"])


def test_the_table_gives_the_gap_in_standard_errors():
    row = tb.check({"x": DRAWS}, {"x": NORMAL}).table.loc["x"]
    assert (row["statistic"], row["exact"]) == ("mean", 0)
    assert row["sampled"] == pytest.approx(DRAWS.mean())
    assert row["gap"] == pytest.approx(DRAWS.mean() * np.sqrt(DRAWS.size), rel=0.1)


def test_a_report_is_true_only_if_it_passed():
    assert tb.check({"x": DRAWS}, {"x": NORMAL})
    assert not tb.check({"x": DRAWS + 1}, {"x": NORMAL})
    assert not tb.check({"x": DRAWS[:, :5]}, {"x": NORMAL})


@pytest.mark.parametrize(("draws", "words"), [(DRAWS + 1, "FAIL"), (DRAWS[:, :5], "INCONCLUSIVE")])
def test_assert_matches_raises_with_the_report(draws, words):
    with pytest.raises(AssertionError, match=words):
        tb.testing.assert_matches({"x": draws}, {"x": NORMAL})


def test_a_long_report_is_short_and_leads_with_the_fault():
    draws = np.random.default_rng(1).normal(size=(4, 200, 60))
    draws[..., 41] += 1
    lines = str(tb.check({"x": draws}, {"x": stats.norm(np.zeros(60))})).splitlines()
    assert len(lines) < 20
    assert lines[2].startswith("x[41]")


def test_names_stay_text_in_html_and_plots(tmp_path):
    name = r"<b>$\oops$"
    report = tb.check({name: DRAWS + 1}, {name: NORMAL})
    assert "<b>" not in report._repr_html_()
    assert "&lt;b&gt;" in report._repr_html_()
    figure = tb.plot_check(report)
    figure.savefig(tmp_path / "check.png")  # would raise if the name were read as mathtext
    plt.close(figure)


@pytest.mark.parametrize(("shift", "leaves_band"), [(0, False), (0.4, True)])
def test_the_plot_shows_the_exact_density_and_the_ecdf_in_its_band(shift, leaves_band):
    figure = tb.plot_check(tb.check({"x": DRAWS + shift}, {"x": NORMAL}))
    density, ecdf = figure.axes
    x, y = density.lines[0].get_data()
    np.testing.assert_allclose(y, NORMAL.pdf(x))
    assert len(density.patches) == len(DRAWS)

    pooled = ecdf.lines[-1].get_xydata()[1:-1]
    expected = stats.ecdf((DRAWS + shift).ravel()).cdf.evaluate(NORMAL.ppf(pooled[:, 0]))
    np.testing.assert_allclose(pooled[:, 1], expected - pooled[:, 0], atol=1e-12)
    band = ecdf.collections[0].get_paths()[0]
    assert band.contains_points(pooled).all() != leaves_band
    assert ("beyond chance" in [text.get_text() for text in figure.legends[0].texts]) == leaves_band
    plt.close(figure)


def test_the_plot_puts_the_worst_first_and_copes_with_any_draws():
    counts = np.random.default_rng(2).poisson(3, DRAWS.shape)
    draws = {"good": DRAWS, "count": counts, "wide": 1000 * counts, "nan": DRAWS * np.nan}
    reference = {"good": NORMAL, "count": stats.poisson(3), "wide": stats.poisson(3000)}
    report = tb.check(draws, reference | {"nan": NORMAL})
    figure = tb.plot_check(report)
    titles = [axes.get_title("left") for axes in figure.axes[::2]]
    assert set(titles[:2]) == {"nan: fail", "wide: fail"}
    plt.close(figure)
    with pytest.raises(ValueError, match="nothing on"):
        tb.plot_check(report, ["absent"])
