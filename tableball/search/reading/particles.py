"""Read a cloud of particles from a table, or from the NetCDF file of a drift model."""

import csv
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tableball.expr.kernels import Array
from tableball.search.plan import blaming
from tableball.search.reading.places import (
    DATES,
    LATITUDES,
    LONGITUDES,
    TIMES,
    read_places,
    read_times,
    time_column,
)
from tableball.search.reading.shapes import on_earth
from tableball.search.reading.tables import Table, numbers, spelling

WEIGHTS = ("weight", "weights", "probability", "prob", "poa", "poc", "mass", "wt", "w", "p")
IDENTITIES = ("trajectory", "particle", "particleid", "traj", "id")
AXES = ("lon", "longitude", "lat", "latitude")
MAX_POSITIONS = 100_000_000  # particles × times, which are read into memory


class Particles(NamedTuple):
    """Longitudes and latitudes, and weights that add up to 1."""

    places: Array
    weights: Array


def read_particles(path: Path, time: datetime | None, notes: list[str]) -> Particles:
    """Return where each particle is at the output time nearest `time`, or else at the last."""
    own: list[str] = []
    with blaming(path, csv.Error):
        match path.suffix.lower():
            case ".nc" | ".nc4" | ".cdf" | ".netcdf":
                places, weights = _from_netcdf(path, time, own)
            case ".csv" | ".tsv" | ".txt":
                places, weights = _from_table(path, time, own)
            case _:
                raise ValueError("the name should end in .csv or .nc; export it as one of those")
        if not weights.any():
            raise ValueError("it has no particle with a position and a weight above zero")
    notes += [f"{path.name}: {note}." for note in own]
    return Particles(places[weights > 0], weights[weights > 0] / weights.sum())


def _from_netcdf(path: Path, time: datetime | None, notes: list[str]) -> tuple[Array, Array]:
    """Read OpenDrift's layout: lon and lat by trajectory and time, masked once a particle stops."""
    try:
        dataset = xr.open_dataset(path.resolve(), decode_times=False)
    except (OSError, ValueError, IndexError, KeyError) as error:
        raise ValueError("this is not NetCDF, or it is cut short; export it again") from error
    with dataset:
        found = [dataset[name] for name in AXES if name in dataset]
        dims = {own.dims for own in found}
        if len(found) != 2 or len(dims) != 1 or len(set(*dims) - {"time"}) != 1:
            raise ValueError("it needs lon and lat by trajectory and time, as OpenDrift writes")
        if found[0].size > MAX_POSITIONS:
            raise ValueError(f"it has over {MAX_POSITIONS:,} positions; save fewer times")
        if "time" in found[0].dims:
            stamps = xr.decode_cf(dataset[["time"]]).time.to_numpy()
            if stamps.dtype.kind != "M":
                raise ValueError('its time needs units, such as "seconds since 1970-01-01"')
            step = _step((stamps - np.datetime64(0, "s")) / np.timedelta64(1, "s"), time, notes)
            found = [own.isel(time=slice(step + 1)).transpose(..., "time") for own in found]
        elif time is not None:
            raise ValueError("it has no times; remove the scenario's time")
        weights = dataset["weight"].to_numpy() if "weight" in dataset else np.ones(len(found[0]))
        if weights.shape != (len(found[0]),) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("its weight should be one number from 0 up for each particle")
        lon, lat = (own.to_numpy().reshape(len(own), -1) for own in found)

    # Older files mask with NetCDF's default, near 1e37, and do not declare it.
    known = on_earth(lon, lat)
    released = np.flatnonzero(known.any(axis=1))
    last = known.shape[1] - 1 - known[released, ::-1].argmax(axis=1)
    _note_absent(int((last < known.shape[1] - 1).sum()), len(known) - len(released), notes)
    places = np.column_stack([lon[released, last], lat[released, last]]).astype(float)
    return places, weights[released].astype(float)


def _from_table(path: Path, time: datetime | None, notes: list[str]) -> tuple[Array, Array]:
    table, places = read_places(path, notes)
    weights = _weights(table, notes)
    seconds = read_times(table, time_column(table), dated=time is not None)
    _note_unread(table, notes)
    column = table.column(*IDENTITIES)
    identity = None if column is None else column.to_numpy()
    repeats = column is not None and column.duplicated().any()
    steps, counts = np.unique(seconds, return_counts=True)
    if np.isnan(seconds).any():
        if time is not None or repeats or np.isfinite(steps).sum() > 1 or _is_timed(table):
            raise ValueError(
                "not every row has a time that can be read; write times as 2026-06-30T14:00Z, "
                "or keep one row for each particle and give no time"
            )
        return places, weights

    if repeats:
        chosen = steps[_step(steps, time, notes)]
        rows = pd.DataFrame({"identity": identity, "seconds": seconds})
        latest = rows[rows.seconds <= chosen].groupby("identity").seconds.idxmax().to_numpy()
        _note_absent(
            int((seconds[latest] < chosen).sum()), rows.identity.nunique() - len(latest), notes
        )
        return places[latest], weights[latest]
    if len(steps) == 1 or counts.min() == counts.max() > 1:  # the whole cloud at each time
        now = seconds == steps[_step(steps, time, notes)]
        return places[now], weights[now]
    if identity is None or time is not None:
        raise ValueError(
            "its rows have several times, and it does not say which rows are one particle; "
            "add a column named particle, or keep one row for each and remove the times"
        )
    return places, weights  # each particle once, where it ended


def _is_timed(table: Table) -> bool:
    """Say whether a table has several times, even if they cannot be read."""
    column = table.column(*TIMES, "step", "timestep", "hour", "hours", any_one=True)
    return column is not None and column.nunique() > 1


def _note_unread(table: Table, notes: list[str]) -> None:
    """Name the columns that vary and are not understood, since one may hold weights or times."""
    known = (*LATITUDES, *LONGITUDES, *TIMES, *DATES, *IDENTITIES, *_weight_names(table))
    unread = [
        repr(heading)
        for n, heading in enumerate(table.headings)
        if heading and spelling(heading) not in known and table.cells[n].nunique() > 1
    ]
    if unread:
        notes.append(
            f"nothing is read from {', '.join(unread)}; a column of weights or times should be "
            "headed weight or time"
        )


def _weight_names(table: Table) -> list[str]:
    alike = [name for name in map(spelling, table.headings) if "weight" in name or "prob" in name]
    return [*WEIGHTS, *alike]


def _weights(table: Table, notes: list[str]) -> Array:
    texts = table.column(*_weight_names(table))
    if texts is None:
        return np.ones(len(table.cells))
    if spelling(str(texts.name)) != "weight":
        notes.append(f"the column {texts.name!r} is taken for the particles' weights")
    # The latitudes show which mark is the decimal one. The other may part thousands.
    latitudes = table.column(*LATITUDES)
    other = r"\." if latitudes is not None and latitudes.str.contains(",").any() else ","
    if len(bad := texts[texts.str.match(rf"[1-9]\d*{other}\d{{3}}\b")]):
        raise table.fault(bad.index[0], f"write the weight {bad.iloc[0]!r} with no thousands mark")
    weights = numbers(texts.str.removesuffix("%")) / np.where(texts.str.endswith("%"), 100, 1)
    if len(bad := texts[~(weights >= 0)]):
        raise table.fault(bad.index[0], f"the weight {bad.iloc[0]!r} is not a number from 0 up")
    return weights


def _step(seconds: Array, time: datetime | None, notes: list[str]) -> int:
    """Choose an output time. A run backwards in time also ends at its last step."""

    def shown(moment: float) -> str:
        return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"

    step = len(seconds) - 1
    if step < 0:
        raise ValueError("it has no output time; run the drift model again")
    if time is not None:
        if not seconds.min() - 1 <= time.timestamp() <= seconds.max() + 1:
            raise ValueError(
                f"it runs from {shown(seconds[0])} to {shown(seconds[-1])}, and the scenario's "
                f"time is {shown(time.timestamp())}; give a time within the run"
            )
        step = int(abs(seconds - time.timestamp()).argmin())
    if len(seconds) > 1:
        notes.append(f"the particles are taken at {shown(seconds[step])}")
    return step


def _note_absent(stopped: int, unreleased: int, notes: list[str]) -> None:
    if stopped:
        notes.append(f"{stopped:,} particles stranded or stopped earlier, and count where they did")
    if unreleased:
        notes.append(f"{unreleased:,} particles have no position by then, and are left out")
