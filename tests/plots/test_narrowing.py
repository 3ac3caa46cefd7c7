import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib.patches import StepPatch
from numpy.testing import assert_allclose
from scipy import stats

import tableball as tb
from models import diagnosis, price_lottery


@pytest.fixture(scope="module")
def lottery():
    return {f"n={n}": tb.solve(price_lottery.model(11 * n, n)) for n in (1, 10, 10_000)}


def prior_of(family, *parameters):
    with pm.Model():
        family("x", *parameters)
        return tb.solve()


def draws_of(**variables):
    return az.from_dict({"posterior": {k: np.asarray(v)[None] for k, v in variables.items()}})


def texts(artists):
    return [artist.get_text() for artist in artists]


def fills(axes):
    return [patch.get_data() for patch in axes.patches if isinstance(patch, StepPatch)]


def bar_heights(axes):
    return np.array([[bar.get_height() for bar in bars] for bars in axes.containers])


def test_curves_are_the_densities_scaled_to_their_peaks(lottery):
    plot = tb.plot_narrowing(lottery, scale="peak")

    assert isinstance(plot, az.PlotCollection)
    assert texts(plot.get_viz("figure").legends[0].texts) == list(lottery)
    for line, n in zip(plot.get_target("p", {}).lines, (1, 10, 10_000), strict=True):
        x, y = line.get_data()
        truth = stats.beta(1 + n, 1 + 10 * n)
        assert_allclose(y, truth.pdf(x) / truth.pdf(1 / 11), atol=1e-3)
        assert truth.cdf(x[-1]) - truth.cdf(x[0]) > 0.99


def test_an_overlay_draws_true_densities_so_that_they_grow(lottery):
    axes = tb.plot_narrowing(lottery).get_target("p", {})
    for line, n in zip(axes.lines, (1, 10, 10_000), strict=True):
        x, y = line.get_data()
        assert_allclose(y, stats.beta(1 + n, 1 + 10 * n).pdf(x), atol=1e-3 * y.max())
    assert y.max() < axes.get_ylim()[1] < 1.5 * y.max()


def test_a_ridge_can_share_one_scale(lottery):
    lines = tb.plot_narrowing(lottery, kind="ridge", scale="shared").get_target("p", {}).lines
    heights = np.array([line.get_ydata().max() for line in lines]) - [2, 1, 0]
    peaks = np.array([stats.beta(1 + n, 1 + 10 * n).pdf(1 / 11) for n in (1, 10, 10_000)])
    assert_allclose(heights / heights[-1], peaks / peaks[-1], rtol=1e-2)
    with pytest.raises(ValueError, match="scale must be"):
        tb.plot_narrowing(lottery, scale="log")


def test_a_lone_posterior_and_some_of_its_elements():
    shapes = np.arange(2, 14).reshape(3, 4)
    posterior = prior_of(pm.Gamma, shapes, 1)
    coords = {"x_dim_0": [2, 0], "x_dim_1": [3, 1]}
    plot = tb.plot_narrowing(posterior, coords=coords, scale="peak")
    entropies = tb.plot_entropy(posterior, coords=coords)

    for row, column in [(2, 3), (2, 1), (0, 3), (0, 1)]:
        place, truth = {"x_dim_0": row, "x_dim_1": column}, stats.gamma(shapes[row, column])
        x, y = plot.get_target("x", place).lines[0].get_data()
        assert_allclose(y, truth.pdf(x) / truth.pdf(x).max(), atol=1e-3)
        assert_allclose(entropies.get_target("x", place).lines[0].get_ydata(), truth.entropy())


def test_a_ridge_reads_downwards(lottery):
    axes = tb.plot_narrowing(lottery, kind="ridge").get_target("p", {})

    assert texts(axes.get_yticklabels()) == list(lottery)
    assert np.floor(axes.get_yticks()).tolist() == [2, 1, 0]
    assert [np.floor(line.get_ydata().max()) for line in axes.lines] == [2, 1, 0]


@pytest.mark.parametrize("kind", ["overlay", "ridge"])
def test_a_hundredfold_narrowing_gets_a_close_up(lottery, kind):
    first, second, last = lottery.values()
    sd = last["p"].std()
    assert first["p"].std() > 100 * sd

    _, close_up = tb.plot_narrowing(lottery, kind=kind).get_viz("figure").axes
    left, right = close_up.get_xlim()
    assert 1 / 11 - 8 * sd < left < 1 / 11 - 3 * sd
    assert 1 / 11 + 3 * sd < right < 1 / 11 + 8 * sd
    assert len(tb.plot_narrowing({1: first, 2: second}, kind=kind).get_viz("figure").axes) == 1


def test_between_prints_each_probability(lottery):
    plot = tb.plot_narrowing(lottery, between=price_lottery.PRICES_RANGE)
    legend = plot.get_viz("figure").axes[-1].get_legend()
    assert texts(legend.texts) == ["n=1: 7.7%", "n=10: 23.9%", "n=10000: 100%"]

    plot = tb.plot_narrowing(lottery, kind="ridge", between=price_lottery.PRICES_RANGE)
    (margin,) = plot.get_viz("figure").axes[-1].child_axes
    assert texts(margin.get_yticklabels()) == ["7.7%", "23.9%", "100%"]


def test_draws_share_the_scale_of_their_curve():
    # Draws that are twice too wide must stand half as high, not be stretched to fit.
    too_wide = draws_of(x=stats.norm(0, 2).ppf(np.linspace(0, 1, 20_001)[1:-1]))
    plot = tb.plot_narrowing({"a": prior_of(pm.Normal)}, draws={"a": too_wide}, scale="peak")
    (histogram,) = fills(plot.get_target("x", {}))
    assert histogram.values.max() == pytest.approx(0.5, abs=0.01)


def test_bars_carry_labels_and_draws_are_dots():
    steps = {"prior": tb.solve(diagnosis.model(), power=0), "both": tb.solve(diagnosis.model())}
    plot = tb.plot_narrowing(steps, draws={"both": draws_of(disease=[0, 0, 0, 2])})
    axes = plot.get_target("disease", {})

    assert texts(axes.get_xticklabels()) == ["migraine", "glaucoma", "hypertension"]
    assert_allclose(bar_heights(axes), [[0.4, 0.3, 0.3], [16 / 19, 1 / 19, 2 / 19]])
    (dots,) = axes.lines
    assert_allclose(dots.get_ydata(), [0.75, 0, 0.25])


def test_labels_can_be_given_for_draws():
    plot = tb.plot_narrowing({"a": draws_of(x=[True, True, False, True])}, labels={"x": ["n", "y"]})
    axes = plot.get_target("x", {})
    assert texts(axes.get_xticklabels()) == ["n", "y"]
    assert_allclose(bar_heights(axes), [[0.25, 0.75]])


def test_states_need_not_be_integers():
    with pm.Model():
        pm.Deterministic("share", pm.Binomial("k", n=2, p=0.5) / 2)
        axes = tb.plot_narrowing({"a": tb.solve()}, "share").get_target("share", {})
    assert texts(axes.get_xticklabels()) == ["0", "0.5", "1"]
    assert_allclose(bar_heights(axes), [[0.25, 0.5, 0.25]])


def test_a_count_with_many_states_is_a_staircase():
    axes = tb.plot_narrowing({"a": prior_of(pm.Poisson, 400)}, scale="peak").get_target("x", {})
    heights, edges, _ = fills(axes)[0]
    expected = stats.poisson(400).pmf(edges[:-1] + 0.5)
    assert_allclose(heights, expected / expected.max(), rtol=1e-8)


def test_heavy_tails_and_poles_leave_the_bulk_visible():
    (cauchy,) = (
        tb.plot_narrowing({"a": prior_of(pm.Cauchy, 0, 1)}, scale="peak").get_target("x", {}).lines
    )
    assert np.mean(cauchy.get_ydata() > 0.1) > 0.1
    (arcsine,) = (
        tb.plot_narrowing({"a": prior_of(pm.Beta, 0.5, 0.5)}, scale="peak")
        .get_target("x", {})
        .lines
    )
    assert arcsine.get_ydata().min() > 0.05


def test_a_frozen_chain_is_drawn_where_it_stuck():
    left, right = tb.plot_narrowing({"a": draws_of(x=[3.0] * 9)}).get_target("x", {}).get_xlim()
    assert 2.9 < left < 3 < right < 3.1


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    ("coords", "panels"), [(None, 6), ({"site": ["y", "z"]}, 4), ({"site": "y"}, 2)]
)
def test_each_element_has_its_own_panel(exact, coords, panels):
    with pm.Model(coords={"site": ["z", "y", "x"], "year": [2001, 2000]}):
        pm.Normal("level", [[0, 10], [20, 30], [40, 50]], dims=("site", "year"))
        post = tb.solve()
    plot = tb.plot_narrowing({"a": post if exact else post.sample(random_seed=1)}, coords=coords)

    assert len(plot.get_viz("figure").axes) == panels
    axes = plot.get_target("level", {"site": "y", "year": 2000})
    assert axes.get_xlabel() == "level[y, 2000]"
    assert np.mean(axes.get_xlim()) == pytest.approx(30, abs=1)


@pytest.mark.parametrize("kind", ["overlay", "ridge"])
@pytest.mark.parametrize("between", [None, (0, 1)])
def test_names_stay_text_and_settings_stay_put(kind, between):
    name = r"_$\nonsense$"  # not valid mathtext, and legends tend to hide a leading underscore
    before = plt.rcParams.copy()
    steps = {name: draws_of(**{name: [0, 1]})}
    plot = tb.plot_narrowing(steps, kind=kind, between=between, labels={name: [name, "b"]})
    figure = plot.get_viz("figure")
    figure.draw_without_rendering()

    assert sum("nonsense" in text for text in texts(figure.findobj(plt.Text))) >= 3
    assert plt.rcParams == before


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"steps": {}}, ValueError, "steps is empty"),
        ({"steps": [1]}, TypeError, "must map labels"),
        ({"steps": {"a": 3}}, TypeError, "'a' is a int"),
        ({"steps": {"a": xr.DataTree()}}, ValueError, "no posterior"),
        ({"steps": {"a": draws_of(x=[0, np.nan])}}, ValueError, "not all finite"),
        ({"var_names": "q"}, KeyError, r"no variable 'q'. It has \['x'\]"),
        ({"var_names": []}, ValueError, "no variable to plot"),
        ({"steps": {"a": draws_of(x=[[0]])}, "coords": {"x_dim_0": []}}, ValueError, "no element"),
        ({"coords": {"arm": 0}}, ValueError, "coords has 'arm'"),
        ({"steps": draws_of(x=[[0, 1]]), "coords": {"x_dim_0": 5}}, ValueError, r"has \[0, 1\]"),
        ({"kind": "violin"}, ValueError, "'overlay' or 'ridge'"),
        ({"between": 0.5}, ValueError, "a pair"),
        ({"between": (1, 0)}, ValueError, "in order"),
        ({"draws": {"b": draws_of(x=[0])}}, ValueError, "labels that steps lacks"),
        ({"draws": {"a": draws_of(x=[[0, 1]])}}, ValueError, "different elements"),
        ({"labels": {"x": ["one", "two"]}}, ValueError, "has 2 labels"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        tb.plot_narrowing(**{"steps": {"a": draws_of(x=[0, 1, 2])}, **arguments})
    assert not plt.get_fignums()
