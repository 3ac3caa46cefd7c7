"""Compress rows that switch at an unknown position, once for all the places that it can be in.

This is `expr.thresholds` for a sum of squares. In place of a running total of some rows, it keeps
their triangular factor (`compression`). All of those are found by a prefix scan, in about two small
factorisations for each row (Blelloch 1990, "Prefix sums and their applications").
"""

from collections.abc import Sequence

import numpy as np

from tableball import effort, memory
from tableball.blocks.gaussian.whitening import row_for_each_element
from tableball.expr.affine import AffineSpace
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array
from tableball.expr.rows import Rows, stacked
from tableball.expr.terms import Term
from tableball.expr.thresholds import MAX_SWITCHED_COLUMNS, SortedRows, may_tie, sides_of

SCAN_TABLES = 10  # arrays with a triangle for each row, which are held at once
SCAN_COST = 300  # operations for each cell of one such table
# As a share of its column. An entry so small is rounding, which would hide that a fit is exact.
ROUNDING = 1e-14


def switched_rows(square: Term, squares: Sequence[Term], space: AffineSpace) -> Rows | None:
    """Return few rows whose sum of squares is -2 times a term, if it switches at a position."""
    if (found := sides_of([square.weight, square.base])) is None:
        return None
    (weight, base), height = found, square.base.size
    # At a tie x - knot comes out as rounding and not as zero, which would hide that the rows leave
    # a slope free. That is harmless only if another of the squares, such as a prior, holds it.
    held = frozenset().union(*(other.base.variables for other in squares if other is not square))
    if may_tie(base.position) and not square.base.variables.intersection(space.starts) <= held:
        return None
    passed, ahead = Term(weight.passed, 2.0, base.passed), Term(weight.ahead, 2.0, base.ahead)
    both = stacked([row_for_each_element(side, space) for side in (passed, ahead)])
    width = len(both.keys)
    if width > min(MAX_SWITCHED_COLUMNS, height / 2):
        return None
    matrix = both.to_array()
    if not (np.isfinite(matrix).all() and memory.fits(SCAN_TABLES * height * width**2)):
        return None
    effort.spend(SCAN_COST * height * width**2)
    rows = SortedRows(base)
    from_first = _running_triangles(matrix[:height][rows.order])[rows.counts]
    from_last = _running_triangles(matrix[height:][rows.order[::-1]])[height - rows.counts]
    table = _joined(from_first, from_last)
    table[np.abs(table) <= ROUNDING * np.linalg.norm(table, axis=1, keepdims=True)] = 0.0
    row, column = np.nonzero(table.any(axis=0))
    if not row.size:
        return None
    entries = Rows.identity(both.keys).gathered(column)
    entries = space.scaled(entries, rows.looked_up(table[:, row, column]))
    return entries.mapped(selection(row, int(row.max()) + 1).T)


def _running_triangles(rows: Array) -> Array:
    """Return the triangular factor of the first k rows, for each k from none to all."""
    each = np.zeros((1 + len(rows), rows.shape[1], rows.shape[1]))
    each[1:, 0] = rows
    return _scanned(each)


def _scanned(blocks: Array) -> Array:
    """Join each square block of rows, in place, with all those before it."""
    if len(blocks) > 1:
        blocks[1::2] = _scanned(_joined(blocks[:-1:2], blocks[1::2]))
        blocks[2::2] = _joined(blocks[1:-1:2], blocks[2::2])
    return blocks


def _joined(first: Array, second: Array) -> Array:
    return np.linalg.qr(np.concatenate([first, second], axis=1), "r")
