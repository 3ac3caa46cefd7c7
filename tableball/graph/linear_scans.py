"""Read a scan as one operation, if its state is linear in the last: xₜ = aₜ + bₜ·xₜ₋₁.

That is the variance of a GARCH model, the shock of a moving average, and exponential smoothing.
Written out step by step, such a scan spends nearly all its time in Python. Any other is written
out, since the analyses can find more in the steps: a chain of discrete states, a shock for each
step, or the constant matrix that a fixed bₜ makes.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Expr, Variable, constant, fold
from tableball.expr.ranges import ANYTHING

STEPS_PER_UNKNOWN = 4  # at least. With more unknowns, each step may have its own

type _Line = tuple[Expr, Expr]
"""An offset, and a slope in the last state."""


def as_recurrence(
    op: Any, args: list[Any], translate: Callable[[Any, Mapping[Any, Any]], Expr]
) -> Expr | None:
    """Return a scan's start followed by its states, or None if it has to be written out.

    `translate` takes a graph, and the expressions for its inputs.
    """
    info, steps = op.info, int(args[0].data)
    if len(op.inner_outputs) != 1 or info.n_sit_sot != 1 or any(arg is None for arg in args):
        return None
    unknowns = frozenset().union(*(arg.variables for arg in args))
    if steps < STEPS_PER_UNKNOWN * sum(v.size for v in unknowns):
        return None
    if not unknowns or any(v.discrete for v in unknowns):
        return None
    moving, fixed = op.inner_inputs[: info.n_seqs + 1], op.inner_inputs[info.n_seqs + 1 :]
    if not _is_scalar_arithmetic(op.inner_outputs[0], moving):
        return None

    last = Variable("last", (steps,), ANYTHING)
    last.range = ANYTHING  # unlike a variable's value, it may well be exactly zero
    vectors = {x: pt.tensor(dtype=x.dtype, shape=(None,)) for x in moving}
    sequences = [layout.take(sequence, slice(steps)) for sequence in op.outer_seqs(args)]
    inputs, values = [*vectors.values(), *fixed], [*sequences, last, *op.outer_non_seqs(args)]
    all_steps = vectorize_graph(op.inner_outputs[0], vectors)
    line = _line(translate(all_steps, dict(zip(inputs, values, strict=True))), last)
    if line is None or not line[1].variables:
        return None
    offsets, slopes = (layout.broadcast(x, (steps,)) for x in line)
    start = layout.take(op.outer_sitsot(args)[0], 0)
    return a.recurrence(layout.concat([start, offsets]), slopes)


def _is_scalar_arithmetic(output: Any, moving: list[Any]) -> bool:
    """Say whether all that changes from step to step is a scalar, and is computed elementwise."""
    if any(getattr(x, "ndim", None) != 0 for x in moving) or output.dtype != "float64":
        return False
    for x in ancestors([output]):
        is_plain = x.owner is None or (isinstance(x.owner.op, Elemwise) and x.ndim == 0)
        if not is_plain and not set(moving).isdisjoint(ancestors([x])):
            return False
    return True


def _line(state: Expr, last: Variable) -> _Line | None:
    """Write a state as an offset plus a slope times the last, if it is plainly so."""

    def rule(step: Expr, lines: list[_Line | None]) -> _Line | None:
        if last not in step.variables:
            return step, constant(0.0)
        if step is last:
            return constant(0.0), constant(1.0)
        known = [line for line in lines if line is not None]
        if step.op == "complement" and known:
            return a.complement(known[0][0]), a.neg(known[0][1])
        if step.op not in ("add", "sub", "mul", "div") or len(known) < 2:
            return None
        left, right = known
        if step.op in ("add", "sub"):
            return a.apply(step.op, left[0], right[0]), a.apply(step.op, left[1], right[1])
        if step.op == "mul" and last not in step.args[0].variables:
            return _scaled("mul", right, step.args[0])
        return None if last in step.args[1].variables else _scaled(step.op, left, step.args[1])

    return fold([state], rule, {})[0]


def _scaled(op: str, line: _Line, factor: Expr) -> _Line:
    offset, slope = line
    if not a.equals(offset, 0):
        offset = a.apply(op, offset, factor)
    return offset, a.apply(op, slope, factor)
