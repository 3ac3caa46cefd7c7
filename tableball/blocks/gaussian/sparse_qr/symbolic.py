"""Symbolic analysis: work out from the sparsity pattern alone where every value will go.

The numeric factorisation keeps its values in one array, the *store*. Slot 0 holds zero, the next
slots hold the matrix's entries, and each contribution block is added at the end as it is made.
The analysis goes through the rounds with slot numbers in the place of values, so that afterwards
a whole stack of fronts can be filled by indexing the store once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.blocks.gaussian.sparse_qr.ordering import GAUSSIAN_MATRICES, adjacency, choose_pivots
from tableball.blocks.gaussian.sparse_qr.sweep import sweep
from tableball.errors import attempt
from tableball.expr.kernels import Array

ZERO_SLOT = 0
# The cells of memory that analysing a round takes, for each entry and for each cell of its fronts.
ENTRY_CELLS, FRONT_CELLS = 18, 4
CHOOSING_CELLS = 9  # for each entry, as a round's pivots are chosen
QR_COPIES = 3  # of a front, as LAPACK factorises it
# Fronts of one shape are factorised together, so a side that is longer than this is padded with
# zeros, up to a power of the ratio. That leaves few shapes, and wastes little.
LONGEST_UNPADDED, PADDING_RATIO = 6, 1.5
# The operations for each cell of a front: to copy it in and out, and for each reflection.
COPYING_COST, REFLECTION_COST = 4, 0.25
# Minimum degree does well if it takes no more rounds than a chain does, for each doubling of size.
ROUNDS_PER_DOUBLING = 2
# The work on a sweep's variances grows as the square of its length. Past this it undoes the gain.
MAX_SWEPT_UNKNOWNS = 2_000
MAX_SWEEP_COST_SHARE = 2 / 3  # of the cost by minimum degree, which leaves room for that work


class Fronts(NamedTuple):
    """A stack of fronts that have one shape, and belong to one round."""

    slots: Array  # by row, column and front: where the value is in the store
    depths: list[int]  # by column: how many rows have an entry in it or to its left
    unknowns: Array  # by front and column, pivots first; padding counts as the constant's column
    pivots: int  # in each front
    contribution: tuple[Array, ...]  # the front, row and column of each value to be stored

    @property
    def nbytes(self) -> int:
        """The bytes that it holds."""
        return sum(array.nbytes for array in (self.slots, self.unknowns, *self.contribution))


@dataclass(frozen=True, eq=False)
class SymbolicQR:
    """The order of work for one sparsity pattern."""

    size: int  # the number of unknowns, which is also the number of the constant's column
    rounds: list[list[Fronts]]
    store_size: int
    residual_slots: Array  # of the rows that are left at the end, which hold only a constant
    nbytes: int  # that it holds itself
    # For one factorisation: the operations, and the cells held by one step and at the peak.
    cost: float
    width: int
    peak: int

    @property
    def most_reflections(self) -> int:
        """How many the largest front takes."""
        shapes = (fronts.slots.shape for round_ in self.rounds for fronts in round_)
        return max((min(height, width) for height, width, _ in shapes), default=0)

    def sets_of_residuals(self, of_entries: Array, of_unknowns: Array) -> Array:
        """Return the set that each residual comes from, given those of the entries and unknowns."""
        of_slots = [np.zeros(1, np.intp), of_entries]
        for round_ in self.rounds:
            for fronts in round_:
                front_of_each_value = fronts.contribution[0]
                of_slots.append(of_unknowns[fronts.unknowns[front_of_each_value, 0]])
        return np.concatenate(of_slots)[self.residual_slots]


@memory.interned
def analyse(rows: Array, columns: Array, size: int, sets: Array | int = 0) -> SymbolicQR:
    """Plan the factorisation of a matrix with entries in these places, and `size` unknowns.

    The unknowns may be numbered by `sets` that share no row. No front then holds two sets, so each
    has residuals of its own, and a NaN or a singularity in one does not reach the others.
    """
    memory.check(ENTRY_CELLS * len(rows), GAUSSIAN_MATRICES)
    sets = np.broadcast_to(sets, size)
    analysis = _Analysis(rows, columns, np.arange(size))
    by_degree = _in_rounds(analysis, analysis.by_least_degree(sets))
    is_slow = len(by_degree.rounds) > ROUNDS_PER_DOUBLING * size.bit_length()
    if not is_slow or size > MAX_SWEPT_UNKNOWNS or sets.any():
        return by_degree
    with memory.reserve(by_degree.nbytes / memory.CELL, GAUSSIAN_MATRICES):
        swept = attempt(_swept, rows, columns, size)
    if isinstance(swept, SymbolicQR) and swept.cost < MAX_SWEEP_COST_SHARE * by_degree.cost:
        return swept
    return by_degree


def _swept(rows: Array, columns: Array, size: int) -> SymbolicQR | None:
    neighbours = adjacency(rows, columns, np.ones(size, dtype=bool))
    if neighbours is None:
        return None
    fronts = sweep(neighbours)
    analysis = _Analysis(rows, columns, np.concatenate(fronts))
    return _in_rounds(analysis, (pivots[None, :] for pivots in fronts))


def _in_rounds(analysis: "_Analysis", pivots_by_round: Iterator[Array]) -> SymbolicQR:
    rounds, nbytes = [], 0
    while True:
        held, entries = nbytes / memory.CELL, len(analysis.waiting.rows)
        with memory.reserve(held + CHOOSING_CELLS * entries, GAUSSIAN_MATRICES):
            if (pivots := next(pivots_by_round, None)) is None:
                break
        with memory.reserve(held + ENTRY_CELLS * entries, GAUSSIAN_MATRICES):
            rounds.append(analysis.next_round(pivots))
        nbytes += sum(fronts.nbytes for fronts in rounds[-1])
    stacks = [fronts for round_ in rounds for fronts in round_]
    cells = [fronts.slots.size for fronts in stacks]
    largest = max(cells, default=0)
    return SymbolicQR(
        analysis.size,
        rounds,
        analysis.slots_used,
        residual_slots=analysis.waiting.slots,
        nbytes=nbytes,
        cost=sum(map(_cost, stacks)),
        width=analysis.slots_used + largest,
        peak=analysis.slots_used + sum(cells) + QR_COPIES * largest,
    )


def _cost(fronts: Fronts) -> float:
    height, width, _ = fronts.slots.shape
    return fronts.slots.size * (COPYING_COST + REFLECTION_COST * min(height, width))


class _Entries(NamedTuple):
    """Entries of the sparse matrix, each with the slot that will hold its value."""

    rows: Array
    columns: Array
    slots: Array

    def where(self, mask: Array) -> "_Entries":
        return _Entries(self.rows[mask], self.columns[mask], self.slots[mask])


class _Assembly(NamedTuple):
    """Where a round's entries go in its fronts, before any padding."""

    fronts: Array  # by entry
    entries: _Entries  # with rows and columns that are counted within each front
    heights: Array  # by front
    widths: Array
    unknowns: Array  # of each column, one front after another


class _Analysis:
    """The pattern of the matrix, part of the way through its factorisation.

    After its pivots, a front has its columns in the given order of the unknowns.
    """

    def __init__(self, rows: Array, columns: Array, order: Array) -> None:
        self.size = len(order)
        self._order = np.append(order, self.size)
        self.slots_used = 1 + len(rows)
        slots = np.arange(1, self.slots_used)
        self.waiting = _Entries(np.asarray(rows, np.int64), np.asarray(columns, np.int64), slots)
        self._rows_used = int(rows.max(initial=-1)) + 1

    def by_least_degree(self, sets: Array) -> Iterator[Array]:
        """Yield the pivots of each round, chosen from what the round before has left."""
        remaining = np.ones(self.size, dtype=bool)
        tie_breaks = np.random.default_rng(0).random(self.size)  # the same every time
        while remaining.any():
            rows, columns, _ = self.waiting
            pivots = choose_pivots(rows, columns, remaining, tie_breaks, sets)
            remaining[pivots] = False
            yield pivots

    def next_round(self, pivots: Array) -> list[Fronts]:
        """Move the pivots' rows into fronts, and put the contribution blocks back."""
        count, pivots_each = pivots.shape

        front_of_entry = self._front_of_each_entry(pivots)
        taken = front_of_entry >= 0
        assembly = _assemble(self.waiting.where(taken), front_of_entry[taken], pivots, self._order)
        still_waiting = [self.waiting.where(~taken)]

        # A front with fewer rows than pivots is singular, and rows of zeros let that show.
        heights, widths = np.maximum(assembly.heights, pivots_each), assembly.widths
        if count > 1:
            heights, widths = _padded(heights), _padded(widths)
        memory.make_room(FRONT_CELLS * (heights * widths).sum(dtype=float), GAUSSIAN_MATRICES)
        shape_codes = np.ravel_multi_index((heights, widths), (heights.max() + 1, widths.max() + 1))
        stacks = []
        for code, first in zip(*np.unique(shape_codes, return_index=True), strict=True):
            shape = heights[first], widths[first]
            stacks.append(_stack(assembly, shape_codes == code, shape, pivots_each, self.size))
            still_waiting.append(self._contribution_entries(stacks[-1]))
        self.waiting = _Entries(*map(np.concatenate, zip(*still_waiting, strict=True)))
        return stacks

    def _front_of_each_entry(self, pivots: Array) -> Array:
        """Return the front whose pivot is in each waiting entry's row, or -1 if there is none."""
        rows, columns, _ = self.waiting
        front_of_column = np.full(self.size + 1, -1)
        front_of_column[pivots] = np.arange(len(pivots))[:, None]
        front_of_row = np.full(self._rows_used, -1)
        np.maximum.at(front_of_row, rows, front_of_column[columns])
        return front_of_row[rows]

    def _contribution_entries(self, fronts: Fronts) -> _Entries:
        """Give new rows of the matrix, and new slots, to the contribution blocks of a stack."""
        height, width, count = fronts.slots.shape
        rows_each = min(height, width)
        front, row, column = fronts.contribution
        new_rows = self._rows_used + front * rows_each + row
        new_slots = self.slots_used + np.arange(len(front))
        self._rows_used += count * rows_each
        self.slots_used += len(front)
        return _Entries(new_rows, fronts.unknowns[front, column], new_slots)


def _assemble(entries: _Entries, fronts: Array, pivots: Array, order: Array) -> _Assembly:
    """Place each entry in its front, whose columns have the pivots first and the constant last."""
    count, size = len(pivots), len(order) - 1
    rows, heights, _ = _ranks(fronts, entries.rows, count)

    # A front has a column for each pivot and for the constant, even with no entry there.
    required = np.column_stack([pivots, np.full(count, size)])
    unknowns = np.concatenate([entries.columns, required.ravel()])
    owners = np.concatenate([fronts, np.repeat(np.arange(count), required.shape[1])])
    # Adding the number of columns to all but the pivots makes them sort after the pivots.
    keys = np.argsort(order) + len(order)
    keys[pivots] -= len(order)
    columns, widths, sorted_keys = _ranks(owners, keys[unknowns], count)

    placed = _Entries(rows, columns[: len(rows)], entries.slots)
    return _Assembly(fronts, placed, heights, widths, unknowns=order[sorted_keys % len(order)])


def _stack(
    assembly: _Assembly, chosen: Array, shape: tuple[int, int], pivots: int, size: int
) -> Fronts:
    """Pad the chosen fronts to one shape, and stack them."""
    height, width = shape
    members = np.flatnonzero(chosen)
    in_stack = chosen[assembly.fronts]
    entries = assembly.entries.where(in_stack)
    member_of_entry = np.searchsorted(members, assembly.fronts[in_stack])
    slots = np.full((len(members), height, width), ZERO_SLOT, np.intp)
    slots[member_of_entry, entries.rows, entries.columns] = entries.slots

    column = np.arange(width)
    is_real_column = column < assembly.widths[members, None]
    first_columns = np.cumsum(assembly.widths) - assembly.widths
    with_overrun = assembly.unknowns.take(first_columns[members, None] + column, mode="clip")
    unknowns = np.where(is_real_column, with_overrun, size)

    # The contribution block is the upper triangle below the pivots' rows, without the padding.
    row = np.arange(min(height, width))[:, None]
    is_real_row = row < assembly.heights[members, None, None]
    in_triangle = (row >= pivots) & (column >= row)
    contribution = np.nonzero(in_triangle & is_real_row & is_real_column[:, None])
    return Fronts(*_staircase(slots), unknowns, pivots, contribution)


def _staircase(slots: Array) -> tuple[Array, list[int]]:
    """Sort each front's rows by their first entries, so that the zeros below can be skipped.

    Returns the slots with the axis of the fronts moved last, and the depth of each column.
    """
    width = slots.shape[2]
    filled = slots != ZERO_SLOT
    first_entries = np.where(filled.any(axis=2), filled.argmax(axis=2), width)
    row_order = np.argsort(first_entries, kind="stable")
    slots = np.take_along_axis(slots, row_order[..., None], axis=1)
    leftmost_in_any_front = np.sort(first_entries).min(axis=0)
    depths = np.searchsorted(leftmost_in_any_front, np.arange(width), side="right")
    return np.ascontiguousarray(np.moveaxis(slots, 0, -1)), depths.tolist()


def _ranks(groups: Array, labels: Array, count: int) -> tuple[Array, Array, Array]:
    """Rank the distinct labels within each of `count` groups.

    Returns each item's rank, each group's number of labels, and the labels in order, by group.
    """
    span = labels.max(initial=0) + 1
    pairs, pair_of_item = np.unique(groups * span + labels, return_inverse=True)
    group_of_pair, label_of_pair = np.divmod(pairs, span)
    sizes = np.bincount(group_of_pair, minlength=count)
    first_pairs = np.cumsum(sizes) - sizes
    return pair_of_item - first_pairs[groups], sizes, label_of_pair


def _padded(lengths: Array) -> Array:
    """Round the longer lengths up to a power of `PADDING_RATIO`."""
    exponents = np.ceil(np.log(lengths) / np.log(PADDING_RATIO))
    rounded = np.ceil(PADDING_RATIO**exponents).astype(np.int64)
    return np.where(lengths <= LONGEST_UNPADDED, lengths, rounded)
