"""Clean recorded tracks into the legs that count as searching, accounting for every metre."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.special import ndtri

from tableball.expr.kernels import Array
from tableball.search import drives
from tableball.search.fixes import LONG_LEGS, LONG_M, SPEED_OF_SOUND, Recording, usual
from tableball.search.grid import Bounds, Projection, distances
from tableball.search.legs import Legs, strides
from tableball.search.plan import Sortie
from tableball.search.platforms import KMH_PER_MS, PLATFORMS
from tableball.search.reading.shapes import PIECE_M, densified

REASONS = ("outliers", "gaps", "driving", "standing_still", "jitter", "duplicates", "off_map")
SILENCE_S, SILENT_INTERVALS = 300, 5  # a silence is this long, and this many usual intervals
JUMP = 10  # a leg this many times as fast as the limit and its neighbours was never travelled
# Where fixes come regularly, a silence means that the receiver was off. Where they come unevenly
# the line was simplified, and it counts if it was crossed within this factor of the usual pace.
STEADY_PACE = 3
REGULAR = 1.3  # the most by which the quartiles of a logger's steps differ, in time or in length
# Over so short a leg a track is all but straight, and it swerves only by the receiver's noise.
DENSE_LOG_M = 30
FEWEST_FIXES = 30  # from which to measure it
NOISE_SDS = 8  # in a stride. Noise then lengthens the track by a few percent


@dataclass(frozen=True)
class Track:
    """The legs of a sortie that count, in the map's metres, and an account of the rest.

    Attributes
    ----------
    legs : Legs
        What counts, within sight of the map.
    lost : dict of Legs
        What was dropped within sight of the map, by reason.
    recorded_m, searched_m : float
    dropped_m : dict
        The difference between those two, by reason.
    untimed_m, straight_m, fast_m : float
        What was taken on trust: with no times, in long legs with no fix, or too fast for a walk
        with no platform given.
    outliers : int
        The number of fixes removed.
    """

    legs: Legs
    lost: dict[str, Legs]
    recorded_m: float
    searched_m: float
    dropped_m: dict[str, float]
    untimed_m: float
    straight_m: float
    fast_m: float
    outliers: int

    @property
    def dropped(self) -> dict[str, shapely.MultiLineString]:
        """The stretches that were left out, by reason. Jitter is not one: it lies on the track."""
        lost = {reason: legs for reason, legs in self.lost.items() if reason != "jitter"}
        return {reason: legs.geometry() for reason, legs in lost.items() if legs.metres.sum() >= 1}


def clean(
    recordings: list[Recording],
    duplicates: list[Array],
    sortie: Sortie,
    projection: Projection,
    bounds: Bounds,
    sight: float,
) -> Track:
    """Keep the legs that were spent searching within `sight` of the map."""
    platform = PLATFORMS[sortie.platform or "foot"]
    limit = (sortie.max_speed_kmh or platform.max_speed_kmh) / KMH_PER_MS

    def joined(columns: list[Array]) -> Array:
        """Put the recordings' legs end to end, with a blank for the step from one to the next."""
        pairs = zip(columns, recordings, strict=True)
        return np.concatenate([np.pad(own, (0, 1)) for own, r in pairs if len(r.fixes)])[:-1]

    fixes = np.concatenate([r.fixes for r in recordings])
    clock = np.concatenate([r.clock for r in recordings])
    points = projection.to_metres(fixes)
    logged = Legs(points[:-1], points[1:], joined([r.metres for r in recordings]))
    doubts = [_doubts(recording, sortie, limit) for recording in recordings]
    gap, long = (joined(list(own)) for own in zip(*doubts, strict=True))
    duplicate = joined(duplicates)
    gap &= ~duplicate
    usable = joined([np.ones(len(r.metres), dtype=bool) for r in recordings]) & ~gap & ~duplicate

    def stride(least: float) -> tuple[Array, Legs, Array]:
        first, last = strides(points, usable, long, least)
        metres, seconds = distances(fixes[first], fixes[last]), clock[last] - clock[first]
        speed = metres / np.where(seconds > 0, seconds, np.nan)
        return first, Legs(points[first], points[last], metres), speed

    wander = sortie.wander_m
    if sortie.jitter_m is None:
        wander = max(wander, NOISE_SDS * _noise(logged, usable))
    first, legs, speed = stride(wander)
    fast = drives.faster(legs.metres, speed, limit)
    driving = fast
    if fast.any() and not (sortie.platform or sortie.max_speed_kmh):
        driving = drives.faster(
            legs.metres, speed, drives.guess_limit(*stride(drives.PACING_M)[1:])
        )
    astray = long[first]
    if astray.any():
        is_log = _regular(logged.metres[usable]) or _regular(np.diff(clock)[usable])
        is_silence = is_log & ~np.isnan(speed)
        astray &= is_silence | _unsteady(legs.metres, speed, ~astray & ~driving)
    gap[first[astray]] = True
    driving, kept = driving & ~astray, ~driving & ~astray

    along = np.add.reduceat(np.where(usable, logged.metres, 0), first)
    wandered = legs._replace(metres=np.maximum(along - legs.metres, 0))
    standing = speed < drives.STANDING_SPEED
    lost = {
        "gaps": logged.only(gap),
        "driving": legs._replace(metres=along).only(driving),
        "standing_still": wandered.only(kept & standing),
        "jitter": wandered.only(kept & ~standing),
        "duplicates": logged.only(duplicate),
    }
    recorded = sum(r.recorded_m for r in recordings)
    counted = _bowed(legs.only(kept), first[kept], recordings, projection)
    searched = counted.within(np.array(bounds)).metres.sum()
    dropped = {reason: own.metres.sum() for reason, own in lost.items()}
    dropped["outliers"] = sum(r.recorded_m - r.metres.sum() for r in recordings)
    dropped["off_map"] = legs.metres[kept].sum() - searched

    strays = projection.to_metres(np.concatenate([r.strays for r in recordings]))
    lost["outliers"] = Legs(strays[:, 0], strays[:, 1], np.hypot(*(strays[:, 1] - strays[:, 0]).T))
    seen = bounds + sight * np.array([-1, -1, 1, 1])  # someone just outside the map sees into it
    return Track(
        counted.within(seen),
        {reason: own.within(seen) for reason, own in lost.items()},
        recorded_m=float(recorded),
        searched_m=float(searched),
        dropped_m={reason: max(float(dropped[reason]), 0) for reason in REASONS},
        untimed_m=float(along[kept & np.isnan(clock[first])].sum()),
        straight_m=float(legs.metres[kept & long[first]].sum()),
        fast_m=float(legs.metres[kept & fast].sum()),
        outliers=sum(r.outliers for r in recordings),
    )


def _bowed(legs: Legs, first: Array, recordings: list[Recording], projection: Projection) -> Legs:
    """Bend the long legs as their file means them: GeoJSON's are straight in degrees."""
    owners = np.searchsorted(np.cumsum([len(r.fixes) for r in recordings]), first, side="right")
    parts, done = [], 0
    for n in np.flatnonzero(legs.metres > PIECE_M).tolist():
        if edges := recordings[owners[n]].source.edges:
            ends = projection.to_degrees(np.stack([legs.start[n], legs.end[n]]))
            line = projection.to_metres(densified(ends, edges))
            line[[0, -1]] = legs.start[n], legs.end[n]
            metres = np.full(len(line) - 1, legs.metres[n] / (len(line) - 1))
            parts += [legs.only(np.arange(done, n)), Legs(line[:-1], line[1:], metres)]
            done = n + 1
    parts.append(legs.only(np.arange(done, len(first))))
    return Legs(*map(np.concatenate, zip(*parts, strict=True)))


def _doubts(recording: Recording, sortie: Sortie, limit: float) -> tuple[Array, Array]:
    """Mark the legs that are gaps, and those so long that they may be."""
    metres, seconds = recording.metres, np.diff(recording.clock)
    too_far, none = metres > (sortie.max_gap_m or np.inf), np.zeros(len(metres), dtype=bool)
    if not recording.timed:
        if sortie.max_gap_m:
            return too_far, none
        long = metres > max(LONG_M, LONG_LEGS * usual(metres))
        return long & (metres > PLATFORMS[sortie.platform or "foot"].straight_m), long

    speed = np.pad(metres / np.maximum(seconds, 1), 1)
    beside = np.maximum(speed[:-2], speed[2:])
    jump = speed[1:-1] > (JUMP * np.maximum(beside, limit)).clip(max=max(SPEED_OF_SOUND, limit))
    gap = too_far | jump | (seconds < 0)
    if sortie.max_gap_s:
        return gap | (seconds > sortie.max_gap_s), none
    return gap, seconds > max(SILENCE_S, SILENT_INTERVALS * usual(seconds))


def _noise(logged: Legs, usable: Array) -> float:
    """Return the sd of the error that differs from one fix to the next, along each axis.

    It is measured across the track, so that uneven steps do not count, and it needs no times.
    """
    steps = (logged.end - logged.start) @ [1, 1j]
    is_dense = usable & (logged.metres < DENSE_LOG_M)
    chord, change = steps[1:] + steps[:-1], np.diff(steps)
    chosen = is_dense[1:] & is_dense[:-1] & (chord != 0)
    if chosen.sum() < FEWEST_FIXES:
        return 0.0
    swerves = (change[chosen] / np.sign(chord[chosen])).imag
    robust_sd = np.median(np.abs(swerves)) / ndtri(0.75)
    return float(robust_sd / np.sqrt(6))  # the weights of a second difference are 1, -2 and 1


def _regular(steps: Array) -> bool:
    """Say whether the middle half of some steps are alike, as a logger's are in time or length."""
    return usual(steps, 0.75) < REGULAR * usual(steps, 0.25)


def _unsteady(metres: Array, speed: Array, typical: Array) -> Array:
    """Mark the strides that were not covered at about the pace of the `typical` ones."""
    typical = typical & (speed > drives.STANDING_SPEED)
    if not typical.any():
        return speed <= drives.STANDING_SPEED
    ratio = speed / drives.pace(metres[typical], speed[typical])
    return (ratio < 1 / STEADY_PACE) | (ratio > STEADY_PACE)
