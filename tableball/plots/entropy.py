"""How much is left unknown, or has been learnt, along a path."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from arviz_plots import PlotCollection
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from tableball.plots.distributions import Empirical, Tabulated
from tableball.plots.layout import add_legend, lay_out, targets
from tableball.plots.steps import Source, as_mapping, step_dim
from tableball.plots.text import literal, name_ticks
from tableball.plots.tracks import PlottedTrack, read_along, read_tracks
from tableball.plots.variables import PlottedVariable

HEADINGS = {"entropy": "entropy (nats)", "kl_divergence": "KL divergence\nfrom the prior (nats)"}
ESTIMATE: dict[str, Any] = {"marker": "o", "linestyle": "", "color": "black", "mfc": "white"}


def plot_entropy(
    paths: Source,
    var_names: str | Sequence[str] | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
    kind: Literal["entropy", "kl_divergence"] = "entropy",
    col_wrap: int = 2,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Plot each variable's entropy, or its divergence from the prior, along one or more paths.

    Entropy falls as belief narrows: by log(10), or 2.3 nats, when a density becomes ten times
    narrower. It rises where evidence casts doubt on what seemed sure. A figure that cannot be had
    accurately leaves a gap in the line.

    Parameters
    ----------
    paths : DataTree or mapping
        A path from `power_path`, `data_path` or `mixture_path`, or a mapping of labels to paths.
        Or steps, as for `plot_narrowing`; the entropy of draws is an estimate, and is marked so.
    var_names : str or sequence of str, optional
        By default, those of the first path or step.
    coords : mapping, optional
        The elements to plot, and the steps of a path, as for `xarray.Dataset.sel`.
    kind : {"entropy", "kl_divergence"}, default "entropy"
        The divergence needs a path.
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
    >>> t = np.linspace(0, 1, 51)
    >>> paths = {"geometric": tb.power_path(t, model), "mixture": tb.mixture_path(t, model)}
    >>> tb.plot_entropy(paths).savefig("entropy.png")
    """
    if kind not in HEADINGS:
        raise ValueError(f"kind must be 'entropy' or 'kl_divergence', not {kind!r}.")
    several = isinstance(paths, Mapping) and paths and all(map(step_dim, paths.values()))
    tracks = read_tracks(as_mapping(paths) if several else {None: paths}, coords)
    variables, elements = read_along(tracks, var_names, coords)
    values = [_values(variable, kind) for variable in variables]

    collection = lay_out(elements, (4.5, 3.2), col_wrap, figure_kwargs)
    legend = [(Line2D([], [], **t.style), literal(t.label)) for t in tracks] if several else []
    estimated = np.array([isinstance(step, Empirical) for step in variables[0].steps])
    for variable, nats in zip(variables, values, strict=True):
        for title, axes, index in targets(collection, variable):
            _draw(axes, tracks, nats[index], estimated)
            axes.set(title=literal(title), ylabel=HEADINGS[kind])
    if estimated.any():
        legend.append((Line2D([], [], **ESTIMATE), "estimated\nfrom draws"))
    if legend:
        handles, names = zip(*legend, strict=True)
        add_legend(collection, handles, names)
    return collection


def _values(variable: PlottedVariable, kind: str) -> np.ndarray:
    if kind != "entropy" and not all(isinstance(step, Tabulated) for step in variable.steps):
        raise ValueError("The divergence from the prior needs a path, such as power_path returns.")
    return np.stack([getattr(step, kind)() for step in variable.steps], axis=-1)


def _draw(
    axes: Axes, tracks: Sequence[PlottedTrack], nats: np.ndarray, estimated: np.ndarray
) -> None:
    dims = dict.fromkeys(track.steps.dim for track in tracks if track.steps.dim)
    labels = [label for track in tracks for label in track.steps.by_label]
    places = np.array(labels) if dims else np.arange(len(labels))
    for track in tracks:
        axes.plot(places[track.rows], nats[track.rows], **track.style)
    if estimated.any():
        axes.plot(places[estimated], nats[estimated], **ESTIMATE)
    if not np.isfinite(nats).any():
        axes.text(0.5, 0.5, "not available", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
    axes.spines[["top", "right"]].set_visible(False)

    axes.set_xlabel(" or ".join(dims))
    if not dims:
        name_ticks(axes, tracks[0].steps.names)
    elif len(positive := places[places > 0]) and np.median(positive) < positive.max() / 8:
        # Steps that grow by factors would crowd at the left, where most of the change is.
        decade = 10 ** np.floor(np.log10(positive.min()))
        axes.set_xscale("symlog", linthresh=decade, linscale=0.5)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.autoscale(axis="x")
    else:
        whole = places.dtype.kind == "i"
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
