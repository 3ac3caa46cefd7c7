"""Figures that are small integrals given the outer variables, averaged over their nodes."""

from collections.abc import Callable

import numpy as np

from tableball import limits
from tableball.blocks.contract import Conditional
from tableball.errors import BudgetExceeded
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, batch_of
from tableball.integrate.measure import Nodes
from tableball.marginals.mixture import Components, Mixture
from tableball.marginals.rao_blackwell import without_lightest
from tableball.solving.part import Part

MAX_INTEGRALS = (
    200_000  # on one set of nodes. Each takes some 50 µs, and draws would be far quicker
)


def at_each_point(conditional: Conditional, size: int, point: PointDict) -> Mixture:
    """Return closed forms for `size` elements at the first point, then at the second, and so on."""
    arguments = conditional.arguments(point)
    spread = np.broadcast_to(arguments, (len(arguments), size, batch_of(point)))
    columns = [argument.T.reshape(-1, 1) for argument in spread]
    return Mixture(Components(conditional.family, columns, np.ones(1)))


def point_by_point(
    part: Part, figures: Callable[[PointDict], Array], size: int
) -> Callable[[Nodes], Array]:
    """Return the weighted sum over any nodes of some figures, by figure, point and element."""

    def weighted_sum(nodes: Nodes) -> Array:
        batches = part.batches(nodes, size)
        return np.sum([weights @ figures(point) for point, weights in batches], axis=0)

    return weighted_sum


def averaged(
    part: Part,
    weighted_sum: Callable[[Nodes], Array],
    size: int,
    gap: Callable[[Array, Array], float],
    tolerance: float = 0.0,
) -> tuple[Array, float]:
    """Return the posterior mean of some figures and, in the units of `gap`, its error.

    At each node, each of `size` elements is one integral. `tolerance` is as in `Measure.refine`.
    """
    measure = part.measure
    is_fine = len(measure.axes) <= limits.FINE_DIMENSIONS and tolerance < limits.COARSE_TOLERANCE

    def affordable(nodes: Nodes) -> Nodes:
        nodes = without_lightest(nodes, is_fine)
        if part.outer and size * (count := len(nodes.state)) > MAX_INTEGRALS:
            raise BudgetExceeded(f"it needs {size:,} integrals at each of {count:,} nodes")
        return nodes

    if measure.axes:
        affordable(measure.nodes(1))  # so that a refusal comes before any of the work
    with np.errstate(all="ignore"):
        mean, error = measure.refine(lambda nodes: weighted_sum(affordable(nodes)), gap, tolerance)
    return mean, error + part.error
