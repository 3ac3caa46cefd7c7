"""The ways in which the library declines to answer.

Deep in a computation, a refusal is raised. Wherever there is a choice of methods, it is a value,
`Refusal`, whose kind says whether another method is worth trying.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class RefusalKind(StrEnum):
    """Why there is no exact answer."""

    NO_ROUTE = "no route"  # no method applies to a model or an expression of this form
    OVER_BUDGET = "over budget"  # one applies, but its forecast is past a limit
    NOT_CONVERGED = "not converged"  # one was run, and did not reach its tolerance
    DIVERGENT = "divergent"  # the mass grows without limit far from an ordinary mode


class NoExactSolution(Exception):
    """No exact route exists, or its accuracy or memory budget cannot be met.

    Attributes
    ----------
    kind : str
        ``"no route"``, ``"over budget"``, ``"not converged"`` or ``"divergent"``.
    """

    kind = RefusalKind.NO_ROUTE


class BudgetExceeded(NoExactSolution):
    """The forecast of time or memory is past one of `tableball.limits`."""

    kind = RefusalKind.OVER_BUDGET


class NotConverged(NoExactSolution):
    """A numerical method did not reach its tolerance."""

    kind = RefusalKind.NOT_CONVERGED


class DivergesFarOut(NoExactSolution):
    """The posterior has an ordinary mode, but its mass grows without limit far from it.

    A sampler that stays near the mode still gives useful draws, so this is not `NoPosterior`.
    """

    kind = RefusalKind.DIVERGENT


class NoPosterior(ValueError):
    """The data are impossible under the model, or the posterior is improper."""


_EXCEPTIONS = {
    exception.kind: exception
    for exception in (NoExactSolution, BudgetExceeded, NotConverged, DivergesFarOut)
}


@dataclass(frozen=True)
class Refusal:
    """A refusal as a value. Unlike an exception, it does not keep its frames' arrays alive."""

    reason: str
    kind: RefusalKind = RefusalKind.NO_ROUTE

    def exception(self) -> NoExactSolution:
        """Return the exception to raise, once there is nothing else to try."""
        return _EXCEPTIONS[self.kind](self.reason)


def attempt[**P, T](method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | Refusal:
    """Call a method that may refuse, and return its answer or its refusal."""
    try:
        return method(*args, **kwargs)
    except NoExactSolution as refusal:
        return Refusal(str(refusal), refusal.kind)


def require[T](outcome: T | Refusal) -> T:
    """Return an answer, or raise a refusal."""
    if isinstance(outcome, Refusal):
        raise outcome.exception()
    return outcome


def warn(message: str) -> None:
    """Issue a warning that points at the user's own call, however deep in the library it arose."""
    warnings.warn(message, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def reworded(refusal: NoExactSolution, reason: str) -> NoExactSolution:
    """Return a refusal of the same kind, with a reason that says more."""
    return Refusal(reason, refusal.kind).exception()
