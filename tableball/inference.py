"""The two ways in: `solve` for the exact posterior, and `sample` for draws by the best route."""

import logging
import time
import warnings
from inspect import signature
from typing import Any

import pymc as pm
import xarray as xr
from pymc.step_methods import STEP_METHODS

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot, whole_model
from tableball.mcmc import sample_by_mcmc
from tableball.posterior.posterior import Posterior, Seed
from tableball.posterior.tempering import Power, powers_by_name

# Under PyMC's logger, so that the route shows, or is silenced, along with PyMC's own messages.
_log = logging.getLogger("pymc.tableball")
_STEP_OPTIONS = ("target_accept", "max_treedepth", "early_max_treedepth", "step_scale")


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
        return Posterior._of(read(snapshot), powers)
    except NoExactSolution as refusal:
        raise NoExactSolution(
            f"{refusal}\nFor draws from such a model, tableball.sample runs MCMC."
        ) from None


def _powers(snapshot: Snapshot, power: Power) -> dict[str, Array]:
    return powers_by_name(power, [*snapshot.observed, *snapshot.potentials])


def sample(
    draws: int = 1000,
    *,
    chains: int | None = 4,
    model: pm.Model | None = None,
    power: Power = 1.0,
    random_seed: Seed = None,
    progressbar: bool = True,
    **kwargs: Any,
) -> xr.DataTree:
    """Draw from the posterior: exactly if the model can be solved, and otherwise by `pm.sample`.

    Parameters
    ----------
    draws, chains, model, random_seed, progressbar
        As for `pm.sample`.
    power : float or mapping
        As for `solve`.
    **kwargs
        Passed to `pm.sample`. The exact route honours ``var_names`` and the ``log_likelihood`` and
        ``log_prior`` of ``idata_kwargs``, and has no use for the rest.

    Returns
    -------
    DataTree
        The attribute ``route`` of the tree and of its ``posterior`` is ``"exact"`` or ``"mcmc"``,
        and ``route_details`` says how or why.

    Raises
    ------
    NoPosterior
        If the data are impossible, or the posterior is improper.
    """
    if hasattr(draws, "free_RVs"):
        raise TypeError("the first argument is the number of draws: write sample(model=model)")
    if not kwargs.get("return_inferencedata", True):
        raise ValueError(
            "tableball.sample always returns a DataTree; for a MultiTrace, use pm.sample"
        )
    start, model = time.perf_counter(), whole_model(model)
    snapshot = Snapshot.of(model)
    powers = _powers(snapshot, power)
    try:
        posterior = Posterior._of(read(snapshot), powers)
        idata = posterior.sample(draws, 4 if chains is None else chains, random_seed)
    except NoExactSolution as refusal:
        route, details = "mcmc", str(refusal)
        _log.info("No exact route, so sampling by MCMC: %s", details)
    else:
        route, details = "exact", posterior.explain()
        _log.info("Exact, independent draws:\n%s", "\n".join(details.splitlines()[:20]))
        idata["posterior"].attrs |= {
            "sampling_time": time.perf_counter() - start,
            "tuning_steps": 0,
        }
        _apply_options(idata, model, kwargs)
    if route == "mcmc":  # outside the handler, so that PyMC's own errors come without our refusal
        options = {"chains": chains, "random_seed": random_seed, "progressbar": progressbar}
        idata = sample_by_mcmc(model, powers, draws=draws, **options, **kwargs)
    for attrs in (idata.attrs, idata["posterior"].attrs):
        attrs.update(route=route, route_details=details)
    return idata


def _apply_options(idata: xr.DataTree, model: pm.Model, options: dict[str, Any]) -> None:
    known = {*signature(pm.sample).parameters, *_STEP_OPTIONS}
    if unknown := sorted(options.keys() - known - {step.name for step in STEP_METHODS}):
        warnings.warn(f"{unknown} are not options of pm.sample, and were ignored", stacklevel=3)
    extras = options.get("idata_kwargs") or {}
    for group, compute in (
        ("log_likelihood", pm.compute_log_likelihood),
        ("log_prior", pm.stats.compute_log_prior),
    ):
        if wanted := extras.get(group):
            compute(
                idata, var_names=None if wanted is True else wanted, model=model, progressbar=False
            )
    if (names := options.get("var_names")) is not None:
        if missing := set(names).difference(idata["posterior"].data_vars):
            raise ValueError(
                f"var_names has {sorted(missing)}, which are not free variables or Deterministics"
            )
        idata["posterior"] = idata["posterior"].to_dataset()[list(names)]
