"""The conditional of an expression that discrete outer variables choose among others.

The rate of a switch-point model is such: given the switch point, each year's rate is the early one
or the late one. If all the alternatives are of one family, the choice just picks their arguments.
"""

import numpy as np

from tableball.blocks.contract import Conditional
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, batch_of, constant, evaluate, node
from tableball.solving.part import Part


def chosen_conditional(part: Part, expr: Expr) -> Conditional | None:
    """Return the conditional of a switch, or of a table that is read at an unknown index."""
    if (choice := _as_choice(expr)) is None:
        return None
    tables, places = choice
    if not places.variables <= set(part.roles.enumerated):
        return None
    known = [each for table in tables if (each := _conditional(part, table)) is not None]
    if len(known) < len(tables) or any(each.family is not known[0].family for each in known):
        return None

    def arguments(point: PointDict) -> Array:
        count, pieces = batch_of(point), [each.arguments(point) for each in known]
        every = np.hstack([np.broadcast_to(x, (*x.shape[:2], count)) for x in pieces])
        chosen = np.broadcast_to(flatten(evaluate([places], point)[0], 1), (expr.size, count))
        is_valid = ~np.isnan(chosen)  # an index may be out of range
        found = every[:, np.where(is_valid, chosen, 0).astype(np.intp), np.arange(count)]
        return np.where(is_valid, found, np.nan)

    may_lack_moments = any(each.may_lack_moments for each in known)
    return Conditional(known[0].family, arguments, False, may_lack_moments)


def _conditional(part: Part, expr: Expr) -> Conditional | None:
    block = part.block_for(expr)
    return (block and block.conditional(expr)) or chosen_conditional(part, expr)


def _as_choice(expr: Expr) -> tuple[list[Expr], Expr] | None:
    """Return some alternatives, and each element's place among all theirs, end to end."""
    if expr.op == "switch":
        condition, first, second = expr.args
        if_true, if_false = layout.positions(first.shape), layout.positions(second.shape)
        places = a.switch(condition, constant(if_true), constant(first.size + if_false))
        return [first, second], layout.broadcast(places, expr.shape)
    if expr.op == "lookup":
        table, index = expr.args
        positions = constant(layout.positions(table.shape))
        return [table], node("lookup", [positions, index], expr.shape, expr.data)
    return None
