"""Recognise the operations by which a function can be flat in most places, and change in a few.

Nodes that fall only on the flat parts give no sign of the rest, so such a function needs a search.
"""

from collections.abc import Iterable

import numpy as np

from tableball.expr import algebra as a
from tableball.expr.nodes import Expr, ancestry

VANISHING_EXPONENT = -30  # below which an exponential, at 1e-13, is as good as flat
_KINKED = ("abs", "sign", "maximum", "minimum", "max", "min", "gt", "ge")


def is_abrupt(step: Expr) -> bool:
    """Say whether an operation makes a jump, or a bump such as exp(-x²)."""
    return step.op in ("gt", "ge", "floor", "trunc", "sign") or _is_bump(step)


def _is_bump(step: Expr) -> bool:
    """Say whether an operation is an exponential that is bounded, and that can all but vanish."""
    if not (step.op == "exp" or (step.op == "map" and step.data is np.expm1)):
        return False
    exponent = step.args[0].range
    return exponent.high < np.inf and exponent.low < VANISHING_EXPONENT


def has_kinks(exprs: Iterable[Expr]) -> bool:
    """Say whether the slope of any of some expressions may jump."""
    return any(step.variables and step.op in _KINKED for step in ancestry(exprs))


def may_mix(step: Expr) -> bool:
    """Say whether an operation may blend, or choose between, densities that lie far apart."""
    if step.op in ("log", "log_complement"):  # the log of a sum is a mixture written by hand
        return step.args[0].op in ("add", "sum", "linear", "complement")
    return is_abrupt(step) or step.op in ("logsumexp", "logaddexp", "switch", "maximum")


def residuals_in(steps: Iterable[Expr]) -> list[Expr]:
    """Return what is squared or compared in these operations, where it can cross zero."""
    found = []
    for step in steps:
        if step.op in a.INEQUALITIES:
            found.append(a.sub(*step.args))
        elif step.op in ("abs", "sign") or (step.op == "power" and step.data == 2):
            found.append(step.args[0])
    return [x for x in found if x.range.low < 0 < x.range.high]
