"""The plan for a whole model, and how it prints."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf
from types import MappingProxyType

from tableball.blocks.contract import describe_states
from tableball.errors import Refusal
from tableball.expr.nodes import Variable, in_order
from tableball.factors import Factor
from tableball.integrate.sampling import Sampling
from tableball.planning.part_plan import PartPlan
from tableball.planning.partition import partition_of
from tableball.planning.parts import connected, variables_of, without_leaves
from tableball.planning.pieces import Cut
from tableball.planning.routes import routes_for

PARTS_SHOWN = 10  # in print, and
ROWS_SHOWN = 30  # of each, so that a network of a thousand variables still fits a screen or two


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """How a model is solved, and what that should cost, as `tableball.plan` returns it.

    Print it to see each variable's role. It never changes, and making it integrates nothing.
    """

    model_factors: tuple[Factor, ...]
    factors: tuple[Factor, ...]  # the same in terms of the pieces, if any vector is cut
    parts: tuple[PartPlan, ...]
    leaves: Mapping[Variable, Factor]  # the prior of each variable that no evidence depends on
    cut: Cut

    @classmethod
    def of(cls, factors: Sequence[Factor], earlier: "Plan | None" = None) -> "Plan":
        """Plan for a model's factors, keeping what holds of a plan for other data or powers.

        Vectors are cut into pieces only where they could not be solved whole.
        """
        if earlier is not None and earlier.cut:
            as_before = cls._with_cut(factors, earlier.cut, earlier)
            if not as_before._hopeless_parts:
                return as_before
        whole = cls._with_cut(factors, Cut({}), earlier)
        partitions = [partition_of(part) for part in whole._hopeless_parts]
        if not partitions or not all(partitions):
            return whole
        in_pieces = cls._with_cut(factors, Cut(reduce(operator.or_, partitions)), whole)
        return whole if in_pieces._hopeless_parts else in_pieces

    @classmethod
    def _with_cut(cls, given: Sequence[Factor], cut: Cut, earlier: "Plan | None") -> "Plan":
        factors = cut.factors(given) if cut else given
        kept, leaves = without_leaves(factors)
        known = {variables_of(part.factors): part for part in earlier.parts} if earlier else {}
        parts = (PartPlan.of(group, known.get(variables_of(group))) for group in connected(kept))
        return cls(tuple(given), tuple(factors), tuple(parts), MappingProxyType(leaves), cut)

    def allowing(self, sampling: Sampling | None) -> "Plan":
        """Return the plan with each part by its best route, which may use sampling if given."""
        return replace(self, parts=tuple(routes_for(part, sampling)[0] for part in self.parts))

    @property
    def route(self) -> str:
        """``"importance"`` if any part is sampled, and otherwise ``"exact"``."""
        return "importance" if any(part.roles.sampling for part in self.parts) else "exact"

    @property
    def _hopeless_parts(self) -> list[PartPlan]:
        return [part for part in self.parts if part.refusal_by_roles is not None]

    @property
    def refusal(self) -> Refusal | None:
        """The ``reason`` and the ``kind`` of the refusal that `solve` will give, if foreseen."""
        return next((part.refusal for part in self.parts if part.refusal is not None), None)

    @property
    def operations(self) -> float:
        """The forecast number of array elements computed, or inf if the plan is refused."""
        if self.refusal is not None:
            return inf
        return sum(part.operations for part in self.parts)

    def __repr__(self) -> str:
        parts = [part for part in self.parts if variables_of(part.factors) or part.refusal]
        cost = "refused" if self.refusal else f"about {self.operations:.1e} operations"
        lines = [f"Plan: {cost}"]
        for number, part in enumerate(parts[:PARTS_SHOWN], 1):
            lines += [f"part {number}: {_forecast(part)}", *_table(list(_rows(part)))]
        if len(parts) > PARTS_SHOWN:
            lines.append(f"and {len(parts) - PARTS_SHOWN:,} more parts")
        if self.leaves:
            rows = [(leaf, "drawn from its parents") for leaf in self.leaves]
            lines += ["no evidence depends on:", *_table(rows)]
        return "\n".join(lines)


def _forecast(part: PartPlan) -> str:
    if part.refusal is not None:
        headline = part.refusal.reason.splitlines()[0].rstrip(":")
        return f"{part.refusal.kind}, since {headline}"
    points = f"about {part.points:,.0f} points" if part.outer else "1 point"
    return f"{points} of {part.collapse.cost:,.0f} operations"


def _rows(part: PartPlan) -> Iterator[tuple[Variable, str]]:
    """Yield each variable and its role, the outer ones first."""
    roles = part.roles
    for variable in roles.integrated:
        role = "sampled" if roles.sampling else "integrated"
        if roles.field and variable in roles.field.variables:
            role += " as a latent Gaussian field"
        yield variable, f"{role}, since {roles.reasons[variable]}"
    for variable in roles.enumerated:
        yield variable, f"enumerated: {describe_states(variable, roles.states[variable])}"
    for variable in in_order(roles.eliminated):
        yield variable, f"eliminated: {roles.eliminated[variable].method}"
    if part.plate is not None:
        groups = part.plate.groups
        for variable in roles.in_plate:
            kind = groups.eliminated.get(variable)
            role = "integrated" if kind is None else f"eliminated: {kind.method}"
            yield variable, f"{role}, in a plate of {groups.count:,} groups"


def _table(rows: Sequence[tuple[Variable, str]]) -> list[str]:
    cells = [(v.name, f"({v.size:,})", role) for v, role in rows[:ROWS_SHOWN]]
    names, sizes = (max((len(row[column]) for row in cells), default=0) for column in (0, 1))
    lines = [f"  {name:{names}} {size:{sizes}}  {role}" for name, size, role in cells]
    if len(rows) > ROWS_SHOWN:
        lines.append(f"  and {len(rows) - ROWS_SHOWN:,} more")
    return lines
