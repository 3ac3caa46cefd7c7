"""Weighted joint draws, from a solution of which some parts were found by importance sampling."""

from collections.abc import Iterator
from math import ceil, prod

import numpy as np

from tableball import memory
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, footprint
from tableball.integrate.importance.sobol import REPLICATES
from tableball.integrate.importance.weights import QUANTILE_ERROR
from tableball.planning.parts import variables_of
from tableball.solving.solution import Solution


class WeightedDraws:
    """Draws of all that an expression depends on. They are the same every time.

    Each is a weighted point of every sampled part, with the rest drawn given those. Draw i belongs
    to replicate i % REPLICATES.

    Attributes
    ----------
    count : int
    tolerance, bias : float
    """

    def __init__(self, solution: Solution, expr: Expr) -> None:
        self._solution = solution
        self._parts, self._leaves = solution.sources_of(expr.variables)
        self._sampled = {part: part.sampled for part in self._parts if part.sampled is not None}
        self._needed = expr.variables.union(*(solution.leaves[v].variables for v in self._leaves))
        self._needed -= set(self._leaves)
        first, *others = self._sampled.values()
        self._seed, self.count = first.sampling.seed, len(first.sample)
        self.bias = sum(each.bias for each in self._sampled.values())
        self.tolerance = first.sampling.tolerance
        if others or not any(expr.variables <= part.outer for part in self._sampled):
            # What is drawn afresh is as noisy as independent draws, so points may serve again.
            efficiency = prod(each.sample.efficiency for each in self._sampled.values())
            needed = (QUANTILE_ERROR / self.tolerance) ** 2 / efficiency
            self.count *= ceil(needed / self.count)
        is_outer = any(self._needed <= part.outer for part in self._sampled)
        drawn = self._leaves if is_outer else variables_of(solution.factors)
        cells = footprint([expr])[0] + sum(v.size for v in self._needed.union(drawn))
        self._step = max(1, memory.cells_at_once() // cells // REPLICATES) * REPLICATES

    def __iter__(self) -> Iterator[tuple[PointDict, Array]]:
        """Yield the draws in batches, each with its log weights."""
        rng = np.random.default_rng([self._seed, 1])  # a stream apart from the points' own
        orders = {}
        for number, (part, measure) in enumerate(self._sampled.items()):
            order = np.arange(self.count) % len(measure.sample)
            # Two Sobol sequences side by side are far from independent.
            orders[part] = rng.permutation(order) if number else order
        for start in range(0, self.count, self._step):
            size = min(self._step, self.count - start)
            point: PointDict = {}
            log_weights = np.zeros(size)
            for part in self._parts:
                if part in orders:
                    order = orders[part][start : start + size]
                    u, state, log_ratios = self._sampled[part].weighted_points(order, rng)
                    is_enough = self._needed <= part.outer
                    point |= part.point(u, state) if is_enough else part.draw_given(u, state, rng)
                    log_weights += log_ratios
                else:
                    point |= part.draw(size, rng)
            yield self._solution.with_leaves(point, self._leaves, size, rng), log_weights
