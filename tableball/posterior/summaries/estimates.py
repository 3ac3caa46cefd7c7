"""Fill in, from draws, the figures of a variable that its marginal could not give quickly."""

from functools import partial

import numpy as np

from tableball.expr.incidence import incidence
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr
from tableball.marginals.light_tails import has_light_tails
from tableball.marginals.marginal import missing_mean
from tableball.marginals.summary import (
    HIGH,
    INTERVAL_ERROR,
    LOW,
    MEAN,
    MEAN_ERROR,
    PROBABILITY,
    SD,
    SD_ERROR,
    Rows,
)
from tableball.posterior.summaries.budget import Budget
from tableball.posterior.summaries.draws import Values
from tableball.posterior.summaries.existence import Verdict, probed_verdicts
from tableball.solving.solution import Solution

# What the probes of a variable's tails may take, however little of the budget is left: in all,
# and for each value that was drawn.
PROBE_OPERATIONS, PROBE_COST = 1e8, 20

NOTES = {
    Verdict.UNSETTLED: "; mean and sd may not exist",
    Verdict.NO_MEAN: "; no mean or sd exists",
    Verdict.NO_SD: "; no sd exists",
    Verdict.BOTH: "",
}


def fill_probabilities(rows: Rows, values: Values) -> None:
    """Count each labelled state."""
    states = len(rows.names) // len(values.sorted)
    rows.figures[:, PROBABILITY], rows.errors[:, MEAN_ERROR] = values.shares_of(states)


def fill_interval(rows: Rows, values: Values, expr: Expr, ci_prob: float) -> None:
    """Read the ends of the interval off the sorted draws."""
    if ci_prob == 1:  # no number of draws reaches the ends of the support
        rows.figures[:, [LOW, HIGH]] = expr.range[:2]
        return
    ends, errors = values.quantiles(np.array([1 - ci_prob, 1 + ci_prob]) / 2)
    rows.figures[:, [LOW, HIGH]], rows.errors[:, INTERVAL_ERROR] = ends, errors.max(axis=1)


def fill_moments(
    rows: Rows, values: Values, expr: Expr, solution: Solution, budget: Budget
) -> Array:
    """Give each element the moments that it is known to have. Return a note on each."""
    mean, sd, mean_error, sd_error = values.moments()
    verdicts, heavy = np.full(expr.size, Verdict.BOTH), np.zeros(expr.size, dtype=bool)
    is_light = has_light_tails(solution.factors, expr)
    if not is_light:
        probe = partial(probed_verdicts, solution, expr, mean, sd)
        probed = budget.attempt(probe, PROBE_OPERATIONS + PROBE_COST * values.sorted.size)
        verdicts = np.full(expr.size, Verdict.UNSETTLED) if probed is None else probed
    if not np.isfinite(expr.range[:2]).all():
        heavy = values.has_heavy_tail(mean, sd, has_variance=is_light)
    if not is_light:  # the draws may have seen what the probes missed
        verdicts = np.where(heavy & (verdicts == Verdict.BOTH), Verdict.UNSETTLED, verdicts)

    has_mean, has_sd = verdicts >= Verdict.NO_SD, verdicts == Verdict.BOTH
    lost_mean = np.where(verdicts == Verdict.NO_MEAN, missing_mean(expr.range), np.nan)
    mean = np.where(has_mean, mean, lost_mean)
    rows.figures[:, MEAN] = mean
    rows.figures[:, SD] = np.select([has_sd, np.isnan(mean)], [sd, np.nan], np.inf)
    # Under a heavy tail, the draws' own spread says nothing of how far off they are.
    errors = np.where(heavy | ~has_sd, np.inf, [mean_error, sd_error])
    if (are_alike := has_sd & (sd == 0)).any():
        errors[:, are_alike] = _error_if_alike(expr, values.worth)[are_alike]
    rows.errors[:, [MEAN_ERROR, SD_ERROR]] = np.where([has_mean, has_sd], errors, np.nan).T
    notes = np.array([NOTES[verdict] for verdict in verdicts.tolist()], dtype=object)
    return np.where(heavy & has_sd & ~are_alike, "; tails too heavy for an error", notes)


def _error_if_alike(expr: Expr, worth: float) -> Array:
    """Return how far off an element may be whose draws are all equal, as one more could differ."""
    is_constant = np.ones(expr.size, dtype=bool)
    for variable in expr.variables:
        is_constant &= incidence(expr, {variable: 0}, variable.size).sum(axis=1) == 0
    return np.where(is_constant, 0.0, (expr.range.high - expr.range.low) / np.sqrt(worth))
