"""What a marginal that was found numerically can be trusted to say.

The error of quadrature is granted to every test as a margin. That of importance sampling is chance,
so it is treated like the noise of a second, larger set of draws.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The solver's errors are estimates, not bounds.
ERROR_SAFETY_FACTOR = 10
# Quadrature aims no higher than this, so a smaller estimate says nothing about the far tails.
QUADRATURE_TOLERANCE = 1e-6
# An error this small comes from rounding, or from a tail that no run could reach.
NEGLIGIBLE_ERROR = 1e-12


def estimated_error(marginal: Any) -> NDArray:
    """Return the solver's estimate of the error in each element's probabilities. SciPy's is 0."""
    if not hasattr(marginal, "distribution"):  # naming the class `Marginal` would load PyMC
        return np.zeros(marginal.shape)
    elements = np.arange(np.prod(marginal.shape, dtype=int))
    return marginal.distribution.accuracy(elements).reshape(marginal.shape)


def is_sampled(marginal: Any) -> bool:
    """Say whether a marginal rests on importance sampling, and so has standard errors."""
    return getattr(marginal, "route", None) == "importance"


def equivalent_draws(marginal: Any) -> NDArray:
    """Return how many independent draws would know each element's probabilities as well.

    It is infinite unless the marginal is sampled. A share of n draws has a standard error of at
    most 1 / (2√n).
    """
    if not is_sampled(marginal):
        return np.full(marginal.shape, np.inf)
    return 1 / (2 * np.maximum(estimated_error(marginal), QUADRATURE_TOLERANCE)) ** 2


def slack_of(marginal: Any) -> NDArray:
    """Return the absolute error that tests must grant to each element's cdf."""
    if is_sampled(marginal):
        return np.zeros(marginal.shape)
    error = estimated_error(marginal)
    granted = np.maximum(ERROR_SAFETY_FACTOR * error, QUADRATURE_TOLERANCE)
    return np.where(error > NEGLIGIBLE_ERROR, granted, 0.0)


def out_of_range(values: NDArray, bounds: Any, precision: np.dtype) -> NDArray:
    """Say which values an expression's `Range` rules out, with no help from quadrature."""
    lowest, highest = np.array([bounds.low, bounds.high], precision)
    fractional = bounds.integer & (values != np.floor(values))
    return (values < lowest) | (values > highest) | fractional
