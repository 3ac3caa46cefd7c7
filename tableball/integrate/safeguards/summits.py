"""Evaluate a density on the cells of a scan, to find where its peaks may be."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tableball.expr.kernels import Array
from tableball.integrate.safeguards.scan import Boxes, Ruler, line_scans, whole_scan
from tableball.integrate.target import IMPOSSIBLE, Target

# Mass this many nats down is 1e-20, too little to move an sd from a million sds away.
RELEVANT = 46.0
# The highest cells, among which summits are sought. Each pair of them is compared.
CONTENDERS = 1500
# A panel's 17 nodes leave no gap wider than a tenth of it, so it can span this many cells.
CELLS_PER_PANEL = 8
SAMPLED_CELLS = 32  # on which a setting of the axes that are not scanned is tried first
SIGN_SLACK = 100.0  # nats by which it may do worse there, and still be tried on all


class Summits(NamedTuple):
    """Points that are higher than their neighbours in a scan, highest first, a row for each."""

    place: Array
    height: Array
    width: Array  # of the cell along each axis, or 0 if that was not scanned

    @classmethod
    def joined(cls, parts: list["Summits"], dimensions: int) -> "Summits":
        """Return several sets as one."""
        empty = cls(np.empty((0, dimensions)), np.empty(0), np.empty((0, dimensions)))
        place, height, width = map(np.concatenate, zip(empty, *parts, strict=True))
        order = np.argsort(-height, kind="stable")
        return cls(place[order], height[order], width[order])


def summits_of_whole(target: Target, best: Array) -> Summits:
    """Return the summits of the whole scan, with the other axes as they are at the best point."""
    scan = whole_scan(target.features, target.axes)
    if scan is None:
        return Summits.joined([], len(best))
    padding = ((0, len(best) - len(scan.cells.low)), (0, 0))
    low, high = np.pad(scan.cells.low, padding), np.pad(scan.cells.high, padding)
    scanned = (high > low).any(axis=1)

    def boxes(setting: Array, some: slice = slice(None)) -> list[Array]:
        return [np.where(scanned[:, None], end[:, some], setting[:, None]) for end in (low, high)]

    def typical(setting: Array) -> float:
        some = slice(None, None, 1 + low.shape[1] // SAMPLED_CELLS)
        return float(np.median(_heights(target, np.mean(boxes(setting, some), axis=0))))

    # An amplitude that was fitted at the wrong place may well have the wrong sign. It is known
    # from an intercept in that, away from any peak, its sign hardly matters.
    fixed = scanned | [axis.infinite_ends == (False, True) for axis in target.axes]
    signs = product(*([1] if keep else [1, -1] for keep in fixed))
    mirrors = [best * sign for sign in signs][1:]
    floor = typical(best) - SIGN_SLACK if mirrors else np.inf
    settings = [best, *(mirror for mirror in mirrors if typical(mirror) > floor)]
    found = [_summits(target, *boxes(setting)) for setting in settings]
    return Summits.joined(found, len(best))


def summits_of_lines(target: Target, through: Array, widths: Array) -> Summits:
    """Return the summits along each axis through some points, which are given in columns."""
    cells = _lines(target, through, widths)
    return Summits.joined([] if cells is None else [_summits(target, *cells[:2])], len(through))


def _lines(target: Target, through: Array, widths: Array) -> Boxes | None:
    features = target.features
    if features is None:
        return None
    return line_scans(features, target.axes, through, Ruler.around(through[:, 0], widths))


def _heights(target: Target, u: Array) -> Array:
    return np.nan_to_num(target(u), nan=-np.inf, neginf=-np.inf)


def _summits(target: Target, low: Array, high: Array) -> Summits:
    centres = (low + high) / 2
    heights = _heights(target, centres)
    order = np.argsort(-heights, kind="stable")[:CONTENDERS]
    order = order[heights[order] > -np.inf]
    touching = np.tri(len(order), k=-1, dtype=bool)  # each cell against those above it
    for start, end in zip(low[:, order], high[:, order], strict=True):
        touching &= (start[:, None] <= end) & (start <= end[:, None])
    order = order[~touching.any(axis=1)]
    return Summits(centres.T[order], heights[order], (high - low).T[order])


def panel_edges(target: Target, through: ArrayLike = (0.0,), axis: int = 0) -> Array:
    """Return edges for panels along an axis, whose nodes resolve the features that matter."""
    if target.features is None:
        return np.empty(0)
    point = np.array(through, dtype=float)[:, None]
    scan = whole_scan(target.features, target.axes)
    scans = [None if scan is None else scan.cells, _lines(target, point, np.ones(len(point)))]
    ends = [np.r_[cells.low[axis], cells.high[axis]] for cells in scans if cells is not None]
    edges = np.unique(np.concatenate([point[axis], *ends]))
    heights = _heights(target, np.where(np.arange(len(point))[:, None] == axis, edges, point))
    if len(edges) < 3 or not heights.max() > IMPOSSIBLE:
        return edges[heights == heights.max()][:1]
    heights = np.maximum(heights, IMPOSSIBLE)
    before, after = np.r_[heights[1], heights[:-1]], np.r_[heights[1:], heights[-2]]
    summits = (heights > before) & (heights >= after)
    # Between its neighbours, a smooth peak rises by less than the fall to the lower of them.
    falls = heights - np.minimum(before, after)
    tops = heights + np.where(summits & (falls < -IMPOSSIBLE / 2), falls, 0)
    widths = np.diff(edges)
    log_masses = np.log(widths) + np.maximum(tops[1:], tops[:-1])
    surest = (np.log(widths) + np.minimum(heights[1:], heights[:-1])).max()
    relevant = log_masses > surest - RELEVANT
    return np.union1d(_merged(edges, relevant), edges[summits & np.r_[False, relevant]])


def _merged(edges: Array, relevant: Array) -> list[float]:
    """Join neighbouring cells into panels that are only a few times as wide as their narrowest."""
    marks, start, narrowest, last = [], 0.0, 0.0, -2
    for cell in np.flatnonzero(relevant).tolist():
        left, right = edges[cell], edges[cell + 1]
        narrowest = min(narrowest, right - left)
        if cell > last + 1 or right - start > CELLS_PER_PANEL * narrowest:
            marks += [left] if last < 0 else [edges[last + 1], left]
            start, narrowest = left, right - left
        last = cell
    return [*marks, edges[last + 1]] if marks else []
