"""Build expressions that move or add up elements."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, compact
from tableball.expr.nodes import Expr, Shape, constant, node


def positions(shape: Shape) -> Array:
    """Return each element's flat position."""
    return np.arange(prod(shape)).reshape(shape)


def gather(x: Expr, index: ArrayLike) -> Expr:
    """Pick elements by flat position. Reshapes, transposes and slices all come down to this."""
    index = np.asarray(index)
    if index.size == 0:
        return constant(np.empty(index.shape))
    short = compact(index)
    if x.op == "gather":
        return gather(x.args[0], np.broadcast_to(x.data.flat[short], index.shape))
    if x.op == "concat":
        ends = np.cumsum([part.size for part in x.args])
        first, last = np.searchsorted(ends, [short.min(), short.max()], side="right")
        if first == last:
            start = ends[first] - x.args[first].size
            return gather(x.args[first], np.broadcast_to(short - start, index.shape))
    if index.shape == x.shape and (index == positions(x.shape)).all():
        return x
    return node("gather", [x], index.shape, index)


def move(x: Expr, function: Callable[[Array], Array]) -> Expr:
    """Apply a NumPy function that only rearranges elements."""
    if x.op == "constant":
        return constant(function(x.data))
    if x.op == "gather":
        return gather(x.args[0], function(x.data))
    return gather(x, function(positions(x.shape)))


def reshape(x: Expr, shape: Shape) -> Expr:
    """Give the same elements another shape."""
    if x.shape == shape:
        return x
    if x.op == "constant":  # its range is already known
        array = x.data.reshape(shape)
        return Expr("constant", (), array, array.shape, x.range)
    return move(x, lambda a: a.reshape(shape))


def broadcast(x: Expr, shape: Shape) -> Expr:
    """Repeat elements to fill a shape, using no memory."""
    return x if x.shape == shape else move(x, lambda a: np.broadcast_to(a, shape))


def take(x: Expr, key: Any) -> Expr:
    """Return x[key] for a constant key."""
    return move(x, lambda a: a[key])


def unrepeated(x: Expr) -> Expr:
    """Return the smallest expression that broadcasts back to `x`."""
    if x.op not in ("gather", "constant") or compact(x.data).size == x.size:
        return x
    return move(x, compact)


def places_in(x: Expr, source: Expr) -> Array | None:
    """Return where each element of `x` lies in `source`, if `x` only picks elements from it."""
    if x is source:
        return np.arange(source.size)
    if x.op == "gather" and (places := places_in(x.args[0], source)) is not None:
        return places[x.data.ravel()]
    if x.op == "concat":
        parts = [places_in(part, source) for part in x.args]
        found = [part for part in parts if part is not None]
        return np.concatenate(found) if len(found) == len(parts) else None
    return None


def concat(parts: Iterable[Expr]) -> Expr:
    """Join expressions end to end, each flattened."""
    parts = [part for part in parts if part.size]
    size = sum(part.size for part in parts)
    return reshape(parts[0], (size,)) if len(parts) == 1 else node("concat", parts, (size,))


def stack(parts: Sequence[Expr]) -> Expr:
    """Join expressions of one shape along a new first axis."""
    return reshape(concat(parts), (len(parts), *parts[0].shape))


def linear(matrix: Any, x: Expr, shape: Shape) -> Expr:
    """Multiply a constant matrix by the flattened elements of `x`."""
    return reshape(node("linear", [x], (matrix.shape[0],), matrix), shape)


def add_at(values: Expr, index: Array, shape: Shape) -> Expr:
    """Add values into an array of zeros at flat positions: the transpose of `gather`."""
    return linear(selection(index, prod(shape)).T.tocsr(), values, shape)


def lookup(table: Expr, index: Expr) -> Expr:
    """Return table[index], where the index may depend on variables."""
    if index.op == "constant" and not np.isnan(index.data).any():
        return take(table, index.data.astype(np.intp))
    return node("lookup", [table, index], index.shape + table.shape[1:])


def reduce(op: str, x: Expr, axes: Iterable[int] | None = None, keepdims: bool = False) -> Expr:
    """Sum, maximise or otherwise reduce over some axes, by default all."""
    ndim = len(x.shape)
    axes = tuple(range(ndim)) if axes is None else tuple(axis % ndim for axis in axes if ndim)
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
    # Reducing one element leaves it as it is, except that "all" and "any" make it 0 or 1.
    is_logical = op in ("all", "any")
    if kept != x.shape or (is_logical and (axes or not x.range.binary)):
        x = node(op, [x], shape, axes)
    return reshape(x, kept if keepdims else shape)


def ranks_within(labels: Array) -> Array:
    """Count, for each label, how many earlier ones are equal to it."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
