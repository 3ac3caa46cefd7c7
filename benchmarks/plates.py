"""Time a random-intercept logistic regression at two sizes, each in a process of its own."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pymc as pm
from scipy import special

import tableball as tb
from benchmarks._timing import describe_machine

SIZES, ROWS, COLUMNS = (1_000, 10_000), 6, 5
NUTS_GROUPS = 1_000  # with more, NUTS takes minutes


def random_intercepts(groups):
    """Return the model, on invented data in which the intercepts have an sd of 1."""
    rng = np.random.default_rng(groups)
    group = np.repeat(np.arange(groups), ROWS)
    design = rng.normal(size=(len(group), COLUMNS))
    log_odds = design @ np.linspace(-0.6, 0.6, COLUMNS) + rng.normal(size=groups)[group]
    with pm.Model() as model:
        intercepts = pm.Normal("intercepts", 0, pm.HalfNormal("tau"), shape=groups)
        eta = design @ pm.Normal("b", shape=COLUMNS) + intercepts[group]
        pm.Bernoulli("y", logit_p=eta, observed=rng.random(len(group)) < special.expit(log_odds))
    return model


def measure(groups):
    """Return the seconds to solve and to find the intercepts' moments, and the peak gigabytes."""
    tb.plan(random_intercepts(10))  # so that no import is timed
    model, start = random_intercepts(groups), time.perf_counter()
    post = tb.solve(model, tolerance=0.01)
    post.summary(["tau", "b"])
    solved = time.perf_counter()
    post["intercepts"].std()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts in kB
    return solved - start, time.perf_counter() - solved, gigabytes


def nuts_seconds():
    """Return the time of `pm.sample`, once its compilation cache is warm."""
    model = random_intercepts(NUTS_GROUPS)
    pm.sample(10, tune=10, model=model, quiet=True, compute_convergence_checks=False)
    start = time.perf_counter()
    pm.sample(model=model, chains=4, random_seed=0, quiet=True, compute_convergence_checks=False)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(describe_machine("pymc", "nutpie"))
    print("| groups | solve, and summarise tau and b | every intercept's moments | peak memory |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        small, large = results = list(pool.map(measure, SIZES))
    for groups, (solving, moments, gigabytes) in zip(SIZES, results, strict=True):
        print(f"| {groups:,} | {solving:.1f} s | {moments:.1f} s | {gigabytes:.2f} GB |")
    print(f"| ratio | {large[0] / small[0]:.1f}× | {large[1] / small[1]:.1f}× | |")
    seconds = nuts_seconds()
    print(
        f"pm.sample on {NUTS_GROUPS:,} groups: {seconds:.1f} s, or {seconds / small[0]:.1f}× that"
    )
