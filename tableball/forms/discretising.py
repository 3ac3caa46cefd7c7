"""Discretise a parametric distribution: choose the cells of a table, and find each one's mass."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array
from tableball.forms.cells import (
    END_CELL_MASS,
    UNLISTED_TAIL,
    Edges,
    along,
    cells_of,
    ends,
    is_cells,
    requested,
    require_room,
)
from tableball.forms.events import Condition
from tableball.forms.mixture import MixtureOfProducts
from tableball.forms.pieces import log_between
from tableball.montecarlo.estimate import UNKNOWN, Accuracy

# How far from its median a count's states are listed. Each is tried until the tails are negligible.
COUNT_REACHES = 2.0 ** np.arange(5, 64)


def discretised(
    mixture: MixtureOfProducts, edges: Edges, by_centres: bool
) -> tuple[Array, dict[str, pd.Index], Accuracy]:
    """Return the log weight of each cell, the axes, and the error that discretising adds.

    A weight is the cell's probability or, `by_centres`, its volume times the density at its centre.
    """
    axes = _axes(mixture, edges, by_centres)
    where, log_volume = {}, np.zeros(tuple(map(len, axes.values())))
    for place, (name, axis) in enumerate(axes.items()):
        if not is_cells(axis):
            where[name] = Condition(at=along(place, len(axes), axis))
            continue
        left, right = (along(place, len(axes), end) for end in ends(axis))
        if by_centres:
            where[name] = Condition(at=(left + right) / 2)
            log_volume += np.log(right - left)
        else:
            where[name] = Condition(low=left, high=right)
    logs, errors = mixture.log_probability(where)
    if by_centres and mixture.names_of("continuous"):
        if np.isposinf(logs).any():
            raise ValueError("the density is infinite at the centre of a cell: use rule='mass'")
        return logs + log_volume, axes, UNKNOWN
    accuracy = Accuracy.of("quadrature", float(errors.sum()))
    return logs + log_volume, axes, accuracy + Accuracy.of("cells", _unlisted(mixture, axes))


def _axes(mixture: MixtureOfProducts, edges: Edges, by_centres: bool) -> dict[str, pd.Index]:
    requests = requested(edges, mixture.names_of("continuous"))
    if by_centres and not all(np.isfinite(request).all() for request in requests.values()):
        raise ValueError("an open-ended cell has no centre: give finite edges, or use rule='mass'")
    axes = {}
    for name in mixture.kinds:
        if name in requests:
            support = None if by_centres else _span(mixture, name, 0.0)
            axes[name] = cells_of(
                requests[name], partial(_span, mixture, name, END_CELL_MASS), support
            )
        else:
            axes[name] = states_of(mixture, name)
    require_room(map(len, axes.values()))
    return axes


def _unlisted(mixture: MixtureOfProducts, axes: Mapping[str, pd.Index]) -> float:
    """Return the probability of the counts that lie beyond the ends of their axes."""
    total = 0.0
    for name in mixture.names_of("discrete"):
        first, last = axes[name][0], axes[name][-1]
        for beyond in (Condition(high=first - 1 / 2), Condition(low=last + 1 / 2)):
            total += float(np.exp(mixture.log_probability({name: beyond})[0]))
    return total


def _span(mixture: MixtureOfProducts, name: str, tail: float) -> tuple[float, float]:
    """Return a range that leaves at most about this much of each component on each side."""
    spans = np.array([central_range(*marginal, tail) for marginal in mixture.marginals[name]])
    return spans[:, 0].min(), spans[:, 1].max()


def central_range(distribution: Any, limit: Condition, tail: float) -> Array:
    """Return the range, within the limit, that leaves about this much on each side."""
    low, high = np.clip(distribution.support(), limit.low, limit.high)
    if not tail:
        return np.array([low, high])
    # Each end is measured from the other limit, in case all that is allowed lies far out.
    lower = distribution.ppf(tail * distribution.cdf(high))
    upper = distribution.isf(tail * distribution.sf(low))
    return np.clip(np.where(np.isfinite([lower, upper]), [lower, upper], [low, high]), low, high)


def states_of(mixture: MixtureOfProducts, name: str) -> pd.Index:
    """List the labels or likely values of a variable that is not continuous."""
    if mixture.kinds[name] == "label":
        return mixture.labels_of(name)
    states = []
    for distribution, limit in mixture.marginals[name]:
        if hasattr(distribution.dist, "xk"):  # SciPy's own table of values, before `loc` is added
            listed = distribution.dist.xk
            states.append(listed + distribution.support()[0] - listed[0])
        elif limit.among is not None:
            states.append(np.array(limit.among))
        else:
            states.append(_likely_counts(distribution, limit))
    found = np.unique(np.concatenate(states))
    return pd.Index(found.astype(int) if (found == found.round()).all() else found)


def _likely_counts(distribution: Any, limit: Condition) -> Array:
    """List the states that hold all but a negligible share. SciPy's `isf` can exhaust memory."""
    low, high = central_range(distribution, limit, 0.0)
    median = distribution.median()  # a state, which is not a whole number if `loc` is not
    middle, log_allowed = np.clip(median, low, high), log_between(distribution, low, high)
    for reach in COUNT_REACHES:
        first, last = max(low, middle - reach), min(high, middle + reach)
        require_room([last - first + 1])
        tail_starts, tail_ends = np.array([low, last + 1]), np.array([first - 1, high])
        log_tails = log_between(distribution, tail_starts, tail_ends)
        if log_tails.max() <= log_allowed + np.log(UNLISTED_TAIL):
            break
    return median + np.arange(np.floor(first - median), np.ceil(last - median) + 1)
