"""The probability of an event, as the mass of the model restricted to it over the whole mass."""

import numpy as np

from tableball.errors import NoExactSolution, NoPosterior
from tableball.expr import algebra as a
from tableball.expr.nodes import Expr, constant
from tableball.factors import Factor
from tableball.montecarlo.estimate import ROUNDING, Estimate
from tableball.solving.solution import Solution


def chance_by_restriction(solution: Solution, event: Expr) -> Estimate | None:
    """Solve again with the event as a constraint, or return None if that cannot be done.

    The quadrature then spends all its nodes inside the event, so its error is relative however rare
    that is. The event must be made of linear inequalities, which the solver takes as bounds.
    """
    constraint = Factor("the event", a.require(constant(0.0), event), "potential")
    try:
        inside = Solution([*solution.factors, constraint])
    except (NoExactSolution, NoPosterior):
        return None
    chance = np.exp(inside.log_mass - solution.log_mass)
    rounding = ROUNDING * (1 + abs(inside.log_mass) + abs(solution.log_mass))
    error = chance * (inside.error + solution.error + rounding)
    return Estimate(chance, max(error, np.finfo(float).tiny), "quadrature")  # it may underflow
