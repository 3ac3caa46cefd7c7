"""Several sequences of beliefs in one figure, each with a line style of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr
from matplotlib.colors import to_rgb

from tableball.plots.steps import Source, Steps
from tableball.plots.variables import PlottedVariable, read_variables

LINE_STYLES = ("-", "--", "-.", ":")
MAX_MARKED_STEPS = 16  # beyond which dots would hide the line


@dataclass(frozen=True)
class PlottedTrack:
    """A path, or any other steps, and where they stand among those of all the tracks."""

    label: Any
    steps: Steps
    rows: slice
    style: dict[str, Any]


def read_tracks(
    sources: Mapping[Any, Source], coords: Mapping[str, Any] | None
) -> list[PlottedTrack]:
    """Read each source, and give it the next colour of the style in use."""
    if not sources:
        raise ValueError("paths is empty: give at least one path.")
    tracks, start = [], 0
    for number, (label, source) in enumerate(sources.items()):
        steps = Steps.read(source, coords)
        count = len(steps.by_label)
        style = {
            "color": to_rgb(f"C{number}"),  # now, since the style may change before it is drawn
            "linestyle": LINE_STYLES[number % len(LINE_STYLES)],
            "linewidth": 1.8,
            "marker": "o" if count <= MAX_MARKED_STEPS else "",
            "markersize": 4.5,
        }
        tracks.append(PlottedTrack(label, steps, slice(start, start + count), style))
        start += count
    return tracks


def read_along(
    tracks: Sequence[PlottedTrack],
    var_names: str | Sequence[str] | None,
    coords: Mapping[str, Any] | None,
) -> tuple[list[PlottedVariable], xr.Dataset]:
    """Find the variables, by default the first track's, at every step of every track."""
    steps = {
        label if track.label is None else (track.label, label): step
        for track in tracks
        for label, step in track.steps.by_label.items()
    }
    dims = [track.steps.dim for track in tracks]
    return read_variables(tracks[0].steps.var_names(var_names), steps, {}, coords, dims)
