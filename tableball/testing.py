"""Assertions for test suites."""

from collections.abc import Sequence
from typing import Any

from tableball.checking import check
from tableball.checking.closed_form import compare_exact
from tableball.posterior import Posterior

__all__ = ["assert_matches"]


def assert_matches(result: Any, reference: Any, *, var_names: Sequence[str] | None = None) -> None:
    """Assert that draws, or a solved posterior, match a reference.

    Parameters
    ----------
    result : DataTree, Dataset, path, dict or Posterior
        Draws must get the verdict "pass" from `check`; "inconclusive" is not enough. The marginals
        of a `Posterior` must agree to 1e-10, plus ten times their numerical error. If either
        side was found by importance sampling, they may be off by five times its tolerance.
    reference : pm.Model, Posterior or mapping
        The truth, as for `check`.
    var_names : sequence of str, optional
        The variables to compare. By default, all those of the reference.

    Raises
    ------
    AssertionError
        If they do not match. Its message is the report.
    ValueError
        If a variable is missing or has the wrong shape.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    if isinstance(result, Posterior):
        report = compare_exact(result, reference, var_names)
    else:
        report = check(result, reference, var_names=var_names)
    if not report.passed:
        raise AssertionError(str(report))
