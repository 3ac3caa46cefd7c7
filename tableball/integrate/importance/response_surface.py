"""Put a polynomial in place of a costly log density, where it is measured to be all but the same.

A large hierarchy has a few shared parameters, whose posterior is normal but for a slight skew. A
cubic or a quartic follows that, and takes a few hundred evaluations to fit by least squares. Its
error is measured by leaving out each point in turn, and bounds the bias as in `surrogate`.
"""

from dataclasses import replace
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy import special

from tableball.expr.kernels import Array
from tableball.integrate.importance.scores import log_normal
from tableball.integrate.importance.surrogate import BIAS_SHARE
from tableball.integrate.importance.weights import QUANTILE_ERROR
from tableball.integrate.safeguards.newton import Modes, heights_at
from tableball.integrate.target import Target

COSTLY = 5e4  # operations for each point, past which a fit is worth trying
# For draws from a log-concave density, it is also worth trying if a point costs so many operations
# for each of the polynomial's terms, which is some eight times what the polynomial does.
OPERATIONS_PER_TERM = 30
FEWEST_OPERATIONS = 2_000  # for each point. A cheaper density is never worth a fit
DEGREES = (3, 4)
POINTS_PER_TERM, MOST_POINTS = 3, 2_500  # beyond which sampling would be about as cheap
FEWEST_POINTS = 200  # which measure the error to within about a tenth
TRIAL_WIDTH = 1.2  # in sds. The trial points are a little wide, so that they see the tails
# Beyond the trial points the fit says nothing, so the density must be seen to have fallen there.
PROBED_SDS, LEAST_FALL = 6.0, 12.0
HOPELESS_BIAS = 30  # tolerances, which one more degree would not mend


def points_for_fit(dimensions: int, degree: int = DEGREES[0]) -> int:
    """Return how many evaluations a fit takes."""
    return max(FEWEST_POINTS, POINTS_PER_TERM * comb(dimensions + degree, degree))


def forecast_with_surface(points: float, dimensions: int, cost: float) -> float:
    """Return the points that a nearly normal density takes, given those for sampling alone."""
    for_fit = points_for_fit(dimensions)
    return (
        min(points, POINTS_PER_TERM * for_fit)
        if cost >= COSTLY and for_fit <= MOST_POINTS
        else points
    )


def response_surface(
    target: Target, mode: Modes, tolerance: float, rng: np.random.Generator, is_eager: bool = False
) -> tuple[Target, float]:
    """Return the stand-in and a bound on its bias in sds; or else the target, with none.

    The target must have been found to have one mode, and no mass far from it. A fit that
    `is_eager` is tried wherever it would save time, and not only where the target is costly.
    """
    place, basis = mode.place[0, :, None], mode.basis[0]
    dimensions = len(place)
    degrees = [degree for degree in DEGREES if points_for_fit(dimensions, degree) <= MOST_POINTS]
    if target.cost < COSTLY:
        if not is_eager or target.cost <= FEWEST_OPERATIONS:
            return target, 0.0
        most_terms = target.cost / OPERATIONS_PER_TERM
        degrees = [degree for degree in degrees if comb(dimensions + degree, degree) < most_terms]
    if not degrees or not _falls_off(target, mode):
        return target, 0.0
    scores, heights = np.empty((dimensions, 0)), np.empty(0)
    for degree in degrees:
        count = points_for_fit(dimensions, degree) - len(heights)
        more = TRIAL_WIDTH * rng.standard_normal((dimensions, count))
        scores, heights = np.hstack([scores, more]), np.r_[heights, target(place + basis @ more)]
        if not np.isfinite(heights).all():
            break
        surface = _Surface(scores, heights, degree)
        if (bias := QUANTILE_ERROR * surface.error) <= BIAS_SHARE * tolerance:
            return _stand_in(target, surface, place, basis), bias
        if not bias < HOPELESS_BIAS * tolerance:
            break
    return target, 0.0


def _falls_off(target: Target, mode: Modes) -> bool:
    """Say whether the density is slight a few sds out, along each variable's own direction."""
    basis = mode.basis[0]
    steps = PROBED_SDS * basis @ basis.T / mode.widths[0][:, None]
    heights = heights_at(target, mode.place[0] + np.vstack([steps, -steps]))
    return bool((heights < mode.height[0] - LEAST_FALL).all())


def _stand_in(target: Target, surface: "_Surface", place: Array, basis: Array) -> Target:
    def log_density(u: Array) -> Array:
        return surface(np.linalg.solve(basis, u - place))

    return replace(target, log_density=log_density, cost=surface.size)


class _Surface:
    """A standard normal log density plus a polynomial, fitted to some heights.

    Attributes
    ----------
    error : float
        The posterior sd of the residuals, each from a fit without its own point.
    size : int
        The number of terms.
    """

    def __init__(self, scores: Array, heights: Array, degree: int) -> None:
        # Axis 0 stands for the number 1, so these products hold every lower degree too.
        self._terms = list(combinations_with_replacement(range(len(scores) + 1), degree))
        self._radius, self.size = np.linalg.norm(scores, axis=0).max(), len(self._terms)
        weights = special.softmax(heights - log_normal(scores / TRIAL_WIDTH))
        self._top, roots = heights.max(), np.sqrt(weights)
        excess = heights - self._top - log_normal(scores)
        design = self._design(scores)
        q, r = np.linalg.qr((design * roots).T)
        self._coefficients = np.linalg.solve(r, q.T @ (excess * roots))
        left_out = (excess - self._coefficients @ design) / (1 - (q**2).sum(axis=1))
        self.error = float(np.sqrt(left_out**2 @ weights))

    def _design(self, scores: Array) -> Array:
        factors = np.vstack([np.ones(scores.shape[1]), scores])
        return np.prod(factors[np.array(self._terms).T], axis=0)

    def __call__(self, scores: Array) -> Array:
        """Return the log density. Beyond the farthest point, the polynomial stops growing."""
        held = scores / np.maximum(np.linalg.norm(scores, axis=0) / self._radius, 1)
        return self._top + log_normal(scores) + self._coefficients @ self._design(held)
