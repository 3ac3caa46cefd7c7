"""Means and variances on a plate: over each group's nodes, and then over the outer points."""

from functools import partial

import numpy as np
from scipy import special

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.importance.moments import weighted_moments
from tableball.integrate.moments import TailClues, moments
from tableball.marginals.empirical import checked
from tableball.marginals.mixture import midpoints
from tableball.marginals.moment_existence import is_exponential
from tableball.marginals.plates.query import INNER_SHARE, Chunk, PlateQuery
from tableball.plates.grid import Errors, Grid, errors_of, normalised, worst_of
from tableball.plates.integrals import FARTHEST_SCORE
from tableball.solving.part import MAX_BLOCK_ERROR

# As shares of a moment that lie beyond the rule: one that leaves it unknown, and one that shows
# its terms not to fall at all.
UNKNOWN_SHARE, ENDLESS_SHARE = 1e-3, 10.0
CHECKED_NODES = 128  # evenly spread by weight. The masses were checked at all of them
MORE_POINTS = 4  # the factor by which the weighted points grow, until they are enough


def plate_moments(query: PlateQuery) -> Array:
    """Return the means, variances and errors of all the elements."""
    with np.errstate(all="ignore"):
        found = _by_sampling(query) if query.part.sampled else _by_quadrature(query)
    return found[:, query.rows]


def _given_points(query: PlateQuery, u: Array, state: Array) -> Array:
    """Return the means, the variances and the relative errors, each by row and point."""
    point, pieces = query.part.point(u, state), []
    allowed = INNER_SHARE * query.tolerance
    for chunk in query.chunks:
        pieces.append(np.empty((3, chunk.size, len(state))))
        judge = partial(_judged, chunk)
        for points, (means, variances), errors, _ in chunk.settled(
            point, len(state), judge, allowed
        ):
            pieces[-1][..., points] = np.broadcast_arrays(means, variances, errors)
    return np.concatenate(pieces, axis=1)


def _by_quadrature(query: PlateQuery) -> Array:
    measure, size = query.part.measure, sum(chunk.size for chunk in query.chunks)
    nodes = measure.nodes(0)
    typical, counts = np.unique(
        np.searchsorted(np.cumsum(nodes.weights), midpoints(CHECKED_NODES)), return_counts=True
    )
    given = partial(_given_points, query)
    at_nodes = measure.map(given, nodes.u[:, typical], nodes.state[typical], size)
    if len(nodes.state) == 1:
        mean, var, error = *at_nodes[:2, :, 0], np.zeros(size)
    else:
        clues = TailClues(exponential=is_exponential(query.part, query.expr))
        mean, var, error = moments(measure, lambda u, state: given(u, state)[:2], size, clues=clues)
    if (np.isnan(mean) & np.isnan(var)).any():
        raise NotConverged("its moments lie too far out in its tails to be found")
    inner_error = _inner_error(query, at_nodes[2], counts / CHECKED_NODES)
    scale = np.where(np.isfinite(var), np.sqrt(var), np.abs(mean))
    return np.stack([mean, var, error + inner_error * scale])


def _by_sampling(query: PlateQuery) -> Array:
    measure, size = query.part.sampled, sum(chunk.size for chunk in query.chunks)
    assert measure is not None
    tolerance, rng = measure.sampling.tolerance, np.random.default_rng(0)
    is_bounded = bool(np.isfinite(query.expr.range[:2]).all())
    count = measure.first_points
    while True:
        u, state, log_ratios = measure.weighted_points(np.arange(count), rng)
        means, variances, errors = measure.map(partial(_given_points, query), u, state, size).copy()
        weights = special.softmax(log_ratios)
        weightless = weights < np.finfo(float).eps
        means[:, weightless], variances[:, weightless] = means[:, [weights.argmax()]], 0.0
        found = weighted_moments(means, weights, tolerance, is_bounded, variances)
        if (found[2] <= tolerance * np.sqrt(found[1])).all() or count == len(measure.sample):
            break
        count = min(MORE_POINTS * count, len(measure.sample))
    found[2] += (measure.bias + _inner_error(query, errors, weights)) * np.sqrt(found[1])
    return checked(found, np.where(np.isnan(found[1]), 1, 2))


def _inner_error(query: PlateQuery, errors: Array, weights: Array) -> Array:
    """Return the posterior mean of each row's error, or refuse if any is too large."""
    mean_errors = np.fmin(errors, MAX_BLOCK_ERROR) @ weights
    if not mean_errors.max() <= max(query.tolerance, limits.COARSE_TOLERANCE):
        raise NotConverged("the integrals for its moments do not converge in some group")
    return mean_errors


def _judged(chunk: Chunk, grid: Grid) -> tuple[list[Array], Errors]:
    """Return the means and variances on a grid, with the errors of the terms that make them."""
    members = chunk.cohort.query_members
    weights = grid.weights[members]
    log_weights = (grid.log_terms - grid.log_mass[..., None])[members]
    if chunk.conditional is None:
        values, variances = chunk.on_grid(grid, 0), np.zeros(1)
    else:
        values, variances = chunk.conditional.family.stats(*chunk.arguments(grid))
    mean = np.vecdot(np.where(weights > 0, values, 0.0), weights)
    log_sizes = np.log((values - mean[..., None]) ** 2 + variances) / 2
    if not (is_known := log_sizes < np.inf).all():
        is_plain = chunk.conditional is None
        log_sizes = np.where(is_known, log_sizes, chunk.on_grid(grid, 1) if is_plain else np.nan)

    log_variance, of_variance = _sum_and_errors(grid, log_weights + 2 * log_sizes)
    var, errors = np.exp(log_variance), worst_of(grid.errors, of_variance)
    if not (of_variance.truncation <= UNKNOWN_SHARE).all():
        _, of_mean = _sum_and_errors(grid, log_weights + log_sizes)
        mean = np.where(of_mean.truncation <= UNKNOWN_SHARE, mean, np.nan)
        var = np.where(of_variance.truncation <= UNKNOWN_SHARE, var, np.nan)
        if grid.rule.farthest >= FARTHEST_SCORE:
            var[of_variance.truncation > ENDLESS_SHARE] = np.inf
            # A moment that is missing has no error.
            errors = worst_of(grid.errors, _only(of_variance, var), _only(of_mean, mean))
    return [mean, var], errors


def _sum_and_errors(grid: Grid, log_terms: Array) -> tuple[Array, Errors]:
    shares, log_total = normalised(log_terms)
    shares[log_total == -np.inf] = 0.0  # a constant has no spread to be wrong about
    return log_total, errors_of(grid.rule, shares, np.isnan(log_terms))


def _only(errors: Errors, moment: Array) -> Errors:
    roughness, truncation = (np.where(np.isfinite(moment), x, 0.0) for x in errors[:2])
    return Errors(roughness, truncation, errors.reach)
