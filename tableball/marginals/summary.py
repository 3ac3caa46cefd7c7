"""A table of figures for some marginals, and the HTML that a notebook shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from math import prod
from typing import Protocol

import numpy as np
import pandas as pd
from arviz_base import rcParams
from numpy.typing import ArrayLike

from tableball.errors import Refusal, attempt
from tableball.expr.kernels import Array
from tableball.marginals.sketch import Sketchable, sketches
from tableball.text import element_names

MAX_ROWS = 20
MAX_SHOWN_ELEMENTS = 100  # of one marginal, beyond which it is too slow to describe unasked
TOO_LARGE = "<br>Too large to show: use <code>summary</code>."
# Without these classes, a label with dollar signs is typeset as mathematics.
PLAIN_TEXT = 'class="tex2jax_ignore mathjax_ignore"'

MEAN, SD, LOW, HIGH, PROBABILITY = range(5)  # the places of the figures in a row
# The standard errors of the mean or probability, of the sd, and of the worse end of the interval.
ERROR_COLUMNS = ["mcse_mean", "mcse_sd", "mcse_eti"]
MEAN_ERROR, SD_ERROR, INTERVAL_ERROR = range(3)  # their places


class Summarisable(Sketchable, Protocol):
    """What a summary reads from a `Marginal`, which itself shows a summary in a notebook."""

    def mean(self) -> Array: ...  # noqa: D102
    def std(self) -> Array: ...  # noqa: D102
    def interval(self, confidence: ArrayLike) -> tuple[Array, Array]: ...  # noqa: D102
    def pmf(self, k: ArrayLike) -> Array: ...  # noqa: D102


@dataclass
class Rows:
    """One variable's rows: one for each element or, if it has labels, for each of their states.

    Attributes
    ----------
    figures : ndarray
        A column for each place from `MEAN` to `PROBABILITY`. They start as NaN.
    errors : ndarray
        In step with `ERROR_COLUMNS`.
    methods : ndarray of str
    needs_method : bool
        Whether any figure is not what the variable's marginal would give.
    """

    names: list[str]
    has_labels: bool = False
    needs_method: bool = False
    figures: Array = field(init=False)
    errors: Array = field(init=False)
    methods: Array = field(init=False)

    def __post_init__(self) -> None:
        self.figures = np.full((len(self.names), PROBABILITY + 1), np.nan)
        self.errors = np.zeros((len(self.names), len(ERROR_COLUMNS)))
        self.methods = np.full(len(self.names), "", dtype=object)

    @classmethod
    def of(cls, name: str, coords: Mapping[str, Array], labels: Sequence[object] | None) -> "Rows":
        """Return a variable's rows, with no figures yet."""
        names = element_names(name, list(coords.values()))
        if labels is None:
            return cls(names)
        return cls([f"{each} = {label}" for each in names for label in labels], has_labels=True)


def interval_probability(ci_prob: float | None) -> float:
    """Check the probability of a summary's intervals, which by default is ArviZ's."""
    ci_prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    if not 0 <= ci_prob <= 1:
        raise ValueError(f"ci_prob must be a probability, such as 0.9, not {ci_prob}")
    return ci_prob


def table_of(variables: Sequence[Rows], ci_prob: float) -> pd.DataFrame:
    """Return the rows of each variable in turn, with only the columns that some row needs."""
    every = [*variables] or [Rows([])]
    titles = ["mean", "sd", f"eti{100 * ci_prob:g}_lb", f"eti{100 * ci_prob:g}_ub", "probability"]
    has_labels = [rows.has_labels for rows in every]
    is_shown = np.array([not all(has_labels)] * PROBABILITY + [any(has_labels)])
    table = pd.DataFrame(
        np.vstack([rows.figures for rows in every])[:, is_shown],
        [name for rows in every for name in rows.names],
        [title for title, shown in zip(titles, is_shown, strict=True) if shown],
    )
    if any(rows.needs_method for rows in every):
        table[ERROR_COLUMNS] = np.vstack([rows.errors for rows in every])
        table["method"] = np.concatenate([rows.methods for rows in every])
    return table


def state_probabilities(marginal: Summarisable) -> Array:
    """Return the probability of each labelled state, in the order of its rows."""
    states = range(len(marginal.labels or ()))
    return np.stack([marginal.pmf(k) for k in states], axis=-1).ravel()


def summary_of(marginals: Sequence[Summarisable], ci_prob: float | None = None) -> pd.DataFrame:
    """Return the marginals' own figures, however long they take. One that is refused is NaN."""
    ci_prob, variables = interval_probability(ci_prob), []
    for marginal in marginals:
        variables.append(rows := Rows.of(marginal.name, marginal.coords, marginal.labels))
        if rows.has_labels:  # labels have no mean
            rows.figures[:, PROBABILITY] = state_probabilities(marginal)
            continue
        mean = attempt(marginal.mean)
        sd = mean if isinstance(mean, Refusal) else attempt(marginal.std)
        interval = attempt(marginal.interval, ci_prob)
        low, high = (interval, interval) if isinstance(interval, Refusal) else interval
        for place, figure in enumerate((mean, sd, low, high)):
            if not isinstance(figure, Refusal):
                rows.figures[:, place] = np.ravel(figure)
    return table_of(variables, ci_prob)


def as_html(title: str, details: str, body: str, lines: Sequence[str] = ()) -> str:
    """Return a heading, any lines of text, and a body that is already HTML."""
    html = f"<b>{escape(title)}</b>{escape(details)}"
    if lines:
        shown = lines if len(lines) <= MAX_ROWS else [*lines[:MAX_ROWS], "..."]
        text = "\n".join(shown)
        html += f"<pre>{escape(text)}</pre>"
    return f"<div {PLAIN_TEXT}>{html}{body}</div>"


def table_html(table: pd.DataFrame, curves: str | Refusal = "") -> str:
    """Return a summary as HTML, under any curves. The figures can stand without those."""
    above = "<br>" if isinstance(curves, Refusal) else curves
    shown = table.dropna(axis=1, how="all")
    return above + shown.to_html(max_rows=MAX_ROWS, float_format="{:.4g}".format, na_rep="")


def marginal_html(marginal: Summarisable) -> str:
    """Return the curves and the figures of a marginal that has no posterior to draw from."""
    if prod(marginal.shape) > MAX_SHOWN_ELEMENTS:
        return TOO_LARGE
    return table_html(summary_of([marginal]), attempt(sketches, marginal))
