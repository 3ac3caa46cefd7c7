"""Name each node of a lattice by one integer, its key.

A node has a whole-number index on each axis. Its key is its flat position in a huge cube of nodes,
which is never stored. A set of nodes is then a sorted array of keys, in which NumPy looks up a
million at once, and a step along an axis adds a constant to the key.
"""

from functools import cache

import numpy as np

from tableball.expr.kernels import Array

SIDE = 2**15  # of the cube, in nodes. In four dimensions its keys just fit in 64 bits
ORIGIN = SIDE // 2  # the place along each side of the index 0
MAX_INDEX = ORIGIN - 2  # of a node whose neighbours are all inside the cube


def keys_of(indices: Array) -> Array:
    """Return the keys of nodes, given their indices with a row for each axis."""
    return _strides(len(indices)) @ (indices.astype(np.int64, copy=False) + ORIGIN)


def indices_of(keys: Array, dimensions: int) -> Array:
    """Return the indices of nodes, a row for each axis."""
    return np.array(np.unravel_index(keys, (SIDE,) * dimensions, order="F")) - ORIGIN


def neighbours_of(keys: Array, dimensions: int) -> Array:
    """Return the keys of the nodes one step away, by direction (up, then down), axis and node."""
    strides = _strides(dimensions)
    return keys + np.stack([strides, -strides])[..., None]


def look_up(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Return where some keys are among sorted ones, and whether each is there at all."""
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return places, keys[places] == wanted


@cache
def keys_in_ball(dimensions: int, radius: float) -> Array:
    """Return the keys of the nodes that lie within so many steps of the origin."""
    reach = int(radius)
    cube = np.indices((2 * reach + 1,) * dimensions).reshape(dimensions, -1) - reach
    return keys_of(cube[:, (cube**2).sum(axis=0) <= radius**2])


def _strides(dimensions: int) -> Array:
    """Return what one step along each axis adds to a key."""
    return SIDE ** np.arange(dimensions, dtype=np.int64)
