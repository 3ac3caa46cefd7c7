"""What a panel shows of a variable: a binned density, or the probability of each state.

Densities come from differences of the CDF, so solved marginals and draws are treated alike. A
density averaged over bins also stays finite at a pole, and cannot step over a narrow mode.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tableball.checking.accuracy import is_sampled
from tableball.plots.distributions import Distribution, Empirical, all_whole, quantiles

CURVE_BINS = 256  # enough to look smooth
HISTOGRAM_BINS = 40  # about a hundred draws a bin, from the usual 4,000
# The sd of the kernel that smooths the noise of importance sampling, as a share of the
# interquartile range. It widens a normal by under 1%.
SMOOTHING = 0.1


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
    far_low, low, high, far_high = quantiles(distribution, [0.0005, 0.025, 0.975, 0.9995])
    # Heavy tails are cut short, or they would squeeze the bulk into one bin.
    reach = (high - low) / 2
    start, stop = np.maximum(far_low, low - reach), np.minimum(far_high, high + reach)

    solved = not isinstance(distribution, Empirical)
    bins = CURVE_BINS if solved else HISTOGRAM_BINS
    if distribution.discrete and all_whole([far_low, low, high, far_high]):
        # Every bin holds the same number of integers, so that no comb appears.
        width = np.ceil((stop - start + 1) / bins)
        edges = np.floor(start) - 0.5 + np.multiply.outer(np.arange(bins + 2), width)
        edges = np.minimum(edges, edges[0] + width * np.ceil((stop - edges[0]) / width))
    else:
        # The margin takes in an atom at either end, and gives a frozen chain some width.
        margin = 1e-9 * np.where(stop > start, stop - start, 1 + np.abs(start))
        edges = np.linspace(start - margin, stop + margin, bins + 1)
    mass = np.diff(distribution.cdf(edges), axis=0)
    smooth = solved and not distribution.discrete
    if smooth and is_sampled(distribution):
        mass = _smoothed(mass)
    return Profile(edges.T, mass.T, smooth)


def _smoothed(mass: np.ndarray) -> np.ndarray:
    """Smooth each column of bins, with no mass moved past either end."""
    below = np.cumsum(mass, axis=0) / mass.sum(axis=0)
    middle_bins = (np.abs(below - 1 / 2) < 1 / 4).sum(axis=0).clip(1)
    columns = zip(mass.T, SMOOTHING * middle_bins, strict=True)
    return np.transpose([ndimage.gaussian_filter1d(own, sd, mode="reflect") for own, sd in columns])


def state_probabilities(distribution: Distribution, states: np.ndarray) -> np.ndarray:
    """Return the probability of each state, along a new last axis."""
    return np.stack([distribution.between(state, state) for state in states], axis=-1)
