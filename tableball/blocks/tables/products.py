"""The arithmetic within one bucket: multiply its tables, and sum out the first axis.

Every table here has an axis for each vertex of the bucket's clique, of length 1 if it does not
depend on that vertex. Then come an axis for the members of a stack, and one for the batch.

Tables of logs are shifted by their maxima before they are exponentiated, as in log-sum-exp. Tables
of probabilities are only multiplied. The product over a large clique need not be formed: its tables
are dealt to two smaller *sides*, and the sum is then a product of two matrices.
"""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from math import prod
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
# Tables are kept in one order in memory, since mixing orders costs more than the arithmetic.
_ADD, _MULTIPLY = partial(np.add, order="C"), partial(np.multiply, order="C")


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

    def joint(self, later: Array | float, wanted: Iterable[int] = (0, 1)) -> list[Array]:
        """Return the joint probabilities of some sides' vertices, given those of the later ones."""
        scales = later / np.maximum(self.totals, LEAST_TOTAL)
        if len(self.sides) == 1:
            return [self.sides[0] * scales]
        pairs = [(self.sides[side], self.sides[1 - side]) for side in wanted]
        return [own * _contracted(other, scales[None], own.shape[:-2]) for own, other in pairs]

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


def multiplied(tables: list[Array], sides: list[list[int]] | None) -> BucketProduct:
    """Return the product of tables of probabilities, which may be dealt to sides by number."""
    if sides is None:
        product = _product(tables)
        return BucketProduct([product], np.add.reduce(product))
    return _of_sides(*[_product([tables[i] for i in side]) for side in sides])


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
    product = _of_sides(*[np.exp(logs, out=logs) for logs in shifted])
    return np.log(product.totals) + left_shift + right_shift, product


def _of_sides(left: Array, right: Array) -> BucketProduct:
    later_shape = np.broadcast_shapes(left.shape[1:-2], right.shape[1:-2])
    [totals] = _contracted(left, right, (1, *later_shape))
    return BucketProduct([left, right], totals)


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


def _product(tables: list[Array]) -> Array:
    """Multiply tables, the smallest first. A lone table is returned as it is."""
    return reduce(_MULTIPLY, sorted(tables, key=_SIZE) if len(tables) > 2 else tables)


def _shifted_sum(tables: list[Array]) -> tuple[Array, Array]:
    """Add up tables of logs. Return a new array of the sum less its maximum, and that maximum."""
    logs = reduce(_ADD, sorted(tables, key=_SIZE))
    shift = np.maximum.reduce(logs, initial=LEAST_SHIFT)
    # A lone table is the caller's, and must not be overwritten.
    return np.subtract(logs, shift, out=logs if len(tables) > 1 else None, order="C"), shift


def _contracted(left: Array, right: Array, shape: Sequence[int]) -> Array:
    """Multiply two tables and sum over the axes on which `shape` is 1, without their product."""
    # This is a product of two stacks of matrices. Each axis plays one of these parts in it.
    shared: list[int] = []  # in both tables, and kept: the axes of the stack
    inner: list[int] = []  # in both, and summed over
    rows: list[int] = []  # only in the left
    columns: list[int] = []  # only in the right
    ones: list[int] = []  # in neither
    for axis, (in_left, in_right) in enumerate(zip(left.shape, right.shape, strict=True)):
        is_summed = axis < len(shape) and shape[axis] == 1
        if in_left == in_right == 1:
            ones.append(axis)
        elif in_left == in_right:
            (inner if is_summed else shared).append(axis)
        elif in_left > 1:
            rows.append(axis)
            left = np.add.reduce(left, axis, keepdims=True) if is_summed else left
        else:
            columns.append(axis)
            right = np.add.reduce(right, axis, keepdims=True) if is_summed else right
    lengths = [1 if x in inner else max(left.shape[x], right.shape[x]) for x in range(left.ndim)]
    result = np.empty(lengths)
    in_order = result.transpose(*shared, *rows, *columns, *inner, *ones)
    matrices = _matrices(left, shared, rows, inner) @ _matrices(right, shared, inner, columns)
    in_order[...] = matrices.reshape(in_order.shape)
    return result


def _matrices(table: Array, *groups: list[int]) -> Array:
    """Merge each group of axes into one. Any other axis has length 1."""
    axes = [axis for group in groups for axis in group]
    axes += [axis for axis in range(table.ndim) if axis not in axes]
    lengths = [prod([table.shape[axis] for axis in group]) for group in groups]
    return np.ascontiguousarray(table.transpose(axes)).reshape(lengths)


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
