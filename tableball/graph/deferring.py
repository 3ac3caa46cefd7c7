"""Put off folding a function of data that rounds to 1, until its log has a stable form.

Constants fold as they are met, so log(1 - sigmoid(50)) would be -inf before any rule saw it.
"""

from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.compile.ops import TypeCastingOp
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from tableball.expr.nodes import Expr, Variable, replace
from tableball.expr.ranges import Range

# Beyond these arguments, a function is within about 1e-8 of a limit, and half its digits are lost.
_REACH = {scalar.Sigmoid: 18.0, scalar.Tanh: 9.0, scalar.Erf: 4.0, scalar.Erfc: 4.0}
# The operations that may lie between such a function and the log that is taken of it.
_ON_THE_WAY = (Elemwise, DimShuffle, TypeCastingOp, Subtensor, AdvancedSubtensor, Join, MakeVector)


class Deferred(Variable):
    """A constant that passes for a variable."""

    __slots__ = ("value",)

    def __init__(self, value: Expr) -> None:
        super().__init__("data", value.shape, Range())
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self.value,)


def arguments_for(owner: Any, args: list[Any]) -> list[Any]:
    """Return an operation's arguments, with constants deferred or folded as it needs them."""
    reach = _REACH.get(type(getattr(owner.op, "scalar_op", None)))
    if reach and not args[0].variables and (np.abs(args[0].data) > reach).any():
        return [Deferred(args[0])]
    if isinstance(owner.op, _ON_THE_WAY) and owner.outputs[0].type.dtype.startswith("float"):
        return args
    return [arg and folded(arg) for arg in args]


def folded(x: Expr) -> Expr:
    """Return an expression with its deferred constants put back."""
    if not x.variables or type(x) is Variable:
        return x
    values: dict[Expr, Expr] = {v: v.value for v in x.variables if isinstance(v, Deferred)}
    return replace([x], values)[0] if values else x
