"""Masses and draws at large batches of points, and at far points, beside plain sums."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import tableball as tb
from tableball.plates import block
from tableball.plates.frames import Frames, fitted
from tableball.plates.rejection import drawn_by_rejection

# Invented, with groups that have no events or only events, and with copies of one group.
EVENTS = np.array([0, 3, 3, 12, 1, 3, 40, 7])
SIZES = np.array([25, 9, 9, 12, 60, 9, 90, 11])


@pytest.fixture
def pooled():
    """Return a plate of binomial groups, a function that makes its points, and its variable."""
    with pm.Model():
        x = pm.Normal("x", pm.Normal("mu"), pm.HalfNormal("tau"), shape=len(EVENTS))
        pm.Binomial("y", SIZES, logit_p=x, observed=EVENTS)
        [part] = tb.plan().parts
    [plate], (mu, tau) = part.collapse.blocks, part.outer
    return plate, lambda mus, taus: {mu: mus, tau: taus}, plate.variables[0]


def log_terms(x, mu, tau):
    """Return the terms that involve x, by group and node."""
    hits, misses = EVENTS[:, None], (SIZES - EVENTS)[:, None]
    return hits * special.log_expit(x) + misses * special.log_expit(-x) - ((x - mu) / tau) ** 2 / 2


def plain_log_mass(mu, tau):
    t = np.linspace(-1, 1, 4001) * np.arcsinh(abs(mu) + 12 * tau)
    logs = log_terms(np.sinh(t), mu, tau) + np.log(np.cosh(t) * (t[1] - t[0]))
    return special.logsumexp(logs, axis=1).sum()


def like_points(count):
    """Return a cloud of means and scales, with a few strays."""
    rng = np.random.default_rng(0)
    mus, taus = rng.normal(-0.5, 0.2, count), rng.lognormal(-0.3, 0.1, count)
    mus[:3], taus[:3] = [6, -9, 0], [0.3, 2.0, 0.05]
    return mus, taus


def test_a_large_batch_is_as_accurate_as_a_small_one(pooled, monkeypatch):
    plate, point, _ = pooled
    mus, taus = like_points(400)
    served, usual = [], block.settled_alike

    def noting(*args):
        for settled in usual(*args):
            served.extend(settled.points)
            yield settled

    monkeypatch.setattr(block, "settled_alike", noting)
    found = plate.log_mass(point(mus, taus))
    assert 300 < len(served) < 400
    expected = list(map(plain_log_mass, mus[:60], taus[:60]))
    np.testing.assert_allclose(found[:60], expected, rtol=0, atol=plate.tolerance)


@pytest.mark.parametrize(("mu", "tau"), [(0, 1e4), (3e3, 1e4), (-1e5, 1e7), (30, 1)])
def test_the_mass_at_a_far_point(pooled, mu, tau):
    plate, point, _ = pooled
    [found] = plate.log_mass(point(np.array([mu], float), np.array([tau], float)))
    assert found == pytest.approx(plain_log_mass(mu, tau), abs=0.01)


def test_draws_follow_each_groups_own_density_at_each_point(pooled):
    plate, point, variable = pooled
    kinds, count = 20, 6000
    mus, taus = like_points(kinds)
    taus[3] = 30.0
    kind = np.r_[np.arange(kinds), np.random.default_rng(1).integers(3, kinds, count - kinds)]
    with np.errstate(all="ignore"):
        drawn = plate.draw(point(mus[kind], taus[kind]), count, np.random.default_rng(2))[variable]
    x, shares = np.linspace(-150, 150, 60_001), np.empty(drawn.shape)
    for number in range(kinds):
        masses = special.softmax(log_terms(x, mus[number], taus[number]), axis=1)
        for group, cdf in enumerate(np.cumsum(masses, axis=1) - masses / 2):
            shares[group, kind == number] = np.interp(drawn[group, kind == number], x, cdf)
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 1e-3
    assert stats.kstest(shares.T, "uniform").pvalue.min() > 1e-4
    correlations = np.corrcoef(shares)[np.triu_indices(len(shares), 1)]
    assert np.abs(correlations).max() < 4 / np.sqrt(count)


def test_rejection_is_exact_in_a_poor_frame_and_gives_up_in_a_useless_one():
    count = 20_000
    centre = np.r_[50.0, np.full(count, 1.5)][None, :, None]
    frames = Frames(centre, np.full((1, count + 1, 1, 1), 0.6))

    def log_density(points, u):
        return 2 * u[:, 0] - np.exp(u[:, 0])

    with np.errstate(all="ignore"):
        [[drawn]], is_drawn = drawn_by_rejection(
            log_density, frames, np.array([1]), np.random.default_rng(0)
        )
    assert not is_drawn[0]
    assert is_drawn.mean() > 0.99
    assert stats.kstest(drawn[is_drawn], stats.loggamma(2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("dimensions", [2, 3])
def test_rejection_follows_a_skewed_and_tilted_density(dimensions):
    rng, count = np.random.default_rng(dimensions), 8000
    mixing = np.eye(dimensions) + np.tril(rng.normal(size=(dimensions, dimensions)), -1)
    shapes = np.array([1.0, 6.0, 2.5])[:dimensions]

    def log_density(points, u):
        logs = np.einsum("ij,gjpn->gpni", mixing, u)  # which are independent logs of gammas
        return (shapes * logs - np.exp(logs)).sum(axis=-1)

    unit = np.broadcast_to(np.eye(dimensions), (1, count, dimensions, dimensions))
    with np.errstate(all="ignore"):
        frames = fitted(log_density, Frames(np.zeros(unit.shape[:-1]), unit))
        drawn, is_drawn = drawn_by_rejection(log_density, frames, np.array([2]), rng)
    assert is_drawn.mean() > 0.99
    logs = mixing @ drawn[..., is_drawn].reshape(dimensions, -1)
    shares = stats.loggamma(shapes[:, None]).cdf(logs)
    assert stats.kstest(shares.T, "uniform").pvalue.min() > 1e-3
    assert np.abs(np.corrcoef(shares) - np.eye(dimensions)).max() < 4 / np.sqrt(2 * count)
