"""The order of imports, and the code in the docs."""

import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("errors", "memory", "text", "expr", "factors", "quadrature", "laws", "forms"),
    *("graph", "exact"),
    *("posterior", "mcmc", "inference", "paths", "comparison", "checking", "testing", "search"),
    *("plots", "cli"),
]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE.search(page.read_text("utf-8"))
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    paths = [*ROOT.glob(f"tableball/{layer}/**/*.py"), *ROOT.glob(f"tableball/{layer}.py")]
    names = [name for path in paths for name in imported(path)]
    used = {name[1] for name in names if name[0] == "tableball" and len(name) > 1}
    assert paths
    assert used <= {"__version__", *LAYERS[: LAYERS.index(layer) + 1]}
    internals = [name for name in names if name[0] == "pytensor" and name != ["pytensor", "tensor"]]
    assert layer == "graph" or not internals


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "analyses").symlink_to(ROOT / "analyses")
    try:
        exec("\n".join(CODE.findall(page.read_text("utf-8"))), {})
    finally:
        plt.close("all")
