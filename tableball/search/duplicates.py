"""Find a walk that was exported twice.

An export may round the fixes, leave some out or lose their times, but it does not move them. So a
copy has the very fixes of its original, which no second receiver does, however near it was carried.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from tableball.expr.kernels import Array
from tableball.search.fixes import Recording

COARSEST = 3  # decimals of a degree to which an export may round: 111 m
SAME_PLACE = 0.999e-5  # degrees; just under a unit in the fifth decimal, which is 1 m
MOST = 0.8  # of a stretch, by length, must have the other's fixes; the rest may have been edited
ENOUGH = 10  # shared fixes, or most of a shorter line's, are no coincidence


def duplicate_legs(recordings: list[Recording]) -> list[Array]:
    """Mark the legs of each recording that another has too: one with times, or else an earlier."""
    copied = [np.zeros(len(recording.fixes), dtype=bool) for recording in recordings]
    pieces, marks = [], []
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
                pieces.append(fixes[first:last])
                marks.append(own[first:last])
    for earlier, later in _suspects(pieces):
        marks[later][_shared(pieces[earlier], pieces[later])] = True
    return [own[:-1] & own[1:] for own in copied]


def _suspects(pieces: list[Array]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that have fixes in enough of the same small squares to be worth comparing."""
    if len(pieces) < 2:
        return
    lon, lat = (np.concatenate(pieces)[:, :2] * 10**COARSEST).round().astype(np.int64).T
    squares, _ = pd.factorize(lon * 10 ** (COARSEST + 3) + lat)
    owners = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    visits = sparse.csr_array((np.ones(len(owners), dtype=bool), (owners, squares))).astype(int)
    together = visits @ visits.T
    sizes, pairs = together.diagonal(), sparse.triu(together, k=1)
    enough = pairs.data >= np.minimum(np.minimum(sizes[pairs.row], sizes[pairs.col]) / 2, ENOUGH)
    yield from zip(pairs.row[enough], pairs.col[enough], strict=True)


def _shared(original: Array, copy: Array) -> slice:
    """Return the fixes of `copy` that run along a stretch of `original`, which may be none."""
    pair = original, copy
    room = [max(map(_rounding, pair))] * 2
    timed = all(np.isfinite(fixes[0, 2]) for fixes in pair)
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
    """Return the degrees by which an export may have moved some fixes."""
    # A few round numbers were more likely typed than rounded.
    for decimals in range(COARSEST if len(fixes) >= ENOUGH else 4, 5):
        if _multiples(fixes[:, :2], 10.0**-decimals):
            return 0.56 * 10.0**-decimals  # half a unit, and a little for having been rounded twice
    return SAME_PLACE


def _has_match(points: Array, others: Array) -> Array:
    """Say for each point whether one of `others` is within 1 along every axis."""
    tree = KDTree(others, balanced_tree=False)
    return np.isfinite(tree.query(points, p=np.inf, distance_upper_bound=1)[0])


def _multiples(values: Array, unit: float) -> bool:
    return bool(np.allclose(values / unit, np.round(values / unit), rtol=0, atol=1e-5))
