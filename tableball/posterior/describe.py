"""Describe a posterior: how each variable was solved, and a table of figures."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from html import escape
from itertools import islice
from math import prod

import numpy as np
import pandas as pd

from tableball.errors import NoExactSolution
from tableball.exact.conjugate import Conjugate
from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.exact.solution import Solution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Variable, in_order
from tableball.forms.draws import element_names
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
        if part.outer:
            return f"{block.family.name}{given}, conjugate"
        parameters = ", ".join(_short(p[..., 0]) for p in block.parameters({}))
        return f"{block.family.name}({parameters}), conjugate"
    if isinstance(block, Gaussian):
        if part.outer or variable.size > 1:
            return f"Normal{given}, linear-Gaussian"
        mean, var = block.conditional(variable)({}).ravel()
        return f"Normal({mean:.6g}, {np.sqrt(var):.6g}), linear-Gaussian"
    if variable.discrete:
        states = part.states[variable]
        cut = f", truncated to {states[0]}..{states[-1]}" * bool(np.isinf(variable.range[:2]).any())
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
    evidence = "undefined (improper prior)" if log_evidence is None else f"{log_evidence:.6g}"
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
    if not shown:
        return "<br>Too large to show: use <code>summary</code>."
    table = summary_of(shown).dropna(axis=1, how="all")
    return table.to_html(max_rows=MAX_ROWS, float_format="{:.4g}".format, na_rep="")


def summary_of(marginals: Sequence[Marginal], ci_prob: float | None = None) -> pd.DataFrame:
    """Return a row for each element, and for each state that has a label."""
    from arviz_base import rcParams  # slow to load, and `solve` has no need of it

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
            figures[:2] = np.reshape([marginal.mean(), marginal.std()], (2, -1))
        with suppress(NoExactSolution):
            figures[2:] = np.reshape(marginal.interval(ci_prob), (2, -1))
        frames.append(pd.DataFrame(figures.T, names, columns))
    table = pd.concat(frames) if frames else pd.DataFrame(columns=columns)
    return table[[column for column in [*columns, "probability"] if column in table]]
