"""Refuse a density whose mass diverges far from an ordinary mode.

Besides the far ends, there are the corners that ties make. Where a location fits several rows
exactly, each of them gains a factor of 1 / scale as the scale shrinks. Heavy tails, or another
component of a mixture, can take the other rows for less than that.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from tableball.errors import DivergentCorner
from tableball.expr.kernels import Array
from tableball.integrate.features import Features, Kind
from tableball.integrate.safeguards.far_ends import (
    ASYMPTOTIC,
    LEVEL,
    RISING,
    LogDensity,
    Rays,
    describe,
    diverging_ray,
)
from tableball.integrate.target import Axis, Target

TRIALS = 200  # sets of rows that are fitted exactly, as in RANSAC
MAX_ROWS = 1000  # among which ties are sought
MAX_CORNERS = 3  # with the most rows, which are then probed
NEWTON_STEPS = 12
EXACT = 1e-9  # a residual that is this small, in widths, has vanished
_DEPTHS = np.arange(-21.0, 90, 3)  # e-folds by which a scale is shrunk, from 1e9 to 1e-38
_SHIFTS = (0.0, -6.0, -14.0, 6.0)  # e-folds on the other axes: 1e-6 degrees of freedom will do
# A level trend diverges as a logarithm does, and matters only if each e-fold holds this much.
NOTICEABLE = -20.0


def check_far_ends(target: Target, rays: Rays, log_mass: float, slope: float) -> None:
    """Raise `DivergentCorner` if the mass in each e-fold keeps at least this trend along a ray."""
    logs = target.afresh()(rays.columns).reshape(rays.e_folds.shape) - log_mass
    [ray] = diverging_ray(rays, logs[None], target.afresh(), slope, steady=slope < 0)
    if ray >= 0:
        way, names = describe(rays, ray, target.axes)
        raise DivergentCorner(
            f"the posterior is improper: far from its mode, its mass diverges as {way}. "
            f"Bound {names}, or give it a prior that falls off faster there"
        )


def check_ties(target: Target, centre: Array, log_mass: float) -> None:
    """Raise `DivergentCorner` if the mass diverges where several rows are fitted exactly."""
    features = target.features
    if features is None or features.rows.keys().isdisjoint({Kind.OUTLIER, Kind.RESIDUAL}):
        return
    with np.errstate(all="ignore"):
        locations, scales = _roles(features, target.axes, centre)
        if not (locations.any() and scales.any()):
            return
        for place, tied in _exact_fits(features, centre, locations):
            rays = _rays(features, place, tied, locations, scales)
            if rays is None:
                continue
            logs = target.afresh()(rays.columns).reshape(rays.e_folds.shape) - log_mass
            if (ray := _diverging(rays, logs, target.afresh())) >= 0:
                way, names = describe(rays, ray, target.axes)
                raise DivergentCorner(
                    f"the posterior is improper: some observations are tied, as rounded ones are, "
                    f"and where those are fitted exactly its mass diverges as {way}. "
                    f"Bound {names}, say at the size of the rounding, or give it a prior that "
                    "vanishes there, such as an InverseGamma"
                )


def _diverging(rays: Rays, logs: Array, log_density: LogDensity) -> int:
    [ray] = diverging_ray(rays, logs[None], log_density, RISING)
    if ray < 0:
        noticeable = (logs + rays.log_volumes)[:, -1:] > NOTICEABLE
        [ray] = diverging_ray(rays, np.where(noticeable, logs, np.nan)[None], log_density, LEVEL)
    return int(ray)


def _residuals(features: Features, u: Array) -> Array:
    values = features.at(u)
    rows = np.vstack([values[kind] for kind in (Kind.OUTLIER, Kind.RESIDUAL) if kind in values])
    return rows[:: 1 + len(rows) // MAX_ROWS]


def _roles(features: Features, axes: Sequence[Axis], centre: Array) -> tuple[Array, Array]:
    """Say which axes take residuals through zero, and which way the others magnify them."""

    def moved(distances: Array) -> list[Array]:
        return [_residuals(features, centre[:, None] + s * np.diag(distances)) for s in (-1, 1)]

    before, after = moved(np.array([30.0 if axis.infinite_ends else 1e12 for axis in axes]))
    locations = (before * after < 0).any(axis=0)
    before, after = moved(np.full(len(axes), 30.0))
    growth = np.log(np.abs(after / before))
    # The log of a width scales them by a power of 1 or 1/2, which over this range is 30 nats
    # or more. Anything else changes them far less.
    scales = 1.0 * (growth > 20).any(axis=0) - (growth < -20).any(axis=0)
    return locations, scales * ~locations


def _exact_fits(
    features: Features, centre: Array, locations: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield points at which more rows vanish than there are locations, and those rows."""
    count, height = int(locations.sum()), len(_residuals(features, centre[:, None]))
    chosen = np.random.default_rng(0).integers(height, size=(count, TRIALS))
    chosen[0] = np.arange(TRIALS) * max(1, height // TRIALS) % height
    u, each = np.repeat(centre[:, None], TRIALS, axis=1), np.arange(TRIALS)
    for _ in range(NEWTON_STEPS):
        residuals = _residuals(features, u)
        misses, nudge = residuals[chosen, each], 1e-6 * (1 + np.abs(u))
        slopes = [
            (_residuals(features, u + nudge * along[:, None])[chosen, each] - misses) / nudge[along]
            for along in np.eye(len(u), dtype=bool)[locations]
        ]
        jacobians = np.nan_to_num(np.transpose(slopes, (2, 1, 0)), posinf=0, neginf=0)
        step = (np.linalg.pinv(jacobians, 1e-7) @ np.nan_to_num(misses).T[..., None])[..., 0].T
        u[locations] -= step
        if (np.abs(step) <= 1e-15 * (1 + np.abs(u[locations]))).mean() > 0.9:
            break
    before = _residuals(features, centre[:, None] + 0.1 * locations[:, None])
    vanished = (np.abs(_residuals(features, u)) < EXACT) & (np.abs(before) > EXACT)
    _, first = np.unique(np.packbits(vanished, axis=0), axis=1, return_index=True)
    for trial in first[np.argsort(-vanished[:, first].sum(axis=0))][:MAX_CORNERS]:
        if vanished[:, trial].sum() > count:
            yield u[:, trial], vanished[:, trial]


def _rays(
    features: Features,
    place: Array,
    tied: Array,
    locations: Array,
    scales: Array,
) -> Rays | None:
    """Return the deepest stretches on which floats still tell that the tied rows fit."""
    unit, found = np.eye(len(place)), []
    for direction in np.unique([scales, *(unit * scales)[scales != 0]], axis=0):
        line = place[:, None] + direction[:, None] * _DEPTHS
        # A nudge of some hundred floats shows how narrow the fit has become.
        nudge = 1e-13 * (np.abs(place) + 1e-3) * locations
        misses = np.abs(_residuals(features, line + nudge[:, None])[tied]).max(axis=0)
        rungs = np.flatnonzero(misses < 0.1)[-3:]
        if len(rungs) < 3 or not misses[rungs[-1]] > misses[rungs[0]]:
            continue
        # That width, a hundredfold, is a box that the fit is sure to lie within.
        widths = np.where(locations[:, None], 100 * nudge[:, None] / misses[rungs], 1.0)
        others = ~locations & (direction == 0)
        for shifts in product(*(_SHIFTS if other else [0.0] for other in others)):
            found.append((line[:, rungs] + np.array(shifts)[:, None], widths, _DEPTHS[rungs]))
    if not found:
        return None
    points, widths, depths = map(np.array, zip(*found, strict=True))
    # These are as far out as floats allow, whatever their number of e-folds.
    e_folds = ASYMPTOTIC + depths - depths[:, :1]
    return Rays(place, points.swapaxes(0, 1), widths.swapaxes(0, 1), e_folds)
