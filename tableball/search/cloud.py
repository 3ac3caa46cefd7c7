"""Smooth a cloud of particles into a prior, by a kernel density estimate."""

from typing import Self, override

import numpy as np
from scipy.spatial import KDTree

from tableball.expr.kernels import Array
from tableball.search.grid import Grid
from tableball.search.layers import Normal

FEWEST_PARTICLES = 20  # fewer say too little of their own spread
NEIGHBOURHOOD = 0.1  # of the cloud: small enough to lie within one of several clumps
FEWEST_NEIGHBOURS = 10
SAMPLED = 2000  # particles whose neighbourhoods are measured
LONELY = 4  # a kernel's sd is at least half the distance to this nearest particle
LEAST_SIGMA_M = 1
LATTICE = 4  # nodes to an sd


class Cloud(Normal):
    """A mixture of normals whose centres lie on a lattice, so that their number hardly matters."""

    @classmethod
    def binned(cls, points: Array, weights: Array, sigma: float) -> Self:
        """Share each particle among the four nodes around it, which keeps its mean.

        This is linear binning (Wand 1994, "Fast computation of multivariate kernel estimators").
        """
        step = sigma / LATTICE
        below, beyond = np.divmod(points / step, 1)
        corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])[:, None]
        shares = np.where(corners, beyond, 1 - beyond).prod(axis=-1) * weights
        nodes, totals = _merged((below + corners).reshape(-1, 2), shares.ravel())
        # Sharing spreads the particles a little, so the kernels need to spread them less.
        spread = np.average((beyond * (1 - beyond)).mean(axis=1), weights=weights) * step**2
        return cls(nodes * step, totals, float(np.sqrt(sigma**2 - spread)))

    @override
    def on(self, tile: Grid) -> Array:
        (x, column), (y, row) = (np.unique(own, return_inverse=True) for own in self.points.T)
        lattice = np.zeros((len(y), len(x)))
        lattice[row, column] = self.weights
        across, down = (
            self._profile((axis - nodes[:, None]) / self.sigma, tile.step / self.sigma)
            for axis, nodes in [(tile.x, x), (tile.y, y)]
        )
        return down.T @ lattice @ across


def smoothed(points: Array, weights: Array, sigmas: Array) -> list[Cloud]:
    """Return a layer for the particles of each bandwidth."""
    return [
        Cloud.binned(points[sigmas == sigma], weights[sigmas == sigma], sigma)
        for sigma in np.unique(sigmas)
    ]


def bandwidths(points: Array, weights: Array) -> Array:
    """Return each particle's sd, by Scott's rule on the narrow axis of its neighbourhood.

    Scott's rule (1992, "Multivariate Density Estimation") is the sd of n points times n^(-1/6).
    On a whole cloud it would fill the space between clumps, and fatten a streak.
    """
    distinct, mass = _merged(points, weights)
    if len(distinct) < FEWEST_PARTICLES:
        raise ValueError(
            f"it has fewer than {FEWEST_PARTICLES} places, which is too few to show their spread; "
            "give the scenario a sigma_m"
        )
    count = weights.sum() ** 2 / (weights**2).sum()  # Kish's effective number
    size = min(SAMPLED, len(points))
    sample = distinct[np.searchsorted(mass.cumsum() / mass.sum(), (np.arange(size) + 0.5) / size)]
    tree, neighbours = KDTree(sample), max(round(NEIGHBOURHOOD * size), FEWEST_NEIGHBOURS)
    around = sample[tree.query(sample, neighbours)[1]]
    around -= around.mean(axis=1, keepdims=True)
    variances = np.linalg.eigvalsh(around.mT @ around / (neighbours - 1))
    narrow, wide = np.sqrt(variances.clip(0)).T
    scott = narrow * max(count * neighbours / size, 1) ** (-1 / 6)

    # Where particles are sparse, their kernels should still meet; but a stray must stay a speck.
    spacing = KDTree(distinct).query(points, [1 + LONELY])[0][:, 0]
    sigmas = np.maximum(scott[tree.query(points)[1]], np.minimum(spacing / 2, wide.max()))
    sigmas = sigmas.clip(LEAST_SIGMA_M)
    # Rounded to the median times a power of two, they make only a few layers.
    usual = np.median(sigmas)
    return usual * 2 ** np.log2(sigmas / usual).round()


def _merged(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return the distinct points from west to east, and the weight on each."""
    distinct, index = np.unique(points[:, 0] + 1j * points[:, 1], return_inverse=True)
    return np.column_stack([distinct.real, distinct.imag]), np.bincount(index, weights)
