"""What the analyses share: three answers side by side, and a place for the results."""

import logging
from dataclasses import dataclass
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pymc as pm
from rich.console import Console
from rich.table import Column, Table

import tableball as tb

OUTPUT = Path("output")
SEED = 1763

console = Console(markup=False, highlight=False)


@dataclass(frozen=True)
class Comparison:
    """The exact posterior and the MCMC run at each step of an example."""

    exact: dict
    mcmc: dict

    def plot(self, prior=None, **kwargs):
        """Draw the exact posteriors over the MCMC draws, after the prior if one is given."""
        steps = self.exact if prior is None else {"prior": prior, **self.exact}
        return tb.plot_narrowing(steps, draws=self.mcmc, **kwargs)


def begin(story):
    """Print an analysis's opening lines, and set the look of its figures."""
    title, _, text = story.partition("\n\n")
    console.rule(title.removesuffix("."))
    say(text)
    az.style.use("arviz-variat")
    plt.rcParams.update({"font.size": 9, "axes.titlesize": 11, "figure.titlesize": 12})
    logging.getLogger("pymc").setLevel(logging.WARNING)


def say(text):
    """Print a paragraph, wrapped to the terminal."""
    console.print(" ".join(text.split()), end="\n\n")


def run_mcmc(model):
    """Run PyMC's default sampler, seeded, for four chains of 1,000 draws."""
    return pm.sample(model=model, chains=4, cores=1, random_seed=SEED, progressbar=False)


def compare(example, steps, between=None):
    """Print the closed form, exact result and MCMC estimate at each step, and save the last.

    `example` is a module from ``models/``, and `steps` maps labels to arguments for its model.
    """
    name = example.__name__.removeprefix("models.")
    table = number_table(["evidence", "quantity"], ["closed form", "exact", "MCMC", "check"])
    exact, mcmc = {}, {}
    for label, arguments in steps.items():
        with console.status(f"Sampling {name}"):
            model = example.model(**arguments)
            exact[label], mcmc[label] = tb.solve(model), run_mcmc(model)
        closed_form = example.closed_form(**arguments)
        verdict = tb.check(mcmc[label], closed_form).verdict

        rows = [
            row
            for variable, truth in closed_form.items()
            for row in _quantities(
                truth, exact[label][variable], mcmc[label].posterior[variable].values, between
            )
        ]
        for number, (quantity, *answers) in enumerate(rows):
            first = number == 0
            figures = [f"{float(answer):.6f}" for answer in answers]
            table.add_row(label if first else "", quantity, *figures, verdict if first else "")
        table.add_section()
    console.print(table)

    last = list(steps)[-1]
    exact[last].sample(random_seed=SEED).to_netcdf(destination(f"{name}_exact.nc"))
    mcmc[last].to_netcdf(destination(f"{name}_mcmc.nc"))
    console.print()
    return Comparison(exact, mcmc)


def number_table(words, numbers):
    """Start a table whose columns of `words` are followed by right-aligned `numbers`."""
    return Table(*words, *(Column(heading, justify="right") for heading in numbers))


def save(figure, name, title):
    """Give a figure or `PlotCollection` its title, and write it to the output folder."""
    if isinstance(figure, az.PlotCollection):
        figure = figure.get_viz("figure")
    figure.suptitle(title)
    figure.savefig(destination(f"{name}.png"), dpi=120)
    plt.close(figure)


def destination(filename):
    """Return the path for a result, and tell the reader where it is."""
    OUTPUT.mkdir(exist_ok=True)
    console.print(f"Writing {OUTPUT / filename}", style="dim")
    return OUTPUT / filename


def _quantities(truth, marginal, draws, between):
    """Yield each quantity's name, then its value by closed form, exact solution and MCMC."""
    name = marginal.name
    if marginal.labels:
        for state, label in enumerate(marginal.labels):
            yield f"P({label})", truth.pmf(state), marginal.pmf(state), (draws == state).mean()
        return
    yield f"mean of {name}", truth.mean(), marginal.mean(), draws.mean()
    yield f"sd of {name}", truth.std(), marginal.std(), draws.std()
    if between:
        lower, upper = between
        share = ((lower <= draws) & (draws <= upper)).mean()
        yield "P(in range)", truth.cdf(upper) - truth.cdf(lower), marginal.between(*between), share
