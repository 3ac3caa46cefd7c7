"""A group's frame, its rule, the table of its cdf and its draws, on densities that are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_less
from scipy import special, stats

from tableball import supports
from tableball.plates.drawing import drawn_from, judged_for_draws
from tableball.plates.frames import SETTLED_CURVATURE, Frames, fitted
from tableball.plates.grid import Grid, Rule
from tableball.plates.tabulated import Tabulated, cubic, interpolation_error, normal_scores


def unit_frames(groups, points, dimensions):
    basis = np.tile(np.eye(dimensions), (groups, points, 1, 1))
    return Frames(np.zeros((groups, points, dimensions)), basis)


def grid_of(log_density, groups, rule):
    """Return the grids at one outer point. The density takes u by group, axis, point and node."""
    frames = fitted(lambda _, u: log_density(u), unit_frames(groups, 1, rule.dimensions))
    scores, log_volumes = rule.scores(rule.ticks[rule.indices])
    u = frames.at(scores)
    return Grid(rule, frames, {}, u, log_density(u) + log_volumes + frames.log_volume[..., None])


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_frames_find_normals_of_any_place_width_and_tilt(dimensions):
    rng, batch = np.random.default_rng(dimensions), (6, 5)
    means = rng.normal(0, 50, (*batch, dimensions))
    roots = np.eye(dimensions) + np.tril(rng.normal(size=(*batch, dimensions, dimensions)), -1)
    roots = roots * 10 ** rng.uniform(-3, 3, (*batch, 1, 1))

    def log_density(points, u):
        gaps = u.swapaxes(1, 2) - means[:, points, :, None]
        return -(np.linalg.solve(roots[:, points], gaps) ** 2).sum(axis=2) / 2

    frames = fitted(log_density, unit_frames(*batch, dimensions))
    assert_allclose(np.linalg.solve(roots, (frames.centre - means)[..., None]), 0, atol=1e-3)
    curvatures = np.linalg.svdvals(np.linalg.solve(roots, frames.basis)) ** 2
    assert_array_less(np.abs(np.log(curvatures)), np.log(SETTLED_CURVATURE))


@pytest.mark.parametrize("shapes", [[0.5, 3], [1e3, 1e6]], ids=str)
def test_frames_cover_the_bulk_of_skewed_densities(shapes):
    shapes, places = np.c_[shapes], np.array([-20.0, 0, 20])

    def log_density(points, u):
        return stats.loggamma.logpdf(u[:, 0], shapes[..., None], places[points, None])

    with np.errstate(all="ignore"):
        frames = fitted(log_density, unit_frames(2, 3, 1))
    truth = stats.loggamma(shapes, places)
    assert_array_less(np.abs(frames.centre[..., 0] - truth.mean()), truth.std())
    assert_array_less(np.abs(frames.log_volume - np.log(truth.std())), np.log(3))


def test_a_frame_that_floats_cannot_resolve_is_lost():
    frames = Frames(np.array([[[1e9], [1.0]]]), np.full((1, 2, 1, 1), 1e-9))
    assert frames.are_lost.tolist() == [[True, False]]


@pytest.mark.parametrize("step", [1, 0.5, 0.25])
@pytest.mark.parametrize("reach", [4, 8, 16])
@pytest.mark.parametrize("truth", [stats.loggamma(1), stats.t(3, 1), stats.skewnorm(4, -2, 0.1)])
def test_a_rule_does_not_understate_its_error(truth, reach, step):
    with np.errstate(all="ignore"):
        grid = grid_of(lambda u: truth.logpdf(u[:, 0]), 1, Rule(1, step, reach, 2.0))
        roughness, truncation, _ = grid.errors
    assert abs(grid.log_mass) < abs(roughness) + truncation + 1e-14


def test_the_cubic_is_the_polynomial_through_four_points():
    xs, ys, x = np.array([-1, 0.2, 0.5, 3]), np.array([2.0, -1, 4, 0]), np.linspace(-2, 4, 7)
    truth = np.polynomial.Polynomial.fit(xs, ys, 3)
    assert_allclose(cubic(xs, ys, x), [truth(x), truth.deriv()(x)], atol=1e-10)


@pytest.mark.parametrize(("nodes", "tolerance"), [(61, 1e-3), (241, 1e-5)])
def test_a_table_of_two_gammas(nodes, tolerance):
    truth, ends = stats.gamma([3, 40]), np.array([0, nodes, 2 * nodes])
    free = np.linspace(*np.log([truth.ppf(1e-12), truth.isf(1e-12)]), nodes)
    log_terms = (truth.logpdf(np.exp(free)) + free).T
    scores, support = normal_scores(log_terms), supports.between(0, np.inf)
    table = Tabulated(free.T.ravel(), scores.ravel(), support, (0, np.inf))
    q = np.linspace(0.001, 0.999, 200)[:, None]
    x, members = truth.ppf(q), (ends[:-1], ends[1:])
    stated = interpolation_error(free.T, log_terms, scores, has_kinks=False)
    assert (np.abs(table.cdf(x, *members) - q) < np.minimum(stated, tolerance)).all()
    assert_allclose(truth.cdf(table.ppf(q, *members)) - q, 0, atol=tolerance)
    assert_allclose(table.pdf(x, *members), truth.pdf(x), 30 * tolerance)
    assert_allclose(table.sf(truth.isf(1e-7), *members), 1e-7, 100 * tolerance)
    with np.errstate(all="ignore"):
        assert table.cdf(np.array([-1, np.inf]), *members).tolist() == [0, 1]


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_draws_from_grids_have_the_joint_distribution(dimensions):
    """Each axis is a skewed step from the one before, and the two groups differ in their skew."""
    shapes, count = np.array([3.0, 20.0]), 4000

    def log_density(u):
        steps = np.diff(u, axis=1, prepend=0)
        return stats.loggamma.logpdf(steps, shapes[:, None, None, None]).sum(axis=1)

    with np.errstate(all="ignore"):
        grid = grid_of(log_density, 2, Rule(dimensions, 0.5, 8, 5.0))
        judged, _ = judged_for_draws(False, grid)
        groups = np.arange(count) % 2
        draws = drawn_from(grid.rule, judged, groups, np.random.default_rng(0))
    steps = np.diff(draws, axis=0, prepend=0)
    scores = special.ndtri(stats.loggamma.cdf(steps, shapes[groups]))
    assert (stats.kstest(scores, stats.norm.cdf, axis=1).pvalue > 0.001).all()
    assert_allclose(scores @ scores.T / count, np.eye(dimensions), atol=4 * np.sqrt(2 / count))
