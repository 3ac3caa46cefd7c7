"""A line of searchers, as parallel tracks on either side of the one that was recorded."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self, override

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.grid import Bounds, Grid
from tableball.search.layers import REACH, Blur, Layer, span
from tableball.search.legs import Legs

LEAST_OUTLOOK_M = 30  # a heading taken over less than this each way would follow the GPS noise
STRIP = 32  # rows of pixels at a time, since each row needs only the nodes near it
BATCH = 200_000  # points at a time, to bound the memory


def offsets(searchers: int, spacing: float) -> Array:
    """Return how far each searcher is to the left of the middle of the line."""
    return spacing * (np.arange(searchers) - (searchers - 1) / 2)


@dataclass(frozen=True)
class Abreast(Layer):
    """One searcher's band, repeated at some offsets across the direction of travel.

    Attributes
    ----------
    band : Blur
        For the middle of the line.
    heading, curvature : array
        At each of the band's points, in radians and radians a metre, anticlockwise.
    offsets : array
    """

    band: Blur
    heading: Array
    curvature: Array
    offsets: Array

    @classmethod
    def beside(cls, band: Blur, legs: Legs, leg: Array, fraction: Array, offsets: Array) -> Self:
        """Form the line at each of a band's points, which lie some `fraction` along each `leg`.

        A line cannot wheel in less than its own length. So it faces along the chord from half that
        length behind to as much ahead, and a smaller wiggle moves every searcher alike.
        """
        outlook = max(offsets[-1], LEAST_OUTLOOK_M)
        start, step = legs.start @ [1, 1j], (legs.end - legs.start) @ [1, 1j]
        lengths, chain = abs(step) + 1e-9, legs.chain()
        ends = lengths.cumsum()
        first, last = (np.searchsorted(chain, chain[leg], side) for side in ("left", "right"))

        def place(distance: Array) -> Array:
            own = np.searchsorted(ends, distance).clip(first, last - 1)
            return start[own] + step[own] * (1 + (distance - ends[own]) / lengths[own]).clip(0, 1)

        here = ends[leg] - (1 - fraction) * lengths[leg]
        behind, chord, ahead = (
            place(here + shift + outlook) - place(here + shift - outlook)
            for shift in (-band.sigma / 2, 0, band.sigma / 2)
        )
        return cls(band, np.angle(chord), np.angle(ahead * behind.conj()) / band.sigma, offsets)

    @cached_property
    @override
    def bounds(self) -> Bounds:
        return self.band.padded_bounds(self._reach)

    @property
    def _reach(self) -> float:
        return REACH * self.band.sigma + self.offsets[-1]

    @override
    def near(self, tile: Grid) -> Self | None:
        if not tile.meets(self.bounds) or not (keep := self.band.within(tile, self._reach)).any():
            return None
        if keep.all():
            return self
        band = Blur(self.band.points[keep], self.band.weights[keep], self.band.sigma)
        return type(self)(band, self.heading[keep], self.curvature[keep], self.offsets)

    @override
    def resolution(self, tile: Grid) -> float:
        return self.band.resolution(tile)

    @override
    def on(self, tile: Grid) -> Array:
        """Gather every searcher's points on a lattice and blur that once, whatever their number."""
        pixels = 2 ** int(np.log2(max(self.resolution(tile) / tile.step, 1)))
        step = pixels * tile.step
        margin, kernel = _kernel(self.band.sigma / step, pixels, max(tile.shape))
        size = kernel.shape[1]
        lattice = np.zeros((size, size))
        batch = max(BATCH // len(self.offsets), 1)
        for first in range(0, len(self.heading), batch):
            x, y, weights = self._searchers(slice(first, first + batch))
            row, column = (tile.north - y) / step + margin, (x - tile.west) / step + margin
            _gather(row, column, weights, lattice)
        return _blurred(lattice, kernel[: tile.rows], kernel[: tile.columns])

    def _searchers(self, some: slice) -> tuple[Array, Array, Array]:
        """Return where each searcher is at some of the band's points, and with what weight."""
        (x, y), heading, left = self.band.points[some].T, self.heading[some], self.offsets[:, None]
        # On a bend the outside walks farther and the inside less, but together they walk no more.
        share = np.maximum(1 - left * self.curvature[some], 0)
        weights = share * (self.band.weights[some] / share.mean(axis=0))
        return x - left * np.sin(heading), y + left * np.cos(heading), weights


def _gather(row: Array, column: Array, weights: Array, lattice: Array) -> None:
    """Share each weight among the nine nearest nodes of a lattice (the triangular-shaped cloud).

    That keeps its mean, and adds a variance of a quarter wherever it lies. See Hockney and
    Eastwood (1988), *Computer Simulation Using Particles*, chapter 5.
    """
    size = len(lattice)
    inside = (np.minimum(row, column) > 0.5) & (np.maximum(row, column) < size - 1.5)
    row, column, weights = row[inside], column[inside], weights[inside]
    nearest = row.round(), column.round()
    nodes = (nearest[0] * size + nearest[1]).astype(int)
    down, across = (
        ((0.5 - off) ** 2 / 2, 0.75 - off**2, (0.5 + off) ** 2 / 2)
        for off in (row - nearest[0], column - nearest[1])
    )
    for below, share in enumerate(down, start=-1):
        for beside, other in enumerate(across, start=-1):
            np.add.at(lattice.ravel(), nodes + (below * size + beside), weights * share * other)


def _blurred(lattice: Array, down: Array, across: Array) -> Array:
    """Return ``down @ lattice @ across.T``, skipping the zeros that fill most of all three."""
    occupied, pixels = lattice > 0, np.zeros((len(down), len(across)))
    for top in range(0, len(down), STRIP):
        rows = span(down[top] + down[top : top + STRIP][-1] > 0)
        columns = span(occupied[rows].any(axis=0))
        if columns.stop:
            strip = down[top : top + STRIP, rows] @ lattice[rows, columns]
            pixels[top : top + STRIP] = strip @ across[:, columns].T
    return pixels


@lru_cache(maxsize=64)
def _kernel(sigma: float, pixels: int, count: int) -> tuple[int, Array]:
    """Return a lattice's margin, and the Gaussian from each of its nodes to `count` pixels.

    The nodes are `pixels` apart, and `sigma` is in those steps. The Gaussian is narrowed by the
    variance that gathering has added.
    """
    margin = int(REACH * sigma) + 2
    nodes = np.arange(-margin, count // pixels + margin + 2)
    narrower = np.sqrt(sigma**2 - 1 / 4)
    z = ((np.arange(count)[:, None] + 0.5) / pixels - nodes) / narrower
    return margin, np.where(abs(z) < REACH, np.exp(-(z**2) / 2) * sigma / narrower, 0)
