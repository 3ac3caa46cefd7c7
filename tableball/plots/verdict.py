"""Show why a check passed or failed."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tableball.checking.elements import QUARTILES, CountedMarginal, Element, along_first_axis
from tableball.checking.report import VERDICTS, Report
from tableball.checking.scalars import Judgement, frequency_gaps
from tableball.marginals.information import picked
from tableball.plots.text import literal
from tableball.posterior import Marginal

# Okabe and Ito's palette, which colour-blind readers can tell apart.
CHAIN_COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#999999"]
ALARM = "#d55e00"
EXACT_SHADE = "0.88"
BINS = 30
MAX_NAMED_STATES = 12


def plot_check(
    report: Report, var_names: Sequence[str] | None = None, *, max_rows: int = 4
) -> Figure:
    """Plot each chain's draws against the reference, worst scalar first.

    On the left, the reference's density lies over each chain's histogram. On the right is the
    draws' ECDF minus its CDF. The band holds what chance allows all the chains together, given
    their autocorrelation, and crosses mark where they leave it. A single chain is noisier.

    Parameters
    ----------
    report : Report
        The result of `check`.
    var_names : sequence of str, optional
        Variables such as ``"theta"``, or scalars such as ``"theta[0]"``. By default, all.
    max_rows : int, default 4
        The most scalars to show.

    Returns
    -------
    matplotlib.figure.Figure
    """
    shown = sorted(
        _select(report, var_names),
        key=lambda each: (VERDICTS.index(each.verdict), -abs(each.finding.gap)),
    )[:max_rows]
    if not shown:
        raise ValueError("There is nothing to plot: give a report on draws, and max_rows ≥ 1.")

    truth = "exact" if "exact" in report.table else "reference"
    figure = plt.figure(figsize=(9, 0.6 + 2.5 * len(shown)), layout="constrained")
    grid = figure.add_gridspec(len(shown), 2)
    for row, judgement in enumerate(shown):
        left, right = figure.add_subplot(grid[row, 0]), figure.add_subplot(grid[row, 1])
        element = judgement.element
        (_draw_states if _has_few_states(element) else _draw_density)(left, element)
        _draw_ecdf_difference(right, judgement)
        right.set_xlabel(f"{truth} CDF")
        left.set_title(literal(f"{element.name}: {judgement.verdict}"), loc="left", fontsize=11)
        clauses = [textwrap.fill(each, 58) for each in judgement.finding.message.split("; ")]
        right.set_title(literal(";\n".join(clauses)), loc="left", fontsize=9, fontweight="normal")
        for axes in (left, right):
            axes.spines[["top", "right"]].set_visible(False)

    keys: dict[str, Any] = {truth: Line2D([], [], color="black", linewidth=1.8)}
    for axes in figure.axes[1::2]:
        keys |= zip(*axes.get_legend_handles_labels()[::-1], strict=True)
    figure.legend(
        keys.values(), keys, loc="outside lower center", ncols=8, frameon=False, fontsize=8
    )
    return figure


def _select(report: Report, var_names: Sequence[str] | None) -> list[Judgement]:
    if not isinstance(report, Report):
        raise TypeError(f"Give the Report that check returns, not a {type(report).__name__}.")
    if var_names is None:
        return list(report.judgements)
    wanted = {var_names} if isinstance(var_names, str) else set(var_names)
    names = [{each.element.variable, each.element.name} for each in report.judgements]
    if unknown := wanted.difference(*names):
        raise ValueError(
            f"The report has nothing on {sorted(unknown)}. Report.table lists its rows."
        )
    return [each for each, own in zip(report.judgements, names, strict=True) if own & wanted]


def _has_few_states(element: Element) -> bool:
    return 0 < len(element.states) <= 2 * BINS and element.masses.sum() > 0.99


def _color(chain: int) -> str:
    return CHAIN_COLORS[chain % len(CHAIN_COLORS)]


def _draw_states(axes: Axes, element: Element) -> None:
    """Draw the reference's probabilities as bars, and each chain's frequencies as dots."""
    # A state that should not be there at all must show too.
    drawn, counts = np.unique(element.draws[np.isfinite(element.draws)], return_counts=True)
    states = np.union1d(element.states, drawn[counts > 0.01 * element.draws.size])
    places = np.arange(len(states))
    axes.bar(
        states.searchsorted(element.states), element.masses, color=EXACT_SHADE, edgecolor="black"
    )
    offsets = np.linspace(-0.4, 0.4, len(element.draws) + 2)[1:-1]
    for chain, draws in enumerate(element.draws):
        shares = (draws == states[:, None]).mean(axis=1)
        axes.plot(places + offsets[chain], shares, "o", color=_color(chain), ms=4, clip_on=False)
    _name_states(axes, element, states)
    axes.set(ylabel="probability", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _name_states(axes: Axes, element: Element, states: np.ndarray) -> None:
    step = -(-len(states) // MAX_NAMED_STATES)
    names = [literal(element.state_name(state)) for state in states[::step]]
    crowded = len(names) * max(map(len, names)) > 40
    axes.set_xticks(range(0, len(states), step), names, rotation=90 if crowded else 0)


def _draw_density(axes: Axes, element: Element) -> None:
    """Draw the reference's density over each chain's histogram, where most of either lies."""
    edges = np.linspace(*_limits(element), BINS + 1)
    marginal = element.marginal
    smooth = not (marginal.discrete or isinstance(marginal, CountedMarginal))
    if marginal.discrete and not np.any(element.quantiles % 1):
        edges = np.floor(edges[0]) - 0.5 + np.ceil(edges[1] - edges[0]) * np.arange(BINS + 2)
    for chain, draws in enumerate(element.draws):
        heights = np.histogram(draws, edges)[0] / len(draws) / np.diff(edges)
        axes.stairs(heights, edges, color=_color(chain), linewidth=1)

    def exact(query: str, points: np.ndarray) -> np.ndarray:
        if isinstance(marginal, Marginal):  # the other elements may be thousands
            return getattr(picked(marginal, np.array(element.position)), query)(points)
        values = getattr(marginal, query)(along_first_axis(points, marginal))
        return values.reshape(len(points), -1)[:, element.position]

    if smooth:
        points = np.linspace(edges[0], edges[-1], 4 * BINS)
        axes.plot(points, exact("pdf", points), color="black", linewidth=1.8)
    else:
        heights = np.diff(exact("cdf", edges)) / np.diff(edges)
        axes.stairs(heights, edges, color="black", linewidth=1.8)
    axes.set(ylabel="density", xlim=edges[[0, -1]], ylim=(0, None), yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(6))


def _limits(element: Element) -> tuple[float, float]:
    """Take in the reference's range, short of heavy tails, and the middle of the draws."""
    lower, _, upper = element.quantiles[QUARTILES]
    reach = 3 * (upper - lower) or np.inf
    ends = [max(element.quantiles[0], lower - reach), min(element.quantiles[-1], upper + reach)]
    finite = element.draws[np.isfinite(element.draws)]
    if finite.size:
        ends += list(np.quantile(finite, [0.1, 0.9]))
    low, high = min(ends), max(ends)
    return (low, high) if low < high else (low - 0.5, high + 0.5)


def _draw_ecdf_difference(axes: Axes, judgement: Judgement) -> None:
    element = judgement.element
    if _has_few_states(element):
        cuts, exact = element.states, element.below[0] + np.cumsum([0, *element.masses[1:]])
    else:
        cuts, exact = element.quantiles, element.below
    differences = (element.draws[:, None] <= cuts[:, None]).mean(axis=2) - exact
    levels = np.linspace(0, 1, 201)
    lowest, highest = _band(judgement, levels)
    axes.fill_between(
        levels, lowest, highest, color=EXACT_SHADE, linewidth=0, label="within chance"
    )
    axes.axhline(0, color="0.5", linewidth=0.6)

    def draw(difference: np.ndarray, **style: Any) -> None:
        axes.plot([0, *exact, 1], [0, *difference, 0], **style)

    for chain, difference in enumerate(differences):
        label = f"chain {chain}" if len(differences) <= len(CHAIN_COLORS) else None
        draw(difference, color=_color(chain), linewidth=0.9, label=label)
    pooled = differences.mean(axis=0)
    draw(pooled, color="black", linestyle="--", label="all chains")
    gaps, _ = frequency_gaps(element, judgement.mixing, np.clip(exact + pooled, 0, 1), exact)
    if (outside := np.abs(gaps) > judgement.critical).any():
        crosses = exact[outside], pooled[outside]
        axes.scatter(*crosses, color=ALARM, marker="X", zorder=3, label="beyond chance")
    # The band of very slow chains would squash the curves flat.
    reach = np.abs(differences).max()
    limit = 1.1 * np.clip(highest.max(), reach, 1.5 * reach) or highest.max() or 0.1
    axes.set(xlim=(0, 1), ylim=(-limit, limit), ylabel="ECDF − CDF")


def _band(judgement: Judgement, levels: np.ndarray) -> np.ndarray:
    """Return the least and greatest differences that the check accepts at each level."""
    accepted = np.stack([levels, levels])
    rejected = np.stack([np.zeros_like(levels), np.ones_like(levels)])
    for _ in range(16):  # bisection, to well under a pixel
        middle = (accepted + rejected) / 2
        gaps = frequency_gaps(judgement.element, judgement.mixing, middle, levels)[0]
        accepted, rejected = np.where(
            np.abs(gaps) <= judgement.critical, [middle, rejected], [accepted, middle]
        )
    return accepted - levels
