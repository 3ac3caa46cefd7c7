"""Make a recording fit to measure: remove its outlying fixes, and mend its clock."""

from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.grid import distances
from tableball.search.platforms import ON_FOOT
from tableball.search.reading.shapes import Feature

SPEED_OF_SOUND = 340  # m/s; times that make a whole recording faster than this are nonsense
LEAP_M, LEAP_SPEEDS = 50, 4  # a leap is this long, at this many times the usual speed
LONG_M, LONG_LEGS = 200, 10  # with no times, it is this long, and this many times the usual leg
FAR_LEGS = 1000  # with no times, several fixes are outliers only this many usual legs away
NULL_ISLAND = 1e-6  # degrees from 0, 0, which a receiver writes when it has no position
SLOWEST = 0.1  # m/s, at which to extend a clock
MAX_STRAYS = 10  # outlying fixes in a row; any more are left to be cut off by gaps


class Recording(NamedTuple):
    """An unbroken recording with no outliers.

    Attributes
    ----------
    fixes : array
        Longitude, latitude and the time as recorded.
    metres : array
        The length of each leg.
    clock : array
        The time of each fix, or all NaN.
    recorded_m : float
        The length with the outliers.
    outliers : int
        How many fixes were removed.
    strays : array
        The two ends of each leg that went with them.
    source : Feature
    """

    fixes: Array
    metres: Array
    clock: Array
    recorded_m: float
    outliers: int
    strays: Array
    source: Feature

    @property
    def timed(self) -> bool:
        """Whether its times are of any use."""
        return bool(np.isfinite(self.clock).any())


def usual(values: Array, quantile: float = 0.75) -> float:
    """Return a typical one of the values that are above zero."""
    positive = values[values > 0]
    return float(np.quantile(positive, quantile, method="lower")) if positive.size else 0


def mend(source: Feature) -> Recording:
    """Remove the outliers from a track, so that their neighbours join up."""
    raw = source.parts[0]
    logged = distances(raw[:-1], raw[1:])

    def measured(good: Array) -> tuple[Array, Array, Array]:
        fixes = raw[good]
        metres = logged if good.all() else distances(fixes[:-1], fixes[1:])
        return fixes, metres, _clock(fixes[:, 2], metres)

    good = (abs(raw[:, :2]) > NULL_ISLAND).any(axis=1)
    fixes, metres, clock = measured(good)
    while (excursions := _excursions(fixes, metres, clock)).size:
        good[np.flatnonzero(good)[excursions]] = False
        fixes, metres, clock = measured(good)
    legs = np.flatnonzero(~good[:-1] | ~good[1:])
    strays = np.stack([raw[legs], raw[legs + 1]], axis=1)
    return Recording(fixes, metres, clock, float(logged.sum()), int((~good).sum()), strays, source)


def _excursions(fixes: Array, metres: Array, clock: Array) -> Array:
    """Return the fixes of the shortest runs to which the track leaps, only to leap back."""
    timed = np.isfinite(clock).any()

    def haste(length: Array, first: Array, last: Array) -> Array:
        return length / np.maximum(clock[last] - clock[first], 1) if timed else length

    legs = np.flatnonzero(metres > LEAP_M)
    if len(legs) < 2:
        return legs[:0]
    every = np.arange(len(metres))
    typical = usual(haste(metres, every, every + 1), 0.5)
    limit = max(ON_FOOT, LEAP_SPEEDS * typical) if timed else max(LONG_M, LONG_LEGS * typical)
    leaps = legs[haste(metres[legs], legs, legs + 1) > limit]

    for count in range(1, MAX_STRAYS + 1):
        out = leaps[np.isin(leaps + count, leaps)]
        back = out + count
        shortcut, leap = distances(fixes[out], fixes[back + 1]), metres[[out, back]].min(axis=0)
        stray = (shortcut < leap) & (haste(shortcut, out, back + 1) <= limit)
        if not timed and count > 1:  # or it may be the turn between two lanes of a simplified line
            stray &= (leap > FAR_LEGS * typical) | (distances(fixes[out + 1], fixes[back]) == 0)
        elif not timed:  # or it may be the tip of a simplified zigzag
            stray &= shortcut < leap / LEAP_SPEEDS
        if stray.any():
            return (out[stray, None] + np.arange(1, count + 1)).ravel()
    return legs[:0]


def _clock(times: Array, metres: Array) -> Array:
    """Fill in times that are missing, repeated or out of turn, or return NaN if all are useless."""
    known = np.flatnonzero(np.isfinite(times))
    before, own, after = times[known[:-2]], times[known[1:-1]], times[known[2:]]
    ticks = np.delete(
        known, 1 + np.flatnonzero((before <= after) & ((own < before) | (own > after)))
    )
    ticks = ticks[np.diff(times[ticks], prepend=-np.inf) != 0]
    travelled = np.append(0, (metres + 1e-6).cumsum())  # rising, even while standing still
    along, seconds = np.diff(travelled[ticks]), np.diff(times[ticks])
    sensible = along < SPEED_OF_SOUND * seconds
    # Over half of the fixes must have a time, and over a third of the steps must make sense.
    if 2 * len(known) <= len(times) or 3 * sensible.sum() <= len(sensible):
        return np.full(len(times), np.nan)
    # Before the first time and after the last, the searcher keeps the usual speed.
    beyond = travelled - travelled.clip(*travelled[ticks[[0, -1]]])
    speed = np.median(along[sensible] / seconds[sensible]) if beyond.any() else 1
    return np.interp(travelled, travelled[ticks], times[ticks]) + beyond / max(speed, SLOWEST)
