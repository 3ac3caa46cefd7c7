"""A swath that a sonar or a camera covers evenly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np
import shapely

from tableball.expr.kernels import Array
from tableball.search.grid import Bounds, Grid
from tableball.search.layers import Layer, require_few
from tableball.search.legs import Legs

# A place is covered anew once the track has gone this many widths since it last covered it. The
# two legs of a right-angled turn reach the inside of the corner up to one width apart.
NEW_PASS = 1.5
PIXELS = 8  # across the swath, at the least
TOLERANCE = 1 / 500  # of the width, by which the line is simplified
REAL_TURN = np.radians(40)  # over three legs each way; noise seldom bends a line so much
GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Swath(Layer):
    """An exposure for each pass that comes within half a width. Places are complex numbers.

    Attributes
    ----------
    start, step : array
        Each leg.
    onward : array
        The direction of the leg that follows it, or its own where the line ends.
    travelled : array
        The distance along the track at its start.
    """

    start: Array
    step: Array
    onward: Array
    travelled: Array
    width: float
    exposure: float

    @classmethod
    def along(cls, legs: Legs, width: float, exposure: float, jitter: float) -> Self:
        """Lay a swath along some legs, square at the ends of each line and round on its bends."""
        require_few(legs.metres.sum(), width / 2)
        columns, so_far = [np.empty((4, 0))], 0.0
        for line in legs.lines():
            steady = shapely.LineString(_steadied(line, min(2 * jitter, width)))
            simple = steady.simplify(TOLERANCE * width, preserve_topology=False)
            corners = shapely.get_coordinates(simple) @ [1, 1j]
            corners = corners[np.diff(corners, prepend=np.inf) != 0]
            step = np.diff(corners)
            onward, lengths = np.append(step[1:], step[-1:]), abs(step)
            travelled = so_far + lengths.cumsum() - lengths
            columns.append(np.stack([corners[:-1], step, onward / abs(onward), travelled]))
            so_far += lengths.sum() + 2 * NEW_PASS * width
        start, step, onward, travelled = np.hstack(columns)
        return cls(start, step, onward, travelled.real, width, exposure)

    @cached_property
    def _boxes(self) -> Array:
        """The western, southern, eastern and northern limits of each leg's swath."""
        ends = np.array([[z.real, z.imag] for z in (self.start, self.start + self.step)])
        return np.vstack([ends.min(axis=0) - self.width / 2, ends.max(axis=0) + self.width / 2])

    @cached_property
    @override
    def bounds(self) -> Bounds:
        west, south = self._boxes[:2].min(axis=1, initial=np.inf)
        east, north = self._boxes[2:].max(axis=1, initial=-np.inf)
        return west, south, east, north

    @override
    def near(self, tile: Grid) -> Self | None:
        if not tile.meets(self.bounds):
            return None
        west, south, east, north = tile.bounds
        boxes, middle = self._boxes, complex(west + east, south + north) / 2
        aside = abs(((middle - self.start) / self.step).imag * self.step)
        keep = (boxes[0] < east) & (boxes[2] > west) & (boxes[1] < north) & (boxes[3] > south)
        keep &= aside < (self.width + np.hypot(east - west, north - south)) / 2
        if not keep.any():
            return None
        names = "start", "step", "onward", "travelled"
        return replace(self, **{name: getattr(self, name)[keep] for name in names})

    @override
    def resolution(self, tile: Grid) -> float:
        return self.width / PIXELS

    @override
    def on(self, tile: Grid) -> Array:
        places = _samples(tile)
        passes, latest = np.zeros(tile.shape), np.full(tile.shape, -np.inf)
        west, south, east, north = self._boxes
        edges = np.array(
            [tile.north - north, tile.north - south, west - tile.west, east - tile.west]
        )
        windows = (edges // tile.step + [[0], [1], [0], [1]]).clip(0).astype(int).T.tolist()
        for n, (top, bottom, left, right) in enumerate(windows):
            window = np.s_[top:bottom, left:right]
            length, offset = abs(self.step[n]), places[window] - self.start[n]
            own = offset * (length / self.step[n])  # along the leg, and to its left
            beside = (own.real >= 0) & (own.real <= length) & (abs(own.imag) < self.width / 2)
            after = (offset - self.step[n]) / self.onward[n]
            bend = (own.real > length) & (after.real <= 0) & (abs(after) < self.width / 2)
            covered, travelled = beside | bend, self.travelled[n] + np.minimum(own.real, length)
            passes[window] += covered & (travelled - latest[window] > NEW_PASS * self.width)
            np.copyto(latest[window], travelled, where=covered)
        return passes * self.exposure


def _samples(tile: Grid) -> Array:
    """Return a point in each pixel, staggered by the golden ratio.

    An edge along a row of pixels then gets its fair share of them, which their middles would not
    give it. Every swath is tried at the same points, so lanes that abut never share one.
    """
    row, column = np.ogrid[: tile.rows, : tile.columns]
    east, north = (tile.step * ((0.5 + GOLDEN * n) % 1 - 0.5) for n in (row, column))
    return tile.x + east + 1j * (tile.y[:, None] + north)


def _steadied(line: Array, short: float) -> Array:
    """Average the corners between short legs, but for real turns: noise would widen a swath."""
    smooth, noisy = line.copy(), np.hypot(*np.diff(line, axis=0).T) < short
    inner = 1 + np.flatnonzero(noisy[:-1] & noisy[1:])
    for _ in range(2):
        smooth[inner] = (smooth[inner - 1] + 2 * smooth[inner] + smooth[inner + 1]) / 4
    before, here, after = (smooth[(inner + n).clip(0, len(line) - 1)] @ [1, 1j] for n in (-3, 0, 3))
    turns = inner[abs(np.angle((after - here) * np.conj(here - before))) > REAL_TURN]
    smooth[turns] = line[turns]
    return smooth
