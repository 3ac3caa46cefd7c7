"""Move a rule's centre to the cliff in a group's density, if it has one.

A group with no events, under a wide prior, has a density that is as wide as the prior on one side
and ends abruptly on the other. Even steps would need a node for each width of that cliff. A rule
that is centred there, with steps that grow in proportion, needs only the log of so many.
"""

import numpy as np

from tableball.expr.kernels import Array
from tableball.plates.frames import Frames, LogDensity
from tableball.plates.grid import Grid

SHARP_BEND = 2.0  # in nats: a second difference that the nodes do not resolve
DEEPEST_CLIFF = 25.0  # in nats below the total. A lower one moves nothing
ZOOM = np.linspace(-1, 1, 9)  # each look spans two gaps of the last, and so is four times closer
MILD_CLIFF = 1 / 8  # of the frame's width. For a wider cliff, halving the step does as well
# In sds: how near a kink must be to matter, and the step there. Its error is that step's square.
FARTHEST_KINK, KINK_WIDTH = 4.0, 0.003
MAX_ZOOMS = 24  # by when the nodes are as close as floats allow


def at_cliffs(
    log_density: LogDensity, grid: Grid, is_asked: Array, kinks: Array | None, spans: Array
) -> tuple[Frames, Array]:
    """Return frames for groups of one dimension, and how far each asked point must then reach.

    That is in the new frames' units. It is 0 at a point where no frame has moved, and no group has
    one of the `spans`: a distance from its old centre that it must cover. A group with no cliff is
    centred on its likely kink, if one is given by group and point, and is near.
    """
    u, depths = grid.u[:, 0], grid.log_mass[..., None] - grid.log_terms
    # The rule's own stretching bends a tail by less than its depth.
    is_sharp = (_bends(grid.log_terms) > SHARP_BEND + depths[..., 1:-1]) & (
        depths[..., 1:-1] < DEEPEST_CLIFF
    )
    has_cliff, node = _highest(is_sharp, grid.log_terms)
    has_cliff &= is_asked
    centre = _at(u, node)
    gap = np.maximum(_at(u, node + 1) - centre, centre - _at(u, node - 1))
    is_zooming = has_cliff.copy()
    for _ in range(MAX_ZOOMS):
        if not (points := np.flatnonzero(is_zooming.any(axis=0))).size:
            break
        own = np.s_[:, points]
        nodes = centre[own][..., None] + gap[own][..., None] * ZOOM
        logs = log_density(points, nodes[:, None])
        is_unresolved, node = _highest(_bends(logs) > SHARP_BEND, logs)
        gap[own] *= np.where(is_zooming[own], ZOOM[1] - ZOOM[0], 1)
        is_zooming[own] &= is_unresolved
        centre[own] = np.where(is_zooming[own], _at(nodes, node), centre[own])

    old_centre, old_width = grid.frames.centre[..., 0], grid.frames.basis[..., 0, 0]
    has_cliff &= gap < MILD_CLIFF * old_width
    has_cliff &= ~Frames(centre[..., None], gap[..., None, None]).are_lost
    if kinks is not None:
        has_kink = ~has_cliff & (np.abs(kinks - old_centre) < FARTHEST_KINK * old_width)
        centre, gap = (
            np.where(has_kink, kinks, centre),
            np.where(has_kink, KINK_WIDTH * old_width, gap),
        )
        has_cliff |= has_kink
    centre, width = np.where(has_cliff, centre, old_centre), np.where(has_cliff, gap, old_width)
    farthest = (
        np.abs(centre - old_centre) + np.maximum(grid.rule.farthest * old_width, spans)
    ) / width
    frames = Frames(centre[..., None], width[..., None, None])
    return frames, np.where((has_cliff | (spans > 0)).any(axis=0), np.fmax.reduce(farthest), 0.0)


def _bends(logs: Array) -> Array:
    """Return minus the second differences."""
    return 2 * logs[..., 1:-1] - logs[..., :-2] - logs[..., 2:]


def _highest(marked: Array, logs: Array) -> tuple[Array, Array]:
    """Say whether any inner node is marked, and which of those is the highest."""
    return marked.any(axis=-1), 1 + np.where(marked, logs[..., 1:-1], -np.inf).argmax(axis=-1)


def _at(values: Array, node: Array) -> Array:
    return np.take_along_axis(values, node[..., None], axis=-1)[..., 0]
