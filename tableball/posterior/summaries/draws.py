"""Seeded draws for the rows of a summary, and the figures and standard errors that they give.

The error of a quantile is read off the neighbouring order statistics, and that of an sd comes from
the fourth moment, as in Vehtari and others (2021), "Rank-normalization, folding, and localization".
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tableball import limits, memory
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, ancestry, evaluate, footprint
from tableball.integrate.importance.weights import QUANTILE_ERROR
from tableball.marginals.rounding import slack_of_draws
from tableball.montecarlo import tails
from tableball.montecarlo.estimate import Estimate
from tableball.solving.part import Part
from tableball.solving.solution import Solution

SEED = 0
# So many place a 5% quantile to the default tolerance.
ENOUGH_DRAWS = round((QUANTILE_ERROR / limits.DEFAULT_TOLERANCE) ** 2, -3)
FEWEST_DRAWS = 1_000  # however dear each is, if they fit in memory. A mean is then good to 0.03 sd
FEWEST_IN_MEMORY = 100  # on fewer, a standard error would itself mean little
MEMORY_SHARE = 0.2  # of the budget, for the draws, and again for one variable's values
# In operations: to draw one element, to sort and sum one value, and to call an opaque operation.
DRAWING_COST, VALUE_COST, CALL_COST = 40, 20, 10_000
LEAF_COST = 40  # more for an element of a leaf, which goes through PyMC's own generator
PLATE_COST = 5  # times that of its integrals, which are then tabulated and inverted
EVALUATED_SHARE = 0.3  # of a lattice's proposals. A lower bound on the density accepts the rest
QUANTILE_SPAN = 3  # standard errors to each side, over which a quantile's slope is measured


def _affordable(cost: float, cells: int) -> int:
    """Return how many draws to use, if each takes so many operations and cells."""
    in_time = np.clip(limits.SUMMARY_DRAW_OPERATIONS / max(cost, 1), FEWEST_DRAWS, ENOUGH_DRAWS)
    in_memory = MEMORY_SHARE * limits.MEMORY_BYTES / memory.CELL / max(cells, 1)
    return int(min(in_time, max(in_memory, FEWEST_IN_MEMORY)))


def _value_cost(expr: Expr) -> float:
    calls = sum(step.op == "call" for step in ancestry([expr]))
    return footprint([expr])[1] + VALUE_COST * expr.size + CALL_COST * calls


class Draws:
    """Joint draws of all that some expressions need. Making one only forecasts their number.

    On the importance route they are resampled from the weighted points.

    Attributes
    ----------
    count : int
    operations : float
        The forecast for making them, and for the figures of all the expressions.
    """

    def __init__(self, solution: Solution, exprs: Sequence[Expr]) -> None:
        self._solution = solution
        wanted = frozenset().union(*(expr.variables for expr in exprs))
        self._parts, self._leaves = solution.sources_of(wanted)
        needed = wanted.union(*(solution.leaves[leaf].variables for leaf in self._leaves))
        # Of the other parts, only the outer variables need be drawn.
        self._whole = {part for part in self._parts if not needed.isdisjoint(part.block_of)}
        in_leaves = sum(leaf.size for leaf in self._leaves)
        cells = in_leaves + sum(v.size for part in self._parts for v in part.outer)
        cells += sum(v.size for part in self._whole for v in part.block_of)
        cost = DRAWING_COST * cells + LEAF_COST * in_leaves + sum(map(self._cost_of, self._parts))
        self.count = _affordable(cost, cells)
        # The expressions share one budget equally, so only the large ones use fewer draws.
        costs = {expr: _value_cost(expr) for expr in exprs}
        self._counts, left = {}, float(limits.SUMMARY_DRAW_OPERATIONS)
        for place, expr in enumerate(sorted(costs, key=costs.__getitem__)):
            share = max(left, 1) / (len(costs) - place) / limits.SUMMARY_DRAW_OPERATIONS
            self._counts[expr] = min(self.count, _affordable(costs[expr] / share, expr.size))
            left -= self._counts[expr] * costs[expr]
        self.operations = self.count * cost + sum(self._counts[x] * costs[x] for x in costs)

    def _cost_of(self, part: Part) -> float:
        """Forecast the evaluations of a part's density and blocks, for one draw."""
        measure, densities = part.measure, 0.0
        if measure.axes and measure.states > 1:
            densities = measure.states
        elif len(measure.axes) > 1 and not part.sampled:
            densities = EVALUATED_SHARE
        blocks = part.collapse.blocks if part in self._whole and part.outer else ()
        given = sum(block.cost * (PLATE_COST if block is part.plate else 1) for block in blocks)
        return densities * measure.cost + given

    @cached_property
    def _point(self) -> PointDict:
        rng = np.random.default_rng(SEED)
        point: PointDict = {}
        for part in self._parts:
            if part.sampled is None:
                u, state = part.measure.draw(self.count, rng)
            else:
                weights = part.sampled.sample.weights
                order = rng.choice(len(weights), self.count, p=weights / weights.sum())
                u, state, _ = part.sampled.weighted_points(order, rng)
            with np.errstate(all="ignore"):
                if part in self._whole:
                    point |= part.draw_given(u, state, rng)
                point |= part.point(u, state)
        return self._solution.with_leaves(point, self._leaves, self.count, rng)

    def of(self, expr: Expr) -> "Values":
        """Return the values of one of the expressions."""
        count, rng = self._counts[expr], np.random.default_rng(SEED)
        values, slack = np.empty((expr.size, count)), np.zeros(expr.size)
        step = max(1, memory.cells_at_once() // footprint([expr])[0])
        for start in range(0, count, step):
            stop = min(start + step, count)
            point = {key: x[..., start:stop] for key, x in self._point.items()}
            values[:, start:stop] = flatten(own := evaluate([expr], point)[0], 1)
            slack += slack_of_draws(expr, point, own, rng).ravel() * (stop - start) / count
        values.sort(axis=1)
        parts, _ = self._solution.sources_of(expr.variables)
        worth = 1 / (1 / count + sum(part.error**2 for part in parts))
        return Values(values, worth, slack)


class Values:
    """Sorted draws of each element of an expression, in a row.

    Attributes
    ----------
    sorted : ndarray
    worth : float
        How many independent draws from the true posterior would be as precise.
    """

    def __init__(self, values: Array, worth: float, slack: Array) -> None:
        self.sorted, self.worth, self._slack = values, worth, slack

    @property
    def is_undefined(self) -> Array:
        """Whether each element is NaN in some draw. Sorting has put those last."""
        return np.isnan(self.sorted[:, -1])

    @np.errstate(all="ignore")
    def moments(self) -> Array:
        """Return four rows: the means, the sds, and the standard errors of each."""
        count = self.sorted.shape[1]
        found = np.empty((4, len(self.sorted)))
        for element, row in enumerate(self.sorted):  # one at a time, so that it stays in the cache
            mean = row.mean() if row[0] < row[-1] else row[-1]
            squares = np.square(row - mean)
            var, fourth = squares.sum() / (count - 1), squares @ squares / count
            sd_spread = np.sqrt(max(fourth - var**2, var**2 / count) / (4 * var)) if var else 0.0
            found[:, element] = mean, np.sqrt(var), np.sqrt(var), sd_spread
        found[2:] = found[2:] / np.sqrt(self.worth) + self._slack
        return found

    def has_heavy_tail(self, mean: Array, sd: Array, has_variance: bool) -> Array:
        """Say what `tails.has_heavy_tail` would, testing only the rows whose ends stand out."""
        ends = np.hstack([self.sorted[:, : tails.EXTREMES], self.sorted[:, -tails.EXTREMES :]])
        with np.errstate(all="ignore"):
            share = (((ends - mean[:, None]) / sd[:, None]) ** 2).sum(axis=1) / self.sorted.shape[1]
        heavy = ~(share < tails.SUSPECT_SHARE) & (sd != 0)
        heavy[heavy] = tails.has_heavy_tail(self.sorted[heavy], has_variance)
        return heavy

    def _at(self, shares: Array) -> Array:
        count = self.sorted.shape[1]
        return self.sorted[:, np.clip(np.ceil(shares * count).astype(np.intp) - 1, 0, count - 1)]

    @np.errstate(invalid="ignore")
    def quantiles(self, shares: Array) -> tuple[Array, Array]:
        """Return quantiles and their standard errors, a column for each share.

        An error is infinite if the share is so near 0 or 1 that the draws do not enclose it.
        """
        reach = QUANTILE_SPAN * np.sqrt(shares * (1 - shares) / self.worth)
        low, found, high = (self._at(shares + side * reach) for side in (-1, 0, 1))
        errors = np.where(low == high, 0.0, np.maximum(found - low, high - found) / QUANTILE_SPAN)
        return found, np.where(reach < np.minimum(shares, 1 - shares), errors, np.inf)

    def shares_of(self, states: int) -> tuple[Array, Array]:
        """Return the share of each state in each element, end to end, and its standard error."""
        ends = np.array([np.searchsorted(row, np.arange(states + 1)) for row in self.sorted])
        shares = np.diff(ends).ravel() / self.sorted.shape[1]
        return shares, Estimate.of_share(shares, self.worth, "draws", 0, None, 0).error
