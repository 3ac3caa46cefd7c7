"""Subset simulation: reach a rare event through a ladder of commoner ones.

At each level the draws with the best scores are kept, and each starts a short Markov chain that
stays above the level. The event's probability is the product of the shares kept.

Every draw descends from one of the first, which were independent. So the error follows from how
unevenly those families share the hits, whatever the dependence within a family or between levels.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.montecarlo.estimate import Estimate

SHARE_KEPT = 0.15  # near the least variance for a given number of calls
# Few families are a sign of chains that mix badly, and then the error itself is underestimated.
ENOUGH_FAMILIES = 20
SMALLEST = 1e-280  # a probability that leaves room for its error before floats run out

type Population = Sequence[Array]
"""The scores, then whatever else belongs to the draws. Each array has a row for each draw."""

type Move = Callable[[Population, float], Population]
"""Takes draws and a step size up to 1, and moves each reversibly. A score of -inf rejects it."""


class Ascent(NamedTuple):
    """The draws that reached the event, the family of each, and the event's probability."""

    hits: Population
    families: Array
    probability: Estimate


def ascend(
    population: Population, chains: "Chains", threshold: float, calls: int, max_calls: int
) -> Ascent:
    """Estimate P(score > threshold).

    Parameters
    ----------
    population : Population
        Independent draws. Every level has about as many.
    chains : Chains
    threshold : float
    calls, max_calls : int
        How many draws have been made so far, and how many may be in all.
    """
    size, first_hits = len(population[0]), int((population[0] > threshold).sum())
    families = np.arange(size)
    chance = trusted = 1.0
    while (level := _next_level(population[0], threshold)) is not None and chance > SMALLEST:
        seeds = np.flatnonzero(population[0] > level)
        length = max(2, round(size / len(seeds)))
        if calls + (cost := len(seeds) * (length - 1) * chains.thinning) > max_calls:
            break
        chance *= len(seeds) / len(families)
        if independent_families(families[seeds]) >= ENOUGH_FAMILIES:
            trusted = chance
        population = chains.run([x[seeds] for x in population], level, length)
        families = np.tile(families[seeds], length)
        calls += cost

    hit = population[0] > threshold
    value, worth = chance * hit.mean(), independent_families(families[hit])
    if chance == 1 or (worth < ENOUGH_FAMILIES and trusted * size > 1):
        probability = Estimate.counted(first_hits, size, calls)
    else:
        # Too few families vouch for nothing but the last level that had enough, as an upper bound.
        effective = worth / value if worth >= ENOUGH_FAMILIES else 1 / trusted
        probability = Estimate.of_share(value, effective, "guided", len(hit), int(hit.sum()), calls)
    return Ascent([x[hit] for x in population], families[hit], probability)


def independent_families(families: Array) -> float:
    """Return how many independent draws these are worth, if a family's members are all alike."""
    return len(families) ** 2 / max(1.0, float(np.sum(np.bincount(families) ** 2.0)))


def _next_level(scores: Array, threshold: float) -> float | None:
    """Return the score that keeps nearest to the ideal share, or None if it is time to stop."""
    levels, counts = np.unique(scores, return_counts=True)
    above = 1 - np.cumsum(counts)[:-1] / len(scores)
    if not len(above):
        return None
    level = levels[np.abs(np.log(above / SHARE_KEPT)).argmin()]
    # A level that only doubles the share of hits does not repay its calls.
    return float(level) if (scores > level).sum() > 2 * (scores > threshold).sum() else None


class Chains:
    """Markov chains that stay above a level.

    Parameters
    ----------
    moves : sequence of Move
        Used in turn. Each has its own step size, which carries over to the next level.
    acceptance : float
        The share of moves that the step sizes are tuned to have accepted.
    thinning : int
        The number of moves from one draw to the next.
    """

    def __init__(self, moves: Sequence[Move], acceptance: float, thinning: int = 1) -> None:
        self._turns, self._steps = cycle(moves), dict.fromkeys(moves, 0.7)
        self._acceptance, self.thinning = acceptance, thinning

    def run(self, starts: Population, level: float, length: int) -> Population:
        """Return the draws of a chain from each start, the starts first."""
        visited = [starts]
        for _ in range(length - 1):
            current = visited[-1]
            for move in islice(self._turns, self.thinning):
                current = self._advance(move, current, level)
            visited.append(current)
        return [np.concatenate(states) for states in zip(*visited, strict=True)]

    def _advance(self, move: Move, current: Population, level: float) -> Population:
        proposed = move(current, self._steps[move])
        accepted = proposed[0] > level
        change = np.exp(2 * (accepted.mean() - self._acceptance))
        self._steps[move] = min(1.0, self._steps[move] * change)
        return [np.where(accepted, x.T, old.T).T for x, old in zip(proposed, current, strict=True)]
