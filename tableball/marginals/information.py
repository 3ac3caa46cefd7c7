"""A marginal at each step from prior to posterior: its density, entropy and KL divergence.

An entropy or a divergence that is refused is NaN, as the functions in `tableball.paths` promise.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball import limits
from tableball.errors import BudgetExceeded, NotConverged, Refusal, attempt
from tableball.expr.kernels import Array
from tableball.marginals.by_element import ByElement
from tableball.marginals.distribution import ElementFunction
from tableball.marginals.marginal import Marginal

LOWER_TAIL_LEFT_OUT = 1e-15  # of an unbounded count's mass
UPPER_TAIL_LEFT_OUT = 1e-13  # which is more, since a cdf near one has fewer digits
GRID_SCORE = 3.5  # a grid spans the quantiles of this normal score, on each side
MAX_MISFIT = 1e-3  # of the area between two points, above which the worst gaps are halved first
GAPS_AT_ONCE = 5  # that are halved while some are that far out
SAMPLED_SCORES = np.linspace(-4.5, 4.5, 73)  # for a mean under a sampled marginal
MAX_UNKNOWN_MASS = 1e-4  # at those scores, where a log density may be too far out to be known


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
    distribution = ByElement.selecting(marginal.distribution, places)
    return Marginal(
        marginal.name, distribution, marginal.bounds, coords, marginal.labels, marginal.route
    )


def common_states(marginals: list[Marginal]) -> Array:
    """Return the values that any of these marginals of a discrete variable gives mass to."""
    if marginals[0].labels is not None:
        return np.arange(len(marginals[0].labels), dtype=float)
    ends = [
        np.where(np.isfinite(end), end, m.ppf(q))
        for m in marginals
        for end, q in zip(m.support(), (LOWER_TAIL_LEFT_OUT, 1 - UPPER_TAIL_LEFT_OUT), strict=True)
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
    pmf = _along_last(marginal.pmf, states, len(marginal.shape))
    prior_pmf = np.nan if prior is None else _along_last(prior.pmf, states, len(marginal.shape))
    if share != 1:
        pmf = share * pmf + (1 - share) * prior_pmf
    mean = pmf @ states
    sd = np.sqrt(np.vecdot(pmf, (states - mean[..., None]) ** 2))
    # Mass where the prior has none means only that the prior's window or digits ran out.
    negligible = (prior_pmf == 0) & (pmf < LOWER_TAIL_LEFT_OUT)
    divergence = np.where(negligible, 0, special.rel_entr(pmf, prior_pmf)).sum(axis=-1)
    divergence = np.where(np.isinf(divergence), np.nan, divergence)
    entropy = special.entr(pmf).sum(axis=-1)
    return Step(mean, sd, entropy, divergence, np.broadcast_to(states, pmf.shape), pmf)


def continuous_step(marginal: Marginal, log_prior: ElementFunction | None, points: int) -> Step:
    """Describe a marginal, with its density at so many points."""
    grid = _grid(marginal, points)
    entropy = _or_nan(attempt(marginal.entropy), marginal.shape)
    divergence = np.full(marginal.shape, np.nan)
    if log_prior is not None and not np.isnan(entropy).all():
        cross_entropy = -_or_nan(attempt(_expected, marginal, log_prior), marginal.shape)
        divergence = np.maximum(cross_entropy - entropy, 0)
    density = _along_last(marginal.pdf, grid, 0)
    return Step(marginal.mean(), marginal.std(), entropy, divergence, grid, density)


def _or_nan(outcome: Array | Refusal, shape: tuple[int, ...]) -> Array:
    return np.full(shape, np.nan) if isinstance(outcome, Refusal) else outcome


def _grid(marginal: Marginal, points: int) -> Array:
    """Return points between which straight lines follow the density, whatever its shape.

    Half are quantiles. The rest halve the gaps where a trapezoid's area is furthest from the mass.
    """

    def with_pdf_and_cdf(x: Array) -> Array:
        return np.stack([x, _along_last(marginal.pdf, x, 0), _along_last(marginal.cdf, x, 0)])

    q = special.ndtr(np.linspace(-GRID_SCORE, GRID_SCORE, points // 2))
    known = with_pdf_and_cdf(_along_last(marginal.ppf, q, len(marginal.shape)))
    while (room := points - known.shape[-1]) > 0:
        x, pdf, cdf = known
        trapezoids = np.diff(x) * (pdf[..., 1:] + pdf[..., :-1]) / 2
        misfit = np.abs(trapezoids - np.diff(cdf))
        count = min(room, GAPS_AT_ONCE) if misfit.max() > MAX_MISFIT else room
        worst = np.argsort(-misfit)[..., :count]
        middles = (np.take_along_axis(x, worst, -1) + np.take_along_axis(x, worst + 1, -1)) / 2
        known = np.concatenate([known, with_pdf_and_cdf(middles)], axis=-1)
        known = np.take_along_axis(known, np.argsort(known[:1], axis=-1), -1)
    return known[0]


def _expected(marginal: Marginal, function: ElementFunction) -> Array:
    elements = np.arange(prod(marginal.shape))
    if marginal.route == "exact":
        return marginal.distribution.expected(function, elements).reshape(marginal.shape)
    # Sampled quantiles are too rough for an adaptive rule to converge, so use the trapezoid rule.
    each, scores = (x.ravel() for x in np.broadcast_arrays(elements, SAMPLED_SCORES[:, None]))
    with np.errstate(all="ignore"):
        values = function(each, marginal.distribution.ppf(each, special.ndtr(scores)))
    values = values.reshape(len(SAMPLED_SCORES), -1)
    weights, known = special.softmax(-(SAMPLED_SCORES**2) / 2), np.isfinite(values)
    if (weights @ ~known > MAX_UNKNOWN_MASS).any():
        raise NotConverged("a density is not known where there is mass")
    return (weights @ np.where(known, values, 0.0)).reshape(marginal.shape)


def mixed_steps(
    posterior: Marginal, prior: Marginal, log_prior: ElementFunction, shares: Array, points: int
) -> list[Step]:
    """Describe share × posterior + (1 - share) × prior, for shares strictly between 0 and 1."""
    share = shares.reshape(-1, *[1] * len(prior.shape))
    shape = (len(shares), *prior.shape)

    def cross_entropy() -> Array:
        return (1 - share) * prior.entropy() - share * _expected(posterior, log_prior)

    divergence = _or_nan(attempt(_mixed_divergence, posterior, log_prior, shares), shape)
    entropy = _or_nan(attempt(cross_entropy), shape) - divergence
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


def _mixed_divergence(posterior: Marginal, log_prior: ElementFunction, shares: Array) -> Array:
    """Return E[log(mixture / prior)] at every share, as one mean under the narrower posterior."""
    size = prod(posterior.shape)

    def log_ratio(pairs: Array, x: Array) -> Array:
        share, elements = shares[pairs // size], pairs % size
        log_gain = posterior.distribution.log_density(elements, x) - log_prior(elements, x)
        # log(mixture / prior) is log(1 - share) plus an excess, which dies out with the posterior.
        excess = np.logaddexp(0, log_gain + special.logit(share))
        under_prior = np.exp(np.log(excess) - log_gain)  # by importance weighting
        return np.log1p(-share) + share * excess + (1 - share) * under_prior

    places = np.tile(np.arange(size), len(shares)).reshape(-1, *posterior.shape)
    return _expected(picked(posterior, places), log_ratio)
