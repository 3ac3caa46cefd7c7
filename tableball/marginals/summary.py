"""A table of figures for some marginals, and the HTML that a notebook shows."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice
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
# Without these classes, a label with dollar signs is typeset as mathematics.
PLAIN_TEXT = 'class="tex2jax_ignore mathjax_ignore"'


class Summarisable(Sketchable, Protocol):
    """What a summary reads from a `Marginal`, which itself shows a summary in a notebook."""

    def mean(self) -> Array: ...  # noqa: D102
    def std(self) -> Array: ...  # noqa: D102
    def interval(self, confidence: ArrayLike) -> tuple[Array, Array]: ...  # noqa: D102
    def pmf(self, k: ArrayLike) -> Array: ...  # noqa: D102


def as_html(
    title: str, details: str, marginals: Iterable[Summarisable], lines: Sequence[str] = ()
) -> str:
    """Return a heading, any lines of text, and a summary of the first few marginals.

    A lone marginal shows its curve too.
    """
    html = f"<b>{escape(title)}</b>{escape(details)}"
    if lines:
        shown = lines if len(lines) <= MAX_ROWS else [*lines[:MAX_ROWS], "..."]
        text = "\n".join(shown)
        html += f"<pre>{escape(text)}</pre>"
    return f"<div {PLAIN_TEXT}>{html}{_table_html(islice(marginals, MAX_ROWS))}</div>"


def _table_html(marginals: Iterable[Summarisable]) -> str:
    """Return the summary of the marginals that are quick to describe, up to the first refusal."""
    shown: list[Summarisable] = []
    small = (marginal for marginal in marginals if prod(marginal.shape) <= MAX_SHOWN_ELEMENTS)
    outcome = attempt(shown.extend, small)
    note = f"<br>{escape(outcome.reason)}." if isinstance(outcome, Refusal) else ""
    if not shown:
        return note or "<br>Too large to show: use <code>summary</code>."
    table = summary_of(shown).dropna(axis=1, how="all")
    curves = attempt(sketches, shown[0]) if len(shown) == 1 else ""
    html = "<br>" if isinstance(curves, Refusal) else curves  # the figures can stand alone
    return html + table.to_html(max_rows=MAX_ROWS, float_format="{:.4g}".format, na_rep="") + note


def summary_of(marginals: Sequence[Summarisable], ci_prob: float | None = None) -> pd.DataFrame:
    """Return a row for each element, and for each state that has a label.

    A figure that is refused is NaN. Asking the marginal for that figure gives the reason.
    """
    ci_prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    if not 0 <= ci_prob <= 1:
        raise ValueError(f"ci_prob must be a probability, such as 0.9, not {ci_prob}")
    columns, frames = ["mean", "sd", f"eti{100 * ci_prob:g}_lb", f"eti{100 * ci_prob:g}_ub"], []
    for marginal in marginals:
        names = element_names(marginal.name, list(marginal.coords.values()))
        if marginal.labels is None:
            frames.append(pd.DataFrame(_figures(marginal, ci_prob), names, columns))
        else:  # labels have no mean
            by_state = np.stack([marginal.pmf(k) for k in range(len(marginal.labels))], axis=-1)
            index = [f"{name} = {label}" for name in names for label in marginal.labels]
            frames.append(pd.DataFrame({"probability": by_state.ravel()}, index))
    if len(frames) == 1:  # joining frames would take longer than a small model's figures
        return frames[0]
    table = pd.concat(frames) if frames else pd.DataFrame(columns=columns)
    return table[[column for column in [*columns, "probability"] if column in table]]


def _figures(marginal: Summarisable, ci_prob: float) -> Array:
    """Return the mean, the sd and the ends of an interval, in a row for each element."""
    mean = attempt(marginal.mean)
    sd = mean if isinstance(mean, Refusal) else attempt(marginal.std)
    interval = attempt(marginal.interval, ci_prob)
    low, high = (interval, interval) if isinstance(interval, Refusal) else interval
    unknown = np.full(prod(marginal.shape), np.nan)
    return np.column_stack(
        [unknown if isinstance(x, Refusal) else np.ravel(x) for x in (mean, sd, low, high)]
    )
