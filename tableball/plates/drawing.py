"""Draw from a group's density on its grid, by inverting its cdf along one axis after another.

That is the inverse of Rosenblatt's transform. Between the nodes the log density is a cubic, so a
draw needs no further evaluation, and groups with the same data share one grid.
"""

import numpy as np

from tableball import effort
from tableball.expr.kernels import Array, logsumexp
from tableball.plates.frames import Frames
from tableball.plates.grid import Errors, Grid, Rule, worst_of
from tableball.plates.tabulated import (
    LEAST_LOG_SHARE,
    MAX_OVERSHOOT,
    STENCIL,
    cubic,
    interpolation_error,
    normal_scores,
    read_table,
)

DRAWS_AT_ONCE = 2**13  # along one axis, so that their arrays stay in the processor's cache
CELLS_AT_ONCE = 2**18  # of their slices through the grid, if there are more axes
TABLE_OPERATIONS, DRAW_OPERATIONS = 60, 70  # to tabulate one node, and to draw on one axis


def judged_for_draws(has_kinks: bool, grid: Grid) -> tuple[list[Array], Errors]:
    """Return a grid's log shares, first normal scores and frames, and the errors of its cdfs."""
    logs = np.fmax(grid.log_terms - grid.log_mass[..., None], LEAST_LOG_SHARE)
    cube = logs.reshape(*logs.shape[:2], *grid.rule.shape)
    errors = [grid.errors if has_kinks else grid.errors.squared()]
    scores = []
    for axis in range(2, cube.ndim):
        line = _along(np.moveaxis(cube, axis, 2).reshape(*cube.shape[:3], -1))
        scores.append(normal_scores(line))
        roughness = interpolation_error(grid.rule.places, line, scores[-1], has_kinks)
        effort.spend(TABLE_OPERATIONS * line.size)
        errors.append(grid.errors._replace(roughness=roughness))
    return [logs, scores[0], *grid.frames], worst_of(*errors)


def _along(logs: Array) -> Array:
    """Sum over the last axis."""
    return logs[..., 0] if logs.shape[-1] == 1 else logsumexp(logs, axis=-1)


def drawn_from(rule: Rule, judged: list[Array], grids: Array, rng: np.random.Generator) -> Array:
    """Return free coordinates by axis, one draw from each of some grids, which may repeat.

    The grids are numbered by group and then by point.
    """
    logs, first_scores, centre, basis = (x.reshape(-1, *x.shape[2:]) for x in judged)
    cube = logs.reshape(len(logs), len(rule.ticks), -1)
    first_scores = np.ascontiguousarray(first_scores)

    def draw(grids: Array) -> Array:
        places: list[Array] = []
        own, scores, which = cube, first_scores, grids
        for axis in range(rule.dimensions):
            if axis:
                own = _slices(rule, own, which, places[-1]).reshape(len(grids), len(rule.ticks), -1)
                scores, which = normal_scores(_along(own)), np.arange(len(grids))
            places.append(_inverted(rule, scores, which, rng))
        frames = Frames(centre[None], basis[None]).of(grids)
        return frames.at(np.stack(places, axis=1)[..., None])[0, ..., 0]

    effort.spend(DRAW_OPERATIONS * len(grids) * cube.shape[-1])
    step = max(1, min(DRAWS_AT_ONCE, CELLS_AT_ONCE // cube.shape[-1]))
    return np.hstack([draw(some) for some in np.split(grids, range(step, len(grids), step))])


def _inverted(rule: Rule, scores: Array, which: Array, rng: np.random.Generator) -> Array:
    """Return a place in the frame, drawn from each of some rows of normal scores."""
    length, z = len(rule.ticks), rng.standard_normal(len(which))
    scores, which = scores[which.min() : which.max() + 1], which - which.min()
    places = np.tile(rule.places, len(scores))
    drawn, _ = read_table(scores.ravel(), places, z, which * length, (which + 1) * length)
    return np.clip(drawn, places[0], places[-1])


def _slices(rule: Rule, cube: Array, which: Array, scores: Array) -> Array:
    """Return the log density across the other axes, where the first is at some scores."""
    t = rule.bend * np.arcsinh(scores / rule.bend)
    place = np.maximum(t - rule.ticks[0], 0) / rule.step
    low = np.minimum(place.astype(np.intp), len(rule.ticks) - 2)
    first = np.clip(low - 1, 0, len(rule.ticks) - len(STENCIL))
    logs, _ = cubic(STENCIL, [cube[which, first + k] for k in STENCIL], (place - first)[:, None])
    return np.minimum(logs, np.maximum(cube[which, low], cube[which, low + 1]) + MAX_OVERSHOOT)
