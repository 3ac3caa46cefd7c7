"""Evaluate an expression at every state of the vertices that each of its elements depends on.

Each element of the expression is a *row* of its tabulation, and is one table. All the rows are
filled at once, by graph colouring: vertices that share no row get one colour, and run through their
states together, along one axis. The transitions of a chain need two axes, for the odd and the even
steps, however long it is. Sparse Jacobians are found in the same way (Curtis, Powell and Reid 1974,
"On the estimation of sparse Jacobian matrices").
"""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tableball import limits, memory
from tableball.blocks.contract import States
from tableball.errors import BudgetExceeded
from tableball.expr.incidence import colour, incidence
from tableball.expr.kernels import POINTWISE, Array, compact, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, batch_of, evaluate

NO_VERTEX = -1  # on an axis that a row does not depend on
TILE_ARRAYS = 8  # all the intermediates of a tile may take this many `memory.cells_at_once`
OPERATION_TEMPORARIES = 2  # arrays as large as its result, which one operation may hold
# A refusal names this many variables, and gives a count in full if it has fewer digits than this.
VARIABLES_NAMED, DIGITS_IN_FULL = 8, 15
MAX_DIGITS = 300  # a count with more may not be a float
MAX_COUNTED_AXES = 1000  # enough to be past any budget, and the power is still quick to compute


def tables_for(variables: Sequence[Variable]) -> str:
    """Name some tables, for a refusal."""
    names = [variable.name for variable in variables[:VARIABLES_NAMED]]
    if len(variables) > VARIABLES_NAMED:
        names.append("...")
    return f"tables for {', '.join(names)}"


def check_size(cells: float, variables: Sequence[Variable]) -> None:
    """Refuse tables that have too many cells to go through."""
    if cells <= limits.MAX_TABLE_CELLS:
        return
    exponent = len(str(int(min(cells, 10**MAX_DIGITS)))) - 1
    size = f"{int(cells):,}" if exponent < DIGITS_IN_FULL else f"over 10^{exponent}"
    raise BudgetExceeded(
        f"{tables_for(variables)} need {size} cells, and the budget is {limits.MAX_TABLE_CELLS:,}"
    )


class _Colouring(NamedTuple):
    """An axis for each colour, and the colour of each vertex."""

    axes: list[range]  # the states that each runs through
    colours: dict[Variable, Array]  # the axis of each element
    vertices: Array  # by row and axis


class _Grid(NamedTuple):
    """Values of the discrete variables at every state of some axes."""

    point: PointDict
    nbytes: int


class Tabulation:
    """An expression's value at every state of the vertices that each of its elements depends on.

    Parameters
    ----------
    expr : Expr
    states : mapping
    starts : mapping
        The number of each variable's first vertex.
    count : int
        The number of vertices.

    Attributes
    ----------
    vertices : ndarray
        For each row and each axis, the vertex, or `NO_VERTEX`.
    shape : tuple of int
        The number of states on each axis.
    fixed : bool
        Whether it is free of the outer variables.
    width, cost : int
        As for a block.
    cells, working_cells : int
        For one point: the size of the result, and the most that filling it takes besides.
    """

    def __init__(
        self, expr: Expr, states: States, starts: Mapping[Variable, int], count: int
    ) -> None:
        self.expr = expr
        self._ready_made: Array | None = None
        if found := _written_out(expr, states):
            variables, table = found
            self.vertices = np.array([[starts[variable] for variable in variables]])
            self.shape, self.fixed, self._ready_made = table.shape, True, table[None, ..., None]
            self.width = self.cost = self.cells = table.size
            self.working_cells = 0
            return
        variables = sorted((v for v in expr.variables if v in states), key=starts.__getitem__)
        self.fixed = len(variables) == len(expr.variables)
        if all(v.size == 1 for v in variables) and (expr.size == 1 or len(variables) < 2):
            colouring = _one_colour_each(expr, variables, states, starts)
        else:
            colouring = _shared_colours(expr, variables, states, starts, count)
        self._axes, self._colours, self.vertices = colouring
        self.shape = tuple(map(len, self._axes))
        steps = [step for step in ancestry([expr]) if step.variables]
        self._forecast([step.size for step in steps] or [1])
        check_size(self.width, variables)
        # If no operation moves elements, then one can stand for all that have its colour.
        discrete_steps = (step for step in steps if not states.keys().isdisjoint(step.variables))
        self._pointwise = all(step.op in POINTWISE or not step.args for step in discrete_steps)

    def _forecast(self, step_sizes: list[int]) -> None:
        """Set the costs, and the states in a tile, from the sizes of the intermediate results."""
        joint_states = prod(self.shape)
        self.cells = self.expr.size * joint_states
        if self.fixed and self.expr.size <= 1:  # its intermediates are never held for a batch
            self.width = self.cost = joint_states
        else:
            self.width, self.cost = max(step_sizes) * joint_states, sum(step_sizes) * joint_states
        cells_per_state = sum(step_sizes) + OPERATION_TEMPORARIES * max(step_sizes)
        self._tile_states = max(1, TILE_ARRAYS * memory.cells_at_once() // cells_per_state)
        self.working_cells = cells_per_state * min(self._tile_states, joint_states)

    def __call__(self, point: PointDict) -> Array:
        """Return the values, with axes for the row, each column of `vertices`, and the batch."""
        if self._ready_made is not None:
            return self._ready_made
        # The axes of the states are evaluated as further batch axes, in front of the batch's own.
        with_state_axes = (..., *[None] * len(self.shape), slice(None))
        outer = {} if self.fixed else {v: values[with_state_axes] for v, values in point.items()}
        if prod(self.shape) <= self._tile_states:
            return self._evaluate(outer | self._whole_grid.point, self.shape)
        return self._in_tiles(outer)

    def _in_tiles(self, outer: PointDict) -> Array:
        batch = batch_of({v: outer[v] for v in self.expr.variables if v in outer})
        table = np.empty((self.expr.size, *self.shape, batch))
        for tile in _tiles([range(length) for length in self.shape], self._tile_states):
            key = [slice(places.start, places.stop) for places in tile]
            axes = [axis[some] for axis, some in zip(self._axes, key, strict=True)]
            table[:, *key] = self._evaluate(outer | self._grid(axes).point, [*map(len, axes)])
        return table

    @memory.kept
    def _whole_grid(self) -> _Grid:
        return self._grid(self._axes)

    def _grid(self, axes: list[range]) -> _Grid:
        point = _every_state(axes, self._colours)
        unrepeated: PointDict = {variable: compact(values) for variable, values in point.items()}
        nbytes = sum(values.nbytes for values in unrepeated.values())
        return _Grid(unrepeated if self._pointwise else point, nbytes)

    def _evaluate(self, point: PointDict, shape: Sequence[int]) -> Array:
        batch_axes = len(shape) + 1
        [values] = evaluate([self.expr], point, batch_axes)
        values = np.broadcast_to(values, (*self.expr.shape, *shape, values.shape[-1]))
        return flatten(values, batch_axes)


def _written_out(expr: Expr, states: States) -> tuple[list[Variable], Array] | None:
    """Return the variables and their table, if `expr` only looks their states up in a constant.

    That is how a Bayesian network gives its conditional probabilities, which need no evaluating.
    """
    if expr.op != "lookup" or expr.shape or expr.args[0].variables:
        return None
    table, cell = expr.args
    indices, lengths = (cell.args, cell.data) if cell.op == "ravel" else ((cell,), table.shape)
    variables: list[Variable] = []
    for index, length in zip(indices, lengths, strict=True):
        if isinstance(index, Variable) and states.get(index) == range(length):
            variables.append(index)
        elif not (index.op == "constant" and index.range.integer):
            return None
    each_is_used_once = len(variables) == len(cell.variables)
    if not (variables and each_is_used_once and prod(lengths) == table.size):
        return None
    values = table.data.reshape(lengths)
    if len(variables) < len(indices):
        values = values[*[slice(None) if x.variables else int(x.data) for x in indices]]
    return variables, values


def _one_colour_each(
    expr: Expr, scalars: list[Variable], states: States, starts: Mapping[Variable, int]
) -> _Colouring:
    """Give each scalar an axis, and take every row to depend on them all."""
    axes = [states[scalar] for scalar in scalars] or [range(1)]
    colours = {scalar: np.array(axis) for axis, scalar in enumerate(scalars)}
    scope = [starts[scalar] for scalar in scalars] or [NO_VERTEX]
    return _Colouring(axes, colours, np.tile(scope, (expr.size, 1)))


def _shared_colours(
    expr: Expr,
    variables: list[Variable],
    states: States,
    starts: Mapping[Variable, int],
    count: int,
) -> _Colouring:
    """Let vertices share an axis if they have the same states, and no row depends on both."""
    links = incidence(expr, starts, count)
    axes: list[range] = []
    colours: dict[Variable, Array] = {}
    columns = []
    for own_states in dict.fromkeys(states[variable] for variable in variables):
        group = [variable for variable in variables if states[variable] == own_states]
        vertices = np.concatenate([starts[v] + np.arange(v.size) for v in group])
        own_links = links[:, vertices]
        # Colouring a crowded row is slow, so first refuse one whose table is sure to be too large.
        fewest_axes = int(np.diff(own_links.indptr).max())
        check_size(len(own_states) ** min(fewest_axes, MAX_COUNTED_AXES), group)
        own_colours = colour(own_links)
        new_axes = own_colours.max() + 1

        entries = own_links.tocoo()
        columns.append(np.full((expr.size, new_axes), NO_VERTEX))
        columns[-1][entries.row, own_colours[entries.col]] = vertices[entries.col]
        ends = np.cumsum([variable.size for variable in group])
        colours |= zip(group, np.split(len(axes) + own_colours, ends[:-1]), strict=True)
        axes += [own_states] * new_axes
    return _Colouring(axes, colours, np.hstack(columns))


def _every_state(axes: list[range], colours: Mapping[Variable, Array]) -> PointDict:
    """Return values that run through the states, each element's along the axis of its colour."""
    batch_axis = [0]
    grids = np.ix_(*(np.arange(axis.start, axis.stop, dtype=float) for axis in axes), batch_axis)
    point: PointDict = {}
    for variable, own in colours.items():
        first, *others = np.flatnonzero(np.bincount(own.ravel()))
        values = grids[first]
        for axis in others:
            is_on_axis = own.reshape(variable.shape + (1,) * len(grids)) == axis
            values = np.where(is_on_axis, grids[axis], values)
        point[variable] = np.broadcast_to(values, variable.shape + values.shape[-len(grids) :])
    return point


def _tiles(box: list[range], most: int) -> Iterator[list[range]]:
    """Halve a box along its longest side, until no piece has more than so many cells."""
    if prod(map(len, box)) <= most:
        yield box
        return
    longest = max(range(len(box)), key=lambda axis: len(box[axis]))
    middle = len(box[longest]) // 2
    for half in (box[longest][:middle], box[longest][middle:]):
        yield from _tiles([*box[:longest], half, *box[longest + 1 :]], most)
