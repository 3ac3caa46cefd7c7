"""What to point out on a posterior map: probability contours and the likeliest places."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.ndimage import uniform_filter

from tableball.expr.kernels import Array
from tableball.search.grid import Grid

LEVELS = (0.25, 0.5, 0.75, 0.9)
PLACES = 5
MAX_EDGES = 100_000  # sides of cells, in one contour


class Contour(NamedTuple):
    """The densest cells that hold `level`. Cells that tie are all taken, so it may hold more."""

    level: float
    probability: float
    shape: shapely.Geometry


class Place(NamedTuple):
    """A square that is likely to hold the target."""

    centre: Array
    side_m: float
    probability: float


def contours(grid: Grid, posterior: Array, blur: int = 1) -> list[Contour]:
    """Return a contour for each level that the probability on the map reaches.

    A speckled map is averaged over `blur` cells, and more if need be, until they can be drawn.
    """
    field = uniform_filter(posterior, blur)
    falling = np.sort(field, axis=None)[::-1]
    held = falling.cumsum()
    insides = {
        level: field >= falling[np.searchsorted(held, level)] * (1 - 1e-6)
        for level in LEVELS
        if level <= held[-1]
    }
    if any(np.diff(own).sum() + np.diff(own.T).sum() > MAX_EDGES for own in insides.values()):
        return contours(grid, posterior, 2 * blur + 1)
    return [
        Contour(level, float(posterior[inside].sum()), grid.outline(inside))
        for level, inside in insides.items()
    ]


def likeliest_places(grid: Grid, posterior: Array) -> list[Place]:
    """Return the likeliest squares that do not overlap, sized to suit the spread of the map."""
    # The exponential of the entropy is the number of cells that the probability effectively fills.
    shares = posterior[posterior > 0] / max(posterior.sum(), 1e-300)
    half = int(np.exp(-shares @ np.log(shares) / 2) / 40)
    side = 2 * half + 1
    sums = uniform_filter(posterior, side, mode="constant") * side**2
    places = []
    for _ in range(PLACES):
        best = sums.argmax()
        if sums.flat[best] < 1e-9:
            break
        places.append(Place(grid.centres(best), side * grid.step, float(sums.flat[best])))
        row, column = divmod(best, grid.columns)
        sums[max(row - side + 1, 0) : row + side, max(column - side + 1, 0) : column + side] = 0
    return places
