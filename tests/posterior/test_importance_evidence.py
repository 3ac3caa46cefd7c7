"""Updates, powers, pickling, paths and comparisons on the importance route."""

import pickle

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tableball as tb
from tests import sampled_models as models
from tests.sampled_models import PROBIT_LOG_EVIDENCE, PROBIT_MEANS, ROTATION, SIZE, SKEW, probit

TOLERANCE = 0.03
pytestmark = pytest.mark.usefixtures("no_plates")
each_model = pytest.mark.parametrize(
    ("build", "data"),
    [(models.logistic, models.logistic_data()), (models.random_intercepts, models.grouped_data())],
    ids=["regression", "latent field"],
)


def solved(model, **options):
    return tb.solve(model, tolerance=TOLERANCE, **options)


def assert_agree(one, other):
    assert one.route == other.route == "importance"
    for name in one.var_names:
        assert (abs(one[name].mean() - other[name].mean()) < 4 * TOLERANCE * one[name].std()).all()
    error = np.hypot(one.log_evidence_error, other.log_evidence_error)
    assert abs(one.log_evidence - other.log_evidence) < 4 * error


@each_model
def test_batches_equal_one_solve(build, data):
    first, *later = ({k: np.array_split(x, 3)[i] for k, x in data.items()} for i in range(3))
    posterior = solved(build(**first))
    for batch in later:
        posterior = posterior.update(batch)
    assert_agree(posterior, solved(build(**data), random_seed=1))
    assert posterior.numerical_error <= TOLERANCE
    assert posterior.plan.parts[0].roles.field or build is models.logistic
    assert_agree(pickle.loads(pickle.dumps(posterior)), posterior)


@each_model
def test_a_power_of_two_counts_the_data_twice(build, data):
    twice = build(**{name: np.concatenate([x, x]) for name, x in data.items()})
    assert_agree(solved(build(**data), power=2), solved(twice, random_seed=1))


@each_model
def test_a_pickle_gives_the_same_figures(build, data):
    posterior = solved(build(**data), random_seed=np.random.default_rng(3))
    copy = pickle.loads(pickle.dumps(posterior))
    assert (copy.route, copy.log_evidence) == ("importance", posterior.log_evidence)
    assert_array_equal(copy.summary(), posterior.summary())


def tempered_probit(power):
    """Return the log normaliser and the means, by a sum along one of the independent axes."""
    z, step = np.linspace(-9, 9, 2001, retstep=True)
    density = stats.norm.pdf(z) * stats.norm.cdf(SKEW * z) ** power
    mean = z @ density / density.sum()
    return SIZE * np.log(density.sum() * step), ROTATION.T @ np.full(SIZE, mean)


def test_a_power_path_records_its_route_and_errors(tmp_path):
    powers = [0, 0.3, 1]
    tb.power_path(powers, probit(), tolerance=TOLERANCE).to_netcdf(tmp_path / "path.nc")
    path = xr.load_datatree(tmp_path / "path.nc")
    logs, means = zip(*map(tempered_probit, powers), strict=True)
    assert path.attrs["route"] == "importance"
    assert 0 < path["numerical_error"][-1] <= TOLERANCE
    assert (abs(path["log_normaliser"] - logs) < 4 * path["log_normaliser_error"] + 1e-9).all()
    assert_allclose(path["mean"]["b"], means, atol=3 * TOLERANCE)


def test_divergences_are_those_of_the_nearly_normal_marginals():
    path = tb.power_path([1], probit(), tolerance=0.01)
    variance = models.ALONG_AN_AXIS.var()
    of_normals = (variance + PROBIT_MEANS**2 - 1 - np.log(variance)) / 2
    assert_allclose(path["kl_divergence"]["b"][0], of_normals, atol=0.02)


def test_data_and_mixture_paths():
    by_rows = tb.data_path([0, 5, 6], probit(), tolerance=TOLERANCE)
    assert_allclose(by_rows["log_normaliser"], np.log(0.5) * by_rows["rows"], atol=0.02)
    mixed = tb.mixture_path([0, 0.5, 1], probit(), tolerance=TOLERANCE)
    assert_allclose(mixed["mean"]["b"], np.outer([0, 0.5, 1], PROBIT_MEANS), atol=3 * TOLERANCE)
    assert (np.diff(mixed["kl_divergence"]["b"], axis=0) > 0).all()
    assert by_rows.attrs["route"] == mixed.attrs["route"] == "importance"
    assert mixed["numerical_error"][0] == 0 < mixed["numerical_error"][-1]
    with pytest.raises(tb.NoExactSolution):
        tb.data_path([6], probit())


def test_a_path_of_a_latent_field():
    model = models.random_intercepts(**models.grouped_data())
    path = tb.power_path([0, 0.5, 1], model, var_names=["mu", "tau"], tolerance=TOLERANCE)
    assert path["sd"]["mu"][0] == pytest.approx(1)
    assert path["mean"]["tau"][-1] == pytest.approx(solved(model)["tau"].mean(), rel=TOLERANCE)


def fair_coins():
    with pm.Model() as model:
        pm.Bernoulli("y", 0.5, observed=np.ones(SIZE, int))
    return model


def test_compare_gives_each_evidence_its_error():
    table = tb.compare({"probit": probit(), "coins": fair_coins()})
    error = table["log_evidence_error"]
    assert error["coins"] == 0 < error["probit"] < 0.01
    assert abs(table["log_evidence"]["probit"] - PROBIT_LOG_EVIDENCE) < 4 * error["probit"]
    with pytest.raises(tb.NoExactSolution):
        tb.compare({"probit": probit(), "coins": fair_coins()}, tolerance=None)
    with pytest.raises(ValueError, match="tolerance"):
        tb.compare({"probit": probit(), "coins": fair_coins()}, tolerance=5)


def test_a_prior_of_six_dimensions_is_renormalised():
    """The probit's likelihood, as part of the prior, has a known mass that must be divided out."""
    with fair_coins() as shaped:
        z = ROTATION @ pm.Normal("b", shape=SIZE)
        pm.Potential("belief", pm.math.log(pm.math.invprobit(SKEW * z)))
    table = tb.compare({"shaped": shaped, "coins": fair_coins()}, potentials="prior")
    row = table.loc["shaped"]
    assert abs(row["log_evidence"] - PROBIT_LOG_EVIDENCE) < 4 * row["log_evidence_error"] < 0.05


def test_an_ordered_prior_of_six_dimensions_is_renormalised():
    with fair_coins() as ordered:
        transform = pm.distributions.transforms.ordered
        pm.Normal("cuts", shape=SIZE, transform=transform, initval=np.arange(SIZE))
    assert solved(ordered).log_evidence == pytest.approx(
        PROBIT_LOG_EVIDENCE - special.gammaln(SIZE + 1), abs=0.05
    )
    row = tb.compare({"ordered": ordered, "coins": fair_coins()}).loc["ordered"]
    assert abs(row["log_evidence"] - PROBIT_LOG_EVIDENCE) < 4 * row["log_evidence_error"] < 0.05
