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


def averaged(
    part: Part,
    figures: Callable[[PointDict], Array],
    size: int,
    gap: Callable[[Array, Array], float],
) -> tuple[Array, float]:
    """Return the posterior mean of some figures and, in the units of `gap`, its error.

    `figures` returns them by figure, point and element. Each of `size` elements is one integral.
    """
    measure = part.measure
    is_fine = len(measure.axes) <= limits.FINE_DIMENSIONS

    def affordable(nodes: Nodes) -> Nodes:
        nodes = without_lightest(nodes, is_fine)
        if part.outer and size * len(nodes.state) > MAX_INTEGRALS:
            raise BudgetExceeded(
                f"it needs {size:,} integrals at each of {len(nodes.state):,} nodes"
            )
        return nodes

    def on_nodes(nodes: Nodes) -> Array:
        batches = part.batches(affordable(nodes), size)
        with np.errstate(all="ignore"):
            return np.sum([weights @ figures(point) for point, weights in batches], axis=0)

    if measure.axes:
        affordable(measure.nodes(1))  # so that a refusal comes before any of the work
    mean, error = measure.refine(on_nodes, gap)
    return mean, error + part.error
