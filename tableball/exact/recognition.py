"""Decide whether a set of continuous variables can be eliminated together in closed form."""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from math import inf

import numpy as np

from tableball.exact.conjugate import family_for
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.nodes import Expr, Variable, constant, in_order, replace
from tableball.expr.terms import Statistic, Term, expand
from tableball.factors import Factor


class Blocked(Exception):
    """Says why the variables have no closed form."""


@dataclass
class Sorted:
    """A factor's terms, sorted by what eliminates them."""

    rest: list[Term] = field(default_factory=list)
    squares: list[Term] = field(default_factory=list)
    statistics: list[Term] = field(default_factory=list)


def is_gaussian(variable: Variable) -> bool:
    """Say whether a variable belongs in the Gaussian block, if it can be eliminated at all."""
    return variable.range[:2] == (-inf, inf)


class Recogniser:
    """Sorts factors' terms, remembering what it has seen while the planner tries choices."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Factor, frozenset[Variable]], Sorted | Blocked] = {}

    def sort(self, factor: Factor, targets: Set[Variable]) -> Sorted:
        """Return the factor's terms, or raise `Blocked`."""
        key = (factor, factor.variables & frozenset(targets))
        if key not in self._seen:
            try:
                self._seen[key] = _sort(*key)
            except Blocked as reason:
                self._seen[key] = reason
        if isinstance(result := self._seen[key], Blocked):
            raise result
        return result

    def check(
        self, factors: Iterable[Factor], targets: Set[Variable], new: Iterable[Variable]
    ) -> None:
        """Raise `Blocked` unless the targets still have a closed form with these new members."""
        used: dict[Expr, set[Statistic]] = defaultdict(set)
        for factor in factors:
            for term in self.sort(factor, targets).statistics:
                used[term.base].add(term.statistic)
        for variable in new:
            if not is_gaussian(variable) and family_for(variable, used[variable]) is None:
                low, high, *_ = variable.range
                terms = " and ".join(sorted(_spelled(s, variable.name) for s in used[variable]))
                raise Blocked(
                    f"no conjugate family on ({low:g}, {high:g}) has {terms or 'a flat density'}"
                )


def _spelled(statistic: Statistic, name: str) -> str:
    if isinstance(statistic, str):
        forms = {"log": "log({})", "log_complement": "log(1 - {})", "floor": "a lower limit on {}"}
        return forms[statistic].format(name)
    return name if statistic == 1 else f"{name}^{statistic:g}"


def _sort(factor: Factor, targets: frozenset[Variable]) -> Sorted:
    found = Sorted()
    for term in expand(factor.log_density, targets):
        weight, statistic, base = term
        involved = base.variables & targets
        gaussian = all(map(is_gaussian, involved))
        if not involved:
            found.rest.append(term)
        elif statistic == "condition":
            _sort_condition(factor, term, involved, found)
        elif base in targets and not gaussian:
            found.statistics.append(term)
        elif gaussian and statistic == 2 and weight.range.high <= 0:
            if step := obstacle(base, involved):
                raise Blocked(
                    f"it enters {factor.name} through {_operation(step)}, which is not linear"
                )
            found.squares.append(term)
        elif len(involved) > 1 and not gaussian:
            names = ", ".join(variable.name for variable in in_order(involved)[:6])
            raise Blocked(f"{names} have no closed form together in {factor.name}")
        else:
            own = factor.variable in involved and len(involved) == 1
            raise Blocked(
                "its prior has no conjugate form"
                if own
                else f"it enters {factor.name} through {_operation(base)}"
            )
    return found


def _operation(step: Expr) -> str:
    names = {
        "add": "a sum",
        "sub": "a difference",
        "variable": "a density that is not normal",
        "softplus": "a logit link",
        "log1p": "a heavy-tailed density",
        "logsumexp": "a mixture",
        "gammaln": "a gamma function",
        "log_beta": "a beta function",
        "lookup": "an index",
    }
    if step.op in ("mul", "div", "weigh", "matmul"):
        return f"a product of {' and '.join(sorted(v.name for v in step.variables)[:4])}"
    return "an opaque operation" if step.op in ("map", "call") else names.get(step.op, step.op)


def _sort_condition(factor: Factor, term: Term, involved: Set[Variable], found: Sorted) -> None:
    weight, _, condition = term
    if condition.op in a.INEQUALITIES and not any(map(is_gaussian, involved)):
        greater, lesser = condition.args
        at_an_end = a.equals(lesser, 0) or a.equals(greater, 1)
        if at_an_end and _has_one_sign(a.sub(greater, lesser), involved):
            # It holds for all values of the variables or for none, so any one value can stand in.
            inside: dict[Expr, Expr] = {
                v: constant(np.full(v.shape, 0.5 + v.range.low)) for v in involved
            }
            found.rest.append(Term(weight, "condition", *replace([condition], inside)))
            return
        variable = greater.args[0] if greater.op == "gather" else greater
        if variable in involved and not lesser.variables and not weight.variables:
            places = greater.data if greater.op == "gather" else layout.positions(variable.shape)
            places, limits, binding = np.broadcast_arrays(places, lesser.data, weight.data != 0)
            floor = np.full(variable.size, variable.range.low)
            np.maximum.at(floor, places[binding], limits[binding])
            found.statistics.append(
                Term(constant(floor.reshape(variable.shape)), "floor", variable)
            )
            return
    raise Blocked(f"{factor.name} limits the values that it can take")


def _has_one_sign(x: Expr, variables: Set[Variable]) -> bool:
    """Say whether `x` is a product of powers of the variables, or of their complements."""
    return all(
        variables.isdisjoint(base.variables)
        or (
            isinstance(base, Variable)
            and base.range.low >= 0
            and (statistic == "log" or (statistic == "log_complement" and base.range.high <= 1))
        )
        for _, statistic, base in expand(a.log(x), variables)
    )
