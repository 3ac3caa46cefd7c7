"""Reading tracks and tables, and refusing what cannot be read."""

import json
import re
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tableball.search import PlanError, run
from tableball.search.features import read_features, select
from tableball.search.poa_table import read_poa
from tests.search.incidents import HOME, NOON, Incident, box, line, stamp, walk

TIMED = [[14.36, 45.77, NOON], [14.361, 45.771, NOON + 90]]
UNTIMED = [[*row[:2], np.nan] for row in TIMED]
POINTS = (
    f'<trkpt lat="45.77" lon="14.36"><time>{stamp(0)}</time></trkpt>'
    f'<trkpt lat="45.771" lon="14.361"><time>{stamp(90)}</time></trkpt>'
)
GPX = f'<gpx version="1.1"><trk><name>Šmarna</name><trkseg/><trkseg>{POINTS}</trkseg></trk></gpx>'
KML = (
    '<kml xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2">'
    "<Document><Folder><Placemark><name>Šmarna</name>{}</Placemark></Folder></Document></kml>"
)
LINE = "<LineString><coordinates>\n14.36,45.77,5 14.361, 45.771\n</coordinates></LineString>"
TRACK = (
    f"<gx:MultiTrack><gx:Track><when>{stamp(0)}</when><when>{stamp(90)}</when>"
    "<gx:coord>14.36 45.77 5</gx:coord><gx:coord>14.361 45.771 5</gx:coord>"
    "</gx:Track></gx:MultiTrack>"
)


def caltopo(kind):
    points = [[lon, lat, 600, 1000 * time] for lon, lat, time in TIMED]
    features = [
        {"type": "Feature", "geometry": None, "properties": {"class": "Folder"}},
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [14, 45, 0, 0]}},
        {
            "type": "Feature",
            "geometry": {"type": "LineString", "coordinates": points},
            "properties": {"class": kind, "title": "Šmarna"},
        },
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.gpx", GPX.encode(), TIMED),
        ("bom.GPX", GPX.encode("utf-8-sig"), TIMED),
        ("a.gpx", f'<?xml version="1.0" encoding="ISO-8859-2"?>{GPX}'.encode("latin2"), TIMED),
        ("a.gpx", GPX.replace("Z<", "<").encode("utf-16"), TIMED),
        ("a.gpx", re.sub(r"T(..):(..:..)Z", r"T\1:\2.000+00:00", GPX).encode(), TIMED),
        ("a.gpx", re.sub(r"<time>.*?<", "<time>0000-00-00T00:00:00Z<", GPX).encode(), UNTIMED),
        ("a.kml", KML.format(LINE).encode(), UNTIMED),
        ("a.kml", KML.format(TRACK).encode(), TIMED),
        ("unzipped.kmz", KML.format(TRACK).encode(), TIMED),
        ("a.gpx", f'<?xml version="1.0" encoding="utf-16"?>{GPX}'.encode(), TIMED),
        ("a.json", caltopo("AppTrack").replace("\\u0160", "Š").encode("cp1252"), TIMED),
        ("a.json", caltopo("AppTrack").encode("utf-8-sig"), TIMED),
    ],
)
def test_track_formats(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    [track] = select(tmp_path / name, ("track",), ["Šmarna"])
    assert_array_equal(track.parts, [expected])


def test_a_kmz_polygon_with_a_hole(incident):
    def ring(side, size):
        corners = " ".join(f"{HOME[0] + x},{HOME[1] + y}" for x, y in box(-size, -size, size, size))
        return f"<{side}><LinearRing><coordinates>{corners}</coordinates></LinearRing></{side}>"

    polygon = f"<Polygon>{ring('outerBoundaryIs', 0.02)}{ring('innerBoundaryIs', 0.01)}</Polygon>"
    with zipfile.ZipFile(incident.folder / "a.kmz", "w") as archive:
        archive.writestr("doc.kml", KML.format(polygon))
    result = incident.run(scenario=[{"name": "shore", "polygons": "a.kmz"}])
    rows, columns = result.grid.shape
    assert result.prior[rows // 2, columns // 2] == 0
    assert result.prior.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "a.gpx",
            f"<gpx><rte>{POINTS.replace('trkpt', 'rtept')}</rte></gpx>",
            "route but no track",
        ),
        ("a.json", caltopo("Assignment"), "route but no track"),
        ("a.gpx", '<gpx><wpt lat="1" lon="2"/></gpx>', "no track"),
        ("a.gpx", GPX[:-20], "not valid XML"),
        ("a.gpx", "", "is empty"),
        ("a.gpx", KML, "not GPX"),
        ("a.gpx", GPX.replace("45.77", "north"), "north"),
        ("a.gpx", GPX.replace('lat="45.77"', ""), "lacks its lat"),
        ("a.gpx", GPX.replace("45.77", "145.77"), "swapped"),
        (
            "a.gpx",
            GPX.replace("lat=", "x=").replace("lon=", "lat=").replace("x=", "lon="),
            "swapped",
        ),
        ("a.gpx", f'<!DOCTYPE gpx [<!ENTITY a "b">]>{GPX}', "entities"),
        ("a.kml", KML.format(TRACK.replace("<when>", "<when/><when>", 1)), "2 places but 3 times"),
        ("a.kmz", "PK, cut short", "not a zip"),
        ("a.json", "[1, 2]", "not valid GeoJSON"),
        ("a.json", '{"type": "LineString", "coordinates": [[1], [2]]}', "not valid GeoJSON"),
        ("a.json", '{"type": "feature"}', "'feature' is not one of its types"),
        ("a.fit", "x", "should end in .gpx"),
    ],
)
def test_bad_tracks(incident, name, text, cause):
    with pytest.raises(PlanError, match=f"{name}: .*{cause}"):
        incident.run(sortie=[walk(incident.file(name, text))])


def test_empty_segments_are_read_as_they_are(incident):
    features = read_features(incident.folder / incident.file("a.gpx", GPX))
    assert [len(feature.parts[0]) for feature in features.features] == [0, 2]


@pytest.mark.parametrize(
    "text",
    [
        "segment,poa\nA,0.4\nNA,0.25\n",
        "segment,poa\nA,40\nNA,25\nROW,35\nTotal,100\n",
        "\ufeffConsensus\r\n\r\n Segment ;notes; POA (%)\r\nA;wet, steep;40\r\n;;\r\nNA;;25,0\r\n",
        'poa\tsegment\n"40 %"\tA\n25%\tNA\n65%\tTotal',
    ],
)
def test_tables(incident, text):
    path = incident.folder / incident.file("a.csv", text)
    assert read_poa(path, ["A", "NA"]) == {"A": 0.4, "NA": 0.25}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,p\nA,1", "needs a header"),
        ("segment,poa\nA,40", "line 2: .*write 0.4 or 40%"),
        ("segment,poa\nA,0,4", "line 2: .*decimal comma"),
        ("segment,poa\nA,nan", "line 2: .*not a probability"),
        ("segment,poa\nA,", "line 2: .*not a number"),
        ("segment,poa\nA,.1\nA,.2", "line 3: 'A' is listed twice"),
        ("segment,poa\nZ,.1", "line 2: no segment is named 'Z'"),
        ("segment,poa\nA,.7\nB,.7", "adds up to 140%"),
    ],
)
def test_bad_tables(incident, text, cause):
    with pytest.raises(PlanError, match=f"a.csv.*{cause}"):
        read_poa(incident.folder / incident.file("a.csv", text), ["A", "B"])


def test_names_that_look_the_same_match_across_files(incident):
    drawn, typed = "S\N{COMBINING CARON}marna gora", "Šmarna\N{NO-BREAK SPACE}gora"
    areas = incident.polygons({drawn: box(0, 0, 500, 500)})
    result = incident.run(
        segments=areas,
        scenario=[{"name": "table", "table": incident.table({typed: 0.5})}],
        sortie=[{"name": "dog", "area": areas, "features": [typed], "pod": 0.4}],
        next={"pace": {typed: 0.5}},
    )
    assert result.cumulative_pos == pytest.approx(0.2)


FIX = {"name": "fix", "lat": HOME[1], "lon": HOME[0], "sigma_m": 400}


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"cel_m": 5}, "unknown key 'cel_m'; did you mean 'cell_m'?"),
        ({"scenario": [FIX | {"sigma": 1}]}, "scenario 'fix': unknown key 'sigma'"),
        ({"scenario": FIX}, "write [[scenario]]"),
        ({"scenario": [FIX, FIX]}, "two [[scenario]] tables are named 'fix'"),
        ({"scenario": [FIX | {"weight": 0}]}, "every scenario has weight 0"),
        ({"scenario": [FIX | {"weight": -1}]}, "weight: should be greater than or equal to 0"),
        ({"scenario": [FIX | {"lat": 120}]}, "lat: 120.0 is beyond ±90; are lat and lon swapped?"),
        ({"scenario": [FIX, FIX | {"name": "b", "lat": HOME[0], "lon": HOME[1]}]}, "look swapped"),
        ({"scenario": [FIX | {"rings_m": [100, 200, 300, 400]}]}, "sigma_m does not go with"),
        ({"scenario": [FIX | {"rings_m": [0.4, 0.9, 1.5, 3]}]}, "look like kilometres"),
        ({"scenario": [FIX | {"rings_m": [1, 3, 2, 4]}]}, "four rising distances"),
        ({"scenario": [{"name": "a", "lat": 1}]}, "give lat + lon + rings_m, or"),
        ({"scenario": [FIX | {"sigma_m": 1e6}]}, "the limit is 1,000 km"),
        ({"cell_m": 0.5}, "the limit is 16,000,000 cells; raise cell_m to 2"),
        ({"cell_m": "25"}, "cell_m: this should be a number, with no quotes or units, not '25'"),
        ({"sortie": [walk("lost.gpx")]}, "lost.gpx: no such file"),
        ({"sortie": [{"track": "plan.toml"}]}, "sortie 1: name: this key is required"),
        ({"next": {"sensor": "dog"}}, "no [[sensor]] is named 'dog'"),
        ({"map": {"lat": 46, "lon": 15, "width_m": 100, "height_m": 100}}, "any probability on"),
    ],
)
def test_bad_plans(incident, plan, cause):
    with pytest.raises(PlanError, match=f"plan.toml: .*{re.escape(cause)}"):
        incident.run(**plan)


def test_a_plan_that_is_not_toml(incident):
    with pytest.raises(PlanError, match=r"plan.toml: .*line 1.* in 'cell_m: 25'"):
        run(incident.folder / incident.file("plan.toml", "cell_m: 25"))


@pytest.mark.parametrize(
    "written", [r'"C:\Users\a.gpx"', r'"gps\day1.gpx"', r'"gps\team.gpx"', r"'gps\team.gpx'"]
)
def test_a_path_with_backslashes(incident, written):
    path = incident.write(sortie=[walk("X")])
    path.write_text(path.read_text().replace('"X"', written))
    with pytest.raises(PlanError, match="forward slashes"):
        run(path)


@pytest.mark.parametrize("origin", [(-72.5, 44.3), (151.2, -33.9), (-70.6, -33.4), (-1.5, 54)])
def test_a_dropped_minus_sign(tmp_path, origin):
    incident = Incident(tmp_path, origin)
    slip = {"name": "slip", "lon": abs(origin[0]), "lat": abs(origin[1]), "sigma_m": 400}
    both = [incident.normal(), slip]
    extent = {**incident.place, "width_m": 5000, "height_m": 5000}
    with pytest.raises(PlanError, match=r"scenario 'slip': a minus sign .* in \[map\]"):
        incident.run(scenario=both, map=extent)
    with pytest.raises(PlanError, match=r"scenario 'slip': a minus sign .* in scenario 'fix'"):
        incident.run(scenario=both, cell_m=5)
    with pytest.raises(PlanError, match=r"track.gpx: a minus sign .* in the plan"):
        incident.run(scenario=[slip], sortie=[walk(incident.gpx(line((0, 0), (100, 0))))])
    with pytest.raises(PlanError, match=r"areas.geojson: a minus sign .* in scenario 'slip'"):
        incident.run(scenario=[slip], segments=incident.polygons({"A": box(0, 0, 99, 99)}))


def test_a_search_may_straddle_the_equator_with_a_note(tmp_path):
    incident = Incident(tmp_path, (-30, -1))
    north = incident.normal() | {"name": "north", "lat": 1}
    track = incident.gpx(line((0, 0), (100, 0)))
    result = incident.run(scenario=[north, incident.normal()], sortie=[walk(track)])
    assert result.cumulative_pos > 0
    assert "a minus sign looks lost" in result.notes[0]


def test_a_scenario_off_the_map_is_noted_if_near_and_refused_if_far(incident):
    extent = {**incident.place, "width_m": 5000, "height_m": 5000}
    result = incident.run(scenario=[FIX, FIX | {"name": "town", "lat": 46}], map=extent)
    assert result.off_map == pytest.approx(0.5)
    assert "'town' is off the map" in result.notes[0]
    with pytest.raises(PlanError, match="scenario 'town': no map can hold both"):
        incident.run(scenario=[FIX, FIX | {"name": "town", "lat": 4.6}], map=extent)


def test_a_swapped_plan_is_caught_by_its_track(incident):
    track = incident.gpx(line((0, 0), (100, 0)))
    with pytest.raises(PlanError, match=r"track.gpx: .*look swapped, here or in the plan"):
        Incident(incident.folder, HOME[::-1]).run(sortie=[walk(track)])


def test_misses_that_are_impossible(incident):
    with pytest.raises(PlanError, match="could not have missed"):
        incident.four_cells(*((cell, {"pod": 1}) for cell in "ABCD"))
