"""Means and variances under a measure, with a verdict on whether they exist."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array, logsumexp
from tableball.quadrature.measure import Function, Measure, Nodes
from tableball.quadrature.problem import MAX_WORK, Diverges, Unresolved

MAX_SEPARATE = 64  # elements whose tails are followed one by one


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


def moments(measure: Measure, conditional: Function, size: int, abrupt: bool = False) -> Moments:
    """Return the moments of `size` elements, given their means and variances at each point.

    A mean that does not exist is NaN, and a variance that does not is inf. If the elements are
    `abrupt`, they may do something between the nodes, and get an integration of their own.
    """
    if (cells := size * len(measure.nodes(1).state)) > MAX_WORK / 20:
        raise Unresolved(
            f"its {size:,} elements have {cells:,} values at the nodes, too many to add"
        )

    def at(nodes: Nodes) -> _Sums:
        return _sums(measure, nodes, conditional, size)

    def gap(first: _Sums, second: _Sums) -> float:
        return _gap(first, second, ~second.heavy)

    try:
        sums, error = measure.settle(at, gap)
        awkward = sums.heavy | abrupt
    except Unresolved:  # perhaps a kink, which the nodes do not resolve
        sums, error, awkward = at(measure.nodes(1)), 0.0, np.ones(size, dtype=bool)
    found = Moments(sums.mean, sums.var, error * sums.spread)
    if awkward.any():
        _follow_tails(measure, conditional, np.flatnonzero(awkward), found)
    if measure.axes:  # never quite zero, which would claim a closed form
        found.error[:] += 1e-16 * np.abs(np.nan_to_num(found.mean)) + 1e-300
    return found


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
        died_out = outer < 0.1 * measure.problem.tolerance * var + 1e-300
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


def _follow_tails(measure: Measure, conditional: Function, elements: Array, found: Moments) -> None:
    """Integrate afresh, tilted by the moment, which diverges if that is infinite."""
    try:
        return _tilted(measure, conditional, elements, found, order=2)
    except Diverges:
        if len(elements) > MAX_SEPARATE:
            raise Unresolved(f"some of {len(elements):,} elements have no variance") from None
    if len(elements) > 1:
        for element in elements:
            _follow_tails(measure, conditional, np.array([element]), found)
        return None
    try:
        _tilted(measure, conditional, elements, found, order=1)
    except Diverges:
        found.mean[elements] = np.nan
    found.var[elements] = np.inf
    return None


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
    sums, error = tilted.settle(at, lambda first, second: _gap(first, second, everything, order))
    found.mean[elements], found.var[elements] = sums.mean, sums.var
    found.error[elements] = error * sums.spread
