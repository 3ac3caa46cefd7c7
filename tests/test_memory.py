"""A call answers within the memory budget, or refuses before it takes the memory."""

import gc
import pickle
import tracemalloc
import weakref
from contextlib import contextmanager

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball import limits, memory
from tableball.solving import solution
from tableball.solving.part import Part
from tests.oracles import draws_of

BUDGET = 16_000_000


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    with pm.Model():  # so that no import is counted
        pm.Normal("y", pm.Bernoulli("z", 0.5), observed=1)
        tb.solve().summary(), tb.solve().sample(1)
    monkeypatch.setattr(limits, "MEMORY_BYTES", BUDGET)


@contextmanager
def within(limit=BUDGET):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


class Owner:
    def __init__(self, share):
        self.share, self.computed = share, 0

    @memory.kept
    def value(self):
        self.computed += 1
        return np.empty(int(self.share * BUDGET), np.uint8)


def test_the_oldest_kept_values_give_way_and_come_back():
    owners = [Owner(0.2) for _ in range(3)]
    for owner in [*owners, *owners[::-1]]:
        assert len(owner.value) == 0.2 * BUDGET
    assert [owner.computed for owner in owners] == [2, 1, 1]


def test_steps_share_the_budget_with_each_other_and_with_kept_values():
    owner, cells = Owner(0.3), 0.4 * BUDGET / memory.CELL
    with memory.reserve(cells, "the first"):
        assert len(owner.value) == len(owner.value)
        assert owner.computed == 1
        with memory.reserve(cells, "the second"):
            assert "value" not in vars(owner)
            with pytest.raises(tb.NoExactSolution, match=r"the third would take 0\.0192 GB"):
                memory.check(cells, "the third")
    assert memory.fits(2 * cells)


def test_an_interned_result_is_shared_only_while_it_is_held_and_only_by_equal_calls():
    made = memory.interned(lambda *arguments: Owner(0))
    grid = np.arange(6).reshape(2, 3)
    first = made(grid, 4)
    assert made(np.asfortranarray(grid), 4) is first
    for other in [(grid, 5), (grid[::-1], 4), (grid.reshape(3, 2), 4), (grid.view(float), 4)]:
        assert made(*other) is not first
    with memory.reserve(1000, "a step that leaves less room"):
        assert made(grid, 4) is not first
    watched = weakref.ref(first)
    del first
    assert watched() is None


def serial_numbers(top, name=""):
    pm.DiscreteUniform(f"y{name}", 1, pm.DiscreteUniform(f"n{name}", 1, top), observed=[7, 31, 4])


def many_rows(size):
    pm.Binomial("y", pm.DiscreteUniform("n", 1, size // 50), 0.3, observed=np.arange(200) % 9)


def many_labels(size):
    pm.Normal("y", pm.Bernoulli("z", 0.3, shape=size // 8), observed=np.ones(size // 8))


def pair(size):
    a, b = (pm.DiscreteUniform(name, 1, int((3 * size) ** 0.5)) for name in "ab")
    pm.Normal("y", pm.Deterministic("ratio", a / b), observed=2)


def long_sum(size):
    z = pm.Bernoulli("z", 0.3, shape=int(size ** (1 / 3)))
    pm.Binomial("y", pm.Deterministic("total", z.sum()), 0.5, observed=9)


def dense_gaussian(size):
    pm.Normal("y", pm.Normal("x", shape=int(size**0.5)).sum(), observed=3)


def gaussian_field(size):
    x = pm.Normal("x", shape=(int(size**0.5) // 6,) * 2)
    pm.Potential("smooth", -((x[1:] - x[:-1]) ** 2).sum() - ((x[:, 1:] - x[:, :-1]) ** 2).sum())


@pytest.mark.parametrize(
    "build",
    [serial_numbers, many_rows, many_labels, pair, long_sum, dense_gaussian, gaussian_field],
)
def test_a_growing_model_is_answered_within_the_budget_until_it_is_refused(build):
    for doublings in range(8):
        with pm.Model() as model:
            build(40_000 * 2**doublings)
        with within():
            try:
                posterior = tb.solve(model)
                for marginal in [posterior[name] for name in posterior]:
                    marginal.std(), marginal.median(), marginal.sf(1)
                posterior.sample(2, chains=1, random_seed=0)
            except tb.NoExactSolution as refusal:
                reason = str(refusal)
                break
    else:
        pytest.fail("it was never refused")
    assert doublings > 0
    assert "GB of memory" in reason


def test_a_table_past_the_budget_is_refused_before_it_is_filled():
    with pm.Model() as model:
        serial_numbers(1_000_000)
    with within(BUDGET / 10), pytest.raises(tb.NoExactSolution, match=r"tables for n .* GB"):
        tb.solve(model)


def test_parts_that_could_not_all_be_held_take_turns():
    tops = 120_000 + np.arange(12)
    with pm.Model() as model:
        for top in tops:
            serial_numbers(top, top)
    with within():
        posterior = tb.solve(model)
        table, draws = posterior.summary(), draws_of(posterior, 2000)
    for top in tops:
        values = np.arange(31, top + 1)
        chances = values**-3.0 / (values**-3.0).sum()
        assert table.loc[f"n{top}", "mean"] == pytest.approx(chances @ values, rel=1e-10)
        assert posterior[f"n{top}"].sf(50) == pytest.approx(chances[values > 50].sum())
        assert (draws[f"n{top}"] > 50).mean() == pytest.approx(chances[values > 50].sum(), abs=0.05)


def test_a_table_with_large_intermediates_is_filled_in_tiles():
    data, a, b = np.linspace(20, 40, 3000), np.arange(60)[:, None], np.arange(1, 31)
    with pm.Model() as model:
        centre, scale = pm.DiscreteUniform("a", 0, 59), pm.DiscreteUniform("b", 1, 30)
        pm.Normal("y", pt.abs((data - centre) / scale).mean(), observed=0.7)
    logs = stats.norm.logpdf(0.7, np.abs(data - a).mean(axis=1, keepdims=True) / b)
    with within():
        chances = tb.solve(model)["a"].pmf(a[:, 0])
    np.testing.assert_allclose(chances, special.softmax(logs).sum(axis=1), rtol=1e-9)


def test_parts_solved_for_leaves_are_let_go():
    def living():
        gc.collect()
        return sum(type(x) is Part for x in gc.get_objects())

    with pm.Model() as model:
        parent = pm.Bernoulli("parent", 0.4)
        leaves = [pm.Poisson(f"leaf{i}", 1 + i * parent) for i in range(12)]
    before, posterior = living(), tb.solve(model)
    for i, leaf in enumerate(leaves):
        assert posterior[leaf.name].mean() == pytest.approx(1 + 0.4 * i)
    assert living() - before <= solution.RECENT_PARTS + 1


def test_large_marginals_are_pickled_without_their_parts():
    with pm.Model() as model:
        pm.DiscreteUniform("n", 1, 999), pm.Normal("x", 2, shape=999)
    posterior = tb.solve(model)
    assert pickle.loads(pickle.dumps(posterior["n"])).mean() == pytest.approx(500)
    assert pickle.loads(pickle.dumps(posterior["x"])).mean() == pytest.approx(2)


def star(strength):
    """Each of two tables has 13,824 cells, and the bucket where they meet has 8 million."""
    left, right, across = strength * np.random.default_rng(0).normal(size=(3, 24, 24, 24))
    with pm.Model() as model:
        v, w, x, y, z = (pm.DiscreteUniform(name, 0, 23) for name in "vwxyz")
        pm.Potential("left", pt.constant(left)[v, w, x])
        pm.Potential("right", pt.constant(right)[v, y, z])
        for one, other in [(w, y), (w, z), (x, y), (x, z)]:
            pm.Potential(one.name + other.name, pt.constant(across[0])[one, other])
    return model, left, right, across[0]


def test_draws_from_a_bucket_too_large_to_build_whole(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 2 * BUDGET)
    model, left, right, across = star(1)
    with within(2 * BUDGET):
        draws = draws_of(tb.solve(model), 20_000)
    tables = map(np.exp, [left, right, *[across] * 4])
    joint = np.einsum("vwx,vyz,wy,wz,xy,xz->vw", *tables, optimize=True).ravel()
    counts = np.bincount(24 * draws["v"] + draws["w"], minlength=24**2)
    assert stats.chisquare(counts, 20_000 * joint / joint.sum()).pvalue > 1e-4


def test_a_bucket_that_must_be_built_whole_after_all_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 2 * BUDGET)
    with within(2 * BUDGET), pytest.raises(tb.NoExactSolution, match="wide range"):
        tb.solve(star(2000)[0])


def test_predictions_with_many_coefficients_each():
    rng = np.random.default_rng(0)
    old, new, y = rng.normal(size=(20, 60)), rng.normal(size=(3000, 60)), rng.normal(size=20)
    with pm.Model() as model:
        slopes = pm.Normal("slopes", shape=60)
        pm.Normal("y", old @ slopes, 1 + pm.DiscreteUniform("noise", 0, 9), observed=y)
        pm.Deterministic("new", new @ slopes)
    with within():
        marginal = tb.solve(model)["new"]
        mean, var = marginal.mean(), marginal.var()
    spreads = [old @ old.T + sd**2 * np.eye(20) for sd in range(1, 11)]
    weights = special.softmax([stats.multivariate_normal.logpdf(y, cov=c) for c in spreads])
    gains = np.array([new @ old.T @ np.linalg.inv(c) for c in spreads])
    means, variances = gains @ y, (new**2).sum(axis=1) - (gains * (new @ old.T)).sum(axis=2)
    np.testing.assert_allclose(mean, weights @ means, atol=1e-9)
    np.testing.assert_allclose(var, weights @ (variances + (means - mean) ** 2))


def test_variances_that_fill_in_are_found_in_halves():
    with pm.Model() as model:
        gaussian_field(150**2)
    path = np.diff(np.eye(25), axis=0)
    links = np.vstack([np.kron(path, np.eye(25)), np.kron(np.eye(25), path)])
    expected = np.diag(np.linalg.inv(np.eye(625) + 2 * links.T @ links))
    np.testing.assert_allclose(tb.solve(model)["x"].var().ravel(), expected)


def test_a_mixture_past_the_budget_has_moments_but_no_quantiles():
    y = np.random.default_rng(0).normal(0, 2, 10_000)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, pm.HalfNormal("tau", 3), shape=len(y)), observed=y)
    with within():
        marginal = tb.solve(model)["x"]
        with pytest.raises(tb.NoExactSolution, match=r"10,000 elements .* GB"):
            marginal.median()
    np.testing.assert_allclose(marginal.mean(), y * (1 - 1 / np.mean(y**2)), rtol=1e-3)


def test_values_at_many_states_are_merged_as_they_come():
    times, y = np.arange(1000), np.zeros(1000)
    with pm.Model() as model:
        late = pm.Deterministic("late", times > pm.DiscreteUniform("change", 0, 999))
        pm.Normal("y", pm.Normal("level") * (2 * late - 1), observed=y)  # it says nothing
    with within():
        chances = tb.solve(model)["late"].mean()
    np.testing.assert_allclose(chances, times / 1000, atol=1e-12)
