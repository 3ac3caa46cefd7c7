"""Models whose marginal would be wrong, and look right, if one safeguard were taken out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb


def marginal_of(build):
    with pm.Model() as model:
        pm.Deterministic("d", build())
    return tb.solve(model)["d"]


def error_of_draws(build):
    with pm.Model() as model:
        quantity = build() * pm.Beta("shares", 20, 20, shape=5).prod()
    estimate = tb.solve(model).expect(quantity, draws=1000, random_seed=0)
    assert estimate.method == "draws"
    return estimate.error


def test_a_pole_inside_a_denominator_leaves_draws_no_error():
    assert error_of_draws(lambda: 1 / (5 - 1 / pm.Normal("distance", 30))) == np.inf


def test_elements_that_are_not_probed_share_the_verdict_of_those_that_are():
    assert np.isinf(error_of_draws(lambda: 1 / pm.Normal("speed", 30, shape=100))).all()


def test_a_tail_that_takes_over_only_after_the_values_overflow():
    assert marginal_of(lambda: pt.cosh(pm.StudentT("x", nu=5000))).mean() == np.inf


def test_the_log_of_an_integrated_variable_that_underflows():
    def build():
        x = pm.Gamma("x", 0.02, 1)
        pm.Potential("not conjugate", -pt.sqrt(1 + x**2) * 1e-9)
        return pt.log(x)

    assert marginal_of(build).mean() == pytest.approx(special.digamma(0.02), rel=1e-6)


def sum_of_three():
    """Three dimensions, in which there is nothing to fall back on if a series is refused."""
    return sum(pm.Logistic(name) for name in "abc")


def test_a_small_atom_is_not_smoothed_away():
    gain = marginal_of(lambda: pt.maximum(sum_of_three() + 12, 0))  # it is 0 once in 2,500
    with pytest.raises(tb.NoExactSolution, match="exact values"):
        gain.cdf(0)


def test_two_series_that_leave_out_the_same_terms_do_not_pass_by_agreeing():
    def positive_part():
        total = sum_of_three() + 6
        return (total + abs(total)) / 2

    with pytest.raises(tb.NoExactSolution, match="too rough"):
        marginal_of(positive_part).cdf(1e-9)


def test_a_series_that_runs_out_of_terms_is_refused_without_finer_nodes():
    def prediction():
        return pm.Cauchy("next", pm.Uniform("place", -1, 1), pm.Uniform("width", 0, 10))

    with pytest.raises(tb.NoExactSolution, match="too sharp"):
        marginal_of(prediction).cdf(1)


def test_ripples_in_a_series_do_not_turn_its_cdf_back():
    def total():
        return pt.exp(pm.Logistic("a", 0, 0.3)) + pm.Logistic("b") + pm.Logistic("c")

    cdf = marginal_of(total).cdf(np.linspace(-25, 100, 5000))
    assert (np.maximum.accumulate(cdf) - cdf).max() < 1e-9


def test_a_window_narrower_than_the_grid_is_seen():
    def build():
        x = pm.Normal("x")
        return x * ((x > 0.502) & (x < 0.503))

    truth = stats.norm.cdf(0.503) - stats.norm.cdf(0.502)
    assert marginal_of(build).sf(0.1) == pytest.approx(truth)


def test_a_step_that_overflows_where_there_is_mass_is_refused():
    root = marginal_of(lambda: (1 + pt.exp(pm.Normal("x", 0, 400))) ** 0.01)
    with pytest.raises(tb.NoExactSolution, match="beyond floating point") as refusal:
        root.cdf(np.exp(8))
    assert refusal.value.kind == "not converged"


def test_a_function_that_turns_faster_than_the_grid_is_refused():
    wave = marginal_of(lambda: pt.sin(1000 * pm.Normal("x")))
    with pytest.raises(tb.NoExactSolution, match="too often"):
        wave.cdf(0.9)


def test_a_function_of_two_variables_that_is_undefined_in_places_is_refused():
    log_gap = marginal_of(lambda: pt.log(pm.Gamma("a", 30, 1) - pm.Gamma("b", 20, 1)))
    with pytest.raises(tb.NoExactSolution, match="NaN"):
        log_gap.cdf(2)
