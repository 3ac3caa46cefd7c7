"""Tell when draws have so heavy a tail that the standard error of their mean would mislead.

The test is the Pareto k of Vehtari and others, "Pareto smoothed importance sampling" (2024): the
shape of a generalised Pareto distribution fitted to the most extreme draws. Only the moments of
order below 1 / k exist.
"""

import numpy as np
from numpy.typing import ArrayLike

from tableball.expr.kernels import Array

MAX_PARETO_K = 0.5  # from here on there is no variance
UNRELIABLE_PARETO_K = 0.7  # from here on no practical number of draws settles a mean
# A fitted k must be a standard error below its limit. That allowance is capped, since on few draws
# the fit's prior pulls even a normal's k towards 0.5.
MAX_K_ALLOWANCE = 0.2
TAIL_DRAWS_PER_ROOT = 3  # ArviZ fits the tail to 3√n of n draws
FEWEST_DRAWS = 100  # on fewer, the fit cannot tell a normal tail from a heavy one
EXTREMES = 10  # the draws furthest from the mean
# Their share of the variance vanishes if there is one, and is over a fifth at k = 0.5. Below this,
# a large k only means a second mode, which many draws have seen.
SUSPECT_SHARE = 0.15
# Above this the mean is a count of a few rare payoffs, too few for a normal interval.
DOMINANT_SHARE = 0.9


def has_heavy_tail(draws: ArrayLike, has_variance: bool = False) -> Array:
    """Say whether the mean of these draws must go without a finite standard error.

    That is so if a tail shows no variance, if a handful of draws make nearly all of it, if any draw
    is not finite, or if there are too few to tell. No test can see a tail that no draw has reached.

    Parameters
    ----------
    draws : array_like
        Along the last axis.
    has_variance : bool
        Whether the variance is known to exist, so that the draws need only be enough to show it.

    Returns
    -------
    ndarray of bool
        With the shape of the other axes.
    """
    values = np.asarray(draws, dtype=float)
    rows = values.reshape(-1, values.shape[-1])
    if rows.shape[1] < FEWEST_DRAWS:
        return np.ones(values.shape[:-1], dtype=bool)
    shares = _share_of_extremes(rows)
    heavy = ~np.isfinite(rows).all(axis=1) | (shares > DOMINANT_SHARE)
    tail_draws = TAIL_DRAWS_PER_ROOT * np.sqrt(rows.shape[1])
    standard_error = (1 + MAX_PARETO_K) / np.sqrt(tail_draws)
    limit = UNRELIABLE_PARETO_K if has_variance else MAX_PARETO_K
    limit -= min(MAX_K_ALLOWANCE, standard_error)
    for i in np.flatnonzero(~heavy & (shares > SUSPECT_SHARE)):
        heavy[i] = any(pareto_k(sign * rows[i]) > limit for sign in (1, -1))
    return heavy.reshape(values.shape[:-1])


def _share_of_extremes(rows: Array) -> Array:
    """Return the part of each row's variance that its extremes make, or NaN if it has none."""
    with np.errstate(all="ignore"):
        gaps = np.abs(rows - rows.mean(axis=1, keepdims=True))
        squares = (gaps / gaps.max(axis=1, keepdims=True)) ** 2  # scaled, so as not to overflow
        extremes = np.partition(squares, -EXTREMES, axis=1)[:, -EXTREMES:]
        return extremes.sum(axis=1) / squares.sum(axis=1)


def pareto_k(draws: Array) -> float:
    """Return the shape of the right tail, or NaN if most of that tail is one value."""
    from arviz_stats.base import array_stats  # ArviZ is slow to load, and is seldom needed here

    # The fit needs distinct values, so ties are spread down to the next value below. Doing that
    # evenly in the log of the share beyond adds no tail of its own: geometric becomes exponential.
    levels, counts = np.unique(draws, return_counts=True)
    depths = -np.log1p(-np.arange(len(draws)) / len(draws))
    spread = np.interp(depths, depths[np.cumsum(counts) - 1], levels)
    with np.errstate(all="ignore"):
        return float(array_stats.pareto_khat(spread[None], r_eff=1.0, tail="right"))
