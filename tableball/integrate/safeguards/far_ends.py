"""Probe a density far from its mode, for mass and moments that no node would reach.

Rays run out to the limits of double precision: along each axis, along each again with one scale set
large or small, and along the diagonals. An integral diverges if what it gains in each further
e-fold does not fall at the end of some ray.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array, bisect
from tableball.integrate.target import IMPOSSIBLE, Axis

# The e-folds at which a ray is probed. The last is 1e83, whose square is still a float.
LADDER = np.array([2.0, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192])
# A trend counts only if it is known to hold this many e-folds out, where nothing ordinary happens.
ASYMPTOTIC = 24.0
SHIFT = 5.0  # e-folds by which another scale is moved, to reach the corners
# In nats for each e-fold. A level trend diverges too, but rounding can tilt it either way.
LEVEL, RISING = -1e-4, 0.01
FLAT = (
    -1e-7
)  # the same as `LEVEL` for mass, since vague priors such as Gamma(1e-6, 1e-6) are proper
# A gain of this many nats is beyond floating point, however thin the tube that holds it.
OVERWHELMING = 4000.0
WIDEST = 1e100
STRAIGHT = 0.01  # the share by which a trend may change between the last rungs
MAX_SUSPECTS = 4  # rays whose cross-sections are measured

type LogDensity = Callable[[Array], Array]


class Rays(NamedTuple):
    """Points by axis, ray and rung, each with the widest box that it could stand for."""

    centre: Array
    points: Array
    widths: Array
    e_folds: Array  # by ray and rung

    @property
    def columns(self) -> Array:
        """All the points, in columns."""
        return self.points.reshape(len(self.points), -1)

    @property
    def log_volumes(self) -> Array:
        """Of the boxes, by ray and rung."""
        return np.log(self.widths).sum(axis=0)


def rays_from(centre: Array, widths: Array, axes: Sequence[Axis]) -> Rays:
    """Return the rays from a point, given the density's width there along each axis."""
    unit = np.eye(len(axes))
    scales = np.array([axis.infinite_ends is not None for axis in axes])
    directions = [np.array(d, float) for d in product([-1, 0, 1], repeat=len(axes)) if any(d)]
    pairs = [(centre, direction) for direction in directions]
    for lead, other in product(range(len(axes)), np.flatnonzero(scales)):
        for sign, shift in product([-1, 1], [-SHIFT, SHIFT]) if lead != other else ():
            pairs.append((centre + shift * unit[other], sign * unit[lead]))
    starts, moves = (np.transpose(x)[..., None] for x in zip(*pairs, strict=True))
    scales = scales[:, None, None]
    widths = np.fmin(widths, WIDEST)[:, None, None]  # a climb that never settled has no width
    # From a scale that is itself extreme, the way back must pass through ordinary magnitudes.
    stretch = 1 + np.maximum(-moves * starts, 0) / LADDER[-1]
    reach = np.where(scales, LADDER * stretch, widths * np.sinh(LADDER))
    boxes = np.where(moves != 0, np.where(scales, 1.0, reach), widths)
    return Rays(centre, starts + moves * reach, boxes, np.tile(LADDER, (len(pairs), 1)))


def diverging_ray(
    rays: Rays, logs: Array, log_density: LogDensity, slope: float, steady: bool = False
) -> Array:
    """Return, for each of several integrands, the number of a ray on which it diverges, or -1.

    Parameters
    ----------
    rays : Rays
    logs : ndarray
        The log of each integrand, by ray and rung, over the density's total mass. NaN is unknown.
    log_density : callable
        Gives the true cross-section of a ray, which in a funnel is far less than its box.
    slope : float
        The least trend that counts: `LEVEL`, `FLAT` or `RISING`.
    steady : bool
        Whether a trend counts only if it is not slowing.
    """
    with np.errstate(all="ignore"):
        gains = np.where(logs < np.inf, logs, np.nan) + rays.log_volumes
        gains[gains < IMPOSSIBLE] = -np.inf
        last = len(rays.e_folds.T) - 1 - np.argmax(~np.isnan(gains[..., ::-1]), axis=-1)
        # A ray that is lost just past 32 e-folds has rounded onto a bound, and by 32 is noisy.
        noisy = np.take_along_axis(rays.e_folds[None], last[..., None], axis=-1)[..., 0] == 32
        last = last - noisy
        rungs = np.maximum(last[..., None] + [-2, -1, 0], 0)
        ends = np.take_along_axis(gains, rungs, axis=-1)
        e_folds = np.take_along_axis(rays.e_folds[None], rungs, axis=-1)
        earlier, later = np.moveaxis(np.diff(ends) / np.diff(e_folds), -1, 0)
        # Far below the mode a log density is so large that rounding alone can make it level.
        rounding = 1e-14 * (np.abs(ends[..., 0]) + 1e3)
        slopes = later - rounding
        suspect = (slopes > slope) & (e_folds[..., -1] >= ASYMPTOTIC)
        # A power law has settled by then. A lognormal is still turning down, and a wave is erratic.
        # The slack is for corrections that die out as a root of the distance, and for rounding.
        settling = 10 * np.exp(-e_folds[..., 0] / 2) + rounding
        suspect &= np.abs(later - earlier) < settling + STRAIGHT * np.abs(later)
        if steady:
            suspect &= later > earlier - settling
    climbs = overflows(gains)
    found = np.where(climbs.any(axis=1), climbs.argmax(axis=1), -1)
    shrinkage: dict[tuple[int, int], Array] = {}
    for row in np.flatnonzero(suspect.any(axis=1) & (found < 0)):
        steepest = np.argsort(-np.where(suspect[row], slopes[row], -np.inf), kind="stable")
        # The first rays are the plainest, and the steepest are the most telling.
        for ray in dict.fromkeys(
            [*np.flatnonzero(suspect[row])[:MAX_SUSPECTS], *steepest[:MAX_SUSPECTS]]
        ):
            key, own = (ray, last[row, ray]), (slice(None), ray, rungs[row, ray])
            if not suspect[row, ray]:
                continue
            if key not in shrinkage:
                shrinkage[key] = _shrinkage(log_density, rays.points[own], rays.widths[own])
            with np.errstate(invalid="ignore"):
                trend = np.diff(ends[row, ray] + shrinkage[key]) / np.diff(e_folds[row, ray])
            if trend[-1] > slope:
                found[row] = ray
                break
    return found


def overflows(gains: Array) -> Array:
    """Say whether log masses, with rungs on the last axis, climb past what floats can hold."""
    before, after = gains[..., :-1], gains[..., 1:]
    # Rounding can leave one wild value, but not a climb to it.
    return ((after > OVERWHELMING) & (before > 0) & (after > before)).any(axis=-1)


def _shrinkage(log_density: LogDensity, points: Array, widths: Array) -> Array:
    """Return the log of the share of each point's box in which the density stays within a nat."""
    dimensions, count = points.shape
    if dimensions == 1:
        return np.zeros(count)
    sides = np.kron([1, -1], np.eye(dimensions))  # a column for each direction
    moves = (sides[..., None] * widths[:, None]).reshape(dimensions, -1)
    starts = np.tile(points, 2 * dimensions)
    heights = log_density(starts)

    def has_fallen(log_share: Array) -> Array:
        return ~(log_density(starts + np.exp(log_share) * moves) > heights - 1)

    lowest = np.full(len(heights), -600.0)
    reach = bisect(has_fallen, lowest, np.zeros(len(heights))).reshape(2, dimensions, count)
    return reach.max(axis=0).sum(axis=0)


def describe(rays: Rays, ray: int, axes: Sequence[Axis]) -> tuple[str, str]:
    """Return the way that a ray runs, in words, and the names of the variables that move."""
    moves = rays.points[:, ray, -1] - rays.points[:, ray, 0]
    ways = {}
    for axis, move in zip(axes, moves, strict=True):
        if move and axis.infinite_ends is None:
            ways[axis.name] = f"{axis.name} {'grows' if move > 0 else 'falls'} without limit"
        elif move and axis.infinite_ends and axis.infinite_ends[int(move > 0)]:
            ways[axis.name] = f"{axis.name} grows without limit"
        elif move:
            ways[axis.name] = f"{axis.name} nears its bound"
    return " and ".join(ways.values()), " or ".join(ways)
