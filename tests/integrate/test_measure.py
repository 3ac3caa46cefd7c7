import numpy as np
import pytest
from scipy import stats

from tableball.errors import NotConverged
from tableball.integrate.measure import Measure
from tableball.integrate.target import Axis

CHANCES, MEANS = np.array([0.2, 0.5, 0.3]), np.array([-1.0, 0.0, 2.0])


def mixture(dimensions):
    def log_density(u, state):
        return np.log(CHANCES[state]) + stats.norm.logpdf(u, MEANS[state]).sum(axis=0)

    return Measure(log_density, [Axis("x")] * dimensions, states=3)


@pytest.mark.parametrize("dimensions", [0, 1, 2])
def test_the_nodes_share_their_weight_among_the_states(dimensions):
    measure = mixture(dimensions)
    nodes = measure.nodes(1)
    assert measure.log_mass == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(np.bincount(nodes.state, nodes.weights), CHANCES, atol=1e-6)
    for u in nodes.u:
        totals = np.bincount(nodes.state, nodes.weights * u)
        np.testing.assert_allclose(totals, CHANCES * MEANS, atol=1e-6)


@pytest.mark.parametrize(("dimensions", "count"), [(1, 100), (1, 5000), (2, 5000)])
def test_each_draw_goes_with_its_state(dimensions, count):
    u, state = mixture(dimensions).draw(count, np.random.default_rng(0))
    assert stats.chisquare(np.bincount(state), CHANCES * count).pvalue > 1e-4
    assert stats.kstest((u - MEANS[state]).ravel(), stats.norm.cdf).pvalue > 1e-4


def test_a_figure_that_does_not_settle_is_refused_before_the_costly_levels():
    sizes = []

    def chance_above(nodes):
        sizes.append(len(nodes.state))
        return nodes.weights @ (nodes.u[0] > 0.3)

    measure = Measure(lambda u, state: -(u**2).sum(axis=0) / 2, [Axis("x")] * 3)
    with pytest.raises(NotConverged, match="too rough"):
        measure.refine(chance_above, lambda old, new: abs(new - old))
    assert max(sizes) < 100_000
