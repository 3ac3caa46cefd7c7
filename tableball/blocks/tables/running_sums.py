"""Turn a sum over many discrete elements into a chain of running totals.

A table over all n elements of a sum of Bernoullis would have 2ⁿ cells. With a hidden variable for
each partial sum, and the condition that total[i] = total[i - 1] + element[i], there are n tables of
about n² cells. This is the temporal decomposition of causal independence (Heckerman 1993, "Causal
independence for knowledge acquisition and inference").
"""

from collections.abc import Sequence

import numpy as np

from tableball.blocks.contract import States
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, Shape, Variable, constant, fold, rebuilt
from tableball.expr.ranges import Range
from tableball.expr.summands import LONG, summands

_ACCUMULATING = ("add", "sub", "maximum", "minimum", "and", "or")  # written out, as in a + b + ...
_SUFFIX = " (running total)"


def with_running_sums(states: States, terms: Sequence[Expr]) -> tuple[States, list[Expr]]:
    """Return the same model with hidden variables for the totals. Their terms come first."""
    all_scalar = all(variable.size == 1 for variable in states)
    if all_scalar and all(len(term.variables) <= LONG for term in terms):
        return dict(states), list(terms)
    totals = _HiddenTotals(states)
    rewritten = fold(terms, totals.rewrite, {})
    ties = [a.require(constant(0.0), condition) for condition in totals.conditions]
    return totals.states, ties + rewritten


class _HiddenTotals:
    """The variables that stand in for sums, and the conditions that tie them to their summands."""

    def __init__(self, states: States) -> None:
        self.states = dict(states)
        self.conditions: list[Expr] = []

    def rewrite(self, step: Expr, args: list[Expr]) -> Expr:
        """Return an operation on its rewritten arguments, or a hidden total in its place."""
        step = rebuilt(step, args)
        is_discrete = step.variables and step.variables <= self.states.keys()
        if not (is_discrete and np.isfinite(step.range[:2]).all()):
            return step
        if (rows := summands(step)) is not None and rows.shape[1] > LONG:
            return self._chain(step, rows)
        is_whole_scalar = step.range.integer and step.size == 1
        if step.op in _ACCUMULATING and is_whole_scalar and len(step.variables) >= LONG:
            return self._subtotal(step)
        return step

    def _chain(self, total: Expr, rows: Expr) -> Expr:
        """Stand in for a sum along rows, by the last of their running totals."""
        length = rows.shape[1]
        low, high = length * min(rows.range.low, 0), length * max(rows.range.high, 0)
        running = self._variable(total, rows.shape, low, high)
        position = np.arange(length)
        previous = layout.take(running, np.s_[:, np.maximum(position - 1, 0)])
        previous = a.mul(position > 0, previous)  # the first has nothing before it
        self.conditions.append(a.apply("eq", running, a.add(previous, rows)))
        return layout.reshape(layout.take(running, np.s_[:, -1]), total.shape)

    def _subtotal(self, step: Expr) -> Expr:
        """Stand in for a written-out sum so far, so that the rest of it sees only one variable."""
        subtotal = self._variable(step, step.shape, step.range.low, step.range.high)
        self.conditions.append(a.apply("eq", subtotal, step))
        return subtotal

    def _variable(self, source: Expr, shape: Shape, low: float, high: float) -> Variable:
        name = min(v.name.removesuffix(_SUFFIX) for v in source.variables) + _SUFFIX
        variable = Variable(name, shape, Range(low, high, integer=True))
        self.states[variable] = range(int(low), int(high) + 1)
        return variable
