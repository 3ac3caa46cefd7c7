"""Put the few eliminated elements that an expression needs back beside the outer variables."""

from collections.abc import Callable, Sequence
from dataclasses import replace as changed
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tableball.errors import NoExactSolution
from tableball.exact.conjugate import Conjugate
from tableball.exact.features import features_in
from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.exact.spikes import is_abrupt
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.kernels import Array, flatten, matrix_function
from tableball.expr.nodes import (
    Expr,
    Point,
    Variable,
    ancestry,
    evaluate,
    in_order,
    replace,
)
from tableball.quadrature.features import Features, Values
from tableball.quadrature.measure import Function, Measure
from tableball.quadrature.problem import MAX_DIMENSIONS, Axis
from tableball.quadrature.summits import panel_edges

type Quantiles = Callable[[Point, Array], Array]
"""Takes the outer variables and a row of scores for each element, and returns the elements."""


class Lifted(NamedTuple):
    """An expression, written in terms of what a measure's points give values to."""

    measure: Measure
    expr: Expr
    sources: list[Expr]  # the scalars that it is a function of
    evaluator: Callable[[Expr], Function]  # for it, or for anything else made of those

    @property
    def function(self) -> Function:
        """Its elements, as a function of the points."""
        return self.evaluator(self.expr)


def gaussian_block(part: Part, expr: Expr) -> Gaussian | None:
    """Return the Gaussian block, if the expression is affine in it given the outer variables."""
    inner = expr.variables - part.outer
    blocks = {part.block_of[variable] for variable in inner}
    block = blocks.pop() if len(blocks) == 1 else None
    return block if isinstance(block, Gaussian) and obstacle(expr, inner) is None else None


def on_outer(part: Part, expr: Expr) -> Lifted:
    """Return an expression of the outer variables alone, which needs no further axis."""

    def evaluator(x: Expr) -> Function:
        return lambda u, state: flatten(evaluate([x], part.point(u, state))[0], 1)

    return Lifted(part.measure, expr, [], evaluator)


def sources_of(part: Part, scalar: Expr) -> list[Expr]:
    """List the scalars that an expression is a function of: elements, and affine combinations."""

    def is_source(x: Expr, combinations: bool) -> bool:
        element = isinstance(x.args[0] if x.op == "gather" else x, Variable)
        return x.shape == () and (element or (combinations and gaussian_block(part, x) is not None))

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
    outer, gaussian = len(part.measure.axes), [x for x in sources if gaussian_block(part, x)]
    for source in sources:
        if source.shape or (source not in gaussian and any(v.discrete for v in source.variables)):
            raise NoExactSolution(
                "it mixes continuous variables with, or needs all of, "
                f"{in_order(source.variables)[0].name}"
            )
    if outer + len(sources) > MAX_DIMENSIONS:
        raise NoExactSolution(
            f"it depends on {outer + len(sources)} continuous dimensions, "
            f"and quadrature takes {MAX_DIMENSIONS}"
        )
    groups: list[tuple[list[Expr], Quantiles]] = (
        [(gaussian, _normal(part, gaussian))] if gaussian else []
    )
    for variable in in_order({v for x in sources if x not in gaussian for v in x.variables}):
        own = [x for x in sources if variable in x.variables]
        groups.append((own, _conjugate(part, variable, [int(x.data or 0) for x in own])))
    stand_ins = {x: Variable("source", (), x.range) for group, _ in groups for x in group}
    split = outer + len(gaussian)

    [on_sources] = replace([scalar], stand_ins)
    every_source = [stand_ins.get(x, x) for x in sources_of(part, scalar)]

    def evaluator(expr: Expr) -> Function:
        # Near 1 a chance rounds to 1, so its complement needs a quantile of its own.
        complements = {
            source: (step, partial(_complement, part, source))
            for step in ancestry([expr])
            for source, stand_in in stand_ins.items()
            if step.op == "complement" and step.args[0] is stand_in and _is_beta(part, source)
        }

        def function(u: Array, state: Array) -> Array:
            point, scores = part.point(u[:outer], state), iter(u[outer:])
            for group, quantiles in groups:
                own = np.array([next(scores) for _ in group])
                point |= zip(map(stand_ins.__getitem__, group), quantiles(point, own), strict=True)
                for source, score in zip(group, own, strict=True):
                    if source in complements:
                        node, of_complement = complements[source]
                        point[node] = of_complement(point, score)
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

        rows, problem = {kind: x.size for kind, x in found.items()}, measure.problem
        features = Features(values, rows, measure.cost, [lambda u: problem.afresh()(u[None])])
        hints = panel_edges(problem.afresh()).tolist()
        measure = changed(measure, features=features if found else None, hints=hints)
    return Lifted(measure, on_sources, every_source, evaluator)


def _normal(part: Part, sources: Sequence[Expr]) -> Quantiles:
    count, stacked = len(sources), layout.concat(sources)
    block = gaussian_block(part, stacked)
    assert block is not None
    i, j = np.triu_indices(count, 1)
    sums = a.add(layout.gather(stacked, i), layout.gather(stacked, j))
    conditional = block.conditional(layout.concat([stacked, sums]))

    def quantiles(point: Point, scores: Array) -> Array:
        means, variances = conditional(point)
        covariance = np.eye(count)[..., None] * variances[:count] * (1 + 1e-13)
        covariance[i, j] = covariance[j, i] = (variances[count:] - variances[i] - variances[j]) / 2
        root = matrix_function(
            np.linalg.cholesky, 1, covariance + 1e-300 * np.eye(count)[..., None]
        )
        return means[:count] + (root * scores).sum(axis=1)

    return quantiles


def _quantile(family: stats.rv_continuous, score: Array, *arguments: Array) -> Array:
    score, *spread = np.broadcast_arrays(score, *arguments)
    values = np.empty(score.shape)
    for side, invert in ((score <= 0, family.ppf), (score > 0, family.isf)):
        values[side] = invert(special.expit(-np.abs(score[side])), *(x[side] for x in spread))
    return values


def _is_beta(part: Part, source: Expr) -> bool:
    block = part.block_of.get(source) if isinstance(source, Variable) else None
    return isinstance(block, Conjugate) and block.family.name == "Beta"


def _complement(part: Part, source: Expr, point: Point, score: Array) -> Array:
    block = part.block_of[in_order(source.variables)[0]]
    assert isinstance(block, Conjugate)
    family, successes, failures = block.family.marginal(*block.parameters(point))
    return _quantile(family, -score, failures, successes)


def _conjugate(part: Part, variable: Variable, places: list[int]) -> Quantiles:
    block = part.block_of[variable]
    assert isinstance(block, Conjugate)

    def quantiles(point: Point, scores: Array) -> Array:
        family, *arguments = block.family.marginal(*block.parameters(point))
        chosen = [flatten(x, 1)[places] for x in np.broadcast_arrays(*arguments)]
        if not variable.simplex:
            return _quantile(family, scores, *chosen)
        # Shares of one whole are dependent: each is a Beta fraction of what the earlier ones leave.
        rows, (alpha, others) = np.array(places) // variable.shape[-1], chosen
        values: list[Array] = []
        for k, score in enumerate(scores):
            earlier = np.flatnonzero(rows[:k] == rows[k])
            last = len(earlier) == variable.shape[-1] - 1
            share = (
                1.0
                if last
                else _quantile(family, score, alpha[k], others[k] - alpha[earlier].sum(0))
            )
            values.append(np.multiply(1 - sum(values[i] for i in earlier), share))
        return np.array(values)

    return quantiles
