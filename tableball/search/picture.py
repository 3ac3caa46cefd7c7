"""Draw the map: all of it, and a close-up of where the search is."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from tableball.expr.kernels import Array
from tableball.search import units
from tableball.search.exports import NEXT_COLOUR
from tableball.search.graticule import draw_graticule
from tableball.search.highlights import Contour
from tableball.search.layers import span
from tableball.search.margin import Margin, Row
from tableball.search.planner import Result
from tableball.search.positions import position
from tableball.search.words import ASSIGNMENTS_SHOWN, dropped, headline, outlook, short
from tableball.text import percent

# The page in inches, from its top left corner. A panel is its left, top, width and height.
PAGE_WIDTH, MARGIN_TOP = 11.5, 7.5
CLOSE, WHOLE, COLOURS = (0.45, 0.8, 7.28, 5.6), (7.95, 1.05, 3.3, 2.6), (1.9, 6.75, 4.4, 0.12)
OUTLOOK = (7.95, 3.9)
NAMED_SORTIES = 24  # more names than this would hide the map
BADGE = 0.21  # inches that a place's number needs to itself

SHADES = ListedColormap(colormaps["YlOrBr"](np.linspace(0, 0.72, 256))).with_extremes(
    under="white", bad="white"
)
OFF_MAP = "0.9"
HALO = [patheffects.withStroke(linewidth=2.5, foreground="white")]
# Blues and greens, which stand out from the shades and from what was dropped.
SORTIE_COLOURS = ("#0b4fa8", "#0a7d33", "#00a0c6", "#4c1d95", "#5f8c00", "#0f5c5c", "#6366f1")
OTHER_SORTIES = "#64748b"
TRACK = {"linewidth": 1.0}
AREA = {"linewidth": 1.2, "linestyle": (0, (4, 2))}
NAME: dict[str, Any] = {"ha": "center", "va": "center", "clip_on": True, "path_effects": HALO}
LAST_KNOWN: dict[str, Any] = {
    "marker": "D",
    "color": "black",
    "markerfacecolor": "white",
    "zorder": 4,
    "linestyle": "none",
}
STYLES: dict[str, dict[str, Any]] = {
    "segment": {"color": "0.45", "linewidth": 0.6},
    "half the probability": {"color": "#5c2c06", "linewidth": 0.5},
    "search next": {"color": NEXT_COLOUR, "linewidth": 1.8, "zorder": 2.5},
}
# Jitter lies on the track, and what is off the map cannot be drawn on it.
DROPS: dict[str, dict[str, Any]] = {
    "outliers": {"color": "0.4", "linewidth": 0.6, "linestyle": (0, (1, 4))},
    "gaps": {"color": "black", "linewidth": 1.2, "linestyle": (0, (1, 1.5))},
    "driving": {"color": "#dc2626", "linewidth": 1.2, "linestyle": (0, (5, 1.5, 1, 1.5))},
    "standing_still": {"color": "#dc2626", "linewidth": 4, "solid_capstyle": "round"},
    "duplicates": {"color": "black", "linewidth": 4, "alpha": 0.2, "zorder": 1.5},
}


class Stroke(NamedTuple):
    """Lines of one style, as one run of points that is broken by NaN, and their key."""

    words: str
    points: Array
    style: dict[str, Any]


def draw(result: Result, outlines: list[Contour]) -> Figure:
    """Return the figure. It does not go through pyplot, so it needs no display."""
    ground, (named, others), drops = _ground(result, outlines), _sorties(result), _drops(result)
    sorties = [*named.values(), *others]
    margin = Margin(_key(result, sorties, drops, list(ground.values())), result.notes)
    height = MARGIN_TOP + margin.height
    figure = Figure(figsize=(PAGE_WIDTH, height))
    figure.set_layout_engine("none")  # whatever the style in force

    def panel(left: float, top: float, wide: float, high: float) -> Axes:
        box = np.array([left, height - top - high, wide, high]) / ([PAGE_WIDTH, height] * 2)
        return figure.add_axes(tuple(box))

    close, whole = panel(*CLOSE), panel(*WHOLE)
    view = _view(result, ground, sorties)
    strokes = [*ground.values(), *others, *named.values(), *drops]
    _draw_map(whole, np.array(result.grid.bounds), result, outlines, strokes, weight=0.5)
    image = _draw_map(close, view, result, outlines, strokes, weight=1)
    draw_graticule(close, view, result.projection)
    _label(close, view, result, named)
    if view[2] - view[0] < result.grid.columns * result.grid.step * 0.75:
        whole.add_patch(
            Rectangle(tuple(view[:2]), *(view[2:] - view[:2]), fill=False, edgecolor="0.3")
        )
    whole.set_title(
        f"The whole map; {percent(result.off_map)} lies off it", size=10, weight="normal"
    )
    colours = figure.colorbar(image, cax=panel(*COLOURS), orientation="horizontal", format="%g")
    area_unit = units.AREAS[result.plan.length_unit][0]
    colours.set_label(f"Probability of the target, % per {area_unit}", fontsize=8, labelpad=2)
    colours.ax.tick_params(labelsize=8)

    page = panel(0, 0, PAGE_WIDTH, height)
    page.set(xlim=(0, PAGE_WIDTH), ylim=(height, 0))
    page.set_axis_off()
    title = [short(result.plan.title, 100)] if result.plan.title else []
    heading = "\n".join([*title, headline(result)])
    _text(page, (PAGE_WIDTH / 2, CLOSE[1] / 2), heading, 13, ha="center", va="center")
    _text(page, OUTLOOK, "\n".join(outlook(result, 24)), va="top", linespacing=1.45)
    margin.draw(page, MARGIN_TOP)
    return figure


def _draw_map(
    panel: Axes,
    view: Array,
    result: Result,
    outlines: list[Contour],
    strokes: list[Stroke],
    weight: float,
) -> Any:
    """Draw the posterior and the lines, at some share of their widths. Return the image."""
    grid, unit = result.grid, result.plan.length_unit
    scale = 100 * units.AREAS[unit][1]
    top = result.posterior.max() * scale / grid.step**2 or 1
    # The colours reach down far enough to show most of what is in the widest contour.
    bottom = min([top / 300, *(scale * (1 - c.level) / c.shape.area for c in outlines[-1:])])
    # Colouring cells is most of the cost, so those out of view are left out.
    rows = span(abs(grid.y - view[1::2].mean()) <= np.ptp(view[1::2]) / 2 + grid.step)
    columns = span(abs(grid.x - view[::2].mean()) <= np.ptp(view[::2]) / 2 + grid.step)
    (west, east), (north, south) = grid.x[columns][[0, -1]], grid.y[rows][[0, -1]]
    half = grid.step / 2
    image = panel.imshow(
        (result.posterior[rows, columns] * (scale / grid.step**2)).astype("float32"),
        cmap=SHADES,
        norm=LogNorm(bottom, top),
        extent=(west - half, east + half, south - half, north + half),
        interpolation_stage="data",
    )
    for _, points, style in strokes:
        if len(points):
            panel.plot(*points.T, **style | {"linewidth": style["linewidth"] * weight})
    for point in result.last_known.values():
        panel.plot(*point, **LAST_KNOWN, markersize=7 * weight, markeredgewidth=1.5 * weight)
    panel.set(xlim=view[[0, 2]], ylim=view[[1, 3]], xticks=[], yticks=[], facecolor=OFF_MAP)
    panel.grid(False)
    panel.spines[:].set(visible=True, color="0.5")
    _scale_bar(panel, view[2] - view[0], unit)
    return image


def _run(shapes: Iterable[shapely.Geometry]) -> Array:
    """Return some lines, or the edges of some polygons, as one run of points."""
    parts = shapely.get_parts(np.array(list(shapes), dtype=object))
    lines = np.append(shapely.get_rings(parts), parts[shapely.get_dimensions(parts) == 1])
    points, line = shapely.get_coordinates(lines, return_index=True)
    return np.insert(points, np.flatnonzero(np.diff(line)) + 1, np.nan, axis=0)


def _ground(result: Result, outlines: list[Contour]) -> dict[str, Stroke]:
    runs = {
        "segment": _run(result.segments.values()),
        "half the probability": _run(c.shape for c in outlines if c.level == 0.5),
        "search next": _run(own.shape for own in result.assignments),
    }
    return {words: Stroke(words, run, STYLES[words]) for words, run in runs.items() if len(run)}


def _sorties(result: Result) -> tuple[dict[str, Stroke], list[Stroke]]:
    """Return a stroke for each of the sorties that added most, and those that the rest share."""
    pos = result.sortie_pos
    best = set(sorted(pos, key=lambda name: -pos[name])[:NAMED_SORTIES])
    shapes = result.areas | {name: track.legs.geometry() for name, track in result.tracks.items()}
    named = {
        name: Stroke(
            f"{short(name, 36)}: {percent(pos[name])}",
            _run([shapes[name]]),
            (AREA if name in result.areas else TRACK) | {"color": colour},
        )
        for name, colour in zip(filter(best.__contains__, pos), cycle(SORTIE_COLOURS))
    }
    others = []
    for kind, names, style in (("tracks", result.tracks, TRACK), ("areas", result.areas, AREA)):
        if rest := [name for name in names if name not in best]:
            words = f"other {kind} ({len(rest):,}): {percent(sum(pos[name] for name in rest))}"
            faint = {"color": OTHER_SORTIES, "linewidth": 0.5, "alpha": 0.45}
            others.append(Stroke(words, _run(shapes[name] for name in rest), style | faint))
    return named, others


def _drops(result: Result) -> list[Stroke]:
    tracks = list(result.tracks.values())
    lost = [track.dropped for track in tracks]
    return [
        Stroke(words, _run(own[reason] for own in lost if reason in own), DROPS.get(reason, {}))
        for reason, words in dropped(tracks, result.plan.length_unit).items()
    ]


def _key(
    result: Result, sorties: list[Stroke], drops: list[Stroke], ground: list[Stroke]
) -> dict[str, list[Row]]:
    def rows(strokes: list[Stroke]) -> list[Row]:
        return [Row(words, style) for words, _, style in strokes]

    known = [
        Row(
            f"last known: {position(*result.projection.to_degrees(point))}, {short(name, 26)}",
            LAST_KNOWN,
        )
        for name, point in result.last_known.items()
    ]
    off_map = Row("off the map", {"color": OFF_MAP, "linewidth": 8, "solid_capstyle": "butt"})
    return {
        "Sorties, and the chance that each added": rows(sorties),
        "Dropped from the tracks": rows(drops),
        "Key": [*known, *rows(ground), off_map],
    }


def _view(result: Result, ground: dict[str, Stroke], sorties: list[Stroke]) -> Array:
    """Return a rectangle about what is likely, widened somewhat for the lines beyond."""
    sheet = np.reshape(result.grid.bounds, (2, 2))
    likely = [place.centre + sign * place.side_m for place in result.places for sign in (-1, 1)]
    likely += [stroke.points for words, stroke in ground.items() if words != "segment"]
    core = np.vstack(likely or [sheet])
    low, high = np.nanmin(core, axis=0), np.nanmax(core, axis=0)
    margin = (high - low).max() / 4
    beyond = [stroke.points for stroke in (*ground.values(), *sorties)]
    points = np.vstack([core, *beyond, *result.last_known.values()])
    points = np.array([np.nanmin(points, axis=0), np.nanmax(points, axis=0)])
    low, high = points.clip(low - margin, high + margin).clip(*sheet)
    proportions = np.array(CLOSE[2:])
    middle, half = (low + high) / 2, 0.54 * ((high - low) / proportions).max() * proportions
    slack = abs(np.ptp(sheet, axis=0) / 2 - half)  # so as to show as much of the map as fits
    middle = middle.clip(sheet.mean(axis=0) - slack, sheet.mean(axis=0) + slack)
    return np.concatenate([middle - half, middle + half])


def _scale_bar(panel: Axes, width: float, unit: str) -> None:
    unit = "km" if unit == "m" and width > 3000 else unit
    size = units.METRES[unit]
    metres = size * MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, width / size)[1]
    label = units.length(metres, unit)
    bar = AnchoredSizeBar(
        panel.transData, metres, label, "lower left", pad=0.4, sep=3, size_vertical=width / 200
    )
    bar.patch.set(edgecolor="none", alpha=0.8)
    panel.add_artist(bar)


def _label(panel: Axes, view: Array, result: Result, sorties: dict[str, Stroke]) -> None:
    """Name the places, the ground and the sorties."""
    taken = list(result.last_known.values())
    leader = {"arrowstyle": "-", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
    badge = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.8}
    for number, place in enumerate(result.places, start=1):
        spot = _beside(place.centre, taken, BADGE * (view[2] - view[0]) / CLOSE[2])
        taken.append(spot)
        panel.plot(
            *np.transpose([place.centre, spot]), "k.-", linewidth=0.7, markersize=3, zorder=4
        )
        _text(panel, spot, str(number), 8, weight="bold", bbox=badge, zorder=5, **NAME)

    for name, shape in result.segments.items():
        taken.append(np.array(shape.point_on_surface().coords[0]))
        _text(panel, taken[-1], short(name, 20), 8, **NAME)

    # The likeliest places often crowd the last known position, so its name stands off.
    for point in result.last_known.values():
        taken.append(point + (view[2] - view[0]) * np.array([-0.04, 0.09]))
        panel.annotate(
            "last known", tuple(point), tuple(taken[-1]), arrowprops=leader, fontsize=8, **NAME
        )

    patches = [] if result.segments else result.assignments[:ASSIGNMENTS_SHOWN]
    names = [(own.name, _inside(own.shape), NEXT_COLOUR) for own in patches]
    for name, stroke in sorties.items():
        spots = _inside(result.areas[name]) if name in result.areas else _along(stroke.points)
        names.append((name, spots, stroke.style["color"]))
    for name, spots, colour in names:
        if (clear := _clear_spot(spots, view, taken)) is not None:
            taken.append(clear)
            _text(panel, clear, short(name, 24), 8, color=colour, weight="bold", **NAME)


def _beside(point: Array, taken: list[Array], room: float) -> Array:
    """Return the first spot on a spiral out from a point that has some room to itself."""
    turns = np.linspace(0, 6, 200)
    spiral = room * turns / 2 * np.exp(2j * np.pi * turns)
    spots = point + np.column_stack([spiral.real, spiral.imag])
    free = (np.linalg.norm(spots[:, None] - np.reshape(taken, (-1, 2)), axis=2) >= room).all(axis=1)
    return np.asarray(spots[free.argmax()])


def _along(points: Array) -> Array:
    """Return spots for a name along a line."""
    if not len(points):
        return points
    along = np.linspace(0, len(points) - 1, 500)
    return np.column_stack([np.interp(along, np.arange(len(points)), xy) for xy in points.T])


def _inside(shape: shapely.Geometry) -> Array:
    """Return spots for a name well inside an area, since its edge may be another's too."""
    depth = 0.7 * shape.area / shape.length  # any area is deeper than its size over its perimeter
    return _along(_run([shape.simplify(depth / 4).buffer(-depth)]))


def _clear_spot(spots: Array, view: Array, taken: list[Array]) -> Array | None:
    """Return the spot that is farthest from other names and from the view's edges."""
    spots = spots[((spots > view[:2]) & (spots < view[2:])).all(axis=1)]
    if not len(spots):
        return None
    squeeze = np.array([1 / 3, 1])  # a name is wider than it is high
    room = (2 * np.minimum(spots - view[:2], view[2:] - spots) * squeeze).min(axis=1)
    for other in taken:
        room = np.minimum(room, np.hypot(*((spots - other) * squeeze).T))
    return np.asarray(spots[room.argmax()])


def _text(panel: Axes, at: Any, text: str, fontsize: int = 9, **style: Any) -> None:
    panel.text(at[0], at[1], text, fontsize=fontsize, parse_math=False, **style)
