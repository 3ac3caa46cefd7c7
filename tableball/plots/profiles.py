"""What a panel shows of a variable: a binned density, or the probability of each state.

Densities come from differences of the CDF, so solved marginals and draws are treated alike.
"""

from dataclasses import dataclass

import numpy as np

from tableball.checking.accuracy import is_sampled
from tableball.marginals.binning import BULK_LEVELS, bin_edges, bulk, smoothed
from tableball.plots.distributions import Distribution, Empirical, all_whole, quantiles

CURVE_BINS = 256  # enough to look smooth
HISTOGRAM_BINS = 40  # about a hundred draws a bin, from the usual 4,000


@dataclass(frozen=True)
class Profile:
    """A binned density. It has a row for each element, and a column for each bin."""

    edges: np.ndarray
    mass: np.ndarray
    smooth: bool

    def element(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges and densities of one element's bins, leaving out those of no width."""
        edges, mass = self.edges[index], self.mass[index]
        widths = np.diff(edges)
        return np.unique(edges), mass[widths > 0] / widths[widths > 0]


def profile(distribution: Distribution) -> Profile:
    """Bin the bulk of a distribution: all but its far tails, and at least its central 95%."""
    ends = quantiles(distribution, BULK_LEVELS)
    solved = not isinstance(distribution, Empirical)
    bins = CURVE_BINS if solved else HISTOGRAM_BINS
    edges = bin_edges(*bulk(ends), bins, distribution.discrete and all_whole(ends))
    mass = np.diff(distribution.cdf(edges), axis=0)
    smooth = solved and not distribution.discrete
    if smooth and is_sampled(distribution):
        mass = smoothed(mass)
    return Profile(edges.T, mass.T, smooth)


def state_probabilities(distribution: Distribution, states: np.ndarray) -> np.ndarray:
    """Return the probability of each state, along a new last axis."""
    return np.stack([distribution.between(state, state) for state in states], axis=-1)
