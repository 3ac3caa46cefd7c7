"""Boil evidence down to its sufficient statistics, so that updates stay the same size."""

from collections import defaultdict
from math import prod

import numpy as np

from tableball.blocks.contract import Block
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, PointDict, Variable, constant, evaluate, in_order
from tableball.expr.pooling import pooled
from tableball.expr.terms import Term
from tableball.factors import Factor
from tableball.solving.part import Part
from tableball.solving.solution import Solution

# Evidence on discrete variables becomes one table if that has no more rows than this, about 1 MB.
MAX_TABLE_ROWS = 100_000
NAME = "the earlier data"


def absorbed_evidence(solution: Solution) -> list[Factor]:
    """Return all of a solution's evidence, absorbed, in terms of the model's own variables."""
    return [solution.plan.cut.undo(factor) for part in solution.parts for factor in absorbed(part)]


def absorbed(part: Part) -> list[Factor]:
    """Return factors with the same product as a part's evidence, in as little room as can be.

    Each block absorbs its own terms, like terms among the rest add their weights, and what depends
    on a few discrete variables becomes a table.
    """
    # The rows must stay apart, each to get a parabola of its own or to be dealt to its group.
    if part.roles.field is not None or part.plan.plate is not None:
        return [factor for factor in part.factors if factor.is_evidence]
    taken: dict[Block, list[Term]] = defaultdict(list)
    rest: list[Expr] = []
    for factor in part.factors:
        if factor.is_evidence:
            dealt = part.plan.dealt(factor)
            rest += dealt.rest
            for term in (term for terms in dealt.taken.values() for term in terms):
                block = part.block_for(term.base)
                assert block is not None  # the planner lets no term span two
                taken[block].append(term)
    pieces = pooled(rest) + [piece for block in taken for piece in block.absorb(taken[block])]
    groups: dict[frozenset[Variable], list[Expr]] = defaultdict(list)
    for piece in pieces:
        groups[piece.variables].append(piece)
    return [Factor(NAME, _tabulated(a.joint(group)), "observed") for group in groups.values()]


def _tabulated(log_density: Expr) -> Expr:
    """Return a log density as a look-up in a table, if it has only a few discrete scalars."""
    variables = in_order(log_density.variables)
    if not variables or not all(v.discrete and not v.shape for v in variables):
        return log_density
    sizes = [v.range.high - v.range.low + 1 for v in variables]
    if prod(sizes) > MAX_TABLE_ROWS:
        return log_density
    shape = [int(size) for size in sizes]
    digits = np.indices(shape, dtype=float).reshape(len(shape), -1)
    every_state: PointDict = {
        v: row + v.range.low for v, row in zip(variables, digits, strict=True)
    }
    [table] = evaluate([log_density], every_state)
    row = a.ravel([a.sub(v, v.range.low) for v in variables], shape)
    return layout.lookup(constant(np.broadcast_to(table, digits.shape[1])), row)
