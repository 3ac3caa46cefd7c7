"""Climb to the modes of a log density from many starts at once, by Newton's method.

The gradient and the Hessian come from central differences. Each climb carries a basis that whitens
its latest Hessian, and takes its differences in that basis, so that their size suits a mode of any
width. Where the density is not log-concave, the Hessian's eigenvalues are replaced by their
absolute values. A line search then picks the best of a few multiples of the Newton step.

Reference: Nocedal and Wright (2006), Numerical Optimization, sections 3.4 and 8.1.
"""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.target import IMPOSSIBLE, Target

MAX_NEWTON_STEPS = 60  # a smooth mode takes about ten, and a start far up a funnel several dozen

# The step of the central differences, in widths. Far from a mode the height is huge, and the step
# grows as the root of it, so that second differences stay clear of its rounding error.
DIFFERENCE_STEP = 0.05
STEP_PER_ROOT_HEIGHT = 1e-5
# The multiples of the Newton step that are tried. The long ones cross exponential tails.
STEP_MULTIPLES = np.array([32, 8, 2, 1, 0.4, 0.1, 0.01, 1e-3])
# From far below an exponential, as at the origin for large counts, even those may all overshoot.
BACKTRACKS = 10.0 ** np.arange(-4, -13, -1)
# Differences across a jump overstate the curvature, and those on a plateau understate it. So in
# one step a width may grow at most eightfold, and shrink at most a thousandfold.
LEAST_CURVATURE, GREATEST_CURVATURE = 1 / 64, 1e6
EDGE_CURVATURE = 100.0  # assumed where the differences leave the support: widths shrink tenfold
SINGULAR_DETERMINANT = 1e-300  # a basis with less has underflowed, and is started afresh

# A climb has converged when its widths are right to a factor of two, it is within about a third of
# a width of the top, and its last step gained next to nothing.
CURVATURE_MISMATCH = 4.0
CONVERGED_SQUARED_GRADIENT = 0.1
CONVERGED_GAIN = 0.01

# A climb is abandoned after so many steps in a row that each gain no more than so many nats.
MAX_STALLS, STALLED_GAIN = 12, 1e-3
# After its first steps, a climb is outpaced if many more at its present pace would still leave it
# far below the best. Each such step counts as several stalls, and as more the later it comes.
GRACE_STEPS = 5
PROJECTED_STEPS, OUTPACED_NATS = 100, 100
STALLS_WHEN_OUTPACED = 4

# A point belongs to a mode if it is very near, or if it is within three widths and as much lower
# as a normal density would be. Distances are squared, and in the mode's widths.
NEAR_MODE, ON_FLANK = 0.5, 9
FLANK_MISMATCH = 0.1  # in nats for each unit of squared distance
HEIGHT_SLACK = 0.1  # nats by which it may be higher than the mode, which is itself inexact


class Modes(NamedTuple):
    """The points that some climbs have reached, with a row for each. Most are modes.

    Attributes
    ----------
    place, height : ndarray
    basis : ndarray
        A square root of the covariance of the Laplace approximation at each point.
    converged : ndarray
        Whether the climb converged. One that ends on a kink or an edge of the support does not.
    visits : ndarray
        How many quasi-random starts led to the point.
    """

    place: Array
    height: Array
    basis: Array
    converged: Array
    visits: Array

    def only(self, which: Array) -> "Modes":
        """Return some of the points."""
        return Modes(*(field[which] for field in self))

    @property
    def log_mass(self) -> Array:
        """The Laplace approximation to the mass near each point, up to a constant."""
        return self.height + np.linalg.slogdet(self.basis)[1]

    @property
    def widths(self) -> Array:
        """The standard deviation of the Laplace approximation along each axis."""
        return np.linalg.norm(self.basis, axis=2)


def heights_at(target: Target, points: Array) -> Array:
    """Return the log density at points whose coordinates run along the last axis. NaN is -inf."""
    heights = target(points.reshape(-1, points.shape[-1]).T).reshape(points.shape[:-1])
    return np.where(np.isnan(heights), -np.inf, heights)


def climb(
    target: Target, starts: Array, known: Modes | None = None, widths: Array | None = None
) -> Modes:
    """Climb from each row of `starts`, and return the distinct points reached, highest first.

    The `known` points are included, and do not move. Starts that come with `widths` were picked by
    a scan and not by chance, so they do not count as visits.
    """
    points = _at_starts(target, starts, widths)
    stalls = np.zeros(len(starts))
    if known is not None:
        points = Modes(*map(np.concatenate, zip(known, points, strict=True)))
        stalls = np.concatenate([np.full(len(known.height), np.inf), stalls])
    with np.errstate(all="ignore"):
        for step in range(MAX_NEWTON_STEPS):
            moving = ~points.converged & (stalls < MAX_STALLS) & (points.height > -np.inf)
            if not moving.any():
                break
            moved = _newton_step(target, points.only(moving))
            gain = moved.height - points.height[moving]
            stalls[moving] = np.where(gain > STALLED_GAIN, 0, stalls[moving] + 1)
            if step > GRACE_STEPS:
                projected = moved.height + PROJECTED_STEPS * gain
                outpaced = projected < points.height.max() - OUTPACED_NATS
                stalls[moving] += np.where(outpaced, STALLS_WHEN_OUTPACED * (step - GRACE_STEPS), 0)
            for field, update in zip(points, moved, strict=True):
                field[moving] = update
            distinct = _merge_duplicates(points)
            points, stalls = points.only(distinct), stalls[distinct]
    return points


def _at_starts(target: Target, starts: Array, widths: Array | None) -> Modes:
    count, dimensions = starts.shape
    if widths is None:
        widths, visits = np.ones(starts.shape), np.ones(count)
    else:
        visits = np.zeros(count)
    basis = np.eye(dimensions) * widths[:, None]
    return Modes(starts, heights_at(target, starts), basis, np.zeros(count, bool), visits)


class _Differences(NamedTuple):
    """Finite differences round each of some points. The derivatives are in the point's basis."""

    gradient: Array
    curvature: Array  # minus the Hessian
    places: Array  # at which the density was evaluated
    heights: Array


def _newton_step(target: Target, points: Modes) -> Modes:
    """Move each point uphill, and fit its basis to the curvature where it was."""
    differences = _central_differences(target, points)
    curvatures, directions = np.linalg.eigh(differences.curvature)
    slopes = (differences.gradient[:, None] @ directions)[:, 0]
    lengths = slopes / np.maximum(np.abs(curvatures), LEAST_CURVATURE)
    step = (points.basis @ directions @ lengths[..., None])[..., 0]
    place, height = _line_search(target, points, step, np.linalg.norm(lengths, axis=1), differences)

    whitened = (curvatures > 1 / CURVATURE_MISMATCH) & (curvatures < CURVATURE_MISMATCH)
    converged = (
        whitened.all(axis=1)
        & ((differences.gradient**2).sum(axis=1) < CONVERGED_SQUARED_GRADIENT)
        & (height - points.height < CONVERGED_GAIN)
        & (points.height > IMPOSSIBLE)
    )
    basis = whitening_basis(points.basis, curvatures, directions)
    return Modes(place, height, basis, converged, points.visits)


@cache
def _stencil(dimensions: int) -> Array:
    """Return unit steps along each axis and each pair of axes, and then their opposites."""
    unit = np.eye(dimensions)
    diagonals = [unit[i] + unit[j] for i, j in combinations(range(dimensions), 2)]
    forward = np.vstack([unit, *diagonals])
    return np.vstack([forward, -forward])


def _central_differences(target: Target, points: Modes) -> _Differences:
    dimensions = points.place.shape[1]
    height = points.height[:, None]
    step = np.maximum(DIFFERENCE_STEP, STEP_PER_ROOT_HEIGHT * np.sqrt(np.abs(height)))
    places = points.place[:, None] + step[..., None] * (_stencil(dimensions) @ points.basis.mT)
    heights = heights_at(target, places)
    ahead, behind = np.split(heights, 2, axis=1)

    gradient = (ahead - behind)[:, :dimensions] / (2 * step)
    second = (2 * height - ahead - behind) / step**2  # along each direction of the stencil
    curvature = second[:, :dimensions, None] * np.eye(dimensions)
    for diagonal, (i, j) in enumerate(combinations(range(dimensions), 2), start=dimensions):
        mixed = (second[:, diagonal] - second[:, i] - second[:, j]) / 2
        curvature[:, i, j] = curvature[:, j, i] = mixed

    at_edge = (points.height > IMPOSSIBLE) & (heights < IMPOSSIBLE).any(axis=1)
    unusable = at_edge | ~np.isfinite(curvature).all(axis=(1, 2))
    gradient[unusable], curvature[unusable] = 0, EDGE_CURVATURE * np.eye(dimensions)
    return _Differences(gradient, curvature, places, heights)


def _line_search(
    target: Target, points: Modes, step: Array, length: Array, differences: _Differences
) -> tuple[Array, Array]:
    """Return the highest place seen from each point, and its height.

    The point itself competes, so that no climb goes down. So do the places of the differences,
    which lets a climb creep along an edge where there is no Newton step.
    """
    tried = heights_at(target, points.place[:, None] + STEP_MULTIPLES[:, None] * step[:, None])
    multiple, reached = best_multiples(target, points.place, points.height, step, length, tried)
    along = points.place + multiple[:, None] * step
    places = np.concatenate([points.place[:, None], along[:, None], differences.places], axis=1)
    heights = np.column_stack([points.height, reached, differences.heights])
    each, best = np.arange(len(places)), heights.argmax(axis=1)
    return places[each, best], heights[each, best]


def best_multiples(
    target: Target, place: Array, height: Array, step: Array, length: Array, tried: Array
) -> tuple[Array, Array]:
    """Return the best multiple of each step, and its height, given those at `STEP_MULTIPLES`.

    Where none of those gains, and even the least is longer than a width, it backtracks further.
    `length` is that of each whole step, in widths.
    """
    multiple, reached = STEP_MULTIPLES[tried.argmax(axis=1)], tried.max(axis=1)
    overshoots = (reached <= height) & (length * STEP_MULTIPLES[-1] > 1)
    if overshoots.any():
        nearer = place[overshoots, None] + BACKTRACKS[:, None] * step[overshoots, None]
        heights = heights_at(target, nearer)
        multiple[overshoots] = BACKTRACKS[heights.argmax(axis=1)]
        reached[overshoots] = heights.max(axis=1)
    return multiple, reached


def whitening_basis(basis: Array, curvatures: Array, directions: Array) -> Array:
    """Return the bases in which the curvature would be 1 in every direction."""
    trusted = np.clip(np.abs(curvatures), LEAST_CURVATURE, GREATEST_CURVATURE)
    basis = basis @ (directions / np.sqrt(trusted)[:, None, :])
    finite = np.isfinite(basis).all(axis=(1, 2))
    invertible = np.abs(np.linalg.det(basis)) > SINGULAR_DETERMINANT
    basis[~(finite & invertible)] = np.eye(basis.shape[-1])
    return basis


def _merge_duplicates(points: Modes) -> Array:
    """Return the indices of the distinct points, highest first.

    The visits of a point that is dropped are added, in place, to the mode that it belongs to.
    """
    order = np.argsort(-points.height, kind="stable")
    kept = np.ones(len(order), dtype=bool)
    for mode in order[points.converged[order]]:
        if kept[mode]:
            duplicates = kept & _belongs_to(points, mode)
            duplicates[mode] = False
            points.visits[mode] += points.visits[duplicates].sum()
            kept &= ~duplicates
    return order[kept[order]]


def _belongs_to(points: Modes, mode: int) -> Array:
    """Say which points are at one of the modes, or on their way up to it."""
    whitened = (points.place - points.place[mode]) @ np.linalg.pinv(points.basis[mode], 0).T
    squared_distance = (whitened**2).sum(axis=1)
    fall = points.height[mode] - points.height
    as_if_normal = np.abs(fall - squared_distance / 2) < FLANK_MISMATCH * squared_distance
    on_flank = (squared_distance < ON_FLANK) & as_if_normal
    return ((squared_distance < NEAR_MODE) | on_flank) & (fall > -HEIGHT_SLACK)
