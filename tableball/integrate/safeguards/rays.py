"""Probe the tails of a density along rays, for mass and moments that no node would reach.

Rays run from a centre out to the limits of double precision, with *probes* at set log distances.
The *log mass* at a probe is that of a box round it, which spans one unit of log distance. As in
Cauchy's condensation test for series, an integral diverges if those masses do not fall at the end
of some ray. The *slope* of a ray is the change in log mass for each unit of log distance.

This detects a tail that follows a power law, or grows faster, along an axis or a diagonal. It does
not detect one that diverges only along a curve, or only beyond the range of floats.

Reference: Knopp (1951), Theory and Application of Infinite Series.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from tableball.expr.arrays import bisect
from tableball.expr.kernels import Array
from tableball.integrate.target import IMPOSSIBLE, Axis

# The log distances of the probes. The last is 1e83, whose square is still a float.
PROBE_LOG_DISTANCES = np.array([2.0, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192])
# A slope counts only if it is known to hold this far out, where nothing ordinary happens.
ASYMPTOTIC_LOG_DISTANCE = 24.0
# A value rounds onto its bound at a log distance of 36, and by this probe has few digits left.
NOISY_LOG_DISTANCE = 32.0
CORNER_SHIFT = 5.0  # by which another log scale is moved, for the rays that run beside an axis
MAX_RAY_WIDTH = 1e100  # stands in for the width at a point where no climb converged

# The least slopes that count as divergence. A slope of zero diverges, as a logarithm does, but
# rounding can tilt it either way.
LEVEL_SLOPE = -1e-4  # for a moment
LEVEL_MASS_SLOPE = -1e-7  # for the mass, since vague priors such as Gamma(1e-6, 1e-6) are proper
RISING_SLOPE = 0.01  # where only a clear divergence is to count
# A log mass this large is beyond floating point, however little of its box the density fills.
OVERFLOWING_LOG_MASS = 4000.0

TREND_PROBES = 3  # the last on a ray, which give two slopes to compare
# A power law's two slopes agree to this share, but for rounding and for corrections that start at
# up to this size and die out as the root of the distance.
SLOPE_MISMATCH, SLOPE_CORRECTION = 0.01, 10
# The rounding error of a log mass, as a share of it and of the terms that may have cancelled in it.
LOG_MASS_ROUNDING, CANCELLED_NATS = 1e-14, 1e3
MAX_SUSPECT_RAYS = 4  # of the first, and again of the steepest, whose cross-sections are measured
LEAST_LOG_SHARE = -600.0  # of its box that a cross-section can be found to fill, as floats allow

NO_RAY = -1

type LogDensityAt = Callable[[Array], Array]
"""Takes coordinates in columns."""


class Rays(NamedTuple):
    """Probes by axis, ray and place along it, each with the widest box that it could stand for."""

    centre: Array
    points: Array
    widths: Array
    log_distances: Array  # by ray and probe

    @property
    def columns(self) -> Array:
        """All the probes, in columns."""
        return self.points.reshape(len(self.points), -1)

    @property
    def log_volumes(self) -> Array:
        """The log volume of each box, by ray and probe."""
        return np.log(self.widths).sum(axis=0)


def rays_from(centre: Array, widths: Array, axes: Sequence[Axis]) -> Rays:
    """Return the rays from a point, given the density's width there along each axis."""
    is_log = np.array([axis.infinite_ends is not None for axis in axes])
    starts, directions = _starts_and_directions(centre, is_log)
    is_log, widths = is_log[:, None, None], np.fmin(widths, MAX_RAY_WIDTH)[:, None, None]
    # From a scale that is itself extreme, the way back must pass through ordinary magnitudes.
    way_back = np.maximum(-directions * starts, 0)
    stretch = 1 + way_back / PROBE_LOG_DISTANCES[-1]
    offsets = np.where(is_log, PROBE_LOG_DISTANCES * stretch, widths * np.sinh(PROBE_LOG_DISTANCES))
    boxes = np.where(directions != 0, np.where(is_log, 1.0, offsets), widths)
    log_distances = np.tile(PROBE_LOG_DISTANCES, (starts.shape[1], 1))
    return Rays(centre, starts + directions * offsets, boxes, log_distances)


def _starts_and_directions(centre: Array, is_log: Array) -> tuple[Array, Array]:
    """Return where each ray starts and which way it runs, by axis and ray, with a last axis of 1.

    Rays run along each axis and each diagonal. They run along each axis again with one other scale
    set small or large, since a tail may be heavy only then, as under few degrees of freedom.
    """
    unit = np.eye(len(centre))
    rays = [(centre, np.array(d, float)) for d in product([-1, 0, 1], repeat=len(centre)) if any(d)]
    for along, shifted in product(range(len(centre)), np.flatnonzero(is_log)):
        if along != shifted:
            for sign, shift in product([-1, 1], [-CORNER_SHIFT, CORNER_SHIFT]):
                rays.append((centre + shift * unit[shifted], sign * unit[along]))
    starts, directions = zip(*rays, strict=True)
    return np.transpose(starts)[..., None], np.transpose(directions)[..., None]


class _Ends(NamedTuple):
    """The last few probes at which each integrand is known, by integrand, ray and probe."""

    probes: Array  # their numbers along the ray
    log_masses: Array
    log_distances: Array


def diverging_ray(
    rays: Rays,
    logs: Array,
    log_density: LogDensityAt,
    least_slope: float,
    steady: bool = False,
    least_distance: float = ASYMPTOTIC_LOG_DISTANCE,
) -> Array:
    """Return, for each of several integrands, a ray on which it diverges, or `NO_RAY`.

    Parameters
    ----------
    rays : Rays
    logs : ndarray
        The log of each integrand, by ray and probe, over the density's total mass. NaN is unknown.
    log_density : callable
        Gives the true cross-section of a ray, which in a funnel is far less than its box.
    least_slope : float
        The least that counts: `LEVEL_SLOPE`, `LEVEL_MASS_SLOPE` or `RISING_SLOPE`.
    steady : bool
        Whether a slope counts only if it is not decreasing.
    least_distance : float
        The log distance out to which a slope must be known to hold.
    """

    @cache
    def log_shares(ray: int, probes: tuple[int, ...]) -> Array:
        own = np.s_[:, ray, list(probes)]
        return _log_share_filled(log_density, rays.points[own], rays.widths[own])

    with np.errstate(all="ignore"):
        log_masses = np.where(logs < np.inf, logs, np.nan) + rays.log_volumes
        log_masses[log_masses < IMPOSSIBLE] = -np.inf
        ends = _ends(log_masses, rays.log_distances)
        slopes, is_power_law = _final_slopes(ends, steady, least_distance)
        suspect = is_power_law & (slopes > least_slope)

        overflowing = overflows(log_masses)
        found = np.where(overflowing.any(axis=1), overflowing.argmax(axis=1), NO_RAY)
        for row in np.flatnonzero(suspect.any(axis=1) & (found == NO_RAY)):
            for ray in _most_telling(suspect[row], slopes[row]):
                filled = ends.log_masses[row, ray] + log_shares(ray, tuple(ends.probes[row, ray]))
                if (np.diff(filled) / np.diff(ends.log_distances[row, ray]))[-1] > least_slope:
                    found[row] = ray
                    break
    return found


def overflows(log_masses: Array) -> Array:
    """Say whether log masses, with probes on the last axis, climb past what floats can hold."""
    before, after = log_masses[..., :-1], log_masses[..., 1:]
    # Rounding can leave one wild value, but not a climb to it.
    return ((after > OVERFLOWING_LOG_MASS) & (before > 0) & (after > before)).any(axis=-1)


def _ends(log_masses: Array, log_distances: Array) -> _Ends:
    def distances_of(probes: Array) -> Array:
        return np.take_along_axis(log_distances[None], probes, axis=-1)

    unknown_at_end = np.argmax(~np.isnan(log_masses[..., ::-1]), axis=-1, keepdims=True)
    last = log_masses.shape[-1] - 1 - unknown_at_end
    last = np.where(distances_of(last) == NOISY_LOG_DISTANCE, last - 1, last)
    probes = np.maximum(last + np.arange(1 - TREND_PROBES, 1), 0)
    return _Ends(probes, np.take_along_axis(log_masses, probes, axis=-1), distances_of(probes))


def _final_slopes(ends: _Ends, steady: bool, least_distance: float) -> tuple[Array, Array]:
    """Return the least that each ray's last slope can be, and whether it is that of a power law.

    A power law has a constant slope by then. A lognormal is still turning down, and a wave is
    erratic.
    """
    earlier, later = np.moveaxis(np.diff(ends.log_masses) / np.diff(ends.log_distances), -1, 0)
    # Far below the mode a log density is so large that rounding alone can make it level.
    rounding = LOG_MASS_ROUNDING * (np.abs(ends.log_masses[..., 0]) + CANCELLED_NATS)
    slack = SLOPE_CORRECTION * np.exp(-ends.log_distances[..., 0] / 2) + rounding
    is_power_law = ends.log_distances[..., -1] >= least_distance
    is_power_law &= np.abs(later - earlier) < slack + SLOPE_MISMATCH * np.abs(later)
    if steady:
        is_power_law &= later > earlier - slack
    return later - rounding, is_power_law


def _most_telling(suspect: Array, slopes: Array) -> list[int]:
    """List a few of the suspect rays: the first, which are the plainest, and the steepest."""
    first = np.flatnonzero(suspect)
    steepest = first[np.argsort(-slopes[first], kind="stable")]
    return list(dict.fromkeys([*first[:MAX_SUSPECT_RAYS], *steepest[:MAX_SUSPECT_RAYS]]))


def _log_share_filled(log_density: LogDensityAt, points: Array, widths: Array) -> Array:
    """Return the log of the share of each point's box in which the density stays within a nat.

    Without this, the ever narrower neck of a funnel would pass for infinite mass.
    """
    dimensions, count = points.shape
    if dimensions == 1:
        return np.zeros(count)
    directions = np.hstack([np.eye(dimensions), -np.eye(dimensions)])
    moves = (directions[..., None] * widths[:, None]).reshape(dimensions, -1)
    starts = np.tile(points, 2 * dimensions)
    heights = log_density(starts)

    def has_fallen(log_share: Array) -> Array:
        return ~(log_density(starts + np.exp(log_share) * moves) > heights - 1)

    log_shares = bisect(has_fallen, np.full(len(heights), LEAST_LOG_SHARE), np.zeros(len(heights)))
    forward, backward = log_shares.reshape(2, dimensions, count)
    return np.maximum(forward, backward).sum(axis=0)
