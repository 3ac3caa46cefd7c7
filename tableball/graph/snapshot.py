"""A PyMC model as it stands at one moment."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
from pymc.backends.arviz import coords_and_dims_for_inferencedata
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from tableball.expr.kernels import Array
from tableball.graph.bambi_terms import BambiModel, Restated, is_bambi, restated


@dataclass(frozen=True)
class Snapshot:
    """A model's graphs, which never change, beside a copy of its data, which can."""

    free: dict[str, Any]
    observed: dict[str, Any]
    potentials: dict[str, Any]
    deterministics: dict[str, Any]
    containers: dict[str, Any]
    observations: dict[Any, Any]  # the graph of each observed variable's values
    transforms: dict[Any, Any]
    data: dict[Any, Array]
    coords: dict[str, Array]
    dims: dict[str, list[Any]]
    lengths: dict[str, Any]  # the graph of each dim's length
    # For a Bambi model: what the variables of its backend mean here, and the marks on its draws.
    meanings: dict[Any, Any] = field(default_factory=dict)
    attrs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, model: pm.Model | BambiModel | None) -> "Snapshot":
        """Take a snapshot of a model, by default the one in the enclosing `with` block."""
        model = whole_model(model)
        shared = [*model.data_vars, *model.dim_lengths.values()]
        coords, dims = coords_and_dims_for_inferencedata(model)
        return cls(
            free=_by_name(model.free_RVs),
            observed=_by_name(model.observed_RVs),
            potentials=_by_name(model.potentials),
            deterministics=_by_name(model.deterministics),
            containers=_by_name(model.data_vars),
            observations={rv: model.rvs_to_values[rv] for rv in model.observed_RVs},
            transforms={rv: model.rvs_to_transforms[rv] for rv in model.free_RVs},
            data={v: v.get_value() for v in shared if isinstance(v, SharedVariable)},
            coords=coords,
            dims=dims,
            lengths=dict(model.dim_lengths),
            meanings=model.meanings if isinstance(model, Restated) else {},
            attrs=model.attrs if isinstance(model, Restated) else {},
        )

    def graph_of(self, name: str) -> Any:
        """Return a free variable or a Deterministic."""
        return self.free[name] if name in self.free else self.deterministics[name]

    def behind(self, *graphs: Any) -> list[Any]:
        """List what these graphs are computed from, as far as the model's variables."""
        stop = {*self.free.values(), *self.observed.values()}
        return list(ancestors(graphs, blockers=stop))

    def value_of(self, container: Any) -> Array:
        """Return what a `pm.Data` held."""
        return np.asarray(
            container.data if isinstance(container, Constant) else self.data[container]
        )

    def coords_of(self, name: str, shape: tuple[int, ...]) -> dict[str, Array]:
        """Return the labels along each of a variable's dims, with ArviZ's defaults for gaps."""
        coords, dims = {}, self.dims.get(name, [])
        for axis, length in enumerate(shape):
            dim = dims[axis] if axis < len(dims) and dims[axis] not in coords else None
            dim = dim or f"{name}_dim_{axis}"
            labels = self.coords.get(dim, ())
            coords[dim] = np.array(labels) if len(labels) == length else np.arange(length)
        return coords

    def dtype_of(self, name: str) -> str:
        """Return the type in which PyMC would give a variable's draws."""
        return str(self.graph_of(name).dtype)

    def labels_of(self, name: str) -> tuple[object, ...] | None:
        """Return the names of a Categorical's states: the coords of the last dim of its `p`."""
        rv = self.free.get(name)
        if rv is None or not self.coords or not isinstance(rv.owner.op, pm.Categorical):
            return None
        [p] = rv.owner.op.dist_params(rv.owner)
        while p.name not in self.dims and p.owner and _keeps_last_axis(p.owner):
            p = p.owner.inputs[0]
        labels = self.coords.get((self.dims.get(p.name) or [""])[-1])
        return None if labels is None else tuple(labels.tolist())


def _by_name(variables: list[Any]) -> dict[str, Any]:
    return {variable.name: variable for variable in variables}


def _keeps_last_axis(owner: Any) -> bool:
    if isinstance(owner.op, DimShuffle):
        return bool(owner.op.new_order[-1:] == (owner.inputs[0].ndim - 1,))
    indexed = isinstance(owner.op, Subtensor | AdvancedSubtensor)
    return indexed and len(owner.op.idx_list) < owner.inputs[0].ndim


def is_model(candidate: object) -> bool:
    """Say whether this is a PyMC model or a Bambi model."""
    return isinstance(candidate, pm.Model) or is_bambi(candidate)


def whole_model(model: pm.Model | BambiModel | None) -> pm.Model:
    """Return the PyMC model to read: the outermost, since a nested one lacks its parent's names.

    A Bambi model is restated in the terms of its `fit()`.
    """
    if is_bambi(model):
        return restated(model)
    model = pm.modelcontext(model)
    if not hasattr(model, "free_RVs"):
        raise TypeError(f"model must be a pm.Model or a bambi.Model, not {type(model).__name__}")
    return model.root
