"""What a track sweeps, and what is dropped from it."""

import numpy as np
import pytest
from scipy import integrate, stats

from tableball.search.detection import gain, track_exposure
from tableball.search.grid import Grid
from tests.search.incidents import Incident, box, line, walk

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


def test_a_team_sweeps_the_sum_of_its_widths(incident):
    result = incident.run(sortie=[walk(incident.gpx(PASS), searchers=3)])
    assert result.cumulative_pos == pytest.approx(60 * stats.norm.pdf(0, scale=400), rel=0.01)


@pytest.mark.parametrize("factor", [0.01, 0.3, 1, 2, 5])
def test_the_gain_scales_the_sweep_width(factor):
    across = Grid(0, 100, 0.1, rows=2000, columns=1)
    exposure = track_exposure(np.array([[-500, 0]]), np.array([[500, 0]]), 20).on(across)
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


def account(incident, *sorties, **plan):
    """Return the last sortie's metres, by what became of them, having checked that they add up."""
    *_, track = incident.run(sortie=list(sorties), **plan).tracks.values()
    metres = {"searched": track.searched_m, **track.dropped_m}
    assert sum(metres.values()) == pytest.approx(track.recorded_m, abs=1e-4)
    return {reason: round(own) for reason, own in metres.items() if round(own)}


def test_segments_are_never_joined(incident):
    track = incident.gpx(line((0, 0), (100, 0)), line((0, 150), (100, 150)))
    assert account(incident, walk(track)) == {"searched": 200}


def test_a_silence_is_a_gap_unless_the_logger_is_slow(incident):
    points = np.vstack([line((0, 0), (400, 0)), line((1000, 0), (1400, 0))])
    assert account(incident, walk(incident.gpx(points))) == {"searched": 800, "gaps": 600}
    assert account(incident, walk("track.gpx", max_gap_s=700)) == {"searched": 1400}
    assert account(incident, walk(incident.gpx(points, times=None)))["gaps"] == 600
    assert account(incident, walk(incident.gpx(line((0, 0), (1800, 0), 600)))) == {"searched": 1800}


def test_a_wild_fix_is_a_gap(incident):
    points = line((0, 0), (400, 0))
    points[10] = (200, 5e6)
    metres = account(incident, walk(incident.gpx(points, times=20 * np.arange(21))))
    assert metres == {"searched": 360, "gaps": pytest.approx(1e7, rel=1e-6)}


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
    assert account(incident, copy, walk(timed)) == {"driving": 2000}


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
