"""Package values as ArviZ's InferenceData."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import xarray as xr

from tableball import __version__
from tableball.expr.kernels import Array
from tableball.graph.snapshot import Snapshot

LIBRARY = {"inference_library": "tableball", "inference_library_version": __version__}


def dataset(
    snapshot: Snapshot, values: Mapping[str, Array], sample_dims: tuple[str, ...] = ()
) -> xr.Dataset:
    """Return one group, with the model's dims and coords after any leading sample dims."""
    variables: dict[str, Any] = {}
    coords: dict[str, Array] = {}
    for name, value in values.items():
        if value.ndim == 0 and name in snapshot.observed:  # as PyMC stores a single observation
            value = value[None]
        own = {dim: np.arange(n) for dim, n in zip(sample_dims, value.shape, strict=False)}
        own |= snapshot.coords_of(name, value.shape[len(sample_dims) :])
        variables[name] = (tuple(own), value)
        coords |= own
    attrs = {
        "created_at": datetime.now(UTC).isoformat(),
        **LIBRARY,
        "sample_dims": list(sample_dims),
    }
    return xr.Dataset(
        {name: v for name, v in variables.items() if name not in coords}, coords, attrs
    )
