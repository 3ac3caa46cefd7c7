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
MAX_WIDENINGS = 4  # each of which puts the tangents twice as far from the centre
MAX_ROUNDS = 40  # by when a group whose tangents fit at all has had a draw
PROPOSAL_OPERATIONS, ROUND_STEPS = 40, 15  # for the meter


def drawn_by_rejection(
    log_density: LogDensity, frames: Frames, is_wanted: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return draws by group, point and copy, and the points at which they could all be made.

    `is_wanted` says, by group and copy, which are needed.
    """
    peak, top, rise, fall = _envelopes(log_density, frames)
    has_failed = ~np.isfinite(top).all(axis=0)
    drawn = np.repeat(peak[..., None], is_wanted.shape[1], axis=-1)
    is_waiting = is_wanted[:, None] & ~has_failed[:, None]
    places = np.flatnonzero(is_waiting)
    for _ in range(MAX_ROUNDS):
        if not places.size:
            break
        own = places // drawn.shape[-1]
        own_rise, own_fall = rise.take(own), fall.take(own)
        is_left = rng.random(len(own)) * (own_rise + own_fall) < own_fall
        depths, slack = rng.standard_exponential((2, len(own)))
        slopes = is_left * own_rise - ~is_left * own_fall
        drawn.put(places, peak.take(own) - depths / slopes)

        points = np.flatnonzero(is_waiting.any(axis=(0, 2)))
        heights = log_density(points, drawn.take(points, axis=1)[:, None])
        heights = heights.take(np.flatnonzero(is_waiting.take(points, axis=1)))
        has_failed[own[np.isnan(heights)] % len(has_failed)] = True
        is_refused = heights < top.take(own) - depths - slack
        is_waiting.put(places, is_refused)
        places = places.compress(is_refused)
        effort.spend(PROPOSAL_OPERATIONS * len(own), ROUND_STEPS)
    return drawn, ~(has_failed | is_waiting.any(axis=(0, 2)))


def _envelopes(log_density: LogDensity, frames: Frames) -> Array:
    """Return, by group and point, where the tangents meet, how high, and the slope up each side.

    They are NaN where no tangents were found on both sides of the mode.
    """
    found = np.full((4, *frames.centre.shape[:2]), np.nan)
    points = np.arange(found.shape[-1])
    widening = np.ones(found.shape[1:])
    for _ in range(MAX_WIDENINGS):
        centre, basis = frames.of(points)
        own = Frames(centre, np.abs(basis) * widening[..., None, None])
        u = own.at(TANGENT_SCORES)
        heights = np.moveaxis(log_density(points, u), -1, 0)
        places, width = np.moveaxis(u[:, 0], -1, 0), own.basis[..., 0, 0]
        rise = (heights[1] - heights[0]) / (places[1] - places[0])
        fall = (heights[2] - heights[3]) / (places[3] - places[2])
        climb = (heights[2] - heights[1] + fall * (places[2] - places[1])) / (rise + fall)
        is_usable = np.minimum(rise, fall) * width > LEAST_SLOPE
        is_usable &= np.abs(heights).max(axis=0) < MAX_HEIGHT
        top = np.where(is_usable, heights[1] + rise * climb, np.nan)
        found[:, :, points] = places[1] + climb, top, rise, fall
        again = ~is_usable.all(axis=0)
        points, widening = points[again], (widening * (2 - is_usable))[:, again]
        if not points.size:
            break
    return found
