"""Find a latent Gaussian field: variables that would be a Gaussian block but for the likelihood.

Every factor must be either a sum of squares in them, or a concave function, row by row, of one
linear predictor. They then have one mode given the other variables, the scales, and are close to
normal (Rue, Martino and Chopin 2009, "Approximate Bayesian inference for latent Gaussian models by
using integrated nested Laplace approximations").
"""

from collections.abc import Sequence, Set

from tableball.blocks.gaussian.laplace import FieldTerms, RowTerm, squares_of
from tableball.expr.affine import obstacle
from tableball.expr.curvature import is_log_concave
from tableball.expr.kernels import POINTWISE
from tableball.expr.nodes import Expr, Variable, ancestry, in_order, replace
from tableball.expr.ranges import ANYTHING
from tableball.expr.terms import conditions
from tableball.factors import Factor
from tableball.planning.parts import variables_of
from tableball.planning.roles import Roles

# With no scales, a field only saves Newton's method its differences, which matters past this size.
LEAST_PLAIN_FIELD = 20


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
    has_scales = _has_scales(field)
    # Where the blocks have taken most of it, what they leave is the easier problem.
    is_most_of_the_work = 2 * left_over >= roles.dimensions or left_over >= LEAST_PLAIN_FIELD
    if is_most_of_the_work and left_over >= (2 if has_scales else LEAST_PLAIN_FIELD):
        return field
    return None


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
