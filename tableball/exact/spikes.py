"""Pick out the residuals whose zeros may mark a spike, where a model mixes densities."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tableball.exact.coordinates import Coordinates
from tableball.exact.planner import Roles
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry, evaluate
from tableball.factors import Factor

MAX_RESIDUALS = 16
MAX_ELEMENTS = 200
MAX_STATES = 4


def _mixes(step: Expr) -> bool:
    if step.op in ("log", "log_complement"):
        return step.args[0].op in ("add", "sum", "linear", "complement")
    return step.op in ("logsumexp", "logaddexp", "switch", "maximum", "gt", "ge")


def residuals_of(
    factors: Sequence[Factor],
    roles: Roles,
    states: Mapping[Variable, range],
    coordinates: Coordinates,
) -> Callable[[Array], Array] | None:
    """Return a function from coordinates to residuals, or None if nothing can hide a spike."""
    integrated = frozenset(roles.integrated)
    if not integrated:
        return None
    steps = [
        s
        for s in ancestry(f.log_density for f in factors)
        if not integrated.isdisjoint(s.variables)
    ]
    if not (states or any(map(_mixes, steps))):
        return None
    found = []
    for step in steps:
        if step.op in ("gt", "ge", "above", "at_least"):
            found.append(a.sub(*step.args))
        elif step.op == "abs" or (step.op == "power" and step.data == 2):
            found.append(step.args[0])
    found = [
        x for x in found if x.range.low < 0 < x.range.high and roles.closed.isdisjoint(x.variables)
    ]
    if not found:
        return None
    residuals = layout.concat(
        layout.gather(x, np.unique(np.linspace(0, x.size - 1, MAX_ELEMENTS).astype(int)))
        for x in found[:MAX_RESIDUALS]
    )
    discrete = [v for v in residuals.variables if v.discrete]

    def function(u: Array) -> Array:
        with np.errstate(all="ignore"):
            point = {key: value[..., None, :] for key, value in coordinates(u)[0].items()}
        for variable in discrete:
            some = np.linspace(states[variable][0], states[variable][-1], MAX_STATES).round()
            point[variable] = np.broadcast_to(some[:, None], (*variable.shape, MAX_STATES, 1))
        [values] = evaluate([residuals], point, batch=2)
        return np.broadcast_to(values, (*values.shape[:-1], u.shape[1])).reshape(-1, u.shape[1])

    return function
