"""Put the few eliminated scalars that an expression needs back beside the outer variables.

A block writes such scalars as a function of as many independent auxiliary scores, given the outer
variables. That is the inverse of Rosenblatt's transform (1952, "Remarks on a multivariate
transformation"). The part's measure is augmented with an axis for each score, and the expression
is then a plain function of the axes, which quadrature can integrate.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball import allowance, effort
from tableball.blocks.contract import Block, QuantileMap
from tableball.errors import NoExactSolution
from tableball.expr import layout
from tableball.expr.abruptness import is_abrupt
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, Variable, ancestry, evaluate, in_order, replace
from tableball.integrate.features import Features, FeatureValues
from tableball.integrate.integrators import forecast_points, max_dimensions
from tableball.integrate.measure import Function, Measure
from tableball.integrate.safeguards.candidates import panel_edges
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.integrate.target import Axis
from tableball.solving.part import Part

QUANTILE_COST = 1_000  # operations, to invert the cdf of a Beta or a Gamma


class Augmented(NamedTuple):
    """An expression, and a measure whose points give values to all that it depends on.

    Attributes
    ----------
    measure : Measure
    expr : Expr
        With a stand-in variable for each eliminated input.
    inputs : list of Expr
        The scalars that it is a function of.
    evaluator : callable
        Turns it, or anything else made of its inputs, into a function of the measure's points.
    logistic_scores : bool
        Whether any of the scores is logistic.
    """

    measure: Measure
    expr: Expr
    inputs: list[Expr]
    evaluator: Callable[[Expr], Function]
    logistic_scores: bool = False

    @property
    def function(self) -> Function:
        """Its elements, as a function of the points."""
        return self.evaluator(self.expr)


class _Group(NamedTuple):
    """The inputs from one block, the variables that stand in for them, and their quantiles."""

    inputs: list[Expr]
    stand_ins: list[Variable]
    quantiles: QuantileMap


def has_conditional(part: Part, expr: Expr) -> bool:
    """Say whether some block knows an expression's distribution, given the outer variables."""
    block = part.block_for(expr)
    return block is not None and block.has_conditional(expr)


def inputs_of(part: Part, scalar: Expr) -> list[Expr]:
    """List as few scalars as can be found, of which an expression is a function.

    Each is an element of a variable, or a combination of elements whose distribution a block knows.
    A variable that is used whole, and not through any such scalar, is listed as it is.
    """

    def is_element(x: Expr) -> bool:
        return isinstance(x.args[0] if x.op == "gather" else x, Variable)

    def outermost(candidates: set[Expr]) -> list[Expr]:
        reached = ancestry([scalar], candidates)
        return [x for x in reached if x in candidates or isinstance(x, Variable)]

    scalars = [x for x in ancestry([scalar]) if x.variables and x.shape == ()]
    elements = outermost({x for x in scalars if is_element(x)})
    combinations = outermost({x for x in scalars if is_element(x) or has_conditional(part, x)})
    are_fewer = len(elements) < len(combinations) and not any(x.shape for x in elements)
    return elements if are_fewer else combinations


def abrupt_in(part: Part, expr: Expr) -> list[Expr]:
    """List an expression's steps and bumps that the part's own nodes were not laid to resolve."""
    found = [
        x for x in ancestry([expr]) if is_abrupt(x) and not all(v.discrete for v in x.variables)
    ]
    resolved = set(ancestry(factor.log_density for factor in part.factors)) if found else set()
    return [x for x in found if x not in resolved or not x.variables <= part.outer]


def on_outer(part: Part, expr: Expr) -> Augmented:
    """Return an expression of the outer variables alone, which needs no further axis."""
    continuous = in_order(v for v in expr.variables if not v.discrete)
    inputs = [layout.gather(v, place) for v in continuous for place in range(v.size)]
    return Augmented(part.measure, expr, inputs, partial(_evaluator, part, []))


def augment(part: Part, scalar: Expr) -> Augmented:
    """Return a scalar on a measure that has an axis for each of its eliminated inputs too."""
    inputs = inputs_of(part, scalar)
    groups = _grouped_by_block(part, [x for x in inputs if not x.variables <= part.outer])
    stand_ins: dict[Expr, Expr] = {}
    for group in groups:
        stand_ins |= zip(group.inputs, group.stand_ins, strict=True)
    [expr] = replace([scalar], stand_ins)
    evaluator = partial(_evaluator, part, groups)
    normal = sum(len(group.inputs) for group in groups if group.quantiles.normal_scores)
    logistic = len(stand_ins) - normal

    measure = _with_scores(part.measure, normal, logistic) if groups else part.measure
    if groups:
        cost = measure.target.cost + QUANTILE_COST * logistic * measure.states
        allowance.foresee(forecast_points(len(measure.axes)) * cost)
    if abrupt_in(part, scalar):
        if len(measure.axes) > 1:
            raise NoExactSolution("it has a step or a bump in more than one continuous dimension")
        moves_with_state = bool(groups) or any(v.discrete for v in scalar.variables)
        if measure.states > 1 and moves_with_state:
            raise NoExactSolution("it has a step or a bump whose place depends on a discrete state")
        measure = _with_features_of(expr, evaluator, measure)
    return Augmented(measure, expr, [stand_ins.get(x, x) for x in inputs], evaluator, logistic > 0)


def _grouped_by_block(part: Part, eliminated: list[Expr]) -> list[_Group]:
    """Return a group for each block, with those whose scores are normal first."""
    by_block: dict[Block, list[Expr]] = defaultdict(list)
    for x in eliminated:
        block = part.block_for(x)
        if x.shape or block is None or not block.has_conditional(x):
            name = in_order(x.variables)[0].name
            raise NoExactSolution(f"it mixes continuous variables with, or needs all of, {name}")
        by_block[block].append(x)
    if (dimensions := len(part.measure.axes) + len(eliminated)) > max_dimensions():
        raise NoExactSolution(
            f"it depends on {dimensions} continuous dimensions, "
            f"and quadrature takes {max_dimensions()}"
        )
    groups = []
    for block, inputs in by_block.items():
        if (quantiles := block.quantile_map(inputs)) is None:
            raise NoExactSolution("the joint distribution of its elements has no closed form")
        groups.append(_Group(inputs, [Variable("input", (), x.range) for x in inputs], quantiles))
    return sorted(groups, key=lambda group: not group.quantiles.normal_scores)


def _evaluator(part: Part, groups: list[_Group], expr: Expr) -> Function:
    """Return an expression as a function of the outer axes, followed by each group's scores."""
    outer = len(part.measure.axes)
    # A probability near 1 rounds to 1, so its complement needs a quantile of its own.
    complements = {step.args[0]: step for step in ancestry([expr]) if step.op == "complement"}

    def function(u: Array, state: Array) -> Array:
        point, unused = part.point(u[:outer], state), u[outer:]
        for _, stand_ins, quantiles in groups:
            scores, unused = unused[: len(stand_ins)], unused[len(stand_ins) :]
            effort.spend(0 if quantiles.normal_scores else QUANTILE_COST * scores.size)
            point |= zip(stand_ins, quantiles.values(point, scores), strict=True)
            if quantiles.complements and not complements.keys().isdisjoint(stand_ins):
                pairs = zip(stand_ins, quantiles.complements(point, scores), strict=True)
                point |= {complements[x]: value for x, value in pairs if x in complements}
        return np.broadcast_to(flatten(evaluate([expr], point)[0], 1), (expr.size, len(state)))

    return function


def _with_scores(measure: Measure, normal: int, logistic: int) -> Measure:
    """Return the product of a measure with so many standard normal and logistic scores."""
    outer = len(measure.axes)

    def log_density(u: Array, state: Array) -> Array:
        z, log_odds = u[outer : outer + normal], u[outer + normal :]
        of_logistic = special.log_expit(log_odds) + special.log_expit(-log_odds)
        return measure.log_density(u[:outer], state) - (z**2).sum(0) / 2 + of_logistic.sum(0)

    scores = [Axis("a score")] * normal + [Axis("a score", (True, True))] * logistic
    seeds = None if measure.seeds is None else np.pad(measure.seeds, ((0, len(scores)), (0, 0)))
    return dataclasses.replace(
        measure, log_density=log_density, axes=[*measure.axes, *scores], seeds=seeds
    )


def _with_features_of(
    expr: Expr, evaluator: Callable[[Expr], Function], measure: Measure
) -> Measure:
    """Return a measure on one axis whose nodes resolve an expression's steps and bumps too."""
    found = features_in([expr], {v for v in expr.variables if not v.discrete})
    functions = {kind: evaluator(x) for kind, x in found.items()}

    def values(u: Array) -> FeatureValues:
        with np.errstate(all="ignore"):
            state = np.zeros(u.shape[1], np.intp)  # they are the same in every state
            return {kind: function(u, state) for kind, function in functions.items()}

    rows, target = {kind: x.size for kind, x in found.items()}, measure.target
    features = Features(values, rows, measure.cost, [lambda u: target.afresh()(u[None])])
    hints = panel_edges(target.afresh()).tolist()  # so that the density's own peaks are kept
    return dataclasses.replace(measure, features=features if found else None, hints=hints)
