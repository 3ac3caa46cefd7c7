"""Nothing that a user sees of the importance route has the word "exact" in it."""

import logging

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib.text import Text

import tableball as tb
from tableball.cli import main
from tests.sampled_models import probit, probit_draws

MODEL_FILE = "from tests.sampled_models import probit as model"


def assert_not_called_exact(*outputs):
    for output in outputs:
        html = output._repr_html_() if hasattr(output, "_repr_html_") else ""
        assert "exact" not in f"{output}\n{output!r}\n{html}".lower()


def stored(path):
    return [(node.attrs, list(node.variables)) for node in xr.load_datatree(path).subtree]


@pytest.fixture(scope="module")
def posterior():
    return tb.solve(probit(), tolerance=0.03)


@pytest.fixture(scope="module")
def draws():
    return {"b": probit_draws((4, 500), np.random.default_rng(0))}


def test_the_search_can_fail():
    with pytest.raises(AssertionError):
        assert_not_called_exact(tb.solve(probit(), power=0)["b"])


def test_posteriors_marginals_estimates_and_forms(posterior):
    z = probit()["z"]
    few = {"draws": 1000, "random_seed": 0}
    assert_not_called_exact(
        *(posterior, posterior.plan, posterior.summary(), posterior["b"], posterior["z"]),
        *(posterior.expect("b"), posterior.prob(z[0] > 1), posterior.prob(abs(z[0]) > 9)),
        *(posterior.to_table("z[0]"), posterior.to_table(["z[0]", "z[1]"], 3, **few)),
        *(posterior.to_point(), posterior.to_parametric("z[0]"), posterior.to_parametric(**few)),
        posterior.to_sampler().prob({"b[0]": slice(0, None)}, **few),
    )


def test_logs_and_files(caplog, tmp_path):
    with caplog.at_level(logging.INFO, "pymc"):
        tb.sample(50, model=probit()).to_netcdf(tmp_path / "run.nc")
    tb.power_path([0, 1], probit(), tolerance=0.1).to_netcdf(tmp_path / "path.nc")
    assert "importance" in caplog.text
    messages = [record.getMessage() for record in caplog.records]
    assert_not_called_exact(messages, stored(tmp_path / "run.nc"), stored(tmp_path / "path.nc"))


def test_refusals():
    with probit() as model:
        pm.Deterministic("root", pm.math.sqrt(model["z"][0]))
    with pytest.raises(tb.NoExactSolution, match="no marginal for root") as of_marginal:
        tb.solve(model, tolerance=0.1)["root"].mean()
    with pm.Model() as two_modes:
        pm.Normal("y", pm.Normal("x", shape=6).sum() ** 2, observed=25)
    with pytest.raises(tb.NoExactSolution, match="mode") as of_model:
        tb.solve(two_modes, tolerance=0.1)
    assert_not_called_exact(str(of_marginal.value), str(of_model.value))


def test_reports(posterior, draws):
    with pytest.raises(AssertionError) as mismatch:
        tb.testing.assert_matches(posterior, tb.solve(probit(), power=0))
    failure = tb.check({"b": draws["b"] + 1}, posterior)
    assert_not_called_exact(tb.check(draws, posterior), failure, str(mismatch.value))


def test_plots(posterior, draws):
    path = tb.power_path([0, 1], probit(), tolerance=0.1)
    one = {"b_dim_0": [0]}
    tb.plot_check(tb.check(draws, posterior), max_rows=1)
    for steps in (posterior, path):
        tb.plot_narrowing(steps, coords=one)
        tb.plot_entropy(steps, coords=one)
    texts = [text.get_text() for n in plt.get_fignums() for text in plt.figure(n).findobj(Text)]
    plt.close("all")
    assert "reference CDF" in texts
    assert_not_called_exact(texts)


def test_the_command_line(draws, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "probit.py").write_text(MODEL_FILE)
    xr.Dataset({"b": (("chain", "draw", "b_dim_0"), draws["b"])}).to_netcdf("run.nc")
    for line in ("solve probit.py", "check probit.py --draws run.nc --out out --tolerance 0.03"):
        assert main(line.split()) == 0
        output = capsys.readouterr()
        assert "Route: importance sampling" in output.out
        assert_not_called_exact(output.out, output.err)
    assert_not_called_exact(stored("out/probit_importance.nc"))
