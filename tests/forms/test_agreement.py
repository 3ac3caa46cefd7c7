"""On random distributions and questions, the forms agree within the errors that they state."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from tableball.forms import Parametric, Table

SURE = 1 - 1e-6


def random_component(rng):
    if rng.random() < 0.5:
        root = rng.normal(size=(2, 2))
        normal = stats.multivariate_normal(rng.normal(size=2), root @ root.T + 0.2 * np.eye(2))
        plane = Parametric({("x", "y"): normal})
    else:
        laws = [
            stats.gamma(rng.uniform(0.7, 4), -1),
            stats.t(3, rng.normal()),
            stats.uniform(-2, 4),
        ]
        plane = Parametric(x=laws[rng.integers(3)], y=laws[rng.integers(3)])
    counts = [stats.poisson(rng.uniform(0.5, 3)), stats.binom(5, rng.uniform(0.2, 0.8))]
    return plane * Parametric(k=counts[rng.integers(2)])


def random_distribution(rng):
    weights = {label: rng.uniform(0.2, 1) for label in "abc"}
    return Parametric.mixture(
        Table(kind=weights), {label: random_component(rng) for label in weights}
    )


def random_event(rng, names, on_edges):
    def span():
        low, high = rng.uniform(-2, 0), rng.uniform(0.6, 2.5)
        low, high = (round(2 * low) / 2, round(2 * high) / 2) if on_edges else (low, high)
        return [slice(low, high), slice(None, high), slice(low, None)][rng.integers(3)]

    choices = {
        "x": span(),
        "y": span(),
        "k": [1, [0, 2, 3], slice(1, 3), slice(1.5, None)][rng.integers(4)],
        "kind": ["a", ["b", "c"]][rng.integers(2)],
    }
    return {name: choices[name] for name in names if rng.random() < 0.5}


@pytest.mark.parametrize("seed", range(40))
def test_table_parametric_and_sampler_agree(seed):
    rng = np.random.default_rng(seed)
    truth, edges, on_edges = random_distribution(rng), np.linspace(-3, 3, 13), seed % 2 == 0
    draws = truth.to_sampler().run(20_000, rng)
    forms = [truth, truth.to_table(edges), draws, draws.to_table(edges)]

    given = random_event(rng, truth.names, on_edges)
    forms = [form.condition(given) for form in forms]
    dropped = [name for name in forms[0].names[1:] if rng.random() < 0.3]
    forms = [form.sum_out(*dropped) for form in forms]
    forms += [
        forms[0].to_table(edges if "x" in forms[0].names else 40),
        forms[0].to_sampler().run(20_000, rng),
    ]
    assert len({frozenset(form.names) for form in forms}) == 1

    for _ in range(6):
        event = random_event(rng, forms[0].names, on_edges)
        if "k" in given:  # a table refuses a state that it does not list
            event.pop("k", None)
        exact, *others = (form.prob(event) for form in forms)
        assert exact.error < 1e-9
        for other in others:
            low, high = other.interval(SURE)
            assert low - 1e-9 <= exact.value <= high + 1e-9, (given, event, other)
        if on_edges:
            assert others[0].error < 1e-9


def test_the_stated_errors_are_not_needlessly_wide():
    rng, verdicts = np.random.default_rng(0), Counter()
    for _ in range(20):
        truth = random_distribution(rng)
        for _ in range(20):
            event = {"x": slice(rng.uniform(-1, 1), None)}
            low, high = truth.to_sampler().prob(event, draws=2000, random_seed=rng).interval(0.5)
            verdicts[low <= truth.prob(event).value <= high] += 1
    assert verdicts[True] == pytest.approx(200, abs=4 * 10)


@pytest.mark.parametrize("seed", range(10))
def test_products_agree(seed):
    rng = np.random.default_rng(seed)
    first, second = random_component(rng), Parametric(z=stats.expon())
    event, edges = (
        random_event(rng, first.names, True) | {"z": slice(0.5, 2)},
        np.linspace(-3, 3, 13),
    )
    exact = (first * second).prob(event).value
    assert (first.to_table(edges) * second.to_table(edges)).prob(event).value == pytest.approx(
        exact
    )
    low, high = (
        (first.to_sampler() * second.to_sampler()).prob(event, random_seed=rng).interval(SURE)
    )
    assert low <= exact <= high
