"""Recognise an expression whose elements each compare two elements of variables.

The forms are scale × core + shift, where the core is x, x - slope × y or x / y, and the rest are
constants. So b / a - 1, (b - a) / a and 1 - b / a are all ratios, however they were spelled.
"""

from typing import NamedTuple

import numpy as np

from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry

MAX_STEPS = 30  # a longer expression is not one of these forms
SUMS_AND_PRODUCTS = ("add", "sub", "mul", "div", "complement")


class Pick(NamedTuple):
    """Some elements of a variable."""

    variable: Variable
    places: tuple[int, ...]

    @property
    def expr(self) -> Expr:
        """The elements, in a row."""
        return layout.gather(self.variable, self.places)


class Form(NamedTuple):
    """An expression's elements, in a row. With a `second` and no `slope`, the core is a ratio."""

    scale: Array
    shift: Array
    first: Pick
    second: Pick | None = None
    slope: Array | None = None


# The weight on each product: () is the number one, (x,) is x, and (x, y) is x / y.
type _Sum = dict[tuple[Pick, ...], Array]


def form_of(expr: Expr) -> Form | None:
    """Return an expression's form, if it has one whose scales are all of one sign."""
    if len(ancestry([expr])) > MAX_STEPS:
        return None
    with np.errstate(all="ignore"):
        terms = _as_sum(expr, np.arange(expr.size))
    if terms is None or not all(np.isfinite(weight).all() for weight in terms.values()):
        return None
    shift = terms.pop((), np.zeros(expr.size))
    rising = [key for key, weight in terms.items() if (weight > 0).all()]
    falling = [key for key, weight in terms.items() if (weight < 0).all()]
    if len(terms) == 1 and (rising or falling):
        [(picks, scale)] = terms.items()
        return Form(scale, shift, picks[0], picks[1] if len(picks) == 2 else None)
    if len(terms) == 2 and rising and falling and all(len(key) == 1 for key in terms):
        scale = terms[rising[0]]
        return Form(scale, shift, rising[0][0], falling[0][0], -terms[falling[0]] / scale)
    return None


def _as_sum(x: Expr, index: Array) -> _Sum | None:
    """Write the elements at some flat positions as a weighted sum."""
    if not x.variables:
        return {(): x.data.flat[index]}
    if isinstance(x, Variable):
        return {(Pick(x, tuple(index.tolist())),): np.ones(len(index))}
    if x.op == "gather":
        return _as_sum(x.args[0], x.data.flat[index])
    if x.op not in SUMS_AND_PRODUCTS:
        return None
    sums: list[_Sum] = [{(): np.ones(len(index))}] if x.op == "complement" else []
    for arg in x.args:
        own = _as_sum(arg, np.broadcast_to(layout.positions(arg.shape), x.shape).flat[index])
        if own is None:
            return None
        sums.append(own)
    return _combined(x.op, *sums) if len(sums) == 2 else None


def _combined(op: str, left: _Sum, right: _Sum) -> _Sum | None:
    if op == "div":
        return _quotient(left, right)
    if op == "mul":
        factor, other = (left, right) if left.keys() == {()} else (right, left)
        is_scaling = factor.keys() == {()}
        return {key: factor[()] * weight for key, weight in other.items()} if is_scaling else None
    sign = 1 if op == "add" else -1
    return left | {key: left.get(key, 0) + sign * weight for key, weight in right.items()}


def _quotient(top: _Sum, bottom: _Sum) -> _Sum | None:
    if len(bottom) > 1:
        return None
    [(under, divisor)] = bottom.items()
    if not under:
        return {key: weight / divisor for key, weight in top.items()}
    if any(len(key) != 1 for key in [*top, under]):
        return None
    return {() if key == under else key + under: weight / divisor for key, weight in top.items()}
