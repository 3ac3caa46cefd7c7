"""Rewrite the terms of a log density that have many rows, so that they are quick to add up.

Rows of no weight are dropped, equal rows are taken once, a factor that all rows share is taken out
of the sum, and what is left is added up in tiles. The result is a *shortcut*: it is NaN wherever it
is in doubt, and there the term is evaluated as it was written. So the far ends keep their meaning.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, footprint, node
from tableball.expr.row_formulas import RowFormula
from tableball.expr.terms import Term
from tableball.expr.tiles import RowSum, Step

MANY_ROWS = 32  # with fewer, a term takes about as long to rewrite as to evaluate


def quick_joint(terms: Iterable[Term]) -> Expr:
    """Return the sum of some terms, as an expression to be evaluated, and not to be inspected."""
    return a.joint(_shortcut(term) or term.value() for term in terms)


def _shortcut(term: Term) -> Expr | None:
    """Return a quicker expression for the total of a term, if there is one."""
    weight, statistic, base = term
    if base.size < MANY_ROWS or statistic != 1 or weight.variables or not base.variables:
        return None
    # Discrete values can tie exactly with the data, and a change of rounding could break a tie.
    if any(variable.discrete for variable in base.variables):
        return None
    weights = weight.data.ravel()
    if not weights.any() or not np.isfinite(weights).all():
        return None
    if (quick := _weighted_sum(weights, base)) is None:
        return None
    return node("shortcut", [quick], (), a.total(term.value()))


def _weighted_sum(weights: Array, x: Expr) -> Expr | None:
    """Return the weighted sum of the elements, or None if they have to be computed whole."""
    if x.op in ("mul", "weigh", "div"):
        left, right = x.args
        if right.size == 1 or (left.size == 1 and x.op != "div"):
            shared, rows = (right, left) if right.size == 1 else (left, right)
            if (total := _weighted_sum(weights, rows) if rows.variables else None) is not None:
                op = "div" if x.op == "div" else "mul"
                return _unless_infinite(a.apply(op, total, layout.reshape(shared, ())))
    index = np.flatnonzero(weights)
    formula = RowFormula(x, index)
    if formula.inputs.size > x.size or footprint([formula.inputs])[1] >= footprint([x])[1]:
        return None
    row_sum = RowSum(*_without_repeats(formula.steps, weights[index]))
    total = node("row_sum", [formula.inputs], (), row_sum)
    return _unless_infinite(total) if weights.min() < 0 < weights.max() else total


def _unless_infinite(total: Expr) -> Expr:
    """Doubt an infinite total. Row by row, it might have been ∞ - ∞ or 0·∞, or not overflowed."""
    return a.switch(a.apply("eq", a.apply("abs", total), np.inf), np.nan, total)


def _without_repeats(steps: Sequence[Step], weights: Array) -> tuple[Sequence[Step], Array]:
    """Take equal rows once, with their weights added, and put equal weights side by side."""
    if len(steps) == 1 and steps[0].has_rows:  # a sum of affine rows is one affine row
        return [steps[0]._replace(data=(weights @ steps[0].data)[None])], np.ones(1)
    tables = [step.data for step in steps if step.has_rows]
    order = np.argsort(_fingerprints(tables, len(weights)), kind="stable")
    starts = np.flatnonzero(~_repeats_previous(tables, order))
    if len(starts) == len(weights) and (weights == weights[0]).all():
        return steps, weights
    weights = np.add.reduceat(weights[order], starts)
    by_weight = np.argsort(weights, kind="stable")
    return [step.at(order[starts][by_weight]) for step in steps], weights[by_weight]


def _fingerprints(tables: Sequence[Array], height: int) -> Array:
    """Return a number for each row, which equal rows share and others seldom do."""
    fingerprints, used = np.zeros(height), 0
    with np.errstate(all="ignore"):
        for table in tables:
            multipliers = np.sin(1 + used + np.arange(table.shape[1]))
            used += table.shape[1]
            if isinstance(table, np.ndarray):  # BLAS may round two equal rows differently
                fingerprints += np.einsum("ij,j->i", table, multipliers)
            else:
                fingerprints += table @ multipliers
    return fingerprints


def _repeats_previous(tables: Sequence[Array], order: Array) -> Array:
    """Say which rows, taken in this order, equal the one before them in every table."""
    candidates = np.arange(1, len(order))
    for table in tables:
        if isinstance(table, np.ndarray):
            for column in table.T:
                candidates = candidates[column[order[candidates]] == column[order[candidates - 1]]]
        elif len(candidates):
            differences = (table[order[candidates]] != table[order[candidates - 1]]).sum(axis=1)
            candidates = candidates[differences == 0]
    repeats = np.zeros(len(order), dtype=bool)
    repeats[candidates] = True
    return repeats
