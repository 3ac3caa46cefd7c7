"""What a track sweeps, and what is dropped from it."""

import json

import numpy as np
import pytest
from scipy import integrate, stats

from tableball.search.detection import gain, track_exposure
from tableball.search.grid import Grid
from tableball.search.legs import Legs
from tests.search.incidents import Incident, account, box, degrees, line, walk

PASS = line((-2000, 0), (2000, 0))


@pytest.mark.parametrize("cell_m", [100, 25, 10])
@pytest.mark.parametrize("origin", [(20, 0), (25, 70), (179.995, -17)])
def test_a_pass_through_a_normal(tmp_path, origin, cell_m):
    incident = Incident(tmp_path, origin)
    result = incident.run(cell_m=cell_m, sortie=[walk(incident.gpx(PASS))])
    assert result.cumulative_pos == pytest.approx(20 * stats.norm.pdf(0, scale=400), rel=0.002)
    assert result.posterior.sum() + result.off_map == pytest.approx(1)


@pytest.mark.parametrize("cell_m", [100, 20, 5])
def test_one_pass_over_a_square_sweeps_its_width(incident, cell_m):
    square = {"name": "field", "polygons": incident.polygons({"field": box(-50, -50, 50, 50)})}
    result = incident.run(cell_m=cell_m, scenario=[square], sortie=[walk(incident.gpx(PASS))])
    assert result.cumulative_pos == pytest.approx(0.2, rel=0.005)


def test_a_tangle_of_sorties_does_not_depend_on_the_cell_size(incident):
    rng = np.random.default_rng(0)
    sorties = [
        walk(incident.gpx(rng.normal(0, 30, (150, 2)).cumsum(0), name=f"{w}.gpx"), w, name=str(w))
        for w in (8, 30, 120)
    ]
    outline = [(0, 0), (700, 100), (200, 600), (0, 0)]
    sorties.append({"name": "dog", "area": incident.polygons({"wood": outline}), "pod": 0.7})
    rings = {"name": "rings", **incident.place, "rings_m": [200, 500, 900, 2000]}
    scenarios = [incident.normal(150), rings]
    coarse, *finer = (
        incident.run(cell_m=cell_m, scenario=scenarios, sortie=sorties) for cell_m in (900, 70, 11)
    )
    for result in finer:
        assert result.cumulative_pos == pytest.approx(coarse.cumulative_pos, rel=0.002)
        assert result.scenario_weights == pytest.approx(coarse.scenario_weights, rel=0.002)


def test_random_passes_follow_the_exponential_law(incident):
    """Two crossing passes miss independently, so they share an area of the width squared."""
    field = {"name": "field", "polygons": incident.polygons({"f": box(-200, -200, 200, 200)})}
    track = incident.gpx(line((-900, 13), (900, 13)), line((-31, -900), (-31, 900)))
    result = incident.run(scenario=[field], sortie=[walk(track, 80)])
    assert result.cumulative_pos == pytest.approx(1 - (1 - 80 / 400) ** 2, rel=0.003)


def test_a_team_well_apart_sweeps_the_sum_of_its_widths(incident):
    result = incident.run(sortie=[walk(incident.gpx(PASS), searchers=3, spacing_m=55)])
    assert result.cumulative_pos == pytest.approx(60 * stats.norm.pdf(0, scale=400), rel=0.01)


@pytest.mark.parametrize("factor", [0.01, 0.3, 1, 2, 5])
def test_the_gain_scales_the_sweep_width(factor):
    across = Grid(0, 100, 0.1, rows=2000, columns=1)
    exposure = track_exposure(Legs(*map(np.array, ([[-500, 0]], [[500, 0]], [1000]))), 20).on(
        across
    )
    assert -np.expm1(-gain(factor) * exposure).sum() * 0.1 == pytest.approx(20 * factor, rel=1e-4)


def test_a_missed_pass_revises_the_sweep_width(incident):
    field = {"name": "field", "polygons": incident.polygons({"f": box(-200, -80, 200, 80)})}
    result = incident.run(
        scenario=[field],
        sensor=[{"name": "eyes", "works": 0.9, "sweep_width_cv": 0.4}],
        sortie=[walk(incident.gpx(PASS), 30, sensor="eyes")],
    )

    def weighted(f, power):
        return f**power * stats.gamma.pdf(f, 6.25, scale=0.16) * (1 - 0.9 * f * 30 / 160)

    missed, first = (integrate.quad(weighted, 0, 5, args=(power,))[0] for power in (0, 1))
    posterior = result.sensors["eyes"].posterior
    assert result.cumulative_pos == pytest.approx(1 - missed, rel=0.005)
    assert 1 - posterior["sweep_width_factor"].mean() == pytest.approx(1 - first / missed, rel=0.02)
    assert np.exp(posterior.log_evidence) == pytest.approx(1 - result.cumulative_pos, rel=1e-6)


def test_segments_are_never_joined(incident):
    track = incident.gpx(line((0, 0), (100, 0)), line((0, 150), (100, 150)))
    assert account(incident, walk(track)) == {"searched": 200}


def test_a_silence_is_a_gap_unless_the_logger_is_slow_or_there_are_no_times(incident):
    points = np.vstack([line((0, 0), (400, 0)), line((1000, 0), (1400, 0))])
    late = incident.gpx(points, times=points[:, 0] + 200 * (points[:, 0] > 500))
    assert account(incident, walk(late)) == {"searched": 800, "gaps": 600}
    assert account(incident, walk(late, max_gap_s=900)) == {"searched": 1400}
    at_the_same_pace = incident.gpx(points, times="walking")
    assert account(incident, walk(at_the_same_pace)) == {"searched": 800, "gaps": 600}
    simplified = incident.gpx(points, times=None)
    assert account(incident, walk(simplified)) == {"searched": 1400}
    assert "600 m in long legs" in incident.run(sortie=[walk(simplified)]).notes[-1]
    assert account(incident, walk(simplified, max_gap_m=500))["gaps"] == 600
    assert account(incident, walk(incident.gpx(line((0, 0), (1800, 0), 600)))) == {"searched": 1800}


def test_a_simplified_line_keeps_a_long_leg_with_a_pause_in_it(incident):
    x = np.cumsum([0, 20, 45, 30, 70, 25, 900, 60, 20, 35])
    track = incident.gpx(np.column_stack([x, 0 * x]), times=x + 600 * (x > 500))
    assert account(incident, walk(track)) == {"searched": 1205}


def test_with_no_times_a_leg_too_long_for_the_platform_is_a_gap(incident):
    points = np.vstack([line((0, 0), (400, 0)), line((9000, 0), (9400, 0))])
    track = incident.gpx(points, times=None)
    assert account(incident, walk(track))["gaps"] == 8600
    assert "gaps" not in account(incident, walk(track, platform="boat"))


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("where", "wild"),
    [([10], (200, 5e6)), ([10], (200, 700)), ([5, 6, 7, 15], (9e4, 0)), ([3, 7, 11], (0, -3000))],
)
def test_wild_fixes_are_removed_and_their_neighbours_joined(incident, timed, where, wild):
    points = line((0, 0), (800, 0))
    points[where] = wild
    track = incident.gpx(points, times=20 * np.arange(41) if timed else None)
    metres = account(incident, walk(track))
    assert metres.keys() == {"searched", "outliers"}
    assert metres["searched"] == 800


@pytest.mark.parametrize("every", [2, 8])
def test_fixes_at_zero_are_removed(incident, every):
    rows = degrees(line((0, 0), (820, 0))[:41])
    rows[1::every] = 0
    rows = np.vstack([[0, 0], rows, [0, 0]])
    track = json.dumps({"type": "LineString", "coordinates": rows.tolist()})
    result = incident.run(sortie=[walk(incident.file("a.json", track))])
    assert result.tracks["team"].searched_m == pytest.approx(800)
    assert f"without {2 + 40 // every} outlying fixes" in result.notes[-1]


def test_a_time_out_of_turn_cuts_nothing(incident):
    times = 20.0 * np.arange(41)
    times[[9, 30]] = 5e4, -5e4
    assert account(incident, walk(incident.gpx(line((0, 0), (800, 0)), times=times))) == {
        "searched": 800
    }


def test_the_turns_of_simplified_lanes_are_no_outliers(incident):
    turns = [line((900 * (n % 2), 40 * n), (900 * (n % 2), 40 * n + 40), 10) for n in range(6)]
    track = incident.gpx(np.vstack(turns), times=None)
    assert account(incident, walk(track, jitter_m=0)) == {"searched": 5 * 900 + 6 * 40}


@pytest.mark.parametrize("sd", [1, 3, 5, 10])
@pytest.mark.parametrize("interval", [1, 5])
def test_a_noisy_receiver_does_not_lengthen_a_walk(incident, sd, interval):
    x = np.arange(0, 2001, interval)
    points = np.column_stack([x, 0 * x]) + np.random.default_rng(0).normal(0, sd, (len(x), 2))
    searched = account(incident, walk(incident.gpx(points, times=x)))["searched"]
    assert searched == pytest.approx(2000, rel=0.04)


def test_driving_is_not_searching(incident):
    points = line((-1000, 0), (600, 0))
    times = np.append(0, np.where(points[1:, 0] <= 0, 1, 20).cumsum())
    track = incident.gpx(points, times=times)
    assert account(incident, walk(track)) == {"searched": 600, "driving": 1000}
    assert account(incident, walk(track, max_speed_kmh=80)) == {"searched": 1600}


def test_standing_still_is_not_searching_but_slow_walking_is(incident):
    noise, times = np.random.default_rng(0).normal(0, 3, (121, 2)), 5 * np.arange(121)
    standing = account(incident, walk(incident.gpx(noise, times=times)))
    assert sum(standing.values()) == pytest.approx(120 * 3 * np.sqrt(np.pi), rel=0.15)  # 638 m
    assert standing["standing_still"] > 0.95 * sum(standing.values())

    creeping = incident.gpx(line((0, 0), (60, 0), 0.5), times=times)
    assert account(incident, walk(creeping)) == {"searched": 60}


def test_jitter_does_not_lengthen_a_walk(incident):
    points = line((0, 0), (1500, 0), 2) + np.random.default_rng(0).normal(0, 2, (751, 2))
    metres = account(incident, walk(incident.gpx(points, times=2 * np.arange(751))))
    assert metres["searched"] == pytest.approx(1500, rel=0.05)
    assert metres["jitter"] > 1000


@pytest.mark.parametrize(
    ("second", "sensor", "fate"),
    [
        ({}, {}, "duplicates"),
        ({"times": None}, {}, "duplicates"),
        ({"start": 9000}, {}, "searched"),
        ({}, {"sensor": "voice"}, "searched"),
    ],
)
def test_a_copy_is_dropped_but_a_second_pass_counts(incident, second, sensor, fate):
    points = line((0, 0), (500, 0))
    again = walk(incident.gpx(points, name="again.gpx", **second), name="again", **sensor)
    metres = account(incident, walk(incident.gpx(points)), again, sensor=[{"name": "voice"}])
    assert metres == {fate: 500}


def test_repeated_points_and_times_are_harmless(incident):
    points = np.repeat(line((0, 0), (500, 0), 5), 2, axis=0)
    track = incident.gpx(points, times=points[:, 0] // 10 * 10)
    assert account(incident, walk(track)) == {"searched": 500}


def test_a_drive_is_seen_through_shared_times_and_an_untimed_copy(incident):
    points = line((-1000, 0), (1000, 0))
    timed = incident.gpx(points, times=np.arange(len(points)) // 2 * 2)
    copy = walk(incident.gpx(points, name="copy.gpx", times=None), name="copy")
    assert account(incident, copy, walk(timed, platform="foot")) == {"driving": 2000}


def test_useless_times_are_set_aside(incident):
    result = incident.run(sortie=[walk(incident.gpx(PASS, times=np.linspace(0, 1, len(PASS))))])
    assert result.tracks["team"].searched_m == pytest.approx(4000)
    assert "no usable times" in result.notes[0]


def test_leaving_the_map_and_coming_back(incident):
    extent = {**incident.place, "width_m": 1000, "height_m": 1000}
    track = incident.gpx([(0, -200), (900, -200), (900, 200), (0, 200)])
    assert account(incident, walk(track), map=extent) == {"searched": 1000, "off_map": 1200}


def test_a_track_just_outside_sees_in(incident):
    field = {"name": "field", "polygons": incident.polygons({"f": box(-500, -500, 500, 500)})}
    track = incident.gpx(line((-900, 500.1), (900, 500.1)))
    extent = {**incident.place, "width_m": 1000, "height_m": 1000}
    result = incident.run(map=extent, scenario=[field], sortie=[walk(track, 40)])
    assert result.tracks["team"].searched_m == 0
    assert result.cumulative_pos == pytest.approx(0.02, rel=0.01)
