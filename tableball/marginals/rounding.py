"""Find figures that depend on values so near a bound that floats have rounded them onto it.

Half of a Gamma(0.001, 1) lies below the least float. Such values tie with one another, and their
logs and roots are lost. Each check moves them to just inside the bound, and sees what changes.
"""

from collections.abc import Callable

import numpy as np

from tableball.errors import NotConverged
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, ancestry, evaluate, in_order, replace
from tableball.expr.ranges import Range
from tableball.marginals.augmentation import Augmented
from tableball.marginals.distribution import Distribution, only_element

HARMLESS_SHARE = 1e-8  # of the mass, or of a mean size, which is well within every tolerance
PROBED_QUANTILES = np.array([HARMLESS_SHARE, 0.25, 0.75, 1 - HARMLESS_SHARE])  # ends, and a scale
FLOATS_INSIDE = 4  # a value this many floats from a bound keeps two bits of its distance
SHUFFLES = 6  # each has an even chance to undo a tie, so only 1 in 64 survives them all
SHUFFLE_NATS = 10.0  # the range of the log of the distance from the bound, in a shuffle
REFUSAL = "it depends on values so near a bound that floating point cannot tell them apart"


def inner_ends(bounds: Range) -> tuple[float, float]:
    """Return the values nearest each bound that still keep some digits of their distance."""
    ends = np.array(bounds[:2])
    with np.errstate(invalid="ignore"):
        gaps = FLOATS_INSIDE * np.maximum(np.abs(np.spacing(ends)), np.finfo(float).tiny)
    low, high = np.where(np.isfinite(ends), ends + gaps * [1, -1], ends).tolist()
    return low, high


def _has_bound(x: Expr) -> bool:
    return not x.range.integer and bool(np.isfinite(x.range[:2]).any())


def _on_nodes(augmented: Augmented, expr: Expr) -> Array:
    nodes = augmented.measure.nodes(0)
    return augmented.measure.map(augmented.evaluator(expr), nodes.u, nodes.state)


def _mass_with_rounded(augmented: Augmented, at_least: int) -> float:
    """Return the mass of the nodes at which at least so many inputs are rounded onto a bound."""
    inputs = [x for x in augmented.inputs if _has_bound(x)]
    if len(inputs) < at_least:
        return 0.0
    values = _on_nodes(augmented, layout.concat(inputs))
    low, high = np.array([inner_ends(x.range) for x in inputs]).T[..., None]
    rounded = ((values < low) | (values > high)).sum(axis=0)
    return augmented.measure.nodes(0).weights[rounded >= at_least].sum()


def is_unrounded(augmented: Augmented) -> bool:
    """Say whether no input is rounded where there is mass, so that `check_nodes` must pass."""
    return _mass_with_rounded(augmented, at_least=1) <= HARMLESS_SHARE


def check_ties(augmented: Augmented) -> None:
    """Refuse the cdf of a function if two of its inputs are rounded at once, where there is mass.

    This guarantees that a comparison of two such values is not decided by their rounding to the
    same float. It looks only at the coarsest nodes.
    """
    if _mass_with_rounded(augmented, at_least=2) > HARMLESS_SHARE:
        raise NotConverged(REFUSAL)


def check_nodes(augmented: Augmented) -> None:
    """Refuse a function of some inputs, if their rounding changes it where there is mass.

    This guarantees that it moves by a negligible share of its mean size when the rounded inputs are
    put just inside their bounds. It does not see rounding in the later steps of the expression.
    """
    if is_unrounded(augmented):
        return
    scalar = augmented.expr
    # Quadrature gives the logs of its own variables directly, so those lose nothing.
    exact_logs = {
        x: x
        for x in ancestry([scalar])
        if x.op in ("log", "log_complement")
        and not x.args[0].args
        and np.isfinite(_on_nodes(augmented, x)).all()
    }
    exposed = set(ancestry([scalar], exact_logs))
    clipped = {x: _clipped(x) for x in augmented.inputs if _has_bound(x) and x in exposed}
    [moved] = replace([scalar], exact_logs | clipped)
    before, after = _on_nodes(augmented, layout.concat([scalar, moved]))
    _check_unmoved(before, after, augmented.measure.nodes(0).weights)


def _clipped(x: Expr) -> Expr:
    low, high = inner_ends(x.range)
    return a.apply("minimum", a.apply("maximum", x, low), high)


def check_quantiles(function: Callable[[Array], Array], base: Distribution, bounds: Range) -> None:
    """Refuse a function of one scalar, if rounding changes it at the scalar's quantiles.

    The guarantee is that of `check_nodes`, for a change of variables, which has no nodes.
    """
    if np.isfinite(bounds[:2]).any():
        values = base.ppf(only_element(PROBED_QUANTILES), PROBED_QUANTILES)
        inside = np.clip(values, *inner_ends(bounds))
        _check_unmoved(function(values), function(inside), np.full(len(values), 1 / len(values)))


def _check_unmoved(before: Array, after: Array, weights: Array) -> None:
    with np.errstate(all="ignore"):
        shift = weights @ np.where(before == after, 0, np.abs(after - before))
        allowed = HARMLESS_SHARE * (weights @ np.abs(after))
    if not (shift == 0 or shift <= allowed < np.inf):
        raise NotConverged(REFUSAL)


def slack_of_draws(expr: Expr, point: PointDict, values: Array, rng: np.random.Generator) -> Array:
    """Return how far each element's mean could be moved by the draws that are rounded.

    Those are put on their bound, and then at random near it. This guarantees that the error of a
    mean covers the largest change that is seen, which is not a strict bound on the true one.
    """
    rounded = []  # for each bound that matters: the variable, which draws, the bound, its inner end
    for variable in filter(_has_bound, in_order(expr.variables)):
        low, high = inner_ends(variable.range)
        sides = point[variable] < low, point[variable] > high
        for which, bound, end in zip(sides, variable.range[:2], (low, high), strict=True):
            if which.any():
                rounded.append((variable, which, bound, end))
    if not rounded:
        return np.zeros(values.shape[:-1])

    def change(shuffled: bool) -> Array:
        moved = dict(point)
        for variable, which, bound, end in rounded:
            factor = np.exp(rng.uniform(0, SHUFFLE_NATS, which.shape)) if shuffled else 0.0
            moved[variable] = np.where(which, bound + (end - bound) * factor, moved[variable])
        [changed] = evaluate([expr], moved)
        with np.errstate(invalid="ignore"):
            sizes = np.where(changed == values, 0, np.abs(changed - values))
        return np.nan_to_num(sizes, nan=np.inf, posinf=np.inf)

    slack = change(shuffled=False)
    for _ in range(SHUFFLES):
        slack = np.maximum(slack, change(shuffled=True))
    return slack.mean(axis=-1)
