"""Adaptive Clenshaw-Curtis quadrature: halve panels until a density is resolved on each.

Each round halves, on all the lines at once, every panel whose interpolant has too large an error
or that may hide a peak between its nodes. Gonnet (2012, "A review of error estimation in adaptive
quadrature") surveys methods of this kind.
"""

from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.panels import checks
from tableball.integrate.panels.chebyshev import ROUNDING_DEPTH, LineDensity, Panels
from tableball.integrate.panels.peaks import cut_round_peak
from tableball.integrate.target import IMPOSSIBLE, Axis, is_possible

EDGE_SHIFT = 0.0137  # keeps the first nodes off 0, where densities often misbehave
# In t. The first panels are narrow at ordinary magnitudes, and ever wider beyond.
FIRST_EDGES = EDGE_SHIFT + np.array(
    [-28, -14, -8, -5, -3, -1.8, -0.9, 0, 0.9, 1.8, 3, 5, 8, 14, 28]
)

LIGHTEST_SHARE = 1e-8  # of the mass. Lighter panels are held to the same error as one of this share
LOG_ROUNDING = 1e-15  # the relative error of a log density, which no halving can remove
FULL_ACCURACY_DEPTH = 5.0  # nats. A slice within this of the heaviest is resolved as finely as it

# A peak is chased if it may rise above its panel's highest node by this many nats,
PEAK_SLACK = 1.0
PEAK_SLACK_PER_DEFICIT = 0.1  # and this many more for each nat by which its slice is too light,
PEAK_SLACK_FOR_ROUNDING = 100 * LOG_ROUNDING  # and this share of the log density.

# Noise from rounding does not go away, however many panels it is spread over. So a line is left as
# it is once a round would halve this many of its panels, which is fewer if its error is small.
MAX_SPLITS, MAX_SPLITS_WHEN_NEAR = 5000, 200
NEAR_TOLERANCES = 30  # a line's error is small if it is what this many panels are allowed
MAX_CUT_OFFS = 4  # panels with a NaN that are halved at once on a line. More than this is noise


class Resolved(NamedTuple):
    """Panels that cover some lines, and the relative error of each line's integral."""

    panels: Panels
    errors: Array


def resolve(
    density: LineDensity,
    lines: int,
    axis: Axis,
    breakpoints: Array,
    tolerance: float,
    heaviest: float | None = None,
    breaks: Array | None = None,
) -> Resolved:
    """Cover each of several lines with panels, from one limit of its axis to the other.

    Parameters
    ----------
    density : callable
    lines : int
    axis : Axis
        The coordinate that runs along the lines.
    breakpoints : ndarray
        Coordinates at which to have the edge of a panel, and so a node, from the start.
    tolerance : float
        The share of a line's mass by which one panel's interpolant may be off.
    heaviest : float, optional
        If the lines are slices of one integral, the largest log mass of any slice so far. A much
        lighter slice is then resolved only as finely as the whole needs.
    breaks : ndarray, optional
        Known kinks and jumps, as in `features.Breaks`. A panel is cut at one, and not halved.
    """
    low, high = np.arcsinh(axis.limits)
    edges = np.clip(np.r_[low, FIRST_EDGES, np.arcsinh(breakpoints), high], low, high)
    active = Panels.between(density, lines, np.unique(edges))
    finished, errors, deficits = [], np.zeros(lines), np.zeros(lines)
    with np.errstate(all="ignore"):
        while True:
            if lines == 1 and breaks is None:
                active = cut_round_peak(active, density)
            line = active.line
            log_masses = np.maximum(active.log_masses(lines), IMPOSSIBLE)
            if heaviest is not None:
                heaviest = max(heaviest, log_masses.max())
                deficits = np.maximum(heaviest - log_masses - FULL_ACCURACY_DEPTH, 0)
            split, panel_errors = _unresolved(active, log_masses[line], deficits[line], tolerance)
            split &= ~_on_a_ragged_edge(active, split, lines)
            line_errors = np.bincount(line, panel_errors, lines)
            errors[line] = line_errors[line]
            busy = _worth_going_on(np.bincount(line, split, lines), line_errors, tolerance)[line]
            finished.append(active.only(~busy))
            if not busy.any():
                break
            active = active.only(busy).split(split[busy], density, breaks)
        panels = Panels.joined(*finished)
        log_masses = panels.log_masses(lines)
        wholes = log_masses if heaviest is None else np.maximum(log_masses, heaviest)
        checks.check_tails(panels, wholes, axis)
        return Resolved(panels, errors + checks.share_in_gaps(panels, log_masses))


def _unresolved(
    panels: Panels, log_mass: Array, deficit: Array, tolerance: float
) -> tuple[Array, Array]:
    """Return which panels to halve, and each one's error as a share of its line's mass.

    For each panel, `log_mass` is that of its line, and `deficit` is the number of nats by which
    that line may be less accurate because it is light.
    """
    share, error = panels.shares(log_mass)
    # The root holds light panels to a smaller error, which keeps tail probabilities accurate.
    allowed = tolerance * np.sqrt(share + LIGHTEST_SHARE) * np.exp(deficit)
    inaccurate = error > allowed + LOG_ROUNDING * np.abs(log_mass)
    return (inaccurate | _may_hide_a_peak(panels, log_mass, deficit)) & panels.divisible, error


def _may_hide_a_peak(panels: Panels, log_mass: Array, deficit: Array) -> Array:
    """Say which panels may have a peak between their nodes that is heavy enough to matter."""
    peak = checks.peak_bounds(panels)
    slack = (
        PEAK_SLACK + PEAK_SLACK_PER_DEFICIT * deficit + PEAK_SLACK_FOR_ROUNDING * np.abs(log_mass)
    )
    # On a line with no mass so far, any rise in the penalties may lead to the support.
    slack = np.where(is_possible(log_mass), slack, 0)
    rises = peak > np.fmax.reduce(panels.logs, axis=1) + slack
    matters = peak + np.log(panels.half) > log_mass - ROUNDING_DEPTH + deficit / 2
    return rises & matters


def _on_a_ragged_edge(panels: Panels, split: Array, lines: int) -> Array:
    """Say which panels lie where rounding decides at random whether the density is known.

    Such an edge has no end of detail. This only saves time: the panels' errors still count, and
    `checks.check_tails` still refuses if the density is large there.
    """
    is_cut_off = split & np.isnan(panels.logs).any(axis=1)
    return is_cut_off & (np.bincount(panels.line, is_cut_off, lines) > MAX_CUT_OFFS)[panels.line]


def _worth_going_on(splits: Array, errors: Array, tolerance: float) -> Array:
    """Say which lines have panels to halve, but not so many that the error must be noise."""
    most = np.where(errors > NEAR_TOLERANCES * tolerance, MAX_SPLITS, MAX_SPLITS_WHEN_NEAR)
    return (splits > 0) & (splits < most)
