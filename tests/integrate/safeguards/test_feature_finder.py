"""Each way to spell a narrow mode, against a fine grid in NumPy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb

normal = stats.norm.logpdf

BUMPS = {
    "quotient": lambda gap, math: 3 / (3 + gap**8),
    "negative power": lambda gap, math: (1 + gap**2) ** -4.5,
    "log of a sum": lambda gap, math: math.exp(-4.5 * math.log(0.9 + gap**2)),
    "gamma density": lambda gap, math: math.exp(1e8 * (math.log((1e4 + gap) / 1e4) - gap / 1e4)),
    "smooth steps": lambda gap, math: (math.tanh(gap + 2) - math.tanh(gap - 2)) / 2,
    "kinks": lambda gap, math: math.clip(gap + 2, 0, 1) - math.clip(gap - 1, 0, 1),
    "tent": lambda gap, math: math.maximum(math.minimum(1 + gap / 2, 1 - gap / 2), 0),
    "signs": lambda gap, math: (math.sign(gap + 2) - math.sign(gap - 2)) / 2,
    "box": lambda gap, math: 1.0 * (abs(gap) < 2),
}


@pytest.mark.parametrize("bump", BUMPS.values(), ids=BUMPS)
def test_one_reading_that_only_a_narrow_bump_explains(bump):
    place, width = 0.7317, 0.7317e-4
    with pm.Model() as model:
        pm.Normal("y", 5 * bump((pm.Uniform("x", 0, 10) - place) / width, pt), 0.5, observed=5.0)
    gaps = np.arange(-10, 10, 1e-3) + 5e-4
    on_bump = special.logsumexp(normal(5, 5 * bump(gaps, np), 0.5)) + np.log(1e-3 * width / 10)
    assert tb.solve(model).log_evidence == pytest.approx(on_bump, abs=1e-5)


CELLS = {
    "floor": lambda x: pt.eq(pt.floor(x), 2317),
    "lookup": lambda x: pt.constant(np.arange(3000) == 2317)[
        pt.searchsorted(np.arange(1.0, 3000), x)
    ],
}


@pytest.mark.parametrize("in_cell", CELLS.values(), ids=CELLS)
def test_one_reading_that_only_one_cell_of_a_map_explains(in_cell):
    with pm.Model() as model:
        pm.Normal("y", 5.0 * in_cell(pm.Uniform("x", 0, 3000)), 0.5, observed=5.0)
    assert tb.solve(model).log_evidence == pytest.approx(normal(0, 0, 0.5) - np.log(3000))


def test_a_pulse_that_repeats_by_a_remainder():
    with pm.Model() as model:
        gap = (pm.Uniform("x", 0, 40) % 1 - 0.37) / 1e-4
        pm.Normal("y", 5 * pt.exp(-(gap**2)), 0.5, observed=5.0)
    gaps = np.arange(-10, 10, 1e-2)
    truth = special.logsumexp(normal(5, 5 * np.exp(-(gaps**2)), 0.5)) + np.log(1e-2 * 1e-4)
    assert tb.solve(model).log_evidence == pytest.approx(truth, abs=1e-5)


def test_a_mixture_whose_labels_are_variables():
    y = np.array([41.37, 41.371, -20, 41.369, 63])
    with pm.Model() as model:
        label = pm.Categorical("label", [0.5, 0.5], shape=len(y))
        means = pt.stack([pm.Logistic("x", 0, 50), 0])
        pm.Normal("y", means[label], pt.constant([1e-3, 100])[label], observed=y)
    x = np.arange(41.36, 41.38, 1e-5)
    each = np.logaddexp(normal(y, x[:, None], 1e-3), normal(y, 0, 100)) - np.log(2)
    truth = special.logsumexp(each.sum(axis=1) + stats.logistic.logpdf(x, 0, 50)) + np.log(1e-5)
    assert tb.solve(model).log_evidence == pytest.approx(truth, abs=1e-5)


def test_a_skewed_component_is_found_wherever_it_lies_in_a_cell():
    for count in np.linspace(1e6, 19e6, 16).round():
        with pm.Model() as model:
            components = [pm.Poisson.dist(pm.Uniform("rate", 0, 2e7)), pm.Geometric.dist(1e-7)]
            pm.Mixture("y", [0.5, 0.5], components, observed=count + np.array([0, 900, -700, -200]))
        assert tb.solve(model)["rate"].median() == pytest.approx(count, abs=5)
