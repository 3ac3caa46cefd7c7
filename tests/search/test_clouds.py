"""Clouds of particles: reading them, and smoothing them no more than they need."""

from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from tableball.search import PlanError
from tableball.search.cloud import bandwidths
from tableball.search.reading.particles import read_particles
from tests.search.incidents import NOON, degrees, stamp

NAN = np.nan
# One drifts on, one strands, and one is released late.
LON = np.array([[1.0, 2, 3], [4, 5, NAN], [NAN, NAN, 6]])


def cloud(incident, points, weights=None, **keys):
    weights = np.ones(len(points)) if weights is None else weights
    rows = (f"{x},{y},{w}\n" for (x, y), w in zip(degrees(points), weights, strict=True))
    name = incident.file("cloud.csv", "lon,lat,weight\n" + "".join(rows))
    return {"name": "drift", "points": name, **keys}


def around(incident, side):
    return {**incident.place, "width_m": side, "height_m": side}


def test_a_given_sigma_makes_a_mixture_of_normals(incident):
    points, weights = np.array([(-310, 45), (520, -130)]), [3, 1]
    scenario = cloud(incident, points, weights, sigma_m=200)
    result = incident.run(scenario=[scenario], map=around(incident, 4000))
    edges = np.arange(-2000, 2001, 100)
    x, y = (np.diff(stats.norm.cdf(edges, own[:, None], 200)) for own in points.T)
    expected = (y[:, ::-1].T * weights) @ x / 4
    assert_allclose(result.prior, expected, atol=0.005 * expected.max())
    assert not result.notes


def test_the_default_keeps_clumps_and_streaks_narrow(incident):
    rng = np.random.default_rng(0)
    streak = rng.normal((0, 3000), (1500, 100), (3000, 2))
    clump = rng.normal((0, -3000), 300, (2000, 2))
    result = incident.run(
        cell_m=50, scenario=[cloud(incident, [*streak, *clump])], map=around(incident, 16_000)
    )
    y, mass = result.grid.y, result.prior.sum(axis=1)
    for rows, middle, sd, share in [(y > 0, 3000, 100, 0.6), (y < 0, -3000, 300, 0.4)]:
        assert mass[rows].sum() == pytest.approx(share, abs=1e-4)
        spread = np.sqrt(np.average((y[rows] - middle) ** 2, weights=mass[rows]))
        assert spread == pytest.approx(sd, rel=0.1)
    assert "Scott's rule" in result.notes[0]


def test_particles_along_a_shore_still_get_a_width():
    points = np.column_stack([np.arange(100) * 50.0, np.zeros(100)])
    assert np.median(bandwidths(points, np.ones(100))) == pytest.approx(50)


def test_a_few_particles_need_a_sigma(incident):
    with pytest.raises(PlanError, match=r"cloud.csv: .*give the scenario a sigma_m"):
        incident.run(scenario=[cloud(incident, [(0, 0), (50, 0)])])


def test_a_negative_weight(incident):
    with pytest.raises(PlanError, match="line 3: the weight '-1'"):
        incident.run(scenario=[cloud(incident, [(0, 0), (50, 0)], [1, -1])])


def test_a_weight_with_thousands_is_not_read_as_a_decimal(incident):
    with pytest.raises(PlanError, match=r"line 3: .*thousands"):
        incident.run(scenario=[cloud(incident, [(0, 0), (50, 0)], [980, '"1,309"'])])


def test_weights_in_netcdf(tmp_path):
    columns = {"lon": [1.0, NAN, 2], "lat": [50.0, NAN, 51], "weight": [1, 5, 3]}
    xr.Dataset({name: ("trajectory", own) for name, own in columns.items()}).to_netcdf(
        tmp_path / "a.nc"
    )
    assert read_particles(tmp_path / "a.nc", None, []).weights.tolist() == [0.25, 0.75]


def netcdf(path, fill=NAN, engine="h5netcdf"):
    lon, lat = (np.nan_to_num(own, nan=fill).astype("f4") for own in (LON, LON + 50))
    time = ("time", NOON + 3600.0 * np.arange(3), {"units": "seconds since 1970-01-01 00:00:00"})
    dims = ("trajectory", "time")
    xr.Dataset({"lon": (dims, lon), "lat": (dims, lat)}, {"time": time}).to_netcdf(
        path / "a.nc", engine=engine
    )
    return path / "a.nc"


def table(path):
    rows = [f"{n},{stamp(3600 * t)},{x},{x + 50}\n" for (n, t), x in np.ndenumerate(LON)]
    (path / "a.csv").write_text("trajectory,time,lon,lat\n" + "".join(rows))
    return path / "a.csv"


@pytest.mark.parametrize("write", [netcdf, lambda p: netcdf(p, 9.96921e36, "scipy"), table])
def test_a_stranded_particle_counts_where_it_stopped(tmp_path, write):
    path, notes = write(tmp_path), []
    assert read_particles(path, None, notes).places.tolist() == [[3, 53], [5, 55], [6, 56]]
    assert "1 particles stranded" in " ".join(notes)
    earlier = read_particles(path, datetime.fromtimestamp(NOON + 4000, UTC), notes)
    assert earlier.places.tolist() == [[2, 52], [5, 55]]
    with pytest.raises(PlanError, match="give a time within the run"):
        read_particles(path, datetime(2020, 1, 1, tzinfo=UTC), notes)


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.95])
def test_netcdf_that_is_cut_short(tmp_path, engine, kept):
    path = netcdf(tmp_path, engine=engine)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(PlanError, match="cut short"):
        read_particles(path, None, [])


def test_a_column_that_is_not_understood_is_named(incident):
    rows = "".join(f"{n},45.77,14.36{n},{n + 1},0\n" for n in range(3))
    cloud = incident.file("cloud.csv", "id,lat,lon,likelihood,depth\n" + rows)
    [note] = incident.run(scenario=[{"name": "drift", "points": cloud, "sigma_m": 200}]).notes
    assert note.startswith("cloud.csv: nothing is read from 'likelihood';")
