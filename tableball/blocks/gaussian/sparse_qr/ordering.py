"""Choose the pivots of a round: an independent set of unknowns that have low degree.

Two unknowns are neighbours if they share a row. Eliminating one makes neighbours of all its own,
so those with the fewest go first. Taking many at once is multiple minimum degree (Liu 1985,
"Modification of the minimum-degree algorithm by multiple elimination"). The independent set comes
from one step of Luby's method (1986, "A simple parallel algorithm for the maximal independent set
problem"): an unknown is chosen if its priority is better than that of each of its neighbours.
"""

import numpy as np
from scipy import sparse

from tableball import memory
from tableball.expr.kernels import Array

FEW_UNKNOWNS = 16  # so few are quickest as one dense matrix
DENSE_DEGREE_SHARE = 1 / 3  # and so are more, if each is a neighbour of this share of them
# A pivot's degree may be this factor times the least degree, plus this slack. Insisting on the
# least would save a little fill, but would take many more rounds.
DEGREE_FACTOR, DEGREE_SLACK = 2, 2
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
        one_of_each_set = unknowns[np.unique(sets[unknowns], return_index=True)[1], None]
        return all_in_one_front if is_one_set else one_of_each_set
    degrees = np.diff(neighbours.indptr)
    least = degrees[remaining].min()
    if is_one_set and least > DENSE_DEGREE_SHARE * count:
        return all_in_one_front
    eligible = remaining & (degrees <= DEGREE_FACTOR * least + DEGREE_SLACK)
    priorities = np.where(eligible, degrees + tie_breaks, np.inf)
    best_nearby = np.minimum.reduceat(priorities[neighbours.indices], neighbours.indptr[:-1])
    return np.flatnonzero(eligible & (priorities == best_nearby))[:, None]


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
