"""The analyses print the known figures, and the manual's examples give what it says."""

import doctest
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("four_forms", ["0.204511 (exact)", "0.637955 (exact)", "(-0.7913, -0.5933)"]),
        ("counting", ["0.72 (exact)", "0.8 (exact)", "0.153846 (exact)", "too few hits"]),
        ("rare_events", ["(23 days)", "Stopped with", "guided"]),
    ],
)
def test_analysis(script, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with plt.rc_context():
        runpy.run_path(ROOT / "analyses" / f"{script}.py", run_name="__main__")
    output = " ".join(capsys.readouterr().out.split())
    assert [text for text in printed if text not in output] == []


def test_the_manual():
    text = (ROOT / "docs" / "forms.md").read_text(encoding="utf-8").replace("```", "")
    examples = doctest.DocTestParser().get_doctest(text, {}, "forms.md", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert attempted
    assert not failed


def test_importing_the_forms_loads_no_slow_package():
    script = "import sys, tableball.forms; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tableball.forms.public" in loaded
    assert not {"arviz_base", "arviz_stats", "pymc", "scipy.stats", "scipy.optimize"} & {*loaded}
