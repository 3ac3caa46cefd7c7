"""Spread the hours available so as to have the best chance of success."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq

from tableball.expr.kernels import Array

KNOWN = 1e15  # a Gamma with this shape is a constant, to rounding error


@dataclass(frozen=True)
class Prospects:
    """What searching each cell or segment at random can bring.

    Attributes
    ----------
    mass : array
        The probability that the target is there and the sensor works.
    rate : array
        The expected coverage from an hour's search.
    shape : array
        The shape of a Gamma distribution for that coverage. With `KNOWN`, the POD after some hours
        is the usual ``1 - exp(-rate * hours)``.
    """

    mass: Array
    rate: Array
    shape: Array

    @classmethod
    def from_moments(cls, moments: Array, rate: Array | float) -> Self:
        """Match a Gamma to the sweep-width factor, given its unnormalised moments in each place."""
        mass = moments[0]
        if len(moments) == 1:
            return cls(mass, np.broadcast_to(rate, mass.shape), np.broadcast_to(KNOWN, mass.shape))
        mean, square = np.divide(moments[1:], mass, where=mass > 0, out=np.ones_like(moments[1:]))
        return cls(mass, rate * mean, mean**2 / np.maximum(square - mean**2, mean**2 / KNOWN))

    @property
    def success_per_hour(self) -> Array:
        """The chance of success for each hour, at the start of the search."""
        return self.mass * self.rate

    def success(self, hours: Array) -> Array:
        """Return the chance of finding the target in each place, given the hours spent there."""
        return -self.mass * np.expm1(-self.shape * np.log1p(self.rate * hours / self.shape))

    def best_hours(self, total: float) -> Array:
        """Search each place until its success per hour falls to a level common to all (Koopman)."""
        hours, promise = np.zeros(len(self.mass)), self.success_per_hour
        if not promise.any():
            return hours
        order = np.argsort(-promise)[: np.count_nonzero(promise)]
        behind = np.log(promise[order[0]]) - np.log(promise[order])
        rate, shape = self.rate[order], self.shape[order]

        def spent(fall: float) -> Array:
            """Return the hours that bring the level down by `fall`, in logs, from the best."""
            some = slice(np.searchsorted(behind, fall))
            return shape[some] / rate[some] * np.expm1((fall - behind[some]) / (shape[some] + 1))

        enough = 1e-3
        while spent(enough).sum() < total:
            enough *= 2
        best = spent(brentq(lambda fall: spent(fall).sum() - total, 0, enough, xtol=1e-300))
        hours[order[: len(best)]] = best
        return hours
