"""Rewrite an expression for only some of its elements, and only some of its variables' elements."""

import numpy as np
from scipy import sparse

from tableball.expr import layout
from tableball.expr.elements import MAX_ELEMENTWISE_STEPS, Picker
from tableball.expr.kernels import POINTWISE, REDUCTIONS, Array
from tableball.expr.nodes import Expr, Variable, ancestry, constant, fold, node


class Restriction(Picker):
    """Picks elements, and pushes the choice down, so that nothing is computed for the others.

    Parameters
    ----------
    kept : dict
        For some variables, the sorted flat positions of all that the picked elements depend on.

    Attributes
    ----------
    smaller : dict
        For each of those variables that keeps any element, a new one that holds just those.
    """

    def __init__(self, kept: dict[Variable, Array]) -> None:
        super().__init__(self._elements)
        self._kept = kept
        self.smaller = {
            v: Variable(v.name, _shape(v, len(places)), v.range, v.simplex)
            for v, places in kept.items()
            if len(places)
        }

    def __call__(self, x: Expr, index: Array) -> Expr:
        """Return the elements at some flat positions, in the shape of the index."""
        if len(ancestry([x])) > MAX_ELEMENTWISE_STEPS:
            return self._from_whole(x, index)
        return self._opened(x, index)

    def _elements(self, variable: Variable, index: Array) -> Expr:
        """Return a variable's elements. Nothing picked reads the others, so any value will do."""
        if variable not in self._kept:
            return layout.gather(variable, index)
        places = self._kept[variable]
        if not len(places):
            ordinary = np.clip(0.5, *variable.range[:2]).round(0 if variable.discrete else 1)
            return layout.gather(layout.broadcast(constant(ordinary), variable.shape), index)
        nearest = np.minimum(np.searchsorted(places, index), len(places) - 1)
        return layout.gather(self.smaller[variable], nearest)

    def _from_whole(self, x: Expr, index: Array) -> Expr:
        [whole] = fold([x], self._rewritten, {})
        return layout.gather(whole, index)

    def _open(self, x: Expr, index: Array) -> Expr:
        is_untouched = self._kept.keys().isdisjoint(x.variables)
        if is_untouched and (not x.variables or x.size <= sum(v.size for v in x.variables)):
            return layout.gather(x, index)
        if x.op in ("variable", "gather", "concat"):
            return super()._open(x, index)
        wanted, back = np.unique(index, return_inverse=True)  # each is computed once
        return layout.gather(self._distinct(x, wanted), back.reshape(index.shape))

    def _distinct(self, x: Expr, index: Array) -> Expr:
        """Return the elements at some sorted positions."""
        if x.op in POINTWISE:
            return super()._open(x, index)
        if x.op in REDUCTIONS:
            [arg] = x.args
            places = np.moveaxis(layout.positions(arg.shape), x.data, range(-len(x.data), 0))
            return layout.reduce(x.op, self._opened(arg, places.reshape(x.size, -1)[index]), [1])
        if x.op == "linear":
            return self._of_linear(x, index)
        if x.op == "matmul":
            return self._of_product(x, index)
        if x.op == "lookup" and len(x.args[0].shape) == 1:
            table, rows = x.args
            whole_table = self._opened(table, np.arange(table.size))
            return node("lookup", [whole_table, self._opened(rows, index)], index.shape)
        return self._from_whole(x, index)

    def _of_linear(self, x: Expr, index: Array) -> Expr:
        rows = (x.data.tocsr() if sparse.issparse(x.data) else x.data)[index]
        used = np.flatnonzero((rows != 0).sum(axis=0))
        if not used.size:
            return layout.broadcast(constant(0.0), index.shape)
        return layout.linear(rows[:, used], self._opened(x.args[0], used), index.shape)

    def _of_product(self, x: Expr, index: Array) -> Expr:
        """Write each element of a matrix product as the sum along a row and a column."""
        left, right = x.args
        matrix, within = np.divmod(index, x.shape[-2] * x.shape[-1])
        row, column = np.divmod(within, x.shape[-1])
        across = layout.positions(left.shape).reshape(-1, *left.shape[-2:])[matrix, row]
        down = layout.positions(right.shape).reshape(-1, *right.shape[-2:])[matrix, :, column]
        products = node("mul", [self._opened(left, across), self._opened(right, down)], down.shape)
        return layout.reduce("sum", products, [1])


def _shape(variable: Variable, size: int) -> tuple[int, ...]:
    """Return a flat shape or, for a simplex, one with whole rows."""
    return (size // variable.shape[-1], variable.shape[-1]) if variable.simplex else (size,)
