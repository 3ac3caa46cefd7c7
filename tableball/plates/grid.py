"""The trapezoid rule for each group, in a frame whose far parts are drawn in by a sinh.

It converges exponentially on a smooth density (Trefethen and Weideman 2014, "The exponentially
convergent trapezoidal rule"). Unlike a Gauss-Hermite rule it follows tails of any weight, and every
second node makes a coarser rule, whose difference from the whole bounds the error.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import ceil
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict
from tableball.plates.frames import Frames

NEGLIGIBLE_SHARE = 1e-16  # of a sum, that a node may hold and yet be left off a later rule
SQUARE_MARGIN = 4.0  # for safety, on the square of an error
MEAN_ERROR_SHARE = 1 / 4  # the error of the mean counts too, in case that of the mass cancels


class Rule(NamedTuple):
    """The scores `bend` × sinh(t / `bend`) on each axis, for t = 0, ±step, ... up to `reach`."""

    dimensions: int
    step: float
    reach: float
    bend: float

    @property
    def ticks(self) -> Array:
        """The values of t. The ends are among those of the coarser rule."""
        return self.step * (np.arange(self.length) - self.length // 2)

    @property
    def length(self) -> int:
        """The number of nodes along one axis."""
        return 4 * ceil(self.reach / self.step / 2) + 1

    @property
    def places(self) -> Array:
        """The scores along any one axis."""
        return self.scores(self.ticks[None])[0][0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return (self.length,) * self.dimensions

    @property
    def size(self) -> int:
        """The number of nodes."""
        return self.length**self.dimensions

    @property
    def indices(self) -> Array:
        """The place of each node along each axis."""
        return np.indices(self.shape).reshape(self.dimensions, self.size)

    @property
    def excess(self) -> Array:
        """What the coarser rule adds to each node's weight, as a share of that weight."""
        return np.where((self.indices % 2 == 0).all(axis=0), 2.0**self.dimensions, 0.0) - 1

    @property
    def farthest(self) -> float:
        """The largest score."""
        return float(self.bend * np.sinh(self.reach / self.bend))

    def scores(self, ticks: Array) -> tuple[Array, Array]:
        """Return the scores at some values of t, and the log volume of each node's cell."""
        log_slopes = np.log(self.step * np.cosh(ticks / self.bend))
        return self.bend * np.sinh(ticks / self.bend), log_slopes.sum(axis=-2)


class Errors(NamedTuple):
    """What may be wrong with some sums, by row and point. Errors are shares of each sum."""

    roughness: Array  # the signed difference of the coarser rule
    truncation: Array  # what lies beyond the ends
    reach: Array  # by point: the least that would hold every node that matters

    def squared(self) -> "Errors":
        """Return the errors to expect of a smooth density, where halving the step squares them."""
        size = np.abs(self.roughness)
        return self._replace(roughness=size * np.minimum(SQUARE_MARGIN * size, 1))


@dataclass(frozen=True, eq=False)
class Grid:
    """A rule's nodes in each group's frame, at some outer points.

    Attributes
    ----------
    given : dict
        The values at the outer points.
    u : ndarray
        The free coordinates, by group, axis, point and node.
    log_terms : ndarray
        The log of the density times the volume of its cell, by group, point and node.
    """

    rule: Rule
    frames: Frames
    given: PointDict
    u: Array
    log_terms: Array

    @cached_property
    def _normalised(self) -> tuple[Array, Array]:
        return normalised(self.log_terms)

    @property
    def weights(self) -> Array:
        """The probability of each node. One whose density is unknown has none."""
        return self._normalised[0]

    @property
    def log_mass(self) -> Array:
        """The log of each group's integral, or NaN if floats cannot resolve it."""
        return np.where(self.frames.are_lost, np.nan, self._normalised[1])

    @cached_property
    def errors(self) -> Errors:
        """The errors of the integrals."""
        return errors_of(self.rule, self.weights, np.isnan(self.log_terms))


def normalised(log_terms: Array) -> tuple[Array, Array]:
    """Return each term's share of the sum along the last axis, and the log of that sum."""
    # The middle node is nearly always high enough to scale by, and the search for the top is slow.
    top = log_terms[..., log_terms.shape[-1] // 2, None]
    shares = log_terms - top
    total = np.einsum("...k->...", np.exp(shares, out=shares))[..., None]
    if not np.isfinite(total).all():
        top = np.fmax.reduce(log_terms, axis=-1, keepdims=True)
        shares = np.exp(log_terms - np.where(np.isfinite(top), top, 0.0))
        shares[np.isnan(shares)] = 0.0
        total = shares.sum(axis=-1, keepdims=True)
    shares *= 1 / total
    return shares, np.where(np.isinf(top), top, top + np.log(total))[..., 0]


def errors_of(rule: Rule, shares: Array, unknown: Array) -> Errors:
    """Judge sums from their terms' shares, by row, point and node. Some terms may be `unknown`."""
    indices = rule.indices
    ticks, final = rule.ticks[indices], len(rule.ticks) - 1
    excess = rule.excess
    at_ends = [(indices == end).any(axis=0) for end in (0, final)]
    beside_ends = [(indices == near).any(axis=0) for near in (1, final - 1)]
    selectors = np.vstack([excess, excess * ticks, *at_ends, *beside_ends])
    sums = (selectors @ shares.reshape(-1, rule.size).T).reshape(-1, *shares.shape[:2])
    [of_mass], of_means, ends, beside = np.split(sums, [1, -4, -2])

    largest = np.maximum(np.abs(of_mass), MEAN_ERROR_SHARE * np.abs(of_means).sum(axis=0))
    beyond = _tail(ends, beside).sum(axis=0)
    if unknown.any():  # the rule ends there too
        last = _neighbours(rule, unknown)
        before_last = _neighbours(rule, last) & ~last
        beyond += _tail(np.vecdot(shares, last), np.vecdot(shares, before_last))
    distances = np.abs(ticks).max(axis=0, initial=0)
    reach = ((shares.max(axis=0) > NEGLIGIBLE_SHARE) * distances).max(axis=-1)
    return Errors(np.copysign(largest, of_mass), beyond, reach)


def _tail(last: Array, before_last: Array) -> Array:
    """Return the sum of terms that go on falling geometrically, as the last two do."""
    with_ratio = last / np.maximum(1 - last / before_last, 0)
    return np.where(last > NEGLIGIBLE_SHARE, with_ratio, 0.0)


def worst_of(*errors: Errors) -> Errors:
    """Return the largest of all the rows' errors at each point, where their total is of no use."""
    roughness = np.max([np.abs(each.roughness).max(axis=0) for each in errors], axis=0)
    truncation = np.max([each.truncation.max(axis=0) for each in errors], axis=0)
    return Errors(roughness[None], truncation[None], np.max([e.reach for e in errors], axis=0))


def _neighbours(rule: Rule, marked: Array) -> Array:
    """Mark the nodes that lie beside a marked one."""
    cube = marked.reshape(*marked.shape[:2], *rule.shape)
    shifted = (np.roll(cube, by, axis) for axis in range(2, cube.ndim) for by in (1, -1))
    return reduce(np.logical_or, shifted, cube).reshape(marked.shape)
