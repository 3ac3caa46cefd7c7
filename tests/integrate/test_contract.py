"""Every exact integrator against closed forms. A new one needs only a row in `ROWS`."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball import limits
from tableball.errors import NotConverged, attempt
from tableball.expr.kernels import logsumexp
from tableball.integrate import integrators
from tableball.integrate.contract import Integrator, Rule, Survey, check_converged
from tableball.integrate.lattice.integral import LatticeIntegral
from tableball.integrate.line import LineIntegral
from tableball.integrate.measure import Measure
from tableball.integrate.plane import PlaneIntegral
from tableball.integrate.safeguards.modes import find_modes
from tableball.integrate.strip import StripIntegral
from tableball.integrate.target import Axis, NoMass, Target, unknown_as_zero
from tests.oracles import assert_moments, draws_of


class GaussHermite(Integrator):
    """The least that an integrator can be: product rules round the highest mode.

    Its draws are exact only if the density's tails are no heavier than those of its proposals.
    """

    dimensions = range(5, 6)

    @classmethod
    def forecast(cls, survey):
        return 10**survey.dimensions

    def __init__(self, target, survey):
        self.target, self.mode = target, survey.modes.modes.only(0)
        for order in (7, 9):
            self.order = order  # of the rule at level 0
            coarse, fine = self._summary(0), self._summary(1)
            self.log_mass, self.error = fine[0], np.abs(fine - coarse).max()
            if self.error <= target.tolerance:
                break
        check_converged(target, self.log_mass, self.error)

    def _summary(self, level):
        """Return the log mass, and two moments on the scale of the mode."""
        u, log_masses, _ = self._weighted(level)
        scores = (u - self.mode.place[:, None]) / np.linalg.norm(self.mode.basis, axis=1)[:, None]
        weights = special.softmax(log_masses)
        return np.r_[logsumexp(log_masses), scores @ weights, scores**2 @ weights]

    def _at(self, z):
        """Return the points at some standard scores, and the log density of the scores."""
        u = self.mode.place[:, None] + self.mode.basis @ z
        return u, unknown_as_zero(self.target(u)) + np.linalg.slogdet(self.mode.basis)[1]

    def _weighted(self, level):
        z, weights = special.roots_hermitenorm(self.order + 2 * level)
        grid = np.indices([len(z)] * 5).reshape(5, -1)
        u, logs = self._at(z[grid])
        return u, logs + (np.log(weights) + z**2 / 2)[grid].sum(axis=0), np.abs(z[grid]).max(axis=0)

    def rule(self, level):
        if level > 2:
            raise NotConverged("there is no finer rule")
        u, log_masses, distance = self._weighted(level)
        return Rule.normalised(u, log_masses, fringe=distance == distance.max())

    def draw(self, count, rng):
        z = stats.t(8).rvs((5, 10 * count), random_state=rng)
        u, logs = self._at(z)
        log_ratios = logs - stats.t(8).logpdf(z).sum(axis=0)
        return u[:, rng.random(len(logs)) < np.exp(log_ratios - log_ratios.max())][:, :count]


class Row(NamedTuple):
    integrator: type[Integrator]
    dimensions: int
    rough_axes: tuple[int, ...] = ()
    shape: float = 3.0  # of the test density, which is more nearly normal the larger this is


ROWS = [
    Row(LineIntegral, 1),
    Row(LatticeIntegral, 2),
    Row(LatticeIntegral, 3),
    Row(LatticeIntegral, 4, shape=10.0),
    Row(StripIntegral, 2, rough_axes=(0,)),
    Row(StripIntegral, 2, rough_axes=(1,)),
    Row(PlaneIntegral, 2),
    Row(GaussHermite, 5, shape=100.0),
]
LOG_MASS = 7.0
every_row = pytest.mark.parametrize(
    "row", ROWS, ids=lambda row: f"{row.integrator.__name__}-{row.dimensions}"
)


def steps_of(u):
    """The test density is a walk whose steps are the logs of independent gamma variables."""
    return np.diff(u, axis=0, prepend=0)


def target_and_survey(row):
    def log_density(u):
        with np.errstate(all="ignore"):
            steps = steps_of(u)
            logs = row.shape * steps - np.exp(steps) - special.gammaln(row.shape)
            return LOG_MASS + logs.sum(axis=0)

    target = Target(log_density, [Axis(f"u{i}") for i in range(row.dimensions)])
    with np.errstate(all="ignore"):
        modes = find_modes(target.afresh()) if row.dimensions > 1 else None
    return target, Survey(row.dimensions, modes, row.rough_axes)


@cache
def solved(row):
    return row.integrator(*target_and_survey(row))


def miss_of(rule, row):
    """Return the largest error of a mean or an sd, in sds."""
    steps = np.arange(1, row.dimensions + 1)
    mean, sd = steps * special.digamma(row.shape), np.sqrt(steps * special.polygamma(1, row.shape))
    scores, weights = (rule.nodes - mean[:, None]) / sd[:, None], np.exp(rule.log_weights)
    return max(np.abs(scores @ weights).max(), np.abs(np.sqrt(scores**2 @ weights) - 1).max())


def test_every_integrator_has_a_row_for_each_of_its_dimensions():
    exact = [each for each in integrators.INTEGRATORS if each.exact]
    needed = {(each, count) for each in exact for count in each.dimensions}
    assert needed <= {(row.integrator, row.dimensions) for row in ROWS}


@every_row
def test_the_forecast_is_of_the_right_order(row):
    _, survey = target_and_survey(row)
    nodes = len(solved(row).rule(1).log_weights)
    assert nodes / 10 < row.integrator.forecast(survey) < nodes * 100


@every_row
def test_the_error_is_within_the_tolerance_and_covers_the_truth(row):
    integral = solved(row)
    assert integral.error <= limits.tolerance(row.dimensions)
    assert abs(integral.log_mass - LOG_MASS) <= integral.error + 1e-13
    assert miss_of(integral.rule(1), row) <= integral.error + 1e-13


@every_row
def test_the_rules_are_normalised_and_distinct(row):
    rules = [solved(row).rule(level) for level in (0, 1)]
    for rule in rules:
        assert rule.nodes.shape == (row.dimensions, len(rule.log_weights))
        assert rule.fringe.shape == rule.group.shape == rule.log_weights.shape
        assert np.exp(rule.log_weights).sum() == pytest.approx(1, abs=1e-12)
        assert np.exp(rule.log_weights[rule.fringe]).sum() < 0.01
        assert miss_of(rule, row) < 10 * limits.tolerance(row.dimensions)
    assert not np.array_equal(rules[0].nodes, rules[1].nodes)


@every_row
def test_the_draws_are_continuous_and_jointly_right(row):
    draws = solved(row).draw(1000, np.random.default_rng(0))
    assert draws.shape == (row.dimensions, 1000)
    assert len(np.unique(draws)) == draws.size
    # The sum of the gamma variables is wrong if they are not independent.
    gammas = np.exp(steps_of(draws))
    for each in gammas:
        assert stats.kstest(each, stats.gamma(row.shape).cdf).pvalue > 1e-4
    total = stats.gamma(row.shape * row.dimensions)
    assert stats.kstest(gammas.sum(axis=0), total.cdf).pvalue > 1e-4


@every_row
def test_a_marginal_is_right_if_there_is_one(row):
    if (curve := solved(row).curve(0)) is not None:
        truth, shares = stats.loggamma(row.shape), np.array([1e-4, 0.2, 0.5, 0.999])
        u = truth.ppf(shares)
        np.testing.assert_allclose(curve.tails(u), [shares, 1 - shares], rtol=0, atol=1e-6)
        np.testing.assert_allclose(curve.density(u), truth.pdf(u), rtol=0, atol=1e-5)
        np.testing.assert_allclose(truth.cdf(curve.ppf(shares)), shares, rtol=0, atol=1e-6)


@every_row
def test_work_past_the_budget_is_refused(row, monkeypatch):
    target, survey = target_and_survey(row)
    monkeypatch.setattr(limits, "MAX_POINTS", 200)
    with pytest.raises(NotConverged, match="over"):
        row.integrator(target, survey)


@every_row
def test_a_density_with_no_mass_is_refused(row):
    target, _ = target_and_survey(row)
    nothing = Target(lambda u: np.full(u.shape[1], -np.inf), target.axes)
    with np.errstate(all="ignore"):
        modes = find_modes(nothing) if row.dimensions > 1 else None
        with pytest.raises(NotConverged) as refusal:
            row.integrator(nothing, Survey(row.dimensions, modes, row.rough_axes))
    assert refusal.type is NoMass or row.rough_axes  # a strip leaves the diagnosis to the plane


@pytest.mark.parametrize("row", [row for row in ROWS if row.dimensions <= 2])
def test_no_query_changes_what_a_later_one_gets(row, monkeypatch):
    """Under a budget that is too small for all of them together."""

    def queries(integral):
        return [
            lambda: integral.rule(1).log_weights,
            lambda: integral.rule(2).log_weights,
            lambda: integral.draw(20, np.random.default_rng(0)),
            lambda: (curve := integral.curve(row.dimensions - 1)) and curve.density(np.ones(1)),
        ]

    first, second = (row.integrator(*target_and_survey(row)) for _ in range(2))
    monkeypatch.setattr(limits, "MAX_POINTS", 3 * len(solved(row).rule(1).log_weights))
    forwards = [attempt(query) for query in queries(first)]
    backwards = [attempt(query) for query in reversed(queries(second))]
    for one, other in zip(forwards, reversed(backwards), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.fixture
def five_dimensions(monkeypatch):
    monkeypatch.setattr(integrators, "INTEGRATORS", [*integrators.INTEGRATORS, GaussHermite])


def test_an_entry_in_the_table_is_all_that_a_model_needs(five_dimensions):
    shapes = np.arange(100.0, 105)
    with pm.Model() as model:
        x = pm.Gamma("x", shapes, 1)
        pm.Potential("coupling", -x.sum() + 1e-300 * pt.sqrt(x.sum()))
        pm.Bernoulli("heads", x[0] / (x[0] + x[1]))
    posterior = tb.solve(model)
    assert posterior.log_evidence == pytest.approx(-np.log(2) * shapes.sum(), abs=1e-4)
    assert_moments(posterior["x"], shapes / 2, np.sqrt(shapes) / 2, 1e-4)
    assert posterior["heads"].mean() == pytest.approx(100 / 201, abs=1e-4)
    assert "from many starts" in posterior.explain()
    total = draws_of(posterior, 1000)["x"].sum(axis=1)
    assert stats.kstest(total, stats.gamma(shapes.sum(), scale=1 / 2).cdf).pvalue > 1e-4


def test_dimensions_to_which_no_integrator_applies_are_refused(five_dimensions, monkeypatch):
    monkeypatch.setattr(GaussHermite, "forecast", lambda survey: np.inf)
    assert integrators.forecast_points(5) == np.inf
    measure = Measure(lambda u, state: -(u**2).sum(axis=0), [Axis("x")] * 5)
    with pytest.raises(tb.NoExactSolution, match="no integrator applies"):
        _ = measure.log_mass
