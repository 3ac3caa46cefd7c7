"""A marginal on the way from prior to posterior: its curve, its entropy and its divergence."""

from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.posterior.marginal import Marginal

MAX_STATES = 100_000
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


def common_states(marginals: list[Marginal]) -> Array:
    """Return the values that any of these marginals of a discrete variable gives mass to."""
    if marginals[0].labels is not None:
        return np.arange(len(marginals[0].labels), dtype=float)
    ends = [
        np.where(np.isfinite(end), end, m.ppf(q))
        for m in marginals
        for end, q in zip(m.support(), (_TAIL, 1 - 100 * _TAIL), strict=True)
    ]
    if np.ptp(ends) > MAX_STATES:
        raise NoExactSolution(
            f"{marginals[0].name} takes over {MAX_STATES:,} values: leave it out of var_names"
        )
    return np.arange(np.min(ends), np.max(ends) + 1)


def _along_last(query: Callable[[Array], Array], points: Array, ndim: int) -> Array:
    """Ask a marginal at points that run along a last axis, and not a first."""
    points = np.moveaxis(points, -1, 0) if points.ndim > 1 else points.reshape(-1, *[1] * ndim)
    return np.moveaxis(query(points), 0, -1)


def discrete_step(marginal: Marginal, prior: Marginal | None, share: float, states: Array) -> Step:
    """Describe share × marginal + (1 - share) × prior."""
    chances = _along_last(marginal.pmf, states, len(marginal.shape))
    before = (
        np.full(chances.shape, np.nan)
        if prior is None
        else _along_last(prior.pmf, states, len(marginal.shape))
    )
    chances = chances if share == 1 else share * chances + (1 - share) * before
    mean = chances @ states
    sd = np.sqrt(np.vecdot(chances, (states - mean[..., None]) ** 2))
    # Mass where the prior has none means only that the prior's window or digits ran out.
    divergence = np.where(
        (before == 0) & (chances < _TAIL), 0, special.rel_entr(chances, before)
    ).sum(axis=-1)
    divergence = np.where(np.isinf(divergence), np.nan, divergence)
    return Step(
        mean,
        sd,
        special.entr(chances).sum(axis=-1),
        divergence,
        np.broadcast_to(states, chances.shape),
        chances,
    )


def continuous_step(marginal: Marginal, log_prior: LogDensity | None, points: int) -> Step:
    """Describe a marginal. A figure that cannot be had exactly is NaN."""
    grid = _grid(marginal, points)
    entropy = divergence = np.full(marginal.shape, np.nan)
    with suppress(NoExactSolution):
        entropy = marginal.entropy()
        if log_prior is not None:
            divergence = np.maximum(-entropy - _expected(marginal, log_prior), 0)
    return Step(
        marginal.mean(),
        marginal.std(),
        entropy,
        divergence,
        grid,
        _along_last(marginal.pdf, grid, 0),
    )


def _grid(marginal: Marginal, points: int) -> Array:
    """Return points between which straight lines follow the density, whatever its shape."""
    shares = special.ndtr(np.linspace(-3.5, 3.5, points // 2))
    grid = _along_last(marginal.ppf, shares, len(marginal.shape))
    known = np.stack(
        [grid, *(_along_last(query, grid, 0) for query in (marginal.pdf, marginal.cdf))]
    )
    while (room := points - known.shape[-1]) > 0:  # halve the gaps whose area is furthest out
        x, density, mass = known
        misfit = np.abs(np.diff(x) * (density[..., 1:] + density[..., :-1]) / 2 - np.diff(mass))
        worst = np.argsort(-misfit)[
            ..., : min(room, 5 if misfit.max() > 1e-3 else room, misfit.shape[-1])
        ]
        x = (np.take_along_axis(x, worst, -1) + np.take_along_axis(x, worst + 1, -1)) / 2
        fresh = np.stack([x, *(_along_last(query, x, 0) for query in (marginal.pdf, marginal.cdf))])
        known = np.concatenate([known, fresh], axis=-1)
        known = np.take_along_axis(known, np.argsort(known[:1], axis=-1), -1)
    return known[0]


def _expected(marginal: Marginal, function: LogDensity) -> Array:
    return marginal._law.expected(function, np.arange(prod(marginal.shape))).reshape(marginal.shape)


def mixed_step(
    posterior: Marginal, prior: Marginal, log_prior: LogDensity, share: float, points: int
) -> Step:
    """Describe share × posterior + (1 - share) × prior, for a share strictly between 0 and 1."""

    def gain(elements: Array, x: Array) -> Array:
        return posterior._law.log_density(elements, x) - log_prior(elements, x)

    def log_ratio(elements: Array, x: Array) -> Array:
        # E_mixture[log(mixture / prior)], all as an expectation under the narrower posterior.
        gains = gain(elements, x)
        lift = np.logaddexp(0, gains + special.logit(share))
        return share * lift + (1 - share) * np.exp(np.log(lift) - gains)

    entropy = divergence = np.full(prior.shape, np.nan)
    with suppress(NoExactSolution):
        divergence = np.log1p(-share) + _expected(posterior, log_ratio)
        entropy = (
            (1 - share) * prior.entropy() - share * _expected(posterior, log_prior) - divergence
        )
    grid = np.sort(
        np.concatenate([_grid(prior, points // 2), _grid(posterior, points - points // 2)], axis=-1)
    )
    first, second = (_along_last(m.pdf, grid, 0) for m in (prior, posterior))
    with np.errstate(invalid="ignore"):
        mean = (1 - share) * prior.mean() + share * posterior.mean()
        var = (
            (1 - share) * prior.var()
            + share * posterior.var()
            + share * (1 - share) * (prior.mean() - posterior.mean()) ** 2
        )
    return Step(mean, np.sqrt(var), entropy, divergence, grid, (1 - share) * first + share * second)
