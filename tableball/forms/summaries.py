"""Reduce a parametric distribution to its moments or a table."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from tableball.expr.kernels import Array
from tableball.forms.blocks import Gaussian, Label, Univariate, log_between
from tableball.forms.cells import (
    NEGLIGIBLE,
    TAIL,
    Edges,
    along,
    cells_of,
    ends,
    is_cells,
    requested,
    require_room,
)
from tableball.forms.events import Condition
from tableball.forms.form import CannotAnswer
from tableball.forms.table import Table, from_cells
from tableball.montecarlo.estimate import UNKNOWN, Accuracy

if TYPE_CHECKING:
    from tableball.forms.parametric import Parametric


def tabulated(form: Parametric, edges: Edges, by_centres: bool) -> Table:
    """Return the table of the cells' probabilities, or of the densities at their centres."""
    requests = requested(edges, _continuous(form))
    if by_centres and not all(np.isfinite(request).all() for request in requests.values()):
        raise ValueError("an open-ended cell has no centre: give finite edges, or use rule='mass'")
    axes = {}
    for name in form.names:
        if name in requests:
            support = None if by_centres else _span(form, name, 0.0)
            axes[name] = cells_of(requests[name], partial(_span, form, name, TAIL), support)
        else:
            axes[name] = states_of(form, name)
    require_room(map(len, axes.values()))

    where, log_volume = {}, np.zeros(tuple(map(len, axes.values())))
    for place, (name, axis) in enumerate(axes.items()):
        if not is_cells(axis):
            where[name] = Condition(at=along(place, len(axes), axis))
            continue
        left, right = (along(place, len(axes), end) for end in ends(axis))
        where[name] = (
            Condition(at=(left + right) / 2) if by_centres else Condition(low=left, high=right)
        )
        log_volume += np.log(right - left) if by_centres else 0
    logs, errors = form._chances(where)
    if by_centres and requests:
        if np.isposinf(logs).any():
            raise ValueError("the density is infinite at the centre of a cell: use rule='mass'")
        return from_cells(logs + log_volume, axes, UNKNOWN)
    unlisted = sum(
        form.prob({name: beyond}).value
        for name, axis in axes.items()
        if form._kinds[name] == "discrete"
        for beyond in (slice(None, axis[0] - 0.5), slice(axis[-1] + 0.5, None))
    )
    accuracy = Accuracy.of("quadrature", float(errors.sum())) + Accuracy.of("cells", unlisted)
    return from_cells(logs + log_volume, axes, form._accuracy + accuracy)


def _continuous(form: Parametric) -> list[str]:
    return [name for name, kind in form._kinds.items() if kind == "continuous"]


def _span(form: Parametric, name: str, tail: float) -> tuple[float, float]:
    """Return a range that leaves at most about this much of each component on each side."""
    spans = np.array([quantiles(law, limit, tail) for law, limit in form._margins[name]])
    return spans[:, 0].min(), spans[:, 1].max()


def quantiles(law: Any, limit: Condition, tail: float) -> Array:
    """Return the range, within the limit, that leaves about this much on each side."""
    low, high = np.clip(law.support(), limit.low, limit.high)
    if not tail:
        return np.array([low, high])
    # Each end is measured from the other limit, in case all that is allowed lies far out.
    inner = np.array([law.ppf(tail * law.cdf(high)), law.isf(tail * law.sf(low))])
    return np.clip(np.where(np.isfinite(inner), inner, [low, high]), low, high)


def states_of(form: Parametric, name: str) -> pd.Index:
    """List the labels or likely values of a variable that is not continuous."""
    margins = form._margins[name]
    if form._kinds[name] == "label":
        return pd.Index([label for label, _ in margins]).unique()
    states = []
    for law, limit in margins:
        if hasattr(law.dist, "xk"):  # SciPy's own table of values
            states.append(law.dist.xk + law.support()[0] - law.dist.xk[0])
        else:
            states.append(_counts(law, limit) if limit.among is None else np.array(limit.among))
    found = np.unique(np.concatenate(states))
    return pd.Index(found.astype(int) if (found == found.round()).all() else found)


def _counts(law: Any, limit: Condition) -> Array:
    """List the states that hold all but a negligible share. SciPy's `isf` can exhaust memory."""
    low, high = quantiles(law, limit, 0.0)
    median = law.median()  # a state, which is not a whole number if `loc` is not
    middle, allowed = np.clip(median, low, high), log_between(law, low, high)
    for reach in 2.0 ** np.arange(5, 64):
        first, last = max(low, middle - reach), min(high, middle + reach)
        require_room([last - first + 1])
        beyond = log_between(law, np.array([low, last + 1]), np.array([first - 1, high]))
        if beyond.max() <= allowed + np.log(NEGLIGIBLE):
            break
    return median + np.arange(np.floor(first - median), np.ceil(last - median) + 1)


def moments(form: Parametric) -> tuple[list[str], Array, Array]:
    """Return the names of the numeric variables, their means and their covariance."""
    names = [name for name, kind in form._kinds.items() if kind != "label"]
    count = len(form._components)
    logs, means = np.zeros(count), np.zeros((count, len(names)))
    covs = np.zeros((count, len(names), len(names)))
    for k, (logs[k], blocks) in enumerate(form._components):
        for block in blocks:
            shown = [i for i, name in enumerate(block.names) if name is not None]
            if isinstance(block, Label) or not shown:
                logs[k] += block.log_mass({})[0]
                continue
            if any(limit != Condition() for limit in block.limits):
                raise CannotAnswer(
                    "a Parametric has no formula for its moments once conditioned on a range. "
                    "A Table or a Sampler can estimate them"
                )
            places = [names.index(str(block.names[i])) for i in shown]
            if isinstance(block, Gaussian):
                means[k, places] = block.mean[shown]
                covs[k][np.ix_(places, places)] = block.cov[np.ix_(shown, shown)]
            elif isinstance(block, Univariate):
                means[k, places], covs[k, places, places] = block.distribution.stats()
    weights = special.softmax(logs)
    weights, means, covs = (x[weights > 0] for x in (weights, means, covs))
    with np.errstate(invalid="ignore"):
        gaps = means - weights @ means
        return names, weights @ means, np.tensordot(weights, covs, 1) + gaps.T * weights @ gaps
