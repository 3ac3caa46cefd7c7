"""The distribution of a rising function that has a known inverse, for all the elements at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution


class _Link(NamedTuple):
    """A rising function from the real line onto the values from zero to `high`."""

    function: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]  # given the function's value
    high: float


MONOTONE = {
    "exp": _Link(np.exp, np.log, lambda y: y, np.inf),
    "sigmoid": _Link(special.expit, special.logit, lambda y: y * (1 - y), 1.0),
}


class Monotone(Distribution):
    """The distribution of an operation in `MONOTONE`, given that of its argument."""

    def __init__(self, base: Distribution, op: str) -> None:
        self._base, self._link = base, MONOTONE[op]

    @np.errstate(divide="ignore")
    def _inverse(self, x: Array) -> Array:
        return self._link.inverse(np.clip(x, 0, self._link.high))

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities, which are those of the base."""
        return self._base.accuracy(elements)

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return self._link.function(self._base.support(elements))

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        return self._base.tail(elements, self._inverse(x), upper)

    @np.errstate(all="ignore")
    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        density = self._base.density(elements, self._inverse(x)) / self._link.slope(x)
        return np.where((x > 0) & (x < self._link.high), density, 0.0)

    @np.errstate(over="ignore")
    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles, which are the function's values at those of the base."""
        if np.isinf(x := self._link.function(self._base.ppf(elements, q))).any():
            raise NotConverged("it is beyond floating point for values that have mass")
        return x
