"""Ordinary models at the edge of a route, where a wrong answer would look plausible."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import BruteForce, draws_of, rule


@pytest.mark.parametrize(
    "count",
    [
        lambda: pm.Poisson("n", 5000.0 * pm.Bernoulli("z", 0.5)),
        lambda: pm.ZeroInflatedPoisson("n", pm.Beta("w", 2, 2), 5000.0),
        lambda: pm.Poisson("n", pt.switch(pm.Normal("x") > 0, 5000.0, 0.0)),
    ],
)
def test_a_far_mode_that_the_parents_switch_on(count):
    with pm.Model() as model:
        pm.Binomial("y", count(), 1e-4, observed=0)
    assert tb.solve(model)["n"].sf(100) == pytest.approx(special.expit(-0.5), abs=1e-6)


def test_a_far_mode_beyond_the_budget_is_refused():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 1e9 * pm.Bernoulli("z", 0.5)), 1e-9, observed=0)
    with pytest.raises(tb.NoExactSolution, match="n is unbounded"):
        tb.solve(model)


def test_a_moment_that_lives_in_the_tail_of_a_count_is_refused():
    with pm.Model() as model:
        k = pm.Geometric("k", 0.5)
        pm.Deterministic("prize", 2.0**k)
        pm.Deterministic("square", k**2)
    posterior = tb.solve(model)
    assert posterior["prize"].cdf(4) == pytest.approx(0.75)
    assert posterior["square"].mean() == pytest.approx(6)
    with pytest.raises(tb.NoExactSolution, match="far tail"):
        posterior["prize"].mean()


@pytest.mark.parametrize(
    ("lumpy", "chance_of_zero"),
    [
        (lambda: pm.Censored("x", pm.Normal.dist(), 0, None), 0.5),
        (
            lambda: pm.CustomDist(
                "x", dist=lambda size: pt.floor(pm.Exponential.dist(1, size=size))
            ),
            1 - np.exp(-1),
        ),
        (lambda: pm.HurdleGamma("x", 0.3, 2, 1), 0.7),
        (lambda: pm.Mixture("x", [0.4, 0.6], [pm.DiracDelta.dist(0.0), pm.Normal.dist(3)]), 0.4),
        (
            lambda: pm.CustomDist(
                "x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, np.inf)
            ),
            0.5,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*discrete and continuous")
def test_a_free_variable_with_an_atom_is_drawn_but_never_integrated(lumpy, chance_of_zero):
    with pm.Model() as model:
        x = lumpy()
        posterior = tb.solve()
        pm.Normal("y", x, observed=1.0)
    assert (draws_of(posterior, 1000)["x"] == 0).mean() == pytest.approx(chance_of_zero, abs=0.07)
    for question in (lambda: posterior["x"], lambda: tb.solve(model)):
        with pytest.raises(tb.NoExactSolution, match="exact values"):
            question()


def test_an_event_that_is_more_than_a_comparison():
    with pm.Model() as model:
        x = pm.Normal("x", 5, 2)
    estimate = tb.solve(model).prob((x > 0) & pt.eq(pt.floor(x), 4), random_seed=0)
    assert abs(estimate.value - (0.5 - stats.norm.cdf(-0.5))) < 4 * estimate.error


def test_functions_with_jumps():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Deterministic("gap", pt.switch(x > 0, x + 1, x))
        pm.Normal(
            "y",
            pm.Deterministic("effect", pm.Normal("size") * pm.Bernoulli("on", 0.5)),
            observed=1.0,
        )
        pm.Deterministic("remainder", pm.DiscreteUniform("k", 0, 9) % 3)
    posterior = tb.solve(model)
    np.testing.assert_allclose(posterior["gap"].pdf([-1, 0.5, 2]), stats.norm.pdf([-1, np.inf, 1]))
    assert posterior["remainder"].interval(1) == (0, 2)
    with pytest.raises(tb.NoExactSolution, match="no entropy"):
        posterior["effect"].entropy()


def test_probabilities_of_exactly_zero_and_one():
    with pm.Model() as model:
        z = pm.Bernoulli("z", [0, 0.5, 1])
        pm.Normal("y", z + pm.Dirichlet("whole", [2.0]), observed=[1.2, 1.3, 1.4])
        pm.Bernoulli("copy", z[:2] * pm.Bernoulli("works", 1.0), shape=2)
    posterior = tb.solve(model)
    np.testing.assert_allclose(posterior["z"].mean(), [0, special.expit(-0.2), 1])
    np.testing.assert_allclose(posterior["copy"].mean(), [0, special.expit(-0.2)])
    assert posterior["whole"].mean() == 1


def test_one_lucky_batch_does_not_excuse_the_next():
    with pm.Model() as model:
        x = pm.Data("x", [0.0, 0, 1, 2])
        pm.Normal("y", pm.Normal("b") * (x - x.min()), observed=[0.0, 0, 1, 2])
    posterior = tb.solve(model).update({"x": [0, 1, 2], "y": [0, 1, 2]})
    with pytest.raises(tb.NoExactSolution, match="across rows"):
        posterior.update({"x": [3, 4], "y": [3, 4]})


def test_compare_follows_the_data_through_updates():
    def solved(data, **options):
        with pm.Model():
            pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=data)
            return tb.solve(**options)

    updated = solved([0, 1]).update({"y": [1, 1]})
    np.testing.assert_allclose(
        tb.compare({"a": updated, "b": solved([1, 1, 1, 0])})["posterior"], 0.5
    )
    with pytest.raises(ValueError, match="different data"):
        tb.compare({"a": updated, "b": solved([0, 1])})
    with pytest.raises(ValueError, match="tempered"):
        tb.compare({"a": solved([0, 1], power=0.1), "b": solved([0, 1])})


LEVELS = np.array([0, 1, 900, 3, 4, 5, 6, 7, 8, 9.0])


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (
            lambda: pm.Mixture(
                "x", [0.999, 0.001], [pm.Gamma.dist(2, 1), pm.Gamma.dist(mu=500, sigma=0.5)]
            ),
            2.498,
        ),
        (lambda: pm.Mixture("x", [0.5, 0.5], pm.Beta.dist([1, 3e5], [1, 7e5])), 0.4),
        (
            lambda: pm.Mixture(
                "x",
                [0.5, 0.5],
                [pm.MvNormal.dist(m, s * np.eye(2)) for m, s in (([0, 0], 1), ([30, -17], 0.01))],
            ),
            [15, -8.5],
        ),
        (
            lambda: pm.Logistic("x", pt.constant(LEVELS)[pm.Categorical("z", [0.1] * 10)], 0.01),
            LEVELS.mean(),
        ),
        (
            lambda: pm.StudentT(
                "x", 30, mu=pt.constant(LEVELS)[pm.Categorical("z", [0.1] * 10)], sigma=0.1
            ),
            LEVELS.mean(),
        ),
    ],
)
def test_a_narrow_component_of_a_prior(prior, mean):
    with pm.Model() as model:
        prior()
    np.testing.assert_allclose(tb.solve(model)["x"].mean(), mean, rtol=1e-6)


def test_a_narrow_line_in_a_spectrum():
    with pm.Model() as model:
        pm.Normal("y", 5 * pt.exp(-((pm.Uniform("x", 0, 1000) - 617) ** 2) / 0.02), observed=5.0)
    BruteForce(model, x=rule(0, 616, 618, 1000)).assert_matches(tb.solve(model))


def test_an_expression_with_its_own_steps_and_bumps():
    with pm.Model() as model:
        x, y = pm.Normal("x"), pm.Normal("y")
        pm.Deterministic("bump", pt.exp(-((x - 0.503) ** 2) / 2e-8))
    posterior = tb.solve(model)
    window = posterior.expect(x * ((x > 0.5) & (x < 0.51)))
    assert (window.method, window.value) == (
        "quadrature",
        pytest.approx(-np.diff(stats.norm.pdf([0.5, 0.51]))[0]),
    )
    assert posterior["bump"].mean() == pytest.approx(1e-4 * np.exp(-(0.503**2) / 2), rel=1e-5)
    assert posterior["bump"].sf(np.exp(-0.5)) == pytest.approx(
        2e-4 * stats.norm.pdf(0.503), rel=1e-5
    )
    band = posterior.expect(x * (abs(x - y - 0.3) < 0.01), random_seed=0)
    assert abs(band.value - 0.15 * 0.02 * stats.norm.pdf(0.3, 0, np.sqrt(2))) < 4 * band.error


def test_values_beyond_floating_point_are_refused():
    with pm.Model() as model:
        pm.Deterministic("log", pt.log(pm.Gamma("x", 0.001, 0.001)))
        pm.Weibull("sharp", 60, 1e6)
    posterior = tb.solve(model)
    for question in (posterior["log"].mean, posterior["log"].median, lambda: posterior["sharp"]):
        with pytest.raises(tb.NoExactSolution):
            question()


def test_density_outside_the_bulk():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfCauchy("s", 1), observed=[1.0, 2, 3])
    assert tb.solve(model)["s"].pdf([-1, 0, 0.05]) == pytest.approx(0)


@pytest.mark.parametrize("observed", [lambda y: y[1:], pt.diff, pt.mean])
def test_an_update_of_observations_that_span_rows_is_refused(observed):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=observed(pm.Data("series", [1.0, 2, 4])))
    with pytest.raises(tb.NoExactSolution, match="across rows"):
        tb.solve(model).update({"series": [8.0, 9, 11]})


def test_a_conditional_autoregression():
    neighbours, y = np.eye(3, k=1) + np.eye(3, k=-1), np.array([1.0, 0, 2])
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("x", np.zeros(3), neighbours, 0.5, 2.0), observed=y)
    precision = 2 * (np.diag(neighbours.sum(1)) - 0.5 * neighbours) + np.eye(3)
    np.testing.assert_allclose(
        tb.solve(model)["x"].mean(), np.linalg.solve(precision, y), atol=1e-4
    )


def test_a_paths_grid_holds_two_narrow_modes():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 10) ** 2, 0.1, observed=100.0)
    path = tb.power_path(1, model)
    assert np.trapezoid(path["density"]["x"][0], path["grid"]["x"][0]) == pytest.approx(1, abs=0.01)


def test_a_mode_for_each_way_to_choose_the_outliers():
    with pm.Model() as model:
        b = pm.Normal("b", 0, 1e3, shape=2)
        pm.StudentT(
            "y",
            4,
            mu=b[0] + b[1] * np.array([0, 0, 1, 1]),
            sigma=0.1,
            observed=[-500, 300, 100, 700],
        )
    modes = np.array([(left, right - left) for left in (-500, 300) for right in (100, 700)])
    weights = special.softmax(stats.norm.logpdf(modes, 0, 1e3).sum(axis=1))
    np.testing.assert_allclose(tb.solve(model)["b"].mean(), weights @ modes, atol=1e-3)


def test_a_far_mode_that_a_mixture_likelihood_makes():
    with pm.Model() as model:
        pm.NormalMixture(
            "y", [0.99, 0.01], pt.stack([pm.Poisson("n", 3), 0.0]), [1, 5], observed=300.0
        )
    n = np.arange(1000)
    logs = np.logaddexp(
        np.log(0.99) + stats.norm.logpdf(300, n), np.log(0.01) + stats.norm.logpdf(300, 0, 5)
    )
    assert tb.solve(model)["n"].mean() == pytest.approx(
        special.softmax(logs + stats.poisson.logpmf(n, 3)) @ n
    )


def test_an_impossible_count_under_an_unbounded_parent():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 3), 0.5, observed=-1)
    with pytest.raises(tb.NoPosterior, match="y has probability zero"):
        tb.solve(model)


def test_an_excess_that_no_node_sees_is_not_called_zero():
    with pm.Model() as model:
        pm.Deterministic("excess", pt.maximum(pm.Normal("a") * pm.Normal("b") - 500, 0))
    with pytest.raises(tb.NoExactSolution, match="constant at every node"):
        tb.solve(model)["excess"].mean()
