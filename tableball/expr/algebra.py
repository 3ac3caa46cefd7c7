"""Build elementwise expressions, simplifying as they are built.

The simplifications keep log densities finite in the tails, and drop conditions that always hold.
"""

from collections.abc import Callable, Iterable, Sequence
from math import frexp, inf, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tableball.expr import layout
from tableball.expr.kernels import kron
from tableball.expr.nodes import VARIABLES, Expr, Shape, constant, node

type Operand = Expr | ArrayLike

# Up to this size, a log of some elements is taken of their whole array, where it may simplify.
SMALL = 64
INEQUALITIES = ("gt", "ge", "above", "at_least")


def apply(op: str, *operands: Operand, data: Any = None) -> Expr:
    """Apply an elementwise operation, with NumPy's broadcasting."""
    args = [*map(constant, operands)]
    if shape := _common_shape(args):
        args = [layout.unrepeated(arg) for arg in args]
        if len(args) > 1:
            args = [layout.reshape(arg, ()) if arg.size == 1 else arg for arg in args]
    build = _build if any(map(VARIABLES, args)) else _as_written
    return layout.broadcast(build(op, args, data), shape)


def _as_written(op: str, args: list[Expr], data: Any) -> Expr:
    return node(op, args, _common_shape(args), data)


def _common_shape(args: list[Expr]) -> Shape:
    shape: Shape = ()
    for arg in args:
        if arg.shape and arg.shape != shape:
            shape = np.broadcast_shapes(shape, arg.shape) if shape else arg.shape
    return shape


def _build(op: str, args: list[Expr], data: Any) -> Expr:
    rule = _RULES.get(op)
    if rule is not None and (simpler := rule(*args)) is not None:
        return simpler
    varying = [arg for arg in args if arg.variables or arg.shape]
    if len(varying) > 1:
        varying = [arg for arg in args if arg.shape]
    if len(varying) == 1:
        # Compute first and move elements afterwards: exp(a[group]) becomes exp(a)[group].
        [x] = varying

        def on(inner: Expr) -> Expr:
            return apply(op, *(inner if arg is x else arg for arg in args), data=data)

        most = max(x.size, SMALL) if op in _LOGS else x.size if x.shape else 0
        if x.op == "gather" and x.args[0].size <= most:
            return layout.gather(on(x.args[0]), x.data)
        if x.op == "concat" and op in _LOGS:
            return layout.concat(map(on, x.args))
        if x.op == "lookup" and op in _LOGS:
            return layout.lookup(on(x.args[0]), x.args[1])
    return _as_written(op, args, data)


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
    exponent = round(exponent) if abs(exponent - round(exponent)) < 1e-14 else exponent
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


def inverse(a: Expr) -> Expr:
    """Invert a stack of matrices."""
    return solve(a, constant(np.eye(a.shape[-1])))


def transpose(x: Expr) -> Expr:
    """Swap the last two axes."""
    return layout.move(x, lambda array: array.mT)


def _log(x: Expr) -> Expr | None:
    match x.op, x.args:
        case "exp", (inner,):
            return inner
        case "sigmoid", (inner,):
            return neg(apply("softplus", neg(inner)))
        case "complement", (inner,):
            return log_complement(inner)
        case "erfc", (inner,):
            return add(np.log(2), apply("log_ndtr", mul(-np.sqrt(2), inner)))
        case "power", (base,) if base.range.low >= 0:
            return weigh(x.data, log(base))
        case "pow", (base, exponent) if base.range.low >= 0:
            return weigh(exponent, log(base))
        case "mul" | "div", (a, b) if _splits(a, b):
            return (add if x.op == "mul" else sub)(log(a), log(b))
        case "mul", (a, b) if a.range.high < 0 and _is_expm1(b):
            return add(log(neg(a)), apply("log1mexp", b.args[0]))
        case "map", (inner,) if _is_expm1(x):
            return add(inner, apply("log1mexp", neg(inner)))
        case "add", (a, b) if equals(a, 1) or equals(b, 1):
            return log1p(b if equals(a, 1) else a)
        case "add", (a, b) if is_exponential(a) and is_exponential(b):  # a mixture, by hand
            return apply("logaddexp", log(a), log(b))
        case "sub", (a, b) if is_exponential(a) and is_exponential(b):
            return _log_difference(log(a), log(b))
        case "sum", (inner,) if is_exponential(inner):
            return layout.reduce("logsumexp", log(inner), x.data)
        case "prod", (inner,) if not inner.range.integer:
            size = total(log(apply("abs", inner)), x.data)
            signs = layout.reduce("prod", apply("sign", inner), x.data)
            return size if inner.range.low >= 0 else add(size, log(signs))
        case "switch", (condition, yes, no) if x.may_saturate:
            return switch(condition, log(yes), log(no))
    return None


def _splits(a: Expr, b: Expr) -> bool:
    """Say whether to take the log of each factor. If one is positive, the other holds the sign."""
    either = a.range.positive or b.range.positive
    return (a.range.positive and b.range.positive) or (
        either and (a.may_saturate or b.may_saturate)
    )


def _log_difference(larger: Expr, smaller: Expr) -> Expr:
    difference = add(larger, apply("log1mexp", sub(smaller, larger)))
    return switch(apply("eq", smaller, -inf), larger, difference)


def _is_expm1(x: Expr) -> bool:
    return x.op == "map" and x.data is np.expm1


def is_exponential(x: Expr, depth: int = 4) -> bool:
    """Say whether `x` is positive, and has a log that stays finite where `x` underflows."""
    if x.op in ("exp", "sigmoid", "erfc") or (x.op == "pow" and x.args[0].range.positive):
        return True
    if not (depth and x.may_saturate and all(arg.range.positive for arg in x.args)):
        return False
    inside = (is_exponential(arg, depth - 1) for arg in x.args)
    if x.op == "add":
        return all(inside)
    return x.op in ("mul", "div", "power", "gather", "sum") and any(inside)


def _complement(x: Expr) -> Expr | None:
    match x.op, x.args:
        case "complement", (inner,):
            return inner
        case "sigmoid", (inner,):
            return apply("sigmoid", neg(inner))
        case "mul", (half, tail) if equals(half, 0.5) and tail.op == "erfc":  # the probit link
            return mul(0.5, apply("erfc", neg(tail.args[0])))
        case "mul", (sign, rest) if equals(sign, -1) and _is_expm1(rest):
            return exp(rest.args[0])
    return None


def _log_complement(x: Expr) -> Expr | None:
    if x.op == "exp":
        return apply("log1mexp", x.args[0])
    if x.op == "switch" and x.may_saturate:
        return switch(x.args[0], *map(log_complement, x.args[1:]))
    simpler = _complement(x)
    return None if simpler is None else log(simpler)


def _log1p(x: Expr) -> Expr | None:
    if x.op == "exp":
        return apply("softplus", x.args[0])
    if _is_expm1(x):
        return x.args[0]
    if is_exponential(x) and x.range.high == inf:
        return apply("softplus", log(x))
    return log_complement(x.args[1]) if x.op == "mul" and equals(x.args[0], -1) else None


def _mul(a: Expr, b: Expr) -> Expr | None:
    if a is b:
        return power(a, 2)
    if a.variables and not b.variables:  # constants go first, so that rules need look one way only
        return mul(b, a)
    if b.op == "mul" and _is_power_of_two(a) and _is_power_of_two(b.args[0]):  # so it is exact
        return mul(mul(a, b.args[0]), b.args[1])
    return b if equals(a, 1) else a if equals(b, 1) else None


def _is_power_of_two(x: Expr) -> bool:
    return equals(x, x.range.low) and abs(frexp(x.range.low)[0]) == 0.5


def _div(a: Expr, b: Expr) -> Expr | None:
    if equals(a, 1):
        return power(b, -1)
    if a.may_saturate and _is_power_of_two(b):  # one spelling of a half, for the rules on links
        return mul(1 / b.range.low, a)
    return a if equals(b, 1) else None


def _weigh(weight: Expr, x: Expr) -> Expr | None:
    if equals(weight, 0):
        return weight
    return mul(weight, x) if weight.range.low > 0 or weight.range.high < 0 else None


def _switch(condition: Expr, yes: Expr, no: Expr) -> Expr | None:
    if equals(condition, 0) or equals(condition, 1):
        return no if equals(condition, 0) else yes
    if equals(no, -inf):
        return require(yes, condition)
    return require(no, apply("not", condition)) if equals(yes, -inf) else None


def _greater(a: Expr, b: Expr) -> Expr | None:
    if a.range.low > b.range.high or (a.range.positive and b.range.high <= 0):
        return constant(1.0)
    return constant(0.0) if a.range.high <= b.range.low else None


def _greater_equal(a: Expr, b: Expr) -> Expr | None:
    if a.range.low >= b.range.high:
        return constant(1.0)
    never = a.range.high < b.range.low or (b.range.positive and a.range.high <= 0)
    return constant(0.0) if never else None


def _unless_nan(rule: Callable[[Expr, Expr], Expr | None], at_nan: int) -> Callable[..., Any]:
    """Restrict a rule for a comparison, which is `at_nan` for a NaN whatever the ranges say."""

    def careful(a: Expr, b: Expr) -> Expr | None:
        known = rule(a, b)
        if known is None or equals(known, at_nan):
            return known
        return None if a.may_be_nan or b.may_be_nan else known

    return careful


def _equal(a: Expr, b: Expr) -> Expr | None:
    # PyMC's densities guard against zeros, which a continuous variable almost never gives.
    if equals(b, -inf) and a.op in ("log", "log_complement"):
        [inner] = a.args
        inside = inner.op == "variable" and not inner.range.integer
        return constant(0.0) if (inner.range.positive if a.op == "log" else inside) else None
    return constant(0.0) if a.range.positive and equals(b, 0) else None


def _not(x: Expr) -> Expr | None:
    match x.op, x.args:
        case "gt", (a, b):
            return at_least(b, a)
        case "ge", (a, b):
            return above(b, a)
        case "or", (a, b):
            return apply("and", apply("not", a), apply("not", b))
    return None


def _connective(decisive: int) -> Callable[[Expr, Expr], Expr | None]:
    def rule(a: Expr, b: Expr) -> Expr | None:
        for known, other in ((a, b), (b, a)):
            if equals(known, decisive):
                return known
            if equals(known, 1 - decisive) and other.range.binary:
                return other
        return None

    return rule


_LOGS = ("log", "complement", "log_complement")
_RULES: dict[str, Callable[..., Expr | None]] = {
    "add": lambda a, b: b if equals(a, 0) else a if equals(b, 0) else None,
    "sub": lambda a, b: a if equals(b, 0) else complement(b) if equals(a, 1) else None,
    "mul": _mul,
    "div": _div,
    "pow": lambda a, b: power(a, b.range.low) if equals(b, b.range.low) else None,
    "abs": lambda x: x if x.range.low >= 0 else None,
    "sign": lambda x: constant(1.0) if x.range.positive and not x.may_be_nan else None,
    "trunc": lambda x: x if x.range.integer else None,
    "floor": lambda x: x if x.range.integer else None,
    "log": _log,
    "log1p": _log1p,
    "complement": _complement,
    "log_complement": _log_complement,
    "weigh": _weigh,
    "switch": _switch,
    "require": lambda condition, x: x if equals(condition, 1) else None,
    "gt": _unless_nan(_greater, 0),
    "above": _unless_nan(_greater, 1),
    "ge": _unless_nan(_greater_equal, 0),
    "at_least": _unless_nan(_greater_equal, 1),
    "eq": _equal,
    "not": _not,
    "and": _connective(0),
    "or": _connective(1),
}
