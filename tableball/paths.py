"""Paths from the prior to the posterior, as labelled data."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from tableball.choices import sampling_for
from tableball.errors import NoPosterior, Refusal, attempt
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import PointDict, evaluate
from tableball.graph.bambi_terms import BambiModel
from tableball.graph.batches import rows_of
from tableball.graph.reading import Reading, read
from tableball.graph.snapshot import Snapshot, is_model
from tableball.marginals import information
from tableball.marginals.distribution import ElementFunction
from tableball.marginals.information import Step
from tableball.posterior import Marginal, Posterior
from tableball.posterior.building import posterior_of, prior_of
from tableball.posterior.datatree import LIBRARY
from tableball.posterior.tempering import powers_by_name

type Names = str | Sequence[str] | None

DENSITY_POINTS = 200  # at which a continuous marginal is given, which is enough for a smooth plot


def power_path(
    powers: ArrayLike,
    model: pm.Model | BambiModel | None = None,
    *,
    of: Names = None,
    var_names: Names = None,
    tolerance: float | None = None,
) -> xr.DataTree:
    """Return the posteriors prior × likelihood^t along a range of powers: the geometric path.

    Parameters
    ----------
    powers : array_like
        The values of t, each at least 0.
    model : pymc.Model or bambi.Model, optional
    of : str or sequence of str, optional
        The observed variables and Potentials to temper, by default all. The others count in full.
    var_names : str or sequence of str, optional
        The free variables to describe, by default all.
    tolerance : float, optional
        As for `solve`. Each step then takes its own route.

    Returns
    -------
    DataTree
        Along the dim ``power``. The root holds ``log_normaliser``, which is NaN under an improper
        prior. The groups ``mean``, ``sd``, ``entropy`` and ``kl_divergence`` (from the prior, in
        nats) have each variable's elements. ``density`` has each marginal at the values in
        ``grid``, along a last dim: ``NAME_state`` if discrete, and otherwise ``NAME_point``. An
        entropy or divergence that cannot be had to the stated accuracy is NaN. The root also holds
        each step's ``numerical_error`` and ``log_normaliser_error``. Its attribute ``route`` is
        ``"importance"`` if that of any step is, and otherwise ``"exact"``.
    """
    steps, reading = _steps("powers", powers), read(Snapshot.of(model))
    names = _chosen("of", of, [factor.name for factor in reading.likelihoods])
    return _tempered_path(
        reading, "power", steps, lambda t: dict.fromkeys(names, t), var_names, tolerance
    )


def data_path(
    rows: ArrayLike,
    model: pm.Model | BambiModel | None = None,
    *,
    of: Names = None,
    var_names: Names = None,
    tolerance: float | None = None,
) -> xr.DataTree:
    """Return the posteriors after the first n observations, for each n in `rows`.

    Observations are counted along the first axis of each observed variable in `of`, missing ones
    included. The rest is as for `power_path`, with the dim ``rows``, and ``log_normaliser`` is the
    log evidence so far.
    """
    steps, reading = _steps("rows", rows), read(Snapshot.of(model))
    names = _chosen("of", of, list(reading.snapshot.observed))
    counted = {f.name: rows_of(reading, f) for f in reading.likelihoods if f.name in names}
    most = max((length for _, length in counted.values()), default=0)
    if (steps != np.floor(steps)).any() or steps.max() > most:
        raise ValueError(f"rows must be whole numbers up to {most}, the number of rows observed")

    def weights(count: float) -> dict[str, ArrayLike]:
        return {name: row < count for name, (row, _) in counted.items()}

    return _tempered_path(reading, "rows", steps.astype(int), weights, var_names, tolerance)


def mixture_path(
    shares: ArrayLike,
    model: pm.Model | BambiModel | None = None,
    *,
    var_names: Names = None,
    tolerance: float | None = None,
) -> xr.DataTree:
    """Return the mixtures (1 - t) × prior + t × posterior, for each t in `shares`.

    The result is as for `power_path`, with the dim ``share``. Its ``log_normaliser`` is 0.
    """
    steps, reading = _steps("shares", shares), read(Snapshot.of(model))
    if steps.max() > 1:
        raise ValueError(f"shares must lie between 0 and 1, not at {steps.max()}")
    posterior = posterior_of(reading, {}, sampling=sampling_for(tolerance))
    prior = prior_of(posterior)

    def describe(name: str) -> list[Step]:
        before, after = prior[name], posterior[name]
        if after.discrete:
            states = information.common_states([before, after])
            return [information.discrete_step(after, before, share, states) for share in steps]
        log_prior, inner = _log_prior(prior, before), steps[(steps > 0) & (steps < 1)]
        found = {
            share: information.continuous_step(end, log_prior, DENSITY_POINTS)
            for share, end in enumerate([before, after])
            if share in steps
        }
        if inner.size:
            mixed = information.mixed_steps(after, before, log_prior, inner, DENSITY_POINTS)
            found |= zip(inner, mixed, strict=True)
        return [found[share] for share in steps]

    errors = (1 - steps) * prior.numerical_error + steps * posterior.numerical_error
    zeros = np.zeros(len(steps))
    root = _root("share", steps, [prior, posterior], zeros, zeros, errors)
    return _tree(posterior, root, describe, var_names)


def _steps(name: str, values: ArrayLike) -> Array:
    if is_model(values):
        raise TypeError(f"give the {name} first and the model second")
    steps = np.atleast_1d(np.array(values, dtype=float))
    if steps.ndim > 1 or not steps.size or not (np.isfinite(steps) & (steps >= 0)).all():
        raise ValueError(f"{name} must be a sequence of numbers that are finite and at least 0")
    return steps


def _chosen(argument: str, names: Names, known: list[str]) -> list[str]:
    if names is None:
        return known
    chosen = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in chosen if name not in known]:
        raise ValueError(f"{argument} has {unknown[0]!r}, which is not one of {known}")
    return chosen


def _tempered_path(
    reading: Reading,
    dim: str,
    steps: Array,
    power_at: Callable[[float], Mapping[str, ArrayLike]],
    var_names: Names,
    tolerance: float | None,
) -> xr.DataTree:
    names, sampling = [factor.name for factor in reading.likelihoods], sampling_for(tolerance)
    posteriors: list[Posterior] = []
    for step in steps:
        powers = powers_by_name(power_at(step), names)
        previous = posteriors[-1] if posteriors else None  # whose plan is used again
        try:
            posteriors.append(posterior_of(reading, powers, previous, sampling))
        except NoPosterior as failure:
            raise NoPosterior(f"at {dim} {step}, {failure}") from None
    prior = _solved_prior(posteriors[0])

    def describe(name: str) -> list[Step]:
        marginals = [posterior[name] for posterior in posteriors]
        outcome = None if prior is None else attempt(prior.__getitem__, name)
        before = None if isinstance(outcome, Refusal) else outcome
        if marginals[0].discrete:
            states = information.common_states(marginals)
            return [
                information.discrete_step(marginal, before, 1, states) for marginal in marginals
            ]
        log_prior = None if prior is None or before is None else _log_prior(prior, before)
        return [
            information.continuous_step(marginal, log_prior, DENSITY_POINTS)
            for marginal in marginals
        ]

    figures = [(p.log_evidence, p.log_evidence_error, p.numerical_error) for p in posteriors]
    root = _root(dim, steps, posteriors, *np.array(figures, dtype=float).T)
    return _tree(posteriors[-1], root, describe, var_names)


def _solved_prior(posterior: Posterior) -> Posterior | None:
    """Return the prior, or None if it is improper or refused. Divergences from it are then NaN."""
    try:
        prior = attempt(prior_of, posterior)
    except NoPosterior:
        return None
    return None if isinstance(prior, Refusal) else prior


def _log_prior(prior: Posterior, marginal: Marginal) -> ElementFunction:
    """Return the prior's log density: its own formula if it has one, which holds in far tails."""
    factor = next((f for f in prior.solution.leaves.values() if f.name == marginal.name), None)
    if (
        factor is None
        or factor.variables != {factor.variable}
        or factor.log_density.shape != marginal.shape
    ):
        return marginal.distribution.log_density

    def log_density(elements: Array, x: Array) -> Array:
        point: PointDict = {
            variable: np.broadcast_to(x, (*marginal.shape, len(x))) for variable in factor.variables
        }
        logs = flatten(evaluate([factor.log_density], point)[0], 1)
        return np.broadcast_to(logs, (len(logs), len(x)))[elements, np.arange(len(x))]

    return log_density


def _root(
    dim: str,
    steps: Array,
    solved: Sequence[Posterior],
    logs: Array,
    log_errors: Array,
    errors: Array,
) -> xr.Dataset:
    """Return what a path says of each step as a whole, and of the route."""
    figures = {
        "log_normaliser": (dim, logs),
        "log_normaliser_error": (dim, np.where(np.isnan(logs), np.nan, log_errors)),
        "numerical_error": (dim, errors),
    }
    route = "exact" if all(posterior.route == "exact" for posterior in solved) else "importance"
    return xr.Dataset(figures, {dim: steps}, {"step_dim": dim, "route": route, **LIBRARY})


def _tree(
    posterior: Posterior,
    root: xr.Dataset,
    describe: Callable[[str], Iterable[Step]],
    var_names: Names,
) -> xr.DataTree:
    """Lay out each variable's steps as `power_path` describes."""
    dim = root.attrs["step_dim"]
    steps = root[dim].values
    groups: dict[str, dict[str, xr.DataArray]] = {field: {} for field in Step._fields}
    for name in _chosen("var_names", var_names, posterior.var_names):
        marginal = posterior[name]
        by_field = zip(*describe(name), strict=True)
        columns = Step(*map(np.array, by_field))
        if dim in marginal.dims:
            raise ValueError(f"{name} has a dim named {dim!r}, which the path needs for its steps")
        last = {f"{name}_point": np.arange(DENSITY_POINTS)}
        if marginal.discrete:
            values = columns.grid.reshape(-1, columns.grid.shape[-1])[0].astype(int)
            last = {
                f"{name}_state": values if marginal.labels is None else np.array(marginal.labels)
            }
        for field, column in columns._asdict().items():
            coords = {dim: steps} | marginal.coords | (last if field in ("grid", "density") else {})
            groups[field][name] = xr.DataArray(column, coords, tuple(coords))
    return xr.DataTree.from_dict(
        {"/": root} | {field: xr.Dataset(arrays) for field, arrays in groups.items()}
    )
