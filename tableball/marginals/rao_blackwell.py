"""The marginal of an eliminated expression, as a Rao-Blackwellised mixture.

A block knows the distribution of x given the outer variables θ. The marginal is the average of
those conditionals over the weighted nodes: p(x) = Σ w_i p(x | θ_i). See Gelfand and Smith (1990),
"Sampling-based approaches to calculating marginal densities", who average over draws.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from math import prod

import numpy as np
from scipy import special

from tableball import allowance, effort, limits, memory
from tableball.blocks.contract import Conditional
from tableball.errors import NotConverged, Refusal, RefusalKind, attempt, require
from tableball.expr.kernels import Array
from tableball.integrate.measure import Function, Nodes
from tableball.integrate.moments import TailClues, moments
from tableball.marginals.by_element import ByElement
from tableball.marginals.cosine_series import Settings
from tableball.marginals.distribution import Distribution
from tableball.marginals.mixture import Components, Mixture, cost_of_quantiles, midpoints
from tableball.marginals.series_on_nodes import elements_at_once, refined_series
from tableball.solving.part import Part

# The total weight of the lightest nodes, which are left out, under each of the two tolerances.
FINE_DROPPED_WEIGHT, COARSE_DROPPED_WEIGHT = 1e-14, 1e-7
# Two mixtures are compared at one quantile of each of a few components. The probabilities are out
# of step with the components, so that a far quantile is not always that of a far component.
COMPARED_PROBABILITIES = np.roll(midpoints(7), 2)
MOMENT_COST = 30  # operations, to add up one value
MOMENT_STEPS = 40  # in Python, for each batch
FIRST_SCORES = 17  # normal scores at which a series takes each component, before it is refined
LAST_SCORE = 5.5  # which leaves out a mass of 4e-8
SERIES_COPIES = 24  # of the values and their nodes, while a series is fitted
MAX_SHAPE = 1e6  # beyond which SciPy's moments may overflow, though they exist
HARMLESS_SHAPE = 3.0  # to stand in for one that is out of range


def conditional_mixture(
    part: Part, conditional: Conditional, size: int, find_moments: Callable[[], Array] | None = None
) -> Distribution:
    """Return the distribution of `size` elements, from that given the part's outer variables."""
    find_components = partial(_refined_components, part, conditional, size)
    if part.measure.axes:
        find_moments = cache(find_moments or partial(_moments, part, conditional, size))
        mixture = Mixture(find_components, find_moments)
        if not part.measure.integral.evenly_spaced:
            return mixture
        choose = partial(_mixture_or_series, mixture, part, conditional, size)
        return ByElement.deferred(choose, size, moments=mixture.moments)
    mixture = Mixture(find_components)
    components = mixture.components
    # A small one stands alone, so that it does not keep its part alive.
    return Mixture(components) if memory.is_slight(components.nbytes) else mixture


def _mixture_or_series(
    mixture: Mixture, part: Part, conditional: Conditional, size: int
) -> Distribution:
    """Return a mixture if its cdf settles, and otherwise cosine series, which have no ripples."""
    outcome = attempt(lambda: mixture.components)
    if isinstance(outcome, Refusal) and outcome.kind is RefusalKind.NOT_CONVERGED:
        return _as_series(part, conditional, size)
    require(outcome)
    return mixture


def _as_series(part: Part, conditional: Conditional, size: int) -> Distribution:
    """Fit series to each component's quantiles at evenly spaced scores, as one more dimension.

    That serves a smooth marginal whose components are narrower than the gaps between any nodes, as
    an intercept's are, given a slope.
    """
    measure, family = part.measure, conditional.family
    together = elements_at_once(size, FIRST_SCORES * len(measure.nodes(1).state))
    numbers, places = np.divmod(np.arange(size), together)

    def arguments_on(nodes: Nodes, some: Array) -> Array:
        return part.at(lambda point: conditional.arguments(point)[:, some], nodes, size)

    def values_at(some: Array, levels: Iterator[int], nodes: Nodes) -> tuple[Array, Nodes]:
        # The scores are refined with the nodes, so that comparing two levels checks both.
        scores = np.linspace(-LAST_SCORE, LAST_SCORE, round(FIRST_SCORES * 2 ** (next(levels) / 2)))
        nodes = without_lightest(nodes, is_fine=False)
        memory.make_room(SERIES_COPIES * len(some) * len(scores) * len(nodes.state), "its values")
        values = family.ppf(special.ndtr(scores), *arguments_on(nodes, some)[..., None])
        if not np.isfinite(values).all():
            raise NotConverged("its mixture has ripples, and some of its components overflow")
        logs = np.add.outer(nodes.log_weights, special.log_softmax(-(scores**2) / 2)).ravel()
        each = nodes.only(np.repeat(np.arange(len(nodes.state)), len(scores)))
        return values.reshape(len(some), -1), each._replace(log_weights=logs)

    def of_some(number: int) -> Distribution:
        some = np.flatnonzero(numbers == number)
        nodes = without_lightest(measure.nodes(0), is_fine=False)
        low, high = map(np.asarray, family.support(*arguments_on(nodes, some)))
        settings = Settings(low.min(), high.max(), aligned=True, tolerance=limits.COARSE_TOLERANCE)
        return refined_series(measure, partial(values_at, some, count()), settings)

    return ByElement(of_some, numbers, places, discrete=False)


def _refined_components(part: Part, conditional: Conditional, size: int) -> Components:
    """Return components on nodes so close that the cdf has settled, and has no ripples.

    With the element itself, two outer dimensions are three. So the coarse tolerance will do if the
    finest nodes get no further, as where a spread nears zero and its components become atoms.
    """
    latest: list[Components] = []
    held = 0  # cells in the last components, which are kept to compare the next with
    is_fine = len(part.measure.axes) <= limits.FINE_DIMENSIONS

    def on_nodes(nodes: Nodes) -> Components:
        nonlocal held
        nodes = without_lightest(nodes, is_fine)
        allowance.foresee(cost_of_quantiles(conditional.family, size * len(nodes.state)))
        components = _components(part, conditional, size, nodes, held)
        held = components.nbytes // memory.CELL
        return components

    def gap(coarse: Components, fine: Components) -> float:
        latest[:] = [fine._replace(error=cdf_gap(coarse, fine))]
        return latest[0].error

    outcome = attempt(part.measure.refine, on_nodes, gap)
    if isinstance(outcome, Refusal):
        is_coarse = len(part.measure.axes) > 1 and outcome.kind is RefusalKind.NOT_CONVERGED
        if is_coarse and latest and latest[0].error <= limits.COARSE_TOLERANCE:
            return latest[0]
    components, error = require(outcome)
    return components._replace(error=error)


def without_lightest(nodes: Nodes, is_fine: bool) -> Nodes:
    """Leave out nodes that cannot move a probability. A plain sum keeps all, and stays exact."""
    if not len(nodes.u):
        return nodes
    dropped = FINE_DROPPED_WEIGHT if is_fine else COARSE_DROPPED_WEIGHT
    order = np.argsort(nodes.log_weights)
    return nodes.only(np.sort(order[np.cumsum(nodes.weights[order]) > dropped]))


def _components(
    part: Part, conditional: Conditional, size: int, nodes: Nodes, held: int
) -> Components:
    """Return a component for each node, while `held` other cells are in use."""
    step = max(1, min(part.measure.batch_size(size), memory.cells_at_once() // size))

    def batch(start: int) -> Array:
        return part.at(conditional.arguments, nodes.only(slice(start, start + step)))

    first, weights = batch(0), nodes.weights
    shape = (len(first), size, len(weights))
    # A batch is one node at least, and the blocks' arrays for that may be larger than a piece.
    working = memory.WORKING_ARRAYS * max(memory.cells_at_once(), part.measure.width + size)
    what = f"its {size:,} elements at each of {len(weights):,} nodes"
    with memory.reserve(held + prod(shape) + working, what):
        arguments = np.empty(shape)
        arguments[..., :step] = first
        for start in range(step, len(weights), step):
            arguments[..., start : start + step] = batch(start)
    return Components(conditional.family, list(arguments), weights / weights.sum())


def cdf_gap(coarse: Components, fine: Components) -> float:
    """Return the largest difference between two mixtures' cdfs, at a few points of each element."""
    points = len(COMPARED_PROBABILITIES)

    def gaps(elements: Array) -> Array:
        x = fine.family.ppf(COMPARED_PROBABILITIES, *fine.of_typical(elements, points)).ravel()
        each = np.repeat(elements, points)
        return np.abs(Mixture(coarse).tail(each, x, False) - Mixture(fine).tail(each, x, False))

    return float(memory.in_pieces(gaps, points, np.arange(len(fine.arguments[0]))).max())


def _moments(part: Part, conditional: Conditional, size: int) -> Array:
    """Integrate the conditional means and variances. Return the means, variances and errors."""
    given, clues = moments_given_outer(part, conditional, size)
    allowance.foresee(MOMENT_COST * size * len(part.measure.nodes(1).state))
    return np.stack(moments(part.measure, given, size, False, clues))


def moments_given_outer(
    part: Part, conditional: Conditional, size: int
) -> tuple[Function, TailClues]:
    """Return the means and variances as a function of the outer points, and clues to the tails."""

    def at_once(u: Array, state: Array) -> Array:
        effort.spend(MOMENT_COST * size * len(state), MOMENT_STEPS)
        arguments = conditional.arguments(part.point(u, state))
        both = np.stack(conditional.family.stats(*arguments))
        return np.broadcast_to(both, (2, size, len(state)))

    def in_pieces(u: Array, state: Array) -> Array:  # since SciPy makes many copies
        return memory.in_pieces(at_once, size, u, state)

    at_risk = conditional.may_lack_moments
    clues = TailClues(orders=partial(_moments_given_shapes, part, conditional) if at_risk else None)
    return in_pieces, clues


def _moments_given_shapes(part: Part, conditional: Conditional, u: Array, state: Array) -> Array:
    """Count how many of the first two conditional moments exist at each point.

    This guarantees that a moment is reported missing if a possible shape, such as a Pareto's index,
    loses it at a point that is probed, however little weight that has. The scale is not looked at,
    since one that overflows would also give an infinite moment.
    """
    family = conditional.family
    shapes = conditional.arguments(part.point(u, state))[: family.numargs]
    in_range = ((np.abs(shapes) > 0) & (np.abs(shapes) < MAX_SHAPE)).all(axis=0)
    existing = np.isfinite(family.stats(*np.where(in_range, shapes, HARMLESS_SHAPE))).sum(axis=0)
    return np.where(in_range, existing, 2)
