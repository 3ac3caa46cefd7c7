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
    snapshot: Snapshot, given: Mapping[Any, Array], shared: Mapping[str, Array]
) -> dict[Any, Array]:
    """Return new values for containers and observed variables, in the model's order of labels."""
    ordered = dict(given)
    dims_of = {v: snapshot.dims.get(v.name) or [None] for v, x in given.items() if x.ndim}
    for dim, places in shared.items():
        if (places == np.arange(len(places))).all():
            continue
        holders = [source for source, dims in dims_of.items() if dim in dims]
        if not holders or any(None in dims for dims in dims_of.values()):
            raise ValueError(
                f"the dims of the new data do not show which of them run along {dim!r}, "
                "so give its labels, and the data, in the model's order"
            )
        for source in holders:
            axis = dims_of[source].index(dim)
            if (length := ordered[source].shape[axis]) != len(places):
                raise ValueError(f"{source.name} has {length} values for {len(places)} labels")
            ordered[source] = ordered[source].take(places, axis)
    return ordered
