"""Time solve_each on many small regressions, beside a loop over a compiled nutpie model.

The data are invented. The loop is timed on the first few data sets, and scaled to them all. It only
samples, on one core, whereas the time of solve_each includes every summary.
"""

import argparse
import resource
import sys
import time

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from _timing import describe_machine
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import tableball as tb

ROWS = 20
CHUNKS = 10
SMALLER = 5  # the factor between the two runs whose memory is compared


def regression():
    """Return a line with unknown noise, on data that are only placeholders."""
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * pm.Data("x", np.zeros(ROWS))
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=pm.Data("sales", np.zeros(ROWS)))
    return model


def stores(count):
    """Return data sets that each have a line and a noise of their own."""
    rng = np.random.default_rng(0)
    a, b, log_sigma = rng.normal(size=(3, count, 1))
    x, noise = rng.normal(size=(2, count, ROWS))
    sales = a + b * x + np.exp(log_sigma / 2) * noise
    return xr.Dataset({"x": (("store", "row"), x), "sales": (("store", "row"), sales)})


def timed(model, data):
    """Return the seconds that all the data sets take, and the result."""
    start = time.perf_counter()
    result = tb.solve_each(model, data, "store").compute()
    seconds = time.perf_counter() - start
    assert (result["route"] == "exact").all()
    return seconds, result


def peak_megabytes():
    """Return the most memory that this process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def on_workers(model, data, workers):
    """Return the seconds on a cluster whose workers have started, and have imported the library."""
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # a free port, for its health checks
    )
    with cluster, Client(cluster) as client:
        client.run(timed, model, data.isel(store=slice(2)))
        return timed(model, data.chunk(store=-(-data.sizes["store"] // CHUNKS)))[0]


def by_nutpie(model, data):
    """Return the seconds for each data set, with no compiling, and the means of the slopes."""
    compiled = nutpie.compile_pymc_model(model)

    def fit(store):
        own = compiled.with_data(**{name: data[name].values[store] for name in data})
        return nutpie.sample(own, chains=4, cores=1, seed=store + 1, progress_bar=False)

    fit(0)
    start = time.perf_counter()
    runs = [fit(store) for store in range(data.sizes["store"])]
    seconds = (time.perf_counter() - start) / len(runs)
    return seconds, np.array([run["posterior"]["b"].mean() for run in runs])


def main(count, looped):
    """Print the times, the memory, and how well the two agree."""
    model, data = regression(), stores(count)
    peaks = {}
    with threadpool_limits(1):
        for size in (count // SMALLER, count):
            seconds, result = timed(model, data.isel(store=slice(size)))
            peaks[size] = peak_megabytes()
    each, means = by_nutpie(model, data.isel(store=slice(looped)))
    times = {
        f"nutpie, 4 chains of 1,000 draws, scaled from {looped} data sets": each * count,
        "solve_each, in memory": seconds,
        "solve_each, one Dask worker": on_workers(model, data, 1),
        "solve_each, two Dask workers": on_workers(model, data, 2),
    }
    print(f"| {count:,} regressions of {ROWS} rows | seconds | times faster |\n|---|---|---|")
    for name, own in times.items():
        print(f"| {name} | {own:,.1f} | {each * count / own:.0f} |")
    print("\nPeak memory:", "; ".join(f"{x:.0f} MB for {size:,}" for size, x in peaks.items()))
    slopes = result["b"][: len(means)]
    gaps = np.abs(means - slopes.sel(summary="mean")) / slopes.sel(summary="sd")
    print(f"The largest gap between the two means of a slope: {float(gaps.max()):.3f} sd")
    print(describe_machine("pymc", "nutpie", "distributed"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="of data sets")
    parser.add_argument("--looped", type=int, default=48, help="how many of them nutpie fits")
    main(**vars(parser.parse_args()))
