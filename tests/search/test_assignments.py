"""The next assignments, and the files in which they go to the field and come back."""

import html
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely

from tableball.search import exports, write
from tableball.search.assignments import MAX_CORNERS, MAX_PATCHES, by_patch
from tableball.search.grid import Grid
from tests.search.incidents import EARTH, HOME, Incident, box, degrees

GPX, KML = "{http://www.topografix.com/GPX/1/1}", "{http://www.opengis.net/kml/2.2}"


def export(incident, result):
    """Write the three files beside the plan, without the cost of a map, and return their names."""
    (incident.folder / "a.gpx").write_bytes(exports.next_gpx(result))
    (incident.folder / "a.kml").write_bytes(exports.next_kml(result))
    return ["a.gpx", "a.kml", incident.file("a.geojson", json.dumps(exports.next_geojson(result)))]


def read_back(incident, files, names, **plan):
    """Return the ground that a sortie gets, for each name in each file."""
    sorties = [
        {"name": f"{file} {n}", "area": file, "features": [name], "pod": 0.1}
        for file in files
        for n, name in enumerate(names)
    ]
    result = incident.run(**plan | {"sortie": sorties})
    assert not [note for note in result.notes if note.startswith("a.")]
    return [[result.areas[f"{file} {n}"] for n in range(len(names))] for file in files]


def test_segments_get_koopmans_hours_and_their_pos(incident):
    result = incident.four_cells(next={"hours": 3})
    # An hour gives a coverage of 1, so all are searched down to one level, and D is below it.
    prior = np.array([0.4, 0.3, 0.2])
    level = np.exp((np.log(prior).sum() - 3) / 3)
    write(result, incident.folder / "out")

    summary = json.loads((incident.folder / "out/summary.json").read_text("utf-8"))
    features = json.loads((incident.folder / "out/next.geojson").read_text("utf-8"))["features"]
    for listed in (summary["assignments"], [feature["properties"] for feature in features]):
        assert [own["name"] for own in listed] == ["A", "B", "C"]
        assert [own["hours"] for own in listed] == pytest.approx(np.log(prior / level), rel=1e-3)
        assert [own["pos"] for own in listed] == pytest.approx(prior - level, rel=1e-3)
    for name, tag in (("next.gpx", GPX + "desc"), ("next.kml", KML + "description")):
        said = ElementTree.parse(incident.folder / "out" / name).findtext(f".//{tag}")
        assert said.endswith("1.3 h over 1 km², POS 29.4%")


def test_two_normals_give_two_discs(incident):
    lon, lat = degrees([(6000, 0)])[0]
    other = {"name": "other", "lon": lon, "lat": lat, "sigma_m": 400}
    swept = np.pi * 400**2  # for each, which is then searched out to √2 sds
    effort = {"hours": 2 * swept / 40_000, "sweep_width_m": 20, "speed_kmh": 2}
    result = incident.run(cell_m=25, scenario=[incident.normal(), other], next=effort)

    assert [own.name for own in result.assignments] == ["Area A", "Area B"]
    for own in result.assignments:
        assert own.hours == pytest.approx(effort["hours"] / 2, rel=1e-3)
        assert own.pos == pytest.approx((1 - 2 / np.e) / 2, rel=1e-3)
        assert own.shape.area == pytest.approx(2 * swept, rel=0.02)


@pytest.mark.parametrize("share", [0.0005, 0.3, 0.9])
def test_scattered_hours_make_few_and_simple_patches(share):
    rng, grid, notes = np.random.default_rng(0), Grid(0, 0, 10, 300, 300), []
    hours = rng.random(300**2) * (rng.random(300**2) < share)
    patches = by_patch(grid, hours, hours / 1e6, notes)

    assert len(patches) <= MAX_PATCHES
    assert max(shapely.get_num_coordinates(own.shape) for own in patches) <= MAX_CORNERS
    assert sum(own.hours for own in patches) == pytest.approx(hours.sum())
    ground = shapely.union_all([own.shape for own in patches])
    assert shapely.contains_xy(ground, *grid.centres(np.flatnonzero(hours)).T).mean() > 0.97
    assert bool(notes) == (share < 0.5)


@pytest.mark.parametrize("origin", [HOME, (180, -17), (-179.996, 60), (179.994, 0), (40, 90)])
def test_a_patch_with_holes_comes_back_as_a_sorties_area(tmp_path, origin):
    incident = Incident(tmp_path, origin)
    done = incident.polygons({"a": box(-300, -100, -100, 100), "b": box(100, -200, 300, 100)})
    result = incident.run(sortie=[{"name": "done", "area": done, "pod": 1}], next={"hours": 60})
    [patch] = result.assignments
    assert len(shapely.get_rings(shapely.get_parts(patch.shape))) == 3

    files = export(incident, result)
    for [ground] in read_back(incident, files, [patch.name]):
        assert ground.symmetric_difference(patch.shape).area < 1e-3 * patch.shape.area

    [feature] = json.loads((tmp_path / "a.geojson").read_text())["features"]
    shape = shapely.geometry.shape(feature["geometry"])
    assert shape.is_valid
    assert EARTH.geometry_area_perimeter(shape)[0] == pytest.approx(patch.shape.area, rel=1e-3)
    for part in shapely.get_parts(shape):
        assert part.exterior.is_ccw
        assert not any(hole.is_ccw for hole in part.interiors)
        assert part.bounds[2] - part.bounds[0] < 1 or origin[1] == 90
    for segment in ElementTree.parse(tmp_path / "a.gpx").iter(GPX + "trkseg"):
        assert segment[0].attrib == segment[-1].attrib
        assert all(-180 <= float(point.get("lon")) < 180 for point in segment)


def test_segments_come_back_by_name_and_names_stay_text(incident):
    names = ["<b>A&B</b> ]]>", 'Č "x"\ny', "bell\x07", "bell\x08", "谷"]
    boxes = {name: box(200 * n - 400, 0, 200 * n - 300, 100) for n, name in enumerate(names[:4])}
    boxes[names[4]] = box(-500, -300, 250, 300)  # has holes, and a notch, where the others lie
    plan = {"segments": incident.polygons(boxes), "next": {"hours": 100}}
    result = incident.run(**plan)
    *xml, geojson = export(incident, result)

    in_xml = [*names[:2], r"bell\x07", r"bell\x08", names[4]]
    grounds = read_back(incident, xml, in_xml) + read_back(incident, [geojson], names)
    for own in grounds:
        for name, ground in zip(names, own, strict=True):
            assert ground.symmetric_difference(result.segments[name]).area < 1e-3 * ground.area
    for placemark in ElementTree.parse(incident.folder / "a.kml").iter(KML + "Placemark"):
        description = placemark.findtext(KML + "description")
        assert "<" not in description
        assert html.unescape(description).startswith(placemark.findtext(KML + "name"))


def test_yesterdays_assignments_do_not_survive_a_run_with_none(incident):
    out = incident.folder / "out"
    write(incident.run(), out)
    shutil.copy(out / "next.gpx", incident.folder / "day1.gpx")
    done = {"name": "day 1", "area": "day1.gpx", "features": ["Area A"], "pod": 0.5}
    dead = {"sensor": [{"name": "dog", "works": 0}], "next": {"sensor": "dog"}}
    write(incident.run(sortie=[done], **dead), out)

    assert json.loads((out / "next.geojson").read_text())["features"] == []
    assert ElementTree.parse(out / "next.gpx").find(GPX + "trk") is None
    assert ElementTree.parse(out / "next.kml").find(f".//{KML}Placemark") is None
