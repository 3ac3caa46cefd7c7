"""How a command ends."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NoReturn

INSTALL_SEARCH = "in your clone of tableball, run pip install '.[search]'"


class Status(IntEnum):
    """The exit statuses."""

    AGREE = 0
    DISAGREE = 1
    BAD_INPUT = 2
    CANNOT_JUDGE = 3
    INTERRUPTED = 130  # what a shell reports for Ctrl-C
    PIPE_CLOSED = 141  # and for SIGPIPE


class BadInput(Exception):
    """Something is wrong with a file or an option that the user gave."""


def worst(statuses: list[Status]) -> Status:
    """Return the status that most needs attention."""
    order = [Status.BAD_INPUT, Status.DISAGREE, Status.CANNOT_JUDGE, Status.AGREE]
    return min(statuses, key=order.index)


@contextmanager
def interruptible() -> Iterator[None]:
    """End in KeyboardInterrupt if Ctrl-C was pressed, whatever the code within made of it.

    pm.sample would return part of a run, an extension that is loading would raise ImportError,
    and a destructor would lose the exception.
    """
    pressed = []

    def leave(*_: object) -> NoReturn:
        pressed.append(True)
        raise SystemExit  # which pm.sample does not catch, and its workers obey in silence

    previous = signal.signal(signal.SIGINT, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if pressed:
            raise KeyboardInterrupt
