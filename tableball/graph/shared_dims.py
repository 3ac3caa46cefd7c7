"""Dims whose labels an update repeats, so that its data belong to the same elements as before."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tableball.expr.kernels import Array
from tableball.graph.snapshot import Snapshot


def shared_dims(snapshot: Snapshot, coords: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Find the dims of free variables whose labels are all repeated, in any order.

    Returns the place of each of the model's labels among those that were given.
    """
    of_free = {dim for name in snapshot.free for dim in snapshot.dims.get(name, [])}
    shared = {}
    for dim in of_free & coords.keys() & snapshot.coords.keys():
        old, new = pd.Index(snapshot.coords[dim]), pd.Index(np.ravel(coords[dim]))
        if old.equals(new):
            shared[dim] = np.arange(len(old))
        elif old.is_unique and len(old) == len(new) and old.isin(new).all():
            shared[dim] = new.get_indexer(old)
    return shared


def in_model_order(
    snapshot: Snapshot, source: Any, values: Array, shared: Mapping[str, Array]
) -> Array:
    """Return new values for a container or an observed variable, in the model's order of labels."""
    dims = snapshot.dims.get(source.name)
    for dim, places in shared.items():
        if (places == np.arange(len(places))).all() or not values.ndim:
            continue
        if not dims or None in dims:
            raise ValueError(
                f"{source.name} has no dims, so the labels of {dim!r} must be in the model's order"
            )
        if dim in dims:
            if (length := values.shape[dims.index(dim)]) != len(places):
                raise ValueError(f"{source.name} has {length} values for {len(places)} labels")
            values = values.take(places, dims.index(dim))
    return values
