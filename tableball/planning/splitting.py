"""Deal each factor's terms out to the blocks that are to eliminate its variables.

One rule makes the blocks independent given the outer variables: a term that a block takes may not
involve a variable of any other block.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tableball.blocks import obstacles
from tableball.blocks.contract import ClosedForm, Split
from tableball.blocks.kinds import BLOCKS
from tableball.errors import Refusal
from tableball.expr.nodes import Expr, Variable
from tableball.expr.terms import Term
from tableball.factors import Factor

type Eliminated = Mapping[Variable, type[ClosedForm]]
"""The kind of block that takes each eliminated variable."""


class Dealt(NamedTuple):
    """A factor as a sum: the terms that each kind of block takes, and what none does."""

    taken: dict[type[ClosedForm], list[Term]]
    rest: list[Expr]


class Dealer:
    """Deals factors, and remembers its work, since the planner tries many similar choices."""

    def __init__(self) -> None:
        self._splits: dict[
            tuple[type[ClosedForm], Expr, frozenset[Variable], Factor], Split | Refusal
        ]
        self._splits = {}

    def deal(self, factor: Factor, eliminated: Eliminated) -> Dealt | Refusal:
        """Return a factor's terms, or why its variables cannot be eliminated in this way."""
        by_kind: dict[type[ClosedForm], set[Variable]] = defaultdict(set)
        for variable in factor.variables:
            if variable in eliminated:
                by_kind[eliminated[variable]].add(variable)
        taken, rest = {}, [factor.factorised]
        for kind in (kind for kind in BLOCKS if kind in by_kind):
            split = self._split_all(kind, rest, frozenset(by_kind[kind]), factor)
            if isinstance(split, Refusal):
                return split
            for term in split.taken if len(by_kind) > 1 else ():
                involved = eliminated.keys() & (term.weight.variables | term.base.variables)
                if not involved <= by_kind[kind]:
                    return obstacles.entangled(involved, factor)
            taken[kind], rest = split
        return Dealt(taken, rest)

    def _split_all(
        self,
        kind: type[ClosedForm],
        summands: list[Expr],
        variables: frozenset[Variable],
        factor: Factor,
    ) -> Split | Refusal:
        whole = Split([], [])
        for summand in summands:
            if variables.isdisjoint(summand.variables):
                whole.rest.append(summand)
                continue
            key = kind, summand, variables, factor
            if key not in self._splits:
                self._splits[key] = kind.split(summand, variables, factor)
            if isinstance(split := self._splits[key], Refusal):
                return split
            whole.taken.extend(split.taken)
            whole.rest.extend(split.rest)
        return whole
