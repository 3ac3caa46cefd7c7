"""The figures that textbooks print for the examples, to the digits printed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tableball as tb
from models import (
    bayes_table,
    biased_coin,
    diagnosis,
    guidance,
    price_lottery,
    screening,
    search_beacon,
    search_grid,
    two_coins,
    two_conditions,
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
        (guidance, {"y": 2.0}, None, {"scale": 2}),
    ],
)
def test_every_example_can_be_updated(example, new_data, coords, all_data):
    later = tb.solve(example.model()).update(new_data, coords)
    tb.testing.assert_matches(later, example.closed_form(**all_data))


def assert_formula_and_figure(value, formula, figure):
    assert_allclose(value, formula, rtol=1e-10)
    assert_rounds_to(value, figure, 3)


def normalised(weights):
    return np.divide(weights, np.sum(weights))


PRIOR, MRI, BLOOD_TEST = np.array([[0.4, 0.3, 0.3], [1, 0.05, 1], [0.6, 1, 0.1]])


@pytest.mark.parametrize(
    ("t", "chances", "entropy"),
    [
        (0, [0.4, 0.3, 0.3], 1.089),
        (0.5, [0.521, 0.087, 0.391], 0.920),
        (1, [0.559, 0.021, 0.420], 0.770),
    ],
)
def test_the_tempered_mri(t, chances, entropy):
    model, formula = diagnosis.model(("MRI",)), normalised(PRIOR * MRI**t)
    disease, step = tb.solve(model, power=t)["disease"], tb.power_path(t, model).sel(power=t)

    assert_formula_and_figure(disease.pmf([0, 1, 2]), formula, chances)
    assert_formula_and_figure(step["density"]["disease"], formula, chances)
    assert_formula_and_figure(disease.entropy(), stats.entropy(formula), entropy)
    assert_formula_and_figure(step["entropy"]["disease"], stats.entropy(formula), entropy)


def test_a_power_above_one_counts_the_evidence_again():
    post = tb.solve(diagnosis.model(("MRI",)), power=2)
    tb.testing.assert_matches(post, diagnosis.closed_form(("MRI", "MRI")))


def test_halfway_along_the_two_paths():
    model, posterior = diagnosis.model(("blood test",)), normalised(PRIOR * BLOOD_TEST)
    geometric, mixture = (
        path(0.5, model)["density"]["disease"].sel(disease_state="hypertension").item()
        for path in (tb.power_path, tb.mixture_path)
    )
    assert_formula_and_figure(geometric, normalised(np.sqrt(PRIOR * posterior))[2], 0.135)
    assert_formula_and_figure(mixture, (PRIOR + posterior)[2] / 2, 0.176)


def test_a_positive_screening_test_widens_belief():
    entropy = tb.data_path([0, 1], screening.model((1,)))["entropy"]["health"]
    assert_formula_and_figure(entropy, stats.bernoulli([0.01, 2 / 13]).entropy(), [0.056, 0.429])


@pytest.mark.parametrize(("t", "figures"), [(1, [1, 0.5]), (3, [1.5, 0.25])])
def test_guidance(t, figures):
    for post in (tb.solve(guidance.model(), power=t), tb.solve(guidance.model(scale=t))):
        moments = [post["x"].mean(), post["x"].var()]
        assert_formula_and_figure(moments, [2 * t / (1 + t), 1 / (1 + t)], figures)


@pytest.mark.parametrize("t", [0, 1, 3])
def test_the_guided_score_is_the_priors_plus_t_times_the_likelihoods(t):
    x = np.linspace(-1, 3, 9)
    log_density = np.log(tb.solve(guidance.model(), power=t)["x"].pdf(x))
    # Second-order differences are exact for a normal.
    assert_allclose(np.gradient(log_density, x, edge_order=2), -x + t * (2 - x), atol=1e-10)


def joint_density(x, *conditions, all_hold=True):
    """Return p(x, conditions), which is the posterior before it is normalised."""
    post = tb.solve(two_conditions.model(conditions, all_hold))
    return post["x"].pdf(x) * np.exp(post.log_evidence)


def test_and_multiplies_and_or_mixes():
    x = np.linspace(-2, 3, 11)
    prior, a, b = stats.norm(0, 2).pdf(x), *stats.norm(x, 0.7).pdf([[-1], [2]])

    assert_allclose(joint_density(x, "A", "B"), prior * a * b, rtol=1e-10)
    assert_allclose(joint_density(x, "A", "B", all_hold=False), prior * (a + b) / 2, rtol=1e-6)
    either = tb.solve(two_conditions.model(all_hold=False))
    tb.testing.assert_matches(either, two_conditions.closed_form(all_hold=False))


def test_each_miss_has_its_own_predictive_probability():
    post, chances = tb.solve(search_grid.model(misses=())), []
    for cell in (0, 1):
        post = post.update({"searched": [cell], "found": [0]}, coords={"pass": [cell]})
        chances.append(np.exp(post.log_predictive))

    first, both = 1 - 0.9 * 0.4, 1 - 0.9 * (0.4 + 0.3)
    assert_formula_and_figure(chances, [first, both / first], [0.64, 0.37 / 0.64])
