"""Describe a posterior: how each variable was solved, and a table of figures."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import escape
from itertools import islice
from math import prod

import numpy as np
import pandas as pd
from arviz_base import rcParams

from tableball.errors import NoExactSolution
from tableball.exact.conjugate import Conjugate
from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.exact.solution import Solution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Variable, in_order
from tableball.posterior.marginal import Marginal

MAX_ROWS = 20
# Without these classes, a label with dollar signs is typeset as mathematics.
PLAIN_TEXT = 'class="tex2jax_ignore mathjax_ignore"'


def routes(solution: Solution) -> Iterator[str]:
    """Yield a line for each free variable."""
    for variable in in_order(f.variable for f in solution.factors if f.variable):
        if variable in solution.leaves:
            yield f"{variable.name}: no evidence depends on it, so it is drawn from its parents"
        else:
            yield f"{variable.name}: {_route(solution.part_with([variable]), variable)}"


def _route(part: Part, variable: Variable) -> str:
    block, roles = part.block_of.get(variable), part.roles
    given = f" given {', '.join(v.name for v in in_order(part.outer))}" if part.outer else ""
    if isinstance(block, Conjugate):
        parameters = (
            "" if part.outer else f"({', '.join(_short(p[..., 0]) for p in block.parameters({}))})"
        )
        return f"{block.family.name}{parameters}{given}, conjugate"
    if isinstance(block, Gaussian):
        if part.outer or variable.size > 1:
            return f"Normal{given}, linear-Gaussian"
        mean, var = block.conditional(variable)({}).ravel()
        return f"Normal({mean:.6g}, {np.sqrt(var):.6g}), linear-Gaussian"
    if variable.discrete:
        states = part.states[variable]
        cut = (
            f", truncated to {states[0]}..{states[-1]}"
            if np.isinf(variable.range[:2]).any()
            else ""
        )
        return f"{len(states):,} states{cut}" + (f"{given}, table" if block else ", enumerated")
    dimensions = f"{roles.dimensions} dimension{'s' * (roles.dimensions > 1)}"
    return f"quadrature in {dimensions}, since {roles.reasons[variable]}"


def _short(values: Array) -> str:
    text = np.array2string(
        values, separator=", ", threshold=6, formatter={"float_kind": "{:.10g}".format}
    )
    return " ".join(text.split())


def posterior_html(
    solution: Solution, marginals: Iterable[Marginal], log_evidence: float | None
) -> str:
    """Return what a notebook shows of a posterior."""
    lines = list(routes(solution))
    text = "\n".join(lines[:MAX_ROWS] + ["..."] * (len(lines) > MAX_ROWS))
    evidence = (
        "undefined, under an improper prior" if log_evidence is None else f"{log_evidence:.6g}"
    )
    heading = (
        f"<b>Exact posterior</b>: log evidence {evidence}; numerical error {solution.error:.1g} sd"
    )
    table = table_html(islice(marginals, MAX_ROWS))
    return f"<div {PLAIN_TEXT}>{heading}<pre>{escape(text)}</pre>{table}</div>"


def table_html(marginals: Iterable[Marginal]) -> str:
    """Return the summary of as many marginals as are quick to describe."""
    shown: list[Marginal] = []
    with suppress(NoExactSolution):
        shown += (marginal for marginal in marginals if prod(marginal.shape) <= 5 * MAX_ROWS)
    table = summary_of(shown, rcParams["stats.ci_prob"]).dropna(axis=1, how="all")
    return (
        table.to_html(max_rows=MAX_ROWS, float_format="{:.4g}".format, na_rep="")
        if shown
        else "<br>Too large to show: use <code>summary</code>."
    )


def summary_of(marginals: Iterable[Marginal], ci_prob: float) -> pd.DataFrame:
    """Return a row for each element, and for each state that has a label."""
    eti = f"eti{100 * ci_prob:g}"
    columns, frames = ["mean", "sd", f"{eti}_lb", f"{eti}_ub"], []
    for marginal in marginals:
        places = [
            [str(marginal.coords[d][i]) for d, i in zip(marginal.dims, at, strict=True)]
            for at in np.ndindex(marginal.shape)
        ]
        names = [
            f"{marginal.name}[{', '.join(place)}]" if place else marginal.name for place in places
        ]
        if marginal.labels is not None:  # labels have no mean, so give each one's probability
            chances = np.stack(
                [marginal.pmf(k).ravel() for k in range(len(marginal.labels))], axis=1
            ).ravel()
            index = [f"{name} = {label}" for name in names for label in marginal.labels]
            frames.append(
                pd.DataFrame(
                    {"mean": chances, "sd": np.sqrt(chances * (1 - chances))}, index, columns, float
                )
            )
            continue
        figures = np.full((4, len(names)), np.nan)
        with suppress(NoExactSolution):
            figures[:2] = np.reshape([marginal.mean(), marginal.std()], (2, -1))
        with suppress(NoExactSolution):
            figures[2:] = np.reshape(marginal.interval(ci_prob), (2, -1))
        frames.append(pd.DataFrame(figures.T, names, columns))
    return pd.concat(frames) if frames else pd.DataFrame(columns=columns)
