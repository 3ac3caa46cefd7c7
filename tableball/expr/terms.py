"""Expand a log density into weighted statistics of chosen variables.

This is how structure is recognised. A Poisson's y·log(c·x) - c·x comes out as weights on log(x)
and on x, and a Normal's as a weight on the square of an expression, however either was spelled.
"""

import heapq
from collections.abc import Iterator, Set
from itertools import count
from typing import NamedTuple

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.guarding import guarded
from tableball.expr.nodes import Expr, Variable, constant, node

type Statistic = str | float
"""A number is a power. The others are "log", "log_complement" and "condition"."""

EXPONENT_DIGITS = 13  # a product of powers is rounded to these, so that like terms are gathered


class Term(NamedTuple):
    """The sum over elements of weight × statistic(base). The weight has the shape of the base."""

    weight: Expr
    statistic: Statistic
    base: Expr

    def value(self) -> Expr:
        """Return the term as an expression, element by element."""
        return a.weigh(self.weight, _statistic(self.statistic, self.base))


def _statistic(statistic: Statistic, x: Expr) -> Expr:
    if statistic == "condition":
        return a.require(constant(0.0), x)
    return guarded(a.apply(statistic, x)) if isinstance(statistic, str) else a.power(x, statistic)


def expand(log_density: Expr, targets: Set[Variable], nonlinear: bool = True) -> list[Term]:
    """Split a log density into terms that add up to it, and whose weights are free of the targets.

    Parameters
    ----------
    log_density : Expr
        Summed over its elements.
    targets : set of Variable
        Each term is opened until its base is a target, is free of them, or cannot be opened.
    nonlinear : bool
        Whether to look inside logs and powers too, or only through sums and conditions.
    """
    # Going from late nodes to early ones, all the weight on a shared node is in hand when it opens.
    weights: dict[tuple[Expr, Statistic], Expr] = {}
    queue: list[tuple[int, int, Expr, Statistic]] = []
    arrivals = count()

    def push(weight: Expr, statistic: Statistic, base: Expr) -> None:
        weight, key = _shrink(weight, base), (base, statistic)
        if key in weights:
            weights[key] = a.add(weights[key], weight)
        elif not a.equals(weight, 0):
            weights[key] = weight
            heapq.heappush(queue, (-base.serial, next(arrivals), base, statistic))

    push(layout.broadcast(constant(1.0), log_density.shape), 1.0, log_density)
    terms = []
    while queue:
        *_, base, statistic = heapq.heappop(queue)
        term = Term(weights.pop((base, statistic)), statistic, base)
        opened = not targets.isdisjoint(base.variables) and _open(term, targets, nonlinear)
        if opened:
            for part in opened:
                push(*part)
        else:
            terms.append(term)
    return terms


def conditions(log_density: Expr) -> Iterator[tuple[Expr, np.ndarray]]:
    """Yield each condition without which the density is zero, with the elements that it binds."""
    for weight, statistic, base in expand(log_density, log_density.variables, nonlinear=False):
        if statistic == "condition" and not weight.variables:
            yield base, weight.data != 0


def _shrink(weight: Expr, base: Expr) -> Expr:
    """Sum a weight over the axes along which its base was broadcast."""
    if weight.shape == base.shape:
        return weight
    shape = (1,) * (len(weight.shape) - len(base.shape)) + base.shape
    axes = [axis for axis, length in enumerate(shape) if length != weight.shape[axis]]
    return layout.reshape(a.total(weight, axes, keepdims=True), base.shape)


type _Parts = list[tuple[Expr, Statistic, Expr]] | None


def _open(term: Term, targets: Set[Variable], nonlinear: bool) -> _Parts:
    weight, statistic, base = term
    fixed = [targets.isdisjoint(arg.variables) for arg in base.args]
    if parts := _through_selection(term, fixed):
        return parts
    if statistic == "condition":
        if base.op == "and":
            return [(weight, statistic, arg) for arg in base.args]
        return [(_spread(weight, base), statistic, base.args[0])] if base.op == "all" else None
    if statistic == 1 and (parts := _through_sum(weight, base, fixed)):
        return parts
    return _through_product(term, fixed) if nonlinear else None


def _through_selection(term: Term, fixed: list[bool]) -> _Parts:
    """Open an operation that picks elements, which commutes with every statistic."""
    weight, statistic, base = term
    match base.op, base.args:
        case "gather", (x,):
            return [(layout.add_at(weight, base.data, x.shape), statistic, x)]
        case "concat", parts:
            starts = np.cumsum([0] + [part.size for part in parts])
            return [
                (layout.gather(weight, start + layout.positions(part.shape)), statistic, part)
                for start, part in zip(starts, parts, strict=False)
            ]
        case "lookup", (table, index) if fixed[1]:
            rows = layout.reshape(index, index.shape + (1,) * (len(table.shape) - 1))
            cells = a.add(
                a.mul(rows, table.size // table.shape[0]), layout.positions(table.shape[1:])
            )
            totals = node("scatter", [weight, cells], (table.size,), table.size)
            return [(layout.reshape(totals, table.shape), statistic, table)]
        case "switch", (condition, yes, no) if fixed[0]:
            return _either(weight, statistic, condition, yes, no)
        case "mul", args if any(fixed) and statistic != 1:
            factor, x = args if fixed[0] else args[::-1]
            if factor.range.binary:
                return _either(weight, statistic, factor, x, constant(0.0))
    return None


def _either(weight: Expr, statistic: Statistic, condition: Expr, yes: Expr, no: Expr) -> _Parts:
    return [
        (a.switch(condition, weight, 0.0), statistic, yes),
        (a.switch(condition, 0.0, weight), statistic, no),
    ]


def _spread(weight: Expr, reduction: Expr) -> Expr:
    """Give each element that went into a reduction the weight of its result."""
    expanded = layout.move(weight, lambda array: np.expand_dims(array, reduction.data))
    return layout.broadcast(expanded, reduction.args[0].shape)


def _through_sum(weight: Expr, base: Expr, fixed: list[bool]) -> _Parts:
    match base.op, base.args:
        case "add" | "joint", args:
            return [(weight, 1.0, arg) for arg in args]
        case "sub", (x, y):
            return [(weight, 1.0, x), (a.neg(weight), 1.0, y)]
        case "complement", (x,):
            return [(weight, 1.0, constant(1.0)), (a.neg(weight), 1.0, x)]
        case "mul" | "weigh", args if any(fixed):
            factor, x = args if fixed[0] else args[::-1]
            # An infinite weight must not meet the parts of a sum that is zero, as in (1 - z)·log 0.
            may_multiply_zero = factor.op == "constant" or (base.op == "weigh" and not fixed[0])
            if not may_multiply_zero or np.isfinite(factor.range[:2]).all():
                return [(a.weigh(weight, factor), 1.0, x)]
        case "div", (x, y) if fixed[1]:
            return [(a.weigh(weight, a.power(y, -1)), 1.0, x)]
        case "sum", (x,):
            return [(_spread(weight, base), 1.0, x)]
        case "linear", (x,):
            return [(layout.linear(base.data.T, weight, x.shape), 1.0, x)]
        case "require", (condition, x) if weight.range.low >= 0:
            return [(weight, "condition", condition), (weight, 1.0, x)]
    return None


def _through_product(term: Term, fixed: list[bool]) -> _Parts:
    weight, statistic, base = term
    if isinstance(statistic, str):
        return _through_log(weight, base) if statistic == "log" else _through_complement(base, term)
    match base.op, base.args:
        case "log" | "log_complement", (x,) if statistic == 1:
            return [(weight, base.op, x)]
        case "power", (x,) if x.range.low >= 0 or (statistic % 1 == 0 and base.data % 1 == 0):
            return [(weight, round(statistic * base.data, EXPONENT_DIGITS), x)]
        case "mul" | "div", (x, y) if any(fixed):
            sides = [(x, statistic), (y, statistic if base.op == "mul" else -statistic)]
            (factor, outside), (x, inside) = sides if fixed[0] else sides[::-1]
            if statistic % 1 == 0 or x.range.low >= 0:
                return [(a.weigh(weight, a.power(factor, outside)), inside, x)]
    return None


def _through_log(weight: Expr, base: Expr) -> _Parts:
    match base.op, base.args:
        case "complement", (x,):
            return [(weight, "log_complement", x)]
        case "power", (x,) if x.range.low >= 0:
            return [(a.mul(weight, base.data), "log", x)]
        case "mul" | "div", (x, y) if x.range.low >= 0 or y.range.low >= 0:
            return [(weight, "log", x), (weight if base.op == "mul" else a.neg(weight), "log", y)]
    return None


def _through_complement(base: Expr, term: Term) -> _Parts:
    return [(term.weight, "log", base.args[0])] if base.op == "complement" else None
