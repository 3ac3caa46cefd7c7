"""Answers by routes that share no code with the solver: PyMC's own log density, by brute force."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob import conditional_logp
from pymc.pytensorf import replace_vars_in_graphs
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from scipy import special

MODE = Mode("py", "fast_run").excluding("fusion")


def log_joint(model, vectorised=False):
    """Return PyMC's log density of a dict of untransformed values, each with a leading axis."""
    values = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
    every = values | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    terms = [*conditional_logp(every).values(), *replace_vars_in_graphs(model.potentials, every)]
    inputs, total = list(values.values()), pt.add(0.0, *(term.sum() for term in terms))
    if vectorised:  # only for points that are all valid, since one bad point spoils the batch
        batches = [pt.tensor(v.name, dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
        inputs, total = batches, vectorize_graph(total, dict(zip(inputs, batches, strict=True)))
    function = pm.compile(inputs, total, mode=MODE, on_unused_input="ignore")

    def evaluate(points):
        columns = [np.asarray(points[v.name]).astype(v.dtype) for v in inputs]
        with np.errstate(all="ignore"):
            if vectorised:
                return function(*columns)
            return np.array([function(*row) for row in zip(*columns, strict=True)])

    return evaluate


def rule(*edges, panels=12):
    """Gauss-Legendre nodes and log weights, with no panel across an edge."""
    nodes, weights = special.roots_legendre(16)
    cuts = np.unique([np.linspace(a, b, panels + 1) for a, b in itertools.pairwise(edges)])
    half = np.diff(cuts)[:, None] / 2
    return (cuts[:-1, None] + half * (nodes + 1)).ravel(), np.log(half * weights).ravel()


def positive(low=-25, high=12, panels=40):
    nodes, log_weights = rule(low, high, panels=panels)
    return np.exp(nodes), log_weights + nodes


def unit(panels=30):
    nodes, log_weights = rule(-32, 32, panels=panels)
    return special.expit(nodes), log_weights + special.log_expit(nodes) + special.log_expit(-nodes)


def states(values, size=None):
    values = list(values) if size is None else list(itertools.product(values, repeat=size))
    return np.array(values), np.zeros(len(values))


class BruteForce:
    """The posterior on the product of one rule for each variable."""

    def __init__(self, model, vectorised=True, **rules):
        grids = np.indices([len(weights) for _, weights in rules.values()]).reshape(len(rules), -1)
        self.points = {name: r[0][i] for (name, r), i in zip(rules.items(), grids, strict=True)}
        logs = sum(r[1][i] for r, i in zip(rules.values(), grids, strict=True))
        logs = logs + log_joint(model, vectorised)(self.points)
        self.log_evidence = special.logsumexp(logs)
        self.weights = np.exp(logs - self.log_evidence)

    def expect(self, values):
        return np.tensordot(self.weights, values, 1)

    def moments(self, values):
        mean = self.expect(values)
        return mean, np.sqrt(self.expect((values - mean) ** 2))

    def assert_matches(self, posterior, tolerance=1e-6):
        for name, values in self.points.items():
            assert_moments(posterior[name], *self.moments(values), tolerance)
        if posterior.log_evidence is not None:
            np.testing.assert_allclose(posterior.log_evidence, self.log_evidence, 0, tolerance)


def assert_moments(marginal, mean, sd, tolerance=1e-6):
    allowed = tolerance * np.asarray(sd) + 1e-12 * (1 + np.abs(mean))
    np.testing.assert_array_less(np.abs(marginal.mean() - mean), allowed)
    np.testing.assert_array_less(
        np.abs(marginal.std() - sd), allowed + 1e-7 * (np.asarray(sd) < 1e-7)
    )


def assert_distribution(marginal, truth, tolerance=1e-6):
    """Compare every query with a frozen SciPy distribution."""
    assert_moments(marginal, truth.mean(), truth.std(), tolerance)
    q = np.array([0.01, 0.2, 0.5, 0.9, 0.999]).reshape(-1, *[1] * len(marginal.shape))
    x = truth.ppf(q)
    np.testing.assert_allclose(marginal.cdf(x), truth.cdf(x), 0, tolerance)
    np.testing.assert_allclose(marginal.sf(x), truth.sf(x), 0, tolerance)
    if marginal.discrete:
        np.testing.assert_allclose(marginal.pmf(x), truth.pmf(x), 0, tolerance)
    else:
        np.testing.assert_allclose(truth.cdf(marginal.ppf(q)), truth.cdf(x), 0, tolerance)
        np.testing.assert_allclose(marginal.pdf(x), truth.pdf(x), 1e3 * tolerance)


def gaussian(model, shapes, fixed=None):
    """Return the log mass, mean and covariance of a density that is normal in these variables."""
    ends = np.cumsum([0] + [int(np.prod(shape)) for shape in shapes.values()])
    size, unit_vectors = ends[-1], np.eye(ends[-1])
    pairs = (unit_vectors[:, None] + unit_vectors).reshape(-1, size)
    points = np.vstack([np.zeros(size), unit_vectors, pairs])
    values = {
        name: points[:, start:stop].reshape(-1, *shape)
        for (name, shape), start, stop in zip(shapes.items(), ends, ends[1:], strict=False)
    }
    values |= {name: np.full(len(points), value) for name, value in (fixed or {}).items()}
    logs = log_joint(model)(values)
    origin, singles, doubles = logs[0], logs[1 : size + 1], logs[size + 1 :].reshape(size, size)
    precision = singles[:, None] + singles - doubles - origin
    slope = singles - origin + np.diag(precision) / 2
    covariance = np.linalg.inv(precision)
    mean = covariance @ slope
    return (
        origin + slope @ mean / 2 + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2,
        mean,
        covariance,
    )


def draws_of(posterior, count, seed=0):
    group = posterior.sample(count, chains=1, random_seed=seed)["posterior"]
    return {name: group[name].to_numpy()[0] for name in group.data_vars}
