"""Guess the groups' frames at many outer points, from those that are fitted at a few: the pilot.

The points of a sample or of a lattice lie close together, so each group's centre and log width are
nearly linear in the outer values. A poor guess does no harm: a rule on it shows a large error, and
tangents on it fail, and that point is then fitted like any other.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import PointDict
from tableball.plates.frames import Frames

SPARE_POINTS = 24  # in the pilot, beyond two for each outer value
POINTS_PER_PILOT_POINT = 5  # at least, or the pilot would not repay its cost
TYPICAL_SHARE = 0.95  # of the points. The pilot leaves out the rest, which could spoil the fit
MAX_MISS = 0.35  # of a centre in widths, or of a log width
FITTED_SHARE = 0.95  # of the pilot's frames, which the regression must miss by less than that


@dataclass(frozen=True, eq=False)
class Guess:
    """A linear regression of frames of one dimension on the outer values.

    Attributes
    ----------
    pilot : ndarray
        The points that it was fitted to.
    """

    pilot: Array
    _values: Array  # by term and point
    _coefficients: Array  # for the centre and the log width, by group and term

    def at(self, points: Array) -> Frames:
        """Return the frames at some of the points."""
        centre, log_width = self._coefficients @ self._values[:, points]
        return Frames(centre[..., None], np.exp(log_width)[..., None, None])


def guess_for(point: PointDict, count: int, fit: Callable[[Array], Frames]) -> Guess | None:
    """Return a guess, unless the points are too few or too unlike. `fit` fits some of them."""
    rows = [flatten(x, 1) for x in point.values() if x.shape[-1] > 1]
    size = SPARE_POINTS + 2 * sum(map(len, rows))
    if not rows or count < POINTS_PER_PILOT_POINT * size:
        return None
    values = np.vstack(rows)
    low, middle, high = np.quantile(values, [1 / 4, 1 / 2, 3 / 4], axis=1, keepdims=True)
    values = (values - middle) / np.where(high > low, high - low, 1.0)
    by_distance = np.argsort(np.abs(values).max(axis=0))
    pilot = by_distance[np.linspace(0, TYPICAL_SHARE * count, size).astype(np.intp)]
    values = np.vstack([np.ones(count), values])

    frames = fit(pilot)
    widths = np.abs(frames.basis[..., 0, 0])
    fitted = np.stack([frames.centre[..., 0], np.log(widths)])
    if not (np.isfinite(fitted).all() and np.isfinite(values[:, pilot]).all()):
        return None
    coefficients = fitted @ np.linalg.pinv(values[:, pilot])
    centre_miss, width_miss = np.abs(coefficients @ values[:, pilot] - fitted)
    is_near = np.maximum(centre_miss / widths, width_miss) < MAX_MISS
    return Guess(pilot, values, coefficients) if is_near.mean() >= FITTED_SHARE else None
