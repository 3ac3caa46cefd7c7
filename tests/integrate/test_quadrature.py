import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import integrate, special, stats

import tableball as tb
from tests.oracles import BruteForce, assert_distribution, assert_moments, draws_of, positive, rule


def opaque(x):
    """The identity, in a form that no rule sees through."""
    return pt.sinh(pt.arcsinh(x))


def integrated(x):
    """Force quadrature, by a term that changes nothing."""
    pm.Potential("nothing", 1e-300 * pt.cos(x))


def test_a_narrow_mode_far_from_the_prior():
    with pm.Model() as model:
        pm.Normal("y", opaque(pm.Normal("x", 0, 1e5)), 0.01, observed=123456.0)
    precision = 1e-10 + 1e4
    assert_distribution(tb.solve(model)["x"], stats.norm(123456e4 / precision, precision**-0.5))


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4])
def test_far_apart_modes(dimensions):
    centres = np.linspace(1, -2, dimensions)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", centres, 10) ** 2, 0.1, observed=np.full(dimensions, 100.0))
    x, logs = rule(-10.1, -9.9, 9.9, 10.1)
    logs = logs + stats.norm.logpdf(x, centres[:, None], 10) + stats.norm.logpdf(100, x**2, 0.1)
    weights, posterior = special.softmax(logs, axis=1), tb.solve(model)
    tolerance = 1e-6 if dimensions < 3 else 1e-4
    assert_moments(
        posterior["x"], weights @ x, np.sqrt(weights @ x**2 - (weights @ x) ** 2), tolerance
    )
    np.testing.assert_allclose(posterior["x"].cdf(0), weights @ (x < 0), atol=tolerance)
    assert posterior.log_evidence == pytest.approx(
        special.logsumexp(logs, axis=1).sum(), abs=tolerance
    )


def test_a_frequency_with_hundreds_of_side_lobes():
    t = np.sort(np.random.default_rng(0).uniform(0, 200, 40))
    with pm.Model() as model:
        pm.Normal("y", pt.sin(pm.Uniform("f", 0.1, 10) * t), 0.3, observed=np.sin(7.3 * t))
    BruteForce(model, f=rule(0.1, 7.29, 7.31, 10, panels=100)).assert_matches(tb.solve(model))


@pytest.mark.parametrize("second", [False, True])
def test_a_spike_beside_a_slab(second):
    with pm.Model() as model:
        x = pm.NormalMixture("x", [0.5, 0.5], [3.3, 0], [1e-5, 10])
        other = pm.Logistic("other") if second else 0.0
        pm.StudentT("y", 4, mu=x + other, observed=2.0)
    rules = {"other": rule(-25, 25, panels=8)} if second else {}
    BruteForce(model, x=rule(-90, -15, 3.2999, 3.3001, 15, 90, panels=6), **rules).assert_matches(
        tb.solve(model)
    )


def test_a_narrow_signal_on_a_floor_of_outliers():
    y = [41.37, 41.371, -20.0, 41.369, 63.0]
    with pm.Model() as model:
        x = pm.Normal("x", 0, 50)
        pm.NormalMixture("y", [0.5, 0.5], pt.stack([x, 0]), [1e-3, 100], observed=y)
    grid = rule(-450, -20.01, -19.99, 41.36, 41.38, 62.99, 63.01, 450)
    BruteForce(model, x=grid).assert_matches(tb.solve(model))


def test_a_mixture_written_by_hand_does_not_underflow():
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Potential(
            "bumps",
            pt.log(0.3 * pt.exp(-1e4 * (x - 777) ** 2) + 0.7 * pt.exp(-1e4 * (x + 55) ** 2)),
        )
    assert tb.solve(model)["x"].sf(0) == pytest.approx(0.3, abs=1e-6)


def test_a_support_too_narrow_to_hit_by_luck():
    with pm.Model() as model:
        square = pm.Normal("x", 1, 10) ** 2
        pm.Uniform("y", square - 1e-3, square + 1e-3, observed=50.0)
    ends = np.sqrt([50 - 1e-3, 50 + 1e-3])
    masses = np.abs(np.diff(stats.norm.cdf([ends, -ends], 1, 10))).ravel()
    posterior = tb.solve(model)
    assert posterior["x"].sf(0) == pytest.approx(masses[0] / masses.sum(), abs=1e-6)
    assert posterior.log_evidence == pytest.approx(np.log(masses.sum() / 2e-3), abs=1e-6)


@pytest.mark.parametrize("freedom", [1, 1.5, 2, 2.5, 5])
def test_heavy_tails(freedom):
    with pm.Model() as model:
        integrated(pm.StudentT("x", freedom, mu=3, sigma=2))
    x, truth = tb.solve(model)["x"], stats.t(freedom, 3, 2)
    np.testing.assert_allclose(
        [x.mean(), x.std()], [3 if freedom > 1 else np.nan, truth.std()], rtol=1e-6
    )
    np.testing.assert_allclose(x.sf([10, 100]), truth.sf([10, 100]), rtol=1e-4, atol=1e-15)


def test_heavy_tails_in_two_dimensions():
    with pm.Model() as model:
        integrated(pm.HalfCauchy("x", 2) * pm.StudentT("z", 5))
    posterior = tb.solve(model)
    assert posterior["x"].mean() == np.inf
    assert posterior["x"].cdf(5) == pytest.approx(stats.halfcauchy.cdf(5, scale=2), abs=1e-6)
    assert_distribution(posterior["z"], stats.t(5))


@pytest.mark.parametrize(
    ("family", "arguments", "truth"),
    [(pm.Beta, (0.1, 0.2), stats.beta(0.1, 0.2)), (pm.Gamma, (0.05, 1), stats.gamma(0.05))],
)
def test_poles(family, arguments, truth):
    with pm.Model() as model:
        integrated(family("x", *arguments))
    x = tb.solve(model)["x"]
    assert_moments(x, truth.mean(), truth.std())
    np.testing.assert_allclose(
        x.cdf([1e-30, 0.3, 1 - 1e-9]), truth.cdf([1e-30, 0.3, 1 - 1e-9]), atol=1e-7
    )


def test_kinks_in_two_dimensions():
    with pm.Model() as model:
        a, b = pm.Laplace("a", 0, 1), pm.Laplace("b", 0.5, 0.5)
        pm.Normal("y", a + b * np.array([0.5, 1, 2]), 1, observed=[0.2, 0.9, 1.5])
    truth = BruteForce(model, a=rule(-7, 0, 7, panels=4), b=rule(-6, 0.5, 6, panels=4))
    truth.assert_matches(posterior := tb.solve(model))
    assert posterior["b"].cdf(0.5) == pytest.approx(truth.expect(truth.points["b"] < 0.5), abs=1e-6)


def test_kinks_in_three_dimensions():
    rng = np.random.default_rng(3)
    design, y = rng.normal(size=(15, 2)), rng.normal(size=15)
    with pm.Model() as model:
        a, b = pm.Laplace("a", 0, 0.3), pm.Laplace("b", 0, 0.3)
        pm.Normal("y", a * design[:, 0] + b * design[:, 1], pm.HalfNormal("s"), observed=y)
    sides = rule(-2, 0, 2, panels=2)
    BruteForce(model, a=sides, b=sides, s=positive(-1.5, 1.5, 3)).assert_matches(
        tb.solve(model), 1e-4
    )


def test_supports_that_depend_on_two_variables():
    y = np.array([2.0, 3.5, 2.7, 4.0, 3.1])
    with pm.Model() as model:
        pm.Uniform("y", pm.Normal("a", 0, 3), pm.Normal("b", 5, 3), observed=y)
    BruteForce(model, a=rule(-20, 0, 2, panels=4), b=rule(4, 6, 25, panels=4)).assert_matches(
        tb.solve(model)
    )


def test_order_statistics():
    with pm.Model() as model:
        pm.Uniform("x", shape=3, transform=transforms.ordered, initval=[0.2, 0.5, 0.8])
    posterior = tb.solve(model)
    assert_distribution(posterior["x"], stats.beta([1, 2, 3], [3, 2, 1]), 1e-4)
    assert posterior.log_evidence == pytest.approx(-np.log(6), abs=1e-4)


@pytest.mark.parametrize("dimensions", [2, 4])
def test_a_thin_ridge(dimensions):
    with pm.Model() as model:
        pm.Normal("y", opaque(pm.Normal("x", shape=dimensions)).sum(), 1e-4, observed=1.0)
    total = dimensions + 1e-8
    truth = stats.norm(np.full(dimensions, 1 / total), np.sqrt(1 - 1 / total))
    assert_distribution(tb.solve(model)["x"], truth, 1e-6 if dimensions == 2 else 1e-4)


def test_a_thin_curved_ridge():
    with pm.Model() as model:
        a = pm.Normal("a")
        integrated(pm.Logistic("b", a**2, 0.01) * a)
    posterior = tb.solve(model)
    assert_distribution(posterior["a"], stats.norm())
    assert_moments(posterior["b"], 1, np.sqrt(2 + (0.01 * np.pi) ** 2 / 3))
    draws = draws_of(posterior, 1000)
    assert stats.kstest(draws["b"] - draws["a"] ** 2, stats.logistic(0, 0.01).cdf).pvalue > 1e-4


@pytest.mark.parametrize("children", [1, 2])
def test_a_funnel_with_no_gaussian_to_eliminate(children):
    with pm.Model() as model:
        v = pm.Normal("v", 0, 1.5)
        integrated(pm.Normal("x", 0, pt.exp(v), shape=children))
    posterior, tolerance = tb.solve(model), 1e-6 if children == 1 else 1e-4
    assert_distribution(posterior["v"], stats.norm(0, 1.5), tolerance)
    assert_moments(posterior["x"], np.zeros(children), np.exp(1.5**2), tolerance)


def test_a_simplex_that_is_not_conjugate():
    with pm.Model() as model:
        integrated(pm.Dirichlet("p", [0.7, 2, 3]))
    posterior = tb.solve(model)
    assert_distribution(posterior["p"], stats.beta([0.7, 2, 3], [5, 3.7, 2.7]))
    assert posterior.log_evidence == pytest.approx(0, abs=1e-6)


def test_a_circle():
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("x", 0, 0.5), 3, observed=[3.0, -3.0])
    BruteForce(model, x=rule(-np.pi, np.pi)).assert_matches(tb.solve(model))


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_draws_are_continuous_and_jointly_right(dimensions):
    with pm.Model() as model:
        steps = pm.Flat("x", shape=dimensions)
        pm.Potential("density", pm.logp(pm.Gumbel.dist(0, 1), pt.cumsum(steps)))
    draws = draws_of(tb.solve(model), 20_000)["x"]
    assert len(np.unique(draws)) == draws.size
    uniform = stats.gumbel_r.cdf(np.cumsum(draws, axis=1))
    cells = np.histogramdd(uniform, bins=[60, 8, 4][dimensions - 1], range=[(0, 1)] * dimensions)[0]
    assert stats.chisquare(cells.ravel()).pvalue > 1e-4


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4])
def test_the_reported_error_is_honest(dimensions):
    shapes = np.arange(2.0, 2 + dimensions)
    with pm.Model() as model:
        integrated(pm.Gamma("x", shapes, 1))
    posterior = tb.solve(model)
    actual = np.abs(posterior["x"].mean() - shapes) / np.sqrt(shapes)
    assert 0 < posterior.numerical_error <= (1e-6 if dimensions < 3 else 1e-4)
    assert max(actual.max(), abs(posterior.log_evidence)) <= posterior.numerical_error


@pytest.mark.parametrize(("height", "frequency"), [(0.1, 11), (0.02, 20), (0.1, 25), (0.1, 45)])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_faint_ripple_on_a_single_mode(dimensions, height, frequency):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("others", -pt.cosh(pm.Flat("rest", shape=dimensions - 1) - x / 4).sum())
        pm.Potential("ripple", pt.log1p(height * pt.sin(frequency * x) / frequency))
    grid = np.linspace(-9, 9, 36_001)
    density = stats.norm.pdf(grid) * (1 + height * np.sin(frequency * grid) / frequency)
    below = integrate.cumulative_simpson(density, x=grid, initial=0)
    checked = slice(12_000, 24_000, 300)
    assert np.abs(below - stats.norm.cdf(grid))[checked].max() > 1e-5  # ten times the tolerance
    if dimensions == 3:
        with pytest.raises(tb.NoExactSolution, match="ripples"):
            tb.solve(model)
        return
    found = tb.solve(model)["x"].cdf(grid[checked])
    np.testing.assert_allclose(found, below[checked], rtol=0, atol=1e-6)
