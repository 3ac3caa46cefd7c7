"""Package values as ArviZ's InferenceData."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import xarray as xr

from tableball import __version__
from tableball.expr.kernels import Array
from tableball.graph.reading import Reading
from tableball.graph.snapshot import Snapshot

LIBRARY = {"inference_library": "tableball", "inference_library_version": __version__}


def datatree_of(
    reading: Reading,
    draws: Mapping[str, Array],
    sample_shape: tuple[int, int],
    route: str,
    error: float,
) -> xr.DataTree:
    """Return draws, whose leading axes are chain and draw, in the groups of `pm.sample`."""
    snapshot, sample_dims = reading.snapshot, ("chain", "draw")
    diverging = np.zeros(sample_shape, dtype=bool)
    groups = {
        "posterior": dataset(snapshot, draws, sample_dims),
        "sample_stats": dataset(snapshot, {"diverging": diverging}, sample_dims),
    }
    groups["posterior"].attrs |= {"route": route, "numerical_error": error}
    for name, data in reading.data_groups().items():
        if data:
            groups[name] = dataset(snapshot, data)
    tree = xr.DataTree()  # `from_dict` would copy and check each group a second time
    tree.children = {name: xr.DataTree(group) for name, group in groups.items()}
    return tree


def dataset(
    snapshot: Snapshot, values: Mapping[str, Array], sample_dims: tuple[str, ...] = ()
) -> xr.Dataset:
    """Return one group, with the model's dims and coords after any leading sample dims."""
    variables: dict[str, Any] = {}
    coords: dict[str, Array] = {}
    for name, value in values.items():
        own = {dim: np.arange(n) for dim, n in zip(sample_dims, value.shape, strict=False)}
        own |= snapshot.coords_of(name, value.shape[len(sample_dims) :])
        variables[name] = (tuple(own), value)
        coords |= own
    attrs = {
        "created_at": datetime.now(UTC).isoformat(),
        **LIBRARY,
        **snapshot.attrs,
        "sample_dims": list(sample_dims),
    }
    return xr.Dataset(
        {name: v for name, v in variables.items() if name not in coords}, coords, attrs
    )


def relabel(
    idata: xr.DataTree,
    snapshot: Snapshot,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
) -> None:
    """Put these dims and coords in place of the model's, in every group."""
    if not (dims or coords):
        return
    labels = snapshot.coords | dict(coords)
    for group, node in list(idata.children.items()):
        old = node.to_dataset()
        renamed = {name: _with_dims(x, dims.get(str(name), ())) for name, x in old.items()}
        new = xr.Dataset(renamed, attrs=old.attrs)
        changed = [
            dim for dim in labels if dim in new.dims and (dim in coords or dim not in old.dims)
        ]
        idata[group] = new.assign_coords({dim: np.asarray(labels[dim]) for dim in changed})


def _with_dims(array: xr.DataArray, dims: Sequence[str]) -> xr.DataArray:
    own = [dim for dim in array.dims if dim not in ("chain", "draw")]
    return array.rename(
        {old: new for old, new in zip(own, dims, strict=False) if new and new != old}
    )
