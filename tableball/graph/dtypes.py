"""Make arithmetic in floats agree with PyTensor's in integers and booleans.

What PyMC makes of an integer overflow depends on how its graph happens to be rewritten, so we
never guess: a result that its type cannot hold is refused.
"""

from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.tensor.extra_ops import CumOp

from tableball.expr import algebra as a
from tableball.expr.nodes import Expr

# Sums and multiples of counts stay far below 2⁶³, but these may overflow, or divide by zero.
_EXPLOSIVE = (scalar.Pow, scalar.Sqr, scalar.IntDiv, scalar.Mod)


def in_dtype(x: Expr, output: Any) -> Expr:
    """Return the result of an operation as the type of its output would hold it."""
    dtype = output.type.dtype
    if dtype.startswith("float"):
        return x
    if dtype == "bool":  # True + True is True, though PyMC's default backend counts in a cumsum
        as_it_is = x.range.binary or isinstance(output.owner.op, CumOp)
        return x if as_it_is else a.apply("not", a.apply("eq", x, 0.0))
    low, high = _limits(dtype)
    if low <= x.range.low and x.range.high <= high and x.range.integer:
        return x
    counted = all(variable.discrete for variable in x.variables)
    if dtype == "int64" and x.variables and not (counted and _may_overflow(x, output.owner)):
        return x
    return a.apply("narrow", x, data=(dtype, counted))


@cache
def _limits(dtype: str) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _may_overflow(x: Expr, owner: Any) -> bool:
    operation = getattr(owner.op, "scalar_op", owner.op)
    if isinstance(operation, scalar.Mul) and all(arg.variables for arg in x.args):
        return True
    bounded = x.range.integer and isfinite(x.range.high - x.range.low)
    return bounded or isinstance(operation, _EXPLOSIVE)
