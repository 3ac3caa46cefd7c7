"""One connected part of a model: blocks in closed form, given a few variables that are summed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise, starmap
from math import prod

import numpy as np

from tableball import memory
from tableball.exact.conjugate import Conjugate, family_for
from tableball.exact.coordinates import Coordinates, Margin
from tableball.exact.features import features_of
from tableball.exact.gaussian import Gaussian
from tableball.exact.planner import Roles
from tableball.exact.recognition import Recogniser, is_gaussian
from tableball.exact.running_sums import LONG
from tableball.exact.spikes import seeds_of
from tableball.exact.tables import Tables
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array, add_logs
from tableball.expr.nodes import Expr, Point, Variable, ancestry, evaluate, footprint, in_order
from tableball.expr.terms import Statistic, Term, expand
from tableball.factors import Factor
from tableball.quadrature.measure import Measure, Nodes
from tableball.quadrature.problem import BREACH

type Block = Conjugate | Gaussian | Tables

DRAW_PIECES = 4  # in a batch of draws, which is large because each batch prepares its blocks afresh


class Part:
    """The posterior of some variables. Building it is quick, and `measure` does the integration.

    Attributes
    ----------
    blocks : list
        Sets of variables that are independent given the outer ones, and eliminated exactly.
    measure : Measure
        The collapsed density of the outer variables: the integrated and the enumerated.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        roles: Roles,
        states: Mapping[Variable, range],
        recogniser: Recogniser,
        hints: Sequence[float] = (),
    ) -> None:
        self.factors, self.roles, self.states = factors, roles, states
        self.recogniser = recogniser
        self.outer = frozenset([*roles.enumerated, *roles.integrated])
        self.truncation_error = 0.0
        self.blocks, self.rest = _blocks(factors, roles, states, recogniser)
        self.block_of = {v: block for block in self.blocks for v in block.variables}
        self._rest = a.joint(term.value() for _, term in self.rest)
        improper = {f.variable for f in factors if f.kind == "improper" and f.variable}
        standardised = {
            f.variable: f.location_scale
            for f in roles.standardised
            if f.variable and f.location_scale
        }
        self.coordinates = Coordinates(
            roles.integrated, _margins(self.rest), improper, standardised
        )
        shortfalls = [
            a.total(a.apply("maximum", a.neg(m), 0.0)) for m in self.coordinates.nonlinear
        ]
        self._breach = a.plus(*shortfalls) if shortfalls and roles.integrated else None
        self._radices = [len(states[v]) for v in roles.enumerated for _ in range(v.size)]
        width, cost = footprint([self._rest])
        widest = max([width, *(b.width for b in self.blocks if isinstance(b, Conjugate))])
        memory.make_room(memory.WORKING_ARRAYS * widest, f"a density of {widest:,} elements")
        self.measure = Measure(
            self._log_density,
            self.coordinates.axes,
            prod(self._radices),
            max([width, *(block.width for block in self.blocks)]),
            100 + cost + sum(block.cost for block in self.blocks),
            features_of(factors, roles, states, self.coordinates),
            hints,
            seeds_of(factors, roles, states, self.coordinates),
            len(ancestry(factor.log_density for factor in factors)) if self.outer else 1,
        )

    def point(self, u: Array, state: Array) -> Point:
        """Return the values of the outer variables."""
        return self._point(u, state)[0]

    def _point(self, u: Array, state: Array) -> tuple[Point, Array]:
        point, log_jacobian = self.coordinates(u)
        digits = iter(np.unravel_index(state, self._radices) if self._radices else ())
        for variable in self.roles.enumerated:
            values = np.array([next(digits) for _ in range(variable.size)], dtype=float)
            point[variable] = values.reshape(*variable.shape, -1) + self.states[variable].start
        return point, log_jacobian

    def _log_density(self, u: Array, state: Array) -> Array:
        point, log_jacobian = self._point(u, state)
        masses = [block.log_mass(point) for block in self.blocks]
        logs = add_logs(log_jacobian, *evaluate([self._rest], point), *masses)
        if self._breach is not None and (logs == -np.inf).any():
            [breach] = evaluate([self._breach], point)
            logs = np.where((logs == -np.inf) & (breach > 0), BREACH * (breach + 1e-19), logs)
        return logs

    def at(self, function: Callable[[Point], Array], nodes: Nodes, width: int = 1) -> Array:
        """Evaluate a function of the outer variables at each node."""
        return self.measure.map(
            lambda u, state: function(self.point(u, state)), nodes.u, nodes.state, width
        )

    def batches(self, nodes: Nodes, width: int = 1) -> Iterator[tuple[Point, Array]]:
        """Yield the points and weights of the nodes that matter, a few at a time."""
        step = self.measure.batch_size(width)
        kept = np.flatnonzero(nodes.log_weights > (-40 if self.measure.axes else -np.inf))
        for some in np.split(kept, range(step, len(kept), step)):
            yield self.point(nodes.u[:, some], nodes.state[some]), np.exp(nodes.log_weights[some])

    def _average(self, weigh: Callable[[Point, Array], Array]) -> Array:
        def at(nodes: Nodes) -> Array:
            return reduce(np.add, starmap(weigh, self.batches(nodes)))

        with np.errstate(all="ignore"):
            return self.measure.settle(at, lambda old, new: float(np.abs(old - new).max()))[0]

    @property
    def tables(self) -> Tables:
        """The block of the tabled variables."""
        return next(block for block in self.blocks if isinstance(block, Tables))

    @memory.kept
    def _tabled_probabilities(self) -> Array:
        return self._average(self.tables.marginals)

    @cached_property
    def _places(self) -> dict[Variable, slice]:
        """Where each tabled variable's probabilities lie among them all."""
        states = self.tables.states
        ends = accumulate((v.size * len(own) for v, own in states.items()), initial=0)
        return dict(zip(states, starmap(slice, pairwise(ends)), strict=True))

    def probabilities(self, variable: Variable) -> Array:
        """Return a discrete variable's probabilities, a row for each element."""
        if variable not in self.outer:
            return self._tabled_probabilities[self._places[variable]].reshape(variable.size, -1)
        states = self.states[variable]

        def weigh(point: Point, weights: Array) -> Array:
            values = point[variable].reshape(variable.size, -1).astype(np.intp) - states.start
            return np.array([np.bincount(row, weights, len(states)) for row in values])

        return self._average(weigh)

    def draw(self, count: int, rng: np.random.Generator) -> Point:
        """Return independent joint draws of all the variables."""
        u, state = self.measure.draw(count, rng)
        inner = sum(variable.size for variable in self.block_of)
        step = max(1, DRAW_PIECES * memory.cells_at_once() // max(inner, 1))
        step = min(step, self.measure.batch_size()) if self.outer else step
        drawn: Point = {}
        with np.errstate(all="ignore"):
            for start in range(0, count, step):
                some = slice(start, start + step)
                point = self.point(u[:, some], state[some])
                batch: Point = {variable: point[variable] for variable in self.outer}
                for block in self.blocks:
                    batch |= block.draw(point, len(state[some]), rng)
                drawn = drawn or {v: np.empty((*v.shape, count)) for v in batch}
                for variable, values in batch.items():
                    drawn[variable][..., some] = values
        return drawn


def _blocks(
    factors: Sequence[Factor],
    roles: Roles,
    states: Mapping[Variable, range],
    recogniser: Recogniser,
) -> tuple[list[Block], list[tuple[Factor, Term]]]:
    """Deal the factors' terms out to the blocks. Return those, and the terms that none takes."""
    tabled = frozenset(roles.tabled)
    rest, squares, table_terms = [], [], []
    weights: dict[Expr, dict[Statistic, list[Expr]]] = defaultdict(lambda: defaultdict(list))
    for factor in factors:
        others = [factor.log_density]
        if not roles.closed.isdisjoint(factor.variables):
            found = recogniser.sort(factor, roles.closed)
            others = [term.value() for term in found.rest]
            squares += found.squares
            for weight, statistic, variable in found.statistics:
                weights[variable][statistic].append(weight)
        elif not tabled.isdisjoint(factor.log_density.variables):
            scalar = all(v.size == 1 and v in tabled for v in factor.variables)
            if (
                scalar
                and factor.kind != "potential"
                and factor.log_density.size == 1
                and len(factor.variables) <= LONG
            ):
                table_terms.append(a.total(factor.log_density))
                continue
            terms = expand(factor.log_density, tabled, nonlinear=False)
            table_terms += [t.value() for t in terms if not tabled.isdisjoint(t.base.variables)]
            others = [t.value() for t in terms if tabled.isdisjoint(t.base.variables)]
        rest += [(factor, term) for x in others for term in expand(x, x.variables, nonlinear=False)]
    closed = in_order(roles.closed)
    blocks: list[Block] = [_conjugate(v, weights[v]) for v in closed if not is_gaussian(v)]
    if gaussians := [v for v in closed if is_gaussian(v)]:
        blocks.append(Gaussian(gaussians, squares, roles.dense_walks))
    if tabled:
        blocks.append(Tables({v: states[v] for v in roles.tabled}, table_terms))
    return blocks, rest


def _conjugate(variable: Variable, weights: Mapping[Statistic, list[Expr]]) -> Conjugate:
    family = family_for(variable, weights.keys())
    assert family is not None
    totals = {
        statistic: reduce(partial(a.apply, "maximum" if statistic == "floor" else "add"), each)
        for statistic, each in weights.items()
    }
    return Conjugate(variable, family, totals)


def _margins(rest: Sequence[tuple[Factor, Term]]) -> list[Margin]:
    return [
        Margin(layout.take(a.sub(*base.args), weight.data != 0), factor.name)
        for factor, (weight, statistic, base) in rest
        if statistic == "condition" and base.op in a.INEQUALITIES and not weight.variables
    ]
