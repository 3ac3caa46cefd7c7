"""Evaluate an expression at every state of the discrete elements that it depends on."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball import limits, memory
from tableball.blocks.contract import States
from tableball.errors import BudgetExceeded
from tableball.expr.incidence import colour, incidence
from tableball.expr.kernels import POINTWISE, Array, compact, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, batch_of, evaluate

TILE_ARRAYS = 8  # all the intermediates of a tile may take as much as this many arrays of a piece


def tables_for(variables: Sequence[Variable]) -> str:
    """Name some tables, for a refusal."""
    names = ", ".join(v.name for v in variables[:8]) + (", ..." if len(variables) > 8 else "")
    return f"tables for {names}"


def check_size(cells: float, variables: Sequence[Variable]) -> None:
    """Refuse tables that have too many cells to go through."""
    if cells > limits.MAX_TABLE_CELLS:
        digits = len(str(int(cells))) - 1 if cells < 1e300 else 300
        size = f"{int(cells):,}" if digits < 15 else f"over 10^{digits}"
        raise BudgetExceeded(
            f"{tables_for(variables)} need {size} cells, "
            f"and the budget is {limits.MAX_TABLE_CELLS:,}"
        )


class Tabulation:
    """An expression's value at every state of the nodes that each of its elements depends on.

    Attributes
    ----------
    nodes : ndarray
        For each element and each axis of the table, the node, or -1.
    fixed : bool
        Whether it depends on nothing but the nodes.
    cells, working : int
        For one point: the size of the table, and the most that filling it takes besides.
    """

    def __init__(
        self, expr: Expr, states: States, starts: Mapping[Variable, int], count: int
    ) -> None:
        self.expr = expr
        self._written: Array | None = None
        if found := _written_out(expr, states):
            variables, table = found
            self.nodes = np.array([[starts[variable] for variable in variables]])
            self.shape, self.width, self.cost = table.shape, table.size, table.size
            self.cells, self.working = table.size, 0
            self.fixed, self._written = True, table[None, ..., None]
            return
        variables = sorted((v for v in expr.variables if v in states), key=starts.__getitem__)
        self.fixed = len(variables) == len(expr.variables)
        # Each axis of the table runs through some states, for the elements that are given to it.
        if all(v.size == 1 for v in variables) and (expr.size == 1 or len(variables) < 2):
            axes = [states[variable] for variable in variables] or [range(1)]
            given = {variable: np.array(axis) for axis, variable in enumerate(variables)}
            self.nodes = np.tile([starts[v] for v in variables] or [-1], (expr.size, 1))
        else:
            links = incidence(expr, starts, count)
            axes, given, self.nodes = _coloured(links, variables, states, starts)
        self.shape = tuple(map(len, axes))
        steps = [step for step in ancestry([expr]) if step.variables]
        sizes = [step.size for step in steps] or [1]
        width, cost = (max(sizes), sum(sizes)) if expr.size > 1 or not self.fixed else (1, 1)
        self.width, self.cost = width * prod(self.shape), cost * prod(self.shape)
        check_size(self.width, variables)
        # For each state: every intermediate, and the temporaries of one operation.
        each = sum(sizes) + 2 * max(sizes)
        self._tile = max(1, TILE_ARRAYS * memory.cells_at_once() // each)
        self.cells = expr.size * prod(self.shape)
        self.working = each * min(self._tile, prod(self.shape))
        self._axes, self._given = axes, given
        # If nothing moves the elements, one can stand for all that are alike.
        self._pointwise = all(
            step.op in POINTWISE or not step.args
            for step in steps
            if not given.keys().isdisjoint(step.variables)
        )

    def __call__(self, point: PointDict) -> Array:
        """Return the values, with axes for the element, each column of `nodes`, and the batch."""
        if self._written is not None:
            return self._written
        padding = (..., *[None] * len(self.shape), slice(None))
        given = {} if self.fixed else {key: value[padding] for key, value in point.items()}
        if prod(self.shape) <= self._tile:
            return self._evaluate(given | self._all_states.point, self.shape)
        batch = batch_of({v: given[v] for v in self.expr.variables if v in given})
        table = np.empty((self.expr.size, *self.shape, batch))
        for tile in _tiles([range(length) for length in self.shape], self._tile):
            key = [slice(places.start, places.stop) for places in tile]
            axes = [axis[some] for axis, some in zip(self._axes, key, strict=True)]
            table[:, *key] = self._evaluate(given | self._grid(axes).point, [*map(len, axes)])
        return table

    @memory.kept
    def _all_states(self) -> "_Grid":
        return self._grid(self._axes)

    def _grid(self, axes: list[range]) -> "_Grid":
        point = _every_state(axes, self._given)
        short: PointDict = {variable: compact(values) for variable, values in point.items()}
        return _Grid(short if self._pointwise else point, sum(x.nbytes for x in short.values()))

    def _evaluate(self, point: PointDict, shape: Sequence[int]) -> Array:
        [values] = evaluate([self.expr], point, len(shape) + 1)
        values = np.broadcast_to(values, (*self.expr.shape, *shape, values.shape[-1]))
        return flatten(values, len(shape) + 1)


class _Grid(NamedTuple):
    point: PointDict
    nbytes: int


def _tiles(box: list[range], most: int) -> Iterator[list[range]]:
    """Halve a box along its longest side, until no piece has more than so many cells."""
    if prod(map(len, box)) <= most:
        yield box
        return
    longest = max(range(len(box)), key=lambda axis: len(box[axis]))
    middle = len(box[longest]) // 2
    for half in (box[longest][:middle], box[longest][middle:]):
        yield from _tiles([*box[:longest], half, *box[longest + 1 :]], most)


def _written_out(expr: Expr, states: States) -> tuple[list[Variable], Array] | None:
    """Return the variables and their table, if `expr` only looks their states up in a constant."""
    if expr.op != "lookup" or expr.shape or expr.args[0].variables:
        return None
    table, cell = expr.args
    indices, lengths = (cell.args, cell.data) if cell.op == "ravel" else ((cell,), table.shape)
    variables: list[Variable] = []
    key: list[int | slice] = []
    for index, length in zip(indices, lengths, strict=True):
        if index.op == "constant" and index.range.integer:
            key.append(int(index.data))
        elif isinstance(index, Variable) and states.get(index) == range(length):
            variables.append(index)
            key.append(slice(None))
        else:
            return None
    whole = len(variables) == len(cell.variables) > 0 and prod(lengths) == table.size
    return (variables, table.data.reshape(lengths)[tuple(key)]) if whole else None


def _every_state(axes: list[range], given: Mapping[Variable, Array]) -> PointDict:
    """Return values that run through the states, each element's along its own axis."""
    grids = np.ix_(*(np.arange(axis.start, axis.stop, dtype=float) for axis in axes), [0])
    point: PointDict = {}
    for variable, own in given.items():
        first, *others = np.flatnonzero(np.bincount(own.ravel()))
        values = grids[first]
        for axis in others:
            mine = own.reshape(variable.shape + (1,) * len(grids)) == axis
            values = np.where(mine, grids[axis], values)
        point[variable] = np.broadcast_to(values, variable.shape + values.shape[-len(grids) :])
    return point


def _coloured(
    links: sparse.csr_array,
    variables: list[Variable],
    states: States,
    starts: Mapping[Variable, int],
) -> tuple[list[range], dict[Variable, Array], Array]:
    """Return each axis's states, each element's axis, and each row's node on each axis, or -1."""
    axes: list[range] = []
    given: dict[Variable, Array] = {}
    columns = []
    for shared in dict.fromkeys(states[variable] for variable in variables):
        group = [variable for variable in variables if states[variable] == shared]
        members = np.concatenate([starts[v] + np.arange(v.size) for v in group])
        own = links[:, members]
        check_size(len(shared) ** min(int(np.diff(own.indptr).max()), 1000), group)
        colours, cells = colour(own), own.tocoo()
        columns.append(np.full((links.shape[0], colours.max() + 1), -1))
        columns[-1][cells.row, colours[cells.col]] = members[cells.col]
        given |= zip(
            group, np.split(len(axes) + colours, np.cumsum([v.size for v in group])), strict=False
        )
        axes += [shared] * (colours.max() + 1)
    return axes, given, np.hstack(columns)
