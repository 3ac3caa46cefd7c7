"""Find where a density could hide a spike: at a residual's zero, or a prior's draw."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tableball.errors import NoExactSolution
from tableball.exact.coordinates import Coordinates
from tableball.exact.planner import Roles
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Point, Variable, ancestry, evaluate, in_order
from tableball.factors import Factor

MAX_RESIDUALS = 16
MAX_ELEMENTS = 200
MAX_STATES = 16
SEEDS = 256


def is_abrupt(step: Expr) -> bool:
    """Say whether an operation may be flat in most places and not in others: a step, or a bump."""
    bump = step.op == "exp" and step.args[0].range.high < np.inf and step.args[0].range.low < -30
    return bump or step.op in ("gt", "ge", "floor", "trunc", "sign")


def mixes(step: Expr) -> bool:
    """Say whether an operation may blend, or choose between, densities that lie far apart."""
    if step.op in ("log", "log_complement"):
        return step.args[0].op in ("add", "sum", "linear", "complement")
    return is_abrupt(step) or step.op in ("logsumexp", "logaddexp", "switch", "maximum")


def residuals_in(steps: Iterable[Expr]) -> list[Expr]:
    """Return what is squared or compared in these operations, where it can cross zero."""
    found = []
    for step in steps:
        if step.op in a.INEQUALITIES:
            found.append(a.sub(*step.args))
        elif step.op in ("abs", "sign") or (step.op == "power" and step.data == 2):
            found.append(step.args[0])
    return [x for x in found if x.range.low < 0 < x.range.high]


def residuals_of(
    factors: Sequence[Factor],
    roles: Roles,
    states: Mapping[Variable, range],
    coordinates: Coordinates,
) -> Callable[[Array], Array] | None:
    """Return a function from coordinates to residuals, or None if nothing can hide a spike."""
    integrated = frozenset(roles.integrated)
    steps = ancestry(factor.log_density for factor in factors) if integrated else []
    steps = [step for step in steps if not integrated.isdisjoint(step.variables)]
    robust = any(step.op == "log1p" and step.size > 1 for step in steps)  # a mode for each outlier
    if not (states or robust or any(map(mixes, steps))):
        return None
    found = [x for x in residuals_in(steps) if roles.closed.isdisjoint(x.variables)]
    if not found:
        return None
    residuals = layout.concat(
        layout.gather(x, _spread(x.size, MAX_ELEMENTS)) for x in found[:MAX_RESIDUALS]
    )
    discrete = [variable for variable in residuals.variables if variable.discrete]
    count = min(MAX_STATES, max((len(states[variable]) for variable in discrete), default=1))

    def function(u: Array) -> Array:
        with np.errstate(all="ignore"):
            point = {key: value[..., None, :] for key, value in coordinates(u)[0].items()}
        for variable in discrete:
            some = np.linspace(states[variable][0], states[variable][-1], count).round()
            point[variable] = np.broadcast_to(some[:, None], (*variable.shape, count, 1))
        [values] = evaluate([residuals], point, batch=2)
        return np.broadcast_to(values, (*values.shape[:-1], u.shape[1])).reshape(-1, u.shape[1])

    return function


def _spread(size: int, most: int) -> Array:
    return np.unique(np.linspace(0, size - 1, most).astype(int))


def seeds_of(
    factors: Sequence[Factor],
    roles: Roles,
    states: Mapping[Variable, range],
    coordinates: Coordinates,
) -> Array | None:
    """Return the coordinates of draws from the prior, if it may have modes far apart."""
    priors = {factor.variable: factor for factor in factors if factor.variable is not None}
    ancestors = ancestors_of(roles.integrated, priors)
    if not roles.integrated or not has_gaps(ancestors, priors):
        return None
    with np.errstate(all="ignore"):
        seeds = coordinates.inverse(trials(ancestors, priors, states, SEEDS))
    return seeds[:, np.isfinite(seeds).all(axis=0)]


def ancestors_of(
    variables: Iterable[Variable], priors: Mapping[Variable, Factor]
) -> list[Variable]:
    """List these variables and their ancestors, as far back as the first discrete ones."""
    found = set(variables)
    waiting = list(found)
    while waiting:
        fresh = priors[waiting.pop()].variables - found
        found |= fresh
        waiting += [variable for variable in fresh if not variable.discrete]
    return in_order(found)


def has_gaps(ancestors: Sequence[Variable], priors: Mapping[Variable, Factor]) -> bool:
    """Say whether the prior of the last of some ancestors may be in several separate pieces."""
    *earlier, last = ancestors
    steps = ancestry(priors[v].log_density for v in ancestors if v is last or not v.discrete)
    return any(variable.discrete for variable in earlier) or any(map(mixes, steps))


def trials(
    ancestors: Sequence[Variable],
    priors: Mapping[Variable, Factor],
    states: Mapping[Variable, range],
    count: int,
) -> Point:
    """Return values from all over the prior, with rare states and components as likely as any."""
    point: Point = {}
    rng = np.random.default_rng(0)
    for ancestor in ancestors:
        shape, prior = (*ancestor.shape, count), priors[ancestor]
        if ancestor.discrete:
            point[ancestor] = (
                rng.integers(states[ancestor].start, states[ancestor].stop, shape) + 0.0
            )
            continue
        point[ancestor] = np.clip(rng.random(shape), *ancestor.range[:2])
        with suppress(NoExactSolution):  # some state makes its parameters invalid
            point[ancestor] = prior.roam(point, count, rng) if prior.roam else point[ancestor]
    return point
