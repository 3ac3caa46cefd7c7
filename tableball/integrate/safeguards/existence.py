"""Decide whether a mean and a variance exist, by looking where no node goes.

A moment can diverge at a far end, where a function outgrows the density, or at a pole, where a
denominator passes through zero. It is lost either way, however little mass lies there.
"""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array, bisect
from tableball.integrate.safeguards.far_ends import (
    ASYMPTOTIC,
    LEVEL,
    LogDensity,
    Rays,
    diverging_ray,
    overflows,
)
from tableball.integrate.target import IMPOSSIBLE

MAX_POLES = 32  # those in the densest places are approached
_APPROACH = np.array([1e-6, 1e-8, 1e-10])  # distances from a pole, as shares of the way to it
POLE_NOISE = 0.01  # in the order of a pole, from rounding and from the density's own slope
CELLS_AT_ONCE = 200_000
_RUNGS = 9  # of a ray, at which the crest beside it is sought
_ACROSS = np.outer([-1, 1], 2.0 ** np.arange(72)).ravel()  # as far as the square of the last rung

type Rows = Callable[[Array], Array]
"""Takes coordinates in columns, and returns some rows."""


class Integrand(NamedTuple):
    """Some elements whose moments are in question.

    Attributes
    ----------
    log_sizes : callable
        The log of each element's magnitude, which stays finite where the value overflows.
    denominators : callable or None
        Quantities at whose zeros an element may have a pole.
    """

    log_sizes: Rows
    denominators: Rows | None = None


def log_sizes_of(sizes: Array, in_logs: Callable[[], Array]) -> Array:
    """Return the logs of some magnitudes, taking those that have overflowed from `in_logs`."""
    logs = np.log(sizes)
    return logs if (logs < np.inf).all() else np.where(logs < np.inf, logs, in_logs())


def finite_orders(
    rays: Rays,
    logs: Array,
    log_density: LogDensity,
    integrand: Integrand,
) -> Array:
    """Return how many of each element's first two moments exist.

    The density is normalised, roughly, and `logs` holds it at the rays' columns.
    """
    with np.errstate(all="ignore"):
        logs = logs.reshape(rays.e_folds.shape)
        sizes = integrand.log_sizes(rays.columns).reshape(-1, *logs.shape)
        sizes = _until_rounded(sizes, rays)
        orders = np.full(len(sizes), 2)
        for order in (2, 1):
            asked = orders == 2 if order == 2 else orders == 1
            if asked.any():
                tilted = _tilted(logs, order * sizes[asked])
                ray = diverging_ray(rays, tilted, log_density, LEVEL, steady=True)
                orders[asked] -= ray >= 0
        if integrand.denominators is not None:
            orders = np.minimum(orders, _orders_at_poles(rays, log_density, integrand))
    return orders


def _until_rounded(log_sizes: Array, rays: Rays) -> Array:
    """Forget the rungs past a pole at a bound that floats stop just short of, as for tan(π/2).

    Such a size grows steadily while the gap to the bound has digits, and then stands still.
    """
    e_folds = rays.e_folds[0]
    last = int(np.searchsorted(e_folds, ASYMPTOTIC))
    growing = log_sizes[..., last] - log_sizes[..., last - 1] > 1
    still = np.ptp(log_sizes[..., e_folds >= 2 * ASYMPTOTIC], axis=-1) == 0
    return np.where((growing & still)[..., None] & (e_folds > ASYMPTOTIC), np.nan, log_sizes)


def orders_on_crests(rays: Rays, log_density: LogDensity, log_sizes: Rows, size: int) -> Array:
    """Return the same as `finite_orders`, for moments that diverge along a curve.

    In the mean of a lognormal, what counts most at a spread σ lies σ² out. So at each rung of a ray
    along one axis, the greatest term is sought along each other axis.
    """
    moving = rays.points[..., -1] != rays.centre[:, None]
    orders = np.full(size, 2)
    for lead, other in permutations(range(len(rays.centre)), 2):
        plain = moving[lead] & (moving.sum(axis=0) == 1)
        starts = rays.points[:, plain, :_RUNGS].reshape(len(rays.centre), -1)
        across = np.outer(np.arange(len(starts)) == other, _ACROSS)
        step = max(1, CELLS_AT_ONCE // (size * len(_ACROSS)))
        pieces = [
            _crests(starts[:, i : i + step, None] + across[:, None], log_density, log_sizes)
            for i in range(0, starts.shape[1], step)
        ]
        crests = np.concatenate(pieces, axis=-1).reshape(2, size, -1, _RUNGS)
        orders = np.minimum(orders, 2 - overflows(crests).any(axis=-1).sum(axis=0))
    return orders


def _crests(u: Array, log_density: LogDensity, log_sizes: Rows) -> Array:
    """Return the greatest term along the last axis of some points, by order and element."""
    with np.errstate(all="ignore"):
        logs = log_density(u.reshape(len(u), -1)).reshape(u.shape[1:])
        sizes = log_sizes(u.reshape(len(u), -1)).reshape(-1, *logs.shape)
        terms = np.array([_tilted(logs, order * sizes) for order in (1, 2)])
    return np.where(terms < np.inf, terms, -np.inf).max(axis=-1)


def _tilted(logs: Array, log_sizes: Array) -> Array:
    """Multiply a density by sizes. The product is unknown where they cancel, leaving rounding."""
    total = np.where(logs < IMPOSSIBLE, -np.inf, logs + log_sizes)
    noise = 1e-15 * np.abs(log_sizes)
    return np.where(noise > 1e-6 + 1e-3 * np.abs(total), np.nan, total)


def _orders_at_poles(rays: Rays, log_density: LogDensity, integrand: Integrand) -> Array | int:
    """Find where denominators change sign along the rays, and how fast the elements grow there."""
    denominators = integrand.denominators
    assert denominators is not None
    origin = np.broadcast_to(rays.centre[:, None, None], (*rays.points.shape[:2], 1))
    points = np.concatenate([origin, rays.points], axis=-1)
    columns = points.reshape(len(points), -1)
    signs = np.sign(denominators(columns)).reshape(-1, *points.shape[1:])
    row, ray, rung = np.nonzero(signs[..., 1:] * signs[..., :-1] < 0)
    if not row.size:
        return 2
    heights = np.nan_to_num(log_density(columns), nan=-np.inf).reshape(points.shape[1:])
    order = np.argsort(-heights[ray, rung], kind="stable")[:MAX_POLES]
    row, ray, rung = row[order], ray[order], rung[order]
    start, way = points[:, ray, rung], points[:, ray, rung + 1] - points[:, ray, rung]

    def is_past(share: Array) -> Array:
        values = denominators(start + share * way)[row, np.arange(len(row))]
        return np.sign(values) != signs[row, ray, rung]

    pole = bisect(is_past, np.zeros(len(row)), np.ones(len(row)))
    near = [np.hstack([start + (pole + x) * way for x in (-gap, gap)]) for gap in _APPROACH]
    logs = np.array([log_density(u) for u in near])
    sizes = np.array([integrand.log_sizes(u) for u in near])
    # A size of distance^-k is a pole of order k, and a density of distance^m makes up for m of it.
    e_folds = -np.diff(np.log(_APPROACH))
    k = (np.diff(sizes, axis=0) / e_folds[:, None, None]).min(axis=0)
    m = -np.diff(logs, axis=0) / e_folds[:, None]
    m = np.where(np.abs(m[0] - m[1]) < 0.1, m[1], 0.0)  # otherwise it is only a steep slope
    possible = (logs > IMPOSSIBLE).all(axis=0)
    lost = [(possible & (order * k - m > 1 - POLE_NOISE)).any(axis=1) for order in (1, 2)]
    return 2 - np.sum(lost, axis=0)
