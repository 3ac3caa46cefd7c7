"""Draws and a path's tables, with as much of `Marginal`'s interface as a plot needs."""

import warnings

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import interpolate, stats

from tableball.posterior import Marginal

MAX_LOST_MASS = 0.02  # between the points of a path's grid, beyond which its curve is visibly off


class Empirical:
    """The draws of one variable."""

    labels = None

    def __init__(self, draws: xr.DataArray):
        draws = draws.transpose("chain", "draw", ...)
        self.shape = draws.shape[2:]
        self.dims = tuple(map(str, draws.dims[2:]))
        self.coords = {dim: draws[dim].values for dim in self.dims}
        self.discrete = draws.dtype.kind in "biu"
        self._draws = draws.values.astype(float).reshape(-1, *self.shape)
        if not np.isfinite(self._draws).all():
            raise ValueError(f"The draws of {draws.name!r} are not all finite.")

    def cdf(self, points: np.ndarray) -> np.ndarray:
        """Return the share of the draws at or below each row of `points`."""
        return np.array([(self._draws <= point).mean(axis=0) for point in points])

    def ppf(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantile at each of the `levels`."""
        return np.quantile(self._draws, levels.ravel(), axis=0, method="inverted_cdf")

    def between(self, lower: float, upper: float) -> np.ndarray:
        """Return the share of the draws from `lower` to `upper`, ends included."""
        return ((lower <= self._draws) & (self._draws <= upper)).mean(axis=0)

    def entropy(self) -> np.ndarray:
        """Estimate the entropy, from the frequencies of states or the spacings of values."""
        if self.discrete:
            return np.apply_along_axis(
                lambda draws: stats.entropy(np.unique_counts(draws).counts), 0, self._draws
            )
        with np.errstate(divide="ignore"):  # a chain that sticks leaves spacings of zero
            return stats.differential_entropy(self._draws)


class Tabulated:
    """One variable at one step of a path."""

    def __init__(self, step: xr.DataTree, name: str):
        density = step["density"].dataset[name]
        *dims, last = map(str, density.dims)
        self.name, self.shape, self.dims = name, density.shape[:-1], tuple(dims)
        self.coords = {dim: density[dim].values for dim in dims}
        self.discrete = last == f"{name}_state"
        self._step, self._grid = step, np.asarray(step["grid"][name])

        self.labels = None
        if self.discrete:
            self._mass = density.values
            if not (density[last].values == self._grid).all():
                self.labels = tuple(density[last].values)
        else:
            # The harmonic mean of a cell's two ends stays of the right size beside a pole.
            heights = stats.hmean([density.values[..., :-1], density.values[..., 1:]])
            self._mass = np.insert(heights * np.diff(self._grid), 0, 0, axis=-1)
        self._below = np.cumsum(self._mass, axis=-1) / self._mass.sum(axis=-1, keepdims=True)

    def cdf(self, points: np.ndarray) -> np.ndarray:
        """Return the CDF at each row of `points`, interpolated if the variable is continuous."""
        if self.discrete:
            return np.array([self.between(-np.inf, point[..., None]) for point in points])
        if (lost := np.abs(1 - self._mass.sum(axis=-1)).max()) > MAX_LOST_MASS:
            warnings.warn(
                f"The path's grid misses {lost:.0%} of the mass of {self.name!r}, so its curve is "
                "rough. For a true one, give the steps as posteriors.",
                stacklevel=2,
            )
        result = np.empty(points.shape)
        for index in np.ndindex(self.shape):
            grid, first = np.unique(self._grid[index], return_index=True)
            curve = interpolate.PchipInterpolator(grid, self._below[index][first])
            result[:, *index] = curve(np.clip(points[:, *index], grid[0], grid[-1]))
        return result

    def ppf(self, levels: np.ndarray) -> np.ndarray:
        """Return the first point of the grid at which the CDF reaches each of the `levels`."""
        places = (self._below < levels[..., None]).sum(axis=-1, keepdims=True)
        return np.take_along_axis(self._grid[None], places, axis=-1)[..., 0]

    def between(self, lower: float, upper: float) -> np.ndarray:
        """Return the probability from `lower` to `upper`, ends included."""
        if not self.discrete:
            raise ValueError(
                f"A path holds the density of {self.name!r} on a grid, which gives no exact "
                "probability of a range. To use between, give the steps as posteriors."
            )
        return np.sum(self._mass, axis=-1, where=(lower <= self._grid) & (self._grid <= upper))

    def entropy(self) -> np.ndarray:
        """Return the exact entropy."""
        return np.asarray(self._step["entropy"][self.name])

    def kl_divergence(self) -> np.ndarray:
        """Return the exact divergence from the prior."""
        return np.asarray(self._step["kl_divergence"][self.name])


type Distribution = Marginal | Empirical | Tabulated


def quantiles(distribution: Distribution, levels: ArrayLike) -> np.ndarray:
    """Return every element's quantile at each level, along a new first axis."""
    return distribution.ppf(np.reshape(levels, (-1, *[1] * len(distribution.shape))))


def all_whole(values: ArrayLike) -> bool:
    """Say whether all the values are whole numbers."""
    return bool(np.all(np.mod(values, 1) == 0))
