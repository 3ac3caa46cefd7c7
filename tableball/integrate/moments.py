"""Means and variances under a measure, with a verdict on whether they exist.

There are three steps. Probes along rays say which moments exist (`safeguards.existence`). The
measure's own nodes give those that they cover (`moment_sums`). Each of the others gets an integral
of its own, tilted towards where it lies (`tilting`).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from tableball import allowance, limits
from tableball.errors import BudgetExceeded, NotConverged, Refusal, RefusalKind, attempt, require
from tableball.expr.kernels import Array
from tableball.integrate.measure import Function, Measure
from tableball.integrate.moment_sums import (
    ABOVE_ZERO,
    Moments,
    MomentSums,
    disagreements,
    moment_sums,
)
from tableball.integrate.safeguards.existence import (
    ElementSizes,
    RowsAt,
    curved_ridge_points,
    finite_orders,
    grows_until_unknown,
    log_sizes_of,
    orders_on_curved_ridges,
)
from tableball.integrate.target import IMPOSSIBLE
from tableball.integrate.tilting import with_tilted_moments

# The tails are probed in the likeliest states: in a few, or in many if an element has a pole, an
# exponential or a shape, any of which may cost it a moment in only some of the states.
FEW_PROBED_STATES, MANY_PROBED_STATES = 8, 256
PROBE_COST = 30  # operations for each element at each probe
UNSEEN_MODES = 100.0  # a minor mode that was found stands for so many like it that were not
LEAST_LOG_WEIGHT = -1420.0  # that the square of the largest float can make up for
# As shares of the mean: the least sd that rounding lets one see, and the least error reported.
LEAST_VISIBLE_SD, LEAST_REPORTED_ERROR = 1e-14, 1e-16


class TailClues(NamedTuple):
    """What else is known of some elements, to tell whether their moments exist.

    Attributes
    ----------
    log_sizes, denominators : callable or None
        As in `ElementSizes`.
    orders : callable or None
        How many of each element's first two moments exist, given a point.
    exponential : bool
        Whether some element may outgrow every power of a coordinate.
    light : bool
        Whether the priors show that the moments exist, so that no curved ridge need be sought.
    """

    log_sizes: Function | None = None
    denominators: Function | None = None
    orders: Function | None = None
    exponential: bool = False
    light: bool = False


def moments(
    measure: Measure,
    conditional: Function,
    size: int,
    abrupt: bool = False,
    clues: TailClues | None = None,
) -> Moments:
    """Return the moments of some elements.

    Parameters
    ----------
    measure : Measure
    conditional : callable
        Gives the elements' means and variances at each of some points, stacked in that order.
    size : int
        The number of elements.
    abrupt : bool
        Whether they may have a step or a bump between the nodes, and so need their own integral.
    clues : TailClues, optional

    Returns
    -------
    Moments
        A mean that does not exist is NaN, and a variance that does not is inf. A variance that
        cannot be found, beside a mean that can, is NaN.
    """
    if (cells := size * len(measure.nodes(1).state)) > limits.MAX_MOMENT_VALUES:
        raise BudgetExceeded(
            f"its {size:,} elements have {cells:,} values at the nodes, too many to add"
        )
    clues = clues or TailClues()
    orders = existing_orders(measure, conditional, size, clues)
    found, uncovered, smooth = _at_own_nodes(measure, conditional, orders)
    tilt = partial(_tilted, measure, conditional, clues)

    asked = (uncovered | abrupt) & (orders == 2)
    outcome = attempt(tilt, found, asked, order=2)
    if _did_not_converge(outcome) and smooth and not abrupt:
        # The trouble is only in the tails, where the variance reaches further than the mean.
        means_only = tilt(found, asked, order=1)
        if np.isfinite(means_only.mean[asked]).all():
            outcome = means_only._replace(var=np.where(asked, np.nan, means_only.var))
    mean, var, error = tilt(require(outcome), orders == 1, order=1)

    mean, var = np.where(orders == 0, np.nan, mean), np.where(orders == 0, np.inf, var)
    if measure.axes:  # an error of exactly zero would claim a closed form
        error = error + (LEAST_REPORTED_ERROR * np.abs(np.nan_to_num(mean)) + ABOVE_ZERO)
    return Moments(mean, var, error)


def _did_not_converge(outcome: object) -> bool:
    return isinstance(outcome, Refusal) and outcome.kind is RefusalKind.NOT_CONVERGED


def _at_own_nodes(
    measure: Measure, conditional: Function, orders: Array
) -> tuple[Moments, Array, bool]:
    """Return the moments at the measure's own nodes, and which elements these do not cover.

    The last result says whether finer nodes agreed. If not, as at a kink, no element is covered.
    """
    size = len(orders)
    sums_at = partial(moment_sums, measure, conditional=conditional, size=size)

    def disagreement(coarse: MomentSums, fine: MomentSums) -> float:
        covered = ~fine.heavy_tailed & (orders == 2)
        return float(disagreements(coarse, fine, order=2)[covered].max(initial=0.0))

    outcome = attempt(measure.refine, sums_at, disagreement)
    if _did_not_converge(outcome):
        return sums_at(measure.nodes(1)).with_error(0.0), np.ones(size, dtype=bool), False
    sums, error = require(outcome)
    uncovered = sums.heavy_tailed | _has_outlying_variance(measure, conditional, sums)
    return sums.with_error(error), uncovered, True


def _tilted(
    measure: Measure,
    conditional: Function,
    clues: TailClues,
    found: Moments,
    asked: Array,
    order: int,
) -> Moments:
    """Return `found`, with the moments that are asked for, which do exist, integrated afresh."""
    if not asked.any():
        return found
    found = with_tilted_moments(found, measure, conditional, np.flatnonzero(asked), order)
    # Along a curved ridge, the integrand can leave the range of floats and still turn down.
    moment = found.var if order == 2 else found.mean
    if clues.exponential and not np.isfinite(moment[asked]).all():
        raise NotConverged("its moments lie partly beyond the range of floating point")
    return found


def _likeliest_states(measure: Measure, most: int) -> list[int]:
    nodes = measure.nodes(0)
    masses = np.bincount(nodes.state, nodes.weights)
    return np.argsort(-masses)[: min(most, np.count_nonzero(masses))].tolist()


def existing_orders(measure: Measure, conditional: Function, size: int, clues: TailClues) -> Array:
    """Return how many of each element's first two moments exist, in every likely state."""
    if not measure.axes:
        return np.full(size, 2)
    risky = clues.denominators or clues.orders or clues.exponential
    states = _likeliest_states(measure, MANY_PROBED_STATES if risky else FEW_PROBED_STATES)
    by_state = [_finite_orders_in(state, measure, conditional, size, clues) for state in states]
    return np.min(by_state, axis=0)


def _finite_orders_in(
    state: int, measure: Measure, conditional: Function, size: int, clues: TailClues
) -> Array:
    def in_state(function: Function) -> RowsAt:
        return lambda u: measure.map(function, u, np.full(u.shape[1], state), size)

    @in_state
    def log_density(u: Array, states: Array) -> Array:
        return measure.log_density(u, states) - measure.log_mass

    @in_state
    def log_sizes(u: Array, states: Array) -> Array:
        means, variances = conditional(u, states)
        sizes = np.hypot(means, np.sqrt(variances))
        if clues.log_sizes is None:
            return np.log(sizes)
        return log_sizes_of(sizes, partial(clues.log_sizes, u, states))

    rays, logs = measure.rays, measure.on_rays(state)
    denominators = None if clues.denominators is None else in_state(clues.denominators)
    orders = finite_orders(rays, logs, log_density, ElementSizes(log_sizes, denominators))
    if ((orders == 2) & grows_until_unknown(rays, logs, log_density, log_sizes)).any():
        raise NotConverged("its moments are still growing where its density is lost in rounding")
    if clues.exponential and not clues.light and orders.any():
        allowance.foresee(
            curved_ridge_points(len(measure.axes)) * (measure.cost + PROBE_COST * size)
        )
        orders = np.minimum(orders, orders_on_curved_ridges(rays, log_density, log_sizes, size))
    if clues.orders is not None:  # a moment that is lost given any possible point is lost
        given_probes = in_state(clues.orders)(rays.columns)[:, logs > IMPOSSIBLE]
        orders = np.minimum(orders, given_probes.min(axis=1, initial=2))
    return orders


def _has_outlying_variance(measure: Measure, conditional: Function, sums: MomentSums) -> Array:
    """Say which variances would notice a minor mode or a far tail that is too light for the nodes.

    It looks only at the modes that the search found, and at the probes of the rays.
    """
    size = len(sums.mean)
    if len(measure.axes) < 2:  # on a single axis, the nodes go everywhere
        return np.zeros(size, dtype=bool)
    ends_of_climbs, rays = measure.search.modes, measure.rays
    modes = ends_of_climbs.only(ends_of_climbs.converged)
    u = np.hstack([rays.columns, modes.place.T])
    mode_log_volumes = modes.log_mass - modes.height + np.log(UNSEEN_MODES)
    log_volumes = np.concatenate([rays.log_volumes.ravel(), mode_log_volumes])
    lowest_node = ends_of_climbs.height[0] - measure.log_mass - measure.integral.depth
    outlying_variance = np.zeros(size)
    for state in _likeliest_states(measure, FEW_PROBED_STATES):
        logs = np.concatenate([measure.on_rays(state), modes.height - measure.log_mass])
        log_weights = logs + log_volumes
        outlying = (logs < lowest_node) & (log_weights > LEAST_LOG_WEIGHT)
        if not outlying.any():
            continue
        states = np.full(outlying.sum(), state)
        means, variances = measure.map(conditional, u[:, outlying], states, size)
        with np.errstate(all="ignore"):
            log_squares = 2 * np.log(np.hypot(means - sums.mean[:, None], np.sqrt(variances)))
            terms = np.exp(log_squares + log_weights[outlying])
            outlying_variance += terms.sum(axis=1, where=log_squares < np.inf)
    rounding = (LEAST_VISIBLE_SD * sums.mean) ** 2 + ABOVE_ZERO
    return outlying_variance > measure.target.tolerance * sums.var + rounding
