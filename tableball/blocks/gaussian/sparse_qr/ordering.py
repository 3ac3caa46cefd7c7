"""Choose the pivots of a round: an independent set of unknowns that have low degree.

Two unknowns are neighbours if they share a row. Eliminating one makes neighbours of all its own,
so those with the fewest go first. Taking many at once is multiple minimum degree (Liu 1985,
"Modification of the minimum-degree algorithm by multiple elimination"). The independent set comes
from Luby's method (1986, "A simple parallel algorithm for the maximal independent set problem"): an
unknown is chosen if its priority is better than that of each of its neighbours.
"""

import numpy as np
from scipy import sparse

from tableball import memory
from tableball.expr.kernels import Array

FEW_UNKNOWNS = 16  # so few are quickest as one dense matrix
DENSE_DEGREE_SHARE = 1 / 3  # and so are more, if each is a neighbour of this share of them,
WORTHWHILE_PIVOT_SHARE = 1 / 4  # unless a round takes this share, as one of two crossed factors is
# A pivot's degree may be this factor times the least degree, plus this slack. Insisting on the
# least would save a little fill, but would take many more rounds.
DEGREE_FACTOR, DEGREE_SLACK = 2, 2
LUBY_STEPS = 2  # the second takes those that lost only to a neighbour that itself lost
MAX_PRODUCTS = 200_000_000  # to find the neighbours; rows that need more are all but dense
NEIGHBOUR_CELLS = 6  # of memory for each pair of neighbours, as they are found
GAUSSIAN_MATRICES = "the matrices of the Gaussian variables"  # as a refusal names them


def choose_pivots(
    rows: Array, columns: Array, remaining: Array, tie_breaks: Array, sets: Array
) -> Array:
    """Return the next round's pivots, with a row for each front.

    Either each front has one pivot, or one dense front takes all the unknowns that remain.

    Parameters
    ----------
    rows, columns : ndarray
        Of the entries that are still to be eliminated.
    remaining : ndarray of bool
        For each unknown, whether it is still to be eliminated.
    tie_breaks : ndarray
        For each unknown, a different number between 0 and 1.
    sets : ndarray
        For each unknown, the number of its set. No front may hold unknowns of two sets.
    """
    unknowns = np.flatnonzero(remaining)
    all_in_one_front, count = unknowns[None, :], len(unknowns)
    is_one_set = (sets[unknowns] == sets[unknowns[0]]).all()
    if is_one_set and count <= FEW_UNKNOWNS:
        return all_in_one_front
    neighbours = adjacency(rows, columns, remaining)
    if neighbours is None:
        if is_one_set:  # at once, since even laying out a front that is too large takes room
            memory.check(float(count) ** 2, GAUSSIAN_MATRICES)
        one_of_each_set = unknowns[np.unique(sets[unknowns], return_index=True)[1], None]
        return all_in_one_front if is_one_set else one_of_each_set
    degrees = np.diff(neighbours.indptr)
    least = degrees[remaining].min()
    eligible = remaining & (degrees <= DEGREE_FACTOR * least + DEGREE_SLACK)
    pivots = _independent_set(neighbours, eligible, degrees + tie_breaks)
    is_dense = least > DENSE_DEGREE_SHARE * count and len(pivots) < WORTHWHILE_PIVOT_SHARE * count
    return all_in_one_front if is_one_set and is_dense else pivots[:, None]


def _independent_set(neighbours: sparse.csr_array, eligible: Array, priorities: Array) -> Array:
    """Return eligible unknowns that share no row, preferring those of least priority."""
    is_chosen, is_free = np.zeros(len(eligible), dtype=bool), eligible
    for _ in range(LUBY_STEPS):
        own = np.where(is_free, priorities, np.inf)
        best_nearby = np.minimum.reduceat(own[neighbours.indices], neighbours.indptr[:-1])
        is_chosen |= is_free & (own == best_nearby)
        is_free = eligible & (neighbours @ is_chosen == 0)
    return np.flatnonzero(is_chosen)


def adjacency(rows: Array, columns: Array, remaining: Array) -> sparse.csr_array | None:
    """Return the pattern of AᵀA + I, or None if A is empty or the product is too dear to form."""
    size = len(remaining)
    of_unknowns = columns < size  # and not of the constant
    rows, columns = rows[of_unknowns], columns[of_unknowns]
    if not len(rows):
        return None
    products = (np.bincount(rows).astype(float) ** 2).sum()
    most_pairs = min(products, float(remaining.sum()) ** 2)
    if products > MAX_PRODUCTS or not memory.fits(NEIGHBOUR_CELLS * most_pairs):
        return None
    memory.make_room(NEIGHBOUR_CELLS * most_pairs, GAUSSIAN_MATRICES)
    pattern = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(rows.max() + 1, size))
    return sparse.csr_array(pattern.T @ pattern + sparse.eye_array(size))
