"""The command, and the files that it writes."""

import csv
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely
from matplotlib import rc_context
from matplotlib.figure import Figure

from tableball.cli import main
from tableball.search import PlanError, run, write
from tableball.search.grid import Grid
from tableball.search.highlights import MAX_EDGES, contours
from tableball.search.picture import draw
from tableball.search.positions import position
from tests.search.incidents import EARTH, Incident, box, degrees, from_chart, line, walk


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("origin", [(14.36, 45.77), (179.999, -17), (40, 90)])
def test_the_files_put_the_probability_in_the_right_place(tmp_path, origin):
    incident, out = Incident(tmp_path, origin), tmp_path / "out"
    assert main(["search", str(incident.write(cell_m=20)), "--out", str(out)]) == 0

    with rasterio.open(out / "posterior.tif") as file:
        cells = file.read(1)
        x, y = file.xy(*np.unravel_index(cells.argmax(), cells.shape))
        (lon,), (lat,) = rasterio.warp.transform(file.crs, "EPSG:4326", [x], [y])
    assert EARTH.inv(lon, lat, *origin)[2] < 20
    summary = read_json(out / "summary.json")
    assert cells.sum() + summary["off_map"]["posterior"] == pytest.approx(1, abs=1e-6)
    best = summary["likeliest_places"][0]
    assert EARTH.inv(best["lon"], best["lat"], *origin)[2] < 20

    features = read_json(out / "contours.geojson")["features"]
    assert len(features) == 4
    for feature in features:
        shape, held = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        disc = -2 * np.pi * 400**2 * np.log1p(-held["probability"])
        assert shape.is_valid
        assert held["probability"] == pytest.approx(held["level"], abs=0.01)
        assert EARTH.geometry_area_perimeter(shape)[0] == pytest.approx(disc, rel=0.01)
        assert shape.area < 0.001 or origin[1] == 90  # in square degrees: not round the world


def test_the_contours_of_a_speckled_map_stay_small():
    posterior = np.random.default_rng(0).dirichlet(np.ones(500**2)).reshape(500, 500)
    for level, probability, shape in contours(Grid(0, 0, 1, 500, 500), posterior):
        assert shape.length <= MAX_EDGES + 2000  # the map's own edge
        assert probability == pytest.approx(level, abs=0.03)


def test_the_summary_and_the_printout(incident, capsys):
    far = {"name": "far", "weight": 3, "lat": 45.9, "lon": 14.36, "sigma_m": 100}
    track = incident.gpx(line((-2000, 0), (2000, 0)))
    path = incident.write(
        scenario=[incident.normal(), far], sortie=[walk(track), walk(track, name="copy")]
    )
    assert main(["search", str(path), "--out", str(incident.folder)]) == 0

    summary, found = read_json(incident.folder / "summary.json"), 0.25 * 0.01994
    assert summary["cumulative_pos"] == pytest.approx(found, rel=1e-3)
    assert summary["scenario_weights"]["far"] == pytest.approx(0.75 / (1 - found), rel=1e-5)
    assert summary["sorties"]["copy"]["dropped_m"]["duplicates"] == pytest.approx(4000)
    assert [own["pos"] for own in summary["sorties"].values()] == pytest.approx(
        [found, 0], abs=1e-5
    )
    printed = capsys.readouterr()
    assert "Sortie 'team': POS 0.5%; 4,000 m of 4,000 m count" in printed.out
    assert "dropped: duplicates 4,000 m" in printed.out
    assert "'copy' lost 100% of its track to duplicates" in printed.err


@pytest.mark.parametrize(
    ("lon", "lat", "text"),
    [
        (-8.25, -46.5, "46°30.000'S 008°15.000'W"),
        (9.9999999, 0.0999999, "00°06.000'N 010°00.000'E"),
        (-1e-9, -1e-9, "00°00.000'N 000°00.000'E"),
        (180.5, 90, "90°00.000'N 179°30.000'W"),
    ],
)
def test_positions_are_written_as_on_a_chart(lon, lat, text):
    assert position(lon, lat) == text


def test_the_output_names_the_hemispheres_and_speaks_the_plans_units(tmp_path, capsys):
    incident = Incident(tmp_path, (-70.5, -33.25))
    fix = {"name": "fix", **incident.place, "sigma_nm": 0.25}
    boat = {"name": "boat", "track": incident.gpx(line((0, 0), (1852, 0))), "sweep_width_nm": 0.1}
    effort = {"speed_kt": 4, "sweep_width_nm": 0.05, "hours": 1}
    path = incident.write(scenario=[fix], sortie=[boat], next=effort)
    assert main(["search", str(path), "--out", str(tmp_path)]) == 0

    printed = capsys.readouterr().out
    assert "1 nm of 1 nm count" in printed
    assert "at 4 kt with a sweep of 0.05 nm" in printed
    assert not re.search(r"\d (m|km)\b|-\d\d\.", printed)
    summary = read_json(tmp_path / "summary.json")
    assert summary["last_known"]["fix"]["position"] == "33°15.000'S 070°30.000'W"
    with (tmp_path / "ranking.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:4] == ["rank", "name", "lat", "lon"]
    for place in [*rows, *summary["likeliest_places"], summary["grid"]["origin"]]:
        signed = [float(place["lat"]), float(place["lon"])]
        assert list(map(from_chart, place["position"].split())) == pytest.approx(signed, abs=1e-5)

    with pytest.raises(PlanError, match=r"33.25°N 70.5°W is .* from 33.25°S 70.5°W"):
        incident.run(scenario=[fix, fix | {"name": "slip", "lat": 33.25}])


@pytest.mark.parametrize("with_segments", [False, True])
def test_the_terminal_numbers_the_places_that_the_map_marks(incident, capsys, with_segments):
    plan = {"segments": incident.polygons({"A": box(0, 0, 900, 900)})} if with_segments else {}
    path = incident.write(**plan)
    assert main(["search", str(path), "--out", str(incident.folder)]) == 0
    listed = re.findall(r"^ +(\d) +(\S+N) (\S+E)", capsys.readouterr().out, re.M)

    result = run(path)
    marks = [text for text in draw(result, []).axes[0].texts if text.get_text().isdigit()]
    assert len(marks) == 5
    for (number, lat, lon), mark in zip(listed, marks, strict=True):
        assert number == mark.get_text()
        marked = degrees([mark.get_position()])[0]
        assert marked == pytest.approx([from_chart(lon), from_chart(lat)], abs=1e-5)


def test_names_stay_text(incident, capsys):
    names = ["=1+1", "3-4", "@a", r"$\oops$ [/b]", 'Č/../"x",\ny', "\x1b[2J"]
    areas = incident.polygons({n: box(99 * i, 0, 99 * i + 99, 99) for i, n in enumerate(names)})
    path = incident.write(
        title=names[3],
        segments=areas,
        scenario=[incident.normal() | {"name": name} for name in names],
        sensor=[{"name": names[4], "works": 0.5, "sweep_width_cv": 0.3}],
    )
    out = incident.folder / "out"
    assert main(["search", str(path), "--out", str(out)]) == 0

    with (out / "ranking.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=1+1", "'3-4", "'@a", *names[3:]]
    summary = read_json(out / "summary.json")
    assert list(summary["scenario_weights"]) == names
    draws = az.from_netcdf(out / summary["sensors"][names[4]]["file"]).posterior
    assert draws.attrs["sensor"] == names[4]
    assert draws["sweep_width_factor"].std().item() == pytest.approx(0.3, rel=0.1)
    assert "\x1b" not in capsys.readouterr().out


def test_names_that_a_spreadsheet_would_rewrite_are_marked(incident):
    rewritten, kept = ["May 5", "TRUE", "(1)", ".5", "1E3", "007"], ["7A", "12", "E3", "Marsh 2"]
    boxes = {n: box(99 * i, 0, 99 * i + 99, 99) for i, n in enumerate(rewritten + kept)}
    path = incident.write(segments=incident.polygons(boxes), scenario=[incident.normal()])
    assert main(["search", str(path), "--out", str(incident.folder)]) == 0

    with (incident.folder / "ranking.csv").open(encoding="utf-8-sig", newline="") as file:
        written = {row["name"] for row in csv.DictReader(file)}
    assert written == {*("'" + name for name in rewritten), *kept}


@pytest.fixture
def earlier(incident):
    write(incident.run(sensor=[{"name": "dog"}]), incident.folder / "out")
    return incident.folder / "out"


def test_bad_input_leaves_the_earlier_output(incident, earlier, capsys):
    before = contents(earlier)
    assert (
        main(["search", str(incident.write(sortie=[walk("no.gpx")])), "--out", str(earlier)]) == 2
    )
    assert "no.gpx: no such file" in capsys.readouterr().err
    assert contents(earlier) == before


@pytest.mark.parametrize(("owner", "method"), [(Figure, "savefig"), (Path, "replace")])
def test_a_failed_write_leaves_the_earlier_output(incident, earlier, monkeypatch, owner, method):
    before, original = contents(earlier), getattr(owner, method)

    def failing(self, target, **options):
        if method == "savefig" or self.parts[-2:] == ("new", "ranking.csv"):
            raise OSError(28, "No space left on device")
        return original(self, target, **options)

    monkeypatch.setattr(owner, method, failing)
    with pytest.raises(PlanError, match=r"cannot write to .*No space left"):
        write(incident.run(cell_m=50), earlier)
    assert contents(earlier) == before


def test_a_new_run_clears_only_its_own_stale_files(incident, earlier):
    (earlier / "log.txt").write_text("mine")
    written = write(incident.four_cells(), earlier)
    assert set(contents(earlier)) == {path.name for path in written} | {"log.txt"}
    assert not {"sensor-1.nc", "hours.tif"} & set(contents(earlier))


def test_the_posterior_can_be_the_next_prior_but_is_not_overwritten(incident, earlier):
    result = incident.run(scenario=[{"name": "yesterday", "raster": "out/posterior.tif"}])
    assert result.prior == pytest.approx(incident.run().prior, abs=1e-5)
    with pytest.raises(PlanError, match=r"posterior.tif is one of the plan's own files"):
        write(result, earlier)


def test_the_invented_incident(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rc_context():
        names = runpy.run_module("analyses.overdue_aircraft", run_name="__main__")
    trusting, doubting = (names[run].ranking.set_index("name") for run in ("trusting", "doubting"))
    assert doubting.index[0] == "Crag wood"
    assert trusting.hours["Crag wood"] == 0


def test_without_the_extra(incident):
    script = (
        "import sys; sys.modules['rasterio'] = None; from tableball.cli import main; "
        "sys.exit(main(sys.argv[1:]))"
    )
    arguments = ["search", incident.write(), "--out", incident.folder]
    ended = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert ended.returncode == 2
    assert "pip install '.[search]'" in ended.stderr


def test_the_likeliest_squares_are_the_best_that_do_not_overlap(tmp_path):
    incident, out = Incident(tmp_path), tmp_path / "out"
    assert main(["search", str(incident.write(cell_m=20)), "--out", str(out)]) == 0
    with rasterio.open(out / "posterior.tif") as file:
        cells = file.read(1)
    places = read_json(out / "summary.json")["likeliest_places"]
    side = round(places[0]["side_m"] / 20)
    for place in places:
        sums = np.lib.stride_tricks.sliding_window_view(cells, (side, side)).sum(axis=(2, 3))
        row, column = np.unravel_index(sums.argmax(), sums.shape)
        assert place["probability"] == pytest.approx(sums.max(), rel=1e-3)
        cells[row : row + side, column : column + side] = -1
