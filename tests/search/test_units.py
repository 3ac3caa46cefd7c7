"""Lengths, speeds and positions, as people in the field write them."""

import re

import numpy as np
import pytest

from tableball.search import PlanError
from tableball.search.grid import distances
from tableball.search.plan_file import read_plan
from tableball.search.positions import read_degrees
from tests.search.incidents import EARTH, line

HERE = {"name": "fix", "lat": 46.5, "lon": 8}


def test_every_table_takes_other_units(incident):
    track = incident.gpx(line((0, 0), (100, 0)))
    path = incident.write(
        map={"lat": "46 30 N", "lon": "8°E", "width_km": 9, "height_nm": 2},
        scenario=[HERE | {"rings_nm": [0.5, 1, 2, 4]}],
        sortie=[{"name": "a", "track": track, "sweep_width_ft": 100, "max_speed_kt": 10}],
        next={"sweep_width_nm": 0.1, "speed_kt": 5},
    )
    plan, _ = read_plan(path)
    assert (plan.map.lat, plan.map.width_m, plan.map.height_m) == (46.5, 9000, 3704)
    assert plan.scenario[0].rings_m == [926, 1852, 3704, 7408]
    [sortie] = plan.sortie
    assert (sortie.sweep_width_m, sortie.max_speed_kmh) == pytest.approx((30.48, 18.52))
    assert (plan.next.sweep_width_m, plan.next.speed_kmh) == pytest.approx((185.2, 9.26))
    assert (plan.length_unit, plan.speed_unit) == ("nm", "kt")
    plain, _ = read_plan(incident.write())
    assert (plain.length_unit, plain.speed_unit) == ("m", "kmh")


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"cell_km": 1}, "cell_m and cell_km are the same key"),
        (
            {"scenario": [HERE | {"sigma_nm": -1}]},
            "sigma_nm: should be at least 5.39957e-05, not -1",
        ),
        ({"scenario": [HERE | {"sigma_nm": "1"}]}, "sigma_nm: this should be a number"),
        ({"scenario": [HERE | {"sigma_km": True}]}, "sigma_km: should be a valid number"),
        ({"scenario": [HERE | {"rings_km": [1, 2, 3, -4]}]}, "rings_km: should be at least 0.0001"),
        (
            {"scenario": [HERE | {"sigma_ft": 9, "rings_km": [1, 2, 3, 4]}]},
            "sigma_ft does not go with lat + lon + rings_km",
        ),
        ({"next": {"speed_kts": 5}}, "unknown key 'speed_kts'; did you mean 'speed_kt'?"),
        ({"next": {"swath_ft": 5}}, "give swath_ft + pod, or sweep_width_m"),
        ({"next": {"swath_m": 5, "pod": 1, "searchers": 2}}, "searchers does not go with swath_m"),
        ({"next": {"platform": "helicopter"}}, "'aircraft' or 'drone', not 'helicopter'"),
        ({"next": {"swath_m": -5, "pod": 1}}, "swath_m: should be greater than"),
        ({"scenario": [HERE | {"lat": "8°E", "sigma_m": 9}]}, "lat: '8°E' should have N or S"),
        ({"scenario": [HERE | {"lat": "96°N", "sigma_m": 9}]}, "beyond ±90"),
    ],
)
def test_messages_name_the_key_as_typed(incident, plan, cause):
    with pytest.raises(PlanError, match=rf"\A[^\n]*{re.escape(cause)}[^\n]*\Z"):
        read_plan(incident.write(**plan))


@pytest.mark.parametrize(
    ("text", "axis", "degrees"),
    [
        ("46°30.0'N", "lat", 46.5),
        ("46 30.0 N", "lat", 46.5),
        ("N46°30'15\"", "lat", 46 + 30 / 60 + 15 / 3600),
        ("46°\N{NO-BREAK SPACE}30′ 15,5″ s", "lat", -(46 + 30 / 60 + 15.5 / 3600)),
        ("46º30’15”N", "lat", 46 + 30 / 60 + 15 / 3600),
        ("46°30'15''N", "lat", 46 + 30 / 60 + 15 / 3600),
        ("46°30'.6 North", "lat", 46.51),
        ("008°06,0'W", "lon", -8.1),
        ("070-45.0W", "lon", -70.75),
        ("4630.6N", "lat", 46.51),
        ("00815.0 W", "lon", -8.25),
        ("\N{MINUS SIGN}0°30'", "lon", -0.5),
        ("8,25° E", "lon", 8.25),
    ],
)
def test_positions(text, axis, degrees):
    assert read_degrees(text, axis) == pytest.approx(degrees)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("46°30'E", "should have N or S"),
        ("46°60.0'N", "less than 60"),
        ("46 30 75 N", "less than 60"),
        ("-46°30'S", "both a sign and a letter"),
        ("46.5°30'N", "only the last number"),
        *[(text, "not a position") for text in ("", "4630.0", "N46S", '46°15"N', "46N 8E")],
    ],
)
def test_bad_positions(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_degrees(text, "lat")


@pytest.mark.parametrize("degrees", [1e-4, 0.0099, 3])
def test_distances_are_those_of_geodesics(degrees):
    rng = np.random.default_rng(0)
    start = np.column_stack([rng.uniform(-180, 180, 500), np.linspace(-1, 1, 500) * (90 - degrees)])
    end = start + rng.uniform(-degrees, degrees, start.shape)
    assert distances(start, end) == pytest.approx(
        EARTH.inv(*start.T, *end.T)[2], rel=1e-8, abs=1e-8
    )


def test_a_position_outside_quotes(incident):
    with pytest.raises(PlanError, match="put a position in double quotes"):
        read_plan(incident.folder / incident.file("plan.toml", "lat = 46°30.0'N"))
