"""Mass and moments that diverge where no node goes, and error bars that must cover the truth."""

from contextlib import nullcontext, suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball.integrate.safeguards.propriety import check_ray_ends
from tableball.integrate.safeguards.rays import LEVEL_MASS_SLOPE, rays_from
from tableball.integrate.target import Axis, Target

ROUNDED = np.round(np.random.default_rng(1).normal(20, 3, 70))


def robust(y=ROUNDED, nu=None, slope=0.0):
    nu, sigma = pm.Exponential("nu", 0.1) if nu is None else nu, pm.HalfCauchy("sigma", 5)
    pm.StudentT("y", nu=nu, mu=pm.Normal("mu", 20, 10) + slope, sigma=sigma, observed=y)


def collapsing_mixture():
    means, sds = pt.stack([pm.Normal("mu", 20, 10), 20]), pt.stack([pm.HalfNormal("sigma", 5), 3])
    pm.NormalMixture("y", [0.5, 0.5], means, sds, observed=ROUNDED)


IMPROPER = {
    "location and scale": robust,
    "regression": lambda: robust(slope=pm.Normal("slope") * np.linspace(-1, 1, 70)),
    "mixture": collapsing_mixture,
    "known location": lambda: pm.StudentT(
        "y", nu=pm.Exponential("nu", 0.1), mu=20, sigma=pm.HalfNormal("sigma", 5), observed=ROUNDED
    ),
}


@pytest.mark.parametrize("build", IMPROPER.values(), ids=IMPROPER)
def test_ties_that_make_the_mass_diverge_are_refused(build):
    with pm.Model() as model:
        build()
    with pytest.raises(tb.NoExactSolution, match="Bound sigma"):
        tb.solve(model)


def test_sample_warns_of_the_corner_and_runs_mcmc():
    with pm.Model(), pytest.warns(UserWarning, match="Bound sigma"):  # noqa: PT031
        robust()
        idata = tb.sample(100, chains=1, tune=100, random_seed=0, progressbar=False)
    assert idata.attrs["route"] == "mcmc"


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"nu": 4},
        lambda: {"y": ROUNDED + np.linspace(-0.5, 0.5, 70)},
        lambda: {"nu": pm.Uniform("nu", 1, 50)},
    ],
    ids=["fixed nu", "no ties", "nu bounded"],
)
def test_near_misses_are_solved(options):
    with pm.Model() as model:
        robust(**options())
    assert abs(tb.solve(model)["mu"].mean() - ROUNDED.mean()) < 0.5


@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize("conjugate", [False, True])
def test_the_mean_of_a_lognormal_with_unknown_spread_is_infinite(rows, conjugate):
    with pm.Model() as model:
        var = pm.InverseGamma("var", 2, 1) if conjugate else pm.Exponential("sd", 1) ** 2
        y = np.random.default_rng(0).lognormal(0, 0.5, rows)
        pm.LogNormal("y", 0, pt.sqrt(var), observed=y)
        pm.Deterministic("average", pt.exp(var / 2))
    assert tb.solve(model)["average"].mean() == np.inf


@pytest.mark.parametrize("spelling", ["leaf", "exp"])
@pytest.mark.parametrize(("width", "exists"), [(0.6, True), (2, False)])
def test_a_lognormal_prediction_has_a_mean_only_under_a_tight_prior(spelling, width, exists):
    y = np.random.default_rng(0).normal(1, 0.5, 200)
    with pm.Model() as model:
        sd = pm.HalfNormal("sd", width)
        pm.Normal("y", 1, sd, observed=y)
        if spelling == "leaf":
            pm.LogNormal("next", 1, sd)
        else:
            pm.Deterministic("next", pt.exp(pm.Normal("log_next", 1, sd)))
    sds = np.linspace(0.2, 1, 400)
    logs = stats.norm.logpdf(y[:, None], 1, sds).sum(axis=0) + stats.norm.logpdf(sds, 0, width)
    truth = special.softmax(logs) @ np.exp(1 + sds**2 / 2) if exists else np.inf
    assert tb.solve(model)["next"].mean() == pytest.approx(truth, rel=1e-6)


def test_a_light_enough_tail_keeps_its_moments():
    with pm.Model() as model:
        pm.Deterministic("growth", pt.exp(pm.HalfNormal("sd", 0.6) ** 2))
    growth = tb.solve(model)["growth"]
    assert growth.mean() == pytest.approx((1 - 2 * 0.36) ** -0.5, rel=1e-6)
    assert growth.var() == np.inf


def test_a_ratio_has_no_mean_however_far_its_denominator_is_from_zero():
    with pm.Model() as model:
        ratio = pm.Normal("a", 1) / pm.Normal("b", 20)
        pm.Deterministic("ratio", ratio)
        pm.Deterministic("angle", pt.arctan(ratio))
    posterior = tb.solve(model)
    assert np.isnan(posterior["ratio"].mean())
    assert posterior["ratio"].median() == pytest.approx(0.05, abs=1e-6)
    assert posterior["angle"].mean() == pytest.approx(0.05, abs=1e-3)


def test_a_pole_that_cancels_is_no_pole():
    with pm.Model() as model:
        x = pm.Normal("x", 0.3)
        pm.Deterministic("sinc", pt.sin(x) / x)
    truth = stats.norm(0.3).expect(lambda x: np.sinc(x / np.pi))
    assert tb.solve(model)["sinc"].mean() == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("family", ["StudentT", "Pareto"])
def test_a_prediction_has_no_mean_if_its_shape_may_be_below_one(family):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        shape = pm.Gamma("shape", 2, 0.5)
        if family == "Pareto":
            pm.Pareto("y", shape, 1, observed=1 + rng.pareto(5, 300))
            pm.Pareto("next", shape, 1)
        else:
            pm.StudentT("y", nu=shape, observed=rng.standard_t(8, 300))
            pm.StudentT("next", nu=shape)
    assert not np.isfinite(tb.solve(model)["next"].mean())


def test_odds_near_certainty():
    with pm.Model() as model:
        p = pm.Beta("p", 7, 1.2)
    odds = tb.solve(model).expect(p / (1 - p))
    assert odds.value == pytest.approx(7 / 0.2, rel=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x.sum() * x[0] ** 2 * x[1:].prod() / (x[2] + 30),
        lambda x: pt.exp(pt.exp(x[0] / 20)) * x[1:].prod() ** 2,
    ],
    ids=["a far pole", "a far end"],
)
def test_draws_claim_no_error_for_a_mean_that_does_not_exist(build):
    with pm.Model() as model:
        x = pm.Normal("x", 5, 1, shape=6)
    estimate = tb.solve(model).expect(build(x), draws=2000, random_seed=0)
    assert estimate.method == "draws"
    assert estimate.error == np.inf
    assert not np.isfinite(estimate.value)


@pytest.mark.parametrize("factor", [1, 3])
def test_values_that_underflow_do_not_tie(factor):
    with pm.Model() as model:
        a, b = pm.Gamma("a", 0.002, 1), pm.Gamma("b", 0.001, 1)
    chance = tb.solve(model).prob(factor * b < a, random_seed=0)
    low, high = chance.interval(0.999)
    assert low <= special.betainc(0.001, 0.002, 1 / (1 + factor)) <= high


def test_a_root_of_a_value_that_underflows():
    with pm.Model() as model:
        root = pm.Deterministic("root", pm.Gamma("a", 0.001, 1) ** 0.001)
    posterior = tb.solve(model)
    with pytest.raises(tb.NoExactSolution, match="near a bound"):
        posterior["root"].cdf(0.3)
    estimate = posterior.expect(root, random_seed=0)
    assert abs(estimate.value - special.poch(0.001, 0.001)) < estimate.error


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_cdf_never_turns_back_or_reaches_its_ends(dimensions):
    with pm.Model() as model:
        steps = pm.Flat("x", shape=dimensions)
        pm.Potential("density", pm.logp(pm.Logistic.dist(0, 1), pt.cumsum(steps)))
    marginal, x = tb.solve(model)["x"], np.linspace(0, 60, 601)[:, None]
    for tail in (marginal.cdf(-x), marginal.sf(x)):
        assert (tail > 0).all()
        assert (np.diff(tail, axis=0) < 0).all()
        tolerance = 1e-6 if dimensions == 2 else 1e-4
        np.testing.assert_allclose(tail[:, 0], special.expit(-x[:, 0]), rtol=0, atol=tolerance)


def test_a_count_that_may_be_zero_leaves_its_inverse_no_mean():
    with pm.Model() as model:
        demand = pm.Poisson("demand", pm.Gamma("rate", 200, 10))
    estimate = tb.solve(model).expect(model["rate"] / demand, draws=1000, random_seed=0)
    assert estimate.value == np.inf


def test_functions_of_one_element_of_a_conjugate_vector():
    with pm.Model() as model:
        pm.Deterministic("wait", 1 / pm.Gamma("rate", [0.5, 3], 2))
    np.testing.assert_allclose(tb.solve(model)["wait"].mean(), [np.inf, 1], rtol=1e-6)


def test_an_atom_in_a_function_of_two_variables_is_kept():
    with pm.Model() as model:
        gap = pm.Gamma("a", 400, 1) - pm.Gamma("b", 450, 1)
        pm.Deterministic("loss", pt.maximum(gap, 0))
    truth = special.betainc(400, 450, 0.5)
    assert tb.solve(model)["loss"].cdf(0) == pytest.approx(truth, abs=1e-6)


def test_a_bounded_difference_of_heavy_tailed_terms_has_a_mean():
    with pm.Model() as model:
        s = pm.HalfCauchy("s", 1)
        pm.Deterministic("shortfall", pt.maximum(s, 2) - s)
    truth = (4 * np.arctan(2) - np.log(5)) / np.pi
    assert tb.solve(model)["shortfall"].mean() == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("proper", [False, True])
def test_a_divergence_as_slow_as_a_logarithm(proper):
    with pm.Model() as model:
        tau = pm.HalfFlat("tau")
        pm.Potential("prior", (1e-3 * proper - 1) * pt.log(tau))
        pm.Normal("y", pm.Normal("effect", 0, tau, shape=6), 1, observed=[9, -8, 7, -10, 5, 6])
    if proper:
        assert 5 < tb.solve(model)["tau"].median() < 15
    else:
        with pytest.raises(tb.NoExactSolution, match="Bound tau"):
            tb.solve(model)


def test_rounding_far_below_the_mode_is_not_taken_for_a_level_trend():
    y = np.random.default_rng(0).normal(9.81, 0.1, 15)
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", -1e6, 1e6), pm.HalfNormal("sd"), observed=y)
    assert tb.solve(model)["mu"].mean() == pytest.approx(y.mean(), abs=1e-7)


def test_a_pole_at_a_bound_that_has_next_to_no_density():
    with pm.Model() as model:
        p = pm.Uniform("p", -1, 1)
        pm.Normal("y", p, 0.1, observed=0.8)
        pm.Deterministic("time", (1 - p) / (1 + p))
    assert tb.solve(model)["time"].mean() == np.inf


def test_a_pole_that_floats_stop_just_short_of():
    with pm.Model() as model:
        angle = pm.Uniform("angle", 0, np.pi / 2)
        pm.Normal("y", angle, 0.05, observed=0.6)
        pm.Deterministic("height", pt.tan(angle))
    assert not np.isfinite(tb.solve(model)["height"].mean())


@pytest.mark.parametrize(
    ("predict", "trusted"),
    [
        (lambda shape: pm.Weibull("next", shape, 1), False),
        (lambda shape: pm.StudentT("next", nu=shape), False),
        (lambda shape: pt.exp(pm.Normal("next", 0, shape / 50)), False),
        (lambda shape: pm.Gamma("next", shape, 1), True),
        (lambda shape: pm.Normal("next", 0, shape), True),
    ],
    ids=["Weibull", "StudentT", "exp", "Gamma", "Normal"],
)
def test_draws_of_a_prediction_whose_tail_is_unknown(predict, trusted):
    with pm.Model() as model:
        total = predict(pm.Gamma("shape", 100, 10)) * pm.Beta("shares", 20, 20, shape=5).prod()
    estimate = tb.solve(model).expect(total, draws=5000, random_seed=0)
    assert estimate.method == "draws"
    assert np.isfinite(estimate.error) == trusted


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_mean_that_only_just_exists_is_not_called_infinite(dimensions):
    with pm.Model() as model:
        factors = pm.Gamma("others", 5, 5, shape=dimensions - 1).prod()
        pm.Deterministic("variance", factors / pm.Gamma("precision", 1.001, 1))
    with suppress(tb.NoExactSolution):
        assert tb.solve(model)["variance"].mean() == pytest.approx(1000, rel=1e-4)


def test_a_mean_is_given_where_only_the_variance_is_out_of_reach():
    with pm.Model() as model:
        pm.Deterministic("wait", 1 / pm.Gamma("rate", 2.001, 1))
    wait = tb.solve(model)["wait"]
    assert wait.mean() == pytest.approx(1 / 1.001, rel=1e-6)
    with pytest.raises(tb.NoExactSolution, match="variance"):
        wait.std()


def test_an_ordinal_link_keeps_the_far_states_of_a_wide_grid():
    cuts, seen, grid = np.array([48.0, 50, 52]), [1, 2, 2], np.arange(101)
    with pm.Model() as model:
        pm.OrderedLogistic("y", pm.DiscreteUniform("t", 0, 100), cuts, observed=seen)
    chances = np.diff(special.expit(np.r_[-np.inf, cuts, np.inf] - grid[:, None]))[:, seen].prod(1)
    assert tb.solve(model)["t"].mean() == pytest.approx(chances @ grid / chances.sum(), abs=1e-10)


def test_a_zero_whose_probability_underflows_still_divides():
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 100)
        pm.Normal("y", k, 0.5, observed=60.0)
        pm.Deterministic("inverse", 1 / k)
        pm.Deterministic("guarded", 1 / pt.maximum(k, 1))
    posterior = tb.solve(model)
    assert not np.isfinite(posterior["inverse"].mean())
    assert posterior["guarded"].mean() == pytest.approx(1 / 60, rel=1e-3)


def test_a_sum_of_positive_terms_with_no_mean_has_none():
    with pm.Model() as model:
        waits = 1 / pm.Gamma("rate", [0.9, 5, 5, 5, 5, 5], 1)
    assert tb.solve(model).expect(waits.sum()).value == np.inf


def test_a_log_density_far_out_in_an_ordered_logistic():
    with pm.Model() as model:
        pm.OrderedLogistic("y", pm.Bernoulli("k", 0.5), np.array([50.0, 200]), observed=1)
    assert tb.solve(model).log_evidence == pytest.approx(np.log((1 + np.e) / 2) - 50, abs=1e-10)


def test_the_cdf_of_a_cauchy_prediction_is_right_or_refused():
    y = np.array([0.3, 1.9, -0.8, 1.1, 7.5, 0.9])
    with pm.Model() as model:
        place, width = pm.Uniform("place", -10, 10), pm.Uniform("width", 0, 10)
        pm.Cauchy("y", place, width, observed=y)
        pm.Cauchy("next", place, width)
    a, b = np.meshgrid(np.linspace(-10, 10, 1001), np.arange(0.005, 10, 0.01))
    weights = stats.cauchy.pdf(y[:, None, None], a, b).prod(axis=0)
    truth = np.average(stats.cauchy.cdf(1, a, b), weights=weights)
    with suppress(tb.NoExactSolution):
        assert tb.solve(model)["next"].cdf(1) == pytest.approx(truth, abs=1e-4)


def test_a_pole_at_a_bound_whose_last_digits_are_noise():
    with pm.Model() as model:
        p = pm.Uniform("p", 2, 7)
        pm.Logistic("y", p, 0.05, observed=3.0)
        pm.Deterministic("time", 1 / (7 - p))
    assert tb.solve(model)["time"].mean() == np.inf


def test_rays_from_a_vague_prior_come_back_through_ordinary_magnitudes():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 0.001, 0.001)
        pm.Deterministic("total", pt.sqrt(rate) + rate)
    truth = special.poch(0.001, 0.5) / np.sqrt(0.001) + 1
    assert tb.solve(model)["total"].mean() == pytest.approx(truth, rel=1e-5)


def test_a_single_repeated_value_makes_a_mixture_diverge_as_a_logarithm():
    y = np.random.default_rng(0).normal(np.repeat([2, 0], 10), np.repeat([0.4, 1], 10))
    with pm.Model() as model:
        means, sds = pt.stack([pm.Normal("mu", 0, 5), 0]), pt.stack([pm.HalfNormal("sigma"), 1.5])
        pm.NormalMixture("y", [0.5, 0.5], means, sds, observed=np.append(y, y[-1]))
    with pytest.raises(tb.NoExactSolution, match="observations are tied"):
        tb.solve(model)


@pytest.mark.parametrize("proper", [True, False])
def test_the_neck_of_a_funnel_counts_only_for_its_width(proper):
    def log_density(u):
        log_scale, x = u
        prior = log_scale - np.exp(log_scale) if proper else -np.exp(log_scale)
        return prior + stats.norm.logpdf(x, 0, np.exp(log_scale))

    target = Target(log_density, [Axis("scale", (False, True)), Axis("x")])
    rays = rays_from(np.zeros(2), np.ones(2), target.axes)
    outcome = nullcontext() if proper else pytest.raises(tb.NoExactSolution, match="Bound scale")
    with np.errstate(all="ignore"), outcome:
        check_ray_ends(target, rays, 0.0, LEVEL_MASS_SLOPE)
