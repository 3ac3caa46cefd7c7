"""How a posterior narrows as evidence arrives."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr
from arviz_base import xarray_sel_iter
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection
from matplotlib import colormaps
from matplotlib.axes import Axes

from tableball.plots.panels import Panel, draw_bars, draw_curves, name_rows, print_figures, swatches
from tableball.plots.profiles import profile, state_probabilities
from tableball.plots.text import literal, percent
from tableball.plots.variables import Variable
from tableball.posterior import Posterior


def plot_narrowing(
    steps: Mapping[Any, Posterior | xr.DataTree],
    var_names: str | Sequence[str] | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
    kind: Literal["overlay", "ridge"] = "overlay",
    between: tuple[float, float] | None = None,
    draws: Mapping[Any, xr.DataTree] | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
    col_wrap: int = 2,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Plot a sequence of posteriors, to show how belief moves as evidence arrives.

    Each variable, or element of one, gets a panel. Densities are scaled to their own peaks, so
    compare their widths and not their heights; one that is too narrow to read gets a close-up.
    A discrete variable with few states is drawn as bars.

    Parameters
    ----------
    steps : mapping of label to Posterior or DataTree
        The posteriors, in order. An exact one is drawn as a curve, and draws as a histogram.
    var_names : str or sequence of str, optional
        The variables to plot. By default, the first step's, without a `Posterior`'s
        Deterministics.
    coords : mapping, optional
        The elements to plot, as for `xarray.Dataset.sel`.
    kind : {"overlay", "ridge"}, default "overlay"
        Whether the steps share a baseline, or each has a row.
    between : (float, float), optional
        A range to shade. Each step's probability of it, ends included, is printed.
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
    """
    draws, labels = draws or {}, labels or {}
    _check_arguments(steps, kind, between, draws)
    variables = [Variable.read(name, steps, draws) for name in _names(steps, var_names)]
    elements = xr.Dataset({variable.name: variable.elements() for variable in variables})
    elements = elements.sel(coords)
    painters = [_painter(variable, labels.get(variable.name)) for variable in variables]

    ridge = kind == "ridge"
    collection = _lay_out(elements, len(steps) if ridge else 0, col_wrap, figure_kwargs or {})
    # Viridis darkens steadily, so the order survives colour blindness and printing in grey.
    colors = colormaps["viridis"](np.linspace(0.08, 0.78, len(steps)))[::-1]
    step_names = [literal(label) for label in steps]

    for variable, paint in zip(variables, painters, strict=True):
        inside = [step.between(*between) for step in variable.steps] if between else []
        for title, axes, index in _targets(collection, variable):
            panel = Panel(axes, index, colors, ridge, between)
            rightmost = paint(panel)
            axes.set_xlabel(literal(title))
            axes.spines[["top", "right"]].set_visible(False)
            if ridge:
                name_rows(panel, step_names)
            if between:
                heading = literal(f"P({between[0]:.3g} ≤ {title} ≤ {between[1]:.3g})")
                figures = [percent(np.asarray(step)[index]) for step in inside]
                print_figures(panel, rightmost, heading, step_names, figures)
    if len(steps) > 1 and not ridge and not between:
        collection.get_viz("figure").legend(
            swatches(colors), step_names, loc="outside right center", frameon=False
        )
    return collection


def _check_arguments(
    steps: Mapping, kind: str, between: tuple[float, float] | None, draws: Mapping
) -> None:
    if not isinstance(steps, Mapping):
        raise TypeError(f"steps must map labels to posteriors, not be a {type(steps).__name__}.")
    if not steps:
        raise ValueError("steps is empty: give at least one posterior.")
    if kind not in ("overlay", "ridge"):
        raise ValueError(f"kind must be 'overlay' or 'ridge', not {kind!r}.")
    if between is not None and not (len(between) == 2 and between[0] <= between[1]):
        raise ValueError(f"between must be a pair (lower, upper), in order, not {between!r}.")
    if unknown := [label for label in draws if label not in steps]:
        raise ValueError(f"draws has labels that steps lacks: {unknown}. Steps: {list(steps)}.")
    for label, step in [*steps.items(), *draws.items()]:
        if not isinstance(step, Posterior | xr.DataTree):
            raise TypeError(f"{label!r} is a {type(step).__name__}, not a Posterior or DataTree.")
        if isinstance(step, xr.DataTree) and "posterior" not in step:
            raise ValueError(f"{label!r} has no posterior group.")


def _names(steps: Mapping, var_names: str | Sequence[str] | None) -> list[str]:
    if var_names is None:
        first = next(iter(steps.values()))
        var_names = first.var_names if isinstance(first, Posterior) else first.posterior.data_vars
    if not len(var_names):
        raise ValueError("There is no variable to plot.")
    return [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))


def _painter(variable: Variable, labels: Sequence[str] | None) -> Callable[[Panel], Axes]:
    """Evaluate all of a variable's elements at once, and return what draws any one of them."""
    if bars := variable.bars(labels):
        states, names = bars
        steps, draws = variable.map(partial(state_probabilities, states=states))
        return partial(draw_bars, states=states, names=names, steps=steps, draws=draws)
    curves, histograms = variable.map(profile)
    return partial(draw_curves, steps=curves, draws=histograms)


def _lay_out(
    elements: xr.Dataset, ridge_rows: int, col_wrap: int, figure_kwargs: Mapping[str, Any]
) -> PlotCollection:
    panels = sum(variable.size for variable in elements.values())
    if not panels:
        raise ValueError("There is no element to plot: coords selects nothing.")
    columns = min(panels, max(col_wrap, 1))
    inches = (2 + 5.5 * columns, math.ceil(panels / columns) * max(3.2, 1 + 0.7 * ridge_rows))
    return PlotCollection.wrap(
        elements,
        cols=["__variable__", *elements.dims],
        col_wrap=col_wrap,
        backend="matplotlib",
        figure_kwargs={"figsize": inches, "layout": "constrained", **figure_kwargs},
    )


def _targets(
    collection: PlotCollection, variable: Variable
) -> Iterator[tuple[str, Axes, tuple[int, ...]]]:
    """Yield the title, axes and index of each of the variable's elements that has a panel."""
    name, whole = variable.name, variable.steps[0]
    elements = collection.data[name]
    for _, selection, _ in xarray_sel_iter(elements, skip_dims=set()):
        element = elements.sel(selection)
        where = {dim: element[dim].item() for dim in whole.dims}
        title = BaseLabeller().make_label_flat(name, where, dict.fromkeys(where, 0))
        index = np.unravel_index(element.item(), whole.shape)
        yield title, collection.get_target(name, selection), tuple(map(int, index))
