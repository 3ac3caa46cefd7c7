"""Invent the drift cloud and the tracks in this folder. Nothing here comes from a real search."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyproj

FOLDER = Path(__file__).parent
LAST_REPORT = (-(27 + 40 / 60), -(36 + 15 / 60))  # longitude and latitude
NM = 1852
TOW_KT, FIX_HOURS, TURN_HOURS = 3, 1, 2


def degrees(miles):
    """Return the longitudes and latitudes of places in nautical miles east and north."""
    east, north = np.transpose(miles)
    lon, lat = (np.full(len(east), own) for own in LAST_REPORT)
    bearing, metres = np.degrees(np.arctan2(east, north)), NM * np.hypot(east, north)
    return zip(*pyproj.Geod(ellps="WGS84").fwd(lon, lat, bearing, metres)[:2], strict=True)


def write_lanes(name, west, east, northings, day):
    """Write lanes towed to and fro. The gear is not recording on the turns."""
    time, text = datetime(2031, 3, day, tzinfo=UTC), ""
    eastings = np.linspace(west, east, round((east - west) / (TOW_KT * FIX_HOURS)) + 1)
    for n, north in enumerate(northings):
        text += "<trkseg>\n"
        for lon, lat in degrees([(x, north) for x in eastings[:: (-1) ** n]]):
            text += f'<trkpt lat="{lat:.6f}" lon="{lon:.6f}"><time>{time:%FT%TZ}</time></trkpt>\n'
            time += timedelta(hours=FIX_HOURS)
        text += "</trkseg>\n"
        time += timedelta(hours=TURN_HOURS)
    (FOLDER / f"{name}.gpx").write_text(
        '<gpx version="1.1" creator="make_inputs.py" xmlns="http://www.topografix.com/GPX/1/1">\n'
        f"<trk><name>{name} (invented)</name>\n{text}</trk>\n</gpx>\n"
    )


# Debris drifted backwards ends in two clumps, since an eddy may or may not have caught it.
rng = np.random.default_rng(1763)
near = rng.multivariate_normal([-4, 4], [[9, 3], [3, 4]], 260)
far = rng.multivariate_normal([9, -8], [[10, -4], [-4, 6]], 140)
rows = "".join(f"{lat:.4f},{lon:.4f}\n" for lon, lat in degrees(np.vstack([near, far])))
(FOLDER / "drift.csv").write_text("lat,lon\n" + rows)

write_lanes("pinger", -15, 6, np.arange(-1.5, 10, 1.5), day=3)
write_lanes("sonar", 3, 15, np.arange(-10.5, -5), day=20)
