"""An expression's distribution on a plate, as a mixture whose weights differ by element.

An expression of a group's own block has a component at each node of the group's rule. One of the
integrated variables has a component for each line of nodes along which it rises or falls.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tableball import memory
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.measure import Nodes
from tableball.marginals.mixture import Components
from tableball.marginals.plates.query import FREE, Chunk
from tableball.plates.grid import Errors, Grid, Rule, worst_of
from tableball.plates.integrals import UNRESOLVED
from tableball.plates.tabulated import BEYOND_FLOATS, Tabulated, interpolation_error, normal_scores

COMPARED_PROBABILITIES = np.array([0.1, 0.45, 0.8])  # of the heaviest component
MAX_FOLDED_MASS = 1e-9  # of a group, where the expression may turn back or be undefined
TABLE_COPIES = 2  # that are held while the pieces are joined


def components_at(chunk: Chunk, nodes: Nodes) -> Components:
    """Return the mixture over some outer nodes. Its error is that of the groups' rules."""
    outer_weights = nodes.weights / nodes.weights.sum()
    weights, payloads, error, held = [], [], 0.0, 0
    with np.errstate(all="ignore"):
        for points, (shares, *payload), errors, _ in chunk.at_nodes(
            nodes, partial(judged_components, chunk)
        ):
            own = np.nan_to_num(shares) * outer_weights[points, None]
            weights.append(own.reshape(chunk.size, -1))
            payloads.append(payload)
            error += np.fmin(errors, UNRESOLVED) @ outer_weights[points]
            held += sum(x.size for x in payload)
            memory.make_room(TABLE_COPIES * held, "the tables of its groups")
    if not error <= chunk.query.tolerance:
        raise NotConverged("its cdf does not converge within some group")
    family, arguments = joined(chunk, payloads)
    every = np.hstack(weights)
    # A component with no weight may have no arguments either.
    heaviest = every.argmax(axis=1)[:, None]
    arguments = [np.where(every > 0, x, np.take_along_axis(x, heaviest, 1)) for x in arguments]
    return Components(family, arguments, every / every.sum(axis=1, keepdims=True), error)


def joined(chunk: Chunk, payloads: Sequence[Sequence[Array]]) -> tuple[Any, list[Array]]:
    """Return the family, and its arguments by element and component."""
    if chunk.conditional is not None:
        by_argument = zip(*payloads, strict=True)
        flat = [np.hstack([x.reshape(chunk.size, -1) for x in own]) for own in by_argument]
        return chunk.conditional.family, flat
    starts, stops, offset = [], [], 0
    for free, _ in payloads:
        length = free.shape[-1]
        starts.append(np.arange(offset, offset + free.size, length).reshape(chunk.size, -1))
        stops.append(starts[-1] + length)
        offset += free.size
    free, scores = (np.concatenate([x.ravel() for x in own]) for own in zip(*payloads, strict=True))
    family = Tabulated(free, scores, chunk.support, chunk.bounds)
    return family, [np.hstack(starts), np.hstack(stops)]


def judged_components(chunk: Chunk, grid: Grid) -> tuple[list[Array], Errors]:
    """Return the components' shares by element, point and component, and then what defines them."""
    rule, shares = grid.rule, grid.weights[chunk.cohort.query_members]
    if chunk.conditional is None:
        shares, payload, roughness = _lines(chunk, grid, shares)
        rule = rule._replace(dimensions=rule.dimensions - 1)
    else:
        payload, roughness = list(chunk.arguments(grid)), np.zeros(shares.shape[:2])
    if rule.dimensions:
        roughness += _gap_to_coarser(chunk, rule, shares, payload)
    own = Errors(roughness, np.zeros(roughness.shape), grid.errors.reach)
    return [shares, *payload], worst_of(chunk.query.plate.expected(grid.errors), own)


def _lines(chunk: Chunk, grid: Grid, shares: Array) -> tuple[Array, list[Array], Array]:
    """Cut each grid into lines, along the axis on which the expression moves the most."""
    free = chunk.on_grid(grid, FREE)
    if chunk.bounds[0] > -np.inf:
        free = np.where(np.isinf(free), np.copysign(BEYOND_FLOATS, free), free)
    log_terms = grid.log_terms[chunk.cohort.query_members]
    free, log_terms, shares = _along_steepest(grid.rule, free, log_terms, shares)

    middle = free.shape[-1] // 2
    falls = (free[..., middle + 1] < free[..., middle - 1])[..., None]
    if falls.any():
        free, log_terms, shares = (
            np.where(falls, x[..., ::-1], x) for x in (free, log_terms, shares)
        )
    is_folded = ~(np.diff(free) >= 0)
    if is_folded.any():
        if ((shares[..., 1:] * is_folded).sum(axis=(-2, -1)) > MAX_FOLDED_MASS).any():
            raise NotConverged("it rises and falls within a group")
        free = _monotone(free)
    scores, masses = normal_scores(log_terms), shares.sum(axis=-1)
    errors = np.where(
        (masses > 0) & (free[..., 0] < free[..., -1]),
        interpolation_error(free, log_terms, scores, chunk.cohort.has_kinks),
        0.0,
    )
    return masses, [free, scores], np.vecdot(errors, masses)


def _along_steepest(rule: Rule, values: Array, *others: Array) -> list[Array]:
    """Lay arrays out by element, point, line and node."""
    length, front = len(rule.ticks), values.shape[:2]
    strides = length ** np.arange(rule.dimensions)[::-1]
    rises = np.abs(values[..., rule.size // 2 + strides] - values[..., rule.size // 2 - strides])
    steepest = np.nan_to_num(rises).argmax(axis=-1)
    arranged = []
    for array in (values, *others):
        cube = array.reshape(*front, *rule.shape).copy()
        for axis in range(rule.dimensions - 1):
            cube[steepest == axis] = np.moveaxis(cube[steepest == axis], axis + 1, -1)
        arranged.append(cube.reshape(*front, -1, length))
    return arranged


def _monotone(values: Array) -> Array:
    """Level the far ends of each line, where rounding or overflow may have turned it back."""
    middle = values.shape[-1] // 2
    rising = np.fmax.accumulate(values[..., middle:], axis=-1)
    falling = np.fmin.accumulate(values[..., middle::-1], axis=-1)
    return np.concatenate([falling[..., :0:-1], rising], axis=-1)


def _gap_to_coarser(chunk: Chunk, rule: Rule, shares: Array, payload: Sequence[Array]) -> Array:
    """Return how far the cdf moves if every second component is left out, by element and point."""
    family, arguments = joined(chunk, [payload])
    arguments = [x.reshape(shares.shape) for x in arguments]
    heaviest = np.nan_to_num(shares).argmax(axis=-1)[..., None]
    typical = [np.take_along_axis(x, heaviest, -1) for x in arguments]
    gaps = []
    for probability in COMPARED_PROBABILITIES:
        below = family.cdf(family.ppf(probability, *typical), *arguments)
        gaps.append(np.abs(np.where(shares > 0, below * shares, 0.0) @ rule.excess))
    return np.max(gaps, axis=0)
