"""Read a table that has a position in each row."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array
from tableball.search.positions import read_degrees
from tableball.search.reading.series import DISORDER, owner_column, series
from tableball.search.reading.shapes import Feature, on_earth, require_on_earth
from tableball.search.reading.tables import TOTALS, Table, numbers, read_table, spelling
from tableball.search.reading.times import any_seconds

# Headings as `spelling` leaves them, the surest first.
LATITUDES = ["lat", "latitude", "latitudens", "latituden", "latn"]
LATITUDES += ["latitud", "breite", "breitengrad", "*lat", "y"]
LONGITUDES = ["lon", "longitude", "long", "lng", "longitudeew", "longitudee", "lone"]
LONGITUDES += ["longitud", "länge", "längengrad", "*lon", "x"]
TIMES = ["time", "timestamp", "datetime", "when", "isotime", "unixtime", "epoch", "epochms"]
TIMES += ["timems", "timestampms", "times", "fixtime", "basedatetime", "utc"]
TIMES += ["zeit", "uhrzeit", "heure", "t"]
DATES = ["date", "datum", "day"]
CLOCK = r"\d:\d\d:\d\d"
ZONED = r"^\d{4}-.*:\d\d.*(?:Z|UTC|[+-]\d\d:?\d\d)$|^\d{9}"  # an ISO time, or a count since 1970
# What says whose fix it is, or of which unbroken recording.
OWNERS = ["track", "trackname", "team", "title", "name", "searcher", "unit", "callsign", "vessel"]
OWNERS += ["device", "devicename", "deviceid", "trackid", "teamid", "teamname", "sortie", "mmsi"]
OWNERS += ["id", "trackfid", "tracksegid", "segment", "segmentid", "trkseg", "lane", "line"]


def read_fixes(path: Path, notes: list[str]) -> list[Feature]:
    """Return the tracks in a table with a row for each fix."""
    table, places = read_places(path, notes)
    times, seconds = _any_times(table)
    rows = np.column_stack([places, seconds])
    owners = (table.column(key, any_one=True) for key in OWNERS)
    labels = [own.tolist() for own in owners if own is not None]
    others = {
        heading: table.cells[n].tolist()
        for n, heading in enumerate(table.headings)
        if spelling(heading) not in (*OWNERS, *LATITUDES, *LONGITUDES, *TIMES)
    }
    tracks = series("track", rows, [*labels, *owner_column(rows, labels, others, notes)])
    if lone := [track.name for track in tracks if len(track.parts[0]) == 1]:
        notes.append(f"tracks of one row are left out: {len(lone):,}, the first named {lone[0]!r}")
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


def time_column(table: Table) -> pd.Series | None:
    """Return the text of each row's time, from one column or from a date and a time of day."""
    # A logger may give the time in two zones, and either will do.
    time, date = (table.column(*spellings, any_one=True) for spellings in (TIMES, DATES))
    if time is not None and date is not None and time.str.match(r"\d\d?:\d\d").any():
        time = (date.str.replace(r"[ T]0?0:00(:00)?$", "", regex=True) + " " + time).where(
            time != "", ""
        )
    return date if time is None else time


def read_times(table: Table, column: pd.Series | None, dated: bool = False) -> Array:
    """Return the seconds since 1970 in one column of a table, or NaN if it has none."""
    if column is None:
        return np.full(len(table.cells), np.nan)
    codes, distinct = pd.factorize(column)
    return any_seconds(distinct.tolist(), dated)[codes]


def _any_times(table: Table) -> tuple[pd.Series | None, Array]:
    """Read the column that is headed as times, or else the first that shows a running clock."""
    headed = time_column(table)
    seconds = read_times(table, headed)
    if not _ticks(seconds).size:
        for _, column in table.cells.items():
            if column.str.contains(CLOCK).mean() > 0.5:
                ticks = _ticks(clock := read_times(table, column))
                # A pace is written like a time, but it rises and falls.
                if ticks.size and min((ticks < 0).mean(), (ticks > 0).mean()) <= DISORDER:
                    return column, clock
    return headed, seconds


def _ticks(seconds: Array) -> Array:
    """Return each change in a column of times."""
    steps = np.diff(seconds[np.isfinite(seconds)])
    return steps[steps != 0]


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
