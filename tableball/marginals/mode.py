"""The highest point of a density, or a refusal if no one point stands out.

The density is scanned at quantiles. A cell is halved until the density at its ends accounts for its
known mass, so a peak cannot hide inside unless it has next to none. The cells beside each high
local maximum are then halved until it is pinned down.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from tableball.errors import NoExactSolution, NotConverged
from tableball.expr.kernels import Array
from tableball.marginals.quantile_scan import QuantileScan, beside

FIRST_PLACES = np.linspace(-1, 1, 25)  # of the first quantiles' scores, as shares of the last
UNSEEN_MASS = 1e-4  # a peak with less mass than this may be missed
FINEST_CELL = 1e-7  # as a share of the nearer tail. Within it, heights differ only by rounding
RIVAL_HEIGHT = 0.5  # a local maximum that is lower than this share of the best is not refined
# The scan stops where a tail is so many times the error of a probability, within these limits.
TRUSTED_ERRORS, LEAST_TAIL, GREATEST_TAIL = 100, 1e-9, 1e-2
LEVEL = 1e-14  # neighbouring heights that differ by a smaller share are the same
TIE = 1e-9  # the relative difference in height that rounding can make
# A density that is a difference of probabilities is noisy at a bound. A top with less mass than
# this beyond it, which stands above the end by less than this share, is at the end.
END_MASS, END_NOISE = 1e-5, 1e-4
MAX_TOP_MASS = 0.2  # between the points that could be the highest. With more, the top is flat
POLE_SLOPE = 1e-3  # of log density on log tail mass, beyond which it is rising without limit
FAR_END = 1e-15  # the tail whose quantile stands for the end of the support
ON_BOUND = 1e-7  # in interquartile ranges: a point as near as this to a known bound is on it

# A density from random points is scanned at these normal scores, where there are enough of them.
NOISY_SCORES = np.linspace(-2.5, 2.5, 101)
NOISE_SDS = 5.0  # by which two of its heights must differ, in a scan of so many
FITTED_SCORES, FITTED_DEGREE = 1.0, 3  # a polynomial is fitted so far to each side of its top
# The width of the stretch that could hold its highest point. No fit can narrow one at an end.
MAX_TOP_SDS, MAX_END_SDS = 1.0, 0.8  # a half-normal's is about 0.6, at the usual tolerance

NO_ONE_PEAK = "it has no one highest point: its top is flat, or it has rival peaks"

type ElementFunction = Callable[[Array, Array], Array]


def highest_point(
    ppf: ElementFunction, density: ElementFunction, elements: Array, errors: Array, bounds: Array
) -> Array:
    """Return each element's mode, given the errors of its probabilities and its two bounds."""

    def figures(row: Array, q: Array) -> Array:
        x = ppf(elements[row], q)
        height = density(elements[row], x)
        if np.isnan(x + height).any():
            raise NotConverged("its density is not known where there is mass")
        return np.stack([x, height])

    tail = np.clip(TRUSTED_ERRORS * errors, LEAST_TAIL, GREATEST_TAIL)
    first = special.ndtr(-special.ndtri(tail)[:, None] * FIRST_PLACES)
    scan = QuantileScan(figures, len(elements), first)
    while scan.halve(_unexplained(scan) | _beside_high_peaks(scan)):
        pass
    x, height = scan.figures
    rows = np.split(np.stack([scan.q, height]), scan.starts[1:], axis=1)
    for (q, heights), error in zip(rows, errors, strict=True):
        _check_one_peak(q, heights, error)
    best, lasts = scan.least(-height), np.r_[scan.starts[1:], len(x)] - 1
    modes = x[best]
    for ends, far in ((scan.starts, FAR_END), (lasts, 1 - FAR_END)):
        # Rounding decides among the last few points, where a density levels off towards its end.
        noise = np.where(np.abs(scan.q[best] - far) < END_MASS, END_NOISE, TIE)
        if (at_end := height[ends] >= (1 - noise) * height[best]).any():
            modes[at_end] = ppf(elements[at_end], np.full(at_end.sum(), far))
    return onto_bounds(ppf, elements, modes, bounds)


def onto_bounds(ppf: ElementFunction, elements: Array, x: Array, bounds: Array) -> Array:
    """Move each point that is all but on one of its element's two bounds onto that bound."""
    quartiles = ppf(np.tile(elements, 2), np.repeat([1 / 4, 3 / 4], len(elements))).reshape(2, -1)
    return np.select(list(np.abs(x - bounds) <= ON_BOUND * np.ptp(quartiles, axis=0)), [*bounds], x)


def _unexplained(scan: QuantileScan) -> Array:
    """Mark the cells whose mass is not that under a straight line between their ends."""
    x, height = scan.figures
    mass, width = np.diff(scan.q), np.diff(x)
    is_heavy = scan.is_cell & (mass > UNSEEN_MASS)
    if (is_heavy & (width <= 0)).any():
        raise NoExactSolution("it takes some exact values, so its density does not describe it")
    with np.errstate(invalid="ignore"):
        return is_heavy & ~(np.abs(width * (height[:-1] + height[1:]) / 2 - mass) < UNSEEN_MASS)


def _beside_high_peaks(scan: QuantileScan) -> Array:
    _, height = scan.figures
    rises, is_cell = height[1:] > height[:-1], scan.is_cell
    is_peak = np.r_[False, rises & is_cell] & np.r_[~rises & is_cell, False]
    best = scan.least(-height)
    is_high = height >= RIVAL_HEIGHT * height[best][scan.row]
    # A peak that is level with its neighbours, to within rounding, is as well placed as it can be.
    with np.errstate(invalid="ignore"):
        is_steep = np.abs(np.diff(height)) > LEVEL * height[1:]
    # Far out in a tail, noise makes ever more peaks. So only the best is followed that finely.
    is_best = np.isin(np.arange(len(height)), best)
    tails = np.where(beside(is_best), np.minimum(scan.q, 1 - scan.q)[1:], 1 / 2)
    is_wide = np.diff(scan.q) > FINEST_CELL * tails
    return beside(is_peak & is_high) & is_wide & is_steep


def _check_one_peak(q: Array, height: Array, error: float) -> None:
    """Refuse unless the points that could be the highest are all on one narrow top."""
    tails = np.minimum(q, 1 - q)
    with np.errstate(all="ignore"):
        logs, doubt = np.log(height), TIE + error / tails
        for end, inner in ((0, 1), (-1, -2)):
            rise = logs[end] - logs[inner] - doubt[end] - doubt[inner]
            if rise > POLE_SLOPE * np.log(tails[inner] / tails[end]):
                logs[end] = max(logs[end], logs.max())  # it goes on rising, so it is a rival
    first, last = check_no_dip(logs - doubt, logs + doubt)
    if q[last] - q[first] > MAX_TOP_MASS:
        raise NoExactSolution(NO_ONE_PEAK)


def check_no_dip(least: Array, most: Array) -> tuple[int, int]:
    """Return the first and last place that could be the highest, given bounds on the heights.

    Raises
    ------
    NoExactSolution
        If there is surely a dip between those.
    """
    contenders = np.flatnonzero(most >= least.max())
    span = slice(contenders[0], contenders[-1] + 1)
    before = np.maximum.accumulate(least[span])
    after = np.maximum.accumulate(least[span][::-1])[::-1]
    if (most[span] < np.minimum(before, after)).any():
        raise NoExactSolution(NO_ONE_PEAK)
    return int(contenders[0]), int(contenders[-1])


def highest_score(value_at: Callable[[Array], Array], effective: float) -> float:
    """Return the normal score of the mode, from quantiles that rest on so many random points.

    It is infinite if the density is highest at an end. The heights are those of histograms. The
    widest bins that no narrower ones contradict are used, and a polynomial smooths their top.
    """

    def histogram(reach: float) -> tuple[Array, Array]:
        low, high = NOISY_SCORES - reach, NOISY_SCORES + reach
        widths = value_at(high) - value_at(low)
        if not (widths > 0).all():
            raise NoExactSolution("it takes some exact values, or its density is too sharp")
        noise = 1 / np.sqrt(effective * (special.ndtr(high) - special.ndtr(low)))
        return -(NOISY_SCORES**2) / 2 - np.log(widths / reach), noise

    step = NOISY_SCORES[1] - NOISY_SCORES[0]
    fine, fine_noise = histogram(step / 2)
    logs, noise = histogram(4 * step)
    if (fine - NOISE_SDS * fine_noise).max() > logs.max():  # the wide bins blur a narrow peak
        logs, noise = fine, fine_noise
    least, most = logs - NOISE_SDS / 2 * noise, logs + NOISE_SDS / 2 * noise
    first, last = check_no_dip(least, most)
    low, high, one_below, one_above = value_at(np.r_[NOISY_SCORES[[first, last]], -1, 1])
    is_at_end = first == 0 or last == len(logs) - 1
    if high - low > (MAX_END_SDS if is_at_end else MAX_TOP_SDS) * (one_above - one_below) / 2:
        raise NoExactSolution(NO_ONE_PEAK)
    if is_at_end:
        return -np.inf if first == 0 else np.inf
    top = NOISY_SCORES[least.argmax()]
    near = np.abs(NOISY_SCORES - top) <= FITTED_SCORES
    curve = Polynomial.fit(NOISY_SCORES[near], fine[near], FITTED_DEGREE, w=1 / fine_noise[near])
    if (np.abs(curve(NOISY_SCORES) - fine) > NOISE_SDS * fine_noise)[near].any():
        return float(top)  # it is a corner or an edge, which a polynomial would move
    scores, heights = curve.linspace(len(NOISY_SCORES) ** 2)
    return float(scores[heights.argmax()])
