"""Every distribution in PyMC, as a prior, a likelihood and a leaf, against PyMC's own values."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb
from tableball.expr.algebra import joint
from tableball.expr.nodes import evaluate
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot
from tests.graph.distributions import COUNTS, NO_ROW_NEEDED, REFUSED, ROUNDED, ROWS, SCALAR
from tests.oracles import draws_of, log_joint, rule

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

# Each parameter in turn is multiplied by these, which makes it invalid or extreme.
FACTORS = [-1.0, 0.0, 0.01, 100.0]
NOT_LEAVES = {"Flat", "HalfFlat", "ICAR", "Wishart"}  # improper, or tested in test_matrices.py
ATOMS = {"Censored", "HurdleGamma", "HurdleLogNormal"}  # with no density to integrate
# With these invalid, a check takes away only a part of the mass, and the leaf is refused.
KEPT_VALID = {
    "GARCH11": ["omega", "alpha_1", "beta_1", "initial_vol"],
    "HurdleGamma": ["alpha", "beta"],
    "HurdleLogNormal": ["sigma"],
}
KINKS = [-6, -np.pi, -3, -1, -0.5, -0.2, 0, 0.2, 0.5, 1, 2, 3, np.pi, 6, 50]  # of any row's density


def test_every_distribution_has_a_row():
    covered = {name.partition(":")[0] for name in [*ROWS, *REFUSED, *NO_ROW_NEEDED]}
    assert covered == set(pm.distributions.__all__)


@pytest.mark.parametrize("name", ROWS)
def test_distribution(name):
    """One test plays all three roles, so that PyMC's density is compiled once."""
    case = Case(name)
    if name != "Wishart":
        case.check_as_a_prior()
    case.check_as_a_likelihood()
    if name not in NOT_LEAVES:
        case.check_as_a_leaf()


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pm.Model() as model:
        REFUSED[name]()
    with pytest.raises(tb.NoExactSolution):
        tb.solve(model)


def columns(points):
    return {key: np.array([point[key] for point in points]) for key in points[0]}


class Case:
    """A row, with a variable for each of its parameters."""

    def __init__(self, name):
        self.name, self.row = name, ROWS[name]
        self.usual = {key: np.array(value) for key, value in self.row.parameters.items()}
        changes = [{key: self.usual[key] * factor} for key in self.usual for factor in FACTORS]
        self.settings = [self.usual | change for change in [{}, *changes]]
        self.free = self.model()
        self.density = log_joint(self.free)

    def model(self, **options):
        with pm.Model() as model:
            parameters = {key: pm.Flat(key, shape=value.shape) for key, value in self.usual.items()}
            self.row.build("y", **parameters, **options)
        return model

    def pymc_values(self, points):
        return self.density(columns(points))

    def our_values(self, reading, expr, points):
        values = {key: np.moveaxis(v.astype(float), 0, -1) for key, v in columns(points).items()}
        return evaluate([expr], reading.point(values))[0]

    def assert_agree(self, ours, points):
        ours, theirs = np.broadcast_arrays(ours, self.pymc_values(points))
        agree = np.isclose(ours, theirs, rtol=1e-7, atol=1e-7)
        agree |= ~(theirs < np.inf) & ~np.isfinite(ours)
        if self.name in ROUNDED:
            # PyMC takes an ordered logistic's chance as a gap between two floats near 1.
            least = np.finfo(float).eps if self.name == "OrderedLogistic" else np.finfo(float).tiny
            agree |= (theirs == -np.inf) & ~(ours > np.log(least))
        assert [(points[i], ours[i], theirs[i]) for i in np.flatnonzero(~agree)] == []

    def check_as_a_prior(self):
        points = [s | {"y": np.array(y)} for s in self.settings for y in self.row.values]
        reading = read(Snapshot.of(self.free))
        prior = reading.priors[-1]
        ours = self.our_values(reading, joint([prior.log_density]), points)
        low, high, *_ = prior.variable.range
        inside = [np.all((low <= point["y"]) & (point["y"] <= high)) for point in points]
        self.assert_agree(np.where(inside, ours, -np.inf), points)

    def check_as_a_likelihood(self):
        if self.name in ("Flat", "HalfFlat"):
            return
        scalar = self.name in SCALAR
        for rows in [self.row.values] if scalar else [[value] for value in self.row.values[:2]]:
            reading = read(Snapshot.of(self.model(observed=np.array(rows if scalar else rows[0]))))
            terms = reading.likelihoods[0].log_density
            ours = self.our_values(reading, terms if scalar else joint([terms]), self.settings)
            points = [s | {"y": np.array(y)} for y in rows for s in self.settings]
            self.assert_agree(np.broadcast_to(ours, (len(rows), len(self.settings))).flat, points)

    def check_as_a_leaf(self):
        """A parent chooses between the ordinary parameters and each one's negative."""
        varied = [key for key in self.usual if key not in KEPT_VALID.get(self.name, [])]
        settings = [self.usual, *(self.usual | {key: -self.usual[key]} for key in varied)]
        with pm.Model() as model:
            choice = pm.DiscreteUniform("choice", 0, len(settings) - 1)
            chosen = {key: pt.constant(columns(settings)[key])[choice] for key in varied}
            self.row.build("y", **self.usual | chosen)
        posterior = tb.solve(model)
        draws = draws_of(posterior, 12)
        points = [settings[k] | {"y": y} for k, y in zip(draws["choice"], draws["y"], strict=True)]
        assert np.isfinite(self.pymc_values(points)).all()
        if self.name in SCALAR and self.name not in ATOMS:
            grid, masses = self.pymc_masses(settings)
            totals, below = masses.sum(axis=1), masses[:, grid <= 2].sum() / masses.sum()
            assert posterior["y"].cdf(2) == pytest.approx(below, abs=1e-4)
        else:
            totals = np.isfinite(self.pymc_values([s | {"y": draws["y"][0]} for s in settings]))
        found = posterior["choice"].pmf(np.arange(len(settings)))
        np.testing.assert_allclose(found, totals / totals.sum(), atol=1e-4)

    def pymc_masses(self, settings):
        """Return a grid, and for each setting the mass at its points by PyMC's density."""
        if self.row.values is COUNTS:
            grid, widths = np.arange(-2, 50), 1.0
        else:
            u, log_weights = rule(-12, *np.arcsinh(KINKS), 12, panels=1)
            grid, widths = np.sinh(u), np.exp(log_weights) * np.cosh(u)
        logs = self.pymc_values([setting | {"y": y} for setting in settings for y in grid])
        return grid, np.nan_to_num(np.exp(logs)).reshape(len(settings), -1) * widths
