"""Each kind of fault is found and named, and its near misses pass."""

import numpy as np
import pytest
from scipy import stats

import tableball as tb
from benchmarks.check_models import autoregressive

SIZE = (4, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(1763)


def check(draws, distribution):
    return tb.check({"x": draws}, {"x": distribution})


def with_one_draw(draws, value):
    draws = draws.astype(float)
    draws[1, 7] = value
    return draws


@pytest.mark.parametrize(
    ("sampled", "exact", "words"),
    [
        (stats.norm(0.2), stats.norm(), "lie too high; the mean should be 0"),
        (stats.norm(0, 0.8), stats.norm(), "are too narrow; the sd should be 1"),
        (stats.t(2, -0.3), stats.t(2), "lie too low; the median should be 0"),
        (stats.cauchy(0, 1.5), stats.cauchy(), "are too wide; the IQR should be 2"),
        (stats.truncnorm(-2.2, 9), stats.norm(), "miss the lower tail; 1% should lie below -2.33"),
        (stats.truncnorm(-9, 2.2), stats.norm(), "miss the upper tail; 1% should lie above 2.33"),
        (stats.dgamma(2, scale=6**-0.5), stats.norm(), "have the wrong shape"),
        (stats.bernoulli(0.36), stats.bernoulli(0.3), "should equal"),
        (stats.poisson(10_020), stats.poisson(10_000), "lie too high"),
    ],
)
def test_a_wrong_distribution_fails_in_plain_words(rng, sampled, exact, words):
    report = check(sampled.rvs(SIZE, random_state=rng), exact)
    assert report.verdict == "fail"
    assert words in report.table.loc["x", "message"]


def test_one_missing_state_among_many_fails(rng):
    draws = rng.integers(59, size=SIZE)
    report = check(draws + (draws >= 30), stats.randint(0, 60))
    assert "visit 30 too seldom" in str(report)


@pytest.mark.parametrize(
    ("exact", "value"),
    [
        (stats.expon(), -1e-9),
        (stats.norm(), np.nan),
        (stats.norm(), np.inf),
        (stats.poisson(3), 2.5),
        (stats.rv_discrete(values=([0, 1, 2], [0.5, 0, 0.5])), 1),
        (stats.rv_histogram(([1, 0, 1], [0, 1, 2, 3]), density=True), 1.5),
    ],
)
def test_a_single_impossible_draw_fails(rng, exact, value):
    draws = exact.rvs(size=SIZE, random_state=rng)
    assert check(draws, exact).passed
    report = check(with_one_draw(draws, value), exact)
    assert report.verdict == "fail"
    assert "1 of 4,000 draws have probability zero" in str(report)


def test_a_single_stray_draw_fails(rng):
    assert "a draw lies at 9" in str(check(with_one_draw(rng.normal(size=SIZE), 9), stats.norm()))


@pytest.mark.parametrize(
    "exact",
    [
        stats.gamma(0.001),  # half of the draws underflow to zero
        stats.beta(0.02, 0.02),  # a quarter round to one
        stats.levy(),
        stats.norm(1e9, 1e-3),
        stats.poisson(1e7),
        stats.bernoulli(1e-6),
        stats.bernoulli(1),
        stats.zipf(2.5),
        stats.rv_discrete(values=([0.1, 0.25, 7.5], [0.2, 0.3, 0.5])),
    ],
)
def test_correct_draws_of_awkward_distributions_pass(rng, exact):
    draws = (
        exact.ppf(rng.random(SIZE)) if hasattr(exact, "xk") else exact.rvs(SIZE, random_state=rng)
    )
    tb.testing.assert_matches({"x": draws}, {"x": exact})


@pytest.mark.parametrize("new_style", [stats.Normal(mu=[0, 3]), stats.Binomial(n=10, p=0.3)])
def test_new_style_distributions(rng, new_style):
    draws = new_style.sample(SIZE, rng=rng)
    assert check(draws, new_style).passed
    assert check(draws + 1, new_style).verdict == "fail"


@pytest.mark.parametrize(
    "exact",
    [
        stats.dirichlet([2, 3, 4]),
        stats.multivariate_normal([1, 2], [[4, 1], [1, 1]]),
        stats.multivariate_t([1, 2], [[4, 1], [1, 1]], df=2),
    ],
)
def test_right_marginals_with_lost_dependence_fail(rng, exact):
    draws = exact.rvs(SIZE, random_state=rng)
    assert check(draws, exact).passed
    table = check(rng.permuted(draws, axis=1), exact).table
    assert table.loc["x[0]", "verdict"] == "pass"
    assert table.loc["x[0] & x[1]", "verdict"] == "fail"


def test_a_shared_scale_is_dependence_even_without_correlation(rng):
    exact = stats.multivariate_t([0, 0], df=1)
    assert "wrong dependence" in str(check(rng.standard_cauchy((*SIZE, 2)), exact))


def test_draws_off_the_simplex_fail(rng):
    draws = rng.dirichlet([2, 3, 4], SIZE)
    draws[2, 5, 0] += 0.01
    assert "draw 5 of chain 2" in str(check(draws, stats.dirichlet([2, 3, 4])))


@pytest.mark.parametrize("size", [(1, 1), (4, 3), (4, 30), (1, 100)])
def test_few_draws_are_inconclusive(rng, size):
    assert check(rng.normal(size=size), stats.norm()).verdict == "inconclusive"


def test_few_effective_draws_are_inconclusive(rng):
    report = check(np.repeat(rng.normal(size=(4, 10)), 100, axis=1), stats.norm())
    assert report.verdict == "inconclusive"
    assert "run the chains for longer" in str(report)


def test_chains_frozen_in_the_right_proportions_do_not_pass():
    report = check(np.repeat([[0], [1], [0], [1]], 1000, axis=1), stats.bernoulli(0.5))
    assert report.verdict == "inconclusive"


def test_one_frozen_chain_does_not_pass_even_if_the_total_looks_right(rng):
    draws = rng.random(SIZE) < 0.08
    draws[2] = False
    assert "chain 2 never moves" in str(check(draws, stats.bernoulli(0.06)))


def test_slow_chains_that_are_far_off_fail(rng):
    drift = 50 + rng.normal(size=SIZE).cumsum(axis=1) / 100
    assert check(drift, stats.norm()).verdict == "fail"


@pytest.mark.parametrize(
    "exact", [stats.beta(11, 0.3), stats.beta(1, 0.1), stats.gamma(0.02), stats.norm(1e5, 0.02)]
)
def test_rounding_to_single_precision_is_not_a_fault(rng, exact):
    uniform = rng.random(SIZE)
    assert check(exact.ppf(uniform).astype(np.float32), exact).passed
    assert check(exact.ppf(uniform**1.3).astype(np.float32), exact).verdict == "fail"


def test_copies_of_one_short_chain_do_not_pass(rng):
    evenly = stats.norm.ppf(rng.permutation(100) / 100 + 0.005)
    report = check(np.tile(evenly, (8, 1)), stats.norm())
    assert not report.passed
    assert "copies of each other" in str(report)


def test_a_chain_that_may_only_be_unlucky_passes_with_a_note(rng):
    draws = rng.random(SIZE) < 0.002
    draws[2] = False
    report = check(draws, stats.bernoulli(0.002))
    assert report.passed
    assert "frozen or only unlucky, in x" in str(report)


def test_a_walk_that_misses_a_heavy_tail_is_inconclusive_but_jumps_that_do_fail(rng):
    draws = np.tan(1.45 * (2 * stats.norm.cdf(autoregressive(rng, 0.8, 1000)[..., 0]) - 1))
    report = check(draws, stats.cauchy())
    assert report.verdict == "inconclusive"
    assert "short steps cross so heavy a tail too seldom" in str(report)
    assert check(rng.permuted(draws, axis=1), stats.cauchy()).verdict == "fail"


def test_resampled_draws_are_inconclusive_unless_far_off(rng):
    draws = rng.choice(rng.normal(size=200), SIZE)
    report = check(draws, stats.norm())
    assert report.verdict == "inconclusive"
    assert "values recur out of order" in str(report)
    assert check(draws + 2, stats.norm()).verdict == "fail"


def test_a_failure_of_draws_that_look_independent_warns_of_shuffling(rng):
    draws = autoregressive(rng, 0.9, 1000)[..., 0] + 1
    assert "shuffled" not in str(check(draws, stats.norm()))
    assert "If they were shuffled" in str(check(rng.permuted(draws, axis=1), stats.norm()))
