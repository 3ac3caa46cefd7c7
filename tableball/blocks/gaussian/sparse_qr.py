"""Sparse QR of many least-squares problems that share one pattern.

Each row says that a·x + c is standard normal, with c in an extra, last column. Working with the
rows, not the precision that is their square, keeps twice the digits when scales differ widely, as
they do in the neck of a funnel. Unknowns that share no row go in one vectorised round, so groups
take one round, and a chain takes a number that grows as its log.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball import memory
from tableball.expr.kernels import Array, linear, matrix_function, selection, solve_lower

DENSE = 16  # so few unknowns are quickest as one dense matrix
SMALL = 400  # cells in a front, up to which many are quicker together than one by one
# The cells that planning a round takes, for each entry and for each cell of its fronts.
ENTRY_CELLS, FRONT_CELLS = 18, 4
LINK_CELLS = 6  # for each pair of unknowns that share a row, as the pairs are counted
MAX_PRODUCTS = 200_000_000  # to count those pairs; rows that need more are all but dense
QR_COPIES = 3  # of a front, as LAPACK factorises it
LOAD_PIECES = 2  # in the loads that one round passes on, as variances are found
WHAT = "the matrices of the Gaussian variables"


class Fronts(NamedTuple):
    """Small dense matrices of one shape, each holding all the rows that touch its pivots."""

    cells: Array  # for each row, column and front: where its value is in the store
    depths: list[int]  # for each column: the rows below these hold only zeros that far
    columns: Array  # for each front and column: the unknown, pivots first
    pivots: int
    leftover: tuple[Array, ...]  # the cells of the factor that go back in the store, as new rows


class SymbolicQR:
    """The order of work for a pattern of entries.

    Attributes
    ----------
    nbytes : int
        What the plan itself holds.
    peak : int
        The most cells that a factorisation holds, for each member of the batch.
    """

    def __init__(self, rows: Array, columns: Array, size: int) -> None:
        self.size, self.rounds = size, []
        self.stored = len(rows) + 1  # cell 0 of the store holds zero
        self.cost, self.nbytes = 0.0, 0
        memory.check(ENTRY_CELLS * len(rows), WHAT)
        self._rows_used = int(rows.max(initial=-1)) + 1
        entries = np.stack([rows, columns, np.arange(1, self.stored)]).astype(np.int64)
        remaining = np.ones(size, dtype=bool)
        shuffle = np.random.default_rng(0).random(size)  # breaks ties, the same way every time
        while remaining.any():
            with memory.reserve(self.nbytes / memory.CELL + ENTRY_CELLS * entries.shape[1], WHAT):
                fronts, entries = self._round(entries, remaining, shuffle)
            self.nbytes += sum(x.nbytes for f in fronts for x in (f.cells, f.columns, *f.leftover))
            self.rounds.append(fronts)
        self.residuals = entries[2]
        sizes = [fronts.cells.size for round_ in self.rounds for fronts in round_]
        self.width = self.stored + max(sizes, default=0)
        self.peak = self.stored + sum(sizes) + QR_COPIES * max(sizes, default=0)

    def _round(
        self, entries: Array, remaining: Array, shuffle: Array
    ) -> tuple[list[Fronts], Array]:
        rows, columns, _ = entries
        pivots = _independent(rows, columns, remaining, shuffle)
        dense = pivots is None
        pivots = np.flatnonzero(remaining) if pivots is None else pivots
        remaining[pivots] = False
        count = 1 if dense else len(pivots)
        front_of_column = np.full(self.size + 1, -1)
        front_of_column[pivots] = np.arange(len(pivots)) % count
        front_of_row = np.full(self._rows_used, -1)
        np.maximum.at(front_of_row, rows, front_of_column[columns])
        taken = front_of_row[rows] >= 0
        (rows, columns, cells), front = entries[:, taken], front_of_row[rows[taken]]
        row, heights, _ = _ranks(front, rows, count)
        # A front has a column for each pivot and for the constant, even with no entry there.
        always = np.r_[front_of_column[pivots], np.arange(count)]
        labels = np.r_[columns, pivots, np.full(count, self.size)]
        labels = np.where(front_of_column[labels] >= 0, labels, labels + self.size)
        column, widths, names = _ranks(np.r_[front, always], labels, count)
        names = np.where(names < self.size, names, names - self.size)
        column, starts = column[: len(front)], np.cumsum(widths) - widths
        each = len(pivots) // count  # pivots in a front
        shapes = _padded(np.maximum(heights, each)) << 32 | _padded(widths)
        if dense:
            shapes = np.maximum(heights, each) << 32 | widths
        memory.make_room(FRONT_CELLS * ((shapes >> 32) * (shapes % 2**32)).sum(dtype=float), WHAT)
        made, left = [], [entries[:, ~taken]]
        for shape in np.unique(shapes):
            members, (height, width) = np.flatnonzero(shapes == shape), divmod(int(shape), 1 << 32)
            mine, table = shapes[front] == shape, np.zeros((len(members), height, width), np.intp)
            table[np.searchsorted(members, front[mine]), row[mine], column[mine]] = cells[mine]
            real = np.arange(width) < widths[members, None]
            places = np.minimum(starts[members, None] + np.arange(width), len(names) - 1)
            unknowns = np.where(real, names[places], self.size)
            i, j = np.arange(min(height, width))[:, None], np.arange(width)
            leftover = np.nonzero(
                (i >= each) & (j >= i) & (i < heights[members, None, None]) & real[:, None]
            )
            new_rows = self._rows_used + leftover[0] * len(i) + leftover[1]
            new_cells = self.stored + np.arange(len(new_rows))
            left.append(np.stack([new_rows, unknowns[leftover[0], leftover[2]], new_cells]))
            self._rows_used += len(members) * len(i)
            self.stored += len(new_rows)
            self.cost += table.size * (4 + len(i) / 4)
            made.append(Fronts(*_staircase(table), unknowns, each, leftover))
        return made, np.hstack(left)


def _staircase(table: Array) -> tuple[Array, list[int]]:
    """Sort each front's rows by their first entries, so that the zeros below can be skipped."""
    width = table.shape[2]
    firsts = np.where(table.any(axis=2), (table != 0).argmax(axis=2), width)
    table = np.take_along_axis(table, np.argsort(firsts, kind="stable")[..., None], axis=1)
    depths = np.searchsorted(np.sort(firsts).min(axis=0), np.arange(width), side="right")
    return np.ascontiguousarray(np.moveaxis(table, 0, -1)), depths.tolist()


def _independent(rows: Array, columns: Array, remaining: Array, shuffle: Array) -> Array | None:
    """Pick unknowns with few neighbours and none picked, or None if the rest is best left dense."""
    size, left = len(remaining), remaining.sum()
    rows, columns = rows[columns < size], columns[columns < size]
    if left <= DENSE or not len(rows):
        return None
    lengths = np.bincount(rows).astype(float)
    products = (lengths**2).sum()
    links = LINK_CELLS * min(products, float(left) ** 2)
    if products > MAX_PRODUCTS or not memory.fits(links):
        return None
    memory.make_room(links, WHAT)
    pattern = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(rows.max() + 1, size))
    neighbours = sparse.csr_array(pattern.T @ pattern + sparse.eye_array(size))
    degree = np.diff(neighbours.indptr)
    fewest = degree[remaining].min()
    if fewest > left / 3:
        return None
    eligible = remaining & (degree <= 2 * fewest + 2)
    priority = np.where(eligible, degree + shuffle, np.inf)
    lowest = np.minimum.reduceat(priority[neighbours.indices], neighbours.indptr[:-1])
    return np.flatnonzero(eligible & (priority == lowest))


def _ranks(groups: Array, labels: Array, count: int) -> tuple[Array, Array, Array]:
    """Return each label's rank in its group, each group's count of labels, and those in order."""
    span = labels.max(initial=0) + 1
    distinct, back = np.unique(groups * span + labels, return_inverse=True)
    sizes = np.bincount(distinct // span, minlength=count)
    return back - (np.cumsum(sizes) - sizes)[groups], sizes, distinct % span


def _padded(lengths: Array) -> Array:
    """Round lengths up to a few sizes, so that fronts can be stacked."""
    return np.where(
        lengths <= 6, lengths, np.ceil(1.5 ** np.ceil(np.log(lengths) / np.log(1.5)))
    ).astype(np.int64)


def _triangularise(matrices: Array, depths: list[int]) -> Array:
    """Return the R factors of matrices that have axes for the row, column, front and batch."""
    height, width, count, batch = matrices.shape
    if height * width > SMALL or count * batch < 10 * min(height, width) + 100:
        return np.linalg.qr(matrices.transpose(2, 3, 0, 1), mode="r").transpose(2, 3, 0, 1)
    # LAPACK takes a microsecond for each matrix, however small, so reflect them all at once.
    for j, depth in enumerate(depths[: height - 1]):
        if depth > j + 1:
            column, rest = matrices[j:depth, j], matrices[j:depth, j + 1 :]
            length = np.copysign(np.sqrt(np.einsum("i...,i...->...", column, column)), column[0])
            column[0] += length
            loads = np.einsum("i...,ij...->j...", column, rest)
            loads /= length * column[0] + (length == 0)
            for row, share in zip(rest, column, strict=True):
                row -= share * loads
            column[0], column[1:] = -length, 0.0
    return matrices[: min(height, width)]


class Factorisation:
    """The triangular factors for a batch of values, which are given with a row for each entry."""

    def __init__(self, plan: SymbolicQR, values: Array) -> None:
        self.plan, self.batch = plan, values.shape[1]
        store = np.empty((plan.stored, self.batch))
        store[0], filled = 0.0, len(values) + 1
        store[1:filled] = values
        self.pivots = np.empty((plan.size, self.batch))
        self.rounds: list[list[tuple[Array, Array]]] = []
        for round_ in plan.rounds:
            self.rounds.append([])
            for cells, depths, columns, pivots, leftover in round_:
                factor = _triangularise(store.take(cells, axis=0), depths).transpose(2, 0, 1, 3)
                store[filled : filled + len(leftover[0])] = factor[leftover]
                filled += len(leftover[0])
                self.pivots[columns[:, :pivots]] = factor[:, range(pivots), range(pivots)]
                self.rounds[-1].append((columns, factor[:, :pivots]))
        self.misfit = (store[plan.residuals] ** 2).sum(axis=0)

    def rows(self) -> sparse.csr_array:
        """Return the factor for the first member of the batch, without the constant column."""
        shape, pieces = (self.plan.size, self.plan.size + 1), []
        for columns, factor in (front for round_ in self.rounds for front in round_):
            parts = factor[..., 0], columns[:, : factor.shape[1], None], columns[:, None]
            pieces.append([part.ravel() for part in np.broadcast_arrays(*parts)])
        values, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
        matrix = sparse.csr_array((values, (rows, columns)), shape=shape)[:, :-1]
        matrix.eliminate_zeros()
        return matrix

    def solve(self, noise: Array) -> Array:
        """Return the unknowns, and a last row of ones. Standard normal noise gives a draw."""
        x = np.ones((self.plan.size + 1, max(self.batch, noise.shape[1])))
        for columns, factor in (front for round_ in self.rounds[::-1] for front in round_):
            pivots = factor.shape[1]
            given = np.einsum("gpc...,gc...->gp...", factor[:, :, pivots:], x[columns[:, pivots:]])
            right = noise[columns[:, :pivots]] - given
            if pivots == 1:
                x[columns[:, 0]] = right[:, 0] / factor[:, 0, 0]
            else:
                lower = factor[0, ::-1, pivots - 1 :: -1]  # read backwards, it is lower triangular
                x[columns[0, pivots - 1 :: -1]] = _solve(lower, right[0, ::-1, None])[:, 0]
        return x

    def variances(self, rows: Array, columns: Array, values: Array, count: int) -> Array:
        """Return the variances of linear combinations, by writing each in terms of the noise."""
        values = np.broadcast_to(values, (len(rows), max(self.batch, values.shape[1])))
        return self._variances(0, rows, columns, values, count)

    def _variances(
        self, first: int, rows: Array, columns: Array, values: Array, count: int
    ) -> Array:
        """Go on from one round, and halve the combinations whenever they fill in too far."""
        size, variances = self.plan.size, np.zeros((count, values.shape[1]))
        most = LOAD_PIECES * memory.cells_at_once()
        for number, round_ in enumerate(self.rounds[first:], first):
            if not len(rows):
                break
            if count > 1 and self._passed_on(round_, columns, count, values.shape[1]) > most:
                half, low = count // 2, rows < count // 2
                variances[:half] += self._variances(
                    number, rows[low], columns[low], values[low], half
                )
                variances[half:] += self._variances(
                    number, rows[~low] - half, columns[~low], values[~low], count - half
                )
                break
            waiting, pieces = columns < size, []
            for unknowns, factor in round_:
                pivots = factor.shape[1]
                place = np.full(size + 1, -1)
                place[unknowns[:, :pivots].ravel()] = np.arange(len(unknowns) * pivots)
                mine = place[columns] >= 0
                place, waiting = place[columns[mine]], waiting & ~mine
                if pivots > 1:  # the dense front, which is the last
                    dense = np.zeros((pivots, count, values.shape[1]))
                    dense[place, rows[mine]] = values[mine]
                    loads = _solve(factor[0, :, :pivots].swapaxes(0, 1), dense)
                    return variances + (loads**2).sum(axis=0)
                loads = values[mine] / factor[place, 0, 0]
                variances += linear(1, selection(rows[mine], count).T, loads**2)
                passed = (-loads[:, None] * factor[place, 0, 1:]).reshape(-1, values.shape[1])
                pieces.append(
                    (
                        np.repeat(rows[mine], factor.shape[2] - 1),
                        unknowns[place, 1:].ravel(),
                        passed,
                    )
                )
            pieces.append((rows[waiting], columns[waiting], values[waiting]))
            rows, columns, values = map(np.concatenate, zip(*pieces, strict=True))
            distinct, back = np.unique(rows * (size + 1) + columns, return_inverse=True)
            rows, columns = np.divmod(distinct, size + 1)
            values = linear(1, selection(back, len(distinct)).T, values)
        return variances

    def _passed_on(
        self, round_: list[tuple[Array, Array]], columns: Array, count: int, batch: int
    ) -> int:
        """Return the cells in the loads that a round makes of entries in these columns."""
        entries, loads = np.bincount(columns, minlength=self.plan.size + 1), len(columns)
        for unknowns, factor in round_:
            _, pivots, width, _ = factor.shape
            loads += pivots * count if pivots > 1 else width * entries[unknowns[:, 0]].sum()
        return loads * batch


def _solve(lower: Array, right: Array) -> Array:
    columns = right.reshape(len(right), -1, lower.shape[-1])  # one matrix may serve the whole batch
    return matrix_function(solve_lower, 1, lower, columns).reshape(right.shape)
