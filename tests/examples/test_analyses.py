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


@pytest.mark.parametrize(
    ("script", "printed", "figures"),
    [
        ("bayes_table", "ball by ball", {"bayes_table"}),
        ("price_lottery", "from 7.7% to 99.7%", {"price_lottery"}),
        ("diagnosis", "0.153846", {"diagnosis", "screening"}),
        ("biased_coin", "power 3 gives 0.803768", {"two_coins", "biased_coin"}),
        ("search_grid", "missed A, B, C", {"search_maps", "search_grid", "search_beacon"}),
        ("real_models", "switchpoint", {"eight_schools", "coal_mining"}),
    ],
)
def test_analysis(script, printed, figures, tmp_path, capsys):
    runpy.run_path(Path(_reporting.__file__).with_name(f"{script}.py"), run_name="__main__")

    assert printed in " ".join(capsys.readouterr().out.split())
    assert {path.stem for path in tmp_path.glob("output/*.png")} == figures
    saved = [az.from_netcdf(path) for path in tmp_path.glob("output/*.nc")]
    assert {idata.posterior.sizes["draw"] for idata in saved} == {1000}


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
