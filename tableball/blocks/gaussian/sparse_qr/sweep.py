"""Order a banded problem from one end to the other, in fronts of several pivots each.

Minimum degree suits a band badly once it is wide, as in a seasonal model. It finds few pivots for
each round, copies a whole front for each pivot, and leaves fronts that reach out on both sides.
The frontal method (Irons 1970, "A frontal solution program for finite element analysis") sweeps
along the band as a Kalman filter does. The order is King's (1970, "An automatic reordering scheme
for simultaneous equations derived from network systems"): next comes the unknown that brings the
fewest others into the front.
"""

import numpy as np
from scipy import sparse

from tableball.expr.kernels import Array

# With fewer, the rows that carry over are copied too often. With more, fronts are mostly zeros.
PIVOTS_PER_FRONT = 16


def sweep(neighbours: sparse.csr_array) -> list[Array]:
    """Return the pivots of each front in turn, given the pattern of AᵀA + I."""
    size = neighbours.shape[0]
    lists = np.split(neighbours.indices, neighbours.indptr[1:-1])
    newcomers = np.diff(neighbours.indptr).astype(float)  # that each unknown would bring in
    has_entered = np.zeros(size, dtype=bool)
    order = []
    for _ in range(size):
        pivot = int(newcomers.argmin())
        order.append(pivot)
        newcomers[pivot] = np.inf
        for entering in lists[pivot][~has_entered[lists[pivot]]]:
            has_entered[entering] = True
            newcomers[lists[entering]] -= 1
    return np.split(np.array(order), range(PIVOTS_PER_FRONT, size, PIVOTS_PER_FRONT))
