"""Solve a whole model, part by part."""

from collections import deque
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from math import fsum, hypot, isfinite
from weakref import WeakValueDictionary

import numpy as np

from tableball import allowance
from tableball.errors import Refusal, RefusalKind, attempt, require
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, Variable, in_order
from tableball.factors import Factor
from tableball.integrate.sampling import Sampling
from tableball.planning.part_plan import PartPlan
from tableball.planning.parts import connected, variables_of
from tableball.planning.plan import Plan
from tableball.planning.routes import routes_for
from tableball.solving.part import Part
from tableball.solving.solve import solve_by_any_route

SEARCH_FACTOR = 4  # by which the searches, and wider windows, make a solve dearer than its plan
RECENT_PARTS = 4  # that were solved for queries, and are kept though no marginal needs them


class Solution:
    """The posterior of all the free variables.

    A query that spans parts, or involves a leaf, needs a larger part. Which one depends only on
    the query, and never on what was asked before. Such parts are cached, and that is all.

    Parameters
    ----------
    factors : sequence of Factor
        With the priors in the model's order.
    earlier : Solution, optional
        Of the same model under other data or powers. Its plan is used again.
    sampling : Sampling, optional
        Allows importance sampling.

    Attributes
    ----------
    plan : Plan
        As it was carried out, with the windows that the unbounded counts turned out to need.
    factors : sequence of Factor
        In terms of the pieces, if the plan cut any vector. Queries must be too: see `plan.cut`.
    parts : list of Part
    leaves : mapping
        The prior of each variable that no evidence depends on.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        earlier: "Solution | None" = None,
        sampling: Sampling | None = None,
    ) -> None:
        self.sampling = sampling
        plan = Plan.of(factors, earlier.plan if earlier else None)
        routes = [routes_for(part, sampling) for part in plan.parts]
        for best, *_ in routes:  # before any is integrated, so that a refusal is quick
            if best.refusal_by_roles is not None:
                raise best.refusal_by_roles.exception()
        self.parts = [
            solve_by_any_route(own, sampling, earlier._hints_for(own[0]) if earlier else ())
            for own in routes
        ]
        self.factors, self.leaves = plan.factors, plan.leaves
        self.plan: Plan = replace(plan, parts=tuple(part.plan for part in self.parts))
        self._home = {v: part for part in self.parts for v in variables_of(part.factors)}
        self._networks: dict[int, Part] = {}
        self._forget_queries()

    def _forget_queries(self) -> None:
        self._cached = WeakValueDictionary({frozenset(part.factors): part for part in self.parts})
        self._refusals: dict[frozenset[Factor], Refusal] = {}
        self._recent: deque[Part] = deque(maxlen=RECENT_PARTS)

    def afresh(self) -> "Solution":
        """Return a copy that forgets the larger parts that queries have solved, except networks."""
        fresh = copy(self)
        fresh._forget_queries()
        return fresh

    def _hints_for(self, plan: PartPlan) -> Sequence[float]:
        """Return where the mass lay, if this solution integrated just the same variables."""
        integrated = plan.roles.integrated
        part = self._home.get(integrated[0]) if integrated else None
        same = part is not None and part.roles.integrated == integrated
        return part.measure.next_hints() if part and same else ()

    @property
    def log_mass(self) -> float:
        """The log of the joint density, summed and integrated over all the variables."""
        return fsum(part.measure.log_mass for part in self.parts)

    @property
    def error(self) -> float:
        """The largest error of any part, in standard deviations."""
        return max((part.error for part in self.parts), default=0.0)

    @property
    def log_mass_error(self) -> float:
        """The estimated error of `log_mass`. Standard errors of separate parts add in squares."""
        sampled = [part.log_mass_error for part in self.parts if part.sampled]
        return hypot(*sampled) + sum(part.log_mass_error for part in self.parts if not part.sampled)

    @cached_property
    def has_plate(self) -> bool:
        """Whether any part has a plate."""
        return any(part.plate is not None for part in self.parts)

    def sources_of(self, variables: Iterable[Variable]) -> tuple[list[Part], list[Variable]]:
        """Return the parts and the leaves that some variables lie in, or descend from."""
        found, waiting = set(), list(variables)
        while waiting:
            if (variable := waiting.pop()) not in found:
                found.add(variable)
                waiting += self.leaves[variable].variables if variable in self.leaves else ()
        homes = dict.fromkeys(self._home[v] for v in in_order(found) if v in self._home)
        return list(homes), [v for v in in_order(found) if v in self.leaves]

    def is_sampled(self, variables: Iterable[Variable]) -> bool:
        """Say whether the posterior of some variables rests on importance sampling."""
        if self.sampling is None:
            return False
        return any(part.sampled for part in self.sources_of(variables)[0])

    @cached_property
    @allowance.kept_work()
    def typical_point(self) -> PointDict:
        """One draw of all the variables, which is always the same."""
        return self.draw(1, np.random.default_rng(0))

    def part_with(self, variables: Iterable[Variable]) -> Part:
        """Return one part that holds all these variables, solving a larger one if need be."""
        wanted = set(variables)
        homes = set(map(self._home.get, wanted))
        if len(homes) == 1 and (home := homes.pop()) is not None:
            return home
        is_one_leaf = len(wanted) == 1 and wanted <= self.network_leaves
        if is_one_leaf and isinstance(network := self._network_with(*wanted), Part):
            return network
        return require(self._solved(self.factors_around(wanted)))

    def factors_around(self, variables: Iterable[Variable]) -> list[Factor]:
        """Return the factors that the joint posterior of these variables needs."""
        wanted = set(variables)
        groups = self._groups_with(wanted)
        return [f for group in groups if not wanted.isdisjoint(variables_of(group)) for f in group]

    def _groups_with(self, variables: Iterable[Variable]) -> list[list[Factor]]:
        """Return the connected factors, once any leaves among or behind these are put back."""
        _, restored = self.sources_of(variables)
        kept = [factor for part in self.parts for factor in part.factors]
        return connected([*kept, *(self.leaves[leaf] for leaf in restored)])

    def _solved(self, factors: list[Factor]) -> Part | Refusal:
        key = frozenset(factors)
        if (known := self._cached.get(key) or self._refusals.get(key)) is not None:
            return known
        outcome = attempt(_solved_exactly, factors)
        if isinstance(outcome, Part):
            self._cached[key] = outcome
            self._recent.append(outcome)
        elif outcome.kind is not RefusalKind.OVER_BUDGET:  # that may hang on what is in progress
            self._refusals[key] = outcome
        return outcome

    @cached_property
    def network_leaves(self) -> frozenset[Variable]:
        """The leaves that are finite and discrete, and have only such parents."""
        found: set[Variable] = set()
        for leaf, prior in self.leaves.items():
            parents = prior.variables - {leaf}
            finite = all(
                v.discrete and isfinite(v.range.high - v.range.low) for v in prior.variables
            )
            if finite and all(parent in found or parent not in self.leaves for parent in parents):
                found.add(leaf)
        return frozenset(found)

    @allowance.kept_work()
    def _network_with(self, leaf: Variable) -> Part | Refusal:
        """Return the part with all the network's leaves put back, so that one pass serves them."""
        groups, group_of = self._network_groups
        number = group_of[leaf]
        outcome = self._networks.get(number) or self._solved(groups[number])
        if isinstance(outcome, Part):  # it is kept for good, since every leaf will ask for it
            self._networks[number] = outcome
        return outcome

    @cached_property
    def _network_groups(self) -> tuple[list[list[Factor]], dict[Variable, int]]:
        groups = self._groups_with(self.network_leaves)
        return groups, {v: number for number, own in enumerate(groups) for v in variables_of(own)}

    def draw(self, count: int, rng: np.random.Generator) -> PointDict:
        """Return independent joint draws of all the variables, the leaves by ancestral sampling."""
        point: PointDict = {}
        for part in self.parts:
            drawn = part.draw(count, rng)
            for variable in variables_of(part.factors):  # one at a time, so as not to hold two
                point[variable] = _inside(variable, drawn.pop(variable))
        return self.with_leaves(point, list(self.leaves), count, rng)

    def with_leaves(
        self, point: PointDict, leaves: Sequence[Variable], count: int, rng: np.random.Generator
    ) -> PointDict:
        """Draw some leaves given their parents, and put any vector that was cut together again."""
        point = dict(point)
        for leaf in leaves:
            prior = self.leaves[leaf]
            assert prior.draw is not None
            values = prior.draw(point, count, rng)
            point[leaf] = values if prior.atoms else _inside(leaf, values)
        return self.plan.cut.with_vectors(point)


def _solved_exactly(factors: list[Factor]) -> Part:
    routes = routes_for(PartPlan.of(factors), None)
    if routes[0].refusal_by_roles is None:
        allowance.foresee(SEARCH_FACTOR * routes[0].operations)
    return solve_by_any_route(routes, None)


def _inside(variable: Variable, values: Array) -> Array:
    """Keep continuous draws from rounding onto a bound, where a density is often not finite."""
    low, high, integer, _ = variable.range
    if integer:
        return values
    # The float next to zero is subnormal, and its reciprocal would overflow.
    least = np.finfo(float).tiny if low == 0 else np.nextafter(low, high)
    return np.clip(values, least, np.nextafter(high, low))
