"""Marginals on the importance route, from the weighted values of an expression.

A continuous element is summed up by its weighted quantiles at evenly spaced normal scores. Between
those the score is linear in the value, and beyond them it is linear in the free coordinate, so the
cdf is never 0 or 1 inside the support.
"""

from functools import cache, partial

import numpy as np
from scipy import special, stats

from tableball import allowance, effort, limits, memory, supports
from tableball.blocks.contract import Conditional
from tableball.errors import BudgetExceeded, NoExactSolution, NotConverged
from tableball.expr import layout
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, evaluate, footprint
from tableball.expr.ranges import Range
from tableball.integrate.importance.measure import FIRST_POINTS
from tableball.integrate.importance.moments import weighted_moments
from tableball.integrate.importance.weights import effective_size, weighted_quantiles
from tableball.marginals.by_element import ByElement
from tableball.marginals.discrete import Atoms, Discrete, merge_ties
from tableball.marginals.distribution import Distribution, ElementFunction
from tableball.marginals.mode import highest_score
from tableball.marginals.moment_existence import check_spreads
from tableball.marginals.prediction_tails import has_unknown_tail, trusted_orders
from tableball.marginals.step_functions import is_discrete
from tableball.quantiles import count_below
from tableball.solving.part import Part
from tableball.solving.solution import Solution
from tableball.solving.weighted_draws import WeightedDraws

SCORE_SPACING = 0.01  # no more than 0.4% of the mass then lies between two knots
POINTS_IN_TAIL = 10  # effective ones, beyond the last knot
TAIL_SPAN = 100  # knots, over which the slope that continues a tail is measured
DENSITY_SPAN = 0.3  # scores to each side, over which a slope is smoothed to give a density
EXPECTATION_SCORES = np.linspace(-5, 5, 201)
MOMENT_VALUES = 4_000_000  # elements times points, for the moments of a mixture
VALUES_SHARE = 0.1  # of the memory budget, for the values of the elements that are done together


class Empirical(Distribution):
    """A continuous distribution that is known by its quantiles.

    Parameters
    ----------
    values, weights : ndarray
        The values have a row for each element.
    bounds : Range
    """

    def __init__(self, values: Array, weights: Array, bounds: Range) -> None:
        effective = effective_size(weights)
        last = int(-special.ndtri(POINTS_IN_TAIL / effective) / SCORE_SPACING)
        self._scores = SCORE_SPACING * np.arange(-last, last + 1)
        self._knots = weighted_quantiles(values, weights, special.ndtr(self._scores))
        self._support = supports.between(bounds.low, bounds.high)
        self._bounds, self._effective = bounds, effective
        self.error = 0.5 / np.sqrt(effective)

    def _tail_line(self, elements: Array, upper: Array) -> tuple[Array, Array, Array]:
        """Return the last score on a side, the free coordinate there, and its slope."""
        end, inner = np.where(upper, -1, 0), np.where(upper, -1 - TAIL_SPAN, TAIL_SPAN)
        outer_u, inner_u = (self._support.to_free(self._knots[elements, k]) for k in (end, inner))
        slope = (outer_u - inner_u) / (self._scores[end] - self._scores[inner])
        return self._scores[end], outer_u, slope

    def _value(self, elements: Array, score: Array) -> Array:
        place = (score - self._scores[0]) / SCORE_SPACING
        left = np.clip(place, 0, len(self._scores) - 2).astype(np.intp)
        low, high = self._knots[elements, left], self._knots[elements, left + 1]
        inside = low + (high - low) * np.clip(place - left, 0, 1)
        with np.errstate(all="ignore"):
            last, u, slope = self._tail_line(elements, score > 0)
            beyond = self._support.from_free(u + slope * (score - last)).value
        return np.where((np.abs(score) > np.abs(last)) & np.isfinite(slope), beyond, inside)

    def _score(self, elements: Array, x: Array) -> Array:
        count = count_below(self._knots, elements, np.nextafter(x, np.inf))
        left = np.clip(count - 1, 0, len(self._scores) - 2)
        low, high = self._knots[elements, left], self._knots[elements, left + 1]
        is_above = count == len(self._scores)
        with np.errstate(all="ignore"):
            inside = self._scores[left] + SCORE_SPACING * (x - low) / (high - low)
            last, u, slope = self._tail_line(elements, is_above)
            distance = np.abs((self._support.to_free(x) - u) / slope)
        # A tail that is one value, or a point outside the support, has nothing beyond it.
        distance = np.where(np.isnan(distance) | np.isinf(slope), np.inf, distance)
        return np.where(is_above | (count == 0), last + np.sign(last) * distance, inside)

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        score = self._score(elements, x)
        probability = special.ndtr(-score if upper else score)
        return np.where(
            np.isfinite(score), np.maximum(probability, np.finfo(float).tiny), probability
        )

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self._value(elements, special.ndtri(q))

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density, smoothed over a third of an sd to each side."""
        score = self._score(elements, x)
        finite = np.where(np.isfinite(score), score, 0.0)
        rise = self._value(elements, finite + DENSITY_SPAN) - self._value(
            elements, finite - DENSITY_SPAN
        )
        with np.errstate(all="ignore"):
            logs = stats.norm.logpdf(score) - np.log(rise / (2 * DENSITY_SPAN))
        return np.where(np.isfinite(score) & (rise > 0), logs, -np.inf)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density, leaving out any exact values."""
        return np.exp(self.log_density(elements, x))

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return np.tile([[self._bounds.low], [self._bounds.high]], len(elements))

    def mode(self, elements: Array) -> Array:
        """Return the modes, allowing for the noise in the density."""

        def of_element(element: int) -> float:
            def value_at(scores: Array) -> Array:
                return self._value(np.full(len(scores), element), scores)

            score = highest_score(value_at, self._effective)
            return self._end(element, score > 0) if np.isinf(score) else value_at(np.r_[score])[0]

        return np.array([*map(of_element, elements)])

    def _end(self, element: int, upper: bool) -> float:
        """Return the bound on one side, or the last knot if the mass stops well short of that."""
        bound = self._bounds.high if upper else self._bounds.low
        last, inner = self._knots[element, [-1, -1 - TAIL_SPAN] if upper else [0, TAIL_SPAN]]
        return bound if abs(bound - last) <= abs(last - inner) else last

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return -self.expected(self.log_density, elements)

    def expected(self, function: ElementFunction, elements: Array) -> Array:
        """Return the mean of a function by the trapezoid rule, which the noise leaves ample."""
        each, scores = (
            x.ravel() for x in np.broadcast_arrays(elements, EXPECTATION_SCORES[:, None])
        )
        values = function(each, self._value(each, scores)).reshape(len(EXPECTATION_SCORES), -1)
        weights = special.softmax(-(EXPECTATION_SCORES**2) / 2)
        known = np.isfinite(values)
        if (weights @ ~known > self.error).any():
            raise NoExactSolution("it has point masses, or a density is unknown there")
        return weights @ np.where(known, values, 0.0)


def of_values(values: Array, weights: Array, expr: Expr) -> Distribution:
    """Return the distribution of some weighted values of an expression, a row for each element."""
    return (_atoms if is_discrete(expr) else Empirical)(values, weights, expr.range)


def from_weighted_draws(solution: Solution, expr: Expr) -> Distribution:
    """Return the distribution of an expression's elements, found for some of them at a time."""
    draws, discrete = WeightedDraws(solution, expr), is_discrete(expr)
    together = max(1, int(VALUES_SHARE * limits.MEMORY_BYTES / memory.CELL / draws.count))
    groups, places = np.divmod(np.arange(expr.size), together)
    operations = (groups[-1] + 1) * draws.count * footprint([expr])[1]
    if max(operations, limits.SORTING_OPERATIONS * draws.count * expr.size) > limits.MAX_OPERATIONS:
        raise BudgetExceeded(f"its {expr.size:,} elements are too many for {draws.count:,} points")
    allowance.foresee(operations + limits.SORTING_OPERATIONS * draws.count * expr.size)

    @cache
    def of_group(group: int) -> tuple[Distribution, Array]:
        effort.spend(limits.SORTING_OPERATIONS * draws.count * np.sum(groups == group))
        some = layout.gather(expr, np.flatnonzero(groups == group))
        values, weights = _weighted_values(draws, some)
        found = of_values(values, weights, expr)
        figures = weighted_moments(values, weights, draws.tolerance, _is_bounded(expr))
        figures[2] += draws.bias * np.sqrt(np.nan_to_num(figures[1]))
        return found, figures

    orders = cache(partial(existing_moments, solution, expr))

    def moments(elements: Array) -> Array:
        found = np.empty((3, len(elements)))
        for group in np.unique(groups[elements]).tolist():
            own = groups[elements] == group
            found[:, own] = of_group(group)[1][:, places[elements[own]]]
        return checked(found, orders()[elements])

    def support(elements: Array) -> Array:
        return np.tile([[expr.range.low], [expr.range.high]], len(elements))

    return ByElement(lambda group: of_group(group)[0], groups, places, discrete, moments, support)


def sampled_moments(solution: Solution, part: Part, expr: Expr, conditional: Conditional) -> Array:
    """Return the moments of an eliminated expression, from those given each weighted point."""
    assert part.sampled is not None
    sample, rng = part.sampled.sample, np.random.default_rng(0)
    # Given the point, such moments vary little, so the first points are enough.
    count = min(
        len(sample), max(FIRST_POINTS, MOMENT_VALUES // expr.size // FIRST_POINTS * FIRST_POINTS)
    )
    u, state, log_ratios = part.sampled.weighted_points(np.arange(count), rng)

    def given(u: Array, state: Array) -> Array:
        return np.stack(conditional.family.stats(*conditional.arguments(part.point(u, state))))

    means, variances = part.measure.map(given, u, state, expr.size)
    found = weighted_moments(
        means,
        special.softmax(log_ratios),
        part.sampled.sampling.tolerance,
        _is_bounded(expr),
        variances,
    )
    return checked(found, existing_moments(solution, expr))


def _weighted_values(draws: WeightedDraws, expr: Expr) -> tuple[Array, Array]:
    with memory.reserve(limits.SAMPLE_COPIES * expr.size * draws.count, "the weighted values"):
        values, log_weights, done = np.empty((expr.size, draws.count)), [], 0
        for point, logs in draws:
            values[:, done : done + len(logs)] = flatten(evaluate([expr], point)[0], 1)
            log_weights.append(logs)
            done += len(logs)
    weights = special.softmax(np.concatenate(log_weights))
    unknown = ~np.isfinite(values)
    if (unknown @ weights > np.finfo(float).eps).any():
        raise NotConverged("it is NaN, or beyond floating point, for values that have mass")
    np.copyto(values, values[:, [weights.argmax()]], where=unknown)
    return values, weights


def _atoms(values: Array, weights: Array, bounds: Range) -> Discrete:
    rows = (merge_ties(row[None], weights[None]) for row in values)
    distinct, totals = zip(*((x[0], w[0]) for x, w in rows), strict=True)
    longest = max(map(len, distinct))
    atoms = Atoms.normalised(
        np.array([np.pad(row, (0, longest - len(row)), "edge") for row in distinct]),
        np.array([np.pad(row, (0, longest - len(row))) for row in totals]),
        0.5 / np.sqrt(effective_size(weights)),
    )
    return Discrete(atoms._replace(open_ends=tuple(np.isinf(bounds[:2]))))


def _is_bounded(expr: Expr) -> bool:
    return bool(np.isfinite(expr.range[:2]).all())


def existing_moments(solution: Solution, expr: Expr) -> Array:
    """Return how many of each element's first two moments exist, as far as its form shows."""
    if _is_bounded(expr):
        return np.full(expr.size, 2)
    if has_unknown_tail(solution.leaves, expr):
        raise NotConverged("its moments hang on rare values of the parameters that shape its tails")
    check_spreads(solution.factors, expr, solution.typical_point)
    return trusted_orders(solution, expr, solution.typical_point)


def checked(moments: Array, orders: Array) -> Array:
    """Refuse a mean that may not exist or cannot be found, and make such a variance NaN."""
    mean, var, error = moments
    if (np.isnan(mean) | (orders == 0)).any():
        raise NotConverged("its tails are too heavy to find its mean, if it has one")
    return np.stack([mean, np.where(orders < 2, np.nan, var), np.where(orders < 2, np.inf, error)])
