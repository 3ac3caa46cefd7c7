"""Every notebook runs from top to bottom in a fresh kernel, and its widgets answer."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ANALYSES = Path(__file__).parents[2] / "analyses"
each_notebook = pytest.mark.parametrize(
    "path", sorted(ANALYSES.glob("*.ipynb")), ids=lambda path: path.stem
)


@pytest.fixture(autouse=True)
def scratch_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MPLBACKEND", raising=False)  # figures must reach the notebook


def run(path, *more_code):
    """Return each cell's outputs, with all that the callbacks of widgets wrote while it ran."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, more_code)
    client = NotebookClient(notebook, timeout=300)
    # nbclient's stand-in for Output widgets hides their errors, and messages the kernel in
    # mid-cell, which can hang. Without it, their outputs land in the cell.
    client.comm_open_handlers.clear()
    client.clear_output = lambda *_: None

    outputs = [cell.get("outputs", []) for cell in client.execute().cells]
    errors = [each for cell in outputs for each in cell if each.output_type == "error"]
    assert not errors, [f"{each.ename}: {each.evalue}" for each in errors]
    return outputs


def figures(outputs):
    return {each.data["image/png"] for each in outputs if "image/png" in each.get("data", {})}


@each_notebook
def test_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert "widgets" not in notebook.metadata


@each_notebook
def test_notebook_runs_and_draws(path):
    assert any(map(figures, run(path)))


def test_the_slider_and_the_buttons_change_the_belief_and_its_figures():
    moves = {
        ("t", 0): "migraine 0.400, glaucoma 0.300, hypertension 0.300\nentropy 1.089",
        ("t", 1): "migraine 0.559, glaucoma 0.021, hypertension 0.420\nentropy 0.770",
        ("test", "blood test"): "migraine 0.421, glaucoma 0.526, hypertension 0.053",
        ("t", 0.5): "hypertension 0.135",
    }
    code = [f"controls[{name!r}].value = {value!r}" for name, value in moves]
    answers = run(ANALYSES / "tempering.ipynb", *code)[-len(moves) :]

    for outputs, expected in zip(answers, moves.values(), strict=True):
        assert expected in "".join(each.get("text", "") for each in outputs)
    assert len(set().union(*map(figures, answers))) == 2 * len(moves)


def test_an_error_in_a_callback_is_caught():
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        run(
            ANALYSES / "tempering.ipynb",
            "widgets.interactive_output(lambda t: 1 / t, {'t': controls['t']})",
            "controls['t'].value = 0",
        )
