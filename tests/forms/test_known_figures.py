"""The textbook's figures for the four forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tableball as tb
from models import cats_and_dogs, screening, weekend
from tableball.forms import CannotAnswer, Forecast, Parametric, Point, Table

EDGES = np.linspace(-3, 3, 25)
NEAR = {"x": slice(-1.25, -0.25), "y": slice(-1, 0)}
FAR = {"x": slice(-2.25, -1.25), "y": slice(0.75, 1.75)}


def any_rain(days):
    return (days["saturday"] == "rain") | (days["sunday"] == "rain")


def test_the_point_is_near_the_cat_and_has_no_dog(pets):
    mode = pets.sum_out("animal").to_point()
    assert_allclose([mode["x"], mode["y"]], [-0.7913, -0.5933], atol=5e-5)
    labelled = pets.to_point()
    assert_allclose([labelled["x"], labelled["y"]], [-0.8, -0.6], atol=1e-6)
    with pytest.raises(CannotAnswer, match="no second guess"):
        labelled.condition(animal="dog")


@pytest.mark.parametrize(("width", "cells"), [(0.25, 576), (0.125, 2304)])
def test_cells_of_the_plane(pets, width, cells):
    table = pets.sum_out("animal").to_table(np.arange(-3, 3.01, width), rule="centre")
    assert table.probabilities.size == cells


def test_a_table_of_a_photo_is_refused():
    pixel = stats.norm()
    photo = Parametric({f"pixel {i}": pixel for i in range(3072)})
    with pytest.raises(CannotAnswer, match="cell count of 4,241 digits"):
        photo.to_table(EDGES)


def test_one_normal(pets):
    normal = pets.to_normal()
    mean, cov = normal.moments()
    assert_allclose(mean, [0.05, 0.05], rtol=1e-12)
    assert_allclose(cov, [[1.155, 0.5525], [0.5525, 0.855]], rtol=1e-12)
    places = [{"x": 0.05, "y": 0.05}, {"x": -0.8, "y": -0.6}]
    densities = [f"{form.density(at):.3f}" for at in places for form in (normal, pets)]
    assert densities == ["0.193", "0.091", "0.134", "0.265"]


@pytest.mark.parametrize(
    ("box", "chance", "cat", "by_table", "by_normal"),
    [(NEAR, 0.2045112, 0.9757895, 0.2074, 0.1289), (FAR, 0.0011175, 0.6379546, 0.0011, 0.0025)],
)
def test_boxes(pets, box, chance, cat, by_table, by_normal):
    for exact in (pets, pets.to_table(EDGES)):
        assert exact.prob(box).value == pytest.approx(chance, abs=5e-8)
        assert exact.condition(box).prob(animal="cat").value == pytest.approx(cat, abs=5e-8)
        assert exact.prob(box).method == "exact"

    table, normal = pets.to_table(EDGES, rule="centre"), pets.to_normal()
    assert table.prob(box).value == pytest.approx(by_table, abs=5e-5)
    assert normal.prob(box).value == pytest.approx(by_normal, abs=5e-5)
    assert table.prob(box).method == normal.prob(box).method == "approximation"
    with pytest.raises(CannotAnswer, match=r"no variable 'animal'.*Table"):
        normal.condition(box).prob(animal="cat")

    counted = tb.solve(cats_and_dogs.model()).to_sampler().prob(box, draws=200_000, random_seed=0)
    assert abs(counted.value - chance) < 4 * counted.error


def test_about_eleven_draws_land_in_the_far_box(pets):
    given = pets.to_sampler().condition(FAR)
    shares = [given.prob(animal="cat", random_seed=seed) for seed in range(100)]
    assert np.mean([share.kept for share in shares]) == pytest.approx(11.175, abs=4 * 0.334)
    assert np.mean([share.reliable for share in shares]) < 0.05


def test_the_weekend():
    table = Table(saturday={"rain": 0.6, "dry": 0.4}, sunday={"rain": 0.3, "dry": 0.7})
    assert table.prob(any_rain).value == pytest.approx(0.72)
    assert tb.solve(weekend.model()).to_table().prob(any_rain).value == pytest.approx(0.72)

    tens = [table.to_sampler().prob(any_rain, draws=10, random_seed=seed) for seed in range(400)]
    assert np.std([ten.value for ten in tens]) == pytest.approx(np.sqrt(0.72 * 0.028), rel=0.15)
    assert not any(ten.reliable for ten in tens)

    assert table.to_point() == Point(saturday="rain", sunday="dry")
    with pytest.raises(CannotAnswer, match="A Table"):
        table.to_point().prob(any_rain)


@pytest.mark.parametrize(("draws", "sd"), [(100, 0.06), (10_000, 0.006)])
def test_the_album(album, draws, sd):
    assert album.condition(animal="cat").prob(place="in").value == pytest.approx(0.8)
    cats = album.to_sampler().condition(animal="cat")
    shares = [cats.prob(place="in", draws=draws, random_seed=seed) for seed in range(400)]
    assert np.std([share.value for share in shares]) == pytest.approx(sd, rel=0.15)
    assert np.mean([share.error for share in shares]) == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize(("prevalence", "kept", "ill"), [(0.01, 585, 90), (1e-4, 501, 0.9)])
def test_screening_by_counting(prevalence, kept, ill):
    health = tb.solve(screening.model(prevalence=prevalence), power=0).to_table()
    test = Table([[0.95, 0.05], [0.1, 0.9]], health=["healthy", "ill"], result=["-", "+"])
    assert round(10_000 * (health * test).prob(result="+").value) == kept
    assert 10_000 * (health * test).prob(result="+", health="ill").value == pytest.approx(ill)

    positives = (health * test).to_sampler().condition(result="+")
    runs = [positives.prob(health="ill", random_seed=seed) for seed in range(100)]
    assert np.mean([run.kept for run in runs]) == pytest.approx(kept, abs=4 * np.sqrt(kept / 100))
    assert np.mean([run.hits for run in runs]) == pytest.approx(ill, abs=4 * np.sqrt(ill / 100))
    for run in runs:
        assert f"in {run.kept} draws kept of 10,000" in str(run)
        assert str(run).startswith("too few hits") == (ill < 1)


def test_the_cost_of_discarding():
    assert str(Forecast(100, 0.8, 2)) == "100 draws cost about 125 calls (250 s)"
    assert str(Forecast(100, 1e-4, 2)) == "100 draws cost about 1,000,000 calls (23 days)"
