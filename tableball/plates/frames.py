"""Centre and scale each group's rule, by Newton's method on all the groups at once.

The differences span a standard deviation, so they fit the bulk of a skewed density and not only its
top. A frame need not be precise, since the rule that stands on it measures its own error.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tableball import effort
from tableball.expr.kernels import Array

MAX_STEPS = 24
CONCAVE_STEPS = 5  # for a log-concave group of one dimension, which `_zoom` can then finish
BOLD_STEPS = 2  # after which each step is searched along, and the widths change by half as much
# A last step moves the centre by fewer sds than this, and the curvature by a smaller factor.
SETTLED_MOVE, SETTLED_CURVATURE = 1.0, 2.0
SAFE_MOVE = 3.0  # in sds. A longer step is searched along at once
STEP_MULTIPLES = np.array([0, 1 / 64, 1 / 8, 1 / 2, 1, 4, 32])
SLIGHT_GAIN = 0.25  # in nats. A longer multiple must gain more than this
# One step may make a width 8 times larger, or 1,000 times smaller.
LEAST_CURVATURE, GREATEST_CURVATURE = 1 / 64, 1e6

ZOOM_SCORES = np.linspace(-4, 4, 17)
ZOOM_IN, ZOOM_OUT = 1 / 7, 30  # after zooming in, the nodes still span the last best's neighbours
MAX_ZOOMS = 24
NORMAL_HIGH_NODES = 6  # of those scores lie within a nat of the top, in a normal's own frame
FEWEST_HIGH_NODES = 3  # with fewer, the peak is too narrow for its width to be read off

NEWTON_OPERATIONS = 10  # for each height
NEWTON_STEPS = 25  # in Python, for each round

FEW_NODES = 24  # an axis that is any shorter makes a slow inner loop for NumPy
LEAST_RELATIVE_WIDTH = 1e-14
HOPELESS_DEPTH = -1e15  # a log density below this has no digits left to show a curvature

type LogDensity = Callable[[Array, Array], Array]
"""Takes the numbers of some outer points, and coordinates by group, axis, point and node."""


class Frames(NamedTuple):
    """For each group and point, a centre and a basis in whose units the density is about normal."""

    centre: Array  # by group, point and axis
    basis: Array  # by group, point, axis and column

    def of(self, points: Array) -> "Frames":
        """Return the frames at some of the points."""
        return Frames(self.centre.take(points, axis=1), self.basis.take(points, axis=1))

    def at(self, scores: Array) -> Array:
        """Return coordinates by group, axis, point and node, from scores by axis and node."""
        _, count, dimensions = self.centre.shape
        # NumPy is slow along a short axis, so a few nodes go outermost in memory.
        if dimensions == 1 and scores.ndim == 2 and scores.shape[1] < min(count, FEW_NODES):
            u = scores[0, :, None, None] * np.ascontiguousarray(self.basis[..., 0, 0])
            u += self.centre[..., 0]
            return u.transpose(1, 2, 0)[:, None]
        if scores.shape[-2] == 1:  # NumPy is slow to multiply many tiny matrices
            return (self.centre[..., None] + self.basis * scores).swapaxes(1, 2)
        return (self.centre[..., None] + self.basis @ scores).swapaxes(1, 2)

    @property
    def are_lost(self) -> Array:
        """Which frames are so narrow, beside their centres, that floats cannot tell nodes apart."""
        return self.are_narrower(LEAST_RELATIVE_WIDTH)

    def are_narrower(self, share: float) -> Array:
        """Say which frames have a width that is less than some share of their centre."""
        widths = np.abs(self.basis).max(axis=-1, initial=0)
        return (widths < share * np.abs(self.centre)).any(axis=-1)

    @property
    def log_volume(self) -> Array:
        """The log determinant of each basis."""
        if self.basis.shape[-1] == 1:
            return np.log(np.abs(self.basis[..., 0, 0]))
        return np.linalg.slogdet(self.basis).logabsdet


def fitted(log_density: LogDensity, start: Frames, is_log_concave: bool = False) -> Frames:
    """Return frames at a mode of each group, or wherever the climb to one has reached."""
    frames = Frames(start.centre.copy(), start.basis.copy())
    dimensions = frames.centre.shape[-1]
    can_zoom = is_log_concave and dimensions == 1
    stencil, active = _stencil(dimensions), np.arange(frames.centre.shape[1])
    is_moving = np.ones(frames.centre.shape[:2], bool)  # by group and active point
    caution = np.ones(is_moving.shape)  # shortens a step that was too long at every multiple
    most_steps = CONCAVE_STEPS if can_zoom else MAX_STEPS
    for number in range(most_steps if dimensions else 0):
        own = frames.of(active)
        heights = log_density(active, own.at(stencil))
        effort.spend(NEWTON_OPERATIONS * heights.size, NEWTON_STEPS)
        slopes, curvatures, directions = _differences(heights, own)
        slopes *= is_moving[..., None]
        along = slopes / curvatures
        turned = own.basis if dimensions == 1 else own.basis @ directions
        move = np.einsum("...ij,...j->...i", turned, along)
        length = np.sqrt(np.einsum("...i,...i->...", slopes, along))
        mismatch = np.maximum(curvatures, 1 / curvatures).max(axis=-1)
        # At a cliff no width is right, so with each step less is asked.
        slack = max(1, number - BOLD_STEPS)
        is_fitted = (length < SETTLED_MOVE * slack**0.25) & (mismatch < SETTLED_CURVATURE * slack)
        is_hopeless = own.are_lost | (~(heights[..., 0] > HOPELESS_DEPTH) & (slack > 1))

        is_bold = number < BOLD_STEPS
        searched = np.flatnonzero(length.max(axis=0) > (SAFE_MOVE if is_bold else SETTLED_MOVE / 2))
        if searched.size:
            points = active[searched]
            move[:, searched] *= caution[:, points, None]
            line = Frames(own.centre, move[..., None]).of(searched)
            multiples = _best_multiples(log_density(points, line.at(STEP_MULTIPLES[None])))
            move[:, searched] *= multiples[..., None]
            caution[:, points] = np.where(
                multiples, 1.0, caution[:, points] * STEP_MULTIPLES[1] / 2
            )
        # At a cliff, a wide difference finds a great curvature and a narrow one none.
        is_damped = (mismatch > SETTLED_CURVATURE) & (length < SAFE_MOVE) & (not is_bold)
        stretch = 1 / np.sqrt(curvatures)
        stretch = np.where(is_damped[..., None], np.sqrt(stretch), stretch)
        basis = np.where(is_moving[..., None, None], turned * stretch[..., None, :], own.basis)
        frames.centre[:, active], frames.basis[:, active] = own.centre + move, basis
        # A group that has settled stays put, or one among many would always be astray.
        is_moving &= ~(is_fitted | is_hopeless)
        is_active = is_moving.any(axis=0)
        active, is_moving = active[is_active], is_moving[:, is_active]
        if not active.size:
            break
    if can_zoom and active.size:
        _zoom(log_density, frames, active, is_moving)
    return frames


def _best_multiples(heights: Array) -> Array:
    """Return the best multiple of each step. On a plateau, take the shortest nearly as good."""
    heights = np.fmax(heights, -np.inf)
    is_high = (heights >= heights.max(axis=-1, keepdims=True) - SLIGHT_GAIN) & (STEP_MULTIPLES >= 1)
    best = heights.argmax(axis=-1)
    return STEP_MULTIPLES[np.where(STEP_MULTIPLES[best] > 1, is_high.argmax(axis=-1), best)]


def _zoom(log_density: LogDensity, frames: Frames, points: Array, is_moving: Array) -> None:
    """Fit, in place, the frames of log-concave lines on which Newton's method is slow.

    The mode lies beside the highest of some even nodes. So their spacing is widened until that is
    an inner one, and narrowed until a few of them are nearly as high.
    """
    for _ in range(MAX_ZOOMS):
        own = frames.of(points)
        heights = np.fmax(log_density(points, own.at(ZOOM_SCORES[None])), -np.inf)
        effort.spend(NEWTON_OPERATIONS * heights.size, NEWTON_STEPS)
        top, best = heights.max(axis=-1), heights.argmax(axis=-1)
        high = (heights > top[..., None] - 1).sum(axis=-1)
        is_moving &= (top > HOPELESS_DEPTH) & ~own.are_lost
        is_beyond = (best == 0) | (best == len(ZOOM_SCORES) - 1) | (high == len(ZOOM_SCORES))
        is_narrow = high < FEWEST_HIGH_NODES
        width = high / NORMAL_HIGH_NODES
        stretch = np.select([~is_moving, is_beyond, is_narrow], [1, ZOOM_OUT, ZOOM_IN], width)
        frames.centre[:, points] += (is_moving * ZOOM_SCORES[best])[..., None] * own.basis[..., 0]
        frames.basis[:, points] *= stretch[..., None, None]
        is_moving &= is_beyond | is_narrow
        is_active = is_moving.any(axis=0)
        points, is_moving = points[is_active], is_moving[:, is_active]
        if not points.size:
            break


def _stencil(dimensions: int) -> Array:
    """Return the origin, the steps ahead along each axis and each pair, and those behind."""
    unit = np.eye(dimensions)
    ahead = np.column_stack([unit, *(unit[i] + unit[j] for i, j in _pairs(dimensions))])
    return np.column_stack([np.zeros(dimensions), ahead, -ahead])


def _pairs(dimensions: int) -> list[tuple[int, int]]:
    return list(combinations(range(dimensions), 2))


def _differences(heights: Array, frames: Frames) -> tuple[Array, Array, Array]:
    """Return the slope and the curvature along each principal direction, and those directions.

    Where a height is not finite, the curvature is taken to be great, so that the frame shrinks.
    """
    dimensions = frames.centre.shape[-1]
    ahead, behind = np.split(heights[..., 1:], 2, axis=-1)
    slopes, bends = (ahead - behind)[..., :dimensions] / 2, 2 * heights[..., :1] - ahead - behind
    usable = np.isfinite(bends).all(axis=-1, keepdims=True)
    slopes, bends = np.where(usable, slopes, 0.0), np.where(usable, bends, 0.0)
    if dimensions == 1:
        curvatures, directions = bends, np.ones((1, 1))
    else:
        hessian = bends[..., :dimensions, None] * np.eye(dimensions)
        for k, (i, j) in enumerate(_pairs(dimensions), dimensions):
            hessian[..., i, j] = hessian[..., j, i] = (
                bends[..., k] - bends[..., i] - bends[..., j]
            ) / 2
        curvatures, directions = np.linalg.eigh(hessian)
        slopes = np.einsum("...ij,...i->...j", directions, slopes)
    curvatures = np.where(usable, np.abs(curvatures), 1 / LEAST_CURVATURE)
    # The slope shrinks with a curvature that is capped, so that the step stays Newton's.
    slopes = slopes * np.minimum(GREATEST_CURVATURE / curvatures, 1)
    return slopes, np.clip(curvatures, LEAST_CURVATURE, GREATEST_CURVATURE), directions
