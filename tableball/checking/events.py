"""Test how often an event about several scalars happens, against a count in exact draws.

Every joint test comes down to this. Events are many, so all are ranked by a cheap score and only
the worst get the full test, at a level that allows for all of them (Bonferroni's correction).
The exact draws need no allowance for quadrature, whose error is far below that of counting them.
Draws from the importance route may be biased, and every event is granted that much.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tableball.checking.elements import Element
from tableball.checking.evidence import Mixing, autocorrelation_time, closest, deviance
from tableball.checking.findings import Finding
from tableball.checking.scalars import MISSABLE_MASS, SUSPECT_ERROR
from tableball.text import percent

SHORTLIST = 10


class JointFault(NamedTuple):
    """A row of the report that concerns several scalars."""

    name: str
    verdict: str
    finding: Finding


class JointEvent(NamedTuple):
    """Something that is true or false of each draw."""

    name: str  # of its row in the report
    statistic: str
    fault: str  # what it means if its frequency is wrong
    description: str
    happens: NDArray  # (chain, draw)
    exact: float
    exact_size: float
    bias: float  # how far off `exact` may be, beyond the noise of counting


def effective_size(happened: NDArray, elements: Sequence[Element]) -> float:
    """Return how many independent draws the reference's are worth, for an event about `elements`.

    `happened` says in which of them it holds. A trusted run's chains lie end to end.
    """
    time = max((each.exact_time for each in elements), default=1.0)
    if time > 1 and 0 < happened.mean() < 1:
        time = max(time, float(autocorrelation_time(happened[None])))
    return len(happened) / time


def shortlist(sampled: NDArray, exact: NDArray, variance: NDArray) -> NDArray:
    """Return the places of the frequencies that look worst, on the variance-stabilising scale."""
    rough = (np.arcsin(np.sqrt(sampled)) - np.arcsin(np.sqrt(exact))) ** 2 / variance
    worst = np.argsort(-rough)[:SHORTLIST]
    return worst[rough[worst] > 0]


def judge_event(
    event: JointEvent, mixing: Mixing, scalars: Sequence[Mixing], critical: float
) -> JointFault | None:
    """Test an event, which is taken to be no quicker than `mixing` or the scalars behind it."""
    sampled = float(event.happens.mean())
    granted = closest(event.exact, sampled, event.bias)
    scalar_time = max((each.time for each in scalars), default=1.0)
    if deviance(sampled, granted, mixing.size, scalar_time) <= critical**2:
        return None

    mixing = replace(mixing, least_time=max((each.least_time for each in scalars), default=1.0))
    time = max(float(autocorrelation_time(event.happens)), mixing.time, scalar_time)
    gap = float(mixing.gap(sampled, granted, time, event.exact_size))
    message = (
        f"{event.fault}; {percent(event.exact)} of draws should have {event.description}, "
        f"and {percent(sampled)} do"
    )
    finding = Finding(event.statistic, event.exact, sampled, gap, message)
    if abs(gap) > critical:
        return JointFault(event.name, "fail", finding)

    # Every scalar may move freely while a combination of them is stuck.
    large = abs(sampled - granted) > (SUSPECT_ERROR if mixing.moves else MISSABLE_MASS[1])
    face_time = scalar_time + mixing.size / event.exact_size
    if large and deviance(sampled, granted, mixing.size, face_time) > critical**2:
        message += ", but the chains are too slow to rule out chance"
        return JointFault(event.name, "inconclusive", finding._replace(message=message))
    return None
