"""Measure how well chains move, and notice when their draws cannot show it."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tableball.checking.elements import QUANTILE_LEVELS, QUARTILES, Element
from tableball.checking.evidence import Mixing, autocorrelation_time

# A lone chain that is only drifting can appear to have this many effective draws.
ILLUSORY_ESS = 5

# A tail is heavy if its outermost quantile lies this many interquartile ranges from the median.
# The figure is 2 for a normal, 5 for Student's t(3), 10 for t(2) and 80 for a Cauchy.
HEAVY_TAIL = 8
# Draws with a shorter autocorrelation time than this look independent.
INDEPENDENT_TIME = 2
# An atom or a pole repeats a few values. Resampling repeats more than this share of them.
RESAMPLED_SHARE = 0.1
# Rounded values lie on a grid. Others have a least gap below this part of their median gap.
OFF_GRID = 0.1

_RANK_SCORES = special.ndtri(np.convolve([0, *QUANTILE_LEVELS, 1], [0.5, 0.5], "valid"))


def count_moves(draws: NDArray) -> NDArray:
    """Count the changes of value in each chain."""
    return np.count_nonzero(draws[:, 1:] != draws[:, :-1], axis=1)


def bin_of(draws: NDArray, cuts: NDArray) -> NDArray:
    """Count the cuts below each draw. With so few cuts, this beats a binary search."""
    return (draws > cuts[:, None, None]).sum(axis=0, dtype=np.uint8)


def measure_mixing(draws: NDArray, ordered: NDArray) -> Mixing:
    """Measure the draws against their own quantiles, so that being wrong is not being slow."""
    location, spread = autocorrelation_time(_rank_scores(draws, ordered))
    return Mixing(len(draws), draws.size, location, spread, int(count_moves(draws).sum()))


def exploring_time(draws: NDArray) -> float:
    """Return the autocorrelation time from adding up each chain's own effective draws."""
    scores = _rank_scores(draws, np.sort(draws, axis=None))
    ess = draws.shape[1] / autocorrelation_time(scores[:, :, None]).max(axis=0)
    moving = np.ptp(scores[0], axis=1) > 0
    return draws.size / max(np.maximum(ess[moving] - ILLUSORY_ESS, 0).sum(), 1)


def _rank_scores(draws: NDArray, ordered: NDArray) -> NDArray:
    """Return each draw's normal score among the draws, and the size of that score."""
    cuts = ordered[(QUANTILE_LEVELS * draws.size).astype(int)]
    scores = _RANK_SCORES[bin_of(draws, cuts)]
    if len(np.unique(cuts)) < len(cuts):
        scores = (scores + _RANK_SCORES[cuts.searchsorted(draws, "right")]) / 2
    return np.stack([scores, np.abs(scores)])


def hidden_slowness(element: Element, ordered: NDArray, mixing: Mixing) -> str:
    """Say why the chains may be far slower than they look, if there is a reason."""
    if len(element.impossible) or not mixing.moves:
        return ""
    if _walks_in_a_heavy_tail(element, mixing):
        return "short steps cross so heavy a tail too seldom to rule out chance"
    if not element.marginal.discrete and _repeats_out_of_order(ordered, mixing):
        return "values recur out of order, and resampling or shuffling hides autocorrelation"
    return ""


def _walks_in_a_heavy_tail(element: Element, mixing: Mixing) -> bool:
    """Look for a walk whose excursions are rare and long, so that a run with none looks quick."""
    lower, median, upper = element.quantiles[QUARTILES]
    reach = np.abs(element.quantiles[[0, -1]] - median).max()
    if mixing.time < INDEPENDENT_TIME or not reach > HEAVY_TAIL * (upper - lower) > 0:
        return False
    return bool(np.abs(np.diff(element.draws)).max() < reach)


def _repeats_out_of_order(ordered: NDArray, mixing: Mixing) -> bool:
    """Look for returns to a value. A sampler that rejects repeats one only at once."""
    gaps = np.diff(ordered)
    distinct = np.count_nonzero(gaps) + 1
    returns = mixing.moves + mixing.chains - distinct
    repeated = np.count_nonzero((gaps[:-1] > 0) & (gaps[1:] == 0))
    if min(returns, repeated) <= RESAMPLED_SHARE * distinct:
        return False
    gaps = gaps[gaps > 0]
    return bool(gaps.min() < OFF_GRID * np.median(gaps))
