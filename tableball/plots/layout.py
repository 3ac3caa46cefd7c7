"""A figure with a panel for each element of each variable."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams, xarray_sel_iter
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection
from matplotlib.axes import Axes

from tableball.plots.variables import PlottedVariable

MARGIN_INCHES = 2  # beside the panels, for a legend or the names of rows


def lay_out(
    elements: xr.Dataset,
    panel_inches: tuple[float, float],
    col_wrap: int,
    figure_kwargs: Mapping[str, Any] | None,
) -> PlotCollection:
    """Return an empty panel for each of the elements."""
    panels = sum(variable.size for variable in elements.values())
    if panels > (most := rcParams["plot.max_subplots"] or panels):
        raise ValueError(
            f"That is {panels:,} panels, and ArviZ's rcParams['plot.max_subplots'] is {most}. "
            "Choose fewer with var_names or coords."
        )
    columns = min(panels, max(col_wrap, 1))
    width, height = panel_inches
    inches = (MARGIN_INCHES + width * columns, height * math.ceil(panels / columns))
    return PlotCollection.wrap(
        elements,
        cols=["__variable__", *elements.dims],
        col_wrap=col_wrap,
        backend="matplotlib",
        figure_kwargs={"figsize": inches, "layout": "constrained", **(figure_kwargs or {})},
    )


def targets(
    collection: PlotCollection, variable: PlottedVariable
) -> Iterator[tuple[str, Axes, int]]:
    """Yield the title and axes of each of the variable's elements, and its place among them."""
    name, elements = variable.name, collection.data[variable.name]
    elements = elements.copy(data=np.arange(elements.size).reshape(elements.shape))
    for _, selection, _ in xarray_sel_iter(elements, skip_dims=set()):
        element = elements.sel(selection)
        where = {dim: element[dim].item() for dim in variable.dims}
        title = BaseLabeller().make_label_flat(name, where, dict.fromkeys(where, 0))
        yield title, collection.get_target(name, selection), element.item()


def add_legend(
    collection: PlotCollection, handles: Sequence, names: Sequence[str], title: str | None = None
) -> None:
    """Put one legend for all the panels at their right."""
    figure = collection.get_viz("figure")
    figure.legend(handles, names, title=title, loc="outside right center", frameon=False)
