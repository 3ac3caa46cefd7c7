"""Choose the roles, by a greedy search.

Variables are offered to the blocks one after another, and each that is taken narrows the choice for
the rest: a normal's mean and its precision each have a closed form, but not together. So a few
orders are tried, and the one that leaves the least to sum and integrate is kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from types import MappingProxyType

from tableball.blocks.contract import ClosedForm, States
from tableball.blocks.kinds import BLOCKS
from tableball.errors import Refusal
from tableball.expr.nodes import Variable, in_order
from tableball.expr.terms import Term
from tableball.factors import Factor
from tableball.planning.roles import Roles
from tableball.planning.splitting import Dealer, Eliminated


class Planner:
    """Chooses roles for the variables of some connected factors, or for those `among` some."""

    def __init__(
        self, factors: Sequence[Factor], dealer: Dealer, among: Set[Variable] | None = None
    ) -> None:
        self._dealer = dealer
        self._touching: dict[Variable, list[Factor]] = defaultdict(list)
        for factor in factors:
            for variable in factor.variables:
                self._touching[variable].append(factor)
        variables = in_order(self._touching if among is None else among)
        self._discrete = [v for v in variables if v.discrete]
        self._continuous = [v for v in variables if not v.discrete]

    def roles(self, states: States, earlier: Roles | None = None) -> Roles:
        """Return the best roles, even if they are refused. Earlier ones are kept if they hold."""
        states = MappingProxyType(dict(states))
        if not self._continuous:  # a discrete network goes whole to one block, with no search
            first_choices = {v: _kinds_for(v)[0] for v in self._discrete}
            kinds = set(first_choices.values())
            if len(kinds) == 1 and kinds.pop().takes_any_term:
                return Roles(MappingProxyType(first_choices), MappingProxyType({}), states)
        if (
            earlier is not None
            and not earlier.sampling
            and self._obstacle({}, earlier.eliminated) is None
        ):
            kept = Roles(earlier.eliminated, earlier.reasons, states)
            if kept.refusal is None:
                return kept
        return min(self._candidates(states), key=lambda roles: roles.effort)

    def with_least_integrated(self, states: States) -> Roles:
        """Return the best roles in which every discrete variable is summed out by a block."""
        candidates = (roles for roles in self._candidates(states) if not roles.enumerated)
        return min(candidates, key=lambda roles: roles.dimensions)

    def _candidates(self, states: States) -> Iterator[Roles]:
        """Yield roles with none, some or all of the discrete variables offered first."""
        vectors = tuple(v for v in self._discrete if v.size > 1)
        for first in dict.fromkeys([(), vectors, tuple(self._discrete)]):
            last = in_order(set(self._discrete).difference(first))
            for locations_first in (True, False):
                roles = self._greedy([first, self._ordered(locations_first), last], states)
                yield roles
                if roles.dimensions <= 1:  # the other order would at best swap it for another
                    break
            if not roles.outer:
                return

    def _ordered(self, locations_first: bool) -> list[Variable]:
        """Order the continuous variables, the largest first.

        Among equals, locations come before scales and children before parents, or the reverse.
        """
        variables = self._continuous[::-1] if locations_first else self._continuous

        def rank(variable: Variable) -> tuple[int, bool]:
            is_location = variable.unbounded
            comes_later = not is_location if locations_first else is_location
            return -variable.dimension, comes_later

        return sorted(variables, key=rank)

    def _greedy(self, groups: Sequence[Sequence[Variable]], states: States) -> Roles:
        eliminated: dict[Variable, type[ClosedForm]] = {}
        reasons: dict[Variable, str] = {}

        def offer_one(variable: Variable) -> None:
            refusals = []
            for kind in _kinds_for(variable):
                if (refusal := self._obstacle(eliminated, {variable: kind})) is None:
                    eliminated[variable] = kind
                    return
                refusals.append(refusal)
            reasons[variable] = refusals[0].reason

        def offer(group: Sequence[Variable]) -> None:
            """Offer a whole group at once, which is quicker, and halve it if that fails."""
            if len(group) == 1:
                return offer_one(group[0])
            first_choices = {variable: _kinds_for(variable)[0] for variable in group}
            if self._obstacle(eliminated, first_choices) is None:
                return eliminated.update(first_choices)
            offer(group[: len(group) // 2])
            offer(group[len(group) // 2 :])

        for group in groups:
            offer(group)
        return Roles(MappingProxyType(eliminated), MappingProxyType(reasons), states)

    def _obstacle(self, eliminated: Eliminated, more: Eliminated) -> Refusal | None:
        """Return what keeps more variables from being eliminated beside these, if anything."""
        together = {**eliminated, **more}
        terms: dict[Variable, list[Term]] = defaultdict(list)
        for factor in dict.fromkeys(f for variable in more for f in self._touching[variable]):
            if isinstance(dealt := self._dealer.deal(factor, together), Refusal):
                return dealt
            for term in (term for taken in dealt.taken.values() for term in taken):
                for variable in term.base.variables:
                    terms[variable].append(term)
        refusals = (kind.check(variable, terms[variable]) for variable, kind in more.items())
        return next((refusal for refusal in refusals if refusal is not None), None)


def _kinds_for(variable: Variable) -> list[type[ClosedForm]]:
    return [kind for kind in BLOCKS if kind.suits(variable)]
