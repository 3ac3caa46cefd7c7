"""Whole models whose meaning turns on rounding, NaN or integer types, and graphs that fail."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tests.oracles import assert_distribution, assert_moments, rule


def assert_density(marginal, log_density, *edges):
    t, log_weights = rule(*edges, panels=60)
    weights = special.softmax(log_density(t) + log_weights)
    mean = weights @ t
    assert_moments(marginal, mean, np.sqrt(weights @ (t - mean) ** 2))


def log_cloglog(z):
    return np.log(-np.expm1(-np.exp(z)))


PROBIT = special.log_ndtr, lambda z: special.log_ndtr(-z)
LOGIT = special.log_expit, lambda z: special.log_expit(-z)
LINKS = {
    "erf": (lambda z: 0.5 * (1 + pt.erf(z / np.sqrt(2))), *PROBIT),
    "erf, halved last": (lambda z: (pt.erf(z / np.sqrt(2)) + 1) / 2, *PROBIT),
    "erf, multiplied out": (lambda z: 0.5 + 0.5 * pt.erf(z / np.sqrt(2)), *PROBIT),
    "erfc": (lambda z: 1 - pt.erfc(z / np.sqrt(2)) / 2, *PROBIT),
    "invprobit": (pm.math.invprobit, *PROBIT),
    "reciprocal": (lambda z: (pt.exp(-z) + 1) ** -1, *LOGIT),
    "odds": (lambda z: pt.exp(z) / (1 + pt.exp(z)), *LOGIT),
    "named odds": (lambda z: (odds := pm.Deterministic("odds", pt.exp(z))) / (odds + 1), *LOGIT),
    "two scores": (lambda z: pt.exp(z / 2) / (pt.exp(z / 2) + pt.exp(-z / 2)), *LOGIT),
    "tanh": (lambda z: (1 + pt.tanh(z / 2)) / 2, *LOGIT),
    "cloglog": (
        lambda z: 1 - pt.exp(-pt.exp(z / 9)),
        lambda z: log_cloglog(z / 9),
        lambda z: -np.exp(z / 9),
    ),
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("far", [-45.0, 45.0])
def test_a_link_that_is_spelled_out_survives_an_outlier(link, far):
    probability, log_yes, log_no = LINKS[link]
    x, y = np.array([0.5, far]), np.array([1, far < 0])
    with pm.Model() as model:
        pm.Bernoulli("y", probability(pm.Normal("t", 1, 0.01) * x), observed=y)
    outlier = log_yes if far < 0 else log_no
    assert_density(
        tb.solve(model)["t"],
        lambda t: stats.norm.logpdf(t, 1, 0.01) + log_yes(0.5 * t) + outlier(far * t),
        0.5,
        1.5,
    )


def test_a_skew_normal_far_on_its_short_side():
    with pm.Model() as model:
        pm.SkewNormal("y", mu=pm.Normal("t", 0, 0.05), sigma=1, alpha=6, observed=-3.0)
    assert_density(
        tb.solve(model)["t"],
        lambda t: stats.norm.logpdf(t, 0, 0.05) + stats.skewnorm.logpdf(-3 - t, 6),
        -1,
        1,
    )


def test_functions_of_the_data_alone_keep_their_tails():
    with pm.Model() as model:
        logits = pm.Data("logits", np.array([50.0, 51.0]))
        pm.Bernoulli("y", logit_p=logits[pm.Bernoulli("z", 0.5)], observed=0)
        parts = [pm.SkewNormal.dist(alpha=5), pm.Normal.dist(0, 0.19)]
        pm.Mixture("x", pm.Dirichlet("w", [1, 1]), parts, observed=-3.0)
        pm.Bernoulli("fixed", logit_p=logits[0], observed=0)
    posterior = tb.solve(model)
    assert posterior["z"].mean() == pytest.approx(special.expit(-1))
    skewed = special.expit(stats.skewnorm.logpdf(-3, 5) - stats.norm.logpdf(-3, 0, 0.19))
    assert posterior["w"].mean()[0] == pytest.approx((1 + skewed) / 3)


def test_a_missing_covariate_of_a_scale_is_named():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Gamma("t", 2, 1) * np.array([1, np.nan]), observed=[0, 0])
    with pytest.raises(tb.NoPosterior, match="hold a NaN"):
        tb.solve(model)


# Each is finite for every t, but rounds to -inf once t passes about 1, where the prior has mass.
ROUNDED = {
    "cancellation": lambda t: pt.log(1 - pt.gammainc(1, 37 * t)) + 37 * t,
    "underflow": lambda t: pt.log(pt.gammaincc(1, 710 * t)) + 710 * t,
    "overflow": lambda t: 710 * t - pt.log(pt.cosh(710 * t)),
    "times a count": lambda t: pt.log(pm.Bernoulli("z", 0.5) * pt.gammaincc(1, 710 * t)) + 710 * t,
}


@pytest.mark.parametrize("kind", ROUNDED)
def test_a_rounded_zero_does_not_cut_the_posterior_short(kind):
    with pm.Model() as model:
        pm.Potential("flat", ROUNDED[kind](pm.Uniform("t", 0.5, 1.5)))
    with pytest.raises(tb.NoExactSolution):
        tb.solve(model)


TRUE_ZEROS = {
    "a product": lambda z, t: z * pt.tanh(t) + z * pt.erf(t),
    "no exposure": lambda z, t: 1 - pt.exp(-z * t),
    "no trials": lambda z, t: 1 - (1 / (1 + t)) ** z,
    "a floor": lambda z, t: pt.maximum(pt.tanh(t) + z - 2, 0) + z * pt.tanh(t),
    "a table": lambda z, t: pt.stack([0, pt.tanh(t)])[z] + 0.1 * z,
}


@pytest.mark.parametrize("kind", TRUE_ZEROS)
def test_a_true_zero_is_still_impossible(kind):
    with pm.Model() as model:
        rate = TRUE_ZEROS[kind](pm.Bernoulli("z", 0.5), pm.Uniform("t", 1, 2))
        pm.Poisson("y", rate, observed=1)
    assert tb.solve(model)["z"].mean() == pytest.approx(1)


def test_a_root_at_the_edge_of_the_support_is_not_rounding():
    with pm.Model() as model:
        pm.OrderedProbit("y", eta=0, cutpoints=pm.Normal("cuts", shape=2), observed=[1])
    # The cdfs of the cutpoints are uniform, and the chance is the larger minus the smaller.
    assert tb.solve(model).log_evidence == pytest.approx(np.log(1 / 6), abs=1e-5)


def test_a_factor_that_saturates_leaves_a_rate_conjugate():
    with pm.Model() as model:
        seen = 0.5 + 0.5 * pt.erf(pm.Normal("t"))
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * seen * np.array([0, 1, 2]), observed=[0, 1, 3])
    assert "rate: Gamma" in tb.solve(model).explain()


UNDEFINED_BELOW_ZERO = {
    "a leaf's scale": lambda t: pm.Normal("y", 0, pt.sqrt(t)),
    "a leaf's mean": lambda t: pm.Normal("y", 1 + pt.log(t)),
    "a component's mean": lambda t: pm.NormalMixture("y", [0.5, 0.5], pt.stack([0, t**0.5]), 1),
    "a rate": lambda t: pm.Poisson("y", 0.0 * t + pt.exp(1e-12 * pt.log(t)), observed=1),
    "a condition": lambda t: pm.Potential("y", pt.switch(pt.sqrt(t) >= 0, 0, -np.inf)),
}


@pytest.mark.parametrize("kind", UNDEFINED_BELOW_ZERO)
def test_nan_fails_a_check(kind):
    with pm.Model() as model:
        UNDEFINED_BELOW_ZERO[kind](pm.Normal("t"))
    assert_distribution(tb.solve(model)["t"], stats.halfnorm())


def test_a_leaf_that_may_be_undefined_leaves_its_other_parents_gaussian():
    with pm.Model() as model:
        root = pt.linalg.cholesky(np.eye(6) + pm.Uniform("t", 0, 1) * np.ones((6, 6)))
        f = root @ pm.Normal("z", shape=6)
        pm.Normal("y", f, observed=np.arange(6.0))
        pm.Normal("leaf", f)
    assert "z: Normal given" in tb.solve(model).explain()


def test_cutpoints_must_be_in_order_though_no_datum_lies_between_them():
    with pm.Model() as model:
        pm.OrderedProbit("y", eta=0.5, cutpoints=[pm.Normal("t"), 1.0], observed=[0, 2])
    assert_density(
        tb.solve(model)["t"], lambda t: stats.norm.logpdf(t) + stats.norm.logcdf(t - 0.5), -9, 1
    )


def test_a_mixture_outlives_an_invalid_component():
    with pm.Model() as model:
        parts = [pm.Poisson.dist(2), pm.Bernoulli.dist(pm.Uniform("p", 0, 2))]
        pm.Mixture("y", [0.25, 0.75], parts)
    assert tb.solve(model)["p"].cdf(1) == pytest.approx(1 / 1.25)


def test_a_vector_with_an_interpolated_prior():
    with pm.Model() as model:
        pm.Interpolated("t", np.array([0.0, 1, 4, 5]), np.array([0.0, 1, 0, 0]), shape=1)
    assert_distribution(tb.solve(model)["t"], stats.triang([0.25], scale=4))


def test_a_branch_that_the_data_rule_out_is_never_read():
    with pm.Model() as model:
        t, index = pm.Normal("t", shape=2), pm.Data("index", np.array(5))
        pm.Normal("y", pytensor.ifelse(index < 2, t[index], t[0]), observed=1.0)
    np.testing.assert_allclose(tb.solve(model)["t"].mean(), [0.5, 0])


def test_integer_data_that_overflow_are_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("t") * pm.Data("x", np.array([60_000])) ** 2, observed=[1.0])
    with pytest.raises(tb.NoExactSolution, match="int32 cannot hold"):
        tb.solve(model)


@pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def always_fails(x):
    raise KeyError("no such entry")


@pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def fails_below_zero(x):
    if x < -1:
        raise RuntimeError("did not converge")
    return x


UNREADABLE = {
    "unique": lambda t: pt.unique(pt.stack([t > 0, t > 1])).size,
    "nonzero": lambda t: pt.nonzero(pt.stack([t > 0, t > 1]))[0].size,
    "mask": lambda t: (v := pt.stack([t, -t, 1]))[v > 0].mean(),
    "arange": lambda t: pt.arange(pt.ceil(abs(t))).sum(),
    "ragged ifelse": lambda t: pytensor.ifelse(t > 0, pt.arange(2), pt.arange(3)).sum(),
    "failure in reading": always_fails,
    "failure in evaluating": fails_below_zero,
}


@pytest.mark.parametrize("kind", UNREADABLE)
@pytest.mark.parametrize("role", ["likelihood", "deterministic"])
def test_whatever_goes_wrong_in_a_graph_is_a_refusal(kind, role):
    with pm.Model() as model:
        value = UNREADABLE[kind](pm.Normal("t"))
        if role == "likelihood":
            pm.Normal("y", value, observed=1.0)
        else:
            pm.Deterministic("value", value)
    with pytest.raises(tb.NoExactSolution):
        tb.solve(model).sample(100, random_seed=0)


def test_a_sound_model_is_not_blamed_for_a_failure_of_ours(monkeypatch):
    def broken(*_):
        raise ValueError("a fault in a rule")

    monkeypatch.setattr("tableball.graph.translate.translate_operation", broken)
    with pm.Model() as model:
        scale = pm.Deterministic("scale", 2 * pm.HalfFlat("t"))
        pm.Normal("y", 0, scale, observed=pm.Data("data", [1.0, 2.0]))
    with pytest.raises(tb.NoExactSolution, match="a fault in a rule"):
        tb.solve(model)


def test_an_index_out_of_range_is_the_users_error():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("t", shape=2)[pm.Data("index", [0, 2])], observed=[1.0, 2.0])
    with pytest.raises(IndexError):
        tb.solve(model)


def test_an_observed_variable_in_a_query():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        y = pm.Normal("y", mu, observed=[1.0, 5.0])
        residual = pm.Deterministic("residual", y - mu)
        child = pm.Normal("child", y.sum())
    posterior = tb.solve(model)
    for graph in (y, y[0] > mu, residual + y):
        with pytest.raises(ValueError, match="y, which is observed"):
            posterior.expect(graph)
    np.testing.assert_allclose(posterior.expect(2 * residual).value, [-2, 6])
    assert posterior.expect(child * y.shape[0]).value == pytest.approx(12)
