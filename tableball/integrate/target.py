"""The log density that an integrator is given, its axes, and the budget for evaluating it.

Besides an ordinary number, a log density may take three kinds of value.

- ``-inf`` says that the density is zero.
- NaN says that it is *unknown*, as after an overflow. An integrator may leave such a point out,
  but must refuse if the density is large beside it.
- A *penalty* also says that the density is zero, because the point breaks a constraint. It is a
  number far below any real log density, and the lower the worse the violation. A search for high
  density is thus led into a support that is too narrow to hit by luck. This is the exterior penalty
  method (Nocedal and Wright 2006, "Numerical Optimization", chapter 17).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.features import Features

IMPOSSIBLE = -1e130  # every penalty is below this, and every log density that could matter is above
PENALTY_PER_UNIT = -1e150  # of violation. Sums and squares of ordinary penalties are still floats
LEAST_VIOLATION = 1e-19  # is added to each, so that the mildest penalty is still below IMPOSSIBLE

LARGEST_VALUE = 1e100  # that is looked at, so that its square is still a float
LARGEST_LOG = 230.0  # the same limit, for a coordinate that is a log
NEAREST_TO_BOUND = 1e5  # in e-folds. Densities take that distance in logs, so it cannot underflow
LIMIT_SLACK = 1e-9  # the share by which rounding may put a node past the limit of its axis


def penalised(violation: Array) -> Array:
    """Return the penalty for points that break a constraint by so much."""
    return PENALTY_PER_UNIT * (violation + LEAST_VIOLATION)


def is_possible(logs: Array) -> Array:
    """Say where a density is known to be positive: its log is not -inf, a penalty or NaN."""
    return logs > IMPOSSIBLE


def without_penalties(logs: Array) -> Array:
    """Return log densities with -inf in place of each penalty. NaN stays NaN."""
    return np.where(logs < IMPOSSIBLE, -np.inf, logs)


def unknown_as_zero(logs: Array) -> Array:
    """Return log densities with -inf in place of each NaN. Penalties stay as they are."""
    return np.fmax(logs, -np.inf)


class NoMass(NotConverged):
    """The density was zero, or unknown, wherever it was tried."""

    def __init__(self, reason: str = "the density was zero or undefined at every point tried"):
        super().__init__(reason)


class Diverges(Exception):
    """The density does not fall off along an axis, so its integral is infinite."""

    def __init__(self, axis: "Axis") -> None:
        super().__init__(axis.name)
        self.axis = axis


class Axis(NamedTuple):
    """A free coordinate, which runs over the whole real line.

    Attributes
    ----------
    name : str
        Of its variable, for messages.
    infinite_ends : tuple of bool, or None
        If the coordinate is a log or a log odds, whether each of its two ends stands for an
        infinite value, and not for a bound. None if the coordinate is the value itself.
    improper : bool
        Whether its prior is improper.
    """

    name: str
    infinite_ends: tuple[bool, bool] | None = None
    improper: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest coordinate at which the density is evaluated."""
        if self.infinite_ends is None:
            return -LARGEST_VALUE, LARGEST_VALUE
        below, above = (LARGEST_LOG if end else NEAREST_TO_BOUND for end in self.infinite_ends)
        return -below, above

    def remoteness(self, u: Array) -> Array:
        """Return by how many e-folds the values at these coordinates lie from ordinary sizes."""
        return np.abs(np.arcsinh(u) if self.infinite_ends is None else u)


@dataclass
class _Tally:
    """The points that one piece of work has evaluated so far."""

    points: int = 0


@dataclass(frozen=True, eq=False)
class Target:
    """A log density to be integrated. Call it on points, with a row for each axis.

    A target keeps no count from one call to the next, so it can be stored and shared. A piece of
    work that makes many calls takes a copy with `afresh`, which counts them against the budget.

    Attributes
    ----------
    log_density : callable
    axes : sequence of Axis
    cost : float
        The operations for each point.
    features : Features or None
        The quantities inside the density that could make a narrow peak.
    hints : sequence of float
        Along a single axis, places near which the mass is expected.
    seeds : ndarray or None
        Points, in columns, that may lie in separate modes.
    inner_dimensions : int
        Of the integrals within the density, which count towards those that set the tolerance.
    terms : int
        If the density is itself a sum over points of another target, how many those are.
    """

    log_density: Callable[[Array], Array]
    axes: Sequence[Axis]
    cost: float = 100.0
    features: Features | None = None
    hints: Sequence[float] = ()
    seeds: Array | None = None
    inner_dimensions: int = 0
    terms: int = 1
    operations: float = limits.MAX_OPERATIONS  # that one piece of work may take
    _tally: _Tally | None = None

    @property
    def tolerance(self) -> float:
        """The error allowed, in standard deviations."""
        return limits.tolerance(len(self.axes) + self.inner_dimensions)

    @property
    def budget(self) -> int:
        """The most points that one piece of work may evaluate."""
        return int(min(limits.MAX_POINTS, self.operations / self.cost) / self.terms)

    def afresh(self) -> "Target":
        """Return a copy for one piece of work, whose calls together must keep within the budget."""
        return replace(self, _tally=_Tally())

    def __call__(self, u: Array) -> Array:
        """Return the log density. It is unknown past the axes' limits, and where it overflows."""
        self._spend(u.shape[1])
        low, high = self._ends
        inside = ((u >= low) & (u <= high)).all(axis=0)
        logs = np.full(u.shape[1], np.nan)
        if inside.any():
            logs[inside] = self.log_density(u if inside.all() else u[:, inside])
        return np.where(logs == np.inf, np.nan, logs)

    @cached_property
    def _ends(self) -> Array:
        return np.array([axis.limits for axis in self.axes]).T[..., None] * (1 + LIMIT_SLACK)

    def _spend(self, points: int) -> None:
        tally = self._tally or _Tally()
        tally.points += points
        if tally.points > self.budget:
            raise NotConverged(
                f"it needs over {tally.points:,} points, and the budget is {self.budget:,}"
            )
