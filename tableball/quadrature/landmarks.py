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
    """Return the zeros of the residuals that look most telling, along one axis through a point."""
    residuals = problem.residuals
    if residuals is None:
        return np.empty(0)

    def points(positions: Array) -> Array:
        return np.where(np.arange(len(through))[:, None] == axis, positions, through[:, None])

    low, high = problem.axes[axis].limits
    grid = np.unique(np.clip(np.r_[-1e15, _GRID, 1e15], max(low, -1e15), min(high, 1e15)))
    signs = np.sign(residuals(points(grid)))
    rows, gaps = np.nonzero(signs[:, 1:] * signs[:, :-1] < 0)
    if not rows.size:
        return np.empty(0)
    chosen = np.unique(np.linspace(0, len(rows) - 1, MAX_ROOTS).astype(int))
    rows, gaps = rows[chosen], gaps[chosen]
    found = elementwise.find_root(
        lambda u, row: residuals(points(u))[row.astype(int), np.arange(len(u))],
        (grid[gaps], grid[gaps + 1]),
        args=(rows,),
        tolerances={"xatol": 1e-14},
        maxiter=60,
    )
    roots = np.unique(found.x[np.isfinite(found.x)])
    if len(roots) <= MAX_MARKS:
        return roots
    heights = np.nan_to_num(problem(points(roots)), nan=-1e300, neginf=-1e300)
    prominence = -np.diff(np.pad(heights, 1, mode="edge"), 2)
    best = [np.argsort(-score)[: MAX_MARKS // 2] for score in (heights, prominence)]
    return roots[np.union1d(*best)]
