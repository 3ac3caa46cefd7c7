"""Put into words why a variable has no closed form."""

from collections.abc import Set

from tableball.errors import Refusal
from tableball.expr.nodes import Expr, Variable, in_order
from tableball.expr.terms import Term
from tableball.factors import Factor

NAMES_SHOWN = 6  # more would bury the reason

_OPERATIONS = {
    "add": "a sum",
    "sub": "a difference",
    "variable": "a density that is not normal",
    "softplus": "a logit link",
    "log1p": "a heavy-tailed density",
    "logsumexp": "a mixture",
    "gammaln": "a gamma function",
    "log_beta": "a beta function",
    "lookup": "an index",
    "map": "an opaque operation",
    "call": "an opaque operation",
}


def unrecognised(term: Term, variables: Set[Variable], factor: Factor) -> Refusal:
    """Refuse some variables on account of a term that is of no form that their block knows."""
    if term.statistic == "condition":
        return Refusal(f"{factor.name} limits the values that it can take")
    if variables == {factor.variable}:
        return Refusal("its prior has no conjugate form")
    return Refusal(f"it enters {factor.name} through {operation(term.base)}")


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
