"""Put what a test found into numbers and a plain sentence."""

from typing import NamedTuple

import numpy as np

from tableball.checking.elements import QUARTILES, Element
from tableball.text import percent

HEADLINE_MASS = 0.3  # a state that is likelier than this says more than the mean does
LARGEST_TAIL = 0.26  # a side that holds up to about a quarter is called a tail


class Finding(NamedTuple):
    """A statistic, its exact and sampled values, and their gap in standard errors."""

    statistic: str
    exact: float
    sampled: float
    gap: float
    message: str = ""


def number(value: float, scale: float) -> str:
    """Format a value with three digits, or as many as show a hundredth of `scale`."""
    extra = np.log10(abs(value) / scale) if 0 < scale < abs(value) < np.inf else 0
    return f"{value:.{min(3 + int(extra), 15)}g}"


def headline(element: Element, ess: float) -> Finding:
    """Summarise a scalar by its likeliest state, its mean or, if it has no sd, its median."""
    if element.marginal.labels is not None or element.top_mass > HEADLINE_MASS:
        state = element.states[element.masses.argmax()]
        statistic = f"P({element.state_name(state)})"
        exact, sampled = element.top_mass, np.mean(element.draws == state)
        error, sd = sampled - exact, np.sqrt(max(exact * (1 - exact), 0))
    elif np.isfinite(element.sd):
        statistic, exact, sampled = "mean", element.mean, element.draws.mean()
        error, sd = sampled - exact, element.sd
    else:
        middle = QUARTILES[1]
        statistic, exact, sampled = "median", element.quantiles[middle], np.median(element.draws)
        error, sd = element.below[middle] - np.mean(element.draws <= exact), 0.5
    standard_error = sd * np.sqrt(1 / ess + 1 / element.exact_size)
    return Finding(statistic, exact, sampled, error / standard_error if sd else 0.0)


def impossible(element: Element) -> Finding:
    """Describe draws that have probability zero."""
    count, size = len(element.impossible), element.draws.size
    example = element.state_name(element.impossible[0])
    message = f"{count:,} of {size:,} draws have probability zero, such as {example}"
    return Finding("P(impossible)", 0.0, count / size, np.inf, message)


def location(element: Element, gap: float) -> Finding:
    """Describe draws that are shifted."""
    if np.isfinite(element.sd):
        values = "mean", element.mean, element.draws.mean()
    else:
        values = "median", element.quantiles[QUARTILES[1]], np.median(element.draws)
    return _should_be(element, f"lie too {'high' if gap > 0 else 'low'}", *values, gap)


def spread(element: Element, gap: float) -> Finding:
    """Describe draws that are too wide or too narrow."""
    if np.isfinite(element.sd):
        values = "sd", element.sd, element.draws.std()
    else:
        values = "IQR", _iqr(element), np.ptp(np.quantile(element.draws, [0.25, 0.75]))
    return _should_be(element, f"are too {'wide' if gap > 0 else 'narrow'}", *values, gap)


def extreme(element: Element, side: int, gap: float) -> Finding:
    """Describe the least draw (side 0) or the greatest (side 1), which lies too far out."""
    value = element.draws.max() if side else element.draws.min()
    shown, exact = number(value, _iqr(element)), element.beyond[side]
    message = f"a draw lies at {shown}; the probability of going that far out is {exact:.1g}"
    statistic = f"P({'≥' if side else '≤'} {shown})"
    return Finding(statistic, exact, np.mean(element.draws == value), gap, message)


def frequency(
    element: Element, lower: float, upper: float, exact: float, sampled: float, gap: float
) -> Finding:
    """Describe the wrong share of draws in (lower, upper], or at a state if the two are equal."""
    start, end = number(lower, _iqr(element)), number(upper, _iqr(element))
    if lower == upper:
        state = element.state_name(upper)
        statistic, place = f"P({state})", f"equal {state}"
        fault = f"visit {state} too {'often' if gap > 0 else 'seldom'}"
    elif np.isfinite(lower):
        statistic, place = f"P({start} to {end})", f"lie above {start} and up to {end}"
        fault = "have the wrong shape"
    else:
        if exact > 0.5:
            exact, sampled, gap = 1 - exact, 1 - sampled, -gap
            side, statistic, place = "upper", f"P(> {end})", f"lie above {end}"
        else:
            below = "at or below" if element.marginal.discrete else "below"
            side, statistic, place = "lower", f"P(≤ {end})", f"lie {below} {end}"
        part = "tail" if exact < LARGEST_TAIL else "part"
        fault = f"{'crowd' if gap > 0 else 'miss'} the {side} {part}"
    message = f"the draws {fault}; {percent(exact)} should {place} and {percent(sampled)} do"
    return Finding(statistic, exact, sampled, gap, message)


def _should_be(
    element: Element, fault: str, statistic: str, exact: float, sampled: float, gap: float
) -> Finding:
    should, actual = number(exact, _iqr(element)), number(sampled, _iqr(element))
    message = f"the draws {fault}; the {statistic} should be {should} and is {actual}"
    return Finding(statistic, exact, sampled, gap, message)


def _iqr(element: Element) -> float:
    return float(np.ptp(element.quantiles[QUARTILES]))
