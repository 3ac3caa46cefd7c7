"""A plane cut into parallel slices, each of which is a line for panels to cover."""

from collections.abc import Callable
from math import ceil

import numpy as np
from numpy.polynomial import chebyshev

from tableball import effort
from tableball.expr.kernels import Array
from tableball.integrate.panels.chebyshev import LineDensity
from tableball.integrate.target import Target

SLICE_PANEL_TOLERANCE = 1e-7  # looser than on a single line, since a plane has hundreds of them
SLICES_AT_ONCE = 1000  # whose panels take some tens of megabytes
MAX_INTERPOLATION_ERROR = 1e-8  # in nats, of a slice's log density
SLICE_DEGREES = (16, 32)  # the second serves a scale that has only a few dozen rows of data
COST_PER_DEGREE = 4  # operations, to sum a Chebyshev series at one point


def in_plane(outer_axis: int, outer: Array, inner: Array) -> Array:
    """Return points in columns, from coordinates on one axis and the other, which broadcast."""
    outer, inner = np.broadcast_arrays(outer, inner)
    rows = (outer, inner) if outer_axis == 0 else (inner, outer)
    return np.reshape(rows, (2, -1))


def on_slices(target: Target, outer_axis: int, positions: Array) -> LineDensity:
    """Return the log density on the lines that cross one axis at these positions."""
    return lambda line, u: target(in_plane(outer_axis, positions[line], u))


def on_smooth_slices(
    target: Target,
    outer_axis: int,
    positions: Array,
    ends: Array,
    degrees: tuple[int, ...] = SLICE_DEGREES,
) -> LineDensity:
    """Do as `on_slices` does between two ends, with one polynomial for each slice's log density.

    The log of a nearly normal density needs far fewer nodes than its integral does. A slice that
    no polynomial of these degrees fits is evaluated as usual.
    """
    if not (degrees and positions.size):
        return on_slices(target, outer_axis, positions)
    middle, reach, nodes = ends.mean(), np.ptp(ends) / 2, chebyshev.chebpts2(degrees[0] + 1)
    logs = target(in_plane(outer_axis, positions[:, None], middle + reach * nodes))
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, degrees[0]))
    with np.errstate(all="ignore"):
        series = to_series @ logs.reshape(len(positions), -1).T
        fits = np.abs(series[-2:]).sum(axis=0) < MAX_INTERPOLATION_ERROR
    series[:, ~fits] = 0.0
    of_misfits = on_smooth_slices(target, outer_axis, positions[~fits], ends, degrees[1:])
    among_misfits = np.cumsum(~fits) - 1

    def density(line: Array, u: Array) -> Array:
        effort.spend(COST_PER_DEGREE * degrees[0] * len(u))
        logs, own = np.empty(len(u)), fits[line]
        own_series = series.take(line[own], axis=1)
        logs[own] = chebyshev.chebval((u[own] - middle) / reach, own_series, tensor=False)
        if not own.all():
            logs[~own] = of_misfits(among_misfits[line[~own]], u[~own])
        return logs

    return density


def in_batches(function: Callable[[Array], Array], positions: Array) -> Array:
    """Call a function that gives a result for the slice at each position, on a few at a time."""
    batches = np.array_split(positions, ceil(len(positions) / SLICES_AT_ONCE))
    return np.concatenate([function(batch) for batch in batches])
