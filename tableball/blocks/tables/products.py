"""The arithmetic within one bucket: multiply its tables, and sum out the first axis.

Every table here has an axis for each vertex of the bucket's clique, of length 1 if it does not
depend on that vertex. Then come an axis for the members of a stack, and one for the batch.

Tables of logs are shifted by their maxima before they are exponentiated, as in log-sum-exp. The
product over a large clique need not be formed: its tables are dealt to two smaller *sides*, and
the sum is then a product of two matrices.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.expr.kernels import Array

# The least log of an entry in one side, at which a product of two is still a normal float.
LEAST_SIDE_LOG = -300.0
# These stand in for the maximum and the total of an impossible column, so that it gives no NaN.
LEAST_SHIFT, LEAST_TOTAL = -1e300, 1e-300
AXIS_BY_AXIS_CELLS = 2_000  # from this size, NumPy sums several times faster one axis at a time

_SIZE = attrgetter("size")


class BucketProduct(NamedTuple):
    """The product of a bucket's tables, up to a scale for each state of the later vertices.

    Over its totals, it is the distribution of the bucket's own vertex given those later ones.
    """

    sides: list[Array]  # one or two, which multiply to give it
    totals: Array  # over the first axis

    @property
    def cells(self) -> int:
        """How many it holds."""
        return sum(side.size for side in self.sides) + self.totals.size

    def joint(self, later: Array | float) -> list[Array]:
        """Return the joint probabilities of each side's vertices, given those of the later ones."""
        scales = later / np.maximum(self.totals, LEAST_TOTAL)
        if len(self.sides) == 1:
            return [self.sides[0] * scales]
        left, right = self.sides
        return [
            own * _contracted(other, scales[None], own.shape[:-2])
            for own, other in ((left, right), (right, left))
        ]

    def draw(self, later: Array, uniforms: Array) -> Array:
        """Return states of the bucket's own vertex, by member and draw, as the uniforms are.

        `later` has the states that were drawn for the later vertices, by vertex, member and draw.
        """
        size = len(self.sides[0])
        if len(self.sides) == 1 or size * self.totals.size <= memory.cells_at_once():
            return _inverse_cdf(reduce(np.multiply, self.sides), later, uniforms)
        # The product is too large to form, so form only the columns that these draws need.
        members, count = uniforms.shape
        left, right = (
            np.broadcast_to(side, (size, *self.totals.shape[:-1], count)) for side in self.sides
        )

        def for_draws(draws: Array) -> Array:
            columns = (*later[..., draws], np.arange(members)[:, None], draws)
            return _inverse_cdf(left[:, *columns] * right[:, *columns], (), uniforms[:, draws])

        return memory.in_pieces(for_draws, size * members, np.arange(count))


def sum_out(tables: list[Array]) -> tuple[Array, BucketProduct]:
    """Return the log of the sum over the first axis, and the product, from tables of logs."""
    logs, shift = _shifted_sum(tables)
    product = np.exp(logs, out=logs)
    totals = np.add.reduce(product)
    return np.log(totals) + shift, BucketProduct([product], totals)


def sum_out_by_sides(sides: list[list[Array]]) -> tuple[Array, BucketProduct] | None:
    """Do the same with a smaller table for each of two sides, unless that could underflow."""
    shifted, (left_shift, right_shift) = zip(*map(_shifted_sum, sides), strict=True)
    if any(((logs < LEAST_SIDE_LOG) & (logs > -np.inf)).any() for logs in shifted):
        return None
    left, right = (np.exp(logs, out=logs) for logs in shifted)
    later_shape = np.broadcast_shapes(left.shape[1:-2], right.shape[1:-2])
    [totals] = _contracted(left, right, (1, *later_shape))
    return np.log(totals) + left_shift + right_shift, BucketProduct([left, right], totals)


def of_first_axis(table: Array) -> Array:
    """Sum over all the vertices but the first."""
    if table.ndim == 3:
        return table
    return np.add.reduce(table.reshape(len(table), -1, *table.shape[-2:]), 1)


def summed(table: Array, axes: list[int]) -> Array:
    """Sum over some axes, which are listed in rising order."""
    if table.size < AXIS_BY_AXIS_CELLS:
        return np.add.reduce(table, tuple(axes))
    for removed, axis in enumerate(axes):
        table = np.add.reduce(table, axis - removed)
    return table


def _shifted_sum(tables: list[Array]) -> tuple[Array, Array]:
    """Add up tables of logs. Return a new array of the sum less its maximum, and that maximum."""
    logs, *larger = sorted(tables, key=_SIZE)
    for table in larger:
        logs = np.add(logs, table, order="C")
    shift = np.maximum.reduce(logs, initial=LEAST_SHIFT)
    # A lone table is the caller's, and must not be overwritten.
    return np.subtract(logs, shift, out=logs if larger else None, order="C"), shift


def _contracted(left: Array, right: Array, shape: Sequence[int]) -> Array:
    """Multiply two tables and sum over the axes on which `shape` is 1, without their product."""
    axes = list(range(left.ndim))
    kept = [axis for axis, length in enumerate(shape) if length > 1] + axes[-2:]
    result = np.einsum(left, axes, right, axes, kept, optimize=True)
    return np.expand_dims(result, tuple(axis for axis in axes if axis not in kept))


def _inverse_cdf(weights: Array, later: Iterable[Array], uniforms: Array) -> Array:
    """Return the states at which these shares of the weight are reached, given the later ones."""
    cumulative = np.cumsum(weights, axis=0)
    columns = (*later, *np.indices(cumulative.shape[-2:], sparse=True))
    last = len(cumulative) - 1
    targets = uniforms * cumulative[last, *columns]
    states = np.zeros((), np.int32)
    for power in reversed(range(last.bit_length())):  # a binary search in every column at once
        trial = np.minimum(states + 2**power, last)
        states = np.where(cumulative[trial - 1, *columns] <= targets, trial, states)
    return np.broadcast_to(states, uniforms.shape)
