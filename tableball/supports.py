"""The sets that continuous values live in, each with its one map to free coordinates.

A free coordinate runs over the whole real line. The maps are the usual ones: the identity, the log,
the log odds and stick breaking (Stan Reference Manual, "Constraint Transforms").
"""

from math import isfinite
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from tableball.expr.kernels import Array

type Bound = Array | float
"""A number, or an array if it depends on other variables. Only a number can be infinite."""


class Constrained(NamedTuple):
    """The values at some free coordinates.

    Near a bound a value rounds onto it, but the log of its distance from the bound does not.
    """

    value: Array
    log_jacobian: Array
    log_above_low: Array | None = None
    log_below_high: Array | None = None


class Support(Protocol):
    """A set of values.

    Attributes
    ----------
    infinite_ends : tuple of bool, or None
        If the free coordinate is a log or a log odds, whether each of its two ends stands for an
        infinite value, and not for a bound. None if the coordinate is the value itself.
    """

    @property
    def infinite_ends(self) -> tuple[bool, bool] | None: ...  # noqa: D102

    def to_free(self, x: Array) -> Array:
        """Return the free coordinates of some values."""

    def from_free(self, u: Array) -> Constrained:
        """Return the values at some free coordinates."""


class RealLine:
    """All real numbers."""

    infinite_ends = None

    def to_free(self, x: Array) -> Array:
        """Return the values themselves."""
        return x

    def from_free(self, u: Array) -> Constrained:
        """Return the coordinates themselves."""
        return Constrained(u, np.zeros(u.shape))


class HalfLine:
    """The numbers above a bound if `side` is 1, or below it if `side` is -1."""

    infinite_ends = (False, True)

    def __init__(self, bound: Bound, side: int) -> None:
        self.bound, self.side = bound, side

    def to_free(self, x: Array) -> Array:
        """Return the log of the distance from the bound."""
        return np.log(self.side * (x - self.bound))

    def from_free(self, u: Array) -> Constrained:
        """Return the values at these log distances."""
        if self.side > 0:
            return Constrained(self.bound + np.exp(u), u, log_above_low=u)
        return Constrained(self.bound - np.exp(u), u, log_below_high=u)


class Interval:
    """The numbers between two bounds."""

    infinite_ends = (False, False)

    def __init__(self, low: Bound, high: Bound) -> None:
        self.low, self.high = low, high

    def to_free(self, x: Array) -> Array:
        """Return the log odds of the share of the way from one bound to the other."""
        return np.log(x - self.low) - np.log(self.high - x)

    def from_free(self, u: Array) -> Constrained:
        """Return the values at these log odds, each measured from its nearer bound."""
        width = self.high - self.low
        log_share, log_rest = special.log_expit(u), special.log_expit(-u)
        value = np.where(
            u < 0, self.low + width * np.exp(log_share), self.high - width * np.exp(log_rest)
        )
        log_width = np.log(width)
        log_above_low = log_width + log_share
        return Constrained(value, log_above_low + log_rest, log_above_low, log_width + log_rest)


class Simplex:
    """Shares that add up to one along the axis before the batch axis.

    There is one coordinate fewer than there are shares. Each is the log odds of the piece that is
    broken off what is left of a stick. The log Jacobian is the sum of its entries for the shares.
    """

    infinite_ends = (False, False)

    def to_free(self, x: Array) -> Array:
        """Return the log odds of each share against all the later ones."""
        from_here_on = np.cumsum(x[..., ::-1, :], axis=-2)[..., ::-1, :]
        return np.log(x[..., :-1, :]) - np.log(from_here_on[..., 1:, :])

    def from_free(self, u: Array) -> Constrained:
        """Return the shares."""
        whole = np.zeros((*u.shape[:-2], 1, u.shape[-1]))
        log_left = np.concatenate([whole, np.cumsum(special.log_expit(-u), axis=-2)], axis=-2)
        log_shares = log_left + np.concatenate([special.log_expit(u), whole], axis=-2)
        return Constrained(np.exp(log_shares), log_shares, log_above_low=log_shares)


def between(low: Bound, high: Bound) -> Support:
    """Return the support that has these bounds."""
    # A bound that is an array is finite in every element.
    has_low, has_high = (getattr(bound, "ndim", 0) > 0 or isfinite(bound) for bound in (low, high))
    if has_low and has_high:
        return Interval(low, high)
    if has_low or has_high:
        return HalfLine(low, 1) if has_low else HalfLine(high, -1)
    return RealLine()
