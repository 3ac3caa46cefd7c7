"""The PyTensor operations that have a counterpart among our expressions."""

from collections.abc import Callable
from functools import partial, reduce, singledispatch
from importlib import import_module
from typing import Any

import numpy as np
from pymc.distributions.dist_math import SplineWrapper
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, linalg, special, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, constant, node
from tableball.graph.stabilising import stabilised
from tableball.graph.triangular import cholesky

type Result = Expr | list[Expr] | None


@singledispatch
def translate_operation(op: Any, owner: Any, args: list[Expr]) -> Result:
    """Return the result or results of an operation, or None if it is not known."""
    return None


def _rule(*types: type) -> Callable[[Callable[..., Result]], None]:
    def register(function: Callable[..., Result]) -> None:
        for op_type in types:
            translate_operation.register(op_type, function)

    return register


def _whole(owner: Any, *args: Expr) -> tuple[int, ...]:
    if any(arg.variables for arg in args):
        raise NoExactSolution(
            f"the shape of a {type(owner.op).__name__} depends on a random variable"
        )
    return tuple(int(number) for arg in args for number in arg.data.flat)


def _folded(op: str) -> Callable[..., Expr]:
    return lambda *args: reduce(lambda x, y: a.apply(op, x, y), args)


def _clip(x: Expr, low: Expr, high: Expr) -> Expr:
    if low.range.high <= high.range.low:
        return a.apply("minimum", a.apply("maximum", x, low), high)
    # Where the bounds cross, PyTensor tries the lower one first.
    return a.switch(a.apply("gt", low, x), low, a.switch(a.apply("gt", x, high), high, x))


_SAME_NAME = ["sub", "pow", "abs", "sign", "exp", "log", "log1p", "sigmoid", "softplus", "erfc"]
_SCALAR: dict[str, Callable[..., Expr]] = {
    **{name: lambda *args, op=name: a.apply(op, *args) for name in _SAME_NAME},
    **{name: _folded(name) for name in ["add", "mul", "maximum", "minimum", "gt", "ge", "eq"]},
    "truediv": a.div,
    "neg": a.neg,
    "switch": a.switch,
    "gammaln": a.gammaln,
    "floor": lambda x: a.apply("floor", x),
    "ceil": lambda x: a.neg(a.apply("floor", a.neg(x))),
    "trunc": lambda x: a.apply("trunc", x),
    "identity": lambda x: x,
    "sqr": lambda x: a.power(x, 2),
    "sqrt": lambda x: a.power(x, 0.5),
    "reciprocal": lambda x: a.power(x, -1),
    "lt": lambda x, y: a.apply("gt", y, x),
    "le": lambda x, y: a.apply("ge", y, x),
    "neq": lambda x, y: a.apply("not", a.apply("eq", x, y)),
    "clip": _clip,
    "second": lambda x, y: layout.broadcast(y, np.broadcast_shapes(x.shape, y.shape)),
    "log1mexp": lambda x: a.log_complement(a.exp(x)),
}
_LOGICAL = {"and": _folded("and"), "or": _folded("or"), "invert": lambda x: a.apply("not", x)}


@_rule(Elemwise, scalar.ScalarOp)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    op = getattr(op, "scalar_op", op)
    # A user's own scalar op may share a name with one of PyTensor's.
    name = type(op).__name__.lower() if type(op).__module__.startswith("pytensor.") else ""
    dtype = np.dtype(owner.outputs[0].dtype)
    if len(owner.outputs) > 1:
        return None
    if name == "cast":
        result = args[0] if dtype.kind in "fb" else a.apply("trunc", args[0])
    elif name in _SCALAR:
        result = _SCALAR[name](*args)
    elif name in _LOGICAL and (dtype.kind == "b" or (name != "invert" and _binary(args))):
        result = _LOGICAL[name](*args)
    else:
        result = a.apply("map", *args, data=_numpy_function(op, owner))
        if result.variables and (dtype.kind != "f" or name.startswith("round")):
            return _as_integer(result, dtype)
    return stabilised(result)


def _binary(args: list[Expr]) -> bool:
    return all(arg.range.binary for arg in args)


def _as_integer(x: Expr, dtype: np.dtype) -> Expr:
    return a.apply("gt", x, 0.0) if dtype.kind == "b" else a.apply("trunc", x)


def _numpy_function(op: Any, owner: Any) -> Callable[..., Any]:
    if spec := getattr(op, "nfunc_spec", None):
        module, _, name = spec[0].rpartition(".")
        function = getattr(import_module(module or "numpy"), name)
    else:
        function = partial(_one_by_one, op)
    if isinstance(op, scalar.UnaryBitOp | scalar.BinaryBitOp):
        return partial(_on_integers, function, owner.outputs[0].dtype)
    return function


def _one_by_one(op: Any, *args: Array) -> Array:
    return np.vectorize(op.impl, otypes=[float])(*args)


def _on_integers(function: Callable[..., Array], dtype: str, *args: Array) -> Array:
    return function(*(arg.astype(dtype) for arg in args))


@_rule(SplineWrapper)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return a.apply("map", *args, data=op.spline)


@_rule(IfElse)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    pairs = list(zip(args[1 : 1 + op.n_outs], args[1 + op.n_outs :], strict=True))
    if any(yes.shape != no.shape for yes, no in pairs):
        raise NoExactSolution("the shape of an ifelse depends on a random variable")
    return [a.switch(args[0], yes, no) for yes, no in pairs]


@_rule(TypeCastingOp, DeepCopyOp, basic.ScalarFromTensor, basic.TensorFromScalar, SpecifyShape)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return args[0]


@_rule(CheckAndRaise)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    value, *conditions = args
    if isinstance(op, CheckParameterValue):
        return a.require(value, *conditions)
    if any(a.equals(condition, 0) for condition in conditions):
        raise op.exc_type(op.msg)
    return reduce(lambda x, condition: a.switch(condition, x, np.nan), conditions, value)


@_rule(CAReduce)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    names = {
        "Add": "sum",
        "Mul": "prod",
        "Maximum": "max",
        "Minimum": "min",
        "AND": "all",
        "OR": "any",
    }
    name, [x] = names.get(type(op.scalar_op).__name__), args
    if name is None or (name in ("all", "any") and owner.outputs[0].dtype != "bool"):
        return None
    return a.total(x, op.axis) if name == "sum" else layout.reduce(name, x, op.axis)


@_rule(special.LogSumExp)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return layout.reduce("logsumexp", args[0], op.axis)


@_rule(special.Softmax, special.LogSoftmax)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    logs = a.sub(args[0], layout.reduce("logsumexp", args[0], op.axis, keepdims=True))
    return a.exp(logs) if isinstance(op, special.Softmax) else logs


@_rule(special.LogAddExp)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return _folded("logaddexp")(*args)


@_rule(special.XLogY, special.XLog1PY)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return a.weigh(args[0], a.log(args[1]) if isinstance(op, special.XLogY) else a.log1p(args[1]))


@_rule(Shape, Shape_i)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return constant(args[0].shape[op.i] if isinstance(op, Shape_i) else args[0].shape)


@_rule(DimShuffle)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    lengths = [1 if axis == "x" else args[0].shape[axis] for axis in op.new_order]
    return layout.move(args[0], lambda x: x.transpose(op.shuffle + op.drop).reshape(lengths))


@_rule(Reshape)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return layout.reshape(args[0], _whole(owner, *args[1:]))


@_rule(basic.Alloc)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return layout.broadcast(args[0], _whole(owner, *args[1:]))


@_rule(basic.AllocEmpty)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return constant(np.zeros(_whole(owner, *args)))


@_rule(basic.ExtractDiag)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return layout.move(args[0], lambda x: x.diagonal(op.offset, op.axis1, op.axis2))


@_rule(basic.MakeVector)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return layout.concat(args)


@_rule(basic.Join)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    starts = np.cumsum([0] + [arg.size for arg in args])
    places = [start + layout.positions(arg.shape) for start, arg in zip(starts, args, strict=False)]
    return layout.gather(layout.concat(args), np.concatenate(places, axis=op.axis))


@_rule(basic.Split)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    cuts = np.cumsum(_whole(owner, args[-1]))[:-1]
    pieces = np.split(layout.positions(args[0].shape), cuts, axis=op.axis)
    return [layout.gather(args[0], piece) for piece in pieces]


@_rule(extra_ops.CumOp)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    return node("cumsum", args, args[0].shape, op.axis) if op.mode == "add" else None


def _key(op: Any, owner: Any, args: list[Expr], first: int) -> tuple[Any, ...] | None:
    """Return the NumPy index, with an expression wherever it depends on a variable."""
    indices = [
        arg if arg.variables else arg.data.astype(bool if symbolic.dtype == "bool" else np.intp)
        for arg, symbolic in zip(args[first:], owner.inputs[first:], strict=True)
    ]
    key = subtensor.unflatten_index_variables(indices, op.idx_list)
    ends = [end for k in key if isinstance(k, slice) for end in (k.start, k.stop, k.step)]
    masks = [arg for arg, s in zip(indices, owner.inputs[first:], strict=True) if s.dtype == "bool"]
    return None if any(isinstance(part, Expr) for part in ends + masks) else key


@_rule(subtensor.Subtensor, subtensor.AdvancedSubtensor)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    x, key = args[0], _key(op, owner, args, 1)
    if key is None or not any(isinstance(k, Expr) for k in key):
        return None if key is None else layout.take(x, key)
    if any(isinstance(k, np.ndarray) and k.dtype == bool for k in key):
        return None
    # Bring the indexed axes to the front as one, look rows up, and put the result where NumPy does.
    axes = [axis for axis, k in enumerate(key) if not isinstance(k, slice)]
    row = a.ravel([constant(key[axis]) for axis in axes], [x.shape[axis] for axis in axes])
    if axes[-1] == len(key) - 1 == len(axes) - 1:  # they are in front already
        return layout.lookup(layout.reshape(x, (-1, *x.shape[len(axes) :])), row)
    slices = tuple(k if isinstance(k, slice) else slice(None) for k in key)

    def as_rows(array: Any) -> Any:
        array = np.moveaxis(array[slices], axes, range(len(axes)))
        return array.reshape(-1, *array.shape[len(axes) :])

    found = layout.lookup(layout.move(x, as_rows), row)
    if axes[0] == 0 or axes[-1] - axes[0] >= len(axes):
        return found
    front = np.arange(len(row.shape))
    return layout.move(found, lambda array: np.moveaxis(array, front, front + axes[0]))


@_rule(subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    x, y, key = args[0], args[1], _key(op, owner, args, 2)
    if (
        key is None
        or any(isinstance(k, Expr) for k in key)
        or getattr(op, "ignore_duplicates", False)
    ):
        return None
    if "int" in owner.outputs[0].dtype and "float" in owner.inputs[1].dtype:
        if not op.set_instead_of_inc:
            return None
        y = a.apply("trunc", y)
    places = layout.positions(x.shape)
    if op.set_instead_of_inc:
        places[key] = x.size + layout.positions(y.shape)
        return layout.gather(layout.concat([x, y]), places)
    return a.add(x, layout.add_at(layout.broadcast(y, places[key].shape), places[key], x.shape))


@_rule(Dot, Blockwise)
def _(op: Any, owner: Any, args: list[Expr]) -> Result:
    core = getattr(op, "core_op", op)
    if isinstance(core, Dot):
        return a.matmul(*args)
    if isinstance(core, linalg.MatrixInverse):
        return a.inverse(args[0])
    if isinstance(core, linalg.Cholesky) and core.lower:
        return cholesky(args[0])
    if isinstance(core, linalg.SolveTriangular) and not core.unit_diagonal:
        matrix, right = args
        lower = np.tri(matrix.shape[-1])
        if not (core.lower and matrix.op == "cholesky"):
            matrix = a.weigh(lower if core.lower else lower.T, matrix)
        return (_solve_vectors if core.b_ndim == 1 else a.solve)(matrix, right, core.lower)
    return None


def _solve_vectors(matrix: Expr, vectors: Expr, lower: bool) -> Expr:
    length = matrix.shape[-1]
    if matrix.size > length**2:
        columns = layout.take(vectors, np.s_[..., None])
        return layout.take(a.solve(matrix, columns, lower), np.s_[..., 0])
    # One matrix serves them all, so factorise it once.
    columns = a.transpose(layout.reshape(vectors, (-1, length)))
    solved = a.solve(layout.reshape(matrix, (length, length)), columns, lower)
    return layout.reshape(a.transpose(solved), vectors.shape)
