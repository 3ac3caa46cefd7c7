"""The plan for one connected part of a model: its roles, its blocks and its forecast cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from tableball import limits
from tableball.blocks.contract import Block, ClosedForm, States
from tableball.blocks.kinds import BLOCKS
from tableball.errors import Refusal, RefusalKind, attempt, require
from tableball.expr import algebra as a
from tableball.expr.curvature import is_log_concave
from tableball.expr.nodes import Expr, Variable, footprint, in_order
from tableball.expr.row_sums import quick_joint
from tableball.expr.terms import Term, expand
from tableball.expr.thresholds import by_running_totals
from tableball.factors import Factor
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.integrate.sampling import Sampling
from tableball.planning.field import field_of
from tableball.planning.normalisers import with_normalisers
from tableball.planning.parts import variables_of
from tableball.planning.planner import Planner
from tableball.planning.plate_points import points_with_plate
from tableball.planning.plates import PlateLayout, plate_of
from tableball.planning.roles import Roles
from tableball.planning.splitting import Dealer, Dealt
from tableball.planning.windows import first_windows
from tableball.plates.block import Plate

OVERHEAD = 100  # operations for each point, to map its coordinates and add up the blocks
FEW_SCALES = 8  # with more, as in a horseshoe prior, importance sampling often fails
PLATE_SHARE = 0.1  # of the tolerance, for the integrals of a plate


class Collapse(NamedTuple):
    """The collapsed log density of the outer variables: `rest`, plus each block's log mass."""

    blocks: tuple[Block, ...]
    rest: Expr
    rest_terms: tuple[tuple[Factor, Term], ...]  # that add up to it, each with its source

    def safer(self) -> "Collapse":
        """Return the same density with each block in its safer form."""
        return self._replace(blocks=tuple(block.safer() for block in self.blocks))

    @property
    def width(self) -> int:
        """The cells in the largest array that is held for one point."""
        return max([footprint([self.rest])[0], *(block.width for block in self.blocks)])

    @property
    def cost(self) -> float:
        """The operations for one point."""
        return OVERHEAD + footprint([self.rest])[1] + sum(block.cost for block in self.blocks)


@dataclass(frozen=True, eq=False, repr=False)
class PartPlan:
    """How some connected factors are to be solved. It has integrated nothing.

    The blocks are laid out when they are first needed, so that hopeless roles are refused at once.
    """

    factors: tuple[Factor, ...]
    roles: Roles
    _dealer: Dealer
    plate: PlateLayout | None = None

    @classmethod
    def of(cls, factors: Sequence[Factor], earlier: "PartPlan | None" = None) -> "PartPlan":
        """Plan for some factors, with the roles of an earlier plan if those still hold."""
        dealer = Dealer()
        earlier_roles = None if earlier is None or earlier.plate else earlier.roles
        roles = Planner(factors, dealer).roles(first_windows(factors), earlier_roles)
        return cls(tuple(factors), roles, dealer)

    def with_states(self, states: States) -> "PartPlan":
        """Plan again, for other windows of the unbounded counts."""
        exact = replace(self, roles=Planner(self.factors, self._dealer).roles(states), plate=None)
        if self.plate is not None:
            exact = exact.with_plate() or exact
        return exact if self.roles.sampling is None else exact.by_importance(self.roles.sampling)

    def with_plate(self) -> "PartPlan | None":
        """Return the plan with a plate, if there is one. What its groups share is then outer."""
        plate = plate_of(self.factors, self.roles, self._dealer)
        if plate is None:
            return None
        inside, shared = plate.groups.variables, plate.shared
        apart = variables_of(self.factors).difference(inside, shared)
        others = Planner(plate.remainder, self._dealer, apart).roles(self.roles.states)
        reason = f"the groups of {plate.groups.integrated[0].name} share it"
        reasons = {**others.reasons, **dict.fromkeys(shared, reason)}
        roles = replace(others, reasons=MappingProxyType(reasons), in_plate=tuple(in_order(inside)))
        return replace(self, roles=roles, plate=plate)

    def by_importance(self, sampling: Sampling) -> "PartPlan":
        """Return the plan by importance sampling. Beside a latent field, nothing is eliminated."""
        if self.plate is not None:
            has_axes = bool(self.roles.integrated)
            return replace(self, roles=replace(self.roles, sampling=sampling)) if has_axes else self
        roles, field = self.roles, field_of(self.factors, self.roles)
        if field is not None or not roles.integrated:
            continuous = [v for v in roles.eliminated if not v.discrete]
            reasons = dict.fromkeys(continuous, "it is sampled with the rest") | dict(roles.reasons)
            kept = {v: kind for v, kind in roles.eliminated.items() if v.discrete}
            roles = Roles(MappingProxyType(kept), MappingProxyType(reasons), roles.states)
        if not roles.integrated:
            return self
        return replace(self, roles=replace(roles, sampling=sampling, field=field))

    @property
    def points(self) -> float:
        """About how often the collapsed density will be evaluated."""
        if self.plate is None or not self.roles.integrated:
            return self.roles.points
        scales = sum(v.dimension for v in self.roles.integrated if not v.unbounded)
        is_profiled = bool(self.roles.sampling) and scales <= 1 and self.has_one_mode_given_scales
        groups, cost = self.plate.groups.count, self.collapse.cost
        return points_with_plate(self.roles, groups, cost, is_profiled)

    @property
    def operations(self) -> float:
        """The forecast cost."""
        return self.points * self.collapse.cost

    @cached_property
    def is_log_concave(self) -> bool:
        """Whether the density is, in all the variables together. It then has one mode."""
        if self.roles.states:
            return False
        return is_log_concave(a.plus(*(a.total(factor.log_density) for factor in self.factors)))

    @cached_property
    def has_one_mode_given_scales(self) -> bool:
        """Whether the density is log-concave given a few bounded variables, and smooth in those.

        Such are nearly all regressions and hierarchies. They seldom fail to be solved.
        """
        if self.is_log_concave:
            return True
        variables = variables_of(self.factors)
        scales = {v for v in variables if not v.unbounded or v.discrete}
        outer_scales = scales.intersection(self.outer)
        if self.roles.states or sum(v.dimension for v in outer_scales) > FEW_SCALES:
            return False
        log_densities = [factor.log_density for factor in self.factors]
        locations = variables - scales
        if not (locations and is_log_concave(a.plus(*map(a.total, log_densities)), locations)):
            return False
        return not features_in(log_densities, outer_scales, variables - outer_scales)

    def dealt(self, factor: Factor) -> Dealt:
        """Return a factor's terms, by the kind of block that takes them."""
        return require(self._dealer.deal(factor, self.roles.eliminated))

    @cached_property
    def collapse(self) -> Collapse:
        """The blocks, and the terms that none of them takes."""
        taken: dict[type[ClosedForm], list[Term]] = defaultdict(list)
        rest_terms = []
        factors = self.factors if self.plate is None else self.plate.remainder
        dealt_by_factor = [(factor, self.dealt(factor)) for factor in factors]
        for factor, dealt in dealt_by_factor:
            for kind, terms in dealt.taken.items():
                taken[kind] += terms
            for summand in dealt.rest:
                terms = expand(summand, summand.variables, nonlinear=False)
                rest_terms += [(factor, term) for term in terms]
        blocks: list[Block] = []
        eliminated = self.roles.eliminated
        for kind in BLOCKS:
            if variables := in_order(v for v in eliminated if eliminated[v] is kind):
                if variables[0].discrete:  # such a block takes any term, and so takes a total
                    taken[kind] = [by_running_totals(term) for term in taken[kind]]
                blocks += kind.build(variables, taken[kind], self.roles.states)
        blocks, rest_terms = with_normalisers(blocks, dealt_by_factor, rest_terms)
        if self.plate is not None:
            groups, starts = self.plate.groups, self.plate.starts
            blocks.append(Plate(groups, starts, self._plate_tolerance, self.roles.points))
        rest = quick_joint(by_running_totals(term) for _, term in rest_terms)
        return Collapse(tuple(blocks), rest, tuple(rest_terms))

    @property
    def _plate_tolerance(self) -> float:
        assert self.plate is not None
        if self.roles.sampling is not None:
            return PLATE_SHARE * self.roles.sampling.tolerance
        dimensions = self.roles.dimensions + self.plate.groups.inner_dimensions
        return PLATE_SHARE * limits.tolerance(dimensions)

    @property
    def outer(self) -> tuple[Variable, ...]:
        """The variables that are enumerated or integrated."""
        return self.roles.outer

    @cached_property
    def refusal_by_roles(self) -> Refusal | None:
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
        if self.refusal_by_roles is not None:
            return self.refusal_by_roles
        if isinstance(collapse := attempt(lambda: self.collapse), Refusal):
            return collapse
        return over_budget(self, collapse)


def over_budget(plan: PartPlan, collapse: Collapse) -> Refusal | None:
    """Refuse a collapsed density that is too slow to evaluate as often as the plan forecasts."""
    points = plan.points
    # A block is solved again at every point for each query, but sampled values are only read.
    # The few points of a fitted surface are as many as its queries take.
    is_paid_once = plan.roles.sampling and (not collapse.blocks or points < plan.roles.points)
    budget = limits.MAX_SAMPLED_OPERATIONS if is_paid_once else limits.MAX_OPERATIONS
    if points == 1 or points * collapse.cost <= budget:
        return None
    return Refusal(
        f"summing over {', '.join(v.name for v in plan.outer)} needs about {points:,.0f} points of "
        f"{collapse.cost:,.0f} operations each, and the budget is "
        f"{budget:.0e} in all",
        RefusalKind.OVER_BUDGET,
    )
