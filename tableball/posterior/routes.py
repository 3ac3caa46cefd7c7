"""Say how each variable was solved."""

from collections.abc import Iterator

import numpy as np

from tableball.exact.conjugate import Conjugate
from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.exact.solution import Solution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Variable, in_order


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
    return f"quadrature in {dimensions}, since {roles.reasons[variable]}"


def _short(values: Array) -> str:
    text = np.array2string(
        values, separator=", ", threshold=6, formatter={"float_kind": "{:.10g}".format}
    )
    return " ".join(text.split())
