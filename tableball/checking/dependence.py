"""Test how pairs of scalars vary together, against exact draws from the joint.

Each scalar gives yes-or-no traits: whether it is high, and whether it is typical. Two traits agree
with some probability, which is tested like any other frequency. Agreement between "high" and
"high" follows correlation; agreement with "typical" follows a scale, as in a funnel.
"""

from collections.abc import Iterator
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from tableball.checking.elements import QUARTILES, Element
from tableball.checking.evidence import autocorrelation_time, critical_gap
from tableball.checking.findings import Finding
from tableball.checking.margins import Judgement
from tableball.text import percent

# Pairs are formed within blocks of this many scalars, so that the cost grows linearly.
BLOCK = 500
# The pairs in a block that look worst get the full test. The rate is shared among all the pairs.
SHORTLIST = 10


def find_dependence_faults(
    judgements: list[Judgement], exact: dict[str, NDArray], false_alarm_rate: float
) -> Iterator[tuple[str, Finding]]:
    """Yield the name of each pair that is found to be wrong, and what is wrong with it."""
    for block in batched(judgements, BLOCK):
        traits = 2 * len(block)
        pairs = traits * (traits - 2) / 2
        # A wrong margin would upset all of its pairs, and has been reported already.
        sound = [each for each in block if each.verdict != "fail" and each.mixing.moves]
        if len(sound) > 1:
            rate = false_alarm_rate * len(block) / len(judgements) / pairs
            yield from _test_block(sound, exact, float(critical_gap(rate)))


def _test_block(
    block: list[Judgement], exact: dict[str, NDArray], critical: float
) -> Iterator[tuple[str, Finding]]:
    elements = [judgement.element for judgement in block]
    sampled_traits = np.concatenate([_traits(each, each.draws) for each in elements])
    exact_traits = np.concatenate([_traits(each, _column(exact, each)) for each in elements])
    exact_size = exact_traits.shape[1]
    sampled, expected = _agreement(sampled_traits), _agreement(exact_traits)

    owner = np.arange(len(sampled)) // 2
    times = np.array([judgement.mixing.time for judgement in block])[owner]
    variance = np.maximum.outer(times, times) / block[0].mixing.size + 1 / exact_size
    rough = (np.arcsin(np.sqrt(sampled)) - np.arcsin(np.sqrt(expected))) ** 2 / variance
    rough[np.greater_equal.outer(owner, owner)] = 0

    reported = set()
    for flat in np.argsort(-rough, axis=None)[:SHORTLIST]:
        i, j = divmod(int(flat), len(rough))
        first, second = block[owner[i]], block[owner[j]]
        name = f"{first.element.name} & {second.element.name}"
        if not rough[i, j] or name in reported:
            continue
        own_time = autocorrelation_time(sampled_traits[i] == sampled_traits[j])
        mixing = min(first.mixing, second.mixing, key=lambda mixing: mixing.moves)
        time = max(float(own_time), times[i], times[j])
        gap = float(mixing.gap(sampled[i, j], expected[i, j], time, exact_size))
        if abs(gap) > critical:
            reported.add(name)
            message = (
                f"the draws have the wrong dependence; {_describe(first.element, i % 2)} and "
                f"{_describe(second.element, j % 2)} should be both true or both false in "
                f"{percent(expected[i, j])} of draws, and are in {percent(sampled[i, j])}"
            )
            yield name, Finding("P(agree)", expected[i, j], sampled[i, j], gap, message)


def _column(exact: dict[str, NDArray], element: Element) -> NDArray:
    draws = exact[element.variable]
    return np.ascontiguousarray(draws.reshape(len(draws), -1)[:, element.position])


def _bounds(element: Element) -> tuple[float, float, float]:
    """Return where "high" starts, and the ends of "typical", which are included."""
    lower, _, upper = element.quantiles[QUARTILES]
    if element.top_mass > 0.25:
        lower = upper = element.states[element.masses.argmax()]
    return element.quantiles[np.abs(element.below - 0.5).argmin()], lower, upper


def _traits(element: Element, draws: NDArray) -> NDArray:
    middle, lower, upper = _bounds(element)
    return np.stack([draws > middle, (lower <= draws) & (draws <= upper)])


def _describe(element: Element, trait: int) -> str:
    middle, lower, upper = _bounds(element)
    if trait == 0:
        return f"{element.name} > {middle:.4g}"
    if lower == upper:
        return f"{element.name} = {element.state_name(lower)}"
    return f"{lower:.4g} ≤ {element.name} ≤ {upper:.4g}"


def _agreement(traits: NDArray) -> NDArray:
    """Return the share of draws in which each pair of traits agrees."""
    signs = 2 * traits.reshape(len(traits), -1).astype(np.float32) - 1
    return np.clip((1 + (signs @ signs.T).astype(float) / signs.shape[1]) / 2, 0, 1)
