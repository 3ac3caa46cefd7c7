"""Observations that are left out together, and what a block is asked about them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict

# To a fold's power of 1. The first leaves it out, and the second counts it twice, which gives its
# density under the whole posterior.
CHANGES = np.array([-1.0, 1.0])[:, None, None]
TWICE_TOLERANCE = 1e-3  # in nats, for the second. Only the effective number of parameters needs it

type LogRatios = Callable[[PointDict], Array]
"""Returns the log of the factor by which a mass grows, by change, fold and point. NaN is unknown.

That factor is the mean of the fold's density to the power of the change, given the point.
"""


@dataclass(frozen=True, eq=False)
class Folds:
    """The log densities of some observations, and the number of the fold that each is in."""

    log_densities: Expr
    labels: Array  # flat, and with no gap in the numbers

    @property
    def count(self) -> int:
        """How many folds there are."""
        return int(self.labels.max()) + 1

    @property
    def totals(self) -> Expr:
        """The log density of each fold."""
        flat = layout.reshape(self.log_densities, self.labels.shape)
        if self.count == len(self.labels):
            return layout.gather(flat, np.argsort(self.labels))
        return layout.add_at(flat, self.labels, (self.count,))
