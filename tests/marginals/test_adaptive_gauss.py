import numpy as np
import pytest

from tableball.errors import NotConverged
from tableball.marginals.adaptive_gauss import integrals


def test_each_integral_follows_its_own_singularity_at_a_cost_in_step_with_their_number():
    poles, points = np.random.default_rng(0).uniform(0.05, 0.95, 300), []

    def integrand(which, x):
        points.append(len(x))
        return np.log(np.abs(x - poles[which]))

    exact = poles * np.log(poles) + (1 - poles) * np.log(1 - poles) - 1
    np.testing.assert_allclose(integrals(integrand, 300, 0, 1, 1e-6), exact, rtol=0, atol=1e-5)
    assert sum(points) < 300 * 1000


def test_an_integral_that_diverges_is_refused():
    with pytest.raises(NotConverged):
        integrals(lambda _, x: 1 / np.abs(x - 1 / 3), 1, 0, 1, 1e-6)
