"""Subset simulation: the probability of a rare event, as a product of larger conditional ones.

Each draw has a score, and the event is that the score exceeds a threshold. At each level, an
intermediate threshold is set so that a fixed share of the draws exceed it. Those draws are the
seeds of Markov chains that stay above it, and the chains' states are the next level's draws. See
Au and Beck (2001), "Estimation of small failure probabilities in high dimensions by subset
simulation".

The error is estimated from the genealogy of the draws, as for a particle filter: see Lee and
Whiteley (2018), "Variance estimation in the particle filter". Every draw has one ancestor among the
first draws, which were independent. So the variance follows from how unevenly the ancestors share
the final hits, whatever the dependence along a chain or between levels.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.montecarlo.estimate import Estimate

LEVEL_PROBABILITY = 0.15  # Au and Beck's p0. This is near the least variance for a given cost
# Few ancestors are a sign of chains that mix badly, and then the error itself is underestimated.
ENOUGH_ANCESTORS = 20
SMALLEST_PROBABILITY = 1e-280  # it leaves room for its error before floats run out
FIRST_STEP_SIZE = 0.7  # the first level is broad, so steps start large. They are then adapted
ADAPTATION_RATE = 2  # the change in the log step size, for each unit of excess acceptance


class Population(NamedTuple):
    """Some draws. Each array has a row for each of them.

    Attributes
    ----------
    scores : ndarray
        Higher is nearer to the event.
    positions : ndarray
        The coordinates in which the chains move.
    attached : tuple of ndarray
        Anything else that is computed from the positions, and should be kept with them.
    """

    scores: Array
    positions: Array
    attached: tuple[Array, ...] = ()

    def take(self, rows: Array) -> "Population":
        """Return these rows."""
        return _combined(lambda x: x[rows], self)


type Kernel = Callable[[Population, float], Population]
"""Takes draws and a step size up to 1, and moves each by a step that is reversible for the whole
distribution. It rejects a step by giving it a score of -inf."""


class ConditionalChains:
    """Markov chains for the distribution given that the score is above a threshold.

    A reversible step that is undone whenever it falls to the threshold has that distribution.

    Parameters
    ----------
    kernels : sequence of Kernel
        Used in turn. Each has its own step size, which carries over to the next level.
    target_acceptance : float
        The share of steps that the step sizes are adapted to have accepted.
    thinning : int
        The number of steps from one draw to the next.
    """

    def __init__(
        self, kernels: Sequence[Kernel], target_acceptance: float, thinning: int = 1
    ) -> None:
        self._kernels_in_turn = cycle(kernels)
        self._step_sizes = dict.fromkeys(kernels, FIRST_STEP_SIZE)
        self._target_acceptance, self.thinning = target_acceptance, thinning

    def run(self, seeds: Population, threshold: float, length: int) -> Population:
        """Return `length` draws from each seed: all the seeds, then all the next, and so on."""
        visited = [seeds]
        for _ in range(length - 1):
            current = visited[-1]
            for kernel in islice(self._kernels_in_turn, self.thinning):
                current = self._step(kernel, current, threshold)
            visited.append(current)
        return _combined(lambda *arrays: np.concatenate(arrays), *visited)

    def _step(self, kernel: Kernel, current: Population, threshold: float) -> Population:
        proposed = kernel(current, self._step_sizes[kernel])
        accepted = proposed.scores > threshold
        change = np.exp(ADAPTATION_RATE * (accepted.mean() - self._target_acceptance))
        self._step_sizes[kernel] = min(1.0, self._step_sizes[kernel] * change)
        # Transposed, the rows lie along the last axis, where `accepted` broadcasts.
        return _combined(lambda new, old: np.where(accepted, new.T, old.T).T, proposed, current)


class SubsetResult(NamedTuple):
    """The draws that reached the event, the ancestor of each, and the event's probability."""

    hits: Population
    ancestors: Array
    probability: Estimate


def subset_simulation(
    population: Population, chains: ConditionalChains, threshold: float, calls: int, max_calls: int
) -> SubsetResult:
    """Estimate P(score > threshold).

    Parameters
    ----------
    population : Population
        Independent draws. Every level has about as many.
    chains : ConditionalChains
    threshold : float
    calls, max_calls : int
        How many draws have been scored so far, and how many may be in all.
    """
    size, first_hits = len(population.scores), int((population.scores > threshold).sum())
    ancestors = np.arange(size)
    reached = 1.0  # the probability of exceeding the latest intermediate threshold
    trusted = 1.0  # the same for the last one whose seeds had enough ancestors
    while reached > SMALLEST_PROBABILITY:
        intermediate = _intermediate_threshold(population.scores, threshold)
        if intermediate is None:
            break
        seeds = np.flatnonzero(population.scores > intermediate)
        length = max(2, round(size / len(seeds)))
        cost = len(seeds) * (length - 1) * chains.thinning
        if calls + cost > max_calls:
            break
        reached *= len(seeds) / len(population.scores)
        if effective_ancestors(ancestors[seeds]) >= ENOUGH_ANCESTORS:
            trusted = reached
        population = chains.run(population.take(seeds), intermediate, length)
        ancestors = np.tile(ancestors[seeds], length)
        calls += cost

    hit = population.scores > threshold
    value, independent_hits = reached * hit.mean(), effective_ancestors(ancestors[hit])
    has_enough = independent_hits >= ENOUGH_ANCESTORS
    first_draws_bound_it_better = trusted > 1 / size
    if reached == 1 or (not has_enough and first_draws_bound_it_better):
        probability = Estimate.counted(first_hits, size, calls)
    else:
        # With too few ancestors, all that is known is that `trusted` is an upper bound.
        effective = independent_hits / value if has_enough else 1 / trusted
        probability = Estimate.of_share(value, effective, "guided", len(hit), int(hit.sum()), calls)
    return SubsetResult(population.take(hit), ancestors[hit], probability)


def effective_ancestors(ancestors: Array) -> float:
    """Return Kish's effective sample size, as if draws with the same ancestor were identical."""
    descendants = np.bincount(ancestors).astype(float)
    return len(ancestors) ** 2 / max(1.0, float(np.sum(descendants**2)))


def _intermediate_threshold(scores: Array, threshold: float) -> float | None:
    """Return the score that about `LEVEL_PROBABILITY` of the draws exceed, or None to stop."""
    candidates, counts = np.unique(scores, return_counts=True)
    if len(candidates) < 2:
        return None
    share_above = 1 - np.cumsum(counts)[:-1] / len(scores)
    best = candidates[np.abs(np.log(share_above / LEVEL_PROBABILITY)).argmin()]
    # A level that only doubles the share of hits does not repay its calls.
    pays = (scores > best).sum() > 2 * (scores > threshold).sum()
    return float(best) if pays else None


def _combined(function: Callable[..., Array], *populations: Population) -> Population:
    """Apply a function to the matching arrays of some populations."""
    scores, positions, attached = zip(*populations, strict=True)
    each_attached = tuple(function(*arrays) for arrays in zip(*attached, strict=True))
    return Population(function(*scores), function(*positions), each_attached)
