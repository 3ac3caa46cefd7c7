"""The one form that every file of places is read into: named features in degrees."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pyproj
import shapely

from tableball.expr.kernels import Array
from tableball.search.plan import tidy
from tableball.search.reading.times import without_strays

WGS84 = "OGC:CRS84"
# Pieces of edge as short as these are straight on any map, to a few centimetres.
PIECE_DEGREES, PIECE_M = 0.01, 1000

# A route is a line that someone means to follow. It can shape a prior, but it is not effort.
# Points are separate markers, which with times may yet be a track.
type Kind = Literal["track", "route", "polygon", "point"]


@dataclass(frozen=True)
class Feature:
    """A track's segment, a route, some points, or a polygon's outline followed by its holes.

    Each part has a row for each point: longitude, latitude, and seconds since 1970 or NaN.
    `edges` names the coordinate system in which the edges are straight, if the format has one.
    `local` times came with no zone, so that all may be out by the same whole hours or days.
    """

    kind: Kind
    name: str
    parts: list[Array]
    edges: str | None = None
    local: bool = False


class Contents(NamedTuple):
    """What a file holds, and what its reader should be told about it."""

    features: list[Feature]
    notes: list[str]


def feature(kind: Kind, name: object, *parts: Any, edges: str | None = None) -> Feature:
    """Check some rows of longitude, latitude and time, and name them."""
    arrays = [np.array(part, dtype=float).reshape(len(part), 3) for part in parts]
    for points in arrays:
        require_on_earth(points)
        points[:, 2] = without_strays(points[:, 2])
    if kind == "polygon":
        arrays[1:] = [hole for hole in arrays[1:] if len(hole)]
    return Feature(kind, "" if name is None else tidy(str(name)), arrays, edges)


def on_earth(lon: Array, lat: Array) -> Array:
    """Mark the real places. Some writers go past 180° to keep a line whole, or count to 360°."""
    return (abs(lon) <= 360) & (abs(lat) <= 90)


def require_on_earth(points: Array) -> None:
    """Refuse rows that do not begin with a longitude and a latitude."""
    valid = on_earth(points[:, 0], points[:, 1])
    if not valid.all():
        lon, lat = points[~valid][0, :2]
        raise ValueError(
            f"longitude {lon:g}, latitude {lat:g} is not a place on Earth; "
            "are they missing, swapped, or not in degrees?"
        )


@cache
def to_wgs84(crs: str) -> pyproj.Transformer:
    """Return the conversion from x and y, in that order whatever the system's own axes."""
    return pyproj.Transformer.from_crs(crs, WGS84, always_xy=True)


def densified(points: Array, edges: str | None) -> Array:
    """Return longitudes and latitudes along a line, close enough to be joined on any map."""
    if edges is None or len(points) < 2:
        return points[:, :2]
    transformer = to_wgs84(edges)
    x, y = transformer.transform(points[:, 0], points[:, 1], direction="INVERSE")
    piece: float = PIECE_M
    if pyproj.CRS(edges).is_geographic:
        x, piece = np.unwrap(x, period=360), PIECE_DEGREES  # the short way round the Earth
    line = shapely.linestrings(x, y)
    if not line.length:
        return points[:, :2]
    return np.column_stack(transformer.transform(*line.segmentize(piece).xy))
