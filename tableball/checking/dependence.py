"""Test how pairs and triples of scalars vary together, against exact draws from the joint.

Each scalar gives yes-or-no traits: whether it is high, and whether it is typical. The event that
is tested is the parity of some traits. For two, that is whether they agree: "high" with "high"
follows correlation, and agreement with "typical" follows a scale, as in a funnel. For three, it
shows dependence that no pair has, as when one bit is the exclusive or of two others.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched, pairwise

import numpy as np
from numpy.typing import NDArray

from tableball.checking.densities import Arrays
from tableball.checking.elements import QUARTILES, Element
from tableball.checking.events import JointEvent, JointFault, effective_size, judge_event, shortlist
from tableball.checking.evidence import critical_gap
from tableball.checking.scalars import Judgement

# Groups are formed within blocks of this many scalars, so that the cost grows linearly.
BLOCK = {2: 500, 3: 40}
# How many of a scalar's traits take part. Triples are too many to use more than "high".
TRAITS = {2: 2, 3: 1}
# Groups whose packed traits fit the cache together.
GROUPS_PER_BATCH = 256


def find_dependence_faults(
    judgements: Sequence[Judgement], exact: Arrays, order: int, false_alarm_rate: float
) -> Iterator[JointFault]:
    """Yield what is wrong with groups of `order` scalars."""
    for block in batched(judgements, BLOCK[order]):
        # A wrong marginal would upset all of its groups, and has been reported already.
        sound = [each for each in block if each.verdict != "fail" and each.mixing.moves]
        if len(sound) >= order:
            rate = false_alarm_rate * len(block) / len(judgements)
            rate /= len(_groups(len(block), order))
            yield from _test_block(sound, exact, order, float(critical_gap(rate)))


def _test_block(
    block: list[Judgement], exact: Arrays, order: int, critical: float
) -> Iterator[JointFault]:
    elements, each_has = [judgement.element for judgement in block], TRAITS[order]
    traits = np.concatenate([_traits(each, each.draws)[:each_has] for each in elements])
    exact_traits = np.concatenate(
        [_traits(each, exact_column(exact, each))[:each_has] for each in elements]
    )
    exact_size, groups = exact_traits.shape[1], _groups(len(block), order)
    sampled, expected = _even_share(traits, groups), _even_share(exact_traits, groups)
    times = np.array([judgement.mixing.time for judgement in block])[groups // each_has]
    variance = times.max(axis=1) / block[0].mixing.size + 1 / exact_size

    for place in shortlist(sampled, expected, variance):
        owners, kinds = np.divmod(groups[place], each_has)
        *first, last = (_describe(elements[i], k) for i, k in zip(owners, kinds, strict=True))
        outcome = "both true or both false" if order == 2 else "true an even number of times"
        members = [elements[i] for i in owners]
        event = JointEvent(
            name=" & ".join(each.name for each in members),
            statistic="P(agree)" if order == 2 else "P(even)",
            fault="the draws have the wrong dependence",
            description=f"{', '.join(first)} and {last} {outcome}",
            happens=~np.logical_xor.reduce(traits[groups[place]]),
            exact=expected[place],
            exact_size=effective_size(np.logical_xor.reduce(exact_traits[groups[place]]), members),
            bias=max(each.bias for each in members),
        )
        scalars = [block[i].mixing for i in owners]
        stickiest = min(scalars, key=lambda mixing: mixing.moves)
        if fault := judge_event(event, stickiest, scalars, critical):
            yield fault


@lru_cache(maxsize=4)
def _groups(scalars: int, order: int) -> NDArray:
    """List, a row for each, the sets of `order` traits that belong to different scalars."""
    owners = np.ix_(*[np.arange(scalars).repeat(TRAITS[order])] * order)
    rising = np.ones((), bool)
    for earlier, later in pairwise(owners):
        rising = rising & (earlier < later)
    return np.argwhere(rising)


def exact_column(exact: Arrays, element: Element) -> NDArray:
    """Return the exact draws of one scalar."""
    draws = exact[element.variable]
    return np.ascontiguousarray(draws.reshape(len(draws), -1)[:, element.position], dtype=float)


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


def _even_share(traits: NDArray, groups: NDArray) -> NDArray:
    """Return the share of draws in which an even number of each group's traits hold."""
    packed = np.packbits(traits.reshape(len(traits), -1), axis=1)
    words = np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)]).view(np.uint64)
    odd = []
    for start in range(0, len(groups), GROUPS_PER_BATCH):
        first, *others = groups[start : start + GROUPS_PER_BATCH].T
        parity = words[first]
        for other in others:
            parity ^= words[other]
        odd.append(np.bitwise_count(parity).sum(axis=1, dtype=np.uint32))
    return 1 - np.concatenate(odd) / traits[0].size
