"""Hand a prior's normaliser to its variable's block, which may keep the two from cancelling."""

from collections import defaultdict
from collections.abc import Sequence

from tableball.blocks.contract import Block
from tableball.expr import algebra as a
from tableball.expr.nodes import Variable
from tableball.expr.terms import Term
from tableball.factors import Factor
from tableball.planning.splitting import Dealt

type RestTerms = list[tuple[Factor, Term]]


def with_normalisers(
    blocks: Sequence[Block], dealt: Sequence[tuple[Factor, Dealt]], rest_terms: RestTerms
) -> tuple[list[Block], RestTerms]:
    """Offer each block of one variable what is left of its proper prior, but for any conditions.

    Return the blocks, and the terms that are still left.
    """
    normalisers: dict[Variable | None, RestTerms] = defaultdict(list)
    for factor, term in rest_terms:
        if factor.draw is not None and term.statistic != "condition":
            normalisers[factor.variable].append((factor, term))
    found, given_away = list(blocks), set()
    for place, block in enumerate(blocks):
        variable, *others = block.variables
        own = normalisers[variable]
        if others or not any(term.base.variables for _, term in own):
            continue
        normaliser = a.joint(term.value() for _, term in own)
        if normalised := block.with_normaliser(*_terms_of(variable, dealt), normaliser):
            found[place] = normalised
            given_away.update(own)
    return found, [pair for pair in rest_terms if pair not in given_away]


def _terms_of(
    variable: Variable, dealt: Sequence[tuple[Factor, Dealt]]
) -> tuple[list[Term], list[Term]]:
    """Return the terms of a variable's prior, and then all its others."""
    prior: list[Term] = []
    others: list[Term] = []
    for factor, (taken, _) in dealt:
        for terms in taken.values():
            own = (term for term in terms if variable in term.base.variables)
            (prior if factor.variable is variable else others).extend(own)
    return prior, others
