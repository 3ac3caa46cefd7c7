"""A row for every distribution in PyMC."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

REALS = [-1e6, -40.0, -3.0, -0.5, 1e-9, 0.3, 0.9, 1 - 1e-9, 2.5, 40.0, 1e6]
COUNTS = [-1, 0, 1, 2, 5, 9, 40, 1000, 100_000]
VECTORS = [[0.3, -1.0, 0.7], [40.0, -70.0, 30.0]]
SHARES = [[0.2, 0.5, 0.3], [1e-12, 1e-9, 1 - 1e-9 - 1e-12]]
TALLIES = [[1, 3, 2], [6, 0, 0], [1, 1, 1], [7, -1, 0]]
MATRICES = [np.arange(6.0).reshape(3, 2) / 4, np.arange(6.0).reshape(3, 2) * -30]
COV = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.2], [0.1, -0.2, 1.5]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


class Row(NamedTuple):
    build: Callable  # takes a name, the parameters and perhaps `observed`
    parameters: dict  # ordinary values, of which the tests make variables
    values: list  # ordinary ones, far tails, and some outside the support


def row(build, values=REALS, **parameters):
    return Row(build, parameters, values)


def wrapped(wrapper, inner, **bounds):
    def build(name, observed=None, **parameters):
        return wrapper(name, inner.dist(**parameters), observed=observed, **bounds)

    return build


def mixture(name, w, mu, beta, **options):
    parts = [pm.Normal.dist(mu, 2), pm.Gamma.dist(2, beta)]
    return pm.Mixture(name, [w, 1 - w], parts, **options)


def custom(name, mu, s, **options):
    def dist(mu, s, size):
        return pt.exp(pm.Logistic.dist(mu, s, size=size))

    return pm.CustomDist(name, mu, s, dist=dist, **options)


def random_walk(name, b, **options):
    steps = {"init_dist": pm.Normal.dist(), "innovation_dist": pm.Laplace.dist(0, b), "steps": 2}
    return pm.RandomWalk(name, **steps, **options)


def euler_maruyama(name, pull, noise, **options):
    def sde(x, pull, noise):
        return -pull * x, noise

    start = pm.Normal.dist()
    return pm.EulerMaruyama(name, 0.1, sde, (pull, noise), init_dist=start, steps=2, **options)


def started(family, start, **fixed):
    return lambda name, **options: family(name, init_dist=start(), steps=2, **fixed, **options)


def pair():
    return pm.MvNormal.dist(np.zeros(2), np.eye(2))


KNOTS = {"x_points": np.array([-1.0, 0, 1, 2, 3]), "pdf_points": np.array([0.0, 2, 1, 3, 0])}
ORDERED = {"eta": 0.4, "cutpoints": [-1.0, 0.5, 2.0]}

# A name may be followed by a colon and a variant.
SCALAR = {
    "AsymmetricLaplace": row(pm.AsymmetricLaplace, kappa=1.5, mu=0.2, b=2.0),
    "Beta": row(pm.Beta, alpha=2.0, beta=3.5),
    "Beta: mean": row(pm.Beta, mu=0.4, sigma=0.1),
    "Cauchy": row(pm.Cauchy, alpha=0.5, beta=2.0),
    "Censored": row(wrapped(pm.Censored, pm.Normal, lower=-3.0, upper=40.0), mu=0.2, sigma=1.5),
    "ChiSquared": row(pm.ChiSquared, nu=3.0),
    "CustomDist": row(custom, mu=0.2, s=0.3),
    "ExGaussian": row(pm.ExGaussian, mu=0.2, sigma=1.5, nu=2.0),
    "Exponential": row(pm.Exponential, lam=2.0),
    "Flat": row(pm.Flat),
    "Gamma": row(pm.Gamma, alpha=2.5, beta=1.5),
    "Gumbel": row(pm.Gumbel, mu=0.2, beta=1.5),
    "HalfCauchy": row(pm.HalfCauchy, beta=2.0),
    "HalfFlat": row(pm.HalfFlat),
    "HalfNormal": row(pm.HalfNormal, sigma=1.5),
    "HalfStudentT": row(pm.HalfStudentT, nu=4.0, sigma=1.5),
    "HurdleGamma": row(pm.HurdleGamma, [0.0, *REALS], psi=0.6, alpha=2.5, beta=1.5),
    "HurdleLogNormal": row(pm.HurdleLogNormal, [0.0, *REALS], psi=0.6, mu=0.2, sigma=0.5),
    "Interpolated": row(partial(pm.Interpolated, **KNOTS)),
    "InverseGamma": row(pm.InverseGamma, alpha=3.5, beta=2.0),
    "Kumaraswamy": row(pm.Kumaraswamy, a=2.0, b=3.5),
    "Laplace": row(pm.Laplace, mu=0.2, b=1.5),
    "Logistic": row(pm.Logistic, mu=0.2, s=1.5),
    "LogitNormal": row(pm.LogitNormal, mu=0.2, sigma=0.7),
    "LogNormal": row(pm.LogNormal, mu=0.2, sigma=0.7),
    "Mixture": row(mixture, w=0.3, mu=-1.0, beta=1.5),
    "Moyal": row(pm.Moyal, mu=0.2, sigma=1.5),
    "Normal": row(pm.Normal, mu=0.2, sigma=1.5),
    "Normal: precision": row(pm.Normal, mu=0.2, tau=1.5),
    "NormalMixture": row(pm.NormalMixture, w=[0.3, 0.7], mu=[-1.0, 2.0], sigma=[0.5, 1.5]),
    "Pareto": row(pm.Pareto, alpha=3.5, m=0.5),
    "Rice": row(pm.Rice, nu=2.0, sigma=1.5),
    "SkewNormal": row(pm.SkewNormal, mu=0.2, sigma=1.5, alpha=4.0),
    "SkewStudentT": row(pm.SkewStudentT, a=3.0, b=4.5, mu=0.2, sigma=1.5),
    "StudentT": row(pm.StudentT, nu=4.0, mu=0.2, sigma=1.5),
    "Triangular": row(pm.Triangular, lower=-1.0, c=0.5, upper=3.0),
    "Truncated": row(wrapped(pm.Truncated, pm.Gamma, lower=0.2, upper=50), alpha=2.5, beta=1.5),
    "TruncatedNormal": row(pm.TruncatedNormal, mu=0.2, sigma=1.5, lower=-1.0, upper=50.0),
    "Uniform": row(pm.Uniform, lower=-1.0, upper=3.0),
    "VonMises": row(pm.VonMises, mu=0.2, kappa=1.5),
    "Wald": row(pm.Wald, mu=1.5, lam=2.0),
    "Weibull": row(pm.Weibull, alpha=2.5, beta=1.5),
    "Bernoulli": row(pm.Bernoulli, COUNTS, p=0.3),
    "Bernoulli: logit": row(pm.Bernoulli, COUNTS, logit_p=0.3),
    "BetaBinomial": row(pm.BetaBinomial, COUNTS, n=9.0, alpha=2.0, beta=3.5),
    "Binomial": row(pm.Binomial, COUNTS, n=9.0, p=0.3),
    "Categorical": row(pm.Categorical, COUNTS, p=SHARES[0]),
    "Categorical: logit": row(pm.Categorical, COUNTS, logit_p=VECTORS[0]),
    "DiracDelta": row(partial(pm.DiracDelta, c=2), COUNTS),
    "DiscreteUniform": row(pm.DiscreteUniform, COUNTS, lower=1.0, upper=9.0),
    "DiscreteWeibull": row(partial(pm.DiscreteWeibull, q=0.8), COUNTS, beta=1.2),
    "Geometric": row(pm.Geometric, COUNTS, p=0.3),
    "HurdleNegativeBinomial": row(pm.HurdleNegativeBinomial, COUNTS, psi=0.6, mu=3.0, alpha=2.0),
    "HurdlePoisson": row(pm.HurdlePoisson, COUNTS, psi=0.6, mu=3.0),
    "HyperGeometric": row(pm.HyperGeometric, COUNTS, N=20, k=8, n=6),
    "NegativeBinomial": row(pm.NegativeBinomial, COUNTS, n=2.5, p=0.4),
    "NegativeBinomial: mean": row(pm.NegativeBinomial, COUNTS, mu=3.0, alpha=2.0),
    "OrderedLogistic": row(pm.OrderedLogistic, COUNTS, **ORDERED),
    "OrderedProbit": row(pm.OrderedProbit, COUNTS, **ORDERED, sigma=1.5),
    "Poisson": row(pm.Poisson, COUNTS, mu=3.0),
    "Truncated: count": row(wrapped(pm.Truncated, pm.Poisson, lower=1, upper=40), COUNTS, mu=3.0),
    "ZeroInflatedBinomial": row(pm.ZeroInflatedBinomial, COUNTS, psi=0.6, n=9.0, p=0.3),
    "ZeroInflatedNegativeBinomial": row(
        pm.ZeroInflatedNegativeBinomial, COUNTS, psi=0.6, mu=3.0, alpha=2.0
    ),
    "ZeroInflatedPoisson": row(pm.ZeroInflatedPoisson, COUNTS, psi=0.6, mu=3.0),
}
JOINT = {
    "AR": row(started(pm.AR, pm.Normal.dist, ar_order=1), VECTORS, rho=[0.6], sigma=1.5),
    "CAR": row(partial(pm.CAR, W=PATH), VECTORS, mu=VECTORS[0], alpha=0.5, tau=1.5),
    "Dirichlet": row(pm.Dirichlet, SHARES, a=[2.0, 0.5, 3.0]),
    "DirichletMultinomial": row(pm.DirichletMultinomial, TALLIES, n=6, a=[2.0, 0.5, 3.0]),
    "EulerMaruyama": row(euler_maruyama, VECTORS, pull=0.5, noise=1.5),
    "GARCH11": row(
        partial(pm.GARCH11, steps=2), VECTORS, omega=0.5, alpha_1=0.2, beta_1=0.3, initial_vol=1.5
    ),
    "GaussianRandomWalk": row(
        started(pm.GaussianRandomWalk, pm.Normal.dist), VECTORS, mu=0.2, sigma=1.5
    ),
    "ICAR": row(partial(pm.ICAR, W=PATH), VECTORS, sigma=1.5),
    "KroneckerNormal": row(
        partial(pm.KroneckerNormal, covs=[COV, COV[:2, :2]]),
        [matrix.ravel() for matrix in MATRICES],
        mu=np.arange(6.0),
        sigma=0.5,
    ),
    "MatrixNormal": row(
        pm.MatrixNormal, MATRICES, mu=MATRICES[0].T.reshape(3, 2), rowcov=COV, colcov=COV[:2, :2]
    ),
    "Multinomial": row(pm.Multinomial, TALLIES, n=6.0, p=SHARES[0]),
    "MvGaussianRandomWalk": row(
        started(pm.MvGaussianRandomWalk, pair), MATRICES, mu=[0.2, -0.1], cov=COV[:2, :2]
    ),
    "MvNormal": row(pm.MvNormal, VECTORS, mu=[0.2, 0.0, 1.0], cov=COV),
    "MvNormal: precision": row(pm.MvNormal, VECTORS, mu=[0.2, 0.0, 1.0], tau=COV),
    "MvStudentT": row(pm.MvStudentT, VECTORS, nu=4.0, mu=[0.2, 0.0, 1.0], scale=COV),
    "MvStudentTRandomWalk": row(
        started(pm.MvStudentTRandomWalk, pair), MATRICES, nu=4.0, mu=[0.2, -0.1], scale=COV[:2, :2]
    ),
    "OrderedMultinomial": row(
        partial(pm.OrderedMultinomial, n=6), TALLIES, eta=0.4, cutpoints=[-1.0, 0.5]
    ),
    "RandomWalk": row(random_walk, VECTORS, b=1.5),
    "StickBreakingWeights": row(partial(pm.StickBreakingWeights, K=2), SHARES, alpha=2.0),
    "Wishart": row(pm.Wishart, [COV, 40 * np.eye(3)], nu=5.0, V=COV),
    "ZeroSumNormal": row(partial(pm.ZeroSumNormal, shape=3), VECTORS, sigma=1.5),
}
ROWS = SCALAR | JOINT

# PyMC's values for these round to -inf at some of the points tried. Ours may be finite, or unknown.
ROUNDED = {
    *("DiscreteWeibull", "Normal: precision", "Rice"),
    *("OrderedLogistic", "OrderedMultinomial", "OrderedProbit"),
}

# Models that must be refused, whatever else they hold.
REFUSED = {
    "Simulator": lambda: pm.Simulator(
        "y", lambda rng, mu, size: rng.normal(mu, size=size), pm.Normal("mu"), observed=[1.0]
    ),
    "Truncated: float count": lambda: pm.Truncated("y", pm.Geometric.dist(0.3), lower=2, upper=9),
}
NO_ROW_NEEDED = {
    "Continuous": "a base class",
    "Discrete": "a base class",
    "Distribution": "a base class",
    "SymbolicRandomVariable": "a base class",
    "DensityDist": "another name for CustomDist",
    "Lognormal": "another name for LogNormal",
    "LKJCholeskyCov": "test_matrices.py tests it",
    "LKJCorr": "test_matrices.py tests it",
    "WishartBartlett": "a function that builds a model out of other distributions",
    "PolyaGamma": "PyMC cannot evaluate it without the optional package polyagamma",
}
