"""Take observations out of a plate, by reweighting the nodes of their own groups.

Without its observations a group is wider, so its rule grows until it has resolved that form too.
"""

from collections.abc import Callable

import numpy as np

from tableball.blocks.folds import CHANGES, TWICE_TOLERANCE, Folds, LogRatios
from tableball.expr import layout
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, linear
from tableball.expr.nodes import PointDict, batch_of
from tableball.plates.cohort import cohorts_of
from tableball.plates.grid import Errors, Grid, errors_of, normalised, worst_of
from tableball.plates.groups import NO_GROUP, Groups
from tableball.plates.integrals import UNRESOLVED, Integrals, Refinement

MOST_NODES = {1: 1_000, 2: 20_000, 3: 200_000}  # of a rule, by its dimensions
ERROR_MARGIN = 3  # a ratio has the errors of two integrals, which are each held to the tolerance
LARGEST_LOG_DENSITY = 1e10  # taking a larger one from a sum would leave too few digits
MEMBERS_TOGETHER = 256  # in a cohort, whose rule is as large as its hardest member needs


def plate_ratios(
    folds: Folds,
    groups: Groups,
    integrals_of: Callable[[Groups, Array], Integrals],
    tolerance: float,
) -> LogRatios | None:
    """Return the log ratios, if each observation involves only one group's integrated elements."""
    rows = folds.log_densities
    by_row = groups.with_queries([rows])
    if not rows.variables.isdisjoint(groups.eliminated) or by_row.count != groups.count:
        return None
    if (by_row.of_queries == NO_GROUP).any():
        return None
    # A cell is what one fold has of one group. Groups are independent, so their ratios multiply.
    cells, labels = np.unique(folds.labels * groups.count + by_row.of_queries, return_inverse=True)
    groups = groups.with_queries([Folds(rows, labels).totals])
    group = groups.of_queries
    # Groups with the same data are integrated once, and their cells correspond in order.
    keys = groups.representatives[group] * len(cells) + layout.ranks_within(group)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    by_fold = selection(cells // groups.count, folds.count).T @ selection(firsts[which], len(cells))
    distinct = np.unique(groups.representatives[group])
    cohorts = cohorts_of(groups, distinct, MEMBERS_TOGETHER)
    pieces = [_Reweighted(integrals_of(groups, members), tolerance) for members in cohorts]

    def log_ratios(point: PointDict) -> Array:
        found = np.zeros((len(cells), len(CHANGES), batch_of(point)))
        for piece in pieces:
            piece.fill_in(found, point)
        return linear(2, by_fold, found).swapaxes(0, 1)

    return log_ratios


class _Reweighted:
    """One cohort's integrals, with each cell left out and counted twice."""

    def __init__(self, integrals: Integrals, tolerance: float) -> None:
        self._integrals, self._cohort, self._is_tuned = integrals, integrals.cohort, False
        self._refinement = Refinement(tolerance, MOST_NODES[self._cohort.dimensions])
        self._tolerances = tolerance, max(tolerance, TWICE_TOLERANCE)

    def fill_in(self, found: Array, point: PointDict) -> None:
        """Write the log ratios of its own cells, by cell, change and point."""
        if not self._is_tuned:
            self._tune({key: x[..., :1] for key, x in point.items()})
        places = self._cohort.query_places[:, None]
        settled = self._integrals.settled(point, batch_of(point), self._judged, self._refinement)
        for points, logs, error, _ in settled:
            for change, own in enumerate(logs):
                found[places, change, points] = np.where(error < UNRESOLVED, own, np.nan)

    def _tune(self, point: PointDict) -> None:
        """Start from the reach that one point needs, so that the others need not grow theirs."""
        [settled] = self._integrals.settled(point, 1, self._judged, self._refinement)
        first = self._integrals.first_rule
        reach = max(first.reach, settled.rule.reach)
        self._integrals.first_rule, self._is_tuned = first._replace(reach=reach), True

    def _judged(self, grid: Grid) -> tuple[list[Array], Errors]:
        """Return each change's log ratios by cell and point, or NaN where the rule falls short."""
        cohort, members = self._cohort, self._cohort.query_members
        [values] = cohort.evaluate(cohort.queries, grid.given, grid.u)
        values = np.where(np.abs(values) < LARGEST_LOG_DENSITY, values, np.nan)
        log_terms, log_mass = grid.log_terms[members], grid.log_mass[members]
        own_error = (np.abs(grid.errors.roughness) + grid.errors.truncation)[members]
        found, errors = [], [grid.errors]
        for change, tolerance in zip(CHANGES.ravel(), self._tolerances, strict=True):
            changed = log_terms + change * values
            shares, changed_mass = normalised(changed)
            roughness, truncation, reach = errors_of(grid.rule, shares, np.isnan(changed))
            is_known = own_error + np.abs(roughness) + truncation <= ERROR_MARGIN * tolerance
            found.append(np.where(is_known, changed_mass - log_mass, np.nan))
            scale = self._tolerances[0] / tolerance
            errors.append(Errors(scale * roughness, scale * truncation, reach))
        # Capped, so that `UNRESOLVED` marks only a hidden mode, and one hard cell spoils no other.
        roughness, truncation, reach = worst_of(*errors)
        return found, Errors(np.fmin(roughness, 1), np.fmin(truncation, 1), reach)
