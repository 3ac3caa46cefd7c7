"""Means and variances on a plate: over each group's nodes, and then over the outer points."""

from functools import partial

import numpy as np
from scipy import special

from tableball import allowance, limits
from tableball.errors import BudgetExceeded, NotConverged
from tableball.expr.arrays import systematic_sample
from tableball.expr.kernels import Array
from tableball.integrate.importance.moments import weighted_moments
from tableball.integrate.moments import TailClues, moments
from tableball.integrate.safeguards.existence import curved_ridge_points
from tableball.marginals.moment_existence import check_spreads, is_exponential
from tableball.marginals.plates.group_moments import GroupMoments, judged_moments
from tableball.marginals.plates.query import INNER_SHARE, PlateQuery
from tableball.plates.integrals import UNRESOLVED

CHECKED_NODES = 32  # evenly spread by weight. The masses were checked at all of them
FAR_COST = 10  # of the moments at a far probe, in multiples of the plate's usual cost
MORE_POINTS = 4  # the factor by which the weighted points grow, until they are enough
# Heavy tails may take an integral for each element. All together may use so many times the
# measure's own nodes, and some more for the probes.
MOST_PASSES, PROBED_POINTS = 12, 3_000


def plate_moments(query: PlateQuery) -> Array:
    """Return the means, variances and errors of all the elements."""
    nodes = query.part.measure.rough_nodes()
    typical, counts = systematic_sample(nodes.weights, CHECKED_NODES)
    u, state, given = nodes.u[:, typical], nodes.state[typical], _GivenPoints(query)
    with np.errstate(all="ignore"):
        strict = given.at(u, state)
        errors = np.fmin(strict.error, UNRESOLVED)
        if len(nodes.state) == 1:
            mean, var, error = strict.mean[:, 0], strict.var[:, 0], np.zeros(given.size)
        else:
            # Rules that take the terms to be smooth are used if they match those that do not.
            given.is_trusting = True
            gaps = _gaps(strict, given.at(u, state))
            given.is_trusting = (gaps @ counts).max() <= CHECKED_NODES * given.allowed
            errors += gaps if given.is_trusting else 0.0
            mean, var, error = (_by_sampling if query.part.sampled else _by_quadrature)(
                query, given
            )
        inner_errors = errors @ counts / CHECKED_NODES
        if not inner_errors.max() <= max(query.tolerance, limits.COARSE_TOLERANCE):
            raise NotConverged("the integrals for its moments do not converge in some group")
        mean, var = (
            np.where(given.orders < 1, np.nan, mean),
            np.where(given.orders < 2, np.inf, var),
        )
        if (np.isnan(mean) & np.isnan(var)).any():
            raise NotConverged("its moments lie too far out in its tails to be found")
        scale = np.where(np.isfinite(var), np.sqrt(var), np.abs(mean))
    return np.stack([mean, var, error + inner_errors * scale])[:, query.rows]


class _GivenPoints:
    """The moments of all the chunks' elements, as a function of outer points.

    Attributes
    ----------
    orders : ndarray
        The fewest moments that each element has had at any point, however little weight that had.
    """

    def __init__(self, query: PlateQuery) -> None:
        self._query, self.is_trusting = query, False
        self.size, self.allowed = sum(x.size for x in query.chunks), INNER_SHARE * query.tolerance
        if not query.part.sampled:  # moments converge far faster than a cdf
            self.allowed = min(self.allowed, INNER_SHARE * query.part.measure.target.tolerance)
        self.orders = np.full(self.size, 2.0)
        self._points_left = MOST_PASSES * len(query.part.measure.nodes(1).state) + PROBED_POINTS

    def at(self, u: Array, state: Array) -> GroupMoments:
        self._points_left -= len(state)
        if self._points_left < 0:
            raise BudgetExceeded("its tails are too heavy for its moments to be found in good time")
        point, pieces = self._query.part.point(u, state), []
        for chunk in self._query.chunks:
            pieces.append(np.empty((len(GroupMoments._fields), chunk.size, len(state))))
            judge = partial(judged_moments, chunk, self.is_trusting)
            for points, figures, *_ in chunk.settled(point, len(state), judge, self.allowed):
                pieces[-1][..., points] = figures
        found = GroupMoments(*np.concatenate(pieces, axis=1))
        self.orders = np.minimum(self.orders, found.order.min(axis=1, initial=2))
        return found

    def __call__(self, u: Array, state: Array) -> Array:
        return np.stack(self.at(u, state)[:2])


def _gaps(strict: GroupMoments, other: GroupMoments) -> Array:
    """Return how far two results differ in their means and sds, as shares of the spread."""
    sd = np.sqrt(strict.var)
    gaps = np.abs(strict.mean - other.mean) + np.abs(sd - np.sqrt(other.var))
    return np.nan_to_num(gaps / np.where(sd > 0, sd, np.abs(strict.mean)), posinf=UNRESOLVED)


def _by_quadrature(query: PlateQuery, given: _GivenPoints) -> Array:
    clues = TailClues(exponential=is_exponential(query.part, query.expr))
    if clues.exponential:  # each probe is a rule for every group, and far out those are large
        points = curved_ridge_points(len(query.part.measure.axes))
        allowance.foresee(FAR_COST * points * query.plate.cost)
    return np.stack(moments(query.part.measure, given, given.size, clues=clues))


def _by_sampling(query: PlateQuery, given: _GivenPoints) -> Array:
    """Average over ever more of the weighted points, until the errors are within the tolerance."""
    measure = query.part.sampled
    assert measure is not None
    tolerance, rng = measure.sampling.tolerance, np.random.default_rng(0)
    is_bounded = bool(np.isfinite(query.expr.range[:2]).all())
    if not is_bounded and is_exponential(query.part, query.expr):
        nodes = measure.rough_nodes()
        heaviest = [nodes.log_weights.argmax()]
        draw = query.part.draw_given(nodes.u[:, heaviest], nodes.state[heaviest], rng)
        check_spreads(query.part.factors, query.expr, draw)
    count = measure.first_points
    while True:
        u, state, log_ratios = measure.weighted_points(np.arange(count), rng)
        means, variances = measure.map(given, u, state, given.size).copy()
        weights = special.softmax(log_ratios)
        weightless = weights < np.finfo(float).eps
        means[:, weightless], variances[:, weightless] = means[:, [weights.argmax()]], 0.0
        mean, var, error = weighted_moments(means, weights, tolerance, is_bounded, variances)
        is_enough = (error <= tolerance * np.sqrt(var)) | (given.orders < 2)
        if is_enough.all() or count == len(measure.sample):
            return np.stack([mean, var, error + measure.bias * np.sqrt(np.nan_to_num(var))])
        count = min(MORE_POINTS * count, len(measure.sample))
