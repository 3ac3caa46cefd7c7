"""The probability of a rare event under a posterior, by subset simulation.

Subset simulation follows near misses, and cannot tell that a part of the event lay elsewhere. So it
is run only where the structure proves that there is no such part: see `_has_one_part`.

The chains move on unconstrained coordinates, and every move is accepted or rejected by the joint
density. So they are valid however each variable was solved. If they mix badly, few families reach
the event, and the estimate says that it had too few hits.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special, stats

from tableball import limits, memory
from tableball.expr import algebra as a
from tableball.expr.algebra import INEQUALITIES
from tableball.expr.curvature import curvature, degree, is_log_concave
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, evaluate, footprint, in_order
from tableball.factors import Factor
from tableball.montecarlo.estimate import Estimate
from tableball.montecarlo.subset_simulation import Chains, Population, ascend
from tableball.posterior.restriction import chance_by_restriction
from tableball.solving.absorbing import absorbed
from tableball.solving.solution import Solution

LEVELS = 36  # enough for about 1e-30
ACCEPTANCE = 0.25  # about the best for a random walk
THINNING = 24  # moves for each draw: they are cheap, and families die out unless the chains mix
FEWEST = 250  # draws at each level


def guided(solution: Solution, event: Expr, size: int, rng: np.random.Generator) -> Estimate | None:
    """Return the probability of a rare event, or None if no method can be trusted with it.

    It comes by quadrature over the event alone if that can be done, and otherwise from `size`
    guided draws at each level.
    """
    solution = Solution(solution.factors_around(set(event.variables)), solution)
    priors = [factor for factor in solution.factors if not factor.is_evidence]
    evidence = [factor for part in solution.parts for factor in absorbed(part)]
    log_density = a.plus(*(a.total(factor.log_density) for factor in priors + evidence))
    margins = list(_margins(event))
    one_part = _has_one_part(log_density, margins)
    # A bound on a sum of long-tailed variables makes a far mode for each. A bound on one does not.
    on_one = sum(variable.size for variable in event.variables if not variable.discrete) <= 1
    linear = all(curvature(margin).affine for margin in margins)
    if linear and (one_part or on_one) and (solved := chance_by_restriction(solution, event)):
        return solved
    return _simulated(solution, log_density, event, size, rng) if one_part else None


def _simulated(
    solution: Solution, log_density: Expr, event: Expr, size: int, rng: np.random.Generator
) -> Estimate | None:
    size = min(size, int(limits.MAX_LEVEL_OPERATIONS // footprint([event, log_density])[1]))
    if size < FEWEST:
        return None
    point = solution.draw(size, rng)
    if not _counts_move_freely(solution.factors, [*_margins(event)], point):
        return None
    walk = _Walk(solution, log_density, event, point, rng)
    start = walk.population(walk.first)
    if not np.isfinite(start[2]).all():
        return None
    moves = [walk.rotate, walk.differ, walk.differ_in_part, walk.stretch]
    chains = Chains(moves, ACCEPTANCE, THINNING)
    return ascend(start, chains, 0.0, size, LEVELS * THINNING * size).probability


def _has_one_part(log_density: Expr, margins: Sequence[Expr]) -> bool:
    """Say whether the mass is sure to move towards the event in one piece, level by level.

    It does if the posterior, tilted towards the event, is still log-concave. That holds for a
    log-concave posterior with a convex event, and for a normal with one quadratic condition.
    """
    if degree(log_density) <= 2 and _is_single(margins) and degree(margins[0]) <= 2:
        variables = log_density.variables | margins[0].variables
        if all(np.isinf(v.range[:2]).all() and not v.discrete for v in variables):
            return True
    return all(curvature(margin).concave for margin in margins) and is_log_concave(log_density)


def _counts_move_freely(
    factors: Sequence[Factor], margins: Sequence[Expr], point: PointDict
) -> bool:
    """Say whether no state of a discrete variable can lie beyond a step that chains never take.

    Each must be independent of all else, vary among plain draws, and add to one linear condition.
    """
    counts = {variable for factor in factors for variable in factor.variables if variable.discrete}
    if not counts:
        return True
    involving = [factor for factor in factors if factor.variables & counts]
    return (
        all(factor.draw and factor.variables == {factor.variable} for factor in involving)
        and all((stats.iqr(point[count], axis=-1) > 0).all() for count in counts)
        and _is_single(margins)
        and curvature(margins[0]).affine
    )


def _is_single(margins: Sequence[Expr]) -> bool:
    return sum(margin.size for margin in margins) == 1


class _Walk:
    """Moves for a population of scores, coordinates and log densities."""

    def __init__(
        self,
        solution: Solution,
        log_density: Expr,
        event: Expr,
        point: PointDict,
        rng: np.random.Generator,
    ) -> None:
        self.solution, self._rng = solution, rng
        self._variables = in_order(f.variable for f in solution.factors if f.variable)
        self._log_density = log_density
        self._event, self._margins = event, list(_margins(event))
        self._at_once = max(1, memory.cells_at_once() // footprint([self._log_density, event])[0])
        self.first = self._coordinates(point)
        self._unused = self.first[:0]
        self._centre = np.median(self.first, axis=0)
        # Conditions in different units are compared in units of their own spreads.
        spreads = (
            stats.iqr(flatten(x, 1), axis=-1, keepdims=True) for x in evaluate(self._margins, point)
        )
        self._units = [np.where(spread > 0, spread, 1.0) for spread in spreads]

    def _coordinates(self, point: PointDict) -> Array:
        return np.concatenate([_freed(v, point[v], self._rng) for v in self._variables]).T

    def _each(self, outputs: Sequence[Expr], z: Array) -> list[Array]:
        """Return the log Jacobian and the outputs, with a column for each row of coordinates."""
        ends = np.cumsum([variable.dimension for variable in self._variables])[:-1]
        results = []
        for some in np.split(z.T, range(self._at_once, len(z), self._at_once), axis=1):
            with np.errstate(all="ignore"):
                values, logs = zip(*map(_bound, self._variables, np.split(some, ends)), strict=True)
            point: PointDict = dict(zip(self._variables, values, strict=True))
            results.append(
                [np.sum(logs, axis=0)[None], *(flatten(x, 1) for x in evaluate(outputs, point))]
            )
        return [np.concatenate(each, axis=-1) for each in zip(*results, strict=True)]

    def _logs(self, z: Array) -> Array:
        return np.add(*self._each([self._log_density], z))[0]

    def population(self, z: Array) -> Population:
        """Score coordinates: 1 in the event, and otherwise by the condition furthest from met."""
        jacobian, logs, hit, *margins = self._each(
            [self._log_density, self._event, *self._margins], z
        )
        gaps = np.concatenate([x / unit for x, unit in zip(margins, self._units, strict=True)])
        shortfall = np.where(np.isnan(gaps), -np.inf, gaps).min(axis=0, initial=0.0)
        return np.where(hit[0], 1.0, shortfall), z, (jacobian + logs)[0]

    def _judged(self, current: Population, z: Array, log_ratio: Array | float = 0.0) -> Population:
        scores, z, logs = self.population(z)
        with np.errstate(invalid="ignore"):
            gain = logs - current[2] + log_ratio
        accepted = np.isfinite(gain) & (gain > -self._rng.exponential(size=len(z)))
        return np.where(accepted, scores, -np.inf), z, logs

    def rotate(self, current: Population, step: float) -> Population:
        """Blend each draw with a fresh exact one, by rotating the pair about the centre.

        A normal posterior is unchanged by that, whatever its covariance and however many its
        dimensions. For any other, the pair's density corrects it.
        """
        count = len(current[0])
        if len(self._unused) < count:  # many at a time, since each call has a large fixed cost
            self._unused = self._coordinates(self.solution.draw(8 * len(self.first), self._rng))
        fresh, self._unused = np.split(self._unused, [count])
        x, y = current[1] - self._centre, fresh - self._centre
        sin, cos = step * self._rng.choice([-1, 1], (count, 1)), np.sqrt(1 - step**2)
        with np.errstate(invalid="ignore"):
            partner = self._logs(self._centre + cos * y - sin * x) - self._logs(fresh)
        return self._judged(current, self._centre + cos * x + sin * y, partner)

    def differ(self, current: Population, step: float, moving: Array | bool = True) -> Population:
        """Add the difference of two other draws, which has the level's own shape and scale."""
        z = current[1]
        difference = moving * (self._rng.permutation(z) - self._rng.permutation(z))
        return self._judged(current, z + step * self._rng.lognormal(size=(len(z), 1)) * difference)

    def differ_in_part(self, current: Population, step: float) -> Population:
        """Do the same in a few coordinates, which suits counts and events in few variables."""
        return self.differ(current, step, self._a_few(current[1]))

    def stretch(self, current: Population, step: float) -> Population:
        """Scale a few coordinates, or all, about the centre. That keeps up with a long tail."""
        z = current[1]
        moving = self._a_few(z) | (self._rng.random((len(z), 1)) < 0.5)
        logs = 3 * step * self._rng.standard_normal((len(z), 1)) * moving
        logs /= np.sqrt(moving.sum(axis=1, keepdims=True))
        stretched = self._centre + np.exp(logs) * (z - self._centre)
        return self._judged(current, stretched, logs.sum(axis=1))

    def _a_few(self, z: Array) -> Array:
        luck = self._rng.random(z.shape)
        return luck <= luck.min(axis=1, keepdims=True) + 1 / luck.shape[1]


def _margins(event: Expr) -> Iterator[Expr]:
    """Yield, for each condition that must hold, something that rises to 0 as it comes nearer."""
    if event.op in ("and", "all"):
        for condition in event.args:
            if condition.variables:
                yield from _margins(condition)
    elif event.op in INEQUALITIES:
        yield a.sub(*event.args)
    elif event.op == "eq":
        yield a.neg(a.apply("abs", a.sub(*event.args)))
    else:  # such as one of several conditions: it gives no lead, and passes no test of curvature
        yield a.sub(event, 1.0)


def _ends(variable: Variable) -> tuple[float, float]:
    """Return the range, in which each whole number is spread over the stretch up to the next."""
    return variable.range.low, variable.range.high + variable.discrete


def _freed(variable: Variable, values: Array, rng: np.random.Generator) -> Array:
    """Return unconstrained coordinates, a row for each of the variable's dimensions."""
    low, high = _ends(variable)
    x = values + rng.random(values.shape) if variable.discrete else values
    if variable.simplex:
        x = np.log(x[..., :-1, :]) - np.log(x[..., -1:, :])
    elif np.isfinite(high - low):
        x = special.ndtri(np.minimum((x - low) / (high - low), np.nextafter(1, 0)))
    elif np.isfinite(low) or np.isfinite(high):
        x = np.log(x - low if np.isfinite(low) else high - x)
    return flatten(x, 1)


def _bound(variable: Variable, z: Array) -> tuple[Array, Array]:
    """Undo `_freed`, and give the log of the Jacobian up to a constant."""
    low, high = _ends(variable)
    if variable.simplex:
        rows = z.reshape(*variable.shape[:-1], -1, z.shape[-1])
        logs = special.log_softmax(np.insert(rows, rows.shape[-2], 0.0, axis=-2), axis=-2)
        x = np.exp(logs)
    elif np.isfinite(high - low):
        x, logs = low + (high - low) * special.ndtr(z), -(z**2) / 2
    elif np.isfinite(low) or np.isfinite(high):
        x, logs = low + np.exp(z) if np.isfinite(low) else high - np.exp(z), z
    else:
        x, logs = z, np.zeros(z.shape)
    x = np.minimum(np.floor(x), high - 1) if variable.discrete else x
    return x.reshape(*variable.shape, -1), flatten(logs, 1).sum(axis=0)
