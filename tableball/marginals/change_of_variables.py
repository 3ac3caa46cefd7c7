"""The distribution of a function of one scalar, by a change of variables.

The scalar's range is cut into branches, on each of which the function is monotone. Then
P(f(U) ≤ x) is a sum over the branches of the probability of an interval of U, and the density is
the sum of p(u) / |f'(u)| over the solutions of f(u) = x. See Casella and Berger (2002),
"Statistical Inference", section 2.1. The function may also jump, or be constant for a stretch.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from tableball.errors import BudgetExceeded, NoExactSolution, NotConverged
from tableball.expr.arrays import bisect
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution, both_tails, only_element
from tableball.quantiles import quantiles_on_grid

# Turning points are sought between quantiles that span all the mass that floats can resolve.
KNOT_PROBABILITIES = special.ndtr(np.linspace(-8, 8, 65))
POINTS_PER_KNOT = 32
MUST_BE_FINITE_AT = np.array([1e-7, 1 - 1e-7])  # further out, an overflow is within the tolerance
OFFSETS_FROM_ZERO = np.geomspace(1e-9, 1, 30)  # in grid steps, on each side of a residual's zero
MAX_TURNS = 200  # beyond which the grid has too few points to each branch to be sure of them all
VALUE_ROUNDING = 1e-14  # a smaller relative change in the function is not a rise or a fall
TURN_TOLERANCE = 1e-13  # relative, in the place of a turning point
STENCIL_DIVISOR = 4  # of a grid step, so that a difference's five points fit well within a branch
JUMP_SHARE = 1e-6  # of the rise across a stencil. A value that is missed by more was jumped over
LEAST_COMPLEMENT = 2e-16  # for one minus it to be less than one

type ScalarFunction = Callable[[Array], Array]


class _Branch(NamedTuple):
    """A stretch on which the function is monotone, in the order of rising values."""

    points: Array
    values: Array
    rising: bool


class Transformed(Distribution):
    """The distribution of `function` of a scalar whose distribution is `base`.

    Parameters
    ----------
    base : Distribution
    function : callable
    residuals : sequence of callable
        The function may turn or jump in a very short stretch, but only round a zero of these.
    """

    def __init__(
        self, base: Distribution, function: ScalarFunction, residuals: Sequence[ScalarFunction] = ()
    ) -> None:
        self._base, self._function, self._residuals = base, function, residuals

    def accuracy(self, elements: Array) -> Array:
        """Return the error of the probabilities, which are those of the base."""
        return self._base.accuracy(elements)

    def _base_ppf(self, q: Array) -> Array:
        return self._base.ppf(only_element(q), q)

    def _grid(self) -> Array:
        """Return sorted values of the base, close enough to show where the function turns.

        It refuses a function that is not finite at a far quantile. This guarantees that a step
        that overflows in a tail is not taken at its word. It looks at those two points only.
        """
        quantiles = self._base_ppf(np.r_[MUST_BE_FINITE_AT, KNOT_PROBABILITIES])  # in one search
        far, knots = np.split(quantiles, [len(MUST_BE_FINITE_AT)])
        if not np.isfinite(self._function(far)).all():
            raise NotConverged("it is NaN, or beyond floating point, for values that have mass")
        knots = np.unique(knots)
        places = np.arange(POINTS_PER_KNOT * (len(knots) - 1) + 1) / POINTS_PER_KNOT
        grid = np.interp(places, np.arange(len(knots)), knots)
        return reduce(_denser_at_zeros, self._residuals, grid)

    @cached_property
    def _branches(self) -> list[_Branch]:
        """The branches, in the order of the base's values.

        The limit on turns guarantees a refusal for a wave that the grid cannot follow, unless the
        wave keeps in step with the grid and so looks slow.
        """
        grid = self._grid()
        values = self._function(grid)
        if np.isnan(values).any():
            raise NoExactSolution("it is NaN for some values that have mass")
        with np.errstate(invalid="ignore"):
            changes = np.diff(values)
            moving = np.flatnonzero(np.abs(changes) > VALUE_ROUNDING * np.abs(values[1:]))
        signs = np.sign(changes[moving]) if moving.size else np.ones(1)
        turns = np.flatnonzero(np.diff(signs))
        if len(turns) > MAX_TURNS:
            raise BudgetExceeded("it rises and falls too often")
        cuts = moving[turns] + 1
        if turns.size:
            bracket = grid[cuts - 1], grid[cuts], grid[moving[turns + 1] + 1]
            grid[cuts] = _turning_points(self._function, bracket, signs[turns])
            values[cuts] = self._function(grid[cuts])
        branches = []
        directions = signs[np.r_[0, turns + 1]].astype(int)
        for (first, last), sign in zip(
            pairwise([0, *cuts, len(grid) - 1]), directions, strict=True
        ):
            span = slice(first, last + 1)
            branches.append(_Branch(grid[span][::sign], values[span][::sign], sign > 0))
        return branches

    def _inverse(self, branch: _Branch, x: Array) -> Array:
        """Return the points of a branch at which the function passes these values."""
        points, values, _ = branch
        after = np.clip(np.searchsorted(values, x, side="right"), 1, len(points) - 1)
        return bisect(lambda u: self._function(u) > x, points[after - 1], points[after])

    def _mass_between(self, one: Array, other: Array) -> Array:
        """Return the base's mass between points in either order, from the nearer tail."""
        below_one, above_one = both_tails(self._base, one)
        below_other, above_other = both_tails(self._base, other)
        is_low = below_one + below_other < 1
        return np.abs(np.where(is_low, below_other - below_one, above_one - above_other))

    def tail(self, elements: Array, x: Array, upper: bool | Array) -> Array:
        """Return the probability on one side, which may differ from point to point."""
        total = np.zeros(len(x))
        for branch in self._branches:
            end = np.where(upper, branch.points[-1:], branch.points[:1])
            is_empty = np.where(upper, x >= branch.values[-1], x < branch.values[0])
            total += np.where(is_empty, 0, self._mass_between(end, self._inverse(branch, x)))
        return total

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density, leaving atoms out."""
        total = np.zeros(len(x))
        for branch in self._branches:
            if (inside := (x > branch.values[0]) & (x < branch.values[-1])).any():
                total[inside] += self._density_on(branch, x[inside])
        return total

    def _density_on(self, branch: _Branch, x: Array) -> Array:
        """Return p(u) / |f'(u)|, with the slope from a five-point central difference."""
        points, u = branch.points, self._inverse(branch, x)
        after = np.clip(np.searchsorted(branch.values, x), 1, len(points) - 1)
        to_nearer_end = np.abs(u[:, None] - points[[0, -1]]).min(axis=1)
        grid_step = np.abs(points[after] - points[after - 1])
        step = np.minimum(grid_step, to_nearer_end) / STENCIL_DIVISOR
        near, far = (self._function(u + k * step) - self._function(u - k * step) for k in (1, 2))
        with np.errstate(all="ignore"):
            slope = (8 * near - far) / (12 * step)
            density = self._base.density(only_element(u), u) / np.abs(slope)
        miss = np.abs(self._function(u) - x)
        jumped_over = miss > JUMP_SHARE * np.abs(near) + VALUE_ROUNDING * np.abs(x)
        return np.where(jumped_over, 0.0, density)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles. Those of a monotone function are its values at the base's."""
        if len(self._branches) == 1:
            rising = self._branches[0].rising
            return self._function(
                self._base_ppf(q if rising else 1 - np.maximum(q, LEAST_COMPLEMENT))
            )
        values = np.concatenate([branch.values for branch in self._branches])
        grid = np.unique(values[np.isfinite(values)])
        return quantiles_on_grid(lambda x, upper: self.tail(only_element(x), x, upper), grid, q)


def _turning_points(function: ScalarFunction, bracket: tuple[Array, ...], signs: Array) -> Array:
    """Return the maximum in each bracket of three points, or the minimum where the sign is -1."""
    with np.errstate(invalid="ignore"):  # SciPy divides 0 by 0 on a level top
        found = elementwise.find_minimum(
            lambda u, sign: -sign * function(u),
            bracket,
            args=(signs,),
            tolerances={"xrtol": TURN_TOLERANCE},
        )
    return np.where(np.isfinite(found.x), found.x, bracket[1])


def _denser_at_zeros(grid: Array, residual: ScalarFunction) -> Array:
    """Add points on each side of every zero of a residual, ever closer to it.

    This guarantees that a bump or a window round such a zero is seen, down to a billionth of a grid
    step. It does not see a residual that crosses zero twice within one step.
    """
    positive = residual(grid) > 0
    before = np.flatnonzero(np.diff(positive))
    if not before.size:
        return grid
    after = before + 1
    zeros = bisect(lambda u: (residual(u) > 0) == positive[after], grid[before], grid[after])
    offsets = OFFSETS_FROM_ZERO[:, None] * np.diff(grid)[before]
    return np.union1d(grid, np.clip([zeros - offsets, zeros + offsets], grid[0], grid[-1]))
