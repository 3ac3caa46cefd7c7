"""Files as devices, people and spreadsheets really save them."""

import io
import json
import zipfile

import numpy as np
import pyproj
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tableball.search import PlanError
from tableball.search.features import select
from tableball.search.grid import Projection
from tableball.search.poa_table import read_poa
from tableball.search.reading import kml as kml_reader
from tests.search.incidents import EARTH, NOON, box, degrees, stamp

# NOON is 2026-05-28 20:26:40 UTC.
FIXES = np.array([[14.36 + n / 1000, 45.77, NOON + 60 * n] for n in range(4)])
TIMES = [stamp(60 * n) for n in range(4)]
PLACES = FIXES[:, :2].tolist()


def each(template):
    rows = zip(PLACES, TIMES, strict=True)
    return "".join(
        template.format(n=n, lon=lon, lat=lat, time=time, minute=26 + n, epoch=NOON + 60 * n)
        for n, ((lon, lat), time) in enumerate(rows)
    )


POINTS = each('<trkpt lat="{lat}" lon="{lon}"><time>{time}</time></trkpt>')
GPX = f'<?xml version="1.0"?><gpx><trk><name>A</name><trkseg>{POINTS}</trkseg></trk></gpx>'
MARK = (
    "<Placemark><name>NAME</name><TimeStamp><when>{time}</when></TimeStamp>"
    "<Point><coordinates>{lon},{lat}</coordinates></Point></Placemark>"
)
GX = each("<when>{time}</when>") + each("<gx:coord>{lon} {lat} 0</gx:coord>")


def geojson(shape, coordinates, crs=None, **properties):
    geometry = {"type": shape, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties} | (
        {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    )


def collection(*features):
    return json.dumps({"type": "FeatureCollection", "features": features})


@pytest.fixture
def read(tmp_path):
    def read(name, content, kind="track", names=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return select(tmp_path / name, (kind,), names, notes=read.notes)

    read.notes = []
    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.gpx", f"\n   {GPX}"),
        ("a.gpx", f"\ufeff\n{GPX}"),
        ("a.gpx", GPX.replace("</time>", "</time>" + "<garmin:hr>90</garmin:hr>" * 50)),
        ("a.gpx", GPX.replace("<name>", "<desc>search & rescue&nbsp;</desc><name>")),
        (
            "a.gpx",
            "<gpx>" + each('<wpt lat="{lat}" lon="{lon}"><time>{time}</time></wpt>') + "</gpx>",
        ),
        ("a.kml", f"<kml><Placemark><gx:Track>{GX}</gx:Track></Placemark></kml>"),
        ("a.kml", f"<kml>{each(MARK)}</kml>"),
        ("a.kml", f"<kml>{each(MARK.replace('NAME', 'Point {n}'))}</kml>"),
        ("a.json", collection(geojson("LineString", PLACES, coordTimes=TIMES))),
        (
            "a.json",
            collection(geojson("LineString", PLACES, coordinateProperties={"times": TIMES})),
        ),
        ("a.json", collection(geojson("MultiLineString", [PLACES], coordTimes=[TIMES]))),
        ("a.json", collection(geojson("LineString", PLACES, times=list(1000 * FIXES[:, 2])))),
        ("a.json", collection(*(geojson("Point", PLACES[n], Time=TIMES[n]) for n in (3, 2, 1, 0)))),
        ("a.csv", "time,lat,lon\n" + each("{time},{lat},{lon}\n")),
        ("a.csv", "time,ship_lat,ship_lon\n" + each("{time},{lat},{lon}\n")),
        ("a.csv", "time,home_lat,home_lon,lat,lon\n" + each("{time},45,14,{lat},{lon}\n")),
        (
            "a.csv",
            "X,Y,track_seg_id,track_seg_point_id,time\n" + each("{lon},{lat},0,{n},{time}\n"),
        ),
        ("a.csv", "Recorded at,lat,lon\n" + each("{time},{lat},{lon}\n")),
        ("a.csv", "Team 1\n\nX\tY\tUnix time\n" + each("{lon}\t{lat}\t{epoch}000\n\t\t\n")),
        ("a.txt", "lat lon timestamp\n" + each("{lat}  {lon} {epoch}\n")),
        (
            "a.csv",
            "sep=;\rDate;Time (UTC);Latitude (°);Longitude (°)\r"
            + each("28/05/2026;20:{minute}:40;{lat};{lon}\r").replace(".", ","),
        ),
        ("a.csv", "Date/Time,Lat,Lng\n" + each("5/28/26 8:{minute}:40 PM,{lat},{lon}\n")),
        ("a.csv", "time,lat,lon\n" + each("28 May 2026 20:{minute}:40,{lat},{lon}\n")),
        ("a.csv", "time,lat,lon\n,deg,deg\n" + each("{time},45°46.2'N,{lon}\n") + "Total,183,57"),
        (
            "a.csv",
            "time,lat,lon\n" + "".join(f"{t / 86400 + 25569},{y},{x}\n" for x, y, t in FIXES),
        ),
    ],
)
def test_one_track_in_many_forms(read, name, text):
    [track] = read(name, text)
    assert_allclose(track.parts[0], FIXES, rtol=0, atol=1e-9)


@pytest.mark.parametrize("year", ["0000", "0001", "1970", "2006", "9999"])
def test_a_fix_with_a_nonsense_year_keeps_its_place(read, year):
    [track] = read("a.gpx", GPX.replace(TIMES[1], year + TIMES[1][4:]))
    expected = FIXES.copy()
    expected[1, 2] = np.nan
    assert_array_equal(track.parts[0], expected)


@pytest.mark.parametrize("start", ["", " ", "\ufeff "])
@pytest.mark.parametrize("extra", ["", "<x:y/>" * 30, "&", "&" * 30])
def test_xml_that_is_cut_short_is_never_read_in_part(read, start, extra):
    text = start + GPX.replace("</time>", "</time>" + extra)
    for end in range(2, len(text), 7):
        with pytest.raises(PlanError, match="not valid XML"):
            read("a.gpx", text[:end])


@pytest.mark.parametrize("name", ["A", "A & B"])
def test_two_files_joined_end_to_end_are_not_read_as_the_first(read, name):
    with pytest.raises(PlanError, match="not valid XML"):
        read("a.gpx", GPX.replace(">A<", f">{name}<") + GPX)


def test_teams_in_one_file_are_not_joined(read):
    table = "id,Team,time,lat,lon\n" + each("{n},A,{time},{lat},{lon}\n1{n},B,{time},46,{lon}\n")
    marks = each(MARK.replace("NAME", "A") + MARK.replace("NAME", "B").replace("{lat}", "46"))
    for tracks in read("a.csv", table), read("a.kml", f"<kml>{marks}</kml>"):
        assert [track.name for track in tracks] == ["A", "B"]
        assert_array_equal(tracks[0].parts[0], FIXES)


def test_a_column_that_tells_teams_apart_needs_no_known_heading(read):
    fixes = [
        ({"crew": crew, "satellites": 5 + n % 3, "time": stamp(10 * n)}, [14 + n / 1e4, lat])
        for n in range(30)
        for crew, lat in (("red", 45), ("blue", 45.0003))
    ]
    rows = ["{},{},{},{},{}\n".format(*cells.values(), *place) for cells, place in fixes]
    header = "crew,satellites,time,lon,lat\n"
    points = collection(*(geojson("Point", place, **cells) for cells, place in fixes))
    for tracks in read("a.csv", header + "".join(rows)), read("a.json", points):
        assert {own.name: set(own.parts[0][:, 1]) for own in tracks} == {
            "red": {45},
            "blue": {45.0003},
        }
    assert "a.csv: 'crew' is taken to say whose each fix is." in read.notes
    assert len(read("a.csv", header + "".join(rows[::2]))) == 1


@pytest.mark.parametrize(
    ("names", "seconds", "count"),
    [
        (["clue", *[""] * 9], [4, 9, 6], 1),
        (["3 km/h", "4 km/h", "4 km/h"], [5], 1),
        (["Ann", "Bob"], [0, 10], 2),
        (["Ann", "Bob"], [3, 7], 2),
    ],
    ids=["remarks", "speeds", "two in step", "two out of step"],
)
def test_names_split_a_walk_only_between_receivers(read, names, seconds, count):
    fixes = zip(np.resize(names, 60), np.resize(seconds, 60).cumsum().tolist(), strict=True)
    rows = [f"{name},{stamp(time)},45,{14 + time / 1e5}\n" for name, time in fixes]
    assert len(read("a.csv", "name,time,lat,lon\n" + "".join(rows))) == count


def test_each_team_may_count_its_own_fixes(read):
    table = "id,team,time,lat,lon\n" + each("{n},A,{time},{lat},{lon}\n{n},B,{time},46,{lon}\n")
    assert [len(track.parts[0]) for track in read("a.csv", table)] == [4, 4]


def test_a_pace_is_not_taken_for_a_clock(read):
    rows = [f"0:{12 + n % 2}:{10 + n},45,14.{n}\n" for n in range(9)]
    [track] = read("a.csv", "pace,lat,lon\n" + "".join(rows))
    assert np.isnan(track.parts[0][:, 2]).all()


def test_numbered_points_go_with_their_team(read):
    rows = [f"{team} #{n},{stamp(n)},45,14.{n}\n" for n in range(1, 7) for team in ("T 1", "T 2")]
    tracks = read("a.csv", "name,time,lat,lon\n" + "".join(rows))
    assert [(track.name, len(track.parts[0])) for track in tracks] == [("T 1", 6), ("T 2", 6)]


def test_a_fix_under_a_name_of_its_own_is_noted(read):
    [track] = read("a.csv", "team,lat,lon\nA,45,14\na,45,15\nA,45,16\nBase,46,14")
    assert len(track.parts[0]) == 3
    assert "'Base'" in read.notes[0]


def test_waypoints_beside_a_track_are_not_another(read):
    marks = each('<wpt lat="46" lon="{lon}"><time>{time}</time></wpt>')
    assert len(read("a.gpx", GPX.replace("<trk>", marks + "<trk>"))) == 1


def test_an_ambiguous_date_is_refused_only_if_it_matters(read):
    text = "time,lat,lon\n01/06/2026 23:58,46,8\n01/06/2026 23:59,46,8.001\n"
    assert np.diff(read("a.csv", text)[0].parts[0][:, 2]) == [60]
    with pytest.raises(PlanError, match="may have the day or the month first"):
        read("a.csv", text + "02/06/2026 00:00,46,8.002\n")


def test_minutes_and_seconds_are_not_taken_for_hours_and_minutes(read):
    [track] = read("a.csv", "time,lat,lon\n00:45.0,46,8\n01:30.0,46,8.001\n")
    assert np.isnan(track.parts[0][:, 2]).all()


@pytest.mark.parametrize(
    ("time", "local"), [("{time}", False), ("{epoch}", False), ("6/1/26 8:{minute}", True)]
)
def test_times_with_no_zone_are_marked(read, time, local):
    assert read("a.csv", "time,lat,lon\n" + each(time + ",{lat},{lon}\n"))[0].local == local


def test_a_clock_with_no_date_passes_midnight(read):
    [track] = read("a.csv", "time,lat,lon\n23:59:30,46,8\n0:00:10,46,8.001\n")
    assert np.diff(track.parts[0][:, 2]) == [40]


@pytest.mark.parametrize("text", ["lat,lon,E/W\n51,0.1,W\n51,0.2,W", "lat,lon (°W)\n51,.1\n51,.2"])
def test_a_hemisphere_given_apart(read, text):
    assert read("a.csv", text)[0].parts[0][:, 0].tolist() == [-0.1, -0.2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lat,lon\n45,77,14,36", "line 2: .*decimal comma"),
        ("x,y\n450000,5070000", "line 2: .*not in degrees"),
        ("lat,lon\n45,14\nabout 45,14", "line 3: "),
        ('lat,lon,note\n45,14,"wet\n45,15,\n45,16,', "line 2: a quotation mark"),
        ("lat,Lat,lon\n45,46,14", "both 'lat' and 'Lat'"),
        ("north,east\n45,14", "needs a header"),
    ],
)
def test_bad_tables_of_fixes(read, text, cause):
    with pytest.raises(PlanError, match=cause):
        read("a.csv", text)


def document(name, *links):
    line = "<LineString><coordinates>14,45 14,46</coordinates></LineString>"
    linked = "".join(f"<NetworkLink><Link><href>{to}</href></Link></NetworkLink>" for to in links)
    return (
        f"<kml><Document><Placemark><name>{name}</name>{line}</Placemark>{linked}</Document></kml>"
    )


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_kmz_is_read_by_its_links_and_each_file_once(read):
    files = {
        "old.kml": document("old"),
        "files/day 1.kml": document("b", "deep/c.kml", "../doc.kml"),
        "files/deep/c.kml": document("c", "../day 1.kml", "../../more.kmz"),
        "more.kmz": zipped({"main.kml": document("d")}),
        "doc.kml": document("a", "./files/day%201.kml", "files\\Day 1.kml"),
    }
    assert [track.name for track in read("a.kmz", zipped(files))] == ["a", "b", "c", "d"]
    assert read.notes == ["a.kmz: nothing in the archive links to 'old.kml', so that is not read."]


def test_a_kmz_that_is_named_kml(read):
    assert [track.name for track in read("a.kml", zipped({"doc.kml": document("a")}))] == ["a"]


def test_a_link_that_leads_outside_is_noted_and_not_followed(read, tmp_path):
    (tmp_path / "b.kml").write_text(document("b"))
    assert len(read("a.kml", document("a", "b.kml"))) == 1
    assert len(read("a.kmz", zipped({"doc.kml": document("a", "../b.kml")}))) == 1
    assert ["outside it" in note for note in read.notes] == [True, True]


def test_the_limits_on_an_archive_count_all_its_files(read, monkeypatch):
    nested = zipped({"doc.kml": document("a")})
    for _ in range(kml_reader.MAX_NESTING):
        nested = zipped({"doc.kml": document("a", "b.kmz"), "b.kmz": nested})
    with pytest.raises(PlanError, match="archives deep"):
        read("a.kmz", nested)
    monkeypatch.setattr(kml_reader, "MAX_UNZIPPED_BYTES", 300)
    with pytest.raises(PlanError, match="larger than"):
        read("a.kmz", zipped({"doc.kml": document("a", "b.kml"), "b.kml": document("b")}))


@pytest.mark.parametrize("code", [4326, 4230, 3857, 32633, 3035])
def test_a_declared_crs_has_x_first(read, code):
    corners = degrees(box(0, 0, 500, 500))
    xy = pyproj.Transformer.from_crs(4326, code, always_xy=True).transform(*corners.T)
    shape = geojson("Polygon", [np.column_stack(xy).tolist()], f"urn:ogc:def:crs:EPSG::{code}")
    [polygon] = read("a.json", collection(shape), "polygon")
    assert_allclose(polygon.parts[0][:, :2], corners, rtol=0, atol=1e-6)


def test_an_unknown_crs_is_refused(read):
    with pytest.raises(PlanError, match="cannot be converted"):
        read("a.json", collection(geojson("LineString", PLACES, "our grid")))


@pytest.mark.parametrize(("west", "east"), [(10, 14), (178, -178)])
def test_long_geojson_edges_follow_the_parallels(read, west, east):
    shape = geojson("Polygon", [box(west, 60, east, 60.1)])
    projection = Projection(np.array([west + 2, 60]))
    area = projection.area(read("a.json", collection(shape), "polygon"))
    assert area.bounds[1] == pytest.approx(0, abs=0.1)  # a chord would pass 1,700 m to the north
    lon = np.linspace(0, 4, 999)
    true = EARTH.polygon_area_perimeter([*lon, *lon[::-1]], np.repeat([60, 60.1], 999))[0]
    assert area.area == pytest.approx(true, rel=1e-6)


@pytest.mark.parametrize("key", ["name", "Name", "NAME", "Title"])
@pytest.mark.parametrize("empty", [[], [[]]])
def test_names_in_any_case_beside_an_empty_polygon(read, key, empty):
    shapes = geojson("Polygon", [box(14, 45, 15, 46)], **{key: "A"}), geojson("Polygon", empty)
    assert [own.name for own in read("a.json", collection(*shapes), "polygon")] == ["A"]


def test_a_closed_track_is_an_area_and_an_open_one_is_not(incident):
    outline = box(0, -3000, 3000, 3000)
    sortie = {"name": "dog", "area": incident.gpx([*outline[:-1], (0, -2990)]), "pod": 0.5}
    result = incident.run(sortie=[sortie])
    assert result.cumulative_pos == pytest.approx(0.25, abs=1e-3)
    assert "is taken as the outline of an area" in result.notes[0]
    incident.gpx(outline[:-1])
    with pytest.raises(PlanError, match="does not end where it starts"):
        incident.run(sortie=[sortie])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("rest", ["ROW", "R.O.W.", "Rest of the world"])
def test_a_table_from_excel_with_the_rest_of_the_world(tmp_path, encoding, rest):
    path = tmp_path / "a.csv"
    path.write_bytes(f"segment,poa\r\nForêt,60%\r\nEast,30%\r\n{rest},10%\r\n".encode(encoding))
    assert read_poa(path, ["Forêt", "East"]) == pytest.approx({"Forêt": 0.6, "East": 0.3})


@pytest.mark.parametrize(
    ("name", "encoding"), [("Лес", "cp1251"), ("Łąka", "cp1250"), ("森", "sjis")]
)
def test_a_name_in_another_code_page_is_refused(tmp_path, name, encoding):
    path = tmp_path / "a.csv"
    path.write_bytes(f"segment,poa\n{name},60%\n".encode(encoding))
    with pytest.raises(PlanError, match=r"no segment is named|UTF-8"):
        read_poa(path, [name])
