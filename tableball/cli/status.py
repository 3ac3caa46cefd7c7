"""How a command ends."""

from enum import IntEnum

INSTALL_SEARCH = "in your clone of tableball, run pip install '.[search]'"


class Status(IntEnum):
    """The exit statuses."""

    AGREE = 0
    DISAGREE = 1
    BAD_INPUT = 2
    CANNOT_JUDGE = 3
    INTERRUPTED = 130  # what a shell reports for Ctrl-C


class BadInput(Exception):
    """Something is wrong with a file or an option that the user gave."""


def worst(statuses: list[Status]) -> Status:
    """Return the status that most needs attention."""
    order = [Status.BAD_INPUT, Status.DISAGREE, Status.CANNOT_JUDGE, Status.AGREE]
    return min(statuses, key=order.index)
