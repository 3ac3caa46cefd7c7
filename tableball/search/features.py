"""Read any file of tracks, lines or polygons, and pick from it what a plan asks for."""

import csv
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.plan import blaming, suggestion
from tableball.search.reading.geojson import read_geojson
from tableball.search.reading.gpx import read_gpx
from tableball.search.reading.kml import read_kml
from tableball.search.reading.places import read_fixes
from tableball.search.reading.shapes import Contents, Feature, Kind

READERS = {
    ".gpx": read_gpx,
    ".kml": read_kml,
    ".kmz": read_kml,
    ".geojson": read_geojson,
    ".json": read_geojson,
    ".csv": read_fixes,
    ".tsv": read_fixes,
    ".txt": read_fixes,
}
CLOSED_WITHIN = 0.1  # of a line's span: whoever walks round an area ends near the start, not on it
MANY_MARKERS = 10  # more timed points than this, beside a track, may be somebody else's track


def read_features(path: Path) -> Contents:
    """Return the lines, polygons and timed points in a file, uncleaned."""
    faults = zipfile.BadZipFile, zlib.error, csv.Error, EOFError, RuntimeError, OverflowError
    with blaming(path, *faults):
        if not path.stat().st_size:
            raise ValueError("it is empty; export or copy it again")
        if path.suffix.lower() not in READERS:
            raise ValueError(
                "the name should end in .gpx, .kml, .kmz, .geojson, .json or .csv; "
                "export it as one of those"
            )
        notes: list[str] = []
        return Contents(READERS[path.suffix.lower()](path, notes), notes)


def select(
    path: Path,
    kinds: tuple[Kind, ...],
    names: list[str] | None = None,
    read: Callable[[Path], Contents] = read_features,
    notes: list[str] | None = None,
) -> list[Feature]:
    """Return a file's features of some kinds, and perhaps only those with some names.

    Where there are none, timed points stand in for a track, and closed lines for polygons.
    What the planner should be told of is added to `notes`.
    """
    contents = read(path)
    features = [feature for feature in contents.features if len(feature.parts[0]) > 1]
    remarks = list(contents.notes)
    with blaming(path):
        wanted = [feature for feature in features if feature.kind in kinds]
        if "polygon" in kinds:
            wanted = _with_closed_lines(wanted, contents.features, names, remarks)
        else:
            wanted = _with_timed_points(wanted, contents.features, names, remarks)
        if not wanted:
            lacking = "polygon or closed line" if "polygon" in kinds else " or ".join(kinds)
            raise ValueError("; ".join([f"it has no {lacking} of two points or more", *remarks]))
        present = dict.fromkeys(feature.name for feature in wanted)
        for name in names or ():
            if name not in present:
                raise ValueError(f"no {kinds[0]} is named {name!r}{suggestion(name, present)}")
    if notes is not None:
        told = dict.fromkeys(f"{path.name}: {remark}." for remark in remarks)
        notes += [note for note in told if note not in notes]
    return [feature for feature in wanted if names is None or feature.name in names]


def _asked_for(features: list[Feature], found: list[Feature], names: list[str]) -> list[Feature]:
    """Return the features whose names were asked for, and are not among those found."""
    missing = set(names).difference(feature.name for feature in found)
    return [feature for feature in features if feature.name in missing]


def _with_timed_points(
    lines: list[Feature], features: list[Feature], names: list[str] | None, notes: list[str]
) -> list[Feature]:
    markers = [feature for feature in features if feature.kind == "point"]
    points = [feature for feature in markers if len(feature.parts[0]) > 1]
    joined = _asked_for(points, lines, names or []) if lines else points
    if not lines and any(own.kind == "route" and len(own.parts[0]) for own in features):
        raise ValueError(
            "it has a route but no track; a route or an assignment is a plan, not a record "
            "of searching, so export the recorded track"
        )
    count = sum(len(feature.parts[0]) for feature in joined or points)
    if joined:
        tracks = "a track" if len(joined) == 1 else f"{len(joined)} tracks"
        notes.append(f"{count:,} timed points are joined into {tracks}")
        if not names and (lone := len(markers) - len(points)):
            notes[-1] += f", leaving out {lone:,} with no name or folder in common with another"
    elif count > MANY_MARKERS and names is None:
        notes.append(f"its lines are used, and {count:,} timed points are taken for markers")
    return lines + [replace(feature, kind="track") for feature in joined]


def _with_closed_lines(
    polygons: list[Feature], features: list[Feature], names: list[str] | None, notes: list[str]
) -> list[Feature]:
    for feature in features:
        if feature.kind == "polygon" and (names is None or feature.name in names):
            if not len(feature.parts[0]):
                notes.append(f"the polygon {feature.name!r} is empty, and is left out")
            elif min(map(len, feature.parts)) < 3:
                raise ValueError(f"the polygon {feature.name!r} has fewer than three corners")

    lines = [f for f in features if f.kind in ("track", "route") and len(f.parts[0]) > 1]
    asked = _asked_for(lines, polygons, names) if names else [] if polygons else lines
    closed = [line for line in asked if _is_closed(line)]
    for line in asked:
        if not _is_closed(line):
            notes.append(f"the line {line.name!r} does not end where it starts, so it is no area")
            if names and all(line.name != other.name for other in closed):
                raise ValueError(f"{notes[-1]}; close it, or draw a polygon")
    for line in closed:
        if np.isfinite(line.parts[0][:, 2]).any():  # any search may end where it began
            notes.append(f"the track {line.name!r} is taken as the outline of an area")
    if polygons and not names:
        # Beside polygons, a loop with times is a team's walk. One without may be meant as an area.
        for line in lines:
            if np.isnan(line.parts[0][:, 2]).all() and _is_closed(line):
                notes.append(f"its polygons are used, and the closed line {line.name!r} is not")
    return polygons + [replace(line, kind="polygon", parts=[_outline(line)]) for line in closed]


def _outline(line: Feature) -> Array:
    """Return a line without the fixes at 0, 0 that a receiver writes when it has no position."""
    return line.parts[0][line.parts[0][:, :2].any(axis=1)]


def _is_closed(line: Feature) -> bool:
    outline = _outline(line)
    if len(outline) < 4:
        return False
    lon, lat = outline[:, :2].T
    east = (lon - lon[0] + 180) % 360 - 180  # so that a line round a pole comes back too
    places = np.column_stack([east * np.cos(np.radians(lat[0])), lat])
    gap, span = np.hypot(*(places[-1] - places[0])), np.hypot(*np.ptp(places, axis=0))
    return bool(gap < CLOSED_WITHIN * span)
