"""Find a latent Gaussian field: variables that would be a Gaussian block but for the likelihood.

Every factor must be either a sum of squares in them, or a concave function, row by row, of one
linear predictor. They then have one mode given the other variables, the scales, and are close to
normal (Rue, Martino and Chopin 2009, "Approximate Bayesian inference for latent Gaussian models by
using integrated nested Laplace approximations").
"""

from collections.abc import Sequence, Set

import numpy as np

from tableball.blocks.gaussian.laplace import FieldTerms, RowTerm, squares_of
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.curvature import is_log_concave
from tableball.expr.elements import MAX_ELEMENTWISE_STEPS
from tableball.expr.kernels import POINTWISE, Array
from tableball.expr.nodes import Expr, Variable, ancestry, in_order, node, replace
from tableball.expr.ranges import ANYTHING
from tableball.expr.terms import conditions
from tableball.factors import Factor
from tableball.planning.parts import variables_of
from tableball.planning.roles import Roles

# These count the dimensions of a field that no block would take.
LARGE_FIELD = 20  # one so large is always used, since it saves Newton's method its differences
SMALLEST_FIELD = 2  # a smaller one is used only if it may make a funnel, which takes at least two,
LEAST_FIELD_SHARE = 0.5  # and if it is this share of all the dimensions to be sampled


def field_of(factors: Sequence[Factor], roles: Roles) -> FieldTerms | None:
    """Return the largest field that a greedy search finds, if it is worth having."""
    variables = in_order(variables_of(factors))
    if any(variable.discrete for variable in variables):
        return None
    field = None
    # Children come first among equals, since a mean may be a scale's parent but not the reverse.
    for variable in sorted(variables, key=lambda v: (-v.size, -v.serial)):
        if variable.unbounded:
            larger = [*(field.variables if field else ()), variable]
            field = _terms(factors, in_order(larger)) or field
    if field is None:
        return None
    left_over = sum(v.size for v in field.variables if v in roles.integrated)
    if left_over >= LARGE_FIELD:
        return field
    # Where the blocks have taken most of it, what they leave is the easier problem.
    is_most_of_the_work = left_over >= max(SMALLEST_FIELD, LEAST_FIELD_SHARE * roles.dimensions)
    return field if is_most_of_the_work and _has_scales(field) else None


def _has_scales(field: FieldTerms) -> bool:
    """Say whether other variables set the field's spread, and so may make a funnel."""
    own = frozenset(field.variables)
    if any(square.weight.variables for square in field.squares):
        return True
    affine = [square.base for square in field.squares] + [row.predictor for row in field.rows]
    return any(
        step.op not in ("add", "sub", "concat")
        and any(arg.variables and own.isdisjoint(arg.variables) for arg in step.args)
        for step in ancestry(affine)
        if not own.isdisjoint(step.variables)
    )


def _terms(factors: Sequence[Factor], variables: Sequence[Variable]) -> FieldTerms | None:
    field, found = frozenset(variables), FieldTerms(tuple(variables), [], [])
    for factor in factors:
        own = field & factor.log_density.variables
        if not own:
            continue
        if (squares := squares_of(factor, own)) is not None:
            found.squares.extend(squares)
        elif (row := _row_term(factor.log_density, own)) is not None:
            found.rows.append(row)
        else:
            return None
    return found


def _row_term(log_density: Expr, field: Set[Variable]) -> RowTerm | None:
    """Write a log density as a concave function of one linear predictor, if it is one."""
    log_density = _picking_first(log_density, field)
    predictor = _predictor(log_density, field)
    if predictor is None:
        return None
    while True:
        stand_in = Variable("predictor", predictor.shape, ANYTHING)
        [function] = replace([log_density], {predictor: stand_in})
        # A parameter of the function itself, such as a dispersion, is left out of the predictor.
        inner = [arg for arg in predictor.args if not field.isdisjoint(arg.variables)]
        can_be_opened = predictor.op in POINTWISE and len(inner) == 1
        if predictor.variables.isdisjoint(function.variables) or not can_be_opened:
            break
        [predictor] = inner
    limited = any(stand_in in condition.variables for condition, _ in conditions(function))
    if limited or not is_log_concave(function, {stand_in}):
        return None
    return RowTerm(predictor, stand_in, function)


def _picking_first(log_density: Expr, field: Set[Variable]) -> Expr:
    """Write f(x)[index] as f(x[index]), so that all the terms of a row share one predictor."""
    seen: dict[tuple[Expr, tuple[int, ...], bytes], Expr] = {}

    def picked(x: Expr, index: Array) -> Expr:
        key = x, index.shape, index.tobytes()
        if key not in seen:
            seen[key] = open_up(x, index)
        return seen[key]

    def open_up(x: Expr, index: Array) -> Expr:
        if x.op == "gather":
            return picked(x.args[0], np.asarray(x.data.flat[index]))
        # An affine expression may be a multiple of the predictor, so it is opened too.
        is_multiple = sum(not field.isdisjoint(arg.variables) for arg in x.args) == 1
        if x.op not in POINTWISE or not (is_multiple or obstacle(x, field)):
            return layout.gather(x, index)
        args = [
            arg if not arg.shape else picked(layout.broadcast(arg, x.shape), index)
            for arg in x.args
        ]
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        return layout.broadcast(node(x.op, args, shape, x.data), index.shape)

    steps = ancestry([log_density])
    picks_late = any(obstacle(x, field) for x in steps if x.op == "gather")
    if not picks_late or len(steps) > MAX_ELEMENTWISE_STEPS:
        return log_density
    return picked(log_density, layout.positions(log_density.shape))


def _predictor(log_density: Expr, field: Set[Variable]) -> Expr | None:
    """Return the affine expression through which alone the field enters, element by element."""
    frontier = {log_density}
    while True:
        latest = in_order(frontier)[-1]
        if len(frontier) == 1 and obstacle(latest, field) is None:
            return latest
        if latest.op not in POINTWISE:
            return None
        frontier.remove(latest)
        frontier.update(arg for arg in latest.args if not field.isdisjoint(arg.variables))
