"""What is to be integrated, and what an integral offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.features import Features

# A point that breaks a constraint may score this times the size of the breach, in place of -inf,
# which leads the search into a support too narrow to hit by luck.
BREACH = -1e150
IMPOSSIBLE = -1e130


def penalised(violation: Array) -> Array:
    """Return the score of points that break a constraint by so much: an exterior penalty."""
    return BREACH * (violation + 1e-19)


class NoMass(NotConverged):
    """The density was zero, or unknown, wherever it was tried."""


class Diverges(Exception):
    """The density does not fall off along an axis."""

    def __init__(self, axis: "Axis") -> None:
        super().__init__(axis.name)
        self.axis = axis


class Axis(NamedTuple):
    """A coordinate that runs over the whole line."""

    name: str
    # For a log or log-odds, whether each end stands for an infinite value. Otherwise, None.
    infinite_ends: tuple[bool, bool] | None = None
    improper: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """How far to look: to 1e100, whose square is still a float, or very close to a bound."""
        if self.infinite_ends is None:
            return -1e100, 1e100
        low, high = (230.0 if infinite else 1e5 for infinite in self.infinite_ends)
        return -low, high

    def remoteness(self, u: Array) -> Array:
        """Return how many e-folds from ordinary magnitudes a coordinate lies."""
        return np.abs(np.arcsinh(u) if self.infinite_ends is None else u)


@dataclass
class Target:
    """A log density, which takes an array with a row for each axis. NaN means unknown."""

    log_density: Callable[[Array], Array]
    axes: Sequence[Axis]
    cost: float = 100.0  # cells computed for each point
    features: Features | None = None
    hints: Sequence[float] = ()  # along a single axis, where a like density had its mass
    seeds: Array | None = None  # points, in columns, that may lie in separate modes
    used: int = 0

    @property
    def tolerance(self) -> float:
        """The error allowed, in standard deviations."""
        return limits.tolerance(len(self.axes))

    @property
    def budget(self) -> int:
        """The most points that one integration may use."""
        return int(min(limits.MAX_POINTS, limits.MAX_OPERATIONS / self.cost))

    def __call__(self, u: Array) -> Array:
        """Evaluate the log density, and count the points against the budget."""
        self.used += u.shape[1]
        if self.used > self.budget:
            raise NotConverged(
                f"it needs over {self.used:,} points, and the budget is {self.budget:,}"
            )
        low, high = np.array([axis.limits for axis in self.axes]).T[..., None] * (1 + 1e-9)
        inside = ((u >= low) & (u <= high)).all(axis=0)
        values = np.full(u.shape[1], np.nan)
        if inside.any():
            values[inside] = self.log_density(u[:, inside])
        return np.where(values == np.inf, np.nan, values)

    def afresh(self) -> "Target":
        """Return the same target with its whole budget."""
        return replace(self, used=0)
