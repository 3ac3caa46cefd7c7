"""Put the few eliminated elements that an expression needs back beside the outer variables."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace as changed
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.blocks.contract import Block, QuantileMap
from tableball.errors import NoExactSolution
from tableball.expr.abruptness import is_abrupt
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import (
    Expr,
    Variable,
    ancestry,
    evaluate,
    in_order,
    replace,
)
from tableball.integrate.features import Features, Values
from tableball.integrate.integrators import max_dimensions
from tableball.integrate.measure import Function, Measure
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.integrate.safeguards.summits import panel_edges
from tableball.integrate.target import Axis
from tableball.solving.part import Part


class Lifted(NamedTuple):
    """An expression, written in terms of what a measure's points give values to."""

    measure: Measure
    expr: Expr
    sources: list[Expr]  # the scalars that it is a function of
    evaluator: Callable[[Expr], Function]  # for it, or for anything else made of those
    logistic_scores: bool = False

    @property
    def function(self) -> Function:
        """Its elements, as a function of the points."""
        return self.evaluator(self.expr)


def has_conditional(part: Part, expr: Expr) -> bool:
    """Say whether some block knows an expression's distribution, given the outer variables."""
    block = part.block_for(expr)
    return block is not None and block.has_conditional(expr)


def on_outer(part: Part, expr: Expr) -> Lifted:
    """Return an expression of the outer variables alone, which needs no further axis."""

    def evaluator(x: Expr) -> Function:
        return lambda u, state: flatten(evaluate([x], part.point(u, state))[0], 1)

    return Lifted(part.measure, expr, [], evaluator)


def sources_of(part: Part, scalar: Expr) -> list[Expr]:
    """List the scalars that an expression is a function of: elements, and affine combinations."""

    def is_source(x: Expr, combinations: bool) -> bool:
        element = isinstance(x.args[0] if x.op == "gather" else x, Variable)
        return x.shape == () and (element or (combinations and has_conditional(part, x)))

    def outermost(combinations: bool) -> list[Expr]:
        found = {x for x in ancestry([scalar]) if x.variables and is_source(x, combinations)}
        return [x for x in ancestry([scalar], found) if x in found or isinstance(x, Variable)]

    combined, single = outermost(True), outermost(False)
    return single if len(single) < len(combined) and not any(x.shape for x in single) else combined


def abrupt_in(part: Part, expr: Expr) -> list[Expr]:
    """List an expression's steps and bumps that the part's own nodes were not laid to resolve."""
    found = [
        x for x in ancestry([expr]) if is_abrupt(x) and not all(v.discrete for v in x.variables)
    ]
    resolved = set(ancestry(factor.log_density for factor in part.factors)) if found else set()
    return [x for x in found if x not in resolved or not x.variables <= part.outer]


def lifted(part: Part, scalar: Expr) -> Lifted:
    """Return an expression on a measure that has an axis for each eliminated source too."""
    sources = [x for x in sources_of(part, scalar) if not x.variables <= part.outer]
    outer = len(part.measure.axes)
    by_block: dict[Block, list[Expr]] = defaultdict(list)
    for source in sources:
        block = part.block_for(source)
        if source.shape or block is None or not block.has_conditional(source):
            raise NoExactSolution(
                "it mixes continuous variables with, or needs all of, "
                f"{in_order(source.variables)[0].name}"
            )
        by_block[block].append(source)
    if outer + len(sources) > max_dimensions():
        raise NoExactSolution(
            f"it depends on {outer + len(sources)} continuous dimensions, "
            f"and quadrature takes {max_dimensions()}"
        )
    groups: list[tuple[list[Expr], QuantileMap]] = []
    for block, own in by_block.items():
        if (quantiles := block.quantile_map(own)) is None:
            raise NoExactSolution("the joint distribution of its elements has no closed form")
        groups.append((own, quantiles))
    groups.sort(key=lambda group: not group[1].normal_scores)
    gaussian = [x for own, quantiles in groups if quantiles.normal_scores for x in own]
    stand_ins = {x: Variable("source", (), x.range) for group, _ in groups for x in group}
    split = outer + len(gaussian)

    [on_sources] = replace([scalar], stand_ins)
    every_source = [stand_ins.get(x, x) for x in sources_of(part, scalar)]

    def evaluator(expr: Expr) -> Function:
        # Near 1 a chance rounds to 1, so its complement needs a quantile of its own.
        complements = {step.args[0]: step for step in ancestry([expr]) if step.op == "complement"}

        def function(u: Array, state: Array) -> Array:
            point, scores = part.point(u[:outer], state), iter(u[outer:])
            for group, quantiles in groups:
                own, names = np.array([next(scores) for _ in group]), [stand_ins[x] for x in group]
                point |= zip(names, quantiles.values(point, own), strict=True)
                if quantiles.complements and not complements.keys().isdisjoint(names):
                    pairs = zip(names, quantiles.complements(point, own), strict=True)
                    point |= {complements[x]: value for x, value in pairs if x in complements}
            return np.broadcast_to(flatten(evaluate([expr], point)[0], 1), (expr.size, len(state)))

        return function

    def log_density(u: Array, state: Array) -> Array:
        # Scores are normal for Gaussians and, to reach further into tails, logistic otherwise.
        logistic = special.log_expit(u[split:]) + special.log_expit(-u[split:])
        return (
            part.measure.log_density(u[:outer], state)
            - (u[outer:split] ** 2).sum(0) / 2
            + logistic.sum(0)
        )

    abrupt = abrupt_in(part, scalar)
    if not (sources or abrupt):
        return Lifted(part.measure, on_sources, every_source, evaluator)
    axes = [*part.measure.axes, *[Axis("a score")] * len(gaussian)]
    axes += [Axis("a score", (True, True))] * (len(sources) - len(gaussian))
    if abrupt and len(axes) > 1:
        raise NoExactSolution("it has a step or a bump in more than one continuous dimension")
    seeds = part.measure.seeds
    seeds = None if seeds is None else np.pad(seeds, ((0, len(sources)), (0, 0)))
    measure = changed(part.measure, log_density=log_density, axes=axes, seeds=seeds)
    if abrupt:  # the nodes must resolve the expression's own features, and still the density's
        found = features_in([on_sources], {v for v in on_sources.variables if not v.discrete})
        functions = {kind: evaluator(x) for kind, x in found.items()}

        def values(u: Array) -> Values:
            with np.errstate(all="ignore"):
                state = np.zeros(u.shape[1], np.intp)
                return {kind: function(u, state) for kind, function in functions.items()}

        rows, target = {kind: x.size for kind, x in found.items()}, measure.target
        features = Features(values, rows, measure.cost, [lambda u: target.afresh()(u[None])])
        hints = panel_edges(target.afresh()).tolist()
        measure = changed(measure, features=features if found else None, hints=hints)
    return Lifted(measure, on_sources, every_source, evaluator, len(sources) > len(gaussian))
