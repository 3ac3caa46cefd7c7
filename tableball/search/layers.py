"""What lies on the map, and a walk over it in pixels as fine as each place needs.

Priors and detection are multiplied pixel by pixel, and only then added up into cells. That is why
the result does not depend on the cell size.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self, override

import numpy as np
import shapely
from rasterio.features import geometry_mask
from scipy.special import ndtr

from tableball.expr.kernels import Array
from tableball.search.grid import Bounds, Grid

REACH = 7  # sds beyond which a Gaussian counts as zero
MAX_POINTS = 5_000_000
EDGE_REFINEMENT = 16  # how much finer than usual a prior is sampled where a polygon cuts it


class Layer(Protocol):
    """A function of place."""

    @property
    def bounds(self) -> Bounds:
        """The rectangle that a map should cover to show it."""

    def near(self, tile: Grid) -> "Layer | None":
        """Return the part that bears on a tile, if any does."""

    def resolution(self, tile: Grid) -> float:
        """Return the widest pixel that is fine enough on a tile."""

    def on(self, tile: Grid) -> Array:
        """Return the value in each pixel; for a prior, that is the pixel's probability."""


def walk[Key](
    grid: Grid,
    layers: Mapping[Key, Layer],
    worth_refining: Callable[[dict[Key, Layer]], bool] = bool,
) -> Iterator[tuple[Grid, dict[Key, Layer]]]:
    """Yield tiles that cover the grid once, each with the layers that bear on it."""
    for tile in grid.tiles():
        near = {key: part for key, layer in layers.items() if (part := layer.near(tile))}
        cut = any(isinstance(layer, Region) and not layer.fills for layer in near.values())
        needs = [
            layer.resolution(tile)
            / (EDGE_REFINEMENT if cut and isinstance(layer, Normal | Rings) else 1)
            for layer in near.values()
        ]
        if tile.step > min(needs, default=np.inf) and worth_refining(near):
            yield from walk(tile.halved(), near, worth_refining)
        else:
            yield tile, near


def span(marks: Array) -> slice:
    """Return the shortest slice that holds all the marks, which stops at 0 if there are none."""
    marked = marks.nonzero()[0]
    return slice(marked[0], marked[-1] + 1) if marked.size else slice(0, 0)


def require_few(metres: float, step: float) -> None:
    """Refuse a line that would take too many steps to follow."""
    if metres > MAX_POINTS * step:
        raise ValueError(
            f"{metres / 1000:,.0f} km is too long for so narrow a width; "
            "check the unit of its sweep width, swath or sigma, or split the line"
        )


def spread(lengths: Array, step: float) -> tuple[Array, Array]:
    """Cut legs into parts no longer than `step`. Return each one's leg, and how far along it is."""
    require_few(lengths.sum(), step)
    counts = np.ceil(lengths / step).astype(int)
    leg = np.repeat(np.arange(len(counts)), counts)
    return leg, (np.arange(len(leg)) - (counts.cumsum() - counts)[leg] + 0.5) / counts[leg]


@dataclass(frozen=True)
class Blur(Layer):
    """A weighted sum of Gaussians of height 1. It separates, so a tile is one matrix product."""

    points: Array
    weights: Array
    sigma: float

    @classmethod
    def along(cls, start: Array, end: Array, sigma: float) -> Self:
        """Spread points along some legs, each weighted by the metres that it stands for."""
        lengths = np.hypot(*(end - start).T)
        leg, fraction = spread(lengths, sigma)
        points = start[leg] + fraction[:, None] * (end - start)[leg]
        return cls(points, lengths[leg] / np.bincount(leg)[leg], sigma)

    def padded_bounds(self, margin: float) -> Bounds:
        """Return the rectangle that holds the points, with a margin."""
        (x, y), far = self.points.T, np.inf
        west, south = x.min(initial=far) - margin, y.min(initial=far) - margin
        return west, south, x.max(initial=-far) + margin, y.max(initial=-far) + margin

    def within(self, tile: Grid, reach: float) -> Array:
        """Mark the points that lie within some reach of a tile."""
        west, south, east, north = tile.bounds
        x, y = self.points.T
        return (x > west - reach) & (x < east + reach) & (y > south - reach) & (y < north + reach)

    @cached_property
    def _reach(self) -> Bounds:
        return self.padded_bounds(REACH * self.sigma)

    @property
    @override
    def bounds(self) -> Bounds:
        return self.padded_bounds(5 * self.sigma)

    @override
    def near(self, tile: Grid) -> Self | None:
        if not tile.meets(self._reach):
            return None
        keep = self.within(tile, REACH * self.sigma)
        if not keep.any():
            return None
        if keep.all():
            return self
        return replace(self, points=self.points[keep], weights=self.weights[keep])

    @override
    def resolution(self, tile: Grid) -> float:
        return self.sigma * 2 / 3

    @override
    def on(self, tile: Grid) -> Array:
        total, reach = np.zeros(tile.shape), REACH * self.sigma + tile.step
        for first in range(0, len(self.points), 4096):  # in batches, to bound the memory
            some = slice(first, first + 4096)
            x, y = self.points[some].T
            columns = span((tile.x > x.min() - reach) & (tile.x < x.max() + reach))
            rows = span((tile.y > y.min() - reach) & (tile.y < y.max() + reach))
            across, down = (
                self._profile((axis - centres[:, None]) / self.sigma, tile.step / self.sigma)
                for axis, centres in ((tile.x[columns], x), (tile.y[rows], y))
            )
            total[rows, columns] += np.dot(down.T * self.weights[some], across)
        return total

    @staticmethod
    def _profile(z: Array, step: float) -> Array:
        return np.exp(-0.5 * z**2, where=abs(z) < REACH, out=np.zeros_like(z))


class Normal(Blur):
    """A mixture of circular normal distributions, integrated over each pixel."""

    @override
    def resolution(self, tile: Grid) -> float:
        return self.sigma / 8

    @staticmethod
    def _profile(z: Array, step: float) -> Array:
        nearer, farther = (np.minimum(abs(z) + half, REACH) for half in (-step / 2, step / 2))
        return ndtr(-nearer) - ndtr(-farther)


@dataclass(frozen=True)
class Rings(Layer):
    """An even density within each distance ring, and a power law beyond the last."""

    centre: Array
    radii: Array

    SHARES = (0.25, 0.25, 0.25, 0.2)
    BEYOND = 0.05

    @property
    @override
    def bounds(self) -> Bounds:
        (x, y), radius = self.centre, self.radii[-1]
        return x - radius, y - radius, x + radius, y + radius

    @override
    def near(self, tile: Grid) -> Self:
        return self

    @override
    def resolution(self, tile: Grid) -> float:
        (west, south, east, north), (x, y) = tile.bounds, self.centre
        distance = np.hypot(max(west - x, x - east, 0), max(south - y, y - north, 0))
        thinnest = 1 - max(self.radii[:-1] / self.radii[1:])
        return max(self.radii[0], distance) * min(1 / 100, thinnest / 16)

    @override
    def on(self, tile: Grid) -> Array:
        across, down = (tile.x - self.centre[0]) ** 2, (tile.y[:, None] - self.centre[1]) ** 2
        limits = self.radii**2
        levels = self.SHARES / (np.pi * (limits - [0, *limits[:-1]]))
        extremes = [across.min() + down.min(), across.max() + down.max()]
        nearest, farthest = np.searchsorted(limits, extremes)
        # The chance of lying beyond r falls as r^-power, as between the last two rings.
        power = np.log1p(self.SHARES[-1] / self.BEYOND) / np.log(self.radii[3] / self.radii[2])
        at_edge = self.BEYOND * power / (2 * np.pi * limits[-1])
        squared = across + down
        if farthest < len(limits):
            mass = np.full(tile.shape, levels[farthest] * tile.step**2)
        else:
            outside = squared.clip(limits[-1]) / limits[-1]
            mass = at_edge * tile.step**2 * np.exp((-1 - power / 2) * np.log(outside))
        for ring in reversed(range(nearest, farthest)):
            mass[squared <= limits[ring]] = levels[ring] * tile.step**2
        return mass


@dataclass(frozen=True)
class Region(Layer):
    """One value in the pixels whose middles lie in a shape, and zero elsewhere."""

    shape: shapely.Geometry
    value: float = 1
    per_m2: bool = False
    fills: bool = False  # whether it covers all of the tile that `near` was given

    @cached_property
    @override
    def bounds(self) -> Bounds:
        return self.shape.bounds

    @override
    def near(self, tile: Grid) -> Self | None:
        if self.fills:
            return self
        if not tile.meets(self.bounds):
            return None
        shapely.prepare(self.shape)
        box = shapely.box(*tile.bounds)
        if not self.shape.intersects(box):
            return None
        return replace(self, fills=True) if self.shape.contains(box) else self

    @override
    def resolution(self, tile: Grid) -> float:
        return np.inf if self.fills else self._edge_step

    @cached_property
    def _edge_step(self) -> float:
        # A 256th of a square's side; but a sliver must not ask for pixels without end.
        return max(self.shape.area / self.shape.length / 64, self.shape.length / 50_000)

    @override
    def on(self, tile: Grid) -> Array:
        value = self.value * tile.step**2 if self.per_m2 else self.value
        if self.fills:
            return np.full(tile.shape, value)
        # Handing a long shoreline to GDAL costs far more than cutting out the piece that matters.
        surroundings = shapely.box(*(tile.bounds + tile.step * np.array([-1, -1, 1, 1])))
        piece = self.shape.intersection(surroundings)
        return value * geometry_mask([piece], tile.shape, tile.transform, invert=True)


@dataclass(frozen=True)
class Image(Layer):
    """Probabilities on a grid whose pixels nest in the map's cells."""

    grid: Grid
    mass: Array

    @property
    @override
    def bounds(self) -> Bounds:
        return self.grid.bounds

    @override
    def near(self, tile: Grid) -> Self | None:
        return self if tile.meets(self.bounds) else None

    @override
    def resolution(self, tile: Grid) -> float:
        return self.grid.step

    @override
    def on(self, tile: Grid) -> Array:
        own = self.grid
        rows = ((own.north - tile.y) // own.step).astype(int)
        columns = ((tile.x - own.west) // own.step).astype(int)
        inside = np.outer((rows >= 0) & (rows < own.rows), (columns >= 0) & (columns < own.columns))
        mass = self.mass[np.ix_(rows.clip(0, own.rows - 1), columns.clip(0, own.columns - 1))]
        return inside * mass * (tile.step / own.step) ** 2
