"""What the form of a part's density says about where its modes could hide."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, evaluate, footprint
from tableball.factors import Factor
from tableball.integrate.features import Features, Kind, Values
from tableball.integrate.safeguards.feature_finder import features_in, has_phase_inside
from tableball.planning.part_plan import PartPlan
from tableball.planning.prior_draws import ancestors_of, has_gaps, trials
from tableball.solving.coordinates import Coordinates

SEEDS = 256
# Under heavy tails a mode needs a fair share of the rows, so this many stand for them all.
MAX_OUTLIERS = 200
# Features are followed at evenly spread states of the discrete variables: at all of them if that
# makes no more than so many values, and at no fewer than this many.
MAX_VALUES = 8192
FEWEST_STATES = 16


def seeds_of(plan: PartPlan, coordinates: Coordinates) -> Array | None:
    """Return the coordinates of draws from the prior, if it may have modes far apart."""
    priors = {factor.variable: factor for factor in plan.factors if factor.variable is not None}
    ancestors = ancestors_of(plan.roles.integrated, priors)
    if not ancestors or not has_gaps(ancestors, priors):
        return None
    with np.errstate(all="ignore"):
        return coordinates.inverse(trials(ancestors, priors, plan.roles.states, SEEDS))


def features_of(plan: PartPlan, coordinates: Coordinates) -> Features | None:
    """Return the features of a part's density, or None if it has none."""
    factors, roles, states = plan.factors, plan.roles, plan.roles.states
    if not roles.integrated:
        return None
    closed = frozenset(v for v in roles.eliminated if not v.discrete)
    exprs = features_in((f.log_density for f in factors), frozenset(roles.integrated), closed)
    if not exprs:
        return None
    if Kind.OUTLIER in exprs:
        exprs[Kind.OUTLIER] = _some(exprs[Kind.OUTLIER], MAX_OUTLIERS)
    discrete = {v for expr in exprs.values() for v in expr.variables if v.discrete}
    rows = {kind: expr.size for kind, expr in exprs.items()}
    most = max((len(states[variable]) for variable in discrete), default=1)
    count = min(most, max(FEWEST_STATES, MAX_VALUES // sum(rows.values())))
    settings: PointDict = {}
    for variable in discrete:
        some = np.linspace(states[variable][0], states[variable][-1], count).round()
        settings[variable] = np.broadcast_to(some[:, None], (*variable.shape, count, 1))

    def values(u: Array) -> Values:
        with np.errstate(all="ignore"):
            point = {key: value[..., None, :] for key, value in coordinates(u)[0].items()}
        found = evaluate(list(exprs.values()), point | settings, batch=2)
        return {
            kind: np.broadcast_to(x, (*x.shape[:-1], u.shape[1])).reshape(-1, u.shape[1])
            for kind, x in zip(exprs, found, strict=True)
        }

    # Telling how far a feature has moved takes about four operations.
    cost = count * (footprint(exprs.values())[1] + 4 * sum(rows.values()))
    folded = has_phase_inside(exprs)
    sampled = count < most or len(discrete) > 1
    return Features(values, rows, cost, _log_priors(factors, coordinates), folded, sampled)


def _some(x: Expr, most: int) -> Expr:
    return layout.gather(x, np.unique(np.linspace(0, x.size - 1, most).astype(int)))


def _log_priors(
    factors: Sequence[Factor], coordinates: Coordinates
) -> list[Callable[[Array], Array] | None]:
    """Return the log prior along each axis, where it is proper and depends on no other axis."""

    def log_prior(prior: Factor, axis: int, u: Array) -> Array:
        everywhere = np.outer(np.arange(len(coordinates.axes)) == axis, u)
        with np.errstate(all="ignore"):
            point, log_jacobian = coordinates(everywhere)
            logs = evaluate([a.total(prior.log_density)], point)[0] + log_jacobian
        return np.broadcast_to(logs, u.shape)

    found: list[Callable[[Array], Array] | None] = [None] * len(coordinates.axes)
    for prior in factors:
        variable = prior.variable
        if variable in coordinates.plain and prior.kind == "prior" and len(prior.variables) == 1:
            assert variable is not None
            for element in range(variable.size):
                if (axis := coordinates.own_axis(variable, element)) is not None:
                    found[axis] = partial(log_prior, prior, axis)
    return found
