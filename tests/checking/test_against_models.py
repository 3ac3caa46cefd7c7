"""A model or a Posterior as the reference, and real samplers."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import tableball as tb
from analyses.funnel import centred_schools

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def run_mcmc(model, chains=4, seed=1763):
    return pm.sample(model=model, chains=chains, cores=1, random_seed=seed, quiet=True)


@pytest.fixture(scope="module")
def leak():
    """Either fault causes a leak. Changing one variable at a time, a sampler cannot move."""
    with pm.Model() as model:
        pump, valve = pm.Bernoulli("pump", 0.02), pm.Bernoulli("valve", 0.03)
        leak = pm.Bernoulli("leak", pm.math.maximum(pump, valve))
        pm.Bernoulli("alarm", pm.math.switch(leak, 0.7, 0.002), observed=1)
    return model


@pytest.fixture(scope="module")
def rates():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        p = pm.Beta("p", 1, 1, dims="arm")
        pm.Deterministic("lift", p[1] - p[0])
        pm.Binomial("y", 20, p, observed=[3, 12], dims="arm")
    return tb.solve(model)


@pytest.mark.parametrize("chains", [2, 4])
def test_a_sampler_frozen_by_a_logical_gate_fails(leak, chains):
    report = tb.check(run_mcmc(leak, chains), leak)
    assert report.verdict == "fail"
    assert "leak: no chain ever moves" in str(report)


def test_a_sampler_stuck_behind_an_opened_door_fails():
    with pm.Model(coords={"door": ["left", "middle", "right"]}) as model:
        prize = pm.Categorical("prize", pm.Data("prior", np.full(3, 1 / 3), dims="door"))
        opens_left = pm.math.constant([0, 1, 0.75])
        pm.Bernoulli("opened_left", opens_left[prize], observed=1)
    report = tb.check({"prize": np.zeros((2, 1000), int)}, model)
    assert "probability zero, such as left" in str(report)


def test_a_combination_of_possible_values_can_be_impossible(leak):
    exact = tb.solve(leak).sample(random_seed=0)["posterior"]
    draws = {name: exact[name].values.copy() for name in ("pump", "valve", "leak")}
    assert tb.check(draws, leak).passed
    draws["pump"][3, 9], draws["leak"][3, 9] = 1, 0
    assert "together have probability zero, such as draw 9 of chain 3" in str(tb.check(draws, leak))


def test_the_centred_funnel_fails_and_names_tau():
    model = centred_schools()
    reports = [tb.check(run_mcmc(model, seed=seed), model) for seed in range(5)]
    assert not any(reports)
    # Now and then a chain does get into the neck and sticks there, which is inconclusive.
    caught = [each for each in reports if "tau: the draws miss the lower tail" in str(each)]
    assert [each.verdict for each in caught].count("fail") >= 3


def test_lost_dependence_between_variables_fails():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Normal("y", a + b, 0.5, observed=1)
    precision = np.eye(2) + 4
    covariance = np.linalg.inv(precision)
    rng = np.random.default_rng(0)
    a, b = rng.multivariate_normal(covariance @ [4, 4], covariance, (4, 500)).transpose(2, 0, 1)
    assert tb.check({"a": a, "b": b}, model).passed
    table = tb.check({"a": a, "b": b[::-1]}, model).table
    assert table["verdict"].to_dict() == {"a": "pass", "b": "pass", "a & b": "fail"}


def test_coords_are_matched_by_label(rates):
    draws = rates.sample(random_seed=0)["posterior"].to_dataset().sel(arm=["b", "a"])
    report = tb.check(draws, rates)
    assert report.passed
    assert report.table.loc["p[a]", "exact"] == pytest.approx(4 / 22)


def test_labels_that_disagree_with_the_reference_do_not_pass(rates):
    draws = rates.sample(random_seed=0)["posterior"].to_dataset()
    with pytest.raises(ValueError, match=r"labels \['b', 'c'\] along 'arm'"):
        tb.check(draws.assign_coords(arm=["b", "c"]), rates)
    assert tb.check(draws.assign_coords(arm=["b", "a"]).rename(arm="g"), rates).verdict == "fail"
    assert tb.check(draws.assign_coords(arm=[1, 2]), rates).passed


def test_two_posteriors_are_matched_by_label():
    def solved(counts):
        with pm.Model(coords=dict(counts.indexes)) as model:
            pm.Binomial("y", 20, pm.Beta("p", 1, 1, dims=counts.dims), observed=counts.values)
        return tb.solve(model)

    counts = xr.DataArray([[1, 5, 9], [12, 15, 19]], {"arm": ["a", "b"], "site": list("xyz")})
    tb.testing.assert_matches(solved(counts.sel(site=list("yzx")).T), solved(counts))
    with pytest.raises(AssertionError, match=r"p\[a, x\]"):
        tb.testing.assert_matches(solved(counts.assign_coords(site=list("yzx"))), solved(counts))


def test_single_precision_draws_are_possible():
    with pm.Model() as model:
        pm.Dirichlet("shares", [1, 2, 3])
        pm.Beta("p", 11, 0.3)
    draws = tb.solve(model).sample(random_seed=0)["posterior"].to_dataset()
    tb.testing.assert_matches(draws.astype(np.float32), model)


def test_a_variable_with_no_marginal_is_held_against_exact_draws():
    with pm.Model() as model:
        p = pm.Beta("p", 2, 3, shape=8)
        pm.Deterministic("best", p.max())
    draws = np.random.default_rng(0).beta(2, 3, (4, 1000, 8))
    assert tb.check({"best": draws.max(axis=-1)}, model, var_names=["best"]).passed
    assert not tb.check({"best": draws[..., :6].max(axis=-1)}, model, var_names=["best"]).passed


def test_a_posterior_must_match_its_closed_form_to_rounding(rates):
    tb.testing.assert_matches(rates, {"p": stats.beta([4, 13], [18, 9])})
    with pytest.raises(AssertionError, match=r"p\[b\]: the .* should be"):
        tb.testing.assert_matches(rates, {"p": stats.beta([4, 13 + 1e-7], [18, 9])})


def test_equal_moments_are_not_enough(rates):
    truth = stats.beta([4, 13], [18, 9])
    with pytest.raises(AssertionError, match="cdf at the"):
        tb.testing.assert_matches(rates, {"p": stats.norm(truth.mean(), truth.std())})


def test_a_discrete_posterior_must_match_state_by_state(leak):
    prior = 1 - 0.98 * 0.97
    chance = 0.7 * prior / (0.7 * prior + 0.002 * (1 - prior))
    tb.testing.assert_matches(tb.solve(leak), {"leak": stats.bernoulli(chance)})
    with pytest.raises(AssertionError):
        tb.testing.assert_matches(tb.solve(leak), {"leak": stats.bernoulli(chance + 1e-9)})


@pytest.mark.parametrize(
    ("reference", "words"), [({"q": stats.norm()}, "No name"), ({"p": stats.beta(4, 18)}, "shape")]
)
def test_a_closed_form_of_something_else_is_an_error(rates, reference, words):
    with pytest.raises(ValueError, match=words):
        tb.testing.assert_matches(rates, reference)
