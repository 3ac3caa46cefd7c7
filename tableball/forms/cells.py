"""The axes of a table: states, or cells that cut up a continuous variable."""

from collections.abc import Callable, Iterable, Mapping
from math import log10, prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tableball.arguments import at_least
from tableball.expr.kernels import Array
from tableball.forms.events import Condition
from tableball.forms.form import CannotAnswer

LARGEST_TABLE = 10_000_000  # cells, which is 80 MB. An operation makes a few such arrays
DEFAULT_CELLS = 50  # along each continuous variable, by default
# Cells that are placed automatically leave this much in each tail, for one last cell.
END_CELL_MASS = 1e-4
# A count with no bound is listed as far as this much is left beyond.
UNLISTED_TAIL = 1e-12
# An edge such as 0.30000000000000004 is meant as the 0.3 of a range, and does not cut a cell.
EDGE_ROUNDING = 1e-12
MAX_SPELLED_DIGITS = 21  # of a number of cells in a message

type Edges = int | ArrayLike | Mapping[str, int | ArrayLike]
"""A number of cells or their edges: for every continuous variable, or for each by name."""


def require_room(lengths: Iterable[float]) -> None:
    """Refuse a table of this shape if it is too large. Nothing has been allocated yet."""
    cells = prod(map(int, lengths))
    if cells > LARGEST_TABLE:
        digits = int(log10(cells)) + 1
        too_long = digits > MAX_SPELLED_DIGITS
        size = f"a cell count of {digits:,} digits" if too_long else f"{cells:,} cells"
        raise CannotAnswer(
            f"the Table would have {size}, and the limit is {LARGEST_TABLE:,}. Sum some variables "
            "out or widen the cells. A Parametric or a Sampler does not grow in this way"
        )


def requested(edges: Edges, names: Iterable[str]) -> dict[str, Any]:
    """Return what is asked for each continuous variable: a number of cells, or checked edges."""
    wanted = dict.fromkeys(names, DEFAULT_CELLS if isinstance(edges, Mapping) else edges)
    if isinstance(edges, Mapping):
        if unknown := [name for name in edges if name not in wanted]:
            raise KeyError(f"{unknown[0]!r} takes no edges; the continuous are {list(wanted)}")
        wanted |= edges
    checked = {name: _checked(name, value) for name, value in wanted.items()}
    require_room(map(cell_count, checked.values()))
    return checked


def cell_count(request: Any) -> int:
    """Return how many cells are asked for, by their number or their edges."""
    return len(request) - 1 if np.ndim(request) else request


def _checked(name: str, edges: Any) -> Any:
    if not np.ndim(edges):
        return at_least(1, edges=edges)
    array = np.asarray(edges, dtype=float)
    if array.ndim > 1 or len(array) < 2 or not (np.diff(array) > 0).all():
        raise ValueError(f"the edges of {name} must be two or more rising numbers, not {edges}")
    return array


def cells_of(request: Any, bulk: Callable[[], Any], support: Any = None) -> pd.IntervalIndex:
    """Return the cells requested, spread over `bulk` if only their number is.

    One more cell is added on each side where the `support` goes further, so no mass is lost.
    """
    edges = request
    if not np.ndim(request):
        low, high = bulk()
        edges = np.unique(np.linspace(low, high, request + 1))
    if support is not None and support[0] < edges[0]:
        edges = np.r_[support[0], edges]
    if support is not None and support[1] > edges[-1]:
        edges = np.r_[edges, support[1]]
    return pd.IntervalIndex.from_breaks(edges)


def is_cells(axis: pd.Index) -> bool:
    """Say whether an axis stands for a continuous variable."""
    return isinstance(axis, pd.IntervalIndex)


def ends(cells: pd.IntervalIndex) -> tuple[Array, Array]:
    """Return the lower edges and the upper."""
    return cells.left.to_numpy(dtype=float), cells.right.to_numpy(dtype=float)


def closed_ends(cells: pd.IntervalIndex) -> tuple[Array, Array]:
    """Return the edges, with each open-ended cell shrunk to its one finite edge."""
    left, right = ends(cells)
    return np.where(np.isinf(left), right, left), np.where(np.isinf(right), left, right)


def shares_within(cells: pd.IntervalIndex, condition: Condition) -> Array:
    """Return how much of each cell a range covers, taking the density to be level in a cell.

    An open-ended cell that is partly covered counts as half, which is off by at most a half.
    """
    left, right = ends(cells)
    low, high = np.maximum(left, condition.low), np.minimum(right, condition.high)
    with np.errstate(invalid="ignore"):
        shares = np.where(np.isinf(right - left), 0.5, (high - low) / (right - left))
    shares = np.select([(low == left) & (high == right), low >= high], [1.0, 0.0], shares)
    return np.where(np.abs(shares - shares.round()) < EDGE_ROUNDING, shares.round(), shares)


def along(axis: int, count: int, values: Any) -> Array:
    """Lay values along one of `count` axes, to broadcast against the others."""
    return np.asarray(values).reshape([-1 if i == axis else 1 for i in range(count)])
