"""Choose, figure by figure, between a variable's marginal and draws.

Each marginal is asked in turn, smallest first, under a share of one budget. It stops as soon as a
forecast, or the work so far, is past that share. All that is then missing comes from one set of
draws. Nothing that earlier queries have cached is counted on, so a table is always the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tableball import limits
from tableball.errors import Refusal, attempt, warn
from tableball.marginals.marginal import Marginal
from tableball.marginals.rules import Marginals
from tableball.marginals.summary import (
    HIGH,
    LOW,
    MEAN,
    PROBABILITY,
    SD,
    Rows,
    interval_probability,
    state_probabilities,
    table_of,
)
from tableball.posterior.quantities import Quantity, marginal_of
from tableball.posterior.summaries import estimates
from tableball.posterior.summaries.budget import SHARE, Budget
from tableball.posterior.summaries.draws import Draws
from tableball.posterior.summaries.existence import Verdict
from tableball.solving.solution import Solution

type Unreadable = tuple[str, Refusal]
"""The name of a Deterministic that cannot be computed even from draws, and the reason."""


@dataclass(eq=False)
class _Entry:
    """A variable's rows, and which of their figures its marginal has given."""

    quantity: Quantity
    rows: Rows
    marginal: Marginal | None = None
    has_moments: bool = False
    has_interval: bool = False

    @property
    def is_complete(self) -> bool:
        return self.has_moments and self.has_interval


def budget_for(solution: Solution, quantities: Sequence[Quantity]) -> Budget:
    """Return a budget that grows with the cost of the solve, and of the draws that it can save."""
    drawing = Draws(solution, [quantity.expr for quantity in quantities]).operations
    return Budget(limits.SUMMARY_OPERATIONS + SHARE * (solution.plan.operations + drawing))


def summary_table(
    solution: Solution, variables: Sequence[Quantity | Unreadable], ci_prob: float | None = None
) -> pd.DataFrame:
    """Return the rows of each variable in turn."""
    ci_prob = interval_probability(ci_prob)
    every, entries = [], []
    for variable in variables:
        if isinstance(variable, Quantity):
            every.append(Rows.of(variable.name, variable.coords, variable.labels))
            if variable.expr.size:
                entries.append(_Entry(variable, every[-1]))
        else:
            every.append(Rows([variable[0]]))
            _give_up(every[-1], *variable)

    entries.sort(key=lambda entry: entry.quantity.expr.size)
    budget = budget_for(solution, [entry.quantity for entry in entries])
    marginals = Marginals(solution.afresh())
    for entry in entries:  # moments first, since draws cannot show whether those exist
        budget.attempt(partial(_ask_moments, marginals, entry))
    for entry in entries:
        budget.attempt(partial(_ask_interval, entry, ci_prob))
        _describe(solution, entry)

    missing = [entry for entry in entries if not entry.is_complete]
    draws = Draws(solution, [entry.quantity.expr for entry in missing])
    for entry in missing:
        outcome = attempt(_estimate, solution, entry, draws, budget, ci_prob)
        if isinstance(outcome, Refusal):
            _give_up(entry.rows, entry.quantity.name, outcome)
    return table_of(every, ci_prob)


def _ask_moments(marginals: Marginals, entry: _Entry) -> None:
    entry.marginal = marginal = marginal_of(marginals, entry.quantity)
    figures = entry.rows.figures
    if entry.rows.has_labels:  # labels have no mean, and no interval
        figures[:, PROBABILITY] = state_probabilities(marginal)
        entry.has_interval = True
    else:
        mean, var = marginal.mean_and_var()
        figures[:, MEAN], figures[:, SD] = np.ravel(mean), np.sqrt(np.ravel(var))
    entry.has_moments = True


def _ask_interval(entry: _Entry, ci_prob: float) -> None:
    if entry.marginal is not None and not entry.has_interval:
        low, high = entry.marginal.interval(ci_prob)
        entry.rows.figures[:, LOW], entry.rows.figures[:, HIGH] = np.ravel(low), np.ravel(high)
        entry.has_interval = True
    entry.marginal = None  # so that its memory is free for the next


def _describe(solution: Solution, entry: _Entry) -> None:
    """Name each row's method, and give the errors and the notes of the marginal's own figures."""
    rows, variables = entry.rows, entry.quantity.expr.variables
    mean, sd, probability = rows.figures[:, [MEAN, SD, PROBABILITY]].T
    method = "exact"
    if solution.is_sampled(variables):
        method = "importance"
        spread = np.where(np.isfinite(sd), sd, rows.figures[:, HIGH] - rows.figures[:, LOW])
        if rows.has_labels:
            spread = np.sqrt(probability * (1 - probability))
        rows.errors[:] = solution.error * spread[:, None]
    if not entry.is_complete:
        rows.needs_method, method = True, "draws"
        method += " for the interval" if entry.has_moments else ""
        method += " for mean and sd" if entry.has_interval else ""
    rows.methods[:] = method
    if entry.has_moments and not rows.has_labels:
        is_lost = np.isfinite(mean) & np.isnan(sd)
        rows.methods[~np.isfinite(mean)] += estimates.NOTES[Verdict.NO_MEAN]
        rows.methods[np.isfinite(mean) & np.isinf(sd)] += estimates.NOTES[Verdict.NO_SD]
        rows.methods[is_lost] += "; sd, if any, lies too far out in the tails"
        rows.needs_method |= bool(is_lost.any())


def _estimate(
    solution: Solution, entry: _Entry, draws: Draws, budget: Budget, ci_prob: float
) -> None:
    rows, expr = entry.rows, entry.quantity.expr
    values = draws.of(expr)
    if rows.has_labels:
        estimates.fill_probabilities(rows, values)
        return
    if not entry.has_interval:
        estimates.fill_interval(rows, values, expr, ci_prob)
    if not entry.has_moments:
        rows.methods += estimates.fill_moments(rows, values, expr, solution, budget)
    if (undefined := values.is_undefined).any():
        rows.figures[undefined] = rows.errors[undefined] = np.nan
        rows.methods[undefined] = "draws; undefined, as some are NaN"


def _give_up(rows: Rows, name: str, refusal: Refusal) -> None:
    """Say why a variable cannot be drawn. That should not pass unnoticed, so it also warns."""
    rows.needs_method, rows.errors[:] = True, np.nan
    rows.methods[:] = f"cannot be drawn: {refusal.reason}"
    warn(f"the summary of {name} has NaN, since it cannot be drawn: {refusal.reason}")
