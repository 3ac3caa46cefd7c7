"""The fallback: `pm.sample`, followed by the checks that it leaves out."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_observations
from pymc.stats.convergence import log_warnings, run_convergence_checks

from tableball.expr.kernels import Array
from tableball.posterior.tempering import check_shape


def sample_by_mcmc(model: pm.Model, powers: Mapping[str, Array], **options: Any) -> xr.DataTree:
    """Run `pm.sample`, then check convergence whichever sampler it used."""
    checks = options.pop("compute_convergence_checks", True)
    idata = pm.sample(
        model=_tempered(model, powers) if powers else model,
        compute_convergence_checks=False,
        **options,
    )
    if powers and model.observed_RVs:
        coords, dims = coords_and_dims_for_inferencedata(model)
        idata["observed_data"] = dict_to_dataset(
            find_observations(model), coords=coords, dims=dims, sample_dims=[]
        )
    if checks:
        with np.errstate(all="ignore"):
            log_warnings(run_convergence_checks(idata, model))
        if frozen := _frozen(idata, model):
            warnings.warn(
                f"Some chains never moved: {', '.join(frozen)}. R-hat and ESS do not show this. "
                "Unless the data make those values certain, the draws are not from the posterior.",
                stacklevel=3,
            )
    return idata


def _frozen(idata: xr.DataTree, model: pm.Model) -> list[str]:
    found = []
    for rv in model.free_RVs:
        if rv.name in idata["posterior"] and idata["posterior"].sizes["draw"] > 1:
            values = idata["posterior"][rv.name].to_numpy()
            still = (values == values[:, :1]).all(axis=1).reshape(len(values), -1)
            # One label among many may well be certain, but no continuous element is.
            stuck = still.any(axis=1) if values.dtype.kind == "f" else still.all(axis=1)
            if stuck.any() and still.size:
                found.append(f"{rv.name} in chains {np.flatnonzero(stuck).tolist()}")
    return found


def _tempered(model: pm.Model, powers: Mapping[str, Array]) -> pm.Model:
    """Return a model with the same free variables, and its likelihoods as weighted Potentials."""
    # PyMC's own copy refuses a model with initial values, and only two lists need to differ.
    twin = object.__new__(type(model))
    twin.__dict__.update(model.__dict__)
    twin.__dict__.pop("_cache", None)  # a frozen model's compiled graphs are not the twin's
    twin.observed_RVs = [rv for rv in model.observed_RVs if rv.name not in powers]
    twin.potentials = [term for term in model.potentials if term.name not in powers]
    start = model.initial_point(random_seed=0)
    for name, weights in powers.items():
        [logp] = model.logp(model[name], sum=False)
        if weights.ndim:
            check_shape(
                name, weights, logp.eval(start, mode="FAST_COMPILE", on_unused_input="ignore").shape
            )
        dropped = (
            pt.switch(pt.isneginf(logp), -np.inf, 0.0) if model[name] in model.potentials else 0.0
        )
        twin.potentials.append(pt.switch(weights > 0, weights * logp, dropped).astype(logp.dtype))
        twin.potentials[-1].name = name
    return twin
