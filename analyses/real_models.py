"""Two real models.

Eight schools and the coal-mining switch point are usually left to MCMC. Here each is solved
exactly and sampled, and both answers are held against a calculation in SciPy alone.
"""

import time

import numpy as np
import pymc as pm
from scipy import integrate, special, stats

import tableball as tb
from analyses._reporting import SEED, begin, console, destination, number_table, run_mcmc, save, say

INTERVAL = 0.9
DATA_COLOR, FIT_COLOR = "0.55", "#0072b2"

# The effect of coaching on test scores in eight schools, with its standard error (Rubin, 1981).
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

# British coal-mining disasters in each year from 1851 to 1961 (Jarrett, 1979), as counted in
# PyMC's introductory tutorial. The two years that it leaves blank are left out here.
# fmt: off
RECORD = np.array([
    4, 5, 4, 0, 1, 4, 3, 4, 0, 6, 3, 3, 4, 0, 2, 6, 3, 3, 5, 4,
    5, 3, 1, 4, 4, 1, 5, 5, 3, 4, 2, 5, 2, 2, 3, 4, 2, 1, 3, np.nan,
    2, 1, 1, 1, 1, 3, 0, 0, 1, 0, 1, 1, 0, 0, 3, 1, 0, 3, 2, 2,
    0, 1, 1, 1, 0, 1, 0, 1, 0, 0, 0, 2, 1, 0, 0, 0, 1, 1, 0, 2,
    3, 3, 1, np.nan, 2, 1, 1, 1, 1, 2, 4, 2, 0, 0, 1, 4, 0, 0, 0, 1,
    0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1,
])
# fmt: on
ALL_YEARS = np.arange(1851, 1962)
YEARS, DISASTERS = ALL_YEARS[~np.isnan(RECORD)], RECORD[~np.isnan(RECORD)].astype(int)


def eight_schools():
    """Model the schools' effects as draws from one population, in the non-centred form."""
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        z = pm.Normal("z", dims="school")
        pm.Normal("effect", mu + tau * z, ERRORS, observed=EFFECTS, dims="school")
    return model


def eight_schools_moments():
    """Return E[x] and E[x²] for mu and tau. Given tau all is normal, so one integral is left."""

    def integrand(tau):
        variances = ERRORS**2 + tau**2
        precision = 1 / 5**2 + np.sum(1 / variances)
        mean = np.sum(EFFECTS / variances) / precision
        misfit = np.sum(EFFECTS**2 / variances) - precision * mean**2
        likelihood = np.exp(-misfit / 2) / np.sqrt(precision * variances.prod())
        powers = np.array([1, mean, mean**2 + 1 / precision, tau, tau**2])
        return stats.halfcauchy(scale=5).pdf(tau) * likelihood * powers

    integrals, _ = integrate.quad_vec(integrand, 0, np.inf, epsrel=1e-13)
    return {"mu": integrals[1:3] / integrals[0], "tau": integrals[3:5] / integrals[0]}


def coal_mining():
    """Model a rate of disasters that changes once, after an unknown year."""
    with pm.Model(coords={"year": YEARS}) as model:
        switchpoint = pm.DiscreteUniform("switchpoint", ALL_YEARS[0], ALL_YEARS[-1])
        early_rate = pm.Exponential("early_rate", 1)
        late_rate = pm.Exponential("late_rate", 1)
        rate = pm.math.switch(switchpoint >= YEARS, early_rate, late_rate)
        pm.Poisson("disasters", rate, observed=DISASTERS, dims="year")
    return model


def coal_mining_moments():
    """Return E[x] and E[x²] for each variable. Given the year, both rates are gamma."""
    early = ALL_YEARS[:, None] >= YEARS
    eras = np.array([early, ~early])
    shape, rate = 1 + eras @ DISASTERS, 1 + eras.sum(axis=-1)
    weights = special.softmax(np.sum(special.gammaln(shape) - shape * np.log(rate), axis=0))
    early_rate, late_rate = np.stack([shape / rate, shape * (shape + 1) / rate**2], 1) @ weights
    switchpoint = np.array([ALL_YEARS, ALL_YEARS**2]) @ weights
    return {"switchpoint": switchpoint, "early_rate": early_rate, "late_rate": late_rate}


def draw_schools(axes):
    """Draw each school's own estimate beside its effect given all eight."""
    with eight_schools() as model:
        pm.Deterministic("theta", model["mu"] + model["tau"] * model["z"], dims="school")
    theta = tb.solve(model)["theta"]
    places, middle = np.arange(len(EFFECTS)), theta.median()
    reach = stats.norm.interval(INTERVAL)[1] * ERRORS
    label = f"data, with {INTERVAL:.0%} intervals"
    axes.errorbar(places - 0.1, EFFECTS, reach, fmt="o", color=DATA_COLOR, label=label)
    reach = np.abs(theta.interval(INTERVAL) - middle)
    axes.errorbar(places + 0.1, middle, reach, fmt="o", color=FIT_COLOR, label="posterior")
    axes.set_xticks(places, theta.coords["school"])
    axes.set(xlabel="school", ylabel="effect of coaching")


def draw_disasters(axes):
    """Draw the yearly counts under the posterior of their rate."""
    draws = tb.solve(coal_mining()).sample(5000, random_seed=SEED).posterior
    switchpoint, early, late = (
        draws[name].values.reshape(-1, 1) for name in ("switchpoint", "early_rate", "late_rate")
    )
    rates = np.where(switchpoint >= ALL_YEARS, early, late)
    band = np.quantile(rates, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], axis=0)
    axes.bar(YEARS, DISASTERS, color=DATA_COLOR, label="data")
    blank = ALL_YEARS[np.isnan(RECORD)]
    axes.plot(blank, np.zeros(len(blank)), "kx", clip_on=False, label="no record")
    axes.fill_between(ALL_YEARS, *band, color=FIT_COLOR, alpha=0.3, linewidth=0, zorder=2)
    label = f"posterior rate, with its {INTERVAL:.0%} interval"
    axes.plot(ALL_YEARS, rates.mean(axis=0), color=FIT_COLOR, linewidth=2, label=label)
    axes.set(xlabel="year", ylabel="disasters", xlim=(ALL_YEARS[0] - 1, ALL_YEARS[-1] + 1))


def add_data(plot, draw_data):
    """Put a panel of the data above a plot's row of panels."""
    figure = plot.get_viz("figure")
    grid = figure.add_gridspec(2, len(figure.axes))
    for column, axes in enumerate(figure.axes):
        axes.set_subplotspec(grid[1, column])
    axes = figure.add_subplot(grid[0, :])
    draw_data(axes)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)


def solve_for_means(model):
    """Solve the model and ask for every mean, so that no work is left out of the timing."""
    post = tb.solve(model)
    return post, {name: post[name].mean() for name in post.var_names}


def timed(function, model):
    """Return the result and duration of a second call, once the first has compiled and cached."""
    function(model)
    start = time.perf_counter()
    result = function(model)
    return result, time.perf_counter() - start


def analyse(name, title, model, moments, draw_data):
    """Print the time and error of both methods, and draw the exact answer over the draws."""
    with console.status(f"Sampling {name}"):
        (post, means), solve_seconds = timed(solve_for_means, model)
        idata, mcmc_seconds = timed(run_mcmc, model)

    table = number_table(["variable"], ["mean", "sd", "error of exact", "error of MCMC"])
    for variable, (mean, mean_square) in moments.items():
        sd = np.sqrt(mean_square - mean**2)
        estimates = means[variable], idata.posterior[variable].values.mean()
        errors = (f"{abs(estimate - mean) / sd:.1e}" for estimate in estimates)
        table.add_row(variable, f"{mean:.4f}", f"{sd:.4f}", *errors)
    table.add_section()
    table.add_row("time, warm", "", "", f"{solve_seconds:.3f} s", f"{mcmc_seconds:.3f} s")

    say(f"{title}. Errors are those of the mean, in posterior sds.")
    console.print(post.explain(), table, sep="\n")
    say(
        f"The check of the MCMC draws against the exact posterior: {tb.check(idata, post).verdict}."
    )

    idata.to_netcdf(destination(f"{name}_mcmc.nc"))
    plot = tb.plot_narrowing(
        {"posterior": post},
        list(moments),
        draws={"posterior": idata},
        col_wrap=3,
        figure_kwargs={"figsize": (11, 6)},
    )
    add_data(plot, draw_data)
    save(plot, name, f"{title}: the data, and the exact posterior over MCMC draws")


if __name__ == "__main__":
    begin(__doc__)
    analyse(
        "eight_schools", "Eight schools", eight_schools(), eight_schools_moments(), draw_schools
    )
    analyse(
        "coal_mining", "Coal-mining disasters", coal_mining(), coal_mining_moments(), draw_disasters
    )
