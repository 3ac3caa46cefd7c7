"""Evaluate an expression at every state of the discrete elements that it depends on."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from scipy import sparse

from tableball.errors import NoExactSolution
from tableball.exact.running_sums import States
from tableball.expr.incidence import colour, incidence
from tableball.expr.kernels import POINTWISE, Array, compact, flatten
from tableball.expr.nodes import Expr, Point, Variable, ancestry, evaluate, footprint

MAX_CELLS = 200_000_000  # in all the tables together, at 8 bytes each


def check_size(cells: float, variables: Sequence[Variable]) -> None:
    """Refuse tables that are past the budget."""
    if cells > MAX_CELLS:
        names = ", ".join(v.name for v in variables[:8]) + (", ..." if len(variables) > 8 else "")
        digits = len(str(int(cells))) - 1 if cells < 1e300 else 300
        size = f"{int(cells):,}" if digits < 15 else f"over 10^{digits}"
        raise NoExactSolution(
            f"tables for {names} need {size} cells, and the budget is {MAX_CELLS:,}"
        )


class Tabulation:
    """An expression's value at every state of the nodes that each of its elements depends on.

    Attributes
    ----------
    nodes : ndarray
        For each element and each axis of the table, the node, or -1.
    fixed : bool
        Whether it depends on nothing but the nodes.
    """

    def __init__(
        self, expr: Expr, states: States, starts: Mapping[Variable, int], count: int
    ) -> None:
        self.expr = expr
        self._cached: Array | None = None
        if found := _written_out(expr, states):
            variables, table = found
            self.nodes = np.array([[starts[variable] for variable in variables]])
            self.shape, self.width, self.cost = table.shape, table.size, table.size
            self.fixed, self._cached = True, table[None, ..., None]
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
        width, cost = footprint([expr]) if expr.size > 1 or not self.fixed else (1, 1)
        self.width, self.cost = width * prod(self.shape), cost * prod(self.shape)
        check_size(self.width, variables)
        self._point = _every_state(axes, given)
        steps = (step for step in ancestry([expr]) if not given.keys().isdisjoint(step.variables))
        if all(step.op in POINTWISE or not step.args for step in steps):
            # Nothing moves the elements, so one can stand for all that are alike.
            self._point = {variable: compact(values) for variable, values in self._point.items()}

    def __call__(self, point: Point) -> Array:
        """Return the values, with axes for the element, each column of `nodes`, and the batch."""
        if self._cached is not None:
            return self._cached
        padding, batch = (..., *[None] * len(self.shape), slice(None)), len(self.shape) + 1
        given = {} if self.fixed else {key: value[padding] for key, value in point.items()}
        [values] = evaluate([self.expr], given | self._point, batch)
        values = np.broadcast_to(values, (*self.expr.shape, *self.shape, values.shape[-1]))
        values = flatten(values, batch)
        self._cached = values if self.fixed else None
        return values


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


def _every_state(axes: list[range], given: Mapping[Variable, Array]) -> Point:
    """Return values that run through the states, each element's along its own axis."""
    grids = np.ix_(*(np.arange(axis.start, axis.stop, dtype=float) for axis in axes), [0])
    point: Point = {}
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
