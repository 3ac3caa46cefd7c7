"""The variances of linear combinations of the unknowns, by sparse forward substitution.

The unknowns are x = mean + R⁻¹z for standard normal noise z, so the variance of w·x is the squared
length of R⁻ᵀw, whose entries are the combination's *loadings* on the noise. Each row of R gives its
pivot in terms of one element of z and of later unknowns. So each round replaces a coefficient on a
pivot by a loading, and by coefficients on later unknowns. The covariance matrix is never formed.
"""

from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR, PivotRows, forward_substitute
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, batch_first, linear

SUBSTITUTION_PIECES = 2  # one round's new coefficients may take this many `memory.cells_at_once`


class Coefficients(NamedTuple):
    """The entries of a sparse matrix with a row for each combination, each place at most once."""

    combinations: Array
    unknowns: Array
    values: Array  # by entry and member of the batch

    def where(self, mask: Array) -> "Coefficients":
        """Return some of the entries."""
        return Coefficients(self.combinations[mask], self.unknowns[mask], self.values[mask])


class _Substituted(NamedTuple):
    """What takes the place of the coefficients on some pivots."""

    combinations: Array
    squared_loadings: Array  # a row for each of those, which may repeat
    on_later: Coefficients


def variances(qr: NumericQR, coefficients: Coefficients, count: int) -> Array:
    """Return the variances of `count` combinations, by combination and member of the batch."""
    entries, batch = coefficients.values.shape
    values = np.broadcast_to(coefficients.values, (entries, max(qr.batch, batch)))
    return _from_round(0, qr, coefficients._replace(values=values), count)


def _from_round(first: int, qr: NumericQR, coefficients: Coefficients, count: int) -> Array:
    """Return the sums of the squared loadings, on the noise of one round and all the later ones."""
    total = np.zeros((count, coefficients.values.shape[1]))
    most_cells = SUBSTITUTION_PIECES * memory.cells_at_once()
    for number, round_ in enumerate(qr.rounds[first:], first):
        if not len(coefficients.values):
            break
        if count > 1 and _cells_after(round_, coefficients, count, qr.size) > most_cells:
            return total + _in_halves(number, qr, coefficients, count)
        waiting = coefficients.unknowns < qr.size  # the constant has no variance
        pieces = []
        for rows in round_:
            places = _places_among_pivots(rows, qr.size)[coefficients.unknowns]
            on_pivots = places >= 0
            if not on_pivots.any():
                continue
            own, places = coefficients.where(on_pivots), places[on_pivots]
            substitute = _in_single_pivots if rows.pivots == 1 else _in_one_front
            combinations, squares, on_later = substitute(rows, own, places)
            total += linear(1, selection(combinations, count).T, squares)
            pieces.append(on_later)
            waiting &= ~on_pivots
        pieces.append(coefficients.where(waiting))
        coefficients = _added(pieces, qr.size)
    return total


def _in_halves(first: int, qr: NumericQR, coefficients: Coefficients, count: int) -> Array:
    """Take half of the combinations at a time, since together they would fill in too far."""
    half = count // 2
    is_early = coefficients.combinations < half
    of_early = _from_round(first, qr, coefficients.where(is_early), half)
    late = coefficients.where(~is_early)
    late = late._replace(combinations=late.combinations - half)
    return np.concatenate([of_early, _from_round(first, qr, late, count - half)])


def _cells_after(round_: list[PivotRows], coefficients: Coefficients, count: int, size: int) -> int:
    """Return the cells that the coefficients take once a round's pivots have been replaced."""
    entries, batch = coefficients.values.shape
    uses = np.bincount(coefficients.unknowns, minlength=size + 1)
    for rows in round_:
        if rows.pivots > 1:
            entries += rows.unknowns.shape[1] * count
        else:
            width = rows.unknowns.shape[1]
            entries += width * uses[rows.unknowns[:, 0]].sum()
    return entries * batch


def _places_among_pivots(rows: PivotRows, size: int) -> Array:
    """Return each column's place among the pivots of these rows, or -1."""
    pivots = rows.unknowns[:, : rows.pivots].ravel()
    places = np.full(size + 1, -1)
    places[pivots] = np.arange(len(pivots))
    return places


def _in_single_pivots(rows: PivotRows, own: Coefficients, fronts: Array) -> _Substituted:
    """Replace coefficients on the pivots of fronts that have one each."""
    loadings = own.values / rows.values[fronts, 0, 0]
    later_unknowns = rows.unknowns[fronts, 1:]
    later_values = -loadings[:, None] * rows.values[fronts, 0, 1:]
    on_later = Coefficients(
        np.repeat(own.combinations, later_unknowns.shape[1]),
        later_unknowns.ravel(),
        later_values.reshape(-1, own.values.shape[1]),
    )
    return _Substituted(own.combinations, loadings**2, on_later)


def _in_one_front(rows: PivotRows, own: Coefficients, places: Array) -> _Substituted:
    """Replace coefficients on the several pivots of one front, by a triangular solve."""
    batch = own.values.shape[1]
    combinations, columns = np.unique(own.combinations, return_inverse=True)
    dense = np.zeros((rows.pivots, len(combinations), batch))
    dense[places, columns] = own.values
    transposed = rows.values[0].swapaxes(0, 1)
    loadings = forward_substitute(transposed[: rows.pivots], dense)
    # The last column is the constant's, which has no variance.
    later_unknowns = rows.unknowns[0, rows.pivots : -1]
    later_values = batch_first(np.matmul, 1, -transposed[rows.pivots : -1], loadings)
    on_later = Coefficients(
        np.tile(combinations, len(later_unknowns)),
        np.repeat(later_unknowns, len(combinations)),
        later_values.reshape(-1, batch),
    )
    return _Substituted(combinations, (loadings**2).sum(axis=0), on_later)


def _added(pieces: list[Coefficients], size: int) -> Coefficients:
    """Add up sparse matrices of coefficients."""
    combinations, unknowns, values = map(np.concatenate, zip(*pieces, strict=True))
    places, place_of_entry = np.unique(combinations * (size + 1) + unknowns, return_inverse=True)
    sums = linear(1, selection(place_of_entry, len(places)).T, values)
    return Coefficients(*np.divmod(places, size + 1), sums)
