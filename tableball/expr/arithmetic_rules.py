"""Rules that simplify arithmetic, and drop conditions that the ranges of their operands decide.

Each is registered with `algebra`, which tries it whenever that operation is built.
"""

from math import frexp, inf

from tableball.expr.algebra import (
    Simplification,
    above,
    apply,
    at_least,
    complement,
    equals,
    exp,
    is_exponential,
    log,
    mul,
    power,
    require,
    simplifies,
    weigh,
)
from tableball.expr.nodes import Expr, constant


@simplifies("add")
def _add(a: Expr, b: Expr) -> Expr | None:
    if equals(a, 0):
        return b
    return a if equals(b, 0) else None


@simplifies("sub")
def _sub(a: Expr, b: Expr) -> Expr | None:
    if equals(b, 0):
        return a
    return complement(b) if equals(a, 1) else None


@simplifies("mul")
def _mul(a: Expr, b: Expr) -> Expr | None:
    if a is b:
        return power(a, 2)
    if a.variables and not b.variables:  # constants go first, so that rules need look one way only
        return mul(b, a)
    if b.op == "mul" and _is_power_of_two(a) and _is_power_of_two(b.args[0]):
        return mul(mul(a, b.args[0]), b.args[1])
    if equals(a, 1):
        return b
    return a if equals(b, 1) else None


def _is_one_number(x: Expr) -> bool:
    return equals(x, x.range.low)


def _is_power_of_two(x: Expr) -> bool:
    """Say whether `x` is ±2ⁿ, so that multiplying by it is free of rounding."""
    mantissa, _ = frexp(x.range.low)
    return _is_one_number(x) and abs(mantissa) == 1 / 2


@simplifies("div")
def _div(a: Expr, b: Expr) -> Expr | None:
    if equals(a, 1):
        return power(b, -1)
    if b.op == "power" and b.data == -1 and b.may_saturate:  # PyMC turns a rate into a scale
        return mul(a, b.args[0])
    if a.may_saturate and _is_power_of_two(b):  # the log rules know only 0.5 * x, and not x / 2
        return mul(1 / b.range.low, a)
    return a if equals(b, 1) else None


@simplifies("weigh")
def _weigh(weight: Expr, x: Expr) -> Expr | None:
    if equals(weight, 0):
        return weight
    return mul(weight, x) if weight.range.low > 0 or weight.range.high < 0 else None


@simplifies("switch")
def _switch(condition: Expr, yes: Expr, no: Expr) -> Expr | None:
    if equals(condition, 1):
        return yes
    if equals(condition, 0):
        return no
    if equals(no, -inf):
        return require(yes, condition)
    return require(no, apply("not", condition)) if equals(yes, -inf) else None


@simplifies("require")
def _require(condition: Expr, x: Expr) -> Expr | None:
    return x if equals(condition, 1) else None


@simplifies("pow")
def _pow(base: Expr, exponent: Expr) -> Expr | None:
    if _is_one_number(exponent):
        return power(base, exponent.range.low)
    # As in a Weibull with a log link. The base may overflow where its power does not.
    if is_exponential(base) and base.range.high == inf and log(base).op != "log":
        return exp(weigh(exponent, log(base)))
    return None


@simplifies("abs")
def _abs(x: Expr) -> Expr | None:
    return x if x.range.low >= 0 else None


@simplifies("sign")
def _sign(x: Expr) -> Expr | None:
    return constant(1.0) if x.range.positive and not x.may_be_nan else None


@simplifies("trunc")
@simplifies("floor")
def _rounding(x: Expr) -> Expr | None:
    return x if x.range.integer else None


def _greater(a: Expr, b: Expr) -> Expr | None:
    if a.range.low > b.range.high or (a.range.positive and b.range.high <= 0):
        return constant(1.0)
    return constant(0.0) if a.range.high <= b.range.low else None


def _greater_equal(a: Expr, b: Expr) -> Expr | None:
    if a.range.low >= b.range.high:
        return constant(1.0)
    never = a.range.high < b.range.low or (b.range.positive and a.range.high <= 0)
    return constant(0.0) if never else None


def _unless_nan(rule: Simplification, at_nan: int) -> Simplification:
    """Restrict a rule for a comparison, which is `at_nan` for a NaN whatever the ranges say."""

    def careful(a: Expr, b: Expr) -> Expr | None:
        known = rule(a, b)
        if known is None or equals(known, at_nan):
            return known
        return None if a.may_be_nan or b.may_be_nan else known

    return careful


simplifies("gt")(_unless_nan(_greater, at_nan=0))
simplifies("above")(_unless_nan(_greater, at_nan=1))
simplifies("ge")(_unless_nan(_greater_equal, at_nan=0))
simplifies("at_least")(_unless_nan(_greater_equal, at_nan=1))


@simplifies("eq")
def _equal(a: Expr, b: Expr) -> Expr | None:
    # PyMC's densities guard against zeros, which a continuous variable almost never gives.
    if equals(b, -inf) and a.op in ("log", "log_complement"):
        [inner] = a.args
        if a.op == "log":
            is_finite = inner.range.positive
        else:
            is_finite = inner.op == "variable" and not inner.range.integer
        return constant(0.0) if is_finite else None
    return constant(0.0) if a.range.positive and equals(b, 0) else None


@simplifies("not")
def _not(x: Expr) -> Expr | None:
    match x.op, x.args:
        case "gt", (a, b):
            return at_least(b, a)
        case "ge", (a, b):
            return above(b, a)
        case "or", (a, b):
            return apply("and", apply("not", a), apply("not", b))
    return None


@simplifies("and")
def _and(a: Expr, b: Expr) -> Expr | None:
    return _connective(a, b, decisive=0)


@simplifies("or")
def _or(a: Expr, b: Expr) -> Expr | None:
    return _connective(a, b, decisive=1)


def _connective(a: Expr, b: Expr, decisive: int) -> Expr | None:
    """Simplify an operation whose result is `decisive` if either of its operands is."""
    for known, other in ((a, b), (b, a)):
        if equals(known, decisive):
            return known
        if equals(known, 1 - decisive) and other.range.binary:
            return other
    return None
