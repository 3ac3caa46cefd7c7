"""Choose the finite window of values over which an unbounded count is summed."""

from collections.abc import Callable, Sequence
from math import inf, isfinite

import numpy as np

from tableball import limits, memory
from tableball.errors import BudgetExceeded
from tableball.expr import algebra as a
from tableball.expr.abruptness import residuals_in
from tableball.expr.affine import obstacle
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import (
    VARIABLES,
    Expr,
    PointDict,
    Variable,
    ancestry,
    constant,
    evaluate,
    footprint,
    in_order,
)
from tableball.factors import Factor
from tableball.integrate.features import Kind
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.planning.prior_draws import ancestors_of, has_gaps, trials

# The most that the outer quarter of a window may add to the variance, as a share of it.
NEGLIGIBLE = 1e-13
_TRIALS = 32  # settings of the other variables
_LADDER = np.round(np.geomspace(1, 2**40, 81))  # counts, each about 1.4 times the last


def first_windows(factors: Sequence[Factor]) -> dict[Variable, range]:
    """Return each discrete variable's values or, if unbounded, a window that holds its prior.

    The posterior may have a second mode wherever the prior has mass, however deep the gap.
    """
    priors = {factor.variable: factor for factor in factors if factor.variable is not None}
    windows: dict[Variable, range] = {}
    for variable in in_order(v for v in priors if v.discrete):
        low, high, *_ = variable.range
        if isfinite(high - low):
            if high - low > 2**62:
                raise BudgetExceeded(f"{variable.name} takes {high - low:.0e} values")
            # An empty range gets one value, which its density rules out, and is named for.
            windows[variable] = range(int(low), int(max(low, high)) + 1)
            continue
        start = int(low) if low > -inf else int(high) - 31 if high < inf else -16
        window, lineage = range(start, start + 32), ancestors_of([variable], priors)
        gaps = has_gaps(lineage, priors) or _repeats(variable, factors)
        parents = trials(lineage[:-1], priors, windows, _TRIALS)
        while not _holds_prior(priors[variable], window, parents):
            if len(window) * variable.size >= (2**18 if gaps else 2**11 if parents else 2**17):
                if not gaps:  # a vague prior with one mode: the posterior's own tail will tell
                    break
                raise BudgetExceeded(
                    f"{variable.name} is unbounded, and may have modes "
                    f"beyond the {len(window):,} values that can be summed"
                )
            window = widened(variable, window, None)[0]
        windows[variable] = window
    return windows


def _repeats(variable: Variable, factors: Sequence[Factor]) -> bool:
    """Say whether the density is periodic in a count, and so may peak anywhere in its prior."""
    touching = (f.log_density for f in factors if variable in f.variables)
    return Kind.PHASE in features_in(touching, {variable})


def past_features(
    variable: Variable, window: range, factors: Sequence[Factor], draw: Callable[[int], PointDict]
) -> range:
    """Return the window, widened past the last place at which any term could peak or jump.

    A sum of concave terms has one mode, and the window's edge shows whether it holds that. Any
    other term has its own where a residual is zero. The other variables come from `draw`.
    """
    touching = [f.log_density for f in factors if variable in f.variables]
    found = features_in(touching, {variable})
    found.pop(Kind.PHASE, None)
    curved = [x for x in residuals_in(ancestry(touching)) if obstacle(x, {variable})]
    components = found.pop(Kind.COMPONENT, constant([]))
    if not (found or curved or components.size):
        return window
    point = {key: value[..., None] for key, value in draw(_TRIALS).items()}
    low, high, *_ = variable.range
    values = np.unique(np.clip(np.r_[-_LADDER, 0, _LADDER], low, high))
    point[variable] = np.broadcast_to(values, (*variable.shape, 1, len(values)))
    turning = np.zeros(len(values) - 1, dtype=bool)
    for expr in [*found.values(), *curved, *filter(VARIABLES, [components])]:
        step = max(1, memory.cells_at_once() // (footprint([expr])[0] * len(values)))
        for start in range(0, _TRIALS, step):
            some = {
                v: x if v is variable else x[..., start : start + step, :] for v, x in point.items()
            }
            rows = evaluate([expr], some, batch=2)[0].reshape(-1, len(values))
            with np.errstate(all="ignore"):
                if expr is components:  # it peaks where it stops rising, by more than rounding
                    rises = np.diff(rows, prepend=rows[:, :1]) / (np.abs(rows) + 1)
                    turning |= ((rises[:, :-1] > 1e-9) & (rises[:, 1:] < -1e-9)).any(axis=0)
                else:
                    turning |= ((rows[:, :-1] * rows[:, 1:] <= 0) & (np.diff(rows) != 0)).any(
                        axis=0
                    )
    places = np.r_[values[:-1][turning], values[1:][turning], window[0], window[-1]]
    wider = range(int(places.min()), int(places.max()) + 1)
    if len(wider) * variable.size > limits.MAX_WINDOW_VALUES and wider != window:
        far = places[np.abs(places).argmax()]
        raise BudgetExceeded(
            f"{variable.name} is unbounded, and may have another mode near {far:.1e}; the budget "
            f"is {limits.MAX_WINDOW_VALUES:,} values over all its elements. "
            "Bound it, as with pm.Truncated"
        )
    return wider


def _holds_prior(prior: Factor, window: range, parents: PointDict) -> bool:
    variable = prior.variable
    if variable is None or prior.draw is None or prior.log_density.shape != variable.shape:
        return True  # there is no total of 1 to compare with
    point: PointDict = {key: value[..., None] for key, value in parents.items()}
    point[variable] = np.broadcast_to(
        np.array(window, dtype=float), (*variable.shape, 1, len(window))
    )
    logs, *valid = evaluate(
        [prior.log_density, *map(a.total, map(_unmet, prior.valid))], point, batch=2
    )
    held = np.nansum(np.exp(flatten(logs, 2)), axis=-1).min(axis=0) > 1 - 1e-9
    return bool((held | (sum(valid, np.zeros((1, 1)))[:, 0] > 0)).all())


def _unmet(condition: Expr) -> Expr:
    return a.apply("not", condition)


def widened(variable: Variable, window: range, chances: Array | None) -> tuple[range, float]:
    """Return the window, doubled on each open side where mass is left, and how much is there.

    With no probabilities to go by, every open side is doubled.
    """
    shares, rising = np.ones(2), np.zeros(2, dtype=bool)
    if chances is not None:
        values, quarter = np.arange(len(window)), len(window) // 4
        spread = chances * (1 + (values - (chances @ values)[:, None]) ** 2)
        spread /= spread.sum(axis=1, keepdims=True)
        shares = np.array(
            [side.sum(axis=1).max() for side in (spread[:, :quarter], spread[:, -quarter:])]
        )
        rising = (chances[:, [0, -1]] > chances[:, [1, -2]]).any(axis=0)
    open_sides = np.isinf(variable.range[:2])
    below, above = (open_sides & ((shares > NEGLIGIBLE) | rising)).tolist()
    wider = range(window.start - below * len(window), window.stop + above * len(window))
    if len(wider) * variable.size > limits.MAX_WINDOW_VALUES and wider != window:
        raise BudgetExceeded(
            f"{variable.name} is unbounded, and its posterior is not confined to the first "
            f"{len(window):,} values; "
            f"the budget is {limits.MAX_WINDOW_VALUES:,} over all its elements"
        )
    return wider, float(shares @ open_sides)
