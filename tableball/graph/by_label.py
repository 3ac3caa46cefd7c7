"""Put labelled data in the order of the model's dims and coords."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from tableball.expr.kernels import Array
from tableball.graph.snapshot import Snapshot

_PLAIN = "To match by position, pass a plain array"


def aligned_data(
    snapshot: Snapshot, new_data: Mapping[str, ArrayLike], coords: Mapping[str, ArrayLike]
) -> tuple[dict[str, ArrayLike], set[str]]:
    """Return new data in the order of `coords`, or else the model's, and the dims reordered."""
    labels: dict[str, Any] = {**snapshot.coords, **coords}
    moved: dict[str, str] = {}  # each reordered dim, and data that run along it
    data, by_position = dict(new_data), []
    for name, values in new_data.items():
        target = snapshot.containers.get(name, snapshot.observed.get(name))
        if target is None or not target.ndim:
            continue
        dims = [*snapshot.dims.get(name, []), *[None] * target.ndim][: target.ndim]
        if getattr(values, "ndim", None) == len(dims) - 1:  # a single row
            dims = dims[1:]
        data[name], places = aligned(name, values, dims, labels)
        moved |= {dim: name for dim, own in places.items() if (np.diff(own) < 0).any()}
        by_position += [(name, dim) for dim in dims if dim not in places]
    for name, dim in by_position:
        for other in moved:  # reordering just some of the data would tear their rows apart
            if dim == other or (dim is None and len(labels[other]) in np.shape(data[name])):
                raise ValueError(
                    f"{moved[other]} has the labels of {other!r} in another order, but {name} has "
                    f"no such labels. Give both the same dims and labels. {_PLAIN}"
                )
    return data, set(moved)


def aligned(
    name: str, values: Any, dims: Sequence[str | None], labels: Mapping[str, Any]
) -> tuple[Any, dict[str, Array]]:
    """Align a DataArray, Series or DataFrame along each dim whose labels it has, in any order.

    Also returns, for each such dim, where its labels were. Other values are left as they are.
    """
    if not isinstance(values, xr.DataArray | pd.Series | pd.DataFrame) or values.ndim != len(dims):
        return values, {}
    if isinstance(values, xr.DataArray):
        others = (dim for dim in values.dims if dim not in dims)
        values = values.transpose(*[dim if dim in values.dims else next(others) for dim in dims])
        indexes = [values.indexes.get(dim) for dim in values.dims]
    else:
        indexes = list(values.axes)
    array, found = np.asarray(values), {}
    for axis, (dim, index) in enumerate(zip(dims, indexes, strict=True)):
        if index is None:
            continue
        matches = {d: at for d, own in labels.items() if (at := _places(index, own)) is not None}
        shuffled = [d for d, at in matches.items() if (np.diff(at) < 0).any()]
        if dim is not None and dim in matches:
            if dim in shuffled and index.identical(pd.RangeIndex(len(index))):
                raise ValueError(
                    f"{name} has pandas' default index, which may or may not mean the labels of "
                    f"{dim!r}. Reindex it by those labels. {_PLAIN}"
                )
            array, found[dim] = array.take(matches[dim], axis), matches[dim]
            continue
        # Whole numbers match another dim's labels by chance.
        misplaced = [d for d in matches if d in dims and index.dtype.kind not in "iu"]
        if suspects := (shuffled if dim is None else misplaced):
            raise ValueError(
                f"axis {axis} of {name} has the labels of {suspects[0]!r}, but its dims in the "
                f"model are {list(dims)}. Put its axes and labels in the model's order. {_PLAIN}"
            )
    return array, found


def _places(index: pd.Index, labels: Any) -> Array | None:
    """Return where each label lies in an index, or None unless it holds just those labels."""
    if not hasattr(labels, "__len__") or len(labels) != len(index):
        return None
    wanted = pd.Index(list(labels))
    if index.equals(wanted):
        return np.arange(len(index))
    if not (index.is_unique and wanted.is_unique):
        return None
    places = index.get_indexer(wanted)
    return places if (places >= 0).all() else None
