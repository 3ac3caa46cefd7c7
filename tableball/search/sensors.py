"""Doubt about a sensor: it may not work at all, and its sweep width may be off by some factor.

Both are the same on every sortie, so the misses are multiplied for each state of the sensor and
only then averaged. Given the target's place, different sensors miss independently.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import stats
from scipy.special import softmax

from tableball.expr.kernels import Array
from tableball.search.detection import gain
from tableball.search.plan import Sensor

if TYPE_CHECKING:
    from tableball.posterior import Posterior

# Exposure from tracks is rounded to these levels, 2% apart, so that its effect can be tabulated.
LOG_LEAST, LOG_STEP = -26, 0.02
LEVELS = np.append(0, np.exp(np.arange(LOG_LEAST + LOG_STEP, 12, LOG_STEP)))


@dataclass(frozen=True)
class Belief:
    """What the misses say about one sensor, with the place and the other sensors summed out.

    Attributes
    ----------
    posterior : Posterior
        Exact, for ``works`` and, if it is in doubt, ``sweep_width_factor``.
    idata : DataTree
        Independent draws from it. They are not joint with another sensor's: do not pair them.
    """

    posterior: "Posterior"
    idata: xr.DataTree

    def summary(self) -> dict[str, Any]:
        """Return the chance that the sensor works, and the spread of its sweep width."""
        summary: dict[str, Any] = {"works": float(self.posterior["works"].mean())}
        if "sweep_width_factor" in self.posterior:
            factor = self.posterior["sweep_width_factor"]
            summary["sweep_width_factor"] = {
                "mean": float(factor.mean()),
                "sd": float(factor.std()),
                "interval_90": [float(end) for end in factor.interval(0.9)],
            }
        return summary


class Doubt:
    """One sensor's chance of missing, and a tally of the evidence about it."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self._factors, weights, gains = np.ones(1), np.ones(1), np.ones(1)
        if sensor.sweep_width_cv:
            # The trapezoid rule in the logarithm, which converges fast on so smooth an integrand.
            prior = stats.gamma(self._shape, scale=1 / self._shape)
            self._factors = np.geomspace(prior.ppf(1e-12), prior.isf(1e-12), 600)
            weights = softmax(prior.logpdf(self._factors) + np.log(self._factors))
            gains = gain(self._factors)
        self._weights = sensor.works * weights * self._factors ** np.arange(3)[:, None]
        self._track_misses = np.exp(-np.outer(gains, LEVELS))
        self._tables: dict[float, Array] = {}
        self._tally: dict[float, Array] = defaultdict(lambda: np.zeros(len(LEVELS)))

    @property
    def _shape(self) -> float:
        assert self.sensor.sweep_width_cv
        return self.sensor.sweep_width_cv**-2

    def moment(self, exposure: "Exposure", power: int) -> Array:
        """Return E[factor^power; the sensor works and every sortie missed] in each pixel."""
        result = np.empty(exposure.level.shape)
        for area, where in exposure.by_area():
            if area not in self._tables:
                weights = self._weights * np.exp(-area * self._factors)
                self._tables[area] = weights @ self._track_misses
            result[where] = self._tables[area][power, exposure.level[where]]
        return result

    def miss(self, exposure: "Exposure") -> Array:
        """Return the chance that every sortie with this sensor missed a target in each pixel."""
        return 1 - self.sensor.works + self.moment(exposure, 0)

    def tally(self, exposure: "Exposure", mass: Array) -> None:
        """Count the probability that the other sensors leave at each exposure to this one."""
        for area, where in exposure.by_area():
            levels = exposure.level[where].ravel()
            self._tally[area] += np.bincount(levels, mass[where].ravel(), len(LEVELS))

    def belief(self, off_map: float, rng: np.random.Generator) -> Belief:
        """Solve the PyMC model of this sensor, given the tally."""
        import pymc as pm  # here, because a plan with no sensor need not wait for it
        import pytensor.tensor as pt

        from tableball.inference import solve

        areas, table = np.array(list(self._tally)), np.array(list(self._tally.values()))
        row, level = np.nonzero(table)
        mass = np.append(table[row, level], off_map)
        area, track = np.append(areas[row], 0), np.append(LEVELS[level], 0)
        with pm.Model() as model, np.errstate(divide="ignore"):
            works = pm.Bernoulli("works", self.sensor.works)
            exposure = area + track
            if self.sensor.sweep_width_cv:
                factor = pm.Gamma("sweep_width_factor", alpha=self._shape, beta=self._shape)
                exposure = factor * area + gain(factor, pt) * track
            pm.Potential("missed", pt.log(pt.sum(mass * pt.exp(-works * exposure))))
        posterior = solve(model)
        idata = posterior.sample(random_seed=rng)
        idata["posterior"].attrs |= {
            "sensor": self.sensor.name,
            "comment": "The marginal of one sensor. Its draws are not joint with another sensor's.",
        }
        return Belief(posterior, idata)


class Exposure:
    """A tile's exposure to one sensor. Tracks and areas respond differently to its sweep width."""

    def __init__(self, tracks: Array, areas: Array) -> None:
        steps = (np.log(tracks.clip(np.exp(LOG_LEAST), LEVELS[-1])) - LOG_LEAST) / LOG_STEP
        self.level = steps.round().astype(int)
        self._areas = areas

    def by_area(self) -> Iterator[tuple[float, Any]]:
        """Yield each exposure from areas, with an index for the pixels that have it."""
        if self._areas.min() == self._areas.max():
            yield self._areas.flat[0], ...
        else:
            for area in np.unique(self._areas):
                yield area, self._areas == area
