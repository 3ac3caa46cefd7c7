"""Read GPX, KML, KMZ and GeoJSON into one form: named features in longitude and latitude."""

import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, ParseError

import defusedxml.ElementTree
import numpy as np
import pandas as pd
from defusedxml import DefusedXmlException

from tableball.expr.kernels import Array
from tableball.search.plan import blaming, suggestion, tidy

MAX_UNZIPPED_BYTES = 200_000_000
EPOCH = pd.Timestamp(0, tz="UTC")

# A route is a line that someone means to follow. It can shape a prior, but it is not effort.
type Kind = Literal["track", "route", "polygon", "point"]


@dataclass(frozen=True)
class Feature:
    """A track's segment, a route, a point, or a polygon's outline followed by its holes.

    Each part has a row for each point: longitude, latitude, and seconds since 1970 or NaN.
    """

    kind: Kind
    name: str
    parts: list[Array]


def read_features(path: Path) -> list[Feature]:
    """Return the lines and polygons in a file, uncleaned."""
    with blaming(path, zipfile.BadZipFile, zlib.error, RuntimeError, OverflowError):
        if not path.stat().st_size:
            raise ValueError("it is empty; export or copy it again")
        match path.suffix.lower():
            case ".gpx":
                return list(_gpx(_xml(path.read_bytes(), "gpx")))
            case ".kml":
                return list(_kml(_xml(path.read_bytes(), "kml")))
            case ".kmz":
                return list(_kml(_xml(_unzipped(path), "kml")))
            case ".geojson" | ".json":
                return _geojson_document(path.read_bytes())
        raise ValueError(
            "the name should end in .gpx, .kml, .kmz, .geojson or .json; export it as one of those"
        )


def select(
    path: Path,
    kinds: tuple[Kind, ...],
    names: list[str] | None = None,
    read: Callable[[Path], list[Feature]] = read_features,
) -> list[Feature]:
    """Return a file's features of some kinds, and perhaps only those with some names."""
    features = read(path)
    wanted = [f for f in features if f.kind in kinds and len(f.parts[0]) > 1]
    with blaming(path):
        if not wanted and kinds == ("track",) and any(f.kind == "route" for f in features):
            raise ValueError(
                "it has a route but no track; a route or an assignment is a plan, not a record "
                "of searching, so export the recorded track"
            )
        if not wanted:
            raise ValueError(f"it has no {' or '.join(kinds)} of two points or more")
        present = dict.fromkeys(feature.name for feature in wanted)
        for name in names or ():
            if name not in present:
                raise ValueError(f"no {kinds[0]} is named {name!r}{suggestion(name, present)}")
    return [feature for feature in wanted if names is None or feature.name in names]


def _feature(kind: Kind, name: object, *parts: list[Any] | Array) -> Feature:
    label = "" if name is None else tidy(str(name))
    arrays = [np.array(part, dtype=float).reshape(len(part), 3) for part in parts]
    for points in arrays:
        # Some writers go past 180° to keep a line whole, or count longitude from 0° to 360°.
        valid = (abs(points[:, 0]) <= 360) & (abs(points[:, 1]) <= 90)
        if not valid.all():
            lon, lat, _ = points[~valid][0]
            raise ValueError(
                f"longitude {lon:g}, latitude {lat:g} is not a place on Earth; "
                "are they missing, swapped, or not in degrees?"
            )
        if kind == "polygon" and len(points) < 3:
            raise ValueError(f"the polygon {label!r} has fewer than three corners")
    return Feature(kind, label, arrays)


def _timed(places: list[Any], times: list[str | None]) -> Array:
    """Join longitudes and latitudes to ISO times. Loggers write nonsense, which counts as none."""
    stamps = pd.to_datetime(times, format="ISO8601", utc=True, errors="coerce")
    degrees = np.array(places, dtype=float).reshape(-1, 2)
    return np.column_stack([degrees, (stamps - EPOCH).total_seconds()])


def _xml(content: bytes, tag: str) -> Element:
    """Parse without expanding entities, and drop the namespaces, which vary with the version."""
    try:
        root = defusedxml.ElementTree.fromstring(content)
    except DefusedXmlException:
        raise ValueError(
            "it declares XML entities, which are not read; remove its <!DOCTYPE>"
        ) from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"this is not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != tag:
        raise ValueError(f"this is not {tag.upper()}: it starts with <{root.tag}>")
    return root


def _unzipped(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if m.filename.lower().endswith(".kml")]
        if not members:
            raise ValueError("the archive holds no .kml file")
        if members[0].file_size > MAX_UNZIPPED_BYTES:
            raise ValueError(
                f"its KML is larger than {MAX_UNZIPPED_BYTES / 1e6:.0f} MB; export less of it"
            )
        return archive.read(members[0])


def _gpx(root: Element) -> Iterator[Feature]:
    def rows(points: list[Element]) -> Array:
        places = [(point.get("lon"), point.get("lat")) for point in points]
        if not all(map(all, places)):
            raise ValueError(f"a <{points[0].tag}> lacks its lat or its lon")
        return _timed(places, [point.findtext("time") for point in points])

    for track in root.findall("trk"):
        for segment in track.findall("trkseg"):
            yield _feature("track", track.findtext("name"), rows(segment.findall("trkpt")))
    for route in root.findall("rte"):
        yield _feature("route", route.findtext("name"), rows(route.findall("rtept")))


def _kml(root: Element) -> Iterator[Feature]:
    def place(numbers: list[str]) -> list[str]:
        if len(numbers) not in (2, 3):
            raise ValueError(f"{' '.join(numbers)!r} is not a longitude, a latitude and a height")
        return numbers[:2]

    def rows(shape: Element) -> list[Any]:
        text = re.sub(r",\s+", ",", shape.findtext("coordinates", ""))
        return [(*place(point.split(",")), np.nan) for point in text.split()]

    def fixes(track: Element) -> Array:
        places = [(coord.text or "").split() for coord in track.findall("coord")]
        times = [when.text for when in track.findall("when")] or [None] * len(places)
        if len(times) != len(places):
            raise ValueError(f"a gx:Track has {len(places)} places but {len(times)} times")
        return _timed([place(own) for own in places if own], list(compress(times, places)))

    for placemark in root.iter("Placemark"):
        name = placemark.findtext("name")
        for shape in placemark.iter():
            if shape.tag == "Track":
                yield _feature("track", name, fixes(shape))
            elif shape.tag == "LineString":
                yield _feature("track", name, rows(shape))
            elif shape.tag == "Polygon" and (outer := shape.findall("outerBoundaryIs/LinearRing")):
                rings = outer + shape.findall("innerBoundaryIs/LinearRing")
                yield _feature("polygon", name, *map(rows, rings))


def _geojson_document(content: bytes) -> list[Feature]:
    try:
        return list(_geojson(json.loads(content), {}))
    except KeyError as key:
        raise ValueError(f"this is not valid GeoJSON: an object lacks {key}") from None
    except (AttributeError, IndexError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"this is not valid GeoJSON: {error}") from None


def _geojson(node: Any, properties: dict[str, Any]) -> Iterator[Feature]:
    def rows(points: list[Any]) -> list[Any]:
        # CalTopo's fourth number is the time in milliseconds, or 0 for a point that was drawn.
        return [(p[0], p[1], float(p[3]) / 1000 if len(p) > 3 and p[3] else np.nan) for p in points]

    name = properties.get("title") or properties.get("name")
    shape = node["type"]
    if shape in ("FeatureCollection", "GeometryCollection"):
        for member in node["features" if shape == "FeatureCollection" else "geometries"]:
            yield from _geojson(member, properties)
    elif shape == "Feature":
        if node.get("geometry"):  # CalTopo's folders have none
            yield from _geojson(node["geometry"], node.get("properties") or {})
    elif shape.removeprefix("Multi") not in ("Point", "LineString", "Polygon"):
        raise ValueError(f"this is not valid GeoJSON: {shape!r} is not one of its types")
    else:
        for part in node["coordinates"] if shape.startswith("Multi") else [node["coordinates"]]:
            if shape.endswith("LineString"):
                planned = properties.get("class") == "Assignment"
                yield _feature("route" if planned else "track", name, rows(part))
            elif shape.endswith("Polygon"):
                yield _feature("polygon", name, *map(rows, part or [[]]))
