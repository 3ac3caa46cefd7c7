"""Comparisons, updates, powers and importance sampling on a plate. The data are invented."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests import oracles
from tests.plates import nested
from tests.plates.nested import (
    OUTER,
    SHARED,
    TAU,
    Nested,
    binomial,
    by_group,
    crossed,
    spread,
)

X, INNER = nested.line(farthest=32)
PRIOR = stats.norm.logpdf(X, 0, TAU) + INNER
SKIP = 50  # between the groups of a large plate that are compared
GROUP, HITS = np.array([0, 1, 2, 3, 4, 4, 0, 5]), np.array([2, 4, 4, 0, 6, 5, 1, 3])


def hierarchy(rows=slice(None)):
    with pm.Model() as model:
        x = pm.Normal("x", 0, spread(), shape=6)
        pm.Binomial("y", 6, logit_p=x[pm.Data("group", GROUP[rows])], observed=HITS[rows])
    return model


def truth_of(power=1.0):
    rows = np.reshape(power, (-1, 1)) * binomial(HITS[:, None], X)
    return Nested(OUTER, PRIOR, by_group(rows, GROUP, 6))


@pytest.fixture(scope="module")
def solved():
    model = hierarchy()
    return model, tb.solve(model), truth_of()


def test_quantiles_and_densities(solved):
    _, posterior, truth = solved
    for threshold in nested.THRESHOLDS:
        quantiles = posterior["x"].ppf(truth.of_groups(threshold >= X))
        np.testing.assert_allclose(quantiles, threshold, atol=1e-3)
    node = np.searchsorted(X, 0.3)
    density = truth.of_groups(X[node] == X) / np.exp(INNER[node])
    np.testing.assert_allclose(posterior["x"].pdf(X[node]), density, 1e-3)


def test_events_and_means_across_groups(solved):
    model, posterior, truth = solved
    x, given = model["x"], truth.given_outer(X)
    for event, expected in [
        (x > 0.5, truth.of_groups(X > 0.5)),
        (x <= -1, truth.of_groups(X <= -1)),
        (-pt.exp(x) > -1, truth.of_groups(X < 0)),
        (x[1] > x[2], 0.5),  # they have the same data
    ]:
        found = posterior.prob(event)
        assert (np.abs(found.value - expected) <= found.error + nested.ORACLE_ERROR).all()
        assert np.max(found.error) < 1e-3
    for quantity, expected in [
        (x[1] * x[2], (given[1] * given[2]) @ truth.weights),
        (x - x[0], (given - given[0]) @ truth.weights),
        (x / model["tau"], truth.of_groups(X / TAU)),
    ]:
        np.testing.assert_allclose(posterior.expect(quantity).value, expected, atol=1e-5)
    total = posterior.expect(x.sum(), random_seed=0)
    assert abs(total.value - truth.of_groups(X).sum()) < 4 * total.error + 1e-6


def test_comparisons_between_columns():
    hits = np.array([[2, 4], [4, 2], [0, 6], [3, 3], [2, 4]])
    with pm.Model():
        x = pm.Normal("x", 0, spread(), shape=hits.shape)
        pm.Binomial("y", 6, logit_p=x, observed=hits)
        pm.Deterministic("gap", x[:, 1] - x[:, 0])
        pm.Deterministic("is_better", x[:, 1] > x[:, 0])
        posterior = tb.solve()
    first, gap, inner = crossed(nested.SHORT_LINE, nested.line(farthest=16))
    prior = stats.norm.logpdf(first, 0, TAU) + stats.norm.logpdf(first + gap, 0, TAU) + inner
    truth = Nested(OUTER, prior, binomial(hits[:, :1], first) + binomial(hits[:, 1:], first + gap))
    nested.assert_matches(posterior, truth, SHARED, {"gap": gap}, 1e-4)
    nested.assert_cdf(posterior["gap"], truth, gap)
    np.testing.assert_allclose(posterior["is_better"].pmf(1), truth.of_groups(gap > 0), atol=1e-4)


def test_a_new_group_and_a_new_reading_of_an_old_one():
    with hierarchy() as model:
        pm.Normal("new_group", 0, model["tau"])
        pm.Binomial("again", 6, logit_p=model["x"][3])
        posterior = tb.solve()
    truth = truth_of()
    assert posterior["new_group"].var() == pytest.approx(truth.of_shared(TAU[:, 0] ** 2), 1e-5)
    expected = [truth.of_groups(np.exp(binomial(hits, X)))[3] for hits in range(7)]
    np.testing.assert_allclose(posterior["again"].pmf(np.arange(7)), expected, atol=1e-5)


def test_an_update_and_its_pickle_count_both_batches():
    updated = tb.solve(hierarchy(slice(5))).update({"group": GROUP[5:], "y": HITS[5:]})
    for posterior in (updated, pickle.loads(pickle.dumps(updated))):
        nested.assert_matches(posterior, truth_of(), SHARED, {"x": X})


@pytest.mark.parametrize("power", [0.3, 4.0, np.array([1, 0.5, 2, 0, 1, 0, 3, 1])], ids=str)
def test_powers_and_weights_on_rows(power):
    posterior, truth = tb.solve(hierarchy(), power={"y": power}), truth_of(power)
    nested.assert_moments(posterior, "x", truth.of_groups, X)
    nested.assert_moments(posterior, "tau", truth.of_shared, TAU[:, 0])


def test_a_power_path():
    powers = [0, 0.5, 1]
    path, truths = tb.power_path(powers, hierarchy(), var_names="x"), list(map(truth_of, powers))
    np.testing.assert_allclose(path["log_normaliser"], [t.log_evidence for t in truths], atol=1e-6)
    np.testing.assert_allclose(path["mean"]["x"], [t.of_groups(X) for t in truths], atol=1e-6)


@pytest.mark.parametrize(
    ("is_centred", "groups", "spacing"),
    [(True, 300, 0.0), (False, 1200, 1e-3)],
    ids=["few distinct groups", "so many that a surface stands in"],
)
def test_importance_sampling_above_a_plate(is_centred, groups, spacing):
    """Five coefficients are shared, but the data see only their sum, which is standard normal."""
    rng = np.random.default_rng(0)
    offsets = spacing * np.arange(groups)
    hits = rng.binomial(6, special.expit(offsets + rng.normal(0.5, 0.7, groups)))
    with pm.Model():
        mu = pm.Deterministic("mu", pm.Normal("b", 0, 5**-0.5, shape=5).sum())
        tau = spread()
        if is_centred:
            x = pm.Normal("raw", mu, tau, shape=groups)
        else:
            x = mu + tau * pm.Normal("raw", shape=groups)
        pm.Binomial("y", 6, logit_p=x + offsets, observed=hits)
        pm.Deterministic("some", x[::SKIP])
        posterior = tb.solve(tolerance=0.03)
    mu, log_tau, outer = crossed(
        oracles.rule(-0.2, 1.2, panels=2), oracles.rule(-1.7, 0.5, panels=2)
    )
    outer = outer + stats.norm.logpdf(mu) + stats.norm.logpdf(log_tau, -0.3, 0.25)
    prior = stats.norm.logpdf(X, mu[:, None], np.exp(log_tau)[:, None]) + INNER
    truth = Nested(outer, prior, binomial(hits[:, None], X + offsets[:, None]))
    assert (posterior.solution.parts[0].measure.bias > 0) == (spacing > 0)
    assert posterior.route == "importance"
    assert "in a plate" in str(posterior.plan)
    assert abs(posterior.log_evidence - truth.log_evidence) < 4 * posterior.log_evidence_error
    assert posterior.numerical_error <= 0.03
    for name, expect, values in [
        ("mu", truth.of_shared, mu),
        ("tau", truth.of_shared, np.exp(log_tau)),
        ("some", lambda values: truth.of_groups(values)[::SKIP], X),
    ]:
        mean = expect(values)
        sd = np.sqrt(expect(values**2) - mean**2)
        oracles.assert_moments(posterior[name], mean, sd, 4 * posterior.numerical_error)
    missed = np.abs(posterior["some"].cdf(0.5) - truth.of_groups(X <= 0.5)[::SKIP])
    np.testing.assert_array_less(
        missed, 4 * posterior["some"].distribution.accuracy(np.arange(len(missed)))
    )
    draws = oracles.draws_of(posterior, 200)
    nested.assert_mean(draws["some"], truth.of_groups(X)[::SKIP])


def test_a_group_keeps_its_moments_though_far_outer_points_leave_no_digits():
    y = np.random.default_rng(0).normal(size=(6, 5))
    with pm.Model():
        scale = pm.LogNormal("scale", pm.Normal("level"), 0.5, shape=5)
        pm.Normal("y", pm.Normal("mean", 0, 3, shape=5), scale, observed=y)
        posterior = tb.solve()
    levels, outer = nested.even(stats.norm(), 141)
    logs, step = np.linspace(-5, 5, 201, retstep=True)
    prior = stats.norm.logpdf(logs, levels[:, None], 0.5) + np.log(step)
    covariances = 9 + np.exp(2 * logs)[:, None, None] * np.eye(6)
    likelihood = np.array([stats.multivariate_normal.logpdf(y.T, cov=c) for c in covariances]).T
    truth = Nested(outer, prior, likelihood)
    np.testing.assert_allclose(posterior["scale"].mean(), truth.of_groups(np.exp(logs)), 1e-5)
