"""The questions that every integrator answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.panels import Curves
from tableball.integrate.safeguards.modes import ModeSearch
from tableball.integrate.target import Target


class Survey(NamedTuple):
    """What is known of a target before it is integrated. A plan knows only its dimensions."""

    dimensions: int
    modes: ModeSearch | None = None  # in two dimensions or more
    rough_axes: tuple[int, ...] = ()  # those that move a phase, a residual or a threshold


class Rule(NamedTuple):
    """Weighted nodes that stand in for the normalised density."""

    nodes: Array
    log_weights: Array
    fringe: Array  # the nodes at which the integration stopped following the tails
    mode: Array  # which lattice each node is on, where there is one for each mode


class Integrator(ABC):
    """A way to integrate a target. The class forecasts, and making an instance does the work.

    That raises `NotConverged` if the tolerance is not met, and the next cheapest is then tried.

    Attributes
    ----------
    log_mass : float
    error : float
        In standard deviations.
    depth : float
        In nats below the top, to which the nodes follow the density.
    """

    dimensions: ClassVar[range]  # that it can take
    search: ClassVar[str]  # how it looks for modes, to follow the words "it was searched"
    evenly_spaced: ClassVar[bool] = False  # whether the nodes round each mode form a regular grid

    log_mass: float
    error: float
    depth: float

    @classmethod
    @abstractmethod
    def forecast(cls, survey: Survey) -> float:
        """Return about how many points it would evaluate, or inf if it does not apply."""

    @abstractmethod
    def __init__(self, target: Target, survey: Survey) -> None: ...

    @abstractmethod
    def rule(self, level: int) -> Rule:
        """Return a rule, finer at each level. Level 1 meets the tolerance, and 0 checks it."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws from the continuous density, a row for each axis."""

    def curve(self, axis: int) -> Curves | None:
        """Return the marginal distribution of one axis, if the method yields that as it goes."""
        return None

    def draw_from_sum(
        self,
        log_term: Callable[[Array, Array], Array],
        terms: int,
        count: int,
        rng: np.random.Generator,
    ) -> tuple[Array, Array] | None:
        """Return draws and the term of each, if the density is a sum and there is a short cut."""
        return None
