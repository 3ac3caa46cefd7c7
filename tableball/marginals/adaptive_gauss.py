"""Many integrals on one interval, by Gauss–Legendre rules on adaptively halved pieces.

Each integral halves its own pieces, and a round evaluates them all in one call. SciPy's `cubature`
shares the pieces among the integrals, which costs the square of their number if each has a
singularity in a different place.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.legendre import leggauss

from tableball.errors import NotConverged
from tableball.expr.kernels import Array

# The rule is small, since most halving is round a singularity, where more nodes gain little.
NODES, WEIGHTS = leggauss(5)
FIRST_PIECES = 8
MAX_ROUNDS = 40  # after which a piece is 1e-13 of the interval
MAX_PIECES = 200  # of one integral at once. A function that needs more is noise
ROUGH_PIECES = 10  # about so many share the tolerance. The smooth ones have next to no error


def integrals(
    integrand: Callable[[Array, Array], Array],
    count: int,
    low: float,
    high: float,
    tolerance: float,
) -> Array:
    """Return each of so many integrals. The integrand takes their numbers, and a point for each."""

    def rule(which: Array, left: Array, width: float) -> Array:
        x = left[:, None] + width * (NODES + 1) / 2
        values = integrand(np.repeat(which, len(NODES)), x.ravel())
        return values.reshape(x.shape) @ WEIGHTS * width / 2

    width = (high - low) / FIRST_PIECES
    which, piece = np.indices((count, FIRST_PIECES)).reshape(2, -1)
    left = low + width * piece
    wholes, totals = rule(which, left, width), np.zeros(count)
    for _ in range(MAX_ROUNDS):
        width /= 2
        which, left = np.repeat(which, 2), np.column_stack([left, left + width]).ravel()
        halves = rule(which, left, width)
        change = halves[::2] + halves[1::2] - wholes
        is_settled = np.repeat(np.abs(change) < tolerance / ROUGH_PIECES, 2)
        totals += np.bincount(which[is_settled], halves[is_settled], count)
        which, left, wholes = which[~is_settled], left[~is_settled], halves[~is_settled]
        if not which.size:
            return totals
        if np.bincount(which).max() > MAX_PIECES:
            break
    raise NotConverged("the integral of its log density does not converge")
