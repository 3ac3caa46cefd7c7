"""Turn linear inequalities into bounds on each unknown, given the earlier ones.

This is Fourier-Motzkin elimination (Schrijver 1986, "Theory of Linear and Integer Programming",
section 12.2). An inequality is a row r, and says that r·(x, 1) ≥ 0.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tableball import supports
from tableball.expr.kernels import Array

# Each elimination can square their number. Leaving some out only leaves a jump to be integrated.
MAX_INEQUALITIES = 100


class Bounds(NamedTuple):
    """The bounds on one unknown. Each is a row b, whose value is b·(x, 1)."""

    lower: Array
    upper: Array

    @property
    def are_fixed(self) -> bool:
        """Whether they depend on no other unknown."""
        return not (self.lower[:, :-1].any() or self.upper[:, :-1].any())

    def given(self, earlier: Sequence[Array]) -> tuple[supports.Bound, supports.Bound]:
        """Return the tightest bound on each side, given the values of the earlier unknowns."""
        low = _tightest_at(self.lower, earlier, np.max) if len(self.lower) else -np.inf
        high = _tightest_at(self.upper, earlier, np.min) if len(self.upper) else np.inf
        return low, high


def _tightest_at(rows: Array, earlier: Sequence[Array], pick: Callable[..., Array]) -> Array:
    used = np.flatnonzero(rows[:, :-1].any(axis=0))
    if not used.size:
        return pick(rows[:, -1])
    values = np.stack([earlier[i] for i in used.tolist()])
    return pick(rows[:, used] @ values + rows[:, -1:], axis=0)


def without_redundant(rows: Array) -> Array:
    """Of the inequalities that are parallel, keep only the strictest."""
    scale = np.abs(rows[:, :-1]).max(axis=1, keepdims=True, initial=0.0)
    rows = rows / np.where(scale > 0, scale, 1.0)
    rows = rows[np.lexsort(rows.T[::-1])]  # parallel rows come together, the strictest first
    is_first = np.ones(len(rows), dtype=bool)
    is_first[1:] = np.diff(rows[:, :-1], axis=0).any(axis=1)
    return rows[is_first]


def sequential_bounds(rows: Array) -> list[Bounds] | None:
    """Return each unknown's bounds in terms of the earlier ones, or None if no value fits."""
    found = []
    for unknown in reversed(range(rows.shape[1] - 1)):
        slope = rows[:, unknown]
        lower, upper = (-rows[side] / slope[side, None] for side in (slope > 0, slope < 0))
        lower[:, unknown] = upper[:, unknown] = 0
        found.append(Bounds(lower, upper))
        # The earlier unknowns must leave room: every lower bound must lie under every upper one.
        implied = (upper[:, None] - lower).reshape(-1, rows.shape[1])
        is_constant = ~implied[:, :-1].any(axis=1)
        if (implied[is_constant, -1] <= 0).any():
            return None
        rows = without_redundant(np.vstack([rows[slope == 0], implied[:MAX_INEQUALITIES]]))
    return None if (rows[:, -1] < 0).any() else found[::-1]
