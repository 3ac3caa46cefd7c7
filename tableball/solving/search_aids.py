"""Read from the form of a part's density where the search for its modes should look.

The integrators see only a function of free coordinates. This module gives them two things that only
the model's expressions can tell: points to start from, where there may be far modes, and
the density's features (`tableball.integrate.features`), as a function of those coordinates.
"""

from collections.abc import Iterator, Mapping, Set
from functools import partial
from itertools import product

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, evaluate, footprint
from tableball.expr.terms import expand
from tableball.factors import Factor, priors_of
from tableball.integrate.features import FeatureKind, Features, FeatureValues
from tableball.integrate.safeguards.feature_finder import features_in, has_phase_inside
from tableball.integrate.safeguards.scan_scale import LogPrior
from tableball.planning.part_plan import PartPlan
from tableball.planning.prior_draws import ancestors_of, may_be_multimodal, stratified_draws
from tableball.solving.breaks import breaks_of
from tableball.solving.coordinates import Coordinates

PRIOR_STARTS = 256  # enough to visit each of a few dozen components or states
CURVED_STARTS = 16  # which miss a basin with a third of the prior once in 650 times
PLATE_STARTS = 48  # since the features inside a plate's groups are not followed from outside it
JUMPS = np.geomspace(1e-6, 1e18, 241)  # of one element, each a quarter larger than the last
# Under heavy tails a mode needs a fair share of the rows, so this many stand for them all.
MAX_OUTLIER_ROWS = 200
# Features are followed at evenly spread states of the discrete variables: at all of them if that
# makes no more than so many values, and at no fewer than so many states.
MAX_FEATURE_VALUES = 8192
FEWEST_FEATURE_STATES = 16
COMPARED_POINTS = 6  # at which two features must be equal to the last bit, to count as one
STEP_OPERATIONS = 4  # to tell how far one feature has moved


def seeds_of(plan: PartPlan, coordinates: Coordinates) -> Array | None:
    """Return starts for the search for modes, if the form of the density suggests far ones.

    Draws from the prior start the search in each of its components, however narrow or light, and
    in the basin of each zero of a curved residual that the prior gives a fair share.
    """
    priors = priors_of(plan.factors)
    ancestors = ancestors_of(plan.roles.integrated, priors)
    if not ancestors:
        return None
    count = 0
    if may_be_multimodal(ancestors, priors):
        count = PRIOR_STARTS
    elif plan.plate is not None and not plan.plate.groups.is_log_concave:
        count = PLATE_STARTS
    elif plan.roles.dimensions > 1 and _has_curved_residual(plan):  # one axis is searched whole
        count = CURVED_STARTS
    joint_constraints = _joint_constraints(plan) if plan.roles.dimensions > 1 else []
    if not (count or joint_constraints):
        return None
    with np.errstate(all="ignore"):
        draws = stratified_draws(ancestors, priors, plan.roles.states, count or CURVED_STARTS)
        points = [*_one_big_jump(plan, joint_constraints, draws), *([draws] if count else [])]
        return np.hstack([coordinates.inverse(point) for point in points]) if points else None


def _has_curved_residual(plan: PartPlan) -> bool:
    """Say whether the data square something that may be zero at several values of a variable."""
    for factor in plan.factors:
        for variable in (
            factor.variables.intersection(plan.roles.integrated) if factor.is_evidence else ()
        ):
            for _, statistic, base in expand(factor.log_density, {variable}):
                if statistic == 2 and obstacle(base, {variable}) is not None:
                    return True
    return False


def _joint_constraints(plan: PartPlan) -> list[Expr]:
    """List the conditions that the evidence sets on the integrated variables alone."""
    integrated = frozenset(plan.roles.integrated)
    return [
        layout.reduce("all", layout.take(base, weight.data != 0))
        for factor, (weight, statistic, base) in plan.collapse.rest_terms
        if factor.is_evidence
        and statistic == "condition"
        and not weight.variables
        and base.variables
        and base.variables <= integrated
    ]


def _one_big_jump(plan: PartPlan, constraints: list[Expr], draws: PointDict) -> Iterator[PointDict]:
    """Yield points at which one element has left the prior's middle, to meet the constraints.

    If the middle breaks them, long-tailed variables make a mode for each way to mend that, as when
    a sum is large because any one of its terms is.
    """
    middle: PointDict = {
        v: np.median(draws[v], axis=-1, keepdims=True) for v in plan.roles.integrated
    }

    def are_met(point: PointDict) -> Array:
        return np.all(np.broadcast_arrays(*evaluate(constraints, point)), axis=0)

    if not constraints or are_met(middle).all():
        return
    for variable in (v for v in plan.roles.integrated if not v.simplex):
        for element, sign in product(np.ndindex(variable.shape), (1, -1)):
            values = np.repeat(middle[variable], len(JUMPS), axis=-1)
            values[element] += sign * JUMPS
            inside = (values[element] > variable.range.low) & (
                values[element] < variable.range.high
            )
            if (met := inside & are_met(middle | {variable: values})).any():
                yield middle | {variable: values[..., [met.argmax()]]}


def features_of(plan: PartPlan, coordinates: Coordinates) -> Features | None:
    """Return the features of a part's density, or None if it has none."""
    exprs = _feature_expressions(plan)
    if not exprs:
        return None
    if FeatureKind.COMPONENT in exprs:
        exprs[FeatureKind.COMPONENT] = _distinct_rows(exprs[FeatureKind.COMPONENT], coordinates)
    rows = {kind: expr.size for kind, expr in exprs.items()}
    all_rows = sum(rows.values())
    discrete = {v for expr in exprs.values() for v in expr.variables if v.discrete}
    most_states = max((len(plan.roles.states[variable]) for variable in discrete), default=1)
    count = min(most_states, max(FEWEST_FEATURE_STATES, MAX_FEATURE_VALUES // all_rows))
    states = _evenly_spread_states(discrete, plan.roles.states, count)
    _, operations = footprint(exprs.values())
    return Features(
        partial(_feature_values, exprs, coordinates, states),
        rows,
        cost=count * (operations + STEP_OPERATIONS * all_rows),
        log_priors=_log_priors(plan, coordinates),
        folded=has_phase_inside(exprs),
        of_some_states=count < most_states or len(discrete) > 1,
        breaks=breaks_of(plan, coordinates),
    )


def _feature_expressions(plan: PartPlan) -> dict[FeatureKind, Expr]:
    closed = frozenset(v for v in (*plan.roles.eliminated, *plan.roles.in_plate) if not v.discrete)
    closed = closed.union(plan.roles.field.variables if plan.roles.field else ())
    log_densities = (factor.log_density for factor in plan.factors)
    exprs = features_in(log_densities, frozenset(plan.roles.integrated), closed)
    if FeatureKind.OUTLIER in exprs:
        outliers = exprs[FeatureKind.OUTLIER]
        evenly_spread = np.linspace(0, outliers.size - 1, MAX_OUTLIER_ROWS).astype(int)
        exprs[FeatureKind.OUTLIER] = layout.gather(outliers, np.unique(evenly_spread))
    return exprs


def _distinct_rows(features: Expr, coordinates: Coordinates) -> Expr:
    """Take once the features that move alike between some random points, as equal counts do."""
    with np.errstate(all="ignore"):
        u = np.random.default_rng(0).normal(size=(len(coordinates.axes), COMPARED_POINTS))
        point, _ = coordinates(u)
    if not features.variables <= point.keys():
        return features
    [values] = evaluate([features], point)
    # A row that has saturated, or is undefined, may agree with another by that alone.
    is_telling = np.isfinite(values).all(axis=1) & (values[:, 1:] != values[:, :-1]).all(axis=1)
    is_kept = ~is_telling
    is_kept[np.unique(values, axis=0, return_index=True)[1]] = True
    return layout.gather(features, np.flatnonzero(is_kept))


def _evenly_spread_states(
    variables: Set[Variable], states: Mapping[Variable, range], count: int
) -> PointDict:
    """Return states from all over each variable's range, along the first of two batch axes."""
    settings: PointDict = {}
    for variable in variables:
        values = np.linspace(states[variable][0], states[variable][-1], count).round()
        settings[variable] = np.broadcast_to(values[:, None], (*variable.shape, count, 1))
    return settings


def _feature_values(
    exprs: Mapping[FeatureKind, Expr], coordinates: Coordinates, states: PointDict, u: Array
) -> FeatureValues:
    """Evaluate the features, with a row for each at each of the states, and a column for each u."""
    with np.errstate(all="ignore"):
        point, _ = coordinates(u)
    continuous = {key: value[..., None, :] for key, value in point.items()}
    values, count = evaluate(list(exprs.values()), continuous | states, batch=2), u.shape[1]
    return {
        kind: np.broadcast_to(x, (*x.shape[:-1], count)).reshape(-1, count)
        for kind, x in zip(exprs, values, strict=True)
    }


def _log_priors(plan: PartPlan, coordinates: Coordinates) -> list[LogPrior | None]:
    """Return the log prior along each axis, where it is proper and depends on no other axis."""
    log_priors: list[LogPrior | None] = [None] * len(coordinates.axes)
    for prior in plan.factors:
        variable = prior.variable
        if variable in coordinates.plain and prior.kind == "prior" and len(prior.variables) == 1:
            assert variable is not None
            for element in range(variable.size):
                if (axis := coordinates.own_axis(variable, element)) is not None:
                    log_priors[axis] = partial(_log_prior_along, axis, prior, coordinates)
    return log_priors


def _log_prior_along(axis: int, prior: Factor, coordinates: Coordinates, u: Array) -> Array:
    on_axis = np.zeros((len(coordinates.axes), len(u)))
    on_axis[axis] = u
    with np.errstate(all="ignore"):
        point, log_jacobian = coordinates(on_axis)
        [log_prior] = evaluate([a.total(prior.log_density)], point)
        return np.broadcast_to(log_prior + log_jacobian, u.shape)
