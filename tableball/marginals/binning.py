"""Cut a distribution into bins, to draw it. Arrays have a column for each element.

A density averaged over bins stays finite at a pole, and cannot step over a narrow mode.
"""

import numpy as np
from scipy import ndimage

from tableball.expr.kernels import Array

BULK_LEVELS = np.array([0.0005, 0.025, 0.975, 0.9995])
# The sd of the kernel that smooths the noise of importance sampling, as a share of the
# interquartile range. It widens a normal by under 1%.
SMOOTHING = 0.1


def bulk(quantiles: Array) -> tuple[Array, Array]:
    """Return the range to draw, from the quantiles at `BULK_LEVELS`: at least the central 95%."""
    far_low, low, high, far_high = quantiles
    # Heavy tails are cut short, or they would squeeze the bulk into one bin.
    reach = (high - low) / 2
    return np.maximum(far_low, low - reach), np.minimum(far_high, high + reach)


def bin_edges(start: Array, stop: Array, bins: int, whole: bool) -> Array:
    """Return the edges of about so many bins. If the values are `whole`, some have no width."""
    if whole:
        # Every bin holds the same number of integers, so that no comb appears.
        width = np.ceil((stop - start + 1) / bins)
        edges = np.floor(start) - 0.5 + np.multiply.outer(np.arange(bins + 2), width)
        return np.minimum(edges, edges[0] + width * np.ceil((stop - edges[0]) / width))
    # The margin takes in an atom at either end, and gives a frozen chain some width.
    margin = 1e-9 * np.where(stop > start, stop - start, 1 + np.abs(start))
    return np.linspace(start - margin, stop + margin, bins + 1)


def smoothed(mass: Array) -> Array:
    """Smooth each column of bins, with no mass moved past either end."""
    below = np.cumsum(mass, axis=0) / mass.sum(axis=0)
    middle_bins = (np.abs(below - 1 / 2) < 1 / 4).sum(axis=0).clip(1)
    columns = zip(mass.T, SMOOTHING * middle_bins, strict=True)
    return np.transpose([ndimage.gaussian_filter1d(own, sd, mode="reflect") for own, sd in columns])
