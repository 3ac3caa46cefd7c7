"""Which of some independent quantities is the greatest, for many such contests at once.

The density that arm i is at x and is the greatest is fᵢ(x) ∏ⱼ Fⱼ(x), over the other arms j. Its
integral is the chance that i wins, and the sum over the arms is the density of the maximum. The
chances must add up to one, which guarantees that the nodes have missed no mass.
"""

from typing import NamedTuple

import numpy as np

from tableball.errors import Refusal, attempt
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution
from tableball.marginals.trapezoid import LEFT_OUT, Spans, ask, halving_trapezoid

FIRST_STEPS = 32
SETTLED = 1e-7  # the change in a probability at which halving stops. What is left is far less
EVEN_SHARE = 0.2  # of the narrowest arm's range, within which the nodes are about evenly spaced


class Standings(NamedTuple):
    """Figures for each arm. The loss is the mean of the greatest arm minus this one."""

    probability: Array
    probability_error: Array
    expected_loss: Array
    expected_loss_error: Array


@np.errstate(all="ignore")
def standings(arms: Distribution, contests: Array) -> Standings:
    """Return the figures for some contests, each a row of elements that are independent."""
    count, size = contests.shape
    quantiles = ask(arms.ppf, contests, np.array([LEFT_OUT, 0.5, 1 - LEFT_OUT])[:, None, None])
    bounds = arms.support(contests.ravel()).reshape(2, count, size)
    spans = Spans(*bounds.max(axis=2, keepdims=True))
    lows, medians, highs = spans.to_free(quantiles)
    start, stop = lows.max(axis=1, keepdims=True), highs.max(axis=1, keepdims=True)
    # Every arm that can win reaches across the start. So nodes that crowd round the narrowest of
    # them, and spread out geometrically, resolve them all.
    ranges = np.where(highs > start, highs - lows, np.inf)
    narrowest = np.arange(count), ranges.argmin(axis=1)
    centre = np.clip(medians[narrowest][:, None], start, stop)
    unit = EVEN_SHARE * ranges[narrowest][:, None]
    first, last = np.arcsinh((start - centre) / unit), np.arcsinh((stop - centre) / unit)
    origin = quantiles[1].max(axis=1, keepdims=True)  # from which the maximum keeps its digits

    def integrand(rows: Array, nodes: Array) -> Array:
        length, each = last[rows] - first[rows], contests[rows].T[..., None]
        t = first[rows] + length * nodes
        x, stretch = spans.of(rows).from_free(centre[rows] + unit[rows] * np.sinh(t))
        x = np.where(np.isnan(x), origin[rows], x)
        below = ask(arms.tail, each, x, False)
        mass = ask(arms.density, each, x) * stretch * unit[rows] * np.cosh(t) * length
        wins = np.nan_to_num(mass * _product_of_others(below), posinf=0)
        return np.concatenate([wins, [wins.sum(axis=0) * (x - origin[rows])]])

    def is_settled(rows: Array, total: Array, change: Array) -> Array:
        return change[:-1].sum(axis=0) + np.abs(total[:-1].sum(axis=0) - 1) <= SETTLED + rough[rows]

    rough = arms.accuracy(contests.ravel()).reshape(count, size).sum(axis=1)
    total, change = halving_trapezoid(integrand, count, FIRST_STEPS, is_settled, size)
    missed = (np.abs(total[:-1].sum(axis=0) - 1) + size * LEFT_OUT + rough)[:, None]

    found = attempt(arms.moments, contests.ravel())
    moments = np.full(3 * contests.size, np.nan) if isinstance(found, Refusal) else found
    mean, var, mean_error = moments.reshape(3, count, size)
    loss = np.maximum(total[-1, :, None] - (mean - origin), 0)
    # By the Cauchy-Schwarz inequality, the tails that are left out move a mean by at most the root
    # of their mass, in these units.
    squares = (var + np.maximum(mean - origin, 0) ** 2).sum(axis=1, keepdims=True)
    loss_error = change[-1, :, None] + mean_error + np.sqrt(squares) * (missed + LEFT_OUT**0.5)
    return Standings(
        np.minimum(total[:-1].T, 1),
        change[:-1].T + missed,
        np.where(np.isfinite(mean).all(axis=1, keepdims=True), loss, np.nan),
        np.nan_to_num(loss_error, nan=np.inf, posinf=np.inf),
    )


def _product_of_others(factors: Array) -> Array:
    """Multiply all but one along the first axis, with no division by what may be zero."""
    ones = np.ones_like(factors[:1])
    before = np.cumprod(np.concatenate([ones, factors[:-1]]), axis=0)
    after = np.cumprod(np.concatenate([ones, factors[:0:-1]]), axis=0)[::-1]
    return before * after
