"""Numbers and names as they are printed."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

SHOWN_DIGITS = 6  # significant digits of a figure that is exact
ROUNDED_PROBABILITY = 1e-12  # a probability this near to 0 or 1 differs from it only by rounding
SMALLEST_PERCENT = 0.01


def percent(probability: float) -> str:
    """Format a probability, keeping 0% and 100% for what is zero or one to rounding error."""
    if ROUNDED_PROBABILITY < probability < SMALLEST_PERCENT / 100:
        return f"<{SMALLEST_PERCENT}%"
    if ROUNDED_PROBABILITY < 1 - probability < SMALLEST_PERCENT / 100:
        return f">{100 - SMALLEST_PERCENT}%"
    value = 100 * round(probability, 10) + 0.0  # rounding error goes, and with it the sign of -0.0
    if probability < 0.1:
        return f"{value:.2g}%"
    return f"{value:.3g}%" if probability < 0.999 else f"{value:.4g}%"


def short(values: Any, digits: int) -> str:
    """Format a number, or an array of them, to so many significant digits."""
    return np.array2string(
        np.asarray(values, dtype=float), formatter={"float_kind": f"{{:.{digits}g}}".format}
    )


def element_names(name: str, coords: Sequence[Any]) -> list[str]:
    """Name a variable's elements as ArviZ does, given the labels along each of its dims."""
    return [
        f"{name}[{', '.join(map(str, labels))}]" if labels else name for labels in product(*coords)
    ]
