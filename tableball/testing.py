"""Assertions for test suites."""

from collections.abc import Sequence
from typing import Any

from tableball.checking import check
from tableball.checking.closed_form import compare_exact
from tableball.checking.tolerance import read_tolerance
from tableball.checking.trusted import is_run
from tableball.posterior import Posterior

__all__ = ["assert_matches"]

# A Posterior meets a trusted run as this many draws in each of four chains, from a fixed seed.
DRAWS_AGAINST_A_RUN = 2500


def assert_matches(
    result: Any,
    reference: Any,
    tolerance: float | None = None,
    *,
    var_names: Sequence[str] | None = None,
) -> None:
    """Assert that draws, or a solved posterior, match a reference.

    Parameters
    ----------
    result : DataTree, Dataset, path, dict or Posterior
        Draws must get the verdict "pass" from `check`; "inconclusive" is not enough. The marginals
        of a `Posterior` must agree to 1e-10, plus ten times their numerical error. If either
        side was found by importance sampling, they may be off by five times its tolerance.
        Against a trusted run, its independent draws are checked.
    reference : model, Posterior, mapping or draws
        The truth, as for `check`.
    tolerance : float, optional
        The error that is no fault, as for `check`. Between a `Posterior` and a reference that is
        not a run, it is added to what means and sds, in sds, and probabilities may be off by.
    var_names : sequence of str, optional
        The variables to compare. By default, those that `check` would.

    Raises
    ------
    AssertionError
        If they do not match. Its message is the report.
    ValueError
        If a variable is missing or has the wrong shape.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    if isinstance(result, Posterior) and is_run(reference):
        result = result.sample(DRAWS_AGAINST_A_RUN, random_seed=0)
    if isinstance(result, Posterior):
        report = compare_exact(result, reference, var_names, read_tolerance(tolerance))
    else:
        report = check(result, reference, tolerance, var_names=var_names)
    if not report.passed:
        raise AssertionError(str(report))
