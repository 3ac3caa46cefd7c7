"""The space in which subset simulation explores a posterior, and the score of each position.

A position is a row of free coordinates for all the variables, by the maps of `tableball.supports`.
A discrete variable is first dequantised: the state k is spread evenly over the interval [k, k + 1).
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from tableball import memory, supports
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, evaluate, footprint, in_order
from tableball.montecarlo.subset_simulation import Population
from tableball.posterior.limit_states import limit_states_of
from tableball.solving.solution import Solution

# A draw outside the event scores at most the threshold, and one inside scores above it.
EVENT_THRESHOLD = 0.0
SCORE_IN_EVENT = 1.0


class ScoredPosterior:
    """A posterior in free coordinates, with a score for how near each position is to an event.

    Parameters
    ----------
    solution : Solution
    log_density : Expr
        The joint log density of all its variables, up to a constant.
    event : Expr
    plain_draws : PointDict
        From the posterior. Each limit-state function is measured in units of its interquartile
        range among them, so that conditions in different units can be compared.
    """

    def __init__(
        self, solution: Solution, log_density: Expr, event: Expr, plain_draws: PointDict
    ) -> None:
        self._solution, self._log_density, self._event = solution, log_density, event
        self._variables = in_order(f.variable for f in solution.factors if f.variable)
        self._limit_states = limit_states_of(event)
        cells_per_row, _ = footprint([log_density, event])
        self._rows_at_once = max(1, memory.cells_at_once() // cells_per_row)
        self._units = []
        for values in evaluate(self._limit_states, plain_draws):
            spread = stats.iqr(flatten(values, 1), axis=-1, keepdims=True)
            self._units.append(np.where(spread > 0, spread, 1.0))

    def positions_of(self, draws: PointDict, rng: np.random.Generator) -> Array:
        """Return a row of free coordinates for each draw."""
        return np.concatenate([_to_free(v, draws[v], rng) for v in self._variables]).T

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return the positions of independent draws."""
        return self.positions_of(self._solution.draw(count, rng), rng)

    def log_density(self, positions: Array) -> Array:
        """Return the log density of the free coordinates, up to a constant."""
        log_jacobian, log_density = self._evaluate([self._log_density], positions)
        return (log_jacobian + log_density)[0]

    def population(self, positions: Array) -> Population:
        """Score positions by the condition that is furthest from met. Attach their log density."""
        log_jacobian, log_density, in_event, *limit_states = self._evaluate(
            [self._log_density, self._event, *self._limit_states], positions
        )
        scaled = np.concatenate([x / u for x, u in zip(limit_states, self._units, strict=True)])
        furthest = np.where(np.isnan(scaled), -np.inf, scaled).min(axis=0, initial=EVENT_THRESHOLD)
        scores = np.where(in_event[0], SCORE_IN_EVENT, furthest)
        return Population(scores, positions, ((log_jacobian + log_density)[0],))

    def _evaluate(self, outputs: Sequence[Expr], positions: Array) -> list[Array]:
        """Return the log Jacobian and then the outputs, each with a column for each position."""
        batches = []
        for start in range(0, len(positions), self._rows_at_once):
            point, log_jacobian = self._point_at(positions[start : start + self._rows_at_once])
            batches.append([log_jacobian[None], *(flatten(x, 1) for x in evaluate(outputs, point))])
        return [np.concatenate(each, axis=-1) for each in zip(*batches, strict=True)]

    def _point_at(self, positions: Array) -> tuple[PointDict, Array]:
        """Return the variables' values at these positions, and the log Jacobian."""
        point: PointDict = {}
        log_jacobian, start = np.zeros(len(positions)), 0
        with np.errstate(all="ignore"):
            for variable in self._variables:
                own = positions.T[start : start + variable.dimension]
                point[variable], own_log_jacobian = _from_free(variable, own)
                log_jacobian += own_log_jacobian
                start += variable.dimension
        return point, log_jacobian


def _support_of(variable: Variable) -> supports.Support:
    if variable.simplex:
        return supports.Simplex()
    low, high = variable.range.low, variable.range.high
    return supports.between(low, high + 1 if variable.discrete else high)


def _to_free(variable: Variable, values: Array, rng: np.random.Generator) -> Array:
    """Return free coordinates, with a row for each of the variable's dimensions."""
    if variable.discrete:
        values = values + rng.random(values.shape)
    return flatten(_support_of(variable).to_free(values), 1)


def _from_free(variable: Variable, coordinates: Array) -> tuple[Array, Array]:
    """Undo `_to_free`, and give the log of the Jacobian."""
    count = coordinates.shape[-1]
    shaped = coordinates.reshape(*variable.shape[:-1], -1, count)
    constrained = _support_of(variable).from_free(shaped)
    values = constrained.value
    if variable.discrete:
        values = np.minimum(np.floor(values), variable.range.high)
    return values.reshape(*variable.shape, count), flatten(constrained.log_jacobian, 1).sum(axis=0)
