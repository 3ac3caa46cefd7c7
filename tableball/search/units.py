"""Other spellings of a key. The planner works in metres and km/h, and a plan need not."""

from collections.abc import Iterable
from typing import Any

import numpy as np

METRES = {"m": 1.0, "km": 1000.0, "nm": 1852.0, "ft": 0.3048}  # in each unit; nm is nautical
KMH = {"kmh": 1.0, "kt": 1.852}
# The unit of area that goes with each unit of length, and its square metres.
AREAS = {"m": ("km²", 1e6), "km": ("km²", 1e6), "nm": ("nm²", 1852.0**2), "ft": ("acre", 4046.8564)}


def spellings(keys: Iterable[str]) -> dict[str, tuple[str, float]]:
    """Return every way to write some keys, each with the key that it means and its factor."""
    known = {}
    for key in keys:
        stem, _, unit = key.rpartition("_")
        units = {"m": METRES, "kmh": KMH}.get(unit, {})
        known[key] = (key, 1.0)
        known |= {f"{stem}_{other}": (key, factor) for other, factor in units.items()}
    return known


def scaled(value: Any, factor: float) -> Any:
    """Multiply a number or a list of them, and leave anything else for the checks to refuse."""
    if isinstance(value, list):
        return [scaled(item, factor) for item in value]
    return value * factor if factor != 1 and type(value) in (int, float) else value


def commonest(keys: Iterable[str], units: Iterable[str]) -> str:
    """Return the unit that most keys end in, or the first if none does.

    A tie goes to the later unit, since nobody writes feet or knots by default.
    """
    endings, units = [key.rpartition("_")[2] for key in keys], list(units)
    best = max(reversed(units), key=endings.count)
    return best if best in endings else units[0]


def length(metres: float, unit: str) -> str:
    """Write a length for people, in one of `METRES`."""
    return f"{_figure(metres / METRES[unit])} {unit}"


def area(square_metres: float, unit: str) -> str:
    """Write an area for people who give lengths in `unit`."""
    name, size = AREAS[unit]
    figure = _figure(square_metres / size)
    return f"{figure} {name}{'s' if name == 'acre' and figure != '1' else ''}"


def speed(kmh: float, unit: str) -> str:
    """Write a speed for people, in one of `KMH`."""
    return f"{_figure(kmh / KMH[unit])} {'km/h' if unit == 'kmh' else unit}"


def _figure(value: float) -> str:
    """Keep three significant digits, and every whole one."""
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")
