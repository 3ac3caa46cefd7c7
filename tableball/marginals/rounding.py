"""Find figures that hang on values so near a bound that floats have rounded them onto it.

Half of a Gamma(0.001, 1) lies below the least float. Such values tie with one another, and their
logs and roots are lost.
"""

from collections.abc import Callable

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, ancestry, evaluate, replace
from tableball.expr.ranges import Range
from tableball.marginals.lifting import Lifted

NEGLIGIBLE = 1e-8  # a share of the mass, or of an sd, that is well within every tolerance
SHUFFLES = 6  # each has an even chance to undo a tie, so only 1 in 64 survives them all
REFUSAL = "it depends on values so near a bound that floating point cannot tell them apart"


def inner_ends(bounds: Range) -> tuple[float, float]:
    """Return the values nearest each bound that still keep some digits of their distance."""
    ends = np.array(bounds[:2])
    with np.errstate(invalid="ignore"):
        gaps = np.maximum(4 * np.abs(np.spacing(ends)), 4 * np.finfo(float).tiny)
    low, high = np.where(np.isfinite(ends), ends + gaps * [1, -1], ends).tolist()
    return low, high


def _is_bounded(x: Expr) -> bool:
    return not x.range.integer and bool(np.isfinite(x.range[:2]).any())


def check_nodes(lift: Lifted, ties: bool) -> None:
    """Refuse a function of some sources, if rounding them changes it where there is mass.

    With `ties`, it is also refused if two are rounded at once, since that decides its cdf at 0.
    """
    measure, scalar, sources, *_ = lift
    sources = [x for x in sources if _is_bounded(x)]
    if not sources:
        return
    nodes = measure.nodes(0)
    values = _on_nodes(lift, layout.concat(sources))
    low, high = np.array([inner_ends(x.range) for x in sources]).T[..., None]
    rounded = (values < low) | (values > high)
    if ties and nodes.weights @ (rounded.sum(axis=0) > 1) > NEGLIGIBLE:
        raise NoExactSolution(REFUSAL)
    if nodes.weights @ rounded.any(axis=0) <= NEGLIGIBLE:
        return
    # Quadrature gives the logs of its own variables directly, so those lose nothing.
    precise = {
        x: x
        for x in ancestry([scalar])
        if x.op in ("log", "log_complement")
        and not x.args[0].args
        and np.isfinite(_on_nodes(lift, x)).all()
    }
    exposed = set(ancestry([scalar], precise))
    inside = {
        x: a.apply("minimum", a.apply("maximum", x, start), end)
        for x, start, end in zip(sources, low[:, 0], high[:, 0], strict=True)
        if x in exposed
    }
    [moved] = replace([scalar], precise | inside)
    plain, changed = _on_nodes(lift, layout.concat([scalar, moved]))
    if not _is_unmoved(plain, changed, nodes.weights):
        raise NoExactSolution(REFUSAL)


def _on_nodes(lift: Lifted, expr: Expr) -> Array:
    nodes = lift.measure.nodes(0)
    return lift.measure.map(lift.evaluator(expr), nodes.u, nodes.state)


def check_quantiles(
    function: Callable[[Array], Array], quantiles: Callable[[Array], Array], bounds: Range
) -> None:
    """Do the same for a function of one source, whose quantiles are known."""
    if np.isfinite(bounds[:2]).any():
        values = quantiles(np.array([NEGLIGIBLE, 0.25, 0.75, 1 - NEGLIGIBLE]))
        inside = np.clip(values, *inner_ends(bounds))
        if not _is_unmoved(function(values), function(inside), np.full(4, 0.25)):
            raise NoExactSolution(REFUSAL)


def _is_unmoved(plain: Array, changed: Array, weights: Array) -> bool:
    with np.errstate(all="ignore"):
        shift = weights @ np.where(plain == changed, 0, np.abs(changed - plain))
        return bool(shift <= NEGLIGIBLE * (weights @ np.abs(changed)) < np.inf or not shift)


def slack_of_draws(expr: Expr, point: PointDict, values: Array, rng: np.random.Generator) -> Array:
    """Return how far each element's mean could be moved by the draws that are rounded."""
    ends = {variable: inner_ends(variable.range) for variable in expr.variables}
    rounded = {
        variable: (point[variable] < low, point[variable] > high)
        for variable, (low, high) in ends.items()
        if _is_bounded(variable)
    }
    slack = np.zeros(values.shape)
    if not any(side.any() for sides in rounded.values() for side in sides):
        return slack.mean(axis=-1)
    for shuffle in range(SHUFFLES + 1):  # first on the bound itself, and then at random near it
        moved = dict(point)
        for variable, sides in rounded.items():
            for side, bound, end in zip(sides, variable.range[:2], ends[variable], strict=True):
                if side.any():
                    away = (end - bound) * np.exp(rng.uniform(0, 10, side.shape)) * bool(shuffle)
                    moved[variable] = np.where(side, bound + away, moved[variable])
        [changed] = evaluate([expr], moved)
        with np.errstate(invalid="ignore"):
            change = np.where(changed == values, 0, np.abs(changed - values))
        slack = np.maximum(slack, np.nan_to_num(change, nan=np.inf, posinf=np.inf))
    return slack.mean(axis=-1)
