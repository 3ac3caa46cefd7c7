"""The probability of an event, as a ratio of two normalising constants.

The numerator is that of the model truncated to the event, and the denominator is the model's own.
The quadrature then spends all its nodes inside the event, so its error is relative, however rare
the event is.
"""

import numpy as np

from tableball.errors import NoPosterior, Refusal, attempt
from tableball.expr import algebra as a
from tableball.expr.nodes import Expr, constant
from tableball.factors import Factor
from tableball.montecarlo.estimate import ROUNDING, Estimate
from tableball.solving.solution import Solution


def probability_by_restriction(solution: Solution, event: Expr) -> Estimate | None:
    """Solve again with the event as a constraint, or return None if that cannot be done.

    The event must be made of linear inequalities, which the solver takes as bounds. No part of the
    solution may be sampled, since the error here is not a standard error.
    """
    assert solution.plan.route == "exact"
    constraint = Factor("the event", a.require(constant(0.0), event), "potential")
    try:
        restricted = attempt(Solution, [*solution.factors, constraint])
    except NoPosterior:  # no mass was found in the event, which does not prove that it has none
        return None
    if isinstance(restricted, Refusal):
        return None
    probability = np.exp(restricted.log_mass - solution.log_mass)
    rounding = ROUNDING * (1 + abs(restricted.log_mass) + abs(solution.log_mass))
    error = probability * (restricted.error + solution.error + rounding)
    # A probability that underflows to zero is not exactly zero.
    return Estimate(probability, max(error, np.finfo(float).tiny), "quadrature")
