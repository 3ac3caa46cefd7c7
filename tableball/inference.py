"""The two ways in: `solve` for the exact posterior, and `sample` for draws by the best route."""

import logging
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import pymc as pm
import xarray as xr

from tableball import limits
from tableball.arguments import Seed, at_least
from tableball.choices import Route, sampling_for, sampling_for_draws
from tableball.errors import NoExactSolution, attempt, reworded
from tableball.expr.kernels import Array
from tableball.graph.bambi_terms import BambiModel, is_bambi, refuse_options_of_fit
from tableball.graph.reading import Reading, read
from tableball.graph.snapshot import Snapshot, is_model, whole_model
from tableball.independent_draws import DrawingJob, with_route
from tableball.integrate.sampling import Sampling
from tableball.mcmc import sample_by_mcmc
from tableball.planning.plan import Plan
from tableball.posterior.building import posterior_of
from tableball.posterior.datatree import relabel
from tableball.posterior.posterior import Posterior
from tableball.posterior.tempering import Power, powers_by_name, tempered_likelihoods
from tableball.sample_options import (
    LOG_DENSITIES,
    OWN_IDATA_KWARGS,
    add_log_densities,
    options_that_need_mcmc,
    wanted_names,
    warn_of_unknown,
)

# Under PyMC's logger, so that the route shows, or is silenced, along with PyMC's own messages.
_log = logging.getLogger("pymc.tableball")
_LOGGED_LINES = 20  # of the route, which has a line for each variable
_CHAINS = 4


def solve(
    model: pm.Model | BambiModel | None = None,
    *,
    power: Power = 1.0,
    tolerance: float | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Posterior:
    """Return the posterior of a model: exactly or, if allowed, to a stated error.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model of the enclosing ``with`` block. It is not changed, except that a
        Bambi model is built if need be. Its results are in the terms of its own ``fit()``.
    power : float or mapping
        The power of the observed variables and Potentials. A mapping gives each name its own
        power, or an array with a weight for each observation.
    tolerance : float, optional
        Allows importance sampling, until no mean or quantile has a standard error of more than
        so many posterior standard deviations; 0.01 suits most work. It is used where there is no
        exact route, or where that is slow and the density is known to have one mode.
    random_seed : int or numpy.random.Generator, optional
        For importance sampling. The default is fixed, so that a solve repeats.
    progressbar : bool
        Whether to show one, if importance sampling takes more than two seconds.

    Returns
    -------
    Posterior

    Raises
    ------
    NoExactSolution
        If no route that is allowed applies, or its accuracy or its budget cannot be met.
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
    powers, sampling = _powers(snapshot, power), sampling_for(tolerance, random_seed, progressbar)
    reading = None
    try:
        reading = read(snapshot)
        return posterior_of(reading, powers, sampling=sampling)
    except NoExactSolution as refusal:
        advice = "For draws from such a model, tableball.sample runs MCMC."
        if sampling is None and reading is not None and _could_be_sampled(reading, powers):
            advice = (
                f"With tolerance={limits.DEFAULT_TOLERANCE}, solve tries importance sampling. "
                "For draws, tableball.sample tries that too, and otherwise runs MCMC."
            )
        raise reworded(refusal, f"{refusal}\n{advice}") from None


def _plan(reading: Reading, powers: Mapping[str, Array], sampling: Sampling | None) -> Plan:
    return Plan.of([*reading.priors, *tempered_likelihoods(reading, powers)]).allowing(sampling)


def _could_be_sampled(reading: Reading, powers: Mapping[str, Array]) -> bool:
    found = attempt(_plan, reading, powers, Sampling(limits.DEFAULT_TOLERANCE))
    return isinstance(found, Plan) and found.route == "importance" and found.refusal is None


def plan(
    model: pm.Model | BambiModel | None = None,
    *,
    power: Power = 1.0,
    tolerance: float | None = None,
) -> Plan:
    """Return how `solve` would treat each variable, and what that should cost. Nothing is solved.

    Parameters
    ----------
    model, power, tolerance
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
    return _plan(reading, powers, sampling_for(tolerance))


def _powers(snapshot: Snapshot, power: Power) -> dict[str, Array]:
    return powers_by_name(power, [*snapshot.observed, *snapshot.potentials])


def sample(
    draws: int = 1000,
    *,
    chains: int | None = _CHAINS,
    model: pm.Model | BambiModel | None = None,
    power: Power = 1.0,
    route: Route | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    quiet: bool = False,
    var_names: str | Sequence[str] | None = None,
    idata_kwargs: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> xr.DataTree:
    """Draw from the posterior: independently if the model can be solved, or else by `pm.sample`.

    Parameters
    ----------
    draws, chains, model, random_seed, progressbar, quiet, var_names, idata_kwargs
        As for `pm.sample`. The model may also be Bambi's, and the draws are then laid out as its
        ``fit()`` lays them out, on every route.
    power : float or mapping
        As for `solve`.
    route : {"exact", "importance", "mcmc"}, optional
        Insists on one route, and raises if it fails. By default they are tried in that order, but
        importance sampling comes first where quadrature would be slow and there is one mode. Its
        bias is held to 0.01 sd for 4,000 draws, and to less for more. Unless one is insisted on, a
        route is given up if it would take much longer than MCMC.
    **kwargs
        Passed to `pm.sample`. MCMC is run if they pick a sampler (``step``, ``nuts_sampler``) or
        ask for what only its chains have (``trace``, ``callback``, the warm-up, transformed
        values). ``cores`` limits the threads on every route. The rest only tune a sampler.

    Returns
    -------
    DataTree
        The attribute ``route`` of the tree and of its ``posterior`` names the route taken,
        and ``route_details`` says how or why.

    Raises
    ------
    NoPosterior
        If the data are impossible, or the posterior is improper.
    NoExactSolution
        If `route` insists on a route that fails.

    Warns
    -----
    UserWarning
        If the posterior's mass diverges far from its mode, or if a chain never moved.
    """
    if is_model(draws):
        raise TypeError("the first argument is the number of draws: write sample(model=model)")
    if not kwargs.get("return_inferencedata", True):
        raise ValueError(
            "tableball.sample always returns a DataTree; for a MultiTrace, use pm.sample"
        )
    if is_bambi(model):
        refuse_options_of_fit(kwargs)
    model, extras = whole_model(model), idata_kwargs or {}
    snapshot = Snapshot.of(model)
    powers, wanted = _powers(snapshot, power), wanted_names(snapshot, var_names)
    needed = wanted
    if wanted is not None and any(map(extras.get, LOG_DENSITIES)):
        needed = list(dict.fromkeys([*wanted, *snapshot.free]))
    passed_on = {key: x for key, x in extras.items() if key not in OWN_IDATA_KWARGS}

    def by_mcmc(why: str) -> xr.DataTree:
        if not quiet:
            _log.info("No exact route taken, so sampling by MCMC: %s", why)
        kwargs.update(draws=draws, chains=chains, random_seed=random_seed, var_names=needed)
        kwargs.update(progressbar=progressbar, quiet=quiet, idata_kwargs=passed_on)
        return with_route(sample_by_mcmc(model, powers, **kwargs), "mcmc", why)

    if asking := options_that_need_mcmc(route, kwargs, passed_on):
        idata = by_mcmc(f"{' and '.join(asking)} was given, which asks for MCMC")
    else:
        size = at_least(1, draws=draws), at_least(1, chains=_CHAINS if chains is None else chains)
        sampling = sampling_for_draws(route, prod(size), bool(progressbar) and not quiet)
        job = DrawingJob(snapshot, powers, sampling, size, random_seed, needed, kwargs.get("cores"))
        idata = job.draw() if route else job.draw_or(by_mcmc)
    if idata.attrs["route"] != "mcmc":
        if not quiet:
            _log_route(idata.attrs["route"], idata.attrs["route_details"])
        warn_of_unknown(kwargs)

    add_log_densities(idata, model, extras)
    if needed != wanted:
        idata["posterior"] = idata["posterior"].to_dataset()[wanted]
    relabel(idata, snapshot, extras.get("dims") or {}, extras.get("coords") or {})
    return with_route(idata, idata.attrs["route"], idata.attrs["route_details"])


def _log_route(route: str, details: str) -> None:
    kind = (
        "Exact, independent draws"
        if route == "exact"
        else "Independent draws, by importance sampling"
    )
    _log.info("%s:\n%s", kind, "\n".join(details.splitlines()[:_LOGGED_LINES]))
