"""Arguments that many public functions share."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

type Seed = int | Sequence[int] | np.random.Generator | np.random.RandomState | None


def at_least(least: int, **named: int) -> int:
    """Return a count, after checking it."""
    [(name, value)] = named.items()
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an int, not the {type(value).__name__} {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return value
