"""Write a result as files that a GIS, a spreadsheet or a script can open."""

import calendar
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from tableball.expr.kernels import Array
from tableball.search import exports
from tableball.search.highlights import contours
from tableball.search.picture import draw
from tableball.search.plan import blaming
from tableball.search.planner import Result
from tableball.search.positions import position

# What a spreadsheet would run as a formula, or rewrite as a number or a date, but for a leading
# apostrophe. It shows a plain whole number as it is.
MONTH_OR_NOON = "|".join([*calendar.month_abbr[1:], *calendar.month_name[1:], "am", "pm"])
NOT_TEXT = re.compile(
    r"[=+\-@\t\r]|(true|false|#n/a)$|"
    rf"(?![1-9]\d{{0,8}}$)(?=.*\d)([\d\s.,:/%()$€£-]|(?<=\d)e[+-]?\d|{MONTH_OR_NOON})*$",
    re.IGNORECASE,
)


def write(result: Result, folder: str | os.PathLike[str]) -> list[Path]:
    """Write the summary, maps, ranking and assignments, replacing nothing until all are ready.

    Parameters
    ----------
    result : Result
    folder : path-like
        It is made if need be. Files that are not the planner's are left alone.

    Returns
    -------
    list of Path
        The files written.

    Raises
    ------
    PlanError
        If the folder cannot be written, or a file would replace one of the plan's own.
    """
    folder = Path(folder)
    with blaming(f"cannot write to {folder}"):
        if folder.is_file():
            raise ValueError("it is a file; name a folder")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".tableball-") as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            _write_all(result, new)
            written = sorted(folder / file.name for file in new.iterdir())
            inputs = {path.resolve() for path in result.inputs}
            for path in written:
                if path.is_dir():
                    raise ValueError(f"{path.name} is a folder; choose another folder")
                if path.resolve() in inputs:
                    raise ValueError(
                        f"{path.name} is one of the plan's own files; give the plan a copy under "
                        "another name, or choose another folder"
                    )
            # These two come and go with the plan, and must not outlive the run that wrote them.
            optional = [*folder.glob("sensor-[0-9].nc"), *folder.glob("sensor-[0-9][0-9].nc")]
            optional += folder.glob("hours.tif")
            earlier = {p for p in written + optional if p.is_file() and p.resolve() not in inputs}
            moves = [(path, old / path.name) for path in sorted(earlier)]
            _move_all(moves + [(new / path.name, path) for path in written])
    return written


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move or none: one can fail, as when a spreadsheet holds a file open."""
    done = []
    try:
        for source, target in moves:
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise


def _write_all(result: Result, folder: Path) -> None:
    outlines = contours(result.grid, result.posterior)
    sensor_files = {name: f"sensor-{n}.nc" for n, name in enumerate(result.sensors, start=1)}
    for name, belief in result.sensors.items():
        belief.idata.to_netcdf(folder / sensor_files[name])
    _write_json(folder / "summary.json", _summary(result, sensor_files), indent=2)
    _write_json(folder / "contours.geojson", exports.contours_geojson(result, outlines))
    _write_json(folder / "next.geojson", exports.next_geojson(result))
    (folder / "next.gpx").write_bytes(exports.next_gpx(result))
    (folder / "next.kml").write_bytes(exports.next_kml(result))
    _write_raster(folder / "posterior.tif", result, result.posterior, OFF_MAP=result.off_map)
    if not result.segments:
        _write_raster(folder / "hours.tif", result, result.hours)

    ranking = result.ranking.round({"lat": 6, "lon": 6})
    ranking["name"] = ["'" + n if NOT_TEXT.match(n) else n for n in ranking["name"]]
    ranking["position"] = list(map(position, ranking["lon"], ranking["lat"]))
    ranking.to_csv(folder / "ranking.csv", encoding="utf-8-sig", float_format="%.9g")
    draw(result, outlines).savefig(folder / "map.png", dpi=130)


def _write_json(path: Path, content: Any, indent: int | None = None) -> None:
    text = json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def _write_raster(path: Path, result: Result, cells: Array, **tags: float) -> None:
    grid = result.grid
    with rasterio.open(
        path.resolve(),
        "w",
        driver="GTiff",
        height=grid.rows,
        width=grid.columns,
        count=1,
        dtype="float32",
        crs=result.projection.crs.to_wkt(),
        transform=grid.transform,
        compress="deflate",
    ) as file:
        file.write(cells.astype("float32"), 1)
        file.update_tags(**tags)


def _summary(result: Result, sensor_files: dict[str, str]) -> dict[str, Any]:
    def located(point: Array) -> dict[str, Any]:
        lon, lat = np.round(result.projection.to_degrees(point), 6).tolist()
        return {"lat": lat, "lon": lon, "position": position(lon, lat)}

    plan, grid = result.plan, result.grid
    sorties: dict[str, Any] = {
        name: {"area_km2": shape.area / 1e6} for name, shape in result.areas.items()
    }
    for name, track in result.tracks.items():
        sorties[name] = {
            "recorded_m": round(track.recorded_m, 3),
            "searched_m": round(track.searched_m, 3),
            "dropped_m": {reason: round(metres, 3) for reason, metres in track.dropped_m.items()},
            "outlying_fixes": track.outliers,
        }
    return {
        "title": plan.title,
        "cumulative_pos": result.cumulative_pos,
        "scenario_weights": result.scenario_weights,
        "off_map": {"prior": result.prior_off_map, "posterior": result.off_map},
        "sensors": {
            name: belief.summary() | {"file": sensor_files[name]}
            for name, belief in result.sensors.items()
        },
        "sorties": {name: sorties[name] | {"pos": pos} for name, pos in result.sortie_pos.items()},
        "next": plan.next.model_dump() | {"pos": result.next_pos},
        "assignments": [{"name": own.name} | exports.figures(own) for own in result.assignments],
        "last_known": {name: located(point) for name, point in result.last_known.items()},
        "likeliest_places": [
            located(place.centre) | {"side_m": place.side_m, "probability": place.probability}
            for place in result.places
        ],
        "grid": {
            "cell_m": grid.step,
            "rows": grid.rows,
            "columns": grid.columns,
            "origin": located(np.zeros(2)),
        },
        "notes": result.notes,
    }
