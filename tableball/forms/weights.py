"""Check and label the weights of a table, and take moments with them."""

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tableball.expr.kernels import Array
from tableball.forms.cells import is_cells, require_room
from tableball.forms.events import MAX_SHOWN_STATES, Values

TABLE_USAGE = 'Table(coin={"heads": 1, "tails": 1}) or Table([1, 1], coin=["heads", "tails"])'


def log_weights(weights: Any, coords: Mapping[str, Any]) -> xr.DataArray:
    """Read the arguments of `Table`."""
    if weights is None:
        if not coords or not all(isinstance(states, Mapping) for states in coords.values()):
            raise TypeError(f"a Table needs states and their weights, as in {TABLE_USAGE}")
        require_room(map(len, coords.values()))
        each = (log_weights(list(x.values()), {name: list(x)}) for name, x in coords.items())
        return reduce(add, each)
    array = labelled(weights, coords)
    if (bad := ~((array.values >= 0) & (array.values < np.inf))).any():
        place = tuple(np.argwhere(bad)[0])
        cell = ", ".join(
            f"{d} = {array.indexes[d][i]}" for d, i in zip(array.dims, place, strict=True)
        )
        raise ValueError(
            f"a weight must be finite and not negative, but {cell} has {array.values[place]}"
        )
    with np.errstate(divide="ignore"):
        return array.copy(data=np.log(array.values))


def labelled(values: Any, coords: Mapping[str, Any]) -> xr.DataArray:
    """Return the values as floats, with distinct labels along each dim."""
    if isinstance(values, xr.DataArray | pd.Series | pd.DataFrame):
        if coords:
            raise TypeError(f"a {type(values).__name__} has its own labels, so give no others")
        values = xr.DataArray(values)
        coords = {str(dim): values.get_index(dim) for dim in values.dims}
    if (
        not coords
        or isinstance(values, Mapping)
        or any(isinstance(x, Mapping) for x in coords.values())
    ):
        raise TypeError(f"a Table needs a name for each variable, as in {TABLE_USAGE}")
    array = np.asarray(values, dtype=float)
    axes = {name: _axis(name, states) for name, states in coords.items()}
    if array.shape != tuple(map(len, axes.values())):
        lengths = ", ".join(f"{name} has {len(axis)}" for name, axis in axes.items())
        raise ValueError(f"the weights have shape {array.shape}, but of states {lengths}")
    return xr.DataArray(array, axes, list(axes))


def _axis(name: str, states: Any) -> pd.Index:
    if isinstance(states, pd.MultiIndex):
        raise TypeError("a Table has a dim for each variable: pass the Series's to_xarray()")
    if isinstance(states, set) or np.ndim(states) != 1 or not len(states):
        raise ValueError(f"{name} needs a list of its states, not {states!r}")
    axis = pd.Index(states, name=name)
    if axis.has_duplicates:
        raise ValueError(f"{name} has the state {axis[axis.duplicated()].tolist()[0]!r} twice")
    if is_cells(axis) and (axis.is_overlapping or not (axis.length > 0).all()):
        raise ValueError(f"the cells of {name} overlap, or one is empty")
    return axis


def matched(array: xr.DataArray, model: xr.DataArray) -> xr.DataArray:
    """Put the states of shared dims in the model's order. xarray would drop any that differ."""
    for dim in set(array.dims) & set(model.dims):
        theirs, ours = array.indexes[dim], model.indexes[dim]
        if not ours.equals(theirs):
            if odd := set(ours.tolist()) ^ set(theirs.tolist()):
                shown = sorted(map(str, odd))[:MAX_SHOWN_STATES]
                raise ValueError(f"the states of {dim} do not match: only one table has {shown}")
            array = array.isel({dim: theirs.get_indexer(ours)})
    return array


def weighted_moments(points: Values, weights: Array) -> tuple[Array, Array]:
    """Return the mean and covariance of points whose weights add up to one."""
    rows = np.array(list(points.values()), dtype=float).reshape(len(points), len(weights))
    mean = rows @ weights
    gaps = rows - mean[:, None]
    return mean, gaps * weights @ gaps.T
