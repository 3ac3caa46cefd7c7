"""Estimates from draws, discarding and steering."""

import logging

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

from tableball import NoPosterior
from tableball.forms import (
    CannotAnswer,
    Draws,
    Estimate,
    OverBudget,
    Parametric,
    Point,
    Sampler,
    discarding,
)

NOISE = Sampler.from_noise(lambda z: {"x": z[:, 0], "y": z[:, 1], "size": (z**2).sum(axis=1)}, 10)


class Generator:
    """A uniform generator that counts its calls, and whose clock moves 2 s with each."""

    calls = 0

    def __call__(self, size, rng):
        self.calls += size
        return rng.random(size)

    def clock(self):
        return 2.0 * self.calls


@pytest.fixture
def slow(monkeypatch):
    generator = Generator()
    monkeypatch.setattr(discarding, "perf_counter", generator.clock)
    return generator


def covers(estimate, truth, confidence=0.9):
    low, high = estimate.interval(confidence)
    return low <= truth <= high


@pytest.mark.parametrize("hits", [0, 1, 9, 10, 500, 1000])
def test_counts_have_clopper_and_pearsons_interval(hits):
    estimate = Estimate.counted(hits, 1000)
    assert_allclose(
        estimate.interval(0.95), stats.binomtest(hits, 1000).proportion_ci(), atol=1e-11
    )
    assert estimate.error > 0
    assert estimate.reliable == (hits in (10, 500))
    assert f"{estimate:.3f}".startswith("too few") != estimate.reliable


def test_no_hits_and_no_draws_are_not_a_confident_zero():
    unseen = NOISE.prob(x=slice(9, None), draws=1000, random_seed=0)
    assert str(unseen) == (
        "too few hits: between 0 and 0.003 with 90% confidence (0 hits in 1,000 draws)"
    )
    assert "misses: between 0.99997 and 1 " in str(Estimate.counted(100_000, 100_000))
    nothing = NOISE.condition(x=slice(9, None)).prob(y=slice(0, None), random_seed=0)
    assert (nothing.kept, nothing.interval(), nothing.reliable) == (0, (0, 1), False)
    assert np.isnan(nothing.value)


def test_a_function_of_earlier_draws_makes_a_joint():
    rate = Sampler(lambda size, rng: {"p": rng.random(size)})
    joint = rate * (lambda draws, rng: {"k": rng.binomial(10, draws["p"])})
    given = joint.condition(k=7).run(100_000, random_seed=0)
    assert given.names == joint.sum_out("k").names == ("p",)
    assert covers(given.prob(p=slice(0.5, None)), stats.beta(8, 4).sf(0.5), 0.9999)
    assert covers(given.expect("p"), 8 / 12, 0.9999)
    assert covers(joint.density(k=3, random_seed=0), 1 / 11, 0.9999)


def test_errors_allow_for_sticky_chains():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        x = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(4, 1100)))[:, 100:]
        draws = Draws(az.from_dict({"posterior": {"x": x}}))
        given = draws.condition(x=slice(0, None))
        covered.append(
            [
                covers(given.prob(x=slice(1, None)), 2 * stats.norm.sf(1)),
                covers(draws.prob(x=slice(3, None)), stats.norm.sf(3)),
                covers(draws.expect("x"), 0),
            ]
        )
    assert (np.mean(covered, axis=0) > 0.9 - 3 * np.sqrt(0.09 / 200)).all()


def test_draws_convert():
    x = np.random.default_rng(0).normal(size=(2, 500, 2))
    idata = az.from_dict({"posterior": {"x": x}}, dims={"x": ["side"]}, coords={"side": ["l", "r"]})
    draws = Draws(idata)
    assert_array_equal(draws["x[r]"], x[..., 1].ravel())
    assert_allclose(draws.to_parametric().moments()[1], np.cov(x.reshape(-1, 2).T, bias=True))
    assert draws.to_point()["x[l]"] == np.median(x[..., 0])
    assert draws.to_table([-1, 0, 1]).prob({"x[l]": slice(1, None)}).hits == (x[..., 0] > 1).sum()
    assert draws.to_sampler().prob({"x[l]": slice(0, None)}).kept == 1000


def test_the_point_of_discrete_draws():
    pairs = Draws({"a": list("uuvvv") * 10, "b": [0, 0, 1, 2, 3] * 10})
    assert pairs.to_point() == Point(a="u", b=0)
    coins = Draws({"z": np.random.default_rng(0).random((1000, 60)) < 0.3}).to_point()
    assert not any(coins[name] for name in coins.names)


def test_discarding_forecasts_and_delivers(slow, caplog):
    sampler = Sampler(slow).condition(x=slice(0, 0.01))
    forecast = sampler.forecast(500, max_seconds=np.inf, random_seed=0)
    assert forecast.calls == pytest.approx(50_000, rel=0.4)
    assert forecast.seconds == 2 * forecast.calls

    slow.calls = 0
    with caplog.at_level(logging.INFO, "pymc.tableball"):
        draws = sampler.sample(500, max_seconds=np.inf, random_seed=0)
    assert "500 draws cost about" in caplog.text
    assert len(draws) == 500
    assert draws.calls == slow.calls == pytest.approx(50_000, rel=0.2)
    assert stats.kstest(draws["x"], stats.uniform(0, 0.01).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("budget", "most"),
    [({"max_seconds": 60}, 30), ({"max_calls": 20_000, "max_seconds": np.inf}, 10_000)],
)
def test_discarding_stops_within_its_budget(slow, budget, most):
    with pytest.raises(OverBudget, match=r"cost at least.*steer") as stop:
        Sampler(slow).condition(x=slice(0, 1e-4)).sample(100, random_seed=0, **budget)
    assert stop.value.draws.calls == slow.calls <= most
    assert stop.value.forecast.calls < 1e6


def test_steering_is_unbiased_and_its_intervals_cover():
    runs = [NOISE.steer("size", stats.chi2(10).isf(1e-6), random_seed=s) for s in range(100)]
    ratios = np.array([run.probability.value / 1e-6 for run in runs])
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)
    assert np.mean([covers(run.probability, 1e-6) for run in runs]) > 0.8
    assert np.mean([run.probability.error / 1e-6 for run in runs]) == pytest.approx(
        ratios.std(), rel=0.3
    )
    assert np.mean([covers(run.draws.prob(x=slice(0, None)), 0.5) for run in runs]) > 0.8


def test_steered_draws_follow_the_conditioned_distribution():
    calls = []

    def generate(noise):
        calls.append(len(noise))
        return noise[:, 0, 0]

    draws, chance = Sampler.from_noise(generate, (2, 2)).steer("x", 5, random_seed=0)
    assert chance.calls == sum(calls)
    assert chance.hits == len(draws)
    assert draws["x"].min() > 5
    assert covers(draws.expect("x"), stats.truncnorm(5, np.inf).mean(), 0.9999)


def test_steering_keeps_earlier_conditions():
    given = NOISE.condition(y=slice(1, None))
    draws, chance = given.steer(
        lambda d: np.minimum(d["x"], d["y"]), 3, draws=50_000, random_seed=0
    )
    assert covers(chance, stats.norm.sf(3) ** 2 / stats.norm.sf(1), 0.9999)
    assert chance.reliable
    assert draws["y"].min() > 3


def test_steering_by_whole_numbers():
    coins = Sampler.from_noise(lambda z: (z > 0).sum(axis=1), 30)
    chance = coins.steer("x", 25, random_seed=0).probability
    assert chance.reliable
    assert covers(chance, stats.binom(30, 0.5).sf(25), 0.9999)


@pytest.mark.parametrize(
    ("score", "options"),
    [
        ("x", {"max_calls": 30_000}),
        (lambda d: np.minimum(d["x"], 2) + 9 * (d["x"] > 7), {}),
        ("x", {"draws": 50}),
    ],
    ids=["out of calls", "a score that levels off", "too few draws"],
)
def test_steering_that_fails_gives_only_a_sound_bound(score, options):
    chance = NOISE.steer(score, 7, random_seed=0, **options).probability
    assert str(chance).startswith("too few hits")
    assert covers(chance, stats.norm.sf(7))


def test_intervals_hold_at_the_edge_of_floats():
    low, high = Estimate.of_share(1e-200, 1e202, "guided", 1, 1, 1).interval()
    assert_allclose(
        [low, high], [stats.gamma(100).ppf(0.05) / 1e202, stats.gamma(101).ppf(0.95) / 1e202]
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: NOISE.density(x=0.5), CannotAnswer, "A Parametric"),
        (lambda: NOISE.condition(x=0.5).run(), CannotAnswer, "continuous"),
        (lambda: NOISE.prob(z=1), KeyError, "no variable 'z'"),
        (lambda: NOISE.prob(x=slice(0, 1), draws=0), ValueError, "at least 1"),
        (lambda: (NOISE * NOISE).run(), CannotAnswer, "both factors"),
        (lambda: NOISE.condition(x=slice(9, None)).to_table(), NoPosterior, "0 of 10,000"),
        (lambda: NOISE.to_table(1000), CannotAnswer, "1,000,000,000 cells"),
        (lambda: NOISE.steer(lambda d: d["x"] > 5, 0.5), TypeError, "not only yes or no"),
        (lambda: NOISE.steer(lambda d: d["x"] * np.nan, 0), ValueError, "NaN"),
        (lambda: NOISE.steer("x", 5, max_calls=10), ValueError, "max_calls must be at least"),
        (lambda: Sampler(Generator()).steer("x", 0.9), CannotAnswer, "from_noise"),
        (lambda: Sampler(lambda size, rng: rng.random()).run(), ValueError, "a row for each"),
        (lambda: Sampler([1, 2]), TypeError, "Draws"),
        (lambda: Draws({"x": [1, np.nan]}), ValueError, "NaN"),
        (lambda: Draws({"x": [1, 2], "y": [1]}), ValueError, "y needs a row for each of 2"),
        (lambda: Draws([1, 2]), TypeError, "arrays by name"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("usual", [0, 5, 0.1])
def test_a_payoff_that_was_never_drawn_leaves_the_error_unknown(usual):
    draws = Draws({"x": np.linspace(0, 1, 1000)})
    mean = draws.expect(lambda d: usual + 1e6 * (d["x"] > 2))
    assert mean.value == pytest.approx(usual)
    assert np.isnan([mean.error, *mean.interval()]).all()
    assert draws.expect(lambda d: d["x"] > 2).interval()[1] == pytest.approx(1 - 0.05**0.001)


def test_a_count_given_as_a_float_is_named():
    with pytest.raises(TypeError, match="draws must be an int, not the float"):
        Sampler(lambda size, rng: rng.random(size)).run(1e4)


def test_draws_from_an_approximation_are_an_approximation():
    skewed = Parametric(x=stats.expon())
    counted = skewed.to_sampler().to_table([0, 1, 2, 9], draws=200, random_seed=0)
    for form in (skewed.to_normal(), skewed.to_table([0, 4, 9]), counted):
        sampler = form.to_sampler()
        after_another = Sampler(lambda size, rng: {"u": rng.random(size)}) * sampler
        for source in (sampler, after_another, sampler.sample(200), sampler.to_table([0, 1])):
            chance = source.prob(x=slice(0, 1))
            assert (chance.method, np.isnan(chance.error)) == ("approximation", True)
        assert sampler.run().expect("x").method == "approximation"
    assert skewed.to_sampler().prob(x=slice(0, 1)).method == "draws"
