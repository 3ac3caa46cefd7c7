"""Hold real `pm.sample` runs against `tb.check`.

python benchmarks/check_real_runs.py examples   # the worked examples, which should pass
python benchmarks/check_real_runs.py funnel     # centred eight schools, which should fail
python benchmarks/check_real_runs.py speed      # checking 200 variables, beside sampling them
"""

import argparse
import runpy
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm

import tableball as tb
from analyses.funnel import centred_schools
from benchmarks._timing import describe_machine, median_seconds

MODELS = Path(__file__).parent.parent / "models"


def run_mcmc(model, seed):
    """Run the default sampler on one core, as `check` does."""
    return pm.sample(model=model, chains=4, cores=1, random_seed=seed, quiet=True)


def reports(model, seeds):
    """Check one run for each seed."""
    posterior = tb.solve(model)
    return [tb.check(run_mcmc(model, seed), posterior) for seed in range(seeds)]


def examples():
    """Count the verdicts on each worked example."""
    for path in sorted(MODELS.glob("[!_]*.py")):
        model = runpy.run_path(str(path))["model"]()
        verdicts = Counter(report.verdict for report in reports(model, seeds=10))
        print(path.stem, dict(verdicts), flush=True)


def funnel():
    """Count the verdicts on the funnel, overall and for its scale."""
    results = reports(centred_schools(), seeds=20)
    print("overall", dict(Counter(report.verdict for report in results)))
    print("tau", dict(Counter(report.table.loc["tau", "verdict"] for report in results)))


def wide_models():
    """Yield models with about 200 scalars, in rising order of work for `check`."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", shape=200), observed=rng.normal(size=200))
    yield "200 normal means", model
    with pm.Model() as model:
        pm.Binomial("y", 30, pm.Beta("rate", 1, 1, shape=200), observed=rng.integers(31, size=200))
    yield "200 beta rates", model
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=198)
        pm.Normal("y", effect, observed=rng.normal(1, 3, size=198))
    yield "hierarchy of 198 groups", model


def speed():
    """Time a warm `pm.sample` beside `check`, which includes solving the model."""
    print(describe_machine("pymc", "nutpie"))
    for name, model in wide_models():
        idata = run_mcmc(model, 0)
        rivals = partial(run_mcmc, model, 0), partial(tb.check, idata, model)
        sample, check = median_seconds(*rivals, rounds=3)
        print(f"{name}: sample {sample:.2f} s, check {check:.2f} s, ratio {check / sample:.2f}")


if __name__ == "__main__":
    studies = {"examples": examples, "funnel": funnel, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", nargs="?", choices=studies, help="by default, all")
    chosen = parser.parse_args().study
    for name in [chosen] if chosen else studies:
        studies[name]()
