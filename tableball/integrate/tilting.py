"""Find a moment by integrating afresh, with the density tilted towards where the moment lies.

Nodes that were placed for a density p may not reach where f² p is large. So the integrator is run
again on about (1 + f²) p, and the tilt is divided out of the new nodes' weights. This is the idea
of importance sampling, with quadrature in place of draws. The tilted integral has all the usual
checks, and diverges if the moment is infinite.

Reference: Tierney and Kadane (1986), Accurate approximations for posterior moments and marginal
densities, who likewise fit the numerator of a moment apart from its denominator.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tableball import allowance, limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.measure import Function, Measure, Nodes
from tableball.integrate.moment_sums import (
    Moments,
    MomentSums,
    disagreements,
    moment_sums,
    typical_values,
)
from tableball.integrate.target import Diverges

TILTED_COST = 3  # densities: the density itself, and about two for the elements' moments


def with_tilted_moments(
    found: Moments, measure: Measure, conditional: Function, elements: Array, order: int
) -> Moments:
    """Return `found`, with the moments of some elements taken from a tilted integral.

    With an `order` of 2 that is for their means and variances. With 1 it is for their means alone,
    and their variances are inf. A moment that diverges is inf or NaN, as for `moments`.
    """
    try:
        tilted = _tilted_moments(measure, conditional, len(found.mean), elements, order)
    except Diverges:
        return _after_divergence(found, measure, conditional, elements, order)
    var = tilted.var if order == 2 else np.inf
    return _updated(found, elements, tilted.mean, var, tilted.error)


def _after_divergence(
    found: Moments, measure: Measure, conditional: Function, elements: Array, order: int
) -> Moments:
    """Find out which of the elements diverge, and at which order."""
    if len(elements) > limits.MAX_SEPARATE_TILTS:
        raise NotConverged(f"some of {len(elements):,} elements have no variance") from None
    if len(elements) > 1:
        for alone in elements[:, None]:
            found = with_tilted_moments(found, measure, conditional, alone, order)
        return found
    if order == 2:
        return with_tilted_moments(found, measure, conditional, elements, order=1)
    return _updated(found, elements, np.nan, np.inf, found.error[elements])


def _updated(
    found: Moments, elements: Array, mean: ArrayLike, var: ArrayLike, error: ArrayLike
) -> Moments:
    updated = Moments(*map(np.copy, found))
    updated.mean[elements], updated.var[elements], updated.error[elements] = mean, var, error
    return updated


def _tilted_moments(
    measure: Measure, conditional: Function, size: int, elements: Array, order: int
) -> Moments:
    def of_elements(u: Array, state: Array) -> Array:
        return measure.map(conditional, u, state, size)[:, elements]

    log_tilt = _log_tilt(measure, of_elements, len(elements), order)

    def tilted_log_density(u: Array, state: Array) -> Array:
        allowance.charge(measure.cost * len(state))  # the meter misses the blocks' own work
        logs = measure.log_density(u, state)
        return np.where(logs > -np.inf, logs + log_tilt(u, state), logs)

    def sums_at(nodes: Nodes) -> MomentSums:
        log_weights = nodes.log_weights - measure.map(log_tilt, nodes.u, nodes.state)
        untilted = nodes._replace(log_weights=log_weights - logsumexp(log_weights))
        return moment_sums(measure, untilted, of_elements, len(elements))

    def disagreement(coarse: MomentSums, fine: MomentSums) -> float:
        return float(disagreements(coarse, fine, order).max())

    tilted = replace(
        measure,
        log_density=tilted_log_density,
        cost=TILTED_COST * measure.cost + size,
        width=max(measure.width, size),
    )
    sums, error = tilted.refine(sums_at, disagreement)
    return sums.with_error(error)


def _log_tilt(measure: Measure, conditional: Function, size: int, order: int) -> Function:
    """Return the log of (1 + d²)^(order / 2), where d is the elements' standardised distance."""
    means, variances = typical_values(measure, measure.nodes(1), conditional, size)
    scale = np.sqrt(means.var(axis=1) + np.median(variances, axis=1))[:, None]
    scale = np.where(scale > 0, scale, 1.0)
    origin = np.median(means, axis=1)[:, None] - scale  # off centre, so the tilt sees odd moments

    def log_tilt(u: Array, state: Array) -> Array:
        means, variances = conditional(u, state)
        distances = np.hypot(means - origin, np.sqrt(variances)) / scale
        return order * np.log(np.hypot(1, np.hypot.reduce(distances, axis=0)))

    return log_tilt
