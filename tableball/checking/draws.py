"""Read draws from any sampler, and line them up with the reference."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

SAMPLE_DIMS = ("chain", "draw")
_ONE_CHAIN = "If they are one chain, add its axis with draws[None]."


def read_tree(source: Any) -> Any:
    """Load a netCDF file, and return anything else as it is."""
    return _load(Path(source)) if isinstance(source, str | os.PathLike) else source


def read_draws(source: Any, holder: str = "the draws") -> Mapping[Any, xr.DataArray]:
    """Return the posterior draws in a DataTree, a Dataset, a netCDF file or a dict of arrays."""
    source = read_tree(source)
    if isinstance(source, xr.DataTree):
        if "posterior" in source.children:
            source = source["posterior"]
        elif not source.data_vars:
            raise ValueError(
                f"There is no posterior group in {holder}, only {list(source.children)}."
            )
        return source.to_dataset().data_vars
    if isinstance(source, xr.Dataset):
        return source.data_vars
    if isinstance(source, Mapping):
        return {name: _label(name, values, holder) for name, values in source.items()}
    raise TypeError(
        "The draws must be a DataTree, a Dataset, the path of a netCDF file, or a dict of arrays "
        f"shaped (chain, draw, ...), not a {type(source).__name__}. The reference comes second, "
        "and a Posterior gives draws by its sample()."
    )


def _load(path: Path) -> xr.DataTree:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        return xr.load_datatree(path, engine="h5netcdf")
    except OSError as error:
        raise ValueError(f"{path} is not a netCDF-4 file of draws: {error}") from error


def _called(name: str, holder: str) -> str:
    return f"draws of {name!r}" if holder == "the draws" else f"draws of {name!r} in {holder}"


def _label(name: str, values: Any, holder: str) -> xr.DataArray:
    if isinstance(values, xr.DataArray):
        return values
    if np.ndim(values) < 2:
        raise ValueError(
            f"The {_called(name, holder)} must be shaped (chain, draw, ...), "
            f"not {np.shape(values)}. {_ONE_CHAIN}"
        )
    dims = [f"{name}_dim_{axis}" for axis in range(np.ndim(values) - 2)]
    return xr.DataArray(np.asarray(values), dims=[*SAMPLE_DIMS, *dims])


def require_names(wanted: list[str], present: list[str], holder: str) -> None:
    """Raise unless every variable of the reference is present in `holder`."""
    missing = [name for name in wanted if name not in present]
    if len(missing) == len(wanted):
        raise ValueError(f"No name in common: the reference has {wanted}, {holder} {present}.")
    if missing:
        raise ValueError(
            f"The reference has {missing}, missing from {holder}. "
            "To check only some variables, list them in var_names."
        )


def require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Raise unless a variable has the reference's shape. Broadcasting would hide mistakes."""
    if shape != expected:
        raise ValueError(
            f"One value of {name!r} has shape {shape}, but its reference has shape {expected}. "
            "A reference does not broadcast: give its parameters the variable's shape."
        )


def align(name: str, draws: xr.DataArray, marginal: Any, holder: str = "the draws") -> xr.DataArray:
    """Order dims and coords as the reference does, after chain and draw."""
    if not set(SAMPLE_DIMS) <= set(draws.dims):
        raise ValueError(
            f"The {_called(name, holder)} need dims chain and draw, not {draws.dims}. "
            "If they are one chain, add its dim with expand_dims('chain')."
        )
    if not draws.sizes["chain"] * draws.sizes["draw"]:
        raise ValueError(f"There are no {_called(name, holder)}.")
    if draws.dtype.kind not in "biuf":
        raise TypeError(f"The {_called(name, holder)} must be real numbers, not {draws.dtype}.")
    draws = draws.transpose(*SAMPLE_DIMS, ...)
    if marginal is None:
        return draws
    if draws.shape[1:] == tuple(marginal.shape):
        raise ValueError(
            f"The draws of {name!r} have shape {draws.shape}, which must be (chain, draw) and then "
            f"the variable's shape, {marginal.shape}. {_ONE_CHAIN}"
        )
    return in_order_of(marginal, name, draws)


def in_order_of(marginal: Any, name: str, values: xr.DataArray) -> xr.DataArray:
    """Put a variable's elements in the reference's order: by label, if both have labels."""
    dims = [dim for dim in values.dims if dim not in SAMPLE_DIMS]
    if set(marginal.dims) == set(dims):
        values, dims = values.transpose(..., *marginal.dims), marginal.dims
    require_shape(name, tuple(values.sizes[dim] for dim in dims), tuple(marginal.shape))
    for dim, theirs in zip(dims, marginal.dims, strict=False):  # SciPy's have no dims
        index, wanted = values.get_index(dim), pd.Index(marginal.coords[theirs])
        if index.is_unique and set(index) == set(wanted):
            values = values.isel({dim: index.get_indexer(wanted)})
        elif not (index.equals(wanted) or _is_numbering(index) or _is_numbering(wanted)):
            raise ValueError(
                f"{name!r} has the labels {index[:12].tolist()} along {dim!r}, "
                f"but its reference has {wanted[:12].tolist()}."
            )
    return values


def _is_numbering(index: pd.Index) -> bool:
    """Whether these are the positions that stand in for labels, from 0 or, as in Stan, from 1."""
    return any(index.equals(pd.RangeIndex(first, first + len(index))) for first in (0, 1))
