"""The code in the docs runs."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tableball.blocks.kinds import BLOCKS
from tableball.integrate.integrators import INTEGRATORS

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "analyses").symlink_to(ROOT / "analyses")
    tables = [(table, list(table)) for table in (BLOCKS, INTEGRATORS)]  # a page may add entries
    try:
        exec("\n".join(CODE.findall(page.read_text("utf-8"))), {})
    finally:
        plt.close("all")
        for table, entries in tables:
            table[:] = entries
