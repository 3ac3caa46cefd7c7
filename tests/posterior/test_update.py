import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy import stats

import tableball as tb
from tableball.expr.nodes import ancestry
from tests.oracles import assert_distribution, assert_moments

TABLE = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


def regression(x, g, y):
    pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)


def groups(x, g, y):
    effects = pm.HalfNormal("tau") * pm.Normal("z", shape=3)
    pm.Normal("y", effects[g] + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)


def two_likelihoods(x, g, y):
    rate = pm.Gamma("rate", 2, 1)
    pm.Poisson("counts", rate * x**2, observed=g)
    pm.Normal("y", 0, tau=rate, observed=y)


# Whether its statistics have a fixed size, and the model, given a real, an index and a response.
MODELS = {
    "beta": (True, lambda x, g, y: pm.Binomial("y", 2, pm.Beta("p", 1, 2), observed=g)),
    "dirichlet": (
        True,
        lambda x, g, y: pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=g),
    ),
    "indexed rates": (
        True,
        lambda x, g, y: pm.Exponential("y", pm.Gamma("r", 2, 1, shape=3)[g], observed=y**2),
    ),
    "pareto": (True, lambda x, g, y: pm.Uniform("y", 0, pm.Pareto("top", 3, 0.1), observed=y**2)),
    "two likelihoods": (True, two_likelihoods),
    "known noise": (
        True,
        lambda x, g, y: pm.Normal("y", pm.Normal("b", shape=3)[g] * x, 2, observed=y),
    ),
    "regression": (True, regression),
    "groups": (True, groups),
    "discrete": (
        True,
        lambda x, g, y: pm.Categorical("y", pt.constant(TABLE)[pm.Bernoulli("z", 0.4)], observed=g),
    ),
    "unknown shape": (
        True,
        lambda x, g, y: pm.Gamma("y", pm.HalfNormal("k"), pm.Gamma("r", 2, 1), observed=y**2),
    ),
    "switch": (
        False,
        lambda x, g, y: pm.Poisson(
            "y",
            pm.Gamma("r", 2, 1, shape=2)[(x > pm.DiscreteUniform("z", -1, 1)).astype(int)],
            observed=g,
        ),
    ),
    "robust": (False, lambda x, g, y: pm.StudentT("y", 4, mu=pm.Normal("b") * x, observed=y)),
    "logistic": (
        False,
        lambda x, g, y: pm.Binomial(
            "y", 2, logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=g
        ),
    ),
}


def table(rng, rows):
    return {"X": rng.normal(size=rows), "G": rng.integers(3, size=rows), "Y": rng.normal(size=rows)}


def built(kind, data):
    """Return the model and the containers that it reads."""
    with pm.Model() as model:
        MODELS[kind][1](*(pm.Data(name, values) for name, values in data.items()))
    graphs = [*model.observed_RVs, *map(model.rvs_to_values.get, model.observed_RVs)]
    return model, {v.name for v in ancestors(graphs)} & set(data)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", MODELS)
def test_any_order_and_batching_equals_solving_at_once(kind, seed):
    rng = np.random.default_rng(seed)
    data, power = table(rng, 24), [1, 1, 0.5][seed]
    whole = tb.solve(built(kind, data)[0], power=power)
    first, *batches = np.split(
        rng.permutation(24), np.sort(rng.choice(np.arange(1, 24), 4, replace=False))
    )
    model, used = built(kind, {name: values[first] for name, values in data.items()})
    posterior = tb.solve(model, power=power)
    log_evidence = posterior.log_predictive
    for rows in batches:
        posterior = posterior.update({name: data[name][rows] for name in used})
        log_evidence += posterior.log_predictive
    tolerance = 1e-9 + posterior.numerical_error + whole.numerical_error
    assert [posterior.log_evidence, log_evidence] == pytest.approx(
        [whole.log_evidence] * 2, abs=tolerance
    )
    for name in whole.var_names:
        assert_moments(posterior[name], whole[name].mean(), whole[name].std(), tolerance)


@pytest.mark.parametrize("kind", [kind for kind, (fixed, _) in MODELS.items() if fixed])
def test_what_is_kept_does_not_grow(kind):
    rng, sizes = np.random.default_rng(0), []
    model, used = built(kind, table(rng, 30))
    posterior = tb.solve(model)
    for _ in range(12):
        posterior = posterior.update(
            {name: values for name, values in table(rng, 30).items() if name in used}
        )
        sizes.append(
            sum(step.size for step in ancestry(f.log_density for f in posterior._evidence))
        )
    assert max(sizes[7:]) <= max(sizes[:7])


@pytest.fixture
def coin():
    with pm.Model(coords={"toss": range(3)}) as model:
        pm.Bernoulli("heads", pm.Beta("p", 1, 1), observed=[1, 1, 0], dims="toss")
    return tb.solve(model)


@pytest.mark.parametrize(
    ("tosses", "a", "b"),
    [([1], 4, 2), (0, 3, 3), ([1, 0, 0], 4, 4), (np.ones(7), 10, 2), ([], 3, 2)],
)
def test_an_observed_variable_takes_any_number_of_rows(coin, tosses, a, b):
    later = cloudpickle.loads(cloudpickle.dumps(coin.update({"heads": tosses})))
    assert_distribution(later["p"], stats.beta(a, b), 1e-12)
    assert later.update({"heads": 1}).log_predictive == pytest.approx(np.log(a / (a + b)))


@pytest.mark.parametrize(
    ("new_data", "error", "cause"),
    [
        ({"tails": [1]}, ValueError, "'tails' is not.*heads"),
        ({}, ValueError, "no observations"),
        ({"heads": [0.5]}, ValueError, "whole numbers"),
        ({"heads": [1, np.nan]}, ValueError, "missing"),
        ({"heads": ["yes"]}, ValueError, "not numbers"),
        ({"heads": np.ones((2, 2))}, ValueError, "shape"),
        ({"heads": [1, 2]}, tb.NoPosterior, r"heads\[1\]"),
    ],
)
def test_bad_data_leave_the_posterior_usable(coin, new_data, error, cause):
    with pytest.raises(error, match=cause):
        coin.update(new_data)
    assert coin.update({"heads": [1]})["p"].mean() == pytest.approx(4 / 6)


def test_impossible_data_are_shown_with_what_rules_them_out():
    with pm.Model() as model:
        pm.Binomial("prizes", pm.Data("tickets", 11), pm.Beta("p", 1, 1), observed=1)
    with pytest.raises(tb.NoPosterior, match=r"prizes = 20 .*Binomial.*tickets = 11 \(the model's"):
        tb.solve(model).update({"prizes": 20})
    with pytest.raises(tb.NoPosterior, match=r"prizes = 6 .*tickets = 5\."):
        tb.solve(model).update({"prizes": 6, "tickets": 5})


def test_rows_must_be_whole_and_alike():
    posterior = tb.solve(built("regression", table(np.random.default_rng(0), 5))[0])
    for _ in range(2):  # before a good update has been seen, and after
        with pytest.raises(ValueError, match="X holds rows of y"):
            posterior.update({"Y": [1.0, 2]})
        for x, y in (
            ([1.0, 2, 3], [1.0, 2]),
            ([1.0, 2], [1.0]),
            ([1.0], [1.0, 2]),
            ([1.0], np.ones(5)),
        ):
            with pytest.raises(ValueError, match="do not fit y"):
                posterior.update({"X": x, "Y": y})
        posterior.update({"X": [1.0, 2], "Y": [1.0, 2]})


def test_deterministics_follow_the_new_rows():
    with pm.Model(coords={"day": ["mon", "tue"]}) as model:
        mu = pm.Deterministic("mu", pm.Flat("b") * pm.Data("x", [1.0, 2], dims="day"), dims="day")
        pm.Normal("y", mu, pm.Data("noise", 1.0), observed=[1.0, 2], dims="day")
    later = tb.solve(model).update({"x": [3.0], "y": [3.0], "noise": 3.0}, coords={"day": ["wed"]})
    assert later.summary().loc["mu[wed]", ["mean", "sd"]].tolist() == pytest.approx(
        [3, 3 / np.sqrt(6)]
    )
    assert later.sample(5)["posterior"]["mu"].shape == (4, 5, 1)


UNSOUND = {
    "feeds the prior of b": lambda x, y: pm.Normal("y", pm.Normal("b", y.mean()) * x, observed=y),
    "latent variable for each row": lambda x, y: pm.Normal(
        "y", pm.Normal("z", shape=3) * x, observed=y
    ),
    "prior of z": lambda x, y: pm.Normal("y", pm.Normal("z", shape=x.shape) * x, observed=y),
    "across rows": lambda x, y: pm.Normal("y", pm.Normal("b") * (x - x.mean()), observed=y),
    "tied to its old rows": lambda x, y: pm.Normal(
        "y", pm.Normal("b") * x * pt.arange(x.shape[0]), observed=y
    ),
    "covariate that is not": lambda x, y: pm.Normal(
        "y", pm.Normal("b") * x * np.arange(3), observed=y
    ),
    "ties its rows": lambda x, y: pm.MvNormal("y", pm.Normal("b") * x, np.eye(3) + 1, observed=y),
    "y ties": lambda x, y: pm.AR(
        "y", pm.Normal("b", shape=1), x[0], init_dist=pm.Normal.dist(), observed=y
    ),
}


@pytest.mark.parametrize("cause", UNSOUND)
def test_an_update_that_would_be_wrong_is_refused(cause):
    with pm.Model() as model:
        UNSOUND[cause](pm.Data("x", [1.0, 2, 4]), pm.Data("values", [0.5, 1, 2]))
    with pytest.raises(tb.NoExactSolution, match=f"{cause}.*again"):
        tb.solve(model).update({"x": [1.0, 2, 4], "values": [1.0, 2, 3]})
