"""Turn a sum over many discrete elements into a chain of running totals.

A table over all n elements would have 2^n rows. The chain's tables grow only as n^2 each.
"""

from collections.abc import Sequence

import numpy as np

from tableball.exact.tables import States
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, Variable, ancestry, constant, replace
from tableball.expr.ranges import Range

LONG = 8  # up to here, one table is smaller than a chain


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
    """Return the same model, with a hidden chain in place of each long sum."""
    states, totals, links = dict(states), {}, []
    if all(variable.size == 1 for variable in states):
        return states, list(terms)
    for step in ancestry(terms):
        if step.variables and step.variables <= states.keys():
            parts = summands(step)
            if parts is None or parts.shape[1] <= LONG or not np.isfinite(parts.range[:2]).all():
                continue
            length = parts.shape[1]
            low, high = length * min(parts.range.low, 0), length * max(parts.range.high, 0)
            name = f"the running sum of {min(v.name for v in step.variables)}"
            running = Variable(name, parts.shape, Range(low, high, integer=True))
            states[running] = range(int(low), int(high) + 1)
            before = layout.take(running, np.s_[:, np.maximum(np.arange(length) - 1, 0)])
            expected = a.add(a.mul(np.arange(length) > 0, before), parts)
            links.append(a.require(constant(0.0), a.apply("eq", running, expected)))
            totals[step] = layout.reshape(layout.take(running, np.s_[:, -1]), step.shape)
    return states, replace([*links, *terms], totals) if totals else list(terms)
