"""How a posterior narrows as evidence arrives."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib import colormaps
from matplotlib.axes import Axes

from tableball.plots.layout import add_legend, lay_out, targets
from tableball.plots.panels import Panel, draw_bars, draw_curves, name_rows, print_figures, swatches
from tableball.plots.profiles import profile, state_probabilities
from tableball.plots.steps import Source, Steps, check_step
from tableball.plots.text import literal
from tableball.plots.variables import PlottedVariable, read_variables
from tableball.text import percent

MAX_LEGEND_ROWS = 11  # a longer path names only some of its steps


def plot_narrowing(
    steps: Source,
    var_names: str | Sequence[str] | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
    kind: Literal["overlay", "ridge"] = "overlay",
    scale: Literal["shared", "peak"] | None = None,
    between: tuple[float, float] | None = None,
    draws: Mapping[Any, xr.DataTree] | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
    col_wrap: int = 2,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Plot a sequence of posteriors, to show how belief moves as evidence arrives.

    Each variable, or element of one, gets a panel. A density that is too narrow to read gets a
    close-up. A discrete variable with few states is drawn as bars.

    Parameters
    ----------
    steps : Posterior, DataTree, mapping of labels to them, or a path
        The posteriors, in order. A solved one is drawn as a curve, and draws as a histogram.
        The steps of a path, such as `power_path` returns, are labelled by their values.
    var_names : str or sequence of str, optional
        The variables to plot. By default, the first step's, without a `Posterior`'s
        Deterministics.
    coords : mapping, optional
        The elements to plot, and the steps of a path, as for `xarray.Dataset.sel`.
    kind : {"overlay", "ridge"}, default "overlay"
        Whether the steps share a baseline, or each has a row.
    scale : {"shared", "peak"}, optional
        Whether densities share one scale, so that they grow as they narrow, or each is scaled to
        its own peak. By default an overlay's share one, and a ridge's each fill their row.
    between : (float, float), optional
        A range to shade. Each step's probability of it, ends included, is printed. A path
        has that probability only for a discrete variable.
    draws : mapping of label to DataTree, optional
        Draws to compare with the step of the same label: a histogram under its curve, or dots
        on its bars.
    labels : mapping of str to sequence of str, optional
        Names for the states 0, 1, ... of discrete variables, in place of the model's.
    col_wrap : int, default 2
        The number of panels in a row.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`.

    Returns
    -------
    PlotCollection
        With the matplotlib backend. ``get_target(name, coords)`` gives a panel's axes.

    Examples
    --------
    >>> steps = {"prior": tb.solve(model, power=0), "posterior": tb.solve(model)}
    >>> tb.plot_narrowing(steps, kind="ridge").savefig("narrowing.png")
    >>> tb.plot_narrowing(tb.data_path([0, 10, 100, 1000], model))
    """
    draws, labels = draws or {}, labels or {}
    given = Steps.read(steps, coords)
    _check_arguments(given.by_label, kind, scale, between, draws)
    names = given.var_names(var_names)
    variables, elements = read_variables(names, given.by_label, draws, coords, [given.dim])
    shared = scale == "shared" if scale else kind == "overlay"
    painters = [_painter(variable, labels.get(variable.name), shared) for variable in variables]
    chances = [[step.between(*between) for step in v.steps if between] for v in variables]

    ridge, step_names, count = kind == "ridge", given.names, len(given.by_label)
    row_inches = np.clip(6 / count, 0.35, 0.7) if ridge else 0
    collection = lay_out(elements, (5.5, max(3.2, 1 + count * row_inches)), col_wrap, figure_kwargs)
    # Viridis darkens steadily, so the order survives colour blindness and printing in grey.
    colors = colormaps["viridis"](np.linspace(0.08, 0.78, count))[::-1]

    for variable, paint, inside in zip(variables, painters, chances, strict=True):
        for title, axes, index in targets(collection, variable):
            panel = Panel(axes, index, colors, ridge, between)
            rightmost = paint(panel)
            axes.set_xlabel(literal(title))
            axes.spines[["top", "right"]].set_visible(False)
            if ridge:
                name_rows(panel, step_names)
                axes.set_ylabel(given.dim or "")
            if between:
                heading = literal(f"P({between[0]:.3g} ≤ {title} ≤ {between[1]:.3g})")
                figures = [percent(step[index]) for step in inside]
                print_figures(panel, rightmost, heading, step_names, figures)
    if count > 1 and not ridge and not between:
        rows = min(count, MAX_LEGEND_ROWS) if given.dim else count
        named = np.linspace(0, count - 1, rows).round().astype(int)
        add_legend(collection, swatches(colors[named]), [step_names[i] for i in named], given.dim)
    return collection


def _check_arguments(
    steps: Mapping,
    kind: str,
    scale: str | None,
    between: tuple[float, float] | None,
    draws: Mapping,
) -> None:
    if kind not in ("overlay", "ridge"):
        raise ValueError(f"kind must be 'overlay' or 'ridge', not {kind!r}.")
    if scale not in ("shared", "peak", None):
        raise ValueError(f"scale must be 'shared' or 'peak', not {scale!r}.")
    if between is not None and not (np.shape(between) == (2,) and between[0] <= between[1]):
        raise ValueError(f"between must be a pair (lower, upper), in order, not {between!r}.")
    if unknown := [label for label in draws if label not in steps]:
        raise ValueError(f"draws has labels that steps lacks: {unknown}. Steps: {list(steps)}.")
    for label, step in draws.items():
        check_step(label, step)


def _painter(
    variable: PlottedVariable, labels: Sequence[str] | None, shared: bool
) -> Callable[[Panel], Axes]:
    """Evaluate all the elements to plot at once, and return what draws any one of them."""
    if bars := variable.bars(labels):
        states, names = bars
        steps, draws = variable.map(partial(state_probabilities, states=states))
        return partial(draw_bars, states=states, names=names, steps=steps, draws=draws)
    curves, histograms = variable.map(profile)
    return partial(draw_curves, steps=curves, draws=histograms, shared=shared)
