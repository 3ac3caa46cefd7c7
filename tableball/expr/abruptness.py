"""Find the operations by which a function can be flat in most places, and not in all."""

from collections.abc import Iterable

import numpy as np

from tableball.expr import algebra as a
from tableball.expr.nodes import Expr


def is_abrupt(step: Expr) -> bool:
    """Say whether an operation may be flat in most places and not in others: a step, or a bump."""
    exponential = step.op == "exp" or (step.op == "map" and step.data is np.expm1)
    bump = exponential and step.args[0].range.high < np.inf and step.args[0].range.low < -30
    return bump or step.op in ("gt", "ge", "floor", "trunc", "sign")


def mixes(step: Expr) -> bool:
    """Say whether an operation may blend, or choose between, densities that lie far apart."""
    if step.op in ("log", "log_complement"):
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
