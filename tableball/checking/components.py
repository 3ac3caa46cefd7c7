"""Find the principal components in which a joint is narrowest and widest.

A linear constraint among many scalars hardly shows in any pair, but it is a narrow component.
These come from exact draws alone, so they serve for Deterministics and for any subset of a model.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tableball.checking.densities import Arrays, Statistics, rounded
from tableball.checking.dependence import exact_column
from tableball.checking.elements import QUANTILE_LEVELS, Element

COMPONENTS_AT_EACH_END = 8
# In units of the scalars' own spreads. Along an exact constraint there is only rounding error,
# which differs from one sampler to the next and must not be compared.
RESOLUTION = 2.0**-7
# A draw counts as at most this many spreads out, so that a covariance cannot overflow.
MAX_SPREADS = 1e4
NAMED_SCALARS = 3

_ABOUT_ONE_SD = np.searchsorted(QUANTILE_LEVELS, [0.15, 0.5, 0.85])


def principal_components(elements: Sequence[Element], exact: Arrays) -> Statistics:
    """Project the draws on components of half the exact draws, and compare with the other half."""
    low, centre, high = np.array([each.quantiles[_ABOUT_ONE_SD] for each in elements]).T[..., None]
    spread = np.where(high > low, (high - low) / 2, 1.0)

    def standardised(rows: list[NDArray]) -> NDArray:
        with np.errstate(all="ignore"):
            return np.nan_to_num((rows - centre) / spread, copy=False).clip(
                -MAX_SPREADS, MAX_SPREADS
            )

    sampled = standardised([each.draws.ravel() for each in elements])
    # Components look narrower in the draws that they were fitted to.
    fitted, held_out = np.array_split(
        standardised([exact_column(exact, each) for each in elements]), 2, axis=1
    )
    ranks = np.arange(len(elements))
    ranks = ranks[np.minimum(ranks, ranks[::-1]) < COMPONENTS_AT_EACH_END]
    directions = np.linalg.eigh(np.cov(fitted)).eigenvectors.T[ranks]
    offset = directions @ fitted.mean(axis=1, keepdims=True)
    return Statistics(
        [
            f"principal component {len(elements) - rank} ({_largest(direction, elements)})"
            for rank, direction in zip(ranks, directions, strict=True)
        ],
        [frozenset(each.variable for each in elements)] * len(ranks),
        rounded(directions @ sampled - offset, RESOLUTION),
        rounded(directions @ held_out - offset, RESOLUTION),
    )


def _largest(direction: NDArray, elements: Sequence[Element]) -> str:
    names = [elements[i].name for i in np.argsort(-np.abs(direction))[:NAMED_SCALARS]]
    return ", ".join([*names, "…"] if len(elements) > NAMED_SCALARS else names)
