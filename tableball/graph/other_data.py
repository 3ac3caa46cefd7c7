"""A model with other data in place of its own, as if it had been built on those."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast

from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Shape
from tableball.graph.reading import Reading, read
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator

type Values = Mapping[str, Array | Expr]
"""For `pm.Data` containers and observed variables. An expression leaves the numbers for later."""


def holder_of(snapshot: Snapshot, name: str) -> Any:
    """Return the container that a name stands for, or an observed variable that has none."""
    if name in snapshot.containers:
        return snapshot.containers[name]
    if name not in snapshot.observed:
        known = [*snapshot.containers, *snapshot.observed]
        advice = "To vary a covariate, put it in a pm.Data of a PyMC model"
        if f"{name}_observed" in known:
            advice = f"Build the model on values of {name} that have no NaN"
        raise ValueError(
            f"{name!r} is not a pm.Data or an observed variable; those are {known}. {advice}"
        )
    graph = snapshot.observations[snapshot.observed[name]]
    if graph.owner and isinstance(getattr(graph.owner.op, "scalar_op", None), Cast):
        [graph] = graph.owner.inputs
    return graph if graph in snapshot.data else snapshot.observed[name]


def own_values(snapshot: Snapshot, holder: Any) -> Array:
    """Return what the model itself has in a container, or as an observed variable's values."""
    return Translator(dict(snapshot.data))(snapshot.observations.get(holder, holder)).data


def observations_among(snapshot: Snapshot, rv: Any, names: Iterable[str]) -> list[str]:
    """List the names that give an observed variable its values."""
    holders = {rv, *ancestors([snapshot.observations[rv]])}
    return [name for name in names if holder_of(snapshot, name) in holders]


def rows_shape(rv: Any, shape: Shape) -> Shape:
    """Return the shape of some observations, less the axes that one observation spans."""
    return shape[: len(shape) - int(getattr(rv.owner.op, "ndim_supp", 0))]


def containers_with_rows(snapshot: Snapshot, rv: Any) -> list[Any]:
    """List the containers that a likelihood reads, and that seem to have a row for each of its."""
    rows = rows_shape(rv, own_values(snapshot, rv).shape)[:1]
    dim = next(iter(snapshot.dims.get(rv.name, [])), None)

    def has_rows(container: Any) -> bool:
        dims = snapshot.dims.get(container.name)
        if dim and dims and None not in dims:
            return dim in dims
        return rows[0] > 1 and rows[0] in snapshot.value_of(container).shape

    read_by_it = snapshot.behind(*rv.owner.inputs)
    return [v for v in snapshot.containers.values() if rows and v in read_by_it and has_rows(v)]


def with_other_data(snapshot: Snapshot, values: Values) -> Snapshot:
    """Return the snapshot with other values, which may have other shapes."""
    data: dict[Any, Any] = dict(snapshot.data)
    observed, observations = dict(snapshot.observed), dict(snapshot.observations)
    for name, value in values.items():
        holder = holder_of(snapshot, name)
        for dim, length in zip(dims_of(snapshot, name), value.shape, strict=False):
            if snapshot.lengths.get(dim) in data:
                data[snapshot.lengths[dim]] = np.array(length)
        if holder in observations:
            observations[holder] = pytensor.shared(np.ones((1,) * holder.ndim, holder.dtype))
            holder = observations[holder]
        data[holder] = value
    translate = Translator(data)
    for name, rv in snapshot.observed.items():
        if not observations_among(snapshot, rv, values):
            continue
        shape = translate(observations[rv]).shape
        # PyMC fixes a variable's size when its observations are a plain array.
        if shape != own_values(snapshot, rv).shape and shape != translate.shape_of(rv):
            observed[name] = change_dist_size(rv, rows_shape(rv, shape))
            observed[name].name = name
            observations[observed[name]] = observations.pop(rv)
    return replace(snapshot, data=data, observed=observed, observations=observations)


def dims_of(snapshot: Snapshot, name: str) -> list[Any]:
    """Return the model's dims for some data, whether they are on the name or on its container."""
    return snapshot.dims.get(name) or snapshot.dims.get(holder_of(snapshot, name).name, [])


def read_with(snapshot: Snapshot, values: Values) -> Reading:
    """Return the factors of a model that has other data.

    Raises
    ------
    ValueError
        If the shapes do not fit the model. Otherwise it raises as `read` does.
    """
    reading = read(with_other_data(snapshot, values))
    for factor in reading.likelihoods:
        if (rv := reading.snapshot.observed.get(factor.name)) is None:
            continue
        shape = reading.translate(rv).shape
        is_resized = shape != own_values(snapshot, snapshot.observed[factor.name]).shape
        # A single row would broadcast against parameters that are still those of the old rows.
        if is_resized and factor.log_density.shape != rows_shape(rv, shape):
            raise ValueError(
                f"{factor.name} has observations of shape {shape}, "
                f"and parameters of shape {factor.log_density.shape}"
            )
    return reading


def free_shapes(snapshot: Snapshot) -> dict[str, Shape]:
    """Return the shape of each free variable, even if the model cannot be read."""
    translate = Translator(dict(snapshot.data))
    return {name: translate.shape_of(rv) for name, rv in snapshot.free.items()}
