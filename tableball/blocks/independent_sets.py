"""Find the sets of elements that no term links to one another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tableball.expr.incidence import incidence, starts_of
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable


class IndependentSets(NamedTuple):
    """The set of each element, which goes by the number of its own first element."""

    of_elements: Array  # by variable, and then by element
    of_rows: list[Array]  # for each expression; a row that depends on nothing is in set 0


def independent_sets(variables: Sequence[Variable], exprs: Sequence[Expr]) -> IndependentSets:
    """Return the connected components of the graph that joins each row to its elements."""
    starts, count = starts_of(variables)
    links = [incidence(expr, starts, count) for expr in exprs]
    hubs = [_first_elements(own) for own in links]
    labels = components(sparse.vstack([sparse.csr_array((0, count)), *links], "csr"))
    sets = np.unique(labels, return_index=True)[1][labels]
    return IndependentSets(sets, [sets[own_hubs] for own_hubs in hubs])


def components(links: sparse.csr_array) -> Array:
    """Label each column, so that all the entries of a row lie in columns with one label."""
    # It is enough to join all the elements of a row to one of them.
    hubs = np.repeat(_first_elements(links), np.diff(links.indptr))
    graph = sparse.coo_array((np.ones(len(hubs)), (hubs, links.indices)), (links.shape[1],) * 2)
    return connected_components(graph, directed=False)[1]


def _first_elements(links: sparse.csr_array) -> Array:
    """Return the first element that each row depends on, or 0 if there is none."""
    firsts = np.zeros(links.shape[0], np.intp)
    is_linked = np.diff(links.indptr) > 0
    firsts[is_linked] = links.indices[links.indptr[:-1][is_linked]]
    return firsts
