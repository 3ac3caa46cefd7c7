"""The two ways in: `solve` for the exact posterior, and `sample` for draws by the best route."""

import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

import pymc as pm
import xarray as xr
from pymc.step_methods import STEP_METHODS

from tableball.arguments import Seed, at_least
from tableball.errors import DivergentCorner, NoExactSolution, NoPosterior, reworded
from tableball.expr.kernels import Array
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot, whole_model
from tableball.mcmc import sample_by_mcmc
from tableball.planning.plan import Plan
from tableball.posterior.datatree import relabel
from tableball.posterior.posterior import Posterior, posterior_of
from tableball.posterior.tempering import Power, powers_by_name, tempered_likelihoods

# Under PyMC's logger, so that the route shows, or is silenced, along with PyMC's own messages.
_log = logging.getLogger("pymc.tableball")
_LOGGED_LINES = 20  # of the route, which has a line for each variable
_CHAINS = 4
_STEP_OPTIONS = ("target_accept", "max_treedepth", "early_max_treedepth", "step_scale")
# Options of pm.sample that pick a sampler, or that watch or store its chains.
_MCMC_OPTIONS = ("step", "nuts_sampler", "trace", "callback")
_LOG_DENSITIES = {
    "log_likelihood": pm.compute_log_likelihood,
    "log_prior": pm.stats.compute_log_prior,
}
# The idata_kwargs that are applied here, so that they mean the same under every sampler.
_OWN_IDATA_KWARGS = ("coords", "dims", *_LOG_DENSITIES)


def solve(model: pm.Model | None = None, *, power: Power = 1.0) -> Posterior:
    """Return the exact posterior of a PyMC model.

    Parameters
    ----------
    model : pymc.Model, optional
        By default, the model of the enclosing ``with`` block. It is not changed.
    power : float or mapping
        The power of the observed variables and Potentials. A mapping gives each name its own
        power, or an array with a weight for each observation.

    Returns
    -------
    Posterior

    Raises
    ------
    NoExactSolution
        If there is no exact route, or its accuracy or memory budget cannot be met.
    NoPosterior
        If the data are impossible, or the posterior is improper.

    Examples
    --------
    >>> with pm.Model():
    ...     _ = pm.Binomial("prizes", n=11, p=pm.Beta("p", 1, 1), observed=1)
    ...     print(solve().explain())
    p: Beta(2, 11), conjugate
    """
    snapshot = Snapshot.of(model)
    powers = _powers(snapshot, power)
    try:
        return posterior_of(read(snapshot), powers)
    except NoExactSolution as refusal:
        raise reworded(
            refusal, f"{refusal}\nFor draws from such a model, tableball.sample runs MCMC."
        ) from None


def plan(model: pm.Model | None = None, *, power: Power = 1.0) -> Plan:
    """Return how `solve` would treat each variable, and what that should cost. Nothing is solved.

    Parameters
    ----------
    model, power
        As for `solve`.

    Returns
    -------
    Plan
        Print it. If `solve` is sure to refuse, its ``refusal`` says why.

    Raises
    ------
    NoExactSolution
        If the model cannot be read.
    """
    snapshot = Snapshot.of(model)
    powers, reading = _powers(snapshot, power), read(snapshot)
    return Plan.of([*reading.priors, *tempered_likelihoods(reading, powers)])


def _powers(snapshot: Snapshot, power: Power) -> dict[str, Array]:
    return powers_by_name(power, [*snapshot.observed, *snapshot.potentials])


def sample(
    draws: int = 1000,
    *,
    chains: int | None = _CHAINS,
    model: pm.Model | None = None,
    power: Power = 1.0,
    random_seed: Seed = None,
    progressbar: bool = True,
    quiet: bool = False,
    var_names: str | Sequence[str] | None = None,
    idata_kwargs: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> xr.DataTree:
    """Draw from the posterior: exactly if the model can be solved, and otherwise by `pm.sample`.

    Parameters
    ----------
    draws, chains, model, random_seed, progressbar, quiet, var_names, idata_kwargs
        As for `pm.sample`.
    power : float or mapping
        As for `solve`.
    **kwargs
        Passed to `pm.sample`. MCMC is run if they pick a sampler (``step``, ``nuts_sampler``) or
        ask for what only its chains have (``trace``, ``callback``, the warm-up, transformed
        values). The rest only tune a sampler, and the exact route has no use for them.

    Returns
    -------
    DataTree
        The attribute ``route`` of the tree and of its ``posterior`` is ``"exact"`` or ``"mcmc"``,
        and ``route_details`` says how or why.

    Raises
    ------
    NoPosterior
        If the data are impossible, or the posterior is improper.

    Warns
    -----
    UserWarning
        If the posterior's mass diverges far from its mode, or if a chain never moved.
    """
    if hasattr(draws, "free_RVs"):
        raise TypeError("the first argument is the number of draws: write sample(model=model)")
    if not kwargs.get("return_inferencedata", True):
        raise ValueError(
            "tableball.sample always returns a DataTree; for a MultiTrace, use pm.sample"
        )
    model, extras = whole_model(model), idata_kwargs or {}
    snapshot = Snapshot.of(model)
    powers, wanted = _powers(snapshot, power), _wanted(snapshot, var_names)
    needed = wanted
    if wanted is not None and any(map(extras.get, _LOG_DENSITIES)):
        needed = list(dict.fromkeys([*wanted, *snapshot.free]))
    passed_on = {key: x for key, x in extras.items() if key not in _OWN_IDATA_KWARGS}

    idata = None
    if asking := _options_that_need_mcmc(kwargs, passed_on):
        details = f"{' and '.join(asking)} was given, which asks for MCMC"
    else:
        size = at_least(1, draws=draws), at_least(1, chains=_CHAINS if chains is None else chains)
        idata, details = _try_exact(snapshot, powers, *size, random_seed, needed)
    route = "mcmc" if idata is None else "exact"
    if not quiet:
        _log_route(route, details)
    if idata is None:
        kwargs.update(draws=draws, chains=chains, random_seed=random_seed, var_names=needed)
        kwargs.update(progressbar=progressbar, quiet=quiet, idata_kwargs=passed_on)
        idata = sample_by_mcmc(model, powers, **kwargs)
    else:
        _warn_of_unknown(kwargs)

    _add_log_densities(idata, model, extras)
    if needed != wanted:
        idata["posterior"] = idata["posterior"].to_dataset()[wanted]
    relabel(idata, snapshot, extras.get("dims") or {}, extras.get("coords") or {})
    for attrs in (idata.attrs, idata["posterior"].attrs):
        attrs.update(route=route, route_details=details)
    return idata


def _wanted(snapshot: Snapshot, var_names: str | Sequence[str] | None) -> list[str] | None:
    if var_names is None:
        return None
    names = [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))
    if not names:
        raise ValueError("var_names is empty; for every variable, leave it out")
    if missing := sorted(set(names).difference(snapshot.free, snapshot.deterministics)):
        raise ValueError(f"var_names has {missing}, which are not free variables or Deterministics")
    return names


def _options_that_need_mcmc(options: Mapping[str, Any], extras: Mapping[str, Any]) -> list[str]:
    asking = [name for name in _MCMC_OPTIONS if options.get(name) is not None]
    if not options.get("discard_tuned_samples", True):
        asking.append("discard_tuned_samples=False")
    return asking + [name for name in ("save_warmup", "include_transformed") if extras.get(name)]


def _try_exact(
    snapshot: Snapshot,
    powers: Mapping[str, Array],
    draws: int,
    chains: int,
    random_seed: Seed,
    var_names: Sequence[str] | None,
) -> tuple[xr.DataTree | None, str]:
    """Return exact draws and how they were made, or None and why there are none."""
    start = time.perf_counter()
    try:
        posterior = posterior_of(read(snapshot), powers)
        idata = posterior.sample(draws, chains, random_seed, var_names=var_names)
        details = posterior.explain()
    except NoPosterior:
        raise
    except NoExactSolution as refusal:
        if isinstance(refusal, DivergentCorner):  # no diagnostic of the chains will show it
            warnings.warn(str(refusal), stacklevel=3)
        return None, str(refusal)
    except Exception as failure:  # if the fault is the model's, PyMC will raise its own error
        return None, f"the exact route failed with {type(failure).__name__}: {failure}"
    idata["posterior"].attrs.update(sampling_time=time.perf_counter() - start, tuning_steps=0)
    return idata, details


def _log_route(route: str, details: str) -> None:
    if route == "exact":
        _log.info("Exact, independent draws:\n%s", "\n".join(details.splitlines()[:_LOGGED_LINES]))
    else:
        _log.info("No exact route taken, so sampling by MCMC: %s", details)


def _warn_of_unknown(options: Mapping[str, Any]) -> None:
    known = {*signature(pm.sample).parameters, *_STEP_OPTIONS, *(s.name for s in STEP_METHODS)}
    if unknown := sorted(options.keys() - known):
        warnings.warn(f"{unknown} are not options of pm.sample, and were ignored", stacklevel=3)


def _add_log_densities(idata: xr.DataTree, model: pm.Model, extras: Mapping[str, Any]) -> None:
    """Add the groups that were asked for. They are the model's own, whatever the power."""
    for group, compute in _LOG_DENSITIES.items():
        if names := extras.get(group):
            compute(
                idata, var_names=None if names is True else names, model=model, progressbar=False
            )
