"""Evaluate a density on the cells of a scan, which is a grid search for its narrow modes.

In two dimensions or more, the cells that are higher than their neighbours are *candidates*, from
which the search for modes climbs. Along a single axis, the cells that could hold mass become the
first panels of the quadrature.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tableball.expr.kernels import Array
from tableball.integrate.safeguards.newton import heights_at
from tableball.integrate.safeguards.scan import line_scans, whole_scan
from tableball.integrate.target import IMPOSSIBLE, Target

# Mass this many nats down is 1e-20, too little to move an sd from a million sds away.
RELEVANT_NATS = 46.0
# Local maxima are sought among so many of the highest cells, since each pair of them is compared.
COMPARED_CELLS = 1500
# A panel's 17 nodes leave no gap wider than a tenth of it, so it can span this many cells.
CELLS_PER_PANEL = 8
# Another choice of signs is first tried on so many cells. If its median height there is within so
# many nats of the best point's, it is tried on all.
SIGN_TRIAL_CELLS, SIGN_TRIAL_NATS = 32, 100.0


class Candidates(NamedTuple):
    """The centres of the cells that are higher than their neighbours, highest first, in rows."""

    place: Array
    height: Array
    width: Array  # of the cell along each axis, or 0 if that axis was not scanned

    @classmethod
    def joined(cls, parts: list["Candidates"], dimensions: int) -> "Candidates":
        """Return several sets as one."""
        empty = cls(np.empty((0, dimensions)), np.empty(0), np.empty((0, dimensions)))
        place, height, width = map(np.concatenate, zip(empty, *parts, strict=True))
        order = np.argsort(-height, kind="stable")
        return cls(place[order], height[order], width[order])


def whole_scan_candidates(target: Target, best: Array) -> Candidates:
    """Return the local maxima of the whole scan, with the other axes held as at the best point.

    A mode is missed if it shows only at quite different values of those axes, signs apart.
    """
    scan = whole_scan(target.features, target.axes)
    if scan is None:
        return Candidates.joined([], len(best))
    further_axes = ((0, len(best) - len(scan.cells.low)), (0, 0))
    low, high = np.pad(scan.cells.low, further_axes), np.pad(scan.cells.high, further_axes)
    found = [
        _local_maxima(target, *_held_at(point, low, high))
        for point in [best, *_plausible_reflections(target, best, low, high)]
    ]
    return Candidates.joined(found, len(best))


def line_scan_candidates(
    target: Target, through: Array, widths: Array, after_whole_scan: bool = True
) -> Candidates:
    """Return the local maxima along each axis through some points, which are given in columns."""
    cells = line_scans(target.features, target.axes, through, widths, after_whole_scan)
    found = [] if cells is None else [_local_maxima(target, cells.low, cells.high)]
    return Candidates.joined(found, len(through))


def _held_at(point: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return the corners of some cells, with the axes that were not scanned set as at a point."""
    scanned = (high > low).any(axis=1, keepdims=True)
    return np.where(scanned, low, point[:, None]), np.where(scanned, high, point[:, None])


def _plausible_reflections(target: Target, best: Array, low: Array, high: Array) -> list[Array]:
    """List the best point with other signs on the axes that were not scanned, where these may fit.

    An amplitude that was fitted at the wrong frequency may well have the wrong sign, which turns
    the true mode into a trough. It differs from an intercept in that its sign hardly matters in a
    typical cell.
    """
    scanned = (high > low).any(axis=1)
    is_log = [axis.infinite_ends == (False, True) for axis in target.axes]
    _unchanged, *signs = product(*([1] if fixed else [1, -1] for fixed in scanned | is_log))
    if not signs:
        return []
    stride = 1 + low.shape[1] // SIGN_TRIAL_CELLS

    def median_height(point: Array) -> float:
        centres = np.mean(_held_at(point, low[:, ::stride], high[:, ::stride]), axis=0)
        return float(np.median(heights_at(target, centres.T)))

    floor = median_height(best) - SIGN_TRIAL_NATS
    return [point for point in best * np.array(signs) if median_height(point) > floor]


def _local_maxima(target: Target, low: Array, high: Array) -> Candidates:
    centres = ((low + high) / 2).T
    heights = heights_at(target, centres)
    order = np.argsort(-heights, kind="stable")[:COMPARED_CELLS]
    order = order[heights[order] > -np.inf]
    touches_higher = np.tri(len(order), k=-1, dtype=bool)  # each cell against those before it
    for start, end in zip(low[:, order], high[:, order], strict=True):
        touches_higher &= (start[:, None] <= end) & (start <= end[:, None])
    maxima = order[~touches_higher.any(axis=1)]
    return Candidates(centres[maxima], heights[maxima], (high - low).T[maxima])


def panel_edges(target: Target, through: ArrayLike = (0.0,), axis: int = 0) -> Array:
    """Return edges for panels along an axis, so that each cell that could hold mass gets a node."""
    if target.features is None:
        return np.empty(0)
    point = np.array(through, dtype=float)
    edges = _cell_edges(target, point, axis)
    line = np.tile(point, (len(edges), 1))
    line[:, axis] = edges
    heights = heights_at(target, line)
    if len(edges) <= 2 or not heights.max() > IMPOSSIBLE:
        return edges[[heights.argmax()]]
    heights = np.maximum(heights, IMPOSSIBLE)
    is_maximum, ceilings = _maxima_and_ceilings(heights)
    log_widths = np.log(np.diff(edges))
    most_mass = log_widths + np.maximum(ceilings[1:], ceilings[:-1])
    least_mass = log_widths + np.minimum(heights[1:], heights[:-1])
    relevant = most_mass > least_mass.max() - RELEVANT_NATS
    relevant_maxima = edges[1:][is_maximum[1:] & relevant]
    return np.union1d(_joined_into_panels(edges, relevant), relevant_maxima)


def _cell_edges(target: Target, point: Array, axis: int) -> Array:
    """Return, in order, where the cells of both kinds of scan begin and end along an axis."""
    edges = [point[[axis]]]
    whole = whole_scan(target.features, target.axes)
    if whole is not None:
        edges += [whole.cells.low[axis], whole.cells.high[axis]]
    lines = line_scans(target.features, target.axes, point[:, None], np.ones(len(point)))
    if lines is not None:
        edges += [lines.low[axis], lines.high[axis]]
    return np.unique(np.concatenate(edges))


def _maxima_and_ceilings(heights: Array) -> tuple[Array, Array]:
    """Say which of a row of heights are local maxima, and how high the density may be near each.

    Between the neighbours of a local maximum, a smooth density rises above it by less than it falls
    to the lower of them. A fall out of the support says nothing of that kind.
    """
    padded = np.pad(heights, 1, mode="reflect")
    before, after = padded[:-2], padded[2:]
    is_maximum = (heights > before) & (heights >= after)
    falls = heights - np.minimum(before, after)
    within_support = falls < -IMPOSSIBLE / 2
    return is_maximum, heights + np.where(is_maximum & within_support, falls, 0)


def _joined_into_panels(edges: Array, relevant: Array) -> list[float]:
    """Join neighbouring cells into panels that are only a few times as wide as their narrowest."""
    panels: list[list[float]] = []  # the two ends of each
    narrowest = np.inf
    for left, right in zip(edges[:-1][relevant], edges[1:][relevant], strict=True):
        narrowest = min(narrowest, right - left)
        adjoins = panels and panels[-1][1] == left
        if adjoins and right - panels[-1][0] <= CELLS_PER_PANEL * narrowest:
            panels[-1][1] = right
        else:
            panels.append([left, right])
            narrowest = right - left
    return [end for panel in panels for end in panel]
