"""Turn a sum over many discrete elements into a chain of running totals.

A table over all n elements would have 2^n rows. The chain's tables grow only as n^2 each.
"""

from collections.abc import Sequence

import numpy as np

from tableball.blocks.contract import States
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, Shape, Variable, constant, fold, rebuilt
from tableball.expr.ranges import Range

LONG = 8  # up to here, one table is smaller than a chain
_ACCUMULATING = ("add", "sub", "maximum", "minimum", "and", "or")  # written out, as in a + b + ...
_SUFFIX = " (running total)"


def summands(total: Expr) -> Expr | None:
    """Return the whole numbers that an expression adds up, a row for each of its elements."""
    if total.op == "sum":
        [x] = total.args
        last = range(-len(total.data), 0)
        parts = layout.move(
            x, lambda array: np.moveaxis(array, total.data, last).reshape(total.size, -1)
        )
    elif total.op == "linear" and isinstance(total.data, np.ndarray) and total.size == 1:
        parts = a.mul(total.data, layout.reshape(total.args[0], (1, -1)))
    else:
        return None
    return parts if parts.range.integer else None


def with_running_sums(states: States, terms: Sequence[Expr]) -> tuple[States, list[Expr]]:
    """Return the same model with hidden variables for the totals. Their terms come first."""
    states, links = dict(states), []
    if all(variable.size == 1 for variable in states) and all(
        len(t.variables) <= LONG for t in terms
    ):
        return states, list(terms)

    def hidden(shape: Shape, low: float, high: float, source: Expr) -> Variable:
        name = min(v.name.removesuffix(_SUFFIX) for v in source.variables) + _SUFFIX
        variable = Variable(name, shape, Range(low, high, integer=True))
        states[variable] = range(int(low), int(high) + 1)
        return variable

    def rule(step: Expr, args: list[Expr]) -> Expr:
        step = rebuilt(step, args)
        if not (
            step.variables and step.variables <= states.keys() and np.isfinite(step.range[:2]).all()
        ):
            return step
        if (parts := summands(step)) is not None and (length := parts.shape[1]) > LONG:
            running = hidden(
                parts.shape,
                length * min(parts.range.low, 0),
                length * max(parts.range.high, 0),
                step,
            )
            before = layout.take(running, np.s_[:, np.maximum(np.arange(length) - 1, 0)])
            links.append(a.apply("eq", running, a.add(a.mul(np.arange(length) > 0, before), parts)))
            return layout.reshape(layout.take(running, np.s_[:, -1]), step.shape)
        if (
            step.op in _ACCUMULATING
            and step.range.integer
            and step.size == 1
            and len(step.variables) >= LONG
        ):
            total = hidden(step.shape, *step.range[:2], step)
            links.append(a.apply("eq", total, step))
            return total
        return step

    terms = fold(terms, rule, {})
    return states, [*(a.require(constant(0.0), link) for link in links), *terms]
