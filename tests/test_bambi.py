"""Bambi's models give results in the terms of Bambi's own fit()."""

import pickle
import subprocess
import sys

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import tableball as tb
from tableball.cli import main
from tableball.graph.snapshot import whole_model

pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted")


def invented(rows=48):
    rng = np.random.default_rng(0)
    x, groups = rng.normal(50, 8, rows), np.arange(rows) % 4
    eta = (x - 50) / 16 + rng.normal(0, 0.5, 4)[groups]
    p, y = 1 / (1 + np.exp(-eta)), eta + rng.normal(size=rows)
    columns = {
        "x": x,
        "g": np.array(list("abcd"))[groups],
        "c": rng.choice(list("uvw"), rows),
        "y": y,
        "won": rng.binomial(1, p),
        "k": rng.binomial(10, p),
        "n": 10,
        "count": rng.poisson(np.exp(1 + eta) * rng.gamma(4, 0.25, rows)),
        "size": rng.gamma(3, np.exp(eta) / 3),
        "share": rng.beta(8 * p, 8 * (1 - p)),
        "grade": pd.cut(y, [-np.inf, -0.5, 0.5, np.inf], labels=["low", "middle", "high"]),
    }
    return pd.DataFrame(columns)


DATA = invented()
SAMPLE_DIMS = ("chain", "draw")


def model_of(formula="y ~ x", aliases=None, **options):
    model = bmb.Model(formula, DATA, **options)
    if aliases:
        model.set_alias(aliases)
    return model


def intercept(name, **parameters):
    return {"priors": {"Intercept": bmb.Prior(name, **parameters)}}


def doubled(name):
    return pm.Deterministic(name, 2 * pm.Normal("half"))


def as_fit_would(model, idata):
    """Apply Bambi's own conversion, which fit() applies to the draws of its PyMC model."""
    kept = [name for name, x in idata["posterior"].items() if "__obs__" not in x.dims]  # not mu
    idata = xr.DataTree.from_dict({"posterior": idata["posterior"].to_dataset()[kept]})
    return model.backend._clean_results(idata, True, False)["posterior"].to_dataset()


def layout(draws):
    return {
        name: [(dim, x[dim].values.tolist()) for dim in x.dims[2:]] for name, x in draws.items()
    }


FAMILIES = {
    "gaussian": ("y ~ x * c", {}),
    "bernoulli": ("won ~ x", {"family": "bernoulli"}),
    "binomial": ("p(k, n) ~ x", {"family": "binomial"}),
    "poisson": ("count ~ x + offset(np.log(n))", {"family": "poisson"}),
    "negativebinomial": ("count ~ x", {"family": "negativebinomial"}),
    "t": ("y ~ x", {"family": "t", "priors": {"nu": 4}}),
    "gamma": ("size ~ x", {"family": "gamma", "link": "log"}),
    "beta": ("share ~ x", {"family": "beta"}),
    "categorical": ("grade ~ x + c", {"family": "categorical"}),
    "cumulative": ("grade ~ x", {"family": "cumulative"}),
    "group effects": ("y ~ x + (1 | g)", {}),
    "centred group effects": ("y ~ x + (1 | g)", {"noncentered": False}),
    "group effects of a category": ("y ~ c + (0 + c | g)", {"priors": {"sigma": 1}}),
    "two predictors": (bmb.Formula("y ~ x", "sigma ~ x"), {}),
    "no centring": ("y ~ x", {"center_predictors": False}),
    "aliases": ("y ~ x + (1 | g)", {"aliases": {"Intercept": "a", "x": "b", "1|g": "u"}}),
    "potential": ("y ~ x", {"potentials": [("Intercept", lambda a: -20 * a**2)]}),
    "t intercept": ("y ~ x", intercept("StudentT", nu=3, mu=1, sigma=0.2)),
    "Cauchy intercept": ("y ~ x", intercept("Cauchy", alpha=1, beta=0.5)),
    "logistic intercept": ("y ~ x", intercept("Logistic", mu=1, s=0.2)),
    "derived intercept": ("y ~ x", intercept("Doubled", dist=doubled)),
    "flat intercept": ("y ~ x", intercept("Flat")),
}


@pytest.mark.parametrize(("formula", "options"), FAMILIES.values(), ids=FAMILIES)
def test_draws_are_those_of_bambis_own_model_after_its_own_conversion(formula, options):
    model = model_of(formula, **options)
    ours = tb.solve(model, tolerance=0.01)
    raw = tb.solve(model.backend.model, tolerance=0.01)
    if raw.log_evidence is not None:
        error = 4 * np.hypot(ours.log_evidence_error, raw.log_evidence_error)
        assert ours.log_evidence == pytest.approx(raw.log_evidence, abs=error + 1e-4)

    raw_draws = raw.sample(1000, 1, random_seed=1)
    idata, expected = ours.sample(1000, 1, random_seed=2), as_fit_would(model, raw_draws)
    draws = idata["posterior"].to_dataset()
    assert layout(draws) == layout(expected)
    assert draws.attrs["modeling_interface"] == "bambi"
    for name in expected:
        assert stats.ks_2samp(draws[name][0], expected[name][0]).pvalue.min() > 1e-5, name

    # The conversion that follows MCMC is Bambi's, to rounding.
    converted = whole_model(model).converted(raw_draws["posterior"].to_dataset())
    xr.testing.assert_allclose(converted, expected)

    # Bambi predicts from our draws what its PyMC model computes from its own.
    model.predict(idata)
    parent = model.family.likelihood.parent
    firsts = (x["posterior"][parent].values.reshape(1000, -1)[:, 0] for x in (idata, raw_draws))
    assert stats.ks_2samp(*firsts).pvalue > 1e-5


@pytest.mark.parametrize("origin", [0, 2000, 1e6])
def test_the_intercept_is_that_of_least_squares_however_far_off_zero_is(origin):
    data = DATA.assign(x=DATA["x"] + origin)
    flat = {"Intercept": bmb.Prior("Flat"), "x": bmb.Prior("Flat"), "sigma": 1}
    post = tb.solve(bmb.Model("y ~ x", data, priors=flat))
    line = stats.linregress(data["x"], data["y"])
    assert post["Intercept"].mean() == pytest.approx(line.intercept, rel=1e-8)
    assert post["Intercept"].std() == pytest.approx(
        np.sqrt(1 / len(data) + data["x"].mean() ** 2 / (len(data) * data["x"].var(ddof=0)))
    )


def test_a_bounded_intercept_keeps_its_centred_variable():
    model = model_of(**intercept("HalfNormal", sigma=1))
    post, raw = tb.solve(model), tb.solve(model.backend.model)
    assert post["Intercept_centred"].mean() == pytest.approx(raw["Intercept"].mean())
    expected = raw["Intercept"].mean() - DATA["x"].mean() * raw["x"].mean()
    assert post["Intercept"].mean() == pytest.approx(expected, rel=1e-4)


def test_bambi_and_arviz_take_the_draws_as_their_own():
    model = model_of("y ~ x + c + (1 | g)")
    idata = tb.sample(500, model=model, random_seed=0, idata_kwargs={"log_likelihood": True})
    by_bambi = model.compute_log_likelihood(idata, inplace=False)
    np.testing.assert_allclose(by_bambi["log_likelihood"]["y"], idata["log_likelihood"]["y"])
    assert 3 < az.loo(by_bambi).p < 9  # the data see 9 parameters, of which some are shrunk
    model.predict(idata, kind="response", data=DATA[:3])
    assert idata["posterior_predictive"]["y"].shape == (4, 500, 3)
    curve = bmb.interpret.predictions(model, idata, "x").summary
    slope = stats.linregress(curve["x"], curve["estimate"]).slope
    assert slope == pytest.approx(idata["posterior"]["x"].mean().item())


def test_mcmc_gives_the_same_layout_and_the_same_posterior():
    model = model_of("y ~ x + (1 | g)")
    options = {"chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
    by_mcmc = tb.sample(500, model=model, route="mcmc", target_accept=0.95, **options)
    exact = tb.sample(500, model=model, **options)
    assert by_mcmc.attrs["route"] == "mcmc"
    assert by_mcmc["posterior"].attrs["modeling_interface"] == "bambi"
    found, expected = by_mcmc["posterior"].to_dataset(), exact["posterior"].to_dataset()
    assert layout(found) == layout(expected)
    for name, values in expected.items():
        gap = found[name].median(SAMPLE_DIMS) - values.median(SAMPLE_DIMS)
        assert (abs(gap) < 0.3 * values.std(SAMPLE_DIMS)).all(), name


def test_an_expression_of_the_backends_variables_is_in_the_terms_of_fit():
    model = model_of("y ~ x + (1 | g)")
    post = tb.solve(model)
    inner, raw = model.backend.model, tb.solve(model.backend.model)
    for each in (post, pickle.loads(pickle.dumps(post))):
        assert each.expect(2 * inner["Intercept"]).value == pytest.approx(
            2 * post["Intercept"].mean()
        )
        for name in ("mu", "1|g"):
            assert each.expect(inner[name][0]).value == pytest.approx(raw[name].mean()[0], abs=1e-4)
    other = model_of()
    other.build()
    with pytest.raises(ValueError, match="different models"):
        post.expect(inner["x"] - other.backend.model["x"])


def test_solving_leaves_bambis_own_model_as_it_was():
    model = model_of("y ~ x + (1 | g)")
    model.build()
    before = model.backend.model.str_repr()
    tb.plan(model)
    assert model.backend.model.str_repr() == before


def test_compare_and_paths_agree_with_the_model_written_out():
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=2), "sigma": 1}
    sloped = model_of(priors=priors | {"x": bmb.Prior("Normal", mu=0, sigma=0.1)})
    table = tb.compare({"sloped": sloped, "level": model_of("y ~ 1", priors=priors)})
    x = DATA["x"] - DATA["x"].mean()
    for name, slope_sd in {"sloped": 0.1, "level": 0}.items():
        covariance = np.eye(len(x)) + 4 + slope_sd**2 * np.outer(x, x)
        expected = stats.multivariate_normal(cov=covariance).logpdf(DATA["y"])
        assert table.loc[name, "log_evidence"] == pytest.approx(expected)

    path = tb.power_path([0, 1], sloped)
    prior_sd = np.hypot(2, 0.1 * DATA["x"].mean())
    np.testing.assert_allclose(
        path["sd"]["Intercept"], [prior_sd, tb.solve(sloped)["Intercept"].std()]
    )


def test_the_command_line_takes_a_bambi_model(tmp_path, capsys):
    DATA.to_csv(tmp_path / "data.csv")
    (tmp_path / "line.py").write_text(
        "import bambi, pandas\n"
        f"model = bambi.Model('y ~ x', pandas.read_csv({str(tmp_path / 'data.csv')!r}))\n"
    )
    assert main(["solve", str(tmp_path / "line.py")]) == 0
    [row] = [x for x in capsys.readouterr().out.splitlines() if x.startswith("Intercept ")]
    line = stats.linregress(DATA["x"], DATA["y"])
    assert float(row.split()[1]) == pytest.approx(line.intercept, abs=0.1 * line.intercept_stderr)


def test_mistakes_say_what_to_write():
    with pytest.raises(TypeError, match=r"sample\(model=model\)"):
        tb.sample(model_of())
    with pytest.raises(TypeError, match=r"model\.predict"):
        tb.sample(model=model_of(), include_response_params=True)
    with pytest.raises(TypeError, match="powers first"):
        tb.power_path(model_of())


def test_bambi_is_not_imported_for_a_pymc_model():
    code = "import sys, pymc as pm, tableball as tb\nwith pm.Model(): pm.Normal('x'); tb.solve()\n"
    subprocess.run([sys.executable, "-c", code + "assert 'bambi' not in sys.modules"], check=True)


def test_check_passes_draws_in_the_terms_of_fit_and_fails_a_centred_intercept():
    model = model_of("y ~ x + (1 | g)")
    model.build()
    raw = tb.sample(model=model.backend.model, random_seed=1)
    assert tb.check(as_fit_would(model, raw), model).verdict == "pass"
    assert tb.check(raw, model).verdict == "fail"


@pytest.mark.parametrize("groups", ["abc", "abcd"])
def test_an_expression_of_a_group_effect_is_labelled_in_the_backends_order(groups):
    data = pd.DataFrame([(g, c) for g in groups for c in "uvw"], columns=["g", "c"])
    data["y"] = np.arange(len(data), dtype=float)
    effect = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=5))
    model = bmb.Model("y ~ 0 + (0 + c | g)", data, priors={"c|g": effect, "sigma": 1})
    post, inner = tb.solve(model), model.backend.model["c|g"]
    sd = np.linspace(1e-3, 40, 4000)[:, None]  # each level of c has its own
    y = data["y"].to_numpy().reshape(-1, 3)
    weights = stats.norm.pdf(sd, 0, 5) * stats.norm.pdf(y[:, None], 0, np.hypot(sd, 1)).prod(0)
    expected = y * (weights * sd**2 / (1 + sd**2)).sum(0) / weights.sum(0)
    assert post["c|g"].dims == ("c__expr_dim", "g__factor_dim")
    assert post[inner].dims == post[-inner].dims == ("g__factor_dim", "c__expr_dim")
    for found in (post[inner].mean(), -post[-inner].mean(), post["c|g"].mean().T):
        np.testing.assert_allclose(found, expected, atol=1e-3)
