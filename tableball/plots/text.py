"""Text for figures."""

from collections.abc import Sequence

from matplotlib.axes import Axes


def literal(text: object) -> str:
    """Return `text` so that matplotlib prints it as it is, dollar signs included."""
    return str(text).replace("$", r"\$")


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Name the places 0, 1, ... on the x axis, turning the names if they would collide."""
    crowded = len(names) * (2 + max(map(len, names))) > 60
    axes.set_xticks(range(len(names)), names, rotation=90 if crowded else 0)
