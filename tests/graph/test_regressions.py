"""The densities of everyday regressions: their values, their cost, and what is proved of them."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile import Mode
from scipy import integrate, special

import tableball as tb
from tableball.expr import algebra as a
from tableball.expr.curvature import is_log_concave
from tableball.expr.kernels import run
from tableball.expr.nodes import evaluate, in_order
from tableball.expr.terms import conditions
from tableball.integrate.sampling import Sampling
from tests.regressions import CONCAVE, COUNTS, POINTWISE, REGRESSIONS, ROWS, cutpoints, planned


@cache
def case(name):
    return planned(REGRESSIONS[name])


def random_values(variables, rng):
    values = {v: rng.normal(0, 0.3, v.shape) for v in in_order(variables)}
    for variable, value in values.items():
        if variable.name == "dispersion":
            values[variable] = np.exp(value)
        if variable.name == "cutpoints":
            values[variable] = np.cumsum(np.exp(value)) - 2
    return values


def by_pymc(model, values):
    """Evaluate PyMC's own graph, with no rewriting or compiling."""
    model = remove_value_transforms(model)
    log_density = model.compile_logp([model["y"]], mode=Mode("py", None))
    return log_density({variable.name: value for variable, value in values.items()})


def at(expr, values):
    return evaluate([expr], {v: np.asarray(x)[..., None] for v, x in values.items()})[0].item()


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_density_is_pymcs_and_costs_a_few_operations_a_row(name):
    model, plan, factor = case(name)
    values = random_values(factor.variables, np.random.default_rng(0))
    assert at(a.total(factor.log_density), values) == pytest.approx(by_pymc(model, values), 1e-11)
    plain = a.joint(term.value() for _, term in plan.collapse.rest_terms)
    assert at(plan.collapse.rest, values) == pytest.approx(at(plain, values), 1e-12)
    assert plan.collapse.cost < 20 * ROWS
    limited = {
        v.name for condition, _ in conditions(factor.log_density) for v in condition.variables
    }
    assert limited <= {"cutpoints"}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_concavity_is_proved_just_where_the_numerical_hessian_shows_it(name):
    _, _, factor = case(name)
    locations = [v for v in in_order(factor.variables) if v.name != "dispersion"]
    assert is_log_concave(factor.log_density, set(locations)) == (name in CONCAVE)
    rng, highest = np.random.default_rng(1), -np.inf
    ends = np.cumsum([v.size for v in locations])
    steps = 1e-3 * np.eye(ends[-1])
    corners = [
        (i * steps[:, :, None] + j * steps[:, None], i * j) for i in (1, -1) for j in (1, -1)
    ]
    for intercept in (-5, 0, 5):
        point = {v: x[..., None, None] for v, x in random_values(factor.variables, rng).items()}
        point[locations[0]] = np.full((1, 1), intercept)
        hessian = 0
        for shifts, sign in corners:
            moved = {
                v: point[v] + shift.reshape(*v.shape, *steps.shape)
                for v, shift in zip(locations, np.split(shifts, ends[:-1]), strict=True)
            }
            hessian += sign * evaluate([a.total(factor.log_density)], point | moved, 2)[0]
        eigenvalues = np.linalg.eigvalsh(hessian)
        highest = max(highest, eigenvalues[-1] / np.abs(eigenvalues).max())
    assert (highest < 1e-4) == (name in CONCAVE)


@pytest.mark.parametrize("name", ["negative binomial", "gamma", "weibull", "scaled probit"])
def test_nothing_is_proved_of_a_dispersion(name):
    assert not is_log_concave(case(name)[2].log_density)


@pytest.mark.usefixtures("no_plates")
@pytest.mark.parametrize("name", POINTWISE)
def test_the_likelihood_suits_a_latent_field(name):
    with pm.Model():
        effects = pm.Normal("effects", 0, pm.HalfNormal("spread"), shape=30)
        POINTWISE[name](pm.Normal("intercept") + effects[np.arange(ROWS) % 30] + 0.1 * COUNTS)
        [plan] = tb.plan().parts
    assert len(plan.by_importance(Sampling(0.01)).roles.field.rows) == 1


ORDINALS = [pm.OrderedLogistic, pm.OrderedProbit]


@pytest.mark.parametrize("family", ORDINALS)
def test_cutpoints_out_of_order_are_impossible_even_beside_no_observation(family):
    _, _, factor = planned(lambda eta: family("y", eta, cutpoints(), observed=np.zeros(ROWS)))
    values = random_values(factor.variables, np.random.default_rng(0))
    [cuts] = [v for v in values if v.name == "cutpoints"]
    assert at(a.total(factor.log_density), values | {cuts: np.array([0.0, 2, 1])}) == -np.inf


@pytest.mark.parametrize("top", [1.0, 0.9])
def test_gaps_that_do_not_add_up_to_one_are_no_ordinal_model(top):
    def likelihood(eta):
        sums = pt.sigmoid(cutpoints() - eta[:, None])
        padded = pt.concatenate([np.zeros((ROWS, 1)), sums, np.full((ROWS, 1), top)], axis=1)
        pm.Categorical("y", padded[:, 1:] - padded[:, :-1], observed=COUNTS)

    _, _, factor = planned(likelihood)
    values = random_values(factor.variables, np.random.default_rng(0))
    assert np.isfinite(at(a.total(factor.log_density), values)) == (top == 1)


@pytest.mark.parametrize("family", ORDINALS)
@pytest.mark.parametrize("cuts", [[0.3], [-1, 0.5], [-1, 0, 0.1, 2]])
def test_an_unobserved_category_has_the_probabilities_of_its_link(family, cuts):
    cdf = special.expit if family is pm.OrderedLogistic else special.ndtr
    with pm.Model():
        eta = pt.as_tensor([-0.4, 1.1])[pm.Bernoulli("side", 0.5)]
        family("y", eta, np.array(cuts, dtype=float), compute_p=False)
        posterior = tb.solve()
    expected = sum(np.diff([0, *cdf(np.subtract(cuts, x)), 1]) for x in (-0.4, 1.1)) / 2
    found = [posterior["y"].pmf(k) for k in range(len(expected))]
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("low", [-300.0, -38.5, -3, -0.2, 4, 45])
def test_a_normal_probability_keeps_its_digits_in_both_tails(low):
    scaled, _ = integrate.quad(lambda t: np.exp(-low * t - t**2 / 2), 0, 0.5, epsrel=1e-13)
    expected = np.log(scaled) - low**2 / 2 - np.log(2 * np.pi) / 2
    with np.errstate(divide="ignore"):
        found = run("log_ndtr_gap", None, [np.array(low), np.array(low + 0.5)], 0)
    assert found == pytest.approx(expected, 1e-12)
