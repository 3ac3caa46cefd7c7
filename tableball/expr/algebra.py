"""Build elementwise expressions, simplifying as they are built.

The simplifications keep log densities finite in the tails, and drop conditions that always hold.
They use these builders, so they are in `arithmetic_rules` and `log_rules`, and register here.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tableball.expr import layout
from tableball.expr.arrays import kron
from tableball.expr.kernels import ELEMENTWISE
from tableball.expr.nodes import VARIABLES, Expr, Shape, constant, fold, node, rebuilt

type Operand = Expr | ArrayLike
type Simplification = Callable[..., Expr | None]
"""Takes an operation's operands, and returns a simpler expression with the same value, or None."""

INEQUALITIES = ("gt", "ge", "above", "at_least")
# These are carried inside a selection even if that adds a little work, as they may simplify there.
_LOG_LIKE = ("log", "complement", "log_complement")
MAX_LOGGED_SOURCE = 64  # the elements of an array that may then be logged whole, to pick a few
EXPONENT_ROUNDING = 1e-14  # an exponent this near to a whole number is one, as in (x ** (1/3)) ** 3
EXPONENTIAL_DEPTH = 4  # operations that are looked through for an exp, to bound the time

_rules: dict[str, Simplification] = {}


def simplifies(op: str) -> Callable[[Simplification], Simplification]:
    """Return a decorator that registers the one rule for an elementwise operation."""

    def register(rule: Simplification) -> Simplification:
        _rules[op] = rule
        return rule

    return register


def apply(op: str, *operands: Operand, data: Any = None) -> Expr:
    """Apply an elementwise operation, with NumPy's broadcasting."""
    args = [*map(constant, operands)]
    if shape := _common_shape(args):
        args = [layout.unrepeated(arg) for arg in args]
        if len(args) > 1:
            args = [layout.reshape(arg, ()) if arg.size == 1 else arg for arg in args]
    build = _simplified if any(map(VARIABLES, args)) else _as_written
    return layout.broadcast(build(op, args, data), shape)


def _as_written(op: str, args: list[Expr], data: Any) -> Expr:
    return node(op, args, _common_shape(args), data)


def _common_shape(args: list[Expr]) -> Shape:
    shape: Shape = ()
    for arg in args:
        if arg.shape and arg.shape != shape:
            shape = np.broadcast_shapes(shape, arg.shape) if shape else arg.shape
    return shape


def _simplified(op: str, args: list[Expr], data: Any) -> Expr:
    rule = _rules.get(op)
    if rule is not None and (simpler := rule(*args)) is not None:
        return simpler
    # The one argument that is not a constant scalar or, failing that, the one array.
    varying = [arg for arg in args if arg.variables or arg.shape]
    if len(varying) > 1:
        varying = [arg for arg in args if arg.shape]
    if len(varying) == 1 and (moved := _before_selection(op, args, data, *varying)) is not None:
        return moved
    return _as_written(op, args, data)


def _before_selection(op: str, args: list[Expr], data: Any, x: Expr) -> Expr | None:
    """Compute first, and pick the elements of `x` afterwards: exp(a[group]) is exp(a)[group]."""

    def on(source: Expr) -> Expr:
        return apply(op, *(source if arg is x else arg for arg in args), data=data)

    if op not in _LOG_LIKE:
        adds_no_work = x.op == "gather" and x.shape and x.args[0].size <= x.size
        return layout.gather(on(x.args[0]), x.data) if adds_no_work else None
    if x.op == "gather" and x.args[0].size <= max(x.size, MAX_LOGGED_SOURCE):
        return layout.gather(on(x.args[0]), x.data)
    if x.op == "concat":
        return layout.concat(map(on, x.args))
    if x.op == "lookup":
        return layout.lookup(on(x.args[0]), x.args[1])
    return None


def substituted(x: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Swap some nodes for others of the same shape, and simplify each elementwise step again."""

    def rule(step: Expr, args: list[Expr]) -> Expr:
        is_changed = any(new is not old for new, old in zip(args, step.args, strict=True))
        if is_changed and step.op in ELEMENTWISE:
            return layout.broadcast(apply(step.op, *args), step.shape)
        return rebuilt(step, args)

    return fold([x], rule, replacements)[0]


def equals(x: Expr, number: float) -> bool:
    """Say whether `x` is known to be this number everywhere."""
    return x.op == "constant" and x.range.low == x.range.high == number


def _named(op: str) -> Callable[..., Expr]:
    return lambda *operands: apply(op, *operands)


add, sub, mul, div = map(_named, ["add", "sub", "mul", "div"])
log, exp, log1p, gammaln = map(_named, ["log", "exp", "log1p", "gammaln"])
complement, log_complement = _named("complement"), _named("log_complement")
above, at_least, switch, weigh = map(_named, ["above", "at_least", "switch", "weigh"])


def neg(x: Operand) -> Expr:
    """Return -x."""
    return mul(-1.0, x)


def power(x: Expr, exponent: float) -> Expr:
    """Raise to a fixed power."""
    if abs(exponent - round(exponent)) < EXPONENT_ROUNDING:
        exponent = round(exponent)
    if exponent == 1:
        return x
    if x.op == "power" and x.args[0].range.low >= 0:
        return power(x.args[0], x.data * exponent)
    if x.op == "mul" and not x.args[0].variables and x.args[0].range.low > 0:
        return mul(power(x.args[0], exponent), power(x.args[1], exponent))
    return apply("power", x, data=float(exponent))


def plus(*terms: Operand) -> Expr:
    """Add any number of terms."""
    result = constant(0.0)
    for term in terms:
        result = add(result, term)
    return result


def require(log_density: Expr, *conditions: Expr) -> Expr:
    """Return the log density where all the conditions hold, and -inf elsewhere."""
    for condition in conditions:
        if condition.shape or not equals(condition, 1):
            log_density = apply("require", condition, log_density)
    return log_density


def ravel(indices: Sequence[Expr], lengths: Sequence[int]) -> Expr:
    """Return the flat position of an index on each of several axes, or NaN out of range."""
    axes: list[tuple[Expr, int]] = []
    for index, length in zip(indices, lengths, strict=True):
        if index.op == "ravel" and prod(index.data) == length:
            axes += zip(index.args, index.data, strict=True)
        elif index.range.low < 0 or index.range.high >= length:
            axes.append((apply("position", index, length), length))
        else:
            axes.append((index, length))
    indices, lengths = zip(*axes, strict=True)
    return indices[0] if len(axes) == 1 else apply("ravel", *indices, data=lengths)


def total(x: Expr, axes: Iterable[int] | None = None, keepdims: bool = False) -> Expr:
    """Sum over some axes, by default all. Repeats are counted, not added one by one."""
    if not x.shape:
        return x
    axes = tuple(range(len(x.shape)) if axes is None else (a % len(x.shape) for a in axes))
    short = layout.unrepeated(x)
    repeats = prod(x.shape[axis] for axis in axes if short.shape[axis] == 1)
    summed = weigh(repeats, layout.reduce("sum", short, axes, keepdims=True))
    summed = layout.broadcast(summed, tuple(1 if a in axes else n for a, n in enumerate(x.shape)))
    shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
    return summed if keepdims else layout.reshape(summed, shape)


def joint(log_densities: Iterable[Expr]) -> Expr:
    """Add up log densities, so that a zero in any one outweighs a NaN in another."""
    totals = [total(term) for term in log_densities]
    fixed = apply("joint", 0.0, *(term for term in totals if not term.variables))
    return node("joint", [fixed, *(term for term in totals if term.variables)], ())


def matmul(a: Expr, b: Expr) -> Expr:
    """Multiply stacks of matrices. A constant matrix becomes a linear map that can be inspected."""
    stacks = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stacks, a.shape[-2], b.shape[-1])
    if prod(stacks) == 1 and bool(a.variables) != bool(b.variables):
        if b.variables:
            return layout.linear(kron(a.data.reshape(a.shape[-2:]), b.shape[-1]), b, shape)
        return transpose(matmul(transpose(b), transpose(a)))
    if b.variables and not a.variables and prod(b.shape[:-2]) == 1:  # one tall matrix will do
        tall = layout.reshape(a, (a.size // a.shape[-1], a.shape[-1]))
        return layout.reshape(matmul(tall, b), shape)
    a, b = (layout.broadcast(x, stacks + x.shape[-2:]) for x in (a, b))
    return node("matmul", [a, b], shape)


def solve(a: Expr, b: Expr, lower: bool = False) -> Expr:
    """Solve stacks of linear systems, which is quicker if `a` is known to be lower triangular."""
    if b.variables and not a.variables:
        return matmul(inverse(a), b)
    stacks = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = stacks + b.shape[-2:]
    a = layout.reshape(a, (1,) * (len(shape) - len(a.shape)) + a.shape)
    return node("solve", [a, layout.broadcast(b, shape)], shape, lower)


def recurrence(offsets: Expr, slopes: Expr) -> Expr:
    """Return x, where x[0] = offsets[0] and x[t + 1] = offsets[t + 1] + slopes[t]·x[t]."""
    padding = (1,) * (len(offsets.shape) - len(slopes.shape))
    slopes = layout.reshape(slopes, slopes.shape + padding)
    return node("recurrence", [offsets, slopes], offsets.shape)


def inverse(a: Expr) -> Expr:
    """Invert a stack of matrices."""
    return solve(a, constant(np.eye(a.shape[-1])))


def transpose(x: Expr) -> Expr:
    """Swap the last two axes."""
    return layout.move(x, lambda array: array.mT)


def is_exponential(x: Expr, depth: int = EXPONENTIAL_DEPTH) -> bool:
    """Say whether `x` is positive, and has a log that stays finite where `x` underflows."""
    if x.op in ("exp", "sigmoid", "erfc") or (x.op == "pow" and x.args[0].range.positive):
        return True
    if not (depth and x.may_saturate and all(arg.range.positive for arg in x.args)):
        return False
    inside = (is_exponential(arg, depth - 1) for arg in x.args)
    if x.op == "add":
        return all(inside)
    return x.op in ("mul", "div", "power", "gather", "sum") and any(inside)
