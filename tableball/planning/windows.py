"""Choose the first window of values over which an unbounded count is summed.

The sum is truncated to a window that holds the count's prior. Once the posterior is known, the
window may be widened further: see `tableball.solving.truncation`.
"""

from collections.abc import Mapping, Sequence
from math import inf, isfinite

import numpy as np
from numpy.typing import ArrayLike

from tableball import limits
from tableball.errors import BudgetExceeded
from tableball.expr import algebra as a
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, evaluate, in_order
from tableball.factors import Factor, priors_of
from tableball.integrate.features import FeatureKind
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.planning.prior_draws import ancestors_of, may_be_multimodal, stratified_draws

FIRST_WINDOW_LENGTH = 32
OTHER_VARIABLE_DRAWS = 32  # at which a count's prior, or its features, are evaluated

PRIOR_LEFT_OUT = 1e-9  # the most of a prior's mass that a window may miss, and still hold it
# A window is doubled to hold its prior only up to so many values, over all its elements.
MULTIMODAL_PRIOR_VALUES = 2**18  # past this, a prior that may have several modes is refused
FIXED_PRIOR_VALUES = 2**17  # for a prior with one mode, the doubling just stops
HIERARCHICAL_PRIOR_VALUES = 2**11  # and sooner, if each value is tried at many draws of the parents


def first_windows(factors: Sequence[Factor]) -> dict[Variable, range]:
    """Return each discrete variable's values or, if it is unbounded, a window to start from."""
    priors = priors_of(factors)
    windows: dict[Variable, range] = {}
    for variable in in_order(v for v in priors if v.discrete):
        if isfinite(variable.range.high - variable.range.low):
            windows[variable] = _all_values(variable)
        else:
            windows[variable] = _window_holding_prior(variable, factors, priors, windows)
    return windows


def _all_values(variable: Variable) -> range:
    low, high = variable.range.low, variable.range.high
    if high - low > limits.MAX_BOUNDED_LENGTH:
        raise BudgetExceeded(f"{variable.name} takes {high - low:.0e} values")
    # An empty range gets one value. Its density rules that out, and the error then names it.
    return range(int(low), int(max(low, high)) + 1)


def _window_holding_prior(
    variable: Variable,
    factors: Sequence[Factor],
    priors: Mapping[Variable, Factor],
    earlier_windows: Mapping[Variable, range],
) -> range:
    """Return a window that holds a count's prior, at each of some draws of its parents.

    The posterior may have another mode wherever the prior has mass, however deep the gap before it.
    A vague prior with a single mode need not be held, since the posterior's own tail will tell.
    """
    ancestors = ancestors_of([variable], priors)
    multimodal = may_be_multimodal(ancestors, priors) or _is_periodic_in(variable, factors)
    parents = stratified_draws(ancestors[:-1], priors, earlier_windows, OTHER_VARIABLE_DRAWS)
    if multimodal:
        most_values = MULTIMODAL_PRIOR_VALUES
    else:
        most_values = HIERARCHICAL_PRIOR_VALUES if parents else FIXED_PRIOR_VALUES
    window = _smallest_window(variable)
    while not _holds_prior(window, variable, priors[variable], parents):
        if len(window) * variable.size >= most_values:
            if not multimodal:
                break
            raise BudgetExceeded(
                f"{variable.name} is unbounded, and may have modes "
                f"beyond the {len(window):,} values that can be summed"
            )
        window = doubled(variable, window)
    return window


def _smallest_window(variable: Variable) -> range:
    """Return a few values beside the variable's one bound, or round zero if it has none."""
    if variable.range.low > -inf:
        start = int(variable.range.low)
    elif variable.range.high < inf:
        start = int(variable.range.high) + 1 - FIRST_WINDOW_LENGTH
    else:
        start = -FIRST_WINDOW_LENGTH // 2
    return range(start, start + FIRST_WINDOW_LENGTH)


def _is_periodic_in(variable: Variable, factors: Sequence[Factor]) -> bool:
    """Say whether the density has a phase that moves with a count, and so modes all along it."""
    return FeatureKind.PHASE in features_in(log_densities_with(variable, factors), {variable})


def log_densities_with(variable: Variable, factors: Sequence[Factor]) -> list[Expr]:
    """List the log densities that involve a variable."""
    return [factor.log_density for factor in factors if variable in factor.variables]


def crossed_with(draws: PointDict, variable: Variable, values: Array) -> PointDict:
    """Return points with two batch axes: one over some draws, and one over a count's values."""
    point: PointDict = {other: drawn[..., None] for other, drawn in draws.items()}
    point[variable] = np.broadcast_to(values, (*variable.shape, 1, len(values)))
    return point


def _holds_prior(window: range, variable: Variable, prior: Factor, parents: PointDict) -> bool:
    """Say whether the prior adds up to 1 over a window, wherever its parameters are valid."""
    if prior.draw is None or prior.log_density.shape != variable.shape:
        return True  # there is no total of 1 to compare with
    point = crossed_with(parents, variable, np.array(window, dtype=float))
    breaches = [a.total(a.apply("not", condition)) for condition in prior.valid]
    logs, *breach_counts = evaluate([prior.log_density, *breaches], point, batch=2)
    totals = np.nansum(np.exp(flatten(logs, 2)), axis=-1)  # by element and draw
    excused = totals.min(axis=0) > 1 - PRIOR_LEFT_OUT
    for count in breach_counts:
        excused = excused | (count[:, 0] > 0)
    return bool(excused.all())


def doubled(variable: Variable, window: range, sides: ArrayLike = (True, True)) -> range:
    """Double a window below and above, as `sides` say, on each side that has no bound."""
    widen_below, widen_above = np.isinf(variable.range[:2]) & np.asarray(sides)
    wider = range(
        window.start - len(window) if widen_below else window.start,
        window.stop + len(window) if widen_above else window.stop,
    )
    if grows_past_budget(variable, window, wider):
        raise BudgetExceeded(
            f"{variable.name} is unbounded, and its posterior is not confined to the first "
            f"{len(window):,} values; "
            f"the budget is {limits.MAX_WINDOW_VALUES:,} over all its elements"
        )
    return wider


def grows_past_budget(variable: Variable, window: range, wider: range) -> bool:
    """Say whether a window is to be widened beyond what can be summed."""
    return wider != window and len(wider) * variable.size > limits.MAX_WINDOW_VALUES
