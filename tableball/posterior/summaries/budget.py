"""One budget of operations, which all the figures of a summary share."""

from collections.abc import Callable

from tableball import allowance
from tableball.effort import OutOfEffort
from tableball.errors import NoExactSolution

# What any one piece of work may take, however little is left: enough for a closed form.
LEAST_OPERATIONS = 1e7
SHARE = 0.5  # of what is left, for one piece of work, so that it cannot starve those that follow


class Budget:
    """Operations that are counted and forecast, and never timed, so that a table repeats."""

    def __init__(self, operations: float) -> None:
        self._left = operations

    def attempt[T](self, work: Callable[[], T], least: float = LEAST_OPERATIONS) -> T | None:
        """Return a result, or None if it is refused or too dear. It may always take `least`."""
        most = max(SHARE * self._left, least)
        with allowance.of(most) as meter:
            try:
                return work()
            except (NoExactSolution, OutOfEffort):
                return None
            finally:
                self._left -= min(meter.spent, most)
