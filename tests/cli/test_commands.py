import io
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import arviz as az
import numpy as np
import pytest
import xarray as xr

from tableball.cli import main

COIN = """
import pymc as pm
from scipy import stats

def model(heads=7):
    with pm.Model() as coin:
        pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=heads)
    return coin

def closed_form(heads=7):
    return {"p": stats.beta(1 + heads, 11 - heads)}

if __name__ == "__main__":
    raise RuntimeError("the command must not run this")
"""
UNSOLVABLE = """
import pymc as pm

with pm.Model() as model:
    w = pm.StudentT("w", nu=3, shape=12)
    pm.Normal("y", pm.math.tanh(w).prod(), 0.1, observed=0.3)
"""
IMPOSSIBLE = """
import pymc as pm

with pm.Model() as model:
    pm.Bernoulli("y", 0.0 * pm.Bernoulli("x", 0.5), observed=1)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coin.py").write_text(COIN)
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(line):
        status = main(line.split())
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run


def save_draws(name="p", a=8, b=4, draws=500):
    values = np.random.default_rng(0).beta(a, b, (4, draws))
    az.from_dict({"posterior": {name: values}}).to_netcdf("run.nc")


@pytest.mark.parametrize(
    ("option", "words"), [("--help", "solve"), ("--version", f"tableball {version('tableball')}")]
)
def test_the_module_runs_and_answers_without_importing_pymc(option, words):
    arguments = [sys.executable, "-X", "importtime", "-m", "tableball", option]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert words in result.stdout
    assert "tableball.cli" in result.stderr
    assert "pymc" not in result.stderr


def test_a_closed_pipe_ends_the_command_quietly():
    arguments = [sys.executable, "-m", "tableball", "solve", "coin.py"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 141


def test_solve_prints_the_summary_and_the_route(run):
    status, text = run("solve coin.py")
    assert status == 0
    assert "0.66" in text
    assert "Beta(8, 4)" in text


def test_check_samples_a_folder_and_writes_results(run, folder):
    (folder / "_private.py").write_text("raise RuntimeError")
    status, text = run("check . --out results")
    assert status == 0
    assert text.count("PASS") == 2
    written = {path.name for path in (folder / "results").iterdir()}
    assert written == {"coin_check.png", "coin_exact.nc", "coin_mcmc.nc"}
    assert run("check coin.py --draws results/coin_mcmc.nc")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ({}, 0, "1 of 1 agree"),
        ({"a": 9}, 1, "p: the draws lie too high"),
        ({"name": "q"}, 2, "No name in common"),
        ({"draws": 10}, 3, "INCONCLUSIVE"),
    ],
)
def test_the_status_follows_the_verdict_on_a_file_of_draws(run, arguments, status, words):
    save_draws(**arguments)
    result = run("check coin.py --draws run.nc")
    assert result[0] == status
    assert words in result[1]


def test_a_wrong_closed_form_disagrees(run, folder):
    (folder / "coin.py").write_text(COIN.replace("11 - heads", "11.001 - heads"))
    save_draws()
    assert run("check coin.py --draws run.nc")[0] == 1


@pytest.mark.parametrize("command", ["solve", "check"])
@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("x = 1", 2, "defines no `model`"),
        ("def model(): pass", 2, "must give a pm.Model or a bambi.Model, not NoneType"),
        ("def model(data): pass", 2, "missing 1 required positional argument"),
        ("\ndef model():\n    return 1 / 0", 2, "line 3: ZeroDivisionError"),
        ("def model(:", 2, "SyntaxError"),
        ("raise SystemExit(0)", 2, "SystemExit"),
        ("raise ValueError('[/red] :smile:')", 2, "[/red] :smile:"),
        ("import pymc; model = pymc.Model()", 2, "no free variable"),
        (COIN + "closed_form = 3", 2, "`closed_form` must give a mapping"),
        (IMPOSSIBLE, 2, "bad.py: "),
        (UNSOLVABLE, 3, "w"),
    ],
)
def test_a_bad_file_gets_a_short_message(run, folder, command, source, status, words):
    (folder / "bad.py").write_text(source)
    result = run(f"{command} bad.py")
    assert result[0] == status
    assert words in result[1]
    assert "Traceback" not in result[1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("solve absent.py", "absent.py: no such file"),
        ("solve empty", "is a folder"),
        ("check empty", "holds no model files"),
        ("check coin.py --draws absent.nc", "absent.nc: no such file"),
        ("check coin.py --draws coin.py", "not a netCDF-4 file"),
        ("check coin.py other --draws coin.py", "one model file"),
        ("check coin.py other --out results", "would collide"),
        ("check coin.py --out coin.py", "--out"),
    ],
)
def test_bad_paths_are_bad_input(run, folder, line, words):
    (folder / "empty").mkdir()
    (folder / "other").mkdir()
    (folder / "other/coin.py").write_text(COIN)
    status, text = run(line)
    assert status == 2
    assert words in text


def test_a_file_of_draws_that_cannot_be_read_is_named_once(run, folder):
    (folder / "x.pkl").write_text("not netCDF")
    status, text = run("check coin.py --draws x.pkl")
    assert (status, text.count("x.pkl")) == (2, 1)


def test_check_goes_on_past_a_bad_file(run, folder):
    (folder / "bad.py").write_text("x = 1")
    (folder / "coin.py").write_text(UNSOLVABLE)
    status, text = run("check .")
    assert status == 2
    assert "1 of 2 could not be judged: coin.py" in text


def test_each_file_imports_its_own_neighbours(run, folder):
    for heads in (2, 9):
        (study := folder / f"study{heads}").mkdir()
        (study / "_counts.py").write_text(f"HEADS = {heads}")
        (study / "coin.py").write_text("from _counts import HEADS" + COIN.replace("=7", "=HEADS"))
        assert f"Beta({1 + heads}, {11 - heads})" in run(f"solve {study.name}/coin.py")[1]


def test_ctrl_c_is_not_swallowed_by_the_sampler(run, folder, monkeypatch):
    import pymc as pm

    def interrupt(**_):
        signal.raise_signal(signal.SIGINT)

    sample = pm.sample
    options = {"callback": interrupt, "nuts_sampler": "pymc", "cores": 1}
    monkeypatch.setattr(pm, "sample", lambda *args, **kwargs: sample(*args, **kwargs, **options))
    handler = signal.getsignal(signal.SIGINT)
    status, text = run("check coin.py --out results")
    assert (status, text.splitlines()[-1]) == (130, "tableball: interrupted.")
    assert not list((folder / "results").iterdir())
    assert signal.getsignal(signal.SIGINT) is handler


def test_ctrl_c_is_not_mistaken_for_the_error_that_it_causes(run, folder):
    (folder / "bad.py").write_text(
        "import signal\ntry: signal.raise_signal(signal.SIGINT)\nfinally: raise ImportError"
    )
    status, text = run("check .")
    assert (status, text.splitlines()[-1]) == (130, "tableball: interrupted.")
    assert "coin.py" not in text


def test_ctrl_c_leaves_no_half_of_a_file(run, folder, monkeypatch):
    def interrupt(_, path):
        Path(path).write_text("half")
        signal.raise_signal(signal.SIGINT)

    save_draws()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupt)
    assert run("check coin.py --draws run.nc --out results")[0] == 130
    assert [path.name for path in (folder / "results").iterdir()] == ["coin_check.png"]


def test_a_report_survives_an_output_that_is_not_unicode(monkeypatch):
    save_draws()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), encoding="ascii"))
    assert main(["check", "coin.py", "--draws", "run.nc"]) == 0
    assert b"PASS: 4 \\xd7 500 draws" in output.getvalue()


def test_the_tolerance_bounds_the_error_that_is_reported(run, folder):
    (folder / "probit.py").write_text("from tests.sampled_models import probit as model")
    assert "Route: exact." in run("solve coin.py --tolerance 0.1")[1]
    rough, usual = (
        float(run(f"solve probit.py {option}")[1].split()[-2]) for option in ("--tolerance 0.1", "")
    )
    assert usual <= 0.01 < rough <= 0.1


@pytest.mark.parametrize("command", ["solve", "check"])
@pytest.mark.parametrize("tolerance", ["0", "5", "nan"])
def test_a_bad_tolerance_is_bad_input(run, command, tolerance):
    status, text = run(f"{command} coin.py --tolerance {tolerance}")
    assert status == 2
    assert "--tolerance" in text
