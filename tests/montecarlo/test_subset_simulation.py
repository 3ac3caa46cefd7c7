"""Subset simulation on one standard normal, whose tail probabilities are known."""

import numpy as np
import pytest
from scipy import stats

from tableball.montecarlo.subset_simulation import (
    ConditionalChains,
    Population,
    effective_ancestors,
    subset_simulation,
)

SIZE = 2000


def scored(x):
    return Population(x, x, (2 * x,))


def simulate(threshold, seed, moves=True):
    rng = np.random.default_rng(seed)

    def kernel(current, step):
        fresh = rng.standard_normal(len(current.scores))
        return scored(np.sqrt(1 - step**2) * current.positions + step * fresh) if moves else current

    chains = ConditionalChains([kernel], 0.45, thinning=3)
    return subset_simulation(scored(rng.standard_normal(SIZE)), chains, threshold, SIZE, 10**6)


def test_the_estimate_is_unbiased_and_its_error_is_its_spread():
    estimates = [simulate(4.5, seed).probability for seed in range(100)]
    ratios, errors = np.array([(x.value, x.error) for x in estimates]).T / stats.norm.sf(4.5)
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)
    assert errors.mean() == pytest.approx(ratios.std(), rel=0.3)


def test_the_hits_keep_what_is_attached_to_them():
    hits, ancestors, _ = simulate(4.5, seed=0)
    assert hits.scores.min() > 4.5
    assert len(ancestors) == len(hits.scores)
    np.testing.assert_array_equal(hits.attached[0], 2 * hits.positions)


def test_chains_that_never_move_give_only_a_bound():
    probability = simulate(4.5, seed=0, moves=False).probability
    assert not probability.reliable
    assert probability.interval()[1] > stats.norm.sf(4.5)


def test_effective_ancestors_count_the_pairs_that_share_one():
    ancestors = np.random.default_rng(0).geometric(0.2, 50)
    pairs = [first == second for first in ancestors for second in ancestors]
    assert effective_ancestors(ancestors) == pytest.approx(1 / np.mean(pairs))
