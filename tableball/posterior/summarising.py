"""The summary of a whole posterior, in which some variables may have no marginal."""

import warnings
from collections.abc import Mapping

import pandas as pd

from tableball.errors import Refusal, RefusalKind, attempt
from tableball.graph.reading import Reading
from tableball.marginals.marginal import Marginal
from tableball.marginals.summary import summary_of
from tableball.text import element_names

CALLER_OF_SUMMARY = 3  # the stack level of the user's call to `Posterior.summary`


def summary_of_all(
    outcomes: Mapping[str, Marginal | Refusal], reading: Reading, ci_prob: float | None
) -> pd.DataFrame:
    """Return the rows of each variable in turn.

    A variable is left out if no method applies to it. If one applies and fails, that should not
    pass unnoticed: its rows are NaN, and a warning gives the reason.
    """
    no_rows = summary_of([], ci_prob).astype(float)
    frames = []
    for name, outcome in outcomes.items():
        if isinstance(outcome, Marginal):
            frames.append(summary_of([outcome], ci_prob))
        elif outcome.kind is not RefusalKind.NO_ROUTE:
            message = f"the summary of {name} is NaN ({outcome.kind}): {outcome.reason}"
            warnings.warn(message, stacklevel=CALLER_OF_SUMMARY)
            frames.append(no_rows.reindex(_row_names(reading, name)))
    table = pd.concat(frames) if frames else no_rows
    return table[[column for column in [*no_rows.columns, "probability"] if column in table]]


def _row_names(reading: Reading, name: str) -> list[str]:
    expr = attempt(reading.value_of, name)
    if isinstance(expr, Refusal):  # even its shape is unknown
        return [name]
    return element_names(name, list(reading.snapshot.coords_of(name, expr.shape).values()))
