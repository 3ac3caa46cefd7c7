"""Restate the PyMC model inside a Bambi model in the terms of Bambi's `fit()`.

Bambi samples the intercept of centred predictors, and standard normal offsets for group effects.
Only afterwards does `fit()` convert the draws. Here the same change of variables is made in the
model, which leaves the posterior and the evidence as they were. So no later stage knows of Bambi.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import graph_replace
from pytensor.tensor.random.op import RandomVariable

type BambiModel = Any
"""A `bambi.Model`. Bambi is optional, so its class cannot be named."""

type Centres = dict[str, xr.DataArray]
"""The mean of each common term's columns, by the name of its coefficients."""

# Which parameter is the location, for the priors that a shift leaves in the same family.
_LOCATIONS = {pm.Normal: 0, pm.StudentT: 1, pm.Cauchy: 0, pm.Laplace: 0, pm.Logistic: 0}
_OFFSET, _CENTRED, _GROUPS = "_offset", "_centred", "__factor_dim"  # the ends of names
_INSTEAD_OF_OPTION = {
    "include_response_params": "call model.predict(idata) on the draws",
    "omit_offsets": "divide a group effect by its sigma to get its offsets",
    "inference_method": "pick a sampler with nuts_sampler=",
}


def is_bambi(model: object) -> bool:
    """Say whether this is a `bambi.Model`. There can be none unless Bambi is already imported."""
    return isinstance(model, getattr(sys.modules.get("bambi"), "Model", ()))


def refuse_options_of_fit(options: Mapping[str, Any]) -> None:
    """Raise at an option that `fit()` has and `pm.sample` lacks, and say what to do instead."""
    for option, advice in _INSTEAD_OF_OPTION.items():
        if option in options:
            raise TypeError(f"{option} is an option of Bambi's fit() alone: {advice}")


def restated(bambi_model: BambiModel) -> "Restated":
    """Build a Bambi model if need be, as `fit()` would, and restate it."""
    if not bambi_model.built:
        bambi_model.build()  # not in the constructor, where PyMC would nest the two models
    return Restated(bambi_model)


class Restated(pm.Model):
    """A PyMC model whose variables are those that a built Bambi model's `fit()` returns.

    Attributes
    ----------
    original : pymc.Model
        Bambi's own, which suits MCMC better.
    per_row : list of str
        Its Deterministics for the likelihood's parameters, such as ``mu``, which `fit()` omits.
    meanings : dict
        The graph that each of its variables stands for in a user's expression. One whose axes
        `fit()` reorders stands for a transpose of its namesake here.
    attrs : dict
        What `fit()` marks its groups with.
    """

    def __init__(self, bambi_model: BambiModel) -> None:
        super().__init__(model=None)
        self.original = original = bambi_model.backend.model
        parameters = bambi_model.family.likelihood.params
        self.per_row = [v.name for v in original.deterministics if v.name in parameters]
        self.meanings: dict[Any, Any] = {}
        version = sys.modules["bambi"].__version__
        self.attrs = {"modeling_interface": "bambi", "modeling_interface_version": version}
        self._centres = _centres_by_intercept(bambi_model)
        self._equals: dict[Any, Any] = {}  # the graph here that equals each original variable

        for dim, labels in original.coords.items():
            self.add_coord(dim, labels, length=original.dim_lengths[dim])
        for name in self._slopes_first():
            self._restate(original[name])

    def converted(self, draws: xr.Dataset) -> xr.Dataset:
        """Return draws of the original model as draws of this one."""
        draws = draws.copy()
        for name, centres in self._centres.items():
            shift = sum((mean * draws[term]).sum(mean.dims) for term, mean in centres.items())
            draws[name + _CENTRED], draws[name] = draws[name], draws[name] - shift
        ours = [v.name for v in [*self.free_RVs, *self.deterministics]]
        dims = self.named_vars_to_dims
        return draws[ours].assign(
            {name: draws[name].transpose(..., *dims.get(name, ())) for name in ours}
        )

    def _slopes_first(self) -> list[str]:
        """List the original's names, with each intercept after the slopes that now shift it."""
        names = list(self.original.named_vars)
        for intercept, centres in self._centres.items():
            names.remove(intercept)
            names.insert(max(map(names.index, centres)) + 1, intercept)
        return names

    def _restate(self, old: Any) -> None:
        name, original = old.name, self.original
        if name.endswith(_OFFSET) and _scale_of(original, name.removesuffix(_OFFSET)) is not None:
            return  # its group effect, which comes next, takes its place
        if name in self._centres:
            new = self._add_intercept(old)
        elif (scale := _scale_of(original, name)) is not None:
            new = self._add_group_effect(old, self._here(scale))
        elif name in self.per_row:
            new = self._here(old)
        else:
            new = self._add_unchanged(old)
        if new is not old:
            self._equals[old] = new
        self.meanings[old] = self[name] if name in self._centres else new
        ours = tuple(self.named_vars_to_dims.get(name, ()))
        if ours and ours != self._dims(name):  # an expression was written for the old order
            self.meanings[old] = self[name].transpose([ours.index(d) for d in self._dims(name)])

    def _here(self, graph: Any) -> Any:
        return graph_replace(graph, self._equals, strict=False) if self._equals else graph

    def _dims(self, name: str) -> tuple[str, ...]:
        return tuple(self.original.named_vars_to_dims.get(name, ()))

    def _add_unchanged(self, old: Any) -> Any:
        name, original, new = old.name, self.original, self._here(old)
        dims = self._dims(name)
        if old in original.free_RVs:
            return self._add_free(new, name, dims, original.rvs_to_transforms[old])
        if old in original.observed_RVs:
            return self.register_rv(new, name, observed=original.rvs_to_values[old], dims=dims)
        if old in original.potentials:
            return pm.Potential(name, new, model=self)
        return self._add_deterministic(new, name, dims)

    def _add_intercept(self, old: Any) -> Any:
        """Add the intercept at predictors of zero, and return the one at their means."""
        name, dims, centred = old.name, self._dims(old.name), self._here(old)
        shift = 0
        for term, mean in self._centres[name].items():
            slope = self._here(self.original[term])
            shift += pt.dot(mean.values, slope) if mean.dims else mean.item() * slope
        if old in self.original.free_RVs:
            transform = self.original.rvs_to_transforms[old]
            if transform is None and (shifted := _shifted(centred, -shift)) is not None:
                return self._add_free(shifted, name, dims) + shift
            # Any other prior stays where it is, so that its bounds do not move with the slopes.
            copy = centred.owner.clone().outputs[centred.index]  # registering would rename it
            centred = self._add_free(copy, name + _CENTRED, dims, transform)
        self._add_deterministic(centred - shift, name, dims)
        return centred

    def _add_group_effect(self, old: Any, scale: Any) -> Any:
        """Add offset × scale as a normal variable of its own."""
        offset = self.original[old.name + _OFFSET]
        size = offset.owner.op.size_param(offset.owner)
        prior = pm.Normal.dist(0, pt.abs(scale), size=size)
        effect = self._add_free(prior, old.name, self._dims(old.name))
        self._equals[offset] = self.meanings[offset] = effect / scale
        return effect

    def _add_free(self, rv: Any, name: str, dims: Sequence[str], transform: Any = None) -> Any:
        """Add a variable with its dims in the order of `fit()`, and return it in the old order."""
        axes = self._axes(dims)
        op = rv.owner.op
        if axes == sorted(axes) or not isinstance(op, RandomVariable) or op.ndim_supp:
            return self.register_rv(rv, name, dims=dims, default_transform=transform)
        parameters = [pt.atleast_Nd(p, n=rv.ndim).transpose(axes) for p in op.dist_params(rv.owner)]
        dims = [dims[axis] for axis in axes]
        rv = _rebuilt(rv, [self.dim_lengths[dim] for dim in dims], parameters)
        added = self.register_rv(rv, name, dims=dims, default_transform=transform)
        return added.transpose(np.argsort(axes).tolist())

    def _add_deterministic(self, graph: Any, name: str, dims: Sequence[str]) -> Any:
        axes = self._axes(dims)
        ordered = graph if axes == sorted(axes) else graph.transpose(axes)
        pm.Deterministic(name, ordered, model=self, dims=[dims[axis] for axis in axes] or None)
        return graph

    def _axes(self, dims: Sequence[str]) -> list[int]:
        """Order axes as `fit()` does: as the coords were added, but with the groups last."""
        order = sorted(self.coords, key=lambda dim: dim.endswith(_GROUPS))
        return sorted(range(len(dims)), key=lambda axis: order.index(dims[axis]))


def _centres_by_intercept(bambi_model: BambiModel) -> Mapping[str, Centres]:
    """Find the intercepts whose predictors were centred. Each parameter may have one."""
    dims, found = bambi_model.backend.model.named_vars_to_dims, {}
    for built in bambi_model.backend.distributional_components.values():
        if built.design_matrix_without_intercept is None:
            continue
        intercept, centres = _name_of(built.component.intercept_term), {}
        for term in built.component.common_terms.values():
            own = [
                dim for dim in dims.get(_name_of(term), ()) if dim not in dims.get(intercept, ())
            ]
            means = np.mean(term.data, axis=0, dtype=float).reshape([-1] * len(own))
            centres[_name_of(term)] = xr.DataArray(means, dims=own)
        found[intercept] = centres
    return found


def _name_of(term: Any) -> str:
    return term.alias or term.name


def _scale_of(model: pm.Model, name: str) -> Any:
    """Return the scale of a Deterministic that is offset × scale, or None for anything else."""
    if name + _OFFSET not in model or name not in model or model[name] not in model.deterministics:
        return None
    [product] = model[name].owner.inputs
    offset, scale = product.owner.inputs
    # A discrete scale may be exactly zero, and the effect then has no density.
    return scale if offset is model[name + _OFFSET] and "float" in scale.dtype else None


def _shifted(rv: Any, shift: Any) -> Any:
    """Return the distribution of rv + shift, or None unless its family has a location."""
    op = rv.owner.op
    if isinstance(op, pm.Flat):
        return rv
    for family, location in _LOCATIONS.items():
        if isinstance(op, family):
            parameters = list(op.dist_params(rv.owner))
            parameters[location] += shift
            return _rebuilt(rv, op.size_param(rv.owner), parameters)
    return None


def _rebuilt(rv: Any, size: Any, parameters: Sequence[Any]) -> Any:
    op = rv.owner.op
    return op.make_node(op.rng_param(rv.owner), size, *parameters).default_output()
