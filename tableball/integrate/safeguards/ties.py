"""Find the places where several rows of data are fitted exactly, by RANSAC.

Where a location fits some rows exactly, each of them gains a factor of 1 / scale as the scale
shrinks. Heavy tails, or another component of a mixture, can take the other rows for less than that,
and then the mass diverges. Rounded data have such ties, in spikes far too thin for a fixed ray.

As in RANSAC, random sets of as many rows as there are locations are fitted exactly, and the fits
that most other rows agree with are kept.

References: Fischler and Bolles (1981), Random sample consensus; Fernández and Steel (1999),
Multivariate Student-t regression models: pitfalls and inference.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.features import FeatureKind, Features
from tableball.integrate.safeguards.rays import ASYMPTOTIC_LOG_DISTANCE, TREND_PROBES, Rays
from tableball.integrate.target import Axis

RANSAC_TRIALS = 200  # sets of rows that are fitted
RANSAC_ROWS = 1000  # at most, evenly spaced, among which ties are sought
MAX_TIES = 3  # the fits with the most rows, which are then probed

# To tell what an axis does to the residuals, it is moved this far each way: as a log, or else.
FAR_LOG_MOVE, FAR_PLAIN_MOVE = 30.0, 1e12
# A log scale enters a residual with a power of 1 or 1/2, so over that range it changes the log of
# the residual by 30 or more. Anything else changes it by far less than this.
SCALE_EFFECT = 20

# The rows are fitted by Newton's method. Most residuals are linear, and need one or two steps.
MAX_FIT_STEPS = 12
JACOBIAN_STEP = 1e-6  # of the forward differences, as a share of the coordinate
JACOBIAN_RANK_TOLERANCE = 1e-7  # singular values below this share are the differences' own error
FITTED_STEP = 1e-15  # as a share of the coordinate. A fit ends once its steps are down to rounding,
STALLED_CHANGE = 1e-3  # or its residuals change by only this share, since some rows have no fit
ZERO_RESIDUAL = 1e-9  # in widths
OFF_CENTRE = 0.1  # a move of the locations, after which a row that is still zero always is

_LOG_SHRINKAGES = np.arange(-21.0, 90, 3)  # at which a scale is probed: times 1e9, down to 1e-38
_OTHER_AXES_SHIFTS = (0.0, -6.0, -14.0, 6.0)  # as logs, which reach 1e-6 degrees of freedom
# A nudge of the locations by some hundreds of floats shows how narrow the spike has become. It is
# a share of their size, with a floor for those at zero.
NUDGE_SHARE, LEAST_NUDGED_SIZE = 1e-13, 1e-3
MAX_NUDGED_RESIDUAL = 0.1  # in widths. With more, floats can no longer tell that the rows fit
SPIKE_BOX_WIDTHS = 100  # of the spike, which make a box that it is sure to lie within

_RESIDUAL_KINDS = (FeatureKind.OUTLIER, FeatureKind.RESIDUAL)


def rays_into_ties(features: Features, axes: Sequence[Axis], centre: Array) -> Iterator[Rays]:
    """Yield, for each of the largest ties, rays on which its rows stay fitted as scales shrink."""
    if features.rows.keys().isdisjoint(_RESIDUAL_KINDS):
        return
    is_location = _location_axes(features, axes, centre)
    shrinking = np.where(is_location, 0.0, _shrinking_directions(features, centre))
    if not (is_location.any() and shrinking.any()):
        return
    for place, tied in _largest_ties(features, centre, is_location):
        rays = _rays_into(features, place, tied, is_location, shrinking)
        if rays is not None:
            yield rays


def _residuals(features: Features, u: Array) -> Array:
    values = features.at(u)
    rows = np.vstack([values[kind] for kind in _RESIDUAL_KINDS if kind in values])
    return rows[:: 1 + len(rows) // RANSAC_ROWS]


def _residuals_either_side(features: Features, centre: Array, moves: Array) -> list[Array]:
    """Return the residuals with each axis in turn moved down, and then with each moved up."""
    return [_residuals(features, centre[:, None] + sign * np.diag(moves)) for sign in (-1, 1)]


def _location_axes(features: Features, axes: Sequence[Axis], centre: Array) -> Array:
    """Say which axes take some residual through zero."""
    moves = np.array([FAR_LOG_MOVE if axis.infinite_ends else FAR_PLAIN_MOVE for axis in axes])
    below, above = _residuals_either_side(features, centre, moves)
    return (below * above < 0).any(axis=0)


def _shrinking_directions(features: Features, centre: Array) -> Array:
    """Return, for each axis, the sign of the move that shrinks a scale, or 0 if there is none."""
    below, above = _residuals_either_side(features, centre, np.full(len(centre), FAR_LOG_MOVE))
    log_growth = np.log(np.abs(above / below))
    upwards = np.where((log_growth > SCALE_EFFECT).any(axis=0), 1.0, 0.0)
    downwards = np.where((log_growth < -SCALE_EFFECT).any(axis=0), 1.0, 0.0)
    return upwards - downwards


def _largest_ties(
    features: Features, centre: Array, is_location: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield points at which more rows are fitted than there are locations, and those rows."""
    locations = int(is_location.sum())
    off_centre = _residuals(features, (centre + np.where(is_location, OFF_CENTRE, 0.0))[:, None])
    rows = len(off_centre)
    samples = np.random.default_rng(0).integers(rows, size=(locations, RANSAC_TRIALS))
    # The first row of each sample goes through the data in order, so that few are left out.
    samples[0] = np.arange(RANSAC_TRIALS) * max(1, rows // RANSAC_TRIALS) % rows
    fits = _fit_exactly(features, centre, is_location, samples)
    tied = np.abs(_residuals(features, fits)) < ZERO_RESIDUAL
    tied &= np.abs(off_centre) > ZERO_RESIDUAL
    _, distinct = np.unique(np.packbits(tied, axis=0), axis=1, return_index=True)
    sizes = tied.sum(axis=0)
    for trial in distinct[np.argsort(-sizes[distinct])][:MAX_TIES]:
        if sizes[trial] > locations:
            yield fits[:, trial], tied[:, trial]


def _fit_exactly(features: Features, centre: Array, is_location: Array, samples: Array) -> Array:
    """Return, for each column of row numbers, a point at which those rows' residuals are zero."""
    u = np.repeat(centre[:, None], samples.shape[1], axis=1)
    moving, last_misfits = np.arange(samples.shape[1]), np.inf
    for _ in range(MAX_FIT_STEPS):
        steps, misfits = _newton_steps(features, u[:, moving], is_location, samples[:, moving])
        own = np.ix_(is_location, moving)
        u[own] -= steps
        is_fitted = (np.abs(steps) <= FITTED_STEP * (1 + np.abs(u[own]))).all(axis=0)
        has_stalled = np.abs(misfits - last_misfits) <= STALLED_CHANGE * misfits
        goes_on = ~(is_fitted | has_stalled)
        moving, last_misfits = moving[goes_on], misfits[goes_on]
        if not moving.size:
            break
    return u


def _newton_steps(
    features: Features, u: Array, is_location: Array, samples: Array
) -> tuple[Array, Array]:
    """Return what to take from the locations, and the length of the residuals before that."""

    def sampled_residuals(u: Array) -> Array:
        return np.take_along_axis(_residuals(features, u), samples, axis=0)

    residuals, nudges = sampled_residuals(u), JACOBIAN_STEP * (1 + np.abs(u))
    slopes = [
        (sampled_residuals(u + nudges * along[:, None]) - residuals) / nudges[along]
        for along in np.eye(len(u), dtype=bool)[is_location]
    ]
    jacobians = np.nan_to_num(np.transpose(slopes), posinf=0, neginf=0)  # trial, row, axis
    inverses = np.linalg.pinv(jacobians, JACOBIAN_RANK_TOLERANCE)
    residuals = np.nan_to_num(residuals)
    return (inverses @ residuals.T[..., None])[..., 0].T, np.linalg.norm(residuals, axis=0)


def _rays_into(
    features: Features, place: Array, tied: Array, is_location: Array, shrinking: Array
) -> Rays | None:
    """Return the deepest stretches on which floats still tell that the tied rows fit.

    The scales shrink one at a time and all together, at several settings of the other axes.
    """
    one_at_a_time = np.diag(shrinking)[shrinking != 0]
    nudge = np.where(is_location, NUDGE_SHARE * (np.abs(place) + LEAST_NUDGED_SIZE), 0.0)[:, None]
    points, boxes, log_distances = [], [], []
    for direction in np.unique([shrinking, *one_at_a_time], axis=0):
        line = place[:, None] + direction[:, None] * _LOG_SHRINKAGES
        nudged = np.abs(_residuals(features, line + nudge)[tied]).max(axis=0)
        probes = np.flatnonzero(nudged < MAX_NUDGED_RESIDUAL)[-TREND_PROBES:]
        if len(probes) < TREND_PROBES or not nudged[probes[-1]] > nudged[probes[0]]:
            continue  # these scales are not those of the tied rows
        box = np.where(is_location[:, None], SPIKE_BOX_WIDTHS * nudge / nudged[probes], 1.0)
        # These probes are as far out as floats allow, so they count as asymptotic.
        distances = ASYMPTOTIC_LOG_DISTANCE + _LOG_SHRINKAGES[probes] - _LOG_SHRINKAGES[probes[0]]
        is_other = ~is_location & (direction == 0)
        for shifts in product(*(_OTHER_AXES_SHIFTS if other else [0.0] for other in is_other)):
            points.append(line[:, probes] + np.array(shifts)[:, None])
            boxes.append(box)
            log_distances.append(distances)
    if not points:
        return None
    return Rays(place, np.stack(points, axis=1), np.stack(boxes, axis=1), np.array(log_distances))
