"""Find a walk that was exported twice.

An export may round the fixes, leave some out or lose their times, but it does not move them. So a
copy has the very fixes of its original, which no second receiver does, however near it was carried.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from tableball.expr.kernels import Array
from tableball.search.fixes import Recording

# In degrees, coarsest first: decimals, seconds and their tenths, and hundredths of a minute.
ROUNDINGS = 1e-3, 1 / 3600, 1 / 6000, 1e-4, 1 / 36_000
TYPED = 1e-4  # a few numbers that are rounder than this were more likely typed than rounded
RESAVED = 0.6e-6  # degrees by which a rounded figure moves when it is written to six decimals
HALF = 0.56  # of that is how far a fix moves, with a little for having been rounded twice
SMALLEST_SQUARE = 3e-5  # degrees; a fix that is rounded to five decimals stays in its square
SAME_PLACE = 0.999e-5  # degrees; just under a unit in the fifth decimal, which is 1 m
MOST = 0.8  # of a stretch, by length, must have the other's fixes; the rest may have been edited
ENOUGH = 10  # shared fixes, or most of a shorter line's, are no coincidence
ZONE_S = 900  # time zones differ by multiples of this
SAME_SECOND, SAME_MINUTE = 0.999, 59.999  # an export may drop the fraction, or the seconds


class Piece(NamedTuple):
    """A stretch of a recording whose fixes are in the order of time.

    Attributes
    ----------
    recording, first : int
        Which recording it is, and at which of its fixes it begins.
    fixes : array
    rounding : array
        The degrees to which its longitudes and its latitudes are rounded, or 0.
    local : bool
        Whether its time zone is unknown.
    """

    recording: int
    first: int
    fixes: Array
    rounding: Array
    local: bool


def duplicate_legs(recordings: list[Recording]) -> tuple[list[Array], list[tuple[int, int]]]:
    """Mark the legs of each recording that another has too: one with times, or else an earlier.

    Also return the pairs of recordings that have the same fixes at other times. Those may be a
    copy with a shifted clock, or a second flight on autopilot, so they are not marked.
    """
    copied = [np.zeros(len(recording.fixes), dtype=bool) for recording in recordings]
    order = sorted(range(len(recordings)), key=lambda n: not recordings[n].timed)
    pieces = [piece for n in order for piece in _pieces(n, recordings[n])]
    lookalikes = []
    for earlier, later in _suspects(pieces):
        original, copy = pieces[earlier], pieces[later]
        lag = _lag(original, copy)
        if lag is None:
            continue
        zones = ZONE_S * round(lag / ZONE_S) if original.local != copy.local else 0
        if stretch := _shared(original, copy, zones):
            copied[copy.recording][copy.first :][stretch] = True
        elif lag != zones and _shared(original, copy, lag):
            lookalikes.append((original.recording, copy.recording))
    return [own[:-1] & own[1:] for own in copied], lookalikes


def _pieces(number: int, recording: Recording) -> Iterator[Piece]:
    """Cut a recording where time runs backwards, as when a second export is joined to the first."""
    fixes = recording.fixes.copy()
    fixes[:, 0] %= 360
    unknown = np.isnan(fixes[:, 2]) | (not recording.timed)
    fixes[unknown, 2] = recording.clock[unknown]
    cuts = [0, *np.flatnonzero(np.diff(recording.clock) < 0) + 1, len(fixes)]
    for first, last in pairwise(cuts):
        if len(part := fixes[first:last]) > 1:
            yield Piece(number, first, part, _rounding(part[:, :2]), recording.source.local)


def _suspects(pieces: list[Piece]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that have fixes in enough of the same small squares to be worth comparing."""
    if len(pieces) < 2:
        return
    side = max(SMALLEST_SQUARE, *(piece.rounding.max() for piece in pieces))
    places = np.concatenate([piece.fixes[:, :2] for piece in pieces])
    lon, lat = (places / side).round().astype(np.int64).T
    squares, _ = pd.factorize((lon << 32) + lat)
    owners = np.repeat(np.arange(len(pieces)), [len(piece.fixes) for piece in pieces])
    visits = sparse.csr_array((np.ones(len(owners), dtype=bool), (owners, squares))).astype(int)
    together = visits @ visits.T
    sizes, pairs = together.diagonal(), sparse.triu(together, k=1)
    enough = pairs.data >= np.minimum(np.minimum(sizes[pairs.row], sizes[pairs.col]) / 2, ENOUGH)
    yield from zip(pairs.row[enough], pairs.col[enough], strict=True)


def _lag(original: Piece, copy: Piece) -> float | None:
    """Return the commonest delay between fixes in the same places, or None if few fixes are."""
    room = _room(original, copy)
    nearest = _matches(copy.fixes[:, :2] / room, original.fixes[:, :2] / room)
    matched = nearest >= 0
    if matched.sum() < 2:
        return None
    delays = np.nan_to_num(copy.fixes[matched, 2] - original.fixes[nearest[matched], 2])
    values, counts = np.unique(delays.round(), return_counts=True)
    return float(values[counts.argmax()])


def _shared(original: Piece, copy: Piece, lag: float) -> slice | None:
    """Return the fixes of `copy` that follow a stretch of `original`, `lag` seconds later."""
    pair, room = [original.fixes, copy.fixes - [0, 0, lag]], _room(original, copy)
    timed = all(np.isfinite(fixes[0, 2]) for fixes in pair)
    if timed:
        in_minutes = any(not (piece.fixes[:, 2] % 60).any() for piece in (original, copy))
        room = np.append(room, SAME_MINUTE if in_minutes else SAME_SECOND)
    points = [fixes[:, : len(room)] / room for fixes in pair]

    shares = []
    for own, other in (points, points[::-1]):
        same = _matches(own, other) >= 0
        matches = np.flatnonzero(same)
        if len(matches) < max(2, min(ENOUGH, MOST * min(map(len, pair)))):
            return None
        stretch = slice(matches[0], matches[-1] + 1)
        # Fixes are weighed by distance, since two receivers agree well enough during a long rest.
        weights = np.hypot(*np.gradient(own[stretch, :2], axis=0).T) + 1e-9
        if timed:  # each export may have kept different moments
            weights *= _matches(own[stretch, 2:], other[:, 2:]) >= 0
        shares.append(np.average(same[stretch], weights=weights))
    return stretch if max(shares) >= MOST else None


def _room(original: Piece, copy: Piece) -> Array:
    """Return the degrees of longitude and of latitude by which a copy of a fix may have moved."""
    return np.maximum(HALF * np.maximum(original.rounding, copy.rounding), SAME_PLACE)


def _rounding(places: Array) -> Array:
    """Return the degrees to which each axis is rounded, or 0 if that is too fine to matter.

    Significant digits round the two differently. But a lane may follow a round parallel by design,
    so an axis with few values counts only if the other is as round.
    """
    rounding = np.zeros(2)
    for unit in reversed(ROUNDINGS):
        if unit <= TYPED or len(places) >= ENOUGH:
            whole = [_multiples(axis, unit) for axis in places.T]
            for axis in np.flatnonzero(whole):
                if all(whole) or len(np.unique((places[:, axis] / unit).round())) >= ENOUGH:
                    rounding[axis] = unit
    return rounding


def _matches(points: Array, others: Array) -> Array:
    """Return for each point the nearest of `others` that is within 1 along every axis, or -1."""
    tree = KDTree(others, balanced_tree=False)
    apart, nearest = tree.query(points, p=np.inf, distance_upper_bound=1)
    return np.where(np.isfinite(apart), nearest, -1)


def _multiples(degrees: Array, unit: float) -> bool:
    return bool(abs(degrees - unit * np.round(degrees / unit)).max() < RESAVED)
