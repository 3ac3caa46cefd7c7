"""Take some unknowns' coefficients out of a form, so that a change of variables can act on them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball.expr.affine import AffineSpace
from tableball.expr.kernels import Array
from tableball.expr.rows import Rows


class BySymbol(NamedTuple):
    """What multiplies some unknowns in a form, with a row for each pair of a row and a symbol."""

    matrix: sparse.csr_array
    rows: Array
    symbols: Array
    others: Rows  # the rest of the form


def by_symbol(form: Rows, space: AffineSpace, unknowns: Array) -> BySymbol:
    """Return the part of a form that belongs to some unknowns, which are given in order."""
    is_own = np.isin(space.split(form.keys)[1], unknowns)
    own = Rows(form.matrix[:, is_own], form.keys[is_own])
    rows, columns, values = own.cells()
    symbols, own_unknowns = space.split(own.keys)
    height = form.matrix.shape[0]
    pairs, pair_of_entry = np.unique(symbols[columns] * height + rows, return_inverse=True)
    places = pair_of_entry, np.searchsorted(unknowns, own_unknowns)[columns]
    matrix = sparse.csr_array((values, places), shape=(len(pairs), len(unknowns)))
    symbol_of_pair, row_of_pair = np.divmod(pairs, height)
    others = Rows(form.matrix[:, ~is_own], form.keys[~is_own])
    return BySymbol(matrix, row_of_pair, symbol_of_pair, others)
