"""What is known of an expression's values before it is evaluated.

A range may be wider than the truth, but never narrower.
"""

from collections.abc import Callable
from math import inf, isnan, prod
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tableball.expr.kernels import ELEMENTWISE, Array, compact


class Range(NamedTuple):
    """Bounds that hold for every element, wherever it is not NaN."""

    low: float = -inf
    high: float = inf
    integer: bool = False
    nonzero: bool = False

    @property
    def positive(self) -> bool:
        """Whether every value is above zero, though perhaps as close to it as one likes."""
        return self.low > 0 or (self.low == 0 and self.nonzero)

    @property
    def binary(self) -> bool:
        """Whether every value is 0 or 1."""
        return self.integer and self.low >= 0 and self.high <= 1


ANYTHING = Range()
TRUTH = Range(0.0, 1.0, integer=True)
TESTS = frozenset(["gt", "ge", "eq", "above", "at_least", "and", "or", "not", "all", "any"])
# The range of each mapped function that has a value at every real number.
EVERYWHERE_DEFINED: dict[Any, Range] = {
    **dict.fromkeys([np.sin, np.cos, np.tanh, special.erf], Range(-1.0, 1.0)),
    **dict.fromkeys([np.tan, np.sinh, np.arcsinh, np.arctan2], ANYTHING),
    **dict.fromkeys([np.around, np.floor_divide, np.mod, np.isnan, np.isinf], ANYTHING),
    **dict.fromkeys([np.exp2, special.erfcx, special.i0e], Range(0.0, nonzero=True)),
    np.arctan: Range(-np.pi / 2, np.pi / 2),
    np.cosh: Range(1.0),
    np.expm1: Range(-1.0),
}


def range_of_values(values: Array) -> Range:
    """Return the range of a constant."""
    values = compact(values)
    if values.size == 0:
        return Range(1.0, 1.0, integer=True)
    first = float(values.flat[0])
    low, high = (first, first) if values.size == 1 else (float(values.min()), float(values.max()))
    if isnan(low):
        return ANYTHING
    whole = low.is_integer() and (low == high or bool((values == np.floor(values)).all()))
    return Range(low, high, whole)


def _hull(*parts: Range) -> Range:
    return Range(
        min(part.low for part in parts),
        max(part.high for part in parts),
        all(part.integer for part in parts),
        all(part.positive for part in parts),
    )


def _span(ends: list[float], integer: bool = False, nonzero: bool = False) -> Range:
    return ANYTHING if any(map(isnan, ends)) else Range(min(ends), max(ends), integer, nonzero)


def _add(a: Range, b: Range) -> Range:
    positive = min(a.low, b.low) >= 0 and (a.positive or b.positive)
    return _span([a.low + b.low, a.high + b.high], a.integer and b.integer, positive)


def _mul(a: Range, b: Range) -> Range:
    ends = [x * y if x and y else 0.0 for x in a[:2] for y in b[:2]]  # here 0 × inf is 0
    return _span(ends, a.integer and b.integer, a.positive and b.positive)


def _abs(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0.0), max(-x.low, x.high), x.integer, x.nonzero)


def _power(x: Range, exponent: float) -> Range:
    if exponent % 2 == 0:
        x = _abs(x)
    if x.low < 0:
        return ANYTHING if exponent % 1 == 0 else Range(0.0)
    with np.errstate(all="ignore"):
        ends = (np.abs(x[:2]) ** exponent).tolist()
    return _span(ends, x.integer and exponent >= 0 and exponent % 1 == 0, x.positive)


def _monotone(op: str, positive: bool = False) -> Callable[[Range], Range]:
    def rule(x: Range) -> Range:
        with np.errstate(all="ignore"):
            ends = ELEMENTWISE[op](np.array(x[:2])).tolist()
        return _span(ends, op in ("trunc", "floor", "sign"), positive and x.low < inf)

    return rule


def _expm1(x: Range) -> Range:
    with np.errstate(over="ignore"):
        return _span(np.expm1(x[:2]).tolist())


def _extreme(pick: Callable[[float, float], float]) -> Callable[[Range, Range], Range]:
    return lambda a, b: Range(pick(a.low, b.low), pick(a.high, b.high), a.integer and b.integer)


def _recurrence(offsets: Range, slopes: Range) -> Range:
    if min(offsets.low, slopes.low) < 0:
        return ANYTHING
    return Range(offsets.low, nonzero=offsets.positive)


_RULES: dict[str, Callable[..., Range]] = {
    "add": _add,
    "sub": lambda a, b: _add(a, Range(-b.high, -b.low, b.integer)),
    "mul": _mul,
    "weigh": _mul,
    "div": lambda a, b: _mul(a, _power(b, -1.0)),
    "pow": lambda base, _: Range(0.0, nonzero=base.positive) if base.low >= 0 else ANYTHING,
    "abs": _abs,
    "complement": lambda x: Range(1 - x.high, 1 - x.low, x.integer),
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "switch": lambda _, yes, no: _hull(yes, no),
    "concat": _hull,
    "recurrence": _recurrence,
    "lookup": lambda table, _: table,
    "position": lambda _, length: Range(0.0, length.high - 1, integer=True),
    **dict.fromkeys(["gather", "max", "min"], lambda x: x),
    **{op: _monotone(op, positive=True) for op in ("exp", "sigmoid", "softplus", "erfc")},
    **{op: _monotone(op) for op in ("log", "log1p", "log_ndtr", "trunc", "floor", "sign")},
    **dict.fromkeys(TESTS, lambda *_: TRUTH),
}


def range_of(op: str, data: Any, args: list[Range], count: int) -> Range:
    """Return the range of an operation, where `count` elements of its input go into each result."""
    if op == "power":
        return _power(args[0], data)
    if op == "map":
        return _expm1(args[0]) if data is np.expm1 else EVERYWHERE_DEFINED.get(data, ANYTHING)
    if op == "narrow":
        return args[0]._replace(integer=True)
    if op == "prod" and args[0].low >= 0:
        return _power(args[0], count)
    if op == "ravel":
        return Range(0.0, prod(data) - 1.0, integer=True)
    if op == "sum":
        return _mul(args[0], Range(count, count, integer=True))
    if op == "scatter":
        return _mul(args[0], Range(0.0, inf, integer=True))
    if op == "linear":
        return _linear(data, args[0])
    return _RULES[op](*args) if op in _RULES else ANYTHING


def _linear(matrix: Any, x: Range) -> Range:
    if x.low == -inf and x.high == inf:
        return ANYTHING
    entries = range_of_values(matrix if isinstance(matrix, np.ndarray) else matrix.data)
    if entries.low < 0:
        return Range(integer=entries.integer and x.integer)
    row_sums = range_of_values(np.asarray(matrix.sum(axis=1)))
    return _mul(x, row_sums._replace(integer=entries.integer))
