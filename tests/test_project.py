"""The order of imports, and the code in the docs."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("errors", "expr", "factors", "quadrature", "laws", "forms", "graph", "exact", "posterior"),
    *("mcmc", "inference", "paths", "comparison", "checking", "testing", "search", "plots", "cli"),
]
PAGES = ["README.md", "docs/solving.md", "docs/updating.md", "docs/examples.md"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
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
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])
    internals = [name for name in names if name[0] == "pytensor" and name != ["pytensor", "tensor"]]
    assert layer == "graph" or not internals


@pytest.mark.parametrize("page", PAGES)
def test_the_code_in_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
