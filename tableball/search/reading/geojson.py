"""Read GeoJSON, with the additions of CalTopo and togeojson, and the `crs` of its first edition."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import Transformer
from pyproj.exceptions import ProjError

from tableball.expr.kernels import Array
from tableball.search.reading.places import OWNERS, TIMES
from tableball.search.reading.series import owner_column, series
from tableball.search.reading.shapes import WGS84, Feature, Kind, feature, to_wgs84
from tableball.search.reading.tables import spelling
from tableball.search.reading.text import read_text
from tableball.search.reading.times import any_seconds

type Properties = dict[str, Any]


def read_geojson(path: Path, notes: list[str]) -> list[Feature]:
    """Return the lines, polygons and timed points in a file."""
    try:
        return _features(json.loads(read_text(path)), notes)
    except KeyError as key:
        raise ValueError(f"this is not valid GeoJSON: an object lacks {key}") from None
    except (AttributeError, IndexError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"this is not valid GeoJSON: {error}") from None


def _features(document: Any, notes: list[str]) -> list[Feature]:
    features: list[Feature] = []
    marks: list[tuple[Array, Any, Properties]] = []
    geometries = list(_geometries(document, {}, WGS84))
    for crs in dict.fromkeys(crs for *_, crs in geometries):
        if not _has_known_datum(crs):
            notes.append(f"the datum of {crs} is taken for WGS 84, since no shift is known")
    for shape, parts, properties, crs in geometries:
        name = _first(properties, "title", "name")
        if shape == "Polygon":
            for rings in filter(None, parts):
                outlines = [_rows(ring, crs) for ring in rings]
                features.append(feature("polygon", name, *outlines, edges=crs))
            continue
        parts = list(filter(None, parts)) if shape == "Point" else parts
        lines = [parts] if shape == "Point" else parts
        for line, times in zip(lines, _times(lines, properties), strict=True):
            if shape == "LineString":
                kind: Kind = "route" if properties.get("class") == "Assignment" else "track"
                rows = _rows(line, crs)
                rows[:, 2] = any_seconds(times)
                features.append(feature(kind, name, rows, edges=crs))
            elif any(times) and properties.get("class") not in ("Marker", "Clue"):
                marks += [(*m, properties) for m in zip(_rows(line, crs), times, strict=True)]
    if marks:
        places, times, owners = zip(*marks, strict=True)
        try:
            rows = np.column_stack([np.array(places)[:, :2], any_seconds(times)])
        except ValueError as error:  # they may be mere markers, which nothing needs
            notes.append(f"its points are not read, since {error}")
            return features
        labels = [[_first(own, key) for own in owners] for key in OWNERS]
        keys = dict.fromkeys(key for own in owners for key in own if key not in OWNERS)
        others = {key: [own.get(key) for own in owners] for key in keys}
        features += series("point", rows, [*labels, *owner_column(rows, labels, others, notes)])
    return features


def _geometries(
    node: Any, properties: Properties, crs: str
) -> Iterator[tuple[str, list[Any], Properties, str]]:
    """Yield each geometry's type and parts, as if it were a Multi, with what it inherits."""
    shape = node["type"]
    crs = _crs(node["crs"]) if node.get("crs") else crs
    if shape in ("FeatureCollection", "GeometryCollection"):
        for member in node["features" if shape == "FeatureCollection" else "geometries"]:
            yield from _geometries(member, properties, crs)
    elif shape == "Feature":
        if node.get("geometry"):  # CalTopo's folders have none
            yield from _geometries(node["geometry"], _respelled(node.get("properties")), crs)
    elif shape.removeprefix("Multi") not in ("Point", "LineString", "Polygon"):
        raise ValueError(f"this is not valid GeoJSON: {shape!r} is not one of its types")
    elif coordinates := node["coordinates"]:
        parts = coordinates if shape.startswith("Multi") else [coordinates]
        yield shape.removeprefix("Multi"), parts, properties, crs


def _respelled(properties: Properties | None) -> Properties:
    """Spell the keys in one way. Of two that are then alike, the one in small letters wins."""
    given = [item for item in (properties or {}).items() if item[1] not in (None, "")]
    given.sort(key=lambda item: (item[0].lower() == spelling(item[0]), item[0].islower()))
    return {spelling(key): value for key, value in given}


def _first(properties: Properties, *keys: str) -> Any:
    return next((properties[key] for key in keys if key in properties), None)


def _crs(declared: Any) -> str:
    keys = declared.get("properties", {}) if isinstance(declared, dict) else {"name": declared}
    name = f"EPSG:{keys['code']}" if "code" in keys else str(keys.get("name"))
    try:
        to_wgs84(name)
    except ProjError:
        raise ValueError(
            f"its crs, {json.dumps(declared)}, cannot be converted; export it in WGS 84"
        ) from None
    return name


def _has_known_datum(crs: str) -> bool:
    try:
        return crs == WGS84 or bool(Transformer.from_crs(crs, WGS84, allow_ballpark=False))
    except ProjError:
        return False


def _rows(points: list[Any], crs: str) -> Array:
    x, y = np.array([(point[0], point[1]) for point in points], dtype=float).reshape(-1, 2).T
    if crs != WGS84:
        x, y = to_wgs84(crs).transform(x.tolist(), y.tolist())
    return np.column_stack([x, y, np.full(len(points), np.nan)])


def _times(lines: list[Any], properties: Properties) -> list[Any]:
    """Return a time, or None, for each point of each line."""
    beside = properties.get("coordinateproperties")
    listed = _first(_respelled(beside) if isinstance(beside, dict) else {}, "times", *TIMES)
    listed = listed or _first(properties, "coordtimes", "times", "timestamps", *TIMES) or []
    listed = listed if isinstance(listed, list) else [listed]
    counts = [len(line) for line in lines]
    if not any(isinstance(own, list) for own in listed):
        whole = np.split(np.array(listed, dtype=object), np.cumsum(counts)[:-1])
        listed = [own.tolist() for own in whole] if len(listed) == sum(counts) else []
    if len(listed) != len(lines):
        listed = [None] * len(lines)
    # CalTopo's fourth number is the time, or 0 for a point that was drawn.
    return [
        own if own and len(own) == len(line) else [p[3] or None if p[3:] else None for p in line]
        for line, own in zip(lines, listed, strict=True)
    ]
