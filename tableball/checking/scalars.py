"""Judge one scalar: its location, spread, tails, shape and states."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tableball.checking import findings
from tableball.checking.elements import QUANTILE_LEVELS, Element
from tableball.checking.evidence import (
    Mixing,
    autocorrelation_time,
    closest,
    critical_gap,
    deviance,
)
from tableball.checking.findings import Finding
from tableball.checking.mixing import (
    bin_of,
    count_moves,
    exploring_time,
    hidden_slowness,
    measure_mixing,
)
from tableball.checking.tolerance import leeway, location_and_spread

# How a scalar's false-alarm rate is shared out. Most errors show first in location or spread.
LOCATION_SHARE = SPREAD_SHARE = 0.25
FREQUENCY_SHARE = 0.4
EXTREME_SHARE = 0.1

# Enough to notice the empty decile that a missed mode of 20% leaves.
MIN_ESS = 150
# A frequency this far off never passes, even if the chains are too slow to prove it wrong.
SUSPECT_ERROR = 0.08
# A variable may sit still if its other states are due this few draws. Their probability may
# always be as high as the first bound, and never above the second.
MISSABLE_DRAWS = 15
MISSABLE_MASS = (0.005, 0.03)
# A chain that never moves is stuck, not unlucky, if the average chain moves this often.
LIVELY_MOVES = 60

# A region is neglected if it gets less than this part of its share of the draws.
NEGLECT = 0.25
# Chains that may be slower than they look fail only if they would at this autocorrelation time.
# benchmarks/check_error_rates.py measures the false alarms that remain.
HIDDEN_TIME = 50.0

MANY_SCALARS = 200  # the required effective sample size falls to half of `MIN_ESS` at this many
# A fault in location or spread is easier to read, so another must be this much worse.
BROAD_FAULT_PREFERENCE = 1.2
MAX_UNGRADED_STATES = 5  # so few are tested one by one, and not for location or spread
LEAST_SCORED_TAIL = 1e-4  # it keeps the normal score of an empty end bin finite


class ScalarEvents(NamedTuple):
    """Intervals (lower, upper], or single states where the ends are equal."""

    lower: NDArray
    upper: NDArray
    exact: NDArray
    sampled: NDArray


@dataclass(frozen=True)
class Judgement:
    """The verdict on one scalar, and its grounds."""

    element: Element
    mixing: Mixing
    verdict: str
    finding: Finding
    critical: float  # the gap at which a frequency fails
    detectable: float


def required_ess(scalars: int) -> float:
    """Return the effective sample size that each of so many scalars needs in order to pass.

    The estimates are noisy: the least of 200 can be a quarter of the truth.
    """
    return float(np.interp(np.log(scalars), np.log([1, MANY_SCALARS]), [MIN_ESS, MIN_ESS / 2]))


def judge(
    element: Element, false_alarm_rate: float, min_ess: float, tolerance: float = 0.0
) -> Judgement:
    """Test a scalar's draws. Those within `tolerance` fail at no more than the given rate."""
    ordered = np.sort(element.draws, axis=None)
    moves = count_moves(element.draws)
    mixing = measure_mixing(element.draws, ordered)
    excuse = hidden_slowness(element, ordered, mixing)
    cautious = replace(mixing, least_time=HIDDEN_TIME) if excuse else mixing
    events = _count_events(element, ordered)
    critical = float(critical_gap(FREQUENCY_SHARE * false_alarm_rate / len(events.exact)))
    lenient = _within_tolerance(element, ordered, events, tolerance) if tolerance else events

    def find_fault(mixing: Mixing) -> Finding | None:
        """Look for any fault at all, and then for one that the tolerance does not excuse."""
        frequencies = partial(_test_frequencies, element, mixing, events, critical)
        broad = _test_location_and_spread(element, mixing, false_alarm_rate)
        fault = _clearest(broad, frequencies(events))
        fault = fault or next(_test_extremes(element, false_alarm_rate), None)
        if fault and tolerance:
            broad = _test_beyond_tolerance(element, mixing, false_alarm_rate, tolerance)
            return _clearest(broad, frequencies(lenient))
        return fault

    if len(element.impossible):
        verdict, finding = "fail", findings.impossible(element)
    elif fault := find_fault(mixing):
        verdict, finding = "fail", fault
        if not mixing.moves:
            finding = finding._replace(message=f"no chain ever moves, and {finding.message}")
        elif excuse and not find_fault(cautious):
            verdict = "inconclusive"
            finding = finding._replace(message=f"{finding.message}, but {excuse}")
    else:
        doubt = _doubt(element, mixing, moves, min_ess)
        doubt = doubt or _suspicion(element, mixing, events, critical, lenient)
        verdict = "inconclusive" if doubt else "pass"
        finding = findings.headline(element, mixing.ess)._replace(message=doubt)

    # Where one state dominates, a shift shows in its frequency and not in the location test.
    by_location = float(critical_gap(LOCATION_SHARE * false_alarm_rate))
    detectable = tolerance + mixing.detectable_shift(
        by_location if _is_graded(element) else critical, element.exact_size
    )
    return Judgement(element, cautious, verdict, finding, critical, detectable)


def _clearest(broad: Iterator[Finding], local: Iterator[Finding]) -> Finding | None:
    """Return the fault with the widest gap, favouring "too high" or "too wide" in a near tie."""
    faults = [(BROAD_FAULT_PREFERENCE * abs(each.gap), each) for each in broad]
    faults += [(abs(each.gap), each) for each in local]
    return max(faults)[1] if faults else None


def _count_events(element: Element, ordered: NDArray) -> ScalarEvents:
    """Count the draws up to each quantile, between neighbouring ones, and at each state."""
    cuts, first = np.unique(element.quantiles, return_index=True)
    below, states = element.below[first], element.states
    up_to = ordered.searchsorted(cuts, "right")
    at = ordered.searchsorted(states, "right") - ordered.searchsorted(states, "left")
    if element.masses.sum() > QUANTILE_LEVELS[-1] - QUANTILE_LEVELS[0] and not _is_graded(element):
        return ScalarEvents(states, states, element.masses, at / len(ordered))
    return ScalarEvents(
        lower=np.concatenate([np.full(len(cuts), -np.inf), cuts[:-1], states]),
        upper=np.concatenate([cuts, cuts[1:], states]),
        exact=np.concatenate([below, np.diff(below), element.masses]),
        sampled=np.concatenate([up_to, np.diff(up_to), at]) / len(ordered),
    )


def _within_tolerance(
    element: Element, ordered: NDArray, events: ScalarEvents, tolerance: float
) -> ScalarEvents:
    """Bring each event's two frequencies as close together as the tolerance allows."""
    lower, upper, exact, sampled = events
    if _is_graded(element):
        start = np.where(lower == upper, np.nextafter(lower, -np.inf), lower)  # takes in a state
        ends = np.stack([start, upper])
        outwards = leeway(element, ends, tolerance) * [[-1], [1]]
        fewest, most = (
            np.diff(ordered.searchsorted(moved, "right"), axis=0)[0].clip(0) / len(ordered)
            for moved in (ends - outwards, ends + outwards)
        )
        sampled = np.clip(exact, fewest, most)
    allowance = tolerance * np.sqrt(np.maximum(exact * (1 - exact), 0))
    return ScalarEvents(lower, upper, closest(exact, sampled, allowance), sampled)


def _test_beyond_tolerance(
    element: Element, mixing: Mixing, false_alarm_rate: float, tolerance: float
) -> Iterator[Finding]:
    if _is_graded(element):
        critical = critical_gap(min(LOCATION_SHARE, SPREAD_SHARE) * false_alarm_rate)
        found = location_and_spread(element, mixing, tolerance)
        yield from (each for each in found if abs(each.gap) > critical)


def _is_graded(element: Element) -> bool:
    """Whether states are ordered and many, so that location, spread and tails mean something."""
    return element.marginal.labels is None and not 0 < len(element.states) <= MAX_UNGRADED_STATES


def frequency_gaps(
    element: Element, mixing: Mixing, sampled: NDArray, exact: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the gaps of frequencies, and the autocorrelation times assumed for them.

    An event that was seldom seen cannot show how sticky it is, so it is taken to be as slow as
    the scalar as a whole.
    """
    times = np.full(sampled.shape, mixing.time)
    neglected = (sampled < NEGLECT * exact) | (1 - sampled < NEGLECT * (1 - exact))
    if not element.marginal.discrete and neglected.any():
        # One chain that gets stuck ruins the joint ESS, but does not excuse the others for
        # staying out of a region. This is how a funnel shows.
        times[neglected] = min(mixing.time, exploring_time(element.draws))
    return _frequency_gap(element, mixing, sampled, exact, times), times


def _frequency_gap(
    element: Element, mixing: Mixing, sampled: NDArray, exact: NDArray, time: NDArray
) -> NDArray:
    # The reference may be off at both ends of an interval.
    return mixing.gap(sampled, closest(exact, sampled, 2 * element.slack), time, element.exact_size)


def _test_frequencies(
    element: Element, mixing: Mixing, events: ScalarEvents, critical: float, tested: ScalarEvents
) -> Iterator[Finding]:
    """Describe the `events` whose frequencies, as they stand in `tested`, are wrong."""
    gaps, times = frequency_gaps(element, mixing, tested.sampled, tested.exact)
    # An event may be slower still, which matters only if it would otherwise fail.
    for index in np.flatnonzero(np.abs(gaps) > critical):
        lower, upper, exact, sampled = (column[index] for column in events)
        draws = element.draws
        inside = draws == upper if lower == upper else (lower < draws) & (draws <= upper)
        time = np.maximum(autocorrelation_time(inside), times[index])
        # In a discrete space a state can be far stickier than its neighbours.
        moves = int(count_moves(inside).sum()) if element.marginal.discrete else 0
        own = replace(mixing, moves=moves or mixing.moves)
        gap = float(_frequency_gap(element, own, tested.sampled[index], tested.exact[index], time))
        if abs(gap) > critical:
            yield findings.frequency(element, lower, upper, exact, sampled, gap)


def _test_location_and_spread(
    element: Element, mixing: Mixing, false_alarm_rate: float
) -> Iterator[Finding]:
    """Test the mean of each draw's normal score, and of its square."""
    masses = np.maximum(np.diff(element.below, prepend=0, append=1), 0)
    if not _is_graded(element) or masses.max() > 0.5:
        return
    middles = masses.cumsum() - masses / 2
    normal = special.ndtri(np.clip(middles, LEAST_SCORED_TAIL, 1 - LEAST_SCORED_TAIL))
    bins = bin_of(element.draws, element.quantiles)
    shares = np.bincount(bins.ravel(), minlength=len(masses)) / bins.size
    # Chains that happen to miss the tails also look quicker in spread than they are, so the
    # spread is given the slower time.
    for scores, time, share, describe in (
        (normal, mixing.location_time, LOCATION_SHARE, findings.location),
        (normal**2, mixing.time, SPREAD_SHARE, findings.spread),
    ):
        critical = critical_gap(share * false_alarm_rate)
        sampled, exact = _as_frequency(scores, masses, shares, element.slack)
        if abs(mixing.gap(sampled, exact, time, element.exact_size)) > critical:
            slower = np.maximum(autocorrelation_time(scores[bins]), time)
            gap = float(mixing.gap(sampled, exact, slower, element.exact_size))
            if abs(gap) > critical:
                yield describe(element, gap)


def _as_frequency(
    scores: NDArray, masses: NDArray, shares: NDArray, slack: float
) -> tuple[float, float]:
    """Restate a mean score as the sampled and exact frequency of an event that is as skewed."""
    centred = scores - masses @ scores
    standard = centred / np.sqrt(masses @ centred**2)
    skewness = masses @ standard**3
    exact = (1 - skewness / np.sqrt(4 + skewness**2)) / 2
    # Summing by parts, an error in the cdf moves the mean by at most this.
    allowance = slack * np.abs(np.diff(standard)).sum()
    shift = shares @ standard
    shift -= np.clip(shift, -allowance, allowance)
    return np.clip(exact + shift * np.sqrt(exact * (1 - exact)), 0, 1), exact


def _test_extremes(element: Element, false_alarm_rate: float) -> Iterator[Finding]:
    """Look for a stray draw, by a union bound, which holds at any autocorrelation."""
    for side, chance in enumerate(2 * element.draws.size * (element.beyond + element.slack)):
        if chance < EXTREME_SHARE * false_alarm_rate:
            yield findings.extreme(element, side, float(critical_gap(max(chance, 0))))


def _doubt(element: Element, mixing: Mixing, moves: NDArray, min_ess: float) -> str:
    """Say why these chains could not have shown an error, if so."""
    if mixing.size < MIN_ESS:
        return f"there are only {mixing.size} draws; a verdict needs at least {MIN_ESS}"
    if element.exact_size < MIN_ESS:
        cure = (
            "run it for longer" if element.exact_time > 1 else "solve it with a smaller tolerance"
        )
        return f"the reference is too rough for a verdict; {cure}"
    if not mixing.moves:
        missable = np.clip(MISSABLE_DRAWS / mixing.size, *MISSABLE_MASS)
        return "" if 1 - element.top_mass <= missable else "no chain ever moves"
    if moves.min() == 0 and (moves.mean() >= LIVELY_MOVES or not element.marginal.discrete):
        return f"chain {moves.argmin()} never moves"
    if not element.marginal.discrete and len({each.tobytes() for each in element.draws}) < len(
        moves
    ):
        return "some chains are copies of each other; give each its own seed"
    # A lopsided variable needs fewer draws for the same precision in its probabilities.
    top = max(element.top_mass, 0.5)
    needed = min_ess * max(4 * top * (1 - top), 0.5)
    if mixing.ess < needed:
        return (
            f"only {mixing.ess:.0f} of the {mixing.size:,} draws are effective, and a verdict "
            f"needs {np.ceil(needed):.0f}; run the chains for longer"
        )
    return ""


def _suspicion(
    element: Element, mixing: Mixing, events: ScalarEvents, critical: float, tested: ScalarEvents
) -> str:
    """Describe a large error that only doubt about the autocorrelation kept from failing."""
    errors = np.abs(tested.sampled - tested.exact)
    time = mixing.time + mixing.size / element.exact_size
    at_face_value = deviance(tested.sampled, tested.exact, mixing.size, time)
    suspects = (errors > SUSPECT_ERROR) & (at_face_value > critical**2)
    if not suspects.any():
        return ""
    lower, upper, exact, sampled = (column[np.argmax(errors * suspects)] for column in events)
    finding = findings.frequency(element, lower, upper, exact, sampled, sampled - exact)
    return f"{finding.message}, but the chains are too slow to rule out chance"
