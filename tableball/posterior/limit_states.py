"""Write an event as limit-state functions, and say when subset simulation can be trusted with it.

As in structural reliability, a limit-state function measures how far a draw is from meeting a
condition. Here it is negative outside the event, and rises to zero as the draw comes nearer.

Subset simulation follows the draws that come nearest. If much of the event's probability lies
somewhere else, it is missed, and the estimated error does not show it. The tests here rule that out
from the form of the expressions.
"""

from collections.abc import Sequence

from scipy import stats

from tableball.expr import algebra as a
from tableball.expr.algebra import INEQUALITIES
from tableball.expr.curvature import curvature, degree, is_log_concave
from tableball.expr.nodes import Expr, PointDict
from tableball.factors import Factor


def limit_states_of(event: Expr) -> list[Expr]:
    """Return a limit-state function for each of the conditions that must all hold."""
    if event.op in ("and", "all"):
        conditions = [condition for condition in event.args if condition.variables]
        return [function for condition in conditions for function in limit_states_of(condition)]
    if event.op in INEQUALITIES:
        return [a.sub(*event.args)]
    if event.op == "eq":
        return [a.neg(a.apply("abs", a.sub(*event.args)))]
    # Any other, such as an `or`, is just -1 or 0. That passes none of the tests of curvature below.
    return [a.sub(event, 1.0)]


def has_no_hidden_region(log_density: Expr, limit_states: Sequence[Expr]) -> bool:
    """Say whether the draws of each level are sure to lead towards all of the event.

    They do if the posterior, exponentially tilted towards the event, is still log-concave. That
    holds for a log-concave posterior with a convex event, and for a normal posterior with one
    quadratic condition.
    """
    if degree(log_density) <= 2 and _is_one_scalar(limit_states) and degree(limit_states[0]) <= 2:
        variables = log_density.variables | limit_states[0].variables
        if all(v.unbounded and not v.discrete for v in variables):
            return True
    is_convex_event = all(curvature(function).concave for function in limit_states)
    return is_convex_event and is_log_concave(log_density)


def has_no_hidden_state(
    factors: Sequence[Factor], limit_states: Sequence[Expr], draws: PointDict
) -> bool:
    """Say whether the chains are sure to reach every state of a discrete variable that matters.

    Each discrete variable must be independent of all the others, and must vary among these plain
    draws. The event must then be one linear inequality.
    """
    discrete = {v for factor in factors for v in factor.variables if v.discrete}
    if not discrete:
        return True
    their_factors = [factor for factor in factors if factor.variables & discrete]
    return (
        all(factor.draw and factor.variables == {factor.variable} for factor in their_factors)
        and all((stats.iqr(draws[variable], axis=-1) > 0).all() for variable in discrete)
        and _is_one_scalar(limit_states)
        and curvature(limit_states[0]).affine
    )


def _is_one_scalar(limit_states: Sequence[Expr]) -> bool:
    return sum(function.size for function in limit_states) == 1
