"""The invented deep-sea search, against brute force that shares no code with the planner."""

import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import rc_context
from scipy import optimize, stats

from tests.search.incidents import EARTH

FOLDER = Path(__file__).parents[2] / "analyses" / "deep_sea_search"
STEP = 0.1  # nautical miles, as is every length here
AXIS = np.arange(-30, 30, STEP) + STEP / 2
X, Y = np.meshgrid(AXIS, AXIS)


def miles(lon, lat):
    """Return how far places are east and north of the last report."""
    start = np.full(len(lon), -27 - 40 / 60), np.full(len(lon), -36.25)
    bearing, _, metres = EARTH.inv(*start, lon, lat)
    return np.array([np.sin(np.radians(bearing)), np.cos(np.radians(bearing))]) * metres / 1852


def lanes(name):
    """Yield each lane's western end, eastern end and northing."""
    for segment in ElementTree.parse(FOLDER / name).iterfind(".//{*}trkseg"):
        x, y = miles(*np.array([[float(p.get(k)) for p in segment] for k in ("lon", "lat")]))
        yield x.min(), x.max(), y.mean()


def prior():
    lat, lon = np.loadtxt(FOLDER / "drift.csv", delimiter=",", skiprows=1).T
    across, up = (stats.norm.pdf(AXIS, own[:, None], 1.5) * STEP for own in miles(lon, lat))
    disc = np.hypot(X, Y) < 20
    return 0.3 * disc / disc.sum() + 0.7 * up.T @ across / len(lat)


def unheard():
    """Return the chance of missing a working beacon: each lane has a Gaussian band of exposure."""

    def band(peak, aside):
        return peak * np.exp(-((aside / 1.5) ** 2) / 2)

    peak = optimize.brentq(lambda p: (1 - np.exp(-band(p, AXIS))).sum() * STEP - 3, 0, 10)
    exposure = sum(
        band(peak, Y - north) * (stats.norm.cdf(AXIS, west, 1.5) - stats.norm.cdf(AXIS, east, 1.5))
        for west, east, north in lanes("pinger.gpx")
    )
    return np.exp(-exposure)


def best_next(posterior):
    """Return the POS of 48 hours at 3 knots and 0.9 miles, searching down to a common level."""
    swept = 48 * 3 * 0.9 / STEP**2
    logs = np.log(posterior[posterior > 1e-12])
    level = optimize.brentq(lambda low: (logs - low).clip(0).sum() - swept, -30, 0)
    return (posterior - np.exp(level)).clip(0).sum()


def test_the_deep_sea_search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rc_context():
        results = runpy.run_module("analyses.deep_sea_search", run_name="__main__")

    before, silent = prior(), unheard()
    passes = sum(
        (west < X) & (east > X) & (abs(Y - y) < 0.5) for west, east, y in lanes("sonar.gpx")
    )
    for name, works in (("trusting", 1), ("doubting", 0.7)):
        result, missed = results[name], before * (works * silent + 1 - works)
        left = missed * 0.1**passes
        added = [1 - missed.sum(), missed.sum() - left.sum()]
        assert list(result.sortie_pos.values()) == pytest.approx(added, rel=0.003)
        assert result.cumulative_pos == pytest.approx(1 - left.sum(), rel=0.003)
        assert result.next_pos == pytest.approx(best_next(left / left.sum()), rel=0.005)
        alive = (works * before * silent * 0.1**passes).sum() / left.sum()
        assert result.sensors["beacon"].summary()["works"] == pytest.approx(alive, rel=0.003)
        # Only doubt about the beacon sends the sonar to where it was not heard, in the north.
        assert (result.assignments[0].shape.centroid.y > 0) == (name == "doubting")
        assert not result.notes
    assert "invented" in results["doubting"].plan.title
