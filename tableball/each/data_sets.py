"""Check a `Dataset` against a model, and take the padding out of its data sets."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from tableball.expr.kernels import Array
from tableball.graph.other_data import (
    containers_with_rows,
    dims_of,
    holder_of,
    observations_among,
    rows_shape,
)
from tableball.graph.snapshot import Snapshot

type DataSets = Mapping[str, Array]
"""The values for each name, with the data sets on the first axis."""


def arranged(snapshot: Snapshot, data: xr.Dataset, dim: Hashable) -> xr.Dataset:
    """Return the data with `dim` first in each variable, and the rest as the model orders them."""
    if not isinstance(data, xr.Dataset):
        raise TypeError(
            f"data must be an xarray.Dataset, not a {type(data).__name__}. "
            f"Write xr.Dataset({{'y': (({dim!r}, 'row'), values)}}), with a variable for each name"
        )
    if dim not in data.sizes:
        raise ValueError(f"dim must be one of the data's dims, {list(data.sizes)}, not {dim!r}")
    _check_names(snapshot, [str(name) for name in data.data_vars])
    variables = {name: _arranged(snapshot, str(name), data, dim) for name in data.data_vars}
    data = xr.Dataset(variables, data.coords)
    for theirs, labels in _labels_in_model(snapshot, data):
        if data.indexes[theirs].is_unique and set(data.indexes[theirs]) == set(labels):
            data = data.sel({theirs: labels})
    return data


def _labels_in_model(snapshot: Snapshot, data: xr.Dataset) -> list[tuple[Hashable, Array]]:
    """Pair each labelled dim of the arranged data with the model's labels, if it has as many."""
    pairs = {theirs: theirs for x in data.data_vars.values() for theirs in x.dims[1:]}
    for name, values in data.data_vars.items():
        own_dims = zip(values.dims[1:], dims_of(snapshot, str(name)), strict=False)
        pairs |= {theirs: own for theirs, own in own_dims if own in snapshot.coords}
    labels = {theirs: snapshot.coords.get(str(own)) for theirs, own in pairs.items()}
    return [
        (theirs, own)
        for theirs, own in labels.items()
        if own is not None and theirs in data.indexes and len(own) == data.sizes[theirs]
    ]


def check_labels(snapshot: Snapshot, data: xr.Dataset, exchangeable: list[Hashable]) -> None:
    """Raise if one of the model's labels is in another place, along a dim where places matter."""
    for theirs, labels in _labels_in_model(snapshot, data):
        known = set(labels)
        places = zip(data[theirs].to_numpy(), labels, strict=True)
        moved = [label for label, own in places if label != own and label in known]
        if moved and theirs not in exchangeable:
            raise ValueError(
                f"the data's labels along {theirs!r} are only partly the model's, and {moved[0]} "
                "is in another place. Give the model's labels, or match by position with "
                f"data.drop_vars({theirs!r})"
            )


def _check_names(snapshot: Snapshot, names: list[str]) -> None:
    holders = [holder_of(snapshot, name) for name in names]
    if twice := [name for name, x in zip(names, holders, strict=True) if holders.count(x) > 1]:
        raise ValueError(f"{' and '.join(twice)} name the same values: give only one of them")
    if not names:
        known = [*snapshot.containers, *snapshot.observed]
        raise ValueError(f"the data have no variables; give some of {known}")
    for rv in snapshot.observed.values():
        if not observations_among(snapshot, rv, names):
            continue
        for container in (x for x in containers_with_rows(snapshot, rv) if x not in holders):
            raise ValueError(
                f"{container.name} holds rows of {rv.name}, so the data must give it too. "
                "If all the data sets share it, give it without their dim"
            )


def _arranged(snapshot: Snapshot, name: str, data: xr.Dataset, dim: Hashable) -> xr.Variable:
    values, ndim = data[name].variable, holder_of(snapshot, name).ndim
    if values.dtype.kind not in "biuf":
        raise ValueError(f"the data for {name} must be numbers, not of type {values.dtype}")
    dims = [other for other in values.dims if other != dim]
    if set(dims) == set(dims_of(snapshot, name)):
        dims = dims_of(snapshot, name)
    if len(dims) != ndim:
        raise ValueError(
            f"{name} has {ndim} axes in the model, so it needs {ndim} dims besides {dim!r}, "
            f"but it has {dims}"
        )
    return values.set_dims({each: data.sizes[each] for each in [dim, *dims]})


def with_labels_of(snapshot: Snapshot, data: xr.Dataset) -> Snapshot:
    """Give the model's dims the labels that the arranged data have along them, if any."""
    coords = dict(snapshot.coords)
    for name, values in data.data_vars.items():
        for own, theirs in zip(dims_of(snapshot, str(name)), values.dims[1:], strict=False):
            if own is not None and theirs in data.indexes:
                coords[own] = data[theirs].to_numpy()
    return replace(snapshot, coords=coords)


@dataclass(frozen=True)
class Padding:
    """The rows along one dim whose observations are all NaN.

    Attributes
    ----------
    dim : str
    axes : dict
        The axis of those rows, in each name that has them.
    observations : list of str
    """

    dim: Hashable
    axes: dict[str, int]
    observations: list[str]

    def kept(self, data_sets: DataSets) -> Array:
        """Mark the rows that are not padding, by data set and row."""
        by_row = (np.moveaxis(data_sets[name], self.axes[name], 1) for name in self.observations)
        return ~np.all([np.isnan(x).all(axis=tuple(range(2, x.ndim))) for x in by_row], axis=0)

    def has_gaps(self, data_sets: DataSets) -> Array:
        """Mark the data sets in which some padding comes before a row that is kept."""
        kept = self.kept(data_sets)
        return (kept[:, 1:] & ~kept[:, :-1]).any(axis=1)

    def removed(self, data_sets: DataSets) -> DataSets:
        """Return some data sets without it. They must have equally many rows."""
        kept, shorter = self.kept(data_sets), dict(data_sets)
        for name, axis in self.axes.items():
            by_row = np.moveaxis(data_sets[name], axis, 1)
            shape = (len(kept), kept[0].sum(), *by_row.shape[2:])
            shorter[name] = np.moveaxis(by_row[kept].reshape(shape), 1, axis)
        return shorter


def paddings_of(snapshot: Snapshot, data: xr.Dataset) -> list[Padding]:
    """Return the padding of the arranged data: along the first dim of each observed variable."""
    dims = {str(name): values.dims for name, values in data.data_vars.items()}
    observations: dict[Hashable, list[str]] = {}
    for rv in snapshot.observed.values():
        for name in observations_among(snapshot, rv, dims):
            if rows_shape(rv, data[name].shape[1:]):
                observations.setdefault(dims[name][1], []).append(name)
    return [
        Padding(row, {name: own.index(row) for name, own in dims.items() if row in own}, names)
        for row, names in observations.items()
    ]


def faults_in(snapshot: Snapshot, data_sets: DataSets) -> dict[int, str]:
    """Say what is wrong with each data set that cannot be used, once its padding is gone."""
    faults: dict[int, str] = {}
    for name, values in data_sets.items():
        checks = {f"{name} has a missing value in a row that is not padding": np.isnan(values)}
        if "float" not in holder_of(snapshot, name).dtype:
            is_broken = np.isinf(values) | (np.floor(values) < values)
            checks[f"{name} must be whole numbers, like the model's own"] = is_broken
        for reason, is_bad in checks.items():
            places = np.flatnonzero(is_bad.any(axis=tuple(range(1, is_bad.ndim))))
            faults = dict.fromkeys(places.tolist(), reason) | faults
    return faults


def some_of(data_sets: DataSets, which: Array | slice | int) -> DataSets:
    """Return some of the data sets or, given one number, the values of that one."""
    return {name: values[which, ...] for name, values in data_sets.items()}
