"""Means, probabilities and forms on the importance route, against a product of skew normals."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import tableball as tb
from tableball.errors import BudgetExceeded, NotConverged
from tableball.marginals import rules
from tests.sampled_models import ALONG_AN_AXIS as TRUTH
from tests.sampled_models import TOLERANCE, probit


@pytest.fixture(scope="module")
def model():
    with probit() as model:
        pm.Bernoulli("next", pm.math.invprobit(model["z"][0]))
        pm.Normal("noisy", model["z"][0])
        pm.Binomial("heads", 10, pm.Beta("apart", 1, 1), observed=7)
    return model


@pytest.fixture(scope="module")
def posterior(model):
    return tb.solve(model, tolerance=TOLERANCE)


def assert_covers(estimate, truth):
    assert estimate.method == "importance"
    assert np.all(np.abs(estimate.value - truth) < 4 * estimate.error)


def test_means_and_probabilities_are_within_their_errors(model, posterior):
    z = model["z"]
    success = TRUTH.expect(stats.norm.cdf)
    for estimate, truth in [
        (posterior.expect("z"), TRUTH.mean()),
        (posterior.expect(z[0] * z[1] + model["apart"]), TRUTH.mean() ** 2 + 8 / 12),
        (posterior.expect(model["noisy"] ** 2), TRUTH.moment(2) + 1),
        (posterior.prob(z > 1), TRUTH.sf(1)),
        (posterior.prob(z[0] > z[1]), 0.5),
        (posterior.prob(pt.eq(model["next"], 1)), success),
    ]:
        assert_covers(estimate, truth)
        assert np.all(estimate.error < TOLERANCE * 2)
        assert str(estimate).endswith("(importance)")
        low, high = estimate.interval(0.95)
        np.testing.assert_allclose(high - low, 2 * 1.96 * estimate.error, rtol=1e-3)


def test_the_errors_match_the_spread_between_seeds():
    model = probit()
    runs = [tb.solve(model, tolerance=0.03, random_seed=seed) for seed in range(12)]
    means, chances = [run.expect("z") for run in runs], [run.prob(model["z"] > 1) for run in runs]
    for estimates, truth in [(means, TRUTH.mean()), (chances, TRUTH.sf(1))]:
        scores = np.array([(each.value - truth) / each.error for each in estimates])
        assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.4


def test_a_part_that_is_not_sampled_keeps_its_own_method(posterior):
    assert posterior.expect("apart").method == posterior["apart"].route == "exact"
    assert posterior["noisy"].route == "importance"


def test_an_event_that_no_point_resolves_is_only_bounded(model, posterior):
    far = abs(model["z"][0]) > 6  # it has two regions, so subset simulation may not be used
    for event, truth, words in [(far, 2e-9, "too few hits"), (~far, 1 - 2e-9, "too few misses")]:
        chance = posterior.prob(event)
        low, high = chance.interval()
        assert (chance.method, chance.reliable) == ("importance", False)
        assert low < truth < high
        assert chance.error > 0
        assert words in str(chance)


def test_a_rare_event_goes_on_to_subset_simulation(model, posterior):
    chance = posterior.prob(model["z"][0] > 5, draws=20_000, random_seed=0)
    low, high = chance.interval(0.999)
    assert (chance.method, chance.reliable) == ("guided", True)
    assert low < TRUTH.sf(5) < high


def test_a_sampled_ratio_is_not_called_quadrature():
    x = np.random.default_rng(0).normal(size=(40, 4))
    with pm.Model():
        b = pm.Normal("b", shape=4)
        pm.Bernoulli("y", logit_p=x @ b, observed=np.arange(40) % 2)
        posterior = tb.solve(tolerance=0.03)
    chance = posterior.prob(b[0] > 1.3, random_seed=0)
    low, high = chance.interval(0.999)
    assert (posterior.route, chance.method) == ("importance", "guided")

    def mass(first_range):  # by a product of Gauss-Legendre rules
        nodes, weights = np.polynomial.legendre.leggauss(20)
        ranges = [first_range, (-1.8, 1.8), (-1.8, 1.8), (-1.8, 1.8)]
        axes = [(top + bottom) / 2 + (top - bottom) / 2 * nodes for bottom, top in ranges]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        signs = 2 * (np.arange(40) % 2) - 1
        logs = special.log_expit(points @ x.T * signs).sum(axis=-1) - (points**2).sum(axis=-1) / 2
        return np.ptp(first_range) * np.exp(logs) @ weights @ weights @ weights @ weights

    assert low < mass((1.3, 2.3)) / mass((-2, 1.3)) < high


def test_a_mean_with_no_variance_has_no_finite_error():
    with probit() as model:
        pm.StudentT("wild", nu=1.8, mu=model["z"][0])
    assert tb.solve(model, tolerance=0.03).expect("wild", draws=2000).error == np.inf


@pytest.mark.parametrize("refusal", [BudgetExceeded, NotConverged])
def test_draws_stand_in_for_weighted_points_and_allow_for_their_bias(refusal, monkeypatch):
    def refuse(*_):
        raise refusal("no")

    monkeypatch.setattr(rules, "from_weighted_draws", refuse)
    mean = tb.solve(probit(), tolerance=0.03).expect("z", draws=10_000, random_seed=0)
    assert_covers(mean, TRUTH.mean())
    expected = np.hypot(0.03, 0.01) * TRUTH.std() if refusal is BudgetExceeded else np.inf
    np.testing.assert_allclose(mean.error, expected, rtol=0.05)


def test_tables_carry_the_error(posterior):
    upper = {"z[0]": slice(1, None)}
    assert_covers(posterior.to_table("z[0]", [-1, 0, 1, 2]).prob(upper), TRUTH.sf(1))
    assert_covers(posterior.to_table("z[0]", [-2, 0, 4]).prob(upper), TRUTH.sf(1))  # cuts a cell
    success, _ = integrate.quad(lambda z: TRUTH.pdf(z) * stats.norm.cdf(z), -8, 8)
    assert_covers(posterior.to_table("next").prob(next=1), success)
    joint = posterior.to_table(["z[0]", "z[1]"], [-1, 0, 1, 2], draws=40_000, random_seed=0)
    assert_covers(joint.prob(upper), TRUTH.sf(1))
    assert joint.prob(upper).effective < 1 / TOLERANCE**2


def test_no_number_of_draws_makes_a_sampler_better_than_its_posterior(posterior):
    draws = posterior.to_sampler(["z[0]", "z[1]"]).run(40_000, random_seed=0)
    mean = draws.expect("z[0]")
    assert_covers(mean, TRUTH.mean())
    assert mean.error > TOLERANCE * TRUTH.std()
    given = draws.condition({"z[1]": slice(TRUTH.median(), None)}).expect("z[0]")
    assert given.error == pytest.approx(np.sqrt(2) * mean.error, rel=0.05)
    collected = posterior.to_sampler("z[0]").sample(100, random_seed=0)
    assert collected.expect("z[0]").method == "importance"


def test_a_point_and_a_normal_say_what_they_are(posterior):
    point = posterior.to_point("z").sum_out("z[1]")
    assert point.error == TOLERANCE
    assert abs(point["z[0]"] - TRUTH.median()) < 4 * point.error * TRUTH.std()
    assert posterior.to_point("apart").error is None
    for names in ("z[0]", "z"):
        normal = posterior.to_parametric(names, draws=2000, random_seed=0)
        assert normal.prob({"z[0]": slice(1, None)}).method == "approximation"
