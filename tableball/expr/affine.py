"""Write an expression as a matrix times chosen variables, where it is affine in them.

The coefficients may depend on other variables. They are kept as constants times *symbols*, so
that X·β/σ is one constant matrix and one symbol, whatever the number of rows.
"""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.incidence import element_map, starts_of
from tableball.expr.kernels import Array, selection
from tableball.expr.nodes import Expr, Shape, Variable, ancestry, constant, fold

_LINEAR = ("add", "sub", "complement", "gather", "concat", "sum", "linear", "cumsum")
# Which argument must be free of the variables, for the result to be affine in the others.
_FIXED = {"div": 1, "switch": 0, "solve": 0, "lookup": 1}
_PRODUCTS = ("mul", "weigh", "matmul")


def obstacle(expr: Expr, targets: Set[Variable]) -> Expr | None:
    """Return the first operation that keeps `expr` from being affine in the targets, if any does."""
    for step in ancestry([expr]):
        fixed = [targets.isdisjoint(arg.variables) for arg in step.args]
        if all(fixed) or step.op in _LINEAR or (step.op in _PRODUCTS and any(fixed)):
            continue
        if not (step.op in _FIXED and fixed[_FIXED[step.op]]):
            return step
    return None


class Affine(NamedTuple):
    """Rows of constants. Column j multiplies the unknown and the symbol that `keys[j]` names."""

    matrix: sparse.csr_array
    keys: Array


class AffineSpace:
    """Affine forms over one set of unknowns. An extra, last unknown always equals 1."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.targets = frozenset(variables)
        self.starts, self.size = starts_of(variables)
        self._chunks = [constant([1.0])]  # symbol 0 is the number 1
        self._ends = [1]
        self._symbols: dict[Expr, Array] = {}

    def split(self, keys: Array) -> tuple[Array, Array]:
        """Return the symbol and the unknown behind each key."""
        return np.divmod(keys, self.size + 1)

    def values(self, symbols: Array) -> Expr:
        """Return the symbols as one flat expression."""
        distinct, back = np.unique(symbols, return_inverse=True)
        chunks = np.searchsorted(self._ends, distinct, side="right")
        used, firsts = np.unique(chunks, return_index=True)
        parts = [
            layout.gather(self._chunks[chunk], ids - self._ends[chunk] + self._chunks[chunk].size)
            for chunk, ids in zip(used, np.split(distinct, firsts[1:]), strict=False)
        ]
        return layout.gather(layout.concat(parts), back)

    def form(self, expr: Expr) -> Affine:
        """Return the form of an expression that has no `obstacle`, a row for each element."""
        [found] = fold([expr], self._rule, {})
        return self._fixed(expr) if found is None else found

    def expression(self, form: Affine, shape: Shape) -> Expr:
        """Return the expression that a form stands for."""
        symbols, unknowns = self.split(form.keys)
        columns = layout.gather(layout.concat([*self.starts, constant([1.0])]), unknowns)
        return layout.linear(form.matrix, a.mul(self.values(symbols), columns), shape)

    def entries(self, form: Affine) -> tuple[Array, Array, Expr]:
        """Return the row, the unknown and the value of each coefficient, sorted by row."""
        symbols, unknowns = self.split(form.keys)
        cells = form.matrix.tocoo()
        places = cells.row.astype(np.int64) * (self.size + 1) + unknowns[cells.col]
        distinct, entry = np.unique(places, return_inverse=True)
        shape = (len(distinct), len(form.keys))
        weights = sparse.csr_array((cells.data, (entry, cells.col)), shape=shape)
        return *self.split(distinct), layout.linear(weights, self.values(symbols), distinct.shape)

    def separate(self, x: Expr) -> tuple[Array, Array]:
        """Write each element of an expression free of the unknowns as a number times one symbol."""
        matrix, keys = self._fixed(x)
        counts = np.diff(matrix.indptr)
        if counts.max() > 1:
            return np.ones(x.size), self._symbols_of(x)
        numbers, symbols = np.zeros(x.size), np.zeros(x.size, dtype=np.int64)
        numbers[counts > 0], symbols[counts > 0] = matrix.data, self.split(keys)[0][matrix.indices]
        return numbers, symbols

    def scaled(self, form: Affine, x: Expr) -> Affine:
        """Multiply each row by the matching element of `x`, which is free of the unknowns."""
        if not x.variables:
            return self.times(form, x.data.ravel())
        numbers, factors = self.separate(x)
        matrix, keys = self.times(form, numbers)
        distinct, which = np.unique(factors, return_inverse=True)
        if len(distinct) == 1:
            pairs, columns = np.arange(len(keys)), matrix.indices
        else:
            each = np.repeat(which, np.diff(matrix.indptr)) * len(keys) + matrix.indices
            pairs, columns = np.unique(each, return_inverse=True)
        symbols, unknowns = self.split(keys[pairs % max(len(keys), 1)])
        products, back = np.unique(
            np.stack([symbols, distinct[pairs // max(len(keys), 1)]]), axis=1, return_inverse=True
        )
        left, right = products
        names = left + right  # right where either is the number 1
        if (new := (left > 0) & (right > 0)).any():
            names[new] = self._symbols_of(a.weigh(self.values(right[new]), self.values(left[new])))
        shape = (matrix.shape[0], len(pairs))
        matrix = sparse.csr_array((matrix.data, columns, matrix.indptr), shape=shape)
        return Affine(matrix, names[back] * (self.size + 1) + unknowns)

    def times(self, form: Affine, numbers: Array) -> Affine:
        """Multiply each row by a number."""
        if (numbers == 1).all():
            return form
        matrix = form.matrix.copy()
        each = np.repeat(numbers, np.diff(matrix.indptr))
        matrix.data = np.where(each == 0, 0.0, matrix.data * each)
        matrix.eliminate_zeros()
        return Affine(matrix, form.keys)

    def _symbols_of(self, x: Expr) -> Array:
        if x.op == "gather":
            return self._symbols_of(x.args[0])[x.data.ravel()]
        if x not in self._symbols:
            self._symbols[x] = self._ends[-1] + np.arange(x.size)
            self._chunks.append(x)
            self._ends.append(self._ends[-1] + x.size)
        return self._symbols[x]

    def _fixed(self, x: Expr, depth: int = 8) -> Affine:
        """Return the form of an expression free of the unknowns, with as few symbols as is easy."""
        if not x.variables:
            return Affine(sparse.csr_array(x.data.reshape(-1, 1)), np.array([self.size]))
        scaling = x.op in ("mul", "weigh") and any(
            arg.size == 1 or not arg.variables for arg in x.args
        )
        if depth and (x.size > 1 or x.op in _LINEAR) and (x.op in _LINEAR or scaling):
            opened = [arg.variables and (arg.size > 1 or not scaling) for arg in x.args]
            known = [
                self._fixed(arg, depth - 1) if o else None
                for arg, o in zip(x.args, opened, strict=True)
            ]
            return self._combine(x, known)
        keys = self._symbols_of(x) * (self.size + 1) + self.size
        return Affine(sparse.eye_array(x.size, format="csr"), keys)

    def _rule(self, step: Expr, args: list[Affine | None]) -> Affine | None:
        if isinstance(step, Variable) and step in self.targets:
            keys = self.starts[step] + np.arange(step.size)
            return Affine(sparse.eye_array(step.size, format="csr"), keys)
        if all(arg is None for arg in args):
            return None
        form = self._combine(step, args)
        # In a recurrence the symbols pile up, though each coefficient needs only one.
        if len(form.keys) > step.size * len(np.unique(self.split(form.keys)[1])):
            rows, unknowns, values = self.entries(form)
            keys = self._symbols_of(values) * (self.size + 1) + unknowns
            return Affine(sparse.csr_array(selection(rows, step.size).T), keys)
        return form

    def _combine(self, step: Expr, forms: list[Affine | None]) -> Affine:
        def whole(position: int) -> Affine:
            return forms[position] or self._fixed(step.args[position])

        def arg(position: int) -> Affine:
            if step.op not in _LINEAR[3:] and step.args[position].shape == step.shape:
                return whole(position)
            return _mapped(element_map(step, position), whole(position))

        def times(form: Affine, factor: Expr) -> Affine:
            return self.scaled(form, layout.broadcast(factor, step.shape))

        match step.op:
            case "add":
                return _sum(arg(0), arg(1))
            case "sub":
                return _sum(arg(0), _negated(arg(1)))
            case "complement":
                return _sum(self._fixed(constant(np.ones(step.shape))), _negated(arg(0)))
            case "mul" | "weigh":
                side = int(forms[0] is None)
                return times(arg(side), step.args[1 - side])
            case "div":
                return times(arg(0), a.power(step.args[1], -1))
            case "switch":
                no = a.apply("not", step.args[0])
                return _sum(times(arg(1), a.complement(no)), times(arg(2), no))
            case "concat":
                return stacked([whole(position) for position in range(len(forms))])
            case "matmul" | "solve" | "lookup":
                side = int(forms[0] is None)
                return self._contracted(step, side, whole(side))
        return arg(0)

    def _contracted(self, step: Expr, side: int, form: Affine) -> Affine:
        """Apply a matrix that depends on other variables, as a sum of elementwise products."""
        mine, other = layout.positions(step.args[side].shape), step.args[1 - side]
        if step.op == "lookup":
            index = layout.reshape(other, other.shape + (1,) * mine.ndim)
            factor, mine = a.apply("eq", index, np.arange(len(mine))), np.moveaxis(mine, 0, -1)
        elif side == 1:
            left = a.inverse(other) if step.op == "solve" else other
            factor, mine = layout.take(left, np.s_[..., None, :]), mine.mT[..., None, :, :]
        else:
            factor, mine = (
                layout.take(a.transpose(other), np.s_[..., None, :, :]),
                mine[..., None, :],
            )
        shape = (*step.shape, mine.shape[-1])
        rows = _mapped(selection(np.broadcast_to(mine, shape), step.args[side].size), form)
        products = self.scaled(rows, layout.broadcast(factor, shape))
        return _mapped(selection(np.repeat(np.arange(step.size), shape[-1]), step.size).T, products)


def _mapped(matrix: Any, form: Affine) -> Affine:
    product = sparse.csr_array(matrix) @ form.matrix
    used = np.zeros(len(form.keys), dtype=bool)
    used[product.indices] = True
    return Affine(product, form.keys) if used.all() else Affine(product[:, used], form.keys[used])


def _negated(form: Affine) -> Affine:
    return Affine(-form.matrix, form.keys)


def _aligned(forms: Sequence[Affine]) -> tuple[list[sparse.csr_array], Array]:
    keys = np.unique(np.concatenate([form.keys for form in forms]))
    matrices = []
    for matrix, own in forms:
        columns = np.searchsorted(keys, own).astype(matrix.indices.dtype)[matrix.indices]
        shape = (matrix.shape[0], len(keys))
        matrices.append(sparse.csr_array((matrix.data, columns, matrix.indptr), shape=shape))
    return matrices, keys


def _sum(first: Affine, second: Affine) -> Affine:
    (left, right), keys = _aligned([first, second])
    return Affine(left + right, keys)


def stacked(forms: Sequence[Affine]) -> Affine:
    """Put the rows of several forms one under another."""
    matrices, keys = _aligned(forms)
    return Affine(matrices[0] if len(forms) == 1 else sparse.vstack(matrices, format="csr"), keys)
