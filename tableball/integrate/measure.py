"""A distribution over a few continuous axes and some states, known by its log density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from tableball import memory
from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey
from tableball.integrate.features import Features
from tableball.integrate.integrators import cheapest_first, integrate
from tableball.integrate.safeguards.corners import check_far_ends, check_ties
from tableball.integrate.safeguards.far_ends import FLAT, RISING, Rays, rays_from
from tableball.integrate.safeguards.modes import ModeSearch, find_peaks
from tableball.integrate.safeguards.scan import whole_scan
from tableball.integrate.target import Axis, Target

POINTS_AT_ONCE = 10_000
CELLS_PER_NODE = 8  # beside its coordinates, while the nodes of all the states are made

type Function = Callable[[Array, Array], Array]
"""Takes coordinates in columns and a state for each. The last axis of its result runs over them."""


class Nodes(NamedTuple):
    """Weighted points that stand in for a measure."""

    u: Array
    state: Array
    log_weights: Array
    fringe: Array
    mode: Array

    @property
    def weights(self) -> Array:
        """The probabilities."""
        return np.exp(self.log_weights)

    @property
    def nbytes(self) -> int:
        """The memory that they take."""
        return sum(field.nbytes for field in self)


class _Level:
    """The nodes of one level, which give way when memory is short and are then made again."""

    def __init__(self, make: Callable[[], Nodes]) -> None:
        self._make = make

    @memory.kept
    def nodes(self) -> Nodes:
        return self._make()


@dataclass(frozen=True, eq=False)
class Measure:
    """An unnormalised distribution. With no axes it is a plain sum, and exact."""

    log_density: Function
    axes: Sequence[Axis] = ()
    states: int = 1
    width: int = 1  # cells held at once, for each point
    cost: float = 100.0  # cells computed, for each point
    features: Features | None = None
    hints: Sequence[float] = ()
    seeds: Array | None = None
    steps: int = 1  # operations, for each batch

    def batch_size(self, width: int = 1) -> int:
        """Return how many points to take at once, if each also needs this many cells."""
        width = max(self.width, width)
        # Small arrays stay near the processor, but short batches spend their time in Python,
        # and the more so where the work comes in many small steps.
        best = POINTS_AT_ONCE * (max(1, self.steps / 30) / width) ** 0.5
        return max(int(min(best, 2 * memory.cells_at_once() / width)), 1)

    def map(self, function: Function, u: Array, state: Array, width: int = 1) -> Array:
        """Call a function on many points, a few at a time."""
        step = self.batch_size(width)
        pieces = []
        with np.errstate(all="ignore"):
            for start in range(0, max(len(state), 1), step):
                some = slice(start, start + step)
                piece = function(u[:, some], state[some])
                pieces.append(np.broadcast_to(piece, (*piece.shape[:-1], len(state[some]))))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)

    def by_state(self, u: Array) -> Array:
        """Return the log density at each column of coordinates, a row for each state."""
        state = np.repeat(np.arange(self.states), u.shape[1])
        logs = self.map(self.log_density, np.tile(u, self.states), state)
        return logs.reshape(self.states, -1)

    def _batches(self, u: Array) -> list[Array]:
        return np.array_split(u, 1 + min(u.shape[1] - 1, u.shape[1] * self.states // 2**22), axis=1)

    def _summed(self, u: Array) -> Array:
        if self.states == 1:
            return self.by_state(u)[0]
        with np.errstate(all="ignore"):
            return np.concatenate([logsumexp(self.by_state(some), 0) for some in self._batches(u)])

    @cached_property
    def target(self) -> Target:
        """The integral over the axes, with the states summed."""
        return Target(
            self._summed, self.axes, self.cost * self.states, self.features, self.hints, self.seeds
        )

    @cached_property
    def search(self) -> ModeSearch:
        """The modes, in two dimensions or more."""
        return find_peaks(self.target.afresh())

    @cached_property
    def survey(self) -> Survey:
        """What the safeguards find, by which an integrator is chosen."""
        scan = whole_scan(self.features, self.axes)
        modes = self.search if len(self.axes) > 1 else None
        return Survey(len(self.axes), modes, () if scan is None else tuple(scan.axes))

    @cached_property
    def integral(self) -> Integrator:
        """The integral, by the cheapest method that meets the tolerance."""
        return integrate(self.target, self.survey)

    def integrated_robustly(self, survey: Survey) -> Integrator:
        """Return the integral by the last method that would be tried, which bears the most."""
        return cheapest_first(survey)[-1](self.target.afresh(), survey)

    def check_corners(self) -> None:
        """Raise `DivergentCorner` if there is infinite mass far from the modes."""
        if len(self.axes) > 1:  # before the integration, which would stumble on it or miss it
            peaks = self.search.peaks
            best = peaks.settled.argmax()
            place, log_mass = peaks.place[best], peaks.log_mass[best]
            check_ties(self.target, place, log_mass)
            if peaks.settled[best]:
                rays = rays_from(place, peaks.widths[best], self.axes)
                check_far_ends(self.target, rays, log_mass, RISING)
        check_far_ends(self.target, self.rays, self.log_mass, FLAT)

    @cached_property
    def rays(self) -> Rays:
        """Probes from the middle of the mass out to the limits of double precision."""
        rule = self.integral.rule(0)
        low, centre, high = np.quantile(
            rule.nodes,
            [0.1, 0.5, 0.9],
            axis=1,
            weights=np.exp(rule.log_weights),
            method="inverted_cdf",
        )
        if len(self.axes) > 1:  # the medians need not lie on a curved ridge, or in one mode
            centre = rule.nodes[:, rule.log_weights.argmax()]
        return rays_from(centre, (high - low) / 2 + np.spacing(np.abs(centre)), self.axes)

    @cached_property
    def on_rays(self) -> Callable[[int], Array]:
        """The normalised log density at the rays' columns, in a state."""

        def logs(state: int) -> Array:
            u = self.rays.columns
            return self.map(self.log_density, u, np.full(u.shape[1], state)) - self.log_mass

        return cache(logs)

    @cached_property
    def _logs_of_states(self) -> Array:
        return self.by_state(np.empty((0, 1)))

    def next_hints(self) -> Sequence[float]:
        """Return where the mass lies on a single axis, to speed the integral of a like density."""
        if len(self.axes) != 1:
            return ()
        nodes = self.integral.rule(1)
        low, high = np.interp([0.16, 0.84], np.cumsum(np.exp(nodes.log_weights)), nodes.nodes[0])
        return ((low + high) / 2 + (high - low) / 2 * np.linspace(-10.5, 10.5, 11)).tolist()

    @property
    def log_mass(self) -> float:
        """The log of the total mass."""
        if self.axes:
            return self.integral.log_mass
        with np.errstate(all="ignore"):
            return float(logsumexp(self._logs_of_states))

    @property
    def error(self) -> float:
        """The estimated error, in standard deviations."""
        return self.integral.error if self.axes else 0.0

    @cached_property
    def nodes(self) -> Callable[[int], Nodes]:
        """Weighted points, finer at each level. Level 1 meets the tolerance, and 0 checks it."""
        levels = cache(lambda level: _Level(partial(self._nodes, level)))
        return lambda level: levels(level).nodes

    def _nodes(self, level: int) -> Nodes:
        if not self.axes:
            rule = Rule(
                np.empty((0, 1)), np.zeros(1), np.zeros(1, dtype=bool), np.zeros(1, np.intp)
            )
        else:
            rule = self.integral.rule(level)
        if self.states == 1:
            return Nodes(rule.nodes, np.zeros(len(rule.fringe), np.intp), *rule[1:])
        memory.make_room(
            (CELLS_PER_NODE + len(self.axes)) * self.states * len(rule.fringe),
            f"{self.states:,} states at each of {len(rule.fringe):,} nodes",
        )
        logs = self.by_state(rule.nodes) if self.axes else self._logs_of_states
        shares = logs - logsumexp(logs, axis=0)
        state, column = np.nonzero(shares > (-60 if self.axes else -745))
        log_weights = shares[state, column] + rule.log_weights[column]
        return Nodes(
            rule.nodes[:, column], state, log_weights, rule.fringe[column], rule.mode[column]
        )

    def refine[T](self, at: Callable[[Nodes], T], gap: Callable[[T, T], float]) -> tuple[T, float]:
        """Compute on ever finer nodes until two results agree. Return the last, and their gap."""
        previous = at(self.nodes(0))
        if not self.axes:
            return previous, 0.0
        last = np.inf
        for level in count(1):
            result = at(self.nodes(level))
            if (error := gap(previous, result)) <= self.target.tolerance:
                break
            if error > 100 * self.target.tolerance and error > last / 1.5 and len(self.axes) > 2:
                raise NotConverged(f"it is too rough: the error stays at {error:.0e}")
            previous, last = result, error
        return result, error

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return independent draws of the coordinates and the state."""
        if not self.axes:
            nodes = self.nodes(0)
            chances = nodes.weights / nodes.weights.sum()
            return np.empty((0, size)), rng.choice(nodes.state, size, p=chances)
        if self.states > 1:

            def density(state: Array, u: Array) -> Array:
                return self.map(self.log_density, u[None], state)

            if drawn := self.integral.draw_from_sum(density, self.states, size, rng):
                return drawn
        u = self.integral.draw(size, rng)
        if self.states == 1:
            return u, np.zeros(size, np.intp)
        logs = map(self.by_state, self._batches(u))
        return u, np.concatenate([(x + rng.gumbel(size=x.shape)).argmax(axis=0) for x in logs])
