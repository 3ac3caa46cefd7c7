"""Tell whether draws may be trusted for the moments of an expression that involves predictions.

A prediction is a leaf. Its tail comes both from its own family and from its parents, and a probe
that moves one element at a time sees only the first.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tableball.expr.affine import obstacle
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry
from tableball.expr.terms import Term
from tableball.factors import Factor
from tableball.marginals.light_tails import (
    has_each_element_alone,
    has_fixed_shape,
    has_light_tails,
    terms_with,
)
from tableball.marginals.moment_existence import exponentials_in, orders_around
from tableball.solving.solution import Solution

AT_LEAST_LINEAR = ("abs", "softplus", "exp", "gammaln")  # in how they grow with their argument


def trusted_orders(solution: Solution, expr: Expr, draw: PointDict) -> Array:
    """Do as `orders_around` does, but trust no variance if a prediction's parents may have none.

    This guarantees that the location and the scale of each prediction behind the expression have
    been probed too, as has any exp among its parameters. The other parents of a family are not.
    """
    orders = _probed_orders(solution, expr, draw)
    _, leaves = solution.sources_of(expr.variables)
    if not leaves or has_light_tails(solution.factors, expr):
        return orders
    parameters = [x for leaf in leaves for x in solution.leaves[leaf].location_scale or ()]
    parameters += [x for leaf in leaves for x in exponential_parameters(solution, leaf)]
    for parameter in dict.fromkeys(x for x in parameters if x.variables):
        if (_probed_orders(solution, parameter, draw) < 2).any():
            return np.minimum(orders, 1)
    return orders


def _probed_orders(solution: Solution, expr: Expr, draw: PointDict) -> Array:
    """Probe without the leaves that are not needed. Held fixed, they would act as data."""
    _, needed = solution.sources_of(expr.variables)
    unneeded = solution.leaves.keys() - set(needed)
    factors = [factor for factor in solution.factors if factor.variable not in unneeded]
    return orders_around(factors, expr, draw)


def exponential_parameters(solution: Solution, expr: Expr) -> list[Expr]:
    """List the exps of an unbounded prediction's parents that may lack a mean or a variance."""
    if not isinstance(expr, Variable) or np.isfinite(expr.range[:2]).all():
        return []
    if (prior := solution.leaves.get(expr)) is None:
        return []
    exps = (x for x in exponentials_in(prior.log_density) if expr not in x.variables)
    return [x for x in exps if x.variables and not has_light_tails(solution.factors, x)]


def has_unknown_tail(leaves: Mapping[Variable, Factor], expr: Expr) -> bool:
    """Say whether an expression grows with a prediction whose tail hangs on unknown parameters.

    Rare values of those, which no draw visits, can cost it its moments: few degrees of freedom, a
    small Weibull shape, or a large spread under an exp. A tail that no probe can reach counts as
    unknown too. This guarantees that the mean of such draws claims no standard error. It does not
    say that the moments are in fact lost.
    """
    exps = exponentials_in(expr)
    for leaf in expr.variables & leaves.keys():
        prior = leaves[leaf]
        if np.isfinite(leaf.range[:2]).all():
            continue
        if _hides_its_tail(prior.log_density, leaf):
            return True
        if not prior.variables - {leaf}:
            continue
        spreads = prior.location_scale[1].variables if prior.location_scale else prior.variables
        if spreads - {leaf} and any(leaf in x.variables for x in exps):
            return True
        if not (has_fixed_shape(prior) or _has_exponential_tail(prior.log_density, leaf)):
            return True
    return False


def _has_exponential_tail(log_density: Expr, variable: Variable) -> bool:
    """Say whether a proper log density falls at least linearly in each element of its variable."""
    terms = terms_with(log_density, variable)
    steep = [term for term in terms if _is_at_least_linear(term, variable)]
    if steep and len(steep) == len(terms):
        return True
    if any(has_each_element_alone(term.base, variable) for term in steep):
        return True
    for _, statistic, base in terms:
        branches = [x for x in _branches(base) if variable in x.variables] if statistic == 1 else []
        # Components that are laid end to end each need such a term, and not just one of them.
        joins = (x for x in ancestry(branches) if x.op == "concat")
        branches += [
            x for join in joins for x in join.args if variable in x.variables and not _is_atom(x)
        ]
        if branches and all(_has_exponential_tail(x, variable) for x in branches):
            return True
    return False


def _hides_its_tail(log_density: Expr, variable: Variable) -> bool:
    """Say whether a vector may be heavy-tailed only where its elements move together.

    A random walk with a Cauchy start is such. Its normal steps stop a probe of any one element.
    """
    if variable.size == 1:
        return False
    terms = terms_with(log_density, variable)
    has_steep_term = any(_is_at_least_linear(term, variable) for term in terms)
    return has_steep_term and not _has_exponential_tail(log_density, variable)


def _is_at_least_linear(term: Term, variable: Variable) -> bool:
    _, statistic, base = term
    inner = base.args[0] if base.op in AT_LEAST_LINEAR else base
    grows = not isinstance(statistic, str) and statistic >= 1
    return grows and variable in inner.variables and obstacle(inner, {variable}) is None


def _is_atom(log_density: Expr) -> bool:
    """Say whether a log density allows just one value, as the extra zeros of a count have."""
    if log_density.op == "gather":
        return _is_atom(log_density.args[0])
    if log_density.op != "require" or log_density.args[0].op != "eq":
        return False
    return not all(side.variables for side in log_density.args[0].args)


def _branches(log_density: Expr) -> Sequence[Expr]:
    """List the pieces of a censored or mixed density that may make its tail. Atoms cannot."""
    if log_density.op in ("switch", "require"):
        condition, *branches = log_density.args
        return branches[1:] if condition.op == "eq" else branches
    is_blend = log_density.op in ("logsumexp", "logaddexp", "concat", "gather")
    return log_density.args if is_blend else ()
