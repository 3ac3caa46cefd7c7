"""Solve a whole model: set the unobserved leaves aside, and solve each independent part."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from math import fsum, isfinite
from weakref import WeakValueDictionary

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from tableball.errors import NoExactSolution
from tableball.exact.part import Part
from tableball.exact.solving import first_plan, solve_part
from tableball.expr import algebra as a
from tableball.expr.nodes import Expr, Point, Variable, constant, in_order
from tableball.factors import Factor

RECENT_PARTS = 4  # that were solved for queries, and are kept though no marginal needs them


class Solution:
    """The posterior of all the free variables.

    Parameters
    ----------
    factors : sequence of Factor
        With the priors in the model's order.
    earlier : Solution, optional
        Of the same model under other data or powers. Its plans are used again.

    Attributes
    ----------
    leaves : dict
        The prior of each variable that no evidence depends on. It integrates to one.
    """

    def __init__(self, factors: Sequence[Factor], earlier: "Solution | None" = None) -> None:
        self.factors = factors
        self.kept, self.leaves = _without_leaves(factors)
        plans = {_variables(part.factors): part for part in earlier.parts} if earlier else {}
        self.parts: list[Part] = [
            solve_part(group, plans.get(_variables(group))) for group in _connected(self.kept)
        ]
        self._solved = WeakValueDictionary({frozenset(part.factors): part for part in self.parts})
        self._recent: deque[Part] = deque(maxlen=RECENT_PARTS)
        # Only the words are kept, since an exception holds on to the arrays in its frames.
        self._refusals: dict[frozenset[Factor], str] = {}
        self._home = {v: part for part in self.parts for f in part.factors for v in f.variables}

    @property
    def log_mass(self) -> float:
        """The log of the joint density, summed and integrated over all the variables."""
        return fsum(part.measure.log_mass for part in self.parts)

    @property
    def error(self) -> float:
        """The largest error of any part, in standard deviations."""
        return max((part.measure.error + part.truncation_error for part in self.parts), default=0.0)

    def part_with(self, variables: Iterable[Variable]) -> Part:
        """Return one part that holds all these variables, solving a larger one if need be."""
        wanted = set(variables)
        homes = {self._home.get(variable) for variable in wanted}
        if len(homes) == 1 and (home := homes.pop()) is not None:
            return home
        if len(wanted) == 1 and wanted <= self._network_leaves:  # one pass then serves them all
            with suppress(NoExactSolution):
                part = self._solve(self.factors_around(wanted, self._network_leaves))
                self._home = {v: part for f in part.factors for v in f.variables} | self._home
                return part
        return self._solve(self.factors_around(wanted))

    def is_better_alone(self, variable: Variable) -> bool:
        """Say whether a leaf's elements are too many to solve together."""
        prior = self.leaves.get(variable)
        if prior is None or variable.size == 1 or prior.log_density.shape != variable.shape:
            return False
        if variable in self._home or variable in self._network_leaves:
            return False
        try:
            factors = self.factors_around({variable})
            roles = first_plan(factors)
            if variable in roles.closed or variable in roles.tabled:
                self._solve(factors)
                return False
        except NoExactSolution:
            pass
        return True

    def factors_around(
        self, variables: set[Variable], also: Iterable[Variable] = ()
    ) -> list[Factor]:
        """Return the factors that the joint posterior of these variables needs."""
        restored, waiting = set(), [*variables, *also]
        while waiting:
            if (leaf := waiting.pop()) in self.leaves and leaf not in restored:
                restored.add(leaf)
                waiting += self.leaves[leaf].variables
        groups = _connected([*self.kept, *(self.leaves[leaf] for leaf in in_order(restored))])
        return [f for group in groups if any(f.variables & variables for f in group) for f in group]

    def _solve(self, factors: list[Factor]) -> Part:
        key = frozenset(factors)
        if key in self._refusals:
            raise NoExactSolution(self._refusals[key])
        if (part := self._solved.get(key)) is None:
            try:
                part = self._solved[key] = solve_part(factors)
            except NoExactSolution as refusal:
                self._refusals[key] = str(refusal)
                raise
            self._recent.append(part)
        return part

    @cached_property
    def _network_leaves(self) -> set[Variable]:
        """The leaves that are finite and discrete, and have only such parents."""
        found: set[Variable] = set()
        for leaf, prior in self.leaves.items():
            parents = prior.variables - {leaf}
            finite = all(
                v.discrete and isfinite(v.range.high - v.range.low) for v in prior.variables
            )
            if finite and all(parent in found or parent not in self.leaves for parent in parents):
                found.add(leaf)
        return found

    def draw(self, count: int, rng: np.random.Generator) -> Point:
        """Return independent joint draws of all the variables."""
        point: Point = {}
        for part in self.parts:
            drawn = part.draw(count, rng)
            point |= {v: _inside(v, drawn.pop(v)) for v in list(drawn)}
        for leaf, prior in self.leaves.items():
            assert prior.draw is not None
            values = prior.draw(point, count, rng)
            point[leaf] = values if prior.atoms else _inside(leaf, values)
        return point


def _variables(factors: Sequence[Factor]) -> frozenset[Variable]:
    return frozenset().union(*(factor.variables for factor in factors))


def _inside(variable: Expr, values: np.ndarray) -> np.ndarray:
    """Keep continuous draws from rounding onto a bound, where a density is often not finite."""
    low, high, integer, _ = variable.range
    if integer:
        return values
    return np.clip(
        values, np.nextafter(low, high) if low else np.finfo(float).tiny, np.nextafter(high, low)
    )


def _without_leaves(factors: Sequence[Factor]) -> tuple[list[Factor], dict[Variable, Factor]]:
    uses = Counter(variable for factor in factors for variable in factor.variables)
    kept, leaves = [], {}
    for factor in reversed(factors):
        if factor.variable is None or factor.draw is None or uses[factor.variable] > 1:
            kept.append(factor)
            continue
        leaves[factor.variable] = factor
        uses.subtract(factor.variables)
        # A leaf integrates to one only where its parameters are valid, and elsewhere to zero.
        for condition in factor.valid:
            if not a.equals(condition, 1):
                kept.append(Factor(factor.name, a.require(constant(0.0), condition), "prior"))
                uses.update(kept[-1].variables)
    return kept[::-1], dict(reversed(leaves.items()))


def _connected(factors: Sequence[Factor]) -> list[list[Factor]]:
    """Group factors that share variables. Those with no variable make one more group."""
    sets = DisjointSet(v for factor in factors for v in factor.variables)
    for factor in factors:
        for variable in factor.variables:
            sets.merge(variable, next(iter(factor.variables)))
    groups: dict[Variable | None, list[Factor]] = {}
    for factor in factors:
        root = sets[next(iter(factor.variables))] if factor.variables else None
        groups.setdefault(root, []).append(factor)
    return list(groups.values())
