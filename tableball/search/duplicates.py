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

ROUNDINGS = 1e-3, 1e-4  # degrees, or 111 and 11 m
HALF = 0.56  # of that is how far a fix moves, with a little for having been rounded twice
SMALLEST_SQUARE = 3e-5  # degrees; a fix that is rounded to five decimals stays in its square
SAME_PLACE = 0.999e-5  # degrees; just under a unit in the fifth decimal, which is 1 m
MOST = 0.8  # of a stretch, by length, must have the other's fixes; the rest may have been edited
ENOUGH = 10  # shared fixes, or most of a shorter line's, are no coincidence
ZONE_S = 900  # time zones differ by multiples of this


class Piece(NamedTuple):
    """Fixes in the order of time, the degrees to which they are rounded, and a mark for each."""

    fixes: Array
    rounding: float
    local: bool  # whether their time zone is unknown
    copied: Array


def duplicate_legs(recordings: list[Recording]) -> list[Array]:
    """Mark the legs of each recording that another has too: one with times, or else an earlier."""
    copied = [np.zeros(len(recording.fixes), dtype=bool) for recording in recordings]
    pieces = []
    for recording, own in sorted(
        zip(recordings, copied, strict=True), key=lambda r: not r[0].timed
    ):
        fixes = recording.fixes.copy()
        fixes[:, 0] %= 360
        unknown = np.isnan(fixes[:, 2]) | (not recording.timed)
        fixes[unknown, 2] = recording.clock[unknown]
        # Where time runs backwards, a second export may have been joined on to the first.
        cuts = [0, *np.flatnonzero(np.diff(recording.clock) < 0) + 1, len(own)]
        for first, last in pairwise(cuts):
            if last - first > 1:
                part = fixes[first:last]
                pieces.append(Piece(part, _rounding(part), recording.source.local, own[first:last]))
    for earlier, later in _suspects(pieces):
        pieces[later].copied[_shared(pieces[earlier], pieces[later])] = True
    return [own[:-1] & own[1:] for own in copied]


def _suspects(pieces: list[Piece]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that have fixes in enough of the same small squares to be worth comparing."""
    if len(pieces) < 2:
        return
    side = max(SMALLEST_SQUARE, *(piece.rounding for piece in pieces))
    places = np.concatenate([piece.fixes[:, :2] for piece in pieces])
    lon, lat = (places / side).round().astype(np.int64).T
    squares, _ = pd.factorize((lon << 32) + lat)
    owners = np.repeat(np.arange(len(pieces)), [len(piece.fixes) for piece in pieces])
    visits = sparse.csr_array((np.ones(len(owners), dtype=bool), (owners, squares))).astype(int)
    together = visits @ visits.T
    sizes, pairs = together.diagonal(), sparse.triu(together, k=1)
    enough = pairs.data >= np.minimum(np.minimum(sizes[pairs.row], sizes[pairs.col]) / 2, ENOUGH)
    yield from zip(pairs.row[enough], pairs.col[enough], strict=True)


def _shared(original: Piece, copy: Piece) -> slice:
    """Return the fixes of `copy` that run along a stretch of `original`, which may be none."""
    pair = [original.fixes, copy.fixes]
    room = [max(SAME_PLACE, HALF * original.rounding, HALF * copy.rounding)] * 2
    timed = all(np.isfinite(fixes[0, 2]) for fixes in pair)
    if timed and original.local != copy.local:
        pair[1] = copy.fixes - [0, 0, _zones_apart(original.fixes, copy.fixes, room[0])]
    if timed:  # a spreadsheet drops the seconds
        room.append(59.999 if any(_multiples(fixes[:, 2], 60) for fixes in pair) else 0.999)
    points = [fixes[:, : len(room)] / room for fixes in pair]

    shares = []
    for own, other in (points, points[::-1]):
        same = _has_match(own, other)
        matches = np.flatnonzero(same)
        if len(matches) < max(2, min(ENOUGH, MOST * min(map(len, pair)))):
            return slice(0)
        stretch = slice(matches[0], matches[-1] + 1)
        # Fixes are weighed by distance, since two receivers agree well enough during a long rest.
        weights = np.hypot(*np.gradient(own[stretch, :2], axis=0).T) + 1e-9
        if timed:  # each export may have kept different moments
            weights *= _has_match(own[stretch, 2:], other[:, 2:])
        shares.append(np.average(same[stretch], weights=weights))
    return stretch if max(shares) >= MOST else slice(0)


def _rounding(fixes: Array) -> float:
    """Return the degrees to which some fixes are rounded, or 0 if to less than ten metres."""
    # A few round numbers were more likely typed than rounded.
    units = ROUNDINGS if len(fixes) >= ENOUGH else ROUNDINGS[1:]
    return next((unit for unit in units if _multiples(fixes[:, :2], unit)), 0)


def _zones_apart(original: Array, copy: Array, room: float) -> float:
    """Return the difference of time zones that fits the most fixes in the same places."""
    apart, nearest = KDTree(original[:, :2]).query(copy[:, :2], p=np.inf)
    later = (copy[:, 2] - original[nearest, 2])[apart < room]
    zones, counts = np.unique(np.round(later / ZONE_S), return_counts=True)
    return ZONE_S * zones[counts.argmax()] if zones.size else 0


def _has_match(points: Array, others: Array) -> Array:
    """Say for each point whether one of `others` is within 1 along every axis."""
    tree = KDTree(others, balanced_tree=False)
    return np.isfinite(tree.query(points, p=np.inf, distance_upper_bound=1)[0])


def _multiples(values: Array, unit: float) -> bool:
    return bool(abs(values / unit - np.round(values / unit)).max() < 1e-5)
