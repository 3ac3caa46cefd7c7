"""The log density of one random variable: written out by us, or else derived by PyMC."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.special import LogSumExp

from tableball.errors import NoExactSolution
from tableball.expr import layout
from tableball.expr.algebra import equals
from tableball.expr.guarding import guarded
from tableball.expr.nodes import Expr, Shape, constant, replace
from tableball.graph.deferring import folded
from tableball.graph.densities import Density, family_of
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Stray, Translator


class LogDensity(NamedTuple):
    """A log density, and what its checks say of the parameters."""

    expr: Expr
    valid: list[Expr]  # where one of these fails, the density is zero for every value
    leaks: bool = False  # whether a check can take away just a part of the mass


def written_density(rv: Any, translate: Translator) -> Density | None:
    """Return the variable's density, if its family is one that we write out."""
    if (family := family_of(rv.owner.op)) is None:
        return None
    density = family(*map(translate.unfolded, rv.owner.op.dist_params(rv.owner)))
    low, high = (folded(constant(end)) for end in (density.low, density.high))
    return density._replace(valid=[*map(folded, density.valid)], low=low, high=high)


def written_log_density(density: Density, value: Expr, size: Expr | None = None) -> Expr:
    """Return the log density of a value."""
    result = guarded(without_strays(folded(density.log_density(value))))
    if size is None:
        return result
    # Data broadcast against an explicit shape count once for each element of that shape.
    return layout.broadcast(result, np.broadcast_shapes(result.shape, tuple(size.data.astype(int))))


def derived_density(
    snapshot: Snapshot, translate: Translator, rv: Any, shape: Shape, resized: bool = False
) -> Callable[[Expr], LogDensity]:
    """Derive PyMC's own log density once, and return what reads it at any value of this shape."""
    # PyMC may clone the graph, and would take the clones of the parents for new random variables.
    parents = {
        parent: parent.type()
        for parent in snapshot.behind(*rv.owner.inputs)
        if parent in snapshot.transforms or parent in snapshot.observations
    }
    known = {stand_in: translate(parent) for parent, stand_in in parents.items()}
    # An update gives the data other values, which only the caller's translator knows.
    known |= {v: translate.known[v] for v in translate.data if v in translate.known}
    # Partly missing data make two variables out of one operation.
    outputs = [
        v for v in rv.owner.outputs if v in snapshot.transforms or v in snapshot.observations
    ]
    siblings = {v: translate(v) for v in outputs if v is not rv}
    shapes = {v: x.shape for v, x in siblings.items()} | {rv: shape}
    stand_ins = {
        v: v.type()
        if hasattr(v, "dims")
        else pt.tensor(dtype=v.dtype, shape=[n if n == 1 else None for n in shapes[v]])
        for v in outputs
    }
    known |= {stand_ins[v]: x for v, x in siblings.items()}
    clones = dict(zip(outputs, clone_replace(outputs, parents), strict=True))
    try:
        if resized:
            rows = shape[: len(shape) - rv.owner.op.ndim_supp]
            clones[rv] = change_dist_size(clones[rv], rows)
        graph = _logp({clones[v]: stand_ins[v] for v in outputs}, clones[rv])
    except (NotImplementedError, RuntimeError) as failure:
        raise NoExactSolution(f"PyMC finds no log density for it ({failure})") from None

    def at(value: Expr) -> LogDensity:
        inner = Translator(translate.data, known | {stand_ins[rv]: value})
        log_density = inner(graph)
        if siblings and rv.owner.op.ndim_supp == 0:  # neither part depends on the other
            others = {x: constant(np.zeros(x.shape)) for x in siblings.values()}
            [log_density] = replace([log_density], others)
        valid, leaks = _checks(rv, graph, inner, value)
        return LogDensity(guarded(without_strays(log_density)), valid, leaks)

    return at


def _checks(rv: Any, graph: Any, translate: Translator, value: Expr) -> tuple[list[Expr], bool]:
    """Return the checks that bind every value, and whether any other depends on the parameters."""
    steps = [v for v in ancestors([graph]) if v.owner]
    # A mixture can have density where one component's parameters are invalid. So only the
    # mixture's own check, which is the outermost, makes the density zero for every value.
    mixed = any(isinstance(v.owner.op, LogSumExp) for v in steps) or _has_point_mass(rv)
    valid, leaks = [], False
    for check in (v for v in steps if isinstance(v.owner.op, CheckParameterValue)):
        for condition in map(translate, check.owner.inputs[1:]):
            for part in _parts(condition, value):
                if value in part.variables:  # by itself, it only states the support
                    leaks = leaks or len(part.variables) > 1
                elif mixed and check is not graph:
                    leaks = leaks or not equals(part, 1)
                else:
                    valid.append(part)
    return valid, leaks


def _parts(condition: Expr, value: Expr) -> list[Expr]:
    """Split a conjunction until what involves the value stands apart."""
    if value in condition.variables and condition.op in ("all", "and", "concat"):
        return [part for arg in condition.args for part in _parts(arg, value)]
    return [condition]


def _logp(values: dict[Any, Any], rv: Any) -> Any:
    """Return the graph of one variable's log density, given values for it and its siblings."""
    if len(values) == 1:
        # This is quicker, but does not fold constants, as a few families such as Interpolated need.
        with suppress(AttributeError):
            return pm.logp(rv, values[rv], warn_rvs=False)
    return conditional_logp(values)[values[rv]]


def _has_point_mass(rv: Any) -> bool:
    """Say whether one component of a distribution is a single value, as in a hurdle model."""
    return any(v.owner and isinstance(v.owner.op, pm.DiracDelta) for v in rv.owner.inputs)


def without_strays(expr: Expr) -> Expr:
    """Return an expression, or refuse it if it is random by itself."""
    for variable in expr.variables:
        if isinstance(variable, Stray):
            raise NoExactSolution(
                f"it depends on a random {variable.name} that is not a variable of the model, "
                "such as a minibatch or a .dist()"
            )
    return expr
