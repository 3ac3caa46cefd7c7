import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from tableball import NoPosterior
from tableball.forms import CannotAnswer, Parametric, Point, Table

DISEASES = ["migraine", "glaucoma", "hypertension"]
PRIOR, MRI, BLOOD = (Table(x, disease=DISEASES) for x in ([4, 3, 3], [1, 0.05, 1], [0.6, 1, 0.1]))
HALVES = Table([1, 3], x=pd.IntervalIndex.from_breaks([0, 0.5, 2]))


def test_and_or_and_tempering():
    assert_allclose((PRIOR * MRI * BLOOD).probabilities, np.array([0.24, 0.015, 0.03]) / 0.285)
    assert_allclose((PRIOR * MRI**0.5).probabilities, [0.521, 0.087, 0.391], atol=5e-4)
    assert (PRIOR * MRI**0.5).entropy() == pytest.approx(0.920, abs=5e-4)
    assert PRIOR.mix(PRIOR * BLOOD).prob(disease="hypertension").value == pytest.approx(
        0.176, abs=5e-4
    )
    assert_allclose(PRIOR.mix(MRI, weight=1).probabilities, MRI.probabilities)
    assert_allclose(
        (PRIOR * Table([1, 0, 0], disease=DISEASES) ** 0).probabilities, [0.4, 0.3, 0.3]
    )


def test_states_and_dims_are_matched_by_name(album):
    turned = Table(album.probabilities.T[::-1, ::-1])
    xr.testing.assert_allclose(album.mix(turned).probabilities, album.probabilities)
    xr.testing.assert_allclose((album * turned).probabilities, (album**2).probabilities)


def test_pandas_brings_its_own_labels():
    photos = pd.DataFrame({"animal": ["dog", "cat", "cat"], "place": ["in", "in", "out"]})
    table = Table(pd.crosstab(photos.animal, photos.place))
    assert table.condition(place="in").prob(animal="cat").value == pytest.approx(0.5)
    with pytest.raises(TypeError, match="its own labels"):
        Table(photos.animal.value_counts(), animal=["dog", "cat"])


def test_thousands_of_updates_do_not_underflow():
    heads, tails = (Table(x, coin=["fair", "biased"]) for x in ([0.5, 0.8], [0.5, 0.2]))
    belief = Table(coin={"fair": 1, "biased": 1})
    for _ in range(3000):
        belief *= heads
    assert belief.log_probabilities.sel(coin="fair") == pytest.approx(3000 * np.log(0.5 / 0.8))
    assert belief.condition(coin=["fair"]).prob(coin="fair").value == 1
    log_odds = 3000 * np.log(0.8 / 0.5) + 1539 * np.log(0.2 / 0.5)
    recovered = (belief * tails**1539).prob(coin="biased").value
    assert recovered == pytest.approx(1 / (1 + np.exp(-log_odds)), rel=1e-9)


def test_numbers_take_ranges_with_both_ends():
    die = Table.from_logs(np.full(6, -5000), face=range(1, 7))
    assert die.prob(face=slice(2, 4)).value == pytest.approx(0.5)
    assert die.condition(lambda d: d["face"] % 2 == 0).prob(face=[1, 2]).value == pytest.approx(
        1 / 3
    )
    assert die.density(face=3).value == pytest.approx(1 / 6)
    assert_allclose(die.to_parametric().moments()[1], [[35 / 12]])


def test_cells():
    cut = HALVES.prob(x=slice(0, 1))
    assert (cut.method, cut.value, cut.error) == ("cells", pytest.approx(0.5), pytest.approx(0.5))
    assert HALVES.density(x=1).value == pytest.approx(0.5)
    assert HALVES.density(x=1).method == "approximation"
    assert Table([1, 2], x=pd.IntervalIndex.from_breaks([0, 0.5, 2])).to_point() == Point(x=0.25)
    assert_allclose(np.ravel(HALVES.to_parametric().moments()[1]), stats.uniform(0, 2).var())
    assert (
        stats.kstest(HALVES.to_sampler().run(5000, 0)["x"], stats.uniform(0, 2).cdf).pvalue > 1e-4
    )
    assert (HALVES * HALVES).prob(x=slice(0, 0.5)).method == "approximation"


def test_a_table_of_draws_stays_an_estimate(album):
    draws = album.to_sampler().run(500, random_seed=0)
    direct, tabled = (x.condition(animal="cat").prob(place="in") for x in (draws, draws.to_table()))
    assert (tabled.kept, tabled.hits, tabled.calls) == (direct.kept, direct.hits, 500)
    assert tabled.error == pytest.approx(direct.error)
    assert not draws.to_table().prob(animal="bird").reliable
    assert (draws.to_table() * album).prob(animal="cat").method == "approximation"


def test_a_product_too_large_is_refused_before_it_is_allocated():
    first, second = Table(np.ones(5000), a=range(5000)), Table(np.ones(5000), b=range(5000))
    tracemalloc.start()
    with pytest.raises(CannotAnswer, match="25,000,000 cells"):
        first * second
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_a_table_cannot_be_changed_from_outside():
    weights = np.array([1.0, 3.0])
    table = Table(weights, x=["a", "b"])
    weights[0] = table.probabilities[0] = table.log_probabilities[0] = 100
    assert table.prob(x="a").value == pytest.approx(0.25)


def test_a_point():
    point = Point(a="rain") * Point({"b c": 2.0})
    assert point.condition({"b c": slice(1, 3)}) == point
    assert point.condition(a="rain") == point.sum_out("a") == Point({"b c": 2.0})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Table(x={"a": -1, "b": 2}), ValueError, "not negative, but x = a has -1"),
        (lambda: Table([1, np.nan], x=["a", "b"]), ValueError, "x = b has nan"),
        (lambda: Table([1, np.inf], x=["a", "b"]), ValueError, "x = b has inf"),
        (lambda: Table([0, 0], x=["a", "b"]), ValueError, "every cell .* weight zero"),
        (lambda: Table([1, 2, 3], x=["a", "b"]), ValueError, r"shape \(3,\).*x has 2"),
        (lambda: Table([1, 2], x=["a", "a"]), ValueError, "'a' twice"),
        (lambda: Table([1, 2], x="ab"), ValueError, "list of its states"),
        (lambda: Table({"a": 1}), TypeError, "a name for each variable"),
        (lambda: Table(x=["a", "b"]), TypeError, "states and their weights"),
        (lambda: Table.from_logs([0, np.nan], x=[0, 1]), ValueError, "NaN"),
        (lambda: PRIOR * Table(disease={"migraine": 1, "flu": 1}), ValueError, "only one.*'flu'"),
        (lambda: PRIOR.mix(HALVES), ValueError, "same variables"),
        (lambda: PRIOR.mix(MRI, 1.5), ValueError, "between 0 and 1"),
        (lambda: PRIOR**-1, ValueError, "at least 0"),
        (lambda: Table(x={0: 1, 1: 0}) * Table(x={0: 0, 1: 1}), NoPosterior, "contradict"),
        (lambda: Table(x={0: 1, 1: 0}).condition(x=[1]), NoPosterior, "probability zero"),
        (lambda: PRIOR.prob(disease="flu"), KeyError, "no state 'flu'"),
        (lambda: PRIOR.prob(illness="flu"), KeyError, "no variable 'illness'"),
        (lambda: PRIOR.prob(disease=slice(0, 1)), TypeError, "no order"),
        (lambda: PRIOR.prob("migraine"), TypeError, "name=value"),
        (lambda: PRIOR.prob(lambda d: True), TypeError, "a bool for each"),
        (lambda: PRIOR.sum_out("disease"), ValueError, "no variable would be left"),
        (lambda: PRIOR * Parametric(x=stats.norm()), TypeError, r"to_table\(\)"),
        (lambda: PRIOR.to_parametric(), CannotAnswer, "labels. A Table"),
        (lambda: HALVES.prob(x=0.3), CannotAnswer, "continuous"),
        (lambda: HALVES.prob(x=slice(1, 0)), ValueError, "low ≤ high"),
        (lambda: HALVES.prob(x=slice(np.nan, 1)), ValueError, "low ≤ high"),
        (lambda: HALVES.prob(lambda d: d["x"] > 1), CannotAnswer, "A Sampler"),
        (lambda: HALVES.density(x=5), CannotAnswer, "A Parametric"),
        (lambda: Point(x=1).density(x=1), CannotAnswer, "A Parametric"),
        (lambda: Point(x=1) * Point(x=2), CannotAnswer, "A Table"),
        (lambda: Point(x=np.nan), ValueError, "one number or label"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
