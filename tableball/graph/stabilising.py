"""Respell sums and products that would cancel or overflow, as PyTensor does when it compiles.

PyTensor's own rewrites cannot do this for us, since they never see the logs that our written
densities take. The rules for logs are in `expr.algebra`, and these give them forms that they know.
A test holds both to PyTensor's list of rewrites, and to its compiled values.
"""

from functools import reduce

import numpy as np
from scipy import special

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, constant

_PRODUCT_DEPTH = 3  # how far to look for factors, which keeps a long recurrence linear in cost


def stabilised(x: Expr) -> Expr:
    """Return a stable form of an expression whose arguments are already stable."""
    if not x.may_saturate:
        return x
    if x.op == "gather":
        source = stabilised(x.args[0])
        return x if source is x.args[0] else layout.gather(source, x.data)
    better = _distance_to_limit(x) or _logistic(x) or _merged_exponentials(x)
    return x if better is None else layout.broadcast(better, x.shape)


def _distance_to_limit(x: Expr) -> Expr | None:
    """Rewrite c ± c·f(u), where f tends to ∓1."""
    match x.op, x.args:
        case "complement", (term,):
            offset, sign = constant(1.0), -1.0
        case "add" | "sub", (offset, term) if _is_number(offset):
            sign = 1.0 if x.op == "add" else -1.0
        case "add" | "sub", (term, offset) if _is_number(offset):
            offset, sign = offset if x.op == "add" else a.neg(offset), 1.0
        case _:
            return None
    scale, function = _scaled(term)
    c = offset.range.low
    if abs(scale) != abs(c) or not c or len(function.args) != 1:
        return None
    side, [u] = sign * scale / c, function.args
    name = function.data if function.op == "map" else function.op
    if name is special.erf:
        return a.mul(c, a.apply("erfc", a.mul(-side, u)))
    if name is np.tanh:
        return a.mul(2 * c, a.apply("sigmoid", a.mul(2 * side, u)))
    if side < 0 and function.op == "erfc":
        return a.mul(c, a.apply("map", u, data=special.erf))
    if side < 0 and function.op == "sigmoid":
        return a.mul(c, a.apply("sigmoid", a.neg(u)))
    if side < 0 and function.op == "exp" and c < 0:  # 1 - exp(u) has a log of its own
        return a.mul(-c, a.apply("map", u, data=np.expm1))
    return None


def _is_number(x: Expr) -> bool:
    return a.equals(x, x.range.low)


def _scaled(x: Expr) -> tuple[float, Expr]:
    """Split an expression into a number and the rest."""
    if x.op == "mul" and _is_number(x.args[0]):
        return x.args[0].range.low, x.args[1]
    return 1.0, x


def _factors(x: Expr, depth: int = _PRODUCT_DEPTH) -> tuple[list[Expr], list[Expr]]:
    """Return the factors above and below the line."""
    if depth and x.may_saturate and x.op in ("mul", "div"):
        (above, below), right = (_factors(arg, depth - 1) for arg in x.args)
        more_above, more_below = right if x.op == "mul" else right[::-1]
        return above + more_above, below + more_below
    if depth and x.op == "power" and x.data == -1:
        return _factors(x.args[0], depth - 1)[::-1]
    return [x], []


def _product(above: list[Expr], below: list[Expr]) -> Expr:
    return reduce(a.div, below, reduce(a.mul, above, constant(1.0)))


def _logistic(x: Expr) -> Expr | None:
    """Rewrite A / (A + B) as sigmoid(log A - log B), where A or B is an exponential."""
    above, below = _factors(x)
    for total in below:
        if total.op != "add" or not any(map(a.is_exponential, total.args)):
            continue
        if not all(term.range.positive for term in total.args):
            continue
        shares = [term for term in total.args if term in above]
        shares += [term for term in total.args if not term.variables]
        if shares:
            share = shares[0]
            other = total.args[total.args[0] is share]
            below.remove(total)
            if share in above:
                above.remove(share)
            else:
                below.append(share)
            return _product([*above, a.apply("sigmoid", a.sub(a.log(share), a.log(other)))], below)
    return None


def _merged_exponentials(x: Expr) -> Expr | None:
    """Rewrite exp(u)·exp(v) as exp(u + v), and likewise ratios such as a softmax."""
    above, below = _factors(x)
    up, down = ([f for f in side if a.is_exponential(f)] for side in (above, below))
    # A product of sigmoids cannot overflow, and `log` takes it apart.
    if len(up) + len(down) < 2 or (not down and all(f.range.high < np.inf for f in up)):
        return None
    exponent = a.sub(a.plus(*map(a.log, up)), a.plus(*map(a.log, down)))
    rest = [f for f in above if f not in up], [f for f in below if f not in down]
    return _product([*rest[0], a.exp(exponent)], rest[1])
