"""Expectations: exact where they can be, and otherwise from plain or guided draws."""

from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr.curvature import degree
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, evaluate
from tableball.expr.terms import Term, expand
from tableball.marginals.growth import has_unknown_tail, orders_around
from tableball.marginals.marginal import signed_mean
from tableball.marginals.rounding import slack_of_draws
from tableball.marginals.rules import Marginals
from tableball.montecarlo.estimate import ROUNDING, Estimate
from tableball.montecarlo.tails import has_heavy_tail
from tableball.posterior.rare_events import guided
from tableball.solving.solution import Solution

CELLS_AT_ONCE = 20_000_000


def _exact(laws: Marginals, expr: Expr) -> Array:
    """Return means stacked on their errors. The mean of a sum needs no joint distribution."""
    terms = expand(expr, expr.variables, nonlinear=False) if expr.size == 1 else []
    if terms and all(term.statistic == 1 for term in terms) and terms[0].base is not expr:
        with suppress(NoExactSolution), np.errstate(invalid="ignore"):
            total = sum(_weighed(term.weight.data, _of_law(laws, term.base)) for term in terms)
            if not np.isnan(total).any() and (np.isfinite(total).all() or _has_one_sign(terms)):
                return np.reshape(total, (2, *expr.shape))
    return _of_law(laws, expr)


def _has_one_sign(terms: list[Term]) -> bool:
    """Say whether no term can cancel another, so that one infinite mean makes the sum's so."""
    return all(
        term.weight.range.low >= 0 and term.base.range.low > -np.inf
        for term in terms
        if term.base.variables
    )


def _weighed(weights: Array, parts: Array) -> Array:
    means, errors = parts[:, weights != 0]
    return np.array([weights[weights != 0] @ means, np.abs(weights[weights != 0]) @ errors])


def _of_law(laws: Marginals, expr: Expr) -> Array:
    law, elements = laws(expr), np.arange(expr.size)
    mean, var, error = law.moments(elements).reshape(3, *expr.shape)
    # A value that no node reaches leaves no spread to scale an error by, but is not impossible.
    unseen = expr.range.binary | (var <= (ROUNDING * mean) ** 2 + np.finfo(float).tiny ** 0.5)
    if unseen.any():
        width = expr.range.high - expr.range.low
        scale = width if np.isfinite(width) else np.maximum(np.abs(mean), 1)
        with suppress(NoExactSolution):
            error = np.maximum(error, unseen * scale * law.accuracy(elements).reshape(expr.shape))
    mean = signed_mean(mean, var, expr.range)
    return np.stack([mean, np.where(np.isfinite(mean), error, np.inf)])


def expectation(laws: Marginals, expr: Expr, draws: int, rng: np.random.Generator) -> Estimate:
    """Return the posterior mean of each element of an expression."""
    try:
        plain = _solved(laws, expr)
    except NoExactSolution:
        plain = _from_draws(laws.solution, expr, draws, rng)
    if not (expr.range.binary and expr.shape == () and _is_swamped(plain)) or plain.slack:
        return plain
    with suppress(NoExactSolution):
        steered = guided(laws.solution, expr, draws // 20, rng)
        if steered is not None and _improves(steered, plain):
            return steered
    return plain


def _solved(laws: Marginals, expr: Expr) -> Estimate:
    mean, error = _exact(laws, expr)
    return Estimate(mean[()], error[()], "quadrature" if np.any(error) else "exact")


def _is_swamped(chance: Estimate) -> bool:
    """Say whether a probability is too small for its method to resolve."""
    swamped = chance.error > chance.value / 10 if chance.kept is None else not chance.reliable
    return bool(swamped and chance.value < 0.5)


def _improves(steered: Estimate, plain: Estimate) -> bool:
    """Say whether a guided estimate is the sharper, and does not contradict the plain one."""
    (low, high), (least, most) = steered.interval(0.9999), plain.interval(0.9999)
    return bool(steered.reliable and steered.error < plain.error and low <= most and least <= high)


def _is_separable(solution: Solution, expr: Expr) -> bool:
    """Say whether `expr` is a polynomial in variables that share no factor.

    Its variance then exists if it does along each of them, which `orders_around` settles.
    """
    touching = (f for f in solution.factors if not f.variables.isdisjoint(expr.variables))
    return degree(expr) < np.inf and all(len(f.variables) == 1 for f in touching)


def _from_draws(solution: Solution, expr: Expr, draws: int, rng: np.random.Generator) -> Estimate:
    width = expr.size + sum(f.variable.size for f in solution.factors if f.variable)
    sizes = np.diff(
        np.linspace(0, draws, min(draws, 1 + draws * width // CELLS_AT_ONCE) + 1).astype(int)
    )
    means, squares, slacks = [], [], []
    heavy = np.zeros(expr.shape, dtype=bool)
    bounded = np.isfinite(expr.range[:2]).all()
    for size in sizes:
        point = solution.draw(int(size), rng)
        [values] = evaluate([expr], point)
        with np.errstate(all="ignore"):
            means.append(values.mean(axis=-1))
            squares.append(values.var(axis=-1))
        slacks.append(slack_of_draws(expr, point, values, rng))
        heavy |= not bounded and has_heavy_tail(values, _is_separable(solution, expr))
    with np.errstate(all="ignore"):
        mean, slack = (np.average(x, axis=0, weights=sizes) for x in (means, slacks))
        if expr.range.binary:
            estimate = Estimate.counted(np.rint(mean * draws).astype(int), draws)
            return estimate.widened(cast(float, slack[()])) if slack.any() else estimate
        var = np.average(squares + (means - mean) ** 2, axis=0, weights=sizes)
    estimate = Estimate.of_mean(mean, np.sqrt(var * draws / (draws - 1)), draws, draws, draws)
    orders = np.full(expr.shape, 2)
    if not bounded:
        first = {variable: x[..., :1] for variable, x in point.items()}
        orders = orders_around(solution.factors, expr, first).reshape(expr.shape)
        heavy |= has_unknown_tail(solution.leaves, expr)
    # With no variance, the draws' own spread says nothing of how far off their mean is.
    missing = signed_mean(np.array(np.nan), np.array(np.inf), expr.range)
    error = np.where(heavy | (orders < 2), np.inf, estimate.error + slack)
    return replace(estimate, value=np.where(orders == 0, missing, mean)[()], error=error[()])
