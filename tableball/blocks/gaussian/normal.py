"""The normal family, with the methods of a SciPy distribution that the marginals use."""

import numpy as np
from scipy import special

from tableball.expr.kernels import Array


class Normal:
    """SciPy's normal distribution, but several times quicker, and an atom where the sd is zero."""

    @staticmethod
    def _score(x: Array, mean: Array, sd: Array) -> Array:
        """Standardise. At an atom that is 0 / 0, which counts as above it, as P(X ≤ x) needs."""
        score = (x - mean) / sd
        return np.where(np.isnan(score), np.inf, score)

    def cdf(self, x: Array, mean: Array, sd: Array) -> Array:
        """Return P(X ≤ x)."""
        return special.ndtr(self._score(x, mean, sd))

    def sf(self, x: Array, mean: Array, sd: Array) -> Array:
        """Return P(X > x)."""
        return special.ndtr(-self._score(x, mean, sd))

    def pdf(self, x: Array, mean: Array, sd: Array) -> Array:
        """Return the density, leaving atoms out."""
        density = np.exp(-(self._score(x, mean, sd) ** 2) / 2) / (np.sqrt(2 * np.pi) * sd)
        return np.where(sd > 0, density, 0)

    def logpdf(self, x: Array, mean: Array, sd: Array) -> Array:
        """Return the log density."""
        return -(self._score(x, mean, sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)

    def ppf(self, q: Array, mean: Array, sd: Array) -> Array:
        """Return quantiles."""
        return mean + sd * special.ndtri(q)

    def stats(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        """Return the mean and the variance."""
        return mean, sd**2

    def support(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        """Return the bounds."""
        return np.where(sd > 0, -np.inf, mean), np.where(sd > 0, np.inf, mean)

    def entropy(self, mean: Array, sd: Array) -> Array:
        """Return the entropy."""
        return 1 / 2 + np.log(np.sqrt(2 * np.pi) * sd)


NORMAL = Normal()
