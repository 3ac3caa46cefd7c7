"""A plane cut into parallel slices, each of which is a line for panels to cover."""

from collections.abc import Callable
from math import ceil

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.panels.chebyshev import LineDensity
from tableball.integrate.target import Target

SLICE_PANEL_TOLERANCE = 1e-7  # looser than on a single line, since a plane has hundreds of them
SLICES_AT_ONCE = 1000  # whose panels take some tens of megabytes


def in_plane(outer_axis: int, outer: Array, inner: Array) -> Array:
    """Return points in columns, from coordinates on one axis and the other, which broadcast."""
    outer, inner = np.broadcast_arrays(outer, inner)
    rows = (outer, inner) if outer_axis == 0 else (inner, outer)
    return np.reshape(rows, (2, -1))


def on_slices(target: Target, outer_axis: int, positions: Array) -> LineDensity:
    """Return the log density on the lines that cross one axis at these positions."""
    return lambda line, u: target(in_plane(outer_axis, positions[line], u))


def in_batches(function: Callable[[Array], Array], positions: Array) -> Array:
    """Call a function that gives one number for the slice at each position, on a few at a time."""
    batches = np.array_split(positions, ceil(len(positions) / SLICES_AT_ONCE))
    return np.concatenate([function(batch) for batch in batches])
