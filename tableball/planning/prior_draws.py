"""Values from all over a prior that may lie in several separate pieces."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr.abruptness import mixes
from tableball.expr.nodes import PointDict, Variable, ancestry, in_order
from tableball.factors import Factor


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
) -> PointDict:
    """Return values from all over the prior, with rare states and components as likely as any."""
    point: PointDict = {}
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
            point[ancestor] = (
                prior.stratified_draw(point, count, rng)
                if prior.stratified_draw
                else point[ancestor]
            )
    return point
