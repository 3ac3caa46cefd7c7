"""Read a free variable: its support, its prior, and whether that can be drawn from."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.logprob.transforms import SimplexTransform
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import scalar
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape

from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.arrays import distinct
from tableball.expr.nodes import Expr, Variable, constant
from tableball.expr.ranges import Range
from tableball.factors import Factor
from tableball.graph import transforms
from tableball.graph.conditional_tables import ConditionalTable, conditional_table
from tableball.graph.densities import FAMILIES, Density
from tableball.graph.forward import Forward
from tableball.graph.log_densities import (
    LogDensity,
    derived_density,
    without_strays,
    written_density,
    written_log_density,
)
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator, is_numeric, is_random

# Within a continuous distribution, each of these can put mass on a single value.
_LUMPY = (
    *(pm.Censored, pm.DiracDelta, pm.distributions.Discrete),
    *(scalar.Clip, scalar.Maximum, scalar.Minimum, scalar.Switch, scalar.Sign),
    *(scalar.Floor, scalar.Ceil, scalar.RoundHalfToEven, scalar.RoundHalfAwayFromZero),
)


def read_prior(snapshot: Snapshot, translate: Translator, name: str) -> tuple[Expr, Factor | None]:
    """Return the expression for a free variable's value and, unless that is known, its prior."""
    rv = snapshot.free[name]
    if snapshot.transforms[rv] is None and (table := conditional_table(rv, translate)):
        return _node_of_network(name, table, Forward(snapshot, translate, rv, ()))
    op, chain = rv.owner.op, transforms.chain_of(snapshot.transforms[rv])
    default, density = transforms.is_default(rv, chain), written_density(rv, translate)
    scaled = isinstance(op, MinibatchRandomVariable)
    shape = translate(rv.owner.inputs[0]).shape if scaled else translate.shape_of(rv)
    integer = np.dtype(rv.dtype).kind in "iub"
    if not integer and isinstance(getattr(op, "base_rv_op", None), pm.distributions.Discrete):
        raise NoExactSolution(
            "PyMC gives this truncated count a float type, so it draws whole numbers but runs "
            "MCMC on fractions. Write it as a Categorical, or as a count with a Potential"
        )
    if isinstance(op, pm.DiracDelta):
        value = without_strays(translate(op.dist_params(rv.owner)[0]))
        integer = value.range.integer
        if not integer:  # a continuous point mass has no density, and just stands for its value
            return layout.broadcast(value, shape), None
    simplex = density.simplex if density else any(type(link) is SimplexTransform for link in chain)
    zero_sum = isinstance(op, pm.ZeroSumNormal) and default
    if 0 in shape or ((simplex or zero_sum) and 1 in shape[-op.ndim_supp :]):
        return constant(np.full(shape, float(simplex))), None
    if zero_sum:
        return _zero_sum(translate, name, rv, shape)

    at = partial(_written, density) if density else derived_density(snapshot, translate, rv, shape)

    def build(bounds: Range) -> tuple[Variable, LogDensity]:
        variable = Variable(name, shape, transforms.whole(bounds), simplex)
        found = at(variable)
        if not (density and default):
            for condition in transforms.restrictions(rv, chain, variable, translate):
                found = found._replace(expr=a.require(found.expr, layout.reduce("all", condition)))
        return variable, found

    low, high = (density.low, density.high) if density else (-np.inf, np.inf)
    variable, found = build(Range(constant(low).range.low, constant(high).range.high, integer))
    if not (density and default):  # with a tighter range, more of the density simplifies
        variable, found = build(transforms.narrowed(variable, found.expr))
    ops = [type(op)] if density else _inner_ops(snapshot, rv)
    improper = any(issubclass(each, pm.Flat | pm.HalfFlat | pm.ICAR) for each in ops)
    drawable = not improper and _is_normalised(snapshot, translate, rv, ops)
    forward = Forward(snapshot, translate, rv, shape)
    return variable, Factor(
        name,
        found.expr,
        "improper" if improper else "prior",
        variable,
        (*found.valid, *_defined(snapshot, translate, rv)),
        location_scale=_location_scale(translate, rv),
        atoms=not integer and any(issubclass(each, _LUMPY) for each in ops),
        draw=forward.draw if drawable and default and not found.leaks else None,
        stratified_draw=forward.stratified_draw if drawable else None,
    )


def _written(density: Density, value: Expr) -> LogDensity:
    return LogDensity(written_log_density(density, value), list(density.valid))


def _node_of_network(name: str, table: ConditionalTable, forward: Forward) -> tuple[Expr, Factor]:
    variable, draw = Variable(name, (), table.states), forward.draw
    log_density = table.log_density(variable)
    return variable, Factor(name, log_density, "prior", variable, draw=draw, stratified_draw=draw)


def _defined(snapshot: Snapshot, translate: Translator, rv: Any) -> list[Expr]:
    """Return the conditions that no parameter is NaN. Where one is, no sampler accepts a draw."""
    found, graphs = [], list(rv.owner.inputs)
    for graph in filter(is_numeric, graphs):
        named = graph in snapshot.transforms or graph in snapshot.observations
        if graph.owner and is_random(graph.owner) and not named:  # the inside of a wrapper
            graphs += graph.owner.inputs
        elif (parameter := translate(graph)).may_be_nan and parameter.variables:
            found += [a.apply("eq", x, x) for x in _sources_of_nan(parameter)]
    return found


def _sources_of_nan(x: Expr) -> list[Expr]:
    """Look inside what only passes a NaN on, so that other terms stay free of the condition."""
    found, waiting = [], [x]
    for step in waiting:
        keeps_all = step.op == "gather" and len(distinct(step.data)) == step.args[0].size
        if keeps_all or step.op in ("add", "sub", "mul", "matmul", "sum", "exp", "sigmoid"):
            waiting += [arg for arg in step.args if arg.may_be_nan and arg not in waiting]
        else:
            found.append(step)
    return found


def _zero_sum(
    translate: Translator, name: str, rv: Any, shape: tuple[int, ...]
) -> tuple[Expr, Factor]:
    """Read a ZeroSumNormal as independent normals on an orthonormal basis."""
    axes, sigma = rv.owner.op.ndim_supp, translate(rv.owner.op.dist_params(rv.owner)[0])
    reduced = shape[:-axes] + tuple(length - 1 for length in shape[-axes:])
    variable, basis = Variable(name, reduced, Range()), transforms.zero_sum_basis(shape, axes)
    log_density = written_log_density(FAMILIES[pm.Normal](constant(0.0), sigma), variable)
    return layout.linear(basis, variable, shape), Factor(
        name, log_density, "prior", variable, basis=basis
    )


def _location_scale(translate: Translator, rv: Any) -> tuple[Expr, Expr] | None:
    if not isinstance(rv.owner.op, pm.Normal | pm.StudentT | pm.Cauchy | pm.Laplace | pm.Logistic):
        return None
    *_, location, scale = map(translate, rv.owner.op.dist_params(rv.owner))
    return location, scale


def _inner_ops(snapshot: Snapshot, rv: Any) -> list[Any]:
    """List the kinds of operation that act on a distribution's own randomness, or make it."""
    stop = {*snapshot.free.values(), *snapshot.observed.values()}
    graphs = [rv, *(v for v in snapshot.behind(*rv.owner.inputs) if v not in stop)]
    random: set[Any] = set()
    for graph in graphs:
        if graph.owner and isinstance(graph.owner.op, CustomSymbolicDistRV):
            graphs += ancestors(graph.owner.op.inner_outputs)
    for owner in toposort(graphs, blockers=stop - {rv}):
        follows = any(v.owner in random and v not in stop for v in owner.inputs)
        if is_random(owner) or (follows and not isinstance(owner.op, Shape)):
            random.add(owner)
    return [type(getattr(o.op, "core_op", getattr(o.op, "scalar_op", o.op))) for o in random]


def _is_normalised(snapshot: Snapshot, translate: Translator, rv: Any, ops: list[Any]) -> bool:
    """Say whether the density is sure to integrate to one, and to be the one that is drawn from."""
    counts = isinstance(rv.owner.op, pm.Binomial | pm.Multinomial)
    if counts and not translate(rv.owner.op.dist_params(rv.owner)[0]).range.integer:
        return False
    coupled = any(v is not rv and v in snapshot.observations for v in rv.owner.outputs)
    return not (hasattr(rv, "dims") or (coupled and rv.owner.op.ndim_supp)) and not any(
        issubclass(op, CustomDistRV | MinibatchRandomVariable)
        or (issubclass(op, CustomSymbolicDistRV) and not op.inline_logprob)
        or not (op.__module__.startswith(("pymc.", "pytensor.", "abc")))
        for op in ops
    )
