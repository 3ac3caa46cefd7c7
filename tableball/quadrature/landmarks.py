"""Find the places where a mixture could hide a spike.

Beside a broad component, a narrow one leaves no trace a few of its widths away, so no search on the
density can be sure to find it. But it peaks where a residual such as (x - mu) / sigma is zero, and
that can be found from afar.
"""

import numpy as np
from scipy.optimize import elementwise

from tableball.expr.kernels import Array
from tableball.quadrature.problem import Problem

MAX_ROOTS = 200
MAX_MARKS = 12
_GRID = np.sinh(np.linspace(-12, 12, 97) + 0.0137)


def landmarks(problem: Problem, through: Array, axis: int) -> Array:
    """Return the seeds and zeros that look most telling, along one axis through a point."""
    seeds = np.empty(0) if problem.seeds is None else problem.seeds[axis]
    marks = np.union1d(_zeros(problem, through, axis), seeds)
    most = MAX_MARKS * (8 if len(through) == 1 else 1)  # on a single line they cost little
    if len(marks) <= MAX_MARKS:
        return marks
    heights = np.nan_to_num(problem(along(through, axis, marks)), nan=-1e300, neginf=-1e300)
    padded = np.pad(heights, 1, constant_values=-1e300)
    summits = (heights >= padded[:-2]) & (heights >= padded[2:])
    prominence = -np.diff(np.pad(heights, 1, mode="edge"), 2)
    highest = np.flatnonzero(summits)[np.argsort(-heights[summits])][:most]
    return marks[np.union1d(highest, np.argsort(-prominence)[: MAX_MARKS // 2])]


def along(through: Array, axis: int, positions: Array) -> Array:
    """Return, in columns, the points at these positions on one axis through a point."""
    return np.where(np.arange(len(through))[:, None] == axis, positions, through[:, None])


def _zeros(problem: Problem, through: Array, axis: int) -> Array:
    residuals = problem.residuals
    if residuals is None:
        return np.empty(0)
    low, high = problem.axes[axis].limits
    grid = np.unique(np.clip(np.r_[-1e15, _GRID, 1e15], max(low, -1e15), min(high, 1e15)))
    signs = np.sign(residuals(along(through, axis, grid)))
    rows, gaps = np.nonzero(signs[:, 1:] * signs[:, :-1] < 0)
    if not rows.size:
        return np.empty(0)
    chosen = np.unique(np.linspace(0, len(rows) - 1, MAX_ROOTS).astype(int))
    found = elementwise.find_root(
        lambda u, row: residuals(along(through, axis, u))[row.astype(int), np.arange(len(u))],
        (grid[gaps[chosen]], grid[gaps[chosen] + 1]),
        args=(rows[chosen],),
        tolerances={"xatol": 1e-14},
        maxiter=60,
    )
    return found.x[np.isfinite(found.x)]
