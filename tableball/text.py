"""Numbers and names as they are printed."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np


def percent(probability: float) -> str:
    """Format a probability, keeping 0% and 100% for what is zero or one to rounding error."""
    if 1e-12 < probability < 1e-4:
        return "<0.01%"
    if 1e-12 < 1 - probability < 1e-4:
        return ">99.99%"
    digits = 2 if probability < 0.1 else 3 if probability < 0.999 else 4
    return f"{100 * round(probability, 10) + 0.0:.{digits}g}%"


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
