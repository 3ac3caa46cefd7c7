"""Put a normal in place of a costly density, where the two are measured to be all but the same.

With very many rows a regression's posterior is normal to a few parts in a thousand. If the ratio of
two densities has the coefficient of variation c, then by the Cauchy-Schwarz inequality no mean
differs between them by more than c standard deviations. So a few hundred evaluations can stand for
the tens of thousands that sampling would take.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.importance.scores import log_normal
from tableball.integrate.importance.smoothing import polished
from tableball.integrate.importance.weights import QUANTILE_ERROR
from tableball.integrate.safeguards.newton import Modes
from tableball.integrate.target import Target

COSTLY = 1e5  # operations for each point, which takes some 50,000 rows
TRIAL_POINTS = 256  # which measure c to within about a tenth
TRIAL_POINTS_PER_AXIS = 16  # so that fitting the mean to them hides little of it
TRIAL_WIDTH = 1.1  # in sds. The trial points are a little wide, so that they see the tails
BIAS_SHARE = 0.8  # of the tolerance. The rest is for sampling, whose points are then nearly free


def normal_surrogate(
    target: Target, mode: Modes, tolerance: float, rng: np.random.Generator
) -> tuple[Target, Modes, float]:
    """Return the normal, its mode, and a bound on its bias in sds; or else the target, with none.

    The target must be log-concave, so that nothing lies far from the mode where it is not tried.
    """
    if target.cost < COSTLY:
        return target, mode, 0.0
    mode = polished(target.afresh(), mode.place[0], mode.basis[0], has_kinks=False)
    place, basis = mode.place[0, :, None], mode.basis[0]
    count = max(TRIAL_POINTS, TRIAL_POINTS_PER_AXIS * len(place))
    scores = TRIAL_WIDTH * rng.standard_normal((len(place), count))
    heights = target(place + basis @ scores)
    if not np.isfinite(heights).all():
        return target, mode, 0.0
    # Most of what skew does is to move the mean from the mode, and a linear fit finds how far.
    design = np.column_stack([scores.T, np.ones(count)])
    shift = np.linalg.lstsq(design, heights - log_normal(scores))[0][:-1, None]
    place = place + basis @ shift
    log_weights = special.log_softmax(log_normal(scores - shift) - log_normal(scores / TRIAL_WIDTH))
    log_ratios = heights - log_normal(scores - shift)
    log_mean = logsumexp(log_ratios + log_weights)
    with np.errstate(all="ignore"):
        variation = np.sqrt(np.expm1(log_ratios - log_mean) ** 2 @ np.exp(log_weights))
    bias = float(QUANTILE_ERROR * variation)  # a tail quantile moves the most
    if not bias <= BIAS_SHARE * tolerance:
        return target, mode, 0.0

    def log_density(u: Array) -> Array:
        return log_mean + log_normal(np.linalg.solve(basis, u - place))

    return replace(target, log_density=log_density, cost=len(place) ** 2), mode, bias
