"""Run an operation that we cannot translate, by its own Python code, one point at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Shape

_SHAPE_TRIALS = 3


def perform(output: Any, values: Sequence[Array]) -> Array:
    """Return one output of an operation, given a value for each input."""
    owner = output.owner
    typed = [np.array(v, dtype=arg.type.dtype) for arg, v in zip(owner.inputs, values, strict=True)]
    storage: list[list[Any]] = [[None] for _ in owner.outputs]
    try:
        with np.errstate(all="ignore"):
            owner.op.perform(owner, typed, storage)
    except NotImplementedError:
        raise NoExactSolution(f"the operation {owner.op} has no Python implementation") from None
    return np.asarray(storage[output.index][0], dtype=float)


def perform_each(output: Any, shape: Shape, batch: int, *args: Array) -> Array:
    """Return the output at each point of a batch."""
    points = np.broadcast_shapes(*(arg.shape[arg.ndim - batch :] for arg in args))
    full = [np.broadcast_to(arg, arg.shape[: arg.ndim - batch] + points) for arg in args]
    result = np.full(shape + points, np.nan)
    for point in np.ndindex(points):
        try:
            value = perform(output, [arg[(..., *point)] for arg in full])
        except (ArithmeticError, IndexError, ValueError):
            continue  # it stays NaN. The search for modes visits extreme points, which may fail
        if value.shape != shape:
            raise NoExactSolution(f"the shape of {output} depends on a random variable")
        result[(..., *point)] = value
    return result


def trial_shapes(output: Any, args: Sequence[Expr]) -> set[Shape]:
    """Return the shapes that an output takes at a few ordinary points. Raise if none works."""
    rng, shapes, failures = np.random.default_rng(0), set(), []
    for trial in range(_SHAPE_TRIALS):
        values = [_trial_value(arg, trial, rng) for arg in args]
        try:
            shapes.add(perform(output, values).shape)
        except (ArithmeticError, IndexError, ValueError) as failure:
            failures.append(failure)
    if not shapes:
        raise failures[0]
    return shapes


def _trial_value(arg: Expr, spread: float, rng: np.random.Generator) -> Array:
    if not arg.variables:
        return np.asarray(arg.data)
    return np.clip(1 + spread * rng.normal(size=arg.shape), arg.range.low, arg.range.high)
