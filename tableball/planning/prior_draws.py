"""Draw values from all over a prior that may have several modes, by stratified sampling.

The draws are for searching, and do not follow the prior: each state of a discrete variable, and
each component of a mixture, is as likely as any other, so that the rare ones are visited too.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tableball.errors import Refusal, attempt
from tableball.expr.abruptness import may_mix
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, Variable, ancestry, in_order
from tableball.factors import Factor


def ancestors_of(
    variables: Iterable[Variable], priors: Mapping[Variable, Factor]
) -> list[Variable]:
    """List these variables and their ancestors, parents first.

    The list goes back no further than a discrete ancestor, whose states are drawn evenly whatever
    its own parents are.
    """
    found = set(variables)
    waiting = list(found)
    while waiting:
        parents = priors[waiting.pop()].variables - found
        found |= parents
        waiting += [parent for parent in parents if not parent.discrete]
    return in_order(found)


def may_be_multimodal(ancestors: Sequence[Variable], priors: Mapping[Variable, Factor]) -> bool:
    """Say whether the prior of the last of some ancestors may have modes that lie far apart.

    It may if it has a discrete ancestor, or if any of the priors has a mixture or a switch in it.
    """
    if any(variable.discrete for variable in ancestors[:-1]):
        return True
    return any(map(may_mix, ancestry(priors[variable].log_density for variable in ancestors)))


def stratified_draws(
    ancestors: Sequence[Variable],
    priors: Mapping[Variable, Factor],
    states: Mapping[Variable, range],
    count: int,
    rng: np.random.Generator | None = None,
) -> PointDict:
    """Return `count` values of each of some variables, which are listed parents first."""
    point: PointDict = {}
    rng = rng or np.random.default_rng(0)
    for variable in ancestors:
        if variable.discrete:
            values, shape = states[variable], (*variable.shape, count)
            point[variable] = rng.integers(values.start, values.stop, shape).astype(float)
        else:
            point[variable] = _continuous_draws(variable, priors[variable], point, count, rng)
    return point


def _continuous_draws(
    variable: Variable, prior: Factor, parents: PointDict, count: int, rng: np.random.Generator
) -> Array:
    """Draw from the prior if possible, and otherwise return values of ordinary size.

    It is not possible if the prior is improper, or if some state makes its parameters invalid.
    """
    uniform = rng.random((*variable.shape, count))
    ordinary = np.clip(uniform, variable.range.low, variable.range.high)
    if prior.stratified_draw is None:
        return ordinary
    drawn = attempt(prior.stratified_draw, parents, count, rng)
    return ordinary if isinstance(drawn, Refusal) else drawn
