"""Two ways in which floats mislead: a NaN outside a function's domain, and saturation.

A function *saturates* where its value rounds to a limit that it never reaches, as exp(-800) does
to 0 and erf(6) to 1. That is harmless until a log is taken, when a small density becomes -inf.
"""

from collections.abc import Mapping, Sequence, Set
from functools import reduce
from typing import Any, Protocol

import numpy as np

from tableball.expr.kernels import POINTWISE, REDUCTIONS, Array, flatten, run
from tableball.expr.ranges import EVERYWHERE_DEFINED, TESTS, Range

_SATURATING = {"exp", "sigmoid", "softplus", "erfc", "pow", "prod"}
_NEVER_SATURATING = (np.sin, np.cos, np.tan, np.mod, np.floor_divide)
_DOMAINS = {
    "log": (0.0, np.inf),
    "log1p": (-1.0, np.inf),
    "log_complement": (-np.inf, 1.0),
    "log1mexp": (-np.inf, 0.0),
}
LOGS = frozenset(_DOMAINS)
_NUDGE = 1e-6  # relative, and large enough that its square is not lost beside 1
SAFE_EXPONENT = 2  # the square of any value that quadrature visits is still a float


class Inspected(Protocol):
    """What is read here of an `Expr`, which cannot be imported since it is built on this module."""

    op: str
    data: Any
    shape: tuple[int, ...]
    size: int
    range: Range
    may_be_nan: bool
    may_saturate: bool

    @property
    def variables(self) -> Set[Any]:
        """The variables that it depends on."""


def may_be_nan(op: str, data: Any, args: Sequence[Inspected]) -> bool:
    """Say whether an operation may be undefined. A NaN that comes of overflow does not count."""
    if op in TESTS:
        return False
    for arg in args:
        if arg.may_be_nan:
            return True
    if op in _DOMAINS:
        low, high = _DOMAINS[op]
        return args[0].range.low < low or args[0].range.high > high
    if op == "power":
        root_of_negative = data % 1 != 0 and args[0].range.low < 0
        # 1 / 0 is only infinite, but is often multiplied by 0 next, as for a precision of 0.
        return bool(root_of_negative or (data < 0 and _hits_zero(args[0])))
    if op == "pow":
        return args[0].range.low < 0 and not args[1].range.integer
    if op == "div":
        return _hits_zero(args[1]) and args[0].range.low <= 0 and not args[0].range.nonzero
    return op in ("call", "cholesky") or (op == "map" and data not in EVERYWHERE_DEFINED)


def _hits_zero(x: Inspected) -> bool:
    """Say whether `x` may be 0. A function of continuous variables alone almost never is."""
    if x.range.nonzero or not x.range.low <= 0 <= x.range.high:
        return False
    return not x.variables or any(variable.discrete for variable in x.variables)


def may_saturate(op: str, data: Any, args: Sequence[Inspected]) -> bool:
    """Say whether an operation saturates somewhere, or is computed from one that does."""
    for arg in args:
        if arg.may_saturate:
            return True
    return _saturates(op, data)


def _saturates(op: str, data: Any) -> bool:
    if op == "power":
        return bool(abs(data) > SAFE_EXPONENT)
    if op == "map":  # other code, such as a spline, is taken at its word when it gives a zero
        return isinstance(data, np.ufunc) and data not in _NEVER_SATURATING
    return op in _SATURATING


def nudged[E: Inspected](point: Mapping[E, Array], batch: int) -> dict[E, Array]:
    """Add a batch axis, on which the continuous values move a little to either side."""
    moved, count = {}, 0
    for step, value in point.items():
        moved[step] = value = value[..., None]
        if not step.range.integer:
            # No two elements move at the same pace, so that equal ones become unequal.
            paces = 1 + np.sin(count + np.arange(step.size)) / 2
            paces = paces.reshape(step.shape + (1,) * (batch + 1))
            scale = np.where(value == 0, 1.0, value)
            moved[step] = value + scale * paces * [-_NUDGE, _NUDGE]
            count += step.size
    return moved


def inexact(
    step: Inspected, value: Array, args: Sequence[Array], doubts: Sequence[Array], batch: int
) -> Array:
    """Return where a value may owe something to saturation, given the same for its arguments.

    A zero that does not is a true zero, such as that of a count of 0 times a rate.
    """
    if not step.may_saturate:
        return np.zeros(value.shape, dtype=bool)
    if step.op in POINTWISE:
        return np.broadcast_to(_pointwise(step, value, args, doubts), value.shape)
    if step.op == "prod":
        return ~np.any((args[0] == 0) & ~doubts[0], axis=step.data)
    if step.op in REDUCTIONS:
        return np.any(doubts[0], axis=step.data)
    if step.op in ("gather", "concat", "cumsum"):
        return run(step.op, step.data, list(doubts), batch) > 0
    if step.op == "lookup":
        return run("lookup", None, [doubts[0], args[1]], batch) > 0
    if step.op == "linear":
        return run("linear", abs(step.data), [doubts[0].astype(float)], batch) > 0
    anywhere = reduce(np.logical_or, (flatten(doubt, batch).any(axis=0) for doubt in doubts))
    return np.broadcast_to(anywhere, value.shape)


def _pointwise(
    step: Inspected, value: Array, args: Sequence[Array], doubts: Sequence[Array]
) -> Array:
    def exactly(position: int, *numbers: float) -> Array:
        return np.isin(args[position], numbers) & ~doubts[position]

    inherited = reduce(np.logical_or, doubts)
    match step.op:
        case "switch":
            return np.where(args[0], doubts[1], doubts[2])
        case "require":
            return (args[0] != 0) & doubts[1]
        case "maximum" | "minimum":
            return (doubts[0] & (args[0] == value)) | (doubts[1] & (args[1] == value))
        case "mul" | "weigh" | "div":
            return inherited & ~exactly(0, 0) & ~exactly(1, 0)
        case "add" | "sub":
            return inherited & ~exactly(0, -np.inf, np.inf) & ~exactly(1, -np.inf, np.inf)
        case "pow":
            return ~exactly(0, 0, 1) & ~exactly(1, 0)
    if _saturates(step.op, step.data):  # at these arguments, a function does reach its limits
        return ~exactly(-1, 0, 1, -np.inf, np.inf)
    return inherited
