"""Add up means and variances over weighted nodes.

At each node an element has a mean and a variance of its own, given the node, and the law of total
variance combines them. The sums are taken about a typical value, which is the shifted data
algorithm: it keeps their digits, and a constant comes out exactly.

Reference: Chan, Golub and LeVeque (1983), Algorithms for computing the sample variance.
"""

from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.measure import Function, Measure, Nodes

_TYPICAL_SHARES = np.linspace(0.05, 0.95, 19)  # of the weight, at which typical nodes are taken
# Far out, a value may overflow or round onto a pole. Such nodes are left out if all together they
# have less than this weight. The nodes up to so many nats heavier then count as fringe, and show
# whether that mattered.
MAX_SKIPPED_WEIGHT, SKIPPED_FRINGE_NATS = 1e-11, 3
FRINGE_SHARE = 0.1  # of the tolerance, which is the most that the fringe may add to a variance
ABOVE_ZERO = 1e-300  # added where a zero would be taken for something else

# An error is measured against the sd, but never against less than this share of the mean, which is
# what rounding allows, or than this absolute floor.
LEAST_RELATIVE_SCALE, LEAST_ABSOLUTE_SCALE = 1e-8, 1e-100


class Moments(NamedTuple):
    """For each element: its mean, its variance, and the estimated error of the mean."""

    mean: Array
    var: Array
    error: Array


class MomentSums(NamedTuple):
    """What one set of nodes gives for each element."""

    mean: Array
    var: Array
    deviation: Array  # the mean distance from a typical value: a scale that needs no variance
    heavy_tailed: Array  # whether the second moment has not died out at the fringe of the nodes

    def with_error(self, error: float) -> Moments:
        """Return the moments, given their error as a share of each element's scale."""
        return Moments(self.mean, self.var, error * self.deviation)


class _Totals(NamedTuple):
    """Weighted sums for each element. Distances are from its typical value."""

    shift: Array
    distance: Array
    square: Array
    square_at_fringe: Array
    non_finite_weight: Array  # of the nodes at which the element is not finite
    heaviest_skippable: float  # the greatest log weight of such a node that is light enough to skip


def typical_values(measure: Measure, nodes: Nodes, conditional: Function, size: int) -> Array:
    """Return the elements' means and variances at a few nodes, evenly spread by weight."""
    typical = np.searchsorted(np.cumsum(nodes.weights), _TYPICAL_SHARES)
    return measure.map(conditional, nodes.u[:, typical], nodes.state[typical], size)


def moment_sums(measure: Measure, nodes: Nodes, conditional: Function, size: int) -> MomentSums:
    """Return the moments of `size` elements, given their means and variances at each point."""
    means, _ = typical_values(measure, nodes, conditional, size)
    median = np.sort(means)[:, means.shape[1] // 2]
    origin = np.nan_to_num(median, posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        totals = _add_up(measure, nodes, conditional, origin, skipping=np.zeros(size, dtype=bool))
        finite = totals.non_finite_weight == 0
        skipping = ~finite & (totals.non_finite_weight < MAX_SKIPPED_WEIGHT)
        if not measure.axes:  # in a plain sum, an infinite value is truly infinite
            skipping[:] = False
        if skipping.any():
            beside_skipped = nodes.log_weights < totals.heaviest_skippable + SKIPPED_FRINGE_NATS
            nodes = nodes._replace(fringe=nodes.fringe | beside_skipped)
            totals = _add_up(measure, nodes, conditional, origin, skipping)
        var = np.maximum(totals.square - totals.shift**2, 0)
        var[np.isinf(totals.shift) | np.isinf(totals.square)] = np.inf
        allowed = FRINGE_SHARE * measure.target.tolerance * var + ABOVE_ZERO
        died_out = totals.square_at_fringe < allowed
    return MomentSums(origin + totals.shift, var, totals.distance, (finite | skipping) & ~died_out)


def _add_up(
    measure: Measure, nodes: Nodes, conditional: Function, origin: Array, skipping: Array
) -> _Totals:
    """Go through the nodes a few at a time, so that memory does not grow with their number.

    The elements that are `skipping` leave out the nodes at which they are not finite.
    """
    size, all_weights = len(origin), nodes.weights
    shift, distance, square, square_at_fringe, non_finite_weight = (
        np.zeros(size) for _ in range(5)
    )
    heaviest_skippable = -np.inf
    at_once = measure.batch_size(size)
    for done in range(0, len(all_weights), at_once):
        batch = slice(done, done + at_once)
        weights = all_weights[batch]
        means, variances = measure.map(conditional, nodes.u[:, batch], nodes.state[batch], size)
        shifts = means - origin[:, None]
        distances = np.sqrt(shifts * shifts + variances)
        if not np.isfinite(distances).all():
            distances = np.hypot(shifts, np.sqrt(variances))  # slower, but does not overflow
            non_finite = ~np.isfinite(distances)
            non_finite_weight += non_finite @ (weights + ABOVE_ZERO)  # a weight may underflow
            skippable = non_finite.any(axis=0) & (weights < MAX_SKIPPED_WEIGHT)
            heaviest_skippable = nodes.log_weights[batch][skippable].max(initial=heaviest_skippable)
            skipped = non_finite & skipping[:, None]
            shifts[skipped] = distances[skipped] = 0.0
        squares = (distances * np.sqrt(weights)) ** 2
        shift += shifts @ weights
        distance += distances @ weights
        square += squares.sum(axis=1)
        square_at_fringe += squares[:, nodes.fringe[batch]].sum(axis=1)
    return _Totals(shift, distance, square, square_at_fringe, non_finite_weight, heaviest_skippable)


def disagreements(coarse: MomentSums, fine: MomentSums, order: int) -> Array:
    """Return how far two results differ, in each element's mean and, if `order` is 2, in its sd.

    The unit is the sd or, failing that, the mean deviation. A difference that is NaN counts as 0.
    """
    with np.errstate(all="ignore"):
        differences, scale = np.abs(coarse.mean - fine.mean), fine.deviation
        if order == 2:
            sd = np.sqrt(fine.var)
            differences = np.fmax(differences, np.abs(np.sqrt(coarse.var) - sd))
            scale = np.where(np.isfinite(sd), sd, scale)
        scale = np.where(np.isfinite(scale), scale, np.abs(fine.mean))
        scale = scale + LEAST_RELATIVE_SCALE * np.abs(fine.mean) + LEAST_ABSOLUTE_SCALE
        return np.fmax(differences / scale, 0.0)
