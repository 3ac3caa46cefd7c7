"""What a tolerance excuses in an approximation, such as ADVI's.

With a tolerance t, a scalar may be shifted by t sds and stretched by a share t. Its location and
spread are tested against those limits. Its shape is tested too, so that a missed mode still fails:
each quantile may move as far as that shift and stretch would take it, and each probability by t
sds of its event's indicator, which is all that a shift can mean for a state.
"""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tableball.checking import findings
from tableball.checking.elements import QUARTILES, Element
from tableball.checking.evidence import Mixing, autocorrelation_time, normal_square
from tableball.checking.findings import Finding

NORMAL_IQR = 2 * special.ndtri(0.75)  # in sds. It gives a unit to a scalar that has no sd
# A quantile's standard error is read off the draws' quantiles this many standard errors either
# side (Woodruff's interval). It is about where the tests reject.
WOODRUFF_REACH = 3.0


def read_tolerance(tolerance: float | None) -> float:
    """Return the caller's tolerance, with 0 for none."""
    if tolerance is None:
        return 0.0
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real):
        raise TypeError(
            f"tolerance must be a number of sds, such as 0.1, not {tolerance!r}. "
            "To choose variables, write var_names=[...]."
        )
    if not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be finite and at least 0, such as 0.1, not {tolerance}.")
    return float(tolerance)


def location_and_spread(element: Element, mixing: Mixing, tolerance: float) -> Iterator[Finding]:
    """Yield the two, each with a gap that counts only what lies beyond the tolerance."""
    _, unit = _centre_and_unit(element)
    if not (mixing.moves and unit):
        return
    measure = _by_moments if np.isfinite(element.sd) else _by_quartiles
    errors = measure(element, mixing, tolerance)
    for describe, (error, noise) in zip((findings.location, findings.spread), errors, strict=True):
        if (excess := abs(error) - tolerance) > 0 and noise > 0:
            gap = np.sqrt(normal_square((excess / noise) ** 2, mixing.dof(mixing.time)))
            yield describe(element, float(np.copysign(gap, error)))


def _by_moments(element: Element, mixing: Mixing, tolerance: float) -> list[tuple[float, float]]:
    """Return the errors of the mean and the sd, in sds, each with its standard error."""
    standard = (element.draws - element.mean) / element.sd
    shift, stretch = standard.mean(), standard.std()
    squares = ((standard - shift) / (stretch or 1)) ** 2
    times = np.maximum(
        autocorrelation_time(np.stack([standard, squares])), [mixing.location_time, mixing.time]
    )
    # Noise is reckoned at the nearest spread that is allowed, so a wild draw cannot excuse itself.
    allowed = np.clip(stretch, 1 - tolerance, 1 + tolerance)
    noise = _noise(element, mixing, times) * [max(allowed, 1), allowed * squares.std() / 2]
    return [(shift, noise[0]), (stretch - 1, noise[1])]


def _by_quartiles(element: Element, mixing: Mixing, tolerance: float) -> list[tuple[float, float]]:
    """Do the same with the median and the interquartile range, where there is no sd."""
    centre, unit = _centre_and_unit(element)
    noise = _noise(element, mixing, mixing.time) / 2  # of a share of one half
    shares = np.clip(0.5 + WOODRUFF_REACH * noise * np.array([-1, 0, 1]), 0, 1)
    shifts = (np.quantile(element.draws, shares) - centre) / unit
    ends = np.quantile(element.draws, [(1 - shares) / 2, (1 + shares) / 2])
    stretches = np.ptp(ends, axis=0) / (NORMAL_IQR * unit) - 1
    return [(each[1], np.ptp(each) / (2 * WOODRUFF_REACH)) for each in (shifts, stretches)]


def _noise(element: Element, mixing: Mixing, time: float | NDArray) -> NDArray:
    """Return the standard error of a difference between the two sides, for a variance of one."""
    return np.sqrt(np.maximum(time, mixing.least_time) / mixing.size + 1 / element.exact_size)


def _centre_and_unit(element: Element) -> tuple[float, float]:
    if np.isfinite(element.sd):
        return element.mean, element.sd
    lower, median, upper = element.quantiles[QUARTILES]
    return median, (upper - lower) / NORMAL_IQR


def leeway(element: Element, points: NDArray, tolerance: float) -> NDArray:
    """Return how far the greatest shift and stretch that are allowed could move each point."""
    centre, unit = _centre_and_unit(element)
    return np.where(np.isfinite(points), tolerance * (unit + np.abs(points - centre)), 0)


def realigned(element: Element, tolerance: float) -> Element:
    """Undo a scalar's shift and stretch, so that the joint tests see only its dependence.

    Every joint event is granted the tolerance in sds of its indicator, whose sd is at most 1/2.
    States cannot be moved back, so they get twice as much.
    """
    if element.marginal.discrete or len(element.impossible):
        return replace(element, bias=element.bias + tolerance)
    lower, median, upper = np.quantile(element.draws, [0.25, 0.5, 0.75])
    quartiles = element.quantiles[QUARTILES]
    stretch = np.ptp(quartiles) / (upper - lower) if upper > lower else 1.0
    draws = quartiles[1] + stretch * (element.draws - median)
    return replace(element, draws=draws, bias=element.bias + tolerance / 2)
