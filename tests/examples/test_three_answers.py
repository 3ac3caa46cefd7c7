"""The closed form, the solved posterior and MCMC agree on every model, and can disagree."""

import importlib
import inspect
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pytensor.link.c.basic import CLinker
from pytensor.link.numba.linker import NumbaLinker

import tableball as tb
from models import price_lottery, screening

NAMES = sorted(path.stem for path in (Path(__file__).parents[2] / "models").glob("*.py"))
SAMPLED = ["insect_sprays"]
EXACT = [name for name in NAMES if name not in SAMPLED]
OTHER_DATA = [
    ("bayes_table", {"balls": 0, "left": 0}),
    ("bayes_table", {"balls": 100, "left": 0}),
    ("price_lottery", {"tickets": 11_000, "prizes": 1000}),
    ("diagnosis", {"tests": ("MRI",)}),
    ("diagnosis", {"tests": ("blood test", "MRI")}),
    ("screening", {"results": (1, 0, 1), "prevalence": 1e-4}),
    ("two_coins", {"tosses": 20, "heads": 11, "bias": 0.6}),
    ("biased_coin", {"tosses": (0,)}),
    ("search_grid", {"misses": ("A", "D", "A"), "detection": 1.0}),
    ("search_beacon", {"misses": ("A", "B", "A"), "dead": 0.1}),
    ("search_beacon", {"misses": ("A",), "dead": 0.0}),
    ("guidance", {"target": -1.0, "scale": 7.5}),
    ("two_conditions", {"conditions": ("B",)}),
]


def load(name):
    return importlib.import_module(f"models.{name}")


def run_mcmc(model):
    return pm.sample(model=model, chains=4, cores=1, random_seed=1, progressbar=False)


@pytest.mark.parametrize("name", NAMES)
def test_model_and_closed_form_take_the_same_arguments(name):
    example = load(name)
    assert inspect.signature(example.model) == inspect.signature(example.closed_form)


@pytest.mark.parametrize(("name", "data"), [(name, {}) for name in EXACT] + OTHER_DATA, ids=str)
def test_exact_matches_closed_form(name, data):
    example = load(name)
    post, closed_form = tb.solve(example.model(**data)), example.closed_form(**data)

    assert set(post.var_names) == set(closed_form)
    for variable, truth in closed_form.items():
        marginal = post[variable]
        if marginal.discrete:
            points, queries = np.arange(len(marginal.labels)), ("pmf", "cdf", "sf")
        else:
            points, queries = truth.ppf([0.001, 0.2, 0.5, 0.9, 0.999]), ("pdf", "cdf", "sf")
        for query in queries:
            expected = getattr(truth, query)(points)
            assert_allclose(getattr(marginal, query)(points), expected, rtol=1e-10, atol=1e-14)
        assert_allclose(marginal.mean(), truth.mean(), rtol=1e-10)
        assert_allclose(marginal.std(), truth.std(), rtol=1e-10)


@pytest.mark.parametrize("name", SAMPLED)
def test_importance_sampling_matches_closed_form(name):
    example = load(name)
    post, closed_form = tb.solve(example.model(), tolerance=0.01), example.closed_form()
    assert (post.route, set(post.var_names)) == ("importance", set(closed_form))
    tb.testing.assert_matches(post, closed_form)


@pytest.mark.parametrize("name", NAMES)
def test_mcmc_matches_closed_form(name):
    example = load(name)
    tb.testing.assert_matches(run_mcmc(example.model()), example.closed_form())


@pytest.mark.parametrize("name", NAMES)
def test_independent_draws_match_closed_form_and_need_no_compiler(name, monkeypatch):
    example = load(name)
    model = example.model()
    for linker in (NumbaLinker, CLinker):
        monkeypatch.setattr(linker, "accept", lambda *_, **__: pytest.fail("A compiler ran."))
    idata = tb.sample(model=model, random_seed=1, progressbar=False)
    tb.testing.assert_matches(idata, example.closed_form())


def lottery_with_jeffreys_prior():
    with pm.Model() as model:
        pm.Binomial("prizes", n=11, p=pm.Beta("p", 0.5, 0.5), observed=1)
    return model


@pytest.mark.parametrize(
    ("build", "example"),
    [
        (lottery_with_jeffreys_prior, price_lottery),
        (lambda: screening.model(prevalence=0.02), screening),
    ],
    ids=["lottery", "screening"],
)
def test_a_wrong_prior_is_caught(build, example):
    assert tb.check(run_mcmc(build()), example.closed_form()).verdict == "fail"
    with pytest.raises(AssertionError):
        tb.testing.assert_matches(tb.solve(build()), example.closed_form())
