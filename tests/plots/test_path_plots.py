"""What the plots of paths draw, against SciPy and formulas."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from matplotlib.colors import same_color
from numpy.testing import assert_allclose
from scipy import stats

import tableball as tb
from models import biased_coin, diagnosis, guidance, search_grid

PRIOR, BLOOD_TEST = np.array([[0.4, 0.3, 0.3], [0.6, 1, 0.1]])
T = np.linspace(0, 1, 21)
GEOMETRIC = PRIOR * BLOOD_TEST ** T[:, None] / (BLOOD_TEST ** T[:, None] @ PRIOR)[:, None]
MIXTURE = np.outer(1 - T, PRIOR) + np.outer(T, GEOMETRIC[-1])
ROWS = np.array([10, 100, 1000, 200_000])
BETAS = [stats.beta(1 + 0.7 * n, 1 + 0.3 * n) for n in ROWS]

pytestmark = pytest.mark.filterwarnings("error:The path's grid")


@pytest.fixture(scope="module")
def patient():
    return diagnosis.model(("blood test",))


@pytest.fixture(scope="module")
def paths(patient):
    return {"geometric": tb.power_path(T, patient), "mixture": tb.mixture_path(T, patient)}


@pytest.fixture(scope="module")
def tosses():
    return tb.data_path(ROWS, biased_coin.model(biased_coin.TOSSES * 20_000))


def legend(plot):
    (only,) = plot.get_viz("figure").legends
    return [text.get_text() for text in only.texts]


def on_simplex(axes):
    """Read each line's probabilities back, taking each corner from the name printed beside it."""
    corners = axes.patches[0].get_xy()[:3]
    places = {text.get_text(): text.get_position() for text in axes.texts}
    order = [np.linalg.norm(corners - places[d], axis=1).argmin() for d in diagnosis.DISEASES]
    to_plane = np.vstack([corners[order].T, np.ones(3)])
    drawn = [line.get_xydata() for line in axes.lines if line.get_zorder() > 0]
    return [np.linalg.solve(to_plane, np.vstack([xy.T, np.ones(len(xy))])).T for xy in drawn]


@pytest.mark.parametrize("kind", ["overlay", "ridge"])
def test_a_path_that_narrows_a_hundredfold_keeps_its_curves(tosses, kind):
    assert BETAS[0].std() > 100 * BETAS[-1].std()
    whole, close_up = tb.plot_narrowing(tosses, kind=kind, scale="peak").get_viz("figure").axes

    for line, truth in zip(whole.lines, BETAS, strict=True):
        x, y = line.get_data()
        y = y - np.floor(y.min())
        assert_allclose(y / y.max(), truth.pdf(x) / truth.pdf(0.7), atol=3e-3)
    assert 6 < np.ptp(close_up.get_xlim()) / BETAS[-1].std() < 16


def test_a_mixture_shows_its_spike_on_its_slab():
    path = tb.mixture_path(0.3, guidance.model(scale=100))
    x, y = tb.plot_narrowing(path, scale="peak").get_target("x", {}).lines[0].get_data()
    truth = 0.7 * stats.norm.pdf(x) + 0.3 * stats.norm(200 / 101, 101**-0.5).pdf(x)
    assert_allclose(y, truth / truth.max(), atol=0.01)


def test_a_pole_on_a_path_leaves_the_bulk_visible():
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("p", 0.5, 0.5), observed=1)
        (line,) = tb.plot_narrowing(tb.power_path(0), scale="peak").get_target("p", {}).lines
    x, y = (values[10:-10] for values in line.get_data())
    assert y.min() > 0.05
    assert_allclose(y / y.min(), 0.5 / np.sqrt(x * (1 - x)), rtol=0.01)


def test_a_grid_too_coarse_for_its_density_is_reported():
    path = tb.power_path(1, guidance.model()).isel(x_point=slice(None, None, 60))
    with pytest.warns(UserWarning, match="grid misses .* of the mass of 'x'"):
        tb.plot_narrowing(path)


def test_a_count_on_a_path_is_a_staircase():
    with pm.Model():
        pm.Binomial("seen", pm.Poisson("n", 400), 0.5, observed=200)
        axes = tb.plot_narrowing(tb.power_path(1), scale="peak").get_target("n", {})
    heights, edges, _ = axes.patches[0].get_data()
    unseen = stats.poisson(200).pmf(edges[:-1] + 0.5 - 200)
    assert_allclose(heights, unseen / unseen.max(), rtol=1e-8)


def test_coords_choose_the_steps_of_a_path(paths):
    chosen = {"power": [0, 0.5]}
    plot = tb.plot_narrowing(paths["geometric"], coords=chosen, kind="ridge", between=(2, 2))
    axes = plot.get_target("disease", {})

    assert [label.get_text() for label in axes.get_xticklabels()] == diagnosis.DISEASES
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0", "0.5"]
    assert axes.get_ylabel() == "power"
    assert [each.get_text() for each in axes.child_axes[0].get_yticklabels()] == ["30%", "13.5%"]


def test_a_long_path_draws_every_step_and_names_some(paths):
    plot = tb.plot_narrowing(paths["mixture"])
    bars = plot.get_target("disease", {}).containers
    assert_allclose([each.datavalues for each in bars], MIXTURE)
    assert legend(plot) == [f"{t:g}" for t in T[::2]]


def test_steps_of_paths_mix_with_posteriors(paths, patient):
    steps = {"half": paths["mixture"].sel(share=0.5), "all": tb.solve(patient)}
    bars = tb.plot_narrowing(steps).get_target("disease", {}).containers
    assert_allclose([each.datavalues for each in bars], MIXTURE[[10, 20]])


@pytest.mark.parametrize(("kind", "reference"), [("entropy", None), ("kl_divergence", PRIOR)])
def test_entropy_and_divergence_along_two_paths(paths, kind, reference):
    plot = tb.plot_entropy(paths, kind=kind)
    axes = plot.get_target("disease", {})

    assert legend(plot) == ["geometric", "mixture"]
    assert (axes.get_xlabel(), axes.get_xscale()) == ("power or share", "linear")
    for line, chances in zip(axes.lines, [GEOMETRIC, MIXTURE], strict=True):
        assert_allclose(line.get_xdata(), T)
        assert_allclose(line.get_ydata(), stats.entropy(chances, reference, axis=1), atol=1e-12)


def test_steps_that_grow_by_factors_are_spread_out(tosses):
    axes = tb.plot_entropy(tosses).get_target("bias", {})
    assert_allclose(axes.lines[0].get_ydata(), [truth.entropy() for truth in BETAS], rtol=1e-7)
    axes.figure.draw_without_rendering()
    places = (axes.transScale + axes.transLimits).transform(axes.lines[0].get_xydata())[:, 0]
    assert np.diff([0, *places, 1]).min() > 0.02


@pytest.mark.parametrize("example", [guidance, diagnosis])
def test_the_entropy_of_draws_is_marked_as_an_estimate(example):
    post, ((name, truth),) = tb.solve(example.model()), example.closed_form().items()
    plot = tb.plot_entropy({"exact": post, "draws": post.sample(10_000, random_seed=1)})
    line, estimates = plot.get_target(name, {}).lines

    assert_allclose(line.get_ydata()[0], truth.entropy())
    # The log density has an sd under 1, so 40,000 draws leave a standard error under 0.005.
    assert_allclose(estimates.get_xydata(), [[1, truth.entropy()]], atol=0.02)
    assert legend(plot) == ["estimated\nfrom draws"]


def test_a_divergence_that_does_not_exist_is_said_to_be_missing():
    with pm.Model():
        pm.Normal("y", pm.Flat("x"), observed=0)
        axes = tb.plot_entropy(tb.power_path([1, 2]), kind="kl_divergence").get_target("x", {})
    assert [text.get_text() for text in axes.texts] == ["not available"]


def test_each_element_of_a_path_has_its_own_panel():
    with pm.Model(coords={"site": ["z", "y", "x"]}):
        level = pm.Normal("level", [0, 10, 20], [1, 2, 3], dims="site")
        pm.Normal("y", level, observed=[0, 10, 20], dims="site")
        path = tb.power_path([0, 1])
    entropy, narrowing = (
        plot(path, coords={"site": ["y", "x"]}).get_target("level", {"site": "y"})
        for plot in (tb.plot_entropy, tb.plot_narrowing)
    )
    truths = [stats.norm(10, 2), stats.norm(10, 1.25**-0.5)]
    assert_allclose(entropy.lines[0].get_ydata(), [truth.entropy() for truth in truths])
    for line, truth in zip(narrowing.lines, truths, strict=True):
        assert_allclose(line.get_ydata(), truth.pdf(line.get_xdata()), atol=3e-3 * truth.pdf(10))


def test_the_simplex_places_paths_posteriors_and_draws(paths, patient):
    draws = az.from_dict({"posterior": {"disease": np.array([[0, 0, 0, 2]])}})
    plot = tb.plot_simplex({**paths, "posterior": tb.solve(patient), "draws": draws})

    assert legend(plot) == ["geometric", "mixture", "posterior", "draws"]
    expected = [GEOMETRIC, MIXTURE, GEOMETRIC[-1:], [[0.75, 0, 0.25]]]
    for drawn, chances in zip(on_simplex(plot.get_target("disease", {})), expected, strict=True):
        assert_allclose(drawn, chances, atol=1e-12)


def test_the_simplex_takes_the_variables_with_three_states():
    with pm.Model():
        pm.Normal("y", pm.Categorical("k", PRIOR) + pm.Normal("x"), observed=1)
        pm.Categorical("almost", [0.5, 0.3, 0.2 - 1e-5, 1e-5])
        plot = tb.plot_simplex(tb.power_path([0, 1]), labels={"k": diagnosis.DISEASES})

    assert list(plot.data) == ["k"]
    joint = PRIOR * stats.norm([0, 1, 2], np.sqrt(2)).pdf(1)
    assert_allclose(on_simplex(plot.get_target("k", {})), [[PRIOR, joint / joint.sum()]])


@pytest.mark.parametrize("plot", [tb.plot_entropy, tb.plot_simplex])
def test_names_stay_text_and_the_style_is_followed(plot):
    name = r"_$\nonsense$"
    with pm.Model(coords={"kind": [name, "b", "c"]}):
        k = pm.Categorical(name, pm.Data("prior", PRIOR, dims="kind"))
        pm.Normal("y", k, observed=1)
        path = tb.power_path([0, 1])
    with plt.style.context("arviz-variat"):
        before = plt.rcParams.copy()
        figure = plot({name: path}).get_viz("figure")
        figure.draw_without_rendering()
        assert plt.rcParams == before

    first_color = before["axes.prop_cycle"].by_key()["color"][0]
    assert same_color(figure.axes[0].lines[-1].get_color(), first_color)
    assert sum("nonsense" in text.get_text() for text in figure.findobj(plt.Text)) >= 2


def test_bad_input_is_named(paths, tosses, patient):
    post, path = tb.solve(patient), paths["geometric"]
    for plot, given, arguments, error, message in [
        (tb.plot_narrowing, paths, {}, ValueError, r"whole path.*sel\(power="),
        (
            tb.plot_narrowing,
            tosses,
            {"between": (0, 1)},
            ValueError,
            "too rough for the probability",
        ),
        (tb.plot_narrowing, patient, {}, TypeError, "not a Model"),
        (tb.plot_narrowing, path, {"coords": {"power": [7]}}, ValueError, r"\[7\], but power has"),
        (tb.plot_narrowing, path, {"coords": {"power": []}}, ValueError, "empty"),
        (tb.plot_entropy, path, {"kind": "bits"}, ValueError, "'entropy' or 'kl_divergence'"),
        (tb.plot_entropy, {"a": post}, {"kind": "kl_divergence"}, ValueError, "needs a path"),
        (tb.plot_entropy, {"a": path, "b": tosses}, {}, KeyError, "no variable 'disease'"),
        (tb.plot_entropy, {}, {}, ValueError, "empty"),
        (tb.plot_simplex, {}, {}, ValueError, "empty"),
        (tb.plot_simplex, tosses, {}, ValueError, "three states"),
        (tb.plot_simplex, {"a": tb.solve(search_grid.model())}, {}, ValueError, "three states"),
    ]:
        with pytest.raises(error, match=message):
            plot(given, **arguments)
        assert not plt.get_fignums()


def test_one_step_of_a_path_is_labelled_by_its_value(tosses):
    axes = tb.plot_narrowing(tosses.sel(rows=10), kind="ridge").get_viz("figure").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["rows 10"]
