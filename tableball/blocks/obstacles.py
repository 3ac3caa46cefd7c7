"""Put into words why a variable has no closed form."""

from collections.abc import Set

import numpy as np

from tableball.errors import Refusal
from tableball.expr import algebra as a
from tableball.expr.nodes import Expr, Variable, ancestry, in_order
from tableball.expr.terms import Term, expand
from tableball.factors import Factor

NAMES_SHOWN = 6  # more would bury the reason

_OPERATIONS = {
    "add": "a sum",
    "sub": "a difference",
    "variable": "a density that is not normal",
    "sigmoid": "a logistic function",
    "erfc": "a normal CDF",
    "log_ndtr": "a normal CDF",
    "log_ndtr_gap": "an ordinal probit link",
    "log1mexp": "the log of 1 - exp",
    "logsumexp": "a mixture",
    "logaddexp": "a mixture",
    "gammaln": "a gamma function",
    "log_beta": "a beta function",
    "lookup": "an index",
    "map": "an opaque operation",
    "call": "an opaque operation",
}


def unrecognised(term: Term, variables: Set[Variable], factor: Factor) -> Refusal:
    """Refuse some variables on account of a term that is of no form that their block knows."""
    is_own_prior = variables == {factor.variable}
    if not is_own_prior and (likelihood := _likelihood(factor, variables)) is not None:
        return Refusal(f"it enters {factor.name} through {likelihood}")
    # A link that is clipped, or checked to give a probability, is still the real obstacle.
    if not is_own_prior and (term.statistic == "condition" or term.base.op == "switch"):
        for step in ancestry([term.base]):
            if step.op in ("sigmoid", "erfc") and not variables.isdisjoint(step.variables):
                return Refusal(f"it enters {factor.name} through {operation(step)}")
    if term.statistic == "condition":
        if _is_ordering(term.base):
            return Refusal("its elements must be in order")
        return Refusal(f"{factor.name} limits the values that it can take")
    if is_own_prior:
        return Refusal("its prior has no conjugate form")
    return Refusal(f"it enters {factor.name} through {operation(term.base)}")


def _is_ordering(condition: Expr) -> bool:
    """Say whether a condition compares some elements of a variable with others."""
    if condition.op not in a.INEQUALITIES:
        return False
    sides = condition.args
    if sides[0].op == "sub" and a.equals(sides[1], 0):
        sides = sides[0].args
    are_picked = all(x.op == "gather" and x.args[0].op == "variable" for x in sides)
    return are_picked and len(condition.variables) == 1


def _likelihood(factor: Factor, variables: Set[Variable]) -> str | None:
    """Name the likelihood of an everyday regression, if the factor has its form.

    No one term tells: a softplus is part of a logistic, an ordinal and a negative binomial alike.
    So this looks at all the functions that the factor adds up, with their weights.
    """
    if factor.kind != "observed":
        return None
    terms = [
        term
        for term in expand(factor.log_density, variables, nonlinear=False)
        if term.statistic != "condition" and not variables.isdisjoint(term.base.variables)
    ]
    functions = {_function(term.base, variables) for term in terms} - {"variable"}
    steps = {step.op for step in ancestry([factor.log_density]) if step.variables}
    if {"softplus", "log_beta"} <= steps and functions <= {"softplus", "log_beta", "log", "weigh"}:
        return "a negative binomial likelihood"
    if functions - {"log1mexp"} == {"softplus"}:
        return "an ordinal logit link" if "log1mexp" in steps else _logistic(terms, factor)
    if functions == {"log_ndtr"}:
        return "a probit link"
    if "log_ndtr_gap" in functions:
        return "an ordinal probit link"
    if functions == {"exp"}:
        return "exp, as with a log link"
    if functions - {"exp"} == {"log1mexp of exp"}:
        return "a complementary log-log link"
    subtracted = {term.base.op for term in terms if term.weight.range.high <= 0}
    if functions - {"log"} == {"log1p"} and "log1p" in subtracted:
        return "a heavy-tailed density"
    # A softmax divides by a sum of exponentials, whereas a mixture is one.
    if functions == {"logsumexp"} and not any(map(_is_mixture, terms)):
        return "a softmax"
    return None


def _is_mixture(term: Term) -> bool:
    return term.base.op == "logsumexp" and term.weight.range.high > 0


def _function(x: Expr, variables: Set[Variable]) -> str:
    """Name the outermost function of the variables in a term."""
    if x.op == "log1mexp" and _is_exponential(x.args[0], variables):
        return "log1mexp of exp"
    return "exp" if _is_exponential(x, variables) else x.op


def _is_exponential(x: Expr, variables: Set[Variable]) -> bool:
    """Say whether `x` is a multiple of a power of an exponential of the variables."""
    while x.op in ("mul", "div", "power"):
        varying = [arg for arg in x.args if not variables.isdisjoint(arg.variables)]
        if len(varying) > 1:
            return False
        [x] = varying
    return x.op == "exp"


def _logistic(terms: list[Term], factor: Factor) -> str:
    """Tell a binomial from a negative binomial, whose number of successes all the rows share."""
    counts = [
        len(np.unique(weight.data))
        for weight, _, base in terms
        if base.op == "softplus" and base.size == factor.log_density.size and not weight.variables
    ]
    is_shared = len(counts) == 2 and min(counts) == 1 < max(counts)
    return "a negative binomial likelihood" if is_shared else "a logit link"


def entangled(variables: Set[Variable], factor: Factor) -> Refusal:
    """Refuse some variables that meet in one term, and belong to different blocks."""
    if any(variable.discrete for variable in variables):
        return Refusal(f"it meets a discrete variable in {factor.name}")
    return Refusal(f"{_names(variables, ', ')} have no closed form together in {factor.name}")


def operation(step: Expr) -> str:
    """Name an operation as a modeller would."""
    if step.op in ("mul", "div", "weigh", "matmul"):
        return f"a product of {_names(step.variables, ' and ')}"
    return _OPERATIONS.get(step.op, step.op)


def _names(variables: Set[Variable], separator: str) -> str:
    return separator.join(variable.name for variable in in_order(variables)[:NAMES_SHOWN])
