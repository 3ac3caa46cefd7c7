"""Read a log density as weights on the sufficient statistics of some bounded variables."""

from collections.abc import Set

import numpy as np

from tableball.blocks import obstacles
from tableball.blocks.contract import Split
from tableball.errors import Refusal
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, Variable, constant, replace
from tableball.expr.terms import Statistic, Term, expand
from tableball.factors import Factor

# Stands for a condition x ≥ limit, as a Uniform(0, x) likelihood sets. Its weight is the limit.
FLOOR = "floor"

_SPELLINGS = {"log": "log({})", "log_complement": "log(1 - {})", FLOOR: "a lower limit on {}"}


def spelled(statistic: Statistic, name: str) -> str:
    """Write out a statistic of the variable with this name."""
    if isinstance(statistic, str):
        return _SPELLINGS[statistic].format(name)
    return name if statistic == 1 else f"{name}^{statistic:g}"


def split_statistics(
    log_density: Expr, variables: Set[Variable], factor: Factor
) -> Split | Refusal:
    """Take each term whose base is one of the variables, and refuse any other that involves one."""
    split = Split([], [])
    for term in expand(log_density, variables):
        involved = term.base.variables & variables
        if not involved:
            split.rest.append(term.value())
        elif term.statistic == "condition":
            if (settled := _whatever_the_values(term, involved)) is not None:
                split.rest.append(settled.value())
            elif (floor := _as_floor(term, involved)) is not None:
                split.taken.append(floor)
            else:
                return obstacles.unrecognised(term, involved, factor)
        elif term.base in variables:
            split.taken.append(term)
        elif len(involved) > 1:
            return obstacles.entangled(involved, factor)
        else:
            return obstacles.unrecognised(term, involved, factor)
    return split


def _whatever_the_values(term: Term, variables: Set[Variable]) -> Term | None:
    """Free a condition of the variables, if it holds for all their values or for none.

    An example is that rate × exposure ≥ 0, for a positive rate. Any one value can then stand in.
    """
    condition = term.base
    if condition.op not in a.INEQUALITIES:
        return None
    greater, lesser = condition.args
    at_an_end = a.equals(lesser, 0) or a.equals(greater, 1)
    if not (at_an_end and _has_one_sign(a.sub(greater, lesser), variables)):
        return None
    inside: dict[Expr, Expr] = {v: constant(np.full(v.shape, v.range.low + 0.5)) for v in variables}
    [settled] = replace([condition], inside)
    return Term(term.weight, "condition", settled)


def _has_one_sign(x: Expr, variables: Set[Variable]) -> bool:
    """Say whether `x` is a product of powers of the variables, or of their complements."""
    for _, statistic, base in expand(a.log(x), variables):
        if variables.isdisjoint(base.variables):
            continue
        if not isinstance(base, Variable) or base.range.low < 0:
            return False
        if not (statistic == "log" or (statistic == "log_complement" and base.range.high <= 1)):
            return False
    return True


def _as_floor(term: Term, variables: Set[Variable]) -> Term | None:
    """Return a condition as each element's greatest lower limit, if the limits are constants."""
    weight, _, condition = term
    if condition.op not in a.INEQUALITIES:
        return None
    greater, lesser = condition.args
    variable = greater.args[0] if greater.op == "gather" else greater
    if variable not in variables or lesser.variables or weight.variables:
        return None
    places = greater.data if greater.op == "gather" else layout.positions(variable.shape)
    places, limits, binding = np.broadcast_arrays(places, lesser.data, weight.data != 0)
    floor = np.full(variable.size, variable.range.low)
    np.maximum.at(floor, places[binding], limits[binding])
    return Term(constant(floor.reshape(variable.shape)), FLOOR, variable)
