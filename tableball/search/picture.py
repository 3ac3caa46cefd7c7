"""Draw the map: all of it, and a close-up of where the search is."""

from itertools import compress
from typing import Any

import numpy as np
import shapely
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from tableball.expr.kernels import Array
from tableball.search.highlights import Contour
from tableball.search.planner import Result
from tableball.search.tracks import Track
from tableball.search.words import headline, outlook, short
from tableball.text import percent

ASPECT = 1.3  # the close-up's width over its height
SHADES = ListedColormap(colormaps["YlOrBr"](np.linspace(0, 0.72, 256))).with_extremes(
    under="white", bad="white"
)
OFF_MAP = "0.9"
HALO = [patheffects.withStroke(linewidth=2.5, foreground="white")]
STYLES: dict[str, dict[str, Any]] = {
    "track searched": {"color": "#0b4fa8", "linewidth": 0.8},
    "area searched": {"color": "#0b4fa8", "linewidth": 1.1, "linestyle": (0, (4, 2))},
    "segment": {"color": "0.45", "linewidth": 0.6},
    "half the probability": {"color": "#5c2c06", "linewidth": 0.5},
    "search next": {"color": "#a21caf", "linewidth": 1.8},
}


def draw(result: Result, outlines: list[Contour]) -> Figure:
    """Return the figure. It does not go through pyplot, so it needs no display."""
    figure = Figure(figsize=(11.5, 7), layout="constrained")
    axes = figure.subplot_mosaic(
        [["close", "whole"], ["close", "words"]], width_ratios=[2.4, 1], height_ratios=[1, 1.1]
    )
    close, whole = axes["close"], axes["whole"]
    west, south, east, north = result.grid.bounds
    density = result.posterior * (100 * 1e6 / result.grid.step**2)  # % per km²
    top = density.max() or 1
    # The colours reach down far enough to show most of what is in the widest contour.
    widest = outlines[-1:]
    bottom = min([top / 300, *(1e8 * (1 - c.level) / c.shape.area for c in widest)])
    lines = _lines(result, outlines)
    for panel, view in (
        (whole, np.array(result.grid.bounds)),
        (close, _view(result, lines)),
    ):
        panel.set_facecolor(OFF_MAP)
        image = panel.imshow(
            density,
            cmap=SHADES,
            norm=LogNorm(bottom, top),
            extent=(west, east, south, north),
            interpolation_stage="data",
        )
        for label, points in lines.items():
            thinner = {"linewidth": STYLES[label]["linewidth"] / 2} if panel is whole else {}
            panel.plot(*points.T, **STYLES[label] | thinner)
        panel.set(xlim=view[[0, 2]], ylim=view[[1, 3]], xticks=[], yticks=[])
        panel.grid(False)
        panel.spines[:].set(visible=True, color="0.5")
        _scale_bar(panel, view[2] - view[0])
    if view[2] - view[0] < (east - west) * 0.75:
        whole.add_patch(
            Rectangle(tuple(view[:2]), *(view[2:] - view[:2]), fill=False, edgecolor="0.3")
        )
    whole.set_title(f"The whole map; {percent(result.off_map)} lies off it", fontsize=10)
    figure.colorbar(
        image, ax=close, location="bottom", shrink=0.6, aspect=35, pad=0.015, format="%g"
    ).set_label("Probability of the target, % per km²", fontsize=9)

    _label(close, result)
    handles: list[Any] = [Line2D([], [], label=label, **STYLES[label]) for label in lines]
    handles.append(Patch(color=OFF_MAP, label="off the map"))
    figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    axes["words"].set_axis_off()
    _text(axes["words"], 0, 0.97, "\n".join(outlook(result, 28)), va="top", linespacing=1.45)
    title = [short(result.plan.title, 100)] if result.plan.title else []
    figure.suptitle("\n".join([*title, headline(result)]), fontsize=13, parse_math=False)
    return figure


def _lines(result: Result, outlines: list[Contour]) -> dict[str, Array]:
    """Return each kind of line as one run of points, broken by NaN."""

    def edges(shapes: Any) -> list[Array]:
        rings = shapely.get_rings(shapely.get_parts(np.array(list(shapes), dtype=object)))
        return [np.vstack([ring.coords, [np.nan, np.nan]]) for ring in rings]

    def joined(track: Track) -> Array:
        broken = np.append(abs(track.start[1:] - track.end[:-1]).max(axis=1) > 0.01, True)
        points = np.stack([track.start, track.end, track.end * np.nan], axis=1)
        return points[np.column_stack([np.ones_like(broken), broken, broken])]

    if result.segments:
        chosen = list(compress(result.segments.values(), result.hours > 0))
    else:
        chosen = [result.grid.outline(result.hours > 0)]
    runs = {
        "segment": edges(result.segments.values()),
        "half the probability": edges(c.shape for c in outlines if c.level == 0.5),
        "area searched": edges(result.areas.values()),
        "track searched": [joined(track) for track in result.tracks.values() if len(track.start)],
        "search next": edges(chosen),
    }
    return {label: np.concatenate(own) for label, own in runs.items() if own}


def _view(result: Result, lines: dict[str, Array]) -> Array:
    """Return a rectangle about what is likely, widened somewhat for the lines beyond."""
    sheet = np.reshape(result.grid.bounds, (2, 2))
    likely = [place.centre + sign * place.side_m for place in result.places for sign in (-1, 1)]
    likely += [lines[label] for label in ("half the probability", "search next") if label in lines]
    core = np.vstack(likely or [sheet])
    low, high = np.nanmin(core, axis=0), np.nanmax(core, axis=0)
    margin = (high - low).max() / 4
    points = np.vstack([core, *lines.values()]).clip(low - margin, high + margin).clip(*sheet)
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    proportions = np.array([ASPECT, 1])
    middle, half = (low + high) / 2, 0.54 * ((high - low) / proportions).max() * proportions
    return np.concatenate([middle - half, middle + half])


def _scale_bar(panel: Axes, width: float) -> None:
    metres = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, width)[1]
    label = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    bar = AnchoredSizeBar(
        panel.transData, metres, label, "lower left", pad=0.4, sep=3, size_vertical=width / 200
    )
    bar.patch.set(edgecolor="none", alpha=0.8)
    panel.add_artist(bar)


def _label(panel: Axes, result: Result) -> None:
    panel.annotate(
        "N",
        (0.96, 0.98),
        (0.96, 0.9),
        xycoords="axes fraction",
        ha="center",
        arrowprops={"arrowstyle": "-|>", "color": "black"},
        path_effects=HALO,
    )
    for name, shape in result.segments.items():
        x, y = shape.point_on_surface().coords[0]
        _text(panel, x, y, short(name, 20), 8, ha="center", clip_on=True, path_effects=HALO)
    badge = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.8}
    for number, place in enumerate(result.places, start=1):
        x, y = place.centre
        _text(panel, x, y, str(number), ha="center", va="center", weight="bold", bbox=badge)


def _text(panel: Axes, x: float, y: float, text: str, fontsize: int = 9, **style: Any) -> None:
    panel.text(x, y, text, fontsize=fontsize, parse_math=False, **style)
