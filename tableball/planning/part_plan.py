"""The plan for one connected part of a model: its roles, its blocks and its forecast cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tableball import limits
from tableball.blocks.contract import Block, States
from tableball.blocks.kinds import BLOCKS
from tableball.errors import Refusal, RefusalKind, attempt, require
from tableball.expr import algebra as a
from tableball.expr.nodes import Expr, Variable, footprint, in_order
from tableball.expr.terms import Term, expand
from tableball.factors import Factor
from tableball.planning.planner import Planner
from tableball.planning.roles import Roles
from tableball.planning.splitting import Dealer, Dealt
from tableball.planning.windows import first_windows

OVERHEAD = 100  # operations for each point, to map its coordinates and add up the blocks


class Collapse(NamedTuple):
    """The collapsed log density of the outer variables: `rest`, plus each block's log mass."""

    blocks: tuple[Block, ...]
    rest: Expr
    rest_terms: tuple[tuple[Factor, Term], ...]  # that add up to it, each with its source

    @property
    def width(self) -> int:
        """The cells in the largest array that is held for one point."""
        return max([footprint([self.rest])[0], *(block.width for block in self.blocks)])

    @property
    def cost(self) -> float:
        """The operations for one point."""
        return OVERHEAD + footprint([self.rest])[1] + sum(block.cost for block in self.blocks)


@dataclass(frozen=True, eq=False)
class PartPlan:
    """How some connected factors are to be solved. It has evaluated no density.

    The blocks are laid out when they are first needed, so that hopeless roles are refused at once.
    """

    factors: tuple[Factor, ...]
    roles: Roles
    _dealer: Dealer = field(repr=False)

    @classmethod
    def of(cls, factors: Sequence[Factor], earlier: "PartPlan | None" = None) -> "PartPlan":
        """Plan for some factors, with the roles of an earlier plan if those still hold."""
        dealer = Dealer()
        earlier_roles = None if earlier is None else earlier.roles
        roles = Planner(factors, dealer).roles(first_windows(factors), earlier_roles)
        return cls(tuple(factors), roles, dealer)

    def with_states(self, states: States) -> "PartPlan":
        """Plan again, for other windows of the unbounded counts."""
        return replace(self, roles=Planner(self.factors, self._dealer).roles(states))

    def dealt(self, factor: Factor) -> Dealt:
        """Return a factor's terms, by the kind of block that takes them."""
        return require(self._dealer.deal(factor, self.roles.eliminated))

    @cached_property
    def collapse(self) -> Collapse:
        """The blocks, and the terms that none of them takes."""
        taken: dict[type[Block], list[Term]] = defaultdict(list)
        rest_terms = []
        for factor in self.factors:
            dealt = self.dealt(factor)
            for kind, terms in dealt.taken.items():
                taken[kind] += terms
            for piece in dealt.rest:
                terms = expand(piece, piece.variables, nonlinear=False)
                rest_terms += [(factor, term) for term in terms]
        blocks: list[Block] = []
        eliminated = self.roles.eliminated
        for kind in BLOCKS:
            if variables := in_order(v for v in eliminated if eliminated[v] is kind):
                blocks += kind.build(variables, taken[kind], self.roles.states)
        rest = a.joint(term.value() for _, term in rest_terms)
        return Collapse(tuple(blocks), rest, tuple(rest_terms))

    @property
    def outer(self) -> list[Variable]:
        """The variables that are enumerated or integrated."""
        return in_order(self.roles.reasons)

    @cached_property
    def refusal_by_form(self) -> Refusal | None:
        """Why the plan cannot be carried out, as far as that shows with no block laid out."""
        for factor in self.factors:
            if factor.atoms:
                return Refusal(
                    f"{factor.name} is continuous but takes some exact values too, "
                    "and is not observed"
                )
        return self.roles.refusal

    @cached_property
    def refusal(self) -> Refusal | None:
        """Why the plan cannot be carried out, if that can be foreseen."""
        if self.refusal_by_form is not None:
            return self.refusal_by_form
        if isinstance(collapse := attempt(lambda: self.collapse), Refusal):
            return collapse
        return over_budget(self, collapse)


def over_budget(plan: PartPlan, collapse: Collapse) -> Refusal | None:
    """Refuse a collapsed density that is too slow to evaluate as often as the plan forecasts."""
    points = plan.roles.points
    if points == 1 or points * collapse.cost <= limits.MAX_OPERATIONS:
        return None
    return Refusal(
        f"summing over {', '.join(v.name for v in plan.outer)} needs about {points:,.0f} points of "
        f"{collapse.cost:,.0f} operations each, and the budget is "
        f"{limits.MAX_OPERATIONS:.0e} in all",
        RefusalKind.OVER_BUDGET,
    )
