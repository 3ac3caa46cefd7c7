"""Prior × likelihood = posterior, as a figure and as a table."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tableball.inference import solve
from tableball.marginals.information import common_states
from tableball.plots.layout import add_legend, lay_out, targets
from tableball.plots.likelihood import Product, on_bins, on_states
from tableball.plots.panels import HEADROOM, Panel, draw_bars
from tableball.plots.steps import Steps
from tableball.plots.text import literal
from tableball.plots.variables import PlottedVariable, read_variables
from tableball.posterior import Marginal, Posterior
from tableball.posterior.building import prior_of
from tableball.text import element_names

NAMES = ("prior", "likelihood, scaled", "posterior")
COLORS = to_rgba_array(["#999999", "#e69f00", "#0072b2"])  # of Okabe and Ito's palette
LINE_STYLES = (":", "--", "-")
# The prior's height is read at this quantile of its bins, so that a pole cannot flatten the rest.
PRIOR_HEIGHT_LEVEL = 0.95
MAX_UNLISTED = 1e-6  # of the prior's mass, that a table's rows may leave out
MAX_LOG_EVIDENCE = 500  # beyond it, either way, likelihoods come near the ends of floating point


def plot_multiplication(
    posterior: Any,
    var_names: str | Sequence[str] | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
    col_wrap: int = 2,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Plot the prior, the likelihood and their product, the posterior, on one scale.

    Each variable, or element of one, gets a panel. Its likelihood has the other variables averaged
    over their prior, and is scaled to an area of one. That curve stops where it is not known
    accurately: in the far tails of quadrature, and sooner on the importance route.

    Parameters
    ----------
    posterior : Posterior or model
        A `Posterior` by either route, or a model to solve exactly. Its priors must be proper.
    var_names : str or sequence of str, optional
        By default, the free variables.
    coords, labels, col_wrap, figure_kwargs
        As for `plot_narrowing`.

    Returns
    -------
    PlotCollection
        With the matplotlib backend. ``get_target(name, coords)`` gives a panel's axes.

    See Also
    --------
    multiplication_table : The same for a discrete variable, in numbers.
    """
    steps = _prior_and_posterior(posterior)
    variables, elements = read_variables(Steps(steps).var_names(var_names), steps, {}, coords, [])
    painters = [_painter(variable, (labels or {}).get(variable.name)) for variable in variables]
    collection = lay_out(elements, (5.5, 3.2), col_wrap, figure_kwargs)
    for variable, paint in zip(variables, painters, strict=True):
        for title, axes, index in targets(collection, variable):
            paint(Panel(axes, index, COLORS, ridge=False, between=None))
            axes.set_xlabel(literal(title))
            axes.spines[["top", "right"]].set_visible(False)
    keys = [Line2D([], [], color=c, ls=s, lw=2.5) for c, s in zip(COLORS, LINE_STYLES, strict=True)]
    sampled = steps["posterior"].route == "importance"
    add_legend(collection, keys, NAMES, "by importance sampling" if sampled else None)
    return collection


def multiplication_table(
    posterior: Any, var_name: str, *, coords: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Return Bayes' rule for a discrete variable, worked out with a row for each state.

    Parameters
    ----------
    posterior : Posterior or model
        As for `plot_multiplication`.
    var_name : str
        A discrete variable or Deterministic.
    coords : mapping, optional
        The elements to show. If there are several, they make the first level of the index.

    Returns
    -------
    DataFrame
        With the columns "prior", "likelihood", "product" and "posterior". The likelihood is the
        probability or density of the data given the state, and the products sum to the evidence.
        If they are beyond floating point, both columns are divided by the evidence, and "relative"
        is put before their names. A likelihood is NaN if the prior rules its state out, or if
        numerical error could move it by a twentieth of the greatest. ``attrs["route"]`` is the
        posterior's route.
    """
    steps = _prior_and_posterior(posterior)
    [variable], elements = read_variables([var_name], steps, {}, coords, [])
    before, after = _marginals(variable)
    if not after.discrete:
        raise ValueError(
            f"{var_name!r} is continuous, so it has no table: use plot_multiplication."
        )
    states = common_states([before, after])
    product = on_states(before, after, states)
    if not np.allclose(product.prior.sum(axis=0), 1, atol=MAX_UNLISTED):
        raise ValueError(
            f"The values of {var_name!r} are not whole steps apart. "
            "Give the count that it is made from, or use plot_multiplication."
        )
    prior, ratio, result = (each.T.ravel() for each in product)

    # The prior's mass is not 1 if a Potential constrains it.
    log_evidence = steps["posterior"].solution.log_mass - steps["prior"].solution.log_mass
    relative = "relative " if abs(log_evidence) > MAX_LOG_EVIDENCE else ""
    evidence = 1.0 if relative else np.exp(log_evidence)
    columns = {
        "prior": prior,
        f"{relative}likelihood": evidence * ratio,
        f"{relative}product": evidence * result,
        "posterior": result,
    }
    table = pd.DataFrame(columns, _index(elements[var_name], variable.dims, after, states))
    table.attrs["route"] = steps["posterior"].route
    return table


def _index(
    elements: xr.DataArray, dims: Sequence[str], marginal: Marginal, states: np.ndarray
) -> pd.Index:
    values = states if np.any(states % 1) else states.astype(int)
    index = pd.Index(marginal.labels or values, name=marginal.name)
    if elements.size == 1:
        return index
    names = element_names(marginal.name, [np.atleast_1d(elements[dim]) for dim in dims])
    return pd.MultiIndex.from_product([pd.Index(names, name="element"), index])


def _prior_and_posterior(source: Any) -> dict[str, Posterior]:
    if isinstance(source, Mapping | Marginal):  # a DataTree of draws is a mapping too
        raise TypeError(
            f"A {type(source).__name__} has no prior or likelihood. Give the model, or the "
            "Posterior that tableball.solve returns."
        )
    posterior = source if isinstance(source, Posterior) else solve(source)
    if posterior.log_evidence is None:
        raise ValueError(
            "The model has an improper prior, which cannot be drawn or divided by. Give it a wide "
            "proper one, or draw the posterior alone with plot_narrowing."
        )
    return {"prior": prior_of(posterior), "posterior": posterior}


def _marginals(variable: PlottedVariable) -> tuple[Marginal, Marginal]:
    prior, posterior = cast(list[Marginal], variable.steps)
    return prior, posterior


def _painter(variable: PlottedVariable, labels: Sequence[str] | None) -> Callable[[Panel], Any]:
    """Evaluate all the elements to plot at once, and return what draws any one of them."""
    prior, posterior = _marginals(variable)
    if bars := variable.bars(labels):
        states, names = bars
        steps = [each.T for each in _scaled(on_states(prior, posterior, states))]
        return partial(draw_bars, states=states, names=names, steps=steps, draws=[None] * 3)
    edges, product = on_bins(prior, posterior)
    return partial(_draw_curves, edges=edges, product=_scaled(product), discrete=posterior.discrete)


def _scaled(product: Product) -> Product:
    """Make the likelihood sum to one, as the other two do."""
    total = np.nansum(product.ratio, axis=0)
    return product._replace(ratio=product.ratio / np.where(total > 0, total, np.nan))


def _draw_curves(panel: Panel, edges: np.ndarray, product: Product, discrete: bool) -> None:
    axes, edges = panel.axes, edges[:, panel.index]
    used = np.diff(edges) > 0
    centres = (edges[:-1] + edges[1:])[used] / 2
    curves = [mass[used, panel.index] / np.diff(edges)[used] for mass in product]
    steps = "steps-mid" if discrete else "default"
    # The likelihood lies on top, since under a flat prior it is the posterior.
    for curve, color, style, layer in zip(curves, COLORS, LINE_STYLES, (2, 4, 3), strict=True):
        axes.plot(centres, curve, color=color, ls=style, lw=2, drawstyle=steps, zorder=layer)
    axes.fill_between(
        centres, curves[2], color=COLORS[2], alpha=0.15, lw=0, step="mid" if discrete else None
    )
    top = max(np.quantile(curves[0], PRIOR_HEIGHT_LEVEL), np.nanmax(curves[1:]))
    axes.set(xlim=edges[[0, -1]], ylim=(0, HEADROOM * top))
    axes.set_ylabel("probability" if discrete else "density")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=discrete))
