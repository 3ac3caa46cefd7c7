"""Draw parallels and meridians on a view of the map, and label them at its edges."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from tableball.expr.kernels import Array
from tableball.search.grid import Projection
from tableball.search.positions import chart

# The round intervals of a chart, in minutes.
STEPS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30]
STEPS += [60 * degrees for degrees in (1, 2, 5, 10, 20, 30, 60)]
MOST_LABELS = 7  # along one edge
SAMPLES = 101  # along an edge or a line, which may be curved


def draw_graticule(panel: Axes, view: Array, projection: Projection) -> None:
    """Draw the lines. `view` is the panel's western, southern, eastern and northern limits."""
    x, y = np.linspace(view[:2], view[2:], SAMPLES).T
    places = projection.to_degrees(np.stack(np.meshgrid(x, y), axis=-1))
    lon, lat = places[..., 0], places[..., 1]
    middle = lon[SAMPLES // 2, SAMPLES // 2]
    lon = middle + (lon - middle + 180) % 360 - 180  # no break at the antimeridian

    lon_step = _label(panel.xaxis, x, np.unwrap(lon[0], period=360), "lon", np.ptp(lon))
    lat_step = _label(panel.yaxis, y, lat[:, 0], "lat", np.ptp(lat))
    # The lines run on past the view, which clips them.
    across = np.linspace(lon.min() - lon_step, lon.max() + lon_step, SAMPLES)
    up = np.linspace(lat.min() - lat_step, lat.max() + lat_step, SAMPLES).clip(-90, 90)
    lines = [np.broadcast_arrays(own, up) for own in _multiples(lon_step, lon)]
    lines += [np.broadcast_arrays(across, own) for own in _multiples(lat_step, lat)]
    for line in lines:
        points = projection.to_metres(np.column_stack(line))
        panel.plot(*points.T, color="0.2", alpha=0.3, linewidth=0.5, zorder=1)
    panel.tick_params(labelsize=8, length=3, color="0.5", left=True, bottom=True)
    panel.tick_params(axis="y", labelrotation=90)
    for label in panel.get_yticklabels():
        label.set_verticalalignment("center")


def _label(
    edge: Axis, metres: Array, degrees: Array, axis: Literal["lat", "lon"], span: float
) -> float:
    """Mark where round values cross an edge, and return the degrees between them."""
    minutes = next(step for step in STEPS if step * MOST_LABELS >= span * 60)
    decimals = max(-int(np.floor(np.log10(minutes))), 0)
    ticks, labels = [], []
    for value in _multiples(minutes / 60, degrees):
        # Near a pole, an edge meets a parallel twice.
        for n in np.flatnonzero(np.diff(degrees > value)):
            share = (value - degrees[n]) / (degrees[n + 1] - degrees[n])
            ticks.append(metres[n] + share * (metres[n + 1] - metres[n]))
            labels.append(chart(value, axis, decimals))
    edge.set_ticks(ticks, labels)
    return minutes / 60


def _multiples(step: float, degrees: Array) -> Array:
    return step * np.arange(np.ceil(degrees.min() / step), np.floor(degrees.max() / step) + 1)
