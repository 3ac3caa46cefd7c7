import tracemalloc

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb

X = np.array([-2.0, -1, 1, 2])


def logistic(*columns, y):
    pm.Bernoulli("y", logit_p=sum(pm.Flat(f"b{i}") * x for i, x in enumerate(columns)), observed=y)


def contradiction():
    z = pm.Bernoulli("z", 0.5)
    pm.Bernoulli("harmless", 0.2 + 0.5 * z, observed=1)
    pm.Bernoulli("on", z, observed=1)
    pm.Bernoulli("off", z, observed=0)


def perfect_fit():
    pm.Normal("y", pm.Normal("a") + pm.Normal("b") * X, pm.HalfNormal("sigma"), observed=1 + 2 * X)


NO_POSTERIOR = [
    (lambda: pm.Poisson("y", pm.Gamma("x", 1, 1), observed=[1, -2]), r"y\[1\]"),
    (lambda: pm.Poisson("y", pm.Gamma("x", 1, 1) * [1, 0], observed=[1, 2]), "y"),
    (lambda: pm.LogNormal("y", pm.Normal("x"), observed=[1, 0]), r"y\[1\]"),
    (lambda: pm.Gamma("y", pm.HalfNormal("x"), 1, observed=[1, 2, -1]), r"y\[2\]"),
    (lambda: pm.Categorical("y", pm.Dirichlet("x", np.ones(3)), observed=[0, 3]), r"y\[1\]"),
    (lambda: pm.Multinomial("y", 5, pm.Dirichlet("x", np.ones(2)), observed=[1, 1]), "y"),
    (lambda: pm.Uniform("y", 0, pm.Uniform("x", 0, 2), observed=[1, 3]), "x.* y"),
    (lambda: (lambda x: pm.Uniform("y", x, x + 1, observed=[1, 3]))(pm.Normal("x")), "x.* y"),
    (
        lambda: pm.Binomial(
            "y", pm.DiscreteUniform("n", 0, 5), pm.Beta("p", 1, 1) ** 2, observed=7
        ),
        "y",
    ),
    (
        lambda: pm.Binomial(
            "y", pm.DiscreteUniform("n", 0, 5), pm.math.invlogit(pm.Normal("p")), observed=7
        ),
        "y",
    ),
    (lambda: pm.Normal("y", pm.Normal("x"), -1, observed=1), "y"),
    (lambda: pm.Normal("y", pm.Normal("x"), observed=[1, np.inf]), r"y\[1\]"),
    (lambda: pm.Normal("x", 0, -1), "x"),
    (
        lambda: pm.Normal("y", pm.Normal("b") * np.array([1, np.nan]), observed=[1, 2]),
        "y hold a NaN",
    ),
    (contradiction, "off has probability zero.*on"),
    (lambda: pm.Flat("x"), "improper.* x"),
    (lambda: pm.HalfFlat("x"), "improper.* x"),
    (lambda: pm.Normal("y", 0, pm.HalfFlat("x"), observed=1), "improper.* x"),
    (lambda: pm.Normal("y", pm.Flat("m"), pm.HalfFlat("x"), observed=[1, 2]), "improper.* x"),
    (
        lambda: pm.Normal("y", pm.Flat("x", shape=3)[[0, 1]], pm.HalfNormal("s"), observed=[1, 2]),
        "improper.* x",
    ),
    (lambda: pm.Normal("y", np.c_[X, 0.1 * X] @ pm.Flat("x", shape=2), observed=X), "improper.* x"),
    (lambda: pm.Poisson("y", pt.exp(pm.Flat("x")), observed=[0, 0]), "improper.* x"),
    (lambda: pm.Potential("tilt", pm.Exponential("x", 1) * 2), "improper.* x"),
    (lambda: logistic(X, y=[0, 0, 1, 1]), "improper.* b"),
    (lambda: logistic(X, 1, y=[0, 0, 1, 1]), "improper.* b"),
    (lambda: logistic(X, 1, X**2, y=[0, 0, 1, 1]), "improper.* b"),
    (lambda: logistic(X, 0.3 * X, y=[0, 1, 0, 1]), "improper.* b"),
    (lambda: logistic(X, 1, 0.3 * X + 2, y=[0, 1, 0, 1]), "improper.* b"),
    (perfect_fit, "improper.* sigma"),
]


@pytest.mark.parametrize(("build", "cause"), NO_POSTERIOR)
def test_no_posterior(build, cause):
    with pm.Model() as model:
        build()
    with pytest.raises(tb.NoPosterior, match=cause):
        tb.solve(model)


def dense_network():
    z = pm.Bernoulli("z", 0.5, shape=60)
    first, second = np.triu_indices(60, 1)
    pm.Bernoulli("y", 0.3 + 0.4 * z[first] * z[second], observed=first % 2)


def minibatch():
    pm.Normal(
        "y", pm.Normal("x"), observed=pm.Minibatch(np.arange(10.0), batch_size=3), total_size=10
    )


def large_gp():
    gp = pm.gp.Marginal(
        cov_func=pm.HalfNormal("a") * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
    )
    gp.marginal_likelihood("y", np.arange(1000.0)[:, None], np.ones(1000), pm.HalfNormal("noise"))


NO_ROUTE = [
    (
        lambda: pm.Poisson(
            "y", pt.exp(pm.Normal("x", pm.Normal("m"), shape=9).cumsum()), observed=np.ones(9)
        ),
        r"x \(9\): it enters y through exp",
    ),
    (dense_network, r"tables for z need .* cells"),
    (
        lambda: pm.Normal(
            "y", pm.Bernoulli("z", 0.5, shape=50) @ np.linspace(0, 1, 50), observed=3
        ),
        r"z need .* cells",
    ),
    (
        lambda: pm.Normal("y", pm.DiscreteUniform("z", 0, 2 * 10**9), observed=3),
        r"z need 2,000,000,001 cells",
    ),
    (large_gp, r"needs about .* points"),
    (minibatch, "y cannot be read.*minibatch"),
    (lambda: pm.Normal("y", pm.Normal.dist(), observed=1), r"y cannot be read.*\.dist"),
    (lambda: pm.Normal("y", pt.arange(pm.Poisson("n", 3)).sum(), observed=1), "shape"),
    (lambda: pm.LKJCorr("r", n=3, eta=2, default_transform=None), "r cannot be read.*transform"),
    (lambda: pm.Normal("y", pt.sqrt(pm.Normal("x")), observed=0.3), "NaN"),
]


@pytest.mark.parametrize(("build", "cause"), NO_ROUTE)
def test_no_exact_solution_and_no_memory_taken(build, cause):
    with pm.Model() as model:
        build()
    tracemalloc.start()
    try:
        with pytest.raises(tb.NoExactSolution, match=cause):
            tb.solve(model)
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


def test_something_that_is_not_a_model():
    with pytest.raises(TypeError, match=r"pm\.Model"):
        tb.solve("model.py")


def test_too_many_neighbours_are_refused_even_if_they_have_one_state():
    with pm.Model() as model:
        nodes = [pm.Categorical(f"n{i}", [0.5, 0.5] if i < 2 else [1.0]) for i in range(33)]
        for i, j in zip(*np.triu_indices(33, 1), strict=True):
            pm.Potential(f"link {i} {j}", nodes[i] * nodes[j] / 2)
    with pytest.raises(tb.NoExactSolution, match="tables for n0"):
        tb.solve(model)


def coin(heads):
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=heads)
        pm.Normal("other")
    return model


def test_an_expression_may_come_from_a_rebuilt_model_but_not_from_two():
    first, second, third = coin(1), coin(9), coin(5)
    posterior = tb.solve(first)
    assert posterior.expect(2 * second["p"]).value == pytest.approx(1 / 3)
    for mixed in (second["p"] - first["p"], second["p"] - third["p"], second["p"] + first["other"]):
        with pytest.raises(ValueError, match="different models"):
            posterior.expect(mixed)


def test_slips_are_met_with_what_to_do():
    posterior = tb.solve(coin(1))
    assert list(posterior.summary("~other").index) == ["p"]
    with pytest.raises(KeyError, match="'typo' is not"):
        posterior.summary("~typo")
    with pytest.raises(KeyError, match="index the result"):
        posterior["p[0]"]
    with pytest.raises(AttributeError, match=r"sample\(\)"):
        _ = posterior.posterior
    with pm.Model() as model:
        group = pm.Data("group", [0, 1, 2, 0])
        pm.Normal("y", pm.Normal("a", shape=3)[group], 1, observed=[1.0, 2, 3, 1])
    with pytest.raises(ValueError, match="index 3 is out of bounds"):
        tb.solve(model).update({"group": [3], "y": [1.0]})
    pm.set_data({"group": [0, 1]}, model=model)
    with pytest.raises(ValueError, match="the model's variable y"):
        tb.solve(model)
