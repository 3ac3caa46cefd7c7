"""Rules that simplify log(x), log(1 + x), 1 - x and log(1 - x), to keep their digits in the tails.

As it is written, log(sigmoid(x)) is -inf once the sigmoid underflows. As -softplus(-x) it is
finite everywhere. PyTensor calls such rewrites *stabilisations*. Each rule is registered with
`algebra`, which tries it whenever that operation is built.
"""

from math import inf

import numpy as np

from tableball.expr import layout
from tableball.expr.algebra import (
    add,
    apply,
    equals,
    exp,
    is_exponential,
    log,
    log1p,
    log_complement,
    mul,
    neg,
    simplifies,
    sub,
    switch,
    total,
    weigh,
)
from tableball.expr.nodes import Expr


@simplifies("log")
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
        case "mul", (a, b) if _splits(a, b):
            return add(log(a), log(b))
        case "div", (a, b) if _splits(a, b):
            return sub(log(a), log(b))
        case "mul", (a, b) if a.range.high < 0 and _is_expm1(b):
            return add(log(neg(a)), apply("log1mexp", b.args[0]))
        case "map", (inner,) if _is_expm1(x):
            return add(inner, apply("log1mexp", neg(inner)))
        case "add", (a, b) if equals(a, 1) or equals(b, 1):
            return log1p(b if equals(a, 1) else a)
        case "add", (a, b) if is_exponential(a) and is_exponential(b):  # as in a mixture
            return apply("logaddexp", log(a), log(b))
        case "sub", (a, b) if is_exponential(a) and is_exponential(b):
            return _log_difference(log(a), log(b))
        case "sum", (inner,) if is_exponential(inner):
            return layout.reduce("logsumexp", log(inner), x.data)
        case "prod", (inner,) if not inner.range.integer:
            log_magnitude = total(log(apply("abs", inner)), x.data)
            if inner.range.low >= 0:
                return log_magnitude
            return add(log_magnitude, log(layout.reduce("prod", apply("sign", inner), x.data)))
        case "switch", (condition, yes, no) if x.may_saturate:
            return switch(condition, log(yes), log(no))
    return None


def _splits(a: Expr, b: Expr) -> bool:
    """Say whether to take the log of each factor. If one is positive, the other holds the sign."""
    if a.range.positive and b.range.positive:
        return True
    return (a.range.positive or b.range.positive) and (a.may_saturate or b.may_saturate)


def _log_difference(larger: Expr, smaller: Expr) -> Expr:
    """Return log(exp(larger) - exp(smaller))."""
    difference = add(larger, apply("log1mexp", sub(smaller, larger)))
    return switch(apply("eq", smaller, -inf), larger, difference)


def _is_expm1(x: Expr) -> bool:
    return x.op == "map" and x.data is np.expm1


@simplifies("complement")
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


@simplifies("log_complement")
def _log_complement(x: Expr) -> Expr | None:
    if x.op == "exp":
        return apply("log1mexp", x.args[0])
    if x.op == "switch" and x.may_saturate:
        return switch(x.args[0], *map(log_complement, x.args[1:]))
    simpler = _complement(x)
    return None if simpler is None else log(simpler)


@simplifies("log1mexp")
def _log1mexp(x: Expr) -> Expr | None:
    if x.op == "log_ndtr":
        return apply("log_ndtr", neg(x.args[0]))
    # It is its own inverse. PyMC gets a censored value's survival from its log CDF in this way.
    return x.args[0] if x.op == "log1mexp" and x.args[0].range.high <= 0 else None


@simplifies("log1p")
def _log1p(x: Expr) -> Expr | None:
    if x.op == "exp":
        return apply("softplus", x.args[0])
    if _is_expm1(x):
        return x.args[0]
    if is_exponential(x) and x.range.high == inf:
        return apply("softplus", log(x))
    if x.op == "mul" and equals(x.args[0], -1):
        return log_complement(x.args[1])
    return None
