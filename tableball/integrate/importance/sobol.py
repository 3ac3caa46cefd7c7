"""Randomised quasi-Monte Carlo points, in independent replicates whose spread is the error.

Each replicate is one scrambled Sobol sequence under a random digital shift of its own (L'Ecuyer
2018, "Randomized quasi-Monte Carlo: an introduction for practitioners").
"""

import numpy as np
from scipy.stats import qmc

from tableball.expr.kernels import Array

# A standard error is then good to an eighth. From 16 it is too low too often: the gap is over four
# errors once in 900 times, and with these once in 2,700.
REPLICATES = 32
BITS = 30  # of each coordinate, as in SciPy


class SobolReplicates:
    """A stream of uniform points. Point i belongs to replicate i % REPLICATES."""

    def __init__(self, dimensions: int, rng: np.random.Generator) -> None:
        self._sequence = qmc.Sobol(dimensions, bits=BITS, rng=rng)
        self._shifts = rng.integers(2**BITS, size=(dimensions, 1, REPLICATES))

    def next(self, count: int) -> Array:
        """Return the next points, in columns. They are balanced when the total is a power of 2."""
        digits = (self._sequence.random(count // REPLICATES).T * 2**BITS).astype(np.int64)
        shifted = (digits[..., None] ^ self._shifts).reshape(len(digits), -1)
        return (shifted + 0.5) / 2**BITS  # the middle of a cell is never 0 or 1

    def rewind(self) -> None:
        """Go back to the first point."""
        self._sequence.reset()


def by_replicate(terms: Array) -> Array:
    """Add up the last axis within each replicate."""
    return terms.reshape(*terms.shape[:-1], -1, REPLICATES).sum(axis=-2)


def standard_error(residuals: Array) -> Array:
    """Return the standard error of a weighted mean, given each point's weight × (value - mean)."""
    squares = (by_replicate(residuals) ** 2).sum(axis=-1)
    return np.sqrt(squares * REPLICATES / (REPLICATES - 1))
