"""Decide whether a mean and an sd exist, before draws are allowed to estimate them.

Draws always have both. So they are believed only where the form of the model, or a probe of its
tails, has shown that the posterior has them too.
"""

from enum import IntEnum

import numpy as np

from tableball.errors import Refusal, attempt
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, evaluate
from tableball.integrate.moments import existing_orders
from tableball.marginals import rao_blackwell
from tableball.marginals.augmentation import on_outer
from tableball.marginals.continuous_functions import given_point
from tableball.marginals.empirical import existing_moments
from tableball.marginals.moment_existence import (
    denominators,
    exponentials_in,
    orders_around,
    tail_clues,
)
from tableball.solving.part import Part
from tableball.solving.solution import Solution

FRINGE_NODES = 300  # the most that are looked at, spread evenly over the outermost nodes
LIGHTEST_FRINGE = -60.0  # in log weight. Further out a block may be too extreme to draw from
MAX_FRINGE_SHARE = 0.01  # of a moment, which is about the error of the draws


class Verdict(IntEnum):
    """What is known of an element's moments. From 0 up, it is how many of the first two exist."""

    UNSETTLED = -1
    NO_MEAN = 0
    NO_SD = 1
    BOTH = 2


def probed_verdicts(solution: Solution, expr: Expr, mean: Array, sd: Array) -> Array:
    """Return a `Verdict` for each element, given the mean and the sd of its draws."""
    verdicts = _under_quadrature(solution, expr)
    if verdicts is None:
        verdicts = _around_a_draw(solution, expr)
    for part in solution.sources_of(expr.variables)[0]:
        if part.measure.axes and not part.sampled and (verdicts > Verdict.NO_MEAN).any():
            shares = _shares_at_fringe(solution, part, expr, mean, sd)
            in_doubt = np.where(verdicts == Verdict.BOTH, shares[1], shares[0]) > MAX_FRINGE_SHARE
            verdicts = np.where(
                in_doubt & (verdicts > Verdict.NO_MEAN), Verdict.UNSETTLED, verdicts
            )
    if expr.size > 1 and denominators(expr) is not None:  # only the densest poles were approached
        return np.where(verdicts == Verdict.NO_MEAN, verdicts, Verdict.UNSETTLED)
    return verdicts


@np.errstate(all="ignore")
def _shares_at_fringe(solution: Solution, part: Part, expr: Expr, mean: Array, sd: Array) -> Array:
    """Return two rows: what a part's outermost nodes add to the mean and the variance, in sds.

    This guarantees that a moment has died out where the quadrature stops, though no draw gets near
    there, and though the density may be lost in rounding before a probe can tell its slope.
    """
    nodes, rng = part.measure.nodes(1), np.random.default_rng(0)
    fringe = np.flatnonzero(nodes.fringe & (nodes.log_weights > LIGHTEST_FRINGE))
    if not fringe.size:
        return np.zeros((2, expr.size))
    stride = 1 + len(fringe) // FRINGE_NODES
    some, (_, leaves) = fringe[::stride], solution.sources_of(expr.variables)
    u, state = nodes.u[:, some], nodes.state[some]
    if expr.variables <= part.outer:
        point = part.point(u, state)
    else:
        point = part.draw_given(u, state, rng)
        others = {v: np.repeat(x, len(some), axis=-1) for v, x in solution.typical_point.items()}
        point = solution.with_leaves(others | point, leaves, len(some), rng)
    distances = np.abs(flatten(evaluate([expr], point)[0], 1) - mean[:, None]) / sd[:, None]
    distances[np.isnan(distances) | (sd == 0)[:, None]] = 0.0
    return np.stack([distances, distances**2]) @ nodes.weights[some] * stride


def _under_quadrature(solution: Solution, expr: Expr) -> Array | None:
    """Probe the collapsed density as an exact moment would, if the moments given it are known."""
    parts, leaves = solution.sources_of(expr.variables)
    if len(parts) != 1 or leaves or parts[0].sampled or not parts[0].measure.axes:
        return None
    [part] = parts
    if expr.variables <= set(part.roles.integrated):
        plain = on_outer(part, expr)
        given, clues = given_point(plain.function), tail_clues(part, expr, plain)
    elif (block := part.block_for(expr)) and (conditional := block.conditional(expr)):
        given, clues = rao_blackwell.moments_given_outer(part, conditional, expr.size)
    else:
        return None
    return existing_orders(part.measure, given, expr.size, clues)


def _around_a_draw(solution: Solution, expr: Expr) -> Array:
    """Move one element at a time. That can show that a mean is lost, but not that only an sd is."""
    orders = attempt(existing_moments, solution, expr)
    if isinstance(orders, Refusal):
        return np.full(expr.size, Verdict.UNSETTLED)
    has_both = (orders == Verdict.BOTH) & _is_held_by_known_spreads(solution, expr)
    is_trusted = has_both | (orders == Verdict.NO_MEAN)
    return np.where(is_trusted, orders, Verdict.UNSETTLED)


def _is_held_by_known_spreads(solution: Solution, expr: Expr) -> Array:
    """Say which exps of normal variables keep their moments without the terms of unknown spread.

    Under a flat prior and an unknown sigma, a coefficient is a Student's t, whose exp has no mean.
    It is normal given any one sigma, so no probe around a draw can show that.
    """
    inside = frozenset().union(*(x.variables for x in exponentials_in(expr)))
    unsure = [
        factor
        for part in solution.sources_of(inside)[0]
        for block in {part.block_of.get(v) for v in inside} - {None, part.plate}
        for factor in part.factors
        if block and factor.variables & part.outer and factor.variables & set(block.variables)
    ]
    if not unsure:
        return np.ones(expr.size, dtype=bool)
    others = [factor for factor in solution.factors if factor not in unsure]
    return orders_around(others, expr, solution.typical_point) == Verdict.BOTH
