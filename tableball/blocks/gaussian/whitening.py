"""Write squared terms as rows that are each standard normal."""

from collections.abc import Iterator, Sequence

import numpy as np

from tableball.blocks.gaussian.compression import compressed, compressed_by_set
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace
from tableball.expr.kernels import Array
from tableball.expr.rows import Rows, stacked
from tableball.expr.terms import Term


def whitened(square: Term, space: AffineSpace) -> Rows:
    """Return few rows whose sum of squares is -2 times the term."""
    pieces = [compressed(form) for _, form in _pieces(square, space)]
    return pieces[0] if len(pieces) == 1 else compressed(stacked(pieces))


def row_for_each_element(square: Term, space: AffineSpace) -> Rows:
    """Return the rows as they are, with no compression."""
    return stacked([form for _, form in _pieces(square, space)])


def whitened_by_set(
    squares: Sequence[Term], sets: Sequence[Array], space: AffineSpace
) -> tuple[Rows, Array]:
    """Do the same for each set of the terms' elements. Return the rows, and the set of each."""
    pieces = [
        compressed_by_set(form, own_sets[some])
        for square, own_sets in zip(squares, sets, strict=True)
        for some, form in _pieces(square, space)
    ]
    forms, row_sets = zip(*pieces or [(no_rows(space), np.empty(0, np.intp))], strict=True)
    return stacked(forms), np.concatenate(row_sets)


def no_rows(space: AffineSpace) -> Rows:
    """Return the rows of a flat density."""
    return Rows(np.empty((0, 1)), np.array([space.size]))


def _pieces(square: Term, space: AffineSpace) -> Iterator[tuple[slice, Rows]]:
    """Yield a row for each element of the term, some at a time."""
    # Each weight is a number times a symbol, and the root of each symbol is taken only once.
    numbers, symbols = space.separate(square.weight)
    distinct, symbol_of_row = np.unique(symbols, return_inverse=True)
    roots = a.power(a.apply("abs", space.values(distinct)), 0.5)
    for some, form in space.pieces(square.base):
        form = form.times(np.sqrt(2 * np.abs(numbers[some])))
        yield some, space.scaled(form, layout.gather(roots, symbol_of_row[some]))
