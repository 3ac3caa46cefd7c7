"""The fallback: `pm.sample`, followed by the checks that it leaves out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import CompoundStep

from tableball.errors import warn
from tableball.expr.kernels import Array
from tableball.graph.bambi_terms import Restated
from tableball.posterior.tempering import check_shape

# These learn of the posterior only through the model's log density, so they follow a power.
_TEMPERABLE_STEPS = (*STEP_METHODS, pm.DEMetropolis, pm.DEMetropolisZ)
CHECKED_ELEMENTS = 20  # of a variable, each of which takes ArviZ a few milliseconds
BATCHES = 10  # in a chain, which are long enough to show an effective sample size that is too low


def sample_by_mcmc(model: pm.Model, powers: Mapping[str, Array], **options: Any) -> xr.DataTree:
    """Run `pm.sample`, then check convergence whichever sampler it used."""
    if isinstance(model, Restated):
        return sample_as_bambi_does(partial(sample_by_mcmc, powers=powers), model, **options)
    checks = options.pop("compute_convergence_checks", True)
    target = _tempered(model, powers) if powers else model
    if powers and options.get("step") is not None:
        options["step"] = _retargeted(options["step"], target)
    idata = pm.sample(model=target, compute_convergence_checks=False, **options)
    if powers:
        _restore_data(idata, model)
    if checks:
        _check_convergence(idata, model, options.get("quiet", False))
    return idata


def sample_as_bambi_does(
    sample: Callable[..., xr.DataTree],
    model: Restated,
    var_names: Sequence[str] | None = None,
    **options: Any,
) -> xr.DataTree:
    """Sample Bambi's own model, whose centring and offsets help MCMC, and convert the draws."""
    original = model.original
    names = [v.name for v in original.unobserved_RVs if v.name not in model.per_row]
    idata = sample(model=original, var_names=names, **options)
    for group in idata.children.keys() & {"posterior", "warmup_posterior"}:
        draws = model.converted(idata[group].to_dataset())
        idata[group] = draws if var_names is None else draws[list(var_names)]
    for node in idata.children.values():
        node.attrs.update(model.attrs)
    return idata


def _check_convergence(idata: xr.DataTree, model: pm.Model, quiet: bool) -> None:
    # PyMC's checks only log, and they need a free variable to look at.
    if not quiet and any(rv.name in idata["posterior"] for rv in model.free_RVs):
        with np.errstate(all="ignore"):
            log_warnings(run_convergence_checks(_worst_mixed(idata, model), model))
    if frozen := _frozen(idata, model):
        warn(
            f"Some chains never moved: {', '.join(frozen)}. R-hat and ESS do not show this. "
            "Unless the data make those values certain, the draws are not from the posterior."
        )


def _worst_mixed(idata: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """Return the draws with each long variable cut down to the elements that mix worst.

    The checks report only the worst element, and on them all can take longer than the sampling.
    """
    posterior, kept = idata["posterior"], {}
    for name in (rv.name for rv in model.free_RVs if rv.name in posterior):
        values = posterior[name].to_numpy()
        values = values.reshape(*values.shape[:2], -1)
        if values.shape[2] > CHECKED_ELEMENTS and values.shape[1] >= BATCHES:
            spread = np.abs(values - values.mean(axis=(0, 1)))  # in which chains may differ too
            shares = np.fmax(_share_between_batches(values), _share_between_batches(spread))
            values = values[..., np.argsort(-shares)[:CHECKED_ELEMENTS]]
        kept[name] = (("chain", "draw", f"{name}_element"), values)
    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    return xr.DataTree.from_dict(groups | {"posterior": xr.Dataset(kept)})


def _share_between_batches(values: Array) -> Array:
    """Return the share of each element's variance that lies between runs of successive draws.

    That is the method of batch means. Slow mixing raises it, and so do chains that disagree.
    """
    means = [batch.mean(axis=1) for batch in np.array_split(values, BATCHES, axis=1)]
    return np.var(means, axis=(0, 1)) / values.var(axis=(0, 1))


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
    twin = _sharing_variables(model)
    twin.observed_RVs.extend(rv for rv in model.observed_RVs if rv.name not in powers)
    twin.potentials.extend(term for term in model.potentials if term.name not in powers)
    start = model.initial_point(random_seed=0)
    for name, weights in powers.items():
        [logp] = model.logp(model[name], sum=False)
        logp = pt.as_tensor(logp, allow_xtensor_conversion=True)  # pymc.dims names its axes
        if weights.ndim:
            shape = logp.eval(start, mode="FAST_COMPILE", on_unused_input="ignore").shape
            check_shape(name, weights, shape)
        # At power 0 an observation is gone, but a Potential's constraint stays.
        is_potential = model[name] in model.potentials
        dropped = pt.switch(pt.isneginf(logp), -np.inf, 0.0) if is_potential else 0.0
        weighted = pt.switch(weights > 0, weights * logp, dropped).astype(logp.dtype)
        weighted.name = name
        twin.potentials.append(weighted)
    return twin


def _sharing_variables(model: pm.Model) -> pm.Model:
    """Return a model of the very same variables, with no observation or Potential counted yet.

    `Model.copy` will not do: it refuses initial values, and its variables are new objects, which
    the caller's step methods and `initvals` do not name.
    """
    twin = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, labels in model.coords.items():
        twin.add_coord(dim, labels, length=model.dim_lengths[dim])
    for name, variable in model.named_vars.items():
        twin.add_named_variable(variable, model.named_vars_to_dims.get(name))
    for rv, value in model.rvs_to_values.items():
        transform = model.rvs_to_transforms[rv]
        twin.create_value_var(rv, value_var=value, transform=transform, default_transform=None)
    for rv in model.free_RVs:
        twin.free_RVs.append(rv)
        twin.set_initval(rv, model.rvs_to_initial_values[rv])
    twin.deterministics.extend(model.deterministics)
    twin.data_vars.extend(model.data_vars)
    return twin


def _retargeted(step: Any, model: pm.Model) -> Any:
    """Build step methods again for this model, since each has compiled its own model's density."""
    if isinstance(step, Sequence):
        return [_retargeted(each, model) for each in step]
    if isinstance(step, CompoundStep):
        return CompoundStep(_retargeted(step.methods, model))
    if not isinstance(step, _TEMPERABLE_STEPS):
        raise ValueError(
            f"a power cannot be applied to the step {step!r}, which is not an instance of one of "
            "PyMC's step methods. Write the power into the model, as a pm.Potential"
        )
    args, given = step.__getnewargs_ex__()  # what it was built from, which it keeps for pickling
    options = {key: x for key, x in given.items() if key not in ("model", "logp_dlogp_func")}
    if options["blocked"] == getattr(step, "default_blocked", True):
        del options["blocked"]  # PyMC filled it in, and a subclass may not take it
    with model:
        rebuilt = type(step)(*args, **options)
    rebuilt.sampling_state = step.sampling_state  # settings that were changed after it was built
    return rebuilt


def _restore_data(idata: xr.DataTree, model: pm.Model) -> None:
    """Give the draws the model's own data groups, since the tempered one observes less."""
    data = pm.to_inference_data(prior={}, model=model)
    for group in ("observed_data", "constant_data"):
        if group in data.children:
            idata[group] = data[group]
        elif group in idata.children:
            del idata[group]
