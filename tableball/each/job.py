"""The work on a block of data sets that are in memory: all of them, or one of Dask's chunks."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from tableball.each.alone import Query, answers_to, figures_of, solved
from tableball.each.data_sets import DataSets, Padding, faults_in, some_of
from tableball.each.results import Columns
from tableball.each.stacks import in_stacks
from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.graph.other_data import free_shapes, with_other_data
from tableball.graph.row_use import RowUse
from tableball.graph.snapshot import Snapshot
from tableball.integrate.sampling import Sampling

CELLS_AT_ONCE = 2**20  # of the data that are copied, to take their padding out


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides the data. Calling it gives the table and the routes."""

    snapshot: Snapshot
    names: list[str]
    paddings: list[Padding]
    row_uses: dict[Hashable, RowUse]  # by the dim of each padding
    columns: Columns
    ci_prob: float
    query: Query | None
    sampling: Sampling | None

    def __call__(self, *arrays: Array) -> tuple[Array, Array]:
        """Solve some data sets, given an array for each name."""
        table = np.full((len(arrays[0]), self.columns.width), np.nan)
        routes = np.full(len(table), None, object)
        for rows, data_sets in self.alike(dict(zip(self.names, arrays, strict=True))):
            table[rows], routes[rows] = self._of_alike(data_sets)
        return table, routes

    def alike(self, data_sets: DataSets) -> Iterator[tuple[Array, DataSets]]:
        """Yield a bounded number of data sets that have the same shapes, with their places."""
        count = len(data_sets[self.names[0]])
        step = max(1, CELLS_AT_ONCE // max(1, sum(x[:1].size for x in data_sets.values())))
        kinds = np.zeros((count, 2 * len(self.paddings)), np.intp)
        for start in range(0, count, step):
            some = some_of(data_sets, slice(start, start + step))
            for k, padding in enumerate(self.paddings):
                kinds[start : start + step, 2 * k] = padding.kept(some).sum(axis=1)
                kinds[start : start + step, 2 * k + 1] = padding.has_gaps(some)
        for kind in np.unique(kinds, axis=0):
            places = np.flatnonzero((kinds == kind).all(axis=1))
            for rows in np.split(places, range(step, len(places), step)):
                yield rows, {name: x.astype(float) for name, x in some_of(data_sets, rows).items()}

    def unpadded(self, padded: DataSets) -> tuple[DataSets, dict[int, str]]:
        """Return alike data sets without their padding, and the fault of each that has one."""
        data_sets = padded
        for padding in self.paddings:
            data_sets = padding.removed(data_sets)
        faults = faults_in(self.snapshot, data_sets)
        if reason := self._why_rows_must_stay(some_of(padded, slice(1)), some_of(data_sets, 0)):
            faults = dict.fromkeys(range(len(data_sets[self.names[0]])), reason)
        return data_sets, faults

    def _why_rows_must_stay(self, padded: DataSets, unpadded: DataSets) -> str | None:
        """Say why one data set's padding cannot be dropped, if it cannot."""
        uses = [(padding, self.row_uses[padding.dim]) for padding in self.paddings]
        for padding, use in uses:
            if use is RowUse.FIXED and not padding.kept(padded).all():
                return (
                    f"padding along {padding.dim} cannot be dropped, since the model has a "
                    "covariate or a prior for each row that the data do not give"
                )
        # To close a gap would shift the later rows, and make neighbours of distant ones.
        for padding, use in (each for each in uses if each[0].has_gaps(padded)[0]):
            shapes = free_shapes(with_other_data(self.snapshot, unpadded))
            for name in (x for x in shapes if shapes[x] != self.columns.shape_of(x)[:-1]):
                return f"{name} has an element for each row, so padding must come last"
            if use is RowUse.ORDERED:
                return f"the model may read {padding.dim} in order, so padding must come last"
        return None

    def _of_alike(self, padded: DataSets) -> tuple[Array, Array]:
        data_sets, faults = self.unpadded(padded)
        table = np.full((len(padded[self.names[0]]), self.columns.width), np.nan)
        routes = np.full(len(table), None, object)
        routes[list(faults)] = list(faults.values())
        sound = np.setdiff1d(np.arange(len(table)), list(faults))
        is_stacked = np.zeros(len(table), bool)
        for rows, figures in in_stacks(self.snapshot, data_sets, sound, self.ci_prob):
            self.columns.fill(table, rows, figures)
            routes[rows], is_stacked[rows] = "exact", True
        for row in sound if self.query else sound[~is_stacked[sound]]:
            try:
                routes[row] = self._alone(table, row, some_of(data_sets, row), is_stacked[row])
            except Exception as failure:  # whatever it is, it must not cost the other rows
                table[row], routes[row] = np.nan, _reason(failure)
        return table, routes

    def _alone(self, table: Array, row: int, values: DataSets, is_stacked: bool) -> str:
        """Fill in what a stack has left of one data set's row, and return its route."""
        posterior = solved(self.snapshot, values, self.sampling)
        if not is_stacked:
            self.columns.fill(table, np.array([row]), figures_of(posterior, self.ci_prob))
        if self.query is not None:
            answers = answers_to(self.query, posterior)
            figures = {name: answer.to_numpy()[None] for name, answer in answers.items()}
            self.columns.fill(table, np.array([row]), figures)
        return posterior.route


def _reason(failure: Exception) -> str:
    is_plain = isinstance(failure, NoExactSolution | ValueError)
    return str(failure) if is_plain else f"{type(failure).__name__}: {failure}"
