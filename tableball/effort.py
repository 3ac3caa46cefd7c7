"""A meter of the work that one call has done, so that it can stop at a limit.

Forecasts are made for an ordinary density, and an awkward one can cost a hundred times more. So the
evaluator, the blocks and the integrators also report their work as they do it. It is counted in the
operations of `tableball.limits`, and not by the clock, so a seed gives the same result on any
machine and under any load.

Small arrays spend their time in Python, so work is reported in two units. An *operation* is one
array element, and a *step* is one call of NumPy. The constants that go with a call of `spend` are
named for those units, as `..._OPERATIONS` or `..._COST`, and `..._STEPS`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

STEP_OPERATIONS = 4_000  # Python's own time round each array operation, whatever its size


class OutOfEffort(BaseException):
    """A limit was reached.

    Like a cancellation in `asyncio`, it is not an `Exception`. So no fallback or cache can take it
    for the failure of one method, and it reaches whoever set the limit.
    """


@dataclass
class Meter:
    """The operations that have been spent, the most that may be, and what may raise that limit."""

    limit: float
    spent: int = 0
    appeal: Callable[[], float] | None = None


_meters: ContextVar[tuple[Meter, ...]] = ContextVar("meters", default=())


@contextmanager
def limited_to(operations: float, appeal: Callable[[], float] | None = None) -> Iterator[Meter]:
    """Raise `OutOfEffort` within a block once it has spent so much. Outer limits still hold.

    `appeal` may give a higher limit. It is called only if the first is reached, so it can be dear.
    """
    meter = Meter(operations, appeal=appeal)
    token = _meters.set((*_meters.get(), meter))
    try:
        yield meter
    finally:
        _meters.reset(token)


@contextmanager
def unmetered() -> Iterator[None]:
    """Count nothing within a block, whose work would have to be done by any method."""
    token = _meters.set(())
    try:
        yield
    finally:
        _meters.reset(token)


def spend(operations: float, steps: int = 1) -> None:
    """Count some array work, which takes so many steps in Python."""
    cost = int(operations) + steps * STEP_OPERATIONS
    for meter in _meters.get():
        meter.spent += cost
        if meter.spent > meter.limit and meter.appeal is not None:
            with unmetered():
                meter.limit = meter.appeal()
        if meter.spent > meter.limit:
            raise OutOfEffort
