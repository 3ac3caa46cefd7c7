"""Read the tracks, routes and timed waypoints in a GPX file."""

from pathlib import Path

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.reading.markup import Element, local_name, parse
from tableball.search.reading.series import series
from tableball.search.reading.shapes import Feature, feature
from tableball.search.reading.times import iso_seconds


def read_gpx(path: Path, notes: list[str]) -> list[Feature]:
    """Return a feature for each segment of each track, and for each route."""
    root = parse(path.read_bytes(), "gpx", notes)
    features = [
        feature("track", track.findtext("{*}name"), _rows(segment, "trkpt"))
        for track in root.iterchildren("{*}trk")
        for segment in track.iterchildren("{*}trkseg")
    ]
    for route in root.iterchildren("{*}rte"):
        features.append(feature("route", route.findtext("{*}name"), _rows(route, "rtept")))
    waypoints = list(root.iterchildren("{*}wpt"))
    if any(point.find("{*}time") is not None for point in waypoints):
        names = [point.findtext("{*}name", "") for point in waypoints]
        features += series("point", _rows(root, "wpt", strict=False), [names])
    return features


def _rows(parent: Element, tag: str, strict: bool = True) -> Array:
    points = list(parent.iterchildren("{*}" + tag))
    if not points:
        return np.empty((0, 3))
    lon, lat = ([point.get(axis) or None for point in points] for axis in ("lon", "lat"))
    if strict and not (all(lon) and all(lat)):
        raise ValueError(f"a <{local_name(points[0])}> lacks its lat or its lon")
    # One pass over the times is several times quicker than a search in each point.
    times = {time.getparent(): time.text for time in parent.iter("{*}time")}
    seconds = iso_seconds([times.get(point) for point in points])
    return np.column_stack([np.array([lon, lat], dtype=float).T, seconds])
