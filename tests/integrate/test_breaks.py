"""A continuous knot or change point, against a product rule between each two rows of data."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball import effort
from tableball.integrate.panels.slices import on_slices, on_smooth_slices
from tableball.integrate.target import Axis, Target

BENDS = {
    "knot": lambda x, knot, module: module.maximum(x - knot, 0),
    "jump": lambda x, knot, module: 2.0 * (x > knot),
    "falling position": lambda x, knot, module: 2.0 * (10 - x < 10 - knot),
}


def brute_force(bend, x, y):
    """Return knots, noises, and at each pair the log mass and the mean of the bend's size."""
    edges, (nodes, weights) = np.unique([0, *x, 10]), special.roots_legendre(10)
    half = np.diff(edges)[:, None] / 2
    knots, widths = (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()
    noises = np.exp(np.arange(-2, 2, 0.04))
    design = np.stack(np.broadcast_arrays(1.0, x, bend(x, knots[:, None], np)), axis=-1)
    precisions = (design.mT @ design)[:, None] / noises[:, None, None] ** 2 + np.eye(3)
    pulls = (y @ design)[:, None] / noises[:, None] ** 2
    means = np.linalg.solve(precisions, pulls[..., None])[..., 0]
    logs = ((pulls * means).sum(axis=-1) - y @ y / noises**2 - np.linalg.slogdet(precisions)[1]) / 2
    logs += stats.halfnorm.logpdf(noises) - len(y) * np.log(np.sqrt(2 * np.pi) * noises)
    logs += np.log(widths[:, None] / 10 * 0.04 * noises)
    return knots[:, None], noises, logs, means[..., 2]


@pytest.mark.parametrize(("name", "rows"), [("knot", 24), ("jump", 80), ("falling position", 50)])
def test_a_position_and_a_noise(name, rows):
    rng, bend = np.random.default_rng(0), BENDS[name]
    x = rng.uniform(0, 10, rows).round(1)  # with ties
    y = 0.6 * bend(x, 6, np) + rng.normal(size=rows)
    with pm.Model(), effort.limited_to(2e9):
        line = pm.Normal("a") + pm.Normal("b") * x
        mean = line + pm.Normal("c") * bend(x, pm.Uniform("knot", 0, 10), pt)
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=y)
        post = tb.solve()
    knots, noises, logs, sizes = brute_force(bend, x, y)
    weights = special.softmax(logs)
    assert post.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-6)
    assert post["c"].mean() == pytest.approx((weights * sizes).sum(), abs=1e-6)
    assert post["knot"].cdf(x[0]) == pytest.approx((weights * (knots < x[0])).sum(), abs=1e-6)
    draws = post.sample(random_seed=0).posterior
    for variable, values in (("knot", knots), ("noise", noises)):
        mean = (weights * values).sum()
        sd = np.sqrt((weights * (values - mean) ** 2).sum())
        np.testing.assert_allclose([post[variable].mean(), post[variable].std()], [mean, sd], 1e-6)
        assert stats.kstest(draws[variable].values.ravel(), post[variable].cdf).pvalue > 1e-3


def test_a_change_of_rate_at_times_that_floats_barely_part():
    rng = np.random.default_rng(0)
    days, counts = np.arange(40.0), rng.poisson(np.repeat([1, 3], 20))
    with pm.Model():
        rate, change = pm.Exponential("rate", 1, shape=2), pm.Uniform("change", 1e9, 1e9 + 39)
        pm.Poisson("y", pt.switch(1e9 + days < change, rate[0], rate[1]), observed=counts)
        post = tb.solve()
    before, logs = counts.cumsum()[:-1], -special.gammaln(1 + counts).sum() - np.log(39)
    for total, rows in ((before, days[1:]), (counts.sum() - before, 40 - days[1:])):
        logs += special.gammaln(1 + total) - (1 + total) * np.log(1 + rows)
    assert post.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-6)


def test_slices_that_no_polynomial_fits_are_evaluated():
    def log_density(u):
        shapes = [-(u[1] ** 2), -np.exp(5 * u[1]), -np.abs(u[1]), np.where(u[1] > 0, 0, -np.inf)]
        return np.choose(u[0].astype(int), shapes)

    target, positions = Target(log_density, [Axis("x"), Axis("y")]), np.array([2.0, 0, 3, 1])
    line, u = np.arange(200) % 4, np.linspace(-1, 1, 200)
    found = on_smooth_slices(target, 0, positions, np.array([-1.0, 1.0]))(line, u)
    np.testing.assert_allclose(found, on_slices(target, 0, positions)(line, u), atol=1e-8)


@pytest.mark.parametrize("top", [10, 12])
def test_a_knot_that_can_reach_the_last_row_is_improper_under_a_flat_slope(top):
    x = np.linspace(0, 10, 60)
    y = 0.8 * np.maximum(x - 6, 0) + np.random.default_rng(0).normal(0, 0.3, 60)
    with pm.Model():
        bend = pm.Flat("bend") * pt.maximum(x - pm.Uniform("knot", 0, top), 0)
        pm.Normal("y", pm.Flat("level") + bend, pm.HalfNormal("sigma"), observed=y)
        with pytest.raises(tb.NoExactSolution, match=r"improper.* knot nears its bound"):
            tb.solve()


def broken_stick(knot_prior, bend_prior):
    x = np.linspace(0, 10, 60)
    y = 0.8 * np.maximum(x - 6, 0) + np.random.default_rng(0).normal(0, 0.3, 60)
    with pm.Model() as model:
        bend = bend_prior("bend") * pt.maximum(x - knot_prior("knot"), 0)
        pm.Normal("y", pm.Flat("level") + bend, pm.HalfNormal("sigma"), observed=y)
    return model


@pytest.mark.parametrize(
    "knot", [partial(pm.Normal, mu=5, sigma=0.5), partial(pm.Gamma, alpha=5, beta=1)]
)
def test_a_knot_that_can_pass_the_data_is_improper_only_under_a_flat_slope(knot):
    with pytest.raises(tb.NoExactSolution, match=r"improper.* knot"):
        tb.solve(broken_stick(knot, pm.Flat))
    assert tb.solve(broken_stick(knot, pm.Normal))["knot"].mean() == pytest.approx(6, abs=0.5)


def test_a_knot_that_stays_inside_the_data_bears_a_flat_slope():
    post = tb.solve(broken_stick(partial(pm.Uniform, lower=1, upper=9), pm.Flat))
    assert post["knot"].mean() == pytest.approx(6, abs=0.5)
