"""Find the nodes of a lattice at which a density matters, by flood fill from its mode.

The fill spreads from each node that matters to its neighbours, so it follows ridges and funnels,
and takes far fewer nodes than a box round them would.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.arrays import distinct
from tableball.expr.kernels import Array
from tableball.integrate.lattice.frames import Frame
from tableball.integrate.lattice.keys import (
    MAX_INDEX,
    indices_of,
    keys_in_ball,
    keys_of,
    look_up,
    neighbours_of,
)

# The fill starts from a ball, since each round of it costs a call of the density.
BALL_RADIUS = 4.5  # in standard deviations, which holds nearly all of a normal density
MAX_BALL_STEPS = 20  # on a fine lattice, the coarser one is a better guide
# At a kink a mode looks far narrower, and so lighter, than it is. However light it looks, each is
# followed until its own density has fallen by this many nats. That is enough to show a mode that
# is really heavy, though not to integrate it.
OWN_DEPTH = 6.0


class Patch(NamedTuple):
    """The part of a lattice that holds one mode's share of the density.

    Attributes
    ----------
    frame : Frame
    step : float
        The distance between nodes, in the frame's coordinates z.
    keys : ndarray
        Of the nodes, sorted.
    logs : ndarray
        The log density of z at each node.
    """

    frame: Frame
    step: float
    keys: Array
    logs: Array

    @property
    def dimensions(self) -> int:
        """The number of axes."""
        return len(self.frame.centre)

    def z(self, which: Array | slice = slice(None)) -> Array:
        """Return the lattice coordinates of all the nodes or of some, in columns."""
        return indices_of(self.keys[which], self.dimensions) * self.step

    def neighbours(self, which: Array | slice = slice(None)) -> Array:
        """Return the places of nodes' neighbours by direction and axis, or -1 if there is none."""
        places, found = look_up(self.keys, neighbours_of(self.keys[which], self.dimensions))
        return np.where(found, places, -1)

    def covers(self, u: Array) -> Array:
        """Say of each point whether its nearest node is in the patch."""
        nearest = np.rint(self.frame.from_free(u) / self.step)
        return look_up(self.keys, keys_of(np.clip(nearest, -MAX_INDEX - 1, MAX_INDEX + 1)))[1]


def starting_keys(dimensions: int, step: float, coarser: Patch | None, floor: float) -> Array:
    """Return a ball round the mode, and the nodes near those of a coarser patch above a floor."""
    keys = keys_in_ball(dimensions, min(BALL_RADIUS / step, MAX_BALL_STEPS))
    if coarser is not None:
        between = coarser.z(coarser.logs > floor) / step
        near = np.hstack([np.floor(between), np.ceil(between), np.rint(between)])
        _check_reach(near)
        keys = np.r_[keys, keys_of(near)]
    return distinct(keys)


def flood_fill(
    log_density: Callable[[Array], Array],
    frame: Frame,
    step: float,
    start: Array,
    highest: float,
    depth: float,
) -> Patch:
    """Spread from some nodes for as long as the density matters. Unknown values are left as NaN.

    Parameters
    ----------
    log_density : callable
        Of the frame's coordinates.
    frame : Frame
    step : float
    start : ndarray
        Sorted, distinct keys.
    highest : float
        The log density at the highest mode of any frame.
    depth : float
        How many nats below the highest value a node may be and still matter.
    """
    dimensions = len(frame.centre)
    keys, logs = np.empty(0, np.int64), np.empty(0)
    frontier, own_highest = start, -np.inf
    while frontier.size:
        if (count := len(keys) + len(frontier)) > limits.MAX_LATTICE_NODES[dimensions]:
            raise NotConverged(f"it needs over {count:,} nodes in one lattice")
        indices = indices_of(frontier, dimensions)
        _check_reach(indices)
        found = log_density(indices * step)
        places = np.searchsorted(keys, frontier)
        keys, logs = np.insert(keys, places, frontier), np.insert(logs, places, found)
        own_highest = np.fmax.reduce(found, initial=own_highest)
        floor = min(max(highest, own_highest) - depth, own_highest - OWN_DEPTH)
        around = distinct(neighbours_of(frontier[found > floor], dimensions))
        _, visited = look_up(keys, around)
        frontier = around[~visited]
    return Patch(frame, step, keys, logs)


def _check_reach(indices: Array) -> None:
    """Refuse nodes that are too far out to have keys."""
    if np.abs(indices).max(initial=0) > MAX_INDEX:
        raise NotConverged("it reaches too far for a lattice")
