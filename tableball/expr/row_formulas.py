"""Write some elements of an expression as one formula, applied to each row of a table of data.

The choice of elements is pushed down to the data, so nothing is computed for any other element.
Whatever is affine, with constant coefficients, becomes one matrix product. Whatever is small, or
cannot be opened, becomes an *input*, which is evaluated in the ordinary way.
"""

from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball.expr import layout
from tableball.expr.kernels import POINTWISE, Array, compact
from tableball.expr.nodes import Expr, constant
from tableball.expr.rows import Rows, assembled
from tableball.expr.tiles import Step

# Past these, what is left is an input. They keep a long recurrence from taking long to open.
MAX_OPENED_DEPTH, MAX_OPENED_NODES = 100, 1000
MAX_WRITTEN_TERMS = 128  # of a sum along each row, which is written out term by term
DENSE_CELLS_PER_ENTRY = 16  # so many cells of a dense product take as long as one sparse entry

_ONE = np.array([0])  # the key of the first input, which is the number 1


class _Affine(NamedTuple):
    """A sum of matrices times inputs. They are joined only at the end, so each is copied once."""

    parts: tuple[tuple[Rows, float], ...]  # each with its sign

    @classmethod
    def of(cls, matrix: Array, keys: Array) -> "_Affine":
        return cls(((Rows(matrix, keys), 1.0),))

    def negated(self) -> "_Affine":
        return _Affine(tuple((rows, -sign) for rows, sign in self.parts))

    def joined(self) -> Rows:
        first, sign = self.parts[0]
        if len(self.parts) == 1 and sign > 0:
            return first
        return assembled([(rows, 0, sign) for rows, sign in self.parts], first.matrix.shape[0])


type _Value = _Affine | int
"""An affine form that is still open to more terms, or the place of a step."""


class RowFormula:
    """The formula for the elements of an expression at some flat positions.

    Attributes
    ----------
    steps : list of Step
    inputs : Expr
        The vector that the predictors among the steps multiply.
    """

    def __init__(self, expr: Expr, index: Array) -> None:
        self.steps: list[Step] = []
        self._height = len(index)
        self._starts: dict[Expr, int] = {constant(1.0): 0}
        self._input_size = 1
        self._indices: dict[bytes, Array] = {}
        self._seen: dict[tuple[Expr, int], _Value] = {}
        self._place(self._value(expr, self._interned(index), MAX_OPENED_DEPTH))
        self.inputs = layout.concat(self._starts)

    def _interned(self, index: Array) -> Array:
        """Return one array for all equal indices, so that they can be told apart by identity."""
        return self._indices.setdefault(compact(index).tobytes(), index)

    def _value(self, x: Expr, index: Array, depth: int) -> _Value:
        key = x, id(index)
        if key not in self._seen:
            self._seen[key] = self._opened(x, index, depth - 1)
        return self._seen[key]

    def _opened(self, x: Expr, index: Array, depth: int) -> _Value:
        if not x.variables:
            return _Affine.of(x.data.flat[index][:, None], _ONE)
        if x.op == "gather":
            return self._value(x.args[0], self._interned(x.data.flat[index]), depth)
        if depth <= 0 or len(self._seen) > MAX_OPENED_NODES or not self._has_many_rows(x):
            return self._input(x, index)
        if x.op == "linear":
            matrix = x.data.tocsr() if sparse.issparse(x.data) else x.data
            keys = self._start(x.args[0]) + np.arange(x.args[0].size)
            return _Affine(((Rows(matrix, keys).gathered(index), 1.0),))
        if x.op == "concat":
            start = 0
            for part in x.args:
                if start <= index.min() and index.max() < start + part.size:
                    return self._value(part, self._interned(index - start), depth)
                start += part.size
        if x.op in ("sum", "logsumexp") and x.args[0].size <= MAX_WRITTEN_TERMS * x.size:
            return self._reduction(x, index, depth)
        if x.op in POINTWISE:
            return self._pointwise(x, index, depth)
        return self._input(x, index)

    def _has_many_rows(self, x: Expr) -> bool:
        """Say whether `x` has more elements than its variables, and is not picked over and over."""
        return x.size > sum(v.size for v in x.variables) and 2 * x.size > self._height

    def _start(self, x: Expr) -> int:
        """Return where an expression lies among the inputs, after adding it if it is new."""
        if x not in self._starts:
            self._starts[x] = self._input_size
            self._input_size += x.size
        return self._starts[x]

    def _input(self, x: Expr, index: Array) -> _Affine:
        if index.min() == index.max():
            return _Affine.of(np.broadcast_to(1.0, (self._height, 1)), self._start(x) + index[:1])
        used, columns = np.unique(index, return_inverse=True)
        rows, ones = np.arange(self._height), np.ones(self._height)
        return _Affine.of(*Rows.of(rows, columns, ones, self._height, self._start(x) + used))

    def _reduction(self, x: Expr, index: Array, depth: int) -> _Value:
        [arg] = x.args
        last = range(-len(x.data), 0)
        places = np.moveaxis(layout.positions(arg.shape), x.data, last).reshape(x.size, -1)
        terms = [self._value(arg, self._interned(column[index]), depth) for column in places.T]
        return self._total(terms) if x.op == "sum" else self._step(x.op, None, terms)

    def _pointwise(self, x: Expr, index: Array, depth: int) -> _Value:
        def operand(arg: Expr) -> _Value:
            if arg.shape == x.shape:
                return self._value(arg, index, depth)
            if arg.size == 1:
                return self._value(arg, self._interned(np.broadcast_to(0, index.shape)), depth)
            places = np.broadcast_to(layout.positions(arg.shape), x.shape).flat[index]
            return self._value(arg, self._interned(places), depth)

        args = [operand(arg) for arg in x.args]
        first, last = args[0], args[-1]
        if isinstance(first, _Affine) and isinstance(last, _Affine):
            if x.op in ("add", "sub"):
                return self._total([first, last if x.op == "add" else last.negated()])
            if x.op == "complement":
                return self._total([operand(constant(1.0)), first.negated()])
            if x.op in ("mul", "div") and (scaled := _scaled(x, first, last)) is not None:
                return scaled
        return self._step(x.op, x.data, args)

    def _total(self, terms: list[_Value]) -> _Value:
        forms = [term for term in terms if isinstance(term, _Affine)]
        if len(forms) < len(terms):
            return self._step("add" if len(terms) == 2 else "sum", None, terms)
        total = _Affine(tuple(part for form in forms for part in form.parts))
        return _Affine.of(*total.joined()) if len(total.parts) > MAX_WRITTEN_TERMS else total

    def _step(self, op: str, data: object, args: list[_Value]) -> int:
        places = tuple(map(self._place, args))
        self.steps.append(Step(op, data, places))
        return len(self.steps) - 1

    def _place(self, value: _Value) -> int:
        """Return the place of the step that gives a value, after adding it if it is affine."""
        if not isinstance(value, _Affine):
            return value
        # A design matrix is kept apart from the indicators of many groups, so that it stays dense.
        dense = [(_densified(rows), sign) for rows, sign in value.parts if not _is_thin(rows)]
        thin = [(rows, sign) for rows, sign in value.parts if _is_thin(rows)]
        places = []
        for parts, step_for in ((dense, _dense_step), (thin, _sparse_step)):
            if parts:
                places.append(len(self.steps))
                self.steps.append(step_for(_Affine(tuple(parts)).joined()))
        return places[0] if len(places) == 1 else self._step("add", None, [*places])


def _is_thin(rows: Rows) -> bool:
    """Say whether a matrix has so few entries that a sparse product is the quicker."""
    return not rows.dense and prod(rows.matrix.shape) > DENSE_CELLS_PER_ENTRY * rows.matrix.nnz


def _densified(rows: Rows) -> Rows:
    return rows if rows.dense else Rows(rows.matrix.toarray(), rows.keys)


def _dense_step(rows: Rows) -> Step:
    matrix, keys = _densified(rows)
    is_shared = (matrix[-1] == matrix[0]).all() and (matrix == matrix[0]).all()
    matrix = matrix[:1].copy() if is_shared else np.ascontiguousarray(matrix)
    return Step("column" if np.array_equal(keys, _ONE) else "predictor", matrix, keys=keys)


def _sparse_step(rows: Rows) -> Step:
    """Give the matrix a column for each input, since picking many inputs for each tile is slow."""
    places, columns, values = rows.cells()
    width = int(rows.keys.max(initial=0)) + 1
    matrix = sparse.csr_array((values, (places, rows.keys[columns])), (rows.matrix.shape[0], width))
    return Step("predictor", matrix, keys=slice(width))


def _scaled(x: Expr, left: _Affine, right: _Affine) -> _Affine | None:
    """Return a product or a quotient as an affine form, if that loses no accuracy.

    It would for c·(θ - y), where θ is near y: the difference is exact, and c·θ - c·y is not.
    So a sum is multiplied out only by powers of two.
    """
    if not x.args[1].variables:
        form, factor = left, right
    elif x.op == "mul" and not x.args[0].variables:
        form, factor = right, left
    else:
        return None
    numbers = factor.joined().matrix[:, 0]
    with np.errstate(all="ignore"):
        numbers = numbers if x.op == "mul" else 1 / numbers
        if (numbers == -1).all():
            return form.negated()
        mantissas, _ = np.frexp(numbers)
        if len(form.parts) > 1 and not (np.abs(mantissas) == 1 / 2).all():
            return None
        entries = [rows.matrix if rows.dense else rows.matrix.data for rows, _ in form.parts]
        if not all(np.isfinite(array).all() for array in [numbers, *entries]):
            return None  # a zero would wipe out a NaN
        return _Affine(tuple((rows.times(numbers), sign) for rows, sign in form.parts))
