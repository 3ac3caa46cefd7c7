"""Write small plans and their files. Places are laid out by geodesics, not by the planner's map."""

import json
import re
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pyproj

from tableball import search

EARTH = pyproj.Geod(ellps="WGS84")
HOME = (14.36, 45.77)
NOON = 1_780_000_000
FOUR = {"A": 0.4, "B": 0.3, "C": 0.2, "D": 0.1}


def degrees(points, origin=HOME):
    """Return the longitude and latitude of points given in metres east and north."""
    x, y = np.array(points, dtype=float).T
    lon, lat = (np.full_like(x, own) for own in origin)
    return np.column_stack(EARTH.fwd(lon, lat, np.degrees(np.arctan2(x, y)), np.hypot(x, y))[:2])


def from_chart(text):
    whole, minutes, letter = re.fullmatch(r"(\d+)°(\d\d(?:\.\d+)?)'([NSEW])", text).groups()
    return (int(whole) + float(minutes) / 60) * (-1 if letter in "SW" else 1)


def line(start, end, step=20):
    return np.linspace(start, end, round(np.hypot(*np.subtract(end, start)) / step) + 1)


def box(west, south, east, north):
    return [(west, south), (east, south), (east, north), (west, north), (west, south)]


def stamp(seconds):
    return datetime.fromtimestamp(NOON + seconds, UTC).isoformat().replace("+00:00", "Z")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


class Incident:
    def __init__(self, folder, origin=HOME):
        self.folder, self.origin = folder, origin
        self.place = {"lon": origin[0], "lat": origin[1]}
        self.path = folder / "plan.toml"

    def file(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")
        return name

    def gpx(self, *segments, name="track.gpx", times="walking", start=0, decimals=9):
        """Write segments of points in metres: at 1 m/s, at the given times, or with none."""
        text = ""
        for points in segments:
            clock = times
            if isinstance(times, str):
                clock = start + np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
                start = clock[-1] + 60
            text += "<trkseg>"
            for n, (lon, lat) in enumerate(degrees(points, self.origin)):
                time = "" if clock is None else f"<time>{stamp(clock[n])}</time>"
                text += f'<trkpt lat="{lat:.{decimals}f}" lon="{lon:.{decimals}f}">{time}</trkpt>'
            text += "</trkseg>"
        head = '<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">'
        return self.file(name, f"{head}<trk>{text}</trk></gpx>")

    def polygons(self, outlines, name="areas.geojson"):
        features = [
            {
                "type": "Feature",
                "properties": {"title": title},
                "geometry": {"type": "Polygon", "coordinates": [degrees(o, self.origin).tolist()]},
            }
            for title, o in outlines.items()
        ]
        return self.file(name, json.dumps({"type": "FeatureCollection", "features": features}))

    def table(self, poa, name="poa.csv"):
        return self.file(name, "segment,poa\n" + "".join(f"{k},{v}\n" for k, v in poa.items()))

    def normal(self, sigma=400):
        return {"name": "fix", **self.place, "sigma_m": sigma}

    def write(self, **plan):
        plan = {"cell_m": 100, "scenario": [self.normal()]} | plan
        self.file("plan.toml", "".join(f"{key} = {toml(v)}\n" for key, v in plan.items()))
        return self.path

    def run(self, **plan):
        return search.run(self.write(**plan))

    def four_cells(self, *misses, **plan):
        """Search four square kilometres, where an hour gives a coverage of 1.

        Each miss is a cell and the keys of its sortie.
        """
        corners = [(-1000, 0), (0, 0), (-1000, -1000), (0, -1000)]
        cells = {n: box(x, y, x + 1000, y + 1000) for n, (x, y) in zip(FOUR, corners, strict=True)}
        areas = self.polygons(cells)
        sorties = [
            {"name": f"pass {n}", "area": areas, "features": [cell], **keys}
            for n, (cell, keys) in enumerate(misses)
        ]
        plan["next"] = {"sweep_width_m": 500, "speed_kmh": 2} | plan.get("next", {})
        scenario = {"name": "table", "table": self.table(FOUR)}
        return self.run(**{"segments": areas, "scenario": [scenario], "sortie": sorties} | plan)


def by_cell(result, column="poa"):
    return result.ranking.set_index("name")[column][list(FOUR)].to_numpy()


def account(incident, *sorties, **plan):
    """Return the last sortie's metres, by what became of them, having checked that they add up."""
    *_, track = incident.run(sortie=list(sorties), **plan).tracks.values()
    metres = {"searched": track.searched_m, **track.dropped_m}
    assert abs(sum(metres.values()) - track.recorded_m) < 1e-4
    return {reason: round(own) for reason, own in metres.items() if round(own)}


def path(*corners, step=20):
    """Return points along straight lines from corner to corner."""
    return np.vstack([corners[:1], *(line(a, b, step)[1:] for a, b in pairwise(corners))])


def lanes(count, apart, length, step=20):
    """Return a track up and down some lanes, which are centred on the origin."""
    corners = [
        (side * (-1) ** n * length / 2, apart * (n - (count - 1) / 2))
        for n in range(count)
        for side in (-1, 1)
    ]
    return path(*corners, step=step)


def clock(points, kmh):
    """Return the time of each point, given one speed or one for each leg."""
    return np.append(0, (np.hypot(*np.diff(points, axis=0).T) * 3.6 / kmh).cumsum())


def walk(track, width=20, **keys):
    return {"name": "team", "track": track, "sweep_width_m": width} | keys
