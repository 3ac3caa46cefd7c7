import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import BruteForce, assert_distribution, assert_moments, draws_of, rule, states

MOVES = np.array([[0.8, 0.2, 0.0], [0.1, 0.6, 0.3], [0.3, 0.0, 0.7]])
LEVELS = np.array([-1.0, 0.5, 2.0])


def forward_backward(y, moves=MOVES):
    emissions = stats.norm.pdf(y[:, None], LEVELS)
    forward, backward, log_evidence = [np.full(3, 1 / 3)], [np.ones(3)], 0.0
    for t, emission in enumerate(emissions):
        step = (forward[-1] @ moves if t else forward[-1]) * emission
        log_evidence += np.log(step.sum())
        forward.append(step / step.sum())
    for emission in emissions[:0:-1]:
        step = moves @ (emission * backward[-1])
        backward.append(step / step.sum())
    both = np.array(forward[1:]) * backward[::-1]
    return log_evidence, both / both.sum(axis=1, keepdims=True)


def chain_of_scalars(length):
    z = [pm.Categorical("z0", np.full(3, 1 / 3))]
    for t in range(1, length):
        z.append(pm.Categorical(f"z{t}", pt.constant(MOVES)[z[-1]]))
    return pm.Deterministic("z", pt.stack(z))


def chain_by_potential(length):
    z = pm.Categorical("z", np.full(3, 1 / 3), shape=length)
    pm.Potential("moves", pt.log(3 * pt.constant(MOVES)[z[:-1], z[1:]]).sum())
    return z


def chain_by_scan(length):
    def dist(first, size):
        def step(previous, rng):
            rng, state = pm.Categorical.dist(
                pt.constant(MOVES)[previous], rng=rng, return_next_rng=True
            )
            return state, rng

        rng = pytensor.shared(np.random.default_rng())
        return pytensor.scan(
            step, outputs_info=[first, rng], n_steps=length - 1, return_updates=False
        )[0]

    first = pm.Categorical("first", np.full(3, 1 / 3))
    return pm.Deterministic(
        "z", pt.concatenate([[first], pm.CustomDist("rest", first, dist=dist, dtype="int64")])
    )


@pytest.mark.parametrize(
    ("chain", "length"), [(chain_of_scalars, 60), (chain_by_potential, 1500), (chain_by_scan, 40)]
)
def test_hidden_markov_chain(chain, length):
    y = np.random.default_rng(0).normal(0.5, 1.5, length)
    with pm.Model() as model:
        pm.Normal("y", pt.constant(LEVELS)[chain(length)], 1, observed=y)
    log_evidence, chances = forward_backward(y)
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-9)
    np.testing.assert_allclose(posterior["z"].pmf(np.arange(3)[:, None]).T, chances, atol=1e-12)
    z = draws_of(posterior, 200)["z"]
    assert (MOVES[z[:, :-1], z[:, 1:]] > 0).all()


def test_hidden_markov_chain_with_unknown_stickiness():
    y = np.random.default_rng(1).normal(np.repeat([-1, 2, 0.5], 15))
    with pm.Model() as model:
        stay, z = pm.Beta("stay", 1, 1), pm.Categorical("z", np.full(3, 1 / 3), shape=45)
        pm.Potential("moves", pt.log(3 * pt.switch(pt.eq(z[1:], z[:-1]), stay, (1 - stay) / 2)))
        pm.Normal("y", pt.constant(LEVELS)[z], 1, observed=y)
    grid, logs = rule(0, 1, panels=3)
    each = [forward_backward(y, np.where(np.eye(3), s, (1 - s) / 2)) for s in grid]
    logs = logs + [log_evidence for log_evidence, _ in each]
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-8)
    expected = np.tensordot(special.softmax(logs), [chances for _, chances in each], 1)
    np.testing.assert_allclose(posterior["z"].pmf(2), expected[:, 2], atol=1e-8)


def test_a_stack_of_labels_equals_the_marginalised_mixture():
    y = np.random.default_rng(2).normal(np.repeat([0.0, 3.0], [200, 100]))
    with pm.Model() as labelled:
        z = pm.Bernoulli("z", pm.Beta("share", 2, 2), shape=300)
        pm.Normal("y", z * pm.Normal("gap", 2, 1), 1, observed=y)
    with pm.Model() as marginalised:
        share, gap = pm.Beta("share", 2, 2), pm.Normal("gap", 2, 1)
        pm.NormalMixture("y", pt.stack([1 - share, share]), pt.stack([0, gap]), 1, observed=y)
    truth = BruteForce(marginalised, share=rule(0.1, 0.6, panels=3), gap=rule(2, 4, panels=3))
    for model in (marginalised, labelled):
        truth.assert_matches(posterior := tb.solve(model))
    share, gap = (truth.points[name][:, None] for name in ("share", "gap"))
    chances = special.expit(special.logit(share) + gap * y - gap**2 / 2)
    np.testing.assert_allclose(posterior["z"].mean(), truth.expect(chances), atol=1e-6)


def test_groups_within_groups_and_a_global_parent():
    with pm.Model() as model:
        season = pm.Bernoulli("season", 0.4)
        house = pm.Bernoulli("house", 0.2 + 0.5 * season, shape=3)
        person = pm.Bernoulli("person", 0.1 + 0.7 * house[[0, 0, 1, 2, 2]])
        pm.Bernoulli("test", 0.05 + 0.9 * person[[0, 1, 1, 2, 3]], observed=[1, 0, 1, 0, 1])
    BruteForce(
        model, season=states([0, 1]), house=states([0, 1], 3), person=states([0, 1], 5)
    ).assert_matches(tb.solve(model), 1e-10)


def test_a_grid_of_neighbours():
    with pm.Model() as model:
        spin = pm.Bernoulli("spin", 0.4, shape=9)
        grid = spin.reshape((3, 3))
        pm.Potential(
            "bonds",
            0.7 * (pt.eq(grid[1:], grid[:-1]).sum() + pt.eq(grid[:, 1:], grid[:, :-1]).sum()),
        )
        pm.Normal("y", spin, 1, observed=np.linspace(-1, 2, 9))
    BruteForce(model, spin=states([0, 1], 9)).assert_matches(tb.solve(model), 1e-10)


def test_observed_sum_of_many():
    with pm.Model() as model:
        ill = pm.Bernoulli("ill", 0.3, shape=40)
        pm.Binomial("reported", ill.sum(), 0.5, observed=9)
        pm.Deterministic("total", ill.sum())
    posterior = tb.solve(model)
    assert_distribution(posterior["total"], stats.binom(31, 0.15 / 0.85, loc=9), 1e-10)
    np.testing.assert_allclose(posterior["ill"].mean(), (9 + 31 * 0.15 / 0.85) / 40)
    assert posterior.log_evidence == pytest.approx(stats.binom.logpmf(9, 40, 0.15))


def test_observed_sum_of_two_unbounded_counts():
    with pm.Model() as model:
        pm.DiracDelta("total", pm.Poisson("a", 3) + pm.Poisson("b", 6), observed=70)
    posterior = tb.solve(model)
    assert_distribution(posterior["a"], stats.binom(70, 1 / 3), 1e-10)
    assert posterior.log_evidence == pytest.approx(stats.poisson.logpmf(70, 9))


def test_unbounded_counts_in_a_stack_under_an_unknown_rate():
    seen = np.array([3, 0, 7, 2, 60])
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("n", pm.Gamma("rate", 2, 0.1), shape=5), 0.4, observed=seen)
    posterior, shape, rate = tb.solve(model), 2 + seen.sum(), 0.1 + 5 * 0.4
    assert_distribution(posterior["rate"], stats.gamma(shape, scale=1 / rate))
    assert_distribution(posterior["n"], stats.nbinom(shape, rate / (rate + 0.6), loc=seen))
    assert posterior.numerical_error < 1e-6
    assert (posterior["n"].support()[1] == np.inf).all()


def test_a_count_whose_second_mode_is_beyond_a_deep_gap():
    with pm.Model() as model:
        n = pm.Mixture("n", [0.5, 0.5], pm.Poisson.dist([3, 900]))
        pm.Bernoulli("y", pt.switch(n > 100, 0.9, 0.3), observed=1)
    assert tb.solve(model)["n"].sf(100) == pytest.approx(0.75)


@pytest.mark.parametrize("scale", [lambda: 1.0, lambda: pm.Gamma("scale", 400, 400)])
def test_a_count_whose_far_mode_belongs_to_a_rare_state(scale):
    with pm.Model() as model:
        n = pm.Poisson("n", pt.switch(pm.Bernoulli("rare", 1e-6), 900, 3) * scale())
        pm.Bernoulli("y", pt.switch(n > 100, 0.9, 1e-6), observed=1)
    assert tb.solve(model)["rare"].mean() == pytest.approx(0.9 / (0.9 + 1 - 1e-6), abs=1e-6)


def test_two_switch_points():
    y, t = np.array([1, 0, 2, 7, 9, 6, 8, 2, 3, 2]), np.arange(10)
    with pm.Model() as model:
        first = pm.DiscreteUniform("first", 0, 8)
        second = pm.DiscreteUniform("second", first + 1, 9)
        rate = pm.Gamma("rate", 2, 0.5, shape=3)
        pm.Poisson("y", rate[(t >= first).astype(int) + (t >= second)], observed=y)
    pairs = np.array([(i, j) for i in range(9) for j in range(i + 1, 10)])
    member = ((t >= pairs[:, :1]).astype(int) + (t >= pairs[:, 1:]))[:, None] == np.arange(3)[
        :, None
    ]
    a, b = 2 + member @ y, 0.5 + member.sum(-1)
    weights = special.softmax((special.gammaln(a) - a * np.log(b)).sum(1) - np.log(9 - pairs[:, 0]))
    posterior, mean = tb.solve(model), weights @ (a / b)
    assert posterior.numerical_error == 0
    assert_moments(
        posterior["rate"], mean, np.sqrt(weights @ (a / b**2 + (a / b - mean) ** 2)), 1e-10
    )
    assert posterior["second"].mean() == pytest.approx(weights @ pairs[:, 1])


def test_thousands_of_conflicting_observations_do_not_underflow():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5)
        copy = pm.Bernoulli("copy", z)
        pm.Bernoulli("for", pt.switch(z, 0.9, 0.1), observed=np.ones(3000))
        pm.Bernoulli("against", pt.switch(copy, 0.1, 0.9), observed=np.ones(2999))
    assert tb.solve(model)["z"].mean() == pytest.approx(0.9)


def test_an_undefined_entry_matters_only_in_a_possible_state():
    def build(chances):
        with pm.Model() as model:
            pm.Normal("y", pt.constant([0.0, 1.0])[pm.Categorical("z", chances)], observed=0.5)
        return model

    assert tb.solve(build([0.5, 0.5, 0.0]))["z"].mean() == pytest.approx(0.5)
    with pytest.raises(tb.NoExactSolution, match="NaN"):
        tb.solve(build([0.5, 0.25, 0.25]))


def test_labels():
    with pm.Model(coords={"door": ["red", "blue"]}) as model:
        pm.Bernoulli(
            "y",
            pt.constant([0.2, 0.6])[pm.Categorical("z", pm.Data("p", [0.5, 0.5], dims="door"))],
            observed=1,
        )
    posterior = tb.solve(model)
    assert posterior["z"].pmf("blue") == pytest.approx(0.75)
    assert posterior.summary()["probability"].to_dict() == pytest.approx(
        {"z = red": 0.25, "z = blue": 0.75}
    )
    with pytest.raises(KeyError, match="green"):
        posterior["z"].pmf("green")


@pytest.mark.parametrize("strength", [1, 2000])
def test_a_bucket_too_large_to_build_whole(strength):
    """Two tables meet in one vertex. At the greater strength, their product would underflow."""
    rng, size = np.random.default_rng(0), 12
    left, right, across = strength * rng.normal(size=(3, size, size, size))
    left[rng.random(left.shape) < 0.2] = -np.inf
    with pm.Model() as model:
        v, w, x, y, z = (pm.DiscreteUniform(name, 0, size - 1) for name in "vwxyz")
        pm.Potential("left", pt.constant(left)[v, w, x])
        pm.Potential("right", pt.constant(right)[y, v, z])
        pm.Potential("one", pt.constant(across)[w, y, z])
        pm.Potential("other", pt.constant(across)[x, z, y])
        pm.Deterministic("gap", w - x)
    logs = (
        left[..., None, None]
        + right.transpose(1, 0, 2)[:, None, None]
        + across[:, None]
        + across.transpose(0, 2, 1)
    )
    posterior, joint = tb.solve(model), special.softmax(logs)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs) - 5 * np.log(size))
    draws = draws_of(posterior, 4000)
    for axis, name in enumerate("vwxyz"):
        chances = np.moveaxis(joint, axis, 0).reshape(size, -1).sum(axis=1)
        np.testing.assert_allclose(
            posterior[name].pmf(range(size)), chances, rtol=1e-9, atol=1e-300
        )
        np.testing.assert_allclose(
            np.bincount(draws[name], minlength=size) / 4000, chances, atol=0.03
        )
    assert posterior["gap"].pmf(0) == pytest.approx(np.einsum("vwwyz->", joint), rel=1e-9)


def test_tables_indexed_twice_from_the_end_or_in_part():
    table = np.random.default_rng(0).dirichlet(np.ones(3), (3, 4))
    with pm.Model() as model:
        a, b = pm.Categorical("a", [0.2, 0.3, 0.5]), pm.DiscreteUniform("b", -2, 1)
        pm.Categorical("twice", pt.constant(table)[a, a], observed=2)
        pm.Categorical("wrapped", pt.constant(table)[a, b], observed=0)
        pm.Categorical("fixed", pt.constant(table)[a, -1], observed=1)
    rows = np.arange(3)
    joint = (
        table[:, [2, 3, 0, 1], 0]
        * ([0.2, 0.3, 0.5] * table[rows, rows, 2] * table[:, 3, 1])[:, None]
    )
    posterior = tb.solve(model)
    np.testing.assert_allclose(posterior["a"].pmf(rows), joint.sum(axis=1) / joint.sum())
    np.testing.assert_allclose(posterior["b"].pmf(range(-2, 2)), joint.sum(axis=0) / joint.sum())


@pytest.mark.parametrize("slope", [1, 60])
def test_an_enumerated_state_is_drawn_jointly_with_an_integrated_variable(slope):
    """At the greater slope, each state's density is far rougher than their sum."""
    with pm.Model() as model:
        state = pm.Bernoulli("state", logit_p=slope * (pm.Logistic("x") - 0.3))
        pm.Normal("y", pm.Normal("level", 0, 1 + state), pt.sqrt(4 - 3 * state), observed=1.0)
    draws = draws_of(tb.solve(model), 200_000)  # y has variance 5 in both states, and says nothing
    middles = special.logit((np.arange(40_000) + 0.5) / 40_000).reshape(40, -1)
    chances = special.expit(slope * (middles - 0.3)).mean(axis=1)
    expected = 5000 * np.r_[1 - chances, chances]
    cell = 40 * draws["state"] + (40 * special.expit(draws["x"])).astype(int)
    counts, likely = np.bincount(cell, minlength=80), expected > 5
    assert counts[~likely].sum() <= stats.poisson.isf(1e-4, expected[~likely].sum() + 1e-9)
    assert stats.chisquare(counts[likely], expected[likely], sum_check=False).pvalue > 1e-4
