"""Read a table that has a position in each row."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array
from tableball.search.positions import read_degrees
from tableball.search.reading.series import series
from tableball.search.reading.shapes import Feature, on_earth, require_on_earth
from tableball.search.reading.tables import TOTALS, Table, numbers, read_table
from tableball.search.reading.times import any_seconds

# Headings as `spelling` leaves them, the surest first.
LATITUDES = ["lat", "latitude", "latitudens", "latituden", "latn", "latitud", "breite", "y"]
LONGITUDES = ["lon", "longitude", "long", "lng", "longitudeew", "longitudee", "lone"]
LONGITUDES += ["longitud", "länge", "x"]
TIMES = ["time", "timestamp", "datetime", "when", "isotime", "unixtime", "epoch", "epochms"]
TIMES += ["timems", "timestampms", "times", "fixtime", "basedatetime", "utc", "zeit", "heure", "t"]
DATES = ["date", "datum", "day"]
ZONED = r"^\d{4}-.*:\d\d.*(?:Z|UTC|[+-]\d\d:?\d\d)$|^\d{9}"  # an ISO time, or a count since 1970
# What says whose fix it is, or of which unbroken recording.
OWNERS = ["track", "trackname", "team", "title", "name", "searcher", "unit", "callsign", "vessel"]
OWNERS += ["device", "devicename", "deviceid", "trackid", "teamid", "teamname", "sortie", "mmsi"]
OWNERS += ["id", "trackfid", "tracksegid", "segment", "segmentid", "trkseg", "lane", "line"]


def read_fixes(path: Path, notes: list[str]) -> list[Feature]:
    """Return the tracks in a table with a row for each fix."""
    table, places = read_places(path, notes)
    labels = [own.tolist() for key in OWNERS if (own := table.column(key)) is not None]
    tracks = series("track", np.column_stack([places, read_times(table)]), labels)
    if lone := [track.name for track in tracks if len(track.parts[0]) == 1]:
        notes.append(f"tracks of one row are left out: {len(lone):,}, the first named {lone[0]!r}")
    times = table.column(*TIMES, *DATES, any_one=True)
    local = times is not None and not times.str.contains(ZONED).any()
    return [replace(track, local=local) for track in tracks]


def read_places(path: Path, notes: list[str]) -> tuple[Table, Array]:
    """Return the rows of a table that have a position, and their longitudes and latitudes."""
    table = read_table(path, LATITUDES, LONGITUDES)
    table = replace(table, cells=table.cells[~table.cells[0].str.lower().isin(TOTALS)])
    places = np.column_stack([_degrees(table, "lon"), _degrees(table, "lat")])
    placed = np.isfinite(places).all(axis=1)
    if not placed.any():
        raise ValueError("it has no row with both a latitude and a longitude")
    if len(lost := table.cells.index[~placed]):
        notes.append(
            f"rows with no position are left out: {len(lost):,}, the first at line {lost[0]}"
        )
    table, places = replace(table, cells=table.cells[placed]), places[placed]
    try:
        require_on_earth(places)
    except ValueError as error:
        raise table.fault(table.cells.index[~on_earth(*places.T)][0], error) from None
    return table, places


def read_times(table: Table, dated: bool = False) -> Array:
    """Return the time of each row, from one column or from a date and a time of day."""
    # A logger may give the time in two zones, and either will do.
    time, date = (table.column(*spellings, any_one=True) for spellings in (TIMES, DATES))
    if time is not None and date is not None and time.str.match(r"\d\d?:\d\d").any():
        time = (date.str.replace(r"[ T]0?0:00(:00)?$", "", regex=True) + " " + time).where(
            time != "", ""
        )
    column = date if time is None else time
    if column is None:
        return np.full(len(table.cells), np.nan)
    codes, distinct = pd.factorize(column)
    return any_seconds(distinct.tolist(), dated)[codes]


def _degrees(table: Table, axis: Literal["lat", "lon"]) -> Array:
    """Read decimal degrees, or a chart's. A cell with no digit, such as n/a, gives NaN."""
    spellings, letters, negative = {
        "lat": (LATITUDES, "ns", "s|south"),
        "lon": (LONGITUDES, "ew", "w|west"),
    }[axis]
    texts = table.column(*spellings)
    assert texts is not None
    degrees = numbers(texts)
    for row in np.flatnonzero(np.isnan(degrees) & texts.str.contains(r"^[^#]*\d")):
        try:
            degrees[row] = read_degrees(texts.iloc[row], axis)
        except ValueError as error:
            raise table.fault(texts.index[row], error) from None
    # The hemisphere may have a column of its own, or stand in the heading, as in "Lon (°W)".
    hemisphere = table.column(letters, f"{axis}dir", f"{axis}hemisphere")
    if hemisphere is not None:
        return np.where(hemisphere.str.fullmatch(negative, case=False), -abs(degrees), degrees)
    if re.search(rf"[(\[](°|deg\w*)? ?({negative})[)\]]", str(texts.name), re.IGNORECASE):
        return -abs(degrees)
    return degrees
