"""A limit on the work of one query, which is reached at the same place whatever was asked before.

It rests on the meter of `tableball.effort`. That counts the work that is done, and so counts less
once a result is cached. An allowance leaves out all work whose result a solution keeps, and is
charged a forecast in its place, whether or not that work is still to do.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf

from tableball import effort

_current: ContextVar[effort.Meter | None] = ContextVar("allowance", default=None)


@contextmanager
def of(operations: float) -> Iterator[effort.Meter]:
    """Raise `OutOfEffort` within a block once it has spent so much, or is forecast to."""
    with effort.limited_to(operations) as meter:
        token = _current.set(meter)
        try:
            yield meter
        finally:
            _current.reset(token)


def spent() -> int:
    """Return the operations that the allowance has paid for so far, or 0 if there is none."""
    return 0 if (meter := _current.get()) is None else meter.spent


def foresee(operations: float) -> None:
    """Stop before some work, if its forecast is more than is left. This spends nothing."""
    if (meter := _current.get()) is not None and meter.spent + operations > meter.limit:
        raise effort.OutOfEffort


def charge(operations: float) -> None:
    """Pay a forecast in advance, as for some `kept_work`. Other meters do not count it."""
    foresee(operations)
    if (meter := _current.get()) is not None:
        meter.spent += int(operations)


@contextmanager
def kept_work() -> Iterator[None]:
    """Leave out of the allowance a block or a function whose result later queries will share."""
    if (meter := _current.get()) is None:
        yield
        return
    limit, spent, meter.limit = meter.limit, meter.spent, inf
    try:
        yield
    finally:
        meter.limit, meter.spent = limit, spent


def paced[T](items: Sequence[T]) -> Iterator[T]:
    """Yield tasks of about equal cost, and stop once those so far show that the rest cannot fit."""
    start = 0
    for done, item in enumerate(items):
        if done == 1:  # the first also pays for what they all share
            start = spent()
        elif done > 1:
            cost_of_each = (spent() - start) / (done - 1)
            foresee(cost_of_each * (len(items) - done))
        yield item
