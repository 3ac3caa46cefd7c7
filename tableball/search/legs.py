"""Straight legs on the map, and the strides into which a receiver's fixes are joined."""

from typing import NamedTuple, Self

import numpy as np
import shapely

from tableball.expr.kernels import Array


class Legs(NamedTuple):
    """Legs in the map's metres, each with the metres of track that it stands for."""

    start: Array
    end: Array
    metres: Array

    def only(self, chosen: Array) -> Self:
        """Return some of the legs."""
        return type(self)(*(column[chosen] for column in self))

    def within(self, bounds: Array) -> Self:
        """Return the parts that lie in a rectangle (Liang and Barsky's clipping)."""
        start, end = self.start, self.end
        step = np.where(end == start, 1e-12, end - start)
        low, high = (bounds[:2] - start) / step, (bounds[2:] - start) / step
        enters = np.minimum(low, high).max(axis=1).clip(0, 1)
        leaves = np.maximum(low, high).min(axis=1).clip(enters, 1)
        start, end = (start + at[:, None] * (end - start) for at in (enters, leaves))
        return type(self)(start, end, self.metres * (leaves - enters)).only(leaves > enters)

    def chain(self) -> Array:
        """Return a number for each leg, which it shares with those that it is joined to."""
        broken = abs(self.start[1:] - self.end[:-1]).max(axis=1) > 0.01
        return np.append(0, broken.cumsum())[: len(self.start)]

    def lines(self) -> list[Array]:
        """Return the corners of each unbroken line."""
        firsts = np.flatnonzero(np.diff(self.chain(), prepend=-1))
        ends = np.split(self.end, firsts[1:])
        return [np.vstack([self.start[n], own]) for n, own in zip(firsts, ends, strict=False)]

    def geometry(self) -> shapely.MultiLineString:
        """Return the legs as a shape."""
        return shapely.MultiLineString(self.lines())


def strides(points: Array, usable: Array, alone: Array, least: float) -> tuple[Array, Array]:
    """Join usable legs until they have moved `least` metres, and return each stride's two fixes.

    Slow walking adds up to a stride in the end, but a receiver's wandering on the spot does not.
    A leg that is marked `alone` is joined to no other.
    """
    places = (points[:, 0] + 1j * points[:, 1]).tolist()
    goes_on = [*(usable[1:] & ~alone[1:] & ~alone[:-1]).tolist(), False]
    firsts, lasts, first = [], [], None
    for leg in np.flatnonzero(usable).tolist():
        first = leg if first is None else first
        if not goes_on[leg] or abs(places[leg + 1] - places[first]) >= least:
            firsts.append(first)
            lasts.append(leg + 1)
            first = None
    return np.array(firsts, dtype=int), np.array(lasts, dtype=int)
