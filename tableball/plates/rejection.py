"""Draw exactly from log-concave groups of one dimension, with no rule at all.

A tangent on each side of the mode bounds the log density from above. Together they make a lopsided
Laplace density, under which draws are made by rejection (Gilks and Wild 1992, "Adaptive rejection
sampling for Gibbs sampling"). Of a normal's proposals, three in four are kept.
"""

import numpy as np

from tableball import effort
from tableball.expr.kernels import Array
from tableball.plates.frames import Frames, LogDensity

# In sds. Each tangent is a chord this short, above which the density has next to no mass.
CHORD = 1e-3
TANGENT_SCORES = 1.1 * np.array([[-1.0, -1, 1, 1]]) + CHORD / 2 * np.array([-1, 1, -1, 1])
MAX_HEIGHT = 1e7  # of a log density, past which rounding would tilt the chords by 1e-6
LEAST_SLOPE = 0.2  # in nats for each sd. A flatter tangent would waste most of its proposals
MAX_WIDENINGS = 2  # each of which puts the tangents twice as far from the centre
SPARE_ROUNDS, ROUNDS_PER_COPY = 30, 3  # by when a group whose tangents fit at all is done
PROPOSAL_OPERATIONS, ROUND_STEPS = 40, 15  # for the meter


def drawn_by_rejection(
    log_density: LogDensity, frames: Frames, copies: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return so many draws of each group in turn, by point, and where all of those were made."""
    peak, top, rise, fall = _envelopes(log_density, frames)
    count = peak.shape[1]
    has_failed = np.isnan(top).any(axis=0)
    drawn, proposed = np.empty((copies.sum(), count)), peak.copy()
    missing = copies[:, None] * ~has_failed
    firsts = (np.cumsum(copies) - copies)[:, None] * count + np.arange(count)  # places in `drawn`
    for _ in range(SPARE_ROUNDS + ROUNDS_PER_COPY * copies.max()):
        is_waiting = missing > 0
        if not (own := np.flatnonzero(is_waiting)).size:
            break
        own_rise, own_fall = rise.take(own), fall.take(own)
        is_left = rng.random(len(own)) * (own_rise + own_fall) < own_fall
        depths, slack = rng.standard_exponential((2, len(own)))
        values = peak.take(own) - depths / (is_left * own_rise - ~is_left * own_fall)
        proposed.ravel()[own] = values

        points = np.flatnonzero(is_waiting.any(axis=0))
        heights = log_density(points, proposed.take(points, axis=1)[:, None, :, None])
        heights = heights.take(np.flatnonzero(is_waiting.take(points, axis=1)))
        has_failed[own[np.isnan(heights)] % count] = True
        left = missing.take(own)
        drawn.ravel()[firsts.take(own) + (left - 1) * count] = values  # until one is kept there
        missing.ravel()[own] = left - (heights > top.take(own) - depths - slack)
        effort.spend(PROPOSAL_OPERATIONS * len(own), ROUND_STEPS)
    return drawn, ~(has_failed | missing.any(axis=0))


def _envelopes(log_density: LogDensity, frames: Frames) -> Array:
    """Return, by group and point, where the tangents meet, how high, and the slope up each side.

    The height is NaN where no tangents were found on both sides of the mode.
    """
    points = np.arange(frames.centre.shape[1])
    found = _tangents(log_density, frames, points)
    for _ in range(MAX_WIDENINGS):
        is_unusable = np.isnan(found[1])
        if not (points := np.flatnonzero(is_unusable.any(axis=0))).size:
            break
        frames = frames._replace(basis=frames.basis * (1 + is_unusable[..., None, None]))
        found[..., points] = _tangents(log_density, frames.of(points), points)
    return found


def _tangents(log_density: LogDensity, frames: Frames, points: Array) -> Array:
    u = frames.at(TANGENT_SCORES)
    heights, places = np.moveaxis(log_density(points, u), -1, 0), np.moveaxis(u[:, 0], -1, 0)
    rise = (heights[1] - heights[0]) / (places[1] - places[0])
    fall = (heights[2] - heights[3]) / (places[3] - places[2])
    climb = (heights[2] - heights[1] + fall * (places[2] - places[1])) / (rise + fall)
    is_usable = np.minimum(rise, fall) * frames.basis[..., 0, 0] > LEAST_SLOPE
    is_usable &= np.abs(heights).max(axis=0) < MAX_HEIGHT
    top = np.where(is_usable, heights[1] + rise * climb, np.nan)
    return np.ascontiguousarray([places[1] + climb, top, rise, fall])
