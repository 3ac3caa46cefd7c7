"""Write an expression as a matrix times chosen variables, where it is affine in them.

The coefficients may depend on other variables. They are kept as constants times *symbols*, so
that X·β/σ is one constant matrix and one symbol, whatever the number of rows.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.arrays import selection
from tableball.expr.incidence import element_map, starts_of
from tableball.expr.kernels import Array
from tableball.expr.nodes import (
    Expr,
    PointDict,
    Shape,
    Variable,
    ancestry,
    constant,
    fold,
    node,
)
from tableball.expr.rows import Rows, assembled, stacked

TALL = 20_000  # rows; a form with more is made a piece at a time
# The operations that are looked through for fewer symbols, and for the terms of a tall sum. To stop
# early is never wrong, and it bounds the recursion.
SYMBOL_DEPTH, SUMMAND_DEPTH = 8, 3
MAX_KEYS_PER_ROW = 4  # past this, a form's coefficients may be renamed as one symbol each

_LINEAR = ("add", "sub", "complement", "gather", "concat", "sum", "linear", "cumsum")
# Which argument must be free of the variables, for the result to be affine in the others.
_FIXED = {"div": 1, "switch": 0, "solve": 0, "lookup": 1, "recurrence": 1}
_PRODUCTS = ("mul", "weigh", "matmul")


def obstacle(expr: Expr, targets: Set[Variable]) -> Expr | None:
    """Return the first operation that keeps `expr` from being affine in the targets, if any."""
    for step in ancestry([expr]):
        fixed = [targets.isdisjoint(arg.variables) for arg in step.args]
        if all(fixed) or step.op in _LINEAR or (step.op in _PRODUCTS and any(fixed)):
            continue
        if not (step.op in _FIXED and fixed[_FIXED[step.op]]):
            return step
    return None


class Recurrence(NamedTuple):
    """A change of variables whose Jacobian is 1, as a matrix and its sparse inverse."""

    to_states: Array
    to_shocks: sparse.csr_array


class AffineSpace:
    """Affine forms over one set of unknowns, of which an extra, last one always equals 1.

    A form has a row for each element, and each of its keys names a symbol and an unknown.
    The unknowns are the variables' elements or, for those in `walks`, their running totals along
    an axis. In these a cumulative sum is sparse, and the Jacobian is 1. After `adopt`, some of
    these give way in turn to the states of a recurrence.
    """

    def __init__(
        self, variables: Sequence[Variable], walks: Mapping[Variable, int] | None = None
    ) -> None:
        self.targets, self.walks = frozenset(variables), walks or {}
        self.recurrences: Mapping[Variable, Recurrence] = {}
        self._known_forms: Mapping[Expr, Rows | None] = {}
        self.starts, self.size = starts_of(variables)
        self._chunks = [constant([1.0])]  # symbol 0 is the number 1
        self._ends = [1]
        self._symbols: dict[Expr, Array] = {}

    def adopt(self, recurrences: Mapping[Variable, Recurrence], forms: Mapping[Expr, Rows]) -> None:
        """Take the states of some recurrences as unknowns. Forms that were made before are void.

        The `forms` are of expressions in the new unknowns, which rounding would otherwise fill in.
        """
        self.recurrences, self._known_forms = recurrences, forms

    def split(self, keys: Array) -> tuple[Array, Array]:
        """Return the symbol and the unknown behind each key."""
        return np.divmod(keys, self.size + 1)

    def keys(self, symbols: Array | int, unknowns: Array | int) -> Array:
        """Return the key for each symbol and unknown."""
        return np.asarray(symbols * (self.size + 1) + unknowns)

    def values(self, symbols: Array) -> Expr:
        """Return the symbols as one flat expression."""
        if not symbols.size:
            return constant([])
        chunks = np.searchsorted(self._ends, symbols, side="right")
        used, which = np.unique(chunks, return_inverse=True)
        parts = [self._chunks[chunk] for chunk in used]
        shifts = np.cumsum([part.size for part in parts]) - np.take(self._ends, used)
        return layout.gather(layout.concat(parts), symbols + shifts[which])

    def form(self, expr: Expr) -> Rows:
        """Return the form of an expression that has no `obstacle`."""
        [found] = fold([expr], self._rule, self._known_forms)
        return self._fixed(expr) if found is None else found

    def pieces(self, expr: Expr) -> Iterator[tuple[slice, Rows]]:
        """Yield the form some rows at a time, so that a tall design matrix is not copied whole."""
        if expr.size <= TALL:
            yield slice(None), self.form(expr)
            return
        parts = [(self.form(layout.broadcast(x, expr.shape)), sign) for x, sign in _summands(expr)]
        step = TALL if all(form.dense for form, _ in parts) else expr.size
        for start in range(0, expr.size, step):
            some = slice(start, min(start + step, expr.size))
            cut = [(Rows(form.matrix[some], form.keys), 0, sign) for form, sign in parts]
            yield some, assembled(cut, some.stop - start)

    def expression(self, form: Rows, shape: Shape) -> Expr:
        """Return the expression that a form stands for."""
        symbols, unknowns = self.split(form.keys)
        every = [self._unknowns_of(variable) for variable in self.starts]
        columns = layout.gather(layout.concat([*every, constant([1.0])]), unknowns)
        return layout.linear(form.matrix, a.mul(self.values(symbols), columns), shape)

    def _unknowns_of(self, variable: Variable) -> Expr:
        unknowns: Expr = variable
        if variable in self.walks:
            unknowns = node("cumsum", [variable], variable.shape, self.walks[variable])
        if variable in self.recurrences:
            unknowns = layout.linear(self.recurrences[variable].to_states, unknowns, variable.shape)
        return unknowns

    def point(self, unknowns: Array) -> PointDict:
        """Return the variables' values, given a row for each unknown."""
        point: PointDict = {}
        for variable, start in self.starts.items():
            own = unknowns[start : start + variable.size]
            if variable in self.recurrences:
                own = self.recurrences[variable].to_shocks @ own
            point[variable] = own.reshape(*variable.shape, -1)
            if variable in self.walks:
                point[variable] = np.diff(point[variable], axis=self.walks[variable], prepend=0)
        return point

    def entries(self, form: Rows) -> tuple[Array, Array, Expr]:
        """Return the row, the unknown and the value of each coefficient, sorted by row."""
        symbols, unknowns = self.split(form.keys)
        rows, columns, numbers = form.cells()
        distinct, entry = np.unique(self.keys(rows, unknowns[columns]), return_inverse=True)
        if len(distinct) == len(rows):
            order = np.argsort(entry)
            values = self.values(symbols[columns[order]])
            return *self.split(distinct), a.mul(numbers[order], values)
        weights = sparse.csr_array((numbers, (entry, columns)), shape=(len(distinct), len(symbols)))
        return *self.split(distinct), layout.linear(weights, self.values(symbols), distinct.shape)

    def separate(self, x: Expr, depth: int = SYMBOL_DEPTH) -> tuple[Array, Array]:
        """Write each element of an expression free of the unknowns as a number times one symbol."""
        if not x.variables:
            return x.data.ravel(), np.zeros(x.size, dtype=np.int64)
        if depth and x.op == "gather":
            numbers, symbols = self.separate(x.args[0], depth - 1)
            return numbers[x.data.ravel()], symbols[x.data.ravel()]
        if depth and x.op == "concat":
            parts = [self.separate(arg, depth - 1) for arg in x.args]
            numbers, symbols = map(np.concatenate, zip(*parts, strict=True))
            return numbers, symbols
        if depth and x.op in ("mul", "weigh") and not x.args[0].variables:
            factors, inner = (layout.broadcast(arg, x.shape) for arg in x.args)
            numbers, symbols = self.separate(inner, depth - 1)
            return numbers * factors.data.ravel(), symbols
        if depth and _is_open(x):
            form = self._fixed(x, depth)
            rows, columns, entries = form.cells()
            if (np.diff(rows) > 0).all():
                numbers, symbols = np.zeros(x.size), np.zeros(x.size, dtype=np.int64)
                numbers[rows], symbols[rows] = entries, self.split(form.keys)[0][columns]
                return numbers, symbols
        return np.ones(x.size), self._symbols_of(x)

    def scaled(self, form: Rows, x: Expr) -> Rows:
        """Multiply each row by the matching element of `x`, which is free of the unknowns."""
        numbers, factors = self.separate(x)
        form = form.times(numbers)
        if not factors.any():
            return form
        if factors.min() == factors.max():
            factors = np.full(len(form.keys), factors[0])
        else:  # a column splits into one for each symbol that its rows are multiplied by
            rows, columns, entries = form.cells()
            pairs, columns = np.unique(
                factors[rows] * len(form.keys) + columns, return_inverse=True
            )
            factors, old = np.divmod(pairs, max(len(form.keys), 1))
            form = Rows.of(rows, columns, entries, x.size, form.keys[old])
        symbols, unknowns = self.split(form.keys)
        return Rows(form.matrix, self.keys(self._products(symbols, factors), unknowns))

    def _products(self, symbols: Array, factors: Array) -> Array:
        """Return a symbol for the product of each pair of symbols."""
        products = np.where(symbols == 0, factors, symbols)  # right where either is the number 1
        if (both := (symbols > 0) & (factors > 0)).any():
            count = self._ends[-1]
            pairs, back = np.unique(symbols[both] * count + factors[both], return_inverse=True)
            own_symbols, own_factors = np.divmod(pairs, count)
            product = a.weigh(self.values(own_factors), self.values(own_symbols))
            products[both] = self._symbols_of(product)[back]
        return products

    def _symbols_of(self, x: Expr) -> Array:
        if x.op == "gather":
            return self._symbols_of(x.args[0])[x.data.ravel()]
        if x not in self._symbols:
            self._symbols[x] = self._ends[-1] + np.arange(x.size)
            self._chunks.append(x)
            self._ends.append(self._ends[-1] + x.size)
        return self._symbols[x]

    def _fixed(self, x: Expr, depth: int = SYMBOL_DEPTH) -> Rows:
        """Return the form of an expression free of the unknowns, with as few symbols as is easy."""
        if not x.variables:
            return Rows(x.data.reshape(-1, 1), np.array([self.size]))
        if depth and _is_open(x):
            # A scalar factor of a product is left as a symbol, but one side must give a form.
            is_factor = [x.op not in _LINEAR and arg.size == 1 for arg in x.args]
            if all(is_factor):
                is_factor[1] = False
            forms = [
                None if left_whole or not arg.variables else self._fixed(arg, depth - 1)
                for arg, left_whole in zip(x.args, is_factor, strict=True)
            ]
            return self._combine(x, forms)
        return Rows.identity(self.keys(self._symbols_of(x), self.size))

    def _rule(self, step: Expr, args: list[Rows | None]) -> Rows | None:
        if isinstance(step, Variable) and step in self.targets:
            return self._of_variable(step)
        if all(arg is None for arg in args):
            return None
        form = self._combine(step, args)
        # In a recurrence the symbols pile up, though each coefficient needs only one.
        per_row = len(form.keys) / step.size
        if per_row > MAX_KEYS_PER_ROW and per_row > len(np.unique(self.split(form.keys)[1])):
            rows, unknowns, values = self.entries(form)
            keys = self.keys(self._symbols_of(values), unknowns)
            return Rows.of(rows, np.arange(len(rows)), np.ones(len(rows)), step.size, keys)
        return form

    def _of_variable(self, variable: Variable) -> Rows:
        form = Rows.identity(self.starts[variable] + np.arange(variable.size))
        if variable in self.recurrences:
            form = form.mapped(self.recurrences[variable].to_shocks)
        if variable not in self.walks:
            return form
        # A step is its running total less the one before, and the first has none before it.
        before = np.roll(layout.positions(variable.shape), 1, self.walks[variable]).ravel()
        has_one_before = before < np.arange(variable.size)
        return form.plus(form.gathered(before).times(has_one_before), -1.0)

    def _combine(self, step: Expr, forms: list[Rows | None]) -> Rows:
        """Return an operation's form from its arguments', which are None for the fixed ones."""

        def whole(position: int) -> Rows:
            return forms[position] or self._fixed(step.args[position])

        def spread(position: int) -> Rows:
            shape = step.args[position].shape
            if shape == step.shape:
                return whole(position)
            return whole(position).gathered(np.broadcast_to(layout.positions(shape), step.shape))

        def times(form: Rows, factor: Expr) -> Rows:
            return self.scaled(form, layout.broadcast(factor, step.shape))

        side = 1 if forms[0] is None else 0  # of a product, the argument that holds the unknowns
        match step.op:
            case "add":
                return spread(0).plus(spread(1))
            case "sub":
                return spread(0).plus(spread(1), -1.0)
            case "complement":
                return self._fixed(constant(np.ones(step.shape))).plus(spread(0), -1.0)
            case "mul" | "weigh":
                return times(spread(side), step.args[1 - side])
            case "div":
                return times(spread(0), a.power(step.args[1], -1))
            case "switch":
                no = a.apply("not", step.args[0])
                return times(spread(1), a.complement(no)).plus(times(spread(2), no))
            case "gather":
                return whole(0).gathered(step.data)
            case "concat":
                return stacked([whole(position) for position in range(len(forms))])
            case "matmul" | "solve" | "lookup":
                return self._contracted(step, side, whole(side))
            case "recurrence":
                return self._carried(step, whole(0))
        return whole(0).mapped(element_map(step, 0))

    def _carried(self, step: Expr, form: Rows) -> Rows:
        """Run a recurrence on each unknown's coefficients, which gives a symbol for each result."""
        rows, unknowns, values = self.entries(form)
        used, columns = np.unique(unknowns, return_inverse=True)
        offsets = layout.add_at(values, rows * len(used) + columns, (*step.shape, len(used)))
        states = a.recurrence(offsets, step.args[1])
        places = np.arange(states.size)
        rows, columns = np.divmod(places, max(len(used), 1))
        keys = self.keys(self._symbols_of(states), used[columns])
        return Rows.of(rows, places, np.ones(states.size), step.size, keys)

    def _contracted(self, step: Expr, side: int, form: Rows) -> Rows:
        """Apply a matrix that depends on other variables, as a sum of elementwise products."""
        mine, other = layout.positions(step.args[side].shape), step.args[1 - side]
        if step.op == "lookup":
            index = layout.reshape(other, other.shape + (1,) * mine.ndim)
            factor, mine = a.apply("eq", index, np.arange(len(mine))), np.moveaxis(mine, 0, -1)
            if may_overrun(other, mine.shape[-1]):  # it must not then seem to pick nothing
                zero_or_nan = node(
                    "lookup", [constant(np.zeros(mine.shape[-1])), index], index.shape
                )
                factor = node("add", [factor, zero_or_nan], factor.shape)
        elif side == 1:
            left = a.inverse(other) if step.op == "solve" else other
            factor, mine = layout.take(left, np.s_[..., None, :]), mine.mT[..., None, :, :]
        else:
            factor = layout.take(a.transpose(other), np.s_[..., None, :, :])
            mine = mine[..., None, :]
        shape = (*step.shape, mine.shape[-1])
        products = self.scaled(
            form.gathered(np.broadcast_to(mine, shape)), layout.broadcast(factor, shape)
        )
        result_of_product = np.repeat(np.arange(step.size), shape[-1])
        return products.mapped(selection(result_of_product, step.size).T)


def may_overrun(index: Expr, length: int) -> bool:
    """Say whether an index may lie outside a table. The range of a position leaves that out."""
    is_checked = any(step.op == "position" for step in ancestry([index]))
    return is_checked or index.range.low < 0 or index.range.high >= length


def _summands(x: Expr, sign: float = 1.0, depth: int = SUMMAND_DEPTH) -> list[tuple[Expr, float]]:
    """Return the terms of a sum with their signs, looking only a few additions deep."""
    if x.op not in ("add", "sub") or not depth:
        return [(x, sign)]
    left, right = x.args
    other = sign if x.op == "add" else -sign
    return _summands(left, sign, depth - 1) + _summands(right, other, depth - 1)


def _is_open(x: Expr) -> bool:
    """Say whether looking inside `x` may find fewer symbols than it has elements."""
    if x.op in ("mul", "weigh"):
        return any(not arg.variables or arg.size == 1 < x.size for arg in x.args)
    return x.op in _LINEAR
