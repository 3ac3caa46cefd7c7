"""Safeguards against mass that the panels' own error estimates cannot see.

It may lie between two nodes, beyond the last place where the density is known, or in the few
floats that are left out at an edge of the support.
"""

import numpy as np

from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.panels.chebyshev import DEGREE, NODES, Panels
from tableball.integrate.safeguards.rays import LEVEL_MASS_SLOPE
from tableball.integrate.target import Axis, Diverges, is_possible

PEAK_SAFETY = 2.0  # the factor on the rise that a concave peak could have
SIGN_ONLY = 1e-305  # a factor that leaves a difference of penalties its sign, and next to no size
STEEPEST_RISE = 1e300  # between two nodes, so that extending it does not overflow

OVERFLOW_E_FOLDS = 200.0  # so far out, a density of zero is an overflow and not the support's end
CUT_OFF_DEPTH = 18.0  # nats below the whole mass (1e-8), at which a tail may be cut off unseen
TREND_E_FOLDS = 20.0  # only so far out is a level stretch taken to go on for ever
TREND_START = 0.9  # the trend is measured from this share of the way to the cut-off
TRENDS_MEASURED = 4  # at the highest cut-offs. A plane has some on each of hundreds of slices


def peak_bounds(panels: Panels) -> Array:
    """Return how high the log density might rise between the nodes of each panel.

    A mode far narrower than the nodes' spacing still shows in logs, as a node that stands above
    both its neighbours. Extending the slope on each side across the gap on the other bounds the
    peak, if the log density is concave there. A peak that leaves no trace at any node is missed.
    """
    # The gaps between nodes are numbered in one sequence, so a peak may straddle two panels.
    rises = _rises(panels.logs).ravel()
    widths = (panels.half[:, None] * np.diff(NODES)).ravel()
    up = np.flatnonzero((rises[:-1] >= 0) & (rises[1:] <= 0))
    down = up + 1
    ratio = widths[down] / widths[up]
    further_rise = np.maximum(rises[up] * ratio, -rises[down] / ratio)
    heights = panels.logs[:, 1:].ravel()[up] + PEAK_SAFETY * further_rise

    left, right = up // DEGREE, down // DEGREE
    support_ends = is_possible(panels.logs[left, -1]) != is_possible(panels.logs[right, 0])
    apart = (panels.line[left] != panels.line[right]) | ((left != right) & support_ends)
    heights[apart] = -np.inf
    bounds = np.full(len(panels.line), -np.inf)
    np.fmax.at(bounds, left, heights)
    np.fmax.at(bounds, right, heights)
    return bounds


def _rises(logs: Array) -> Array:
    """Return the rise in log density from each node to the next, where that tells of a slope."""
    rises, possible, infinite = np.diff(logs, axis=1), is_possible(logs), np.isinf(logs)
    rises[possible[:, 1:] != possible[:, :-1]] *= SIGN_ONLY
    rises[infinite[:, 1:] | infinite[:, :-1]] = 0
    return np.clip(rises, -STEEPEST_RISE, STEEPEST_RISE)


def check_tails(panels: Panels, log_masses: Array, axis: Axis) -> None:
    """Refuse if the density still matters where it is cut off, by NaN or by the axis's limit.

    So no integral is returned whose integrand was still large when last seen. Nothing is known of
    a density that dies away and then rises again beyond the cut-off.

    Raises
    ------
    Diverges
        If the density is level or rising at a far cut-off.
    NotConverged
        At any other cut-off that matters.
    """
    t, logs = panels.t.ravel(), panels.logs.ravel()
    line, remoteness = np.repeat(panels.line, len(NODES)), axis.remoteness(np.sinh(t))
    possible, far = is_possible(logs), remoteness > OVERFLOW_E_FOLDS
    unknown = np.isnan(logs) | (far & ~possible)
    line_ends = line[1:] != line[:-1]
    last_known = np.r_[unknown[1:] | line_ends, True]
    first_known = np.r_[True, unknown[:-1] | line_ends]
    matters = possible & (logs > log_masses[line] - CUT_OFF_DEPTH)
    cut_offs = np.flatnonzero((first_known | last_known) & matters)
    if not cut_offs.size:
        return
    for node in cut_offs[np.argsort(-logs[cut_offs])][:TRENDS_MEASURED]:
        on_line = possible & (line == line[node])
        if _stays_level(t[on_line], logs[on_line], t[node], logs[node], axis):
            raise Diverges(axis)
    reason = "falls off too slowly" if far[cut_offs[0]] else "is NaN right beside where it is large"
    raise NotConverged(f"along {axis.name}, the density {reason}")


def _stays_level(t: Array, logs: Array, end: float, log_at_end: float, axis: Axis) -> bool:
    """Say whether the mass in each e-fold has stopped falling, on the way to a far end."""
    start = np.abs(t - TREND_START * end).argmin()
    places, heights = np.array([t[start], end]), np.array([logs[start], log_at_end])
    if axis.infinite_ends is not None:  # then it is u that counts the e-folds, and not t
        heights -= np.log(np.cosh(places))
    inner, outer = axis.remoteness(np.sinh(places))
    rise = heights[1] - heights[0]
    return bool(outer > max(inner, TREND_E_FOLDS) and rise > LEVEL_MASS_SLOPE * (outer - inner))


def share_in_gaps(panels: Panels, log_masses: Array) -> Array:
    """Return the share of each line's mass that is left out at the edges of its support.

    It is added to the error, so that a support only a few floats wide is refused. The density is
    taken to be as high in a gap as beside it, which understates a pole.
    """
    gaps = np.diff(panels.centre) - panels.half[1:] - panels.half[:-1]
    logs = panels.plain_logs
    before, after = logs[:-1, -1], logs[1:, 0]
    at_edge = (panels.line[1:] == panels.line[:-1]) & (np.isinf(before) != np.isinf(after))
    line = panels.line[1:][at_edge]
    densities = np.exp(np.maximum(before, after)[at_edge] - log_masses[line])
    return np.bincount(line, gaps[at_edge] * densities, len(log_masses))
