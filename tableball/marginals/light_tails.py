"""Show from the priors alone, with no probe, that an expression has all its moments.

If it has them under the prior then, by Hölder's inequality, it has them under the posterior too,
unless the likelihood is itself on the brink of having no integral. A Potential may undo a prior, so
none is allowed. The classes of tail are those of Vershynin (2018), "High-Dimensional Probability".
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache

import numpy as np

from tableball.expr.affine import obstacle
from tableball.expr.incidence import incidence
from tableball.expr.nodes import Expr, Variable, fold
from tableball.expr.terms import Term, expand
from tableball.factors import Factor, priors_of

# Their results are no larger than a multiple of their arguments, plus a constant.
AT_MOST_LINEAR = (
    *("add", "sub", "complement", "gather", "concat", "sum", "linear", "abs", "softplus"),
    *("maximum", "minimum", "max", "min", "switch", "logaddexp", "logsumexp", "floor", "trunc"),
)


class _Tail(IntEnum):
    """From the lightest to the heaviest."""

    BOUNDED = 0
    SUB_GAUSSIAN = 1  # so that even its exp has all its moments
    ALL_MOMENTS = 2
    UNKNOWN = 3


def has_light_tails(factors: Sequence[Factor], expr: Expr) -> bool:
    """Say whether an expression is sure to have all its moments. If not, it still may."""
    priors = priors_of(factors)

    @cache
    def of_variable(variable: Variable) -> _Tail:
        prior = priors.get(variable)
        if prior is None or variable.discrete:
            return _Tail.UNKNOWN
        own = _standard_tail(prior, variable)
        if prior.variables == {variable}:
            return own
        if not has_fixed_shape(prior):
            return _Tail.UNKNOWN
        location, scale = fold(prior.location_scale or (), rule, {})
        return max(location, _of_product(scale, own))

    def rule(step: Expr, args: list[_Tail]) -> _Tail:
        if np.isfinite(step.range[:2]).all():
            return _Tail.BOUNDED
        return of_variable(step) if isinstance(step, Variable) else _of_operation(step, args)

    if any(factor.kind == "potential" for factor in factors):
        return bool(np.isfinite(expr.range[:2]).all())
    try:
        return fold([expr], rule, {})[0] < _Tail.UNKNOWN
    except RecursionError:  # a very long chain of priors
        return False


def has_fixed_shape(prior: Factor) -> bool:
    """Say whether a prior's only unknown parameters are in its location and its scale."""
    if prior.location_scale is None:
        return False
    location, scale = prior.location_scale
    return prior.variables - {prior.variable} == location.variables | scale.variables


def has_each_element_alone(x: Expr, variable: Variable) -> bool:
    """Say whether each element of a variable is in a row of `x`, and no row has two of them.

    Only then can one term of a density bound every element. The steps of a random walk do not,
    since they leave its level to the term for its start.
    """
    if variable.size == 1:
        return True
    links = incidence(x, {variable: 0}, variable.size)
    return bool((links.sum(axis=1) <= 1).all() and links.sum(axis=0).all())


def terms_with(log_density: Expr, variable: Variable) -> list[Term]:
    """List the terms that involve a variable, but for its conditions."""
    terms = (term for term in expand(log_density, {variable}) if term.statistic != "condition")
    return [term for term in terms if variable in term.base.variables]


def _standard_tail(prior: Factor, variable: Variable) -> _Tail:
    """Return a prior's tail at fixed parameters.

    A proper prior is no heavier than its heaviest term. Nor is any prior heavier than a term that
    falls in each element alone.
    """
    terms = terms_with(prior.log_density, variable)
    tails = [_tail_of_term(term, variable) for term in terms]
    lightest = max(tails) if tails and prior.kind == "prior" else _Tail.UNKNOWN
    for (weight, _, base), tail in zip(terms, tails, strict=True):
        always_falls = weight.range.high < 0 or bool(weight.variables)
        if tail < lightest and always_falls and has_each_element_alone(base, variable):
            lightest = tail
    return lightest


def _tail_of_term(term: Term, variable: Variable) -> _Tail:
    """Return the tail of a falling square, or of a falling line that starts at a bound."""
    weight, statistic, base = term
    inner = base.args[0] if base.op == "abs" else base
    if weight.range.high > 0 or obstacle(inner, {variable}):
        return _Tail.UNKNOWN
    if statistic == 2:
        return _Tail.SUB_GAUSSIAN
    return _Tail.ALL_MOMENTS if statistic == 1 and base.range.low > -np.inf else _Tail.UNKNOWN


def _of_operation(step: Expr, args: list[_Tail]) -> _Tail:
    if step.op in AT_MOST_LINEAR:
        return max(args)
    if step.op == "mul":
        return _of_product(*args)
    if step.op == "div" and (step.args[1].range.low > 0 or step.args[1].range.high < 0):
        return args[0]
    if step.op == "prod" or (step.op == "power" and step.data > 0):
        return max(args[0], _Tail.ALL_MOMENTS)
    if step.op == "exp" and args[0] <= _Tail.SUB_GAUSSIAN:
        return _Tail.ALL_MOMENTS
    return _Tail.UNKNOWN


def _of_product(one: _Tail, other: _Tail) -> _Tail:
    heavier = max(one, other)
    return heavier if _Tail.BOUNDED in (one, other) else max(heavier, _Tail.ALL_MOMENTS)
