"""Lines of searchers, platforms, copies, swaths, and what each sortie and each drop is worth."""

import json

import numpy as np
import pytest
import shapely
from scipy import integrate, optimize, stats

from tableball.search import PlanError
from tests.search.incidents import account, box, clock, degrees, lanes, line, path, stamp, walk

PASS = line((-2000, 0), (2000, 0))
KNOT = 1.852


def noisy(points, sd, seed=0):
    return points + np.random.default_rng(seed).normal(0, sd, points.shape)


def field(incident, outline):
    return [{"name": "field", "polygons": incident.polygons({"f": outline}, "field.geojson")}]


def line_pod(y, width, offsets):
    """The chance that searchers at some offsets find what lies at `y`, as the docs define it."""

    def pod(y, peak, offsets):
        return 1 - np.exp(-peak * np.exp(-2 * ((y - offsets) / width) ** 2).sum())

    def surplus(peak):
        return integrate.quad(pod, -5 * width, 5 * width, (peak, np.zeros(1)))[0] - width

    peak = optimize.brentq(surplus, 0.5, 2)
    return np.array([pod(own, peak, np.array(offsets)) for own in y])


@pytest.mark.parametrize(("count", "spacing"), [(10, 10), (2, 150), (20, None)])
def test_a_line_is_parallel_tracks_and_so_is_the_next_team(incident, count, spacing):
    team = {"sweep_width_m": 40, "searchers": count} | ({"spacing_m": spacing} if spacing else {})
    result = incident.run(sortie=[walk(incident.gpx(PASS)) | team], next=team)
    y = np.arange(-600, 600, 2.0)
    pod = line_pod(y, 40, (spacing or 40) * (np.arange(count) - (count - 1) / 2))
    assert result.cumulative_pos == pytest.approx(2 * pod @ stats.norm.pdf(y, 0, 400), rel=1e-3)
    assert result.next_width_m == pytest.approx(2 * pod.sum(), rel=1e-4)
    assert any("'team' and [next]: with no spacing_m" in n for n in result.notes) == (not spacing)


ARC = np.linspace(0, 4, 80)


@pytest.mark.parametrize(
    "middle",
    [
        300 * np.column_stack([np.cos(ARC), np.sin(ARC)]),
        path((-900, 0), (0, 0), (0, 900)),
        path(*[(300 * n, 150 * (-1) ** n) for n in range(-3, 4)]),
        lanes(4, 200, 900),
    ],
    ids=["bend", "corner", "zigzag", "lanes"],
)
def test_a_line_that_turns_equals_separate_tracks(incident, middle):
    route = shapely.LineString(middle)
    tracks = [np.array(route.offset_curve(20 * n - 70).segmentize(10).coords) for n in range(8)]
    apart = incident.run(sortie=[walk(incident.gpx(*tracks), jitter_m=0)])
    abreast = incident.run(sortie=[walk(incident.gpx(middle), searchers=8, spacing_m=20)])
    assert abreast.cumulative_pos == pytest.approx(apart.cumulative_pos, rel=0.015)


def test_a_line_with_a_noisy_receiver_equals_separate_tracks(incident):
    middle, times = noisy(line((-1500, 0), (1500, 0), 2), 3), 2 * np.arange(1501)
    tracks = [middle + np.array([0, 30 * n - 165]) for n in range(12)]
    apart = incident.run(sortie=[walk(incident.gpx(*tracks, times=times))])
    team = walk(incident.gpx(middle, times=times), searchers=12, spacing_m=30)
    assert incident.run(sortie=[team]).cumulative_pos == pytest.approx(
        apart.cumulative_pos, rel=0.01
    )


GRID = lanes(5, 300, 2000, step=25)
LEGS = np.arange(len(GRID) - 1)


@pytest.mark.parametrize(
    "kmh",
    [
        8 * KNOT + np.sin(LEGS / 9),
        KNOT * (8.5 + 3.5 * np.sin(LEGS / 30)),
        np.where(LEGS % 150 < 90, 5 * KNOT, 12 * KNOT),
        150,
        np.where(LEGS % 92 > 84, 8, 36),
        np.where(LEGS % 100 == 50, 0.4, 150),
    ],
    ids=["8 knots", "5 to 12 knots", "5 or 12 knots", "helicopter", "drone", "hovering"],
)
def test_what_is_no_walk_counts_whole(incident, kmh):
    track = incident.gpx(GRID, times=clock(GRID, kmh))
    assert account(incident, walk(track, platform="aircraft")) == {"searched": 11200}
    assert account(incident, walk(track)) == {"searched": 11200}
    assert "Set its platform" in incident.run(sortie=[walk(track)]).notes[0]


def test_a_fast_search_with_a_walk_in_it_needs_a_platform(incident):
    slow_turns = incident.gpx(GRID, times=clock(GRID, np.where(LEGS % 92 > 78, 8, 36)))
    with pytest.raises(PlanError, match="give the sortie a platform"):
        incident.run(sortie=[walk(slow_turns)])

    points = lanes(9, 200, 2000)
    track = incident.gpx(points, times=clock(points, np.where(np.arange(980) < 30, 3, 100)))
    with pytest.raises(PlanError, match=r"track.gpx: 0.6 km .* give the sortie a platform"):
        incident.run(sortie=[walk(track)])
    assert account(incident, walk(track, platform="foot")) == {"searched": 600, "driving": 19_000}


def test_a_boat_at_two_speeds_is_not_a_walk_and_a_drive(incident):
    track = incident.gpx(GRID, times=clock(GRID, np.where(LEGS < 300, 5 * KNOT, 18 * KNOT)))
    with pytest.raises(PlanError, match="give the sortie a platform"):
        incident.run(sortie=[walk(track)])


def test_a_walk_between_two_long_drives(incident):
    points = path((-40_000, 0), (-500, 0), (500, 0), (500, 40_000), step=50)
    on_foot = (abs(points[1:, 0] - 25) < 500) & (points[1:, 1] == 0)
    track = incident.gpx(points, times=clock(points, np.where(on_foot, 3, 50)))
    assert account(incident, walk(track)) == {"searched": 1000, "driving": 79_500}


def test_walks_with_drives_to_and_fro_between_them(incident):
    points = lanes(8, 800, 8000, step=50)
    on_foot = np.diff(points[:, 0]) == 0
    track = incident.gpx(points, times=clock(points, np.where(on_foot, 3, 50)))
    metres = account(incident, walk(track), scenario=[incident.normal(2000)])
    assert metres == {"searched": 5600, "driving": 64_000}


@pytest.mark.parametrize("seconds", [None, 1, [1, 2, 3]], ids=["no times", "even", "uneven"])
def test_a_poor_receiver_does_not_lengthen_a_walk(incident, seconds):
    times = np.resize(seconds or 1, 1500).cumsum()
    points = np.column_stack([times - times.mean(), 0 * times])
    track = incident.gpx(noisy(points, 6), times=times if seconds else None)
    searched = account(incident, walk(track, platform="foot"))["searched"]
    assert searched == pytest.approx(np.ptp(times), rel=0.05)


def test_the_next_platform_follows_the_tracks(incident):
    sortie = [walk(incident.gpx(PASS), platform="boat")]
    assert incident.run(sortie=sortie).plan.next.platform == "boat"
    result = incident.run(sortie=sortie, next={"platform": "drone", "swath_m": 60, "pod": 0.5})
    assert (result.next_width_m, result.plan.next.speed_kmh) == (30, 25)
    assert "speed_kmh = 25, a rough guess" in result.notes[-1]


WALK = noisy(path((-600, -300), (0, 100), (300, -200), (500, 400), (-600, -300), step=4), 1.5)
TIMES = 4.0 * np.arange(len(WALK))
SIMPLE = np.isin(WALK[:, 0], np.array(shapely.LineString(WALK).simplify(8).coords)[:, 0])


@pytest.mark.parametrize("copy_first", [False, True])
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("kept", "decimals"), [(np.s_[:], 5), (np.s_[:], 4), (np.s_[::7], 6), (SIMPLE, 5)]
)
def test_a_second_export_adds_nothing(incident, kept, decimals, timed, copy_first):
    times = TIMES[kept] if timed else None
    copy = incident.gpx(WALK[kept], name="copy.gpx", times=times, decimals=decimals)
    both = [walk(incident.gpx(WALK, times=TIMES)), walk(copy, name="copy")]
    result = incident.run(sortie=both[::-1] if copy_first else both)
    loser = result.tracks["team" if copy_first and timed else "copy"]
    assert loser.dropped_m["duplicates"] > 0.99 * loser.recorded_m


def test_a_copy_rounded_to_three_decimals_adds_nothing(incident):
    copy = walk(incident.gpx(WALK, name="copy.gpx", times=TIMES, decimals=3), name="copy")
    assert account(incident, walk(incident.gpx(WALK, times=TIMES)), copy).keys() <= {
        "duplicates",
        "outliers",
    }


def copy_in_a_table(incident, stamps, places):
    rows = [
        f"{time},{lat:.6f},{lon:.6f}\n" for time, (lon, lat) in zip(stamps, places, strict=True)
    ]
    return walk(incident.file("copy.csv", "time,lat,lon\n" + "".join(rows)), name="copy")


def test_a_copy_in_local_time_adds_nothing(incident):
    stamps = [stamp(time + 5.5 * 3600)[:-1] for time in TIMES]
    copy = copy_in_a_table(incident, stamps, degrees(WALK))
    assert account(incident, walk(incident.gpx(WALK, times=TIMES)), copy).keys() == {"duplicates"}


@pytest.mark.parametrize(
    "unit", [1 / 3600, 1 / 6000, (1e-3, 1e-4)], ids=["seconds", "minutes", "significant digits"]
)
def test_a_copy_rounded_in_other_ways_adds_nothing(incident, unit):
    copy = copy_in_a_table(incident, map(stamp, TIMES), (degrees(WALK) / unit).round() * unit)
    metres = account(incident, walk(incident.gpx(WALK, times=TIMES)), copy)
    assert metres.keys() <= {"duplicates", "outliers"}


def test_a_lane_along_a_round_parallel_is_not_a_rounded_copy(incident):
    beside = incident.gpx(line((-200, 40), (200, 40)), name="beside.gpx")
    along = walk(incident.gpx(line((-200, 0), (200, 0))), name="along")
    assert account(incident, walk(beside), along) == {"searched": 400}


def test_the_same_fixes_at_other_times_count_with_a_note(incident):
    later = walk(incident.gpx(WALK, name="later.gpx", times=TIMES + 7200), name="later")
    result = incident.run(sortie=[walk(incident.gpx(WALK, times=TIMES)), later])
    assert result.tracks["later"].dropped_m["duplicates"] == 0
    assert result.notes[0].startswith("Sorties 'team', 'later': the very same fixes")


def test_only_the_shared_part_of_a_later_export_is_a_copy(incident):
    noon = walk(incident.gpx(PASS[:101], name="noon.gpx"), name="noon")
    metres = account(incident, noon, walk(incident.gpx(PASS, decimals=7)))
    assert (metres["duplicates"], metres["searched"]) == (2000, 2000)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(("aside", "sd"), [(3, 0), (0, 2), (10, 3)])
def test_teammates_side_by_side_both_count(incident, aside, sd, timed):
    points, times = line((0, 0), (900, 0), 2), 2 * np.arange(451) if timed else None
    one = incident.gpx(noisy(points, sd), times=times, decimals=6)
    other = incident.gpx(
        noisy(points, sd, 1) + np.array([0, aside]), times=times, name="b.gpx", decimals=6
    )
    assert "duplicates" not in account(incident, walk(one), walk(other, name="mate"))


def sonar(track, width=100, **keys):
    return {"name": "sonar", "track": track, "swath_m": width, "pod": 0.9} | keys


def turned(points, heading):
    places = np.array(points) @ [1, 1j] * np.exp(1j * np.radians(heading))
    return np.column_stack([places.real, places.imag])


@pytest.mark.parametrize(("heading", "cell_m"), [(0, 100), (0, 7), (45, 330), (17, 2000)])
def test_abutting_lanes_cover_each_place_once(incident, heading, cell_m):
    scenario = field(incident, turned(box(-500, -300, 500, 300), heading))
    track = incident.gpx(turned(lanes(6, 100, 1100), heading))
    result = incident.run(cell_m=cell_m, scenario=scenario, sortie=[sonar(track)])
    assert result.cumulative_pos == pytest.approx(0.9, rel=0.002)


@pytest.mark.parametrize("cell_m", [100, 37])
@pytest.mark.parametrize(
    ("points", "room"),
    [
        (line((-700, 13), (700, 13)), 0.003),
        (path((-700, 0), (0, 0), (0, 700)), 0.003),
        (noisy(line((-700, 0), (700, 0), 1), 3), 0.02),
    ],
)
def test_one_pass_covers_its_outline(incident, points, room, cell_m):
    result = incident.run(
        cell_m=cell_m,
        scenario=field(incident, box(-4000, -4000, 4000, 4000)),
        sortie=[sonar(incident.gpx(points, times=clock(points, 4)))],
    )
    outline = shapely.LineString(points).simplify(20).buffer(50, cap_style="flat")
    assert result.cumulative_pos == pytest.approx(0.9 * outline.area / 8000**2, rel=room)


def test_overlapping_passes_are_independent_in_one_track_or_several(incident):
    scenario = field(incident, box(-200, -200, 200, 200))
    loop = path((-600, 0), (600, 0), (600, 600), (0, 600), (0, -600))
    crossed = incident.run(scenario=scenario, sortie=[sonar(incident.gpx(loop))])
    assert crossed.cumulative_pos == pytest.approx(1 - (1 - 0.9 / 4) ** 2, rel=0.005)

    twice = (0.99 * 50 + 0.9 * 100) / 400
    one = incident.run(scenario=scenario, sortie=[sonar(incident.gpx(lanes(2, 50, 1200, 10)))])
    passes = [incident.gpx(line((-600, y), (600, y)), name=f"{y}.gpx") for y in (-25, 25)]
    two = incident.run(scenario=scenario, sortie=[sonar(own, name=own) for own in passes])
    assert [one.cumulative_pos, two.cumulative_pos] == pytest.approx([twice] * 2, rel=0.005)


def test_a_swath_shares_its_sensor_like_an_area(incident):
    result = incident.run(
        scenario=field(incident, box(-200, -100, 200, 100)),
        sensor=[{"name": "fish", "works": 0.8, "sweep_width_cv": 0.5}],
        sortie=[sonar(incident.gpx(lanes(4, 100, 900)), sensor="fish")],
    )
    assert result.cumulative_pos == pytest.approx(0.8 * (1 - (1 + np.log(10) / 4) ** -4), rel=1e-3)


def test_a_long_geojson_leg_keeps_to_its_parallel(incident):
    lon, lat = incident.origin
    lane = {"type": "LineString", "coordinates": [[lon - 0.4, lat], [lon + 0.4, lat]]}
    sortie = sonar(incident.file("lane.json", json.dumps(lane)))
    result = incident.run(scenario=[incident.normal(10)], sortie=[sortie])
    assert result.cumulative_pos == pytest.approx(0.9, rel=1e-4)


def test_each_sortie_reports_what_it_added(incident):
    sorties = [
        {"name": "dog", "area": "A", "pod": 0.5},
        {"name": "call", "area": ["A", "B"], "pod": 0.9, "sensor": "voice"},
        {"name": "call again", "area": "B", "pod": 0.9, "sensor": "voice"},
    ]
    result = incident.four_cells(sortie=sorties, sensor=[{"name": "voice", "works": 0.6}])
    added = [0.4 * 0.5, (0.2 + 0.3) * 0.6 * 0.9, 0.3 * 0.6 * 0.1 * 0.9]
    assert list(result.sortie_pos.values()) == pytest.approx(added)
    assert result.cumulative_pos == pytest.approx(sum(added))
    with pytest.raises(
        PlanError, match="sortie 'dog': area: no such file, and no segment is named"
    ):
        incident.four_cells(sortie=[sorties[0] | {"area": "E"}])


@pytest.mark.parametrize(("gap_at", "noted"), [(0, True), (1500, False)])
def test_a_drop_is_noted_by_its_effect_and_not_its_length(incident, gap_at, noted):
    points = PASS[abs(PASS[:, 0] - gap_at) > 30]
    track = incident.gpx(points)
    result = incident.run(cell_m=2000, sortie=[walk(track, max_gap_m=50)])
    assert result.tracks["team"].dropped["gaps"].bounds[::2] == pytest.approx(
        (gap_at - 40, gap_at + 40), abs=0.01
    )
    assert (
        any("lost 2% of its track to gaps" in n and "to 1.99%" in n for n in result.notes) == noted
    )
    assert len(result.notes) == noted
    assert result.last_known["fix"] == pytest.approx([0, 0], abs=1e-6)


def test_small_drops_that_add_up_are_noted(incident):
    points = PASS[abs(PASS[:, 0]) > 30]
    sorties = [
        walk(
            incident.gpx(points + np.array([0, 50 * n]), name=f"{n}.gpx"), name=str(n), max_gap_m=50
        )
        for n in range(-3, 4)
    ]
    [note] = incident.run(sortie=sorties).notes
    assert note.startswith("Small drops (gaps) add up")


def test_searching_off_a_small_map_is_noted(incident):
    extent = {**incident.place, "width_m": 1000, "height_m": 1000}
    [note] = incident.run(map=extent, sortie=[walk(incident.gpx(line((-600, 0), (600, 0))))]).notes
    assert "'team' went off the map" in note
