"""Each kind of scenario puts its probability where it should."""

import numpy as np
import pyproj
import pytest
import rasterio
from numpy.testing import assert_allclose
from rasterio.transform import Affine
from scipy import stats

from tableball.search import PlanError
from tableball.search.grid import Projection
from tests.search.incidents import EARTH, HOME, Incident, box


def radii(result):
    return np.hypot(result.grid.x, result.grid.y[:, None])


def test_rings(incident):
    rings = {"name": "hiker", **incident.place, "rings_m": [1100, 3100, 5800, 18300]}
    result = incident.run(cell_m=50, scenario=[rings])
    r, per_km2 = radii(result), result.prior / 0.05**2

    at = [per_km2.flat[abs(r - distance).argmin()] for distance in (500, 2000, 4000, 12000)]
    assert_allclose(at, [0.065767, 0.009474, 0.003312, 0.000211], atol=1e-6)
    within = [result.prior[r < distance].sum() for distance in rings["rings_m"]]
    assert_allclose(within, [0.25, 0.5, 0.75, 0.95], atol=2e-3)
    assert result.prior[r > 18300].sum() + result.prior_off_map == pytest.approx(0.05, abs=5e-4)
    assert result.prior.min() > 0


def test_what_a_small_map_leaves_out_is_kept(incident):
    result = incident.run(map={**incident.place, "width_m": 800, "height_m": 1600})
    on_map = (2 * stats.norm.cdf(1) - 1) * (2 * stats.norm.cdf(2) - 1)
    assert result.prior_off_map == pytest.approx(1 - on_map, abs=1e-12)


def test_a_line_with_an_error(incident):
    trail = incident.gpx([(-1000, 0), (-900, 0), (1000, 0)], times=None)
    result = incident.run(cell_m=20, scenario=[{"name": "trail", "line": trail, "sigma_m": 100}])
    x, y = result.grid.x, result.grid.y
    assert result.prior.sum(axis=1) @ y**2 == pytest.approx(100**2 + 20**2 / 12, rel=1e-3)
    assert result.prior.sum(axis=0) @ x**2 == pytest.approx(100**2 + 2000**2 / 12, rel=1e-3)


def test_polygons_that_cross_and_overlap_are_counted_once(incident):
    bow_tie = [(0, 0), (400, 400), (400, 0), (0, 400), (0, 0)]
    shapes = incident.polygons({"bow tie": bow_tie, "west": box(0, 0, 200, 400)})
    scenario = {"name": "drawn", "polygons": shapes}
    result = incident.run(cell_m=10, scenario=[scenario], segments=shapes)
    ranking = result.ranking.set_index("name")

    assert result.prior.max() == pytest.approx(100 / 120_000, rel=0.01)
    assert dict(ranking.area_km2) == pytest.approx({"bow tie": 0.08, "west": 0.04}, rel=1e-3)
    assert dict(ranking.poa) == pytest.approx({"bow tie": 2 / 3, "west": 1 / 3}, rel=0.01)
    assert "50% of segment 'west'" in result.notes[0]


@pytest.mark.parametrize(("lat", "km2"), [(0, 1.230907), (60, 0.621587)])
def test_the_map_keeps_areas(lat, km2):
    corners = np.array(box(10, lat - 0.005, 10.01, lat + 0.005))
    x, y = Projection(np.array([10.5, lat + 0.5])).to_metres(corners).T
    assert (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2e6 == pytest.approx(km2, abs=2e-4)


def test_the_antimeridian_is_no_edge():
    west, east = Projection(np.array([180, 0])).to_metres(np.array([[179.99, 0], [-179.99, 0]]))
    assert np.hypot(*(east - west)) == pytest.approx(2226.39, abs=0.01)


@pytest.mark.parametrize(("swept", "pos"), [(1, 0.264241), (4, 0.593994)])
def test_best_spread_over_a_normal(incident, swept, pos):
    effort = {"hours": swept * np.pi, "sweep_width_m": 80, "speed_kmh": 2}  # σ² an hour
    result = incident.run(cell_m=10, next=effort)
    s, r = np.sqrt(swept), radii(result) / 400

    assert result.next_pos == pytest.approx(pos, abs=5e-5)
    assert_allclose(result.hours * 400**2 / 10**2, np.maximum(s - r**2 / 2, 0), atol=1e-3)


def geotiff(incident, values, crs="EPSG:4326", pixel=0.01, nodata=None, **keys):
    """Write a raster whose middle is the incident's origin, and return its scenario."""
    values = np.array(values, dtype="float32")
    rows, columns = values.shape
    x, y = pyproj.Transformer.from_crs(4326, crs or 4326, always_xy=True).transform(
        *incident.origin
    )
    transform = Affine(pixel, 0, x - pixel * columns / 2, 0, -pixel, y + pixel * rows / 2)
    profile = {"height": rows, "width": columns, "count": 1, "dtype": "float32", "nodata": nodata}
    with rasterio.open(
        incident.folder / "p.tif", "w", crs=crs, transform=transform, **profile
    ) as f:
        f.write(values, 1)
    return {"name": "raster", "raster": "p.tif", **keys}


def quadrants(result):
    north, west = result.grid.y > 0, result.grid.x < 0
    return [
        result.prior[rows][:, columns].sum()
        for rows in (north, ~north)
        for columns in (west, ~west)
    ]


@pytest.mark.parametrize("cell_m", [25, 3000])
@pytest.mark.parametrize(
    ("origin", "crs", "pixel"),
    [
        (HOME, "EPSG:4326", 0.01),
        ((15, 70), "EPSG:3857", 2000),
        ((15, 45), "EPSG:32633", 500),
        ((180, -17), "EPSG:4326", 0.01),
        ((180, -17), "EPSG:3832", 500),
    ],
)
def test_a_raster_keeps_its_mass(tmp_path, origin, crs, pixel, cell_m):
    incident = Incident(tmp_path, origin)
    scenario = geotiff(incident, [[4, 3], [2, 1]], crs, pixel)
    result = incident.run(cell_m=cell_m, scenario=[scenario])
    assert_allclose(quadrants(result), [0.4, 0.3, 0.2, 0.1], atol=1e-3)
    assert result.prior_off_map < 1e-6


def test_one_small_pixel_is_not_lost_in_large_cells(incident):
    values = np.zeros((600, 600))
    values[17, 401], values[500, 33] = 3, 1
    result = incident.run(cell_m=500, scenario=[geotiff(incident, values, pixel=1e-4)])
    assert_allclose(quadrants(result), [0, 0.75, 0.25, 0], atol=1e-6)


def test_a_raster_that_overhangs_the_map(incident):
    scenario = geotiff(incident, np.ones((8, 8)), "EPSG:32633", 500)
    result = incident.run(
        scenario=[scenario], map={**incident.place, "width_m": 2000, "height_m": 1000}
    )
    assert result.prior_off_map == pytest.approx(7 / 8, abs=1e-3)


def test_a_raster_of_the_whole_world_is_refused(tmp_path):
    incident = Incident(tmp_path, (0, 0))
    extent = {"lat": 3, "lon": 3, "width_m": 2000, "height_m": 2000}
    with pytest.raises(PlanError, match="crop it"):
        incident.run(scenario=[geotiff(incident, np.ones((18, 36)), pixel=10)], map=extent)


def test_density_allows_for_the_true_area_of_pixels(tmp_path):
    incident = Incident(tmp_path, (15, 70))
    scenario = geotiff(incident, np.ones((40, 2)), pixel=0.1) | {"values": "density"}
    result = incident.run(cell_m=1000, scenario=[scenario])
    north, south = (
        EARTH.polygon_area_perimeter([15, 15.1, 15.1, 15], [lat, lat, lat + 2, lat + 2])[0]
        for lat in (70, 68)
    )
    assert sum(quadrants(result)[:2]) == pytest.approx(north / (north + south), abs=1e-3)


@pytest.mark.parametrize(("hole", "declared"), [(np.nan, None), (-9999, -9999)])
def test_nodata_needs_a_decision(incident, hole, declared):
    scenario = geotiff(incident, [[3, 2], [1, hole]], nodata=declared)
    with pytest.raises(PlanError, match=r"p.tif: 1 pixels have no data"):
        incident.run(scenario=[scenario])
    for choice, shares in [
        ("zero", np.array([3, 2, 1, 0]) / 6),
        ("mean", np.array([3, 2, 1, 2]) / 8),
    ]:
        result = incident.run(scenario=[scenario | {"nodata": choice}])
        assert_allclose(quadrants(result), shares, atol=1e-3)


@pytest.mark.parametrize(
    ("values", "crs", "cause"),
    [
        ([[1, -3.4e38]], "EPSG:4326", "holds -3.4e"),
        ([[0, 0]], "EPSG:4326", "no value above zero"),
        ([[1, 1]], None, "no coordinate system"),
    ],
)
def test_bad_rasters(incident, values, crs, cause):
    with pytest.raises(PlanError, match=f"p.tif: .*{cause}"):
        incident.run(scenario=[geotiff(incident, values, crs)])


@pytest.mark.parametrize("size", [0, 5000])
def test_a_raster_that_is_cut_short(incident, size):
    scenario, path = geotiff(incident, np.ones((99, 99))), incident.folder / "p.tif"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(PlanError, match=r"p.tif: this is not a GeoTIFF, or it is cut short"):
        incident.run(scenario=[scenario])


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_raster_with_no_geotransform(incident):
    profile = {"height": 2, "width": 2, "count": 1, "dtype": "uint8", "crs": "EPSG:32633"}
    with rasterio.open(incident.folder / "p.tif", "w", **profile) as file:
        file.write(np.ones((2, 2), "uint8"), 1)
    with pytest.raises(PlanError, match=r"p.tif: it has no geotransform"):
        incident.run(scenario=[{"name": "raster", "raster": "p.tif"}])


def test_a_plain_circle(incident):
    result = incident.run(cell_m=20, scenario=[{"name": "a", **incident.place, "radius_m": 1000}])
    assert result.prior[radii(result) < 980] == pytest.approx(20**2 / (np.pi * 1000**2), rel=1e-3)
    assert not result.prior[radii(result) > 1020].any()
    assert result.prior.sum() == pytest.approx(1, abs=1e-3)
