"""Choose the finite window of values over which an unbounded count is summed.

The sum is truncated, and the window is doubled until what it leaves out does not matter. Three
rules each widen it. It must hold the prior (`first_windows`), the posterior must have died out at
its edges (`widened`), and it must reach every place where a term of the density could make another
mode (`past_features`). The second alone is enough if the posterior has a single mode.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf, isfinite

import numpy as np

from tableball import limits, memory
from tableball.errors import BudgetExceeded
from tableball.expr import algebra as a
from tableball.expr.abruptness import residuals_in
from tableball.expr.affine import obstacle
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate, footprint, in_order
from tableball.factors import Factor
from tableball.integrate.features import FeatureKind
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.planning.prior_draws import ancestors_of, may_be_multimodal, stratified_draws

FIRST_WINDOW_LENGTH = 32
OTHER_VARIABLE_DRAWS = 32  # at which a count's prior, or its features, are evaluated

PRIOR_LEFT_OUT = 1e-9  # the most of a prior's mass that a window may miss, and still hold it
# The most values, over all its elements, to which a window is doubled to hold its prior. Past the
# first, a prior that may have several modes is refused. For one that has a single mode the doubling
# just stops, and it stops sooner if each value must be evaluated at many draws of the parents.
MULTIMODAL_PRIOR_VALUES, FIXED_PRIOR_VALUES, HIERARCHICAL_PRIOR_VALUES = 2**18, 2**17, 2**11

# A window's edge is its outer quarter, which may add at most this share to the variance.
EDGE_PARTS, EDGE_VARIANCE_SHARE = 4, 1e-13

_PROBED_COUNTS = np.round(np.geomspace(1, 2**40, 81))  # each about 1.4 times the last
LEAST_RISE = 1e-9  # as a share of a log density. A smaller change may be only rounding


def first_windows(factors: Sequence[Factor]) -> dict[Variable, range]:
    """Return each discrete variable's values or, if it is unbounded, a window to start from."""
    priors = {factor.variable: factor for factor in factors if factor.variable is not None}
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
        window, _ = widened(variable, window, None)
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
    return FeatureKind.PHASE in features_in(_log_densities_with(variable, factors), {variable})


def _log_densities_with(variable: Variable, factors: Sequence[Factor]) -> list[Expr]:
    return [factor.log_density for factor in factors if variable in factor.variables]


def _crossed_with(draws: PointDict, variable: Variable, values: Array) -> PointDict:
    """Return points with two batch axes: one over some draws, and one over a count's values."""
    point: PointDict = {other: drawn[..., None] for other, drawn in draws.items()}
    point[variable] = np.broadcast_to(values, (*variable.shape, 1, len(values)))
    return point


def _holds_prior(window: range, variable: Variable, prior: Factor, parents: PointDict) -> bool:
    """Say whether the prior adds up to 1 over a window, wherever its parameters are valid."""
    if prior.draw is None or prior.log_density.shape != variable.shape:
        return True  # there is no total of 1 to compare with
    point = _crossed_with(parents, variable, np.array(window, dtype=float))
    breaches = [a.total(a.apply("not", condition)) for condition in prior.valid]
    logs, *breach_counts = evaluate([prior.log_density, *breaches], point, batch=2)
    totals = np.nansum(np.exp(flatten(logs, 2)), axis=-1)  # by element and draw
    excused = totals.min(axis=0) > 1 - PRIOR_LEFT_OUT
    for count in breach_counts:
        excused = excused | (count[:, 0] > 0)
    return bool(excused.all())


def widened(variable: Variable, window: range, chances: Array | None) -> tuple[range, float]:
    """Double a window on each unbounded side at which the posterior has not died out.

    Parameters
    ----------
    variable : Variable
    window : range
    chances : ndarray or None
        The posterior over the window, a row for each element. With None, nothing has died out.

    Returns
    -------
    window : range
    error : float
        The share of the variance that lies at the unbounded edges of the old window.
    """
    is_unbounded = np.isinf([variable.range.low, variable.range.high])
    if chances is None:
        shares, alive = np.ones(2), np.ones(2, dtype=bool)
    else:
        shares = _variance_shares_at_edges(chances)
        rising_outwards = (chances[:, [0, -1]] > chances[:, [1, -2]]).any(axis=0)
        alive = (shares > EDGE_VARIANCE_SHARE) | rising_outwards
    widen_below, widen_above = is_unbounded & alive
    wider = range(
        window.start - len(window) if widen_below else window.start,
        window.stop + len(window) if widen_above else window.stop,
    )
    if _grows_past_budget(variable, window, wider):
        raise BudgetExceeded(
            f"{variable.name} is unbounded, and its posterior is not confined to the first "
            f"{len(window):,} values; "
            f"the budget is {limits.MAX_WINDOW_VALUES:,} over all its elements"
        )
    return wider, float(shares[is_unbounded].sum())


def _variance_shares_at_edges(chances: Array) -> Array:
    """Return the most that the lower edge, and the upper, adds to any element's 1 + variance."""
    values = np.arange(chances.shape[1])
    terms = chances * (1 + (values - (chances @ values)[:, None]) ** 2)
    terms /= terms.sum(axis=1, keepdims=True)
    edge = len(values) // EDGE_PARTS
    return np.array([terms[:, :edge].sum(axis=1).max(), terms[:, -edge:].sum(axis=1).max()])


def _grows_past_budget(variable: Variable, window: range, wider: range) -> bool:
    return wider != window and len(wider) * variable.size > limits.MAX_WINDOW_VALUES


def past_features(
    variable: Variable, window: range, factors: Sequence[Factor], draw: Callable[[int], PointDict]
) -> range:
    """Return the window, widened past the last place at which any term could have a mode or a jump.

    A sum of concave terms has one mode, and the window's edge shows whether it holds that. Any
    other term has its own where a residual is zero, or where a mixture's component is highest.
    Those places are sought out to 1e12, with the other variables from `draw`. One that exists only
    at quite different values of the other variables is missed.
    """
    residuals, components = _features_of_count(variable, factors)
    if not (residuals or components):
        return window
    both_ways = np.concatenate([-_PROBED_COUNTS, [0], _PROBED_COUNTS])
    values = np.unique(np.clip(both_ways, variable.range.low, variable.range.high))
    draws = draw(OTHER_VARIABLE_DRAWS)
    marked = np.zeros(len(values) - 1, dtype=bool)  # the intervals between the values
    with np.errstate(all="ignore"):
        for exprs, marks in ((residuals, _changes_sign), (components, _stops_rising)):
            for expr in exprs:
                for rows in _rows_at(expr, draws, variable, values):
                    marked |= marks(rows).any(axis=0)
    places = np.concatenate([values[:-1][marked], values[1:][marked], [window[0], window[-1]]])
    wider = range(int(places.min()), int(places.max()) + 1)
    if _grows_past_budget(variable, window, wider):
        farthest = places[np.abs(places).argmax()]
        raise BudgetExceeded(
            f"{variable.name} is unbounded, and may have another mode near {farthest:.1e}; "
            f"the budget is {limits.MAX_WINDOW_VALUES:,} values over all its elements. "
            "Bound it, as with pm.Truncated"
        )
    return wider


def _features_of_count(
    variable: Variable, factors: Sequence[Factor]
) -> tuple[list[Expr], list[Expr]]:
    """List the quantities that matter where they are zero, and those that matter where highest."""
    log_densities = _log_densities_with(variable, factors)
    features = features_in(log_densities, {variable})
    features.pop(FeatureKind.PHASE, None)  # these never end, and the first window allows for them
    components = [features.pop(FeatureKind.COMPONENT)] if FeatureKind.COMPONENT in features else []
    # Even a normal term is not concave in the count, if its residual is not affine in it.
    not_affine = [x for x in residuals_in(ancestry(log_densities)) if obstacle(x, {variable})]
    return [*features.values(), *not_affine], components


def _rows_at(expr: Expr, draws: PointDict, variable: Variable, values: Array) -> Iterator[Array]:
    """Yield an expression at a count's values, a row for each element and draw, in batches."""
    largest_intermediate, _ = footprint([expr])
    at_once = max(1, memory.cells_at_once() // (largest_intermediate * len(values)))
    for done in range(0, OTHER_VARIABLE_DRAWS, at_once):
        batch = {other: drawn[..., done : done + at_once] for other, drawn in draws.items()}
        [rows] = evaluate([expr], _crossed_with(batch, variable, values), batch=2)
        yield rows.reshape(-1, len(values))


def _changes_sign(rows: Array) -> Array:
    """Say, for each interval between columns, whether a row reaches zero in it."""
    before, after = rows[:, :-1], rows[:, 1:]
    return (before * after <= 0) & (after - before != 0)


def _stops_rising(rows: Array) -> Array:
    """Say, for each interval between columns, whether a row falls in it, having risen before."""
    rises = np.diff(rows, prepend=rows[:, :1]) / (np.abs(rows) + 1)
    return (rises[:, :-1] > LEAST_RISE) & (rises[:, 1:] < -LEAST_RISE)
