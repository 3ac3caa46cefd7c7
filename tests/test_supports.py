import numpy as np
import pytest

from tableball import supports

U = np.random.default_rng(0).normal(0, 2, (3, 50))
STEP = 1e-6


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (2, np.inf), (-np.inf, -1), (-3, 4)])
def test_an_interval_is_mapped_onto_and_back_with_the_right_jacobian(bounds):
    support = supports.between(*bounds)
    mapped = support.from_free(U)
    assert ((mapped.value > bounds[0]) & (mapped.value < bounds[1])).all()
    np.testing.assert_allclose(support.to_free(mapped.value), U, atol=1e-10)
    slope = (support.from_free(U + STEP).value - support.from_free(U - STEP).value) / (2 * STEP)
    np.testing.assert_allclose(mapped.log_jacobian, np.log(np.abs(slope)), atol=1e-6)


def test_a_simplex_is_mapped_onto_and_back_with_the_right_jacobian():
    simplex = supports.Simplex()
    mapped = simplex.from_free(U)
    np.testing.assert_allclose(mapped.value.sum(axis=0), 1)
    np.testing.assert_allclose(simplex.to_free(mapped.value), U, atol=1e-10)
    slopes = [
        simplex.from_free(U + step).value[:-1] - simplex.from_free(U - step).value[:-1]
        for step in STEP * np.eye(3)[..., None]
    ]
    _, log_determinant = np.linalg.slogdet(np.transpose(slopes) / (2 * STEP))
    np.testing.assert_allclose(mapped.log_jacobian.sum(axis=0), log_determinant, atol=1e-5)


def test_the_distance_from_a_bound_outlasts_rounding():
    mapped = supports.between(0, 1).from_free(np.array([-2000.0, 2000.0]))
    assert mapped.value.tolist() == [0, 1]
    assert mapped.log_above_low[0] == mapped.log_below_high[1] == -2000
