"""Recognise rows that change their form where one unknown position passes a known value.

A switch point, a change point and the knot of a broken stick are all like that. Each row has a
*cut*, such as its time, and takes one of two forms, as the position is past that cut or not. With
the rows sorted by their cuts, a sum over them is a running total of the first form, plus one of the
second from the other end. Those are tabulated once, so a point costs the same for any number of
rows. No total is taken from another, so none loses digits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace
from tableball.expr.kernels import ELEMENTWISE, POINTWISE, Array
from tableball.expr.nodes import Expr, Variable, ancestry, constant, fold, node, rebuilt
from tableball.expr.terms import Term

FEWEST_SWITCHED_ROWS = 24  # fewer are as quick to evaluate one by one
MAX_SWITCHED_COLUMNS = 24  # in a form. The table of a sum of squares grows as their square
MAX_DISCRETE = 1  # discrete elements in a term, since a total of several needs one table over all
MAX_BINS = 4  # that a comparison picks among, as in rate[(t > when).astype(int)]


class Sides(NamedTuple):
    """An array whose elements are `passed` where cut < position, and `ahead` elsewhere."""

    position: Expr
    cuts: Array
    passed: Expr
    ahead: Expr


def comparisons_in(exprs: Sequence[Expr]) -> Iterator[Sides]:
    """Yield each operation that compares an unknown scalar with known values."""
    return (sides for step in ancestry(exprs) if (sides := _comparison(step)) is not None)


def _comparison(step: Expr) -> Sides | None:
    """Return the sides of an inequality, a maximum, a minimum or an abs, if it has a position."""
    name = getattr(step.data, "__name__", "") if step.op == "map" else step.op
    if name in (*a.INEQUALITIES, "maximum", "minimum"):
        first, second = step.args
    elif name == "abs":
        first, second = step.args[0], constant(0.0)
    else:
        return None
    left, right = first, second
    # A difference has just the sign that a comparison of its two terms gives.
    if left.op == "sub" and a.equals(right, 0):
        left, right = left.args
    elif right.op == "sub" and a.equals(left, 0):
        right, left = right.args
    position_is_left = bool(left.variables)
    position, known = (left, right) if position_is_left else (right, left)
    position = layout.unrepeated(position)
    if known.variables or position.size != 1 or position.may_be_nan or not position.variables:
        return None
    position, cuts = layout.reshape(position, ()), np.broadcast_to(known.data, step.shape)
    if not np.isfinite(cuts).all():
        return None
    if name in a.INEQUALITIES:
        if (name in ("ge", "at_least")) == position_is_left and may_tie(position):
            cuts = np.nextafter(cuts, -np.inf)  # so that a tie counts as passed
        outcomes = constant(1.0), constant(0.0)
    elif name == "abs":
        outcomes = first, _multiplied_out("mul", constant(-1.0), first)
    else:
        outcomes = (first, second) if name == "maximum" else (second, first)
    passed, ahead = outcomes if position_is_left else outcomes[::-1]
    return Sides(position, cuts, *(layout.broadcast(x, step.shape) for x in (passed, ahead)))


def may_tie(position: Expr) -> bool:
    """Say whether a position may equal a cut. A continuous variable does with probability zero."""
    source = position.args[0] if position.op == "gather" else position
    return not isinstance(source, Variable) or source.discrete


class _Mixed(Exception):
    """An element depends on more than one comparison."""


def sides_of(exprs: Sequence[Expr]) -> list[Sides] | None:
    """Return the two forms of some arrays of one shape, if one comparison decides each row."""
    if exprs[0].size < FEWEST_SWITCHED_ROWS:
        return None
    known: dict[Expr, Sides | None] = {
        step: sides
        for step in ancestry(exprs)
        if step.size > 1 and (sides := _comparison(step)) is not None
    }
    if not known:
        return None
    try:
        found = fold(exprs, _carried, known)
        position, cuts = _shared(found, exprs[0].shape)
    except _Mixed:
        return None
    return [own or Sides(position, cuts, x, x) for own, x in zip(found, exprs, strict=True)]


def _shared(sides: Sequence[Sides | None], shape: tuple[int, ...]) -> tuple[Expr, Array]:
    """Return the position and the cuts, which all the sides that are given must agree on."""
    first, *others = (own for own in sides if own is not None)
    if any(x.position is not first.position or (x.cuts != first.cuts).any() for x in others):
        raise _Mixed
    return first.position, np.broadcast_to(first.cuts, shape)


def _carried(step: Expr, args: list[Sides | None]) -> Sides | None:
    """Apply an operation to each side, if it keeps the rows apart."""
    if not any(args):
        return None
    if step.op == "gather" and args[0] is not None:
        position, cuts = args[0].position, args[0].cuts.ravel()[step.data]
    elif step.op in POINTWISE or _picks_one_element(step, args):
        position, cuts = _shared(args, step.shape)
    else:
        raise _Mixed
    pairs = list(zip(args, step.args, strict=True))
    passed = _applied(step, [sides.passed if sides else arg for sides, arg in pairs])
    ahead = _applied(step, [sides.ahead if sides else arg for sides, arg in pairs])
    return Sides(position, cuts, passed, ahead)


def _picks_one_element(step: Expr, args: list[Sides | None]) -> bool:
    return step.op == "lookup" and args[0] is None and len(step.args[0].shape) == 1


def _applied(step: Expr, args: list[Expr]) -> Expr:
    """Return an operation on other arguments, simplified."""
    if step.op in ("mul", "weigh", "div"):
        return layout.broadcast(_multiplied_out(step.op, *args), step.shape)
    if step.op in ELEMENTWISE or step.op == "power":
        return layout.broadcast(a.apply(step.op, *args, data=step.data), step.shape)
    if step.op == "gather":
        return layout.gather(args[0], step.data)
    if step.op == "lookup" and 0 <= args[1].range.low == args[1].range.high < args[0].size:
        return layout.broadcast(layout.take(args[0], int(args[1].range.low)), step.shape)
    return rebuilt(step, args)


def _multiplied_out(op: str, left: Expr, right: Expr) -> Expr:
    """Write c·(x - knot) as c·x - c·knot, which has two symbols and not one for each row."""
    if _is_shift(left):
        return a.apply(left.op, *(a.apply(op, x, right) for x in left.args))
    if _is_shift(right) and op != "div":
        return a.apply(right.op, *(a.apply(op, left, x) for x in right.args))
    return a.apply(op, left, right)


def _is_shift(x: Expr) -> bool:
    """Say whether this is the sum or the difference of an array and a scalar."""
    return x.op in ("add", "sub") and sorted(arg.size == 1 for arg in x.args) == [False, True]


@dataclass(frozen=True, eq=False)
class _ByPosition:
    """Looks up a column of a table, by how many cuts a position has passed."""

    cuts: Array
    table: Array

    def __call__(self, batch: int, position: Array) -> Array:
        return self.table.take(np.searchsorted(self.cuts, position), axis=1)


class SortedRows:
    """The rows in order of their cuts.

    Attributes
    ----------
    order : ndarray
    counts : ndarray
        Each number of rows that the position can have passed.
    """

    def __init__(self, sides: Sides) -> None:
        self._position, self.order = sides.position, np.argsort(sides.cuts, axis=None)
        self._cuts, starts = np.unique(sides.cuts.ravel()[self.order], return_index=True)
        self.counts = np.append(starts, len(self.order))

    def looked_up(self, table: Array) -> Expr:
        """Return the row of a table that holds at the position. It has one for each of `counts`."""
        function = _ByPosition(self._cuts, np.ascontiguousarray(table.T))
        return node("call", [self._position], table.shape[1:], function)


def running_total(x: Expr) -> Expr | None:
    """Return the sum of the elements by running totals, if each side has a few symbols."""
    if (found := sides_of([x])) is None:
        return None
    [sides], space = found, AffineSpace([])
    rows, totals = SortedRows(sides), []
    for side, way in ((sides.passed, 1), (sides.ahead, -1)):
        form = space.form(side)
        if len(form.keys) > MAX_SWITCHED_COLUMNS:
            return None
        matrix = form.to_array()[rows.order]
        if not np.isfinite(matrix).all():
            return None
        table = np.pad(matrix[::way], ((1, 0), (0, 0))).cumsum(axis=0)[::way]
        symbols = space.values(space.split(form.keys)[0])
        totals.append(a.total(a.weigh(rows.looked_up(table[rows.counts]), symbols)))
    return a.plus(*totals)


def by_running_totals(term: Term) -> Term:
    """Return a term with the same sum, which is a scalar if running totals can give that."""
    weight, statistic, base = term
    discrete = sum(v.size for v in weight.variables | base.variables if v.discrete)
    if statistic != 1 or base.size < FEWEST_SWITCHED_ROWS or discrete > MAX_DISCRETE:
        return term
    total = running_total(term.value())
    return term if total is None else Term(constant(1.0), 1.0, total)


def with_running_totals(x: Expr) -> Expr:
    """Return the same expression, with running totals for each sum over rows that allows them."""

    def rule(step: Expr, args: list[Expr]) -> Expr:
        step = rebuilt(step, args)
        if step.op == "sum" and step.size == 1:
            addends = [step.args[0]]
        elif step.op == "scatter" and step.size <= MAX_BINS:
            values, index = step.args
            if index.range.low < 0 or index.range.high >= step.size or not index.range.integer:
                return step
            addends = [a.weigh(a.apply("eq", index, own), values) for own in range(step.size)]
        else:
            return step
        totals = [total for own in addends if (total := running_total(own)) is not None]
        is_whole = len(totals) == len(addends)
        return layout.reshape(layout.concat(totals), step.shape) if is_whole else step

    return fold([x], rule, {})[0]
