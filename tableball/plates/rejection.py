"""Draw exactly from log-concave groups, with no quadrature.

Any tangent bounds a concave log density from above. One is taken on each side of a group's centre,
or in each orthant of its frame, where it makes a product of exponential densities. Draws are made
under those by rejection (Gilks and Wild 1992, "Adaptive rejection sampling for Gibbs sampling").
Of a normal's proposals, three in four are kept for each dimension.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from tableball import effort
from tableball.expr.kernels import Array
from tableball.plates.frames import Frames, LogDensity

TANGENT_SCORE = 1.1  # on each axis. For a normal 1 is best, but further out suits a skew
CHORD = 1e-3  # in sds. Each tangent is a chord this short, above which there is next to no mass
MAX_MAGNITUDE = 1e9  # of a log density, or of a centre in widths: rounding tilts a chord by 1e-4
FAIR_SLOPES = 0.2, 6.0  # in nats for each sd. About 1 is best, so a tangent outside these is moved
MAX_MOVES = 5
LEAST_SLOPE = 0.05  # a tangent that is still flatter after those moves is of no use
# The rounds of proposals for each dimension. A point that needs more is left to a tabulated cdf.
SPARE_ROUNDS, ROUNDS_PER_COPY = 40, 3
PROPOSAL_OPERATIONS = 40  # for each coordinate that is proposed
ROUND_STEPS = 15  # in Python, for each round


class _Tangents(NamedTuple):
    """Planes by orthant, group and point, in the units of a frame."""

    tops: Array  # their heights at the centre. In an envelope, NaN marks one that is of no use
    falls: Array  # their slopes down along each axis, which comes first


def tangent_nodes(dimensions: int) -> int:
    """Return how many nodes the tangents of one group take."""
    return 2**dimensions * 2 * dimensions


def drawn_by_rejection(
    log_density: LogDensity, frames: Frames, copies: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return so many draws of each group in turn, and the points where all of those were made.

    The draws are free coordinates, by axis, draw and point. In each round, every pair of a group
    and a point that still lacks a draw gets one proposal.
    """
    frames, tangents = _envelopes(log_density, frames)
    _, count, dimensions = frames.centre.shape
    propose = _Proposals(frames, tangents)
    has_failed = np.isnan(tangents.tops).any(axis=(0, 1))
    drawn = np.empty((dimensions, copies.sum(), count))
    proposed = np.moveaxis(frames.centre, -1, 0).copy()
    missing = copies[:, None] * ~has_failed
    firsts = (np.cumsum(copies) - copies)[:, None] * count + np.arange(count)  # places in `drawn`
    for _ in range(dimensions * (SPARE_ROUNDS + ROUNDS_PER_COPY * copies.max())):
        is_waiting = missing > 0
        if not (own := np.flatnonzero(is_waiting)).size:
            break
        values, bounds = propose(own, rng)
        left = missing.take(own)
        places = firsts.take(own) + (left - 1) * count  # which are written over until one is kept
        for axis, along in enumerate(values):
            proposed[axis].ravel()[own] = drawn[axis].ravel()[places] = along

        points = np.flatnonzero(is_waiting.any(axis=0))
        heights = log_density(points, proposed.take(points, axis=2).swapaxes(0, 1)[..., None])
        heights = heights.take(np.flatnonzero(is_waiting.take(points, axis=1)))
        has_failed[own[np.isnan(heights)] % count] = True
        missing.ravel()[own] = left - (heights > bounds - rng.standard_exponential(len(own)))
        effort.spend(PROPOSAL_OPERATIONS * values.size, ROUND_STEPS)
    return drawn, ~(has_failed | missing.any(axis=0))


class _Proposals:
    """Draws under the tangents, for any of the pairs of a group and a point."""

    def __init__(self, frames: Frames, tangents: _Tangents) -> None:
        self._tangents, dimensions = tangents, len(tangents.falls)
        self._centre = frames.centre.reshape(-1, dimensions)
        self._basis = frames.basis.reshape(-1, dimensions, dimensions)
        self._signs = _orthants(dimensions)
        masses = np.exp(tangents.tops - tangents.tops.max(axis=0)) / tangents.falls.prod(axis=0)
        masses = masses.reshape(len(masses), -1)
        self._shares_below = np.tri(len(masses))[:-1] @ masses / masses.sum(axis=0)

    def __call__(self, pairs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return coordinates by axis and pair, and the height of the tangent at each."""
        orthants = (rng.random(len(pairs)) > self._shares_below.take(pairs, axis=1)).sum(axis=0)
        planes = orthants * len(self._centre) + pairs
        depths = rng.standard_exponential((len(self._signs), len(pairs)))
        falls = self._tangents.falls.reshape(len(depths), -1).take(planes, axis=1)
        scores = self._signs.take(orthants, axis=1) * depths / falls
        steps = np.einsum("pij,jp->ip", self._basis.take(pairs, axis=0), scores)
        heights = self._tangents.tops.take(planes) - depths.sum(axis=0)
        return self._centre.take(pairs, axis=0).T + steps, heights


def _orthants(dimensions: int) -> Array:
    """Return the signs by axis and orthant."""
    return np.array(list(product([-1.0, 1.0], repeat=dimensions))).T


def _envelopes(log_density: LogDensity, frames: Frames) -> tuple[Frames, _Tangents]:
    """Return the tangents, and the frames moved to about where those meet."""
    groups, count, dimensions = frames.centre.shape
    points, distances = np.arange(count), np.full((dimensions, 2**dimensions), TANGENT_SCORE)
    tops, falls = _tangents(log_density, frames, points, distances)
    distances = np.tile(distances[..., None, None], (1, 1, groups, count))
    for _ in range(MAX_MOVES):
        is_poor = ((falls < FAIR_SLOPES[0]) | (falls > FAIR_SLOPES[1])).any(axis=0)
        if not (points := np.flatnonzero(is_poor.any(axis=(0, 1)))).size:
            break
        own = falls[..., points]  # Newton's step, if the curvature is 1, or the slope at a wall
        distances[..., points] += is_poor[..., points] * (1 - own) / np.abs(own).max(0, initial=1)
        moved = _tangents(log_density, frames.of(points), points, distances[..., points])
        tops[..., points], falls[..., points] = moved

    is_usable = (falls > LEAST_SLOPE).all(axis=0) & (np.abs(tops) < MAX_MAGNITUDE)
    is_usable &= ~frames.are_narrower(1 / MAX_MAGNITUDE)
    signs = _orthants(dimensions)
    shifts = np.tensordot(signs, tops, 1) / falls.sum(axis=1)
    tops -= np.einsum("ik,ikgp,igp->kgp", signs, falls, shifts)
    centre = frames.centre + np.einsum("gpij,jgp->gpi", frames.basis, shifts)
    return frames._replace(centre=centre), _Tangents(np.where(is_usable, tops, np.nan), falls)


def _tangents(
    log_density: LogDensity, frames: Frames, points: Array, distances: Array
) -> _Tangents:
    """Touch at some distances out, by axis and orthant, and perhaps by group and point."""
    dimensions = len(distances)
    signs = _orthants(dimensions)
    # By axis, and then by the end of a chord, the axis that it lies along, and the orthant.
    ends = np.multiply.outer(np.eye(dimensions), [-CHORD / 2, CHORD / 2]).swapaxes(1, 2)[..., None]
    middles = np.moveaxis(distances, (0, 1), (-2, -1))[..., None, None, :]
    scores = (signs[:, None, None] * (middles + ends)).reshape(*middles.shape[:-3], -1)
    heights = np.moveaxis(log_density(points, frames.at(scores)), -1, 0)
    inner, outer = heights.reshape(2, *signs.shape, *heights.shape[1:])
    falls = (inner - outer) / CHORD
    rises = falls * distances.reshape(*signs.shape, *(distances.shape[2:] or (1, 1)))
    tops = ((inner + outer) / (2 * dimensions) + rises).sum(axis=0)
    return _Tangents(np.ascontiguousarray(tops), np.ascontiguousarray(falls))
