"""The posterior of one connected part: blocks, given a few outer variables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise, starmap
from math import prod

import numpy as np

from tableball import allowance, effort, memory
from tableball.blocks.contract import Block
from tableball.expr.kernels import Array, add_logs
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate
from tableball.integrate.importance.measure import SampledMeasure
from tableball.integrate.measure import Measure, Nodes
from tableball.integrate.target import Target, penalised
from tableball.planning.part_plan import OVERHEAD, Collapse, PartPlan
from tableball.plates.block import Plate
from tableball.solving.coordinates import Coordinates
from tableball.solving.sampling_aids import sampling_aids_of
from tableball.solving.search_aids import features_of, seeds_of
from tableball.solving.truncation import truncation_error

DRAW_PIECES = 4  # in a batch of draws, which is large because each batch prepares its blocks afresh
STEPS_PER_CALL = 40  # in Python, that an integrator takes between two calls of the density
USUAL_ROUNDING = 1e-9  # in sds or nats. A closed form with less is said to have no error
LIGHTEST_NODE = -40.0  # in log weight. Lighter ones are lost in the rounding of a probability


class Part:
    """The posterior of some variables. Building it is quick, and `measure` does the integration.

    Parameters
    ----------
    plan : PartPlan
    collapse : Collapse
        The plan's own, or one with safer blocks.
    coordinates : Coordinates
        Of the integrated variables.
    hints : sequence of float
        Along a single axis, where a like density had its mass.

    Attributes
    ----------
    outer : frozenset of Variable
        The integrated and the enumerated.
    measure : Measure
        Their collapsed density, over coordinates `u` and a numbered joint `state`.
    """

    def __init__(
        self,
        plan: PartPlan,
        collapse: Collapse,
        coordinates: Coordinates,
        hints: Sequence[float] = (),
    ) -> None:
        self.plan, self.collapse, self.coordinates = plan, collapse, coordinates
        self.factors, self.roles, self.states = plan.factors, plan.roles, plan.roles.states
        self.outer = frozenset(plan.outer)
        self.block_of = {v: block for block in collapse.blocks for v in block.variables}
        self._radices = [len(self.states[v]) for v in self.roles.enumerated for _ in range(v.size)]
        kind: Callable[..., Measure] = Measure
        if self.roles.sampling is not None:
            aids = sampling_aids_of(plan, coordinates)._replace(rough=self._rough)
            left = self.roles.sampling.tolerance - sum(b.tolerance for b in collapse.blocks)
            sampling = self.roles.sampling._replace(tolerance=left)
            kind = partial(SampledMeasure, sampling=sampling, aids=aids)
        log_density = self._log_density
        # A log or a log odds would bend it, and one axis is searched from end to end anyway.
        are_plain = len(coordinates.axes) > 1 and not any(x.infinite_ends for x in coordinates.axes)
        self.measure = kind(
            log_density,
            coordinates.axes,
            states=prod(self._radices),
            width=collapse.width,
            cost=collapse.cost,
            features=features_of(plan, coordinates),
            hints=hints,
            seeds=None if self.roles.sampling else seeds_of(plan, coordinates),
            steps=len(ancestry(f.log_density for f in self.factors)) if self.outer else 1,
            inner_dimensions=plan.plate.groups.inner_dimensions if plan.plate else 0,
            log_concave=log_density if are_plain and plan.is_log_concave else None,
        )

    @property
    def sampled(self) -> SampledMeasure | None:
        """The measure, if it is found by importance sampling."""
        return self.measure if isinstance(self.measure, SampledMeasure) else None

    @property
    def plate(self) -> Plate | None:
        """The plate, if there is one."""
        return next((block for block in self.collapse.blocks if isinstance(block, Plate)), None)

    def block_for(self, expr: Expr) -> Block | None:
        """Return the block of an expression's eliminated variables, if they are all in one."""
        blocks = {self.block_of[variable] for variable in expr.variables - self.outer}
        return blocks.pop() if len(blocks) == 1 else None

    def point(self, u: Array, state: Array) -> PointDict:
        """Return the values of the outer variables."""
        return self.coordinates(u)[0] | self._enumerated(state)

    def _enumerated(self, state: Array) -> PointDict:
        """Decode joint states, whose digits in mixed radix are the elements' own states."""
        digits = iter(np.unravel_index(state, self._radices) if self._radices else ())
        point: PointDict = {}
        for variable in self.roles.enumerated:
            values = np.array([next(digits) for _ in range(variable.size)], dtype=float)
            point[variable] = values.reshape(*variable.shape, -1) + self.states[variable].start
        return point

    def _rough(self, target: Target) -> Target:
        """Return the target with the blocks' rougher forms, or as it is if they have none."""
        rough = self.collapse._replace(blocks=tuple(b.rougher() for b in self.collapse.blocks))
        if rough.blocks == self.collapse.blocks:
            return target
        log_density = partial(self._log_density, collapse=rough)
        return replace(self.measure, log_density=log_density, cost=rough.cost).target

    def _log_density(self, u: Array, state: Array, collapse: Collapse | None = None) -> Array:
        """Return the log of prior × likelihood, with the blocks integrated out."""
        effort.spend(OVERHEAD * len(state), STEPS_PER_CALL)
        point, log_jacobian = self.coordinates(u)
        point |= self._enumerated(state)
        [rest] = evaluate([self.collapse.rest], point)
        masses = [block.log_mass(point) for block in (collapse or self.collapse).blocks]
        logs = add_logs(log_jacobian, rest, *masses)
        if self.coordinates.violation is not None and (logs == -np.inf).any():
            [violation] = evaluate([self.coordinates.violation], point)
            logs = np.where((logs == -np.inf) & (violation > 0), penalised(violation), logs)
        return logs

    @cached_property
    @allowance.kept_work()
    def truncation_error(self) -> float:
        """The error from cutting off the unbounded counts."""
        counts = self.roles.unbounded_counts
        return sum(truncation_error(v, self.probabilities(v)) for v in counts)

    @cached_property
    def block_errors(self) -> dict[Block, float]:
        """The posterior mean of the error of each block that is not a closed form."""
        errors = {}
        for block in (block for block in self.collapse.blocks if block.tolerance):
            nodes = self.measure.rough_nodes()
            with np.errstate(all="ignore"):
                errors[block] = block.mean_error(self.point(nodes.u, nodes.state), nodes.weights)
        return errors

    @cached_property
    @allowance.kept_work()
    def rounding_error(self) -> float:
        """The blocks' rounding at a typical point, or 0 if that is as slight as usual."""
        point = self.point(*self.measure.typical) if self.outer else {}
        with np.errstate(all="ignore"):
            error = sum(block.rounding_error(point) for block in self.collapse.blocks)
        return error if error > USUAL_ROUNDING else 0.0

    @property
    def error(self) -> float:
        """The estimated error from all sources, in standard deviations."""
        of_blocks = self.rounding_error + sum(self.block_errors.values())
        return self.measure.error + self.truncation_error + of_blocks

    @property
    def log_mass_error(self) -> float:
        """The estimated error of the log of its mass."""
        return self.error - self.measure.error + self.measure.log_mass_error

    def at(self, function: Callable[[PointDict], Array], nodes: Nodes, width: int = 1) -> Array:
        """Evaluate a function of the outer variables at each node."""
        return self.measure.map(
            lambda u, state: function(self.point(u, state)), nodes.u, nodes.state, width
        )

    def batches(self, nodes: Nodes, width: int = 1) -> Iterator[tuple[PointDict, Array]]:
        """Yield the points and weights of the nodes that matter, a few at a time."""
        step = self.measure.batch_size(width)
        lightest = LIGHTEST_NODE if self.measure.axes else -np.inf  # a plain sum stays exact
        kept = np.flatnonzero(nodes.log_weights > lightest)
        for some in np.split(kept, range(step, len(kept), step)):
            yield self.point(nodes.u[:, some], nodes.state[some]), np.exp(nodes.log_weights[some])

    def probabilities(self, variable: Variable) -> Array:
        """Return a discrete variable's probabilities, a row for each element."""
        if variable not in self.outer:
            return self._in_blocks[self._places[variable]].reshape(variable.size, -1)
        states = self.states[variable]

        def tally(point: PointDict, weights: Array) -> Array:
            values = point[variable].reshape(variable.size, -1).astype(np.intp) - states.start
            return np.array([np.bincount(row, weights, len(states)) for row in values])

        return self._averaged(tally)

    @memory.kept
    @allowance.kept_work()
    def _in_blocks(self) -> Array:
        """Return the probabilities of all the eliminated discrete variables, in one pass."""

        def end_to_end(point: PointDict, weights: Array) -> Array:
            each = [b.probabilities(point, weights) for b in self.collapse.blocks if b.states]
            return each[0] if len(each) == 1 else np.concatenate(each)  # a copy could be large

        return self._averaged(end_to_end)

    @cached_property
    def _places(self) -> dict[Variable, slice]:
        """Where each variable's probabilities lie among them all."""
        states = {v: own for block in self.collapse.blocks for v, own in block.states.items()}
        ends = accumulate((v.size * len(own) for v, own in states.items()), initial=0)
        return dict(zip(states, starmap(slice, pairwise(ends)), strict=True))

    def _averaged(self, weighted_sum: Callable[[PointDict, Array], Array]) -> Array:
        """Add up some probabilities over the nodes, which are refined until those settle."""

        def at(nodes: Nodes) -> Array:
            return reduce(np.add, starmap(weighted_sum, self.batches(nodes)))

        with np.errstate(all="ignore"):
            if not self.outer:
                return weighted_sum({}, np.ones(1))
            return self.measure.refine(at, lambda old, new: float(np.abs(old - new).max()))[0]

    def draw(self, count: int, rng: np.random.Generator) -> PointDict:
        """Return independent joint draws: of the outer variables, and of each block given those."""
        return self.draw_given(*self.measure.draw(count, rng), rng)

    def draw_given(self, u: Array, state: Array, rng: np.random.Generator) -> PointDict:
        """Return the outer variables at some points, and a draw of the blocks given each."""
        count = len(state)
        eliminated = sum(variable.size for variable in self.block_of)
        step = max(1, DRAW_PIECES * memory.cells_at_once() // max(eliminated, 1))
        if self.outer:
            step = min(step, self.measure.batch_size())
        variables = [*self.plan.outer, *self.block_of]
        drawn: PointDict = {v: np.empty((*v.shape, count)) for v in variables}
        with np.errstate(all="ignore"):
            for start in range(0, count, step):
                some = slice(start, start + step)
                point = self.point(u[:, some], state[some])
                for variable in self.outer:
                    drawn[variable][..., some] = point[variable]
                for block in self.collapse.blocks:
                    for key, values in block.draw(point, len(state[some]), rng).items():
                        drawn[key][..., some] = values
        return drawn
