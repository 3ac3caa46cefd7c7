"""Add up like terms, so that a sum over many batches of data is no longer than one batch's."""

from collections import defaultdict
from collections.abc import Iterable

from tableball.expr import algebra as a
from tableball.expr.affine import AffineSpace
from tableball.expr.nodes import Expr
from tableball.expr.terms import Statistic, Term, expand


def pooled(log_densities: Iterable[Expr]) -> list[Expr]:
    """Return log densities with the same sum, and one for each statistic that they hold."""
    return pooled_terms(term for x in log_densities for term in expand(x, x.variables))


def pooled_terms(terms: Iterable[Term]) -> list[Expr]:
    """Return the sum of the terms on each statistic."""
    weights: dict[tuple[Statistic, Expr], list[Expr]] = defaultdict(list)
    for weight, statistic, base in terms:
        weights[statistic, base].append(weight)
    return [
        Term(_total(each), statistic, base).value() for (statistic, base), each in weights.items()
    ]


def _total(weights: list[Expr]) -> Expr:
    total = a.plus(*weights)
    if not total.variables:
        return total
    # As a matrix times its distinct symbols, or else the sum would lengthen with every batch.
    space = AffineSpace([])
    return space.expression(space.form(total), total.shape)
