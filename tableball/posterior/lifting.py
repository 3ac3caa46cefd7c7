"""Put the few eliminated elements that an expression needs back beside the outer variables."""

from collections.abc import Callable, Sequence
from dataclasses import replace as changed

import numpy as np
from scipy import special, stats

from tableball.errors import NoExactSolution
from tableball.exact.conjugate import Conjugate
from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.exact.spikes import is_abrupt, residuals_in
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.kernels import Array, flatten, matrix_function
from tableball.expr.nodes import (
    Expr,
    Point,
    Variable,
    ancestry,
    constant,
    evaluate,
    in_order,
    replace,
)
from tableball.quadrature.measure import Function, Measure
from tableball.quadrature.problem import MAX_DIMENSIONS, Axis

type Quantiles = Callable[[Point, Array], Array]
"""Takes the outer variables and a row of scores for each element, and returns the elements."""


def gaussian_block(part: Part, expr: Expr) -> Gaussian | None:
    """Return the Gaussian block, if the expression is affine in it given the outer variables."""
    inner = expr.variables - part.outer
    blocks = {part.block_of[variable] for variable in inner}
    block = blocks.pop() if len(blocks) == 1 else None
    return block if isinstance(block, Gaussian) and obstacle(expr, inner) is None else None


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


def lifted(part: Part, scalar: Expr) -> tuple[Measure, Function]:
    """Return a measure with an axis for each eliminated source too, and `scalar` on it."""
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
    [expr] = replace([scalar], stand_ins)
    split = outer + len(gaussian)

    def function(u: Array, state: Array, expr: Expr = expr) -> Array:
        point, scores = part.point(u[:outer], state), iter(u[outer:])
        for group, quantiles in groups:
            values = quantiles(point, np.array([next(scores) for _ in group]))
            point |= {stand_ins[x]: value for x, value in zip(group, values, strict=True)}
        return np.broadcast_to(flatten(evaluate([expr], point)[0], 1), (expr.size, len(state)))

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
        return part.measure, function
    axes = [*part.measure.axes, *[Axis("a score")] * len(gaussian)]
    axes += [Axis("a score", (True, True))] * (len(sources) - len(gaussian))
    if abrupt and len(axes) > 1:
        raise NoExactSolution("it has a step or a bump in more than one continuous dimension")
    theirs, seeds = part.measure.residuals, part.measure.seeds
    zeros = layout.concat([constant([1.0]), *(residuals_in(ancestry([expr])) if abrupt else [])])

    def residuals(u: Array) -> Array:
        with np.errstate(all="ignore"):
            rows = function(u, np.zeros(u.shape[1], np.intp), zeros)
        return np.vstack([rows, theirs(u[:outer])]) if theirs else rows

    seeds = None if seeds is None else np.pad(seeds, ((0, len(sources)), (0, 0)))
    wanted = residuals if abrupt or theirs else None
    measure = changed(
        part.measure, log_density=log_density, axes=axes, residuals=wanted, seeds=seeds
    )
    return measure, function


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
