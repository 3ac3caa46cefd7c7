"""Respell sums and products that would cancel or overflow, as PyTensor does when it compiles.

PyTensor's own rewrites cannot do this for us, since they never see the logs that our written
densities take. These rules give forms that those in `expr.log_rules` know.
A test holds both to PyTensor's list of rewrites, and to its compiled values.
"""

from functools import reduce

import numpy as np
from scipy import special

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, constant, in_order

_PRODUCT_DEPTH = 3  # how far to look for factors, which keeps a long recurrence linear in cost
_SUM_STEPS = 12  # and how far to look for like terms


def stabilised(x: Expr) -> Expr:
    """Return a stable form of an expression whose arguments are already stable."""
    if not x.may_saturate:
        return x
    if x.op == "gather":
        source = stabilised(x.args[0])
        return x if source is x.args[0] else layout.gather(source, x.data)
    better = _distance_to_limit(x) or _normal_tail(x) or _logistic(x) or _merged_exponentials(x)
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


def _normal_tail(x: Expr) -> Expr | None:
    """Rewrite PyMC's formula for log(1 - Φ(z)) as one operation, whose curvature is known."""
    if x.op != "switch" or (negative := x.args[0]).op != "gt" or x.args[1].op != "log1p":
        return None
    z = negative.args[1]
    size = a.switch(a.apply("gt", 0, z), a.neg(z), z)
    scaled_tail = a.apply("map", a.div(size, np.sqrt(2)), data=special.erfcx)
    square = a.power(z, 2)
    twice_tail = a.mul(a.neg(a.exp(a.div(a.neg(square), 2))), scaled_tail)
    formula = a.switch(
        a.apply("gt", 0, z),
        a.log1p(a.div(twice_tail, 2)),
        a.sub(a.sub(a.log(scaled_tail), a.div(square, 2)), np.log(2)),
    )
    return a.apply("log_ndtr", a.neg(z)) if formula is x else None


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
    return _product([*rest[0], a.exp(_cancelled(exponent))], rest[1])


def _cancelled(total: Expr) -> Expr:
    """Gather the like terms of a sum, so that a Gamma's shape mu² / (c·mu)² is free of mu."""
    terms = {total: 1.0}
    closed: dict[Expr, float] = {}
    gathered = None
    for _ in range(_SUM_STEPS):
        if not terms:
            break
        latest = in_order(terms)[-1]  # so that a term is opened only once all of it is in hand
        weight = terms.pop(latest)
        scale, rest = _scaled(latest)
        if latest.op in ("add", "sub"):
            parts = [(latest.args[0], 1.0), (latest.args[1], 1.0 if latest.op == "add" else -1.0)]
        elif rest is not latest and np.isfinite(scale):
            parts = [(rest, scale)]
        else:
            closed[latest] = weight
            continue
        has_like_terms = any(part in terms and part.variables for part, _ in parts)
        for part, factor in parts:
            terms[part] = terms.get(part, 0.0) + weight * factor
        if has_like_terms:
            gathered = terms | closed
    # A term that may be undefined must stay, to make the sum undefined too.
    if gathered is None or total.may_be_nan:
        return total
    return a.plus(*(a.mul(weight, term) for term, weight in gathered.items() if weight))
