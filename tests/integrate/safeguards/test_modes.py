"""The search for modes, against a dense grid search and against modes that are put in by hand."""

import numpy as np
import pymc as pm
import pytest
from scipy import ndimage, special

import tableball as tb
from tableball.integrate.features import FeatureKind, Features
from tableball.integrate.safeguards.modes import find_modes
from tableball.integrate.safeguards.newton import climb
from tableball.integrate.target import Axis, Target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # extreme points are visited

PLANE = [Axis("x"), Axis("y")]


def grid_search(log_density, reach, count=801):
    """Return the local maxima on a square grid that are within 15 nats of the highest."""
    line = np.linspace(-reach, reach, count)
    points = np.reshape(np.meshgrid(line, line), (2, -1))
    heights = log_density(points).reshape(count, count)
    maxima = (heights == ndimage.maximum_filter(heights, size=3)) & (heights > heights.max() - 15)
    return points.T[maxima.ravel()]


def assert_found(search, places, within):
    distances = np.abs(search.important.place[:, None] - places).max(axis=-1)
    np.testing.assert_array_less(distances.min(axis=0), within)


def spikes(places, width=0.01):
    """Return narrow normal modes on a wide one, which draws every start that is not in them."""

    def log_density(u):
        squares = ((u - np.array(places, float)[..., None]) ** 2).sum(axis=1)
        return special.logsumexp([*(10 - squares / (2 * width**2)), -(u**2).sum(0) / 2e4], axis=0)

    return log_density


SURFACES = {
    "Himmelblau": lambda u: -((u[0] ** 2 + u[1] - 11) ** 2) - (u[0] + u[1] ** 2 - 7) ** 2,
    "two circles": lambda u: (
        -20 * ((np.hypot(u[0] - 1, u[1]) - 3) ** 2 + (np.hypot(u[0] + 2, u[1] - 1) - 2) ** 2)
    ),
    "two cubics": lambda u: -(((u + 3) * (u - 0.5) * (u - 2)) ** 2).sum(axis=0),
    "egg box": lambda u: 3 * np.cos(2 * u + 1).sum(axis=0) - (u**2).sum(axis=0) / 2,
}


@pytest.mark.parametrize("log_density", SURFACES.values(), ids=SURFACES)
def test_it_finds_what_a_grid_search_finds(log_density):
    search, maxima = find_modes(Target(log_density, PLANE)), grid_search(log_density, 8)
    assert len(maxima) > 1
    assert_found(search, maxima, within=0.1)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_climbs_from_afar_merge_at_the_mean_and_covariance_of_a_normal(scale):
    mean, root = scale * np.array([30.0, -7]), scale * np.array([[1, 0], [5, 0.1]])

    def log_density(u):
        return -(np.linalg.solve(root, u - mean[:, None]) ** 2).sum(axis=0) / 2

    mode = climb(Target(log_density, PLANE), np.array([[0.0, 0], [1, -1], [-2, 3]]))
    assert (mode.converged.tolist(), mode.visits.tolist()) == ([True], [3])
    assert log_density(mode.place.T) > -1e-3
    np.testing.assert_allclose(mode.basis[0] @ mode.basis[0].T, root @ root.T, rtol=1e-3)


OTHER_MODES = {"reflected": [-31.0, 17], "swapped": [17.0, 31], "nearby": [31.07, 16.96]}


@pytest.mark.parametrize("other", OTHER_MODES.values(), ids=OTHER_MODES)
def test_one_narrow_mode_leads_to_another(other):
    places = np.array([[31.0, 17], other])
    assert_found(find_modes(Target(spikes(places), PLANE, seeds=places[:1].T)), places, 0.01)


def test_some_starts_lie_far_from_the_origin_and_from_the_first_mode():
    angles = np.arange(7)
    places = np.vstack([[0, 0], 90 * np.column_stack([np.cos(angles + 0.3), np.sin(angles + 0.3)])])

    def log_density(u):
        return special.logsumexp(-((u - places[..., None]) ** 2).sum(axis=1) / 2e-10, axis=0)

    assert np.abs(find_modes(Target(log_density, PLANE)).important.place).max() > 60


def test_a_mode_many_orders_of_magnitude_away_on_a_log_scale():
    def log_density(u):
        wide = -np.log1p(u[0] ** 2) * 5
        return np.logaddexp(wide, -((u[0] - 64) ** 2) / 2) - u[1] ** 2 / 2

    search = find_modes(Target(log_density, [Axis("scale", (False, True)), Axis("y")]))
    assert_found(search, [[0, 0], [64, 0]], 0.1)


def test_rounds_go_on_while_they_find_more():
    roots = np.array([-3, 0.5, 2])

    def log_density(u):
        return -((u - roots[:, None, None]).prod(axis=0) ** 2).sum(axis=0)

    search = find_modes(Target(log_density, [*PLANE, Axis("z")]))
    assert search.exhaustive
    assert_found(search, np.reshape(np.meshgrid(roots, roots, roots), (3, -1)).T, 0.1)


def test_a_search_whose_every_start_finds_another_mode_is_not_exhaustive():
    rng = np.random.default_rng(0)
    frequencies, phases = rng.normal(0, 30, (8, 2)), rng.uniform(0, 2 * np.pi, (8, 1))

    def log_density(u):
        return 300 * np.cos(frequencies @ u + phases).sum(axis=0) - (u**2).sum(axis=0) / 200

    assert not find_modes(Target(log_density, PLANE)).exhaustive


def test_the_scan_is_repeated_when_the_best_mode_moves():
    places = np.array([[31.0, 17], [-4.4, 17]])

    def residuals(u):
        return {FeatureKind.RESIDUAL: (u - places[:, :1]) / 0.01}

    features = Features(residuals, {FeatureKind.RESIDUAL: 2}, cost=10, log_priors=[None])
    target = Target(spikes(places), PLANE, features=features, seeds=places[:1].T)
    assert_found(find_modes(target), places, 0.01)


def test_a_very_wide_mode_under_flat_priors_is_not_taken_for_a_flat_ridge():
    with pm.Model() as model:
        place = pm.Flat("place", shape=2)
        pm.Logistic("y", place, 1e9, observed=[3e9, -1e9])
        pm.Potential("joined", -(((place[0] + place[1] - 2e9) / 1e9) ** 2))
    np.testing.assert_allclose(tb.solve(model)["place"].mean(), [3e9, -1e9], rtol=1e-6)
