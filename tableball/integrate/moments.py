"""Means and variances under a measure, with a verdict on whether they exist."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.measure import Function, Measure, Nodes
from tableball.integrate.safeguards.existence import (
    Integrand,
    Rows,
    finite_orders,
    log_sizes_of,
    orders_on_crests,
)
from tableball.integrate.target import IMPOSSIBLE, Diverges

MAX_SEPARATE = 64  # elements whose tails are followed one by one
# The far ends are probed in the likeliest states: in a few, or in many if an element has a pole,
# an exponential or a shape that only some state may turn against it.
FEW_STATES, MANY_STATES = 8, 256
# A minor mode that was found stands for others like it that were not.
UNSEEN_MODES = 100.0
LEAST_LOG_WEIGHT = -1420.0  # that the square of the largest float can make up for


class Moments(NamedTuple):
    """For each element: its mean, its variance, and the estimated error of the mean."""

    mean: Array
    var: Array
    error: Array


class _Sums(NamedTuple):
    mean: Array
    var: Array
    spread: Array  # a scale that needs only the first moment
    heavy: Array  # whether the second moment has not died out at the fringe


class Growth(NamedTuple):
    """What else is known of some elements, to tell whether their moments exist.

    The first two are as in `Integrand`. `orders` gives, at each point, how many of an element's
    first two moments exist given that point. An `exponential` element outgrows any power of
    some coordinate.
    """

    log_sizes: Function | None = None
    denominators: Function | None = None
    orders: Function | None = None
    exponential: bool = False


def moments(
    measure: Measure,
    conditional: Function,
    size: int,
    abrupt: bool = False,
    growth: Growth | None = None,
) -> Moments:
    """Return the moments of `size` elements, given their means and variances at each point.

    A mean that does not exist is NaN, and a variance that does not is inf. A variance that cannot
    be found, beside a mean that can, is NaN. If the elements are `abrupt`, they may do something
    between the nodes, and get an integration of their own.
    """
    if (cells := size * len(measure.nodes(1).state)) > limits.MAX_MOMENT_VALUES:
        raise NotConverged(
            f"its {size:,} elements have {cells:,} values at the nodes, too many to add"
        )

    def at(nodes: Nodes) -> _Sums:
        return _sums(measure, nodes, conditional, size)

    def gap(first: _Sums, second: _Sums) -> float:
        return _gap(first, second, ~second.heavy & (orders == 2))

    orders = _finite_orders(measure, conditional, size, growth or Growth())
    try:
        (sums, error), settled = measure.refine(at, gap), True
        awkward = sums.heavy | abrupt | _has_outlying_spread(measure, conditional, sums)
    except NotConverged:  # perhaps a kink, which the nodes do not resolve
        sums, error, settled = at(measure.nodes(1)), 0.0, False
        awkward = np.ones(size, dtype=bool)
    found = Moments(sums.mean, sums.var, error * sums.spread)

    def follow(asked: Array, order: int) -> None:
        if asked.any():
            _follow_tails(measure, conditional, np.flatnonzero(asked), found, order)
            # Along a crest, the integrand can leave the range of floats and still turn down.
            figure = found.var if order == 2 else found.mean
            if growth and growth.exponential and not np.isfinite(figure[asked]).all():
                raise NotConverged("its moments lie partly beyond the range of floating point")

    awkward &= orders == 2
    try:
        follow(awkward, 2)
    except NotConverged:
        if abrupt or not settled:  # the trouble is not only in the tails
            raise
        follow(awkward, 1)
        if not np.isfinite(found.mean[awkward]).all():
            raise
        found.var[awkward] = np.nan
    follow(orders == 1, 1)
    found.mean[orders == 0], found.var[orders == 0] = np.nan, np.inf
    if measure.axes:  # never quite zero, which would claim a closed form
        found.error[:] += 1e-16 * np.abs(np.nan_to_num(found.mean)) + 1e-300
    return found


def _likeliest_states(measure: Measure, most: int = FEW_STATES) -> Array:
    nodes = measure.nodes(0)
    masses = np.bincount(nodes.state, nodes.weights)
    return np.argsort(-masses)[: min(most, np.count_nonzero(masses))]


def _finite_orders(measure: Measure, conditional: Function, size: int, growth: Growth) -> Array:
    """Return how many of each element's first two moments exist, in every likely state."""
    if not measure.axes:
        return np.full(size, 2)

    def log_sizes(u: Array, state: Array) -> Array:
        means, variances = conditional(u, state)
        sizes = np.hypot(means, np.sqrt(variances))
        if growth.log_sizes is None:
            return np.log(sizes)
        return log_sizes_of(sizes, partial(growth.log_sizes, u, state))

    def in_state(state: int) -> Array:
        def rows(function: Function) -> Rows:
            return lambda u: measure.map(function, u, np.full(u.shape[1], state), size)

        density = rows(lambda u, state: measure.log_density(u, state) - measure.log_mass)
        integrand = Integrand(rows(log_sizes), growth.denominators and rows(growth.denominators))
        orders = finite_orders(measure.rays, measure.on_rays(state), density, integrand)
        if growth.exponential and orders.any():
            crests = orders_on_crests(measure.rays, density, integrand.log_sizes, size)
            orders = np.minimum(orders, crests)
        if growth.orders is not None:  # a moment that is lost at any possible point is lost
            given = rows(growth.orders)(measure.rays.columns)[
                :, measure.on_rays(state) > IMPOSSIBLE
            ]
            orders = np.minimum(orders, given.min(axis=1, initial=2))
        return orders

    risky = growth.denominators or growth.orders or growth.exponential
    states = _likeliest_states(measure, MANY_STATES if risky else FEW_STATES)
    return np.min([in_state(state) for state in states.tolist()], axis=0)


def _has_outlying_spread(measure: Measure, conditional: Function, sums: _Sums) -> Array:
    """Say which variances would notice a minor mode or a far end, too light for the nodes."""
    size = len(sums.mean)
    if len(measure.axes) < 2:  # on a single axis, the nodes go everywhere
        return np.zeros(size, dtype=bool)
    rays, peaks = measure.rays, measure.search.peaks.only(measure.search.peaks.settled)
    u = np.hstack([rays.columns, peaks.place.T])
    volumes = peaks.log_mass - peaks.height + np.log(UNSEEN_MODES)
    volumes = np.r_[rays.log_volumes.ravel(), volumes]
    floor = measure.search.peaks.height[0] - measure.log_mass - measure.integral.depth
    shares = np.zeros(size)
    for state in _likeliest_states(measure).tolist():
        states = np.full(u.shape[1], state)
        logs = np.r_[measure.on_rays(state), peaks.height - measure.log_mass]
        outlying = (logs < floor) & (logs + volumes > LEAST_LOG_WEIGHT)
        if not outlying.any():
            continue
        means, variances = measure.map(conditional, u[:, outlying], states[outlying], size)
        log_weights = (logs + volumes)[outlying]
        with np.errstate(all="ignore"):
            squares = 2 * np.log(np.hypot(means - sums.mean[:, None], np.sqrt(variances)))
            shares += np.nansum(
                np.exp(np.where(squares < np.inf, squares, np.nan) + log_weights), 1
            )
    return shares > measure.target.tolerance * sums.var + (1e-14 * sums.mean) ** 2 + 1e-300


def _sums(measure: Measure, nodes: Nodes, conditional: Function, size: int) -> _Sums:
    """Add up over the nodes, a few at a time, so that memory does not grow with their number."""
    weights, step = nodes.weights, measure.batch_size(size)
    means = _typical(measure, nodes, conditional, size)[0]
    # Distances from a typical value keep their digits, and a constant comes out exactly.
    origin = np.nan_to_num(np.sort(means)[:, [means.shape[1] // 2]], posinf=0, neginf=0)

    def add_up(fringe: Array, forgiven: Array | None) -> tuple[Array, Array, float]:
        totals, lost_weight, heaviest_lost = np.zeros((4, size)), np.zeros(size), -np.inf
        for start in range(0, len(weights), step):
            some = slice(start, start + step)
            means, variances = measure.map(conditional, nodes.u[:, some], nodes.state[some], size)
            gaps, own = means - origin, weights[some]
            distances = np.sqrt(gaps * gaps + variances)
            if not np.isfinite(distances).all():
                distances = np.hypot(gaps, np.sqrt(variances))  # slower, but does not overflow
                lost = ~np.isfinite(distances)
                lost_weight += lost @ (own + 1e-300)
                slight = (lost & (own < 1e-11)).any(axis=0)
                heaviest_lost = nodes.log_weights[some][slight].max(initial=heaviest_lost)
                if forgiven is not None:
                    gaps[lost & forgiven] = distances[lost & forgiven] = 0.0
            squares = (distances * np.sqrt(own)) ** 2
            outer = squares[:, fringe[some]].sum(axis=1)
            totals += gaps @ own, distances @ own, squares.sum(axis=1), outer
        return totals, lost_weight, heaviest_lost

    with np.errstate(all="ignore"):
        totals, lost_weight, heaviest_lost = add_up(nodes.fringe, None)
        forgiven = (lost_weight > 0) & (lost_weight < 1e-11) & bool(measure.axes)
        if forgiven.any():
            # Far out, a value may overflow or round onto a pole. It is left out, and what lies
            # just inside it shows whether that mattered.
            fringe = nodes.fringe | (nodes.log_weights < heaviest_lost + 3)
            totals = add_up(fringe, forgiven[:, None])[0]
        shift, spread, squares, outer = totals
        var = np.where(
            np.isinf(shift) | np.isinf(squares), np.inf, np.maximum(squares - shift**2, 0)
        )
        died_out = outer < 0.1 * measure.target.tolerance * var + 1e-300
        heavy = ((lost_weight == 0) | forgiven) & ~died_out
    return _Sums(origin[:, 0] + shift, var, spread, heavy)


def _typical(measure: Measure, nodes: Nodes, conditional: Function, size: int) -> Array:
    typical = np.searchsorted(np.cumsum(nodes.weights), np.linspace(0.05, 0.95, 19))
    return measure.map(conditional, nodes.u[:, typical], nodes.state[typical], size)


def _gap(first: _Sums, second: _Sums, which: Array, order: int = 2) -> float:
    with np.errstate(all="ignore"):
        sd = np.sqrt(second.var)
        scale = np.where(np.isfinite(sd) & (order == 2), sd, second.spread)
        scale = np.where(np.isfinite(scale), scale, np.abs(second.mean))
        gaps = np.abs(first.mean - second.mean)
        if order == 2:
            gaps = np.fmax(gaps, np.abs(np.sqrt(first.var) - sd))
        gaps = gaps / (scale + 1e-8 * np.abs(second.mean) + 1e-100)
    return float(np.fmax.reduce(gaps[which], initial=0.0))


def _follow_tails(
    measure: Measure, conditional: Function, elements: Array, found: Moments, order: int = 2
) -> None:
    """Integrate afresh, tilted by the moment of this order, which diverges if that is infinite."""
    try:
        _tilted(measure, conditional, elements, found, order)
    except Diverges:
        if len(elements) > MAX_SEPARATE:
            raise NotConverged(f"some of {len(elements):,} elements have no variance") from None
        if len(elements) > 1:
            for element in elements:
                _follow_tails(measure, conditional, np.array([element]), found, order)
        elif order == 2:
            _follow_tails(measure, conditional, elements, found, order=1)
        else:
            found.mean[elements] = np.nan
    if order == 1:
        found.var[elements] = np.inf


def _tilted(
    measure: Measure, conditional: Function, elements: Array, found: Moments, order: int
) -> None:
    def parts(u: Array, state: Array) -> Array:
        return measure.map(conditional, u, state, len(found.mean))[:, elements]

    means, variances = _typical(measure, measure.nodes(1), parts, len(elements))
    scale = np.sqrt(means.var(axis=1) + np.median(variances, axis=1))[:, None]
    scale = np.where(scale > 0, scale, 1.0)
    origin = np.median(means, axis=1)[:, None] - scale  # off centre, so the tilt sees odd moments

    def log_tilt(u: Array, state: Array) -> Array:
        means, variances = parts(u, state)
        distances = np.hypot(means - origin, np.sqrt(variances)) / scale
        return order * np.log(np.hypot(1, np.hypot.reduce(distances, axis=0)))

    def log_density(u: Array, state: Array) -> Array:
        logs = measure.log_density(u, state)
        return np.where(logs > -np.inf, logs + log_tilt(u, state), logs)

    def at(nodes: Nodes) -> _Sums:
        log_weights = nodes.log_weights - measure.map(log_tilt, nodes.u, nodes.state)
        plain = nodes._replace(log_weights=log_weights - logsumexp(log_weights))
        return _sums(measure, plain, parts, len(elements))

    everything = np.ones(len(elements), dtype=bool)
    tilted = replace(
        measure,
        log_density=log_density,
        cost=3 * measure.cost + len(found.mean),
        width=max(measure.width, len(found.mean)),
    )
    sums, error = tilted.refine(at, lambda first, second: _gap(first, second, everything, order))
    found.mean[elements], found.var[elements] = sums.mean, sums.var
    found.error[elements] = error * sums.spread
