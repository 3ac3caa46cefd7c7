"""Single elements of array expressions, as scalar expressions."""

from collections.abc import Callable

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.incidence import element_map
from tableball.expr.kernels import POINTWISE, REDUCTIONS
from tableball.expr.nodes import Expr, node

MAX_TERMS = 64  # of a sum or a table that is written out


class Elements:
    """Picks elements out of expressions, so that one element always comes out as one node.

    Parameters
    ----------
    is_leaf : callable
        Says which expressions to index as they are, without looking inside.
    """

    def __init__(self, is_leaf: Callable[[Expr], bool]) -> None:
        self._is_leaf = is_leaf
        self._seen: dict[tuple[Expr, int], Expr] = {}

    def __call__(self, x: Expr, place: int) -> Expr:
        """Return the element at a flat position."""
        key = (x, int(place))
        if key not in self._seen:
            self._seen[key] = self._pick(*key)
        return self._seen[key]

    def _pick(self, x: Expr, place: int) -> Expr:
        if x.op == "gather":
            return self(x.args[0], x.data.flat[place])
        if x.op == "concat":
            for part in x.args:
                if place < part.size:
                    return self(part, place)
                place -= part.size
        if not x.variables or self._is_leaf(x):
            return layout.gather(x, place)
        if x.op in POINTWISE:
            places = (
                np.broadcast_to(layout.positions(arg.shape), x.shape).flat[place] for arg in x.args
            )
            return a.apply(x.op, *map(self, x.args, places), data=x.data)
        if x.op in REDUCTIONS or x.op == "linear":
            row = layout.positions((x.size,)) == place
            weights = row @ element_map(x, 0)
            if len(used := np.flatnonzero(weights)) <= MAX_TERMS:
                parts = [self(x.args[0], i) for i in used.tolist()]
                if x.op in ("sum", "linear"):
                    return a.plus(*map(a.mul, weights[used], parts))
                return layout.reduce(x.op, layout.concat(parts))
        if x.op == "lookup" and x.args[0].shape[0] <= MAX_TERMS:
            table, index = x.args
            width = table.size // table.shape[0]
            column = layout.concat(self(table, i) for i in range(place % width, table.size, width))
            return node("lookup", [column, self(index, place // width)], ())
        return layout.gather(x, place)
