"""Take observations out of a conjugate block, by subtracting their weights from the totals."""

from collections.abc import Mapping

import numpy as np

from tableball.blocks.conjugate.families import Family
from tableball.blocks.conjugate.statistics import FLOOR, split_statistics
from tableball.blocks.folds import CHANGES, Folds, LogRatios
from tableball.errors import Refusal
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace, obstacle
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, linear
from tableball.expr.nodes import Expr, PointDict, Variable, constant, evaluate
from tableball.expr.ranges import Range
from tableball.expr.terms import Statistic
from tableball.factors import Factor

# Of a parameter, as a share of what it was. With less left, the subtraction has lost its digits.
LEAST_REMAINDER = 1e-7
REST = "rest"  # in place of a statistic, for the terms that are free of the variable


def downdates(
    folds: Folds, variable: Variable, family: Family, totals: Mapping[Statistic, Expr]
) -> LogRatios | None:
    """Return the log ratios, from the normalisers of just the elements that each fold touches."""
    if FLOOR in totals or (shares := _shares(folds, variable)) is None:
        return None
    # A cell is a fold together with one element that it touches, or one whole of a simplex.
    length = variable.shape[-1] if variable.simplex else 1
    _, fold_of_rest, rest = shares.pop(REST)
    keys = {s: element // length * folds.count + fold for s, (element, fold, _) in shares.items()}
    cells = np.unique(np.concatenate(list(keys.values())))
    wholes, fold_of_cell = np.divmod(cells, folds.count)
    places = wholes[:, None] * length + np.arange(length)
    before = [layout.gather(total, places) for total in totals.values()]
    weights = dict.fromkeys(totals, constant(np.zeros(places.shape)))
    for statistic, (element, _, values) in shares.items():
        index = np.searchsorted(cells, keys[statistic]) * length + element % length
        weights[statistic] = layout.add_at(values, index, places.shape)
    constants = layout.add_at(rest, fold_of_rest, (folds.count,))
    by_fold = selection(fold_of_cell, folds.count).T

    def parameters(own: list[Array]) -> tuple[Array, ...]:
        nothing: dict[Statistic, Array] = dict.fromkeys(("log", "log_complement"), np.zeros(1))
        every = nothing | {FLOOR: np.array([variable.range.low])}
        return np.broadcast_arrays(*family.parameters(every | dict(zip(totals, own, strict=True))))

    def log_ratios(point: PointDict) -> Array:
        old_totals, own = evaluate(before, point), evaluate([weights[s] for s in totals], point)
        old, gains = parameters(old_totals), []
        old_normalisers = family.log_normaliser(*old)
        for change in CHANGES.ravel():
            new = parameters([x + change * w for x, w in zip(old_totals, own, strict=True)])
            pairs = zip(new, old, strict=True)
            is_known = np.all([x > LEAST_REMAINDER * y for x, y in pairs], axis=0)
            gain = np.where(is_known, family.log_normaliser(*new) - old_normalisers, np.nan)
            gains.append(linear(1, by_fold, gain.sum(axis=1)))
        return np.stack(gains) + CHANGES * evaluate([constants], point)[0]

    return log_ratios


def _shares(folds: Folds, variable: Variable) -> dict[Statistic, tuple[Array, Array, Expr]] | None:
    """Return the element, the fold and the value of each weight on a statistic, or on `REST`.

    With an unknown power on each fold, the weights are linear in those, and these are the slopes.
    """
    rows, powers = folds.log_densities, Variable("powers", (folds.count,), Range(0.0))
    weighted = a.weigh(layout.gather(powers, folds.labels.reshape(rows.shape)), rows)
    split = split_statistics(weighted, {variable}, Factor(powers.name, weighted, "observed"))
    if isinstance(split, Refusal) or not split.taken:
        return None
    weights: dict[Statistic, Expr] = {REST: a.plus(*map(a.total, split.rest))}
    for weight, statistic, _ in split.taken:
        weights[statistic] = a.add(weights.get(statistic, 0.0), weight)
    if any(obstacle(weight, {powers}) for weight in weights.values()):
        return None
    space = AffineSpace([powers])
    found = {}
    for key, weight in weights.items():
        element, fold, values = space.entries(space.form(weight))
        slopes = np.flatnonzero(fold < folds.count)  # the last unknown stands for the number 1
        found[key] = element[slopes], fold[slopes], layout.gather(values, slopes)
    return found
