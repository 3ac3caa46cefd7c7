"""The analyses run, print the known figures, and write results that can be read back."""

import runpy
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

import tableball as tb
from analyses import _reporting, real_models


@pytest.fixture(autouse=True)
def scratch_run(tmp_path, monkeypatch):
    """Keep the scripts' style and files to themselves, and save the time of their MCMC runs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_reporting, "run_mcmc", lambda model: tb.solve(model).sample(random_seed=1))
    with plt.rc_context():
        yield


def run(script, capsys):
    runpy.run_path(Path(_reporting.__file__).with_name(f"{script}.py"), run_name="__main__")
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("script", "printed", "figures"),
    [
        ("bayes_table", "ball by ball", {"bayes_table"}),
        ("price_lottery", "from 7.7% to 99.7%", {"price_lottery"}),
        ("diagnosis", "0.153846", {"diagnosis", "screening"}),
        ("biased_coin", "power 3 gives 0.803768", {"two_coins", "biased_coin"}),
        ("search_grid", "missed A, B, C", {"search_maps", "search_grid", "search_beacon"}),
        ("guidance", "1.500000", {"guidance", "guidance_scores"}),
        ("and_or", "A OR B", {"and_or"}),
        ("real_models", "switchpoint", {"eight_schools", "coal_mining"}),
    ],
)
def test_analysis(script, printed, figures, tmp_path, capsys):
    assert printed in run(script, capsys)
    assert {path.stem for path in tmp_path.glob("output/*.png")} == figures
    saved = [az.from_netcdf(path) for path in tmp_path.glob("output/*.nc")]
    assert {idata.posterior.sizes["draw"] for idata in saved} == {1000}


def test_tempering_saves_a_path_that_can_be_plotted_again(tmp_path, capsys):
    assert run("tempering", capsys).count("0.134621") == 2  # by formula, and exactly
    assert len(list(tmp_path.glob("output/*.png"))) == 3

    plot = tb.plot_entropy(az.from_netcdf(tmp_path / "output/tempering_path.nc"))
    (line,) = plot.get_target("disease", {}).lines
    plt.close("all")
    assert_allclose(line.get_ydata()[:3], [1.089, 0.920, 0.770], atol=5e-4)


def test_beta_blockers(tmp_path, capsys):
    assert "mean of mu" in run("beta_blockers", capsys)
    assert (tmp_path / "output/beta_blockers.png").exists()


def test_widening(tmp_path, capsys):
    assert "on average the entropy falls, from 0.056 to 0.033" in run("widening", capsys)
    assert len(list(tmp_path.glob("output/*.png"))) == 2


@pytest.mark.parametrize(
    ("model", "moments"),
    [
        (real_models.eight_schools, real_models.eight_schools_moments),
        (real_models.coal_mining, real_models.coal_mining_moments),
    ],
)
def test_real_models_match_scipy(model, moments):
    post = tb.solve(model())
    for name, (mean, mean_square) in moments().items():
        sd = (mean_square - mean**2) ** 0.5
        assert_allclose([post[name].mean(), post[name].std()], [mean, sd], rtol=0, atol=1e-6 * sd)
