"""Cut panels round a narrow peak in one step, where halving them would take several rounds.

A density that is far too narrow for a panel's polynomial often has a log that fits one well. The
peak and its curvature are then read from that, as in the Laplace approximation. This is only a
hint: the new panels have their own error estimates.
"""

import numpy as np
from numpy.polynomial import chebyshev

from tableball.integrate.panels.chebyshev import DEGREE, TO_SERIES, LineDensity, Panels

# A normal density is resolved on the panels between these edges, and is negligible beyond them.
EDGES_IN_SDS = np.array([-8.5, -5.5, -2.75, 0.0, 2.75, 5.5, 8.5])
LEAST_HALF_WIDTH = 4.0  # of a panel, in the peak's sds. A narrower one is soon resolved by halving
LEAST_GAP = 0.1  # in sds. A new edge so near to an old one would leave only a sliver
MAX_GRID_STEPS = 2  # from the highest place on a panel's grid, beyond which a peak is a guess
MAX_LOG_MISFIT = 1e-3  # nats. A log that fits its polynomial so well hides nothing between nodes

_GRID, _GRID_STEP = np.linspace(-1, 1, 65, retstep=True)
_SERIES_TO_GRID = chebyshev.chebvander(_GRID, DEGREE).T


def cut_round_peak(panels: Panels, density: LineDensity) -> Panels:
    """Return the panels of a single line, with edges round its highest peak if that is narrow."""
    if (peak := _narrow_peak(panels)) is None:
        return panels
    place, sd = peak
    edges, margin = place + sd * EDGES_IN_SDS, sd * LEAST_GAP
    left, right = panels.centre - panels.half, panels.centre + panels.half
    holds = (left[:, None] + margin < edges) & (edges < right[:, None] - margin)
    is_cut, edges = holds.any(axis=1), edges[holds.any(axis=0)]
    if not edges.size:
        return panels
    left, right = (np.sort(np.concatenate([ends[is_cut], edges])) for ends in (left, right))
    line = np.zeros(len(left), np.intp)
    pieces = Panels.evaluated(density, line, (left + right) / 2, (right - left) / 2)
    return Panels.joined(panels.only(~is_cut), pieces)


def _narrow_peak(panels: Panels) -> tuple[float, float] | None:
    """Return its place and sd in t, if the highest panel's log is smooth and sharply curved."""
    highest = panels.plain_logs.max(axis=1).argmax()
    series, half = panels.plain_logs[highest] @ TO_SERIES, panels.half[highest]
    if not np.abs(series[-2:]).sum() < MAX_LOG_MISFIT:
        return None
    logs = series @ _SERIES_TO_GRID
    top = 1 + logs[1:-1].argmax()
    before, middle, after = logs[top - 1 : top + 2]
    slope = (after - before) / (2 * _GRID_STEP)
    curvature = (2 * middle - before - after) / _GRID_STEP**2
    if not curvature > LEAST_HALF_WIDTH**2 or abs(slope / curvature) > MAX_GRID_STEPS * _GRID_STEP:
        return None
    place = _GRID[top] + slope / curvature
    return panels.centre[highest] + half * place, half / np.sqrt(curvature)
