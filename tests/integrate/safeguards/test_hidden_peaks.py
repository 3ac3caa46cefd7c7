"""Modes that leave no trace elsewhere, against fine grids in NumPy."""

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import assert_moments, draws_of

normal = stats.norm.logpdf


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def assert_on_grid(marginal, values, logs, tolerance=1e-5):
    weights = special.softmax(logs)
    mean = weights @ values
    assert_moments(marginal, mean, np.sqrt(weights @ (values - mean) ** 2), tolerance)


def cycle(days, amplitude, seed):
    """Return a model of a weekly cycle, and its log density by frequency and by noise."""
    t = np.arange(float(days))
    y = amplitude * np.cos(2 * np.pi * t / 7) + np.random.default_rng(seed).normal(size=days)
    with pm.Model() as model:
        wave = pt.cos(2 * np.pi * t / pm.Uniform("period", 2.5, 60))
        pm.Normal("y", pm.Normal("height", 0, 2) * wave, pm.HalfNormal("noise", 2), observed=y)
    frequency, noise = midpoints(1 / 60, 0.4, 40_000), midpoints(0.4, 3.4, 300)
    waves = np.cos(2 * np.pi * frequency[:, None] * t)
    precision = (waves**2).sum(axis=1)[:, None] / noise**2 + 1 / 4
    fit = ((waves @ y)[:, None] / noise**2) ** 2 / precision - y @ y / noise**2
    logs = (fit - np.log(precision)) / 2 - days * np.log(noise) + normal(noise, 0, 2)
    return model, frequency, noise, logs - 2 * np.log(frequency)[:, None]


@pytest.mark.parametrize("seed", range(3))
def test_a_weekly_cycle_in_daily_data(seed):
    model, frequency, _, logs = cycle(300, 1.5, seed)
    posterior = tb.solve(model)
    assert_on_grid(posterior["period"], 1 / frequency, special.logsumexp(logs, axis=1))
    assert "scanned" in posterior.explain()


@pytest.mark.parametrize("amplitude", [0, 0.8, 1.8])
def test_a_cycle_so_weak_that_its_side_lobes_matter(amplitude):
    model, frequency, noise, logs = cycle(50, amplitude, seed=0)
    posterior = tb.solve(model)
    assert_on_grid(posterior["period"], 1 / frequency, special.logsumexp(logs, axis=1))
    assert_on_grid(posterior["noise"], noise, by_noise := special.logsumexp(logs, axis=0))
    below = special.softmax(by_noise)[noise < 1].sum()
    assert posterior["noise"].cdf(1) == pytest.approx(below, abs=3e-4)  # the grid's own error
    draws = draws_of(posterior, 1000)
    for name in ("period", "noise"):
        assert stats.kstest(draws[name], posterior[name].cdf).pvalue > 1e-4


def test_a_frequency_and_a_phase():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 300, 60)
    y = rng.normal(np.sin(2.3 * t + 1), 0.4)
    with pm.Model() as model:
        angle = pm.Uniform("speed", 0.1, 6) * t + pm.Uniform("phase", -np.pi, np.pi)
        pm.Normal("y", pt.sin(angle), 0.4, observed=y)
    speed, phase = midpoints(2.29, 2.31, 200), midpoints(-1, 3, 200)
    logs = normal(y, np.sin(speed[:, None, None] * t + phase[:, None]), 0.4).sum(axis=-1)
    assert_on_grid(tb.solve(model)["speed"], speed, special.logsumexp(logs, axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_a_cycle_in_counts_whose_height_is_integrated_too(seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 400, 60)
    y = rng.poisson(np.exp(2 + np.cos(2 * np.pi * t / 6.1)))
    with pm.Model() as model:
        wave = pt.cos(2 * np.pi * t / pm.Uniform("period", 2, 80))
        pm.Poisson("y", pt.exp(pm.Normal("level", 0, 3) + pm.Normal("height") * wave), observed=y)
    assert tb.solve(model)["period"].mean() == pytest.approx(6.1, abs=0.005)


def test_periods_without_end_are_refused():
    t = np.arange(200.0)
    with pm.Model() as model:
        wave = pt.sin(2 * np.pi * t / pm.HalfNormal("period", 30))
        pm.Normal("y", wave, 1, observed=np.sin(t))
    with pytest.raises(tb.NoExactSolution, match=r"along period.*Bound its prior"):
        tb.solve(model)


SHAPES = {
    "Gaussian": lambda gap, math: math.exp(-(gap**2) / 2),
    "Lorentzian": lambda gap, math: 0.25 / (gap**2 + 0.25),
    "cusp": lambda gap, math: math.exp(-abs(gap)),
    "triangle": lambda gap, math: math.maximum(1 - abs(gap) / 2, 0),
    "gamma": lambda gap, math: math.exp(1e6 * math.log((1000 + gap) / 1000) - 1000 * gap),
    "box": lambda gap, math: 1.0 * (abs(gap) < 2),
    "smooth box": lambda gap, math: (math.tanh(gap + 2) - math.tanh(gap - 2)) / 2,
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_one_narrow_line_in_a_spectrum(shape):
    channels = np.arange(600.0)
    y = np.random.default_rng(0).normal(6 * shape(channels - 431.3, np), 0.4)
    with pm.Model() as model:
        pm.Normal("y", 6 * shape(channels - pm.Uniform("place", 0, 600), pt), 0.4, observed=y)
    place = midpoints(429, 434, 5000)
    logs = normal(y, 6 * shape(channels - place[:, None], np), 0.4).sum(axis=1)
    assert_on_grid(tb.solve(model)["place"], place, logs, 1e-4)


def test_a_line_whose_width_is_unknown_too():
    channels = np.arange(300.0)
    y = np.random.default_rng(0).normal(5 * np.exp(-((channels - 222.2) ** 2) / 4), 0.3)
    with pm.Model() as model:
        gap = (channels - pm.Uniform("place", 0, 300)) / pm.HalfNormal("width", 50)
        pm.Normal("y", 5 * pt.exp(-(gap**2)), 0.3, observed=y)
    place, width = midpoints(221.5, 223, 100), midpoints(1.2, 3, 100)
    gap = (channels - place[:, None, None]) / width[:, None]
    logs = normal(y, 5 * np.exp(-(gap**2)), 0.3).sum(axis=-1) + normal(width, 0, 50)
    assert_on_grid(tb.solve(model)["place"], place, special.logsumexp(logs, axis=1))


def test_a_narrow_component_that_is_not_normal():
    y = np.array([3_000_100, 2_999_000, 3_001_200, 2_999_900, 14_000_000, 50_000])
    with pm.Model() as model:
        parts = [pm.Poisson.dist(pm.Uniform("rate", 0, 2e7)), pm.Geometric.dist(1e-7)]
        pm.Mixture("y", [0.5, 0.5], parts, observed=y)
    assert tb.solve(model)["rate"].median() == pytest.approx(y[:4].mean(), abs=5)


@pytest.mark.parametrize("likelihood", ["heavy tails", "mixture"])
def test_an_unbounded_count_goes_past_its_first_mode(likelihood):
    y, n = np.array([9, 70_000, 70_004, 69_997]), np.arange(1, 200_000)
    with pm.Model() as model:
        count = pm.Geometric("n", 1e-5)
        if likelihood == "mixture":
            pm.Mixture(
                "y", [0.9, 0.1], [pm.Poisson.dist(count), pm.Geometric.dist(1e-6)], observed=y
            )
            each = 0.9 * stats.poisson.pmf(y[:, None], n) + 0.1 * stats.geom.pmf(y[:, None], 1e-6)
        else:
            pm.StudentT("y", nu=20, mu=count, sigma=2, observed=y)
            each = stats.t.pdf(y[:, None], 20, n, 2)
    chances = special.softmax(np.log(each).sum(axis=0) + stats.geom.logpmf(n, 1e-5))
    assert tb.solve(model)["n"].cdf(70_000) == pytest.approx(chances[:70_000].sum(), abs=1e-5)


def test_a_count_whose_other_mode_is_out_of_reach_is_refused():
    with pm.Model() as model:
        pm.StudentT("y", nu=20, mu=pm.Geometric("n", 1e-10), observed=[5, 1e10, 1e10])
    with pytest.raises(tb.NoExactSolution, match="n is unbounded"):
        tb.solve(model)


@pytest.mark.parametrize(
    ("mean", "grounds"),
    [(lambda a, b: a + b * 2, "log-concave"), (lambda a, b: a * b, "from many starts")],
)
def test_explain_says_why_no_mode_was_missed(mean, grounds):
    with pm.Model() as model:
        pm.Binomial("y", 10, logit_p=mean(pm.Normal("a", 1), pm.Normal("b", 1)), observed=7)
    assert grounds in tb.solve(model).explain()


def test_modes_on_a_kink_are_counted_or_refused():
    """So large a sum comes from one large term, and any of the three may be it."""
    with pm.Model() as model:
        x = pm.LogNormal("x", shape=3)
        pm.Potential("large", pt.switch(x.sum() > 2e4, 0, -np.inf))
    with suppress(tb.NoExactSolution):
        mass = np.exp(tb.solve(model).log_evidence)
        assert mass / stats.lognorm.sf(2e4, 1) == pytest.approx(3, rel=0.01)


def test_an_amplitude_that_may_have_either_sign():
    t = np.arange(20.0)
    y = np.random.default_rng(0).normal(2 * np.sin(t), 0.3)
    with pm.Model() as model:
        wave = pt.sin(pm.Uniform("speed", 0, 6 * np.pi) * t)
        pm.Normal("y", pm.Uniform("height", -5, 5) * wave, 0.3, observed=y)
    assert tb.solve(model)["height"].sf(0) == pytest.approx(0.5, abs=1e-6)  # by symmetry


def test_a_narrow_peak_in_each_of_many_states():
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 39)
        bump = pt.exp(-0.5 * ((pm.Uniform("x", 0, 40) - k - 0.37) / 1e-4) ** 2)
        pm.Potential("peaks", pt.log(1e-6 + bump * (1 + 100 * pt.eq(k, 21))))
    masses = 40e-6 + np.sqrt(2 * np.pi) * 1e-4 * (1 + 100 * (np.arange(40) == 21))
    assert tb.solve(model)["k"].pmf(21) == pytest.approx(masses[21] / masses.sum(), abs=1e-6)
