"""The scale on which a scan cuts its cells, and how much prior mass each cell has.

A coordinate u has the *position* asinh((u - centre) / unit). That is linear near the centre and
logarithmic far from it, so a few dozen equal steps span every order of magnitude. The *depth* of a
position is how many nats the prior is below its top, there and everywhere further out.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array

# A scan must reach to this depth, where the prior has fallen to 1e-11 of its top.
PRIOR_DEPTH = 25.0
SCAN_LIMIT = 1e15  # on an unbounded axis, past which floats are further apart than any likely width

_POSITIONS = np.linspace(-40, 40, 641)  # at which depths are tabulated: out to 1e17 units
# A prior's mode is found by a grid search, repeated on a grid that is 32 times finer each time.
_ZOOMS, _ZOOM_POINTS = 8, 65
_TRIAL_UNITS = np.geomspace(1e-12, SCAN_LIMIT, 91)  # each about twice the last
_FALL_AT_ONE_SD = 0.5  # nats, for a normal density
_DEPTH_OUTSIDE_SUPPORT = 1e300  # finite, so that it can be interpolated

type LogPrior = Callable[[Array], Array]


class ScanScale(NamedTuple):
    """An inverse hyperbolic sine scale for each axis."""

    centre: Array
    unit: Array
    depths: Array  # a row for each axis, and a column for each of `_POSITIONS`

    @classmethod
    def around(cls, centre: Array, unit: Array) -> "ScanScale":
        """Return a scale that knows no prior: it favours what is near, and rules nothing out."""
        depths = np.abs(_POSITIONS) * PRIOR_DEPTH / (2 * _POSITIONS[-1])
        return cls(centre, unit, np.tile(depths, (len(centre), 1)))

    @classmethod
    def of_priors(cls, log_priors: Sequence[LogPrior | None]) -> "ScanScale":
        """Return a scale that is centred on each axis's prior, and has its width for a unit."""
        scale = cls.around(np.zeros(len(log_priors)), np.ones(len(log_priors)))
        for axis, log_prior in enumerate(log_priors):
            if log_prior is not None:
                scale.centre[axis] = mode = _mode(log_prior)
                scale.unit[axis] = width = _width(log_prior, mode)
                scale.depths[axis] = _depths(log_prior, mode, width)
        return scale

    def positions(self, u: Array) -> Array:
        """Return the positions of some coordinates, given in columns."""
        return np.arcsinh((u - self.centre[:, None]) / self.unit[:, None])

    def coordinates(self, positions: Array) -> Array:
        """Return the coordinates of some positions, given in columns."""
        return self.centre[:, None] + self.unit[:, None] * np.sinh(positions)

    def prior_in(self, low: Array, high: Array) -> "PriorInCells":
        """Return what the prior is like in the cells with these corners."""
        low, high = self.positions(low), self.positions(high)
        scanned = high > low

        def depths(positions: Array) -> Array:
            pairs = zip(positions, self.depths, strict=True)
            return np.where(scanned, [np.interp(at, _POSITIONS, row) for at, row in pairs], 0.0)

        nearest_to_centre = np.clip(0.0, low, high)
        least_depth = depths(nearest_to_centre).sum(axis=0)
        greatest_depth = np.maximum(depths(low), depths(high)).sum(axis=0)
        # Most of the mass of a wide cell lies within one unit of its nearest point.
        widths = np.where(scanned, np.minimum(high - low, 1), 1)
        return PriorInCells(
            partly_likely=least_depth <= PRIOR_DEPTH,
            wholly_likely=greatest_depth <= PRIOR_DEPTH,
            log_mass=np.log(widths).sum(axis=0) - least_depth,
        )


class PriorInCells(NamedTuple):
    """For each of some cells, whether it lies within `PRIOR_DEPTH`, and roughly its prior mass."""

    partly_likely: Array
    wholly_likely: Array
    log_mass: Array


def _heights(log_prior: LogPrior, u: Array) -> Array:
    logs = log_prior(u)
    return np.where(logs < np.inf, logs, -np.inf)


def _mode(log_prior: LogPrior) -> float:
    grid = np.sinh(_POSITIONS)
    for _ in range(_ZOOMS):
        best = int(_heights(log_prior, grid).argmax())
        mode, left, right = grid[best], grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        grid = np.linspace(left, right, _ZOOM_POINTS)
    return mode


def _width(log_prior: LogPrior, mode: float) -> float:
    """Return about how far from its mode the prior first falls as a normal does at one sd."""
    heights = _heights(log_prior, mode + np.concatenate([[0], -_TRIAL_UNITS, _TRIAL_UNITS]))
    top, (left, right) = heights[0], np.split(heights[1:], 2)
    fallen = np.minimum(left, right) < top - _FALL_AT_ONE_SD
    return _TRIAL_UNITS[fallen.argmax()] if fallen.any() else 1.0


def _depths(log_prior: LogPrior, mode: float, width: float) -> Array:
    heights = _heights(log_prior, mode + width * np.sinh(_POSITIONS))
    left, right = np.split(heights, [len(heights) // 2])
    highest_further_out = np.concatenate(
        [np.maximum.accumulate(left), np.maximum.accumulate(right[::-1])[::-1]]
    )
    with np.errstate(invalid="ignore"):
        depths = heights.max() - highest_further_out
    return np.nan_to_num(depths, nan=0.0, posinf=_DEPTH_OUTSIDE_SUPPORT)
