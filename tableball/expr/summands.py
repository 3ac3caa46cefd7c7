"""Recognise a sum of many whole numbers, which is better taken a term at a time than whole."""

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr

LONG = 8  # terms. Up to here, one table over all of them is smaller than a chain of running totals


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
