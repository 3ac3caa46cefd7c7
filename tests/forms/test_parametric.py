import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from tableball import NoPosterior
from tableball.forms import CannotAnswer, Parametric, Table

NORMAL = stats.multivariate_normal([1, -1], [[2, 0.9], [0.9, 1]])
PLANE, LINE = Parametric({("x", "y"): NORMAL}), Parametric(x=stats.norm())


def mass(x, y):
    return integrate.dblquad(lambda b, a: NORMAL.pdf([a, b]), *x, *y, epsabs=1e-11)[0]


def test_a_normal_given_a_value():
    truth = stats.norm(-1 + 0.9 / 2 * (3 - 1), np.sqrt(1 - 0.9**2 / 2))
    given = PLANE.condition(x=3)
    assert given.names == ("y",)
    assert given.prob(y=slice(0, None)).value == pytest.approx(truth.sf(0))
    assert given.density(y=0.2).value == pytest.approx(truth.pdf(0.2))


def test_a_range_still_binds_once_its_variable_is_summed_out():
    given = PLANE.condition(x=slice(0, 1)).sum_out("x")
    total = mass((0, 1), (-12, 12))
    assert given.prob(y=slice(-1, 0)).value == pytest.approx(mass((0, 1), (-1, 0)) / total)
    along = integrate.quad(lambda x: NORMAL.pdf([x, 0.3]), 0, 1)[0]
    assert given.density(y=0.3).value == pytest.approx(along / total)
    assert (given * LINE).prob(x=slice(None, 0)).value == pytest.approx(0.5)


def test_a_label_given_a_position(pets):
    cat, dog = stats.norm(-0.8, 0.55).pdf(0.1), stats.norm(0.9, 0.75).pdf(0.1)
    assert pets.condition(x=0.1).prob(animal="cat").value == pytest.approx(cat / (cat + dog))


def test_conditioned_components_keep_their_weights():
    parts = {"a": LINE.condition(x=slice(2, None)), "b": LINE}
    mixed = Parametric.mixture(Table(kind={"a": 1, "b": 3}), parts)
    assert mixed.prob(kind="a").value == pytest.approx(0.25)
    counted = mixed.to_sampler().prob(kind="a", draws=100_000, random_seed=0)
    assert abs(counted.value - 0.25) < 4 * counted.error


def test_far_tails_keep_their_digits():
    assert LINE.prob(x=slice(20, 21)).value == pytest.approx(stats.norm.sf(20), rel=1e-8, abs=0)
    beyond = LINE.condition(x=slice(50, None)).prob(x=slice(None, 50.01))
    assert beyond.value == pytest.approx(stats.truncnorm(50, np.inf).cdf(50.01))


def test_three_dimensions_state_their_error():
    space = Parametric({("x", "y", "z"): stats.multivariate_normal(cov=0.5 + 0.5 * np.eye(3))})
    orthant = space.prob(dict.fromkeys("xyz", slice(0, None)))
    assert abs(orthant.value - 0.25) < orthant.error < 1e-4


@pytest.mark.parametrize(
    ("law", "mode"),
    [
        (stats.beta(2, 11), 1 / 11),
        (stats.expon(), 0),
        (stats.poisson(1e6 + 0.5), 1e6),
        (stats.norm(1e6, 1e-3), 1e6),
    ],
)
def test_modes(law, mode):
    assert Parametric(x=law).to_point()["x"] == pytest.approx(mode, abs=1e-6)


def test_modes_within_limits():
    assert LINE.condition(x=slice(3, 4)).to_point()["x"] == pytest.approx(3)
    assert Parametric(k=stats.poisson(2)).condition(k=[4, 7]).to_point()["k"] == 4


@pytest.mark.parametrize(
    "law",
    [
        stats.poisson(3, loc=0.5),
        stats.randint(-2, 3),
        stats.rv_discrete(values=([0.5, 2, 7], [0.2, 0.3, 0.5]))(),
    ],
)
def test_discrete_tables(law):
    chances = Parametric(k=law).to_table().probabilities
    assert_allclose(chances, law.pmf(chances.k), atol=1e-12)


def test_a_table_far_out_in_a_tail():
    law = stats.poisson(2)
    table = Parametric(k=law).condition(k=slice(50, None)).to_table()
    assert table.prob(k=50).value == pytest.approx(law.pmf(50) / law.sf(49))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Parametric(stats.norm()), TypeError, "named distributions"),
        (lambda: Parametric(x=stats.norm), TypeError, "frozen"),
        (lambda: Parametric(x=stats.norm(0, -1)), ValueError, r"invalid.*norm\(0, -1\)"),
        (lambda: Parametric(x=stats.norm([0, 1])), ValueError, "not scalar"),
        (lambda: Parametric(x=NORMAL), ValueError, "as many names"),
        (lambda: Parametric({("x", "y"): NORMAL}, x=stats.norm()), ValueError, "twice"),
        (lambda: Parametric.mixture(Table(k={"a": 1}), {"b": LINE}), ValueError, "states"),
        (
            lambda: Parametric.mixture(Table([1, 1], k=[0, 1]), {0: LINE, 1: PLANE}),
            ValueError,
            "same",
        ),
        (lambda: LINE * PLANE, CannotAnswer, "A Table"),
        (lambda: LINE.prob(x=0), CannotAnswer, "continuous"),
        (lambda: LINE.prob(x=(0, 1)), CannotAnswer, r"slice\(low, high\)"),
        (lambda: LINE.prob(lambda d: d["x"] > 0), CannotAnswer, "A Sampler"),
        (lambda: LINE.density(x=slice(0, 1)), ValueError, "use prob"),
        (lambda: LINE.condition(x=slice(0, 1)).to_normal(), CannotAnswer, "A Table or a Sampler"),
        (lambda: LINE.to_table([0, 1]).to_sampler(), CannotAnswer, "66% of x lies in open-ended"),
        (lambda: LINE.to_table([0, np.inf], rule="centre"), ValueError, "no centre"),
        (lambda: Parametric(k=stats.geom(1e-9)).to_table(), CannotAnswer, "cells"),
        (lambda: LINE.to_table([1, 0]), ValueError, "rising"),
        (lambda: LINE.to_table({"y": 5}), KeyError, "'y' takes no edges"),
        (lambda: Parametric(x=stats.expon()).condition(x=slice(-2, -1)), NoPosterior, "zero"),
        (lambda: Parametric(x=stats.cauchy()).to_normal(), CannotAnswer, "infinite or singular"),
        (lambda: Parametric(x=stats.beta(0.5, 0.5)).to_point(), CannotAnswer, "no finite peak"),
        (lambda: PLANE.condition(x=slice(20, 21), y=slice(20, 21)), CannotAnswer, "lost in"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_mode_of_many_independent_variables():
    gammas = {f"x{i}": stats.gamma(2 + i) for i in range(40)}
    normal = {("a", "b"): stats.multivariate_normal([3, -1], [[1, 0.9], [0.9, 1]])}
    point = Parametric(gammas | normal, k=stats.poisson(4.5)).to_point()
    assert [point[name] for name in gammas] == pytest.approx(range(1, 41), rel=1e-6)
    assert (point["a"], point["b"], point["k"]) == (3, -1, 4)


def test_the_mode_of_components_whose_labels_were_nested_in_different_orders():
    def labelled(centre, **labels):
        form = Parametric(x=stats.norm(centre))
        for name, label in labels.items():
            form = Parametric.mixture(Table(**{name: {label: 1}}), {label: form})
        return form

    parts = {0: labelled(-0.8, a="u", b="v"), 1: labelled(0.8, b="v", a="u")}
    both = Parametric.mixture(Table(side={0: 0.5, 1: 0.5}), parts).sum_out("side")
    assert both.to_point()["x"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("seed", [19, 46, 58])
def test_the_mode_of_a_truncated_normal(seed):
    rng, names = np.random.default_rng(seed), tuple("abcde"[: 2 + seed % 4])
    root, mean = rng.normal(size=(len(names), len(names))), rng.normal(size=len(names))
    covariance = root @ root.T + 0.05 * np.eye(len(names))
    whole = Parametric({names: stats.multivariate_normal(mean, covariance)})
    point = whole.condition(a=slice(0, None), b=slice(0, None)).to_point()
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    lows = [0, 0] + [-np.inf] * (len(names) - 2)
    best = optimize.lsq_linear(whiten, whiten @ mean, (lows, np.inf), method="bvls").x
    assert_allclose([point[name] for name in names], best, atol=1e-3)
