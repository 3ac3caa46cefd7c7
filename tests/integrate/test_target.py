import numpy as np
import pytest

from tableball import limits
from tableball.errors import NotConverged
from tableball.integrate.target import (
    Axis,
    Target,
    is_possible,
    penalised,
    unknown_as_zero,
    without_penalties,
)


def test_each_piece_of_work_has_the_whole_budget(monkeypatch):
    monkeypatch.setattr(limits, "MAX_POINTS", 100)
    target, points = Target(lambda u: -u[0], [Axis("x")]), np.zeros((1, 60))
    work = target.afresh()
    for each in (work, target, target, target.afresh(), work.afresh()):
        each(points)
    with pytest.raises(NotConverged, match="over 120 points, and the budget is 100"):
        work(points)
    with pytest.raises(NotConverged):
        target(np.zeros((1, 101)))


def test_overflows_and_points_past_the_limits_are_unknown():
    target = Target(lambda u: np.where(u[0] == 1, np.inf, 0), [Axis("scale", (False, True))])
    logs = target(np.array([[-1e6, -1e4, 1, 200, 300]]))
    np.testing.assert_array_equal(logs, [np.nan, 0, np.nan, 0, np.nan])


def test_the_kinds_of_value():
    mild, severe = penalised(np.array([0.0, 1e-9]))
    assert severe < mild
    logs = np.array([-1e100, mild, -np.inf, np.nan])
    np.testing.assert_array_equal(is_possible(logs), [True, False, False, False])
    np.testing.assert_array_equal(without_penalties(logs), [-1e100, -np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(unknown_as_zero(logs), [-1e100, mild, -np.inf, -np.inf])
