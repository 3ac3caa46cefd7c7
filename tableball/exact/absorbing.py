"""Boil evidence down to its sufficient statistics, so that updates stay the same size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod

import numpy as np

from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace
from tableball.expr.nodes import Expr, Variable, constant, evaluate, in_order
from tableball.expr.terms import Statistic, Term, expand
from tableball.factors import Factor

MAX_STATES = 100_000  # of the discrete variables in one table of evidence
NAME = "the earlier data"


def absorbed(part: Part) -> list[Factor]:
    """Return factors with the same product as a part's evidence, in as little room as can be.

    Terms on one statistic add their weights, squares pool their rows, and terms of a few discrete
    variables become a table. Any other term is kept as it is.
    """
    terms: list[Term] = []
    squares: list[Term] = []
    for factor in part.factors:
        if factor.is_evidence:
            found = part.recogniser.sort(factor, part.roles.closed)
            squares += found.squares
            terms += found.statistics
            terms += [
                t
                for rest in found.rest
                for t in expand(rest.value(), rest.base.variables | rest.weight.variables)
            ]
    pieces = list(_merged(terms))
    if squares:
        block = next(block for block in part.blocks if isinstance(block, Gaussian))
        pieces.append(block.pooled(squares))
    groups: dict[frozenset[Variable], list[Expr]] = defaultdict(list)
    for piece in pieces:
        groups[piece.variables].append(piece)
    return [Factor(NAME, _tabulated(a.joint(group)), "observed") for group in groups.values()]


def _merged(terms: Sequence[Term]) -> Iterator[Expr]:
    weights: dict[tuple[Statistic, Expr], list[Expr]] = defaultdict(list)
    for weight, statistic, base in terms:
        weights[statistic, base].append(weight)
    for (statistic, base), each in weights.items():
        if statistic == "floor":
            floor = reduce(np.maximum, (weight.data for weight in each))
            yield a.require(constant(0.0), a.at_least(base, floor))
            continue
        weight = a.plus(*each)
        if weight.variables:  # gather like terms, or the sum would lengthen with every batch
            space = AffineSpace([])
            weight = space.expression(space.form(weight), weight.shape)
        yield Term(weight, statistic, base).value()


def _tabulated(log_density: Expr) -> Expr:
    variables = in_order(log_density.variables)
    sizes = [v.range.high - v.range.low + 1 for v in variables]
    if not (
        variables
        and all(v.discrete and not v.shape for v in variables)
        and prod(sizes) <= MAX_STATES
    ):
        return log_density
    digits = np.indices([int(size) for size in sizes], dtype=float).reshape(len(sizes), -1)
    [table] = evaluate(
        [log_density], {v: row + v.range.low for v, row in zip(variables, digits, strict=True)}
    )
    index = a.ravel([a.sub(v, v.range.low) for v in variables], [*map(int, sizes)])
    return layout.lookup(constant(np.broadcast_to(table, digits.shape[1])), index)
