"""A binomial meta-analysis.

In 22 trials, patients who had had a heart attack were given a beta-blocker or were controls (Yusuf
and others 1985, Progress in Cardiovascular Diseases 27, 335-371). Given a trial's deaths, those
among the treated are binomial, with odds that depend on the trial's own ratio of death rates. The
ratios share a mean and a spread. Given those two there are 22 separate integrals, so the posterior
is exact, with no normal approximation to the counts.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import special

import tableball as tb
from analyses._reporting import begin, console, number_table, run_mcmc, save, say

# For each trial: the deaths among the treated and their number, and the same for the controls.
TRIALS = np.array(
    [
        *([3, 38, 3, 39], [7, 114, 14, 116], [5, 69, 11, 93], [102, 1533, 127, 1520]),
        *([28, 355, 27, 365], [4, 59, 6, 52], [98, 945, 152, 939], [60, 632, 48, 471]),
        *([25, 278, 37, 282], [138, 1916, 188, 1921], [64, 873, 52, 583], [45, 263, 47, 266]),
        *([9, 291, 16, 293], [57, 858, 45, 883], [25, 154, 31, 147], [33, 207, 38, 213]),
        *([28, 251, 12, 122], [8, 151, 6, 154], [6, 174, 3, 134], [32, 209, 40, 218]),
        *([27, 391, 43, 364], [22, 680, 39, 674]),
    ]
)
DEATHS, PATIENTS = TRIALS[:, ::2], TRIALS[:, 1::2]
INTERVAL = 0.9


def beta_blockers():
    """Model each trial's log ratio of death rates as a draw from one population."""
    with pm.Model(coords={"trial": np.arange(1, len(TRIALS) + 1)}) as model:
        mu = pm.Normal("mu", 0, 1)
        tau = pm.HalfNormal("tau", 0.5)
        effect = pm.Normal("effect", mu, tau, dims="trial")
        log_odds = np.log(PATIENTS[:, 0] / PATIENTS[:, 1]) + effect
        pm.Binomial("treated", DEATHS.sum(axis=1), logit_p=log_odds, observed=DEATHS[:, 0])
    return model


def timed(job):
    """Return what a job gives, and its seconds."""
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def draw(post):
    """Draw each trial's own estimate beside its posterior, from the least precise to the most."""
    log_rates = np.log(DEATHS / PATIENTS)
    observed, error = log_rates[:, 0] - log_rates[:, 1], np.sqrt((1 / DEATHS).sum(axis=1))
    order, rows = np.argsort(-error), np.arange(len(TRIALS))
    reach = special.ndtri((1 + INTERVAL) / 2) * error[order]
    mean = post["effect"].mean()[order]
    low, high = np.array(post["effect"].interval(INTERVAL))[:, order]

    figure, axes = plt.subplots(figsize=(6.5, 6), layout="constrained")
    axes.axvspan(*post["mu"].interval(INTERVAL), color="0.9", label="mean effect")
    axes.axvline(0, color="0.4", linewidth=0.8)
    style = {"fmt": "o", "markersize": 3.5, "linewidth": 1.2}
    axes.errorbar(observed[order], rows - 0.17, xerr=reach, label="observed", color="0.55", **style)
    axes.errorbar(mean, rows + 0.17, xerr=[mean - low, high - mean], label="shrunken", **style)
    axes.set_yticks(rows, [f"{k + 1} ({PATIENTS[k].sum():,})" for k in order])
    axes.set(
        xlabel=f"log ratio of death rates, with {INTERVAL:.0%} intervals", ylabel="trial (patients)"
    )
    axes.tick_params(labelsize=8)
    axes.invert_yaxis()
    axes.legend(loc="lower right", fontsize=9)
    return figure


if __name__ == "__main__":
    begin(__doc__)
    model = beta_blockers()
    post, exact_seconds = timed(lambda: tb.solve(model))
    console.print(post.explain(), end="\n\n", soft_wrap=True)
    with console.status("Sampling"):
        run, nuts_seconds = timed(lambda: run_mcmc(model))

    table = number_table([""], ["exact", "NUTS", "NUTS is off by (sds)"])
    for name in ("mu", "tau"):
        marginal, draws = post[name], run.posterior[name].values
        figures = {
            "mean": (marginal.mean(), draws.mean()),
            "5% quantile": (marginal.ppf(0.05), np.quantile(draws, 0.05)),
            "95% quantile": (marginal.ppf(0.95), np.quantile(draws, 0.95)),
        }
        for label, (exact, sampled) in figures.items():
            gap = abs(sampled - exact) / marginal.std()
            table.add_row(f"{label} of {name}", f"{exact:.4f}", f"{sampled:.4f}", f"{gap:.3f}")
    table.add_section()
    table.add_row("seconds, with any compiling", f"{exact_seconds:.1f}", f"{nuts_seconds:.1f}")
    console.print(table, "")

    verdict = tb.check(run, post, var_names=["mu", "tau"]).verdict
    say(f"""The exact figures are good to {post.numerical_error:.0e} sd. The verdict on NUTS is
        "{verdict}". In this centred form, it has trouble where tau is near zero.""")
    save(draw(post), "beta_blockers", "Beta-blockers: the small trials are shrunk the most")
