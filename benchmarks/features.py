"""Time summaries, paths, Bayes factors, plots and forms, each beside the usual way to get it."""

import logging
import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import tableball as tb
from benchmarks._timing import describe_machine, median_seconds
from tableball.forms import Draws, Parametric, Table

rng = np.random.default_rng(0)


def regression(x, y):
    """Return a linear model with unknown noise."""
    with pm.Model() as model:
        mean = pm.Data("x", x) @ pm.Normal("slopes", 0, 10, shape=x.shape[1])
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    return model


def hierarchy(groups):
    """Return a model of partly pooled means."""
    with pm.Model() as model:
        means = pm.Normal("means", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=groups)
        pm.Normal("y", means, 1, observed=rng.normal(1, 2, groups))
    return model


def nuts(model):
    """Return PyMC's usual 4 × 1,000 draws."""
    options = {"progressbar": False, "compute_convergence_checks": False}
    return pm.sample(model=model, chains=4, cores=2, random_seed=0, **options)


def smc(model):
    """Return draws that come with an estimate of the evidence."""
    options = {"progressbar": False, "compute_convergence_checks": False}
    return pm.sample_smc(model=model, chains=2, cores=1, random_seed=0, **options)


def render(plot):
    """Draw a figure to the end, since matplotlib leaves most of its work until then."""
    figure = plot if isinstance(plot, plt.Figure) else plot.get_viz("figure")
    figure.canvas.draw()
    plt.close(figure)


def row(job, ours, peer, theirs):
    """Print one row of the table."""
    mine, other = median_seconds(ours, theirs, rounds=3)
    ratio = f"{other / mine:,.{0 if other > 10 * mine else 2}f}×"
    print(f"| {job} | {1e3 * mine:,.1f} ms | {peer} | {1e3 * other:,.1f} ms | {ratio} |")


def summaries(groups):
    """Time from the model, since a posterior keeps what it has worked out. ArviZ is given draws."""
    model = hierarchy(groups)
    draws = tb.solve(model).sample(random_seed=0)
    row(
        f"`solve` and `summary`, {groups} groups",
        lambda: tb.solve(model).summary(),
        '`az.summary(kind="stats")`',
        lambda: az.summary(draws, kind="stats"),
    )
    row(
        f"`check`, {groups} groups",
        lambda: tb.check(draws, model),
        '`az.summary(kind="diagnostics")`',
        lambda: az.summary(draws, kind="diagnostics"),
    )


def paths_and_evidence():
    """Time against sampling each step, or each model."""
    x = rng.normal(size=(200, 3))
    y, rows = x @ [0.5, -1, 0.1] + rng.normal(size=200), [25, 50, 100, 200]
    whole, fewer = regression(x, y), regression(x[:, :2], y)
    row(
        "`data_path`, 4 steps of a regression",
        lambda: tb.data_path(rows, whole),
        "`pm.sample` at each",
        lambda: [nuts(regression(x[:n], y[:n])) for n in rows],
    )
    row(
        "`compare`, 2 regressions",
        lambda: tb.compare({"whole": whole, "fewer": fewer}),
        "`pm.sample_smc` of each",
        lambda: [smc(whole), smc(fewer)],
    )


def plots():
    """Time four panels of a long vector, to the rendered figure."""
    model, shown = hierarchy(300), {"var_names": ["means"], "coords": {"means_dim_0": [0, 1, 2, 3]}}
    draws = tb.solve(model).sample(random_seed=0)
    report = tb.check(draws, model)
    row(
        "`solve` and `plot_narrowing`, 4 of 300 groups",
        lambda: render(tb.plot_narrowing(tb.solve(model), **shown)),
        "`az.plot_dist`",
        lambda: render(az.plot_dist(draws, **shown)),
    )
    row(
        "`plot_check`, 4 of 300 groups",
        lambda: render(tb.plot_check(report)),
        "`az.plot_rank_dist`",
        lambda: render(az.plot_rank_dist(draws, compact=False, **shown)),
    )


def forms():
    """Time against the bare arithmetic, which has no labels, logs or errors."""
    prior, likelihood, states = rng.random(1000), rng.random((1000, 1000)), range(1000)
    before, link = Table(prior, a=states), Table(likelihood, a=states, b=states)
    row(
        "`Table`: multiply and sum out, 10⁶ cells",
        lambda: (before * link).sum_out("a"),
        "NumPy",
        lambda: (joint := prior[:, None] * likelihood).sum(axis=0) / joint.sum(),
    )
    parts = {k: stats.norm(k) for k in range(50)}
    mixture = Parametric.mixture(
        Table(k=dict.fromkeys(parts, 1)), {k: Parametric(x=part) for k, part in parts.items()}
    )
    row(
        "`Parametric.prob`, 50 components",
        lambda: mixture.prob(x=slice(1, 9)),
        "SciPy's `cdf`",
        lambda: np.mean([part.cdf(9) - part.cdf(1) for part in parts.values()]),
    )
    draws = Draws({"x": (x := rng.normal(size=1_000_000))})
    row(
        "`Draws.to_table`, 10⁶ draws", draws.to_table, "`np.histogram`", lambda: np.histogram(x, 50)
    )


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)  # ArviZ's, about xarray
    plt.switch_backend("agg")
    print(describe_machine("pymc", "nutpie", "arviz"))
    print("| job | tableball | peer | its time | ratio |")
    summaries(8)
    summaries(500)
    paths_and_evidence()
    plots()
    forms()
