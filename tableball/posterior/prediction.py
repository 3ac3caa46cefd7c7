"""Check that predicting an outcome has taught the model nothing."""

from tableball.errors import NoExactSolution
from tableball.solving.solution import Solution

ROUNDING = 1e-9  # of a log mass, as a share of it
STANDARD_ERRORS = 5  # by which two solutions of one model may differ


def check_same_mass(before: Solution, after: Solution) -> None:
    """Refuse a prediction whose outcomes' density does not integrate to one.

    It would reweight the parameters, so that they no longer had their posterior.
    """
    allowed = STANDARD_ERRORS * (before.log_mass_error + after.log_mass_error)
    allowed += ROUNDING * (1 + abs(before.log_mass))
    if abs(after.log_mass - before.log_mass) > allowed:
        raise NoExactSolution(
            "at the new inputs, the outcome has no distribution for some of the posterior: a "
            "parameter may be out of range there, such as a negative rate, or its density does not "
            "integrate to one"
        )
