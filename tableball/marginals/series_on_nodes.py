"""Fit cosine series to values at a measure's nodes, which are refined until the cdfs settle."""

from collections.abc import Callable

import numpy as np

from tableball import allowance
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.measure import Function, Measure, Nodes
from tableball.marginals.cosine_series import CosineSeries, Settings, series_gap

MAX_UNDEFINED_MASS = 1e-12  # on nodes where the function is not finite, which a series leaves out
VALUES_AT_ONCE = 150_000  # of the elements that are fitted together, to stay in the cache
SERIES_COST = 500  # operations for each value, on the first two sets of nodes

type WeightedValues = Callable[[Nodes], tuple[Array, Nodes]]
"""Returns a row of values for each element, and the nodes that those belong to."""


def values_on(measure: Measure, function: Function, nodes: Nodes) -> tuple[Array, Nodes]:
    """Return a function's values at the nodes, or refuse if it is not finite where there is mass.

    This guarantees that a series is not fitted to just the part on which a function is defined.
    """
    values = measure.map(function, nodes.u, nodes.state)
    if (is_finite := np.isfinite(values).all(axis=0)).all():
        return values, nodes
    if nodes.weights[~is_finite].sum() > MAX_UNDEFINED_MASS:
        raise NotConverged("it is NaN or infinite for some values that have mass")
    return values[:, is_finite], nodes.only(is_finite)


def elements_at_once(size: int, values_each: int) -> int:
    """Return how many elements to fit together, if an allowance can bear them all."""
    allowance.foresee(SERIES_COST * size * values_each)
    return max(1, VALUES_AT_ONCE // values_each)


def refined_series(measure: Measure, values_at: WeightedValues, settings: Settings) -> CosineSeries:
    """Return the series, or raise `NotConverged`."""

    def on_nodes(nodes: Nodes) -> CosineSeries:
        values, nodes = values_at(nodes)
        modes = (nodes.group == k for k in range(nodes.group.max() + 1))
        series = CosineSeries([(values[:, own], nodes.weights[own]) for own in modes], settings)
        _check_enough_terms(series, settings.tolerance)
        return series

    series, error = measure.refine(on_nodes, series_gap, settings.tolerance)
    series.error = error + series.tail_mass
    return series


def _check_enough_terms(series: CosineSeries, tolerance: float) -> None:
    """Refuse a series that has used all its terms, and still leaves out too much.

    This guarantees only that the refusal is prompt. Finer nodes could not help, and `series_gap`
    would refuse too, once they had used up their budget.
    """
    if series.cut_short and series.truncation_error > tolerance:
        raise NotConverged("its density is too sharp for the length of its tails")
