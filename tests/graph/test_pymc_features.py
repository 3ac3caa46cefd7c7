import warnings

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import tableball as tb
from tests.oracles import BruteForce, assert_distribution, draws_of, positive, rule, states, unit

Y = np.array([0.3, 1.2, 2.0, 0.7])
COUNTS = np.array([0, 3, 0, 2])


def geometric_decay(x):
    return pytensor.scan(
        lambda last, x: last * x / (1 + x),
        outputs_info=[2 * pt.ones(())],
        non_sequences=[x],
        n_steps=4,
        return_updates=False,
    )


@pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])
def black_box(x):
    return np.log1p(x) * np.arange(4.0)


LIKELIHOODS = {
    "truncated normal": lambda x: pm.TruncatedNormal("y", x, 1, lower=0, upper=3, observed=Y),
    "truncated gamma": lambda x: pm.Truncated("y", pm.Gamma.dist(2, x), upper=2.5, observed=Y),
    "truncated count": lambda x: pm.Truncated(
        "y", pm.Poisson.dist(x), lower=1, observed=COUNTS + 1
    ),
    "censored normal": lambda x: pm.Censored("y", pm.Normal.dist(x), 0.3, 2.0, observed=Y),
    "censored wait": lambda x: pm.Censored("y", pm.Exponential.dist(x), None, 2.0, observed=Y),
    "mixture": lambda x: pm.Mixture(
        "y", [0.3, 0.7], [pm.Exponential.dist(x), pm.Gamma.dist(x, 1)], observed=Y
    ),
    "zero-inflated": lambda x: pm.ZeroInflatedPoisson("y", 0.6, x, observed=COUNTS),
    "hurdle": lambda x: pm.HurdleGamma("y", 0.6, 2, x, observed=Y * (COUNTS > 0)),
    "custom logp": lambda x: pm.CustomDist("y", x, logp=lambda y, x: pt.log(x) - x * y, observed=Y),
    "custom impostor": lambda x: pm.CustomDist(
        "y",
        x,
        dist=lambda x, size: pm.Normal.dist(x, size=size),
        logp=lambda y, x: -pt.abs(y + x),
        class_name="NormalRV",
        observed=Y,
    ),
    "custom dist": lambda x: pm.CustomDist(
        "y", x, dist=lambda x, size: pt.exp(pm.Logistic.dist(x, size=size)), observed=Y
    ),
    "ordered": lambda x: pm.OrderedLogistic("y", x, [0.0, 1, 2], observed=COUNTS),
    "softmax": lambda x: pm.Categorical("y", logit_p=x * np.arange(4), observed=COUNTS),
    "probit": lambda x: pm.Bernoulli("y", pm.math.invprobit(x * Y - 1), observed=COUNTS > 0),
    "overdispersed": lambda x: pm.NegativeBinomial("y", mu=2, alpha=x, observed=COUNTS),
    "beta-binomial": lambda x: pm.BetaBinomial("y", x, 2, n=5, observed=COUNTS),
    "dirichlet-multinomial": lambda x: pm.DirichletMultinomial("y", 5, x * Y, observed=COUNTS),
    "student degrees": lambda x: pm.StudentT("y", x, observed=Y),
    "multivariate t": lambda x: pm.MvStudentT(
        "y", 4, mu=np.zeros(4), scale=x * np.eye(4) + 1, observed=Y
    ),
    "total_size": lambda x: pm.Poisson("y", x, observed=COUNTS, total_size=10),
    "explicit shape": lambda x: pm.Poisson("y", x, shape=(4, 3), observed=COUNTS[:, None]),
    "scan": lambda x: pm.Normal("y", geometric_decay(x), observed=Y),
    "black box": lambda x: pm.Normal("y", black_box(x), observed=Y),
    "sort": lambda x: pm.Normal("y", pt.sort(x * Y), observed=Y),
    "potential": lambda x: pm.Potential("y", pm.logp(pm.Poisson.dist(x * Y), COUNTS)),
    "observed parent": lambda x: pm.Normal("z", x * pm.Exponential("y", x, observed=Y), observed=Y),
}


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_likelihood(kind):
    with pm.Model() as model:
        LIKELIHOODS[kind](pm.Gamma("x", 4, 3))
    BruteForce(model, vectorised=False, x=positive(-7, 3, 8)).assert_matches(tb.solve(model))


@pytest.mark.parametrize(
    ("options", "low", "high"),
    [
        ({"transform": transforms.log, "initval": 1.0}, 0, np.inf),
        ({"transform": transforms.Interval(-1, 0.5)}, -1, 0.5),
        ({"default_transform": transforms.Interval(None, -1), "initval": -2.0}, -np.inf, -1),
        ({"transform": transforms.logodds, "initval": 0.5}, 0, 1),
    ],
)
def test_a_transform_restricts_without_renormalising(options, low, high):
    with pm.Model() as model:
        pm.Normal("x", **options)
    posterior = tb.solve(model)
    assert_distribution(posterior["x"], stats.truncnorm(low, high))
    assert posterior.log_evidence == pytest.approx(np.log(np.diff(stats.norm.cdf([low, high]))[0]))


def test_chained_transforms():
    with pm.Model() as model:
        pm.Exponential("ordered", 1, shape=2, transform=transforms.ordered, initval=[1, 2])
        pm.Exponential("above_one", 1, transform=transforms.log, initval=2.0)
    posterior = tb.solve(model)
    np.testing.assert_allclose(posterior["ordered"].mean(), [0.5, 1.5], atol=1e-6)
    assert_distribution(posterior["above_one"], stats.expon(1))


def test_a_leaf_with_invalid_parameters_restricts_its_parent():
    with pm.Model() as model:
        pm.Normal("leaf", 0, pm.Normal("scale"), initval=0.0)
    assert_distribution(tb.solve(model)["scale"], stats.halfnorm())


def test_an_unnormalised_leaf_counts():
    with pm.Model() as model:
        scale = pm.Gamma("scale", 3, 1)
        pm.CustomDist("leaf", scale, logp=lambda x, s: -0.5 * (x / s) ** 2)
    assert_distribution(tb.solve(model)["scale"], stats.gamma(4))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value")
class TestImputation:
    def test_regression(self):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu"), observed=[1.0, np.nan, 3.0])
        y = tb.solve(model)["y"]
        np.testing.assert_allclose([y.mean(), y.var()], [[1, 4 / 3, 3], [0, 4 / 3, 0]])

    def test_symbolic_family(self):
        with pm.Model() as model:
            pm.Weibull("y", 2, pm.Gamma("x", 4, 3), observed=[1.0, np.nan, 2.0, np.nan])
        with pm.Model() as without:
            pm.Weibull("y", 2, pm.Gamma("x", 4, 3), observed=[1.0, 2.0])
        truth, posterior = BruteForce(without, x=positive(-4, 4)), tb.solve(model)
        truth.assert_matches(posterior)
        mean = truth.expect(truth.points["x"]) * np.sqrt(np.pi) / 2
        np.testing.assert_allclose(posterior["y_unobserved"].mean(), mean, atol=1e-6)
        assert (draws_of(posterior, 20)["y"][:, 0] == 1).all()

    def test_part_of_a_multivariate_row(self):
        with pm.Model() as model:
            pm.MvNormal("y", np.zeros(2), [[1, 0.8], [0.8, 1]], observed=np.array([[2.0, np.nan]]))
        assert_distribution(tb.solve(model)["y_unobserved"], stats.norm([1.6], 0.6), 1e-10)


def test_do_and_observe():
    with pm.Model() as model:
        cause = pm.Bernoulli("cause", 0.3)
        treatment = pm.Bernoulli("treatment", 0.1 + 0.8 * cause)
        pm.Bernoulli("outcome", 0.2 + 0.3 * treatment + 0.4 * cause)
    assert tb.solve(pm.do(model, {"treatment": 1}))["outcome"].mean() == pytest.approx(
        0.5 + 0.4 * 0.3
    )
    assert tb.solve(pm.observe(model, {"treatment": 1}))["outcome"].mean() == pytest.approx(
        0.5 + 0.4 * 27 / 34
    )


def test_a_submodel_sees_its_parent():
    with pm.Model():
        p = pm.Beta("p", 1, 1)
        pm.Bernoulli("first", p, observed=1)
        with pm.Model("inner"):
            pm.Bernoulli("second", p, observed=1)
            assert tb.solve().explain() == "p: Beta(3, 1), conjugate"


def test_float32():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            pm.StudentT("y", 4, mu=pm.Normal("x"), observed=Y)
        posterior = tb.solve(model)
    with pm.Model() as double:
        pm.StudentT("y", 4, mu=pm.Normal("x"), observed=Y)
    BruteForce(double, x=rule(-8, 8)).assert_matches(posterior, 1e-5)
    assert draws_of(posterior, 5)["x"].dtype == np.float32


def test_parameters_of_small_integer_types():
    with pm.Model() as model:
        exposure = pm.Data("exposure", np.array([100_000, 200_000]))
        pm.Poisson(
            "y", pm.Gamma("x", np.uint8(200), np.uint8(3)) * exposure * exposure, observed=[1, 2]
        )
    assert_distribution(tb.solve(model)["x"], stats.gamma(203, scale=1 / (3 + 5e10)), 1e-10)


def test_dims_variables():
    with pm.Model(coords={"group": ["a", "b"], "row": range(2)}) as model:
        data = pmd.Data("data", Y.reshape(2, 2), dims=("row", "group"))
        mu = pmd.Normal("mu", 0, 1, dims="group")
        pmd.Deterministic("doubled", 2 * mu)
        pmd.Normal("y", mu, pmd.HalfNormal("sigma", 1), observed=data, dims=("group", "row"))
    with pm.Model() as plain:
        pm.Normal("y", pm.Normal("mu", shape=2), pm.HalfNormal("sigma"), observed=Y.reshape(2, 2))
    posterior, truth = tb.solve(model), tb.solve(plain)
    np.testing.assert_allclose(posterior["doubled"].mean(), 2 * truth["mu"].mean())
    assert posterior.log_evidence == pytest.approx(truth.log_evidence)
    assert posterior.sample(5)["posterior"]["mu"].dims == ("chain", "draw", "group")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)", "y ~ x + (x | g)"])
def test_bambi(formula):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60), "g": np.repeat(list("abcdef"), 10)})
    data["y"] = 2 * data["x"] + np.repeat(rng.normal(size=6), 10) + rng.normal(size=60)
    with warnings.catch_warnings(action="ignore"):
        built = bambi.Model(formula, data)
        built.build()
    posterior = tb.solve(built.backend.model)
    assert "x: Normal given" in posterior.explain()
    assert abs(posterior["x"].mean() - 2) < 3 * posterior["x"].std()
    # A wide posterior would pass that. Pooling the groups, or not, changes the sd only a little.
    least_squares = stats.linregress(data["x"], data["y"])
    assert 0.5 < posterior["x"].std() / least_squares.stderr < 2


def test_unbounded_and_wrapped_discrete_priors():
    with pm.Model() as model:
        n = pm.Truncated("n", pm.Poisson.dist(4), lower=2, upper=9)
        pm.Poisson("y", n + pm.BetaBinomial("k", 2, 3, n=n), observed=7)
    BruteForce(model, vectorised=False, n=states(range(2, 10)), k=states(range(10))).assert_matches(
        tb.solve(model), 1e-10
    )


def test_a_prior_that_is_a_mixture():
    with pm.Model() as model:
        pm.Binomial(
            "y", 10, pm.Mixture("p", [0.5, 0.5], pm.Beta.dist([2, 20], [20, 2])), observed=6
        )
    BruteForce(model, p=unit()).assert_matches(tb.solve(model))
