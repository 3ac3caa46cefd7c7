import numpy as np
import pytest

from tableball.errors import NotConverged
from tableball.integrate.measure import Measure
from tableball.integrate.plane import PlaneIntegral
from tableball.integrate.target import Axis


def normal(x, mean=0.0, sd=1.0):
    return -(((x - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))


def over_the_plane(log_density):
    measure = Measure(lambda u, state: log_density(*u), [Axis("x"), Axis("y")])
    return PlaneIntegral(measure.target, measure.survey)


def test_a_streak_that_only_one_order_of_integration_sees_is_refused():
    def log_density(x, y):
        streak = normal(x, 1.3, 0.05) + normal(y, x / 5, 0.003)
        return np.logaddexp(np.log(0.99) + normal(x) + normal(y), np.log(0.01) + streak)

    with pytest.raises(NotConverged, match="the error stays at 1e-02"):
        over_the_plane(log_density)


def test_slices_far_too_light_to_matter_are_not_chased():
    points = []

    def funnel(x, y):
        points.append(len(x))
        return normal(x) + normal(y, 1, np.exp(x))

    assert over_the_plane(funnel).log_mass == pytest.approx(0, abs=1e-6)
    assert sum(points) < 2_000_000
