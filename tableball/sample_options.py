"""What the options of `pm.sample` mean for `tableball.sample`, whichever route it takes."""

import warnings
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

import pymc as pm
import xarray as xr
from pymc.step_methods import STEP_METHODS

from tableball.choices import Route, check_route
from tableball.graph.snapshot import Snapshot

_SAMPLE_PARAMETERS = tuple(signature(pm.sample).parameters)
_STEP_OPTIONS = ("target_accept", "max_treedepth", "early_max_treedepth", "step_scale")
# Options of pm.sample that pick a sampler, or that watch or store its chains.
_MCMC_OPTIONS = ("step", "nuts_sampler", "trace", "callback")
LOG_DENSITIES = {
    "log_likelihood": pm.compute_log_likelihood,
    "log_prior": pm.stats.compute_log_prior,
}
# The idata_kwargs that are applied here, so that they mean the same under every sampler.
OWN_IDATA_KWARGS = ("coords", "dims", *LOG_DENSITIES)


def wanted_names(snapshot: Snapshot, var_names: str | Sequence[str] | None) -> list[str] | None:
    """Check `var_names`, and return it as a list."""
    if var_names is None:
        return None
    names = [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))
    if not names:
        raise ValueError("var_names is empty; for every variable, leave it out")
    if missing := sorted(set(names).difference(snapshot.free, snapshot.deterministics)):
        raise ValueError(f"var_names has {missing}, which are not free variables or Deterministics")
    return names


def options_that_need_mcmc(
    route: Route | None, options: Mapping[str, Any], extras: Mapping[str, Any]
) -> list[str]:
    """List the options that were given and that only MCMC can honour."""
    check_route(route)
    asking = [name for name in _MCMC_OPTIONS if options.get(name) is not None]
    if not options.get("discard_tuned_samples", True):
        asking.append("discard_tuned_samples=False")
    asking += [name for name in ("save_warmup", "include_transformed") if extras.get(name)]
    if asking and route in ("exact", "importance"):
        raise ValueError(f"{asking[0]} asks for MCMC, but route is {route!r}")
    return ['route="mcmc"'] if route == "mcmc" else asking


def warn_of_unknown(options: Mapping[str, Any]) -> None:
    """Warn of options that `pm.sample` would have refused."""
    known = {*_SAMPLE_PARAMETERS, *_STEP_OPTIONS, *(step.name for step in STEP_METHODS)}
    if unknown := sorted(options.keys() - known):
        warnings.warn(f"{unknown} are not options of pm.sample, and were ignored", stacklevel=3)


def add_log_densities(idata: xr.DataTree, model: pm.Model, extras: Mapping[str, Any]) -> None:
    """Add the groups that were asked for. They are the model's own, whatever the power."""
    for group, compute in LOG_DENSITIES.items():
        if names := extras.get(group):
            compute(
                idata, var_names=None if names is True else names, model=model, progressbar=False
            )
