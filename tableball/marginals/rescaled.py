"""The distribution of a constant times a quantity, plus a constant."""

import numpy as np

from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution


class Rescaled(Distribution):
    """Scale × base + shift, for a continuous base. The scales are all of one sign."""

    def __init__(self, base: Distribution, scale: Array, shift: Array) -> None:
        self._base, self._scale, self._shift = base, scale, shift
        self._is_mirrored = bool(scale[0] < 0)

    def _to_base(self, elements: Array, x: Array) -> Array:
        return (x - self._shift[elements]) / self._scale[elements]

    def _from_base(self, elements: Array, x: Array) -> Array:
        return x * self._scale[elements] + self._shift[elements]

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return self._base.accuracy(elements)

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        (mean, var, error), scale = self._base.moments(elements), self._scale[elements]
        return np.stack([self._from_base(elements, mean), var * scale**2, error * np.abs(scale)])

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return np.sort(self._from_base(elements, self._base.support(elements)), axis=0)

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        return self._base.tail(elements, self._to_base(elements, x), upper != self._is_mirrored)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        of_base = self._base.density(elements, self._to_base(elements, x))
        return of_base / np.abs(self._scale[elements])

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        mirrored = np.minimum(1 - q, np.nextafter(1, 0))
        return self._from_base(
            elements, self._base.ppf(elements, mirrored if self._is_mirrored else q)
        )
