"""A distribution over a few continuous axes and some discrete states, known by its log density.

This is how the rest of the solver uses the integrators. The states are summed, the cheapest
integrator that converges takes the axes, and the result is offered as weighted nodes and as draws.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from tableball import allowance, limits, memory
from tableball.errors import NoExactSolution, NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey
from tableball.integrate.features import Features
from tableball.integrate.integrators import cheapest_first, integrate
from tableball.integrate.safeguards.modes import ModeSearch, find_modes
from tableball.integrate.safeguards.propriety import check_ray_ends, check_ties
from tableball.integrate.safeguards.rays import LEVEL_MASS_SLOPE, RISING_SLOPE, Rays, rays_from
from tableball.integrate.safeguards.scan import whole_scan
from tableball.integrate.target import Axis, Target

# Small arrays stay in the processor's cache, but short batches spend their time in Python.
POINTS_AT_ONCE = 10_000  # the best batch for a density of one cell for each point,
ORDINARY_STEPS = 30  # and of up to this many array operations
# NumPy's innermost loop runs over the points. If they are fewer than this, it is quicker to take
# them one by one, so that the loop runs over the data.
FEWEST_POINTS_AT_ONCE = 8
PAIRS_AT_ONCE = 2**22  # of a point and a state, whose log densities take 32 MB
CELLS_PER_NODE = 8  # beside its coordinates, while the nodes of all the states are made

LIGHTEST_STATE = -60.0  # in log share of its node. Lighter states are left out of an integral,
LIGHTEST_EXACT_STATE = -745.0  # but out of a plain sum only when they underflow

BULK_SHARES = (0.1, 0.5, 0.9)  # the quantiles that give the rays their centre and their unit
ONE_SD_SHARES = (0.16, 0.84)  # the quantiles one standard deviation from the mean of a normal
HINT_SDS = np.linspace(-10.5, 10.5, 11)  # a panel resolves two sds of a normal without halving

# Refinement has stalled if the error is this many tolerances, and has fallen by less than a factor.
STALLED_TOLERANCES, STALLED_FACTOR = 100, 1.5

type Function = Callable[[Array, Array], Array]
"""Takes coordinates in columns and a state for each. The last axis of its result runs over them."""


class Nodes(NamedTuple):
    """Weighted points that stand in for a measure: the nodes of a `Rule`, each with a state."""

    u: Array
    state: Array
    log_weights: Array
    fringe: Array
    group: Array

    @property
    def weights(self) -> Array:
        """The probabilities."""
        return np.exp(self.log_weights)

    @property
    def nbytes(self) -> int:
        """The memory that they take."""
        return sum(field.nbytes for field in self)

    def only(self, which: Array | slice) -> "Nodes":
        """Return some of the nodes, with their weights as they are."""
        return Nodes(*(field[..., which] for field in self))


class _Level:
    """The nodes of one level, which give way when memory is short and are then made again."""

    def __init__(self, make: Callable[[], Nodes]) -> None:
        self._make = make

    @memory.kept
    def nodes(self) -> Nodes:
        return self._make()


@dataclass(frozen=True, eq=False)
class Measure:
    """An unnormalised distribution. With no axes it is a plain sum, and exact.

    Attributes
    ----------
    log_density : Function
    axes : sequence of Axis
    states : int
        How many there are. They are numbered from 0.
    width : int
        The cells that the density holds at once, for each point.
    cost : float
        The operations that it takes, for each point in one state.
    features, hints, seeds, inner_dimensions
        As for a `Target`.
    steps : int
        The array operations that it takes, for each batch of points.
    log_concave : Function or None
        The density itself, if it is known to be log-concave in the axes. A copy of the measure that
        is given another density thus loses that claim.
    """

    log_density: Function
    axes: Sequence[Axis] = ()
    states: int = 1
    width: int = 1
    cost: float = 100.0
    features: Features | None = None
    hints: Sequence[float] = ()
    seeds: Array | None = None
    steps: int = 1
    log_concave: Function | None = None
    inner_dimensions: int = 0

    def batch_size(self, width: int = 1) -> int:
        """Return how many points to take at once, if each also needs this many cells."""
        width = max(self.width, width)
        overhead = max(1, self.steps / ORDINARY_STEPS)
        quickest = POINTS_AT_ONCE * sqrt(overhead / width)
        largest = 2 * memory.cells_at_once() / width
        size = int(min(quickest, largest))
        return size if size >= FEWEST_POINTS_AT_ONCE else 1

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
        """Cut points into batches that are small enough to evaluate in every state."""
        points = u.shape[1]
        return np.array_split(u, min(points, 1 + points * self.states // PAIRS_AT_ONCE), axis=1)

    def _summed(self, u: Array) -> Array:
        if self.states == 1:
            return self.by_state(u)[0]
        with np.errstate(all="ignore"):
            return np.concatenate([logsumexp(self.by_state(some), 0) for some in self._batches(u)])

    @cached_property
    def target(self) -> Target:
        """The density over the axes, with the states summed."""
        return Target(
            self._summed,
            self.axes,
            self.cost * self.states,
            self.features,
            self.hints,
            self.seeds,
            self.inner_dimensions,
        )

    @cached_property
    def search(self) -> ModeSearch:
        """The modes, in two dimensions or more."""
        return find_modes(self.target.afresh(), is_log_concave=self.log_concave is self.log_density)

    @cached_property
    def survey(self) -> Survey:
        """What the safeguards find, by which an integrator is chosen."""
        scan = whole_scan(self.features, self.axes)
        modes = self.search if len(self.axes) > 1 else None
        rough_axes = () if scan is None else tuple(scan.axes)
        breaks = self.features.breaks if self.features else {}
        return Survey(len(self.axes), modes, rough_axes, breaks=breaks)

    @cached_property
    def integral(self) -> Integrator:
        """The integral, by the cheapest method that meets the tolerance."""
        return integrate(self.target, self.survey)

    def integrated_robustly(self, survey: Survey) -> Integrator:
        """Return the integral by the cheapest method that copes with jumps."""
        for integrator in cheapest_first(survey):
            if integrator.copes_with_jumps:
                return integrator(self.target, survey)
        raise NoExactSolution(f"no integrator can cut it off in {len(self.axes)} dimensions")

    def check_far_mass(self) -> None:
        """Raise `DivergesFarOut` if there is infinite mass far from the modes."""
        if len(self.axes) > 1:  # before the integration, which would stumble on it or miss it
            peaks = self.search.modes
            best = peaks.converged.argmax()
            place, log_mass = peaks.place[best], peaks.log_mass[best]
            check_ties(self.target, place, log_mass)
            if peaks.converged[best]:
                rays = rays_from(place, peaks.widths[best], self.axes)
                check_ray_ends(self.target, rays, log_mass, RISING_SLOPE)
        check_ray_ends(self.target, self.rays, self.log_mass, LEVEL_MASS_SLOPE)

    @cached_property
    def rays(self) -> Rays:
        """Probes from the middle of the mass out to the limits of double precision."""
        rule = self.integral.rule(0)
        weights = np.exp(rule.log_weights)
        low, centre, high = np.quantile(
            rule.nodes, BULK_SHARES, axis=1, weights=weights, method="inverted_cdf"
        )
        if len(self.axes) > 1:  # the medians need not lie on a curved ridge, or in one mode
            centre = rule.nodes[:, rule.log_weights.argmax()]
        return rays_from(centre, (high - low) / 2 + np.spacing(np.abs(centre)), self.axes)

    @cached_property
    def on_rays(self) -> Callable[[int], Array]:
        """The normalised log density at the rays' columns, in a state."""

        @allowance.kept_work()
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
        rule = self.integral.rule(1)
        order = np.argsort(rule.nodes[0], kind="stable")
        cumulative = np.cumsum(np.exp(rule.log_weights[order]))
        low, high = np.interp(ONE_SD_SHARES, cumulative, rule.nodes[0, order])
        return ((low + high) / 2 + (high - low) / 2 * HINT_SDS).tolist()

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

    @property
    def log_mass_error(self) -> float:
        """The estimated error of `log_mass`, which quadrature holds to the same tolerance."""
        return self.error

    @cached_property
    def nodes(self) -> Callable[[int], Nodes]:
        """Weighted points, finer at each level. Level 1 meets the tolerance, and 0 checks it."""
        if self.axes:
            _ = self.integral  # now, since a query that makes a measure must pay to integrate it
        levels = cache(lambda level: _Level(partial(self._nodes, level)))
        return lambda level: levels(level).nodes

    def rough_nodes(self) -> Nodes:
        """Return a few weighted points, for an average that needs only its first digit."""
        return self.nodes(0)

    @cached_property
    def typical(self) -> tuple[Array, Array]:
        """The coordinates and the state of one heavy node, as a batch of one."""
        nodes = self.rough_nodes()
        heaviest = [nodes.log_weights.argmax()]
        return nodes.u[:, heaviest], nodes.state[heaviest]

    @allowance.kept_work()
    def _nodes(self, level: int) -> Nodes:
        """Return the integrator's nodes, with the weight of each shared out among the states."""
        if self.axes:
            rule = self.integral.rule(level)
        else:
            rule = Rule.normalised(np.empty((0, 1)), np.zeros(1), fringe=np.zeros(1, bool))
        size = len(rule.log_weights)
        if self.states == 1:
            state = np.zeros(size, np.intp)
            return Nodes(rule.nodes, state, rule.log_weights, rule.fringe, rule.group)
        memory.make_room(
            (CELLS_PER_NODE + len(self.axes)) * self.states * size,
            f"{self.states:,} states at each of {size:,} nodes",
        )
        logs = self.by_state(rule.nodes) if self.axes else self._logs_of_states
        log_shares = logs - logsumexp(logs, axis=0)
        lightest = LIGHTEST_STATE if self.axes else LIGHTEST_EXACT_STATE
        state, node = np.nonzero(log_shares > lightest)
        log_weights = log_shares[state, node] + rule.log_weights[node]
        return Nodes(rule.nodes[:, node], state, log_weights, rule.fringe[node], rule.group[node])

    def refine[T](
        self, at: Callable[[Nodes], T], gap: Callable[[T, T], float], tolerance: float = 0.0
    ) -> tuple[T, float]:
        """Compute on ever finer nodes until two results agree. Return the last, and their gap.

        They must agree to the measure's own tolerance, unless a larger one is given.

        Raises
        ------
        NotConverged
            If the integrator has no finer rule, or the gap has stalled.
        """
        result = at(self.nodes(0))
        if not self.axes:
            return result, 0.0
        level, last_error = 1, np.inf
        while True:
            before = allowance.spent()
            previous, result = result, at(self.nodes(level))
            error = gap(previous, result)
            if error <= max(self.target.tolerance, tolerance):
                return result, error
            self._check_not_stalled(error, last_error)
            self.pay_for_level(level + 1, allowance.spent() - before)
            level, last_error = level + 1, error

    def pay_for_level(self, level: int, work: float) -> None:
        """Charge any allowance for a level's nodes, if it can also bear some work on them.

        `work` is what that took on the level before.
        """
        growth = 2 ** max(1, len(self.axes) / 2)
        making = growth * len(self.nodes(level - 1).state) * self.cost
        allowance.foresee(making + growth * work)
        allowance.charge(making)

    def _check_not_stalled(self, error: float, last_error: float) -> None:
        """Refuse early if a large error has stopped falling, in dimensions where levels are costly.

        This only saves time and memory. It makes no answer more accurate.
        """
        is_large = error > STALLED_TOLERANCES * self.target.tolerance
        is_stuck = error > last_error / STALLED_FACTOR
        if is_large and is_stuck and len(self.axes) > limits.FINE_DIMENSIONS:
            raise NotConverged(f"it is too rough: the error stays at {error:.0e}")

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return independent draws of the coordinates and the state."""
        if not self.axes:
            nodes = self.nodes(0)
            chances = nodes.weights / nodes.weights.sum()
            return np.empty((0, size)), rng.choice(nodes.state, size, p=chances)
        if self.states == 1:
            return self.integral.draw(size, rng), np.zeros(size, np.intp)

        def log_term(state: Array, u: Array) -> Array:
            return self.map(self.log_density, np.atleast_2d(u), state)

        if drawn := self.integral.draw_from_sum(log_term, self.states, size, rng):
            return drawn
        u = self.integral.draw(size, rng)
        return u, self.draw_states(u, rng)

    def draw_states(self, u: Array, rng: np.random.Generator) -> Array:
        """Draw a state given each point, by the Gumbel-max trick."""
        logs = map(self.by_state, self._batches(u))
        return np.concatenate([(x + rng.gumbel(size=x.shape)).argmax(axis=0) for x in logs])
