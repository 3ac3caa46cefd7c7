"""The mean and variance of an expression given each outer point, from its group's nodes."""

from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.target import LARGEST_LOG
from tableball.marginals.plates.query import LOG_SIZE, VALUE, Chunk
from tableball.plates.grid import Errors, Grid, errors_of, normalised, worst_of
from tableball.plates.integrals import FARTHEST_SCORE

UNKNOWN_SHARE = 1e-3  # of a moment. If more lies beyond the rule, the moment is unknown
USELESS_ERROR = 0.1  # as it is if its rule is this far off, at a point too light to be checked
# It does not exist if its terms are within so many nats of their highest at 10²⁵ times the spread.
LEVEL_NATS, LOG_OF_FAR = 0.5, np.log(1e25)
ROUNDED_LOG_MASS = 1e12  # past which rounding alone could make the terms look level
LEAST_LOG = -700.0  # stands for the log of a distance of zero


class GroupMoments(NamedTuple):
    """Figures by element and point. A moment that is unknown is NaN, and a missing one is 0."""

    mean: Array
    var: Array
    error: Array  # as a share of the spread
    order: Array  # how many of the first two moments exist, as far as is known


class _Sum(NamedTuple):
    """The sum of the weights times a power of the distances from the mean."""

    total: Array
    errors: Errors
    is_known: Array
    is_endless: Array


def judged_moments(chunk: Chunk, is_trusting: bool, grid: Grid) -> tuple[list[Array], Errors]:
    """Return the `GroupMoments` on a grid, and the errors by which to refine it."""
    members = chunk.cohort.query_members
    weights = grid.weights[members]
    if chunk.conditional is None:
        values, variances = chunk.on_grid(grid, VALUE), np.zeros(1)
    else:
        values, variances = chunk.conditional.family.stats(*chunk.arguments(grid))
    mean = np.vecdot(np.where((weights > 0) & np.isfinite(values), values, 0.0), weights)
    log_sizes = np.log((values - mean[..., None]) ** 2 + variances) / 2
    if not (is_finite := log_sizes < np.inf).all():
        is_plain = chunk.conditional is None
        log_sizes = np.where(
            is_finite, log_sizes, chunk.on_grid(grid, LOG_SIZE) if is_plain else np.nan
        )

    # Further out a density may overflow to zero, which would cut a sum short unseen.
    log_sizes[log_sizes > LARGEST_LOG] = np.nan

    first = second = _summed(grid, members, log_sizes, power=2)
    if not second.is_known.all():
        # A distance has a kink at the mean, which its hypotenuse with a typical one has not.
        smooth = np.logaddexp(2 * log_sizes, 2 * _typical(log_sizes, weights)) / 2
        first = _summed(grid, members, smooth, power=1)
    order = 2.0 - second.is_endless - (second.is_endless & first.is_endless)
    mean = np.select([order == 0, first.is_known], [0.0, mean], np.nan)
    var = np.select([order < 2, second.is_known], [0.0, second.total], np.nan)

    def discounted(errors: Errors, kept: Array) -> Errors:
        roughness, truncation, reach = errors.squared() if is_trusting else errors
        return Errors(
            np.where(kept, np.abs(roughness), 0.0), np.where(kept, truncation, 0.0), reach
        )

    known = [discounted(each.errors, each.is_known) for each in (first, second)]
    error = np.max([each.roughness + each.truncation for each in known], axis=0)
    # A moment that is unknown may be found further out.
    sought = [discounted(each.errors, ~each.is_endless) for each in (first, second)]
    of_mass = discounted(grid.errors, np.ones(1, bool))
    return [*GroupMoments(mean, var, error, order)], worst_of(of_mass, *sought)


def _summed(grid: Grid, members: Array, log_sizes: Array, power: int) -> _Sum:
    log_terms = (grid.log_terms - grid.log_mass[..., None])[members] + power * log_sizes
    shares, log_total = normalised(log_terms)
    shares[log_total == -np.inf] = 0.0  # a constant has no spread to be wrong about
    is_unknown = np.isnan(log_terms)
    errors, total = errors_of(grid.rule, shares, is_unknown), np.exp(log_total)
    is_cut = ~(errors.truncation <= UNKNOWN_SHARE)
    is_endless = is_cut & (is_unknown.any(axis=-1) | (grid.rule.farthest >= FARTHEST_SCORE))
    if is_endless.any():
        is_endless &= grid.errors.truncation[members] <= UNKNOWN_SHARE
        is_endless &= np.abs(grid.log_mass[members]) < ROUNDED_LOG_MASS
        is_endless &= _is_level_far_out(log_terms, log_sizes, grid.weights[members])
    is_rough = np.abs(errors.roughness) + grid.errors.truncation[members] > USELESS_ERROR
    return _Sum(total, errors, ~is_cut & ~is_rough & (total < np.inf), is_endless)


def _typical(log_sizes: Array, weights: Array) -> Array:
    return np.vecdot(np.where(weights > 0, np.fmax(log_sizes, LEAST_LOG), 0.0), weights)[..., None]


def _is_level_far_out(log_terms: Array, log_sizes: Array, weights: Array) -> Array:
    """Say whether a sum's terms have not fallen off, though the values are beyond all reason."""
    known = np.fmax(log_terms, -np.inf)
    # Where the bulk itself overflows, as at a far outer point, nothing that is known is far out.
    is_far = log_sizes > _typical(np.fmin(log_sizes, LARGEST_LOG), weights) + LOG_OF_FAR
    return np.where(is_far, known, -np.inf).max(axis=-1) > known.max(axis=-1) - LEVEL_NATS
