"""One variable's prior, likelihood and posterior, on common bins or states.

By Bayes' rule, p(y | x) = p(y) p(x | y) / p(x). So the ratio of two marginals is the likelihood,
with every other variable averaged over its prior. It is NaN wherever that ratio cannot be trusted.
"""

from typing import NamedTuple

import numpy as np

from tableball.checking.accuracy import estimated_error, is_sampled
from tableball.marginals.binning import BULK_LEVELS, bin_edges, bulk, smoothed
from tableball.plots.distributions import all_whole, quantiles
from tableball.plots.profiles import CURVE_BINS, state_probabilities
from tableball.posterior import Marginal

# How far the view may reach beyond the posterior's bulk, in widths of that bulk. A vague prior
# would otherwise leave the posterior a spike.
PRIOR_REACH, LIKELIHOOD_REACH = 1.5, 3.0
LIKELIHOOD_SDS = 3.0  # of the likelihood, to show on each side of its peak
# A posterior that keeps more of the prior's variance than this gives no sign of where that peak is.
UNINFORMED = 0.8
# The tails in which a numerical marginal's error is no longer small beside its mass.
QUADRATURE_TAIL, SAMPLED_TAIL = 1e-4, 0.005
LEAST_MASS = 1e-250  # safely above the numbers that lose digits to underflow
MAX_STATE_ERROR = 0.05  # in a state's likelihood, as a share of the greatest


class Product(NamedTuple):
    """The probabilities of some bins or states, with a column for each element."""

    prior: np.ndarray
    ratio: np.ndarray  # the likelihood, over the evidence
    posterior: np.ndarray


def on_states(prior: Marginal, posterior: Marginal, states: np.ndarray) -> Product:
    """Return the three at each state."""
    before, after = (state_probabilities(each, states).T for each in (prior, posterior))
    ratio = _ratio(after, before)
    error = _ratio(estimated_error(posterior) + ratio * estimated_error(prior), before)
    greatest = np.fmax.reduce(ratio - error, axis=0)
    return Product(before, np.where(error <= MAX_STATE_ERROR * greatest, ratio, np.nan), after)


def on_bins(prior: Marginal, posterior: Marginal) -> tuple[np.ndarray, Product]:
    """Return the edges of bins that suit all three, and the three in each bin."""
    both = quantiles(prior, BULK_LEVELS), quantiles(posterior, BULK_LEVELS)
    whole = posterior.discrete and all_whole(both)
    start, stop = _view(*both)
    low, high = prior.support()
    edges = bin_edges(np.maximum(start, low), np.minimum(stop, high), 2 * CURVE_BINS, whole)
    before, after = (each.between(edges[:-1], edges[1:]) for each in (prior, posterior))
    if not posterior.discrete:
        if is_sampled(prior):
            before = smoothed(before)
        if is_sampled(posterior):
            after = smoothed(after)
    known = _is_resolved(prior, edges) & _is_resolved(posterior, edges)
    return edges, Product(before, np.where(known, _ratio(after, before), np.nan), after)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > LEAST_MASS, below, np.nan)


def _is_resolved(marginal: Marginal, edges: np.ndarray) -> np.ndarray:
    """Say which bins lie short of the tails where only a closed form keeps its digits."""
    tail = SAMPLED_TAIL if is_sampled(marginal) else QUADRATURE_TAIL
    low, high = quantiles(marginal, [tail, 1 - tail])
    return (estimated_error(marginal) == 0) | ((edges[1:] >= low) & (edges[:-1] <= high))


def _view(prior: np.ndarray, posterior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a range that holds the posterior, and what is near it of the other two.

    The arguments are quantiles. The likelihood is placed as if prior and posterior were normal.
    """
    start, stop = bulk(posterior)
    width = np.maximum(stop - start, np.finfo(float).tiny)
    means, sds = zip(
        *((x[1:3].mean(0), (x[2] - x[1]) / 4) for x in (prior, posterior)), strict=True
    )
    with np.errstate(all="ignore"):
        kept = (sds[1] / sds[0]) ** 2
        peak = np.where(kept < UNINFORMED, (means[1] - kept * means[0]) / (1 - kept), np.nan)
        half = LIKELIHOOD_SDS * sds[1] / np.sqrt(1 - kept)

    def near(ends: tuple[np.ndarray, np.ndarray], reach: float) -> np.ndarray:
        return np.clip(ends, start - reach * width, stop + reach * width)

    ends = [start, stop, *near(bulk(prior), PRIOR_REACH)]
    ends += [*near((peak - half, peak + half), LIKELIHOOD_REACH)]
    return np.nanmin(ends, axis=0), np.nanmax(ends, axis=0)
