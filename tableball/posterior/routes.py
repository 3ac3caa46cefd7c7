"""Say how each variable was solved."""

from collections.abc import Iterator

import numpy as np

from tableball.exact.conjugate import Conjugate
from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.exact.recognition import is_gaussian
from tableball.exact.solution import Solution
from tableball.expr.curvature import is_log_concave
from tableball.expr.kernels import Array
from tableball.expr.nodes import Variable, in_order
from tableball.quadrature.lattice import LatticeIntegral
from tableball.quadrature.scan import whole_scan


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
    if isinstance(block, Conjugate):
        if part.outer:
            return f"{block.family.name}{given}, conjugate"
        parameters = ", ".join(_short(p[..., 0]) for p in block.parameters({}))
        return f"{block.family.name}({parameters}), conjugate"
    if isinstance(block, Gaussian):
        if part.outer or variable.size > 1:
            return f"Normal{given}, linear-Gaussian"
        mean, var = block.conditional(variable)({}).ravel()
        return f"Normal({mean:.6g}, {np.sqrt(var):.6g}), linear-Gaussian"
    if variable.discrete:
        states = part.states[variable]
        cut = f", truncated to {states[0]}..{states[-1]}" * bool(np.isinf(variable.range[:2]).any())
        return f"{len(states):,} states{cut}" + (f"{given}, table" if block else ", enumerated")
    dimensions = f"{roles.dimensions} dimension{'s' * (roles.dimensions > 1)}"
    return (
        f"quadrature in {dimensions}, since {roles.reasons[variable]}; {_grounds(part, variable)}"
    )


def _grounds(part: Part, variable: Variable) -> str:
    """Say why no mode of an integrated variable should have been missed."""
    measure = part.measure
    variables = {v for factor in part.factors for v in factor.variables}
    locations = {v for v in variables if is_gaussian(v) and not v.discrete}
    if variable in locations and all(
        is_log_concave(f.log_density, locations) for f in part.factors
    ):
        others = in_order(variables - locations)
        if not any(v.discrete for v in others):
            given = f" given {', '.join(v.name for v in others)}" if others else ""
            return f"it is log-concave{given}"
    scan = whole_scan(measure.features, measure.axes)
    if measure.features and scan and scan.complete and not measure.features.sampled:
        return "it was scanned as finely as its phases, residuals and thresholds require"
    by_lattice = isinstance(measure.integral, LatticeIntegral)
    return "it was searched " + ("from many starts" if by_lattice else "end to end")


def _short(values: Array) -> str:
    text = np.array2string(
        values, separator=", ", threshold=6, formatter={"float_kind": "{:.10g}".format}
    )
    return " ".join(text.split())
