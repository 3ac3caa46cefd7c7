"""Decide whether a mean and a variance exist, by looking where no node goes.

A moment can diverge in a tail, where a function outgrows the density, or at a pole, where a
denominator passes through zero. It is lost either way, however little mass lies there.

The *finite order* of a quantity is how many of its first two moments exist: 2 if it has a variance,
1 if it has only a mean, and 0 if it has neither. The *size* of a quantity is its absolute value.
"""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tableball.expr.arrays import bisect
from tableball.expr.kernels import Array
from tableball.integrate.safeguards.rays import (
    ASYMPTOTIC_LOG_DISTANCE,
    LEVEL_SLOPE,
    NO_RAY,
    LogDensityAt,
    Rays,
    diverging_ray,
    overflows,
)
from tableball.integrate.target import IMPOSSIBLE

# A log size has this relative rounding error. Its sum with a log density is unknown if that error
# is more than so many nats plus such a share of the sum.
LOG_SIZE_ROUNDING = 1e-15
TERM_NOISE_NATS, TERM_NOISE_SHARE = 1e-6, 1e-3

CUT_SHORT_LOG_DISTANCE = 16.0  # a slope that holds only this far is suspect, but proves nothing

MAX_POLES = 32  # those in the densest places are approached
_POLE_DISTANCES = np.array([1e-6, 1e-8, 1e-10])  # as shares of the way between two probes
POLE_ORDER_NOISE = 0.01  # in the order of a pole, from rounding and from the density's own slope
# The density vanishes as a power at a pole if two estimates of that power agree to within this.
POWER_MISMATCH = 0.1

# A curved ridge is sought beside so many of a ray's probes, which reach a log distance of 24. The
# offsets double until they pass the square of that distance.
CURVED_RIDGE_PROBES = 9
_RIDGE_OFFSETS = np.outer([-1, 1], 2.0 ** np.arange(72)).ravel()
RIDGE_CELLS_AT_ONCE = 200_000

type RowsAt = Callable[[Array], Array]
"""Takes coordinates in columns, and returns some rows."""


class ElementSizes(NamedTuple):
    """Some elements whose moments are in question.

    Attributes
    ----------
    log_sizes : callable
        The log of each element's size, which stays finite where the value overflows.
    denominators : callable or None
        Quantities at whose zeros an element may have a pole.
    """

    log_sizes: RowsAt
    denominators: RowsAt | None = None


def log_sizes_of(sizes: Array, in_logs: Callable[[], Array]) -> Array:
    """Return the logs of some sizes, taking those that have overflowed from `in_logs`."""
    logs = np.log(sizes)
    return logs if (logs < np.inf).all() else np.where(logs < np.inf, logs, in_logs())


def finite_orders(
    rays: Rays, logs: Array, log_density: LogDensityAt, elements: ElementSizes
) -> Array:
    """Return the finite order of each element, as far as the ends of rays and poles on them tell.

    The density is normalised, roughly, and `logs` holds it at the rays' columns.
    """
    with np.errstate(all="ignore"):
        orders = _orders_in_tails(rays, logs, log_density, elements.log_sizes)
        if elements.denominators is None:
            return orders
        beside_poles = _approaches_to_poles(rays, log_density, elements.denominators)
        if not beside_poles:
            return orders
        return np.minimum(orders, _orders_at_poles(beside_poles, log_density, elements.log_sizes))


def grows_until_unknown(
    rays: Rays, logs: Array, log_density: LogDensityAt, log_sizes_at: RowsAt
) -> Array:
    """Say which variances still grow as a power where a ray's density is lost in rounding.

    That happens early if huge terms cancel, as under the shapes of a Beta. This guarantees that
    such a moment is not taken from the bulk alone, if the ray gets to `CUT_SHORT_LOG_DISTANCE`.
    """
    logs = logs.reshape(rays.log_distances.shape)
    if not np.isnan(logs[rays.log_distances == ASYMPTOTIC_LOG_DISTANCE]).any():
        return np.zeros(1, dtype=bool)
    with np.errstate(all="ignore"):
        terms = _log_terms(logs, 2 * log_sizes_at(rays.columns).reshape(-1, *logs.shape))
        ray = diverging_ray(
            rays,
            terms,
            log_density,
            LEVEL_SLOPE,
            steady=True,
            least_distance=CUT_SHORT_LOG_DISTANCE,
        )
    return ray != NO_RAY


def _log_terms(logs: Array, log_sizes: Array) -> Array:
    """Multiply a density by sizes, in logs. That is NaN where they cancel, leaving rounding."""
    terms = np.where(logs < IMPOSSIBLE, -np.inf, logs + log_sizes)
    noise = LOG_SIZE_ROUNDING * np.abs(log_sizes)
    return np.where(noise > TERM_NOISE_NATS + TERM_NOISE_SHARE * np.abs(terms), np.nan, terms)


def _orders_in_tails(
    rays: Rays, logs: Array, log_density: LogDensityAt, log_sizes_at: RowsAt
) -> Array:
    logs = logs.reshape(rays.log_distances.shape)
    log_sizes = _until_rounded(log_sizes_at(rays.columns).reshape(-1, *logs.shape), rays)
    orders = np.full(len(log_sizes), 2)
    for order in (2, 1):  # only an element with no variance can lack a mean
        asked = np.flatnonzero(orders == order)
        if asked.size:
            terms = _log_terms(logs, order * log_sizes[asked])
            diverges = diverging_ray(rays, terms, log_density, LEVEL_SLOPE, steady=True) != NO_RAY
            orders[asked[diverges]] = order - 1
    return orders


def _until_rounded(log_sizes: Array, rays: Rays) -> Array:
    """Forget the probes past a pole at a bound that floats stop just short of, as for tan(π/2).

    Such a size grows steadily while the gap to the bound has digits, and then stands still, which
    would pass for a tail that converges.
    """
    distances = rays.log_distances[0]
    last = int(np.searchsorted(distances, ASYMPTOTIC_LOG_DISTANCE))
    growing = log_sizes[..., last] - log_sizes[..., last - 1] > 1
    still = np.ptp(log_sizes[..., distances >= 2 * ASYMPTOTIC_LOG_DISTANCE], axis=-1) == 0
    rounded = (growing & still)[..., None] & (distances > ASYMPTOTIC_LOG_DISTANCE)
    return np.where(rounded, np.nan, log_sizes)


def _approaches_to_poles(
    rays: Rays, log_density: LogDensityAt, denominators: RowsAt
) -> list[Array]:
    """Return points on both sides of the denominators' zeros, at each of `_POLE_DISTANCES`.

    A zero is found, by bisection, only if the denominator changes sign between two probes of a ray.
    """
    centres = np.broadcast_to(rays.centre[:, None, None], (*rays.points.shape[:2], 1))
    points = np.concatenate([centres, rays.points], axis=-1)
    columns = points.reshape(len(points), -1)
    signs = np.sign(denominators(columns)).reshape(-1, *points.shape[1:])
    row, ray, probe = np.nonzero(signs[..., 1:] * signs[..., :-1] < 0)
    if not row.size:
        return []
    heights = np.nan_to_num(log_density(columns), nan=-np.inf).reshape(points.shape[1:])
    densest = np.argsort(-heights[ray, probe], kind="stable")[:MAX_POLES]
    row, ray, probe = row[densest], ray[densest], probe[densest]
    start = points[:, ray, probe]
    way = points[:, ray, probe + 1] - start

    def is_past(share: Array) -> Array:
        values = denominators(start + share * way)[row, np.arange(len(row))]
        return np.sign(values) != signs[row, ray, probe]

    pole = bisect(is_past, np.zeros(len(row)), np.ones(len(row)))
    return [
        np.hstack([start + (pole - distance) * way, start + (pole + distance) * way])
        for distance in _POLE_DISTANCES
    ]


def _orders_at_poles(
    approaches: list[Array], log_density: LogDensityAt, log_sizes_at: RowsAt
) -> Array:
    """Return the finite orders, from how fast the sizes grow and the density falls near poles.

    If at a distance d the size goes as d^-k and the density as d^m, the moment of order n exists
    only if n k - m < 1.
    """
    logs = np.array([log_density(u) for u in approaches])
    log_sizes = np.array([log_sizes_at(u) for u in approaches])
    log_ratios = -np.diff(np.log(_POLE_DISTANCES))
    k = (np.diff(log_sizes, axis=0) / log_ratios[:, None, None]).min(axis=0)
    farther_m, nearer_m = -np.diff(logs, axis=0) / log_ratios[:, None]
    is_power = np.abs(farther_m - nearer_m) < POWER_MISMATCH  # otherwise it is only a steep slope
    m = np.where(is_power, nearer_m, 0.0)
    possible = (logs > IMPOSSIBLE).all(axis=0)
    no_mean, no_variance = (
        (possible & (n * k - m > 1 - POLE_ORDER_NOISE)).any(axis=1) for n in (1, 2)
    )
    return _orders_given(no_mean, no_variance)


def _orders_given(no_mean: Array, no_variance: Array) -> Array:
    return np.select([no_mean, no_variance], [0, 1], default=2)


def curved_ridge_points(dimensions: int) -> int:
    """Return at least how many points `orders_on_curved_ridges` evaluates."""
    return 2 * dimensions * (dimensions - 1) * CURVED_RIDGE_PROBES * len(_RIDGE_OFFSETS)


def orders_on_curved_ridges(
    rays: Rays, log_density: LogDensityAt, log_sizes: RowsAt, size: int
) -> Array:
    """Return the finite order of each of `size` elements, as far as curves between the rays tell.

    In the mean of a lognormal, what counts most at a spread σ lies σ² out, on a parabola that no
    ray follows. So at each probe along one axis, the greatest term is sought along each other axis.
    Only terms that overflow count, so a slow divergence along a curve is not detected.
    """
    dimensions = len(rays.centre)
    moves = rays.points[..., -1] != rays.centre[:, None]
    at_once = max(1, RIDGE_CELLS_AT_ONCE // (size * len(_RIDGE_OFFSETS)))
    orders = np.full(size, 2)
    for along, across in permutations(range(dimensions), 2):
        on_axis = moves[along] & (moves.sum(axis=0) == 1)
        probes = rays.points[:, on_axis, :CURVED_RIDGE_PROBES].reshape(dimensions, -1, 1)
        offsets = np.outer(np.arange(dimensions) == across, _RIDGE_OFFSETS)[:, None]
        batches = [
            _greatest_terms(probes[:, done : done + at_once] + offsets, log_density, log_sizes)
            for done in range(0, probes.shape[1], at_once)
        ]
        ridges = np.concatenate(batches, axis=-1).reshape(2, size, -1, CURVED_RIDGE_PROBES)
        no_mean, no_variance = overflows(ridges).any(axis=-1)
        orders = np.minimum(orders, _orders_given(no_mean, no_variance))
    return orders


def _greatest_terms(u: Array, log_density: LogDensityAt, log_sizes_at: RowsAt) -> Array:
    """Return the greatest log term along the last axis of some points, by order and element."""
    columns = u.reshape(len(u), -1)
    with np.errstate(all="ignore"):
        logs = log_density(columns).reshape(u.shape[1:])
        log_sizes = log_sizes_at(columns).reshape(-1, *logs.shape)
        terms = np.array([_log_terms(logs, order * log_sizes) for order in (1, 2)])
    return np.where(terms < np.inf, terms, -np.inf).max(axis=-1)
