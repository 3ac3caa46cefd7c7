"""Test functions of many scalars, such as the log density, against their values in exact draws."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tableball.checking.densities import Statistics
from tableball.checking.events import JointEvent, JointFault, effective_size, judge_event, shortlist
from tableball.checking.evidence import critical_gap
from tableball.checking.findings import number
from tableball.checking.mixing import count_moves, measure_mixing
from tableball.checking.scalars import Judgement

# Each event is that a statistic lies outside two exact quantiles; 0 and 1 stand for no limit.
# Ties count as inside, so a statistic that is all but constant still has events on both sides.
RANGES = np.array(
    [(0.01, 1), (0.1, 1), (0.5, 1), (0, 0.5), (0, 0.9), (0, 0.99), (0.25, 0.75), (0.05, 0.95)]
)


def find_statistic_faults(
    statistics: Statistics, judgements: Sequence[Judgement], false_alarm_rate: float
) -> Iterator[JointFault]:
    """Yield what is wrong with each statistic. `judgements` are those of the scalars behind it."""
    names, variables, sampled, exact = statistics
    critical = float(critical_gap(false_alarm_rate / len(names) / len(RANGES)))
    exact_size = exact.shape[1]
    ordered = np.sort(exact, axis=1)
    limits = ordered[:, (RANGES * (exact_size - 1)).astype(int)]
    limits = np.select([RANGES == 0, RANGES == 1], [-np.inf, np.inf], limits)
    shares, expected = _share_outside(sampled, limits), _share_outside(exact, limits)

    for place in shortlist(shares.ravel(), expected.ravel(), np.ones(())):
        row, kind = divmod(place, len(RANGES))
        values = sampled[row].reshape(judgements[0].element.draws.shape)
        low, high = limits[row, kind]
        description = _describe(low, high, ordered[row])
        members = [each for each in judgements if each.element.variable in variables[row]]
        happened = (exact[row] < low) | (exact[row] > high)
        event = JointEvent(
            name=names[row],
            statistic=f"P({description})",
            fault="the draws have the wrong joint distribution",
            description=f"it {description}",
            happens=(values < low) | (values > high),
            exact=expected[row, kind],
            exact_size=effective_size(happened, [each.element for each in members]),
            bias=judgements[0].element.bias,
        )
        mixing = measure_mixing(values, np.sort(values, axis=None))
        # An event that was entered only a few times cannot show how sticky it is.
        mixing = replace(mixing, moves=int(count_moves(event.happens).sum()) or mixing.moves)
        scalars = [each.mixing for each in members]
        if fault := judge_event(event, mixing, scalars, critical):
            yield fault


def _share_outside(values: NDArray, limits: NDArray) -> NDArray:
    """Return a row for each statistic, with a column for each range."""
    counts = [
        np.bitwise_count(np.packbits((values < low) | (values > high), axis=1)).sum(axis=1)
        for low, high in limits.transpose(1, 2, 0)[..., None]
    ]
    return np.transpose(counts) / values.shape[1]


def _describe(low: float, high: float, ordered: NDArray) -> str:
    with np.errstate(invalid="ignore"):
        spread = ordered[3 * len(ordered) // 4] - ordered[len(ordered) // 4]
    if low == -np.inf:
        return f"above {number(high, spread)}"
    if high == np.inf:
        return f"below {number(low, spread)}"
    return f"outside {number(low, spread)} to {number(high, spread)}"
