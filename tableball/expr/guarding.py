"""Keep the log of a rounded zero, or of an overflow, from passing for an impossibility."""

import numpy as np

from tableball.expr.hazards import LOGS
from tableball.expr.nodes import (
    ALWAYS_ROUNDING,
    PERHAPS_ROUNDING,
    Expr,
    fold,
    in_order,
    node,
    rebuilt,
)

# These take an infinity to a finite value that is right, so a log beneath them needs no guard.
_ABSORBING = {"exp", "sigmoid", "erfc", "log1mexp", "maximum", "minimum", "map", "call"}
_NOWHERE_FLAT = {"gather", "complement", "power", "exp", "sigmoid", "softplus", "erfc", *LOGS}


def guarded(log_density: Expr) -> Expr:
    """Return the log density, but NaN wherever it would be infinite only through rounding."""
    exposed, waiting = set(), [log_density]
    while waiting:
        step = waiting.pop()
        if step.may_saturate and step not in exposed:
            exposed.add(step)
            if step.op not in _ABSORBING:
                waiting += step.args
    if not (logs := [step for step in exposed if step.op in LOGS]):
        return log_density
    atomless = dict(zip(logs, fold(logs, _is_atomless, {}), strict=True))
    swaps: dict[Expr, Expr] = {}
    for step in in_order(exposed):
        args = [arg if step.op in _ABSORBING else swaps.get(arg, arg) for arg in step.args]
        if step in atomless:
            guard = ALWAYS_ROUNDING if atomless[step] else PERHAPS_ROUNDING
            swaps[step] = node(step.op, args, step.shape, guard)
        else:
            swaps[step] = rebuilt(step, args)
    return swaps[log_density]


def _is_atomless(step: Expr, args: list[bool]) -> bool:
    """Say whether no single value has positive probability. A false yes can only cost a refusal."""
    if step.range.integer:
        return False
    if step.op in ("mul", "div"):
        never_zero = (
            atomless or x.range.positive or x.range.high < 0
            for atomless, x in zip(args, step.args, strict=True)
        )
        return any(args) and all(never_zero)
    if step.op in ("add", "sub") or step.op in _NOWHERE_FLAT:
        return any(args)
    return step.op == "variable" or (isinstance(step.data, np.ufunc) and all(args))
