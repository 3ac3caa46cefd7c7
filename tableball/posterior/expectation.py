"""Posterior expectations: from the marginals where they can be, and otherwise from draws.

The estimate names its method and carries its own error, so a refusal of any kind may lead to draws.
A probability that is too small for either method is then tried by subset simulation.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tableball import allowance, limits
from tableball.arguments import at_least
from tableball.effort import OutOfEffort
from tableball.errors import NoExactSolution, Refusal, RefusalKind, attempt
from tableball.expr.affine import may_overrun
from tableball.expr.curvature import degree
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, ancestry, constant, evaluate, node
from tableball.expr.terms import Term, expand
from tableball.marginals.continuous_functions import FEW_ELEMENTS
from tableball.marginals.distribution import Distribution
from tableball.marginals.marginal import missing_mean, signed_mean
from tableball.marginals.prediction_tails import has_unknown_tail, trusted_orders
from tableball.marginals.rounding import slack_of_draws
from tableball.marginals.rules import Marginals
from tableball.montecarlo.estimate import ROUNDING, Estimate
from tableball.montecarlo.tails import has_heavy_tail
from tableball.posterior.rare_events import rare_event_probability
from tableball.posterior.weighted_events import weighted_probability
from tableball.solving.solution import Solution

DEFAULT_DRAWS = 100_000  # a mean then has a standard error of 0.003 sd
PLATE_OPERATIONS = 2e8  # in a plate's integrals for all the draws, which then take a few seconds
# The marginals of an array may take a few seconds, and as long again as its draws would.
ARRAY_OPERATIONS, DRAWN_VALUE_COST = 2e9, 40
DRAWN_CELLS_AT_ONCE = 20_000_000  # 160 MB
DRAWS_PER_LEVEL_DIVISOR = 20  # a level of subset simulation moves each of its draws many times
MAX_RELATIVE_ERROR = 0.1  # of a probability by quadrature, beyond which it is not resolved
AGREEMENT = 0.9999  # the probability of two intervals that must overlap, for estimates to agree
LEAST_VARIANCE = np.sqrt(np.finfo(float).tiny)  # a smaller one may be the work of underflow


def draws_for(solution: Solution, asked: int | None) -> int:
    """Return the draws that were asked for or, by default, as many as are quick to make."""
    if asked is not None:
        return at_least(2, draws=asked)
    cost = sum(part.plate.cost for part in solution.parts if part.plate and part.outer)
    return int(np.clip(PLATE_OPERATIONS / max(cost, 1), limits.USUAL_DRAWS, DEFAULT_DRAWS))


def expectation(marginals: Marginals, expr: Expr, draws: int, rng: np.random.Generator) -> Estimate:
    """Return the posterior mean of each element of an expression."""
    solution = marginals.solution
    _check_indices(marginals, expr)
    exact = None if solution.is_sampled(expr.variables) else _exact_if_quick(marginals, expr, draws)
    plain = exact if isinstance(exact, Estimate) else by_random_points(marginals, expr, draws, rng)
    is_one_event = expr.range.binary and expr.shape == ()
    if is_one_event and _is_too_rare(plain) and not plain.slack:
        rare = attempt(
            rare_event_probability, solution, expr, draws // DRAWS_PER_LEVEL_DIVISOR, rng
        )
        if isinstance(rare, Estimate) and _improves(rare, plain):
            return rare
    return plain


def _check_indices(marginals: Marginals, expr: Expr) -> None:
    """Refuse a discrete index that can be out of range, which a comparison would take as false."""
    for step in ancestry([expr]):
        if step.op != "lookup":
            continue
        length, index = step.args[0].shape[0], step.args[1]
        if not (may_overrun(index, length) and all(v.discrete for v in index.variables)):
            continue
        one_or_nan = node("lookup", [constant(np.ones(length)), index], index.shape)
        is_valid = node("ge", [one_or_nan, one_or_nan], index.shape)
        chance = attempt(_of_marginal, marginals, node("not", [is_valid], index.shape))
        if not isinstance(chance, Refusal) and (chance[0] > 0).any():
            raise NoExactSolution(f"it may index past the end of an array of length {length}")


def by_random_points(
    marginals: Marginals, expr: Expr, draws: int, rng: np.random.Generator
) -> Estimate:
    """Return the mean over the weighted points of the importance route, or else over draws."""
    if marginals.solution.is_sampled(expr.variables):
        return _by_importance(marginals, expr, draws, rng)
    return _from_draws(marginals.solution, expr, draws, rng)


def _is_too_rare(probability: Estimate) -> bool:
    """Say whether a probability is too small for its method to resolve."""
    if probability.value >= 1 / 2:
        return False
    if probability.kept is None:  # it is not from draws
        return bool(probability.error > MAX_RELATIVE_ERROR * probability.value)
    return not probability.reliable


def _improves(rare: Estimate, plain: Estimate) -> bool:
    """Say whether subset simulation is the sharper, and does not contradict the plain estimate."""
    (low, high), (least, most) = rare.interval(AGREEMENT), plain.interval(AGREEMENT)
    return bool(rare.reliable and rare.error < plain.error and low <= most and least <= high)


def _exact_if_quick(marginals: Marginals, expr: Expr, draws: int) -> Estimate | Refusal | None:
    """Try the marginals, but not if they would take far longer than draws.

    That can happen for a long array, or for a predicted count whose window must follow a long tail.
    """
    leaves = expr.variables & marginals.solution.leaves.keys()
    has_open_count = any(v.discrete and v.range.high == np.inf for v in leaves)
    if expr.size <= FEW_ELEMENTS and not has_open_count:
        return attempt(_exact, marginals, expr)
    with (
        suppress(OutOfEffort),
        allowance.of(ARRAY_OPERATIONS + DRAWN_VALUE_COST * draws * expr.size),
    ):
        return attempt(_exact, Marginals(marginals.solution.afresh()), expr)
    return None


def _exact(marginals: Marginals, expr: Expr) -> Estimate:
    found = attempt(_by_linearity, marginals, expr)
    if found is None or isinstance(found, Refusal):
        found = _of_marginal(marginals, expr)
    mean, error = found
    return Estimate(mean[()], error[()], "quadrature" if np.any(error) else "exact")


def _by_importance(
    marginals: Marginals, expr: Expr, draws: int, rng: np.random.Generator
) -> Estimate:
    """Return a weighted mean over the points or, if that is refused, a mean of draws."""
    solution = marginals.solution
    if expr.range.binary:
        return weighted_probability(solution, expr, rng)
    found = attempt(_of_marginal, marginals, expr, needs_variance=True)
    if not isinstance(found, Refusal):
        mean, error = found
        return Estimate(mean[()], error[()], "importance")
    assert solution.sampling is not None
    drawn = _from_draws(solution, expr, draws, rng)
    # The draws may be biased by the tolerance, in sds. They also cut short any tail that was too
    # heavy for the weighted points, so they cannot overrule those.
    inflation = np.sqrt(1 + draws * solution.sampling.tolerance**2)
    error = np.where(found.kind is RefusalKind.NOT_CONVERGED, np.inf, drawn.error * inflation)
    return replace(drawn, error=error[()], method="importance", effective=draws / inflation**2)


def _by_linearity(marginals: Marginals, expr: Expr) -> Array | None:
    """Return the mean of a scalar sum and its error, which needs no joint distribution."""
    terms = expand(expr, expr.variables, nonlinear=False) if expr.size == 1 else []
    if not terms or any(term.statistic != 1 for term in terms) or terms[0].base is expr:
        return None
    total = np.zeros(2)
    with np.errstate(invalid="ignore"):
        for term in terms:
            used = term.weight.data != 0
            means, errors = _of_marginal(marginals, term.base)[:, used]
            weights = term.weight.data[used]
            total += weights @ means, np.abs(weights) @ errors
    if np.isnan(total).any() or (np.isinf(total).any() and _may_cancel(terms)):
        return None
    return total.reshape(2, *expr.shape)


def _may_cancel(terms: list[Term]) -> bool:
    """Say whether one term could cancel another, so that a sum has a mean though they do not."""
    return any(
        term.weight.range.low < 0 or term.base.range.low == -np.inf
        for term in terms
        if term.base.variables
    )


def _of_marginal(marginals: Marginals, expr: Expr, needs_variance: bool = False) -> Array:
    """Return the means stacked on their errors. A standard error `needs_variance` to be finite."""
    distribution = marginals(expr)
    mean, var, error = distribution.moments(np.arange(expr.size)).reshape(3, *expr.shape)
    needs_floor = expr.range.binary | (var <= (ROUNDING * mean) ** 2 + LEAST_VARIANCE)
    if needs_floor.any():
        floor = _error_from_unseen_values(distribution, expr, mean)
        error = np.where(needs_floor, np.maximum(error, floor), error)
    mean = signed_mean(mean, var, expr.range)
    has_error = np.isfinite(mean + var if needs_variance else mean)
    return np.stack([mean, np.where(has_error, error, np.inf)])


def _error_from_unseen_values(distribution: Distribution, expr: Expr, mean: Array) -> Array:
    """Return how far values that no node reaches could move a mean.

    They leave no spread to scale an error by, but are not impossible. This guarantees that an event
    that no node sees is given the error of the cdf, and not none. For an unbounded expression it is
    only a guess at the scale.
    """
    width = expr.range.high - expr.range.low
    scale = width if np.isfinite(width) else np.maximum(np.abs(mean), 1)
    unseen_mass = attempt(distribution.accuracy, np.arange(expr.size))
    if isinstance(unseen_mass, Refusal):  # the cdf is out of reach, but the nodes are still good
        return np.full(expr.shape, scale * limits.COARSE_TOLERANCE)
    return scale * unseen_mass.reshape(expr.shape)


class _Batch(NamedTuple):
    """What a batch of draws says of each element."""

    mean: Array
    var: Array
    slack: Array  # by which draws that are rounded onto a bound could move the mean
    heavy: Array  # whether the tail looks too heavy for a variance


def _from_draws(solution: Solution, expr: Expr, draws: int, rng: np.random.Generator) -> Estimate:
    width = expr.size + sum(f.variable.size for f in solution.factors if f.variable)
    count = min(draws, 1 + draws * width // DRAWN_CELLS_AT_ONCE)
    sizes = np.diff(np.linspace(0, draws, count + 1).astype(int))
    batches = []
    for size in sizes:
        point = solution.draw(int(size), rng)
        batches.append(_summarised(solution, expr, point, rng))
    means, variances, slacks, heavy = map(np.array, zip(*batches, strict=True))
    with np.errstate(all="ignore"):
        mean, slack = (np.average(x, axis=0, weights=sizes) for x in (means, slacks))
        var = np.average(variances + (means - mean) ** 2, axis=0, weights=sizes)
    if expr.range.binary:
        estimate = Estimate.counted(np.rint(mean * draws).astype(int), draws)
        return estimate.widened(slack[()]) if slack.any() else estimate
    estimate = Estimate.of_mean(mean, np.sqrt(var * draws / (draws - 1)), draws, draws, draws)
    orders = _existing_moments(solution, expr, point)
    # With no variance, the draws' own spread says nothing of how far off their mean is.
    error = np.where(heavy.any(axis=0) | (orders < 2), np.inf, estimate.error + slack)
    value = np.where(orders == 0, missing_mean(expr.range), mean)
    return replace(estimate, value=value[()], error=error[()])


def _is_bounded(expr: Expr) -> bool:
    return bool(np.isfinite(expr.range[:2]).all())


def _summarised(
    solution: Solution, expr: Expr, point: PointDict, rng: np.random.Generator
) -> _Batch:
    [values] = evaluate([expr], point)
    with np.errstate(all="ignore"):
        mean, var = values.mean(axis=-1), values.var(axis=-1)
    heavy = np.zeros(expr.shape, dtype=bool)
    if not _is_bounded(expr):
        heavy |= has_heavy_tail(values, _is_separable(solution, expr))
    return _Batch(mean, var, slack_of_draws(expr, point, values, rng), heavy)


def _is_separable(solution: Solution, expr: Expr) -> bool:
    """Say whether `expr` is a polynomial in variables that share no factor.

    Its variance then exists if it does along each of them, which `orders_around` settles.
    """
    touching = (f for f in solution.factors if not f.variables.isdisjoint(expr.variables))
    return degree(expr) < np.inf and all(len(f.variables) == 1 for f in touching)


def _existing_moments(solution: Solution, expr: Expr, point: PointDict) -> Array:
    """Return how many of each element's first two moments can be trusted to exist."""
    if _is_bounded(expr):
        return np.full(expr.shape, 2)
    first_draw = {variable: x[..., :1] for variable, x in point.items()}
    orders = trusted_orders(solution, expr, first_draw).reshape(expr.shape)
    return np.minimum(orders, 1) if has_unknown_tail(solution.leaves, expr) else orders
