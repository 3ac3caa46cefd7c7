"""Find the squares in a sum, however it is spelled, by structural recursion on its expression.

In ``-0.5 * ((y - mu) / sigma) ** 2 - log(sigma)`` there is one, whose root is ``(y - mu) / sigma``.
Any even power counts as a square, and so does an absolute value, if the root can change sign.
"""

from collections.abc import Callable, Set
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, Variable, constant

# A sum that nests deeper than this is a recurrence, and not a distance.
MAX_SQUARE_DEPTH = 12
# The most coordinates in a squared distance. A longer sum of squares measures the fit to a whole
# data set, which shows from afar.
MAX_DISTANCE_TERMS = 4

type _Wrap = Callable[[Expr], Expr]


class Square(NamedTuple):
    """A term of a sum that is a multiple of |root|^power."""

    term: Expr
    root: Expr
    power: float
    node: Expr  # the power or the absolute value itself


class _TooDeep(Exception):
    """Ends the recursion at once, from any depth."""


class SquareFinder:
    """Finds the squares that depend on some variables, and remembers them for shared nodes."""

    def __init__(self, variables: Set[Variable]) -> None:
        self._variables = variables
        self._within = cache(self._search)

    def __call__(self, x: Expr) -> list[Square]:
        """List the terms of `x` that are multiples of a square."""
        try:
            return self._within(x, MAX_SQUARE_DEPTH)
        except _TooDeep:
            return []

    def _search(self, x: Expr, depth: int) -> list[Square]:
        if self._variables.isdisjoint(x.variables):
            return []
        if not depth:
            raise _TooDeep
        if _is_square(x):
            return [Square(x, x.args[0], x.data or 1.0, x)]

        def unchanged(*args: Expr) -> list[Square]:
            return [square for arg in args for square in self._within(arg, depth - 1)]

        def scaled(arg: Expr, scale: _Wrap) -> list[Square]:
            """List the squares of an argument, with an operation applied to each term."""
            return [
                square._replace(term=scale(layout.broadcast(square.term, arg.shape)))
                for square in unchanged(arg)
            ]

        def rearranged(arg: Expr, move: _Wrap) -> list[Square]:
            """List them with the elements of each term moved, and those of its root likewise."""
            return [
                square._replace(root=move(layout.broadcast(square.root, arg.shape)))
                for square in scaled(arg, move)
            ]

        match x.op:
            case "add" | "sub" | "complement":
                return unchanged(*x.args)
            case "require" | "switch":  # the first argument is the condition
                return unchanged(*x.args[1:])
            case "mul" | "weigh":
                left, right = x.args
                return scaled(left, partial(a.mul, right)) + scaled(right, partial(a.mul, left))
            case "div":
                return scaled(x.args[0], lambda term: a.div(term, x.args[1]))
            case "power" if x.data > 0:
                raised = scaled(x.args[0], lambda term: a.power(a.apply("abs", term), x.data))
                return [square._replace(power=square.power * x.data) for square in raised]
            case "pow":  # whatever the power, |r / width|^k turns where r / width is about 1
                return unchanged(x.args[0])
            case "gather":
                return rearranged(x.args[0], partial(layout.gather, index=x.data))
            case "concat":
                return [s for i, part in enumerate(x.args) for s in rearranged(part, _placer(x, i))]
            case "sum" if x.args[0].size <= MAX_DISTANCE_TERMS * x.size:
                return [s for pick in _summand_pickers(x) for s in rearranged(x.args[0], pick)]
        return []


def _is_square(x: Expr) -> bool:
    even = x.op == "abs" or (x.op == "power" and x.data > 0 and x.data % 2 == 0)
    return even and x.args[0].range.low < 0 < x.args[0].range.high


def _placer(joined: Expr, position: int) -> _Wrap:
    """Return a function that puts one part of a concatenation in its place, among zeros."""
    zeros = [constant(np.zeros(part.size)) for part in joined.args]
    return lambda part: layout.concat([*zeros[:position], part, *zeros[position + 1 :]])


def _summand_pickers(total: Expr) -> list[_Wrap]:
    """Return, for each summand of a sum over some axes, a function that picks it out."""
    summed_axes = total.data
    positions = layout.positions(total.args[0].shape)
    by_summand = np.moveaxis(positions, summed_axes, range(len(summed_axes)))
    return [partial(layout.gather, index=index) for index in by_summand.reshape(-1, *total.shape)]
