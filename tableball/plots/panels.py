"""One panel of a narrowing plot: a scalar, or one element of a variable, at every step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, StepPatch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tableball.plots.profiles import Profile
from tableball.plots.text import literal, name_ticks
from tableball.text import percent

ROW_HEIGHT = 0.8  # of a ridge's tallest point, where rows are 1 apart
HEADROOM = 1.2  # how far above a curve's peak its draws may rise
CLOSE_UP_RATIO = 12  # a curve this many times narrower than its panel gets a close-up
MAX_PRINTED_BARS = 16  # across a panel, beyond which their printed probabilities would collide
RANGE_SHADE = "0.9"


@dataclass(frozen=True)
class Panel:
    """Where to draw, and how each step looks."""

    axes: Axes
    index: int
    colors: np.ndarray
    ridge: bool
    between: tuple[float, float] | None

    @property
    def baselines(self) -> np.ndarray:
        """The height on which each step stands. A ridge reads downwards."""
        steps = len(self.colors)
        return np.arange(steps)[::-1] if self.ridge else np.zeros(steps)

    @property
    def height(self) -> float:
        """How far a step may rise above its baseline."""
        return ROW_HEIGHT if self.ridge else 1.0


def draw_curves(
    panel: Panel, steps: Sequence[Profile], draws: Sequence[Profile | None], shared: bool
) -> Axes:
    """Draw densities, on a `shared` scale or each to its peak, and return the rightmost axes."""
    peaks = np.array([step.element(panel.index)[1].max() for step in steps])
    in_true_units = shared and not panel.ridge
    height = peaks.max() if in_true_units else panel.height
    scales = height / (np.full_like(peaks, peaks.max()) if shared else peaks)
    ranges = np.array([step.edges[panel.index][[0, -1]] for step in steps])
    strays = [sampled.edges[panel.index][[0, -1]] for sampled in draws if sampled is not None]
    widths = np.ptp(ranges, axis=1)
    whole = _limits(np.array([*ranges, *strays]), margin=0.02)

    views = [(panel.axes, whole, list(range(len(steps))))]
    if np.ptp(whole) > CLOSE_UP_RATIO * widths.min():
        # Much wider curves would cross the close-up as slabs, and hide what it is there to show.
        narrow = np.flatnonzero(widths < 3 * widths.min())
        close = _limits(ranges[widths.argmin()], margin=0.35)
        views.append((_split_off_close_up(panel.axes), close, narrow.tolist()))

    for axes, limits, shown in views:
        for number in shown:
            _draw_curve(axes, panel, number, steps[number], draws[number], scales[number], height)
        if panel.between:
            axes.axvspan(*np.clip(panel.between, *limits), color=RANGE_SHADE, zorder=0)
        axes.hlines(panel.baselines, *limits, color="0.8", linewidth=0.6, zorder=0.5)
        axes.set(xlim=limits, ylim=(0, panel.baselines[0] + HEADROOM * height))
        if axes is not panel.axes or not in_true_units:
            axes.set_yticks([])
    if not panel.ridge:
        panel.axes.set_ylabel("density" if shared else "density, scaled to its peak")
    return views[-1][0]


def _draw_curve(
    axes: Axes,
    panel: Panel,
    number: int,
    step: Profile,
    draws: Profile | None,
    scale: float,
    height: float,
) -> None:
    base, color = panel.baselines[number], panel.colors[number]
    edges, density = step.element(panel.index)
    if step.smooth:
        axes.plot((edges[:-1] + edges[1:]) / 2, base + scale * density, color=color, linewidth=1.5)
    else:
        outline = base + scale * density
        axes.add_artist(StepPatch(outline, edges, baseline=base, color=color, fill=False, lw=1.5))

    # The fill shows the draws if there are any, cut off before it can reach the next row.
    if draws is not None:
        edges, density = draws.element(panel.index)
    top = base + np.minimum(scale * density, HEADROOM * height)
    layers = 1 if panel.ridge else len(panel.colors)
    alpha = min(0.15, 0.6 / layers) if draws is None else 0.35
    # `stairs` would spend most of the plot's time on finding limits, which are set afterwards.
    axes.add_artist(StepPatch(top, edges, baseline=base, facecolor=color, alpha=alpha, lw=0))


def draw_bars(
    panel: Panel,
    states: np.ndarray,
    names: Sequence[str],
    steps: Sequence[np.ndarray],
    draws: Sequence[np.ndarray | None],
) -> Axes:
    """Draw probabilities as bars and the draws' frequencies as dots, and return the axes."""
    axes = panel.axes
    side_by_side = 1 if panel.ridge else len(steps)
    width = 0.6 if panel.ridge else 0.8 / side_by_side
    # Gaps between many thin bars would be under a pixel wide, and show as stray stripes.
    filled = width * (0.94 if side_by_side <= 8 else 1)
    tallest = max(
        np.nanmax(each[panel.index], initial=0) for each in [*steps, *draws] if each is not None
    )
    # A ridge's rows share one scale, with room above each bar for its figure.
    scale = 0.65 / tallest if panel.ridge else 1.0

    for number, (step, sampled) in enumerate(zip(steps, draws, strict=True)):
        base = panel.baselines[number]
        places = np.arange(len(states)) + width * (number % side_by_side - (side_by_side - 1) / 2)
        probabilities = step[panel.index]
        color = panel.colors[number]
        bars = axes.bar(places, scale * probabilities, filled, bottom=base, color=color)
        if len(states) * side_by_side <= MAX_PRINTED_BARS:
            axes.bar_label(bars, [percent(p) for p in probabilities], padding=6, fontsize=8)
        if sampled is not None:
            heights = base + scale * sampled[panel.index]
            axes.plot(places, heights, "o", color="black", markerfacecolor="white", clip_on=False)

    if panel.between:
        lower, upper = panel.between
        first, last = np.searchsorted(states, lower), np.searchsorted(states, upper, side="right")
        axes.axvspan(first - 0.5, last - 0.5, color=RANGE_SHADE, zorder=0)
    name_ticks(axes, [literal(name) for name in names])
    if panel.ridge:
        axes.set_ylim(0, len(steps))
    else:
        axes.set_ylim(0, 1.12 * tallest)
        axes.set_ylabel("probability")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


def name_rows(panel: Panel, names: Sequence[str]) -> None:
    """Put each step's name beside its row of a ridge."""
    panel.axes.set_yticks(panel.baselines + ROW_HEIGHT / 3, names)
    panel.axes.tick_params(axis="y", length=0)
    panel.axes.spines["left"].set_visible(False)


def print_figures(
    panel: Panel, rightmost: Axes, heading: str, names: Sequence[str], figures: Sequence[str]
) -> None:
    """Print one figure for each step, to the right of the panel."""
    if panel.ridge:
        margin = rightmost.secondary_yaxis("right")
        margin.set_yticks(panel.baselines + ROW_HEIGHT / 3, figures)
        margin.tick_params(length=0)
        margin.spines["right"].set_visible(False)
        margin.set_ylabel(heading, labelpad=10)
    else:
        rightmost.legend(
            swatches(panel.colors),
            [f"{name}: {figure}" for name, figure in zip(names, figures, strict=True)],
            title=heading,
            alignment="left",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )


def swatches(colors: np.ndarray) -> list[Patch]:
    """Return a legend's handle for each step."""
    return [Patch(color=color) for color in colors]


def _limits(points: np.ndarray, margin: float) -> tuple[float, float]:
    """Return limits that take in all the points, and a share of their range more on each side."""
    low, high = np.min(points), np.max(points)
    return low - margin * (high - low), high + margin * (high - low)


def _split_off_close_up(axes: Axes) -> Axes:
    """Give the right-hand third of the room that `axes` takes to new axes."""
    room = axes.get_subplotspec()
    assert room is not None
    halves = room.subgridspec(1, 2, width_ratios=[2, 1])
    axes.set_subplotspec(halves[0])
    close_up = axes.figure.add_subplot(halves[1], xlabel="narrowest, close up")
    close_up.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], prune="both"))
    close_up.spines[["left", "top", "right"]].set_visible(False)
    return close_up
