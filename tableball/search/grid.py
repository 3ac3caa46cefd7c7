"""The map: a local equal-area projection, a grid of cells on it, and tiles of finer pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyproj
import shapely
from rasterio.features import shapes
from rasterio.transform import Affine

from tableball.expr.kernels import Array
from tableball.search.reading.shapes import Feature, densified
from tableball.search.units import length

MAX_CELLS = 16_000_000
MAX_SIDE_M = 1_000_000  # within this, the projection stretches no distance by more than 1%
TILE = 128  # pixels along a tile's side; a power of two, so that pixels nest in cells
EARTH = pyproj.Geod(ellps="WGS84")
FLAT_DEGREES = 0.01  # taking so short a leg as flat errs by about a billionth of its length

type Bounds = tuple[float, float, float, float]  # west, south, east and north, in metres


def distances(start: Array, end: Array) -> Array:
    """Return the metres over the ground between rows that begin with longitude and latitude."""
    start, end = np.broadcast_arrays(start[..., :2], end[..., :2])
    east, north = end[..., 0] - start[..., 0], end[..., 1] - start[..., 1]
    # Nearly every leg is short, and the radii of curvature at its middle give its length quickly.
    middle = np.radians(start[..., 1] + north / 2)
    squeeze = 1 - EARTH.es * np.sin(middle) ** 2
    degrees = np.hypot(east * np.cos(middle), north * (1 - EARTH.es) / squeeze)
    metres = np.asarray(np.radians(degrees) * EARTH.a / np.sqrt(squeeze))
    if (far := np.maximum(abs(east), abs(north)) > FLAT_DEGREES).any():
        metres[far] = EARTH.inv(*start[far].T.tolist(), *end[far].T.tolist())[2]
    return metres


class Projection:
    """Lambert's azimuthal equal-area projection about a place, in metres east and north."""

    def __init__(self, centre: Array) -> None:
        self.centre = centre
        self.crs = pyproj.CRS(proj="laea", lon_0=centre[0], lat_0=centre[1], datum="WGS84")
        self._transformer = pyproj.Transformer.from_crs("EPSG:4326", self.crs, always_xy=True)

    def to_metres(self, places: Array) -> Array:
        """Project rows that begin with longitude and latitude."""
        points = np.stack(self._transformer.transform(places[..., 0], places[..., 1]), axis=-1)
        return np.clip(points, -2e7, 2e7)  # the antipode comes back as infinity

    def to_degrees(self, points: Array) -> Array:
        """Return the longitude and latitude of each row."""
        x, y = points[..., 0], points[..., 1]
        return np.stack(self._transformer.transform(x, y, direction="INVERSE"), axis=-1)

    def area(self, polygons: list[Feature]) -> shapely.Geometry:
        """Return the ground that some polygons cover, repairing outlines that cross themselves."""
        rings = [
            [
                self.to_metres(densified(np.vstack([ring, ring[:1]]), own.edges))
                for ring in own.parts
            ]
            for own in polygons
        ]
        drawn = [shapely.Polygon(outline, holes) for outline, *holes in rings]
        area = shapely.union_all(
            shapely.make_valid(drawn, method="structure", keep_collapsed=False)
        )
        if area.area < 1:
            raise ValueError(
                f"the polygon {polygons[0].name!r} encloses no area; redraw or remove it"
            )
        return area


@dataclass(frozen=True)
class Grid:
    """Square cells in rows from north to south."""

    west: float
    north: float
    step: float
    rows: int
    columns: int

    @classmethod
    def covering(cls, bounds: Bounds, step: float) -> Self:
        """Return the smallest grid that covers `bounds` and has a corner on the origin."""
        west, south = np.floor(np.array(bounds[:2]) / step + 1e-6).astype(int).tolist()
        east, north = np.ceil(np.array(bounds[2:]) / step - 1e-6).astype(int).tolist()
        return cls(west * step, north * step, step, max(north - south, 1), max(east - west, 1))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.rows, self.columns

    @cached_property
    def bounds(self) -> Bounds:
        """The outer edges."""
        width, height = self.columns * self.step, self.rows * self.step
        return self.west, self.north - height, self.west + width, self.north

    @property
    def transform(self) -> Affine:
        """The map from column and row to metres, as rasterio takes it."""
        return Affine(self.step, 0, self.west, 0, -self.step, self.north)

    @cached_property
    def x(self) -> Array:
        """The middle of each column."""
        return self.west + self.step * (np.arange(self.columns) + 0.5)

    @cached_property
    def y(self) -> Array:
        """The middle of each row."""
        return self.north - self.step * (np.arange(self.rows) + 0.5)

    def centres(self, indices: Array) -> Array:
        """Return the middles of the cells at some flat indices."""
        rows, columns = np.unravel_index(indices, self.shape)
        return np.stack([self.x[columns], self.y[rows]], axis=-1)

    def outline(self, chosen: Array) -> shapely.MultiPolygon:
        """Return the ground that some cells cover."""
        patches = shapes(chosen.view(np.uint8), chosen, transform=self.transform)
        return shapely.MultiPolygon([shapely.geometry.shape(patch) for patch, _ in patches])

    def meets(self, bounds: Bounds) -> bool:
        """Say whether the grid overlaps a rectangle."""
        west, south, east, north = self.bounds
        return bounds[0] < east and bounds[2] > west and bounds[1] < north and bounds[3] > south

    def excess(self, unit: str) -> str | None:
        """Say why the map is too large, if it is, to someone who gives lengths in `unit`."""
        width, height = self.columns * self.step, self.rows * self.step
        large = "km" if unit == "m" else unit
        size = f"the map would be {length(width, large)} by {length(height, large)}"
        if max(width, height) > MAX_SIDE_M:
            return (
                f"{size}, and the limit is {length(MAX_SIDE_M, large)} a side; "
                "check the scenarios' places and units, or set [map]"
            )
        if self.rows * self.columns > MAX_CELLS:
            least = np.ceil(1.01 * np.sqrt(width * height / MAX_CELLS))
            advice = f"{least:g}" + ("" if unit == "m" else f" ({length(least, unit)})")
            return (
                f"{size}, or {self.columns:,} by {self.rows:,} cells, and the limit is "
                f"{MAX_CELLS:,} cells; raise cell_m to {advice}, or set a smaller [map]"
            )
        return None

    def tiles(self) -> Iterator["Grid"]:
        """Cut the grid into tiles."""
        for row in range(0, self.rows, TILE):
            for column in range(0, self.columns, TILE):
                west, north = self.west + column * self.step, self.north - row * self.step
                rows, columns = min(TILE, self.rows - row), min(TILE, self.columns - column)
                yield Grid(west, north, self.step, rows, columns)

    def halved(self) -> "Grid":
        """Return the same ground in pixels half as wide."""
        return Grid(self.west, self.north, self.step / 2, 2 * self.rows, 2 * self.columns)

    def add(self, totals: Array, tile: "Grid", pixels: Array) -> None:
        """Add the pixels of a tile to the totals of the cells that hold them."""
        per_cell = min(round(self.step / tile.step), TILE)
        rows, columns = tile.rows // per_cell, tile.columns // per_cell
        row = int((self.north - tile.y[0]) // self.step)
        column = int((tile.x[0] - self.west) // self.step)
        ones = np.ones(per_cell)  # a product is far quicker than a sum along so short an axis
        sums = (ones @ pixels.reshape(rows, per_cell, -1)).reshape(-1, per_cell).dot(ones)
        totals[row : row + rows, column : column + columns] += sums.reshape(rows, columns)
