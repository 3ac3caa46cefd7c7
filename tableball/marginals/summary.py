"""A table of figures for some marginals, and the HTML that a notebook shows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from html import escape
from itertools import islice
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from arviz_base import rcParams

from tableball.errors import NoExactSolution
from tableball.text import element_names

if TYPE_CHECKING:
    from tableball.marginals.marginal import Marginal

MAX_ROWS = 20
# Without these classes, a label with dollar signs is typeset as mathematics.
PLAIN_TEXT = 'class="tex2jax_ignore mathjax_ignore"'


def as_html(
    title: str, details: str, marginals: Iterable[Marginal], lines: Sequence[str] = ()
) -> str:
    """Return a heading, any lines of text, and a summary of the first few marginals."""
    text = "\n".join([*lines[:MAX_ROWS], *["..."] * (len(lines) > MAX_ROWS)])
    return (
        f"<div {PLAIN_TEXT}><b>{escape(title)}</b>{escape(details)}"
        + f"<pre>{escape(text)}</pre>" * bool(lines)
        + f"{_table_html(islice(marginals, MAX_ROWS))}</div>"
    )


def _table_html(marginals: Iterable[Marginal]) -> str:
    """Return the summary of as many marginals as are quick to describe."""
    shown: list[Marginal] = []
    with suppress(NoExactSolution):
        shown += (marginal for marginal in marginals if prod(marginal.shape) <= 5 * MAX_ROWS)
    if not shown:
        return "<br>Too large to show: use <code>summary</code>."
    table = summary_of(shown).dropna(axis=1, how="all")
    return table.to_html(max_rows=MAX_ROWS, float_format="{:.4g}".format, na_rep="")


def summary_of(marginals: Sequence[Marginal], ci_prob: float | None = None) -> pd.DataFrame:
    """Return a row for each element, and for each state that has a label."""
    ci_prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    if not 0 <= ci_prob <= 1:
        raise ValueError(f"ci_prob must be a probability, such as 0.9, not {ci_prob}")
    columns, frames = ["mean", "sd", f"eti{100 * ci_prob:g}_lb", f"eti{100 * ci_prob:g}_ub"], []
    for marginal in marginals:
        names = element_names(marginal.name, list(marginal.coords.values()))
        if marginal.labels is not None:  # labels have no mean
            chances = np.stack([marginal.pmf(k) for k in range(len(marginal.labels))], axis=-1)
            index = [f"{name} = {label}" for name in names for label in marginal.labels]
            frames.append(pd.DataFrame({"probability": chances.ravel()}, index))
            continue
        figures = np.full((4, len(names)), np.nan)
        with suppress(NoExactSolution):
            figures[0] = np.ravel(marginal.mean())
            figures[1] = np.ravel(marginal.std())
        with suppress(NoExactSolution):
            figures[2:] = np.reshape(marginal.interval(ci_prob), (2, -1))
        frames.append(pd.DataFrame(figures.T, names, columns))
    table = pd.concat(frames) if frames else pd.DataFrame(columns=columns)
    return table[[column for column in [*columns, "probability"] if column in table]]
