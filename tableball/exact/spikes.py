"""Find where a density could hide a spike: at a residual's zero, or a prior's draw."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tableball.errors import NoExactSolution
from tableball.exact.coordinates import Coordinates
from tableball.exact.planner import Roles
from tableball.expr import algebra as a
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Point, Variable, ancestry, in_order
from tableball.factors import Factor

SEEDS = 256


def is_abrupt(step: Expr) -> bool:
    """Say whether an operation may be flat in most places and not in others: a step, or a bump."""
    exponential = step.op == "exp" or (step.op == "map" and step.data is np.expm1)
    bump = exponential and step.args[0].range.high < np.inf and step.args[0].range.low < -30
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
