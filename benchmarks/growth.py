"""Time a solve and one variable's moments at two sizes, and the imports beside PyMC's."""

import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pymc as pm

import tableball as tb
from benchmarks._timing import describe_machine, median_seconds

rng = np.random.default_rng(0)


def rows(n):
    """Regress on ten columns."""
    design = rng.normal(size=(n, 10))
    mean = pm.Normal("a") + design @ pm.Normal("x", shape=10)
    pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=design[:, 0] + rng.normal(size=n))


def groups(n):
    """Pool the means of groups of five."""
    effects = pm.Normal("x", 0, pm.Exponential("tau", 1), shape=n)
    y = rng.normal(rng.normal(size=n), size=(5, n))
    pm.Normal("y", effects, pm.Exponential("sigma", 1), observed=y)


def steps(n):
    """Smooth a walk."""
    start = pm.Normal.dist(0, 10)
    level = pm.GaussianRandomWalk("x", sigma=pm.Exponential("step", 1), init_dist=start, shape=n)
    pm.Normal("y", level, 2, observed=rng.normal(rng.normal(size=n).cumsum(), 2))


def labels(n):
    """Tell which counts come from the busier of two sources."""
    busy = pm.Bernoulli("x", pm.Uniform("share"), shape=n)
    pm.Poisson("y", 2 + 6 * busy, observed=rng.poisson(rng.choice([2, 8], n)))


def work(model):
    """Solve, and find the moments."""
    return tb.solve(model)["x"].std()


def growth():
    """Print the time at each size, and the peak memory at the larger."""
    print("| grows in | size | time | at 10× the size | ratio | peak memory |")
    for build, n in ((rows, 100_000), (groups, 1_000), (steps, 1_000), (labels, 10_000)):
        jobs = []
        for size in (n, 10 * n):
            with pm.Model() as model:
                build(size)
            jobs.append(partial(work, model))
        small, large = median_seconds(*jobs, rounds=3)
        tracemalloc.start()
        jobs[1]()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        times = f"{1e3 * small:,.0f} ms | {1e3 * large:,.0f} ms | {large / small:.1f}×"
        print(f"| {build.__name__} | {n:,} | {times} | {peak:.0f} MB |")


def start_up():
    """Print how long a new interpreter takes over each import."""
    scripts = ["import pymc", "import pymc, tableball", "import pymc; from tableball import solve"]
    commands = [["-c", script] for script in scripts] + [["-m", "tableball", "--help"]]
    run = partial(subprocess.run, check=True, capture_output=True)
    times = median_seconds(*(partial(run, [sys.executable, *command]) for command in commands))
    for command, seconds in zip(commands, times, strict=True):
        print(
            f"| python {' '.join(command)} | {1e3 * seconds:,.0f} ms | {seconds / times[0]:.2f}× |"
        )


if __name__ == "__main__":
    print(describe_machine("pymc"))
    growth()
    start_up()
