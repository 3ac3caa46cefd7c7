"""Clean recorded tracks into the legs that count as searching, accounting for every metre."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array
from tableball.search.grid import Bounds, Projection, distances
from tableball.search.plan import Sortie

REASONS = ("gaps", "driving", "standing_still", "jitter", "duplicates", "off_map")
USUAL_GAP_S, USUAL_GAP_M = 300, 200  # the least that counts as a gap, unless a sortie says
JUMP = 10  # a leg this many times over the limit and the usual speed is a bad fix, not a drive
STANDING_SPEED = 0.2  # m/s
SPEED_OF_SOUND = 340  # m/s; times that make a whole segment faster than this are nonsense


@dataclass(frozen=True)
class Track:
    """The legs of a sortie that count, in the map's metres, and an account of the rest."""

    start: Array
    end: Array
    recorded_m: float
    searched_m: float
    untimed_m: float
    dropped_m: dict[str, float]


class Segment(NamedTuple):
    """An unbroken recording, with the length, duration and novelty of each leg."""

    fixes: Array
    metres: Array
    seconds: Array
    duplicate: Array


def measure(recordings: list[Array]) -> list[Segment]:
    """Measure the recordings of one sensor, and mark the legs that an earlier one has too."""
    lengths = [distances(fixes[:-1], fixes[1:]) for fixes in recordings]
    clocks = [_clock(fixes[:, 2], own) for fixes, own in zip(recordings, lengths, strict=True)]
    counts = [len(own) for own in lengths]

    def route(fixes: Array) -> Array:
        ends = np.hstack([fixes[:-1, :2], fixes[1:, :2]]).round(6) + 0.0  # which has no -0.0
        return pd.util.hash_pandas_object(pd.DataFrame(ends), index=False).to_numpy()

    legs = pd.DataFrame(
        {
            "route": np.concatenate([route(fixes) for fixes in recordings]),
            "time": np.concatenate([np.floor(clock[:-1]) for clock in clocks]),
            "recording": np.repeat(np.arange(len(counts)), counts),
        }
    )
    # The same leg at another time is another pass. With no time to tell, it is taken as a copy.
    routes = legs.groupby("route")
    seen = (routes.time.transform("count") > 0) | (
        legs.recording > routes.recording.transform("min")
    )
    duplicate = np.where(legs.time.isna(), seen, legs.duplicated(["route", "time"]))
    marks = np.split(duplicate, np.cumsum(counts)[:-1])
    return list(map(Segment, recordings, lengths, map(np.diff, clocks), marks))


def _clock(times: Array, metres: Array) -> Array:
    """Interpolate the times that are missing or repeated, or return NaN if all are of no use."""
    known = np.flatnonzero(np.isfinite(times))
    ticks = known[np.diff(times[known], prepend=-np.inf) != 0]
    travelled = np.append(0, (metres + 1e-6).cumsum())  # rising, even while standing still
    sensible = np.diff(travelled[ticks]) < SPEED_OF_SOUND * np.diff(times[ticks])
    if 2 * len(known) > len(times) and 2 * sensible.sum() > len(sensible):
        return np.interp(travelled, travelled[ticks], times[ticks])
    return np.full(len(times), np.nan)


def clean(
    segments: list[Segment], sortie: Sortie, projection: Projection, bounds: Bounds, sight: float
) -> Track:
    """Keep the legs that were spent searching within `sight` of the map."""
    dropped: Counter[str] = Counter()
    limit = sortie.max_speed_kmh / 3.6
    starts, ends, lengths = [np.empty((0, 2))], [np.empty((0, 2))], [np.empty(0)]
    for segment in segments:
        gap = _gaps(segment, sortie, limit) & ~segment.duplicate
        usable = ~gap & ~segment.duplicate
        dropped["duplicates"] += segment.metres[segment.duplicate].sum()
        dropped["gaps"] += segment.metres[gap].sum()

        points = projection.to_metres(segment.fixes)
        first, last = _strides(points, usable, sortie.jitter_m)
        metres = distances(segment.fixes[first], segment.fixes[last])
        logged, seconds = (
            np.add.reduceat(np.where(usable, own, 0), first)
            for own in (segment.metres, segment.seconds)
        )
        driving = (metres > limit * seconds) & (seconds > 0)
        standing = metres < STANDING_SPEED * seconds
        wandered = np.maximum(logged - metres, 0)
        dropped["driving"] += logged[driving].sum()
        dropped["standing_still"] += wandered[standing].sum()
        dropped["jitter"] += wandered[~standing & ~driving].sum()
        starts.append(points[first[~driving]])
        ends.append(points[last[~driving]])
        lengths.append(metres[~driving])

    start, end, metres = np.concatenate(starts), np.concatenate(ends), np.concatenate(lengths)
    enters, leaves = _within(start, end, np.array(bounds))
    searched = float(metres @ (leaves - enters))
    dropped["off_map"] = metres @ (1 - (leaves - enters))
    # Someone just outside the map still sees into it.
    enters, leaves = _within(start, end, bounds + sight * np.array([-1, -1, 1, 1]))
    start, end = ((start + at[:, None] * (end - start))[leaves > enters] for at in (enters, leaves))
    return Track(
        start,
        end,
        recorded_m=float(sum(s.metres.sum() for s in segments)),
        searched_m=searched,
        untimed_m=float(sum(s.metres[np.isnan(s.seconds)].sum() for s in segments)),
        dropped_m={reason: float(dropped[reason]) for reason in REASONS},
    )


def _gaps(segment: Segment, sortie: Sortie, limit: float) -> Array:
    """Mark the legs along which we do not know where the searcher went."""

    def usual(values: Array) -> float:
        positive = values[values > 0]
        return np.quantile(positive, 0.75, method="lower") if positive.size else 0

    metres, seconds = segment.metres, segment.seconds
    if np.isnan(seconds).all():
        return metres > (sortie.max_gap_m or max(USUAL_GAP_M, 10 * usual(metres)))
    silent = seconds > (sortie.max_gap_s or max(USUAL_GAP_S, 5 * usual(seconds)))
    speed = metres / np.maximum(seconds, 1)
    jump = speed > JUMP * max(limit, usual(speed))
    return silent | jump | (seconds < 0) | (metres > (sortie.max_gap_m or np.inf))


def _strides(points: Array, usable: Array, least: float) -> tuple[Array, Array]:
    """Join usable legs until they have moved `least` metres, and return each stride's two fixes.

    Slow walking adds up to a stride in the end, but a receiver's wandering on the spot does not.
    """
    places = (points[:, 0] + 1j * points[:, 1]).tolist()
    goes_on = [*usable[1:].tolist(), False]
    strides, first = [], None
    for leg in np.flatnonzero(usable).tolist():
        first = leg if first is None else first
        if not goes_on[leg] or abs(places[leg + 1] - places[first]) >= least:
            strides.append((first, leg + 1))
            first = None
    firsts, lasts = np.array(strides, dtype=int).reshape(-1, 2).T
    return firsts, lasts


def _within(start: Array, end: Array, bounds: Array) -> tuple[Array, Array]:
    """Return how far along each leg it enters and leaves a rectangle; equal, if it never does."""
    step = np.where(end == start, 1e-12, end - start)
    low, high = (bounds[:2] - start) / step, (bounds[2:] - start) / step
    enters = np.minimum(low, high).max(axis=1).clip(0, 1)
    return enters, np.maximum(low, high).min(axis=1).clip(enters, 1)
