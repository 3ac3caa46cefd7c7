"""A marginal's curve, as small SVG pictures for a notebook."""

from collections.abc import Callable, Mapping
from html import escape
from math import prod
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from tableball.expr.kernels import Array
from tableball.marginals.binning import BULK_LEVELS, bin_edges, bulk, smoothed
from tableball.text import element_names

MAX_SKETCHES = 6  # of a vector's first elements
BINS = 80
WIDTH, HEIGHT, LINE = 240, 70, 15  # pixels: of the curve, and of a line of text
MAX_LABEL_CHARACTERS = 40  # that fit under one picture
COLOUR = "#2a8cc4"  # it shows on light and dark pages alike


class Sketchable(Protocol):
    """What a sketch reads from a `Marginal`."""

    name: str
    shape: tuple[int, ...]
    coords: dict[str, Array]
    labels: tuple[object, ...] | None
    discrete: bool
    route: str

    def cdf(self, x: ArrayLike) -> Array: ...  # noqa: D102
    def ppf(self, q: ArrayLike) -> Array: ...  # noqa: D102


def sketches(marginal: Sketchable) -> str:
    """Return a picture of each of the first few elements: a curve, or bars if it is discrete."""
    size = prod(marginal.shape)
    names = element_names(marginal.name, list(marginal.coords.values()))[:MAX_SKETCHES]
    if not names:
        return ""

    def ask(query: Callable[[Array], Array], points: Array) -> Array:
        padded = np.full((len(points), size), np.nan)  # a marginal spends no time on NaN
        padded[:, : len(names)] = points
        return query(padded.reshape(-1, *marginal.shape)).reshape(-1, size)[:, : len(names)]

    if marginal.labels is None:
        quantiles = ask(marginal.ppf, BULK_LEVELS[:, None])
        ends, whole = bulk(quantiles), marginal.discrete and not np.any(quantiles % 1)
    else:
        ends, whole = (np.zeros(len(names)), np.full(len(names), len(marginal.labels) - 1)), True
    edges = bin_edges(*ends, BINS, whole)
    mass = np.diff(ask(marginal.cdf, edges), axis=0)
    if marginal.route == "importance" and not marginal.discrete:
        mass = smoothed(mass)

    pictures = []
    for name, own_edges, own_mass in zip(names, edges.T, mass.T, strict=True):
        heights = own_mass[np.diff(own_edges) > 0]
        ticks = _ticks(marginal, own_edges[0], own_edges[-1], whole)
        pictures.append(_svg(name, _outline(heights, marginal.discrete), ticks))
    more = f"<br>The first {len(names)} of {size:,} elements." if size > len(names) else ""
    return f"<div>{''.join(pictures)}{more}</div>"


def _ticks(marginal: Sketchable, low: float, high: float, whole: bool) -> dict[float, str]:
    """Return what to print under a picture, by its share of the way across."""
    if marginal.labels is not None:
        names = [str(label) for label in marginal.labels]
        fit = len(names) * (1 + max(map(len, names))) <= MAX_LABEL_CHARACTERS
        shown = range(len(names)) if fit else (0, len(names) - 1)
        room = MAX_LABEL_CHARACTERS // len(shown)
        return {(k - low) / (high - low): names[k][:room] for k in shown}
    from matplotlib.ticker import MaxNLocator  # here, since only a notebook needs to wait for it

    values = MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1).tick_values(
        low, high
    )
    return {(x - low) / (high - low): f"{x + 0:.10g}" for x in values if low <= x <= high}


def _outline(heights: Array, discrete: bool) -> str:
    """Return the corners of a polygon over bins of equal width."""
    heights = heights / (heights.max(initial=0) or 1)
    across = [0.1, 0.1, 0.9, 0.9] if discrete else [0.5]
    up = [0, 1, 1, 0] if discrete else [1]
    xs = np.add.outer(np.arange(len(heights)), across).ravel() * WIDTH / len(heights)
    ys = HEIGHT * (1 - np.outer(heights, up).ravel())
    corners = zip([xs[0], *xs, xs[-1]], [HEIGHT, *ys, HEIGHT], strict=True)
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)


def _svg(name: str, outline: str, ticks: Mapping[float, str]) -> str:
    texts = [(WIDTH / 2, -LINE / 3, name)]
    texts += [(WIDTH * share, HEIGHT + LINE, text) for share, text in ticks.items()]
    width, height = WIDTH + 4 * LINE, HEIGHT + 3 * LINE
    return (
        f'<svg role="img" aria-label="The distribution of {escape(name)}" width="{width}" '
        f'height="{height}" viewBox="{-2 * LINE} {-1.5 * LINE} {width} {height}" '
        'font-size="11" text-anchor="middle" fill="currentColor">'
        f'<polygon points="{outline}" fill="{COLOUR}" fill-opacity="0.35" stroke="{COLOUR}"/>'
        + "".join(f'<text x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>' for x, y, text in texts)
        + "</svg>"
    )
