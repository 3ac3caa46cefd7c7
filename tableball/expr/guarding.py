"""Keep the log of a rounded zero, or of an overflow, from passing for an impossibility."""

from tableball.expr.hazards import LOGS
from tableball.expr.nodes import GUARDED, Expr, in_order, node, rebuilt

# These take an infinity to a finite value that is right, so a log beneath them needs no guard.
_ABSORBING = {"exp", "sigmoid", "erfc", "log1mexp", "maximum", "minimum", "map", "call"}


def guarded(log_density: Expr) -> Expr:
    """Return the log density, but NaN wherever it would be infinite only through rounding."""
    exposed, waiting = set(), [log_density]
    while waiting:
        step = waiting.pop()
        if step.may_saturate and step not in exposed:
            exposed.add(step)
            waiting += [] if step.op in _ABSORBING else step.args
    swaps: dict[Expr, Expr] = {}
    for step in in_order(exposed):
        args = [arg if step.op in _ABSORBING else swaps.get(arg, arg) for arg in step.args]
        is_log = step.op in LOGS
        swaps[step] = node(step.op, args, step.shape, GUARDED) if is_log else rebuilt(step, args)
    return swaps.get(log_density, log_density)
