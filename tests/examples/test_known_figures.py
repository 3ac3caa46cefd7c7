"""The figures that textbooks print for the examples, to the digits printed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tableball as tb
from models import (
    bayes_table,
    biased_coin,
    diagnosis,
    price_lottery,
    screening,
    search_beacon,
    search_grid,
    two_coins,
)


def assert_rounds_to(value, figure, digits):
    assert_allclose(value, figure, rtol=0, atol=0.5 * 10.0**-digits)


@pytest.mark.parametrize("left", [0, 3, 10])
def test_every_count_on_bayes_table_is_equally_likely(left):
    post = tb.solve(bayes_table.model(balls=10, left=left))
    assert_allclose(np.exp(post.log_evidence), 1 / 11, rtol=1e-10)


@pytest.mark.parametrize(
    ("prizes", "figure"),
    [(1, 0.0769886068), (10, 0.2390009687), (100, 0.6627966642), (1000, 0.9971750967)],
)
def test_prices_probabilities(prizes, figure):
    post = tb.solve(price_lottery.model(tickets=11 * prizes, prizes=prizes))
    assert_rounds_to(post["p"].between(*price_lottery.PRICES_RANGE), figure, 10)


@pytest.mark.parametrize(
    ("example", "data", "variable", "figures", "digits"),
    [
        (diagnosis, ("MRI",), "disease", {"migraine": 0.559, "glaucoma": 0.021}, 3),
        (diagnosis, ("blood test",), "disease", {"migraine": 0.421, "glaucoma": 0.526}, 3),
        (diagnosis, ("MRI", "blood test"), "disease", {"migraine": 0.842, "glaucoma": 0.053}, 3),
        (screening, (1,), "health", {"ill": 0.154}, 3),
        (search_grid, ("A",), "wreck", {"A": 0.0625, "B": 0.46875, "C": 0.3125}, 10),
        (search_grid, ("B", "A"), "wreck", {"A": 0.108, "B": 0.081, "C": 0.541}, 3),
        (search_grid, ("A", "A"), "wreck", {"A": 0.0066}, 4),
        (search_beacon, ("A",), "wreck", {"A": 0.29078}, 5),
        (search_beacon, ("A", "A"), "wreck", {"A": 0.25979}, 5),
    ],
)
def test_probabilities_of_labelled_states(example, data, variable, figures, digits):
    marginal = tb.solve(example.model(data))[variable]
    states = [marginal.labels.index(label) for label in figures]
    assert_rounds_to(marginal.pmf(states), list(figures.values()), digits)


@pytest.mark.parametrize(("heads", "figure"), [(1, 0.615), (2, 0.719), (3, 0.804)])
def test_heads_count_alike_at_once_and_as_a_power(heads, figure):
    at_once = tb.solve(two_coins.model(tosses=heads, heads=heads))
    as_power = tb.solve(two_coins.model(tosses=1, heads=1), power=heads)
    assert_rounds_to([at_once["coin"].pmf(1), as_power["coin"].pmf(1)], figure, 3)


def test_seven_heads_in_ten():
    assert "Beta(8, 4)" in tb.solve(biased_coin.model()).explain()


@pytest.mark.parametrize(
    ("misses", "figure"), [(("A",), 0.64), (("A", "B"), 0.37), (("A", "A"), 0.604)]
)
def test_probability_of_the_misses(misses, figure):
    assert_allclose(np.exp(tb.solve(search_grid.model(misses)).log_evidence), figure, rtol=1e-10)


def test_a_trusted_beacon_drops_the_searched_cell_to_third():
    a, b, c = tb.solve(search_beacon.model(("A",), dead=0.0))["wreck"].pmf([0, 1, 2])
    assert_rounds_to(a, 0.133, 3)
    assert a < c < b


@pytest.mark.parametrize(
    ("example", "new_data", "coords", "all_data"),
    [
        (bayes_table, {"balls": 1, "left": 0}, None, {"balls": 11, "left": 7}),
        (
            price_lottery,
            {"tickets": 10_989, "prizes": 999},
            None,
            {"tickets": 11_000, "prizes": 1000},
        ),
        (
            diagnosis,
            {"likelihood": [diagnosis.LIKELIHOOD["MRI"]], "result": [1]},
            {"test": ["MRI"]},
            {"tests": ("MRI", "blood test", "MRI")},
        ),
        (screening, {"results": [0, 1]}, {"test": [1, 2]}, {"results": (1, 0, 1)}),
        (two_coins, {"tosses": 2, "heads": 0}, None, {"tosses": 5, "heads": 3}),
        (biased_coin, {"tosses": [0]}, {"toss": [10]}, {"tosses": (*biased_coin.TOSSES, 0)}),
        (search_grid, {"searched": [2], "found": [0]}, {"pass": [2]}, {"misses": tuple("ABC")}),
        (search_beacon, {"searched": [1], "heard": [0]}, {"pass": [2]}, {"misses": tuple("AAB")}),
    ],
)
def test_every_example_can_be_updated(example, new_data, coords, all_data):
    later = tb.solve(example.model()).update(new_data, coords)
    tb.testing.assert_matches(later, example.closed_form(**all_data))
