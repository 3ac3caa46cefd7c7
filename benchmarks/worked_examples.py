"""Time tb.sample against a warm pm.sample on each worked example, for 4 × 1,000 draws."""

import logging
import runpy
from functools import partial
from pathlib import Path

import pymc as pm
from rich.console import Console
from rich.table import Column, Table

import tableball as tb
from benchmarks._timing import describe_machine, median_seconds

MODELS = Path(__file__).parents[1] / "models"
SETTINGS = {"draws": 1000, "chains": 4, "random_seed": 1, "progressbar": False}


def main():
    """Print both times and their ratio for every model."""
    logging.disable(logging.INFO)
    console = Console()
    headings = ("pm.sample", "tb.sample", "ratio")
    table = Table("model", *(Column(heading, justify="right") for heading in headings))
    for path in sorted(MODELS.glob("*.py")):
        with console.status(f"Timing {path.stem}"):
            settings = {"model": runpy.run_path(path)["model"](), **SETTINGS}
            # Extra processes can cost more than they save here, so PyMC gets the better setting.
            *mcmc_times, exact = median_seconds(
                partial(pm.sample, **settings),
                partial(pm.sample, cores=1, **settings),
                partial(tb.sample, **settings),
            )
        mcmc = min(mcmc_times)
        table.add_row(
            path.stem, f"{1000 * mcmc:.0f} ms", f"{1000 * exact:.1f} ms", f"{mcmc / exact:.0f}×"
        )
    console.print(__doc__, table, describe_machine("pymc", "nutpie"), sep="\n")


if __name__ == "__main__":
    main()
