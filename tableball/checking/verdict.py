"""`check`: run every test at a known overall rate of false alarms."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from tableball.checking.densities import Arrays
from tableball.checking.draws import align, read_draws, require_names, require_shape
from tableball.checking.elements import CountedMarginal, Element, split
from tableball.checking.events import JointFault
from tableball.checking.joint import find_joint_faults, gaps_in_coverage
from tableball.checking.references import Reference, as_reference
from tableball.checking.report import Report, report_on_draws
from tableball.checking.scalars import judge, required_ess
from tableball.checking.tolerance import read_tolerance
from tableball.checking.trusted import hedged, is_run, trusted_reference
from tableball.errors import Refusal, attempt

FALSE_ALARM_RATE = 0.002
JOINT_SHARE = 0.2

NO_JOINT = "dependence, because the reference gives only marginals"
NO_JOINT_BETWEEN = "dependence between variables, because the reference gives none"
NO_STRAYS = "a single far-out draw, because there is a tolerance"

# Exact draws to take from a joint: as many as fit in about 160 MB, within these bounds.
EXACT_VALUES = 20_000_000
EXACT_DRAWS_RANGE = (1_000, 10_000)


def check(
    idata: Any,
    reference: Any,
    tolerance: float | None = None,
    *,
    var_names: Sequence[str] | None = None,
    random_seed: int | np.random.Generator | None = 1763,
) -> Report:
    """Judge whether draws come from the true posterior.

    Tests each scalar's location, spread, tails, shape and states, and that no draw has probability
    zero. Where the reference has a joint, it also tests pairs, triples, principal components and
    the log density. The report says what was not checked.

    The tests share a false-alarm rate of 0.2%. That allows for their number, for the reference's
    numerical error, and for the autocorrelation that shows in independent chains, in the order
    drawn. It is a design rate and not a bound: docs/checking.md gives the rates that were measured.

    Parameters
    ----------
    idata : DataTree, Dataset, path or dict
        Draws from any sampler: the result of ``pm.sample``, a netCDF file that holds one, or a
        dict of arrays shaped (chain, draw, ...). Keep them in the order they were drawn.
    reference : model, Posterior, mapping or draws
        The truth. A model is solved exactly or, if it has no exact route, by importance sampling
        to a tolerance that suits the number of draws. A mapping gives each name a frozen SciPy
        distribution of the variable's shape. Draws, in any form that `idata` takes, are a trusted
        run. Its own noise is allowed for, and if it has not converged the verdict is
        "inconclusive".
    tolerance : float, optional
        For an approximation, such as ADVI's. A location that is off by fewer sds than this, or a
        spread by less than this share, is no fault. Shape and dependence get a like allowance.
    var_names : sequence of str, optional
        The variables to check, which may include Deterministics. By default, every free variable
        of a model, every name in a mapping, or every name that the draws share with a trusted run.
    random_seed : int or Generator, optional
        Seeds the reference's draws, which the joint tests use. The default is fixed, so that the
        same draws always get the same verdict.

    Returns
    -------
    Report
        Its verdict is "pass", "fail", or "inconclusive" if the chains are too slow to tell.

    Raises
    ------
    ValueError
        If a variable is missing from the draws or has the wrong shape.
    NoExactSolution
        If the reference is a model that cannot be solved by either route.

    Examples
    --------
    >>> from scipy import stats
    >>> draws = {"p": stats.beta(8, 4).rvs((4, 1000), random_state=0)}
    >>> check(draws, {"p": stats.beta(8, 4)}).verdict
    'pass'
    >>> check(draws, {"p": stats.beta(7, 3)}).verdict
    'fail'
    >>> check(draws, {"p": stats.beta(7, 3)}, tolerance=0.3).verdict
    'pass'
    """
    tolerance = read_tolerance(tolerance)
    given = read_draws(idata)
    run_size = max(
        (x.sizes.get("chain", 1) * x.sizes.get("draw", 1) for x in given.values()), default=0
    )
    if is_run(reference):
        truth = trusted_reference(reference, var_names, list(given))
    else:
        truth = as_reference(reference, var_names, run_size)
    require_names(list(truth.marginals), list(given), "the draws")
    draws = {name: align(name, given[name], marginal) for name, marginal in truth.marginals.items()}
    if len(sizes := {values.shape[:2]: name for name, values in draws.items()}) > 1:
        found = " and ".join(f"{name!r} has {size}" for size, name in sizes.items())
        raise ValueError(f"Every variable needs the same numbers of chains and draws, but {found}.")
    scalars = sum(values[0, 0].size for values in draws.values())
    if not scalars:
        raise ValueError("There is nothing to check: every variable is empty.")

    # A stream of its own, in case the draws were made from the same seed.
    [rng] = np.random.default_rng(random_seed).spawn(1)
    exact_size = int(np.clip(EXACT_VALUES // scalars, *EXACT_DRAWS_RANGE))

    @cache
    def exact_draws(joint: int) -> Arrays:
        return truth.joints[joint].sample(exact_size, rng)

    # Each variable gets an equal share, so that a long vector does not drown a scalar.
    scalar_share = 1 - JOINT_SHARE if truth.joints else 1
    rate = FALSE_ALARM_RATE * scalar_share / len(draws)
    min_ess = required_ess(scalars)
    judgements = []
    for name, values in draws.items():
        elements = _elements(name, values, truth, partial(exact_draws, 0))
        judgements += [judge(each, rate / len(elements), min_ess, tolerance) for each in elements]

    joint_faults: list[JointFault] = []
    gaps = [] if truth.joints or scalars == 1 else [NO_JOINT]
    for index, joint in enumerate(truth.joints):
        members = [each for each in judgements if each.element.variable in joint.names]
        rate = FALSE_ALARM_RATE * JOINT_SHARE / len(truth.joints)
        exact = partial(exact_draws, index)
        joint_faults += find_joint_faults(joint, members, draws, exact, rate, tolerance)
        gaps += gaps_in_coverage(joint, len(members), tolerance)
    if truth.route == "run":
        judgements, joint_faults = hedged(truth, judgements, joint_faults)
    elif truth.joints and isinstance(reference, Mapping) and len(draws) > 1:
        gaps.append(NO_JOINT_BETWEEN)
    if tolerance:
        gaps.append(NO_STRAYS)

    unchecked = [
        str(name) for name in dict.fromkeys([*given, *truth.left_out]) if name not in draws
    ]
    gaps = list(dict.fromkeys(gaps))
    return report_on_draws(judgements, joint_faults, unchecked, gaps, truth, tolerance)


def _elements(
    name: str, draws: xr.DataArray, truth: Reference, exact_draws: Callable[[], Arrays]
) -> list[Element]:
    """Split a variable, counting the reference's draws if its marginal cannot be evaluated."""
    if (marginal := truth.marginals[name]) is not None:
        elements = attempt(lambda: list(split(name, draws, marginal, truth.bias)))
        if not isinstance(elements, Refusal):
            return elements
    counted = CountedMarginal(exact_draws()[name])
    require_shape(name, draws.shape[2:], counted.shape)
    return list(split(name, draws, counted, truth.bias))
