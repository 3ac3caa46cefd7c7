"""Draws and a path's tables, with as much of `Marginal`'s interface as a plot needs."""

import warnings

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import interpolate, stats

from tableball.checking.elements import CountedMarginal
from tableball.posterior import Marginal

MAX_LOST_MASS = 0.02  # between the points of a path's grid, beyond which its curve is visibly off


class Empirical(CountedMarginal):
    """The draws of some elements, in a column each."""

    def between(self, lower: float, upper: float) -> np.ndarray:
        """Return the share of the draws from `lower` to `upper`, ends included."""
        return ((lower <= self.draws) & (self.draws <= upper)).mean(axis=0)

    def entropy(self) -> np.ndarray:
        """Estimate the entropy, from the frequencies of states or the spacings of values."""
        if self.discrete:
            return np.apply_along_axis(
                lambda draws: stats.entropy(np.unique_counts(draws).counts), 0, self.draws
            )
        with np.errstate(divide="ignore"):  # a chain that sticks leaves spacings of zero
            return stats.differential_entropy(self.draws)


class Tabulated:
    """Some elements of a variable at one step of a path, given by their flat positions."""

    def __init__(self, step: xr.DataTree, name: str, places: np.ndarray):
        self.name, self._step, self._places = name, step, places
        self.route = step.attrs.get("route", "exact")  # a stored path may not say
        last = step["density"].dataset[name].dims[-1]
        self.discrete = last == f"{name}_state"
        self._grid, density = self._column("grid"), self._column("density")

        self.labels = None
        if self.discrete:
            self._mass = density
            if not ((states := step["density"].dataset[last].values) == self._grid).all():
                self.labels = tuple(states)
        else:
            # The harmonic mean of a cell's two ends stays of the right size beside a pole.
            heights = stats.hmean([density[:, :-1], density[:, 1:]])
            self._mass = np.insert(heights * np.diff(self._grid), 0, 0, axis=-1)
        self._below = np.cumsum(self._mass, axis=-1) / self._mass.sum(axis=-1, keepdims=True)

    def _column(self, group: str) -> np.ndarray:
        values = self._step[group].dataset[self.name].values
        tail = values.shape[-1:] if group in ("grid", "density") else ()
        return values.reshape(-1, *tail)[self._places]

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
        for index in range(len(self._places)):
            grid, first = np.unique(self._grid[index], return_index=True)
            curve = interpolate.PchipInterpolator(grid, self._below[index][first])
            result[:, index] = curve(np.clip(points[:, index], grid[0], grid[-1]))
        return result

    def ppf(self, levels: np.ndarray) -> np.ndarray:
        """Return the first point of the grid at which the CDF reaches each of the `levels`."""
        places = (self._below < levels[..., None]).sum(axis=-1, keepdims=True)
        return np.take_along_axis(self._grid[None], places, axis=-1)[..., 0]

    def between(self, lower: float, upper: float) -> np.ndarray:
        """Return the probability from `lower` to `upper`, ends included."""
        if not self.discrete:
            raise ValueError(
                f"A path holds the density of {self.name!r} on a grid, which is too rough for the "
                "probability of a range. To use between, give the steps as posteriors."
            )
        return np.sum(self._mass, axis=-1, where=(lower <= self._grid) & (self._grid <= upper))

    def entropy(self) -> np.ndarray:
        """Return the entropy."""
        return self._column("entropy")

    def kl_divergence(self) -> np.ndarray:
        """Return the divergence from the prior."""
        return self._column("kl_divergence")


type Distribution = Marginal | Empirical | Tabulated
"""The elements to plot, along one axis."""


def quantiles(distribution: Distribution, levels: ArrayLike) -> np.ndarray:
    """Return every element's quantile at each level, along a new first axis."""
    return distribution.ppf(np.reshape(levels, (-1, 1)))


def all_whole(values: ArrayLike) -> bool:
    """Say whether all the values are whole numbers."""
    return bool(np.all(np.mod(values, 1) == 0))
