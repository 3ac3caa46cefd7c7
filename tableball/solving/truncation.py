"""Widen an unbounded count's window until the posterior that it leaves out does not matter.

The posterior must have died out at the window's edges (`widened`), which is enough if it has a
single mode. The window must also reach every place where a term of the density could make another
(`past_features`).
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tableball import limits, memory
from tableball.errors import BudgetExceeded
from tableball.expr.abruptness import residuals_in
from tableball.expr.affine import obstacle
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate, footprint
from tableball.factors import Factor
from tableball.integrate.features import FeatureKind
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.planning.windows import (
    OTHER_VARIABLE_DRAWS,
    crossed_with,
    doubled,
    grows_past_budget,
    log_densities_with,
)

# A window's edge is its outer quarter, which may add at most this share to the variance.
EDGE_PARTS = 4
EDGE_VARIANCE_SHARE = 1e-13

_PROBED_COUNTS = np.round(np.geomspace(1, 2**40, 81))  # each about 1.4 times the last
LEAST_RISE = 1e-9  # as a share of a log density. A smaller change may be only rounding


def widened(variable: Variable, window: range, chances: Array) -> range:
    """Double a window on each unbounded side at which the posterior has not died out.

    `chances` is the posterior over the window, with a row for each element.
    """
    rising_outwards = (chances[:, [0, -1]] > chances[:, [1, -2]]).any(axis=0)
    alive = (_variance_shares_at_edges(chances) > EDGE_VARIANCE_SHARE) | rising_outwards
    return doubled(variable, window, alive)


def truncation_error(variable: Variable, chances: Array) -> float:
    """Return the share of the variance that lies at the unbounded edges of a window."""
    return float(_variance_shares_at_edges(chances)[np.isinf(variable.range[:2])].sum())


def _variance_shares_at_edges(chances: Array) -> Array:
    """Return the most that the lower edge, and the upper, adds to any element's 1 + variance."""
    values = np.arange(chances.shape[1])
    terms = chances * (1 + (values - (chances @ values)[:, None]) ** 2)
    terms /= terms.sum(axis=1, keepdims=True)
    edge = len(values) // EDGE_PARTS
    return np.array([terms[:, :edge].sum(axis=1).max(), terms[:, -edge:].sum(axis=1).max()])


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
    if grows_past_budget(variable, window, wider):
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
    log_densities = log_densities_with(variable, factors)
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
        [rows] = evaluate([expr], crossed_with(batch, variable, values), batch=2)
        yield rows.reshape(-1, len(values))


def _changes_sign(rows: Array) -> Array:
    """Say, for each interval between columns, whether a row reaches zero in it."""
    before, after = rows[:, :-1], rows[:, 1:]
    return (before * after <= 0) & (after - before != 0)


def _stops_rising(rows: Array) -> Array:
    """Say, for each interval between columns, whether a row falls in it, having risen before."""
    rises = np.diff(rows, prepend=rows[:, :1]) / (np.abs(rows) + 1)
    return (rises[:, :-1] > LEAST_RISE) & (rises[:, 1:] < -LEAST_RISE)
