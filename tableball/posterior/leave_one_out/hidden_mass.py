"""Find the folds whose removal may bring mass to places where the posterior has no nodes.

The nodes' own errors show a tail that grows. They cannot show mass that lies behind a wall, as
above a Uniform's bound, or in another mode that only this fold ruled out.
"""

from collections.abc import Callable

import numpy as np

from tableball.blocks.folds import Folds
from tableball.errors import Refusal, attempt
from tableball.expr.curvature import is_log_concave
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, ancestry
from tableball.expr.terms import conditions
from tableball.planning.parts import variables_of
from tableball.solving.part import Part

# Where there may be other modes, a fold whose ratios have an sd over this share of their mean moves
# the posterior by about so many sds. It may also have flattened a mode, so that none was found.
INFLUENTIAL_SPREAD = 0.5
COVERED_NATS = 12.0  # below the top, down to which every integrator has nodes round a mode
SUMMED_NATS = 700.0  # the same, for a plain sum
MATTERING_NATS = 16.0  # below the top, past which a mode is within the finest tolerance
RAISED_NATS = 2.0  # by which a fold must lift a mode, to make it matter if it did not
_FLAT = ("maximum", "minimum", "call")  # operations that can be zero over a whole region


def may_hide_mass(
    part: Part, folds: Folds, log_ratios: Callable[[PointDict], Array], means: Array, spreads: Array
) -> Array:
    """Mark such folds, given the logs of their mean ratios, and the ratios' spreads."""
    if _has_walls(folds):
        return np.ones(folds.count, bool)
    measure, has_one_mode = part.measure, _has_one_mode_given_scales(part)
    marked = np.zeros(folds.count, bool) if has_one_mode else spreads > INFLUENTIAL_SPREAD
    if not part.outer or (has_one_mode and measure.states == 1):
        return marked
    nodes = measure.nodes(0)
    places = nodes.u[:, [nodes.log_weights.argmax()]]
    if not (has_one_mode or part.sampled):
        if isinstance(search := attempt(lambda: measure.search), Refusal):
            return np.ones(folds.count, bool)
        places = np.hstack([places, search.modes.place.T])
    gaps = measure.by_state(places).ravel()
    gaps = gaps - np.nanmax(gaps)
    low = np.flatnonzero(gaps < -(COVERED_NATS if measure.axes else SUMMED_NATS))
    step = measure.batch_size(len(folds.labels))
    for start in range(0, len(low), step):
        some = low[start : start + step]
        state, place = np.divmod(some, places.shape[1])
        raised = log_ratios(part.point(places[:, place], state)) - means[:, None]
        is_harmless = (raised < RAISED_NATS) | (gaps[some] + raised < -MATTERING_NATS)
        # A climb that was lost far out may end where nothing can be computed. A state cannot.
        is_harmless |= np.isnan(raised) & (place > 0)
        marked |= ~is_harmless.all(axis=1)
    return marked


def _has_one_mode_given_scales(part: Part) -> bool:
    """Say whether that holds for any subset of the rows, since it does for each term."""
    if not part.measure.axes:
        return True
    variables = variables_of(part.factors)
    if part.measure.features or any(v.discrete for v in variables):
        return False
    locations = {v for v in variables if v.unbounded}
    return all(is_log_concave(factor.log_density, locations) for factor in part.factors)


def _has_walls(folds: Folds) -> bool:
    """Say whether one fold may make some values of a continuous variable impossible."""
    rows = folds.log_densities
    # A condition that several folds share, such as σ > 0, stays when one is left out.
    shared = {x for x, _ in conditions(rows) if x.size == 1 < folds.count}
    steps = ancestry(_unshared_parts(rows) if folds.count > 1 else [rows])
    return any(_is_wall(step, shared) for step in steps if _is_continuous(step) and step.args)


def _unshared_parts(rows: Expr) -> list[Expr]:
    """Return the summands of some log densities, less the terms and conditions that all share."""
    if rows.size == 1:
        return []
    if rows.op in ("add", "sub") or (rows.op == "require" and rows.args[0].size == 1):
        return [part for arg in rows.args for part in _unshared_parts(arg)]
    return [rows]


def _is_continuous(x: Expr) -> bool:
    return not all(variable.discrete for variable in x.variables)


def _is_wall(step: Expr, shared: set[Expr]) -> bool:
    """Say whether an operation may give -inf or NaN over a whole region."""
    x, *others = step.args
    match step.op:
        case "require":
            return _is_continuous(x) and x not in shared
        case "switch":
            has_zero = any(y.op == "constant" and y.range.low == -np.inf for y in others)
            return _is_continuous(x) and has_zero and not _needs_a_zero(x)
        case "power":
            return step.data % 1 != 0 and x.range.low < 0 and x.size > 1
        case "log" | "log_complement":
            least = x.range.low if step.op == "log" else 1 - x.range.high
            return _may_be_flat(x) if least == 0 else least < 0 and x.size > 1
    return False


def _needs_a_zero(condition: Expr) -> bool:
    """Say whether a condition holds only where some log is -inf, at a wall that is found there."""
    if condition.op == "and":
        return any(map(_needs_a_zero, condition.args))
    return condition.op == "eq" and any(x.range.high == -np.inf for x in condition.args)


def _may_be_flat(x: Expr) -> bool:
    return any(_is_continuous(y) and (y.op in _FLAT or y.range.integer) for y in ancestry([x]))
