"""The cells of a scan, against the features at many points inside each."""

import numpy as np
import pytest

from tableball.errors import BudgetExceeded
from tableball.integrate.features import FeatureKind, Features
from tableball.integrate.safeguards.candidates import panel_edges
from tableball.integrate.safeguards.scan import line_scans, whole_scan
from tableball.integrate.target import Axis, Target

PLACES = np.array([[-700.0], [0.3], [0.31], [52.0]])


def standard_normal(u):
    return -(u**2) / 2


def features(dimensions=1, folded=False, **functions):
    def values(u):
        return {FeatureKind[name.upper()]: np.atleast_2d(f(u)) for name, f in functions.items()}

    rows = {kind: len(x) for kind, x in values(np.ones((dimensions, 1))).items()}
    return Features(values, rows, 10, [standard_normal] * dimensions, folded)


def scan_of(features):
    return whole_scan(features, [Axis(name) for name in "xy"[: len(features.log_priors)]])


def inside(cells, count=30):
    """Return evenly spaced points across each cell of a line, by point and cell."""
    return np.linspace(cells.low[0], cells.high[0], count)


def test_the_cells_cover_the_line_once_and_no_phase_moves_a_radian_in_any():
    def phase(u):
        return 40 * u + 3 * u**3

    scan = scan_of(features(phase=phase))
    np.testing.assert_array_equal(np.sort(scan.cells.low[0])[1:], np.sort(scan.cells.high[0])[:-1])
    points = inside(scan.cells)
    likely = standard_normal(points).max(axis=0) > -24
    assert scan.complete
    assert np.ptp(phase(points), axis=0)[likely].max() <= 1


@pytest.mark.parametrize("width", [1e-7, 1e-3, 1])
def test_a_residual_is_resolved_where_it_is_small_even_beyond_the_prior(width):
    cells = scan_of(features(residual=lambda u: (u - PLACES) / width)).cells
    for place in PLACES[:, 0]:
        near = (cells.low[0] < place + width) & (cells.high[0] > place - width)
        assert (cells.high - cells.low)[0, near].max() <= width
    assert cells.low.size < 2000


def test_each_threshold_gets_a_cell_of_its_own():
    cells = scan_of(features(threshold=lambda u: u - PLACES)).cells
    assert ((cells.low < PLACES) & (cells.high > PLACES)).sum(axis=0).max() == 1


def test_only_the_axes_that_move_a_feature_are_scanned():
    assert scan_of(features(2, phase=lambda u: 5 * u[1])).axes == [1]


def test_a_pulse_that_repeats_is_resolved_in_two_dimensions():
    def phase(u):
        return (u[0] + u[1]) / 3

    pulse = features(2, folded=True, phase=phase, residual=lambda u: np.sin(phase(u)) / 0.02)
    cells, complete = scan_of(pulse)
    on_pulse = (phase(cells.low) < 0) & (phase(cells.high) > 0) & (np.abs(cells.low[0]) < 4)
    assert complete
    assert (cells.high - cells.low)[:, on_pulse].max() / 3 < 0.021


def test_outliers_are_left_to_the_line_scans():
    outliers = features(2, outlier=lambda u: (u[0] + u[1] - 52) / 0.01)
    assert scan_of(outliers) is None
    cells = line_scans(outliers, [Axis("x"), Axis("y")], np.array([[2.0], [10]]), np.ones(2))
    centres = (cells.low + cells.high).T / 2
    for crossing in ([42, 10], [2, 50]):
        assert np.abs(centres - crossing).max(axis=1).min() < 0.01


def test_too_fast_a_phase_is_refused():
    with pytest.raises(BudgetExceeded, match="along x, a narrow peak could lie"):
        scan_of(features(phase=lambda u: 1e7 * u))


def test_modes_far_narrower_than_a_cell_get_panels_beside_a_wide_one():
    def log_density(u):
        return standard_normal(np.sin(u[0] ** 3) / 1e-3) + standard_normal(u[0])

    target = Target(log_density, [Axis("x")], features=features(phase=lambda u: u**3))
    modes = np.cbrt(np.pi * np.arange(1, 20))
    radians_to_edge = np.abs(panel_edges(target)[:, None] ** 3 - modes**3).min(axis=0)
    assert radians_to_edge.max() < 1
