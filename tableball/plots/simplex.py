"""Beliefs about three hypotheses, as points in a triangle."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from tableball.plots.layout import add_legend, lay_out, targets
from tableball.plots.profiles import state_probabilities
from tableball.plots.steps import Source, as_mapping, step_dim
from tableball.plots.text import literal
from tableball.plots.tracks import PlottedTrack, read_along, read_tracks
from tableball.plots.variables import PlottedVariable

CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
GRID_LINES = (0.2, 0.4, 0.6, 0.8)
MARKERS = "osD^vP"


def plot_simplex(
    paths: Source,
    var_names: str | Sequence[str] | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
    col_wrap: int = 2,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Plot beliefs about a variable with three states, in a triangle whose corners are certainty.

    A path is a line with an arrow that points along it. The mixture path is straight, and the
    geometric path of `power_path` bends.

    Parameters
    ----------
    paths : DataTree or mapping
        A path, or a mapping of labels to paths. A `Posterior`, a DataTree of draws or one step
        of a path may stand among them, and is drawn as a point.
    var_names : str or sequence of str, optional
        By default, those of the first entry that have three states.
    coords : mapping, optional
        The elements to plot, and the steps of a path, as for `xarray.Dataset.sel`.
    labels : mapping of str to sequence of str, optional
        Names for the states 0, 1 and 2 of variables, in place of the model's.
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
    >>> tb.plot_simplex({**paths, "posterior": tb.solve(model)}).savefig("simplex.png")
    """
    tracks = read_tracks(_sources(paths), coords)
    variables, elements = read_along(tracks, var_names, coords)
    triples = {v.name: _triple(v, (labels or {}).get(v.name)) for v in variables}
    others = [name for name, triple in triples.items() if triple is None]
    if others and (var_names is not None or len(others) == len(variables)):
        raise ValueError(
            f"A simplex needs a variable with just three states, and {others} showed more or "
            "fewer. If one of the three is too rare to show, name them all in labels."
        )
    shown = [(variable, triple) for variable in variables if (triple := triples[variable.name])]
    elements = elements[[variable.name for variable, _ in shown]]

    collection = lay_out(elements, (5, 4.8), col_wrap, figure_kwargs)
    styles = _styles(tracks)
    for variable, (names, chances) in shown:
        for title, axes, index in targets(collection, variable):
            _draw_triangle(axes, names)
            axes.set_title(literal(title))
            for track, style in zip(tracks, styles, strict=True):
                _draw_track(axes, chances[index][track.rows] @ CORNERS, style)
    if not step_dim(paths):
        handles = [Line2D([], [], **style) for style in styles]
        add_legend(collection, handles, [literal(track.label) for track in tracks])
    return collection


def _sources(paths: Source) -> dict[Any, Any]:
    if step_dim(paths):
        return {None: paths}
    entries = as_mapping(paths).items()
    return {label: each if step_dim(each) else {label: each} for label, each in entries}


def _triple(
    variable: PlottedVariable, labels: Sequence[str] | None
) -> tuple[list[str], np.ndarray] | None:
    """Return the names of three states and their chances at each step, if there are no others."""
    bars = variable.bars(labels)
    if bars is None or len(bars[0]) != 3:
        return None
    states, names = bars
    chances = np.stack([state_probabilities(step, states) for step in variable.steps], axis=-2)
    return (names, chances) if np.allclose(chances.sum(axis=-1), 1, rtol=0, atol=1e-9) else None


def _styles(tracks: Sequence[PlottedTrack]) -> list[dict[str, Any]]:
    """Keep the style of each path, and give each single belief a marker of its own."""
    styles = [track.style for track in tracks]
    points = [number for number, track in enumerate(tracks) if len(track.steps.by_label) == 1]
    for rank, number in enumerate(points):
        marker = {"marker": MARKERS[rank % len(MARKERS)], "markersize": 7, "mec": "black"}
        styles[number] = styles[number] | marker | {"linestyle": "", "zorder": 4}
    return styles


def _draw_triangle(axes: Axes, names: Sequence[str]) -> None:
    axes.fill(*CORNERS.T, facecolor="none", edgecolor="0.3", linewidth=1)
    for state, name in enumerate(names):
        own, after, before = np.roll(CORNERS, -state, axis=0)
        for level in GRID_LINES:
            tick, end = level * own + (1 - level) * np.array([before, after])
            axes.plot(*zip(tick, end, strict=True), color="0.88", linewidth=0.6, zorder=0)
            # Each scale continues its own grid lines, and grows towards its own corner.
            x, y = tick + 0.06 * (before - after)
            axes.text(x, y, f"{level:.0%}", color="0.45", size=8, ha="center", va="center")
        rise = 0.06 if own[1] else -0.1
        axes.text(own[0], own[1] + rise, literal(name), ha="center", va="center")
    axes.set(xlim=(-0.1, 1.1), ylim=(-0.14, 0.98), aspect="equal")
    axes.set_axis_off()


def _draw_track(axes: Axes, points: np.ndarray, style: dict[str, Any]) -> None:
    axes.plot(*points.T, **style)
    # The arrow goes halfway along: the steps may crowd at either end, or end under a marker.
    travelled = np.cumsum([0, *np.linalg.norm(np.diff(points, axis=0), axis=1)])
    if travelled[-1] > 0.02:
        stops = travelled[-1] / 2 + np.array([0, 0.01])
        tail, head = np.transpose([np.interp(stops, travelled, axis) for axis in points.T])
        arrow = {"arrowstyle": "-|>", "color": style["color"], "mutation_scale": 16}
        axes.annotate("", head, tail, arrowprops={**arrow, "shrinkA": 0, "shrinkB": 0})
