"""Time a stream of 1,000 updates, and one update beside refitting all the data with pm.sample."""

import logging
import statistics
import time

import numpy as np
import pymc as pm

import tableball as tb
from benchmarks._timing import describe_machine, median_seconds

UPDATES, ROWS = 1000, 10
rng = np.random.default_rng(0)


def beta_binomial(trials, hits):
    """Return a model of one rate."""
    with pm.Model() as model:
        pm.Binomial("hits", pm.Data("trials", trials), pm.Beta("rate", 1, 1), observed=hits)
    return model


def counts():
    """Return a batch for the rate."""
    trials = rng.integers(10, 100, ROWS)
    return {"trials": trials, "hits": rng.binomial(trials, 0.3)}


def regression(x, y):
    """Return a linear model with unknown noise."""
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 10) + pm.Data("x", x) @ pm.Normal("slopes", 0, 10, shape=3)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    return model


def measurements():
    """Return a batch for the regression."""
    x = rng.normal(size=(ROWS, 3))
    return {"x": x, "y": 1 + x @ [0.5, -1, 2] + rng.normal(size=ROWS)}


def measure(build, batch):
    """Print one row of the table."""
    batches = [batch() for _ in range(UPDATES + 1)]
    posterior, seconds = tb.solve(build(**batches[0])), []
    for new_data in batches[1:]:
        start = time.perf_counter()
        posterior = posterior.update(new_data)
        seconds.append(time.perf_counter() - start)
    first, last = statistics.mean(seconds[:100]), statistics.mean(seconds[-100:])
    model = build(**{name: np.concatenate([b[name] for b in batches]) for name in batches[0]})
    update, refit = median_seconds(
        lambda: posterior.update(batches[0]),
        lambda: pm.sample(model=model, chains=4, cores=2, random_seed=0, progressbar=False),
    )
    print(
        f"| {build.__name__} | {1e3 * first:.2f} ms | {1e3 * last:.2f} ms | {last / first:.2f} "
        f"| {1e3 * update:.2f} ms | {1e3 * refit:,.0f} ms | {refit / update:,.0f}× |"
    )


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print(describe_machine("pymc", "nutpie"))
    print("| model | first 100 | last 100 | growth | one update | refit | ratio |")
    measure(beta_binomial, counts)
    measure(regression, measurements)
