"""Shortcuts for log-concave groups, at a large batch of outer points that lie close together.

In one dimension, the groups' frames are guessed from those at a few of the points, the *pilot*.
Their rule is the smallest that matches the usual one there. Draws are made by rejection.

Each function yields the points at which it succeeded, and leaves the rest to `Integrals.settled`.
"""

from collections.abc import Iterator

import numpy as np

from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, at_points
from tableball.plates.frames import Frames
from tableball.plates.grid import Rule
from tableball.plates.guesses import Guess, guess_for
from tableball.plates.integrals import Integrals, Judge, Needs, Refinement, Settled
from tableball.plates.rejection import drawn_by_rejection, tangent_nodes

SMALLEST_RULE = Rule(1, step=0.75, reach=4.5, bend=3.0)  # 13 nodes, out to 6.4 sds
MAX_TRIALS = 7  # of ever larger rules
ADDED_NODES = 2  # on each side, from one trial to the next
PILOT_SHARE = 0.3  # of the error allowed. The pilot is held to this, to leave room at other points
SERVED_SHARE = 0.85  # of the pilot's points, at which a rule must be that accurate
MEASURED_SHARE = 0.1  # of the error allowed, by which it may differ there from the usual rules
TANGENT_COPIES = 3  # arrays with a cell for each node of the tangents, which are held at once


def _guess(integrals: Integrals, point: PointDict, count: int) -> Guess | None:
    return guess_for(
        point, count, lambda some: integrals.fitted(at_points(point, some), len(some)).frames
    )


def settled_alike(
    integrals: Integrals, point: PointDict, count: int, judge: Judge, refinement: Refinement
) -> Iterator[Settled]:
    """Yield a judge's results where a small rule will do. The first of them must be a log mass."""
    if (guess := _guess(integrals, point, count)) is None:
        return

    def tried(points: Array, rule: Rule, share: float = 1.0) -> tuple[Settled, Needs]:
        given = integrals.cohort.given(at_points(point, points), len(points))
        grid = integrals.grid(given, guess.at(points), rule)
        result, errors = judge(grid)
        needs = integrals.needs(grid, errors, share * np.asarray(refinement.allowed))
        is_served = ~(needs.is_rough | needs.is_cut) & np.isfinite(grid.log_mass).all(axis=0)
        kept = [x[:, is_served] for x in result]
        return Settled(points[is_served], kept, needs.error[is_served], rule), needs

    usual = np.empty(count)
    pilot = guess.pilot
    for found in integrals.settled(at_points(point, pilot), len(pilot), judge, refinement):
        usual[pilot[found.points]] = found.result[0][0]
    rule = SMALLEST_RULE
    for _ in range(MAX_TRIALS):
        found, needs = tried(pilot, rule, PILOT_SHARE)
        misses = np.abs(found.result[0][0] - usual[found.points])
        is_close = (misses <= MEASURED_SHARE * np.asarray(refinement.allowed)).all()
        if is_close and len(found.points) >= SERVED_SHARE * len(pilot):
            for points in integrals.pieces(np.arange(count), rule.size):
                yield tried(points, rule)[0]
            return
        rule = _with_more_nodes(rule, is_longer=needs.is_cut.sum() > needs.is_rough.sum())


def _with_more_nodes(rule: Rule, is_longer: bool) -> Rule:
    half = rule.length // 2 + ADDED_NODES
    step = rule.step if is_longer else rule.ticks[-1] / half
    return rule._replace(step=step, reach=step * (half - 1 / 2))  # which rounds up to `half` steps


def exact_draws(
    integrals: Integrals, point: PointDict, count: int, copies: Array, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Yield the numbers of some points, and each member's draws by axis, draw and point."""
    guess = _guess(integrals, point, count) if integrals.is_concave_line else None
    nodes = max(TANGENT_COPIES * tangent_nodes(integrals.cohort.dimensions), copies.max())
    is_left = np.ones(count, bool)

    def framed(points: Array, is_guessed: bool) -> tuple[PointDict, Frames]:
        own = at_points(point, points)
        if guess is not None and is_guessed:
            return integrals.cohort.given(own, len(points)), guess.at(points)
        given, _, frames = integrals.fitted(own, len(points))
        return given, frames

    passes = [False] if guess is None else [True, False]  # where a guess fails, frames are fitted
    for is_guessed in passes:
        for points in integrals.pieces(np.flatnonzero(is_left), nodes):
            given, frames = framed(points, is_guessed)
            drawn, is_drawn = drawn_by_rejection(integrals.density(given), frames, copies, rng)
            is_left[points[is_drawn]] = False
            yield points[is_drawn], drawn.compress(is_drawn, axis=2)
        if not is_left.any():
            return
