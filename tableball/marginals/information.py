"""A marginal on the way from prior to posterior: its curve, its entropy and its divergence."""

from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball import limits
from tableball.errors import BudgetExceeded, NoExactSolution
from tableball.expr.kernels import Array
from tableball.marginals.distribution import selected
from tableball.marginals.marginal import Marginal

_TAIL = 1e-15

type LogDensity = Callable[[Array, Array], Array]
"""Takes flat arrays of elements and points."""


class Step(NamedTuple):
    """One variable at one step. The grid and the density have one more axis, last."""

    mean: Array
    sd: Array
    entropy: Array
    kl_divergence: Array
    grid: Array
    density: Array


def picked(marginal: Marginal, places: Array) -> Marginal:
    """Return the marginal of the elements at these flat positions, in the shape of `places`."""
    coords = {f"{marginal.name}_dim_{i}": np.arange(n) for i, n in enumerate(places.shape)}
    law = selected(marginal.distribution, places)
    return Marginal(marginal.name, law, marginal.bounds, coords, marginal.labels)


def common_states(marginals: list[Marginal]) -> Array:
    """Return the values that any of these marginals of a discrete variable gives mass to."""
    if marginals[0].labels is not None:
        return np.arange(len(marginals[0].labels), dtype=float)
    ends = [
        np.where(np.isfinite(end), end, m.ppf(q))
        for m in marginals
        for end, q in zip(m.support(), (_TAIL, 1 - 100 * _TAIL), strict=True)
    ]
    if np.ptp(ends) > limits.MAX_PATH_STATES:
        raise BudgetExceeded(
            f"{marginals[0].name} takes over {limits.MAX_PATH_STATES:,} values: "
            "leave it out of var_names"
        )
    return np.arange(np.min(ends), np.max(ends) + 1)


def _along_last(query: Callable[[Array], Array], points: Array, ndim: int) -> Array:
    """Ask a marginal at points that run along a last axis, and not a first."""
    points = np.moveaxis(points, -1, 0) if points.ndim > 1 else points.reshape(-1, *[1] * ndim)
    return np.moveaxis(query(points), 0, -1)


def discrete_step(marginal: Marginal, prior: Marginal | None, share: float, states: Array) -> Step:
    """Describe share × marginal + (1 - share) × prior."""
    chances = _along_last(marginal.pmf, states, len(marginal.shape))
    before = np.nan if prior is None else _along_last(prior.pmf, states, len(marginal.shape))
    chances = chances if share == 1 else share * chances + (1 - share) * before
    mean = chances @ states
    sd = np.sqrt(np.vecdot(chances, (states - mean[..., None]) ** 2))
    # Mass where the prior has none means only that the prior's window or digits ran out.
    divergence = np.where(
        (before == 0) & (chances < _TAIL), 0, special.rel_entr(chances, before)
    ).sum(axis=-1)
    divergence = np.where(np.isinf(divergence), np.nan, divergence)
    entropy = special.entr(chances).sum(axis=-1)
    return Step(mean, sd, entropy, divergence, np.broadcast_to(states, chances.shape), chances)


def continuous_step(marginal: Marginal, log_prior: LogDensity | None, points: int) -> Step:
    """Describe a marginal. A figure that cannot be had exactly is NaN."""
    grid = _grid(marginal, points)
    entropy = divergence = np.full(marginal.shape, np.nan)
    with suppress(NoExactSolution):
        entropy = marginal.entropy()
        if log_prior is not None:
            divergence = np.maximum(-entropy - _expected(marginal, log_prior), 0)
    density = _along_last(marginal.pdf, grid, 0)
    return Step(marginal.mean(), marginal.std(), entropy, divergence, grid, density)


def _grid(marginal: Marginal, points: int) -> Array:
    """Return points between which straight lines follow the density, whatever its shape."""

    def measured(x: Array) -> Array:
        return np.stack([x, _along_last(marginal.pdf, x, 0), _along_last(marginal.cdf, x, 0)])

    shares = special.ndtr(np.linspace(-3.5, 3.5, points // 2))
    known = measured(_along_last(marginal.ppf, shares, len(marginal.shape)))
    while (room := points - known.shape[-1]) > 0:  # halve the gaps whose area is furthest out
        x, density, mass = known
        misfit = np.abs(np.diff(x) * (density[..., 1:] + density[..., :-1]) / 2 - np.diff(mass))
        worst = np.argsort(-misfit)[..., : min(room, 5) if misfit.max() > 1e-3 else room]
        x = (np.take_along_axis(x, worst, -1) + np.take_along_axis(x, worst + 1, -1)) / 2
        known = np.concatenate([known, measured(x)], axis=-1)
        known = np.take_along_axis(known, np.argsort(known[:1], axis=-1), -1)
    return known[0]


def _expected(marginal: Marginal, function: LogDensity) -> Array:
    return marginal.distribution.expected(function, np.arange(prod(marginal.shape))).reshape(
        marginal.shape
    )


def mixed_steps(
    posterior: Marginal, prior: Marginal, log_prior: LogDensity, shares: Array, points: int
) -> list[Step]:
    """Describe share × posterior + (1 - share) × prior, for shares strictly between 0 and 1."""
    share = shares.reshape(-1, *[1] * len(prior.shape))
    entropy = divergence = np.full((len(shares), *prior.shape), np.nan)
    with suppress(NoExactSolution):
        divergence = _mixed_divergence(posterior, log_prior, shares)
        cross = (1 - share) * prior.entropy() - share * _expected(posterior, log_prior)
        entropy = cross - divergence
    with np.errstate(invalid="ignore"):
        mean = (1 - share) * prior.mean() + share * posterior.mean()
        between = share * (1 - share) * (prior.mean() - posterior.mean()) ** 2
        sd = np.sqrt((1 - share) * prior.var() + share * posterior.var() + between)
    halves = _grid(prior, points // 2), _grid(posterior, points - points // 2)
    grid = np.sort(np.concatenate(halves, axis=-1))
    before, after = (_along_last(marginal.pdf, grid, 0) for marginal in (prior, posterior))
    return [
        Step(mean[i], sd[i], entropy[i], divergence[i], grid, (1 - t) * before + t * after)
        for i, t in enumerate(shares)
    ]


def _mixed_divergence(posterior: Marginal, log_prior: LogDensity, shares: Array) -> Array:
    """Return E[log(mixture / prior)] at every share, as one mean under the narrower posterior."""
    size = prod(posterior.shape)

    def log_ratio(pairs: Array, x: Array) -> Array:
        share, elements = shares[pairs // size], pairs % size
        gain = posterior.distribution.log_density(elements, x) - log_prior(elements, x)
        lift = np.logaddexp(0, gain + special.logit(share))
        return np.log1p(-share) + share * lift + (1 - share) * np.exp(np.log(lift) - gain)

    places = np.tile(np.arange(size), len(shares)).reshape(-1, *posterior.shape)
    return _expected(picked(posterior, places), log_ratio)
