"""Every notebook runs from top to bottom in a fresh kernel, and its widgets answer."""

from contextlib import contextmanager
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


@contextmanager
def opened(path):
    """Run all the cells, and keep the kernel alive."""
    client = NotebookClient(nbformat.read(path, as_version=4), timeout=600)
    with client.setup_kernel():
        for index, cell in enumerate(client.nb.cells):
            client.execute_cell(cell, index)
        yield client


def widget_outputs(client):
    """Return what the widgets show. An error in a callback lands here, and fails no cell."""
    outputs = [each for state in client.widget_state.values() for each in state.get("outputs", [])]
    assert not [each for each in outputs if each["output_type"] == "error"]
    return outputs


def figures(outputs):
    return [each["data"]["image/png"] for each in outputs if "image/png" in each.get("data", {})]


@each_notebook
def test_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert "widgets" not in notebook.metadata


@each_notebook
def test_notebook_runs_and_draws(path):
    with opened(path) as client:
        in_cells = [each for cell in client.nb.cells for each in cell.get("outputs", [])]
        assert figures(in_cells + widget_outputs(client))
