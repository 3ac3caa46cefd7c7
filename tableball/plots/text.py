"""Text for figures."""

from collections.abc import Sequence

from matplotlib.axes import Axes


def literal(text: object) -> str:
    """Return `text` so that matplotlib prints it as it is, dollar signs included."""
    return str(text).replace("$", r"\$")


def percent(probability: float) -> str:
    """Format a probability, keeping 0% and 100% for what is zero or one to rounding error."""
    if 1e-12 < probability < 0.001:
        return "<0.1%"
    if 1e-12 < 1 - probability < 0.001:
        return ">99.9%"
    return f"{probability:.1%}"


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Name the places 0, 1, ... on the x axis, turning the names if they would collide."""
    crowded = len(names) * (2 + max(map(len, names))) > 60
    axes.set_xticks(range(len(names)), names, rotation=90 if crowded else 0)
