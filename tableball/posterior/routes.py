"""Say how each variable was solved."""

from collections.abc import Iterator

from tableball.blocks.contract import describe_states
from tableball.expr.curvature import is_log_concave
from tableball.expr.nodes import Variable, in_order
from tableball.integrate.importance.mode import can_be_profiled
from tableball.integrate.safeguards.scan import whole_scan
from tableball.solving.part import Part
from tableball.solving.solution import Solution


def routes(solution: Solution) -> Iterator[str]:
    """Yield a line for each free variable."""
    for variable in in_order(f.variable for f in solution.factors if f.variable):
        if variable in solution.leaves:
            yield f"{variable.name}: no evidence depends on it, so it is drawn from its parents"
        else:
            yield f"{variable.name}: {_route(solution.part_with([variable]), variable)}"


def _route(part: Part, variable: Variable) -> str:
    block, roles = part.block_of.get(variable), part.roles
    given = f" given {', '.join(v.name for v in in_order(part.outer))}" if part.outer else ""
    if block is not None:
        return f"{block.describe(variable, given)}, {block.method}"
    if variable.discrete:
        return f"{describe_states(variable, part.states[variable])}, enumerated"
    dimensions = f"{roles.dimensions} dimension{'s' * (roles.dimensions > 1)}"
    if part.sampled:
        method, grounds = "importance sampling", _trust(part, variable)
    else:
        method, grounds = "quadrature", _grounds(part, variable)
    return f"{method} in {dimensions}, since {roles.reasons[variable]}; {grounds}"


def _trust(part: Part, variable: Variable) -> str:
    """Say why no mode of a sampled variable should have been missed."""
    field = part.roles.field
    if part.plan.is_log_concave:
        return "it is log-concave"
    if field is not None and variable in field.variables:
        scales = ", ".join(v.name for v in part.roles.integrated if v not in field.variables)
        return f"it is log-concave given {scales}" if scales else "it is log-concave"
    if part.sampled and can_be_profiled(part.sampled.aids, part.sampled.target):
        return "its profile has one peak"
    return "independent starts agree on one mode"


def _grounds(part: Part, variable: Variable) -> str:
    """Say why no mode of an integrated variable should have been missed."""
    measure = part.measure
    variables = {v for factor in part.factors for v in factor.variables}
    locations = {v for v in variables if v.unbounded and not v.discrete}
    if variable in locations and all(
        is_log_concave(f.log_density, locations) for f in part.factors
    ):
        others = in_order(variables - locations)
        if not any(v.discrete for v in others):
            given = f" given {', '.join(v.name for v in others)}" if others else ""
            return f"it is log-concave{given}"
    scan = whole_scan(measure.features, measure.axes)
    if measure.features and scan and scan.complete and not measure.features.of_some_states:
        return "it was scanned as finely as its phases, residuals and thresholds require"
    return f"it was searched {measure.integral.search}"
