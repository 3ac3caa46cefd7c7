"""Choose how each variable is removed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from math import inf, log10
from typing import NamedTuple

from tableball.errors import NoExactSolution
from tableball.exact.recognition import Blocked, Recogniser, is_gaussian
from tableball.expr.nodes import Variable, in_order
from tableball.factors import Factor
from tableball.quadrature.problem import MAX_DIMENSIONS

MAX_STATES = 2_000_000
# About how many points quadrature takes, by its number of dimensions.
TYPICAL_POINTS = (1, 400, 2_000, 20_000, 200_000)


class Roles(NamedTuple):
    """What becomes of each variable. The first two kinds are eliminated given the last two."""

    closed: frozenset[Variable]  # conjugate or Gaussian
    tabled: list[Variable]
    enumerated: list[Variable]
    integrated: list[Variable]
    reasons: dict[Variable, str]  # why each integrated variable has no closed form
    log_states: float  # of the enumerated variables together, in base 10
    table_states: int  # of the largest tabled variable, which each point must sum over
    standardised: tuple[Factor, ...] = ()  # the priors of integrated variables to take non-centred
    dense_walks: bool = False  # whether a Gaussian walk is solved in its steps, and not its totals

    @property
    def dimensions(self) -> int:
        """How many are left for quadrature."""
        return sum(variable.dimension for variable in self.integrated)

    @property
    def effort(self) -> tuple[float, float]:
        """The log of the points needed, and then, among hopeless plans, how far off this one is."""
        if self.dimensions > MAX_DIMENSIONS or self.log_states > log10(MAX_STATES):
            return inf, self.dimensions + self.log_states
        return self.log_states + log10(TYPICAL_POINTS[self.dimensions] * self.table_states), 0


class Planner:
    """Tries a few greedy orders, and keeps the one that leaves the least to sum and integrate."""

    def __init__(self, factors: Sequence[Factor], recogniser: Recogniser) -> None:
        self.recogniser = recogniser
        self.touching: dict[Variable, list[Factor]] = defaultdict(list)
        for factor in factors:
            for variable in factor.variables:
                self.touching[variable].append(factor)
        variables = in_order(self.touching)
        self.discrete = [v for v in variables if v.discrete]
        self.continuous = [v for v in variables if not v.discrete]

    def plan(self, states: Mapping[Variable, range], earlier: Roles | None = None) -> Roles:
        """Return the best plan, or raise `NoExactSolution` with what stands in the way.

        An earlier plan for the same variables is kept if it still holds.
        """
        if earlier is not None and self._holds(earlier):
            roles = self._roles(states, set(earlier.closed), earlier.reasons)
            if roles.effort[0] < inf:
                return roles
        # A discrete and a continuous variable that share a factor cannot both be eliminated.
        plates = frozenset(v for v in self.discrete if v.size > 1)
        plans: list[Roles] = []
        for tabled in dict.fromkeys([frozenset(), plates, frozenset(self.discrete)]):
            for gaussians_first in (True, False):
                plans.append(self._greedy(states, tabled, gaussians_first))
                if plans[-1].dimensions <= 1:
                    break
            if not (plans[-1].enumerated or plans[-1].integrated):
                break
        best = min(plans, key=lambda roles: roles.effort)
        if best.effort[0] == inf:
            raise NoExactSolution(_obstacles(best))
        return best

    def _holds(self, roles: Roles) -> bool:
        try:
            self._check(roles.closed, in_order(roles.closed))
        except Blocked:
            return False
        return True

    def _check(self, closed: Set[Variable], new: Sequence[Variable]) -> None:
        factors = dict.fromkeys(factor for variable in new for factor in self.touching[variable])
        self.recogniser.check(factors, closed, new)

    def _neighbours(self, variables: Set[Variable]) -> dict[Variable, Factor]:
        factors = dict.fromkeys(f for v in in_order(variables) for f in self.touching[v])
        return {other: factor for factor in factors for other in factor.variables}

    def _greedy(
        self, states: Mapping[Variable, range], tabled: Set[Variable], gaussians_first: bool
    ) -> Roles:
        beside = self._neighbours(tabled) if self.continuous else {}
        reasons = {
            v: f"it meets a discrete variable in {beside[v].name}"
            for v in self.continuous
            if v in beside
        }
        closed: set[Variable] = set()

        def admit(group: list[Variable]) -> None:
            try:
                self._check(closed.union(group), group)
                closed.update(group)
            except Blocked as reason:
                if len(group) == 1:
                    reasons[group[0]] = str(reason)
                else:
                    admit(group[: len(group) // 2])
                    admit(group[len(group) // 2 :])

        candidates = [
            v for v in self.continuous[:: -1 if gaussians_first else 1] if v not in reasons
        ]
        admit(sorted(candidates, key=lambda v: (-v.dimension, is_gaussian(v) != gaussians_first)))
        return self._roles(states, closed, reasons)

    def _roles(
        self, states: Mapping[Variable, range], closed: set[Variable], reasons: dict[Variable, str]
    ) -> Roles:
        beside = self._neighbours(closed)
        enumerated = [v for v in self.discrete if v in beside]
        return Roles(
            frozenset(closed),
            [v for v in self.discrete if v not in beside],
            enumerated,
            in_order(reasons),
            reasons,
            sum(v.size * log10(len(states[v])) for v in enumerated),
            max((len(states[v]) for v in self.discrete if v not in beside), default=1),
        )


def _obstacles(roles: Roles) -> str:
    if roles.dimensions <= MAX_DIMENSIONS:
        names = ", ".join(v.name for v in roles.enumerated)
        return (
            f"{names} have 10^{roles.log_states:.0f} joint states, and the budget is {MAX_STATES:,}"
        )
    largest = sorted(roles.integrated, key=lambda v: -v.dimension)
    lines = [f"  {v.name} ({v.dimension}): {roles.reasons[v]}" for v in largest[:10]]
    lines += [f"  and {len(largest) - 10} more"] * (len(largest) > 10)
    return "\n".join(
        [
            f"{roles.dimensions} continuous dimensions have no closed form, "
            f"and quadrature takes {MAX_DIMENSIONS}:",
            *lines,
        ]
    )
