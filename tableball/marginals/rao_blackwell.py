"""The marginal of an eliminated expression, as a Rao-Blackwellised mixture.

A block knows the distribution of x given the outer variables θ. The marginal is the average of
those conditionals over the weighted nodes: p(x) = Σ w_i p(x | θ_i). See Gelfand and Smith (1990),
"Sampling-based approaches to calculating marginal densities", who average over draws.
"""

from collections.abc import Callable
from functools import cache, partial
from math import prod

import numpy as np

from tableball import allowance, effort, limits, memory
from tableball.blocks.contract import Conditional
from tableball.expr.kernels import Array
from tableball.integrate.measure import Function, Nodes
from tableball.integrate.moments import TailClues, moments
from tableball.marginals.mixture import Components, Mixture, cost_of_quantiles, midpoints
from tableball.solving.part import Part

# The total weight of the lightest nodes, which are left out, under each of the two tolerances.
FINE_DROPPED_WEIGHT, COARSE_DROPPED_WEIGHT = 1e-14, 1e-7
# Two mixtures are compared at one quantile of each of a few components. The probabilities are out
# of step with the components, so that a far quantile is not always that of a far component.
COMPARED_PROBABILITIES = np.roll(midpoints(7), 2)
MOMENT_COST, MOMENT_STEPS = 30, 40  # to add up one value, and in Python for each batch
MAX_SHAPE = 1e6  # beyond which SciPy's moments may overflow, though they exist
HARMLESS_SHAPE = 3.0  # to stand in for one that is out of range


def conditional_mixture(
    part: Part, conditional: Conditional, size: int, find_moments: Callable[[], Array] | None = None
) -> Mixture:
    """Return the distribution of `size` elements, from that given the part's outer variables."""
    find_components = partial(_refined_components, part, conditional, size)
    if part.measure.axes:
        return Mixture(
            find_components, cache(find_moments or partial(_moments, part, conditional, size))
        )
    mixture = Mixture(find_components)
    components = mixture.components
    # A small one stands alone, so that it does not keep its part alive.
    return Mixture(components) if memory.is_slight(components.nbytes) else mixture


def _refined_components(part: Part, conditional: Conditional, size: int) -> Components:
    """Return components on nodes so close that the cdf has settled, and has no ripples."""
    held = 0  # cells in the last components, which are kept to compare the next with
    is_fine = len(part.measure.axes) <= limits.FINE_DIMENSIONS

    def on_nodes(nodes: Nodes) -> Components:
        nonlocal held
        nodes = without_lightest(nodes, is_fine)
        allowance.foresee(cost_of_quantiles(conditional.family, size * len(nodes.state)))
        components = _components(part, conditional, size, nodes, held)
        held = components.nbytes // memory.CELL
        return components

    components, error = part.measure.refine(on_nodes, cdf_gap)
    return components._replace(error=error)


def without_lightest(nodes: Nodes, is_fine: bool) -> Nodes:
    """Leave out nodes that cannot move a probability. A plain sum keeps all, and stays exact."""
    if not len(nodes.u):
        return nodes
    dropped = FINE_DROPPED_WEIGHT if is_fine else COARSE_DROPPED_WEIGHT
    order = np.argsort(nodes.log_weights)
    return _some(nodes, np.sort(order[np.cumsum(nodes.weights[order]) > dropped]))


def _some(nodes: Nodes, which: Array | slice) -> Nodes:
    return Nodes(*(field[..., which] for field in nodes))


def _components(
    part: Part, conditional: Conditional, size: int, nodes: Nodes, held: int
) -> Components:
    """Return a component for each node, while `held` other cells are in use."""
    step = max(1, min(part.measure.batch_size(size), memory.cells_at_once() // size))

    def batch(start: int) -> Array:
        return part.at(conditional.arguments, _some(nodes, slice(start, start + step)))

    first, weights = batch(0), nodes.weights
    shape = (len(first), size, len(weights))
    working = memory.WORKING_ARRAYS * memory.cells_at_once()
    what = f"its {size:,} elements at each of {len(weights):,} nodes"
    with memory.reserve(held + prod(shape) + working, what):
        arguments = np.empty(shape)
        arguments[..., :step] = first
        for start in range(step, len(weights), step):
            arguments[..., start : start + step] = batch(start)
    return Components(conditional.family, list(arguments), weights / weights.sum())


def cdf_gap(coarse: Components, fine: Components) -> float:
    """Return the largest difference between two mixtures' cdfs, at a few points of each element."""
    count = len(COMPARED_PROBABILITIES)

    def gaps(elements: Array) -> Array:
        x = fine.family.ppf(COMPARED_PROBABILITIES, *fine.of_typical(elements, count)).ravel()
        each = np.repeat(elements, count)
        return np.abs(Mixture(coarse).tail(each, x, False) - Mixture(fine).tail(each, x, False))

    return float(memory.in_pieces(gaps, count, np.arange(len(fine.arguments[0]))).max())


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
