import numpy as np
import pytest
from scipy import stats

from tableball.integrate.contract import Survey
from tableball.integrate.lattice.integral import LatticeIntegral
from tableball.integrate.lattice.rejection import draw_by_rejection, envelope_of
from tableball.integrate.safeguards.modes import find_modes
from tableball.integrate.target import Axis, Target


def funnel(u):
    return stats.norm.logpdf(u[0]) + stats.norm.logpdf(u[1], 0, np.exp(u[0] / 2))


def banana(u):
    return stats.gumbel_r.logpdf(u[0]) + stats.norm.logpdf(u[1] - np.tanh(u[0]))


SHARES = {
    funnel: lambda u: stats.norm.cdf([u[0], u[1] / np.exp(u[0] / 2)]),
    banana: lambda u: [stats.gumbel_r.cdf(u[0]), stats.norm.cdf(u[1] - np.tanh(u[0]))],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the search for modes visits extreme points
@pytest.mark.parametrize("density", SHARES)
def test_a_million_draws_match_on_a_grid_finer_than_the_lattice(density):
    target = Target(density, [Axis("x"), Axis("y")])
    integral = LatticeIntegral(target, Survey(len(target.axes), find_modes(target)))
    draws = integral.draw(1_000_000, np.random.default_rng(0))
    counts = np.histogram2d(*SHARES[density](draws), bins=50, range=[(0, 1)] * 2)[0]
    for cells in (counts.ravel(), counts.sum(axis=0), counts.sum(axis=1)):
        assert stats.chisquare(cells).pvalue > 1e-4


@pytest.mark.parametrize("ripple", [-0.5, 0.5])
def test_a_density_that_leaves_its_bounds_between_the_nodes_is_still_drawn_from(ripple):
    nodes = np.arange(-40, 41)

    def log_density(x):
        return -((x / 5) ** 2) / 2 + ripple * np.sin(np.pi * x) ** 2

    beside = np.stack([np.r_[1 : len(nodes), -1], np.arange(len(nodes)) - 1])[:, None]
    _, [offsets] = draw_by_rejection(
        envelope_of(log_density(nodes), beside, floor=-31),
        lambda cell, offset: log_density(nodes[cell] + offset[0]),
        20_000,
        np.random.default_rng(0),
    )
    shape = stats.vonmises(abs(ripple) / 2)
    angles = 2 * np.pi * (offsets if ripple < 0 else offsets % 1 - 0.5)
    assert stats.kstest(angles, shape.cdf).pvalue > 1e-4


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_huge_constant_in_the_log_density_does_not_upset_the_draws():
    target = Target(lambda u: 3e9 + banana(u), [Axis("x"), Axis("y")])
    integral = LatticeIntegral(target, Survey(len(target.axes), find_modes(target)))
    for shares in SHARES[banana](integral.draw(5_000, np.random.default_rng(0))):
        assert stats.kstest(shares, "uniform").pvalue > 1e-4
