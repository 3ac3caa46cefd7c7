"""Some elements of an array expression, as an expression of only what those depend on."""

from collections.abc import Callable, Sequence

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.incidence import element_map
from tableball.expr.kernels import POINTWISE, REDUCTIONS, Array
from tableball.expr.nodes import Expr, Variable, ancestry, fold, node, rebuilt

MAX_TERMS = 64  # of a sum or a table that is written out
MAX_ELEMENTWISE_STEPS = 200  # a longer expression is a recurrence, and too deep to open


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
            args = list(map(self, x.args, places))
            picked = a.apply(x.op, *args, data=x.data)
            # A log is otherwise taken of a whole array, before one element is picked from it.
            is_whole_again = picked.op == "gather" and not self._is_leaf(picked.args[0])
            return node(x.op, args, (), x.data) if is_whole_again else picked
        if x.op in REDUCTIONS or x.op == "linear":
            row = layout.positions((x.size,)) == place
            weights = row @ element_map(x, 0)
            if len(used := np.flatnonzero(weights)) <= MAX_TERMS:
                parts = [self(x.args[0], i) for i in used.tolist()]
                if x.op in ("sum", "linear"):
                    return a.plus(*map(a.mul, weights[used], parts))
                return layout.reduce(x.op, layout.concat(parts))
        if x.op == "matmul" and x.args[0].shape[-1] <= MAX_TERMS:
            left, right = x.args
            matrix, within = divmod(place, x.shape[-2] * x.shape[-1])
            i, j = divmod(within, x.shape[-1])
            across = (self(left, k) for k in _stacked_positions(left)[matrix, i])
            down = (self(right, k) for k in _stacked_positions(right)[matrix, :, j])
            pairs = zip(across, down, strict=True)
            return a.plus(*(a.mul(u, v) for u, v in pairs if not _is_zero_product(u, v)))
        if x.op == "lookup" and x.args[0].shape[0] <= MAX_TERMS:
            table, index = x.args
            width = table.size // table.shape[0]
            column = layout.concat(self(table, i) for i in range(place % width, table.size, width))
            return node("lookup", [column, self(index, place // width)], ())
        return layout.gather(x, place)


def _stacked_positions(matrices: Expr) -> Array:
    return layout.positions(matrices.shape).reshape(-1, *matrices.shape[-2:])


def _is_zero_product(*factors: Expr) -> bool:
    return any(a.equals(x, 0) for x in factors) and not any(x.may_be_nan for x in factors)


def is_elementwise(x: Expr) -> bool:
    """Say whether an expression only picks elements and combines them one by one."""
    steps = [step for step in ancestry([x]) if step.args]
    short = len(steps) <= MAX_ELEMENTWISE_STEPS
    return short and all(step.op in POINTWISE or step.op in ("gather", "concat") for step in steps)


class Picker:
    """Picks many elements at once, and rewrites the variables on the way.

    Parameters
    ----------
    of_variable : callable
        Takes a variable and flat positions, and returns the expression for those elements.
    """

    def __init__(self, of_variable: Callable[[Variable, Array], Expr]) -> None:
        self._of_variable = of_variable
        self._seen: dict[tuple[Expr, tuple[int, ...], bytes], Expr] = {}

    def __call__(self, x: Expr, index: Array) -> Expr:
        """Return the elements at some flat positions, in the shape of the index."""
        if is_elementwise(x):
            return self._opened(x, np.asarray(index))
        [whole] = fold([x], self._rewritten, {})
        return layout.gather(whole, index)

    def _rewritten(self, step: Expr, args: list[Expr]) -> Expr:
        if isinstance(step, Variable):
            return self._of_variable(step, layout.positions(step.shape))
        if step.op == "gather" and isinstance(variable := step.args[0], Variable):
            return self._of_variable(variable, step.data)
        return rebuilt(step, args)

    def _opened(self, x: Expr, index: Array) -> Expr:
        key = x, index.shape, index.tobytes()
        if key not in self._seen:
            self._seen[key] = self._open(x, index)
        return self._seen[key]

    def _open(self, x: Expr, index: Array) -> Expr:
        if isinstance(x, Variable):
            return self._of_variable(x, index)
        if not x.variables:
            return layout.gather(x, index)
        if x.op == "gather":
            return self._opened(x.args[0], np.asarray(x.data.flat[index]))
        if x.op == "concat":
            return self._from_parts(x.args, index)
        args = []
        for arg in x.args:
            places = np.broadcast_to(layout.positions(arg.shape), x.shape).flat[index]
            args.append(self._opened(arg, np.asarray(0 if arg.size == 1 else places)))
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        return layout.broadcast(node(x.op, args, shape, x.data), index.shape)

    def _from_parts(self, parts: Sequence[Expr], index: Array) -> Expr:
        wanted, back = np.unique(index, return_inverse=True)
        picked, start = [], 0
        for part in parts:
            own = wanted[(wanted >= start) & (wanted < start + part.size)] - start
            if own.size:
                picked.append(self._opened(part, own))
            start += part.size
        return layout.gather(layout.concat(picked), back.reshape(index.shape))
