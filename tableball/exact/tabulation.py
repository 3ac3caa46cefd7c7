"""Evaluate an expression at every state of the discrete elements that it depends on."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from scipy import sparse

from tableball.errors import NoExactSolution
from tableball.exact.running_sums import States
from tableball.expr.incidence import colour, incidence
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, Point, Variable, evaluate, footprint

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
    """An expression's value at every state of the nodes that each of its elements depends on."""

    def __init__(
        self, expr: Expr, states: States, starts: Mapping[Variable, int], count: int
    ) -> None:
        self.expr = expr
        variables = sorted((v for v in expr.variables if v in states), key=starts.__getitem__)
        self.fixed = len(variables) == len(expr.variables)
        # Each axis of the table runs through some states, for the elements that are given to it.
        if all(variable.size == 1 for variable in variables) and (
            expr.size == 1 or len(variables) < 2
        ):
            axes, given = (
                [states[v] for v in variables],
                {v: np.array(i) for i, v in enumerate(variables)},
            )
            self.nodes = np.tile(
                [starts[variable] for variable in variables] or [-1], (expr.size, 1)
            )
            axes = axes or [range(1)]
        else:
            axes, given, self.nodes = _coloured(
                incidence(expr, starts, count), variables, states, starts
            )
        self.shape = tuple(map(len, axes))
        width, cost = footprint([expr]) if expr.size > 1 or not self.fixed else (1, 1)
        self.width, self.cost = width * prod(self.shape), cost * prod(self.shape)
        check_size(self.width, variables)
        grids = np.ix_(*(np.arange(axis.start, axis.stop, dtype=float) for axis in axes), [0])
        self._point: Point = {}
        for variable, own in given.items():
            first, *others = np.unique(own) if own.ndim else [own]
            values = grids[first]
            for axis in others:
                values = np.where(
                    own.reshape(variable.shape + (1,) * len(grids)) == axis, grids[axis], values
                )
            self._point[variable] = np.broadcast_to(
                values, variable.shape + values.shape[-len(grids) :]
            )
        self._cached: Array | None = None

    def __call__(self, point: Point) -> Array:
        """Return the values, with axes for the element, each column of `nodes`, and the batch."""
        if self._cached is not None:
            return self._cached
        padding, batch = (..., *[None] * len(self.shape), slice(None)), len(self.shape) + 1
        given = {} if self.fixed else {key: value[padding] for key, value in point.items()}
        values = flatten(evaluate([self.expr], given | self._point, batch)[0], batch)
        values = np.broadcast_to(values, (self.expr.size, *self.shape, values.shape[-1]))
        self._cached = values if self.fixed else None
        return values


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
