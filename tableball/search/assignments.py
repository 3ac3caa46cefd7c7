"""The next search as named pieces of ground, each with its hours and its chance of success."""

from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from tableball.expr.kernels import Array
from tableball.search.grid import Grid
from tableball.text import percent

# An old handheld GPS may keep only 20 tracks of 500 points, and GPX adds some to the corners.
MAX_PATCHES, MAX_CORNERS = 20, 250
LOOSE = 0.8  # outlines with less than this share of cells that get hours get a note
TOUCHING = np.ones((3, 3))  # cells that share only a corner are connected too


class Assignment(NamedTuple):
    """Some ground in the map's metres, the hours to spend on it, and the POS that they add."""

    name: str
    shape: shapely.Geometry
    hours: float
    pos: float


def by_segment(segments: dict[str, shapely.Geometry], hours: Array, pos: Array) -> list[Assignment]:
    """Return the segments that get hours, from the highest POS down."""
    every = map(Assignment, segments, segments.values(), hours.tolist(), pos.tolist())
    return sorted((own for own in every if own.hours > 0), key=lambda own: -own.pos)


def by_patch(grid: Grid, hours: Array, pos: Array, notes: list[str]) -> list[Assignment]:
    """Return the connected patches of cells that get hours, from the highest POS down.

    If they are too many or too ragged for a GPS, ever larger blocks stand in for the cells. So
    the outlines may take in ground with no hours, but no hour is left out of the totals.
    """
    cells = np.flatnonzero(hours)
    if not len(cells):
        return []
    rows, columns = np.unravel_index(cells, grid.shape)
    west, north = grid.west + columns.min() * grid.step, grid.north - rows.min() * grid.step
    side = 1
    while True:
        row, column = (rows - rows.min()) // side, (columns - columns.min()) // side
        blocks = Grid(west, north, side * grid.step, row.max() + 1, column.max() + 1)
        chosen = np.zeros(blocks.shape, dtype=bool)
        chosen[row, column] = True
        labels, count = ndimage.label(chosen, TOUCHING)
        if count <= MAX_PATCHES and (shapes := _outlines(blocks, labels, count)):
            break
        side += max(side // 2, 1)

    if (filled := len(cells) * grid.step**2 / shapely.area(shapes).sum()) < LOOSE:
        notes.append(
            f"The next hours go to scattered cells, which fill only {percent(filled)} of the "
            "assignments. Their POS is for those cells: see hours.tif, or raise cell_m."
        )
    spent, gained = (np.bincount(labels[row, column] - 1, own[cells]) for own in (hours, pos))
    return [
        Assignment(f"Area {letter}", shapes[n], float(spent[n]), float(gained[n]))
        for letter, n in zip(ascii_uppercase, np.argsort(-gained, kind="stable"), strict=False)
    ]


def _outlines(blocks: Grid, labels: Array, count: int) -> list[shapely.Geometry] | None:
    """Return each patch's outline, or None if one has too many corners even without its steps."""
    shapes = []
    for label in range(1, count + 1):
        shape = blocks.outline(labels == label)
        if shapely.get_num_interior_rings(shapely.get_parts(shape)).sum() > MAX_CORNERS / 4:
            return None  # each hole keeps four, and to simplify so many is slow
        if shapely.get_num_coordinates(shape) > MAX_CORNERS:
            shape = shapely.make_valid(shape.simplify(blocks.step), method="structure")
        if shapely.get_num_coordinates(shape) > MAX_CORNERS:
            return None
        shapes.append(shape)
    return shapes
