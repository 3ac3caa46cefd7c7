"""Read KML, and KMZ with the files that it links to. Nothing outside the archive is opened."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.plan import tidy
from tableball.search.reading.markup import Element, local_name, parse
from tableball.search.reading.series import series
from tableball.search.reading.shapes import Feature, feature
from tableball.search.reading.times import iso_seconds

ZIP_MARK = b"PK"
MAX_UNZIPPED_BYTES = 200_000_000  # in all, however the files are nested
MAX_NESTING = 5  # archives within archives; one can be made to hold itself


def read_kml(path: Path, notes: list[str]) -> list[Feature]:
    """Return the lines, polygons and timed points in a KML file or a KMZ, whatever its name."""
    content = path.read_bytes()
    if content.startswith(ZIP_MARK):
        return _features(list(_documents(zipfile.ZipFile(io.BytesIO(content)), [], notes)))
    root = parse(content, "kml", notes)
    notes += map(_unfollowed, _links(root))
    return _features([root])


def _documents(
    archive: zipfile.ZipFile, sizes: list[int], notes: list[str], depth: int = 1
) -> Iterator[Element]:
    """Follow the links from the main document, reading each file once. `sizes` keeps the tally."""
    members = {
        _key(member.filename): member
        for member in archive.infolist()
        if not member.is_dir() and not posixpath.basename(member.filename).startswith("._")
    }  # macOS adds a ._ file beside each one
    documents = [key for key in members if key.endswith(".kml")]
    if not documents:
        raise ValueError("the archive holds no .kml file")
    queue = [min(documents, key=lambda k: (k.count("/"), posixpath.basename(k) != "doc.kml"))]
    for key in queue:
        sizes.append(members[key].file_size)
        if sum(sizes) > MAX_UNZIPPED_BYTES or depth > MAX_NESTING:
            raise ValueError(
                f"its KML is larger than {MAX_UNZIPPED_BYTES / 1e6:.0f} MB, or lies more than "
                f"{MAX_NESTING} archives deep; export less of it"
            )
        with archive.open(members[key]) as file:
            content = file.read(sizes[-1])
        if key.endswith(".kmz"):
            with zipfile.ZipFile(io.BytesIO(content)) as inner:
                yield from _documents(inner, sizes, notes, depth + 1)
            continue
        try:
            root = parse(content, "kml", notes)
        except ValueError as error:
            raise ValueError(f"{members[key].filename}: {error}") from None
        yield root
        for link in _links(root):
            # Writers count from the linking file or from the top, and escape spaces or do not.
            names = (link, unquote(link.partition("#")[0]))
            guesses = [
                _key(posixpath.join(folder, name))
                for folder in (posixpath.dirname(key), "")
                for name in names
            ]
            target = next((guess for guess in guesses if guess in members), None)
            if target is None:
                notes.append(_unfollowed(link))
            elif target not in queue:
                queue.append(target)
    notes += [
        f"nothing in the archive links to {members[key].filename!r}, so that is not read"
        for key in documents
        if key not in queue
    ]


def _key(name: str) -> str:
    """Spell a path in one way. Windows writes backslashes, and minds no letter case."""
    return posixpath.normpath(tidy(name).replace("\\", "/")).lower()


def _links(root: Element) -> list[str]:
    return [
        href.text.strip()
        for link in root.iter("{*}NetworkLink")
        for href in link.iterfind("*/{*}href")
        if href.text and local_name(href.getparent()) in ("Link", "Url")
    ]


def _unfollowed(link: str) -> str:
    return f"it links to {link!r}, which is outside it and is not read; save it all as one file"


def _features(roots: list[Element]) -> list[Feature]:
    features: list[Feature] = []
    folders: dict[Element, list[tuple[Array, str, str]]] = {}
    for placemark in (placemark for root in roots for placemark in root.iter("{*}Placemark")):
        name = placemark.findtext("{*}name", "")
        when = placemark.findtext("{*}TimeStamp/{*}when") or placemark.findtext(
            "{*}TimeSpan/{*}begin"
        )
        for shape in placemark.iter("{*}Track", "{*}LineString", "{*}LinearRing", "{*}Point"):
            match local_name(shape), local_name(shape.getparent()):
                case "Track", _:
                    features.append(feature("track", name, _fixes(shape)))
                case "LineString", _:
                    features.append(feature("track", name, _rows(shape)))
                case "LinearRing", "outerBoundaryIs":
                    holes = shape.iterfind("../../{*}innerBoundaryIs/{*}LinearRing")
                    features.append(feature("polygon", name, *map(_rows, [shape, *holes])))
                case "LinearRing", "Placemark" | "MultiGeometry":
                    features.append(feature("route", name, _rows(shape)))
                case "Point", _ if when:
                    with suppress(IndexError, ValueError):  # a marker with no place
                        mark = _rows(shape)[0], when, name
                        folders.setdefault(placemark.getparent(), []).append(mark)
    for folder, marks in folders.items():
        places, times, names = zip(*marks, strict=True)
        rows = np.column_stack([np.array(places)[:, :2], iso_seconds(list(times))])
        features += series("point", rows, [names], folder.findtext("{*}name", ""))
    return features


def _place(numbers: list[str]) -> list[str]:
    if len(numbers) not in (2, 3):
        raise ValueError(f"{' '.join(numbers)!r} is not a longitude, a latitude and a height")
    return numbers[:2]


def _rows(shape: Element) -> Array:
    text = re.sub(r"\s*,\s*", ",", shape.findtext("{*}coordinates", ""))
    return np.array([(*_place(point.split(",")), np.nan) for point in text.split()], dtype=float)


def _fixes(track: Element) -> Array:
    places = [(c.text or "").split() for c in track.iterchildren("{*}coord")]
    times = [when.text for when in track.iterchildren("{*}when")] or [None] * len(places)
    if len(times) != len(places):
        raise ValueError(f"a gx:Track has {len(places)} places but {len(times)} times")
    degrees = np.array([_place(own) for own in places if own], dtype=float).reshape(-1, 2)
    return np.column_stack([degrees, iso_seconds(list(compress(times, places)))])
