"""Read positions from a table, and gather separate fixes into tracks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array
from tableball.search.plan import tidy
from tableball.search.reading.shapes import Feature, Kind, feature, on_earth, require_on_earth
from tableball.search.reading.tables import TOTALS, Table, numbers, read_table
from tableball.search.reading.times import any_seconds, without_strays

# Headings as `spelling` leaves them, the surest first.
LATITUDES = ("lat", "latitude", "latitudens", "latituden", "latn", "latitud", "breite", "y")
LONGITUDES = ("lon", "longitude", "long", "lng", "longitudeew", "longitudee", "lone")
LONGITUDES += ("longitud", "länge", "x")
TIMES = ("time", "timestamp", "datetime", "when", "isotime", "unixtime", "epoch", "epochms")
TIMES += ("timems", "timestampms", "times", "fixtime", "basedatetime", "utc", "zeit", "heure", "t")
DATES = ("date", "datum", "day")
# What says whose fix it is, or of which unbroken recording.
OWNERS = ("track", "trackname", "team", "title", "name", "searcher", "unit", "callsign", "vessel")
OWNERS += ("device", "devicename", "deviceid", "trackid", "teamid", "teamname", "sortie", "mmsi")
OWNERS += ("id", "trackfid", "tracksegid", "segment", "segmentid", "trkseg", "lane", "line")
DISORDER = 0.25  # if more of the steps than this go back in time, the rows are not in order


def read_fixes(path: Path, notes: list[str]) -> list[Feature]:
    """Return the tracks in a table with a row for each fix."""
    table, places = read_places(path, notes)
    labels = [own.tolist() for key in OWNERS if (own := table.column(key)) is not None]
    return series("track", np.column_stack([places, read_times(table)]), labels)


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


def series(
    kind: Kind, rows: Array, labels: Sequence[Sequence[Any]], name: str = ""
) -> list[Feature]:
    """Split fixes by their labels, and put each series in order of time.

    A label that most fixes share with another says whose they are. One that differs from fix to
    fix, as "Point 17" does, is the name of the fix alone.
    """
    if kind == "point":  # a marker that has no time or no place is no part of a track
        usable = np.isfinite(rows[:, 2]) & on_earth(rows[:, 0], rows[:, 1])
        rows, labels = rows[usable], [pd.Series(own, dtype=object)[usable] for own in labels]
    columns = [pd.Series(["" if x is None else tidy(str(x)) for x in own]) for own in labels]
    shared = [own for own in columns if own.duplicated(keep=False).mean() > 0.5 and any(own)]
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*shared, [name] * len(rows), strict=True)):
        groups.setdefault(key, []).append(row)
    return [feature(kind, key[0] or name, _in_order(rows[own])) for key, own in groups.items()]


def _in_order(rows: Array) -> Array:
    """Sort by time, unless the rows look like one recording after another, which must not mix."""
    times = pd.Series(without_strays(rows[:, 2])).ffill().bfill().to_numpy()
    steps = np.diff(times)
    if (steps < 0).sum() <= DISORDER * (steps != 0).sum():
        return rows
    # Newest first is the usual disorder, and fixes that share a time are then reversed too.
    return rows[::-1][np.argsort(times[::-1], kind="stable")]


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
            degrees[row] = float(texts.iloc[row])
        except ValueError as error:
            raise table.fault(texts.index[row], error) from None
    # The hemisphere may have a column of its own, or stand in the heading, as in "Lon (°W)".
    hemisphere = table.column(letters, f"{axis}dir", f"{axis}hemisphere")
    if hemisphere is not None:
        return np.where(hemisphere.str.fullmatch(negative, case=False), -abs(degrees), degrees)
    if re.search(rf"[(\[](°|deg\w*)? ?({negative})[)\]]", str(texts.name), re.IGNORECASE):
        return -abs(degrees)
    return degrees
